"""Encode words as the pieces with the highest sum of scores, exactly as `tokenizers` does.

Ways that differ only in order, such as "a" + "aa" and "aa" + "a", tie but for rounding. So sums
are taken in doubles from the start of the whole word, and a word is never cut beforehand.
"""

from typing import NamedTuple

import numpy as np

from bpe_spark.errors import BpeSparkError
from bpe_spark.kernels.jit import Array, Pointer, helper, int64, kernel, pointer, prefetch
from bpe_spark.kernels.points import END, NO_ID, Alphabet, Points, write_bytes
from bpe_spark.kernels.trie import NO_MATCH, Trie

UNKNOWN_PENALTY = 10.0
"""How far an unknown character scores below the worst piece."""
_AHEAD = 8  # Places between asking for a piece's row and reading it.
_LOW_HALF = 0xFFFFFFFF


class UnigramTables(NamedTuple):
    alphabet: Alphabet
    trie: Trie
    rows: Array
    """Row 0 is for an unknown character, and row i + 1 for piece i.

    Each holds the bits of its score, and: the next row to try << 32 | its length. That row is the
    longest piece that it starts with, down to one character, known or not. Then it is -1.
    """
    byte_ids: Array
    """The ids that spell an unknown character, where the model falls back on bytes."""
    unknown: int

    @classmethod
    def of(
        cls, alphabet: Alphabet, pieces: Points, scores: Array, byte_ids: Array, unknown: int
    ) -> "UnigramTables":
        trie = Trie.of(pieces)
        beginnings = pieces.points.copy()
        beginnings[pieces.ends.astype(np.int64) - 1] = END
        shorter = trie.longest(beginnings, pieces.starts).astype(np.int64) + 1
        shorter[trie.lengths == 1] = -1
        bits = np.append(scores.min() - UNKNOWN_PENALTY, scores).view(np.int64)
        links = np.append(-1 << 32 | 1, shorter << 32 | trie.lengths)
        return cls(alphabet, trie, np.column_stack([bits, links]), byte_ids, unknown)

    def segment(self, text: Array, starts: Array, ends: Array) -> tuple[Array, Array]:
        points, starts, ends = self.alphabet.read(text, starts, ends)
        size = len(points)
        pieces = self.trie.longest(points, np.arange(size, dtype=np.uint32))
        _choose(starts, ends, self.rows, np.empty(size), np.empty(size, np.int32), pieces)
        out, offsets = np.empty(4 * size, np.uint32), np.zeros(len(starts) + 1, np.uint32)
        _write(points, starts, ends, pieces, self.rows, self.byte_ids, self.unknown, out, offsets)
        ids = out[: offsets[-1]]
        if self.unknown == NO_ID and (ids == NO_ID).any():
            raise BpeSparkError(
                "a document has a character that the tokenizer lacks, and the tokenizer has no "
                "unknown token to put in its place. Set unk_id in its tokenizer.json."
            )
        return ids, offsets


@kernel
def _choose(
    starts: Array, ends: Array, rows: Array, totals: Array, arrivals: Array, pieces: Array
) -> None:
    """Viterbi. `pieces` has the longest piece at each place, and gets those of the best way.

    `totals` gets the best sum up to each place, and `arrivals` the row of its last piece.
    Of equal sums the first counts, which is the one with the longest last piece.
    """
    cell, total, arrival, piece = pointer(rows), pointer(totals), pointer(arrivals), pointer(pieces)
    for at in range(len(totals)):
        total[at], arrival[at] = -np.inf, 0
    for word in range(len(starts)):
        start, end = int64(starts[word]), int64(ends[word])
        total[start] = 0
        for at in range(start, end):
            prefetch(cell, 2 * piece[min(at + _AHEAD, len(pieces) - 1)] + 2)
            row, so_far = piece[at] + 1, total[at]
            while row >= 0:
                score, link = np.int64(cell[2 * row]).view(np.float64), cell[2 * row + 1]
                reach = at + (link & _LOW_HALF)
                better = -int64(so_far + score > total[reach])
                arrival[reach] ^= (arrival[reach] ^ row) & better
                total[reach], row = max(total[reach], so_far + score), link >> 32
        while end > start:
            row = arrival[end]
            end -= cell[2 * row + 1] & _LOW_HALF
            piece[end] = row - 1


@helper
def _write_unknown(
    text: Pointer, start: int, end: int, byte_ids: Pointer, unknown: int, out: Pointer, first: int
) -> int:
    """Write a stretch as bytes, or else as one unknown token. Returns where the ids end."""
    to = first
    for at in range(start, end):
        size = write_bytes(int64(text[at]), byte_ids, out, to)
        if not size:
            out[first] = unknown
            return first + 1
        to += size
    return to


@kernel
def _write(
    points: Array,
    starts: Array,
    ends: Array,
    pieces: Array,
    rows: Array,
    byte_ids: Array,
    unknown: int,
    out: Array,
    offsets: Array,
) -> None:
    """Write the chosen `pieces`. Unknown characters and the unknown token's own text are fused."""
    piece, cell, write, to = pointer(pieces), pointer(rows), pointer(out), 0
    for word in range(len(starts)):
        at, end = int64(starts[word]), int64(ends[word])
        while at < end:
            first, id_ = at, piece[at]
            at = after = at + (cell[2 * id_ + 3] & _LOW_HALF)
            if (id_ == NO_MATCH) | (id_ == unknown):
                while at < end and (piece[at] == NO_MATCH or piece[at] == unknown):
                    at += cell[2 * piece[at] + 3] & _LOW_HALF
            if id_ == NO_MATCH or at > after:
                text, bytes_ = pointer(points), pointer(byte_ids)
                to = _write_unknown(text, first, at, bytes_, unknown, write, to)
            else:
                write[to], to = id_, to + 1
        offsets[word + 1] = to
