"""`Words`: many short sequences and their counts, in three flat arrays."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from bpe_spark.kernels.jit import Array, Pointer, helper, int64, kernel, pointer


class Words(NamedTuple):
    """Word i is `symbols[offsets[i]:offsets[i + 1]]`, and occurs `counts[i]` times.

    Symbols are UTF-8 bytes, or token ids of any unsigned width. Offsets are uint32 and need not
    start at 0. Counts are int64. Fragments and pairs travel as `Words` too.
    """

    symbols: Array
    offsets: Array
    counts: Array

    @classmethod
    def of(cls, counts: Mapping[Any, int], dtype: npt.DTypeLike = np.uint8) -> "Words":
        """`Words.of({b"low": 5, b"lower": 2})`"""
        symbols = np.fromiter(chain.from_iterable(counts), dtype)
        lengths = np.fromiter(map(len, counts), np.uint32)
        return cls(symbols, offsets_of(lengths), np.array(list(counts.values()), np.int64))

    @classmethod
    def of_totals(cls, totals: Array) -> "Words":
        """A word for each total that is not 0, whose one symbol is the total's index."""
        cells = np.flatnonzero(totals).astype(np.uint32)
        return cls(cells, np.arange(len(cells) + 1, dtype=np.uint32), totals.ravel()[cells])

    @property
    def rows(self) -> int:
        return len(self.counts)

    @property
    def size(self) -> int:
        """The number of symbols."""
        return int(self.offsets[-1] - self.offsets[0])

    @property
    def mass(self) -> int:
        """The number of symbols, with each word taken as often as it occurs."""
        lengths = self.lengths.astype(np.int64)  # In two halves, so that nothing overflows.
        return (int((self.counts >> 31) @ lengths) << 31) + int((self.counts & 2**31 - 1) @ lengths)

    @property
    def nbytes(self) -> int:
        return self.size * self.symbols.itemsize + 12 * self.rows

    @property
    def lengths(self) -> Array:
        return np.diff(self.offsets)

    def part(self, start: int, end: int) -> "Words":
        """Rows `start` to `end`, with offsets from 0, sharing memory with these."""
        offsets = self.offsets[start : end + 1]
        symbols = self.symbols[offsets[0] : offsets[-1]]
        return Words(symbols, offsets - offsets[0], self.counts[start:end])

    def parts(self, size: int) -> Iterator["Words"]:
        """Consecutive parts of about `size` symbols. A longer word is a part of its own."""
        start = 0
        while start < self.rows:
            limit = np.uint32(min(int(self.offsets[start]) + size, int(self.offsets[-1])))
            end = max(start + 1, int(self.offsets.searchsorted(limit, "right")) - 1)
            yield self.part(start, end)
            start = end

    def head(self, size: int) -> "Words":
        """A copy of the first `size` symbols, with the last word cut short."""
        limit = np.uint32(self.offsets[0] + min(size, self.size))
        part = self.part(0, int(self.offsets.searchsorted(limit)))
        offsets = np.minimum(part.offsets, np.uint32(size))
        return Words(part.symbols[:size].copy(), offsets, part.counts.copy())

    def take(self, rows: Array) -> "Words":
        offsets = offsets_of(self.offsets[1:][rows] - self.offsets[rows])
        symbols = np.empty(offsets[-1], self.symbols.dtype)
        source, target = self.symbols.view(np.uint8), symbols.view(np.uint8)
        copy_spans(source, self.offsets[rows], offsets, symbols.itemsize, target)
        return Words(symbols, offsets, self.counts[rows])


def offsets_of(lengths: Array) -> Array:
    offsets = np.zeros(len(lengths) + 1, np.uint32)
    np.cumsum(lengths, dtype=np.uint32, out=offsets[1:])
    return offsets


def concatenate(pieces: Sequence[Words]) -> Words:
    if not pieces:
        return Words.of({})
    return Words(
        np.concatenate([each.symbols[each.offsets[0] : each.offsets[-1]] for each in pieces]),
        offsets_of(np.concatenate([each.lengths for each in pieces])),
        np.concatenate([each.counts for each in pieces]),
    )


def batched(pieces: Iterable[Words], nbytes: int) -> Iterator[Words]:
    """Join small pieces into batches of about `nbytes`."""
    waiting: list[Words] = []
    held = 0
    for piece in pieces:
        waiting.append(piece)
        held += piece.nbytes
        if held >= nbytes:
            batch, waiting, held = concatenate(waiting), [], 0
            yield batch
    if held:
        yield concatenate(waiting)


def as_array(buffer: pa.Buffer | None, dtype: npt.DTypeLike) -> Array:
    """View an Arrow buffer, which must not be changed.

    The view claims to be writable, or numba would compile each kernel again for read-only input.
    """
    if not buffer:
        return np.empty(0, dtype)
    kind = np.dtype(dtype)
    shape = (buffer.size // kind.itemsize,)
    interface = {"version": 3, "shape": shape, "typestr": kind.str, "data": (buffer.address, False)}
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=buffer))


def from_strings(strings: pa.Array) -> tuple[Array, Array]:
    """The bytes and offsets of an Arrow string or binary array."""
    _, offsets, data = strings.buffers()
    rows = slice(strings.offset, strings.offset + len(strings) + 1)
    return as_array(data, np.uint8), as_array(offsets, np.uint32)[rows]


def to_strings(data: Array, offsets: Array, kind: pa.DataType | None = None) -> pa.Array:
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data)]
    return pa.Array.from_buffers(kind or pa.string(), len(offsets) - 1, buffers)


def to_column(values: Array) -> pa.Array:
    """`pa.array(values)`, which would import pandas into every worker."""
    kind = pa.from_numpy_dtype(values.dtype)
    return pa.Array.from_buffers(kind, len(values), [None, pa.py_buffer(values)])


def from_column(column: pa.Array) -> Array:
    """The values of an Arrow integer array that has no nulls."""
    values = as_array(column.buffers()[1], str(column.type))
    return values[column.offset : column.offset + len(column)]


@helper
def copy_span(source: Pointer, start: int, end: int, target: Pointer, to: int) -> int:
    """Returns where the copy ends in `target`."""
    for step in range(end - start):
        target[to + step] = source[start + step]
    return to + end - start


@kernel
def copy_spans(source: Array, starts: Array, offsets: Array, width: int, target: Array) -> None:
    """Fill span i of `offsets` in `target` from `starts[i]` in `source`, in units of `width`."""
    read, write = pointer(source), pointer(target)
    for row in range(len(starts)):
        to = int64(offsets[row]) * width
        at = int64(starts[row]) * width
        copy_span(read, at, at + int64(offsets[row + 1]) * width - to, write, to)


@kernel
def counts_at(words_offsets: Array, counts: Array, positions: Array) -> Array:
    """For each of the rising `positions`, the count of the word that holds it."""
    found = np.empty(len(positions), np.int64)
    offsets, count_of, write = pointer(words_offsets), pointer(counts), pointer(found)
    word = at = 0
    while at < len(positions):
        write[at] = count_of[word]
        later = positions[at] >= offsets[word + 1]
        word += later
        at += 1 - later
    return found
