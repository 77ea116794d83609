"""Shrink a BPE vocabulary from its leaves, so that every token left can still be made.

The method is that of Purason et al., arXiv 2512.03989.
"""

import heapq
from collections.abc import Iterator

import numpy as np

from bpe_spark.bpe.ranks import merged, rank_table
from bpe_spark.kernels.jit import Array

NO_PART = -1


def final_pairs(symbols: Array, offsets: Array, merges: Array, tokens: int) -> Array:
    """For each word of two or more `symbols`, the pair whose merge makes it one token.

    Several merges may spell a token, but only that one is ever applied. A word that does not become
    one token has `NO_PART` twice. `merges` has a row of (left, right, merged), best first.
    """
    # Give each token a second id for the start of a word and a third for its end, and each merge a
    # copy for both. None joins a start to an end, so every word stops just before its last merge.
    start, end = tokens, 2 * tokens
    shifts = np.array([[start, 0, start], [0, 0, 0], [0, end, end]])
    ids = symbols.astype(np.uint32)
    ids[offsets[:-1]] += start
    ids[offsets[1:] - 1] += end
    ranks = rank_table((merges[:, None] + shifts).reshape(-1, 3))
    ids, offsets = merged(ids, offsets.astype(np.uint32), ranks)
    pairs = ids[np.column_stack([offsets[:-1], offsets[1:] - 1])].astype(np.int64) % tokens
    is_merge = np.isin(pairs @ [tokens, 1], merges[:, :2] @ [tokens, 1])
    return np.where(((np.diff(offsets) == 2) & is_merge)[:, None], pairs, NO_PART)


def least_needed(parts: Array, counts: Array, removable: Array) -> Iterator[int]:
    """Yield the `removable` ids in the order in which they should go.

    Each time it is the token with the least count, and then the highest id, that is not among the
    `parts` of any that remains. Its count passes to its own parts, which take its place in text.
    """
    wholes = np.bincount(parts[parts != NO_PART], minlength=len(parts))
    leaves = np.flatnonzero(removable & (wholes == 0)).tolist()
    count_of, wholes_of, (lefts, rights) = counts.tolist(), wholes.tolist(), parts.T.tolist()
    heap = [(count_of[id_], -id_) for id_ in leaves]
    heapq.heapify(heap)
    while heap:
        count, negated = heapq.heappop(heap)
        yield -negated
        for part in (lefts[-negated], rights[-negated]):
            if part != NO_PART:
                count_of[part] += count
                wholes_of[part] -= 1
                if not wholes_of[part] and removable[part]:
                    heapq.heappush(heap, (count_of[part], -part))
