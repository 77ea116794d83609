"""UTF-8 words as characters: count them, and spell words in an alphabet."""

from collections.abc import Mapping

import numpy as np

from bpe_spark.kernels.jit import Array, Pointer, helper, int64, kernel, pointer
from bpe_spark.kernels.points import decoded
from bpe_spark.kernels.words import Words

UNCOVERED = np.uint32(2**32 - 1)
"""In place of an id: a character that the alphabet lacks."""

SPACE_MARKER = "▁"
_UNPRINTABLE = [*range(33), *range(127, 161), 173]
BYTE_CHARACTERS = "".join(
    chr(256 + _UNPRINTABLE.index(byte) if byte in _UNPRINTABLE else byte) for byte in range(256)
)
"""The character that stands for each byte in a byte-level tokenizer: a space is "Ġ"."""
BYTE_TOKENS = tuple(f"<0x{byte:02X}>" for byte in range(256))
"""The tokens that byte fallback spells a missing character with."""
FALLBACK_BYTES = {name: bytes([byte]) for byte, name in enumerate(BYTE_TOKENS)}


@helper
def decode(text: Pointer, at: int) -> tuple[int, int]:
    """The code point that starts at `text[at]`, which is valid UTF-8, and where it ends."""
    if text[at] < 0x80:
        return int64(text[at]), at + 1
    return decoded(text, at)


@helper
def previous(text: Pointer, at: int) -> int:
    """Where the character starts that ends before `text[at]`."""
    at -= 1
    while text[at] & 0xC0 == 0x80:
        at -= 1
    return at


@helper
def encode(point: int, text: Pointer, at: int) -> int:
    """Write a code point as UTF-8 from `text[at]` on, and return where it ends."""
    if point < 0x80:
        text[at] = point
        return at + 1
    more = 1 + (point >= 0x800) + (point >= 0x10000)
    text[at] = 0xF80 >> more | point >> 6 * more
    for step in range(1, more + 1):
        text[at + step] = 0x80 | point >> 6 * (more - step) & 0x3F
    return at + more + 1


@kernel
def count_characters(data: Array, offsets: Array, counts: Array, totals: Array) -> None:
    """Add to `totals[code point]`: column 0 where it starts a word, and column 1 elsewhere."""
    text, total = pointer(data), pointer(totals)
    for word in range(len(counts)):
        at, end, count, inside = int64(offsets[word]), int64(offsets[word + 1]), counts[word], 0
        while at < end:
            point, at = decode(text, at)
            total[2 * point + inside] += count
            inside = 1


def id_table(starting: Mapping[str, int], continuing: Mapping[str, int]) -> Array:
    """Ids in the columns of `count_characters`. The last row stands for all later code points."""
    ids = np.full((max(map(ord, [*starting, *continuing]), default=0) + 2, 2), UNCOVERED)
    for column, given in enumerate((starting, continuing)):
        ids[[ord(character) for character in given], column] = list(given.values())
    return ids


def spelled(ids: Array, dtype: np.dtype, words: Words) -> Words:
    """Words in the ids of an `id_table`, cut at uncovered characters. Lone ids are left out."""
    symbols = np.empty(words.size, dtype)
    most = words.size // 2 + 1
    offsets, counts = np.empty(most + 1, np.uint32), np.empty(most, np.int64)
    rows = _spell(*words, ids, symbols, offsets, counts)
    return Words(symbols[: offsets[rows]], offsets[: rows + 1], counts[:rows])


@kernel
def _spell(
    data: Array,
    offsets: Array,
    counts: Array,
    ids: Array,
    new_symbols: Array,
    new_offsets: Array,
    new_counts: Array,
) -> int:
    """Fill the `new_` arrays, and return how many words they hold."""
    text, id_of, write = pointer(data), pointer(ids), pointer(new_symbols)
    end_of, count_of = pointer(new_offsets[1:]), pointer(new_counts)
    last, rows, size = len(ids) - 1, 0, 0
    new_offsets[0] = 0
    for word in range(len(counts)):
        at, end, inside = int64(offsets[word]), int64(offsets[word + 1]), 0
        while at < end:
            start = size
            while at < end:
                point, at = decode(text, at)
                id_, inside = id_of[2 * min(point, last) + inside], 1
                if id_ == UNCOVERED:
                    break
                write[size] = id_
                size += 1
            end_of[rows], count_of[rows] = size, counts[word]
            has_pair = size - start > 1
            rows += has_pair
            size = size if has_pair else start
    return rows
