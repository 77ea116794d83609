"""Carrying on from a base tokenizer, and SuperBPE."""

import json
import shutil
from collections import Counter
from pathlib import Path

import naive
import pytest
from corpora import mixed_text
from generations import ids_in_tokenizers_1
from transformers import AutoTokenizer

from bpe_spark import BpeSparkError, Tokenizer
from bpe_spark.text.pattern import PRESETS, SUPERWORDS
from bpe_spark.tokenizer.byte_level import name_of


def assert_extends(base, ours, size):
    assert len(ours) == size
    assert base.vocab.items() <= ours.vocab.items()
    assert ours.merges[: len(base.merges)] == base.merges
    model = ours.to_tokenizers().model
    for left, right in ours.merges[len(base.merges) :]:
        assert [token.value for token in model.tokenize(left + right)] == [left + right]


@pytest.mark.parametrize("rounds", ["one", "many"])
def test_two_halves_equal_the_whole(train, corpus, tmp_path, small_budget, rounds):
    settings = {"pattern": "llama3", "special_tokens": ["<s>"], "template": "bos"}
    whole = train(corpus, vocab_size=1257, **settings)
    train(corpus, output=tmp_path / "half", vocab_size=757, **settings)
    if rounds == "many":
        small_budget(symbols=5000, tables=4 << 20)
    extended = train(corpus, base=tmp_path / "half", vocab_size=1257)
    assert (extended.spec, extended.config) == (whole.spec, whole.config)


def test_gpt2_is_extended_as_a_naive_trainer_would(train, tmp_path):
    documents, name = mixed_text(150), "openai-community/gpt2"
    base = Tokenizer.load(name)
    ours = train(iter(documents), output=tmp_path, base=name, vocab_size=50_358, pad_token="<pad>")
    assert_extends(base, ours, 50_358)
    model = base.to_tokenizers().model
    words = Counter(
        tuple(token.id for token in model.tokenize(name_of(word.encode())))
        for text in documents
        for word in naive.split(PRESETS["gpt2"], text)
    )
    names = [*sorted(base.vocab, key=base.vocab.get), "<pad>"]
    pairs = naive.bpe(words, names, 100, min_frequency=2)
    assert ours.merges[50_000:] == [(names[left], names[right]) for left, right in pairs]
    loaded = AutoTokenizer.from_pretrained(tmp_path)
    assert (loaded.pad_token_id, loaded.eos_token_id) == (50_257, 50_256)
    ids = loaded(documents)["input_ids"]
    assert ours.to_tiktoken().encode_batch(documents) == ids
    assert ids_in_tokenizers_1(tmp_path / "tokenizer.json", documents) == ids


def test_a_base_in_the_style_of_llama_3(train, corpus, tmp_path):
    """It takes some words whole that no merge makes, and numbers special tokens last."""
    spec = train(corpus, pattern="llama3", vocab_size=600).spec
    spec["model"] |= {"ignore_merges": True}
    spec["model"]["vocab"]["Ġqjqj"] = 600
    special = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False}
    spec["added_tokens"] = [{"id": 601, "content": "<|eot|>", "special": True, **special}]
    (path := tmp_path / "base.json").write_text(json.dumps(spec))
    documents = [" qjqj" * 500, " qjqjx<|eot|>" * 300, *mixed_text(300, seed=2)]
    ours = train(iter(documents), output=tmp_path / "out", base=path, vocab_size=800)
    assert_extends(Tokenizer.load(path), ours, 800)
    assert ours.to_tokenizers().encode(" qjqj qjqjx<|eot|>").tokens == [
        "Ġqjqj",
        "Ġqjqjx",
        "<|eot|>",
    ]
    assert not (tmp_path / "out/tokenizer.tiktoken").exists()


def test_the_checkpoints_of_an_extension_by_0_1_0_are_resumed(train, tmp_path, capsys):
    stored = Path(__file__).parent / "stored"
    output = shutil.copytree(stored / "version-1-extension", tmp_path / "out")
    texts = ["lowest newest slow slower slowest\n", "renew renewed widen widened\n"] * 3
    options = {"base": stored / "version-1/tokenizer", "pad_token": "<pad>", "vocab_size": 275}
    resumed = train(iter(texts), output=output, quiet=False, **options)
    assert "resuming after round 1: 5 merges" in capsys.readouterr().err
    assert resumed.spec == train(iter(texts), **options).spec


def test_a_base_that_cannot_be_extended_is_refused(train, corpus):
    with pytest.raises(BpeSparkError, match="cannot be extended"):
        train(corpus, base="google-bert/bert-base-uncased", vocab_size=40_000)
    with pytest.raises(BpeSparkError, match="the least is 50,257"):
        train(corpus, base="openai-community/gpt2")


@pytest.mark.parametrize("rounds", ["one", "many"])
def test_superwords_equal_a_naive_trainer(train, tmp_path, small_budget, rounds):
    documents = mixed_text(120) + ["by the way, it is\n"] * 9
    if rounds == "many":
        small_budget(symbols=2500, tables=4 << 20)
    ours = train(iter(documents), output=tmp_path, vocab_size=[350, 480], superword_from=400)
    assert ours[480].merges == naive.byte_bpe(
        documents, [(PRESETS["gpt2"], 400), (SUPERWORDS, 480)]
    )
    assert ours[350].spec == train(iter(documents), vocab_size=350).spec
    encoded = ours[480].to_tokenizers().encode_batch(documents)
    assert any("Ġ" in token.strip("Ġ") for token in encoded[-1].tokens)
    ids = [each.ids for each in encoded]
    assert ours[480].to_tiktoken().encode_batch(documents) == ids
    assert ids_in_tokenizers_1(tmp_path / "480/tokenizer.json", documents) == ids
