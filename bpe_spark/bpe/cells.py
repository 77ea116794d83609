"""The merge loop's table of symbols and pairs, and how one merge changes it.

Each symbol has a cell. A token that covers several cells has its id in the first and the last,
and the last also names the pair that the token begins. Every occurrence of a new pair appears
during the one merge that makes its newer token, so a pair's list of positions is written once and
never grows, and no pair is ever looked up by its ids.

Each group of words (see parity.py) has its own record of a pair. The records of one pair form a
ring, by which a merge that one language chose reaches all the others.
"""

from typing import NamedTuple

import numpy as np

from bpe_spark.bpe.pairs import pair_key
from bpe_spark.bpe.vocabulary import Vocabulary
from bpe_spark.kernels.jit import Array, Pointer, helper, int64, kernel, pointer, prefetch
from bpe_spark.kernels.words import Words

IGNORED, _WORD_END, FIRST_PAIR = 0, 1, 2  # Pairs that can never win all share the first.
_AHEAD = 32  # Positions between asking for a cell and reading it.
_BATCH = 64  # Positions checked before any is merged.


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
GROUP = _record(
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
# How much of `pairs` and `positions` is used, and the limits on a new pair.
_USE = _record(pairs=np.int64, most_pairs=np.int64, positions=np.int64, max_length=np.int64)


class State(NamedTuple):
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


def new_state(
    words: Words,
    vocabulary: Vocabulary,
    wanted: int,
    most_pairs: int,
    groups: Array,
    entries: Array,
) -> State:
    """With room for `wanted` merges in `words`. The cells are yet to be filled."""
    size, known = words.size, len(vocabulary)
    tokens = np.ones(known + wanted, _TOKEN)
    tokens["length"][:known], tokens["hash"][:known], tokens["multiplier"][:known] = (
        vocabulary.spellings.T
    )
    weights = np.concatenate(
        [np.arange(_SMALL_COUNTS), words.counts[words.counts >= _SMALL_COUNTS]]
    )
    return State(
        np.empty(size + 2, _NARROW_CELL if max(len(tokens), len(weights)) <= 2**16 else _WIDE_CELL),
        weights,
        np.empty(most_pairs, _PAIR),
        np.empty(3 * size + 1, np.uint32),  # A merge adds two positions, and uses up a symbol.
        tokens,
        np.empty(size + 2, _NOTE),
        np.zeros(2 * len(tokens), _SIDE),
        np.empty(2 * len(tokens) + 1, np.uint32),
        groups,
        entries,
        np.array([(FIRST_PAIR, most_pairs, 1, vocabulary.max_length)], _USE),
    )


@helper
def pointers(arrays: State) -> State:
    return State(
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


@kernel
def fill(
    symbols: Array, offsets: Array, counts: Array, cells: Array, by_token: Array, ends: Array
) -> None:
    """Set up cells from 1 on. List those that begin a pair by token, with each list's end."""
    read, cell, listed, end_of = pointer(symbols), pointer(cells), pointer(by_token), pointer(ends)
    # The cells at both ends are read as neighbours, though they are in no word.
    cell[0].pair, cell[0].token, cell[len(cells) - 1].token = _WORD_END, 0, 0
    next_weight = _SMALL_COUNTS
    for word in range(len(counts)):
        start, end, weight = int64(offsets[word]), int64(offsets[word + 1]), counts[word]
        if weight >= _SMALL_COUNTS:
            weight, next_weight = next_weight, next_weight + 1
        for at in range(start, end):
            cell[at + 1].token, cell[at + 1].weight = read[at], weight
            cell[at + 1].pair = IGNORED if at + 1 < end else _WORD_END
            end_of[read[at] + 1] += at + 1 < end
    for token in range(len(ends) - 1):
        end_of[token + 1] += end_of[token]
    for word in range(len(counts)):
        for at in range(int64(offsets[word]), int64(offsets[word + 1]) - 1):
            listed[end_of[read[at]]] = at + 1
            end_of[read[at]] += 1


@helper
def list_pairs(
    state: State, by_token: Pointer, index: int, stop: int, token: int, languages: int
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
        if not register(state, noted, seen, token, group, oldest, group + 1 < languages):
            return False
    return True


@helper
def _note(
    state: State, noted: int, seen: int, at: int, side: int, count: int, is_real: bool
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
def join(state: State, best: int, token: int, left_cells: int) -> tuple[int, int, int]:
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
            cells[at].pair = IGNORED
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
            cells[last].pair = _WORD_END if lost == _WORD_END else IGNORED
            noted, seen = _note(
                state, noted, seen, last, 2 * neighbour + 1, count, lost != _WORD_END
            )
    return noted, seen, saved


@helper
def register(
    state: State, noted: int, seen: int, token: int, group: int, oldest: int, keep_all: bool
) -> bool:
    """Give the noted pairs of `token` in `group` records and lists. False if room ran out.

    Records from `oldest` on are those of the same token in other groups. A pair is ignored if it
    is too rare here and has none of those, unless a group still to come may want it: `keep_all`.
    """
    cells, pairs, notes, use = state.cells, state.pairs, state.notes, state.use[0]
    for index in range(seen):
        side = state.sides[state.seen[index]]
        other, is_right = int64(state.seen[index]) >> 1, state.seen[index] & 1
        sibling, side.pair = int64(side.pair), IGNORED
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
    pairs[IGNORED].stop = 0  # Its list is the first position, which each overwrites.
    for index in range(noted):
        prefetch(cells, int64(notes[min(index + _AHEAD, noted - 1)].at))
        at, pair = notes[index].at, state.sides[notes[index].side].pair
        cells[at].pair, state.positions[pairs[pair].stop] = pair, at
        pairs[pair].stop += pair != IGNORED
    return True
