"""Encode words with merges, exactly as `tokenizers` does: bytes, characters or both."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bpe_spark.bpe.characters import starting_ids
from bpe_spark.bpe.merging import Merges
from bpe_spark.bpe.pairs import PART, pair_key, spread
from bpe_spark.bpe.ranks import merged
from bpe_spark.kernels.jit import Array, int64, kernel, pointer
from bpe_spark.kernels.points import END, NO_ID, Alphabet, Points, point_at, write_bytes
from bpe_spark.kernels.trie import NO_MATCH, Trie

WITHIN, LAST = 1, 2
"""Added up, they give the row of `BpeTables.symbols` for a character's place in its word."""
# Words longer than these, on average, are cut: they rarely repeat, but their pieces do. Nearly
# every pair of bytes is in some token, so bytes are cut only to keep giant words small.
_CUT_CHARACTERS_OVER, _CUT_BYTES_OVER = 12, 256


class Unknown(NamedTuple):
    """What a character with no token becomes: bytes, or else the unknown token, or else nothing."""

    byte_ids: Array
    id: int
    fused: bool
    """Whether neighbouring unknown characters share one token."""

    @property
    def needs_context(self) -> bool:
        """Whether a word could come out otherwise if it were cut beside such a character."""
        lacking = self.byte_ids == NO_ID
        one_for_one = lacking.all() and self.id != NO_ID and not self.fused
        return bool(lacking.any() and not one_for_one)


class BpeTables(NamedTuple):
    """No merge may use the tokens of `unknown`."""

    alphabet: Alphabet
    merges: Merges
    """Their input symbols are code points."""
    symbols: Array
    """The id of each code point, ending with `NO_ID` for all higher ones.

    It has one row, or four where a prefix or a suffix marks a token's place in its word.
    """
    unknown: Unknown
    heads: Array | None = None
    """For a plain byte-level model: see `characters.head_table`."""
    whole: tuple[Trie, Array] | None = None
    """Words that are one token whatever the merges say, and their ids."""

    def with_whole_words(self, tokens: list[str], ids: Array) -> "BpeTables":
        """With each of `tokens` taken whole. Only those that merging doesn't give are stored."""
        made, offsets = merged(*self._starting_ids(Points.of(tokens)), self.merges.ranks)
        missed = (np.diff(offsets) != 1) | (np.append(made, NO_ID)[offsets[:-1]] != ids)
        if not missed.any():
            return self
        trie = Trie.of(Points.of([tokens[row] for row in np.flatnonzero(missed)]))
        return self._replace(whole=(trie, ids[missed]))

    def pieces(self, text: Array, offsets: Array) -> Iterator[Array]:
        """Yield blocks of `offsets`, with more of them at places that no token can span."""
        usual = _CUT_BYTES_OVER if self.alphabet.byte_level else _CUT_CHARACTERS_OVER
        short = offsets[-1] - offsets[0] <= usual * (len(offsets) - 1)
        if short or self.whole or len(self.symbols) > 1:
            yield offsets
            return
        tables = self.alphabet.singles, self.merges.ids, *self.merges.crossable
        sticky, state = self.unknown.needs_context, np.array([offsets[0], 0, END])
        carried: list[int] = []
        while state[0] < offsets[-1]:
            cuts = np.empty(PART + 3, np.uint32)
            cuts[: len(carried)] = carried
            found = _cut(text, offsets, *tables, sticky, state, cuts, len(carried))
            carried = [cuts[found - 1]]
            yield cuts[:found]

    def segment(self, text: Array, starts: Array, ends: Array) -> tuple[Array, Array]:
        if self.whole is None:
            return self._merged(text, starts, ends)
        trie, whole_ids = self.whole
        tokens = trie.whole(self.alphabet.read(text, starts, ends))
        taken = tokens != NO_MATCH
        ids, offsets = self._merged(text, starts, np.where(taken, starts, ends))
        ids = np.insert(ids, offsets[:-1][taken].astype(int), whole_ids[tokens[taken]])
        offsets[1:] += np.cumsum(taken, dtype=np.uint32)
        return ids, offsets

    def _merged(self, text: Array, starts: Array, ends: Array) -> tuple[Array, Array]:
        if self.heads is None:
            ids, offsets = self._starting_ids(self.alphabet.read(text, starts, ends))
        else:
            byte_ids = self.merges.ids[self.alphabet.singles]
            ids, offsets = starting_ids(text, starts, ends, byte_ids, self.heads)
        return merged(ids, offsets, self.merges.ranks)

    def _starting_ids(self, words: Points) -> tuple[Array, Array]:
        ids = np.empty(4 * len(words.points), np.uint32)
        offsets = np.zeros(len(words.starts) + 1, np.uint32)
        _spell(*words, self.symbols, *self.unknown, ids, offsets)
        return ids, offsets


@kernel
def _cut(
    text: Array,
    offsets: Array,
    singles: Array,
    ids: Array,
    bits: Array,
    shift: int,
    sticky: bool,
    state: Array,
    cuts: Array,
    found: int,
) -> int:
    """Append to `cuts[:found]` the starts of pieces in the next `PART` bytes, and the very end.

    A piece starts with each word, and between two code points that are not a pair in `bits`. If
    `sticky`, both must also have `ids`. `state` is the place, its word, and the code point before.
    """
    read, single, bit, write = pointer(text), pointer(singles), pointer(bits), pointer(cuts)
    id_of, highest = pointer(ids), len(ids) - 1
    at, word, before = state[0], state[1], state[2]
    stop = min(at + PART, offsets[-1])
    while at < stop:
        end = int64(offsets[word + 1])
        while at < min(end, stop):
            write[found] = at
            point, at = point_at(read, at, single, len(singles))
            place = spread(pair_key(before, point), shift)
            joined = bit[place >> 3] >> (place & 7) & 1
            if sticky:
                joined |= max(id_of[min(before, highest)], id_of[min(point, highest)]) == NO_ID
            found, before = found + ((joined == 0) | (before == END)), point
        if at == end:
            word, before = word + 1, END
    state[0], state[1], state[2], write[found] = at, word, before, at
    return found + (at == offsets[-1])


@kernel
def _spell(
    points: Array,
    starts: Array,
    ends: Array,
    symbols: Array,
    byte_ids: Array,
    unknown: int,
    fused: bool,
    out: Array,
    offsets: Array,
) -> None:
    """Write the ids that merging starts from.

    As in `tokenizers`, an unknown token waits for the next known character, or the word's end. So
    the bytes of characters in between come before it.
    """
    read, symbol, write, to = pointer(points), pointer(symbols), pointer(out), 0
    rows, columns = symbols.shape
    for word in range(len(starts)):
        start, end, waiting = int64(starts[word]), int64(ends[word]), False
        for at in range(start, end):
            point, row = int64(read[at]), WITHIN * (at > start) + LAST * (at + 1 == end) & rows - 1
            id_ = symbol[row * columns + min(point, columns - 1)]
            if id_ != NO_ID:
                write[to], write[to + waiting] = unknown, id_
                to, waiting = to + waiting + 1, False
                continue
            size = write_bytes(point, pointer(byte_ids), write, to)
            to += size
            if not size and unknown != NO_ID:
                write[to] = unknown
                to, waiting = to + (waiting and not fused), True
        write[to] = unknown
        offsets[word + 1] = to = to + waiting
