"""The merge loop: ordinary BPE on a table of fragments, on the driver.

It finds each language's best pair by a queue, and cells.py carries out the merge.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bpe_spark.bpe import heap
from bpe_spark.bpe.cells import (
    FIRST_PAIR,
    GROUP,
    IGNORED,
    State,
    filled,
    join,
    new_state,
    pointers,
    register,
)
from bpe_spark.bpe.parity import WINDOW, Standings, take_turn, worst_off
from bpe_spark.bpe.vocabulary import Vocabulary
from bpe_spark.kernels.jit import Array, Pointer, helper, int64, kernel, pointer
from bpe_spark.kernels.words import Words, concatenate

_SYMBOLS_PER_PAIR = 6  # Text seldom has more pairs that matter. If it does, the loop stops early.
_LEAST_PAIRS = 1 << 18
_LEAST_QUEUE = 1 << 10
_QUEUE_DEPTH = 4  # A queue takes the pairs whose counts are within this factor of the best.
_NEVER = 2**63 - 1
_DONE, _AT_BOUND, _EXHAUSTED, _OUT_OF_ROOM = range(4)


class Bound(NamedTuple):
    """The rank that a merge must beat. `Bound(n)` admits only counts over n."""

    count: int  # type: ignore[assignment]
    left: int = 0
    right: int = 0


class Outcome(NamedTuple):
    pairs: Array
    counts: Array
    languages: Array
    """Which language chose each merge."""
    exhausted: bool
    """Whether no pair is left that beats the floor."""
    out_of_room: bool


def merge_loop(
    fragments: Sequence[Words],
    vocabulary: Vocabulary,
    wanted: int,
    bounds: Sequence[Bound],
    floor: Bound,
    room: int,
    standings: Standings | None = None,
) -> Outcome:
    """Pick up to `wanted` merges, while each beats its language's bound.

    There are `fragments` for each group, and memory for `room` symbols. The loop stops early, with
    every merge so far still right, if too many pairs come into being.
    """
    words = fragments[0] if len(fragments) == 1 else concatenate(fragments)
    size, known = words.size, len(vocabulary)
    wanted = min(wanted, size + 1)
    most_pairs = min(3 * size, max(room // _SYMBOLS_PER_PAIR, _LEAST_PAIRS)) + FIRST_PAIR
    groups = _groups([each.size for each in fragments], bounds, floor, most_pairs)
    entries = np.empty(groups["queue_room"].sum(), heap.ENTRY)
    state = new_state(words, vocabulary, wanted, most_pairs, groups, entries)
    records, turns = (standings or Standings()).arrays(wanted)
    merges = np.empty((wanted, 3), np.int64)
    made, reason = 0, _OUT_OF_ROOM
    if filled(state, words):
        made, reason = _merge(state, known, vocabulary.taken, records, turns, merges)
    return Outcome(
        merges[:made, :2],
        merges[:made, 2],
        turns[WINDOW : WINDOW + made],
        reason == _EXHAUSTED,
        reason == _OUT_OF_ROOM,
    )


def _groups(sizes: list[int], bounds: Sequence[Bound], floor: Bound, most_pairs: int) -> Array:
    groups = np.zeros(len(sizes), GROUP)
    groups["last_cell"] = np.cumsum(sizes)
    groups["least"] = groups["level"] = _NEVER
    choosing = max(sum(sizes[: len(bounds)]), 1)
    for group, size, bound in zip(groups, sizes, bounds, strict=False):
        group["bound_count"] = min(bound.count, _NEVER - 1)
        group["bound_key"] = bound.left << 32 | bound.right
        group["least"] = group["bound_count"] + (group["bound_key"] == 0)
        group["is_whole"] = bound == floor
        group["queue_room"] = most_pairs * size // choosing + _LEAST_QUEUE
    groups["queue"] = np.cumsum(groups["queue_room"]) - groups["queue_room"]
    return groups


@kernel
def _merge(
    arrays: State, known: int, taken: Array, standing_array: Array, turns: Array, merges: Array
) -> tuple[int, int]:
    """Fill `merges` with (left, right, count). Returns how many, and why it stopped."""
    state = pointers(arrays)
    standings, languages = pointer(standing_array), len(standing_array)
    first_measured, made = len(arrays.groups) - languages, int64(0)
    while made < len(merges):
        language = worst_off(standings, languages)
        if language < 0:
            return made, _EXHAUSTED
        group, token = state.groups[language], known + made
        best = _pop_best(state, language)
        if best == IGNORED:
            if group.level > group.least:
                if not _refill_queues(state, languages):
                    return made, _OUT_OF_ROOM
            elif group.is_whole:
                standings[language].is_finished = True
            else:  # To pass on to another language would be wrong: a cold pair is this one's best.
                return made, _AT_BOUND
            continue
        key = state.pairs[best].key
        left, right = int64(key >> np.uint64(32)), int64(np.uint32(key))
        _spell(state.tokens, token, left, right)
        if _holds(pointer(taken), len(taken), state.tokens[token].hash):
            state.pairs[best].count = 0
            continue
        merges[made, 0], merges[made, 1], merges[made, 2] = left, right, state.pairs[best].count
        take_turn(standings, pointer(turns), made, language)
        made += 1
        if not _merge_ring(state, best, token, left, standings, first_measured):
            return made, _OUT_OF_ROOM
    return made, _DONE


@helper
def _spell(tokens: Pointer, token: int, left: int, right: int) -> None:
    new, first, second = tokens[token], tokens[left], tokens[right]
    new.cells, new.length = first.cells + second.cells, first.length + second.length
    new.hash = first.hash * second.multiplier + second.hash
    new.multiplier = first.multiplier * second.multiplier


@helper
def _holds(ordered: Pointer, size: int, value: np.uint64) -> bool:
    low, high = 0, size
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if ordered[middle] < value else (low, middle)
    return low < size and ordered[low] == value


@helper
def _pop_best(state: State, language: int) -> int:
    """Counts only fall, so an entry is at least its pair's count, and is corrected when popped."""
    group = state.groups[language]
    while group.queued:
        pair, claimed = state.entries[group.queue].pair, state.entries[group.queue].count
        heap.pop(state.entries, group.queue, group.queued)
        group.queued -= 1
        if state.pairs[pair].count == claimed:
            return pair
        _queue(state, pair)
    return IGNORED


