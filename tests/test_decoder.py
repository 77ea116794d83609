"""Decoding gives the text of `tokenizers`, from the table and around it."""

import json
import random
import tracemalloc

import numpy as np
import pytest
from corpora import mixed_text

import bpe_spark
from bpe_spark import BpeSparkError, Shards, Tokenizer
from bpe_spark.cli import main
from bpe_spark.commands.decode import readers
from bpe_spark.kernels.words import offsets_of
from bpe_spark.settings.encoding import FORMATS
from bpe_spark.tokenizer.tokenizer_json import added_token

LINES = mixed_text(300)
MODELS = [
    {"model": "byte-bpe"},
    {"model": "char-bpe"},
    {"model": "unigram", "add_prefix_space": True},
    {"model": "wordpiece"},
]


def trained(**options):
    return bpe_spark.train(iter(LINES), vocab_size=700, quiet=True, **options)


@pytest.mark.parametrize("options", MODELS)
def test_any_ids_decode_as_in_the_library(options):
    ours, rng = trained(special_tokens=["<s>"], user_tokens=["<u>"], **options), random.Random(0)
    theirs = ours.to_tokenizers()
    texts = ours.encode_batch([*LINES, "", "<s> <u> b<s>"])
    noise = [rng.choices(range(len(ours)), k=rng.randrange(6)) for _ in range(2000)]
    assert [ours.decode(ids) for ids in texts] == theirs.decode_batch(texts, False)
    assert "_library" not in vars(ours.decoder)
    for every in texts, noise:
        for skip in False, True:
            decoded = [ours.decode(ids, skip_special_tokens=skip) for ids in every]
            assert decoded == theirs.decode_batch(every, skip)
        flat = np.array([id_ for ids in every for id_ in ids], np.uint16)
        batch = ours.decoder.decode_batch(flat, offsets_of([*map(len, every)]))
        assert batch.to_pylist() == theirs.decode_batch(every, False)
    for unknown in -1, len(ours):
        with pytest.raises(BpeSparkError, match=f"no token has the id {unknown}"):
            ours.decoder.decode_batch(np.array([1, unknown]), np.array([0, 2]))


@pytest.mark.parametrize(
    ("vocab", "normalizer"),
    [({"a": 0, "b": 1}, {"type": "Lowercase"}), ({"a": 0, "b": 7}, None), ({"a": 0, "": 1}, None)],
)
def test_files_that_a_table_would_get_wrong(vocab, normalizer):
    spec = {
        "version": "1.0",
        "added_tokens": [added_token(2, "XY") | {"normalized": True, "special": False}],
        "normalizer": normalizer,
        "decoder": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always"},
        "model": {"type": "WordLevel", "vocab": vocab, "unk_token": "a"},
    }
    theirs = Tokenizer(spec).to_tokenizers()
    ids = list(theirs.get_vocab().values())
    assert Tokenizer(spec).decode(ids) == theirs.decode(ids)


def test_a_long_document_needs_little_more_memory_than_its_text():
    tokenizer = trained(user_tokens=["=" * 2000])
    ids, offsets = np.full(2_000_000, tokenizer.vocab["a"], np.uint32), np.array([0, 2_000_000])
    tokenizer.decoder.decode_batch(ids[:1], np.array([0, 1]))  # Compiles.
    tracemalloc.start()
    try:
        texts = tokenizer.decoder.decode_batch(ids, offsets)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert texts.to_pylist() == ["a" * len(ids)] and peak < 2 * len(ids)


@pytest.mark.parametrize("name", FORMATS)
def test_decode_prints_each_document_however_it_is_batched(name, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(readers, "_BATCH_TOKENS", 60)
    tokenizer, documents = trained(special_tokens=["<s>", "</s>"]), ["", "no end", *LINES, ""]
    options = {"format": name, "bos": "<s>", "eos": "</s>", "shard_mb": 0.005, "quiet": True}
    bpe_spark.encode(iter(documents), tokenizer=tokenizer, output=tmp_path / "out", **options)
    main(["decode", str(tmp_path / "out")])
    assert capsys.readouterr().out == "".join(["\n", "no end\n", *LINES, "\n"])
    main(["decode", str(tmp_path / "out"), "--jsonl", "--documents", "1:-2"])
    shards = Shards(tmp_path / "out")
    records = (
        {"document": at, "text": documents[at], "input_ids": shards[at].tolist()}
        for at in range(1, len(documents) - 2)
    )
    lines = (json.dumps(record, ensure_ascii=False) + "\n" for record in records)
    assert capsys.readouterr().out == "".join(lines)
