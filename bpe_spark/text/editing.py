"""Copy texts with something added or left out: a prefix, white space, a pattern's matches.

Texts are `data` and `offsets`, and each function returns the new ones.
"""

from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

import numpy as np

from bpe_spark.errors import BpeSparkError
from bpe_spark.kernels.jit import Array, Pointer, copy_by_strides, helper, int64, kernel, pointer
from bpe_spark.kernels.words import copy_span
from bpe_spark.text.characters import decode, previous
from bpe_spark.text.repertoire import WHITE_SPACE, characters
from bpe_spark.text.scanner import scan_short

STRIDE = 32
"""Bytes that `copy_text` moves at once. It may write this far past the end of a copy."""
SPACE, WORD = 1, 2
"""Kinds of characters, in a table by code point whose last entry is for all later ones."""
EVERY_TEXT = np.empty(0, bool)
_MOST_BYTES = 2**32 - 1


def utf8(text: str) -> Array:
    return np.frombuffer(bytearray(text.encode()), np.uint8)


@cache
def space_kinds() -> Array:
    points = list(map(ord, characters(WHITE_SPACE)))
    kinds = np.zeros(max(points) + 2, np.uint8)
    kinds[points] = SPACE
    return kinds


def room_for(size: int) -> Array:
    """An array to which `copy_text` can write `size` bytes, which uint32 offsets must reach."""
    if size > _MOST_BYTES:
        raise BpeSparkError("the tokenizer's normaliser makes over 4 GiB of one batch of text.")
    return np.empty(size + STRIDE, np.uint8)


@helper
def copy_text(source: Pointer, start: int, end: int, limit: int, target: Pointer, to: int) -> int:
    """Returns where the copy ends in `target`. `source` may be read up to `limit`."""
    if end + STRIDE > limit:
        return copy_span(source, start, end, target, to)
    return copy_by_strides(source, start, target, to, end - start, STRIDE)


@helper
def kind_at(text: Pointer, at: int, kind_of: Pointer, last: int) -> int:
    return kind_of[min(decode(text, at)[0], last)]


@helper
def after_spaces(text: Pointer, at: int, end: int, kind_of: Pointer, last: int) -> int:
    while at < end and kind_at(text, at, kind_of, last) == SPACE:
        at = decode(text, at)[1]
    return at


@helper
def before_spaces(text: Pointer, floor: int, at: int, kind_of: Pointer, last: int) -> int:
    while at > floor and kind_at(text, previous(text, at), kind_of, last) == SPACE:
        at = previous(text, at)
    return at


@kernel
def stripped(
    data: Array, offsets: Array, left: bool, right: bool, kinds: Array
) -> tuple[Array, Array]:
    """Without white space on the `left` and `right` of each text."""
    new_data = np.empty(offsets[-1] - offsets[0] + STRIDE, np.uint8)
    text, kind_of, last = pointer(data), pointer(kinds), len(kinds) - 1
    new_offsets, write, size = np.empty_like(offsets), pointer(new_data), 0
    new_offsets[0] = 0
    for row in range(len(offsets) - 1):
        start, end = int64(offsets[row]), int64(offsets[row + 1])
        start = after_spaces(text, start, end, kind_of, last) if left else start
        end = before_spaces(text, start, end, kind_of, last) if right else end
        new_offsets[row + 1] = size = copy_text(text, start, end, len(data), write, size)
    return new_data[:size], new_offsets


def prefixed(
    prefix: Array, always: bool, chosen: Array, data: Array, offsets: Array
) -> tuple[Array, Array]:
    """Start each `chosen` text that is not empty with `prefix`: `always`, or unless it does."""
    new_data = room_for(offsets.item(-1) - offsets.item(0) + len(prefix) * len(offsets))
    new_offsets = np.empty(len(offsets), np.uint32)
    size = _prefix(data, offsets, prefix, always, chosen, new_data, new_offsets)
    return new_data[:size], new_offsets


@kernel
def _prefix(
    data: Array,
    offsets: Array,
    prefix: Array,
    always: bool,
    chosen: Array,
    new_data: Array,
    new_offsets: Array,
) -> int:
    """Fill the `new_` arrays, and return the new size."""
    text, added, write = pointer(data), pointer(prefix), pointer(new_data)
    new_offsets[0] = size = 0
    for row in range(len(offsets) - 1):
        start, end = int64(offsets[row]), int64(offsets[row + 1])
        if start < end:
            write[size] = added[0]
            copy_text(added, 1, len(prefix), 0, write, size + 1)
            same = 0
            while same < min(len(prefix), end - start) and text[start + same] == added[same]:
                same += 1
            if (always or same < len(prefix)) and (len(chosen) == 0 or chosen[row]):
                size += len(prefix)
            size = copy_text(text, start, end, len(data), write, size)
        new_offsets[row + 1] = size
    return size


