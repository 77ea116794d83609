"""Read the bytes of words as the code points that a vocabulary is spelled in."""

from typing import NamedTuple

import numpy as np

from bpe_spark.kernels.jit import Array, Pointer, helper, int64, kernel, pointer

END = 0xFFFFFFFF
"""Stands after each word, and is in no token."""
NO_ID = 0xFFFFFFFF
"""In a table of ids, where the vocabulary has no such token."""
_SHORT_TEXT = 1 << 12


class Points(NamedTuple):
    """Word i is `points[starts[i]:ends[i]]`, and `END` follows it. All are uint32."""

    points: Array
    starts: Array
    ends: Array

    @classmethod
    def of(cls, names: list[str]) -> "Points":
        lengths = np.fromiter(map(len, names), np.uint32, len(names))
        ends = np.cumsum(lengths + 1, dtype=np.uint32) - 1
        points = np.frombuffer(bytearray("\0".join([*names, ""]), "utf-32-le"), np.uint32)
        points[ends] = END
        return cls(points, ends - lengths, ends)

    @classmethod
    def between_ends(cls, points: Array) -> "Points":
        ends = np.flatnonzero(points == END).astype(np.uint32)
        return cls(points, np.append(np.uint32(0), ends[:-1] + 1), ends)


class Alphabet(NamedTuple):
    """`singles` has the code point of each byte that is a character alone. The rest is UTF-8."""

    singles: Array

    @classmethod
    def utf8(cls, space: str = " ") -> "Alphabet":
        """`space` is what the vocabulary has for the byte 0x20."""
        singles = np.arange(0x80, dtype=np.uint32)
        singles[0x20] = ord(space)
        return cls(singles)

    @classmethod
    def of_bytes(cls, characters: str) -> "Alphabet":
        """For a byte-level vocabulary, which has one of 256 `characters` for each byte."""
        return cls(np.array([*map(ord, characters)], np.uint32))

    @property
    def byte_level(self) -> bool:
        return len(self.singles) == 256

    def as_bytes(self, tokens: Points) -> Points:
        """Byte-level `tokens` with a byte for each character, or else `END`."""
        byte_of = np.full(self.singles.max() + 2, END, np.uint32)
        byte_of[self.singles] = np.arange(256)
        return tokens._replace(points=byte_of.take(tokens.points, mode="clip"))

    def read(self, text: Array, starts: Array, ends: Array) -> Points:
        points = np.empty(room_for(text, starts, ends) + len(starts), np.uint32)
        firsts, lasts = np.empty_like(starts), np.empty_like(ends)
        size = _read(text, starts, ends, self.singles, points, firsts, lasts)
        return Points(points[:size], firsts, lasts)


def room_for(text: Array, starts: Array, ends: Array) -> int:
    """At least the bytes in some words that don't overlap. Adding up takes long for one line."""
    return len(text) if len(text) <= _SHORT_TEXT else int((ends - starts).sum())


@helper
def decoded(text: Pointer, at: int) -> tuple[int, int]:
    """The code point of the two to four bytes from `at` on, and where they end."""
    lead, second = int64(text[at]), int64(text[at + 1]) & 0x3F
    if lead < 0xE0:
        return (lead & 0x1F) << 6 | second, at + 2
    three = (lead & 0x0F) << 12 | second << 6 | int64(text[at + 2]) & 0x3F
    if lead < 0xF0:
        return three, at + 3
    return three << 6 | int64(text[at + 3]) & 0x3F, at + 4


@helper
def next_point(text: Pointer, at: int, single: Pointer, singles: int) -> tuple[int, int]:
    """The code point at `at`, and where it ends. `single` points to an `Alphabet`'s `singles`."""
    if text[at] < singles:
        return int64(single[text[at]]), at + 1
    return decoded(text, at)


@helper
def utf8_byte(point: int, index: int, size: int) -> int:
    """One of the `size` bytes of a code point."""
    bits = point >> 6 * (size - 1 - index)
    if index:
        return 0x80 | bits & 0x3F
    return (0xF00 >> size & 0xF0) | bits if size > 1 else bits


@helper
def write_bytes(point: int, byte_ids: Pointer, out: Pointer, to: int) -> int:
    """Write the ids of a code point's bytes. Returns how many, or 0 if one of them has no id."""
    size = 1 + (point >= 0x80) + (point >= 0x800) + (point >= 0x10000)
    for index in range(size):
        out[to + index] = id_ = byte_ids[utf8_byte(point, index, size)]
        if id_ == NO_ID:
            return 0
    return size


@kernel
def _read(
    text: Array, starts: Array, ends: Array, singles: Array, out: Array, firsts: Array, lasts: Array
) -> int:
    read, single, write, to = pointer(text), pointer(singles), pointer(out), 0
    for word in range(len(starts)):
        at, end, firsts[word] = int64(starts[word]), int64(ends[word]), to
        while at < end:
            write[to], at = next_point(read, at, single, len(singles))
            to += 1
        lasts[word], write[to] = to, END
        to += 1
    return to
