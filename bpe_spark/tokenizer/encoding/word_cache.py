"""Encode running text, where most words are short and were seen before.

A word and its ids share one line of the CPU's cache, so a hit is one read from memory and takes
no branch that depends on the word. There is no probing: a word replaces whatever had its line.
The words that miss wait, and go together to a small `Memo`, which hands the new ones to the model.
It catches a new word's repeats while it waits, and the words that are too long for a line.

The cache starts small and doubles as words miss. On a virtual machine, a short job could spend
longer on touching fresh memory than the further hits would save.
"""

from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np
import numpy.typing as npt

from bpe_spark.bpe.encoding import BpeTables
from bpe_spark.errors import LongWordError
from bpe_spark.kernels.jit import (
    Array,
    Pointer,
    common_prefix,
    copy_by_strides,
    copy_stride,
    helper,
    int64,
    kernel,
    load64,
    lowest_bit,
    pointer,
    prefetch,
    store64,
)
from bpe_spark.kernels.memo import Memo
from bpe_spark.kernels.table import MAX_WORD_BYTES
from bpe_spark.tokenizer.encoding.tables import Tables

NO_TOKEN = -1
_LINE = 64  # Bytes 0 to 30 are the word, 31 its length, 32 to 62 its ids, and 63 their length.
_HALF = 32
_AHEAD = 48  # Words between asking for a line and reading it.
_BLOCK = 1 << 16  # The most words in one call of a kernel, and about the most bytes.
_PENDING = 1 << 18  # Bytes of text looked up before their misses are encoded.
_MOST_PENDING_WORDS = _PENDING + _BLOCK
# Beyond these sizes, the waits for memory cost more than the further hits save.
_MOST_LINE_BYTES, _MOST_MEMO_BYTES = 64 << 20, 8 << 20
_FIRST_LINE_BYTES = 1 << 20
_MISSES_TO_GROW = 4  # For each line. So many cost about as much as a line of fresh memory can.
_ODD, _EVEN = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xD6E8FEB86659FD92)
_LOW_HALF = 0xFFFFFFFF


