"""A table that is filled once and then read without a branch: a perfect hash.

A key's high bits choose its bucket. Each bucket has a pilot, picked so that it sends every key of
the bucket to a slot of its own. So a look-up reads one small array and then one slot.
"""

from typing import NamedTuple

import numpy as np

from bpe_spark.kernels.jit import Array, Pointer, helper, int64, kernel, pointer

_ODD = np.uint64(0x9E3779B97F4A7C15)
_PILOT_SPREAD = np.uint64(0x243F6A8885A308D3)
_HALF = np.uint64(32)

Opened = tuple[Pointer, int, Pointer, int]
"""A table as a hot loop reads it: see `opened`."""


class PerfectTable(NamedTuple):
    """From uint64 keys, whose high bits must be well mixed, to uint64 values."""

    pilots: Array
    slots: Array
    """Rows of a key and its value. Both are 0 in an empty slot."""

    @classmethod
    def of(cls, keys: Array, values: Array) -> "PerfectTable":
        """Of two equal keys the later counts."""
        rising = np.sort(keys)
        distinct = np.append(rising[:1], rising[1:][rising[1:] != rising[:-1]])
        room = len(distinct)
        while True:
            pilots = np.zeros(room // 2 + 1, np.uint16)
            taken = np.zeros(room * 5 // 4 + 64, np.uint8)
            if _choose_pilots(distinct, np.zeros(len(pilots) + 1, np.int64), taken, pilots):
                break
            room *= 2  # Pairs of evenly spaced ids may crowd into a few buckets.
        slots = np.zeros((len(taken), 2), np.uint64)
        _fill(keys, values, pilots, slots)
        return cls(pilots, slots)

    @classmethod
    def of_pairs(cls, lefts: Array, rights: Array, values: Array) -> "PerfectTable":
        """A table for `find_pair`. The key is a one-to-one function of the pair."""
        pairs = lefts.astype(np.uint64) << _HALF | rights.astype(np.uint64)
        return cls.of(pairs * _ODD, values.astype(np.uint64))


@helper
def opened(pilots: Array, slots: Array) -> Opened:
    return pointer(pilots), len(pilots), pointer(slots), len(slots)


@helper
def find_pair(table: Opened, left: int, right: int) -> int:
    """The value of a pair of uint32, or 0."""
    pilots, buckets, cells, slots = table
    key = key_of(left, right)
    cell = 2 * slot_of(key, pilots[below(key, buckets)], slots)
    return int64(cells[cell + 1]) & -int64(cells[cell] == key)


@helper
def key_of(left: int, right: int) -> np.uint64:
    return (np.uint64(left) << _HALF | np.uint64(right)) * _ODD


@helper
def find_all(table: Opened, keys: Pointer, count: int, values: Pointer) -> None:
    """Write the value, or 0, of each of `count` keys. The keys are overwritten.

    Apart, the loops that compute become vector code with no branch, and those that read are so
    short that many of their reads wait on memory at once.
    """
    pilots, buckets, cells, slots = table
    for row in range(count):
        values[row] = below(keys[row], buckets)
    for row in range(count):
        values[row] = pilots[int64(values[row])]
    for row in range(count):
        values[row] = 2 * slot_of(keys[row], values[row], slots)
    for row in range(count):
        cell = int64(values[row])
        keys[row], values[row] = keys[row] ^ cells[cell], cells[cell + 1]
    for row in range(count):
        values[row] = int64(values[row]) & -int64(keys[row] == 0)


@helper
def below(digest: np.uint64, limit: int) -> int:
    """The high half of `digest`, scaled to under `limit`."""
    return int64((digest >> _HALF) * np.uint64(limit) >> _HALF)


@helper
def slot_of(key: np.uint64, pilot: int, slots: int) -> int:
    return below((key ^ np.uint64(pilot) * _PILOT_SPREAD) * _ODD, slots)


@kernel
def _choose_pilots(keys: Array, starts: Array, taken: Array, pilots: Array) -> bool:
    """For the rising `keys`. False if no pilot fits a bucket. `starts` and `taken` are zeros.

    The fullest buckets choose first.
    """
    for key in keys:
        starts[below(key, len(pilots)) + 1] += 1
    fullest = 0
    for bucket in range(len(pilots)):
        fullest = max(fullest, starts[bucket + 1])
        starts[bucket + 1] += starts[bucket]
    for size in range(fullest, 0, -1):
        for bucket in range(len(pilots)):
            first = starts[bucket]
            if starts[bucket + 1] - first == size:
                pilot = _claim(pointer(keys), first, size, pointer(taken), len(taken))
                if pilot < 0:
                    return False
                pilots[bucket] = pilot
    return True


@helper
def _claim(keys: Pointer, first: int, size: int, taken: Pointer, slots: int) -> int:
    """The least pilot that sends `size` keys to free slots, or -1. Those are then `taken`."""
    for pilot in range(1 << 16):
        placed = 0
        while placed < size and not taken[slot_of(keys[first + placed], pilot, slots)]:
            taken[slot_of(keys[first + placed], pilot, slots)] = 1
            placed += 1
        if placed == size:
            return pilot
        for index in range(placed):
            taken[slot_of(keys[first + index], pilot, slots)] = 0
    return -1


@kernel
def _fill(keys: Array, values: Array, pilots: Array, slots: Array) -> None:
    for row in range(len(keys)):
        slot = slot_of(keys[row], pilots[below(keys[row], len(pilots))], len(slots))
        slots[slot, 0], slots[slot, 1] = keys[row], values[row]
