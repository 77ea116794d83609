"""The merge loop: ordinary BPE on a table of fragments, on the driver.

Each symbol has a cell. A token that covers several cells has its id in the first and the last,
and the last also names the pair that the token begins. Every occurrence of a new pair appears
during the one merge that makes its newer token, so a pair's list of positions is written once and
never grows, and no pair is ever looked up by its ids.

Each group of words (see parity.py) has its own record of a pair. The records of one pair form a
ring, by which a merge that one language chose reaches all the others.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bpe_spark.bpe import heap
from bpe_spark.bpe.pairs import pair_key
from bpe_spark.bpe.parity import WINDOW, Standings, take_turn, worst_off
from bpe_spark.bpe.vocabulary import Vocabulary
from bpe_spark.kernels.jit import Array, Pointer, helper, int64, kernel, pointer, prefetch
from bpe_spark.kernels.words import Words, concatenate

_SYMBOLS_PER_PAIR = 6  # Text seldom has more pairs that matter. If it does, the loop stops early.
_LEAST_PAIRS = 1 << 18
_LEAST_QUEUE = 1 << 10
_QUEUE_DEPTH = 4  # A queue takes the pairs whose counts are within this factor of the best.
_AHEAD = 32  # Positions between asking for a cell and reading it.
_BATCH = 64
_NEVER = 2**63 - 1
_IGNORED, _WORD_END, _FIRST_PAIR = 0, 1, 2  # Pairs that can never win all share the first.
_DONE, _AT_BOUND, _EXHAUSTED, _OUT_OF_ROOM = range(4)


def _record(**fields: type) -> np.dtype:
    return np.dtype(list(fields.items()), align=True)


# The loop waits on memory, so cells are as small as they can be. `weight` indexes `weights`.
_NARROW_CELL = _record(token=np.uint16, weight=np.uint16, pair=np.uint32)
_WIDE_CELL = _record(token=np.uint32, weight=np.uint32, pair=np.uint32)
_SMALL_COUNTS = 1 << 14  # These are their own index. Each word with another gets a new one.
_PAIR = _record(
    count=np.int64,
    key=np.uint64,
    start=np.uint32,  # Of its list in `positions`.
    stop=np.uint32,
    group=np.uint32,
    sibling=np.uint32,  # The next in its ring.
)
_TOKEN = _record(cells=np.int64, length=np.int64, hash=np.uint64, multiplier=np.uint64)
# A side is a neighbour of the newest token: twice its id, plus 1 if it is on the right.
_NOTE = _record(at=np.uint32, side=np.uint32)
_SIDE = _record(count=np.int64, notes=np.uint32, pair=np.uint32)
_GROUP = _record(
    last_cell=np.int64,
    bound_count=np.int64,
    bound_key=np.uint64,
    least=np.int64,  # The least count that can outrank the bound.
    is_whole=np.int64,  # Whether the bound is the floor, so that no pair waits outside the band.
    level=np.int64,  # The least count that is queued.
    queue=np.int64,  # Where its heap starts in `entries`.
    queued=np.int64,
    queue_room=np.int64,
)
_USE = _record(pairs=np.int64, most_pairs=np.int64, positions=np.int64, max_length=np.int64)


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


class _State(NamedTuple):
    """Arrays of the records above. Within a kernel, pointers to them."""

    cells: Array
    weights: Array
    """The counts of words."""
    pairs: Array
    positions: Array
    tokens: Array
    notes: Array
    sides: Array
    seen: Array
    """The sides that the notes are of."""
    groups: Array
    entries: Array
    use: Array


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
    most_pairs = min(3 * size, max(room // _SYMBOLS_PER_PAIR, _LEAST_PAIRS)) + _FIRST_PAIR
    groups = _groups([each.size for each in fragments], bounds, floor, most_pairs)
    tokens = np.ones(known + wanted, _TOKEN)
    tokens["length"][:known], tokens["hash"][:known], tokens["multiplier"][:known] = (
        vocabulary.spellings.T
    )
    weights = np.concatenate(
        [np.arange(_SMALL_COUNTS), words.counts[words.counts >= _SMALL_COUNTS]]
    )
    state = _State(
        np.empty(size + 2, _NARROW_CELL if max(len(tokens), len(weights)) <= 2**16 else _WIDE_CELL),
        weights,
        np.empty(most_pairs, _PAIR),
        np.empty(3 * size + 1, np.uint32),  # A merge adds two positions, and uses up a symbol.
        tokens,
        np.empty(size + 2, _NOTE),
        np.zeros(2 * len(tokens), _SIDE),
        np.empty(2 * len(tokens) + 1, np.uint32),
        groups,
        np.empty(groups["queue_room"].sum(), heap.ENTRY),
        np.array([(_FIRST_PAIR, most_pairs, 1, vocabulary.max_length)], _USE),
    )
    by_token = state.positions[size + 1 :]  # Read before the lists of pairs grow into it.
    token_ends = np.zeros(known + 1, np.int64)
    _fill(*words.part(0, words.rows), state.cells, by_token, token_ends)
    records, turns = (standings or Standings()).arrays(wanted)
    merges = np.empty((wanted, 3), np.int64)
    made, reason = _merge(
        state, by_token, token_ends[:known], vocabulary.taken, records, turns, merges
    )
    return Outcome(
        merges[:made, :2],
        merges[:made, 2],
        turns[WINDOW : WINDOW + made],
        reason == _EXHAUSTED,
        reason == _OUT_OF_ROOM,
    )


def _groups(sizes: list[int], bounds: Sequence[Bound], floor: Bound, most_pairs: int) -> Array:
    groups = np.zeros(len(sizes), _GROUP)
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
def _fill(
    symbols: Array, offsets: Array, counts: Array, cells: Array, by_token: Array, ends: Array
) -> None:
    """Set up cells from 1 on. List those that begin a pair by token, with each list's end."""
    read, cell, listed, end_of = pointer(symbols), pointer(cells), pointer(by_token), pointer(ends)
    cell[0].pair, cell[0].token, cell[len(cells) - 1].token = _WORD_END, 0, 0
    next_weight = _SMALL_COUNTS
    for word in range(len(counts)):
        start, end, weight = int64(offsets[word]), int64(offsets[word + 1]), counts[word]
        if weight >= _SMALL_COUNTS:
            weight, next_weight = next_weight, next_weight + 1
        for at in range(start, end):
            cell[at + 1].token, cell[at + 1].weight = read[at], weight
            cell[at + 1].pair = _IGNORED if at + 1 < end else _WORD_END
            end_of[read[at] + 1] += at + 1 < end
    for token in range(len(ends) - 1):
        end_of[token + 1] += end_of[token]
    for word in range(len(counts)):
        for at in range(int64(offsets[word]), int64(offsets[word + 1]) - 1):
            listed[end_of[read[at]]] = at + 1
            end_of[read[at]] += 1


