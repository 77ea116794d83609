"""A reading option that has no effect on a corpus does not make another run of it."""

import json
from contextlib import contextmanager

import pytest
from corpora import mixed_text

import bpe_spark
from bpe_spark import BpeSparkError
from bpe_spark.stages import sources

LINES = mixed_text(200)
UNHEEDED = {"text_column": "body", "quoting": "none"}


@pytest.fixture
def folder(tmp_path, train):
    (tmp_path / "a.txt").write_text("".join(LINES))
    for name in ("b.jsonl", "c.jsonl"):
        records = [json.dumps({"text": "figs", "body": line}) for line in LINES]
        (tmp_path / name).write_text("\n".join(records))
    train(tmp_path / "a.txt", output=tmp_path / "tokenizer", vocab_size=300)
    return tmp_path


@pytest.fixture(params=["train", "parity", "count", "encode", "evaluate"])
def run(request, folder):
    (folder / "parallel").mkdir()
    for name in "ab":
        (folder / f"parallel/{name}.txt").write_text("".join(LINES[:20]))
    call, own = {
        "train": (bpe_spark.train, {"vocab_size": 300}),
        "parity": (bpe_spark.train, {"vocab_size": 300, "parity": folder / "parallel"}),
        "count": (bpe_spark.count, {}),
        "encode": (bpe_spark.encode, {"tokenizer": folder / "tokenizer"}),
        "evaluate": (bpe_spark.evaluate, {"tokenizers": folder / "tokenizer"}),
    }[request.param]

    def call_on(name, **options):
        inputs = {"a": folder / name, "b": folder / name} if "parity" in own else folder / name
        return call(inputs, output=folder / "out", **own, **options)

    return call_on


@contextmanager
def as_release_0_2():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sources, "defaults_unless_heeded", lambda formats: {})
        yield


def test_only_an_option_that_is_heeded_makes_another_result(run):
    run("b.jsonl", documents="file", quoting="none")
    run("b.jsonl")
    run("b.jsonl", separator="--")
    with pytest.raises(BpeSparkError, match="overwrite"):
        run("b.jsonl", text_column="body")


def test_a_result_of_release_0_2_is_still_known(run):
    with as_release_0_2():
        run("a.txt", **UNHEEDED)
        with pytest.raises(BpeSparkError, match="overwrite"):
            run("a.txt")
    run("a.txt", **UNHEEDED)


def test_checkpoints_are_taken_up(folder, capsys):
    options = {"output": folder / "out", "keep_checkpoints": True}
    bpe_spark.train(folder / "a.txt", vocab_size=300, **options)
    assert "counting words" in capsys.readouterr().err
    bpe_spark.train(folder / "a.txt", vocab_size=400, overwrite=True, **options, **UNHEEDED)
    assert "counting words" not in capsys.readouterr().err


def test_an_option_binds_appending_once_a_file_has_heeded_it(folder):
    options = {"tokenizer": folder / "tokenizer", "output": folder / "out", "quiet": True}
    with as_release_0_2():
        bpe_spark.encode(folder / "a.txt", **options, **UNHEEDED)
    bpe_spark.encode(folder / "b.jsonl", append=True, **options, **UNHEEDED)
    with pytest.raises(BpeSparkError, match="other options"):
        bpe_spark.encode(folder / "c.jsonl", append=True, **options)
    bpe_spark.encode(folder / "c.jsonl", append=True, text_column="body", **options)
    shards = bpe_spark.Shards(folder / "out")
    assert shards.text(len(shards) - 1) == LINES[-1]
