"""How many requests it takes to list and to read a corpus in an object store."""

import io
import lzma
import random
from itertools import pairwise

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from s3_server import serving

from bpe_spark.corpus import opening
from bpe_spark.corpus.documents import Tally
from bpe_spark.corpus.files import find_files
from bpe_spark.corpus.ranges import FileRange
from bpe_spark.corpus.reader import read_range
from bpe_spark.settings.reading import ReadOptions
from bpe_spark.storage.files import Storage

FOLDERS = 30
TEXT = random.Random(0).randbytes(3 << 20).hex("\n", 40).encode()


@pytest.fixture(scope="module")
def server():
    with serving() as running:
        for at in range(FOLDERS):
            running.put(f"data/tree/{at:02}/deep/a.txt", b"figs\n")
        running.put("data/tree/00/.cache/b.txt", b"hidden\n")
        running.put("data/tree/01/_SUCCESS", b"")
        running.put("data/tree/02/deep", b"")  # As some tools mark a folder.
        running.put("data/both/a", b"a file\n")
        running.put("data/both/a/b", b"in a folder of the same name\n")
        yield running


@pytest.mark.parametrize(
    ("pattern", "count"),
    [
        *((each, FOLDERS) for each in ("", "/*", "/**/*.txt", "/*/deep/a.txt", "/*/*/*.txt")),
        ("/0[12]/**/a.txt", 2),
    ],
)
def test_listing(server, pattern, count):
    server.requests.clear()
    listing = find_files([f"s3a://data/tree{pattern}"], ReadOptions(), Storage(server.settings))
    assert len(listing.files) == count and not listing.left_out
    assert "s3a://data/tree/01/deep/a.txt" in [file.location for file in listing.files]
    assert len(server.requests) <= 6


def test_a_file_and_a_folder_of_one_name(server):
    listing = find_files(["s3a://data/both"], ReadOptions(), Storage(server.settings))
    assert [file.location for file in listing.files] == ["s3a://data/both/a", "s3a://data/both/a/b"]


@pytest.mark.parametrize("extension", ["txt", "gz", "zst", "xz"])
def test_reading(server, extension):
    packed = {
        "txt": lambda: TEXT,
        "gz": lambda: pa.Codec("gzip", 1).compress(TEXT),
        "zst": lambda: pa.compress(TEXT, "zstd"),
        "xz": lambda: lzma.compress(TEXT[: len(TEXT) // 6], preset=0) * 6,
    }[extension]()
    with server.client.open_output_stream(f"data/a.{extension}", compression=None) as file:
        file.write(packed)
    storage, options = Storage(server.settings), ReadOptions()
    (file,) = find_files([f"s3a://data/a.{extension}"], options, storage).files
    for cuts, most in (([0, file.size], 6), ([0, file.size // 3, file.size], 14)):
        server.requests.clear()
        splits = [FileRange(file, start, end) for start, end in pairwise(cuts)]
        found = [batch for each in splits for batch in read_range(each, options, storage, Tally())]
        text = "".join(text for batch in found for text in batch[0].to_pylist()).encode()
        assert text == (TEXT[: len(TEXT) // 6] * 6 if extension == "xz" else TEXT)
        assert len(server.requests) <= most


@given(
    steps=st.lists(st.tuples(st.none() | st.integers(0, 300_000), st.integers(0, 100_000))),
    end=st.integers(0, 300_000),
)
def test_reading_ahead_gives_the_same_bytes(steps, end):
    plain = io.BytesIO(TEXT[:300_000])
    ahead = opening.reading_ahead(pa.BufferReader(TEXT[:300_000]), end)
    for place, size in steps:
        if place is not None:
            plain.seek(place)
            ahead.seek(place)
        assert ahead.read(size) == plain.read(size) and ahead.tell() == plain.tell()
