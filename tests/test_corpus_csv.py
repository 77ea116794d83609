"""A CSV or TSV file is read by one dialect, from its start to its end."""

import csv
import io
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import pytest
import test_corpus_reader
from hypothesis import given
from hypothesis import strategies as st
from test_corpus_reader import CUTS, quick, read

from bpe_spark.corpus.csv_cells import BROKEN, Dialect, parse_rows
from bpe_spark.corpus.documents import Tally
from bpe_spark.corpus.files import find_files
from bpe_spark.corpus.ranges import plan_tasks
from bpe_spark.corpus.streams import PADDING, Block
from bpe_spark.errors import BpeSparkError
from bpe_spark.settings.reading import MAX_DOCUMENT_BYTES, ReadOptions
from bpe_spark.storage.files import Storage

FILLER = "0\tplain\n" * 10_000
"""Longer than the head, by which the quoting is chosen."""

save, tiny_blocks = test_corpus_reader.save, test_corpus_reader.tiny_blocks


@quick
@given(
    pieces=st.lists(st.sampled_from([*'a,"\r\n ', '""', '","', "x" * 63]), max_size=14),
    quoting=st.sampled_from(["double", "none"]),
    is_spaced=st.booleans(),
)
def test_cells_are_those_that_python_finds(pieces, quoting, is_spaced):
    text = "".join(pieces)
    block = Block(bytearray(text.encode() + bytes(PADDING)), len(text), 0, True)
    rows = parse_rows(block, 0, Dialect(",", quoting, is_spaced))
    reader = csv.reader(
        io.StringIO(text, newline=""),
        strict=True,
        skipinitialspace=is_spaced,
        quoting=csv.QUOTE_NONE if quoting == "none" else csv.QUOTE_MINIMAL,
    )
    try:
        expected = [row or [""] for row in reader]
    except csv.Error:
        assert BROKEN in rows.kinds
        return
    cells = [rows.data[a:b].tobytes().decode() for a, b in pairwise(rows.offsets)]
    assert [cells[a:b] for a, b in pairwise(rows.firsts)] == expected


@pytest.mark.parametrize(
    "texts",
    [['"I never said so.', "He left.", 'That was all."'], ['"Figs"', "are", "sweet"]],
)
@pytest.mark.parametrize("filler", ["", FILLER], ids=["early", "late"])
def test_quotes_that_may_be_text(save, texts, filler):
    path = save("a.tsv", "id\ttext\n" + filler + "".join(f"1\t{text}\n" for text in texts))
    with pytest.raises(BpeSparkError, match=r"--quoting none.*--quoting double"):
        read(path, on_error="skip")
    assert read(path, quoting="none")[-3:] == texts
    assert '"' not in "".join(read(path, quoting="double"))


@pytest.mark.parametrize(
    ("content", "texts"),
    [
        ('id\ttext\n1\t"Go," he said.\n2\t"Why?"\n', ['"Go," he said.', '"Why?"']),
        ('id\ttext\n1\t"two\nlines"\n2\t"Why?"\n', ["two\nlines", "Why?"]),
        ('id\ttext\n1\t"say ""hi"""\n2\t"Why?"\n', ['say "hi"', "Why?"]),
        ('"id"\t"text"\n1\t"Why?"\n', ["Why?"]),
    ],
)
def test_a_tsv_file_that_shows_its_quoting(save, content, texts):
    assert read(save("a.tsv", content)) == texts


@pytest.mark.parametrize(
    ("row", "quoting", "text"),
    [
        ('"Go," he said.', "none", '"Go," he said.'),
        (r'"say \"hi\" to"', "backslash", 'say "hi" to'),
    ],
)
def test_another_quoting_past_the_head_stops_the_run(save, row, quoting, text):
    path = save("a.tsv", f"id\ttext\n{FILLER}1\t{row}\n")
    with pytest.raises(BpeSparkError, match=f"line 10,002 .*--quoting {quoting}"):
        read(path, on_error="skip")
    assert read(path, quoting=quoting)[-1] == text
    tally = Tally()
    assert len(read(path, (), tally, quoting="double", on_error="skip")) == 10_000
    assert tally.skipped == 1


@pytest.mark.parametrize(("form", "delimiter"), [("csv", ","), ("tsv", "\t")])
def test_what_spark_writes(spark, tmp_path, form, delimiter):
    texts = ['He said "hi" there', r"C:\new\\dir", 'a,\tb\\c\\\\"', '"', "two\nlines\\", "", '\\"']
    frame = spark.createDataFrame(enumerate(texts), "id int, text string").coalesce(1)
    frame.write.csv(str(tmp_path / "out"), sep=delimiter, header=True)
    assert read(tmp_path / "out", input_format=form) == texts


@quick
@given(
    texts=st.lists(st.text('a," é', min_size=1), min_size=1),
    end=st.sampled_from(["\n", "\r\n", "\r"]),
    cuts=CUTS,
)
def test_a_file_without_quoting_is_split_across_tasks(save, tiny_blocks, texts, end, cuts):
    path = save("a.tsv", "".join(f"id\t{text}{end}" for text in ["text", *texts]))
    assert read(path, cuts, quoting="none") == texts
    options = ReadOptions(quoting="none")
    assert len(plan_tasks(find_files([str(path)], options, Storage()).files, options, 5)) > 1


def test_a_giant_cell_takes_a_few_times_its_size(save):
    path = save("a.csv", b'id,text\n1,"' + 'say ""😀"", then\n'.encode() * 3_400_000 + b'"\n')
    script = """if True:
        import sys
        from test_corpus_reader import batches
        def peak(path):
            size = sum(batch.column(0).nbytes for batch in batches(path))
            return size, int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) << 10
        (_, before), (size, after) = map(peak, sys.argv[1:])
        assert size > 55e6 and after - before < 4.5 * size, (size, after - before)
    """
    small = save("b.csv", "id,text\n1,a\n")
    subprocess.run(
        [sys.executable, "-c", script, small, path], check=True, cwd=Path(__file__).parent
    )
    path.write_bytes(b'id,text\n1,a\n2,"' + b"a\n" * (MAX_DOCUMENT_BYTES // 2))
    with pytest.raises(BpeSparkError, match=r"line 3 is over 64 MiB.*never closed"):
        read(path)
    path.unlink()
