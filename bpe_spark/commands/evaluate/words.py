"""Count characters, and words by one rule that is the same for every tokenizer.

A word is a stretch between white space that holds a letter or a digit. In scripts that are written
without spaces, each letter is a word, as word processors count them.
"""

from functools import cache

import numpy as np
import pyarrow as pa
import regex

from bpe_spark.kernels.jit import Array, int64, kernel, pointer
from bpe_spark.kernels.words import from_strings
from bpe_spark.text.characters import decode
from bpe_spark.text.unicode import stand_ins, text_of

_OTHER, _LETTER, _SPACE, _UNSPACED = range(4)
_UNSPACED_SCRIPTS = ("Han", "Hiragana", "Katakana", "Thai", "Lao", "Khmer", "Myanmar")


@cache
def character_kinds() -> Array:
    """The kind of each code point, for `count_text`."""
    points = stand_ins().copy()
    points[0xD800:0xE000] = 0
    text, kinds = text_of(points), np.full(len(points), _OTHER, np.uint8)
    scripts = "".join(rf"\p{{Script={script}}}" for script in _UNSPACED_SCRIPTS) + "ーｰ"
    for kind, pattern in (
        (_LETTER, r"[\p{L}\p{N}]+"),
        (_SPACE, r"\s+"),
        (_UNSPACED, rf"(?V1)[[{scripts}]&&\p{{L}}]+"),
    ):
        for run in regex.finditer(pattern, text):
            kinds[run.start() : run.end()] = kind
    return kinds


def count_text(documents: pa.StringArray, kinds: Array) -> tuple[int, int]:
    """The characters and the words in `documents`."""
    return _count(*from_strings(documents), kinds)


@kernel
def _count(data: Array, offsets: Array, kinds: Array) -> tuple[int, int]:
    text, kind_of = pointer(data), pointer(kinds)
    characters = words = 0
    for document in range(len(offsets) - 1):
        at, end, counted = int64(offsets[document]), int64(offsets[document + 1]), False
        while at < end:
            point, at = decode(text, at)
            kind = kind_of[point]
            words += (kind == _UNSPACED) | ((kind == _LETTER) & (not counted))
            counted = (kind == _LETTER) | (counted & (kind == _OTHER))
            characters += 1
    return characters, words