class WordCache:
    """A cache of each word's ids, in up to `memory` bytes. Words that it lacks go to `tables`."""

    def __init__(self, tables: Tables, dtype: npt.DTypeLike, memory: int) -> None:
        self._tables, self._dtype = tables, np.dtype(dtype)
        most_lines = min(memory * 3 // 4, _MOST_LINE_BYTES) // _LINE
        lines = 1 << (most_lines // 2).bit_length()  # A power of two.
        unaligned = np.zeros((lines + 1) * _LINE, np.uint8)
        self._room = unaligned[-unaligned.ctypes.data % _LINE :][: lines * _LINE]
        self._lines, self._missed = self._room[:_FIRST_LINE_BYTES], 0
        self._memo = Memo(tables.segment, np.uint8, dtype, min(memory // 4, _MOST_MEMO_BYTES))
        self._homes = np.zeros(_BLOCK, np.uint32)
        self._hits = np.empty(0, np.uint8)
        self._misses = np.empty((4, _MOST_PENDING_WORDS + 1), np.uint32)

    def encode(
        self, text: Array, blocks: Iterable[Array], marks: Array, inserts: Array
    ) -> tuple[Array, Array]:
        """The ids of the words between each block's offsets, and where `marks` fall among them.

        Marks rise from the first word's start to the last one's end, and none is inside a word.
        `inserts` has two rows: an id to put before each mark and one after it, or `NO_TOKEN`.
        """
        width = self._dtype.itemsize
        if len(self._hits) < (room := (_MOST_PENDING_WORDS + 2) * _HALF + 2 * width * len(marks)):
            self._hits = np.empty(2 * room, np.uint8)
        ids = np.empty(int(marks[-1] - marks[0]) + 2 * len(marks) + _LINE, self._dtype)
        places, moved = np.empty((len(marks), 2), np.uint32), np.empty(len(marks), np.uint32)
        used = np.zeros(3, np.int64)
        pending = self._hits, self._misses, places, used
        pieces, tokens, more = chain([marks[:1]], self._pieces(text, blocks)), 0, True
        while more:
            first_mark, size, more = used[2], 0, False
            for offsets in pieces:
                _look_up(text, offsets, self._homes, self._lines, marks, inserts, width, *pending)
                size += max(int(offsets[-1] - offsets[0]), len(offsets))
                if more := size >= _PENDING:
                    break
            starts, ends = self._misses[:2, : used[1]]
            _check_lengths(text, starts, ends)
            results, spans = self._memo.look_up(text, starts, ends)
            end = tokens + used[0] // width + int((spans & _LOW_HALF).sum())
            if end + _LINE > len(ids):
                ids.resize(end + len(ids) // 2 + _LINE, refcheck=False)
            results, out = results.view(np.uint8), ids[tokens:].view(np.uint8)
            _remember(text, self._misses, spans, results, width, self._lines)
            _interleave(self._hits, used[0], self._misses[3], spans, results, width, out)
            passed = slice(first_mark, used[2])
            _move(places[passed], self._misses[3], width, tokens, moved[passed])
            tokens, used[:2] = end, 0
            self._grow(len(spans))
        ids.resize(tokens, refcheck=False)
        return ids, moved

    def _grow(self, missed: int) -> None:
        """Only while no miss waits, since this moves every line."""
        self._missed += missed
        size = len(self._lines)
        if size < len(self._room) and self._missed > _MISSES_TO_GROW * (size // _LINE):
            self._lines = self._room[: 2 * size]
            _double(self._lines)

    def _pieces(self, text: Array, blocks: Iterable[Array]) -> Iterator[Array]:
        """Blocks of at most `_BLOCK` words, which are cut further where the model allows."""
        if isinstance(tables := self._tables, BpeTables):
            blocks = chain.from_iterable(tables.pieces(text, offsets) for offsets in blocks)
        for offsets in blocks:
            while len(offsets) > _BLOCK or offsets[-1] - offsets[0] > 2 * _BLOCK:
                limit = np.uint32(min(int(offsets[0]) + _BLOCK, offsets[-1]))
                words = min(int(offsets.searchsorted(limit)), _BLOCK)
                yield offsets[: max(words, 1) + 1]
                offsets = offsets[max(words, 1) :]
            yield offsets


def _check_lengths(text: Array, starts: Array, ends: Array) -> None:
    if len(text) > MAX_WORD_BYTES and len(long := np.flatnonzero(ends - starts > MAX_WORD_BYTES)):
        word = text[starts[long[0]] : ends[long[0]]]
        raise LongWordError(
            f"the tokenizer cannot split a stretch of {len(word):,} bytes, which begins "
            f"{word[:20].tobytes().decode(errors='ignore')!r}, and the limit is "
            f"{MAX_WORD_BYTES >> 20} MiB. Break that text into smaller documents."
        )


@helper
def _home(text: Pointer, start_of: Pointer, word: int, shift: int) -> int:
    """Choose a word's line by its length and its first and last eight bytes."""
    start, end = int64(start_of[word]), int64(start_of[word + 1])
    both = load64(text, start) + load64(text, max(start, end - 8)) * _EVEN
    # A sum or a product carries only upwards, so this drops all trace of the bytes past the end.
    own = both << np.uint64(64 - 8 * min(end - start, 8))
    return int64((own + np.uint64(end - start)) * _ODD >> np.uint64(shift)) & -_LINE


@helper
def _holds(cache: Pointer, line: int, text: Pointer, start: int, size: int) -> bool:
    return (cache[line + _HALF - 1] == size) & (common_prefix(cache, line, text, start) >= size)


@helper
def _insert(hits: Pointer, to: int, id_: int, width: int) -> int:
    store64(hits, to, np.uint64(id_))
    return to + width * (id_ != NO_TOKEN)


@kernel
def _look_up(
    text: Array,
    offsets: Array,
    homes: Array,
    lines: Array,
    marks: Array,
    inserts: Array,
    width: int,
    hits: Array,
    misses: Array,
    places: Array,
    used: Array,
) -> None:
    """Append the ids of each word that hits, as bytes, to `hits`, and list the others in `misses`.

    Its rows are a word's start, its end, its line's offset, and where in `hits` it belongs.
    `places` gets the size of both at each mark. `used` is their sizes, and the marks passed.
    """
    read, start_of, home_of, cache = pointer(text), pointer(offsets), pointer(homes), pointer(lines)
    write, miss, row = pointer(hits), pointer(misses), misses.shape[1]
    mark_of, insert, place = pointer(marks), pointer(inserts), pointer(places)
    to, missed, mark, word = used[0], used[1], used[2], 0
    words = readable = len(offsets) - 1
    while readable and start_of[readable - 1] + _HALF > len(text):  # These last few always miss.
        readable -= 1
    shift = 64 - lowest_bit(np.uint64(len(lines)))
    for first in range(min(_AHEAD, readable)):
        home_of[first] = _home(read, start_of, first, shift)
    while True:
        start = int64(start_of[word])
        while mark < len(marks) and mark_of[mark] <= start:
            to = _insert(write, to, insert[mark], width)
            place[2 * mark], place[2 * mark + 1] = to, missed
            to, mark = _insert(write, to, insert[len(marks) + mark], width), mark + 1
        if start == start_of[words]:
            break
        stop = min(start_of[words], mark_of[mark])
        while start < stop:
            if word + _AHEAD < readable:
                home_of[word + _AHEAD] = later = _home(read, start_of, word + _AHEAD, shift)
                prefetch(cache, later)
            end, line = int64(start_of[word + 1]), int64(home_of[word])
            if word < readable and _holds(cache, line, read, start, end - start):
                copy_stride(cache, line + _HALF, write, to, _HALF)
                to += cache[line + _LINE - 1]
            else:
                miss[missed], miss[row + missed] = start, end
                miss[2 * row + missed], miss[3 * row + missed] = home_of[word], to
                missed += 1
            start, word = end, word + 1
    used[0], used[1], used[2] = to, missed, mark


@kernel
def _remember(
    text: Array, misses: Array, spans: Array, results: Array, width: int, lines: Array
) -> None:
    """Store each miss that fits a line. `spans` says where its ids are in `results`."""
    read, ids, cache, span = pointer(text), pointer(results), pointer(lines), pointer(spans)
    start_of, end_of, home_of = pointer(misses[0]), pointer(misses[1]), pointer(misses[2])
    for row in range(len(spans)):
        ahead = min(row + _AHEAD, len(spans) - 1)
        prefetch(cache, int64(home_of[ahead]))
        prefetch(ids, (span[ahead] >> 32) * width)
        start, line = int64(start_of[row]), int64(home_of[row])
        size, length = end_of[row] - start, (span[row] & _LOW_HALF) * width
        if max(size, length) < _HALF and start + _HALF <= len(text):
            copy_stride(read, start, cache, line, _HALF)
            copy_stride(ids, (span[row] >> 32) * width, cache, line + _HALF, _HALF)
            cache[line + _HALF - 1], cache[line + _LINE - 1] = size, length


@kernel
def _double(lines: Array) -> None:
    """Spread the first half over the whole. A word of line i now has line 2i or 2i + 1."""
    cache = pointer(lines)
    for line in range(len(lines) // 2 - _LINE, -1, -_LINE):
        copy_stride(cache, line, cache, 2 * line + _LINE, _LINE)
        copy_stride(cache, line, cache, 2 * line, _LINE)


@kernel
def _interleave(
    hits: Array, size: int, gaps: Array, spans: Array, results: Array, width: int, out: Array
) -> None:
    """Write `hits[:size]`, with the ids of each miss at its place in `gaps`.

    Entry i of `gaps` then becomes the bytes of all the misses before miss i.
    """
    read, ids, write, gap = pointer(hits), pointer(results), pointer(out), pointer(gaps)
    at = to = 0
    for row in range(len(spans)):
        place, gap[row] = int64(gap[row]), to - at
        at, to = place, copy_by_strides(read, at, write, to, place - at, _LINE)
        to = copy_by_strides(
            ids, (spans[row] >> 32) * width, write, to, (spans[row] & _LOW_HALF) * width, _LINE
        )
    gap[len(spans)] = to - at
    copy_by_strides(read, at, write, to, size - at, _LINE)


@kernel
def _move(places: Array, missed_bytes: Array, width: int, first: int, moved: Array) -> None:
    for mark in range(len(moved)):
        size = int64(places[mark, 0]) + missed_bytes[places[mark, 1]]
        moved[mark] = first + (size >> width // 2)  # A width is 2 or 4.
