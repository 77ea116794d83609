"""The pieces of a vocabulary, spelled backwards, as a trie that is walked without a branch.

A node stands for the last few symbols of some piece, and is known by their 64-bit hash. The nodes
are held in a perfect hash table: a key's bucket has a pilot, which leads to the key's one slot.
"""

from typing import NamedTuple

import numpy as np

from bpe_spark.kernels.jit import Array, Pointer, helper, int64, kernel, mix, pointer
from bpe_spark.kernels.words import Words

ROOT = np.uint64(0x243F6A8885A308D3)
_ODD = np.uint64(0x9E3779B97F4A7C15)
_HALF = np.uint64(32)


class Trie(NamedTuple):
    pilots: Array
    slots: Array
    """Rows of a key and a value: twice the id of its piece, or 0, plus 1 if it has children."""
    width: int
    """The most pieces that end at one place in a text."""
    longest: int

    @classmethod
    def of(cls, pieces: Words) -> "Trie":
        """Piece i of the alphabet must be the symbol i. These need no node, so 0 can be no id."""
        keys = _suffix_keys(pieces.symbols, pieces.offsets)
        keys.sort()
        pilots, slots = _placed(keys[np.diff(keys, prepend=np.uint64(0)) > 0])
        _mark(pieces.symbols, pieces.offsets, pilots, slots)
        lengths = np.flatnonzero(np.bincount(pieces.lengths))
        return cls(pilots, slots, len(lengths), int(lengths[-1]))


@helper
def child(key: np.uint64, symbol: int) -> np.uint64:
    """The key of the node that has `symbol` in front of the symbols of `key`."""
    return mix(key ^ np.uint64(symbol), _ODD) | np.uint64(1)


@helper
def below(digest: np.uint64, limit: int) -> int:
    """The high half of `digest`, scaled to under `limit`."""
    return int64((digest >> _HALF) * np.uint64(limit) >> _HALF)


@helper
def slot_of(key: np.uint64, pilot: int, slots: int) -> int:
    return below((key ^ np.uint64(pilot) * ROOT) * _ODD, slots)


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
def _placed(keys: Array) -> tuple[Array, Array]:
    """Pilots, and slots that hold the rising `keys`. The fullest buckets choose first."""
    pilots = np.zeros(len(keys) // 2 + 1, np.uint16)
    slots = np.zeros((len(keys) * 5 // 4 + 64, 2), np.uint64)
    taken, starts = np.zeros(len(slots), np.uint8), np.zeros(len(pilots) + 1, np.int32)
    for key in keys:
        starts[below(key, len(pilots)) + 1] += 1
    fullest = 0
    for bucket in range(len(pilots)):
        fullest = max(fullest, starts[bucket + 1])
        starts[bucket + 1] += starts[bucket]
    for size in range(fullest, 0, -1):
        for bucket in range(len(pilots)):
            if starts[bucket + 1] - starts[bucket] == size:
                own = pointer(keys[starts[bucket] :])
                pilots[bucket] = pilot = _claim(own, size, pointer(taken), len(taken))
                for index in range(size):
                    slots[slot_of(own[index], pilot, len(slots)), 0] = own[index]
    return pilots, slots


@helper
def _claim(keys: Pointer, size: int, taken: Pointer, slots: int) -> int:
    """The first pilot that sends each of `size` keys to a free slot. Those are then `taken`."""
    for pilot in range(1 << 16):
        placed = 0
        while placed < size and not taken[slot_of(keys[placed], pilot, slots)]:
            taken[slot_of(keys[placed], pilot, slots)] = 1
            placed += 1
        if placed == size:
            return pilot
        for index in range(placed):
            taken[slot_of(keys[index], pilot, slots)] = 0
    raise AssertionError("no pilot fits a bucket")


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
