"""`--text-column` finds the same text in every kind of table, at any depth."""

import json
import random

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import feather
from test_corpus_choice import source_of
from test_corpus_reader import batches, read

import bpe_spark
from bpe_spark.corpus.documents import Tally
from bpe_spark.corpus.paths import NotTextError, first_text
from bpe_spark.corpus.ranges import FileRange
from bpe_spark.corpus.reader import read_range
from bpe_spark.corpus.spool import batches_of
from bpe_spark.errors import BpeSparkError
from bpe_spark.settings.reading import ReadOptions
from bpe_spark.stages.reading import first_documents
from bpe_spark.stages.sources import named_inputs, open_source
from bpe_spark.storage.files import Storage

SCHEMA = (
    "id long, text string, `a.b` string, a struct<b: string>, words map<string, string>, "
    "translation struct<en: string, de: string>, lines array<string>, "
    "messages array<struct<role: string, content: string>>, "
    "threads array<struct<posts: array<struct<body: string>>>>"
)
ROWS = [
    {
        "id": 1,
        "text": None,
        "a.b": "dotted",
        "a": {"b": "nested"},
        "words": {"en": "fig", "de": "Feige"},
        "translation": {"en": "figs", "de": "Feigen"},
        "lines": ["one", None, "", "三"],
        "messages": [{"role": "user", "content": "Hi"}, {"role": "bot", "content": 'a "b"\n'}],
        "threads": [
            {"posts": [{"body": "a"}, {"body": "b"}]},
            {"posts": []},
            {"posts": [{"body": "c"}]},
        ],
    },
    {
        "id": 2,
        "text": "plain",
        "a.b": None,
        "a": None,
        "words": {"de": "Pflaume"},
        "translation": {"en": None, "de": "Pflaumen"},
        "lines": [],
        "messages": [{"role": "tool", "content": None}, None, {"role": "bot", "content": "Bye"}],
        "threads": None,
    },
    dict.fromkeys(["text", "a.b", "a", "words", "translation", "lines", "messages", "threads"])
    | {"id": 3},
]
TEXTS = {
    "translation.en": ["figs", "", ""],
    "messages.content": ['Hi\na "b"\n', "Bye", ""],
    "lines": ["one\n\n三", "", ""],
    "threads.posts.body": ["a\nb\nc", "", ""],
    "words.en": ["fig", "", ""],
    "a.b": ["dotted", "", ""],
    ("body", "text", "translation.de"): ["Feigen", "plain", ""],
    ("lines", "messages.content"): ["one\n\n三", "Bye", ""],
}


def table_of(rows):
    table = pa.Table.from_pylist(rows)
    words = pa.array([row["words"] for row in rows], pa.map_(pa.string(), pa.string()))
    return table.set_column(table.column_names.index("words"), "words", words)


def write(path, rows):
    if path.suffix == ".jsonl":
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    elif path.suffix == ".parquet":
        pq.write_table(table_of(rows), path, row_group_size=4)
    else:
        feather.write_feather(table_of(rows), path, chunksize=4)
    return path


def documents_of(source, tally=None):
    splits = [FileRange(file, 0, file.size) for file in source.files]
    found = (read_range(split, source.options, Storage(), tally or Tally()) for split in splits)
    return [text for each in found for batch in each for text in batch[0].to_pylist()]


@pytest.mark.parametrize("form", ["jsonl", "parquet", "arrow"])
def test_files(tmp_path, form):
    path = write(tmp_path / f"a.{form}", ROWS * 5)
    for column, texts in TEXTS.items():
        assert read(path, [0.5], text_column=column) == texts * 5, column
    kept = pa.Table.from_batches(
        batches(path, columns=["translation"], text_column="translation.en")
    )
    assert "Feigen" in str(kept["translation"][0])
    with pytest.raises(BpeSparkError, match=r"no column 'translation\.fr'.*'translation\.de'"):
        source_of(path, text_column="translation.fr", on_error="skip")
    with pytest.raises(BpeSparkError, match=r"'messages'.* not (text|a string)"):
        read(path, text_column="messages")


@pytest.mark.parametrize("make_table", [table_of, pd.DataFrame])
def test_tables_in_memory(make_table):
    for column, texts in TEXTS.items():
        ((_, given),) = named_inputs(make_table(ROWS), column)
        assert pa.concat_arrays(batches_of(given)).to_pylist() == texts, column
    with pytest.raises(BpeSparkError, match=r"no column 'translation\.fr'"):
        named_inputs(make_table(ROWS), "translation.fr")


def test_a_data_set_gives_the_texts_that_its_rows_show():
    import datasets

    data = datasets.Dataset.from_dict({"text": ["figs", None, "plums"] * 900, "id": range(2700)})
    shouted = data.with_transform(lambda rows: {"text": [t and t.upper() for t in rows["text"]]})
    for each in (data, data.shuffle(0).select(range(1500)), shouted, data.to_iterable_dataset()):
        ((_, given),) = named_inputs(each)
        texts = pa.concat_arrays(batches_of(given)).to_pylist()
        assert texts == [row["text"] or "" for row in each]
        ((_, column),) = named_inputs(each["text"], "other")
        assert pa.concat_arrays(batches_of(column)).to_pylist() == texts


