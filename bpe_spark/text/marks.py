"""Notice a pattern that cuts words at combining marks, as gpt2's does with Hindi's vowel signs."""

import unicodedata

import numpy as np

from bpe_spark.kernels.words import Words

_FIRST_MARK_LEAD = 0xCC
_NOTICEABLE_SHARE = 0.01
_VARIATION_SELECTORS = range(0xFE00, 0xFE10)  # Marks too, but of emoji.


def cuts_at_marks(words: Words) -> bool:
    """Whether over 1% of these UTF-8 words, by count, begin with a mark."""
    starts = words.offsets[:-1]
    rows = np.flatnonzero(words.symbols.take(starts, mode="clip") >= _FIRST_MARK_LEAD)
    openings = words.symbols.take(starts[rows, None] + np.arange(4), mode="clip")
    # Only a character of four bytes needs the fourth, and zeros keep the kinds few.
    openings[openings[:, 0] < 0xF0, 3] = 0
    openings[openings[:, 0] < 0xE0, 2] = 0
    kinds, kind_of = np.unique(openings.view(np.uint32).ravel(), return_inverse=True)
    is_mark = np.array([_is_mark(kind.tobytes()) for kind in kinds], bool)
    marked = words.counts[rows[is_mark[kind_of]]].sum(dtype=float)
    return bool(marked > _NOTICEABLE_SHARE * words.counts.sum(dtype=float))


def _is_mark(opening: bytes) -> bool:
    character = opening.decode(errors="replace")[0]
    return unicodedata.category(character)[0] == "M" and ord(character) not in _VARIATION_SELECTORS
