"""SentencePiece's compiled table of replacements, applied as `tokenizers` applies it.

SentencePiece takes the longest key at each place. `tokenizers` goes grapheme by grapheme: one of
under six bytes is replaced whole by the *shortest* key that it starts with, and in any other each
character is looked up alone.

The table is the size of a trie in four bytes, that trie (a double array, as Darts-clone lays it
out), and the replacements, each ending in a zero byte.
"""

import base64
from typing import NamedTuple

import numpy as np

from bpe_spark.kernels.jit import Array, Pointer, helper, int64, kernel, lowest_bit, pointer
from bpe_spark.text import repertoire
from bpe_spark.text.characters import decode, encode, previous
from bpe_spark.text.editing import STRIDE, copy_text, room_for
from bpe_spark.text.sieve import lead_bytes, sieve_of, sift
from bpe_spark.text.tables import stored
from bpe_spark.text.unicode import CODE_POINTS, members

_SHORT_GRAPHEME = 5
# What decides where graphemes end (Unicode's annex 29), and whether a character needs a look.
_CONTROL, _EXTEND, _SPACING, _PREPEND, _PICTURE, _CONSONANT, _LINKER, _IN_CONJUNCT, _LOOK = (
    1 << bit for bit in range(9)
)
_LEADING, _VOWEL, _TRAILING, _OPEN_SYLLABLE, _CLOSED_SYLLABLE = (1 << bit for bit in range(9, 14))
_PROPERTIES = {
    _CONTROL: r"[\p{GCB=Control}\r\n]",
    _EXTEND: r"[\p{GCB=Extend}\u200d]",
    _SPACING: r"\p{GCB=SpacingMark}",
    _PREPEND: r"\p{GCB=Prepend}",
    _PICTURE: r"\p{Extended_Pictographic}",
    _IN_CONJUNCT: r"[\p{GCB=Extend}\u200d--\u200c]",
    _LEADING: r"\p{GCB=L}",
    _VOWEL: r"\p{GCB=V}",
    _TRAILING: r"\p{GCB=T}",
    _OPEN_SYLLABLE: r"\p{GCB=LV}",
    _CLOSED_SYLLABLE: r"\p{GCB=LVT}",
}
_LISTED_PROPERTIES = {
    _EXTEND | _IN_CONJUNCT: repertoire.EXTENDERS_OF_17,
    _SPACING: repertoire.SPACING_MARKS_OF_17,
    _PICTURE: repertoire.FUTURE_EMOJI,
    _CONSONANT: repertoire.CONJUNCT_CONSONANTS,
    _LINKER: repertoire.CONJUNCT_LINKERS,
}
_JOINER = 0x200D


class Precompiled(NamedTuple):
    trie: Array
    replacements: Array
    properties: Array
    """By code point."""
    sieve: Array

    @classmethod
    def of(cls, charsmap: str) -> "Precompiled":
        """From base 64. Raises `ValueError` if that is not a table."""
        return cls(*_tables(charsmap))

    def apply(self, data: Array, offsets: Array) -> tuple[Array, Array]:
        size, new_offsets = int(offsets[-1]) - int(offsets[0]), np.empty_like(offsets)
        room = size + size // 8 + STRIDE
        while True:
            new_data = room_for(room)
            size = _apply(data, offsets, *self, new_data, new_offsets)
            if size <= room:
                return new_data[:size], new_offsets
            room = size


