"""Apply merges to words, by (rank, position), with a cache. Training and encoding both use it."""

import heapq
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from bpe_spark.bpe.pairs import PART, PairSet, id_type, pair_key, shift_for
from bpe_spark.kernels.jit import (
    Array,
    Pointer,
    copy_stride,
    helper,
    int64,
    kernel,
    mix,
    on_stack,
    pointer,
    prefetch,
)
from bpe_spark.kernels.table import MAX_WORD_BYTES, Table
from bpe_spark.kernels.words import Words, concatenate

DROPPED = 0xFFFFFFFF
"""The id of an input symbol that is left out, so that its neighbours meet."""
_NO_MERGE = np.uint64(2**64 - 1)
_ODD = np.uint64(0x9E3779B97F4A7C15)
_LOW_HALF = np.uint64(0xFFFFFFFF)
_ID_BITS = 26
MAX_TOKENS = 1 << _ID_BITS
_SHORT = 48  # Up to this many symbols, scanning for the best pair beats a heap.
_SHORT_ROOM = _SHORT + 4
_STRIDE = 16  # Ids copied at a time, needed or not, to save a branch on the length.


class Merges(NamedTuple):
    """Merges in a form that is quick to apply and small to broadcast."""

    ids: Array
    """The token id that each input symbol stands for."""
    ranks: Array
    """A cuckoo table: a row of (pair key, rank << 32 | merged id) for each merge."""
    crossable: PairSet
    """The pairs of input symbols that some merge may join."""
    tokens: int

    @classmethod
    def of(cls, merges: Array, ids: Array) -> "Merges":
        """`merges` has a row of (left, right, merged) for each merge, best first."""
        merges, ids = merges.astype(np.int64).reshape(-1, 3), ids.astype(np.uint32)
        kept = np.flatnonzero(ids != DROPPED)
        tokens = int(max(merges.max(initial=0), ids[kept].max())) + 1
        ranks = np.full((1 << (5 * len(merges) // 2 + 1).bit_length(), 2), _NO_MERGE)
        while not _index(merges, ranks, shift_for(ranks)):
            ranks = np.full((2 * len(ranks), 2), _NO_MERGE)
        edges = np.full((tokens, 2), -1)
        edges[ids[kept]] = kept[:, None]
        _find_edges(merges, edges)
        joins = np.column_stack([edges[merges[:, 0], 1], edges[merges[:, 1], 0]])
        return cls(ids, ranks, PairSet.of(joins[joins.min(axis=1) >= 0]), tokens)

    @classmethod
    def following(cls, tokens: int, pairs: Array) -> "Merges":
        """Merges of `pairs` that take the ids after the first `tokens`."""
        merged = np.arange(tokens, tokens + len(pairs))
        return cls.of(np.column_stack([pairs, merged]), np.arange(tokens))


class Merger:
    """Applies `merges`, remembering in about `memory` bytes what each run of symbols became.

    Each word of bytes in `whole` becomes the one id given for it, whatever the merges say.
    """

    def __init__(
        self,
        merges: Merges,
        memory: int,
        most_runs: int = 1 << 31,
        whole: Mapping[bytes, int] | None = None,
    ) -> None:
        self._merges, self._whole = merges, Words.of(whole or {})
        memory = max(memory, 16 * self._whole.nbytes)
        self._cache = Table(id_type(len(merges.ids)), memory * 3 // 4, most_runs, arena_share=0.3)
        self.dtype = id_type(max(merges.tokens, self._whole.counts.max(initial=0) + 1))
        self._drops = bool((merges.ids == DROPPED).any())
        self._room = memory // 4 // self.dtype.itemsize
        # The spare room takes any one call's results, and costs no memory until it is written to.
        self._results = np.empty(self._room + MAX_WORD_BYTES + 4 * PART, self.dtype)
        self._start_cache()

    def _start_cache(self) -> None:
        symbols, offsets, ids = self._whole
        self._used = len(ids)
        if len(ids):
            places = np.empty(len(ids), np.int64)
            self._cache.add(symbols, offsets[:-1], offsets[1:], places=places)
            self._cache.slots.ravel()[places] = np.arange(len(ids)) << 32 | 1
            self._results[: len(ids)] = ids

    def apply(self, words: Words) -> Words:
        merged = []
        for symbols, offsets, counts in words.parts(PART):
            merged.append(Words(*self.merge_words(symbols, offsets, offsets), counts))
        return concatenate(merged) if merged else Words.of({}, self.dtype)

    def merge_words(self, symbols: Array, offsets: Array, marks: Array) -> tuple[Array, Array]:
        """`merge_runs` for the words between `offsets`."""
        if self._whole.rows or self._drops:
            return self.merge_runs(symbols, offsets[:-1], offsets[1:], marks)
        return self.merge_runs(symbols, *self._merges.crossable.runs(symbols, offsets), marks)

    def merge_runs(
        self, symbols: Array, starts: Array, ends: Array, marks: Array
    ) -> tuple[Array, Array]:
        """Turn `symbols[marks[0]:marks[-1]]` into ids, merging within each of the given runs.

        Runs are in order, and no mark is inside one. Returns the ids, and the marks among them.
        The text is at most about a `PART` longer than one word.
        """
        merges, cache = self._merges, self._cache
        out = np.empty(int(marks[-1] - marks[0]) + _STRIDE, self.dtype)
        places = np.empty(len(starts), np.int64)
        shrunk = np.zeros(len(starts) + 1, np.int64)  # Symbols saved before each run.
        shift, origin, done = shift_for(merges.ranks), int(marks[0]), 0
        values = cache.slots.ravel()
        while True:
            if self._used > self._room:
                cache.clear()
                self._start_cache()
            end = done + cache.add(symbols, starts[done:], ends[done:], places=places[done:])
            runs = starts[done:end], ends[done:end], places[done:end]
            self._used = _merge_unseen(
                symbols, *runs, values, merges.ids, merges.ranks, shift, self._results, self._used
            )
            first = int(ends[done - 1]) if done else origin
            last = int(marks[-1]) if end == len(starts) else int(ends[end - 1]) if end else origin
            plain = np.empty(last - first + _STRIDE, self.dtype)
            span = first, last, origin, shrunk[done:]
            _write(symbols, *runs, merges.ids, self._results, *span, plain, out)
            if end == len(starts):
                marks = _moved(marks, starts, shrunk)
                return out[: marks[-1]], marks
            done, self._used = end, self._room + 1


@helper
def _rows(key: np.uint64, shift: int) -> tuple[int, int]:
    """The two rows that a key may be in."""
    digest = mix(key ^ _ODD, _ODD) * _ODD
    return int64(digest >> np.uint64(shift)), int64(digest << np.uint64(32) >> np.uint64(shift))


@helper
def _lookup(ranks: Pointer, shift: int, left: int, right: int) -> np.uint64:
    """Whether a pair merges cannot be predicted, so this takes no branch."""
    key = pair_key(left, right)
    first, second = _rows(key, shift)
    one = ranks[2 * first + 1] | np.uint64(-int64(ranks[2 * first] != key))
    return one & (ranks[2 * second + 1] | np.uint64(-int64(ranks[2 * second] != key)))


@kernel
def _index(merges: Array, ranks: Array, shift: int) -> bool:
    """Fill `ranks`, or return False if it is too small. Of two equal pairs the later counts."""
    for rank in range(len(merges)):
        key, value = pair_key(merges[rank, 0], merges[rank, 1]), pair_key(rank, merges[rank, 2])
        first, second = _rows(key, shift)
        row = second if ranks[second, 0] == key else first
        for _ in range(500):
            evicted, its_value = ranks[row, 0], ranks[row, 1]
            ranks[row, 0], ranks[row, 1] = key, value
            if evicted in (key, _NO_MERGE):
                break
            key, value = evicted, its_value
            first, second = _rows(key, shift)
            row = first + second - row
        else:
            return False
    return True


@kernel
def _find_edges(merges: Array, edges: Array) -> None:
    """Fill `edges` with the first and the last input symbol of each token."""
    growing = True
    while growing:  # A vocabulary converted from ranks may use a token before its merge.
        growing = False
        for rank in range(len(merges)):
            left, right, merged = merges[rank, 0], merges[rank, 1], merges[rank, 2]
            if edges[merged, 0] < 0 and edges[left, 0] >= 0 and edges[right, 0] >= 0:
                edges[merged, 0], edges[merged, 1] = edges[left, 0], edges[right, 1]
                growing = True


@helper
def _merge_short(ids: Pointer, size: int, ranks: Pointer, shift: int) -> int:
    """Merge `ids[:size]` in place, and return its new size.

    The tokens are linked, from 1 on, between two that never merge. `merges[i]` joins token i and
    the next, and holds i between its rank and its id, so that the least is the one to apply.
    """
    tokens, merges = on_stack(_SHORT_ROOM), on_stack(_SHORT_ROOM)
    before, after = on_stack(_SHORT_ROOM), on_stack(_SHORT_ROOM)
    tokens[0] = tokens[size + 1] = MAX_TOKENS
    for at in range(1, size + 1):
        tokens[at], before[at], after[at] = ids[at - 1], at - 1, at + 1
    for at in range(1, size):
        merges[at] = _lookup(ranks, shift, ids[at - 1], ids[at]) | np.uint64(at << _ID_BITS)
    merges[max(size, 1)] = _NO_MERGE
    while True:
        best = other = _NO_MERGE
        for at in range(1, size, 2):
            best, other = min(best, merges[at]), min(other, merges[at + 1])
        best = min(best, other)
        if best == _NO_MERGE:
            break
        at, token = int64(best & _LOW_HALF) >> _ID_BITS, int64(best) & MAX_TOKENS - 1
        left, gone = int64(before[at]), int64(after[at])
        right = int64(after[gone])
        tokens[at], after[at], before[right], merges[gone] = token, right, at, _NO_MERGE
        merges[left] = _lookup(ranks, shift, tokens[left], token) | np.uint64(left << _ID_BITS)
        merges[at] = _lookup(ranks, shift, token, tokens[right]) | np.uint64(at << _ID_BITS)
    kept, at = 0, 1
    while at <= size:
        ids[kept] = tokens[at]
        kept, at = kept + 1, int64(after[at])
    return kept


@helper
def _merge_long(ids: Pointer, size: int, ranks: Pointer, shift: int) -> int:
    """The same with a heap of (rank, position).

    A token's id is at its first position. Its width is there and, negated, at its last. Positions
    within it have no positive width.
    """
    widths = np.empty(size, np.int32)
    widths[:] = 1
    heap = [_NO_MERGE]
    for at in range(size - 1):
        merge = _lookup(ranks, shift, ids[at], ids[at + 1])
        if merge != _NO_MERGE:
            heapq.heappush(heap, merge & ~_LOW_HALF | np.uint64(at))
    while heap[0] != _NO_MERGE:
        entry = heapq.heappop(heap)
        at = int64(entry & _LOW_HALF)
        right = at + widths[at]
        if right <= at or right == size:
            continue
        merge = _lookup(ranks, shift, ids[at], ids[right])
        if (merge ^ entry) & ~_LOW_HALF:
            continue
        end = right + widths[right]
        ids[at], widths[right] = merge & _LOW_HALF, 0
        widths[at], widths[end - 1] = end - at, at - end
        for left, right in ((at + min(widths[max(at - 1, 0)], -1), at), (at, end)):
            if left >= 0 and right < size:
                merge = _lookup(ranks, shift, ids[left], ids[right])
                if merge != _NO_MERGE:
                    heapq.heappush(heap, merge & ~_LOW_HALF | np.uint64(left))
    kept = 0
    for at in range(size):
        ids[kept] = ids[at]
        kept += widths[at] > 0
    return kept


@kernel
def _merge_unseen(
    symbols: Array,
    starts: Array,
    ends: Array,
    places: Array,
    values: Array,
    ids: Array,
    ranks: Array,
    shift: int,
    results: Array,
    used: int,
) -> int:
    """Merge each run that has no cached value into `results[used:]`, and return the new `used`.

    Each of `places` is replaced by its value: the result's offset << 32 | its length.
    """
    value_at, place_of = pointer(values), pointer(places)
    for run in range(len(places)):
        prefetch(value_at, place_of[min(run + 16, len(places) - 1)])
        if not value_at[place_of[run]]:
            start, result = int64(starts[run]), pointer(results[used:])
            size = 0
            for at in range(start, ends[run]):
                result[size] = ids[symbols[at]]
                size += ids[symbols[at]] != DROPPED
            if size <= _SHORT:
                size = _merge_short(result, size, pointer(ranks), shift)
            else:
                size = _merge_long(result, size, pointer(ranks), shift)
            value_at[place_of[run]] = used << 32 | size
            used += size
        place_of[run] = value_at[place_of[run]]
    return used


@helper
def _copy_ids(source: Pointer, at: int, target: Pointer, to: int, size: int) -> None:
    """May read and write up to a stride past the end."""
    copy_stride(source, at, target, to, _STRIDE)
    step = _STRIDE
    while step < size:
        copy_stride(source, at + step, target, to + step, _STRIDE)
        step += _STRIDE


@kernel
def _write(
    symbols: Array,
    starts: Array,
    ends: Array,
    values: Array,
    ids: Array,
    results: Array,
    first: int,
    last: int,
    origin: int,
    shrunk: Array,
    plain: Array,
    out: Array,
) -> None:
    """Write the ids of `symbols[first:last]`: each run's result, and the symbols between runs."""
    read, id_of, cached, write = pointer(symbols), pointer(ids), pointer(results), pointer(out)
    start_of, end_of, value_of, saved = (
        pointer(starts),
        pointer(ends),
        pointer(values),
        pointer(shrunk),
    )
    unmerged = pointer(plain)
    for at in range(last - first):
        unmerged[at] = id_of[read[first + at]]
    at, to = first, first - origin - saved[0]
    for run in range(len(starts)):
        prefetch(cached, value_of[min(run + 16, len(starts) - 1)] >> 32)
        _copy_ids(unmerged, at - first, write, to, start_of[run] - at)
        to += start_of[run] - at
        offset, size = value_of[run] >> 32, value_of[run] & 0xFFFFFFFF
        _copy_ids(cached, offset, write, to, size)
        at, to = int64(end_of[run]), to + size
        saved[run + 1] = at - origin - to
    _copy_ids(unmerged, at - first, write, to, last - at)


@kernel
def _moved(marks: Array, starts: Array, shrunk: Array) -> Array:
    moved = np.empty(len(marks), np.uint32)
    mark_of, start_of, saved, write = (
        pointer(marks),
        pointer(starts),
        pointer(shrunk),
        pointer(moved),
    )
    mark = run = 0
    while mark < len(marks):
        write[mark] = int64(mark_of[mark]) - mark_of[0] - saved[run]
        passed = run < len(starts) and start_of[run] < mark_of[mark]
        run += passed
        mark += 1 - passed
    return moved
