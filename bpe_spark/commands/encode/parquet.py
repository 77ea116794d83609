"""Parquet with a list of ids in each row.

pyarrow takes as long to write ids as we take to find them, and gives each four bytes. But if a
column's dictionary is 0, 1, 2, ..., then bit-packed indices into it are the ids themselves, in as
few bits as they need. So a file of ids alone is written here, by parquet-format's `parquet.thrift`.
"""

from collections.abc import Iterable
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from bpe_spark.kernels.jit import Array, int64, kernel, pointer, store64
from bpe_spark.kernels.words import from_column
from bpe_spark.version import __version__

IDS = "input_ids"
_GROUP_BYTES = 32 << 20
_MOST_IN_DICTIONARY = 1 << 21
_IDS_AT_A_TIME = 1 << 20  # So that a giant document's ids are never copied whole.
_MAGIC = b"PAR1"
_I32, _I64, _BINARY, _LIST, _STRUCT = 5, 6, 8, 9, 12  # Thrift's compact protocol.
_INT32, _REQUIRED, _REPEATED, _AS_LIST, _DATA_PAGE, _DICTIONARY_PAGE = 1, 0, 2, 3, 0, 2
_PLAIN, _RLE, _RLE_DICTIONARY = 0, 3, 8


def ids_of(batch: pa.RecordBatch) -> tuple[Array, Array]:
    """The ids in a batch's first column, and the length of each row."""
    column = batch.column(0)
    offsets = from_column(column.offsets)
    return from_column(column.values)[offsets[0] : offsets[-1]], np.diff(offsets)


def write_parquet(file: pa.NativeFile, batches: Iterable[pa.RecordBatch], vocab_size: int) -> None:
    """`batches` are one or more, with the ids first and then any other columns."""
    batches = iter(batches)
    first = next(batches)
    if first.num_columns == 1 and vocab_size <= _MOST_IN_DICTIONARY:
        _write_ids(file, chain([first], batches), vocab_size)
    else:
        _write_columns(file, chain([first], batches), first.schema)


def _write_columns(file: Any, batches: Iterable[pa.RecordBatch], schema: pa.Schema) -> None:
    import pyarrow.parquet as pq

    kind = pa.list_(pa.field("element", pa.int32(), nullable=False))
    schema, others = schema.set(0, pa.field(IDS, kind, nullable=False)), schema.names[1:]
    settings = {"use_dictionary": others, "write_statistics": others, "write_batch_size": 1 << 14}
    with pq.ParquetWriter(file, schema, **settings) as writer:
        group: list[pa.RecordBatch] = []
        size = 0
        for batch in chain(batches, [None]):
            if batch is not None:
                columns = [batch.column(0).cast(kind), *batch.columns[1:]]
                group.append(pa.RecordBatch.from_arrays(columns, schema=schema))
                size += group[-1].nbytes
            if group and (batch is None or size >= _GROUP_BYTES):
                writer.write_table(pa.Table.from_batches(group))
                group, size = [], 0


def _write_ids(file: pa.NativeFile, batches: Iterable[pa.RecordBatch], vocab_size: int) -> None:
    dictionary = np.arange(vocab_size, dtype="<i4")
    described = _struct({1: (_I32, vocab_size), 2: (_I32, _PLAIN)})
    groups, all_rows, batches = [], 0, iter(batches)
    width = max((vocab_size - 1).bit_length(), 16)  # Ids of 16 bits are written as they lie.
    file.write(_MAGIC)
    for first in batches:
        start, rows, entries = file.tell(), 0, 0
        _write_page(file, _DICTIONARY_PAGE, {7: (_STRUCT, described)}, 4 * vocab_size, [dictionary])
        data = file.tell()
        for batch in chain([first], batches):
            entries += _write_rows(file, *ids_of(batch), width)
            rows += batch.num_rows
            if file.tell() - start >= _GROUP_BYTES:
                break
        groups.append(_row_group(start, data, file.tell(), rows, entries))
        all_rows += rows
    footer = _footer(groups, all_rows)
    file.write(footer + len(footer).to_bytes(4, "little") + _MAGIC)


