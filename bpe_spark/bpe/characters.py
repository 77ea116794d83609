"""Start byte-level merging from whole characters, wherever that cannot change the result.

A character's bytes are merged in advance, from its first byte on, for as long as the next merge m
is proved to be the one that those two tokens would meet in any text:
- no better merge takes the left token from the left, or the right one from the right; and
- no merge that uses m's result is better than m.
Until m's turn comes only better merges are applied. None of them touches either token or could use
the result, so it makes no difference that m was applied early.
"""

import numpy as np

from bpe_spark.bpe.ranks import priorities
from bpe_spark.kernels.jit import Array, Pointer, helper, int64, kernel, pointer
from bpe_spark.kernels.perfect import PerfectTable, find_pair, opened
from bpe_spark.kernels.points import NO_ID, Points, decoded, room_for, utf8_byte

_PLANE = 0x10000  # Characters of four bytes are too rare to be worth a table.
_LOW_HALF = 0xFFFFFFFF


def head_table(
    merges: Array, tokens: Points, pairs: Array, ranks: PerfectTable, byte_ids: Array
) -> Array:
    """For each code point: the token that it starts as << 2 | the bytes that this covers.

    Its other bytes start as themselves. It is 0 where one of the bytes has no id. `tokens` are
    spelled in bytes, and `pairs` has their rows for each of `merges`.
    """
    (lefts, rights, _), priority = merges.T, priorities(merges)
    as_left, as_right = np.zeros((2, merges.max(initial=0) + 1), np.int64)
    np.maximum.at(as_left, lefts, priority)
    np.maximum.at(as_right, rights, priority)
    # The best merge that takes each byte as its left token, by the byte that follows it.
    before_byte = np.zeros((256, 256), np.int64)
    left_bytes, right_bytes = tokens.points[tokens.starts][pairs.T]
    rows = (tokens.ends - tokens.starts == 1)[pairs[:, 0]] & (left_bytes | right_bytes < 256)
    np.maximum.at(before_byte, (left_bytes[rows], right_bytes[rows]), priority[rows])
    may_follow = np.ones(256, bool)
    may_follow[0x80:0xC0] = (byte_ids[0xC2:0xF5] == NO_ID).any()  # Only if a first byte is dropped.
    before_character = before_byte[:, may_follow].max(axis=1)
    heads = np.zeros(_PLANE, np.uint32)
    _prove(byte_ids, *ranks, as_left, as_right, before_byte, before_character, heads)
    return heads


def starting_ids(
    text: Array, starts: Array, ends: Array, byte_ids: Array, heads: Array
) -> tuple[Array, Array]:
    """The ids that merging starts from, and the words' offsets. A byte with no id is dropped."""
    ids = np.empty(room_for(text, starts, ends) + 1, np.uint32)
    offsets = np.zeros(len(starts) + 1, np.uint32)
    _spell(text, starts, ends, byte_ids, heads, ids, offsets)
    return ids, offsets


@kernel
def _prove(
    byte_ids: Array,
    pilots: Array,
    slots: Array,
    as_left: Array,
    as_right: Array,
    before_byte: Array,
    before_character: Array,
    heads: Array,
) -> None:
    """The four arrays before `heads` hold the priority of the best merge of each kind."""
    ranks = opened(pilots, slots)
    for point in range(0x80, len(heads)):
        size = 2 + (point >= 0x800)
        head, last = int64(byte_ids[utf8_byte(point, 0, size)]), utf8_byte(point, size - 1, size)
        if max(head, byte_ids[utf8_byte(point, 1, size)], byte_ids[last]) == NO_ID:
            continue
        heads[point] = head << 2 | 1
        for index in range(1, size):
            byte = utf8_byte(point, index, size)
            merge = find_pair(ranks, head, byte_ids[byte])
            if not merge:
                break
            made, rival = merge & _LOW_HALF, before_character[byte]
            if index + 1 < size:
                rival = before_byte[byte, last]
            if max(rival, as_right[head], as_left[made], as_right[made]) >= merge >> 32:
                break
            head, heads[point] = made, made << 2 | index + 1


@helper
def spell_bytes(
    read: Pointer, at: int, end: int, id_of: Pointer, head_of: Pointer, write: Pointer, to: int
) -> int:
    """Write one word's starting ids from `to` on. Returns their end, where it may write too.

    A word may begin or end inside a character. Such a part starts as bytes.
    """
    while at < end:
        lead = int64(read[at])
        size = 2 + (lead >= 0xE0)
        if 0xC0 <= lead < 0xF0 and at + size <= end:
            head = int64(head_of[decoded(read, at)[0]])
            if head:
                # What it covers cannot be predicted, so the last two bytes' ids go in any case.
                at, after = at + size, to + 1 + size - (head & 3)
                write[max(after - 2, to)] = id_of[read[at - 2]]
                write[after - 1] = id_of[read[at - 1]]
                write[to], to = head >> 2, after
                continue
        write[to] = id_of[lead]
        at, to = at + 1, to + (id_of[lead] != NO_ID)
    return to


@kernel
def _spell(
    text: Array,
    starts: Array,
    ends: Array,
    byte_ids: Array,
    heads: Array,
    out: Array,
    offsets: Array,
) -> None:
    read, id_of, head_of, write = pointer(text), pointer(byte_ids), pointer(heads), pointer(out)
    to = 0
    for word in range(len(starts)):
        start, end = int64(starts[word]), int64(ends[word])
        offsets[word + 1] = to = spell_bytes(read, start, end, id_of, head_of, write, to)
