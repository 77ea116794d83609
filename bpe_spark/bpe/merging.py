"""Apply merges to a table of words: cut where none crosses, and merge each distinct run once."""

from functools import partial
from typing import NamedTuple

import numpy as np

from bpe_spark.bpe.pairs import PART, PairSet, id_type
from bpe_spark.bpe.ranks import merged, rank_table
from bpe_spark.kernels.jit import (
    Array,
    copy_by_strides,
    int64,
    kernel,
    pointer,
    prefetch,
)
from bpe_spark.kernels.memo import Memo
from bpe_spark.kernels.perfect import PerfectTable
from bpe_spark.kernels.words import Words, concatenate, copy_span

_STRIDE = 16  # Ids copied at a time, needed or not, to save a branch on the length.


class Merges(NamedTuple):
    """Merges in a form that is quick to apply and small to broadcast."""

    ranks: PerfectTable
    crossable: PairSet
    """The pairs of earlier tokens that some merge may join."""
    tokens_before: int
    tokens_after: int

    @classmethod
    def following(cls, tokens: int, pairs: Array) -> "Merges":
        """Merges of `pairs` that take the ids after the first `tokens`."""
        pairs, after = pairs.astype(np.int64).reshape(-1, 2), tokens + len(pairs)
        firsts, lasts = np.arange(after), np.arange(after)
        _inherit_edges(pairs, tokens, firsts, lasts)
        crossable = PairSet.of(np.column_stack([lasts[pairs[:, 0]], firsts[pairs[:, 1]]]))
        ranks = rank_table(np.column_stack([pairs, np.arange(tokens, after)]))
        return cls(ranks, crossable, tokens, after)


class Merger:
    """Applies `merges`, remembering in about `memory` bytes what each run of symbols became."""

    def __init__(self, merges: Merges, memory: int, most_runs: int = 1 << 31) -> None:
        self._crossable, self.dtype = merges.crossable, id_type(merges.tokens_after)
        segment, symbol_type = partial(_merge_runs, merges.ranks), id_type(merges.tokens_before)
        self._memo = Memo(segment, symbol_type, self.dtype, memory, most_runs)

    def apply(self, words: Words) -> Words:
        parts = [self._apply_to_part(*part) for part in words.parts(PART)]
        return concatenate(parts) if parts else Words.of({}, self.dtype)

    def _apply_to_part(self, symbols: Array, offsets: Array, counts: Array) -> Words:
        starts, ends = self._crossable.runs(symbols, offsets)
        results, places = self._memo.look_up(symbols, starts, ends)
        padded, out = np.empty((2, len(symbols) + _STRIDE), self.dtype)
        padded[: len(symbols)] = symbols
        shrunk = np.zeros(len(starts) + 1, np.int64)
        _write(padded, starts, ends, places, results, shrunk, out)
        offsets = _moved(offsets, starts, shrunk)
        return Words(out[: offsets[-1]], offsets, counts)


def _merge_runs(
    ranks: PerfectTable, symbols: Array, starts: Array, ends: Array
) -> tuple[Array, Array]:
    ids, offsets = np.empty(len(symbols), np.uint32), np.zeros(len(starts) + 1, np.uint32)
    _gather(symbols, starts, ends, ids, offsets)
    return merged(ids, offsets, ranks)


@kernel
def _inherit_edges(pairs: Array, tokens: int, firsts: Array, lasts: Array) -> None:
    """Give each new token the first and the last of the earlier tokens that it is made of."""
    for rank in range(len(pairs)):
        firsts[tokens + rank], lasts[tokens + rank] = firsts[pairs[rank, 0]], lasts[pairs[rank, 1]]


@kernel
def _gather(symbols: Array, starts: Array, ends: Array, out: Array, offsets: Array) -> None:
    """Write the runs end to end."""
    read, write, to = pointer(symbols), pointer(out), 0
    for run in range(len(starts)):
        offsets[run + 1] = to = copy_span(read, int64(starts[run]), int64(ends[run]), write, to)


@kernel
def _write(
    padded: Array,
    starts: Array,
    ends: Array,
    places: Array,
    results: Array,
    shrunk: Array,
    out: Array,
) -> None:
    """Write each run's result, and the symbols between runs, which have a stride of padding.

    `shrunk` gets the number of symbols saved before each run.
    """
    read, cached, write, saved = pointer(padded), pointer(results), pointer(out), pointer(shrunk)
    start_of, end_of, place_of = pointer(starts), pointer(ends), pointer(places)
    at = to = 0
    for run in range(len(starts)):
        prefetch(cached, place_of[min(run + 16, len(starts) - 1)] >> 32)
        copy_by_strides(read, at, write, to, start_of[run] - at, _STRIDE)
        to += start_of[run] - at
        offset, size = place_of[run] >> 32, place_of[run] & 0xFFFFFFFF
        copy_by_strides(cached, offset, write, to, size, _STRIDE)
        at, to = int64(end_of[run]), to + size
        saved[run + 1] = at - to
    copy_by_strides(read, at, write, to, len(padded) - _STRIDE - at, _STRIDE)


@kernel
def _moved(offsets: Array, starts: Array, shrunk: Array) -> Array:
    """Where the words' `offsets` fall among the ids."""
    moved = np.empty(len(offsets), np.uint32)
    offset, start_of, saved = pointer(offsets), pointer(starts), pointer(shrunk)
    write, word, run = pointer(moved), 0, 0
    while word < len(offsets):
        write[word] = offset[word] - saved[run]
        passed = run < len(starts) and start_of[run] < offset[word]
        run += passed
        word += 1 - passed
    return moved
