"""Cut long words between characters that no merge joins. The pieces repeat far more often.

A merge that crosses a place joins a token that ends there to one that starts there. Each is known
by its side: its outermost character, or, if a byte-level token is only part of a character, a
code for that fragment. A character can meet its neighbour whole, or as the fragment it starts as.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bpe_spark.bpe.pairs import PART, SPREAD, spread
from bpe_spark.kernels.jit import Array, Pointer, helper, int64, kernel, pointer
from bpe_spark.kernels.points import END, NO_ID, Alphabet, Points, decoded, utf8_byte

# The codes of fragments lie beyond Unicode: a first byte, two first bytes, or a last byte.
_ONE_BYTE, _TWO_BYTES = 0x200000, 0x300000
_SPACE = 0x20
_INSIDE = -1  # The side of a token that ends or starts inside a character.
_STICKY = 0xFFFFFFFF  # For a character that is never cut from its neighbours.
_BITS_PER_PAIR, _LEAST_BITS = 64, 1 << 17


class PairFilter(NamedTuple):
    """One bit for each hash of a pair, which is quick to ask for one pair at a time.

    About 1% of other pairs pass too. That is harmless: leaving a word uncut is never wrong.
    """

    bits: Array
    shift: int

    @classmethod
    def of(cls, pairs: Array) -> "PairFilter":
        width = max(_BITS_PER_PAIR * len(pairs), _LEAST_BITS).bit_length()
        bits = np.zeros(1 << width - 3, np.uint8)
        left, right = pairs.astype(np.uint64).T
        at = (left << np.uint64(32) | right) * SPREAD >> np.uint64(64 - width)
        np.bitwise_or.at(bits, at >> np.uint64(3), (1 << (at & np.uint64(7))).astype(np.uint8))
        return cls(bits, 64 - width)


class Cuts(NamedTuple):
    joined: PairFilter
    """The pairs of sides that some merge joins."""
    fragments: Array
    """For each code point, and last for all higher ones: the sides that it starts with.

    It has no rows if every character starts whole.
    """
    ascii_cuts: Array
    """What those two come to for each pair of ASCII characters: 1 where they are cut."""

    @classmethod
    def of_characters(
        cls, alphabet: Alphabet, tokens: Points, pairs: Array, sticky: Array | None
    ) -> "Cuts":
        """`pairs` are rows of `tokens`. `sticky` flags code points, and last all higher ones."""
        lasts, firsts = tokens.points[tokens.ends.astype(int) - 1], tokens.points[tokens.starts]
        space = alphabet.singles[_SPACE]  # Sides are as the text has them.
        lasts[lasts == space] = firsts[firsts == space] = _SPACE
        sides = np.empty(0)
        if sticky is not None:
            sides = np.where(sticky, _STICKY, np.arange(len(sticky)))
            sides[_SPACE] = _STICKY if sticky[space] else _SPACE
        fragments = np.column_stack([sides, sides]).astype(np.uint32)
        return cls._of(lasts[pairs[:, 0]], firsts[pairs[:, 1]], fragments)

    @classmethod
    def of_bytes(cls, tokens: Points, pairs: Array, byte_ids: Array, heads: Array) -> "Cuts":
        """`tokens` are spelled in bytes. `heads` are those of `characters.head_table`."""
        sides = np.empty((3, len(tokens.starts)), np.int64)
        _find_sides(*tokens, sides)
        lefts, rights = np.tile(sides[0, pairs[:, 0]], 2), sides[1:, pairs[:, 1]].ravel()
        wanted = (lefts != _INSIDE) & (rights != _INSIDE)
        fragments = np.full((len(heads) + 1, 2), _STICKY, np.uint32)
        _find_fragments(byte_ids, heads, fragments)
        return cls._of(lefts[wanted], rights[wanted], fragments)

    @classmethod
    def _of(cls, lefts: Array, rights: Array, fragments: Array) -> "Cuts":
        keys = np.sort(lefts.astype(np.uint64) << np.uint64(32) | rights.astype(np.uint64))
        joins = keys[np.diff(keys, prepend=~keys[:1]) != 0].view(np.uint32).reshape(-1, 2)[:, ::-1]
        ascii_cuts, sticky = np.ones((0x80, 0x80), np.uint8), fragments[:0x80, 0] == _STICKY
        ascii_cuts[*joins[joins.max(axis=1) < 0x80].T] = 0
        ascii_cuts[np.flatnonzero(sticky)] = ascii_cuts[:, np.flatnonzero(sticky)] = 0
        return cls(PairFilter.of(joins), fragments, ascii_cuts)

    def pieces(self, text: Array, offsets: Array) -> Iterator[Array]:
        """Yield `offsets` in consecutive blocks, with the cuts among them."""
        tables, end = (*self.joined, self.fragments, self.ascii_cuts), offsets.item(-1)
        at = piece = offsets.item(0)
        word, before = 0, END
        while at < end:
            cuts = np.empty(min(end - at, PART) + 2, np.uint32)
            found, at, word, before = _cut(text, offsets, *tables, piece, at, word, before, cuts)
            piece = cuts.item(found - 1)
            yield cuts[:found]

    def in_short(self, text: Array, offsets: Array) -> Array:
        """All the `pieces` at once, for `offsets` that span a `text` of 1 to `PART` bytes."""
        (bits, shift), fragments, ascii_cuts = self
        cuts = np.empty(len(text) + 2, np.uint32)
        return cuts[
            : _cut(text, offsets, bits, shift, fragments, ascii_cuts, 0, 0, 0, END, cuts)[0]
        ]


@helper
def _continues(byte: int) -> bool:
    return byte >> 6 == 2


@kernel
def _find_sides(data: Array, starts: Array, ends: Array, sides: Array) -> None:
    """Rows: each token's last side, its first, and the first byte of a first side of two bytes."""
    for token in range(len(starts)):
        start, end = int64(starts[token]), int64(ends[token])
        first, second, third = data[start], data[min(start + 1, end)], data[min(start + 2, end)]
        side, lead = int64(first) if first < 0x80 else _INSIDE, _INSIDE
        if 0xC0 <= first < 0xF0:
            side, bits = _ONE_BYTE + first, (first & 0x1F) << 6 | second & 0x3F
            if _continues(second) and first < 0xE0:
                side = bits
            elif _continues(second) and _continues(third):
                side = bits << 6 | third & 0x3F
            elif _continues(second):
                side, lead = _TWO_BYTES + bits, side
        # `END` stands before each token too, at index -1 for the first.
        last, before, earlier = data[end - 1], data[max(end - 2, -1)], data[max(end - 3, -1)]
        sides[0, token], bits = last if last < 0x80 else _INSIDE, (before & 0x3F) << 6 | last & 0x3F
        if _continues(last):
            sides[0, token] = _ONE_BYTE + last
            if before >> 5 == 0b110:
                sides[0, token] = bits
            elif _continues(before) and earlier >> 4 == 0b1110:
                sides[0, token] = (earlier & 0x0F) << 12 | bits
        sides[1, token], sides[2, token] = side, lead


