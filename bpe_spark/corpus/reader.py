"""Reading a split of any format as batches of documents."""

import lzma
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import pyarrow as pa

from bpe_spark.corpus.delimited import check_delimited, read_delimited
from bpe_spark.corpus.documents import Tally
from bpe_spark.corpus.files import InputFile
from bpe_spark.corpus.jsonl import check_jsonl, read_jsonl
from bpe_spark.corpus.ranges import FileRange, can_split
from bpe_spark.corpus.streams import TextStream
from bpe_spark.corpus.tables import read_rows
from bpe_spark.corpus.text import check_text, read_text
from bpe_spark.errors import BpeSparkError, one_line
from bpe_spark.settings.reading import ReadOptions
from bpe_spark.storage.files import Storage

_TABLES = ("parquet", "arrow")


def read_range(
    split: FileRange,
    options: ReadOptions,
    storage: Storage,
    tally: Tally,
    *,
    columns: Sequence[str] = (),
) -> Iterator[pa.RecordBatch]:
    """The documents of `split` as column 0, valid UTF-8 with no nulls, and then `columns`."""
    if split.start >= split.end or (split.start and not can_split(split.file, options)):
        return
    with _opened(split.file, storage) as file:
        for batch in _batches(file, split, options, tally, columns):
            if batch.num_rows:
                tally.count(batch.column(0))
                yield batch


def check_first(
    files: Sequence[InputFile], options: ReadOptions, storage: Storage, columns: Sequence[str] = ()
) -> None:
    """Read the head of the first file of each format, to find mistakes before Spark starts."""
    first = {(file.format, file.codec): file for file in reversed(files) if file.size}
    for file in reversed(first.values()):
        _check_head(file, options, storage, columns)


def _check_head(
    file: InputFile, options: ReadOptions, storage: Storage, columns: Sequence[str]
) -> None:
    """Raise what the first bytes of `file` show to be wrong. No kernel is compiled or run."""
    with _opened(file, storage) as opened:
        if file.format in _TABLES:
            # No rows belong to an empty range, so this checks the schema alone.
            if not file.codec:
                list(read_rows(opened, FileRange(file, 0, 0), options, Tally(), columns))
            return
        _check_columns_exist(file, columns)
        stream = TextStream(opened, FileRange(file, 0, file.size), options, Tally())
        stream.check_encoding()
        if file.format == "text":
            check_text(stream)
        elif file.format == "jsonl":
            check_jsonl(stream)
        else:
            check_delimited(stream, file.format, columns)


def _batches(
    file: pa.NativeFile,
    split: FileRange,
    options: ReadOptions,
    tally: Tally,
    columns: Sequence[str],
) -> Iterator[pa.RecordBatch]:
    form = split.file.format
    if form in _TABLES:
        return read_rows(file, split, options, tally, columns)
    _check_columns_exist(split.file, columns)
    stream = TextStream(file, split, options, tally)
    if form == "text":
        return read_text(stream)
    return read_jsonl(stream, columns) if form == "jsonl" else read_delimited(stream, form, columns)


def _check_columns_exist(file: InputFile, columns: Sequence[str]) -> None:
    if columns and file.format == "text":
        raise BpeSparkError(
            f"{file.location} is plain text, which has no column {columns[0]!r} to keep. "
            "Keep no columns, or name the file's format with --input-format."
        )


@contextmanager
def _opened(file: InputFile, storage: Storage) -> Iterator[pa.NativeFile]:
    """Open `file`, which must be as it was listed both before and after it is read."""
    system, path = storage.resolve(file.location)
    # An object store gives finer times in a listing than for one object.
    grain = 10**9 if "://" in file.location else 1

    def check_unchanged() -> None:
        now = system.get_file_info(path)
        if now.size != file.size or (now.mtime_ns or 0) // grain != file.modified // grain:
            raise BpeSparkError(
                f"{file.location} {'changed' if now.is_file else 'was removed'} during the run. "
                "Run again once nothing is writing to the input."
            ) from None

    try:
        check_unchanged()
        with system.open_input_file(path) as opened:
            try:
                yield opened
            except Exception:
                check_unchanged()
                raise
        check_unchanged()
    except MemoryError:
        raise
    except PermissionError:
        raise BpeSparkError(
            f"cannot read {file.location}: permission denied. Allow it to be read."
        ) from None
    except (OSError, EOFError, lzma.LZMAError, pa.ArrowException) as error:
        raise BpeSparkError(
            f"cannot read {file.location} as {file.codec or file.format}: {one_line(error)}. "
            "If it is cut short or damaged, fetch it again; if it is misnamed, rename it."
        ) from None
