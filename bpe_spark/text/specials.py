"""Cut added tokens out of text, as `tokenizers` finds them: leftmost, then longest.

A filter on the first bytes rules out most places, and a trie settles the rest, so the time that a
text takes does not depend on how many tokens there are.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bpe_spark.kernels.jit import (
    Array,
    Pointer,
    common_prefix,
    helper,
    int64,
    kernel,
    load64,
    lowest_bit,
    pointer,
)
from bpe_spark.kernels.words import offsets_of
from bpe_spark.text.characters import previous
from bpe_spark.text.dialect import WORD_CHARACTER
from bpe_spark.text.editing import (
    STRIDE,
    WORD,
    after_spaces,
    before_spaces,
    copy_text,
    kind_at,
    space_kinds,
)
from bpe_spark.text.sieve import sieve_of, sift
from bpe_spark.text.tables import stored
from bpe_spark.text.unicode import members

TAKES_SPACE_BEFORE, TAKES_SPACE_AFTER, SINGLE_WORD, LEFT_AS_TEXT = 1, 2, 4, 8
"""A token's flags. One that is left as text still hides the tokens that it overlaps."""

# The trie is a hash table of edges. A slot holds a node's number and a byte, and below those the
# number + 1 of the token that ends there. The edge in slot i leads to node `_FIRST_NODE` + i.
# A token's edges stop where no other token shares them. Its tail is compared with the text.
_ROOT, _FIRST_NODE = 1, 2
_TOKEN_BITS = 24
_TOKEN_MASK = (1 << _TOKEN_BITS) - 1
_GOLDEN_RATIO = 0x9E3779B97F4A7C15 - 2**64
_FILTER_BITS = 64  # For each token, so about one place in 100 passes the filter by chance.
_COMPARED_AT_ONCE = 32  # By `common_prefix`.
_BYTES_A_TOKEN = 16  # Room is first made for a token in every so many bytes of text.


class Segments(NamedTuple):
    """The stretches of text between added tokens. Some may be empty."""

    data: Array
    offsets: Array
    followers: Array
    """The index of the added token after each segment, or -1 where its document ends."""
    pieces: Array
    """`offsets`, or finer ones if some splitting has been done. No word spans two pieces."""
    left_as_text: int = 0
    """How often a token occurred that has the flag `LEFT_AS_TEXT`."""


class AddedTokens:
    """Token `indices[i]` is `spellings[i]`, with `flags[i]`. If `marked`, a space is a "▁"."""

    def __init__(
        self, spellings: Sequence[bytes], indices: Sequence[int], flags: Sequence[int], marked: bool
    ) -> None:
        self._indices = np.array(indices, np.int64)
        kinds = _word_kinds()[0] if any(flag & SINGLE_WORD for flag in flags) else space_kinds()
        if marked:
            kinds = np.where(np.arange(len(kinds)) == ord(" "), 0, kinds)
        self.sieve = sieve_of(spelling[0] for spelling in spellings)
        tables = (*_filter(spellings), *_trie(spellings), np.array(flags, np.uint8), kinds)
        seconds = {spelling[1:2] for spelling in spellings}
        second_sieve = sieve_of(range(256) if b"" in seconds else b"".join(seconds))
        self._tables = (self.sieve, second_sieve, *tables)

    def cut(self, segments: Segments) -> Segments:
        data, offsets, followers, _, left_as_text = segments
        room = (int(offsets[-1]) - int(offsets[0])) // _BYTES_A_TOKEN
        while True:
            found = np.empty((room, 4), np.uint32)
            count, passed = _find(data, offsets, *self._tables, found)
            if count <= room:
                break
            room = count
        if count:
            data, offsets, followers = _remove(
                data, offsets, followers, found[:count], self._indices
            )
        elif not passed:
            return segments
        return Segments(data, offsets, followers, offsets, left_as_text + passed)


@stored
def _word_kinds() -> list[Array]:
    kinds = (WORD * members(WORD_CHARACTER)).astype(np.uint8)
    kinds[: len(space_kinds())] |= space_kinds()
    return [kinds]


