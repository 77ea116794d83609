"""Reading a split of any format as batches of documents."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import pyarrow as pa

from bpe_spark.corpus.delimited import check_delimited, read_delimited
from bpe_spark.corpus.documents import Tally, either, listed
from bpe_spark.corpus.files import REQUESTS_AT_ONCE, InputFile
from bpe_spark.corpus.folders import look_up
from bpe_spark.corpus.jsonl import Survey, read_jsonl, survey_jsonl, with_known_fields
from bpe_spark.corpus.opening import large_zstd_window, open_file, reading_ahead
from bpe_spark.corpus.ranges import FileRange, can_split
from bpe_spark.corpus.streams import TextStream
from bpe_spark.corpus.tables import read_rows
from bpe_spark.corpus.text import check_text, read_text, unread_fields
from bpe_spark.errors import BpeSparkError, one_line
from bpe_spark.progress import counted
from bpe_spark.settings.reading import ReadOptions
from bpe_spark.storage.files import Storage, is_remote

_TABLES = ("parquet", "arrow")
_MOST_FILES_CHECKED = 1000
"""Their heads take the driver a few seconds at most, even in an object store."""


class _Head(NamedTuple):
    """What the start of a file tells."""

    survey: Survey | None
    window: int
    unread_fields: list[str]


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
    with opened_for(split, storage) as file:
        yield from read_opened(file, split, options, tally, columns)


def read_opened(
    file: pa.NativeFile,
    split: FileRange,
    options: ReadOptions,
    tally: Tally,
    columns: Sequence[str] = (),
) -> Iterator[pa.RecordBatch]:
    """As `read_range`, from the file that `opened_for` gave."""
    for batch in _batches(file, split, options, tally, columns):
        if batch.num_rows:
            tally.count(batch.column(0))
            yield batch


def checked_files(
    files: Sequence[InputFile], options: ReadOptions, storage: Storage, columns: Sequence[str] = ()
) -> tuple[list[InputFile], list[str]]:
    """`files` with what their heads tell, and warnings. A mistake is refused before any work."""
    chosen = _worth_checking(files)
    is_slow = any(is_remote(file.location) or file.codec for file in chosen)
    pool = ThreadPoolExecutor(REQUESTS_AT_ONCE if is_slow else 1)
    try:
        found = list(pool.map(partial(_check_head, options, storage, columns), chosen))
    finally:
        pool.shutdown(cancel_futures=True)
    heads = dict(zip(chosen, found, strict=True))
    surveys = {file: head.survey for file, head in heads.items() if head.survey}
    known = with_known_fields(files, surveys)
    for file, survey in surveys.items():
        survey.check(known[file], options)
    for file, head in heads.items():
        if head.window:
            known[file] = known.get(file, file)._replace(window=head.window)
    return [known.get(file, file) for file in files], list(_warnings(heads, options))


def _warnings(heads: Mapping[InputFile, _Head], options: ReadOptions) -> Iterator[str]:
    surveys = {file: head.survey for file, head in heads.items() if head.survey}
    if lacking := [file for file, each in surveys.items() if each.fields and not each.beside_text]:
        yield (
            f"in {counted(len(lacking), 'file')}, such as {lacking[0].location}, the first records "
            f"have no {either(options.text_columns)}. Such records are read as empty documents."
        )
    if records := [file for file, head in heads.items() if head.unread_fields]:
        yield (
            f"{records[0].location} holds JSON records, which are read as text, braces and all. "
            "If that is meant, give --input-format text. To read one field, give --input-format "
            f"jsonl, and name it with --text-column: {listed(heads[records[0]].unread_fields)}."
        )


def _worth_checking(files: Sequence[InputFile]) -> list[InputFile]:
    """The first of each kind, and those that have columns or windows, evenly spread if many."""
    files = [file for file in files if file.size]
    firsts = {(file.format, file.codec): file for file in reversed(files)}.values()
    others = [file for file in files if file.format != "text" or file.codec == "zstd"]
    chosen = {*firsts, *others[:: len(others) // (_MOST_FILES_CHECKED + 1) + 1]}
    return [file for file in files if file in chosen]


def _check_head(
    options: ReadOptions, storage: Storage, columns: Sequence[str], file: InputFile
) -> _Head:
    """Raise what the start of `file` shows to be wrong. No kernel is compiled or run."""
    whole, survey, fields = FileRange(file, 0, file.size), None, []
    with opened_for(whole, storage) as opened:
        if file.format not in _TABLES:
            _check_columns_exist(file, columns)
            stream = TextStream(opened, whole, options, Tally())
            stream.check_encoding()
            if file.format == "text":
                check_text(stream)
                fields = unread_fields(stream)
            elif file.format == "jsonl":
                survey = survey_jsonl(stream)
            else:
                check_delimited(stream, file.format, columns)
        elif not file.codec:
            # No rows belong to an empty range, so this checks the schema alone.
            list(read_rows(opened, FileRange(file, 0, 0), options, Tally(), columns))
        return _Head(survey, large_zstd_window(opened) if file.codec == "zstd" else 0, fields)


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
def opened_for(split: FileRange, storage: Storage) -> Iterator[pa.NativeFile]:
    """Open the file of `split`, which must still be as it was listed once it has been read."""
    file = split.file
    # An object store gives finer times in a listing than for one object.
    grain = 10**9 if is_remote(file.location) else 1

    def check_unchanged() -> None:
        now = look_up(file.location, storage)
        if now.size != file.size or now.modified // grain != file.modified // grain:
            raise BpeSparkError(
                f"{file.location} {'changed' if now.kind == 'file' else 'was removed'} during the "
                "run. Run again once nothing is writing to the input."
            ) from None

    # A table's reader knows which parts it needs, and asks for each whole.
    reads_ahead = is_remote(file.location) and (file.codec or file.format not in _TABLES)
    try:
        try:
            with open_file(file.location, storage) as opened:
                if opened.size() != file.size:
                    check_unchanged()
                end = file.size if file.codec else split.end
                yield reading_ahead(opened, end) if reads_ahead else opened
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
    except (OSError, pa.ArrowException) as error:
        raise BpeSparkError(
            f"cannot read {file.location} as {file.codec or file.format}: {one_line(error)}. "
            "If it is cut short or damaged, fetch it again; if it is misnamed, rename it."
        ) from None
