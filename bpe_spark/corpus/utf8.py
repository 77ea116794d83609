"""Checking UTF-8, 64 bytes at a time."""

from typing import Any

import numpy as np

from bpe_spark.kernels.jit import Array, kernel, match64, pointer

_SMALL = 4096


def view(buffer: Any) -> Array:
    """The bytes of `buffer`, always read-only, so that a kernel compiles for one type of array."""
    return np.frombuffer(memoryview(buffer).toreadonly(), np.uint8)


def is_utf8(data: Array) -> bool:
    tail = 0
    if len(data) > _SMALL:
        if not _blocks_are_valid(data):
            return False
        # Python checks what is left, from the start of the last character that the kernel saw.
        tail = (len(data) - 1) // 64 * 64 - 1
        while data[tail] & 0xC0 == 0x80:
            tail -= 1
    try:
        str(data[tail:].data, "utf-8")
    except UnicodeDecodeError:
        return False
    return True


@kernel
def _blocks_are_valid(data: Array) -> bool:
    """Check each block of 64 bytes that has a byte after it.

    The continuation bytes must be just those that lead bytes call for; `owed` holds the ones that
    fall in the next block. After four of the lead bytes, the next byte has a narrower range.
    """
    text = pointer(data)
    owed = wrong = np.uint64(0)
    for at in range(0, len(data) - 64, 64):
        high = match64(text, at, 0x80, 0xFF)
        if high | owed:
            two = match64(text, at, 0xC2, 0xF4)
            three = match64(text, at, 0xE0, 0xF4)
            four = match64(text, at, 0xF0, 0xF4)
            due = owed | two << np.uint64(1) | three << np.uint64(2) | four << np.uint64(3)
            owed = two >> np.uint64(63) | three >> np.uint64(62) | four >> np.uint64(61)
            wrong |= (due ^ match64(text, at, 0x80, 0xBF)) | (high ^ (due | two))
            low = match64(text, at + 1, 0x80, 0x9F)
            wrong |= match64(text, at, 0xE0, 0xE0) & low | match64(text, at, 0xED, 0xED) & ~low
            if four:
                low = match64(text, at + 1, 0x80, 0x8F)
                wrong |= match64(text, at, 0xF0, 0xF0) & low | match64(text, at, 0xF4, 0xF4) & ~low
    return not wrong