def test_data_frames(spark, train, tmp_path):
    frame = spark.createDataFrame(ROWS, SCHEMA).coalesce(1)
    for column, texts in TEXTS.items():
        options = ReadOptions(text_column=column)
        source = open_source("frame", frame, options, Storage())
        assert first_documents(source, 2).to_pylist() == texts[:2], column
    column = ("lines", "messages.content")
    tokenizer = train(frame, text_column=column, min_frequency=1)
    assert tokenizer.merges == train(iter(TEXTS[column]), min_frequency=1).merges
    ids = tokenizer.encode_batch(TEXTS[column])
    with_ids = bpe_spark.encode(frame, tokenizer=tokenizer, text_column=column, quiet=True)
    assert [row.input_ids for row in with_ids.collect()] == ids
    options = {"text_column": column, "keep_columns": ["id"], "quiet": True}
    bpe_spark.encode(frame, tokenizer=tokenizer, output=tmp_path / "shards", **options)
    assert pq.read_table(tmp_path / "shards").to_pydict() == {"input_ids": ids, "id": [1, 2, 3]}
    with pytest.raises(BpeSparkError, match=r"holds struct.*such as translation\.en"):
        train(frame, text_column="translation")

    # Spark leaves out a field that is null, so some of these files have no text at all.
    frame.write.option("maxRecordsPerFile", 1).json(str(tmp_path / "json"))
    for column in ("text", "translation.en"):
        source = source_of(tmp_path / "json", text_column=column)
        assert documents_of(source) == TEXTS.get(column, ["", "plain", ""])


def test_a_missing_field_is_null_unless_the_text_may_be_under_another(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"id": 1}\n{"id": 2, "text": "figs"}\n{}\n')
    (tmp_path / "b.jsonl").write_text('{"id": 3}\n')
    (tmp_path / "c.jsonl").write_text(
        '{"url": "v"}\n' + json.dumps({"text": "x" * 100_000, "url": "u"})
    )
    assert documents_of(source_of(tmp_path)) == ["", "figs", "", "", "", "x" * 100_000]
    (warning,) = source_of(tmp_path).warnings
    assert "in 1 file, such as" in warning and "b.jsonl" in warning
    (tmp_path / "d.jsonl").write_text('{"id": 4, "content": "plums"}\n')
    with pytest.raises(BpeSparkError, match=r"d\.jsonl has no column 'text'.*'content'"):
        source_of(tmp_path, on_error="skip")
    assert documents_of(source_of(tmp_path, text_column=["text", "content"]))[-1] == "plums"


@pytest.mark.parametrize("form", ["parquet", "csv"])
def test_every_file_is_checked_before_the_work(tmp_path, form):
    for at in range(20):
        table = pd.DataFrame({"id": [at], "content" if at == 13 else "text": [f"row {at}"]})
        getattr(table, f"to_{form}")(tmp_path / f"{at:02}.{form}", index=False)
    with pytest.raises(BpeSparkError, match=rf"13\.{form} has no column 'text'"):
        source_of(tmp_path)
    source = source_of(tmp_path, text_column=["text", "content"])
    assert documents_of(source) == [f"row {at}" for at in range(20)]


def random_json(rng, depth):
    """As text, so that an object may have a key twice."""
    kind = rng.choice("sssnn1" + "oool" * depth)
    members = range(rng.randrange(4))
    if kind == "o":
        keys = ["a", "a", "b", "b", "a.b", "ab", "", "c"]
        return (
            "{"
            + ",".join(f'"{rng.choice(keys)}": {random_json(rng, depth - 1)}' for _ in members)
            + "}"
        )
    if kind == "l":
        return "[" + ", ".join(random_json(rng, depth - 1) for _ in members) + "]"
    return {"s": json.dumps(rng.choice(["", "é\n", "x" * 70])), "n": "null", "1": "1"}[kind]


@pytest.mark.parametrize("paths", [("a",), ("a.b",), ("a.b.a",), ("a.b", "b", "a.a")])
def test_the_json_kernel_agrees_with_python(tmp_path, paths):
    rng = random.Random(0)
    lines, expected = [], []
    while len(lines) < 4000:
        line = random_json(rng, 4)
        try:
            if line.startswith("{") and (text := first_text(json.loads(line), paths)):
                expected.append(text)
        except NotTextError:
            pass
        lines += [line] * line.startswith("{")
    (tmp_path / "a.jsonl").write_text("\n".join(lines))
    found = read(tmp_path / "a.jsonl", [0.5], text_column=paths, on_error="skip")
    assert list(filter(None, found)) == expected and len(expected) > 10