@kernel
def _find_fragments(byte_ids: Array, heads: Array, fragments: Array) -> None:
    """A character with a byte that is dropped stays sticky, since its neighbours' bytes meet."""
    for point in range(len(heads)):
        covered, size = heads[point] & 3, 1 + (point >= 0x80) + (point >= 0x800)
        if covered == size or (size == 1 and byte_ids[point] != NO_ID):
            fragments[point, 0] = fragments[point, 1] = point
        elif covered:
            lead = _ONE_BYTE + utf8_byte(point, 0, size)
            fragments[point, 0] = _TWO_BYTES + (point >> 6) if covered == 2 else lead
            fragments[point, 1] = _ONE_BYTE + utf8_byte(point, size - 1, size)


@helper
def _joins(bits: Pointer, shift: int, left: int, right: int) -> int:
    """Its lowest bit says whether the pair is in the set."""
    place = spread((np.uint64(left) << np.uint64(32)) + np.uint64(right), shift)
    return int64(bits[place >> 3]) >> (place & 7)


@helper
def may_join(bit: Pointer, shift: int, side: Pointer, highest: int, before: int, point: int) -> int:
    """0 if two code points can be cut apart. `side` is `Cuts.fragments`, up to row `highest`."""
    joined = _joins(bit, shift, before, point)
    if highest >= 0:
        left, right = side[2 * min(before, highest) + 1], side[2 * min(point, highest)]
        joined |= _joins(bit, shift, before, right) | _joins(bit, shift, left, point)
        joined |= _joins(bit, shift, left, right) | int64(left | right) >> 31  # If `_STICKY`.
    return joined & 1


@kernel
def _cut(
    text: Array,
    offsets: Array,
    bits: Array,
    shift: int,
    fragments: Array,
    ascii_cuts: Array,
    piece: int,
    at: int,
    word: int,
    before: int,
    cuts: Array,
) -> tuple[int, int, int, int]:
    """List the start of the open `piece`, those in the `PART` bytes from `at`, and the very end.

    `at` is in `word`, and `before` is the code point before it, or `END`. Returns the number of
    `cuts`, and those three for the next call.
    """
    read, bit, write, ascii_cut = pointer(text), pointer(bits), pointer(cuts), pointer(ascii_cuts)
    side, highest = pointer(fragments), len(fragments) - 1
    stop, found, write[0] = min(at + PART, offsets[-1]), int64(piece < at), piece
    while at < stop:
        end = int64(offsets[word + 1])
        until = min(end, stop)
        while at < until:
            point, write[found] = int64(read[at]), at
            if point | before < 0x80:
                at, found, before = at + 1, found + ascii_cut[before << 7 | point], point
                continue
            if point >> 4 == 0b1110 and at + 3 <= end:  # The commonest case in long words.
                point, at = decoded(read, at)
            elif point < 0x80:
                at += 1
            elif point < 0xC0 or at + 2 + (point >= 0xE0) + (point >= 0xF0) > end:
                point, at = _ONE_BYTE, at + 1  # A byte-level word may hold part of a character.
            else:
                point, at = decoded(read, at)
            joined = may_join(bit, shift, side, highest, before, point)
            found, before = found + ((joined ^ 1) | before >> 31), point  # `END` has that bit.
        if at == end:
            word, before = word + 1, END
    write[found] = at
    return found + (at == offsets[-1]), at, word, before
