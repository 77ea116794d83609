"""Parity-aware BPE gives the merges of a naive trainer, however the work is divided."""

import json
import random
from collections import Counter
from itertools import pairwise

import naive
import pytest
import tokenizers
from corpora import SCRIPTS

import bpe_spark
from bpe_spark import BpeSparkError
from bpe_spark.stages.merge_log import MergeLog
from bpe_spark.text.pattern import PRESETS
from bpe_spark.tokenizer.byte_level import ALPHABET, name_of

GPT2 = PRESETS["gpt2"]


def write_languages(folder, texts):
    folder.mkdir()
    for at, lines in enumerate(texts):
        (folder / f"lang{at:03}.txt").write_text("".join(lines))
    return sorted(folder.iterdir())


def made_up_language(rng, letters, lines, words=400):
    """Lines of training text, and a few of the same words to stand for a translation."""
    words = ["".join(rng.choices(letters, k=rng.randint(1, 8))) for _ in range(words)]
    weights = [1 / rank for rank in range(1, len(words) + 1)]
    text = [" ".join(rng.choices(words, weights, k=12)) + "\n" for _ in range(lines + 20)]
    return text[20:], text[:20]


@pytest.fixture(scope="module")
def languages(tmp_path_factory):
    """The inputs and the parallel folder of four languages whose sizes differ twentyfold."""
    rng, folder = random.Random(0), tmp_path_factory.mktemp("languages")
    made = [made_up_language(rng, SCRIPTS[at], n) for at, n in enumerate([2000, 600, 200, 100])]
    write_languages(folder / "parallel", [parallel for _, parallel in made])
    return write_languages(folder / "train", [text for text, _ in made]), folder / "parallel"


def naive_merges(texts, wanted, parallel=(), **options):
    spellings = [bytes([byte]) for byte in ALPHABET]
    tables, parallel = ([naive.byte_words(own, GPT2) for own in each] for each in (texts, parallel))
    pairs = naive.parity_bpe(tables, spellings, wanted, parallel, **options)
    return [(name_of(spellings[left]), name_of(spellings[right])) for left, right in pairs]


@pytest.mark.parametrize("seed", range(20))
def test_bands_of_any_width_equal_a_naive_trainer(train, small_budget, tmp_path, seed):
    rng = random.Random(seed)

    def text(most):
        letters = rng.sample("abcdé", rng.randint(1, 4))
        words = ["".join(rng.choices(letters, k=rng.randint(1, 20))) for _ in range(most)]
        return [word + "\n" for word in words for _ in range(rng.choice([1, 2, 3, 70]))]

    texts = [text(rng.randint(1, 25)) for _ in range(rng.randint(2, 5))]
    wanted, plain = rng.choice([40, 160]), rng.choice([0, 0, 7])
    limits = {"min_frequency": rng.randint(1, 3), "max_length": rng.choice([None, None, 6])}
    if seed % 2:
        measure = {"ratios": [rng.choice([1, 1, 2.57, 9]) for _ in texts]}
        options = {"parity_ratios": measure["ratios"]}
    else:
        measure = {"parallel": [text(rng.randint(1, 5)) for _ in texts]}
        write_languages(tmp_path / "parallel", measure["parallel"])
        options = {"parity": tmp_path / "parallel"}
    small_budget(symbols=rng.choice([5, 100, 400, 10_000]), tables=1 << 20, shard=500)
    ours = train(
        write_languages(tmp_path / "train", texts),
        vocab_size=256 + wanted,
        parity_from=256 + plain,
        partitions=rng.choice([1, 3]),
        min_frequency=limits["min_frequency"],
        max_token_length=limits["max_length"],
        **options,
    )
    assert ours.merges == naive_merges(texts, wanted, plain=plain, **measure, **limits)


@pytest.mark.parametrize(
    "strains",
    [
        {"bpe.pairs._DENSE_IDS": 0, "stages.bands._SLACK_DIVISOR": 1},
        {
            "stages.bands._LEAST_HOT": 1,
            "stages.bands._SYMBOLS_PER_HOT": 200,
            "stages.bands._LEAST_HOT_EACH": 1,
        },
        {"bpe.loop._LEAST_PAIRS": 8, "bpe.loop._LEAST_QUEUE": 1, "bpe.loop._SYMBOLS_PER_PAIR": 15},
    ],
    ids=["rare pairs dropped", "short rankings", "few pairs in the loop"],
)
def test_no_shortage_changes_a_merge(train, languages, small_budget, monkeypatch, strains):
    inputs, parallel = languages
    whole = train(inputs, vocab_size=700, parity=parallel)
    for name, value in strains.items():
        monkeypatch.setattr(f"bpe_spark.{name}", value)
    small_budget(symbols=12_000, tables=1 << 20)
    assert train(inputs, vocab_size=700, parity=parallel, partitions=2).merges == whole.merges


