"""Which text a run reads: by a fixed rule, with nothing left out unsaid."""

import gzip
import json
import os
import shutil
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest
from test_corpus_files import find, make, names
from test_corpus_reader import read

import bpe_spark
from bpe_spark.corpus import opening
from bpe_spark.corpus.documents import Tally
from bpe_spark.errors import BpeSparkError
from bpe_spark.settings.reading import ReadOptions
from bpe_spark.stages.sources import memory_left, named_inputs, open_source
from bpe_spark.storage.files import Storage
from bpe_spark.storage.records import fingerprint

STORED = Path(__file__).parent / "stored" / "version-1"
TEXT = "Figs are sweet, and figs are ripe.\n" * 20


def source_of(*paths, **options):
    return open_source("corpus", list(map(str, paths)), ReadOptions(**options), Storage())


def test_a_language_code_is_not_taken_for_a_binary(tmp_path):
    for language in ("en", "de", "pt", "so", "br", "sh"):
        (tmp_path / f"train.{language}").write_text("Os figos são doces.\n")
    (tmp_path / "valid.pt.gz").write_bytes(gzip.compress("São doces.\n".encode()))
    (tmp_path / "model.pt").write_bytes(b"PK\x03\x04\0\0weights")
    source = source_of(tmp_path)
    assert len(source.files) == 7
    assert source.warnings == [
        "left out 1 file: model.pt (not text). To read such a file, name it as an input."
    ]
    assert read(tmp_path / "train.pt") == ["Os figos são doces.\n"]
    with pytest.raises(BpeSparkError, match="not a corpus format"):
        source_of(tmp_path / "model.pt")


def test_what_is_left_out_is_a_warning_in_a_quiet_run(tmp_path, train, capsys):
    make(tmp_path, "corpus/a.txt corpus/README.md corpus/b.png corpus/.hidden")
    train(tmp_path / "corpus")
    assert "left out 2 files: README.md (describing the data); b.png" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("data", "others"),
    [
        ("a.txt b.txt", "README.md get.sh"),
        ("a.parquet", "README.md get.sh load.py make.py"),
        ("a.txt b.txt code/a.py", "LICENSE"),
        ("README.md a.py b.py c.json", ""),
        ("README.md setup.py src/a.py src/b.py test/a.jsonl", ""),
        ("a.txt", "gpt2/tokenizer.json gpt2/vocab.json gpt2/merges.txt"),
    ],
)
def test_sizes_have_no_say(tmp_path, data, others):
    make(tmp_path, f"{data} {others}")
    for large in f"{data} {others}".split():
        (tmp_path / large).write_text("x" * 100_000)
        listing = find(tmp_path)
        assert names(tmp_path, listing) == data
        assert len(listing.left_out) == len(others.split())
        (tmp_path / large).write_text("x")


def test_json_beside_code_is_records_only_if_it_has_the_text(tmp_path):
    make(tmp_path, "set/get.py set/more.py tree/a.py")
    (tmp_path / "set/train.json").write_text(json.dumps({"text": "é" * 50_000}) + "\n")
    (tmp_path / "tree/package.json").write_text('{"name": "figs"}\n')
    assert source_of(tmp_path / "set").description.startswith("1 jsonl file")
    assert source_of(tmp_path / "tree").description.startswith("2 text files")


def test_text_in_the_output_folder_is_read_and_results_are_not(tmp_path, train):
    corpus = tmp_path / "corpus"
    (corpus / "wiki").mkdir(parents=True)
    (corpus / "a.txt").write_text("plums\n" * 9)
    (corpus / "wiki/b.txt").write_text(TEXT)
    (corpus / "wiki/run.json.txt").write_text("run\n")
    before = source_of(corpus)
    expected = train(corpus).merges
    tokenizer = train(corpus, output=corpus / "wiki", keep_checkpoints=True)
    assert tokenizer.merges == expected
    train(corpus, output=corpus / "sizes", vocab_size=[260, 270])
    bpe_spark.count(corpus, output=corpus / "counts", quiet=True)
    bpe_spark.encode(corpus, tokenizer=tokenizer, output=corpus / "shards", quiet=True)
    bpe_spark.evaluate(corpus, tokenizers=tokenizer, output=corpus / "report", quiet=True)
    assert source_of(corpus) == before
    assert source_of(corpus / "**/*.txt").files == before.files


