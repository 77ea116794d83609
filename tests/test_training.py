"""Training gives the merges of single-machine BPE, however the work is divided."""

import base64
import json
import random

import naive
import pytest
from corpora import mixed_text
from tokenizers import ByteLevelBPETokenizer, Regex, pre_tokenizers

from bpe_spark import BpeSparkError
from bpe_spark.storage.checkpoints import Checkpoints
from bpe_spark.text.pattern import PRESETS, resolve
from bpe_spark.tokenizer.exports import FILES


def rounds_of(folder):
    return json.loads((folder / "run.json").read_text())["rounds"]


def files_of(folder):
    return {name: (folder / name).read_bytes() for name in FILES if (folder / name).exists()}


def trained_by_tokenizers(corpus, size, pattern="gpt2"):
    oracle = ByteLevelBPETokenizer()
    if pattern != "gpt2":
        split = pre_tokenizers.Split(Regex(resolve(pattern)), "isolated")
        to_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
        oracle.pre_tokenizer = pre_tokenizers.Sequence([split, to_bytes])
    oracle.train([str(corpus)], vocab_size=size, show_progress=False)
    model = json.loads(oracle.to_str())["model"]
    return model["vocab"], [tuple(pair) for pair in model["merges"]]


@pytest.mark.parametrize("pattern", [*PRESETS, r"(?<= )\p{L}+"])
def test_one_round_equals_tokenizers(train, corpus, tmp_path, pattern):
    ours = train(corpus, output=tmp_path, vocab_size=3000, pattern=pattern)
    assert (ours.vocab, ours.merges) == trained_by_tokenizers(corpus, 3000, pattern)
    assert len(rounds_of(tmp_path)) == 1


def test_many_rounds_and_shuffles_equal_tokenizers(train, corpus, tmp_path, small_budget):
    small_budget(symbols=8000)
    ours = train(corpus, output=tmp_path, vocab_size=2500, partitions=2)
    assert (ours.vocab, ours.merges) == trained_by_tokenizers(corpus, 2500)
    assert len(rounds_of(tmp_path)) > 2
    assert all(each["fragment_symbols"] <= 8000 for each in rounds_of(tmp_path))


def test_a_task_writes_few_files_in_a_round(train, corpus, small_budget, monkeypatch):
    monkeypatch.setattr("bpe_spark.stages.round_jobs._PART_SYMBOLS", 1000)
    commit, caches = Checkpoints.commit, []

    def noting(checkpoints, name, shards, facts):
        caches.extend([shards] if name == "merges applied" else [])
        commit(checkpoints, name, shards, facts)

    monkeypatch.setattr(Checkpoints, "commit", noting)
    small_budget(symbols=8000, tables=100_000, shard=2000)
    ours = train(corpus, vocab_size=1000, partitions=2)
    assert (ours.vocab, ours.merges) == trained_by_tokenizers(corpus, 1000)
    assert all(len(shards) <= 4 for shards in caches)
    assert sum(len(shard.blocks) for shard in caches[0]) > 40


@pytest.mark.parametrize("seed", range(40))
def test_bands_of_any_width_equal_a_naive_trainer(train, small_budget, seed):
    rng = random.Random(seed)
    letters = "abcdé"[: rng.randint(1, 5)]
    words = ["".join(rng.choices(letters, k=rng.randint(1, 24))) for _ in range(rng.randint(1, 30))]
    documents = [word for word in words for _ in range(rng.choice([1, 2, 3, 70]))]
    limits = {"min_frequency": rng.randint(0, 3), "max_length": rng.choice([None, None, 3, 6])}
    small_budget(symbols=rng.choice([1, 10, 40, 150]), tables=1 << 20, shard=200)
    ours = train(
        iter(documents),
        vocab_size=300,
        partitions=rng.choice([1, 3]),
        min_frequency=limits["min_frequency"],
        max_token_length=limits["max_length"],
    )
    assert ours.merges == naive.byte_bpe(documents, [(PRESETS["gpt2"], 300)], **limits)


@pytest.mark.parametrize("share", [1, 4])
def test_dropping_rare_pairs_changes_no_merge(
    train, corpus, tmp_path, small_budget, monkeypatch, share
):
    monkeypatch.setattr("bpe_spark.bpe.pairs._DENSE_IDS", 0)
    monkeypatch.setattr("bpe_spark.stages.bands._SLACK_DIVISOR", share)
    small_budget(symbols=6000, tables=4 << 20)
    ours = train(corpus, vocab_size=2000, partitions=3)
    assert (ours.vocab, ours.merges) == trained_by_tokenizers(corpus, 2000)


def test_order_and_partitioning_change_no_byte(train, corpus, tmp_path):
    train(corpus, output=tmp_path / "first")
    lines = mixed_text(2500)
    for partitions in (1, 3, 7):
        random.Random(partitions).shuffle(lines)
        (path := tmp_path / f"{partitions}.txt").write_bytes("".join(lines).encode())
        train(path, output=tmp_path / str(partitions), partitions=partitions)
        assert files_of(tmp_path / str(partitions)) == files_of(tmp_path / "first")


@pytest.mark.parametrize("limit", [1, 2, 3, 4])
def test_the_longest_token_equals_the_limit(train, limit):
    tokenizer = train(iter([" abcdefgh" * 10]), max_token_length=limit)
    assert max(map(len, tokenizer.vocab)) == limit


