"""Cutting a block of CSV or TSV into rows and cells, under one way of quoting.

No library's reader serves here. Arrow's lets a broken quote swallow the rows after it, Python's
holds four bytes for each byte of a cell, and both drop the backslashes that Spark leaves outside
quotes. The tests compare this one with Python's.
"""

from typing import Any, NamedTuple

import numpy as np

from bpe_spark.corpus.streams import PADDING, Block
from bpe_spark.corpus.utf8 import view
from bpe_spark.kernels.jit import (
    Array,
    Pointer,
    copy_stride,
    helper,
    kernel,
    lowest_bit,
    match64,
    pointer,
)

PLAIN, QUOTED, BROKEN = range(3)
"""A row has no quoted cell, has some, or has a quote that does not end its cell."""

_QUOTE, _BACKSLASH, _SPACE, _CR, _LF = b'"\\ \r\n'
_ESCAPES = {"double": _QUOTE, "backslash": _BACKSLASH, "none": 0}


class Dialect(NamedTuple):
    delimiter: str
    """A line end, in a file of one column."""
    quoting: str
    is_spaced: bool
    """In `1, "a, b"`, the space is layout and the quotes are quotes."""


class Rows(NamedTuple):
    """Row i starts at `starts[i]` in its block, and has the cells `firsts[i]` to `firsts[i + 1]`.

    Cell j is `data[offsets[j] : offsets[j + 1]]`. A BROKEN row is one line, and has no cells.
    """

    kinds: Array
    starts: Array
    firsts: Array
    offsets: Array
    data: Array


def parse_rows(block: Block, start: int, dialect: Dialect) -> Rows:
    """The rows from `start` on that are sure to end in `block`."""
    # The system gives memory only to the parts of these that are written.
    indices = (np.empty(block.size + 2, np.int32) for _ in range(3))
    data = np.empty(block.size + PADDING, np.uint8)
    kinds, starts, firsts, offsets = np.empty(block.size + 1, np.uint8), *indices
    syntax = ord(dialect.delimiter), _ESCAPES[dialect.quoting], dialect.is_spaced
    span = start, block.size, block.is_last
    count = _parse(view(block.data), *span, *syntax, kinds, starts, firsts, offsets, data)
    cells = firsts[count]
    return Rows(kinds[:count], starts[: count + 1], firsts[: count + 1], offsets[: cells + 1], data)


@kernel
def _parse(
    block: Array,
    at: int,
    size: int,
    is_last: bool,
    delimiter: int,
    escape: int,
    is_spaced: bool,
    kinds: Array,
    starts: Array,
    firsts: Array,
    offsets: Array,
    data: Array,
) -> int:
    """Fill the arrays of `Rows`, and return how many rows there are. Zeros pad `block`."""
    text, out, ends = pointer(block), pointer(data), pointer(offsets)
    rows = cells = 0
    starts[0], firsts[0], ends[0] = at, 0, 0
    while at < size:
        kind = PLAIN
        filled: Any = np.int64(ends[cells])
        while True:
            while is_spaced and text[at] == _SPACE:
                at += 1
            if escape and text[at] == _QUOTE:
                at, filled = _quoted_cell(text, at + 1, size, escape, out, filled)
                kind = QUOTED
            else:
                at, filled = _copy_until(text, at, size, delimiter, _CR, _LF, out, filled)
            cells += 1
            ends[cells] = filled
            if at >= size or text[at] == _LF or text[at] != delimiter:
                break
            at += 1
        # The next block may go on with the cell, or with the LF of a CR LF.
        if not is_last and at + (text[at] == _CR) >= size:
            break
        if at != size and text[at] != _LF and text[at] != _CR:
            at, _ = _copy_until(text, starts[rows], size, _LF, _CR, _LF, out, ends[firsts[rows]])
            kind, cells = BROKEN, firsts[rows]
            if not is_last and at + (text[at] == _CR) >= size:
                break
        at = min(at + 1 + (text[at] == _CR and text[at + 1] == _LF), size)
        kinds[rows], starts[rows + 1], firsts[rows + 1] = kind, at, cells
        rows += 1
    return rows


@helper
def _quoted_cell(
    text: Pointer, at: int, size: int, escape: int, out: Pointer, filled: int
) -> tuple[int, int]:
    """Unescape up to the closing quote. The place after that is over `size` if there is none."""
    while True:
        at, filled = _copy_until(text, at, size, _QUOTE, escape, escape, out, filled)
        is_escape = text[at] == escape and (text[at + 1] == _QUOTE or text[at + 1] == escape)
        if at == size or (text[at] == _QUOTE and not is_escape):
            return at + 1, filled
        out[filled] = text[at + is_escape]
        at, filled = at + 1 + is_escape, filled + 1


@helper
def _copy_until(
    text: Pointer, at: int, size: int, one: int, two: int, three: int, out: Pointer, filled: int
) -> tuple[int, int]:
    """Copy to `out[filled]` up to any of three bytes, or to `size`. Return both new places."""
    while True:
        stops = match64(text, at, one, one) | match64(text, at, two, two)
        plain = min(lowest_bit(stops | match64(text, at, three, three)), size - at)
        copy_stride(text, at, out, filled, 64)
        at, filled = at + plain, filled + plain
        if plain < 64:
            return at, filled
