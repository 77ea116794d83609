"""Encode words by longest match, or by looking them up whole."""

from typing import NamedTuple

import numpy as np

from bpe_spark.kernels.jit import Array, int64, kernel, pointer
from bpe_spark.kernels.perfect import opened
from bpe_spark.kernels.points import Alphabet
from bpe_spark.kernels.trie import NO_MATCH, ROOT, Trie, step


class WordPieceTables(NamedTuple):
    """A word that its tokens cannot spell, or that is too long, is one unknown token."""

    alphabet: Alphabet
    trie: Trie
    ids: Array
    """Of each token in the trie."""
    continuing: int
    """The node after the prefix that marks a token within a word, such as "##"."""
    unknown: int
    most_characters: int

    def segment(self, text: Array, starts: Array, ends: Array) -> tuple[Array, Array]:
        words = self.alphabet.read(text, starts, ends)
        out, offsets = np.empty(len(words.points), np.uint32), np.zeros(len(starts) + 1, np.uint32)
        settings = self.continuing, self.unknown, self.most_characters
        _match(*words, *self.trie.edges, self.ids, *settings, out, offsets)
        return out[: offsets[-1]], offsets


class WordLevelTables(NamedTuple):
    """Each word is one token."""

    alphabet: Alphabet
    trie: Trie
    ids: Array
    """Of each token in the trie, and last that of the unknown token."""

    def segment(self, text: Array, starts: Array, ends: Array) -> tuple[Array, Array]:
        tokens = self.trie.whole(self.alphabet.read(text, starts, ends))
        return self.ids[tokens], np.arange(len(starts) + 1, dtype=np.uint32)


@kernel
def _match(
    points: Array,
    starts: Array,
    ends: Array,
    pilots: Array,
    slots: Array,
    ids: Array,
    continuing: int,
    unknown: int,
    most_characters: int,
    out: Array,
    offsets: Array,
) -> None:
    """Take the longest token that starts each word, then the longest that goes on, and so on."""
    edges, text, write, to = opened(pilots, slots), pointer(points), pointer(out), 0
    for word in range(len(starts)):
        at, end, first, node = int64(starts[word]), int64(ends[word]), to, ROOT
        spelled = end - at <= most_characters
        while spelled and at < end:
            best, ahead = NO_MATCH, at
            while node:
                node, token = step(edges, node, text[ahead])
                ahead += 1
                if token != NO_MATCH:
                    best, at = token, ahead
            write[to], spelled = ids[best], best != NO_MATCH
            to, node = to + 1, continuing
        if not spelled:
            write[first], to = unknown, first + 1
        offsets[word + 1] = to
