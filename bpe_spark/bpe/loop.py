"""The merge loop: ordinary BPE on a table of fragments, on the driver.

Each symbol has a cell. A token that covers several cells has its id in the first and the last,
and the last also names the pair that the token begins. Every occurrence of a new pair appears
during the one merge that makes its newer token, so a pair's list of positions is written once and
never grows, and no pair is ever looked up by its ids.
"""

import heapq
from typing import NamedTuple

import numpy as np

from bpe_spark.bpe.pairs import pair_key
from bpe_spark.bpe.vocabulary import Vocabulary
from bpe_spark.kernels.jit import Array, Pointer, helper, int64, kernel, pointer, prefetch
from bpe_spark.kernels.words import Words

BYTES_PER_SYMBOL = 40
"""The most memory that the loop needs for each symbol that it has room for."""

_CELL = np.dtype([("token", np.uint32), ("pair", np.uint32), ("count", np.int64)], align=True)
_PAIR = np.dtype([("count", np.int64), ("key", np.uint64), ("start", np.int64)], align=True)
_IGNORED, _WORD_END, _FIRST_PAIR = 0, 1, 2  # Pairs that can never win all share the first.
_AHEAD = 12


class Bound(NamedTuple):
    """The rank that a merge must beat. `Bound(n)` admits only counts over n."""

    count: int  # type: ignore[assignment]
    left: int = 0
    right: int = 0


class Outcome(NamedTuple):
    pairs: Array
    counts: Array
    out_of_room: bool


