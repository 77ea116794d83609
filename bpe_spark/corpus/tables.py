"""Parquet and Arrow files."""

import io
import re
import shutil
import struct
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import chain
from typing import Any

import pyarrow as pa

from bpe_spark.corpus.columns import Route, check_text, pieces, text_of
from bpe_spark.corpus.documents import BATCH_BYTES, Tally, batch_of, no_column
from bpe_spark.corpus.opening import REQUEST_BYTES, decompressed
from bpe_spark.corpus.ranges import FileRange
from bpe_spark.corpus.streams import check_not_pointer
from bpe_spark.errors import BpeSparkError
from bpe_spark.settings.reading import ReadOptions
from bpe_spark.storage.files import is_remote

_FIRST_ROWS, _MOST_ROWS = 16, 16384
_BATCH_OVERHEAD = 1024
_ARROW_FILE = b"ARROW1"
_RECORD_BATCH = 3
_LIST_LEVELS = r"(?:\.list\.(?:element|item))*"
"""What lists add to the name of a Parquet column."""
_IPC = pa.ipc.IpcReadOptions(use_threads=False)

SOURCE_NAME, FIRST_ROW = b"bpe-spark.source", b"bpe-spark.first_row"
"""The metadata of a batch that `spool` wrote. Its user knows the iterable, and not the file."""

# Each batch comes with the name of the part that it is in, and with its first row in that part.
_Batches = Iterator[tuple[pa.RecordBatch, str, int]]


def read_rows(
    file: pa.NativeFile,
    split: FileRange,
    options: ReadOptions,
    tally: Tally,
    columns: Sequence[str],
) -> Iterator[pa.RecordBatch]:
    """The rows of the row groups or record batches that belong to `split`."""
    location = split.file.location
    check_not_pointer(file.read_at(min(64, split.file.size), 0), location)
    file.seek(0)
    with ExitStack() as stack:
        if split.file.codec:
            # Both formats keep their index at the end, so they cannot be read as they are unpacked.
            unpacked = stack.enter_context(tempfile.NamedTemporaryFile(prefix="bpe-spark-"))
            shutil.copyfileobj(decompressed(file, split.file.codec), unpacked, BATCH_BYTES)
            unpacked.flush()
            file = stack.enter_context(pa.OSFile(unpacked.name))
            split = split._replace(end=file.size())
        read = _parquet if split.file.format == "parquet" else _arrow
        for batch, where, first_row in _gathered(read(file, split, options, columns)):
            text = text_of(batch, location, options)
            for documents, rows in pieces(text, where, first_row, options, tally):
                kept = [batch.column(name)[rows] for name in columns]
                yield batch_of([documents, *kept], options, columns)


