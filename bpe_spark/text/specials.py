"""Cut special tokens out of documents, as `tokenizers` finds them: leftmost, then longest."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from bpe_spark.kernels.jit import (
    Array,
    Pointer,
    helper,
    int64,
    kernel,
    lowest_bit,
    match64,
    pointer,
)
from bpe_spark.kernels.words import Words, copy_spans, offsets_of

_WHITE_SPACE = "\t\n\v\f\r \x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(
    map(chr, range(0x2000, 0x200B))
)
_SPACES = np.array([int.from_bytes(space.encode()) for space in _WHITE_SPACE])


class Segments(NamedTuple):
    """The stretches of text between special tokens. Some may be empty."""

    data: Array
    offsets: Array
    followers: Array
    """The index of the special token after each segment, or -1 where its document ends."""


class SpecialTokens:
    """Those `tokens` that are in `take_space` also take the white space before them."""

    def __init__(self, tokens: Sequence[str], take_space: Collection[str] = ()) -> None:
        spellings = [token.encode() for token in tokens]
        order = sorted(range(len(tokens)), key=lambda index: -len(spellings[index]))
        self._tokens = Words.of({spellings[index]: index for index in order})
        self._take_space = np.array([token in take_space for token in tokens], bool)
        self._openings = np.zeros((256, 256), bool)
        for spelling in spellings:
            self._openings[tuple(spelling[:2])] = True

    def cut(self, data: Array, documents: Array) -> Segments:
        if self._tokens.rows:
            found = _find(data, documents, *self._tokens, self._take_space, self._openings)
            if len(found):
                return _remove(data, documents, *found.T)
        return Segments(data, documents, np.full(len(documents) - 1, -1))


def _remove(data: Array, documents: Array, starts: Array, ends: Array, tokens: Array) -> Segments:
    holders = documents.searchsorted(starts, "right")
    segment_starts = np.insert(documents[:-1], holders, ends)
    offsets = offsets_of(np.insert(documents[1:], holders - 1, starts) - segment_starts)
    kept = np.empty(offsets[-1], np.uint8)
    copy_spans(data, segment_starts, offsets, 1, kept)
    return Segments(kept, offsets, np.insert(np.full(len(documents) - 1, -1), holders - 1, tokens))


@helper
def _before_spaces(text: Pointer, floor: int, at: int) -> int:
    character = size = 0
    while at - size > floor:
        size += 1
        character |= int64(text[at - size]) << 8 * (size - 1)
        if text[at - size] & 0xC0 != 0x80:
            if character not in _SPACES:
                break
            at, character, size = at - size, 0, 0
    return at


@kernel
def _find(
    data: Array,
    documents: Array,
    spellings: Array,
    offsets: Array,
    indices: Array,
    take_space: Array,
    openings: Array,
) -> Array:
    """A row of (start, end, index) for each occurrence. Tokens are listed longest first."""
    text, found, count = pointer(data), np.empty((64, 3), np.int64), 0
    low, high = np.uint8(255), np.uint8(0)
    for offset in offsets[:-1]:
        low, high = min(low, spellings[offset]), max(high, spellings[offset])
    document, free, last = 0, int64(documents[0]), int64(documents[-1])
    for chunk in range(free, last, 64):
        whole = chunk + 64 <= last
        maybe = match64(text, chunk, low, high) if whole else np.uint64((1 << last - chunk) - 1)
        while maybe:
            at = chunk + lowest_bit(maybe)
            maybe &= maybe - np.uint64(1)
            if at < free or not openings[text[at], text[min(at + 1, last - 1)]]:
                continue
            while documents[document + 1] <= at:
                document += 1
            for token in range(len(indices)):
                size, same = int64(offsets[token + 1]) - offsets[token], 0
                if at + size > documents[document + 1]:
                    continue
                while same < size and text[at + same] == spellings[offsets[token] + same]:
                    same += 1
                if same == size:
                    if count == len(found):
                        found = np.concatenate((found, found))
                    floor = max(free, documents[document]) if take_space[indices[token]] else at
                    free = at + size
                    found[count, 0] = _before_spaces(text, floor, at)
                    found[count, 1], found[count, 2] = free, indices[token]
                    count += 1
                    break
    return found[:count]
