"""What training must know of its tokens to tell which pairs may be merged."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from bpe_spark.kernels.jit import Array

_BASE = 0x9E3779B97F4A7C15


def _facts(spelling: bytes) -> tuple[int, int, int]:
    digest = 0
    for byte in spelling:
        digest = (digest * _BASE + byte + 1) % 2**64
    return len(spelling), digest, pow(_BASE, len(spelling), 2**64)


@dataclass(frozen=True)
class Vocabulary:
    """Tokens by id. A pair may not merge into one that is too long, or whose spelling is taken.

    Spellings are held as polynomial hashes, since that of a merge follows from those of its pair.
    """

    facts: Array
    """For each token: its bytes, their hash, and what appending them multiplies a hash by."""
    taken: Array
    max_length: int

    @classmethod
    def of(
        cls, spellings: Sequence[bytes], taken: Iterable[bytes] = (), max_length: int | None = None
    ) -> "Vocabulary":
        facts = np.array([_facts(spelling) for spelling in spellings], np.uint64).reshape(-1, 3)
        digests = np.array(sorted(_facts(spelling)[1] for spelling in taken), np.uint64)
        return cls(facts, digests, max_length or 1 << 40)

    def __len__(self) -> int:
        return len(self.facts)

    def _joined(self, pairs: Array, facts: Array) -> Array:
        left, right = facts[pairs[:, 0]].T, facts[pairs[:, 1]].T
        joined = left[0] + right[0], left[1] * right[2] + right[1], left[2] * right[2]
        return np.column_stack(joined)

    def extended(self, pairs: Array) -> "Vocabulary":
        """With a new token for each pair, in order."""
        facts = np.concatenate([self.facts, np.zeros((len(pairs), 3), np.uint64)])
        waiting = np.arange(len(pairs))
        while len(waiting):  # One pass for each level of nesting.
            ready = facts[pairs[waiting], 0].all(axis=1)
            facts[len(self) + waiting[ready]] = self._joined(pairs[waiting[ready]], facts)
            waiting = waiting[~ready]
        return replace(self, facts=facts)

    def short_enough(self, pairs: Array) -> Array:
        lengths = self.facts[:, 0]
        return lengths[pairs[:, 0]] + lengths[pairs[:, 1]] <= self.max_length

    def is_taken(self, pairs: Array) -> Array:
        return np.isin(self._joined(pairs, self.facts)[:, 1], self.taken)