def test_a_users_plan_among_checkpoints_is_text(tmp_path):
    (tmp_path / "checkpoints").mkdir()
    (tmp_path / "checkpoints/plan.json").write_text('{"text": "Buy figs."}')
    assert len(source_of(tmp_path).files) == 1


def test_results_of_the_first_release_are_passed_over(tmp_path):
    shutil.copytree(STORED, tmp_path / "old")
    # Unfinished runs, and a user's files under names like ours.
    for result in ("tokenizer/checkpoints", "shards/_work"):
        shutil.copytree(STORED / result, tmp_path / "unfinished" / result)
    make(tmp_path, "a.txt checkpoints/notes.txt old/tokenizer/b.txt")
    (tmp_path / "run.json").write_text('{"text": "a run"}\n')
    listing = find(tmp_path)
    assert names(tmp_path, listing) == "a.txt checkpoints/notes.txt old/tokenizer/b.txt run.json"
    assert not listing.left_out
    assert names(tmp_path, find(tmp_path, "old/shards")) == "old/shards/part-00000.parquet"


def test_a_corpus_is_the_same_by_any_way_to_it(tmp_path):
    make(tmp_path, "corpus/a.txt other/b.txt")
    (tmp_path / "latest").symlink_to("corpus")
    (tmp_path / "one.txt").symlink_to("corpus/a.txt")
    (tmp_path / "one.csv").symlink_to("corpus/a.txt")
    (tmp_path / "corpus/a.txt").write_text("text\nfigs\n")
    plain = source_of(tmp_path / "corpus")
    for way in ("other/../corpus", "latest", "latest/*.txt", "one.txt"):
        source = source_of(tmp_path / way)
        assert source.identity() == plain.identity() != source.identity(as_spelled=True)
    assert source_of(tmp_path / "one.csv").identity() != plain.identity()
    with pytest.raises(BpeSparkError, match="both an input and the --output"):
        open_source("a", [f"{tmp_path}/latest"], ReadOptions(), Storage(), [f"{tmp_path}/corpus"])


def test_an_identity_is_as_the_first_release_stored_it(tmp_path):
    make(tmp_path, "a.txt")
    file = tmp_path / "a.txt"
    options = {"text_column": "text", "documents": "line", "encoding": "utf-8", "on_error": "stop"}
    stored = {
        "weight": "1",
        "options": options,
        "files": [[str(file), 100, file.stat().st_mtime_ns]],
    }
    assert fingerprint(source_of(file, text_column=["text"]).identity()) == fingerprint(stored)


@pytest.mark.parametrize(
    ("name", "content", "options", "message"),
    [
        ("wiki_00", '{"id": "1", "text": "Figs are sweet."}\n', {}, "--input-format jsonl"),
        ("wiki_00", '{"body": "Figs."}', {"text_column": "body"}, "--input-format jsonl"),
        ("wiki_00", '{"body": "Figs."}\n{"body": "Plums."}', {}, "--input-format jsonl"),
        ("a.txt", json.dumps({"text": "語" * 50_000}), {}, "--input-format jsonl"),
        ("a.txt", "id\tbody\n1\tFigs.\n", {"text_column": "body"}, "--input-format csv"),
        ("a.warc.wet", "WARC/1.0\r\nWARC-Type: conversion\r\n\r\nFigs.", {}, "web archive"),
        ("a.txt", "one\rtwo\rthree\r", {}, r"bare CR.*--separator '\\r'"),
    ],
    ids=lambda value: ascii(value)[:12],
)
def test_what_is_not_plain_text_is_read_so_only_when_asked(
    tmp_path, name, content, options, message
):
    path = tmp_path / f"{name}.gz"
    path.write_bytes(gzip.compress(content.encode()))
    with pytest.raises(BpeSparkError, match=f"{message}.*--input-format text"):
        source_of(path, on_error="skip", **options)
    with pytest.raises(BpeSparkError, match=message):
        read(path, **options)
    assert "".join(read(path, input_format="text", **options)) == content