def _gathered(batches: _Batches) -> _Batches:
    """Join runs of small batches, such as the 1,000 rows at a time that `datasets` saves."""
    run: list[tuple[pa.RecordBatch, str, int]] = []
    size = 0
    for item in chain(batches, [None]):
        added = item[0].get_total_buffer_size() + _BATCH_OVERHEAD if item else 0
        if run and (not item or size + added > BATCH_BYTES):
            table = pa.Table.from_batches([batch for batch, _, _ in run]).combine_chunks()
            for batch in table.to_batches():
                yield batch, *run[0][1:]
            run, size = [], 0
        # Dictionaries that are joined may outgrow the type of their indices.
        if (
            item
            and not run
            and (added > BATCH_BYTES // 2 or "dictionary" in str(item[0].schema.types))
        ):
            yield item
        elif item:
            run.append(item)
            size += added


def _check_schema(
    schema: pa.Schema, where: str, options: ReadOptions, columns: Sequence[str]
) -> list[Route]:
    routes = check_text(schema, where, options)
    for name in columns:
        if name not in schema.names:
            raise no_column(where, [name], schema.names, options)
        if schema.names.count(name) > 1:
            raise BpeSparkError(f"{where} has several columns named {name!r}. Rename all but one.")
    return routes


def _top_columns(routes: Sequence[Route], columns: Sequence[str]) -> list[str]:
    return list(dict.fromkeys([*(route.steps[0] for route in routes), *columns]))


def _parquet_columns(schema: Any, routes: Sequence[Route], columns: Sequence[str]) -> list[str]:
    """What to read. Of a struct, that is only the text's member, where its name can be told."""
    leaves = [schema.column(at).path for at in range(len(schema))]
    whole, members = list(columns), []
    for route in routes:
        spelling = f"{_LIST_LEVELS}\\.".join(map(re.escape, route.steps)) + _LIST_LEVELS
        found = [leaf for leaf in leaves if re.fullmatch(spelling, leaf)]
        if len(route.steps) > 1 and len(found) == 1:
            members.append((route.steps[0], found[0]))
        else:
            whole.append(route.steps[0])
    return list(dict.fromkeys([*whole, *(leaf for top, leaf in members if top not in whole)]))


def _parquet(
    file: pa.NativeFile, split: FileRange, options: ReadOptions, columns: Sequence[str]
) -> _Batches:
    """A row group belongs to the range that holds its middle, were the groups to fill the file."""
    import pyarrow.parquet as pq

    buffer_bytes = REQUEST_BYTES if is_remote(split.file.location) else BATCH_BYTES
    table = pq.ParquetFile(
        file, buffer_size=buffer_bytes, pre_buffer=False, page_checksum_verification=True
    )
    routes = _check_schema(table.schema_arrow, split.file.location, options, columns)
    if not split.end:
        return
    names = _parquet_columns(table.schema, routes, columns)
    groups = [table.metadata.row_group(i) for i in range(table.num_row_groups)]
    total = sum(group.total_byte_size + 1 for group in groups)
    before = first_row = 0
    rows = _FIRST_ROWS
    for index, group in enumerate(groups):
        middle = (before + group.total_byte_size // 2) * file.size() // total
        if split.start <= middle < split.end and group.num_rows:
            row = first_row
            for batch in table.iter_batches(rows, [index], names, use_threads=False):
                # The footer cannot tell how long dictionary-coded rows are. Go by the last ones.
                fitting = BATCH_BYTES * batch.num_rows // (batch.get_total_buffer_size() + 1)
                rows = max(1, min(fitting, 4 * rows, _MOST_ROWS))
                table.reader.set_batch_size(rows)
                yield batch, split.file.location, row
                row += batch.num_rows
        before, first_row = before + group.total_byte_size + 1, first_row + group.num_rows


def _arrow(
    file: pa.NativeFile, split: FileRange, options: ReadOptions, columns: Sequence[str]
) -> _Batches:
    """Arrow has two layouts: a file with an index, and a stream, which `datasets` saves."""
    is_indexed = file.read_at(len(_ARROW_FILE), 0) == _ARROW_FILE
    if not is_indexed:
        numbers: list[int] = []
        reader = pa.ipc.open_stream(_Messages(file, split, numbers), options=_IPC)
        routes = _check_schema(reader.schema, split.file.location, options, columns)
        names = _top_columns(routes, columns)
        for batch in reader if split.end else ():
            yield batch.select(names), _from_batch(split, numbers.pop(0)), 0
        return
    schema = pa.ipc.open_file(file, options=_IPC).schema
    routes = _check_schema(schema, split.file.location, options, columns)
    fields = sorted(map(schema.get_field_index, _top_columns(routes, columns)))
    reader = pa.ipc.open_file(
        file, options=pa.ipc.IpcReadOptions(use_threads=False, included_fields=fields)
    )
    count = reader.num_record_batches
    for index in range(count):
        if split.start <= (2 * index + 1) * file.size() // (2 * count) < split.end:
            batch, notes = reader.get_batch_with_custom_metadata(index)
            if notes and SOURCE_NAME in notes:
                yield batch, notes[SOURCE_NAME].decode(), int(notes[FIRST_ROW])
            else:
                yield batch, _from_batch(split, index + 1), 0


def _from_batch(split: FileRange, number: int) -> str:
    return f"{split.file.location}, counting from batch {number:,}"


class _Messages(io.RawIOBase):
    """An Arrow stream without the record batches that start outside a split.

    The number of each batch that is let through is added to `numbers`.
    """

    def __init__(self, file: pa.NativeFile, split: FileRange, numbers: list[int]) -> None:
        self._file, self._left = file, 0
        self._ranges = self._wanted(split, numbers)

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> Any:
        """pyarrow reads a message in parts, none of which runs on into the next message."""
        if size and not self._left:
            start, self._left = next(self._ranges, (0, 0))
            self._file.seek(start)
        size = min(size, self._left)
        self._left -= size
        return self._file.read_buffer(size)

    def _wanted(self, split: FileRange, numbers: list[int]) -> Iterator[tuple[int, int]]:
        at, number, size = 0, 0, self._file.size()
        while at < size and (at < split.end or not at):
            try:
                prefix = self._file.read_at(8, at)
                start = 8 if prefix.startswith(b"\xff" * 4) else 4
                (length,) = struct.unpack_from("<I", prefix, start - 4)
                if not length and at + start == size:
                    return
                if not length or at + start + length > size or length > 64 * BATCH_BYTES:
                    raise struct.error
                kind, body = _kind_and_body(self._file.read_at(length, at + start))
                if at + start + length + body > size:
                    raise struct.error
            except struct.error:
                raise OSError(f"there is no whole Arrow message at offset {at:,}") from None
            number += kind == _RECORD_BATCH
            if kind != _RECORD_BATCH or at >= split.start:
                numbers.extend([number] * (kind == _RECORD_BATCH))
                yield at, start + length + body
            at += start + length + body


def _kind_and_body(message: bytes) -> tuple[int, int]:
    """Fields 1 and 3 of a `Message` flatbuffer, which pyarrow gives only along with the body."""
    (table,) = struct.unpack_from("<I", message)
    slots = table - struct.unpack_from("<i", message, table)[0]
    (slots_size,) = struct.unpack_from("<H", message, slots)

    def field(index: int, code: str) -> int:
        slot = 4 + 2 * index
        at = struct.unpack_from("<H", message, slots + slot)[0] if slot < slots_size else 0
        return struct.unpack_from(code, message, table + at)[0] if at else 0

    return field(1, "<B"), field(3, "<Q")