def test_dataframes_are_languages_on_spark(train, spark, languages, small_budget):
    inputs, parallel = languages
    texts = {path.stem: path.read_text().splitlines(keepends=True) for path in inputs[2:]}
    frames = {name: spark.createDataFrame(zip(own), ["text"]) for name, own in texts.items()}
    small_budget(symbols=6000, tables=50_000)
    ours = train(frames, vocab_size=300, parity=parallel, partitions=2)
    translations = [(parallel / path.name).read_text().splitlines(True) for path in inputs[2:]]
    assert ours.merges == naive_merges(texts.values(), 44, translations, min_frequency=2)


def test_a_language_with_over_twice_its_share_is_passed_over(train, languages, tmp_path):
    inputs, _ = languages
    train(inputs, output=tmp_path, vocab_size=356, parity_ratios=[1, 1, 1, 1000])
    (only,) = json.loads((tmp_path / "run.json").read_text())["rounds"]
    assert only["chosen_by"][str(inputs[3])] == 51


@pytest.mark.parametrize("measure", ["parallel", "ratios"])
def test_merges_equal_those_of_tokenizers_up_to_the_first_tie(train, tmp_path, measure):
    """It breaks ties otherwise, so each word occurs an irregular number of times."""
    rng, ratios = random.Random(1), [1, 1.3, 2.57]

    def text(letters, most):
        words = ["".join(rng.choices(letters, k=rng.randint(2, 9))) for _ in range(most)]
        return [f" {word}" * rng.randint(1, 400) + "\n" for word in words]

    texts = [text(letters, 150) for letters in ("abcde", "cdefg", "абвг")]
    parallel = [own[:30] for own in texts]
    write_languages(tmp_path / "parallel", parallel)
    options = (
        {"parity": tmp_path / "parallel"} if measure == "parallel" else {"parity_ratios": ratios}
    )
    options["parity_from"] = 256 + 5
    ours = train(write_languages(tmp_path / "train", texts), vocab_size=256 + 60, **options)
    oracle = tokenizers.Tokenizer(tokenizers.models.BPE())
    oracle.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    trainer = tokenizers.trainers.ParityBpeTrainer(
        num_merges=60, variant="window", global_merges=5, show_progress=False
    )
    given = {"dev_iterators": parallel} if measure == "parallel" else {"ratio": ratios}
    trainer.train_from_iterator(oracle, train_iterators=texts, **given)
    theirs = [tuple(pair) for pair in json.loads(oracle.to_str())["model"]["merges"]]
    same = next((at for at in range(60) if ours.merges[at] != theirs[at]), 60)
    assert same > 50
    if same < 60:
        before = train(sorted((tmp_path / "train").iterdir()), vocab_size=256 + same, **options)
        names = sorted(before.vocab, key=before.vocab.get)
        counts = [Counter(pairwise(names[i] for i in before.encode("".join(t)))) for t in texts]
        assert any(own[ours.merges[same]] == own[theirs[same]] > 0 for own in counts)


def test_characters_that_fall_back_on_bytes_count_as_their_tokens(train, small_budget, tmp_path):
    rng = random.Random(0)
    made = [made_up_language(rng, letters, 60, 60) for letters in ("abcde", "cdeéñ", "日本語人")]
    made[0][1].append("x 大 y 年 z" * 9 + "\n")
    inputs = write_languages(tmp_path / "train", [text for text, _ in made])
    write_languages(tmp_path / "parallel", [parallel for _, parallel in made])
    options = {"model": "char-bpe", "character_coverage": 1, "parity": tmp_path / "parallel"}
    small_budget(symbols=900, tables=1 << 20)
    ours = train(inputs, output=tmp_path / "out", vocab_size=400, **options)

    unmerged = json.loads((tmp_path / "out/tokenizer.json").read_text())
    unmerged["model"]["merges"] = []
    oracle = tokenizers.Tokenizer.from_str(json.dumps(unmerged))

    def words(lines):
        cut = oracle.pre_tokenizer.pre_tokenize_str
        normal = oracle.normalizer.normalize_str if oracle.normalizer else str
        pieces = (piece for line in lines for piece, _ in cut(normal(line)))
        return Counter(tuple(t.id for t in oracle.model.tokenize(piece)) for piece in pieces)

    names = sorted(ours.vocab, key=ours.vocab.get)[: 400 - len(ours.merges)]
    tables, parallel = ([words(each[side]) for each in made] for side in (0, 1))
    pairs = naive.parity_bpe(tables, names, len(ours.merges), parallel, min_frequency=2)
    assert ours.merges == [(names[left], names[right]) for left, right in pairs]


def test_tokens_are_shared_out_more_evenly(train, languages):
    inputs, parallel = languages

    def spread(**options):
        tokenizer = train(inputs, vocab_size=800, pattern="o200k", **options)
        sizes = [len(tokenizer.encode(path.read_text())) for path in parallel.iterdir()]
        return max(sizes) / min(sizes)

    assert spread(parity=parallel) < 1.05 < 1.5 < spread()