class Edit(NamedTuple):
    """What a match becomes: `before`, then the match itself if it is `kept`, then `after`."""

    before: Array
    kept: bool
    after: Array


REMOVAL = Edit(utf8(""), False, utf8(""))


def edited(
    data: Array, offsets: Array, blocks: Iterable[tuple[Array, Array]], edit: Edit
) -> tuple[Array, Array, Array]:
    """Apply `edit` to the words that match, given blocks of their offsets and of whether they do.

    The third result is, for a `REMOVAL`, the new offsets of the words that are left.
    """
    end, growth = offsets.item(-1), len(edit.before) + len(edit.after)
    new_data, new_offsets = room_for(end - offsets.item(0)), np.empty_like(offsets)
    # Pages that no word reaches are never touched, and so take no memory.
    ends = np.empty(len(new_data) if edit is REMOVAL else 1, np.uint32)
    ends[0] = size = row = count = 0
    for words, matched in blocks:
        needed = size + end - words.item(0) + growth * len(matched) + STRIDE
        if needed > len(new_data):
            old, new_data = new_data, room_for(needed + needed // 4)
            new_data[:size] = old[:size]
        size, row, count = _edit(
            data, offsets, words, matched, *edit, new_data, new_offsets, ends, size, row, count
        )
    new_offsets[row:] = size
    return new_data[:size], new_offsets, ends[: count + 1]


@kernel
def _edit(
    data: Array,
    offsets: Array,
    words: Array,
    matched: Array,
    before: Array,
    kept: bool,
    after: Array,
    new_data: Array,
    new_offsets: Array,
    ends: Array,
    size: int,
    row: int,
    count: int,
) -> tuple[int, int, int]:
    """Go on from `size` bytes, `row` new offsets and `count` ends, and return all three."""
    text, write, end_of = pointer(data), pointer(new_data), pointer(ends)
    start_of, word_at = pointer(offsets), pointer(words)
    adds, wants_ends = len(before) + len(after) > 0, len(ends) > 1
    for word in range(len(matched)):
        start, end, hit = int64(word_at[word]), int64(word_at[word + 1]), matched[np.uint64(word)]
        while start_of[row] <= start:
            new_offsets[row] = size
            row += 1
        if adds and hit:
            size = copy_text(pointer(before), 0, len(before), 0, write, size)
            size = copy_text(text, start, end if kept else start, len(data), write, size)
            size = copy_text(pointer(after), 0, len(after), 0, write, size)
        else:  # Copying a word that is then dropped is cheaper than a branch.
            copy_text(text, start, end, len(data), write, size)
            size += (end - start) * (1 - hit)
        if wants_ends:
            end_of[count + 1] = size
            count += 1 - hit
    return size, row, count


@kernel
def removed_from_short(
    data: Array,
    offsets: Array,
    pieces: Array,
    invert: bool,
    classes: Array,
    backward: Array,
    forward: Array,
) -> tuple[Array, Array, Array]:
    """A scan of `pieces` and a `REMOVAL` in one call. On one line, calls take most of the time."""
    words, matched = scan_short(data, pieces, classes, backward, forward)
    for word in range(len(matched)):
        matched[word] ^= invert
    new_data, new_offsets = np.empty(len(data) + STRIDE, np.uint8), np.empty_like(offsets)
    ends, nothing = np.zeros(len(words) + 1, np.uint32), data[:0]
    size, row, count = _edit(
        data, offsets, words, matched, nothing, False, nothing, new_data, new_offsets, ends, 0, 0, 0
    )
    new_offsets[row:] = size
    return new_data[:size], new_offsets, ends[: count + 1]


@kernel
def moved(marks: Array, old: Array, new: Array) -> Array:
    """Where the `marks`, which are some of the `old` offsets, are among the `new` ones."""
    result = np.empty_like(marks)
    mark_at, old_at, new_at, write = pointer(marks), pointer(old), pointer(new), pointer(result)
    mark = row = 0
    while mark < len(marks):
        write[mark] = new_at[row]
        reached = old_at[row] == mark_at[mark]
        mark += reached
        row += 1 - reached
    return result


@kernel
def without_empty(offsets: Array) -> Array:
    """The offsets of those texts that are not empty."""
    result, count = np.empty_like(offsets), 0
    result[0] = offsets[0]
    for row in range(1, len(offsets)):
        result[count + 1] = offsets[row]
        count += offsets[row] != offsets[row - 1]
    return result[: count + 1]


@kernel
def opening_pieces(segments: Array, followers: Array, pieces: Array) -> Array:
    """Whether each piece starts where a document does, with no added token before it."""
    opens, segment = np.empty(len(pieces) - 1, np.bool_), 0
    for piece in range(len(opens)):
        while segment + 1 < len(followers) and segments[segment + 1] <= pieces[piece]:
            segment += 1
        is_first = segment == 0 or followers[segment - 1] < 0
        opens[piece] = is_first and segments[segment] == pieces[piece]
    return opens