@stored
def _tables(charsmap: str) -> list[Array]:
    table = bytearray(base64.b64decode(charsmap, validate=True))
    size = int.from_bytes(table[:4], "little")
    trie, replacements = np.frombuffer(table, "<u4", size // 4, 4).copy(), table[4 + size :]
    replacements.decode()
    if not len(trie) or size % 4:
        raise ValueError("no trie")
    properties = np.zeros(CODE_POINTS, np.uint16)
    for bit, character_set in _PROPERTIES.items():
        properties[members(character_set)] |= bit
    for bits, ranges in _LISTED_PROPERTIES.items():
        properties[list(map(ord, repertoire.characters(ranges)))] |= bits
    properties[properties & (_EXTEND | _SPACING | _PREPEND) != 0] |= _LOOK
    properties[ord("\r")] |= _LOOK
    texts = np.frombuffer(replacements + b"\0", np.uint8)
    # A leaf that pointed into a character would put broken UTF-8 before the other kernels.
    leaves = trie[trie >> 31 == 1] & 0x7FFFFFFF
    if (texts[leaves[leaves < len(texts)]] & 0xC0 == 0x80).any():
        raise ValueError("a replacement that starts inside a character")
    _mark_keys(trie, properties, np.empty(4, np.uint8))
    return [trie, texts, properties, sieve_of(lead_bytes(np.flatnonzero(properties & _LOOK)))]


@helper
def _shortest_key(text: Pointer, start: int, end: int, trie: Pointer, units: int) -> int:
    """Where the replacement starts for the shortest key that begins `text[start:end]`, or -1."""
    unit, node = int64(trie[0]), 0
    for at in range(start, end):
        node ^= unit >> 10 << (unit >> 6 & 8) ^ text[at]
        if not text[at] or node >= units or trie[node] & 0x800000FF != text[at]:
            break
        unit = int64(trie[node])
        leaf = node ^ unit >> 10 << (unit >> 6 & 8)
        if unit & 0x100 and leaf < units and trie[leaf] >> 31:
            return trie[leaf] & 0x7FFFFFFF
    return -1


@kernel
def _mark_keys(trie: Array, properties: Array, spelled: Array) -> None:
    """Have each character looked at that has a replacement. `spelled` is four bytes of scratch."""
    for point in range(len(properties)):
        end = encode(point, pointer(spelled), 0)
        if _shortest_key(pointer(spelled), 0, end, pointer(trie), len(trie)) >= 0:
            properties[point] |= _LOOK


@helper
def _joins(text: Pointer, floor: int, at: int, property_of: Pointer) -> bool:
    """Whether the character at `at` is in the grapheme before it.

    Flags are passed over: their letters have four bytes each, so no short grapheme holds one.
    """
    back = previous(text, at)
    left_point = decode(text, back)[0]
    left, right = property_of[left_point], property_of[decode(text, at)[0]]
    if (left | right) & _CONTROL:
        return left_point == 0x0D and text[at] == 0x0A
    if right & (_EXTEND | _SPACING) or left & _PREPEND:
        return True
    if left & _LEADING:
        return right & (_LEADING | _VOWEL | _OPEN_SYLLABLE | _CLOSED_SYLLABLE) != 0
    if left & (_OPEN_SYLLABLE | _VOWEL | _CLOSED_SYLLABLE | _TRAILING):
        is_open = left & (_OPEN_SYLLABLE | _VOWEL)
        return right & (_VOWEL | _TRAILING if is_open else _TRAILING) != 0
    # An emoji after a joiner, or a consonant after a linker, joins an earlier one of its kind.
    is_emoji = right & _PICTURE != 0 and left_point == _JOINER
    if not is_emoji and not right & _CONSONANT:
        return False
    between, linked = _EXTEND if is_emoji else _IN_CONJUNCT, is_emoji
    while left & between and back > floor:
        linked |= left & _LINKER != 0
        back = previous(text, back)
        left_point = decode(text, back)[0]
        left = property_of[left_point]
        if is_emoji and left_point == _JOINER:
            break
    return linked and left & (_PICTURE if is_emoji else _CONSONANT) != 0


@helper
def _grapheme(
    text: Pointer, floor: int, at: int, end: int, property_of: Pointer
) -> tuple[int, int]:
    """The span of the grapheme that holds `text[at]`, or enough of it to show that it is long."""
    start, stop = at, decode(text, at)[1]
    while start > floor and stop - start <= _SHORT_GRAPHEME:
        if not _joins(text, floor, start, property_of):
            break
        start = previous(text, start)
    while stop < end and stop - start <= _SHORT_GRAPHEME and _joins(text, floor, stop, property_of):
        stop = decode(text, stop)[1]
    return start, stop


@kernel
def _apply(
    data: Array,
    offsets: Array,
    trie: Array,
    replacements: Array,
    properties: Array,
    sieve: Array,
    new_data: Array,
    new_offsets: Array,
) -> int:
    """Returns the size of the new text, and writes it as far as `new_data` has room.

    The old text up to `done` has become the new up to `size`.
    """
    text, property_of, write = pointer(data), pointer(properties), pointer(new_data)
    done, total, room = int64(offsets[0]), int64(offsets[-1]), len(new_data) - STRIDE
    size = row = 0
    for chunk in range(done, total, 64):
        maybe = sift(text, chunk, total, pointer(sieve))
        while maybe:
            at = chunk + lowest_bit(maybe)
            maybe &= maybe - np.uint64(1)
            point, after = decode(text, at)
            if at < done or not property_of[point] & _LOOK:
                continue
            while offsets[row] <= at:
                new_offsets[row] = size + offsets[row] - done
                row += 1
            floor, end = int64(offsets[row - 1]), int64(offsets[row])
            start, stop = _grapheme(text, floor, at, end, property_of)
            found = -1
            if stop - start <= _SHORT_GRAPHEME:
                found = _shortest_key(text, start, stop, pointer(trie), len(trie))
            if found < 0:
                start, stop = at, after
                found = _shortest_key(text, start, stop, pointer(trie), len(trie))
            if not 0 <= found < len(replacements):
                continue
            if size + start - done <= room:
                copy_text(text, done, start, len(data), write, size)
            size, done = size + start - done, stop
            while replacements[found]:
                write[min(size, room)] = replacements[found]
                size, found = size + 1, found + 1
    for later in range(row, len(offsets)):
        new_offsets[later] = size + offsets[later] - done
    if size + total - done <= room:
        copy_text(text, done, total, len(data), write, size)
    return size + total - done
