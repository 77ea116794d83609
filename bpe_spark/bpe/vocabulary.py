"""What training must know of its tokens to tell which pairs may be merged."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from bpe_spark.kernels.jit import Array

_BASE = np.uint64(0x9E3779B97F4A7C15)
LENGTH, HASH, MULTIPLIER = range(3)
"""The columns of `Vocabulary.spellings`."""
_NO_LIMIT = 1 << 40


def _hashed(spellings: Sequence[bytes]) -> Array:
    """A row for each spelling. The hash of b"ab" is (97 + 1) * _BASE + (98 + 1), in 64 bits."""
    lengths = np.fromiter(map(len, spellings), np.int64)
    ends = np.cumsum(lengths)
    powers = _BASE ** np.arange(lengths.max(initial=0) + 1, dtype=np.uint64)
    digits = np.frombuffer(b"".join(spellings), np.uint8).astype(np.uint64) + 1
    digits *= powers[np.repeat(ends - 1, lengths) - np.arange(len(digits))]
    sums = np.concatenate([np.zeros(1, np.uint64), np.cumsum(digits)])
    hashes = sums[ends] - sums[ends - lengths]
    return np.column_stack([lengths.astype(np.uint64), hashes, powers[lengths]])


@dataclass(frozen=True)
class Vocabulary:
    """Tokens by id. A pair may not merge into one that is too long, or whose spelling is taken.

    Spellings are held as polynomial hashes, since that of a merge follows from those of its pair.
    """

    spellings: Array
    """For each token: its bytes, their hash, and what appending them multiplies a hash by."""
    taken: Array
    """The hashes of the spellings that are taken, in order."""
    max_length: int

    @classmethod
    def of(
        cls, spellings: Sequence[bytes], taken: Iterable[bytes] = (), max_length: int | None = None
    ) -> "Vocabulary":
        return cls(_hashed(spellings), np.sort(_hashed([*taken])[:, HASH]), max_length or _NO_LIMIT)

    def __len__(self) -> int:
        return len(self.spellings)

    def _joined(self, pairs: Array, spellings: Array) -> Array:
        left, right = spellings[pairs[:, 0]].T, spellings[pairs[:, 1]].T
        length, multiplier = left[LENGTH] + right[LENGTH], left[MULTIPLIER] * right[MULTIPLIER]
        return np.column_stack([length, left[HASH] * right[MULTIPLIER] + right[HASH], multiplier])

    def extended(self, pairs: Array) -> "Vocabulary":
        """With a new token for each pair, in order."""
        spellings = np.concatenate([self.spellings, np.zeros((len(pairs), 3), np.uint64)])
        waiting = np.arange(len(pairs))
        while len(waiting):  # One pass for each level of nesting.
            ready = spellings[pairs[waiting], LENGTH].all(axis=1)
            spellings[len(self) + waiting[ready]] = self._joined(pairs[waiting[ready]], spellings)
            waiting = waiting[~ready]
        return replace(self, spellings=spellings)

    def short_enough(self, pairs: Array) -> Array:
        lengths = self.spellings[:, LENGTH]
        return lengths[pairs[:, 0]] + lengths[pairs[:, 1]] <= self.max_length

    def is_taken(self, pairs: Array) -> Array:
        return np.isin(self._joined(pairs, self.spellings)[:, HASH], self.taken)
