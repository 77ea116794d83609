"""The same documents give the same tokenizer, in every format and through every interface."""

import gzip
import json
import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest
from corpora import mixed_text

import bpe_spark
from bpe_spark import BpeSparkError
from bpe_spark.cli import main

LINES = mixed_text(600)
PARAGRAPHS = [
    "\n\n    ".join(line.strip() for line in LINES[at : at + 4]) for at in range(0, 600, 4)
]


def test_every_format_and_interface_agrees(train, spark, tmp_path):
    rows = [*PARAGRAPHS, "", None]
    frame = pd.DataFrame({"text": rows, "id": range(len(rows))})
    frame.to_parquet(tmp_path / "a.parquet", row_group_size=20)
    frame.to_feather(tmp_path / "a.arrow")
    frame.to_csv(tmp_path / "a.csv", lineterminator="\r\n")
    frame.to_json(tmp_path / "a.JSONL.gz", orient="records", lines=True)
    (tmp_path / "a.txt").write_bytes("\f".join(PARAGRAPHS).encode("utf-8-sig"))
    (tmp_path / "files").mkdir()
    for index, text in enumerate(PARAGRAPHS):
        (tmp_path / f"files/{index}.txt.gz").write_bytes(gzip.compress(text.encode("utf-16")))
    wanted = train(row for row in rows)
    assert any("ĊĊ" in token for token in wanted.vocab)
    for inputs, options in [
        *((tmp_path / f"a.{kind}", {}) for kind in ("parquet", "arrow", "csv", "JSONL.gz")),
        (tmp_path / "a.txt", {"separator": "\f"}),
        (tmp_path / "files", {"documents": "file", "encoding": "utf-16"}),
        ((tmp_path / "files").iterdir(), {"documents": "file", "encoding": "utf-16"}),
        (spark.createDataFrame(frame).withColumnRenamed("text", "a.b"), {"text_column": "a.b"}),
        (rows, {}),
        (frame, {}),
        (pa.table({"text": rows}), {}),
        (frame["text"].fillna(float("nan")), {}),
        (pd.DataFrame(rows), {"text_column": "0"}),
        ([{"id": 1, "text": row} for row in rows], {}),
        ([frame[:50], frame[50:]], {}),
        (pa.table({"text": rows}).to_reader(20), {}),
        ({"one": rows[:50], "two": iter(rows[50:])}, {}),
    ]:
        assert train(inputs, partitions=3, **options).spec == wanted.spec, inputs


def test_a_data_frame_is_known_by_its_content(train, spark, tmp_path):
    frame = spark.createDataFrame([(line,) for line in LINES], "text string")
    first = train(frame, output=tmp_path)
    assert train(frame.repartition(3), output=tmp_path).spec == first.spec
    with pytest.raises(BpeSparkError, match="overwrite=True"):
        train(frame.limit(500), output=tmp_path)
    with pytest.raises(BpeSparkError, match=r"no column 'body'\. Its columns are: 'text'"):
        train(frame, text_column="body")


def test_other_things_of_spark_are_read_as_a_data_frame_or_refused(train, spark):
    frame = spark.createDataFrame([(line,) for line in LINES], "text string")
    assert train(frame.pandas_api()).spec == train(iter(LINES)).spec
    for other in (frame["text"], frame.rdd):
        with pytest.raises(BpeSparkError, match=r"is a Spark (Column|RDD)\. Pass a DataFrame"):
            train(other)


def test_a_late_bad_byte_stops_the_run_or_is_skipped_and_reported(train, corpus, tmp_path, capsys):
    good = corpus.read_bytes() * 30
    (path := tmp_path / "late.txt").write_bytes(good + b"ab\xff\xfecd\n")
    with pytest.raises(
        BpeSparkError, match=rf"late.txt.*0xff at offset {len(good) + 2:,}"
    ) as error:
        train(path)
    assert "\n" not in str(error.value)
    assert train(path, on_error="skip").merges == train(corpus, weights=[30]).merges
    assert "skipped 1 " in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("missing.txt", "missing.txt"),
        ("empty.txt", "empty"),
        ("sjis.txt", "--encoding"),
        ("good.txt --pattern (", "not a valid regex"),
        ("good.txt --vocab-size 100", "the least is 256"),
        ("good.txt --vocab-size 32,000", "not a size"),
        ("good.txt --memory 100m", "at least 512m"),
        ("good.txt --base=", "--base is empty"),
        ("good.txt --pattern=", "--pattern is empty"),
        (f"good.txt --max-token-length {10**20}", "under 2**63"),
        ("good.txt --sample 2", "--sample"),
        ("good.txt --add-prefix-space --pattern o200k", "only with the gpt2"),
        ("good.txt --config bad.toml", "'vocab'"),
        ("", "nothing to read"),
    ],
)
def test_bad_input_gets_one_line_before_any_work(tmp_path, monkeypatch, capsys, arguments, cause):
    monkeypatch.chdir(tmp_path)
    files = {"empty.txt": "", "sjis.txt": "日本語", "good.txt": "ab", "bad.toml": "vocab = 5"}
    for name, text in files.items():
        (tmp_path / name).write_text(text, "shift_jis")
    with pytest.raises(SystemExit) as exit_:
        main(["train", *arguments.split(), "--output", "out"])
    (line,) = capsys.readouterr().err.splitlines()
    assert exit_.value.code and line.startswith("error: ") and cause in line
    assert not (tmp_path / "out").exists()


