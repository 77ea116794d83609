"""Count adjacent pairs, rank them, and cut words wherever a pair is not in a given set."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bpe_spark.kernels.jit import (
    Array,
    helper,
    int64,
    kernel,
    lowest_bit,
    match64,
    on_stack,
    pointer,
    pointer_at,
    prefetch,
)
from bpe_spark.kernels.perfect import PerfectTable, find_all, key_of, opened
from bpe_spark.kernels.table import Table
from bpe_spark.kernels.words import Words, counts_at

PART = 1 << 16
"""Symbols handled at a time: few enough to stay in the CPU's cache between passes."""
_DENSE_IDS = 1536  # Up to this many tokens, a grid of all pairs (19 MB) beats a hash table.
_BESIDE_GROWTH = 0.8  # While a table grows, it holds its old slots too.
_MOST_ALLOWANCE = 255  # It is held in a byte.
_SPARE_ALLOWANCE = 3  # All hashes together may leave this many times the pairs uncounted.
_ALLOWANCES_SHARE = 1 / 6  # Of a counter's memory.
_BATCH = 256  # Pairs looked up together.
_AHEAD = 48  # Pairs between asking for an allowance and reading it.
SPREAD = np.uint64(0x9E3779B97F4A7C15)


class PairCounter:
    """Counts up to `most_pairs` pairs of `tokens` ids in `memory` bytes, as two-symbol `Words`.

    Most distinct pairs are too rare to matter, so each may lose up to `slack` of its count. The
    pairs of one hash share an allowance of occurrences that are not counted. What is left of the
    slack drops rare pairs whenever the table is emptied. No pair loses more than `lost`.
    """

    def __init__(self, tokens: int, memory: int, most_pairs: int, slack: int) -> None:
        self._dtype, dense = id_type(tokens), tokens <= _DENSE_IDS
        self._grid = np.zeros((tokens, tokens) if dense else (0, 0), np.int64)
        self.lost = allowance = 0 if dense else min(slack, _MOST_ALLOWANCE)
        self._tolerance, self._seen = (slack - allowance) / max(most_pairs, 1), 0
        cells = _SPARE_ALLOWANCE * most_pairs // allowance if allowance else 0
        cells = min(cells, int(memory * _ALLOWANCES_SHARE))
        self._allowances = np.full(1 << max(cells.bit_length() - 1, 1), allowance, np.uint8)
        room = int((memory - self._allowances.nbytes) * _BESIDE_GROWTH)
        self._table = Table(self._dtype, room, 0 if dense else most_pairs, 0, grows=True)

    def count(self, words: Words) -> Iterator[Words]:
        """Add the pairs of `words`, and yield the counts so far whenever the table is full."""
        if self._grid.size:
            _count_in_grid(*words, self._grid)
            return
        shift, cells = shift_for(self._allowances), np.zeros(PART + _AHEAD, np.uint32)
        for part in words.parts(PART):
            for first in range(0, part.size - 1, PART):  # One word may be longer than a part.
                last = min(first + PART, part.size - 1)
                starts, counts = _pairs_over(*part, first, last, self._allowances, shift, cells)
                self._seen += last - first
                while len(starts):
                    added = self._table.add(part.symbols, starts, starts + np.uint32(2), counts)
                    starts, counts = starts[added:], counts[added:]
                    if len(starts):
                        yield from self.drain()

    def drain(self) -> Iterator[Words]:
        dropped = int(self._seen * self._tolerance) if len(self._table) else 0
        self._seen, self.lost = 0, self.lost + dropped
        yield from self._table.drain(above=dropped)
        if len(pairs := np.argwhere(self._grid)):
            yield as_words(pairs.astype(self._dtype), self._grid[self._grid != 0])
            self._grid[:] = 0


def id_type(tokens: int) -> np.dtype:
    """The narrowest type that holds the ids of `tokens` tokens."""
    return np.min_scalar_type(max(tokens - 1, 0))


def shift_for(table: Array) -> int:
    """What turns a 64-bit hash into a place in a table whose length is a power of two."""
    return 65 - len(table).bit_length()


def as_words(pairs: Array, counts: Array) -> Words:
    return Words(pairs.ravel(), np.arange(0, pairs.size + 1, 2, dtype=np.uint32), counts)


def as_pairs(words: Words) -> Array:
    """A row of (left, right) for each two-symbol word."""
    return words.symbols[words.offsets[0] : words.offsets[-1]].reshape(-1, 2)


def best_pairs(words: Words, most: int) -> Words:
    """The `most` best of some counted pairs, in order: highest count, then lowest ids."""
    pairs, counts = as_pairs(words), words.counts
    if len(counts) > most:
        contenders = counts >= np.partition(counts, -most)[-most]
        pairs, counts = pairs[contenders], counts[contenders]
    order = np.lexsort((pairs[:, 1], pairs[:, 0], -counts))[:most]
    return as_words(pairs[order], counts[order])


class PairSet(NamedTuple):
    """Some pairs, and no others.

    A filter that let even 1% of the rare pairs through would make new fragments as fast as the
    corpus grows, and leave the driver no room for the hot ones.
    """

    members: Array | PerfectTable
    """A grid of flags, if the ids are low enough. Its last row and column are for higher ones."""

    @classmethod
    def of(cls, pairs: Array) -> "PairSet":
        lefts, rights = pairs.T
        if (highest := int(pairs.max(initial=0))) >= _DENSE_IDS:
            return cls(PerfectTable.of_pairs(lefts, rights, np.ones(len(pairs), np.uint64)))
        grid = np.zeros((highest + 2, highest + 2), np.uint8)
        grid[lefts, rights] = 1
        return cls(grid)

    def runs(self, symbols: Array, offsets: Array) -> tuple[Array, Array]:
        """The starts and ends of the longest stretches of words whose pairs are all in the set."""
        own = symbols[offsets[0] : offsets[-1]]
        joined = np.zeros(len(own) + 64 + 2, np.uint8)  # It is read 64 at a time, from 2 further.
        if isinstance(self.members, PerfectTable):
            _join_by_table(own, *self.members, joined)
        else:
            _join_by_grid(own, self.members, joined)
        return _runs(offsets, joined)