@pytest.mark.parametrize(
    "content", ['{"level": 1}\n{"level": 2}\n', "10%\r20%\rdone\nnext\n", "a\r"]
)
def test_logs_are_plain_text(tmp_path, content):
    (tmp_path / "a.txt").write_bytes(content.encode())
    assert "".join(read(tmp_path / "a.txt")) == content


def test_records_that_are_read_as_text_get_a_warning_unless_that_is_clearly_meant(tmp_path):
    for name in ("a.txt", "a.log"):
        (tmp_path / name).write_text('{"id": 1, "content": "Figs."}\n' * 3)
    (warning,) = source_of(tmp_path / "a.txt").warnings
    assert "a.txt holds JSON records" in warning and "--text-column: 'id', 'content'" in warning
    assert not source_of(tmp_path / "a.txt", input_format="text").warnings
    assert not source_of(tmp_path / "a.log").warnings


def long_zstd(text):
    """As `zstd --long=31` makes from a pipe."""
    zstd = opening._zstd()
    packer = zstd.ZstdCompressor(options={zstd.CompressionParameter.window_log: 31})
    return packer.compress(text.encode()) + packer.flush()


def test_a_long_zstd_window(tmp_path, monkeypatch):
    path = tmp_path / "a.txt.zst"
    path.write_bytes(long_zstd(TEXT * 5000))
    assert "".join(read(path)) == TEXT * 5000
    assert memory_left([source_of(path)], 768 << 20) == 768 << 20
    monkeypatch.setattr(opening, "_USUAL_WINDOW", 1 << 20)
    assert memory_left([source_of(path)], 3 << 30) == 1 << 30
    with pytest.raises(BpeSparkError, match=r"--long.* 2,048 MiB.*--memory to 2560m"):
        memory_left([source_of(path)], 768 << 20)


@pytest.mark.parametrize(
    "make_input", [iter, lambda texts: pd.DataFrame({"text": texts}, dtype=object)]
)
def test_half_a_surrogate_pair_is_one_bad_record(train, capsys, make_input):
    texts = ["figs figs", "cut \ud83c", "figs"]
    with pytest.raises(BpeSparkError, match="surrogate"):
        train(make_input(texts))
    assert train(make_input(texts), on_error="skip").merges == train(iter(texts[::2])).merges
    assert "skipped 1 bad record" in capsys.readouterr().err


def test_a_skipped_text_is_named_by_its_source_and_position(train, capsys):
    train({"posts": iter([TEXT] * 5000 + ["cut \ud83c", "figs"])}, on_error="skip")
    assert "  posts: row 5,001 is not UTF-8" in capsys.readouterr().err


class DatasetDict(dict):
    """As the `datasets` library has it."""


def test_the_splits_of_a_data_set_are_not_mixed():
    split = pa.table({"text": ["figs"]})
    both = DatasetDict(train=split, test=split)
    for inputs in (both, {"wiki": both}):
        with pytest.raises(BpeSparkError, match="the splits 'train' and 'test'"):
            named_inputs(inputs)
    assert len(named_inputs(DatasetDict(train=split))) == 1
    assert len(named_inputs(dict(both))) == 2


@pytest.mark.parametrize(
    "texts",
    [
        ["Figs are sweet."],
        ["figs", "plums"],
        ["Yes.", "This and/or that?"],
        ["無花果は甘い。" * 30],
    ],
)
def test_a_list_of_sentences(train, texts):
    with pytest.raises(BpeSparkError, match=r"iter\(texts\)"):
        train(texts)


def test_any_file_name_is_read_and_shown_escaped(tmp_path, train, capsys):
    corpus = tmp_path / os.fsdecode(b"d\xe9j\xe0")
    corpus.mkdir()
    (corpus / os.fsdecode(b"caf\xe9.txt")).write_text(TEXT)
    (corpus / "\x1b[2Jlogo.png").touch()
    assert train(corpus).merges == train(iter(TEXT.splitlines(keepends=True))).merges
    assert r"\x1b[2Jlogo.png" in capsys.readouterr().err
    tally = Tally()
    read(corpus / "caf*.txt", (), tally)
    assert tally.bytes == len(TEXT)
