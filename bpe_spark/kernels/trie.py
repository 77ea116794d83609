"""Find the longest token that starts at each of many places in a text of code points."""

from typing import NamedTuple

import numpy as np

from bpe_spark.kernels.jit import Array, helper, int64, kernel, on_stack, pointer
from bpe_spark.kernels.perfect import Opened, PerfectTable, find_all, find_pair, key_of, opened
from bpe_spark.kernels.points import Points

ROOT = 1
NO_MATCH = -1
_BATCH = 1024  # Places that walk the trie in step. Their state fits in the CPU's nearest cache.
_LOW_HALF = 0xFFFFFFFF


class Trie(NamedTuple):
    """Tokens are known by their place in the list that it was made of."""

    edges: PerfectTable
    """From a node and a code point to: the next node, or 0 at a leaf, << 32 | its token + 1."""
    lengths: Array
    """Of each token, in code points."""

    @classmethod
    def of(cls, tokens: Points) -> "Trie":
        """Of two equal tokens the later counts."""
        points, starts, lengths = tokens.points, tokens.starts, tokens.ends - tokens.starts
        nodes, growing = np.full(len(lengths), ROOT, np.int64), np.flatnonzero(lengths)
        levels, made = [np.empty(0, np.int64)], ROOT + 1
        while len(growing):
            depth = len(levels) - 1
            steps = nodes[growing] << 32 | points[starts[growing] + np.uint32(depth)]
            distinct, which = np.unique(steps, return_inverse=True)
            nodes[growing] = made + which
            levels.append(distinct)
            made += len(distinct)
            growing = growing[lengths[growing] > depth + 1]
        steps = np.concatenate(levels)  # Step i leads to the node ROOT + 1 + i.
        parents, values = steps >> 32, np.zeros(made, np.int64)
        np.maximum.at(values, nodes, np.arange(1, len(nodes) + 1))
        values[parents] |= parents << 32
        return cls(PerfectTable.of_pairs(parents, steps & _LOW_HALF, values[ROOT + 1 :]), lengths)

    def node_after(self, text: str) -> int:
        """Where the tokens that start with `text` go on, or 0 if none does."""
        return _node_after(Points.of([text]).points[:-1], *self.edges)

    def longest(self, points: Array, starts: Array) -> Array:
        """The longest token at each of `starts`, or `NO_MATCH`. It never spans an `END`."""
        found = np.empty(len(starts), np.int32)
        _longest(points, starts, *self.edges, np.empty((2, _BATCH), np.int64), found)
        return found

    def whole(self, words: Points) -> Array:
        """The token that is each word, or `NO_MATCH`."""
        found = self.longest(words.points, words.starts)
        if len(self.lengths):
            found[self.lengths[found] != words.ends - words.starts] = NO_MATCH
        return found


@helper
def step(edges: Opened, node: int, point: int) -> tuple[int, int]:
    """The next node or 0, and the token that `point` completes or `NO_MATCH`."""
    return _unpacked(find_pair(edges, node, point))


@helper
def _unpacked(value: int) -> tuple[int, int]:
    return value >> 32, (value & _LOW_HALF) - 1


@kernel
def _node_after(points: Array, pilots: Array, slots: Array) -> int:
    node = ROOT
    for point in points:
        node = step(opened(pilots, slots), node, point)[0]
    return node


@kernel
def _longest(
    points: Array, starts: Array, pilots: Array, slots: Array, scratch: Array, found: Array
) -> None:
    """One walk waits on memory at every step, so a batch of them take each step together.

    `scratch` has rows for the walks that are still on the trie: which they are, and their nodes.
    """
    edges, text, start_of = opened(pilots, slots), pointer(points), pointer(starts)
    walk_of, node_of, best = pointer(scratch[0]), pointer(scratch[1]), pointer(found)
    keys, values = on_stack(_BATCH), on_stack(_BATCH)
    for first in range(0, len(starts), _BATCH):
        walking, depth = min(_BATCH, len(starts) - first), 0
        for index in range(walking):
            walk_of[index], node_of[index], best[first + index] = first + index, ROOT, NO_MATCH
        while walking:
            for index in range(walking):
                keys[index] = key_of(node_of[index], text[int64(start_of[walk_of[index]]) + depth])
            find_all(edges, keys, walking, values)
            walked, walking, depth = walking, 0, depth + 1
            for index in range(walked):
                walk, (node, token) = walk_of[index], _unpacked(int64(values[index]))
                best[walk] ^= (best[walk] ^ token) & ~(token >> 63)  # Unless it is NO_MATCH.
                walk_of[walking], node_of[walking] = walk, node
                walking += node != 0
