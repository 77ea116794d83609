"""Encode running text, where most words are short and were seen before.

A word and its ids share one line of the CPU's cache, so a hit is one read from memory and takes
no branch that depends on the word. There is no probing: a word replaces whatever had its line.
The words that miss are gathered, and handed to a `Merger` together.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from bpe_spark.bpe.merging import Merger
from bpe_spark.kernels.jit import (
    Array,
    Pointer,
    common_prefix,
    copy_stride,
    helper,
    int64,
    kernel,
    load64,
    mix,
    pointer,
    prefetch,
)
from bpe_spark.kernels.words import Words, copy_spans, offsets_of

_LINE = 64  # Bytes 0 to 30 are the word, 31 its length, 32 to 62 its ids, and 63 their number.
_HALF = 32
_AHEAD = 24  # Words between asking for a line and reading it.
_BLOCK = 1 << 16  # The most words in one call of a kernel.
_PENDING = 1 << 18  # Words looked up before their misses are merged.
_ODD = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xD6E8FEB86659FD93)
_MASKS = np.array([(1 << 8 * size) - 1 for size in range(9)], np.uint64)


class _Pending(NamedTuple):
    """Words that have been looked up, while those that missed wait to be merged."""

    hits: Array
    """The ids of the words that hit, end to end, as bytes."""
    misses: Array
    """For each word that missed: its start and end, its line, and where in `hits` it belongs."""
    used: Array
    """Bytes of `hits`, rows of `misses`, and the marks that have been passed."""


class WordCache:
    """Stands before `merger`, which takes bytes, in `memory` bytes."""

    def __init__(self, merger: Merger, memory: int) -> None:
        self._merger = merger
        lines = min(max(memory // _LINE, 1), 1 << 31)
        unaligned = np.zeros((lines + 1) * _LINE, np.uint8)
        self._lines = unaligned[-unaligned.ctypes.data % _LINE :][: lines * _LINE]
        most = _PENDING + _BLOCK + 1
        self._homes = np.zeros(_BLOCK + _AHEAD, np.uint32)
        self._hits, self._misses = np.empty(most * _HALF, np.uint8), np.empty((most, 4), np.uint32)

    def encode(self, text: Array, blocks: Iterable[Array], marks: Array) -> tuple[Array, Array]:
        """The ids of the words between each block's offsets, and where `marks` fall among them.

        Marks rise, and none is inside a word.
        """
        pending = _Pending(self._hits, self._misses, np.zeros(3, np.int64))
        places, moved = np.empty((len(marks), 2), np.uint32), np.empty(len(marks), np.uint32)
        width, blocks = self._merger.dtype.itemsize, _bounded(blocks)
        pieces, tokens, more = [], 0, True
        while more:
            first, words, more = pending.used[2], 0, False
            for offsets in blocks:
                _find_homes(text, offsets, len(self._lines) // _LINE, self._homes)
                _look_up(text, offsets, self._homes, self._lines, marks, places, *pending)
                if more := (words := words + len(offsets)) > _PENDING:
                    break
            ids, missed = self._completed(text, pending)
            hit_bytes, misses = places[first : pending.used[2]].T
            moved[first : pending.used[2]] = hit_bytes // width + missed[misses] + tokens
            pieces.append(ids)
            tokens += len(ids)
            pending.used[:2] = 0
        moved[pending.used[2] :] = tokens
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces), moved

    def _completed(self, text: Array, pending: _Pending) -> tuple[Array, Array]:
        """The ids of all the pending words, and the offsets of the misses' own ids."""
        hits, misses = pending.hits[: pending.used[0]], pending.misses[: pending.used[1]]
        starts = misses[:, 0].copy()
        offsets = offsets_of(misses[:, 1] - starts)
        gathered = np.empty(offsets[-1], np.uint8)
        copy_spans(text, starts, offsets, 1, gathered)
        ids, offsets, _ = self._merger.apply(Words(gathered, offsets, starts))
        merged, bounds = ids.view(np.uint8), offsets * np.uint32(ids.itemsize)
        _remember(text, misses, merged, bounds, self._lines)
        return _interleaved(hits, misses, merged, bounds).view(ids.dtype), offsets


def _bounded(blocks: Iterable[Array]) -> Iterator[Array]:
    for offsets in blocks:
        for first in range(0, len(offsets) - 1, _BLOCK):
            yield offsets[first : first + _BLOCK + 1]