def merge_loop(
    fragments: Words, vocabulary: Vocabulary, wanted: int, bound: Bound, room: int
) -> Outcome:
    """Pick up to `wanted` merges, while they beat `bound`, in memory for `room` symbols.

    It stops early, with every merge so far still right, if too many pairs come into being.
    """
    size, tokens = fragments.size, len(vocabulary)
    wanted = min(wanted, size)
    cells = np.empty(size + 1, _CELL)
    positions = np.empty(3 * size, np.uint32)
    by_token = positions[size:]  # Read before the lists of positions grow into it.
    token_ends = _fill(*fragments.part(0, fragments.rows), tokens, cells, by_token)
    # Columns: cells covered, bytes, the hash of the bytes, the hash's multiplier for that length.
    facts = np.ones((tokens + wanted, 4), np.uint64)
    facts[:tokens, 1:] = vocabulary.spellings
    pairs = np.empty(min(3 * size, max(room // 6, 1 << 18)) + _FIRST_PAIR + 2, _PAIR)
    merges = np.empty((wanted, 3), np.int64)
    made, out_of_room = _merge(
        cells,
        by_token,
        token_ends,
        pairs,
        positions,
        np.empty((size + 2, 2), np.uint32),
        np.zeros((2 * len(facts), 4), np.int64),
        facts,
        vocabulary.taken,
        np.array([*bound, vocabulary.max_length]),
        merges,
    )
    return Outcome(merges[:made, :2], merges[:made, 2], out_of_room)


@kernel
def _fill(
    symbols: Array, offsets: Array, counts: Array, tokens: int, cell: Array, positions: Array
) -> Array:
    """Set up cells from 1 on. List those that begin a pair, by token; return the lists' ends."""
    ends = np.zeros(tokens + 1, np.int64)
    cell[0].pair = _WORD_END
    for word in range(len(counts)):
        start, end = int64(offsets[word]), int64(offsets[word + 1])
        for at in range(start, end):
            cell[at + 1].token, cell[at + 1].count = symbols[at], counts[word]
            cell[at + 1].pair = _IGNORED if at + 1 < end else _WORD_END
            ends[symbols[at] + 1] += at + 1 < end
    for token in range(tokens):
        ends[token + 1] += ends[token]
    for word in range(len(counts)):
        for at in range(int64(offsets[word]), int64(offsets[word + 1]) - 1):
            positions[ends[symbols[at]]] = at + 1
            ends[symbols[at]] += 1
    return ends[:tokens]


@helper
def _note(notes: Pointer, noted: int, tally: Pointer, at: int, side: int, count: int) -> int:
    """Note a new pair at cell `at`. `side` is twice its other token, plus 1 if that is right."""
    notes[2 * noted], notes[2 * noted + 1] = at, side
    tally[4 * side] += count
    tally[4 * side + 1] += 1
    return noted + 1


@helper
def _join(
    cell: Array,
    pair: Array,
    positions: Pointer,
    notes: Pointer,
    tally: Pointer,
    facts: Pointer,
    best: int,
    token: int,
) -> int:
    """Merge the pair `best` into `token` from left to right, and note the pairs that appear."""
    left_width = int64(facts[4 * int64(pair[best].key >> np.uint64(32))])
    right_width = int64(facts[4 * token]) - left_width
    noted, stop = 0, pair[best + 1].start
    for index in range(pair[best].start, stop):
        ahead = int64(positions[min(index + _AHEAD, stop - 1)])
        prefetch(pointer(cell), ahead - left_width)
        prefetch(pointer(cell), ahead + right_width + 1)
        at = int64(positions[index])
        if cell[at].pair != best:
            continue
        before, last, count = at - left_width, at + right_width, cell[at].count
        cell[at].pair = _IGNORED
        cell[before + 1].token = cell[last].token = token
        if cell[before].pair != _WORD_END:
            if cell[before].token == token:  # Withdraw the note of the merge just before.
                noted -= 1
                tally[4 * int64(notes[2 * noted + 1])] -= count
                tally[4 * int64(notes[2 * noted + 1]) + 1] -= 1
            pair[cell[before].pair].count -= count
            noted = _note(notes, noted, tally, before, 2 * int64(cell[before].token), count)
        if cell[last].pair != _WORD_END:
            pair[cell[last].pair].count -= count
            cell[last].pair = _IGNORED
            noted = _note(notes, noted, tally, last, 2 * int64(cell[last + 1].token) + 1, count)
    return noted


@helper
def _register(
    cell: Array,
    pair: Array,
    positions: Pointer,
    notes: Pointer,
    tally: Pointer,
    facts: Pointer,
    limits: Pointer,
    noted: int,
    token: int,
    pairs: int,
    most_pairs: int,
) -> int:
    """Give the noted pairs of `token` ids from `pairs` on, and lists. Returns the next id.

    A row of `tally` is a side's count, its notes still to file, its pair's id, and its cursor.
    """
    for index in range(noted):
        prefetch(pointer(cell), int64(notes[2 * min(index + _AHEAD, noted - 1)]))
        at, side = notes[2 * index], int64(notes[2 * index + 1])
        if tally[4 * side + 1]:  # The first note of this side.
            other, count = side >> 1, tally[4 * side]
            short = int64(facts[4 * token + 1] + facts[4 * other + 1]) <= limits[3]
            tally[4 * side + 2] = _IGNORED
            if count >= limits[0] and short:
                if pairs >= most_pairs:
                    return -1
                key = pair_key(token, other) if side & 1 else pair_key(other, token)
                pair[pairs].count, pair[pairs].key = count, key
                pair[pairs + 1].start = pair[pairs].start + tally[4 * side + 1]
                tally[4 * side + 2], tally[4 * side + 3] = pairs, pair[pairs].start
                pairs += 1
            tally[4 * side] = tally[4 * side + 1] = 0
        cell[at].pair = tally[4 * side + 2]
        if tally[4 * side + 2] != _IGNORED:
            positions[tally[4 * side + 3]] = at
            tally[4 * side + 3] += 1
    return pairs


@kernel
def _merge(
    cell: Array,
    by_token: Array,
    token_ends: Array,
    pair: Array,
    position_array: Array,
    note_array: Array,
    tally_array: Array,
    fact_array: Array,
    taken: Array,
    limit_array: Array,
    merges: Array,
) -> tuple[int, bool]:
    """Fill `merges` with (left, right, count). Returns how many, and whether room ran out.

    Counts only fall, so a heap entry is at least its pair's count, and is corrected when popped.
    """
    positions = pointer(position_array)
    notes, tally, facts = pointer(note_array), pointer(tally_array), pointer(fact_array)
    limits, bound = (
        pointer(limit_array),
        (-limit_array[0], pair_key(limit_array[1], limit_array[2])),
    )
    heap = [(bound[0], bound[1], _IGNORED)]
    pairs, pair[_FIRST_PAIR].start = _FIRST_PAIR, 0
    for token in range(len(token_ends) + len(merges)):
        made = token - len(token_ends)
        if made < 0:  # A token that we start with: note the pairs that it begins.
            noted, stop = 0, token_ends[token]
            for index in range(token_ends[token - 1] if token else 0, stop):
                prefetch(pointer(cell), int64(by_token[min(index + _AHEAD, stop - 1)]))
                at = int64(by_token[index])
                side = 2 * int64(cell[at + 1].token) + 1
                noted = _note(notes, noted, tally, at, side, cell[at].count)
        else:
            while True:
                claimed, key, best = heapq.heappop(heap)
                if best == _IGNORED:
                    return made, False
                if pair[best].count != -claimed:
                    if (-pair[best].count, key) < bound:
                        heapq.heappush(heap, (-pair[best].count, key, best))
                    continue
                left, right = int64(key >> np.uint64(32)), int64(key & np.uint64(2**32 - 1))
                digest = facts[4 * left + 2] * facts[4 * right + 3] + facts[4 * right + 2]
                if not _holds(pointer(taken), len(taken), digest):
                    break
            merges[made, 0], merges[made, 1], merges[made, 2] = left, right, -claimed
            facts[4 * token] = facts[4 * left] + facts[4 * right]
            facts[4 * token + 1] = facts[4 * left + 1] + facts[4 * right + 1]
            facts[4 * token + 2] = digest
            facts[4 * token + 3] = facts[4 * left + 3] * facts[4 * right + 3]
            noted = _join(cell, pair, positions, notes, tally, facts, best, token)
        known, most = pairs, len(pair) - 1
        pairs = _register(
            cell, pair, positions, notes, tally, facts, limits, noted, token, known, most
        )
        if pairs < 0:
            return max(made + 1, 0), True
        for new in range(known, pairs):
            if (-pair[new].count, pair[new].key) < bound:
                heapq.heappush(heap, (-pair[new].count, pair[new].key, new))
    return len(merges), False


@helper
def _holds(ordered: Pointer, size: int, value: np.uint64) -> bool:
    low, high = 0, size
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if ordered[middle] < value else (low, middle)
    return low < size and ordered[low] == value
