"""The pieces of a vocabulary, spelled backwards, as a trie that is walked without a branch.

A node stands for the last few symbols of some piece, and is known by their 64-bit hash. The nodes
are held in the two arrays of a `PerfectTable`.
"""

from typing import NamedTuple

import numpy as np

from bpe_spark.kernels.jit import Array, helper, int64, kernel, mix
from bpe_spark.kernels.perfect import PerfectTable, below, slot_of
from bpe_spark.kernels.words import Words

ROOT = np.uint64(0x243F6A8885A308D3)
_ODD = np.uint64(0x9E3779B97F4A7C15)


class SuffixTrie(NamedTuple):
    pilots: Array
    slots: Array
    """Rows of a key and a value: twice the id of its piece, or 0, plus 1 if it has children."""
    width: int
    """The most pieces that end at one place in a text."""
    longest: int

    @classmethod
    def of(cls, pieces: Words) -> "SuffixTrie":
        """Piece i of the alphabet must be the symbol i. These need no node, so 0 can be no id."""
        keys = _suffix_keys(pieces.symbols, pieces.offsets)
        pilots, slots = PerfectTable.of(keys, np.zeros(len(keys), np.uint64))
        _mark(pieces.symbols, pieces.offsets, pilots, slots)
        lengths = np.flatnonzero(np.bincount(pieces.lengths))
        return cls(pilots, slots, len(lengths), int(lengths[-1]))


@helper
def child(key: np.uint64, symbol: int) -> np.uint64:
    """The key of the node that has `symbol` in front of the symbols of `key`."""
    return mix(key ^ np.uint64(symbol), _ODD) | np.uint64(1)


@kernel
def _suffix_keys(symbols: Array, offsets: Array) -> Array:
    """The key of each suffix of two or more symbols of each piece."""
    keys, found = np.empty(len(symbols), np.uint64), 0
    for piece in range(len(offsets) - 1):
        last = int64(offsets[piece + 1]) - 1
        key = child(ROOT, symbols[last])
        for at in range(last - 1, int64(offsets[piece]) - 1, -1):
            key = keys[found] = child(key, symbols[at])
            found += 1
    return keys[:found]


@kernel
def _mark(symbols: Array, offsets: Array, pilots: Array, slots: Array) -> None:
    """Fill in the values of `slots`."""
    for piece in range(len(offsets) - 1):
        first, last = int64(offsets[piece]), int64(offsets[piece + 1]) - 1
        key = child(ROOT, symbols[last])
        for at in range(last - 1, first - 1, -1):
            key = child(key, symbols[at])
            slot = slot_of(key, pilots[below(key, len(pilots))], len(slots))
            slots[slot, 1] |= np.uint64(2 * piece if at == first else 1)