def _write_rows(file: pa.NativeFile, ids: Array, lengths: Array, width: int) -> int:
    """Write one page, with `width` bits for an id. Returns its entries: its ids and empty rows."""
    entries = len(ids) + len(lengths) - int(np.count_nonzero(lengths))
    repeated, defined = np.full((2, (entries + 7) // 8), 0xFF, np.uint8)
    _clear_row_starts(lengths, repeated, defined)
    repetition = _levels(repeated, entries)
    definition = _levels(defined if entries > len(ids) else None, entries)
    eights = (len(ids) + 7) // 8  # Eight ids fill `width` bytes.
    stretches = (ids[at : at + _IDS_AT_A_TIME] for at in range(0, len(ids), _IDS_AT_A_TIME))
    values = stretches if width == 8 * ids.itemsize else (_packed(s, width) for s in stretches)
    opening = bytes([width]) + (_varint(eights << 1 | 1) if eights else b"")
    encodings = {2: (_I32, _RLE_DICTIONARY), 3: (_I32, _RLE), 4: (_I32, _RLE)}
    described = _struct({1: (_I32, entries), **encodings})
    levels = repetition + definition + opening
    size = len(levels) + eights * width
    parts = chain([levels], values, [bytes(-len(ids) % 8 * width // 8)])
    _write_page(file, _DATA_PAGE, {5: (_STRUCT, described)}, size, parts)
    return entries


def _levels(bits: Array | None, count: int) -> bytes:
    """`count` levels of one bit, as one run of the RLE and bit-packing hybrid, after its size.

    With no `bits`, all are 1.
    """
    run = _varint(count << 1) + b"\x01"
    if bits is not None:
        bits[-1] &= 0xFF >> -count % 8
        run = _varint(len(bits) << 1 | 1) + bits.tobytes()
    return len(run).to_bytes(4, "little") + run


@kernel
def _clear_row_starts(lengths: Array, repeated: Array, defined: Array) -> None:
    """Clear the bit of each row's first entry in `repeated`, and in `defined` if it is empty."""
    repeats, defines, entry = pointer(repeated), pointer(defined), 0
    for length in lengths:
        repeats[entry >> 3] &= ~(1 << (entry & 7))
        if not length:
            defines[entry >> 3] &= ~(1 << (entry & 7))
        entry += max(length, 1)


@kernel
def _packed(ids: Array, width: int) -> Array:
    """The ids in `width` bits each, lowest first. Two of them and seven more bits must fit 64."""
    size = (len(ids) * width + 7) // 8
    packed = np.empty(size + 8, np.uint8)
    read, write = pointer(ids), pointer(packed)
    to = waiting = bits = 0
    for at in range(0, len(ids), 2):
        second = int64(read[at + 1]) if at + 1 < len(ids) else 0
        waiting |= (int64(read[at]) | second << width) << bits
        store64(write, to, np.uint64(waiting))
        bits += 2 * width
        to, waiting, bits = to + (bits >> 3), waiting >> (bits & ~7), bits & 7
    return packed[:size]


def _write_page(
    file: pa.NativeFile, kind: int, header: dict[int, Any], size: int, parts: Iterable[Any]
) -> None:
    file.write(_struct({1: (_I32, kind), 2: (_I32, size), 3: (_I32, size), **header}))
    for part in parts:
        file.write(part)


def _row_group(start: int, data: int, end: int, rows: int, entries: int) -> bytes:
    column = {
        1: (_I32, _INT32),
        2: (_LIST, (_I32, [_PLAIN, _RLE, _RLE_DICTIONARY])),
        3: (_LIST, (_BINARY, [IDS, "list", "element"])),
        4: (_I32, 0),  # No compression, so the two sizes are equal.
        5: (_I64, entries),
        6: (_I64, end - start),
        7: (_I64, end - start),
        9: (_I64, data),
        11: (_I64, start),
    }
    chunk = _struct({2: (_I64, 0), 3: (_STRUCT, _struct(column))})
    return _struct({1: (_LIST, (_STRUCT, [chunk])), 2: (_I64, end - start), 3: (_I64, rows)})


def _footer(groups: list[bytes], rows: int) -> bytes:
    as_list = {6: (_I32, _AS_LIST), 10: (_STRUCT, _struct({3: (_STRUCT, _struct({}))}))}
    schema: list[dict[int, Any]] = [
        {4: (_BINARY, "schema"), 5: (_I32, 1)},
        {3: (_I32, _REQUIRED), 4: (_BINARY, IDS), 5: (_I32, 1), **as_list},
        {3: (_I32, _REPEATED), 4: (_BINARY, "list"), 5: (_I32, 1)},
        {1: (_I32, _INT32), 3: (_I32, _REQUIRED), 4: (_BINARY, "element")},
    ]
    return _struct(
        {
            1: (_I32, 2),
            2: (_LIST, (_STRUCT, [_struct(element) for element in schema])),
            3: (_I64, rows),
            4: (_LIST, (_STRUCT, groups)),
            6: (_BINARY, f"bpe-spark version {__version__}"),
        }
    )


def _struct(fields: dict[int, Any]) -> bytes:
    """A Thrift struct, from the (type, value) of each field, by rising ids of at most 15."""
    encoded, last = b"", 0
    for number, (kind, value) in fields.items():
        encoded += bytes([number - last << 4 | kind]) + _value(kind, value)
        last = number
    return encoded + b"\0"


def _value(kind: int, value: Any) -> bytes:
    """Numbers are not negative, texts are ASCII, and structs are already encoded."""
    if kind == _LIST:
        kind, items = value
        count = len(items)
        opening = bytes([min(count, 15) << 4 | kind]) + (_varint(count) if count >= 15 else b"")
        return opening + b"".join(_value(kind, item) for item in items)
    if kind == _BINARY:
        return _varint(len(value)) + value.encode()
    return value if kind == _STRUCT else _varint(value << 1)


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)
