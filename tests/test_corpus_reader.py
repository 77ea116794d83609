"""Every format gives the documents that were saved, however its file is split."""

import bz2
import csv
import gzip
import io
import json
import lzma
import os
import random
import subprocess
import sys
from itertools import pairwise

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from bpe_spark.corpus import streams
from bpe_spark.corpus.columns import pieces
from bpe_spark.corpus.documents import Tally
from bpe_spark.corpus.files import find_files
from bpe_spark.corpus.ranges import FileRange
from bpe_spark.corpus.reader import checked_files, read_range
from bpe_spark.corpus.spool import spool
from bpe_spark.corpus.utf8 import is_utf8, view
from bpe_spark.errors import BpeSparkError
from bpe_spark.settings.reading import MAX_DOCUMENT_BYTES, ReadOptions
from bpe_spark.storage.files import Storage

STORAGE = Storage()
DOCUMENTS = [
    "007",
    'a "b", c;\td',
    "",
    "一行目\n\n  二行目\r\n",
    "null",
    "😀 é \\ /",
    "x" * 300,
] * 9
CODECS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": lambda data: pa.compress(data, "zstd", asbytes=True),
}

quick = settings(
    max_examples=150, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck)
)
CUTS = st.lists(st.floats(0, 1), max_size=5)


def batches(path, cuts=(), tally=None, columns=(), **given_options):
    options = ReadOptions(**given_options)
    (file,) = find_files([str(path)], options, STORAGE).files
    for start, end in pairwise([0, *sorted(int(cut * file.size) for cut in cuts), file.size]):
        split = FileRange(file, start, end)
        for batch in read_range(split, options, STORAGE, tally or Tally(), columns=columns):
            batch.validate(full=True)
            assert batch.column(0).type == pa.string() and not batch.column(0).null_count
            yield batch


def read(path, *args, **options):
    return [text for batch in batches(path, *args, **options) for text in batch[0].to_pylist()]


@pytest.fixture
def save(tmp_path):
    def write(name, content):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def tiny_blocks(monkeypatch):
    monkeypatch.setattr(streams, "BATCH_BYTES", 7)
    monkeypatch.setattr(streams, "HEAD_BYTES", 12)


def serialized(form, texts):
    table = pa.table({"id": [str(i) for i in range(len(texts))], "text": texts})
    if form == "jsonl":
        return "".join(json.dumps(row) + "\n" for row in table.to_pylist()).encode()
    if form in ("csv", "tsv"):
        out = io.StringIO()
        writer = csv.writer(out, delimiter="," if form == "csv" else "\t")
        writer.writerows([("id", "text"), *enumerate(texts)])
        return out.getvalue().encode()
    sink = io.BytesIO()
    if form == "parquet":
        pq.write_table(table, sink, row_group_size=5)
    else:
        with (pa.ipc.new_stream if form == "arrow" else pa.ipc.new_file)(sink, table.schema) as out:
            out.write_table(table, max_chunksize=5)
    return sink.getvalue()


FORMS = ["jsonl", "csv", "tsv", "parquet", "arrow", "feather"]


@pytest.mark.parametrize("codec", [None, *CODECS])
@pytest.mark.parametrize("form", FORMS)
def test_formats_agree(save, form, codec):
    data = serialized(form, DOCUMENTS)
    if codec:
        data = CODECS[codec](data[:100]) + CODECS[codec](data[100:])
    path = save(f"a.{form}.{codec}".removesuffix(".None").upper(), data)
    checked_files(find_files([str(path)], ReadOptions(), STORAGE).files, ReadOptions(), STORAGE)
    for parts in (1, 2, 37):
        tally, cuts = Tally(), [i / parts for i in range(parts)]
        table = pa.Table.from_batches(batches(path, cuts, tally, ["id"]))
        assert table["text"].to_pylist() == DOCUMENTS
        assert table["id"].to_pylist() == [str(i) for i in range(len(DOCUMENTS))]
        assert tally == Tally(len(DOCUMENTS), len("".join(DOCUMENTS).encode()), 9)


