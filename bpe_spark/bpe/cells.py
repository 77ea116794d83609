"""The merge loop's table of symbols and pairs, and how one merge changes it.

Each symbol has a cell. A token that covers several cells has its id in the first and the last,
and the last also names the pair that the token begins. Every occurrence of a new pair appears
during the one merge that makes its newer token, so a pair's list of positions is written once and
never grows. Only the pairs that the words start with are ever looked up by their ids.

Each group of words (see parity.py) has its own record of a pair. The records of one pair form a
ring, by which a merge that one language chose reaches all the others.
"""

from typing import NamedTuple

import numpy as np

from bpe_spark.bpe.pairs import pair_key, shift_for, spread
from bpe_spark.bpe.vocabulary import Vocabulary
from bpe_spark.kernels.jit import Array, Pointer, helper, int64, kernel, on_stack, pointer, prefetch
from bpe_spark.kernels.words import Words

IGNORED, _WORD_END, FIRST_PAIR = 0, 1, 2  # Pairs that can never win all share the first.
_AHEAD = 32  # Positions between asking for a cell and reading it.
_TALLIED = 128  # First pairs that are asked for before any is looked up.
_LEAST_INDEX, _INDEX_GROWTH = 1 << 16, 4
_SLOTS_PER_PAIR = 4  # At the least, so that a look-up in the index seldom takes a second step.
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


def filled(state: State, words: Words) -> bool:
    """Put `words` in the cells, and list their pairs. False if there is no room for so many."""
    _write_cells(*words.part(0, words.rows), state.cells)
    # An index that is no larger than it need be stays in the CPU's cache.
    index, cell = np.zeros(_LEAST_INDEX, np.uint32), 1
    while (cell := _tally_pairs(state, cell, index, shift_for(index))) < words.size:
        if state.use["pairs"][0] == len(state.pairs):
            return False
        index = np.zeros(_INDEX_GROWTH * len(index), np.uint32)
    _list_positions(state)
    return True


@kernel
def _write_cells(symbols: Array, offsets: Array, counts: Array, cells: Array) -> None:
    """From cell 1 on. The cells at both ends are read as neighbours, though they are in no word."""
    read, cell = pointer(symbols), pointer(cells)
    cell[0].pair, cell[0].token, cell[len(cells) - 1].token = _WORD_END, 0, 0
    next_weight = _SMALL_COUNTS
    for word in range(len(counts)):
        start, end, weight = int64(offsets[word]), int64(offsets[word + 1]), counts[word]
        if weight >= _SMALL_COUNTS:
            weight, next_weight = next_weight, next_weight + 1
        for at in range(start + 1, end + 1):
            cell[at].token, cell[at].weight, cell[at].pair = read[at - 1], weight, IGNORED
        cell[end].pair = _WORD_END


@kernel
def _tally_pairs(arrays: State, first: int, index_array: Array, shift: int) -> int:
    """Give the cells from `first` on their pairs, whose `stop` counts their positions for now.

    `index_array` is zeros, for a hash table of each pair's latest record. Returns the cell that it
    got to, which is before the last if that table or `pairs` became too full.
    """
    state, index, size = pointers(arrays), pointer(index_array), len(arrays.cells) - 2
    cells, pairs, group = state.cells, state.pairs, int64(0)
    for pair in range(FIRST_PAIR, state.use[0].pairs):
        index[_slot_of(pairs[pair].key, pairs, index, shift)] = pair
    places = on_stack(_TALLIED)
    for batch in range(first, size, _TALLIED):
        found = 0
        for at in range(batch, min(batch + _TALLIED, size)):
            places[found] = at
            found += cells[at].pair != _WORD_END
        for row in range(found):
            prefetch(index, spread(_key_at(cells, int64(places[row])), shift))
        for row in range(found):
            prefetch(pairs, int64(index[spread(_key_at(cells, int64(places[row])), shift)]))
        for row in range(found):
            at = int64(places[row])
            while at > state.groups[group].last_cell:
                group += 1
            slot = _slot_of(_key_at(cells, at), pairs, index, shift)
            pair = int64(index[slot])
            if pair == IGNORED or pairs[pair].group != group:
                if _SLOTS_PER_PAIR * state.use[0].pairs > len(index_array):
                    return at
                index[slot] = pair = _new_pair(state, _key_at(cells, at), group, pair)
                if pair == IGNORED:
                    return at
            cells[at].pair = pair
            pairs[pair].count += state.weights[cells[at].weight]
            pairs[pair].stop += 1
    return size


