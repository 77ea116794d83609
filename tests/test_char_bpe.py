import json
from collections import Counter

import pytest
from corpora import mixed_text
from generations import ids_in_tokenizers_1
from tokenizers import Regex, models, pre_tokenizers, trainers

import bpe_spark
from bpe_spark import BpeSparkError
from bpe_spark.tokenizer.sentencepiece_style import PATTERN, name_of

SPECIALS = ["<unk>", "<s>", "</s>"]
HARD = [
    "",
    " ",
    "   lead",
    "trail  ",
    "\ta\r\n\r\n b",
    "<0x41>",
    "\0𠮷🫠한",
    "a<s> b</s>c",
    "q\u0301",
]


def in_learned_order(tokenizer):
    return sorted(map(list, tokenizer.merges), key=lambda pair: tokenizer.vocab["".join(pair)])


@pytest.fixture(scope="module")
def trained(corpus, tmp_path_factory):
    folder = tmp_path_factory.mktemp("char-bpe")
    options = {"special_tokens": SPECIALS, "character_coverage": 0.97, "vocab_size": 1000}
    tokenizer = bpe_spark.train(corpus, output=folder, model="char-bpe", quiet=True, **options)
    return tokenizer, folder, options


def test_merges_equal_those_of_tokenizers_at_full_coverage(train, corpus):
    options = {"normalize": "nfkc", "lowercase": True, "add_prefix_space": True}
    ours = train(corpus, model="char-bpe", character_coverage=1, vocab_size=2000, **options)
    theirs = ours.to_tokenizers()
    assert theirs.decode(theirs.encode("  two").ids) == "  two"
    theirs.model = models.BPE()
    theirs.pre_tokenizer = pre_tokenizers.Split(Regex(name_of(PATTERN)), "isolated")
    trainer = trainers.BpeTrainer(vocab_size=2000 - 256, min_frequency=2, show_progress=False)
    theirs.train([str(corpus)], trainer)
    assert in_learned_order(ours) == json.loads(theirs.to_str())["model"]["merges"]
    assert len(ours) == 2000


def test_the_alphabet_is_the_fewest_characters_that_cover_enough(trained, corpus):
    counts = Counter(corpus.read_bytes().decode().replace(" ", "▁"))
    kept = [token for token in trained[0].vocab if len(token) == 1]
    covered, rarest = sum(counts[each] for each in kept), min(counts[each] for each in kept)
    assert covered - rarest < 0.97 * counts.total() <= covered
    assert rarest >= max(counts[each] for each in counts.keys() - kept)


def test_every_reader_gives_the_same_ids_and_any_text_survives(trained):
    from transformers import AutoTokenizer

    tokenizer, folder, _ = trained
    texts, theirs = HARD + mixed_text(100, seed=1), tokenizer.to_tokenizers()
    ids = [theirs.encode(text).ids for text in texts]
    assert [theirs.decode(each, skip_special_tokens=False) for each in ids] == texts
    assert tokenizer.vocab["<unk>"] not in {id_ for each in ids for id_ in each}
    assert theirs.decode(theirs.encode("a▁b").ids) == "a b"
    loaded = AutoTokenizer.from_pretrained(folder)
    assert loaded(texts)["input_ids"] == ids
    assert loaded.batch_decode(ids) == texts
    assert ids_in_tokenizers_1(folder / "tokenizer.json", texts) == ids


def test_bands_partitions_sizes_and_stored_counts_change_nothing(
    trained, train, corpus, small_budget, tmp_path
):
    tokenizer, _, options = trained
    counts = tmp_path / "counts"
    bpe_spark.count(corpus, output=counts, model="char-bpe", special_tokens=SPECIALS, quiet=True)
    small_budget(symbols=6000)
    both = train(counts=counts, partitions=3, **options | {"vocab_size": [500, 1000]})
    assert both[1000].spec == tokenizer.spec
    assert len(both[500]) == 500
    assert in_learned_order(both[500]) == in_learned_order(tokenizer)[: len(both[500].merges)]


def test_uncovered_characters_are_boundaries_and_weights_count(train):
    inputs = {"often": iter(["aXb", "aYb"] * 3 + ["cd"] * 8), "heavy": iter(["ba"])}
    options = {"weights": {"heavy": 9}, "character_coverage": 0.88}
    tokenizer = train(inputs, model="char-bpe", **options)
    assert tokenizer.merges == [("b", "a"), ("c", "d")]
    assert tokenizer.to_tokenizers().encode("aX b").tokens == ["a", "<0x58>", "▁", "b"]


def test_no_token_is_too_long_or_takes_a_special_tokens_name(train):
    options = {"special_tokens": ["x", "▁a"], "lowercase": True, "max_token_length": 3}
    tokenizer = train(iter(["X Abcd éé"] * 5), model="char-bpe", **options)
    assert sorted(tokenizer.vocab.values()) == list(range(len(tokenizer)))
    assert {a + b for a, b in tokenizer.merges} == {"ab", "cd", "▁ab", "▁é"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "byte-bpe", "character_coverage": 1}, "`character_coverage` does not apply"),
        ({"model": "byte-bpe", "strip_accents": True}, 'use model="wordpiece"'),
        ({"model": "wordpiece", "add_prefix_space": True}, "add_prefix_space=True does not apply"),
        ({"model": "unigram", "superword_from": 500}, "`superword_from` does not apply"),
        ({"pattern": "gpt2"}, "`pattern` does not apply"),
        ({"character_coverage": 99.95}, "at most 1"),
        ({"special_tokens": ["<0x0A>"]}, "name of a byte"),
        ({"vocab_size": 256}, "the least is 257"),
    ],
)
def test_options_that_cannot_work_are_refused_before_any_work(
    corpus, tmp_path, monkeypatch, options, message
):
    monkeypatch.delattr("bpe_spark.commands.job.Cluster")
    with pytest.raises(BpeSparkError, match=message):
        bpe_spark.train(corpus, output=tmp_path, **{"model": "char-bpe"} | options)


def test_an_alphabet_with_no_room_is_refused_with_the_least_size(train):
    with pytest.raises(BpeSparkError, match=r"the least is 260.*character_coverage"):
        train(iter(["abc"]), model="char-bpe", vocab_size=259)
