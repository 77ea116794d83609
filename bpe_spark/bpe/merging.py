"""Apply merges to a table of words: cut where none crosses, and merge each distinct run once."""

from functools import partial
from typing import NamedTuple

import numpy as np

from bpe_spark.bpe.pairs import PART, PairSet, id_type
from bpe_spark.bpe.ranks import merged, rank_table
from bpe_spark.kernels.jit import (
    Array,
    Pointer,
    copy_stride,
    helper,
    int64,
    kernel,
    pointer,
    prefetch,
)
from bpe_spark.kernels.memo import Memo
from bpe_spark.kernels.perfect import PerfectTable
from bpe_spark.kernels.words import Words, concatenate

MAX_TOKENS = 1 << 26
"""Ids, and the number of merges, are under this."""
DROPPED = 0xFFFFFFFF
"""The id of an input symbol that is left out, so that its neighbours meet."""
_STRIDE = 16  # Ids copied at a time, needed or not, to save a branch on the length.


class Merges(NamedTuple):
    """Merges in a form that is quick to apply and small to broadcast."""

    ids: Array
    """The token id that each input symbol stands for."""
    ranks: PerfectTable
    crossable: PairSet
    """The pairs of input symbols that some merge may join."""
    tokens: int

    @classmethod
    def of(cls, merges: Array, ids: Array) -> "Merges":
        """`merges` has a row of (left, right, merged) for each merge, best first."""
        merges, ids = merges.astype(np.int64).reshape(-1, 3), ids.astype(np.uint32)
        firsts, lasts = _edge_symbols(merges, ids)
        joins = np.column_stack([lasts[merges[:, 0]], firsts[merges[:, 1]]])
        crossable = PairSet.of(joins[(joins[:, 0] | joins[:, 1]) >= 0])
        return cls(ids, rank_table(merges), crossable, len(firsts))

    @classmethod
    def following(cls, tokens: int, pairs: Array) -> "Merges":
        """Merges of `pairs` that take the ids after the first `tokens`."""
        new_ids = np.arange(tokens, tokens + len(pairs))
        return cls.of(np.column_stack([pairs, new_ids]), np.arange(tokens))


def _edge_symbols(merges: Array, ids: Array) -> Array:
    """Two rows: the first and the last input symbol of each token, or -1 if none leads to it."""
    kept = np.flatnonzero(ids != DROPPED)
    tokens = int(max(merges.max(initial=0), ids[kept].max(initial=0))) + 1
    edges = np.full((2, tokens), -1, np.int32)
    edges[:, ids[kept]] = kept
    _inherit_edges(merges, edges[0], edges[1])
    return edges


class Merger:
    """Applies `merges`, remembering in about `memory` bytes what each run of symbols became."""

    def __init__(self, merges: Merges, memory: int, most_runs: int = 1 << 31) -> None:
        self._merges, self.dtype = merges, id_type(merges.tokens)
        self._drops = bool((merges.ids == DROPPED).any())
        segment, symbol_type = partial(_merge_runs, merges), id_type(len(merges.ids))
        self._memo = Memo(segment, symbol_type, self.dtype, memory, most_runs)

    def apply(self, words: Words) -> Words:
        parts = [self._apply_to_part(*part) for part in words.parts(PART)]
        return concatenate(parts) if parts else Words.of({}, self.dtype)

    def _apply_to_part(self, symbols: Array, offsets: Array, counts: Array) -> Words:
        if self._drops:  # Any two symbols may then come to be neighbours.
            starts, ends = offsets[:-1], offsets[1:]
        else:
            starts, ends = self._merges.crossable.runs(symbols, offsets)
        results, places = self._memo.look_up(symbols, starts, ends)
        plain, out = np.empty((2, len(symbols) + _STRIDE), self.dtype)
        shrunk = np.zeros(len(starts) + 1, np.int64)
        _write(symbols, starts, ends, places, self._merges.ids, results, plain, shrunk, out)
        offsets = _moved(offsets, starts, shrunk)
        return Words(out[: offsets[-1]], offsets, counts)


def _merge_runs(merges: Merges, symbols: Array, starts: Array, ends: Array) -> tuple[Array, Array]:
    ids, offsets = np.empty(len(symbols) + 1, np.uint32), np.zeros(len(starts) + 1, np.uint32)
    _gather(symbols, starts, ends, merges.ids, ids, offsets)
    return merged(ids, offsets, merges.ranks)


@kernel
def _inherit_edges(merges: Array, firsts: Array, lasts: Array) -> None:
    growing = True
    while growing:  # A vocabulary converted from ranks may use a token before its merge.
        growing = False
        for rank in range(len(merges)):
            left, right, made = merges[rank, 0], merges[rank, 1], merges[rank, 2]
            if firsts[made] < 0 and firsts[left] >= 0 and firsts[right] >= 0:
                firsts[made], lasts[made] = firsts[left], lasts[right]
                growing = True


@kernel
def _gather(
    symbols: Array, starts: Array, ends: Array, ids: Array, out: Array, offsets: Array
) -> None:
    """Write the ids of the runs' symbols end to end."""
    read, id_of, write, to = pointer(symbols), pointer(ids), pointer(out), 0
    for run in range(len(starts)):
        for at in range(int64(starts[run]), int64(ends[run])):
            write[to] = id_ = id_of[read[at]]
            to += id_ != DROPPED
        offsets[run + 1] = to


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
    places: Array,
    ids: Array,
    results: Array,
    plain: Array,
    shrunk: Array,
    out: Array,
) -> None:
    """Write each run's result, and the ids of the symbols between runs. `plain` is scratch.

    `shrunk` gets the number of symbols saved before each run.
    """
    read, id_of, cached, write = pointer(symbols), pointer(ids), pointer(results), pointer(out)
    start_of, end_of, place_of = pointer(starts), pointer(ends), pointer(places)
    unmerged, saved = pointer(plain), pointer(shrunk)
    for at in range(len(symbols)):
        unmerged[at] = id_of[read[at]]
    at = to = 0
    for run in range(len(starts)):
        prefetch(cached, place_of[min(run + 16, len(starts) - 1)] >> 32)
        _copy_ids(unmerged, at, write, to, start_of[run] - at)
        to += start_of[run] - at
        offset, size = place_of[run] >> 32, place_of[run] & 0xFFFFFFFF
        _copy_ids(cached, offset, write, to, size)
        at, to = int64(end_of[run]), to + size
        saved[run + 1] = at - to
    _copy_ids(unmerged, at, write, to, len(symbols) - at)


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