@helper
def _key_at(cells: Pointer, at: int) -> np.uint64:
    return pair_key(cells[at].token, cells[at + 1].token)


@helper
def _slot_of(key: np.uint64, pairs: Pointer, index: Pointer, shift: int) -> int:
    """Where `index` has the key, or else would."""
    slot = spread(key, shift)
    while index[slot] != IGNORED and pairs[index[slot]].key != key:
        slot = slot + 1 & (1 << 64 - shift) - 1
    return slot


@kernel
def _list_positions(arrays: State) -> None:
    state, size = pointers(arrays), len(arrays.cells) - 2
    cells, pairs, positions = state.cells, state.pairs, state.positions
    _make_lists(state)
    for at in range(1, size):
        prefetch(pairs, int64(cells[min(at + 2 * _AHEAD, size)].pair))
        prefetch(positions, int64(pairs[cells[min(at + _AHEAD, size)].pair].stop))
        record = pairs[cells[at].pair]
        positions[record.stop] = at
        record.stop += cells[at].pair != _WORD_END


@helper
def _make_lists(state: State) -> None:
    """Give each of the first records an empty list, with room for the positions that it counted."""
    use, tokens = state.use[0], state.tokens
    state.pairs[_WORD_END].stop = 0  # Its list is the first position, which each overwrites.
    for pair in range(FIRST_PAIR, use.pairs):
        record = state.pairs[pair]
        record.start, use.positions = use.positions, use.positions + record.stop
        record.stop = record.start
        left, right = int64(record.key >> np.uint64(32)), int64(np.uint32(record.key))
        if tokens[left].length + tokens[right].length > use.max_length:
            record.count = 0


@helper
def _new_pair(state: State, key: np.uint64, group: int, sibling: int) -> int:
    """A blank record, in the ring of `sibling` unless that is `IGNORED`. `IGNORED` if no room."""
    pairs, use = state.pairs, state.use[0]
    pair = int64(use.pairs)
    if pair == use.most_pairs:
        return IGNORED
    new, use.pairs = pairs[pair], pair + 1
    new.key, new.group, new.sibling, new.count, new.stop = key, group, pair, 0, 0
    if sibling != IGNORED:
        new.sibling, pairs[sibling].sibling = pairs[sibling].sibling, pair
    return pair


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
        sibling, side.pair = int64(side.pair) if side.pair >= oldest else IGNORED, IGNORED
        may_win = (side.count >= state.groups[group].least) | keep_all | (sibling != IGNORED)
        if may_win and state.tokens[token].length + state.tokens[other].length <= use.max_length:
            key = pair_key(token, other) if is_right else pair_key(other, token)
            side.pair = _new_pair(state, key, group, sibling)
            if side.pair == IGNORED:
                return False
            new = pairs[side.pair]
            new.count, new.start, new.stop = side.count, use.positions, use.positions
            use.positions += side.notes
        side.count = side.notes = 0
    pairs[IGNORED].stop = 0  # Its list is the first position, which each overwrites.
    for index in range(noted):
        prefetch(cells, int64(notes[min(index + _AHEAD, noted - 1)].at))
        at, pair = notes[index].at, state.sides[notes[index].side].pair
        cells[at].pair, state.positions[pairs[pair].stop] = pair, at
        pairs[pair].stop += pair != IGNORED
    return True