def count_fragments(words: Words, hot: PairSet, table: Table) -> Iterator[Words]:
    """Add the runs of hot pairs to `table`, yielding its contents whenever it is full."""
    for part in words.parts(PART):
        starts, ends = hot.runs(part.symbols, part.offsets)
        counts = counts_at(part.offsets, part.counts, starts)
        yield from table.count(part.symbols, starts, ends, counts)


@helper
def pair_key(left: int, right: int) -> np.uint64:
    """Keys sort as (left, right) does."""
    return np.uint64(left) << np.uint64(32) | np.uint64(right)


@helper
def spread(key: np.uint64, shift: int) -> int:
    return int64(key * SPREAD >> np.uint64(shift))


@kernel
def _count_in_grid(symbols: Array, offsets: Array, counts: Array, grid: Array) -> None:
    read, cell, side = pointer(symbols), pointer(grid), len(grid)
    for word in range(len(counts)):
        count = counts[word]
        for at in range(int64(offsets[word]), int64(offsets[word + 1]) - 1):
            cell[read[at] * side + read[at + 1]] += count


@kernel
def _pairs_over(
    symbols: Array,
    offsets: Array,
    counts: Array,
    first: int,
    last: int,
    left: Array,
    shift: int,
    cells: Array,
) -> tuple[Array, Array]:
    """Where a pair starts from `first` to `last`, and its count, if that is more than is `left`.

    Any other pair's count is taken from what is left of its hash's allowance. `cells` is scratch,
    for each pair's place in `left`.
    """
    size = last - first
    starts, weights = np.zeros(size + 1, np.uint32), np.empty(size + 1, np.int64)
    read, start_of, weight_of = pointer_at(symbols, first), pointer(starts), pointer(weights)
    cell_of, left_of, count_of = pointer(cells), pointer(left), pointer(counts)
    for word in range(len(counts)):  # `starts` first holds the word that begins at each place.
        if offsets[word] <= last:
            start_of[max(int64(offsets[word]) - first, 0)] = word
    word = int64(start_of[0])
    for at in range(size):
        cell_of[at] = spread(pair_key(read[at], read[at + 1]), shift)
    for at in range(size):
        begun = int64(start_of[at + 1])
        weight_of[at] = count_of[word] * (begun == 0)
        word = max(word, begun)
    found = 0
    for at in range(size):
        prefetch(left_of, cell_of[at + _AHEAD])
        weight, allowance = weight_of[at], int64(left_of[cell_of[at]])
        over = int64(weight > allowance)
        left_of[cell_of[at]] = allowance - (weight & over - 1)
        start_of[found], weight_of[found] = first + at, weight
        found += over
    return starts[:found], weights[:found]


@kernel
def _join_by_grid(symbols: Array, grid: Array, joined: Array) -> None:
    """Set `joined[i]` to whether symbol i and the one before it are a pair of the grid."""
    read, cell, join, side = pointer(symbols), pointer(grid), pointer(joined), len(grid)
    cells = on_stack(_BATCH)
    for at in range(1, len(symbols), _BATCH):
        rows = min(_BATCH, len(symbols) - at)
        for row in range(rows):  # Apart from the reads of the grid, this becomes vector code.
            cells[row] = min(read[at + row - 1], side - 1) * side + min(read[at + row], side - 1)
        for row in range(rows):
            join[at + row] = cell[int64(cells[row])]


@kernel
def _join_by_table(symbols: Array, pilots: Array, slots: Array, joined: Array) -> None:
    """The same, for the pairs of a `PerfectTable`."""
    read, table, join = pointer(symbols), opened(pilots, slots), pointer(joined)
    keys, found = on_stack(_BATCH), on_stack(_BATCH)
    for at in range(1, len(symbols), _BATCH):
        rows = min(_BATCH, len(symbols) - at)
        for row in range(rows):
            keys[row] = key_of(read[at + row - 1], read[at + row])
        find_all(table, keys, rows, found)
        for row in range(rows):
            join[at + row] = found[row]


@kernel
def _runs(offsets: Array, joined: Array) -> tuple[Array, Array]:
    """`joined[i]` says whether the i-th symbol from `offsets[0]` on goes with the one before it."""
    first, size, join = int64(offsets[0]), int64(offsets[-1]) - offsets[0], pointer(joined)
    for offset in offsets:
        join[offset - first] = 0
    starts, ends = np.empty(size // 2 + 1, np.uint32), np.empty(size // 2 + 1, np.uint32)
    start_of, end_of = pointer(starts), pointer(ends)
    started = ended = 0
    for chunk in range(0, size, 64):
        before, after = match64(join, chunk, 1, 1), match64(join, chunk + 1, 1, 1)
        opening, closing = after & ~before, before & ~after
        while opening:
            start_of[started] = first + chunk + lowest_bit(opening)
            opening &= opening - np.uint64(1)
            started += 1
        while closing:
            end_of[ended] = first + chunk + lowest_bit(closing) + 1
            closing &= closing - np.uint64(1)
            ended += 1
    return starts[:started], ends[:ended]
