"""A small sieve in front of the hash table.

Most occurrences are of a few short keys, and the sieve counts those at half the table's cost. Each
of its cells belongs to the first short key that hashes to it.
"""

import numpy as np

from bpe_spark.kernels.jit import Array, int64, kernel, load64, lowest_bit, on_stack, pointer

_BITS = 14
SIEVE_CELLS = 1 << _BITS
_LONG = np.uint64(0xFF << 56)
_ODD = np.uint64(0x9E3779B97F4A7C15)
_ONE = np.uint64(1)


@kernel
def sift(
    sieve: Array, data: Array, width: int, starts: Array, ends: Array, counts: Array
) -> tuple[Array, Array, Array]:
    """Count the keys that have a cell, and return the others. A cell is a key and its count.

    A key is up to 7 bytes, with its length in the top byte. Whether it has a cell cannot be
    predicted, so 64 keys at a time are tried without a branch, and leave a bit each.
    """
    left = np.empty_like(starts), np.empty_like(ends), np.empty_like(counts)
    cell, text, keys = pointer(sieve), pointer(data), on_stack(128)
    start_of, end_of, count_of = pointer(starts), pointer(ends), pointer(counts)
    left_start, left_end, left_count = pointer(left[0]), pointer(left[1]), pointer(left[2])
    kept = 0
    for row in range(128):
        keys[row] = _LONG if row < 64 else 0
    for first in range(0, len(starts), 64):
        rows = min(64, len(starts) - first)
        missed = np.uint64(2**64 - 1) >> np.uint64(64 - rows)
        if rows == 64 and int64(start_of[first + 63]) * width + 8 <= len(data):
            for row in range(64):
                keys[row] = load64(text, int64(start_of[first + row]) * width)
            for row in range(64):  # With no look-ups left in it, this loop runs on vectors.
                size = np.uint64((int64(end_of[first + row]) - start_of[first + row]) * width)
                kept_bits = (_ONE << (size << np.uint64(3) & np.uint64(63))) - _ONE
                short = keys[row] & kept_bits | size + _ONE << np.uint64(56)
                keys[row] = key = short if size < 8 else _LONG
                keys[row + 64] = key * _ODD >> np.uint64(64 - _BITS) << _ONE
            for row in range(63, -1, -1):
                home = int64(keys[row + 64])
                other = np.uint64(cell[home] != keys[row])
                count = count_of[first + row] if len(counts) else 1
                cell[home + 1] += np.uint64(count) & other - np.uint64(1)
                missed = missed + missed + other
        while missed:
            row = lowest_bit(missed)
            missed &= missed - np.uint64(1)
            left_start[kept], left_end[kept] = start_of[first + row], end_of[first + row]
            if len(counts):
                left_count[kept] = count_of[first + row]
            kept += 1
            home = int64(keys[row + 64])
            if not cell[home] and keys[row] != _LONG:
                cell[home] = keys[row]
    return left[0][:kept], left[1][:kept], left[2][:kept]