@helper
def _queue(state: State, pair: int) -> bool:
    """Queue a pair if it is high enough. Returns False if there is no room for it."""
    count, key = state.pairs[pair].count, state.pairs[pair].key
    group = state.groups[state.pairs[pair].group]
    if count >= group.level and heap.outranks(count, key, group.bound_count, group.bound_key):
        if group.queued == group.queue_room:
            return False
        heap.push(state.entries, group.queue, group.queued, count, key, pair)
        group.queued += 1
    return True


@helper
def _refill_queues(state: State, languages: int) -> bool:
    """Queue each language's best pairs afresh. Most pairs never rank so high, and cost no heap."""
    for language in range(languages):
        state.groups[language].level = state.groups[language].queued = 0
    for pair in range(FIRST_PAIR, state.use[0].pairs):
        group = state.groups[state.pairs[pair].group]
        group.level = max(group.level, state.pairs[pair].count // _QUEUE_DEPTH)
    for pair in range(FIRST_PAIR, state.use[0].pairs):  # noqa: SIM110
        if not _queue(state, pair):
            return False
    return True


@helper
def _merge_ring(
    state: State, best: int, token: int, left: int, standings: Pointer, first_measured: int
) -> bool:
    """Merge the pair `best` into `token` in every group that has it. False if room ran out.

    No new pair occurs more often than the one that is merged. So only a group where that one is
    within the band, a contender, can come to choose any of them.
    """
    pair, contenders = best, 0
    while True:
        contenders += _contends(state, pair)
        pair = int64(state.pairs[pair].sibling)
        if pair == best:
            break
    oldest = state.use[0].pairs
    while True:
        group = int64(state.pairs[pair].group)
        contenders -= _contends(state, pair)
        noted, seen, saved = join(state, pair, token, state.tokens[left].cells)
        state.pairs[pair].count = 0
        if group >= first_measured:
            standings[group - first_measured].tokens -= saved
        if not register(state, noted, seen, token, group, oldest, contenders > 0):
            return False
        pair = int64(state.pairs[pair].sibling)
        if pair == best:
            break
    for new in range(oldest, state.use[0].pairs):  # noqa: SIM110
        if not _queue(state, new):
            return False
    return True


@helper
def _contends(state: State, pair: int) -> bool:
    return state.pairs[pair].count >= state.groups[state.pairs[pair].group].least