def test_a_wrong_call_names_the_function_and_the_keyword_that_was_meant():
    with pytest.raises(TypeError, match=r"^train\(\) .* 'vocab_sze'. Did you mean 'vocab_size'\?"):
        bpe_spark.train("corpus.txt", vocab_sze=300)
    with pytest.raises(TypeError, match=r"^encode\(\): missing .* 'tokenizer'"):
        bpe_spark.encode("corpus.txt")


def test_a_mistaken_kind_of_input_is_named(train, corpus, capsys):
    train(iter([str(corpus)] * 2), vocab_size=260)
    assert "is the name of a file, but is read as a document" in capsys.readouterr().err
    for options, message in [
        ({"inputs": "".join(LINES)}, r"^the input .{,40} is not a path.*iter\(\[text\]\)"),
        ({"inputs": [str(corpus), pd.DataFrame({"text": LINES})]}, "as a dict"),
        ({"counts": {"figs": 3}}, "cannot be this dict. Give Parquet"),
        ({"counts": pd.DataFrame({"word": ["a"], "count": [1]})}, "or a Spark DataFrame"),
        ({"counts": "words.tsv"}, "cannot be TSV"),
        ({"inputs": {1: corpus}, "weights": {2: 3}}, "names '2', but the inputs are: 1"),
    ]:
        with pytest.raises(BpeSparkError, match=message):
            train(**options)


def test_a_switch_takes_no_text(train, corpus):
    with pytest.raises(BpeSparkError, match=r"^`overwrite` must be True or False, not 'no'"):
        train(corpus, overwrite="no")


def run_command(*arguments, **environment):
    command = [sys.executable, "-m", "bpe_spark", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)


def test_the_command_line_with_a_config_equals_the_api(train, corpus, tmp_path):
    config = tmp_path / "run.toml"
    config.write_text(
        f"inputs = [{json.dumps(str(corpus))}]\nvocab-size = 400\npattern = 'qwen2'\n"
        "special_tokens = ['<s>', '</s>']\nlowercase = true\n"
    )
    arguments = "train", "--config", config, "--vocab-size", 700, "--output", tmp_path / "cli"
    done = run_command(*arguments, PYTHONHASHSEED="7")
    assert done.returncode == 0, done.stderr
    starts = [line.partition(" ")[0] for line in done.stderr.splitlines()]
    assert set(starts[1:]) - {"compiling", "the"} == {"counting", "round", "left", "trained"}, (
        done.stderr
    )
    settings = {"pattern": "qwen2", "special_tokens": ["<s>", "</s>"], "lowercase": True}
    train(corpus, output=tmp_path / "api", vocab_size=700, **settings)
    assert (tmp_path / "cli/tokenizer.json").read_bytes() == (
        tmp_path / "api/tokenizer.json"
    ).read_bytes()


def test_no_java_is_one_line(monkeypatch, tmp_path):
    from bpe_spark.engine.spark import java

    monkeypatch.setenv("JAVA_HOME", str(tmp_path))
    monkeypatch.setattr(java, "find_spec", lambda name: None)
    with pytest.raises(BpeSparkError, match="needs Java 17 or newer, and there is none"):
        java.find_java(17)


def test_help_imports_nothing_heavy():
    imported = run_command("train", "--help", PYTHONPROFILEIMPORTTIME="1").stderr
    assert "bpe_spark.cli" in imported
    assert not any(name in imported for name in ("numpy", "pyarrow", "pyspark"))


def test_an_empty_argument_is_not_taken_for_a_document(corpus, tmp_path, capsys):
    with pytest.raises(SystemExit):
        main(["train", str(corpus), "", "--output", str(tmp_path)])
    assert "not the name of a file" in capsys.readouterr().err


def test_a_quiet_run_on_spark_prints_nothing_under_pandas_3(corpus, tmp_path):
    if not (pandas_3 := Path(sys.prefix, "pandas-3")).is_dir():
        pytest.skip("pandas 3 is not set up: run the tests with ./run test")
    path = os.pathsep.join(filter(None, [str(pandas_3), os.environ.get("PYTHONPATH")]))
    options = "--vocab-size", 300, "--master", "local[1]", "--quiet"
    done = run_command("train", corpus, "-o", tmp_path, *options, PYTHONPATH=path)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
