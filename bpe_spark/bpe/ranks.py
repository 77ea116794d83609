"""The one way to apply merges: the best pair of a word first, and of equals the leftmost.

Each merge of a word waits for the one before it, and on memory, and no branch in it can be
predicted. So a block of words advance together, a merge each at a time, in loops with no branches.
"""

import heapq

import numpy as np

from bpe_spark.kernels.jit import (
    Array,
    Pointer,
    greatest32,
    helper,
    int64,
    kernel,
    on_stack,
    pointer,
)
from bpe_spark.kernels.perfect import Opened, PerfectTable, find_all, find_pair, key_of, opened

LONG_WORD = 1024
"""Beyond this many symbols, a heap finds the best pair more quickly than a scan does."""
_BLOCK = 4096  # Symbols in step: enough to hide each wait, few enough to stay in the CPU's cache.
_LANES = 32
_GONE = 0xFFFFFFFF  # In place of a token that its left neighbour has taken in.
_LOW_HALF = 0xFFFFFFFF


def rank_table(merges: Array) -> PerfectTable:
    """From each pair to: its priority << 32 | the merged id.

    `merges` has a row of (left, right, merged) for each merge, best first. Priorities fall to 1,
    so 0 is a pair that never merges. Of two equal pairs the later counts.
    """
    lefts, rights, merged = merges.T
    return PerfectTable.of_pairs(lefts, rights, priorities(merges) << 32 | merged)


def priorities(merges: Array) -> Array:
    return np.arange(len(merges), 0, -1)


def merged(ids: Array, offsets: Array, ranks: PerfectTable) -> tuple[Array, Array]:
    """Merge within each word of the uint32 `ids`. Both arrays are reused for the result."""
    if _merge_short(ids, offsets, *ranks, np.empty((7, _BLOCK + 2 * _LANES), np.uint32)):
        for word in np.flatnonzero(np.diff(offsets) > LONG_WORD):
            symbols = ids[offsets[word] : offsets[word + 1]]
            _merge_long(symbols, *ranks, np.ones(len(symbols), np.int32))
    return ids[: _close_gaps(ids, offsets)], offsets


@helper
def _best_place(priority: Pointer, start: int, end: int) -> tuple[int, int]:
    """The highest priority from `start` to `end`, and the first place that has it."""
    key = greatest32(priority, start, end - start)
    best, place, window = key >> 5, start + (~key & 31), start + _LANES
    while window < end:
        key = greatest32(priority, window, end - window)
        place += (window + (~key & 31) - place) & -int64(key >> 5 > best)
        best, window = max(best, key >> 5), window + _LANES
    return best, place


@kernel
def _merge_short(ids: Array, offsets: Array, pilots: Array, slots: Array, scratch: Array) -> bool:
    """Merge the words of up to `LONG_WORD` symbols. Returns whether there are longer ones.

    A token stays at the place of its first symbol. For each place in a block, `scratch` has the
    priority and the result of the merge with the next token, and the token's width, which is also
    at its last place. Its other rows list the unfinished words, and the pairs that are new.
    """
    ranks, offset = opened(pilots, slots), pointer(offsets)
    priority, result, width = pointer(scratch[0]), pointer(scratch[1]), pointer(scratch[2])
    start_of, end_of, place_of = pointer(scratch[3]), pointer(scratch[4]), pointer(scratch[5])
    new_pairs, word, words, any_long = pointer(scratch[6]), 0, len(offsets) - 1, False
    keys, found = on_stack(_BLOCK), on_stack(_BLOCK)
    while word < words:
        first, active = int64(offset[word]), 0
        if offset[word + 1] - first > LONG_WORD:
            word, any_long = word + 1, True
            continue
        while word < words and offset[word + 1] - first <= _BLOCK:
            start, end = offset[word] - first, offset[word + 1] - first
            if end - start > LONG_WORD:
                break
            start_of[active], end_of[active] = start, end
            active, word = active + (end - start > 1), word + 1
        token, size = pointer(ids[first:]), offset[word] - first
        for at in range(size):
            width[at] = 1
        for at in range(size - 1):
            keys[at] = key_of(token[at], token[at + 1])
        find_all(ranks, keys, size - 1, found)
        for at in range(size - 1):
            priority[at], result[at] = int64(found[at]) >> 32, int64(found[at]) & _LOW_HALF
        for index in range(active):
            priority[int64(end_of[index]) - 1] = 0
        while active:
            searched, active, pairs = active, 0, 0
            for index in range(searched):
                start, end = int64(start_of[index]), int64(end_of[index])
                best, at = _best_place(priority, start, end)
                start_of[active], end_of[active], place_of[active] = start, end, at
                active += best != 0
            for index in range(active):
                at = int64(place_of[index])
                gone = at + width[at]
                after = gone + width[gone]
                new_pairs[pairs] = at - width[max(at - 1, 0)]
                pairs += at > start_of[index]
                new_pairs[pairs] = at
                pairs += after < end_of[index]
                token[at], token[gone] = result[at], _GONE
                width[at] = width[after - 1] = after - at
                priority[at] = priority[gone] = 0
            for index in range(pairs):
                at = int64(new_pairs[index])
                keys[index] = key_of(token[at], token[at + width[at]])
            find_all(ranks, keys, pairs, found)
            for index in range(pairs):
                at, merge = int64(new_pairs[index]), int64(found[index])
                priority[at], result[at] = merge >> 32, merge & _LOW_HALF
    return any_long


@helper
def _entry(ranks: Opened, token: Pointer, left: int, right: int) -> int:
    """The least entry is the best merge. One that is not negative is no merge."""
    return left - (find_pair(ranks, token[left], token[right]) & ~_LOW_HALF)


@helper
def _push(heap: list[int], entry: int) -> None:
    if entry < 0:
        heapq.heappush(heap, entry)


@kernel
def _merge_long(ids: Array, pilots: Array, slots: Array, widths: Array) -> None:
    """Merge one word, with a heap of its pairs. `widths` are as in `_merge_short`, and all 1."""
    ranks, token, width, size = opened(pilots, slots), pointer(ids), pointer(widths), len(ids)
    heap = [int64(0)]
    for at in range(size - 1):
        _push(heap, _entry(ranks, token, at, at + 1))
    while heap[0] < 0:
        entry = heapq.heappop(heap)
        at = entry & _LOW_HALF
        gone = at + width[at]
        if token[at] == _GONE or gone == size or entry != _entry(ranks, token, at, gone):
            continue  # An earlier merge has changed this pair.
        after = gone + width[gone]
        token[at], token[gone] = find_pair(ranks, token[at], token[gone]) & _LOW_HALF, _GONE
        width[at] = width[after - 1] = after - at
        if at:
            _push(heap, _entry(ranks, token, at - width[at - 1], at))
        if after < size:
            _push(heap, _entry(ranks, token, at, after))


@kernel
def _close_gaps(ids: Array, offsets: Array) -> int:
    token, offset, at, kept = pointer(ids), pointer(offsets), 0, 0
    for word in range(1, len(offsets)):
        while at < offset[word]:
            token[kept] = id_ = token[at]
            at, kept = at + 1, kept + (id_ != _GONE)
        offset[word] = kept
    return kept