@helper
def _readable(text: Array, offsets: Array) -> int:
    """How many words have half a line of `text` from their start on. The rest are not cached."""
    words = len(offsets) - 1
    while words and offsets[words - 1] + _HALF > len(text):
        words -= 1
    return words


@kernel
def _find_homes(text: Array, offsets: Array, lines: int, homes: Array) -> None:
    """Choose each word's line by its length and its first and last eight bytes."""
    read, start_of, masks, home_of = (
        pointer(text),
        pointer(offsets),
        pointer(_MASKS),
        pointer(homes),
    )
    for word in range(_readable(text, offsets)):
        start, end = int64(start_of[word]), int64(start_of[word + 1])
        mask = masks[min(end - start, 8)]
        head, tail = load64(read, start) & mask, load64(read, max(start, end - 8)) & mask
        digest = mix(head ^ _ODD[0], tail + np.uint64(end - start) ^ _ODD[1])
        home_of[word] = np.uint64(np.uint32(digest)) * np.uint64(lines) >> np.uint64(32)


@helper
def _holds(cache: Pointer, line: int, text: Pointer, start: int, size: int) -> bool:
    return (cache[line + _HALF - 1] == size) & (common_prefix(cache, line, text, start) >= size)


@kernel
def _look_up(
    text: Array,
    offsets: Array,
    homes: Array,
    lines: Array,
    marks: Array,
    places: Array,
    hits: Array,
    misses: Array,
    used: Array,
) -> None:
    """Add each word to `hits` or `misses`. `places` gets the size of both at each mark."""
    read, start_of, home_of = pointer(text), pointer(offsets), pointer(homes)
    cache, write, miss = pointer(lines), pointer(hits), pointer(misses)
    to, missed, mark = used[0], used[1], used[2]
    readable, word, words = _readable(text, offsets), 0, len(offsets) - 1
    while word < words:
        while mark < len(marks) and marks[mark] <= start_of[word]:
            places[mark, 0], places[mark, 1] = to, missed
            mark += 1
        stop = min(start_of[words], marks[mark]) if mark < len(marks) else start_of[words]
        start = int64(start_of[word])
        while start < stop:
            prefetch(cache, int64(home_of[word + _AHEAD]) * _LINE)
            end, line = int64(start_of[word + 1]), int64(home_of[word]) * _LINE
            if word < readable and _holds(cache, line, read, start, end - start):
                copy_stride(cache, line + _HALF, write, to, _HALF)
                to += cache[line + _LINE - 1]
            else:
                row = 4 * missed
                miss[row], miss[row + 1], miss[row + 2], miss[row + 3] = start, end, line >> 6, to
                missed += 1
            start, word = end, word + 1
    used[0], used[1], used[2] = to, missed, mark


@kernel
def _remember(text: Array, misses: Array, merged: Array, bounds: Array, lines: Array) -> None:
    """Store each miss that fits, whose ids are the bytes of `merged` between its `bounds`."""
    read, ids, cache = pointer(text), pointer(merged), pointer(lines)
    for row in range(len(misses)):
        prefetch(cache, int64(misses[min(row + 8, len(misses) - 1), 2]) * _LINE)
        start, at, line = int64(misses[row, 0]), int64(bounds[row]), int64(misses[row, 2]) * _LINE
        size, length = misses[row, 1] - start, bounds[row + 1] - at
        readable = start + _HALF <= len(text) and at + _HALF <= len(merged)
        if max(size, length) < _HALF and readable:
            copy_stride(read, start, cache, line, _HALF)
            copy_stride(ids, at, cache, line + _HALF, _HALF)
            cache[line + _HALF - 1], cache[line + _LINE - 1] = size, length


@kernel
def _interleaved(hits: Array, misses: Array, merged: Array, bounds: Array) -> Array:
    """The bytes of `hits`, with those of each miss put where it belongs."""
    out = np.empty(len(hits) + len(merged) + _HALF, np.uint8)
    read, ids, write = pointer(hits), pointer(merged), pointer(out)
    start = 0
    for row in range(len(misses) + 1):
        end = int64(misses[row, 3]) if row < len(misses) else len(hits)
        at = int64(bounds[row])
        for step in range(start, end, _HALF):  # `hits` is cut from an array with room to spare.
            copy_stride(read, step, write, step + at, _HALF)
        for step in range(at, bounds[min(row + 1, len(misses))]):
            write[end + step] = ids[step]
        start = end
    return out[: len(hits) + len(merged)]
