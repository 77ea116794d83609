"""Encode words with merges, exactly as `tokenizers` does: bytes, characters or both."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bpe_spark.bpe.characters import head_table, starting_ids
from bpe_spark.bpe.cuts import Cuts
from bpe_spark.bpe.ranks import merged, rank_table
from bpe_spark.kernels.jit import Array, Pointer, helper, int64, kernel, pointer
from bpe_spark.kernels.perfect import PerfectTable
from bpe_spark.kernels.points import NO_ID, Alphabet, Points, write_bytes
from bpe_spark.kernels.trie import NO_MATCH, Trie
from bpe_spark.kernels.words import copy_spans, offsets_of

WITHIN, LAST = 1, 2
"""Added up, they give the row of `BpeTables.symbols` for a character's place in its word."""
CUT_OVER = 12
"""Bytes in the average word. Shorter words repeat often enough as they are."""
Spelling = tuple[Pointer, int, int, Pointer, int, bool]
"""`BpeTables.symbols` with its rows and columns, and then the fields of `Unknown`."""


class Unknown(NamedTuple):
    """What a character with no token becomes: bytes, or else the unknown token, or else nothing."""

    byte_ids: Array
    id: int
    fused: bool
    """Whether neighbouring unknown characters share one token."""

    @property
    def ids(self) -> Array:
        ids = np.append(self.byte_ids, self.id)
        return ids[ids != NO_ID]

    @property
    def needs_context(self) -> bool:
        """Whether a word could come out otherwise if it were cut beside such a character."""
        lacking = self.byte_ids == NO_ID
        one_for_one = lacking.all() and self.id != NO_ID and not self.fused
        return bool(lacking.any() and not one_for_one)


class BpeTables(NamedTuple):
    alphabet: Alphabet
    ranks: PerfectTable
    symbols: Array
    """The id of each code point, ending with `NO_ID` for all higher ones.

    It has one row, or four where a prefix or a suffix marks a token's place in its word.
    """
    unknown: Unknown
    """No merge may use its tokens."""
    byte_starts: tuple[Array, Array] | None = None
    """For a plain byte-level model: the id of each byte, and `characters.head_table`."""
    cuts: Cuts | None = None
    whole: tuple[Trie, Array] | None = None
    """Words that are one token whatever the merges say, and their ids."""

    @classmethod
    def of(
        cls,
        alphabet: Alphabet,
        tokens: Points,
        ids: Array,
        merges: Array,
        symbols: Array,
        unknown: Unknown,
    ) -> "BpeTables":
        """`ids` are those of `tokens`. `merges` has rows of (left, right, merged) ids."""
        tables = cls(alphabet, rank_table(merges), symbols, unknown)
        if len(symbols) > 1:
            return tables
        row_of = np.zeros(ids.max() + 1, np.int32)
        row_of[ids] = np.arange(len(ids))
        pairs = row_of[merges[:, :2]]
        if not alphabet.byte_level:
            sticky = symbols[0] == NO_ID if unknown.needs_context else None
            return tables._replace(cuts=Cuts.of_characters(alphabet, tokens, pairs, sticky))
        if len(unknown.ids):
            return tables
        spelled, byte_ids = alphabet.as_bytes(tokens), symbols[0, alphabet.singles]
        heads = head_table(merges, spelled, pairs, tables.ranks, byte_ids)
        cuts = Cuts.of_bytes(spelled, pairs, byte_ids, heads)
        return tables._replace(byte_starts=(byte_ids, heads), cuts=cuts)

    def with_whole_words(self, tokens: Points, ids: Array) -> "BpeTables":
        """With each of `tokens` taken whole. Only those that merging doesn't give are stored."""
        made, offsets = merged(*self._starting_ids(tokens), self.ranks)
        missed = (np.diff(offsets) != 1) | (np.append(made, NO_ID)[offsets[:-1]] != ids)
        trie = Trie.of(Points(tokens.points, tokens.starts[missed], tokens.ends[missed]))
        return self._replace(whole=(trie, ids[missed])) if missed.any() else self

    def pieces(self, text: Array, offsets: Array) -> Iterator[Array]:
        """Yield blocks of `offsets`, with more of them where that is safe and pays."""
        return iter([offsets]) if self.whole else self._cut(text, offsets)

    def segment(self, text: Array, starts: Array, ends: Array) -> tuple[Array, Array]:
        if self.whole is None:
            return self._merged(text, starts, ends)
        trie, whole_ids = self.whole
        tokens = trie.whole(self.alphabet.read(text, starts, ends))
        taken = tokens != NO_MATCH
        # Only now may the others be cut: a piece that spells such a token is not taken whole.
        words = offsets_of((ends - starts) * ~taken)
        others = np.empty(words[-1], np.uint8)
        copy_spans(text, starts, words, 1, others)
        cuts = np.concatenate([words[:1], *(block[1:] for block in self._cut(others, words))])
        ids, offsets = self._merged(others, cuts[:-1], cuts[1:])
        offsets = offsets[cuts.searchsorted(words)]
        ids = np.insert(ids, offsets[:-1][taken].astype(int), whole_ids[tokens[taken]])
        return ids, offsets + offsets_of(taken)

    def _cut(self, text: Array, offsets: Array) -> Iterator[Array]:
        long = offsets.item(-1) - offsets.item(0) > CUT_OVER * (len(offsets) - 1)
        return self.cuts.pieces(text, offsets) if self.cuts and long else iter([offsets])

    def _merged(self, text: Array, starts: Array, ends: Array) -> tuple[Array, Array]:
        if self.byte_starts is None:
            ids, offsets = self._starting_ids(self.alphabet.read(text, starts, ends))
        else:
            ids, offsets = starting_ids(text, starts, ends, *self.byte_starts)
        return merged(ids, offsets, self.ranks)

    def _starting_ids(self, words: Points) -> tuple[Array, Array]:
        ids = np.empty(4 * len(words.points), np.uint32)
        offsets = np.zeros(len(words.starts) + 1, np.uint32)
        _spell(*words, self.symbols, *self.unknown, ids, offsets)
        return ids, offsets


@helper
def spell_points(
    read: Pointer, start: int, end: int, spelling: Spelling, write: Pointer, to: int
) -> int:
    """Write one word's starting ids from `to` on. Returns their end, where it may write too.

    As in `tokenizers`, an unknown token waits for the next known character, or the word's end. So
    the bytes of characters in between come before it.
    """
    symbol, rows, columns, byte_ids, unknown, fused = spelling
    waiting = False
    for at in range(start, end):
        point, row = int64(read[at]), WITHIN * (at > start) + LAST * (at + 1 == end) & rows - 1
        id_ = symbol[row * columns + min(point, columns - 1)]
        if id_ != NO_ID:
            write[to], write[to + waiting] = unknown, id_
            to, waiting = to + waiting + 1, False
            continue
        size = write_bytes(point, byte_ids, write, to)
        to += size
        if not size and unknown != NO_ID:
            write[to] = unknown
            to, waiting = to + (waiting and not fused), True
    write[to] = unknown
    return to + waiting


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
    """Write the ids that merging starts from."""
    read, write, to = pointer(points), pointer(out), 0
    rows, columns = symbols.shape
    spelling = pointer(symbols), rows, columns, pointer(byte_ids), unknown, fused
    for word in range(len(starts)):
        start, end = int64(starts[word]), int64(ends[word])
        offsets[word + 1] = to = spell_points(read, start, end, spelling, write, to)