@pytest.mark.parametrize("form", ["jsonl", "parquet", "arrow", "feather"])
def test_halves_share_the_rows(save, form):
    (file,) = find_files(
        [str(save(f"a.{form}", serialized(form, DOCUMENTS)))], ReadOptions(), STORAGE
    ).files
    tally = Tally()
    list(read_range(FileRange(file, file.size // 2, file.size), ReadOptions(), STORAGE, tally))
    assert 20 < tally.documents < 43


@quick
@given(
    text=st.text("ab\n\r 上ソ", min_size=1, max_size=150),
    separator=st.sampled_from([None, "\n\n", "aba", "aa", "上", "a\nb\na"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "cp932", "utf-16", "iso2022_jp"]),
    cuts=CUTS,
)
def test_splitting_never_changes_text(save, tiny_blocks, text, separator, encoding, cuts):
    if separator:
        text = text.replace("\r", "") + "b"
    expected = text.split(separator) if separator else io.StringIO(text, newline="\n").readlines()
    path = save("a.txt", text.encode(encoding))
    assert read(path, cuts, input_format="text", separator=separator, encoding=encoding) == expected
    assert read(path, cuts, documents="file", encoding=encoding) == [text]


@quick
@given(texts=st.lists(st.text('a,"\t\r\n é'), min_size=1), form=st.sampled_from(FORMS), cuts=CUTS)
def test_splitting_never_changes_records(save, tiny_blocks, texts, form, cuts):
    assert read(save(f"a.{form}", serialized(form, texts)), cuts, quoting="double") == texts


def test_a_last_separator_ends_a_document(save):
    assert read(save("a.txt", "a\n\n\n\n\nb\n\n"), separator="\n\n") == ["a", "", "\nb"]


def test_utf8_check_agrees_with_python():
    rng = random.Random(0)
    edges = b"\x00\x7f\x80\x8f\x90\x9f\xa0\xbf\xc0\xc1\xc2\xdf\xe0\xe1\xed\xef\xf0\xf1\xf4\xf5\xff"
    verdicts = []
    for _ in range(20000):
        middle = bytes([rng.choice(edges), *rng.choices(edges[:9], k=rng.randrange(4))])
        data = (
            b"a" * rng.randrange(4155, 4165)
            + middle
            + rng.choice([b"", b"a" * 70, "語".encode() * 30])
        )
        verdicts.append(data.decode(errors="ignore").encode() == data)
        assert is_utf8(view(data)) == verdicts[-1], middle
    assert 1000 < sum(verdicts) < 19000


def test_json_agrees_with_python_on_mangled_lines(save):
    rng = random.Random(0)
    seeds = [
        '{"a": [1,-0.5e+3,{"text":null},[],{}],"text": "\\u00e9\\ud83d\\ude00\\n\\u8a9e\\u0041"}',
        '{"te\\u0078t":"' + "é" * 40 + '\\"","b":true,"c":NaN,"text2":false,"a":"\\/"}',
        '{"text": "a", "a": {"b": 10}, "text": null}',
        '{"a":' + "[" * 70 + "]" * 70 + ',"text":"deep"}',
    ]
    lines, expected = [], []
    for i in range(20000):
        line = list(rng.choice(seeds))
        for _ in range(rng.randrange(3) if i else 0):
            at = rng.randrange(1, len(line))
            line[at : at + rng.randrange(2)] = rng.choice(["", *'{}[]",:\\ \t01.e-ud'])
        lines.append("".join(line))
        try:
            record = json.loads(lines[-1])
            if "text" not in record:
                lines.pop()
            elif record["text"] is None or record["text"].encode() is not None:
                json.dumps(record.get("a"), ensure_ascii=False).encode()
                expected.append((record["text"] or "", record.get("a")))
        except (ValueError, AttributeError):
            pass
    tally = Tally()
    path = save("a.jsonl", "\n".join(lines))
    table = pa.Table.from_batches(batches(path, [0.5], tally, ["a"], on_error="skip"))
    assert table["text"].to_pylist() == [text for text, _ in expected]
    for kept, (_, value) in zip(table["a"].to_pylist(), expected, strict=True):
        assert value == (kept if isinstance(value, str | None) else json.loads(kept))
    assert tally.skipped == len(lines) - len(expected) > 3000


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.json", '\ufeff{"text":"007","n":1}\r\n\r\n \n\ufeff{"n":"x","text":"a, b"}'),
        ("a.csv", '\ufeffid,text\r\n1,007\r\n\r\n,\r\n2,"a, b"'),
        ("a.csv", "id;text\r1;007\r2;a, b\r"),
        ("a.csv", "sep=|\nid|text\n1|007\n2|a, b\n"),
        ("a.csv", 'Export,,\n,,\nid, Text ,\n1,007,\nid, Text ,\n2,"a, b",\n'),
        ("a.csv", 'id, text\n1, 007\n2, "a, b"\n'),
        ("a.csv", "text\n007\na, b\n"),
        ("a.tsv", 'id\ttext\n"1\t007\n"2" x\ta, b\n'),
    ],
)
def test_files_as_people_save_them(save, name, content):
    assert read(save(name, content)) == ["007", "a, b"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", b"ok\nab\xff\xfecd\nend", r"not UTF-8 \(byte 0xff at offset 5\).*--encoding"),
        ("a.jsonl", b'{"text":"ok\\n"}\n{"text":"\xff"}\n{"text":"end"}', "0xff at offset 25"),
        ("a.jsonl", '{"text":"ok\\n"}\n{"text":"\\ud800"}\n{"text":"end"}', "line 2 .*surrogate"),
        ("a.jsonl", '{"text":"ok\\n"}\n{"text":"a\n{"text":"end"}', "line 2 is not valid JSON"),
        ("a.jsonl", '{"text":"ok\\n"}\n{"text":7}\n{"text":"end"}', "line 2 has 7 for 'text'"),
        ("a.jsonl", '{"text":"ok\\n"}\n{"body":""}\n{"text":"end"}', "no 'text', only 'body'"),
        ("a.csv", 'id,text\n1,"ok\n"\n2,a,b\n3,end', "line 4 has 3 cells"),
        ("a.csv", 'id,text\n1,"ok\n"\n2,"a\n3,end', "line 4 has a quote"),
        ("a.csv", b'id,text\n1,"ok\n"\n2,\xe9\n3,end', "not UTF-8 .*line 4"),
        ("a.parquet", serialized("parquet", [b"ok\n", b"\xc3", b"end"]), "row 2 is not UTF-8"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_bad_record_stops_the_run_or_is_counted(save, name, content, message):
    path, tally = save(name, content), Tally()
    with pytest.raises(BpeSparkError, match=f"{name}.*{message}.*--on-error skip"):
        read(path)
    assert read(path, [0.4], tally, on_error="skip") == ["ok\n", "end"]
    assert tally.skipped == len(tally.examples) == 1


def test_bad_bytes_in_another_encoding(save):
    path = save("a.txt", "あ\n".encode("cp932") + b"\x82\nend")
    with pytest.raises(BpeSparkError, match=r"not CP932 \(byte 0x82 at offset 3\)"):
        read(path, encoding="cp932")
    assert read(path, encoding="cp932", on_error="skip") == ["あ\n", "end"]


@pytest.mark.parametrize(
    ("name", "content", "options", "message"),
    [
        ("a.txt", "hi\n".encode("utf-16"), {"on_error": "skip"}, "--encoding utf-16"),
        ("a.txt", "hello".encode("utf-16-le"), {"on_error": "skip"}, "--encoding utf-16-le"),
        ("a.txt", "привет мир\nдруг".encode("utf-16-be"), {}, "--encoding utf-16-be"),
        ("a.txt", "あいうえお\n".encode("utf-16-le"), {}, "--encoding utf-16-le"),
        ("a.txt", "hi\n".encode("utf-16-le"), {"encoding": "utf-16"}, "no byte-order mark"),
        ("a.txt", "é".encode("utf-8-sig"), {"encoding": "cp1252"}, "--encoding utf-8"),
        ("a.txt", "日本語\n".encode("cp932"), {}, "0x93 at offset 0.*--encoding"),
        ("a.txt", "a\r\n\r\nb", {"separator": "\n\n"}, "Windows line ends"),
        ("a.txt", gzip.compress(b"a"), {}, "End its name in .gz"),
        ("a.dat", random.Random(0).randbytes(5000), {}, "is binary"),
        ("a.parquet", "version https://git-lfs.github.com/spec/v1\n", {}, "git lfs pull"),
        ("a.parquet", "just text\n", {}, "as parquet"),
        ("a.arrow", "just text\n", {}, "as arrow"),
        ("a.json", '[{"text": "a"}]', {}, "JSON array"),
        ("a.json", '{\n  "text": "a"\n}', {}, "over many lines"),
        ("a.csv", "kind,body\ntext,hello\n", {}, "columns are: 'kind', 'body'"),
        ("a.csv", "text,text\na,b\n", {}, "2 columns named"),
        *[
            (
                f"a.{form}",
                serialized(form, ["a"]),
                {"text_column": "x", "on_error": "skip"},
                "'id', 'text'",
            )
            for form in FORMS
        ],
        ("a.parquet", serialized("parquet", [1]), {}, "holds int64, not text"),
    ],
    ids=lambda value: ascii(value)[:12],
)
def test_a_wrong_file_is_refused_before_spark_starts(save, name, content, options, message):
    path, chosen = save(name, content), ReadOptions(**options)
    with pytest.raises(BpeSparkError, match=message):
        checked_files(find_files([str(path)], chosen, STORAGE).files, chosen, STORAGE)
    with pytest.raises(BpeSparkError, match=message):
        read(path, **options)


def test_a_stray_nul_is_data(save):
    assert read(save("a.txt", "one two\0three\n")) == ["one two\0three\n"]


def test_plain_text_has_no_columns(save):
    with pytest.raises(BpeSparkError, match="plain text, which has no column 'id'"):
        read(save("a.txt", "a"), columns=["id"])


@pytest.mark.parametrize("codec", CODECS)
def test_damaged_compressed_data(save, codec):
    member = CODECS[codec](random.Random(0).randbytes(50000).hex("\n", 20).encode())
    for data in (member[:-3], member + member[: len(member) // 2], member + b"??" + member[2:]):
        with pytest.raises(BpeSparkError, match=f"cannot read .*a.txt.{codec}"):
            read(save(f"a.txt.{codec}", data), on_error="skip")


@pytest.mark.parametrize("form", ["parquet", "arrow", "feather"])
def test_a_truncated_table(save, form):
    with pytest.raises(BpeSparkError, match="cut short"):
        read(save(f"a.{form}", serialized(form, DOCUMENTS)[:-100]), [0.5])


def test_input_that_changes_while_it_is_read(save):
    path = save("a.txt", "a\n")
    reading = batches(path)
    next(reading)
    os.utime(path, (1, 1))
    with pytest.raises(BpeSparkError, match="changed during the run"):
        next(reading)


def test_the_limit_on_a_document(save):
    assert len(read(save("a.txt", b"a" * (MAX_DOCUMENT_BYTES - 1) + b"\nb"), [0.5])) == 2
    path = save("a.txt", b"a" * (MAX_DOCUMENT_BYTES + 9) + b"\nb")
    for options in ({}, {"cuts": [1e-6]}, {"documents": "file"}, {"separator": "\n"}):
        with pytest.raises(BpeSparkError, match="over 64 MiB"):
            read(path, **options)
    path.unlink()


def documents_of(column, **options):
    return [each for each, _ in pieces(column, "t", None, ReadOptions(**options), Tally())]


@pytest.mark.parametrize(
    "kind", [pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary(), None]
)
def test_columns_of_any_string_type(kind):
    texts = ["dropped", "a", None, "", "語" * 500_000, None, "b" * 1_500_000, "a"]
    column = pa.array(texts, kind) if kind else pa.array(texts).dictionary_encode()
    arrays = documents_of(column[1:]) + documents_of(column[:0])
    assert pa.chunked_array(arrays, pa.string()).to_pylist() == [text or "" for text in texts[1:]]
    assert len(arrays) == 2


def test_odd_columns():
    def documents(column):
        found = documents_of(column, on_error="skip")
        return [text for array in found for text in array.to_pylist()]

    assert documents(pa.nulls(2)) == ["", ""]
    assert documents(pa.array([b"\xc3", b"\xa9", b"a"])) == ["a"]
    hidden = [pa.py_buffer(b"\x02"), *pa.array(["not data", "a"]).buffers()[1:]]
    assert documents(pa.Array.from_buffers(pa.string(), 2, hidden)) == ["", "a"]


def test_reading_takes_little_memory_and_no_pandas(tmp_path):
    texts = pa.array(["a" * 50_000, "b" * 50_000])
    column = pa.DictionaryArray.from_arrays(pa.array([0, 1] * 3000, pa.int32()), texts)
    pq.write_table(pa.table({"text": column}), tmp_path / "a.parquet", store_schema=False)
    for form in FORMS:
        (tmp_path / f"b.{form}").write_bytes(serialized(form, DOCUMENTS))
    script = """if True:
        import sys, pyarrow as pa
        from bpe_spark.corpus import files, ranges, reader
        from bpe_spark.settings import reading as options
        from bpe_spark.storage.files import Storage
        chosen, tally = options.ReadOptions(), reader.Tally()
        for file in files.find_files(sys.argv[1:], chosen, Storage()).files:
            whole = ranges.FileRange(file, 0, file.size)
            for _ in reader.read_range(whole, chosen, Storage(), tally):
                pass
        assert tally.bytes > 300e6 and pa.default_memory_pool().max_memory() < 20e6
        assert not {"pandas", "pyspark"} & set(sys.modules)
    """
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)


def test_spool(tmp_path, monkeypatch):
    monkeypatch.setattr("bpe_spark.corpus.spool._FILE_BYTES", 1)
    texts = [*DOCUMENTS, None, "long" * 300_000, "last"]
    files, digest = spool(iter(texts), str(tmp_path / "a"), STORAGE)
    assert len(files) == 2
    assert [text for file in files for text in read(file.location, [0.5])] == [
        t or "" for t in texts
    ]
    assert spool([texts[:5], pa.array(texts[5:])], str(tmp_path / "b"), STORAGE)[1] == digest
    assert len({spool(t, str(tmp_path), STORAGE)[1] for t in (["a", "bc"], ["ab", "c"])}) == 2


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        (["a", 1], "item 1 .* int"),
        ([{"text": "a"}], "one column"),
        ([b"a"], "Decode"),
        ([["a\ud800"]], "surrogate"),
        (["", None], "empty"),
        ("abc", "one string"),
    ],
)
def test_spool_refuses(tmp_path, texts, message):
    with pytest.raises(BpeSparkError, match=message):
        spool(texts, str(tmp_path), STORAGE)
    assert not list(tmp_path.iterdir())
