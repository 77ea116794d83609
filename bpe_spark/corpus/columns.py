"""From a column of any string-like Arrow type to checked batches of documents."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from bpe_spark.corpus.documents import BATCH_BYTES, Tally, joined, offsets_of, strings, too_long
from bpe_spark.corpus.utf8 import is_utf8, view
from bpe_spark.errors import BpeSparkError
from bpe_spark.settings.reading import MAX_DOCUMENT_BYTES, ReadOptions

_PLAIN = (pa.string(), pa.binary(), pa.large_string(), pa.large_binary())
_BINARY = (pa.binary(), pa.large_binary(), pa.binary_view())
_OTHERS = (pa.string_view(), pa.binary_view(), pa.null())


def check_type(kind: pa.DataType, where: str, options: ReadOptions) -> None:
    if _value_type(kind) not in _PLAIN + _OTHERS:
        raise BpeSparkError(
            f"{where}: the column {options.text_column!r} holds {str(kind)[:80]}, not text. "
            "Name a column of strings with --text-column."
        )


def pieces(
    column: pa.Array, where: str, first_row: int | None, options: ReadOptions, tally: Tally
) -> Iterator[tuple[pa.StringArray, slice]]:
    """Runs of good documents, each with its rows in `column`. `first_row` is for messages."""
    encoding = options.encoding if _value_type(column.type) in _BINARY else "utf-8"

    def name(row: int) -> str:
        return f"{where}: {'a row' if first_row is None else f'row {first_row + row + 1:,}'}"

    for start, part in _small_parts(column):
        offsets = offsets_of(part)
        sizes = np.diff(offsets)
        if sizes.max() > MAX_DOCUMENT_BYTES:
            raise too_long(name(start + int(sizes.argmax())))
        data = view(part.buffers()[2] or b"")[offsets[0] : offsets[-1]]
        offsets = (offsets - offsets[0]).astype(np.int32, copy=False)
        # Text that is valid as a whole is valid row by row, if no row starts inside a character.
        firsts = data[offsets[: np.searchsorted(offsets, len(data))]]
        if encoding == "utf-8" and is_utf8(data) and not (firsts & 0xC0 == 0x80).any():
            yield strings(offsets, data), slice(start, start + len(part))
            continue
        good: list[bytes] = []
        for row, value in enumerate(
            [*strings(offsets, data).view(pa.binary()).to_pylist(), None], start
        ):
            try:
                if value is not None:
                    good.append(value.decode(encoding).encode())
                    continue
            except UnicodeError as error:
                place = f"at byte {getattr(error, 'start', 0):,} of its text"
                tally.reject(options, f"{name(row)} is not {encoding.upper()} ({place})", "Mend it")
            if good:
                yield joined(good), slice(row - len(good), row)
                good = []


def _value_type(kind: pa.DataType) -> pa.DataType:
    return kind.value_type if pa.types.is_dictionary(kind) else kind


def _small_parts(column: pa.Array) -> Iterator[tuple[int, pa.Array]]:
    """Plain arrays of about a batch each, in which a null takes no bytes, and where each starts."""
    if not len(column):
        return
    words = None
    if pa.types.is_dictionary(column.type):
        # Spelled out all at once, a dictionary could be far larger than the column.
        words, column = _plain(column.dictionary), column.indices
        codes = _codes(column, len(words))
        ends = np.cumsum(np.append(np.diff(offsets_of(words)), 0)[codes], dtype=np.int64)
    else:
        column = _plain(column)
        ends = offsets_of(column)[1:].astype(np.int64) - offsets_of(column)[0]
    start = 0
    while start < len(column):
        before = int(ends[start - 1]) if start else 0
        stop = max(int(np.searchsorted(ends, before + 2 * BATCH_BYTES, "right")), start + 1)
        part = column[start:stop]
        yield start, part if words is None else _plain(words.take(part))
        start = stop


def _plain(column: pa.Array) -> pa.Array:
    if column.null_count == len(column):
        return strings(np.zeros(len(column) + 1, np.int32), b"")
    if column.type not in _PLAIN:
        column = column.cast(pa.large_binary())
    if column.null_count and np.diff(offsets_of(column))[~_validity(column)].any():
        # Arrow lets a null stand over bytes, which are not data.
        return column.fill_null(b"")
    return column


def _validity(column: pa.Array) -> np.ndarray:
    skip, extra = divmod(column.offset, 8)
    bits = np.unpackbits(
        view(column.buffers()[0])[skip:], count=extra + len(column), bitorder="little"
    )
    return bits[extra:].view(bool)


def _codes(indices: pa.Array, null: int) -> np.ndarray:
    width = indices.type.bit_width // 8
    codes = np.frombuffer(indices.buffers()[1], f"u{width}", len(indices), indices.offset * width)
    return (
        np.where(_validity(indices), codes.astype(np.int64), null) if indices.null_count else codes
    )