@kernel
def _merge(
    arrays: _State,
    by_token: Array,
    token_ends: Array,
    taken: Array,
    standing_array: Array,
    turns: Array,
    merges: Array,
) -> tuple[int, int]:
    """Fill `merges` with (left, right, count). Returns how many, and why it stopped."""
    state = _State(
        pointer(arrays.cells),
        pointer(arrays.weights),
        pointer(arrays.pairs),
        pointer(arrays.positions),
        pointer(arrays.tokens),
        pointer(arrays.notes),
        pointer(arrays.sides),
        pointer(arrays.seen),
        pointer(arrays.groups),
        pointer(arrays.entries),
        pointer(arrays.use),
    )
    standings, languages = pointer(standing_array), len(standing_array)
    first_measured, start = len(arrays.groups) - languages, int64(0)
    for token in range(len(token_ends)):
        if not _list_pairs(state, pointer(by_token), start, token_ends[token], token, languages):
            return 0, _OUT_OF_ROOM
        start = token_ends[token]
    made = int64(0)
    while made < len(merges):
        language = worst_off(standings, languages)
        if language < 0:
            return made, _EXHAUSTED
        group, token = state.groups[language], len(token_ends) + made
        best = _pop_best(state, language)
        if best == _IGNORED:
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
def _pop_best(state: _State, language: int) -> int:
    """Counts only fall, so an entry is at least its pair's count, and is corrected when popped."""
    group = state.groups[language]
    while group.queued:
        pair, claimed = state.entries[group.queue].pair, state.entries[group.queue].count
        heap.pop(state.entries, group.queue, group.queued)
        group.queued -= 1
        if state.pairs[pair].count == claimed:
            return pair
        _queue(state, pair)
    return _IGNORED


