"""A binary heap of pairs in an array of `ENTRY`: the highest count first, then the lowest key."""

import numpy as np

from bpe_spark.kernels.jit import Pointer, helper, int64

ENTRY = np.dtype([("count", np.int64), ("key", np.uint64), ("pair", np.int64)], align=True)


@helper
def outranks(count: int, key: np.uint64, other_count: int, other_key: np.uint64) -> np.bool_:
    return (count > other_count) | ((count == other_count) & (key < other_key))


@helper
def push(heap: Pointer, first: int, size: int, count: int, key: np.uint64, pair: int) -> None:
    """Add an entry to the `size` that start at `heap[first]`."""
    at = size
    while at:
        parent = heap[first + (at - 1 >> 1)]
        if not outranks(count, key, parent.count, parent.key):
            break
        heap[first + at] = parent
        at = at - 1 >> 1
    heap[first + at].count, heap[first + at].key, heap[first + at].pair = count, key, pair


@helper
def pop(heap: Pointer, first: int, size: int) -> None:
    """Remove `heap[first]`, the best of the `size` entries that start there."""
    last, at = heap[first + size - 1], 0
    while 2 * at + 2 < size:
        child = 2 * at + 1
        left, right = heap[first + child], heap[first + child + 1]
        child += int64(outranks(right.count, right.key, left.count, left.key))
        if not outranks(heap[first + child].count, heap[first + child].key, last.count, last.key):
            break
        heap[first + at] = heap[first + child]
        at = child
    heap[first + at] = last