def test_a_vocabulary_size_is_never_missed_in_silence(train, capsys):
    assert len(train(iter(["ab", "ab"]), vocab_size=1000)) == 257
    assert "reached 257 of 1,000 tokens: nothing else occurs 2 or" in capsys.readouterr().err
    with pytest.raises(BpeSparkError, match="100 is too small: the least is 257"):
        train(iter(["ab"]), vocab_size=100, special_tokens=["<s>"])


def test_special_tokens_teach_nothing(train):
    text = "<|endoftext|>".join(["wa"] * 1000)
    tokenizer = train(iter([text]), special_tokens=["<|endoftext|>"])
    assert tokenizer.merges == [("w", "a")]
    assert tokenizer.vocab["<|endoftext|>"] == 0


def test_no_merge_spells_a_special_token(train, small_budget):
    small_budget(symbols=4)
    tokenizer = train(iter(["EOSX"] * 9 + ["OSX"]), special_tokens=["eo"], lowercase=True)
    assert tokenizer.merges == [("o", "s"), ("os", "x"), ("e", "osx")]
    tokenizer = train(iter(["EO"] * 9 + ["EOS"] * 3), special_tokens=["eo"], lowercase=True)
    assert tokenizer.merges == [("o", "s"), ("e", "os")]


@pytest.mark.parametrize("kind", ["letter", "spaces", "dna", "base64"])
def test_giant_pre_tokens_are_learned_whole(train, small_budget, tmp_path, kind):
    rng, size = random.Random(0), 1 << 20
    line = {
        "letter": "a" * size,
        "spaces": " " * size,
        "dna": "".join(rng.choices("ACGT", k=size)),
        "base64": base64.b64encode(rng.randbytes(size)).decode(),
    }[kind]
    options = {"vocab_size": 272, "min_frequency": 1}
    whole = train(iter([line]), **options)
    assert len(whole) == 272
    if kind in ("letter", "spaces"):
        assert max(map(len, whole.vocab)) == 2**16
    small_budget(symbols=50_000, tables=32 << 20)
    assert train(iter([line]), output=tmp_path, **options).merges == whole.merges


def test_a_rerun_does_nothing_and_another_result_needs_overwrite(train, corpus, tmp_path, capsys):
    first = train(corpus, output=tmp_path)
    stamp = (tmp_path / "tokenizer.json").stat().st_mtime_ns
    assert train(corpus, output=tmp_path, quiet=False, memory="1g").merges == first.merges
    assert "nothing to do" in capsys.readouterr().err
    with pytest.raises(BpeSparkError, match="overwrite=True"):
        train(corpus, output=tmp_path, pattern="llama3")
    assert (tmp_path / "tokenizer.json").stat().st_mtime_ns == stamp
    train(corpus, output=tmp_path, pattern="llama3", overwrite=True, quiet=False)
    assert "counting words" in capsys.readouterr().err
    assert not (tmp_path / "merges.txt").exists()


def test_checkpoints_serve_another_size_but_no_other_text(train, tmp_path, capsys):
    path, output = tmp_path / "corpus.txt", tmp_path / "out"
    path.write_text("".join(mixed_text(500)))
    kept = {"output": output, "keep_checkpoints": True}
    train(path, vocab_size=500, **kept)
    for size in (900, 400):
        resumed = train(path, vocab_size=size, overwrite=True, quiet=False, **kept)
        assert "counting words" not in capsys.readouterr().err
        assert resumed.merges == train(path, vocab_size=size).merges
    kinds = [
        file.name.partition("-")[0]
        for file in output.glob("checkpoints/*.*")
        if "-spark" not in file.name
    ]
    assert sorted(kinds) == ["merges", "words"]
    path.write_text("".join(mixed_text(500, seed=1)))
    assert train(path, output=output, overwrite=True).merges == train(path).merges


def test_a_tokenizer_of_the_users_is_not_replaced(train, corpus, tmp_path):
    (tmp_path / "tokenizer.json").write_text("theirs")
    with pytest.raises(BpeSparkError, match="overwrite=True"):
        train(corpus, output=tmp_path)
    assert (tmp_path / "tokenizer.json").read_text() == "theirs"


def test_the_callers_session_is_left_as_it_was(train, spark, corpus):
    before = spark.sparkContext.getConf().getAll()
    train(corpus, spark=spark)
    assert spark.sparkContext.getConf().getAll() == before
    assert spark.sparkContext.parallelize([1, 2]).sum() == 3
    with pytest.raises(BpeSparkError, match="already local"):
        train(corpus, spark=spark, master="local[1]")


def test_the_users_files_in_the_output_are_kept(train, corpus, tmp_path):
    (theirs := tmp_path / f"checkpoints/model-{'0' * 32}.pt").parent.mkdir()
    theirs.write_text("weights")
    train(corpus, output=tmp_path)
    assert theirs.read_text() == "weights"
    with pytest.raises(BpeSparkError, match="both an input and the `output`"):
        train(tmp_path, output=tmp_path)


def test_a_vocabulary_that_would_not_fit_is_refused_with_the_memory_that_it_needs(train, tmp_path):
    with pytest.raises(BpeSparkError, match=r"2,000,000 tokens do not fit .* to 2240m"):
        train(iter(["ab", "ab"]), output=tmp_path / "out", vocab_size=2_000_000)
    assert not (tmp_path / "out").exists()
    assert len(train(iter(["ab", "ab"]), vocab_size=2_000_000, memory="2240m")) == 257
