"""The pieces that training starts from: the alphabet, and what BPE's merges spell in it."""

import numpy as np

from bpe_spark.kernels.jit import Array, kernel
from bpe_spark.kernels.words import Words


def seeds_of(alphabet: int, pairs: Array, dtype: np.dtype) -> Words:
    """Each symbol, and then the token of each merge. Their counts are equal."""
    offsets = _offsets(alphabet, pairs)
    symbols = np.empty(offsets[-1], dtype)
    symbols[:alphabet] = np.arange(alphabet)
    _spell(alphabet, pairs, offsets, symbols)
    return Words(symbols, offsets, np.ones(alphabet + len(pairs), np.int64))


@kernel
def _offsets(alphabet: int, pairs: Array) -> Array:
    offsets = np.empty(alphabet + len(pairs) + 1, np.uint32)
    for piece in range(alphabet + 1):
        offsets[piece] = piece
    for merge in range(len(pairs)):
        left, right = pairs[merge, 0], pairs[merge, 1]
        length = offsets[left + 1] - offsets[left] + offsets[right + 1] - offsets[right]
        offsets[alphabet + merge + 1] = offsets[alphabet + merge] + length
    return offsets


@kernel
def _spell(alphabet: int, pairs: Array, offsets: Array, symbols: Array) -> None:
    """Write the `symbols` of each merge after those of the alphabet."""
    size = alphabet
    for merge in range(len(pairs)):
        for side in range(2):
            part = pairs[merge, side]
            for at in range(offsets[part], offsets[part + 1]):
                symbols[size] = symbols[at]
                size += 1