@pytest.mark.parametrize("measure", ["parallel", "ratios"])
def test_workers_shuffles_and_interruptions_change_nothing(
    train, languages, small_budget, monkeypatch, tmp_path, measure
):
    inputs, parallel = languages
    options = {"parity": parallel} if measure == "parallel" else {"parity_ratios": [1, 1, 2, 9]}
    options |= {"vocab_size": 900, "parity_from": 300}
    whole, commit = train(inputs, **options), MergeLog.commit

    def commit_and_stop(*arguments):
        commit(*arguments)
        raise KeyboardInterrupt

    small_budget(symbols=8000, tables=100_000)
    with monkeypatch.context() as patch:
        patch.setattr(MergeLog, "commit", commit_and_stop)
        for _ in range(3):
            with pytest.raises(KeyboardInterrupt):
                train(inputs, output=tmp_path, **options)
    monkeypatch.setattr("bpe_spark.engine.pool.pool.SMALL_JOB", 0)
    assert train(inputs, output=tmp_path, partitions=3, **options).merges == whole.merges
    assert len(json.loads((tmp_path / "run.json").read_text())["rounds"]) > 3


def test_a_base_is_extended_as_if_its_merges_were_plain_ones(train, languages, tmp_path):
    inputs, parallel = languages
    train(inputs, output=tmp_path, vocab_size=400)
    for options in ({"parity": parallel}, {"parity_ratios": [1, 1, 2, 3]}):
        extended = train(inputs, base=tmp_path, vocab_size=700, **options)
        assert extended.merges == train(inputs, vocab_size=700, parity_from=400, **options).merges


def test_each_count_is_a_language(train, languages, tmp_path):
    inputs, parallel = languages
    for path in inputs[:2]:
        bpe_spark.count(path, output=tmp_path / path.stem, quiet=True)
    counted = train(counts=[tmp_path / path.stem for path in inputs[:2]], parity=parallel)
    assert counted.merges == train(inputs[:2], parity=parallel).merges


def test_200_languages_fit_a_driver_that_their_translations_alone_would_not(
    train, small_budget, tmp_path
):
    rng = random.Random(0)
    made = [made_up_language(rng, rng.choice(SCRIPTS), 10, 40) for _ in range(200)]
    inputs = write_languages(tmp_path / "train", [text for text, _ in made])
    write_languages(tmp_path / "parallel", [parallel for _, parallel in made])
    options = {"vocab_size": 400, "parity": tmp_path / "parallel"}
    whole = train(inputs, **options)
    small_budget(symbols=50_000, tables=8 << 20, shard=1 << 20)
    assert train(inputs, output=tmp_path / "out", **options).merges == whole.merges
    rounds = json.loads((tmp_path / "out/run.json").read_text())["rounds"]
    assert all(each["hot_pairs"] and each["fragment_symbols"] <= 50_000 for each in rounds)


def test_another_measure_is_another_run(train, languages, tmp_path):
    inputs, _ = languages
    train(inputs, output=tmp_path, parity_ratios=[1, 1, 1, 2])
    train(inputs, output=tmp_path, parity_ratios=dict(zip(inputs, "1112", strict=True)))
    for other in (
        {},
        {"parity_ratios": [1] * 4},
        {"parity_ratios": [1, 1, 1, 2], "parity_from": 300},
    ):
        with pytest.raises(BpeSparkError, match="overwrite"):
            train(inputs, output=tmp_path, **other)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"en.txt": "a"}, "has no text for .*hi.txt"),
        ({"en.txt": "a", "hi.txt": ""}, "has no text for .*hi.txt"),
        ({"en.txt": "a", "hi.txt": " \n"}, "has no text for .*hi.txt"),
        ({"en.txt": "a", "hi.dev": "b", "hi.test": "c"}, "are each a translation for"),
    ],
)
def test_a_faulty_parallel_folder_is_refused_before_any_work(train, tmp_path, files, message):
    (tmp_path / "parallel").mkdir()
    for name, text in files.items():
        (tmp_path / "parallel" / name).write_text(text)
    for name in ("en.txt", "hi.txt"):
        (tmp_path / name).write_text("some text")
    with pytest.raises(BpeSparkError, match=message):
        train(sorted(tmp_path.glob("*.txt")), parity=tmp_path / "parallel", output=tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"parity_from": 500}, "needs"),
        ({"parity": "folder", "parity_ratios": [1] * 4}, "two measures"),
        ({"parity_ratios": [1, 2]}, "2 ratios for 4 inputs"),
        ({"parity_ratios": {"other.txt": 2}}, "names 'other.txt'"),
        ({"parity_ratios": [1, 1, 1, "nan"]}, "a number over 0"),
        ({"parity_ratios": [1] * 4, "model": "unigram"}, "does not apply to unigram"),
        ({"parity_ratios": [1] * 4, "superword_from": 500}, "cannot be used with"),
        ({"parity_ratios": [1] * 4, "parity_from": 1000}, "under"),
    ],
)
def test_options_that_cannot_work_are_refused(train, languages, options, message):
    with pytest.raises(BpeSparkError, match=message):
        train(languages[0], **options)
