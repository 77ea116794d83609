"""Pass over text 64 bytes at a time, stopping only at the bytes that may start something."""

from collections.abc import Iterable

import numpy as np

from bpe_spark.kernels.jit import Array, Pointer, helper, match64

_RANGES = 6
"""Enough to step around Latin and Japanese text and still catch all of BERT's controls."""


def sieve_of(wanted: Iterable[int]) -> Array:
    """Rows of (low, high): ranges of bytes that cover `wanted`, and as little else as they can.

    If no wanted byte continues a UTF-8 character, none in the ranges does: that gap is the widest
    but for one or two.
    """
    values = np.array(sorted(set(wanted)) or [0xFF], np.uint8)
    gaps = np.sort(np.argsort(np.diff(values))[1 - _RANGES :])
    ranges = np.stack([values[np.append(0, gaps + 1)], values[np.append(gaps, -1)]], axis=1)
    return np.resize(ranges, (_RANGES, 2))


def lead_bytes(points: Array) -> list[int]:
    """The bytes with which these code points begin in UTF-8."""
    widths = [points < 0x80, points < 0x800, points < 0x10000]
    leads = np.select(
        widths, [points, 0xC0 | points >> 6, 0xE0 | points >> 12], 0xF0 | points >> 18
    )
    return np.flatnonzero(np.bincount(leads, minlength=1)).tolist()


@helper
def sift(text: Pointer, chunk: int, end: int, sieve: Pointer) -> np.uint64:
    """Bit i says whether to look at `text[chunk + i]`. Near the `end`, that is each character."""
    maybe = np.uint64(0)
    if chunk + 64 <= end:
        for row in range(_RANGES):
            maybe |= match64(text, chunk, sieve[2 * row], sieve[2 * row + 1])
    else:
        for at in range(chunk, end):
            maybe |= np.uint64(text[at] & 0xC0 != 0x80) << np.uint64(at - chunk)
    return maybe