def _filter(spellings: Sequence[bytes]) -> tuple[Array, Array]:
    """What `_may_start` reads: how many bytes to hash after each first two, and a set of hashes."""
    heads = np.array([spelling[:8] for spelling in spellings], "S8").view(np.int64)
    sizes = np.minimum(list(map(len, spellings)), 8).astype(np.uint8)
    widths = np.full((256, 256), 8, np.uint8)
    np.minimum.at(widths.ravel(), heads & 0xFFFF, sizes)
    widths[:, heads[sizes == 1]] = 1
    bits = np.zeros(1 << (_FILTER_BITS * len(spellings)).bit_length(), bool)
    kept = heads << 64 - 8 * widths.ravel()[heads & 0xFFFF].astype(np.int64)
    bits[(kept ^ kept >> 32) * _GOLDEN_RATIO >> 32 & len(bits) - 1] = True
    return widths, np.packbits(bits, bitorder="little")


@helper
def _may_start(text: Pointer, at: int, widths: Pointer, bits: Pointer, mask: int) -> bool:
    """False at nearly every place where no token starts. It reads eight bytes."""
    head = int64(load64(text, at))
    kept = head << 64 - 8 * int64(widths[head & 0xFFFF])
    bit = (kept ^ kept >> 32) * _GOLDEN_RATIO >> 32 & mask
    return bits[bit >> 3] >> (bit & 7) & 1 != 0


def _trie(spellings: Sequence[bytes]) -> tuple[Array, Array, Array]:
    """Its slots, and the bytes and the offsets of the tokens."""
    data = np.frombuffer(bytearray().join(spellings), np.uint8)
    offsets = offsets_of(np.array(list(map(len, spellings))))
    slots = np.zeros(1 << (4 * len(spellings)).bit_length(), np.int64)
    while not _fill(data, offsets, slots):
        slots = np.zeros(2 * len(slots), np.int64)
    return slots, data, offsets


@helper
def _slot_of(slots: Pointer, mask: int, edge: int) -> int:
    """The slot that holds `edge`, or else the empty one where it would go."""
    slot = edge * _GOLDEN_RATIO >> 32 & mask
    while slots[slot] and slots[slot] >> _TOKEN_BITS != edge:
        slot = slot + 1 & mask
    return slot


@kernel
def _fill(data: Array, offsets: Array, slots: Array) -> bool:
    """Put the tokens in the trie, unless that takes over half of the `slots`."""
    cell, mask, used = pointer(slots), len(slots) - 1, 0
    for token in range(len(offsets) - 1):
        start, node = int64(offsets[token]), _ROOT
        size = int64(offsets[token + 1]) - start
        for depth in range(1, size + 1):
            if 2 * (used + 2) > len(slots):
                return False
            edge = node << 8 | data[start + depth - 1]
            slot = _slot_of(cell, mask, edge)
            node, other = slot + _FIRST_NODE, (cell[slot] & _TOKEN_MASK) - 1
            if not cell[slot]:
                cell[slot], used = edge << _TOKEN_BITS | token + 1, used + 1
                break
            if other >= 0 and offsets[other] + depth < offsets[other + 1]:
                # The other's tail began here. It now begins a byte later.
                below = node << 8 | data[offsets[other] + depth]
                cell[_slot_of(cell, mask, below)], used = below << _TOKEN_BITS | other + 1, used + 1
                cell[slot], other = edge << _TOKEN_BITS, -1
            if depth == size and other < 0:
                cell[slot] |= token + 1
    return True


@helper
def _same(left: Pointer, left_at: int, right: Pointer, right_at: int, size: int) -> bool:
    done = 0
    while done + _COMPARED_AT_ONCE <= size:
        if common_prefix(left, left_at + done, right, right_at + done) < _COMPARED_AT_ONCE:
            return False
        done += _COMPARED_AT_ONCE
    while done < size and left[left_at + done] == right[right_at + done]:
        done += 1
    return done == size


