"""BERT's words: white space parts them, and each punctuation mark or CJK ideograph is one."""

import numpy as np

from bpe_spark.kernels.jit import Array, int64, kernel, pointer
from bpe_spark.kernels.words import Words, copy_span
from bpe_spark.text.characters import UNCOVERED, decode
from bpe_spark.text.repertoire import (
    BERT_ALSO_PUNCTUATION,
    BERT_CJK,
    PUNCTUATION_SINCE_8,
    characters,
    regex_set,
)

MAX_CHARACTERS = 100
"""A longer word is unknown, whatever the vocabulary."""

# BERT goes by whole blocks. Stored counts hold the pattern, which spells out the gaps in them.
_GAPS_IN_CJK = "fa6e-fa6f fada-faff 2b73a-2b73f 2b81e-2b81f 2cea2-2ceaf 2fa1e-2fa1f"
PUNCTUATION = rf"[\p{{P}}--{regex_set(PUNCTUATION_SINCE_8)}]{regex_set(BERT_ALSO_PUNCTUATION)}"
IDEOGRAPHS = regex_set(BERT_CJK) + "".join(characters(_GAPS_IN_CJK))
"""Both go between brackets."""
_ALONE = PUNCTUATION + IDEOGRAPHS
PATTERN = rf" ?[^\s{_ALONE}]+| ?[{_ALONE}]|\s+(?!\S)|\s"
"""A word takes the space before it, which halves the words to count. `bare` takes it off again."""

_IS_SPACE = np.array([chr(point).isspace() for point in range(0x3002)])


def bare(words: Words, longest: int = MAX_CHARACTERS) -> Words:
    """The words that WordPiece sees: no white space, and none of over `longest` characters."""
    data, counts = np.empty(words.size, np.uint8), np.empty(words.rows, np.int64)
    offsets = np.zeros(words.rows + 1, np.uint32)
    rows = _bare(*words, longest, _IS_SPACE, data, offsets, counts)
    return Words(data[: offsets[rows]], offsets[: rows + 1], counts[:rows])


@kernel
def _bare(
    data: Array,
    offsets: Array,
    counts: Array,
    longest: int,
    is_space: Array,
    new_data: Array,
    new_offsets: Array,
    new_counts: Array,
) -> int:
    """Fill the `new_` arrays, and return how many words they hold."""
    text, rows, size = pointer(data), 0, 0
    for word in range(len(counts)):
        start, end = int64(offsets[word]), int64(offsets[word + 1])
        start += text[start] == 32
        if start == end or is_space[min(decode(text, start)[0], len(is_space) - 1)]:
            continue
        if end - start <= longest or (data[start:end] & 0xC0 != 0x80).sum() <= longest:
            size = copy_span(text, start, end, pointer(new_data), size)
            new_offsets[rows + 1], new_counts[rows] = size, counts[word]
            rows += 1
    return rows


@kernel
def count_unknown(data: Array, offsets: Array, counts: Array, ids: Array) -> int:
    """How often the words occur that are too long, or hold a character not in the `id_table`."""
    text, id_of, last, unknown = pointer(data), pointer(ids), len(ids) - 1, 0
    for word in range(len(counts)):
        at, end, length = int64(offsets[word]), int64(offsets[word + 1]), 0
        while at < end:
            point, at = decode(text, at)
            if length == MAX_CHARACTERS or id_of[2 * min(point, last) + (length > 0)] == UNCOVERED:
                unknown += counts[word]
                break
            length += 1
    return unknown