@helper
def _queue(state: _State, pair: int) -> bool:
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
def _refill_queues(state: _State, languages: int) -> bool:
    """Queue each language's best pairs afresh. Most pairs never rank so high, and cost no heap."""
    for language in range(languages):
        state.groups[language].level = state.groups[language].queued = 0
    for pair in range(_FIRST_PAIR, state.use[0].pairs):
        group = state.groups[state.pairs[pair].group]
        group.level = max(group.level, state.pairs[pair].count // _QUEUE_DEPTH)
    for pair in range(_FIRST_PAIR, state.use[0].pairs):  # noqa: SIM110
        if not _queue(state, pair):
            return False
    return True


@helper
def _list_pairs(
    state: _State, by_token: Pointer, index: int, stop: int, token: int, languages: int
) -> bool:
    """Register the pairs that `token` begins at the start, whose cells are listed up to `stop`."""
    cells, oldest, group = state.cells, state.use[0].pairs, int64(0)
    while index < stop:
        while by_token[index] > state.groups[group].last_cell:
            group += 1
        noted, seen, last_cell = int64(0), int64(0), state.groups[group].last_cell
        while index < stop and by_token[index] <= last_cell:
            prefetch(cells, int64(by_token[min(index + _AHEAD, stop - 1)]))
            at = int64(by_token[index])
            side, count = 2 * int64(cells[at + 1].token) + 1, state.weights[cells[at].weight]
            noted, seen = _note(state, noted, seen, at, side, count, True)
            index += 1
        if not _register(state, noted, seen, token, group, oldest, group + 1 < languages):
            return False
    return True


@helper
def _merge_ring(
    state: _State, best: int, token: int, left: int, standings: Pointer, first_measured: int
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
        noted, seen, saved = _join(state, pair, token, state.tokens[left].cells)
        state.pairs[pair].count = 0
        if group >= first_measured:
            standings[group - first_measured].tokens -= saved
        if not _register(state, noted, seen, token, group, oldest, contenders > 0):
            return False
        pair = int64(state.pairs[pair].sibling)
        if pair == best:
            break
    for new in range(oldest, state.use[0].pairs):  # noqa: SIM110
        if not _queue(state, new):
            return False
    return True


@helper
def _contends(state: _State, pair: int) -> bool:
    return state.pairs[pair].count >= state.groups[state.pairs[pair].group].least


@helper
def _note(
    state: _State, noted: int, seen: int, at: int, side: int, count: int, is_real: bool
) -> tuple[int, int]:
    """Note a new pair at cell `at`, after `noted` others of `seen` sides. Returns both anew.

    Whether there is a pair, or the word ends, cannot be predicted. So this takes no branch.
    """
    tally = state.sides[side]
    state.notes[noted].at, state.notes[noted].side, state.seen[seen] = at, side, side
    seen += is_real & (tally.notes == 0)
    tally.count += count & -int64(is_real)
    tally.notes += is_real
    return noted + is_real, seen


@helper
def _join(state: _State, best: int, token: int, left_cells: int) -> tuple[int, int, int]:
    """Merge the pair `best` into `token` from left to right, and note the pairs that appear.

    Returns the number of notes, of sides that they are of, and of tokens saved.
    """
    cells, pairs, positions = state.cells, state.pairs, state.positions
    right_cells, stop = state.tokens[token].cells - left_cells, int64(pairs[best].stop)
    noted = seen = saved = int64(0)
    for first in range(int64(pairs[best].start), stop, _BATCH):
        live = first  # Other merges have taken many of the positions. Drop those with no branch.
        for index in range(first, min(first + _BATCH, stop)):
            ahead = int64(positions[min(index + _AHEAD, stop - 1)])
            prefetch(cells, ahead - left_cells)
            prefetch(cells, ahead + right_cells + 1)
            positions[live] = position = positions[index]
            live += cells[position].pair == best
        for index in range(first, live):
            at = int64(positions[index])
            if cells[at].pair != best:  # It overlaps the one before.
                continue
            before, last, count = at - left_cells, at + right_cells, state.weights[cells[at].weight]
            saved += count
            cells[at].pair = _IGNORED
            cells[before + 1].token = cells[last].token = token
            lost, neighbour = cells[before].pair, int64(cells[before].token)
            if (neighbour == token) & (lost != _WORD_END):  # Withdraw the merge just before's note.
                noted -= 1
                state.sides[state.notes[noted].side].count -= count
                state.sides[state.notes[noted].side].notes -= 1
                seen -= state.sides[state.notes[noted].side].notes == 0
            pairs[lost].count -= count
            noted, seen = _note(state, noted, seen, before, 2 * neighbour, count, lost != _WORD_END)
            lost, neighbour = cells[last].pair, int64(cells[last + 1].token)
            pairs[lost].count -= count
            cells[last].pair = _WORD_END if lost == _WORD_END else _IGNORED
            noted, seen = _note(
                state, noted, seen, last, 2 * neighbour + 1, count, lost != _WORD_END
            )
    return noted, seen, saved


@helper
def _register(
    state: _State, noted: int, seen: int, token: int, group: int, oldest: int, keep_all: bool
) -> bool:
    """Give the noted pairs of `token` in `group` records and lists. False if room ran out.

    Records from `oldest` on are those of the same token in other groups. A pair is ignored if it
    is too rare here and has none of those, unless a group still to come may want it: `keep_all`.
    """
    cells, pairs, notes, use = state.cells, state.pairs, state.notes, state.use[0]
    for index in range(seen):
        side = state.sides[state.seen[index]]
        other, is_right = int64(state.seen[index]) >> 1, state.seen[index] & 1
        sibling, side.pair = int64(side.pair), _IGNORED
        may_win = (side.count >= state.groups[group].least) | keep_all | (sibling >= oldest)
        if may_win and state.tokens[token].length + state.tokens[other].length <= use.max_length:
            if use.pairs == use.most_pairs:
                return False
            new, side.pair = pairs[use.pairs], use.pairs
            new.count, new.group, new.sibling = side.count, group, use.pairs
            new.key = pair_key(token, other) if is_right else pair_key(other, token)
            new.start = new.stop = use.positions
            if sibling >= oldest:
                new.sibling, pairs[sibling].sibling = pairs[sibling].sibling, use.pairs
            use.pairs, use.positions = use.pairs + 1, use.positions + side.notes
        side.count = side.notes = 0
    pairs[_IGNORED].stop = 0  # Its list is the first position, which each overwrites.
    for index in range(noted):
        prefetch(cells, int64(notes[min(index + _AHEAD, noted - 1)].at))
        at, pair = notes[index].at, state.sides[notes[index].side].pair
        cells[at].pair, state.positions[pairs[pair].stop] = pair, at
        pairs[pair].stop += pair != _IGNORED
    return True
