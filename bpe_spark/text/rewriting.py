"""Rewrite UTF-8 text by a table of characters. Text that needs no change is only scanned.

One kernel does every step of normalising. It finds the next character that may change, and takes
the stretch around it through the three stages of Unicode's normal forms: replace each character,
put marks in order, compose pairs. A step with no marks and no pairs is a plain replacement.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from bpe_spark.kernels.jit import Array, Pointer, helper, int64, kernel, lowest_bit, pointer
from bpe_spark.kernels.words import copy_span, offsets_of
from bpe_spark.text.characters import decode, encode
from bpe_spark.text.editing import STRIDE, copy_text, room_for
from bpe_spark.text.sieve import lead_bytes, sieve_of, sift
from bpe_spark.text.unicode import code_points

_CHANGES = 255
_USUAL_STRETCH = 256
_LONGEST_REPLACEMENT = 18  # Of ﷺ.
_NO_ROOM, _STRETCH_TOO_LONG = -1, -2
# A cell holds a code point, whether that is the second of some pair, and its combining class.
_POINT, _SECOND, _CLASS_SHIFT = (1 << 21) - 1, 1 << 21, 22


class Rewriter(NamedTuple):
    """`checks` and `rows` are indexed by code point, and their last entry is for all later ones."""

    checks: Array
    """`_CHANGES`, or else the combining class: marks in rising order need no change."""
    rows: Array
    """The character is replaced by `cells[starts[row]:starts[row + 1]]`, unless this is 0."""
    starts: Array
    cells: Array
    pairs: Array
    """First, second and composite in 21 bits each, in order."""
    sieve: Array
    """Of the lead bytes that are worth a check."""

    @classmethod
    def of(
        cls,
        replacements: Mapping[str, str],
        classes: Mapping[str, int] | None = None,
        composites: Mapping[str, str] | None = None,
    ) -> "Rewriter":
        """`composites` gives the pair that composes into each."""
        classes, composites = classes or {}, composites or {}
        seconds = {pair[1] for pair in composites.values()}
        spellings = {each: each for each in [*classes, *seconds]} | dict(replacements)
        row_of = {text: row for row, text in enumerate(dict.fromkeys(spellings.values()), 1)}
        points = _points(spellings)
        parts = _points(row_of)
        checks = np.zeros(max(points.max(), parts.max(initial=0)) + 2, np.uint8)
        checks[_points(classes)] = list(classes.values())
        cells = parts | checks[parts].astype(np.int64) << _CLASS_SHIFT
        cells[np.isin(parts, _points(seconds))] |= _SECOND
        checks[_points(replacements.keys() - composites.keys() | seconds)] = _CHANGES
        rows = np.zeros(len(checks), np.uint16)
        rows[points] = [row_of[text] for text in spellings.values()]
        first, second = _points(composites.values()).reshape(-1, 2).T
        return cls(
            checks,
            rows,
            offsets_of(np.array([0, *map(len, row_of)])),
            cells.astype(np.uint32),
            np.sort(first << 42 | second << 21 | _points(composites)),
            sieve_of(lead_bytes(np.flatnonzero(checks))),
        )

    def apply(self, data: Array, offsets: Array) -> tuple[Array, Array]:
        """The new data and offsets, which are the old ones if nothing changes."""
        found = _first_change(data, offsets, self.checks, self.sieve)
        if found == offsets[-1]:
            return data, offsets
        size, new_offsets = int(offsets[-1]) - int(offsets[0]), np.empty_like(offsets)
        room, cells = size + size // 4 + STRIDE, _USUAL_STRETCH
        while True:
            new_data, stretch = room_for(room), np.empty(cells, np.uint32)
            size = _rewrite(data, offsets, found, *self, stretch, new_data, new_offsets)
            if size >= 0:
                return new_data[:size], new_offsets
            room, cells = (2 * room, cells) if size == _NO_ROOM else (room, 4 * cells)


def _points(texts: Iterable[str]) -> Array:
    return code_points("".join(texts)).astype(np.int64)


@helper
def _next_change(
    text: Pointer, start: int, end: int, check_of: Pointer, last: int, sieve: Pointer
) -> int:
    """Where the first character is that may change, or is a mark out of order. Or else `end`."""
    mark_end = mark_class = 0
    for chunk in range(start, end, 64):
        maybe = sift(text, chunk, end, sieve)
        while maybe:
            at = chunk + lowest_bit(maybe)
            maybe &= maybe - np.uint64(1)
            point, after = decode(text, at)
            check = int64(check_of[min(point, last)])
            if check:
                if check == _CHANGES or (at == mark_end and check < mark_class):
                    return at
                mark_end, mark_class = after, check
    return end


@kernel
def _first_change(data: Array, offsets: Array, checks: Array, sieve: Array) -> int:
    """Apart from `_rewrite`, which takes seconds to compile and which many corpora never need."""
    start, end, last = int64(offsets[0]), int64(offsets[-1]), len(checks) - 1
    return _next_change(pointer(data), start, end, pointer(checks), last, pointer(sieve))


@helper
def _stretch_start(text: Pointer, floor: int, at: int, check_of: Pointer, last: int) -> int:
    """Back to the last character that needs no check: what follows it may compose with it."""
    while at > floor:
        at -= 1
        if text[at] & 0xC0 != 0x80 and not check_of[min(decode(text, at)[0], last)]:
            break
    return at


@helper
def _order(cell: Pointer, size: int) -> None:
    """Sort each run of marks by class, stably, through `cell[size:]`: one pass for each class."""
    at = 1
    while at < size:
        if not 0 < cell[at] >> _CLASS_SHIFT < cell[at - 1] >> _CLASS_SHIFT:
            at += 1
            continue
        first = at
        while first and cell[first - 1] >> _CLASS_SHIFT:
            first -= 1
        while at < size and cell[at] >> _CLASS_SHIFT:
            at += 1
        filled, wanted = size, 0
        while wanted < _CHANGES:
            later = _CHANGES
            for index in range(first, at):
                class_ = int64(cell[index] >> _CLASS_SHIFT)
                if class_ == wanted:
                    cell[filled] = cell[index]
                    filled += 1
                elif class_ > wanted:
                    later = min(later, class_)
            wanted = later
        copy_span(cell, size, filled, cell, first)


@helper
def _composite(pair: Pointer, pairs: int, first: int, second: int) -> int:
    key, low, high = first << 21 | second, 0, pairs
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if pair[middle] >> 21 < key else (low, middle)
    return pair[low] & _POINT if low < pairs and pair[low] >> 21 == key else 0


@helper
def _compose(cell: Pointer, size: int, pair: Pointer, pairs: int) -> int:
    """Join each cell to the last of class 0, if none between has as high a class. In place."""
    kept, starter = 0, -1
    for at in range(size):
        this = int64(cell[at])
        class_ = this >> _CLASS_SHIFT
        free = kept == starter + 1 or cell[kept - 1] >> _CLASS_SHIFT < class_
        if this & _SECOND and starter >= 0 and free:
            joined = _composite(pair, pairs, int64(cell[starter]) & _POINT, this & _POINT)
            if joined:
                cell[starter] = joined
                continue
        starter = starter if class_ else kept
        cell[kept] = this
        kept += 1
    return kept


@kernel
def _rewrite(
    data: Array,
    offsets: Array,
    found: int,
    checks: Array,
    rows: Array,
    starts: Array,
    cells: Array,
    pairs: Array,
    sieve: Array,
    stretch: Array,
    new_data: Array,
    new_offsets: Array,
) -> int:
    """Fill the `new_` arrays and return the new size, or else say which array is too small.

    The old text up to `done` has become the new up to `size`. The next change is at `found`.
    """
    text, check_of, last = pointer(data), pointer(checks), len(checks) - 1
    row_of, start_of, part_at = pointer(rows), pointer(starts), pointer(cells)
    cell, write, room = pointer(stretch), pointer(new_data), len(new_data) - STRIDE
    done, end = int64(offsets[0]), int64(offsets[-1])
    size = following = 0
    while True:
        while following < len(offsets) and offsets[following] <= found:
            new_offsets[following] = size + offsets[following] - done
            following += 1
        if found == end:
            fits = size + end - done <= room
            return copy_text(text, done, end, len(data), write, size) if fits else _NO_ROOM
        floor, ceiling = max(done, int64(offsets[following - 1])), int64(offsets[following])
        start = at = _stretch_start(text, floor, found, check_of, last)
        length = 0
        while at < ceiling:
            point, after = decode(text, at)
            if at > found and not check_of[min(point, last)]:
                break
            if 2 * (length + _LONGEST_REPLACEMENT) > len(stretch):
                return _STRETCH_TOO_LONG
            row, at = int64(row_of[min(point, last)]), after
            cell[length] = point
            length += row == 0
            for part in range(int64(start_of[row]), int64(start_of[row + 1])):
                cell[length] = part_at[part]
                length += 1
        _order(cell, length)
        if len(pairs):
            length = _compose(cell, length, pointer(pairs), len(pairs))
        if size + start - done + 4 * length > room:
            return _NO_ROOM
        size = copy_text(text, done, start, len(data), write, size)
        for index in range(length):
            size = encode(int64(cell[index]) & _POINT, write, size)
        done, found = at, _next_change(text, at, end, check_of, last, pointer(sieve))