@helper
def _longest(
    text: Pointer, start: int, end: int, trie: tuple[Pointer, int, Pointer, Pointer]
) -> tuple[int, int]:
    """The longest token that starts at `text[start]`, or -1, and where it ends."""
    slots, mask, spelled, bounds = trie
    longest, stop, node, at = -1, start, _ROOT, start
    while at < end:
        slot = _slot_of(slots, mask, node << 8 | text[at])
        if not slots[slot]:
            break
        node, at, token = slot + _FIRST_NODE, at + 1, (slots[slot] & _TOKEN_MASK) - 1
        if token >= 0:
            tail_at = int64(bounds[token]) + at - start
            tail = int64(bounds[token + 1]) - tail_at
            if at + tail <= end and _same(text, at, spelled, tail_at, tail):
                longest, stop = token, at + tail
            if tail:
                break
    return longest, stop


@kernel
def _find(
    data: Array,
    offsets: Array,
    sieve: Array,
    second_sieve: Array,
    widths: Array,
    bits: Array,
    slots: Array,
    spelled: Array,
    bounds: Array,
    flags: Array,
    kinds: Array,
    found: Array,
) -> tuple[int, int]:
    """Fill `found`, as far as it goes, with rows of (segment, start, end, token).

    Returns how many there are, and how many tokens were left as text. The search has reached
    `free`, and the last token took the text up to `taken`, which its white space may put further.
    """
    text, kind_of, last = pointer(data), pointer(kinds), len(kinds) - 1
    width_of, hashes, mask = pointer(widths), pointer(bits), 8 * len(bits) - 1
    free, total = int64(offsets[0]), int64(offsets[-1])
    trie = pointer(slots), len(slots) - 1, pointer(spelled), pointer(bounds)
    segment = count = passed = taken = 0
    for chunk in range(free, total, 64):
        maybe = sift(text, chunk, total, pointer(sieve))
        if maybe and chunk + 65 <= total:  # Markup is full of "<", but not of "<|".
            maybe &= sift(text, chunk + 1, total, pointer(second_sieve))
        while maybe:
            at = chunk + lowest_bit(maybe)
            maybe &= maybe - np.uint64(1)
            if at < free or (at + 8 <= total and not _may_start(text, at, width_of, hashes, mask)):
                continue
            while offsets[segment + 1] <= at:
                segment += 1
            floor, end = int64(offsets[segment]), int64(offsets[segment + 1])
            token, free = _longest(text, at, end, trie)
            if token < 0:
                continue
            flag, stop, taken = flags[token], free, max(taken, floor)
            if flag & LEFT_AS_TEXT:
                passed += 1
                continue
            if flag & SINGLE_WORD and (
                (at > floor and kind_at(text, previous(text, at), kind_of, last) == WORD)
                or (stop < end and kind_at(text, stop, kind_of, last) == WORD)
            ):
                continue
            if flag & TAKES_SPACE_AFTER:
                stop = after_spaces(text, max(stop, taken), end, kind_of, last)
            if flag & TAKES_SPACE_BEFORE:
                at = max(before_spaces(text, taken, at, kind_of, last), taken)
            if at < stop:
                if count < len(found):
                    found[count, 0], found[count, 1] = segment, max(at, taken)
                    found[count, 2], found[count, 3] = stop, token
                count, taken = count + 1, stop
    return count, passed


@kernel
def _remove(
    data: Array, offsets: Array, followers: Array, found: Array, indices: Array
) -> tuple[Array, Array, Array]:
    """The data, offsets and followers of the segments that are left around the tokens `found`."""
    new_data = np.empty(offsets[-1] - offsets[0] + STRIDE, np.uint8)
    new_offsets = np.empty(len(offsets) + len(found), np.uint32)
    new_followers = np.empty(len(followers) + len(found), np.int64)
    text, write, start = pointer(data), pointer(new_data), int64(offsets[0])
    new_offsets[0] = size = segment = row = 0
    for new in range(len(new_followers)):
        if row < len(found) and found[row, 0] == segment:
            end, following = int64(found[row, 1]), int64(found[row, 2])
            new_followers[new] = indices[found[row, 3]]
            row += 1
        else:
            end = following = int64(offsets[segment + 1])
            new_followers[new] = followers[segment]
            segment += 1
        new_offsets[new + 1] = size = copy_text(text, start, end, len(data), write, size)
        start = following
    return new_data[:size], new_offsets, new_followers
