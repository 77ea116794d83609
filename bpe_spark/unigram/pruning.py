"""The driver's half of training: the M-step, and dropping the pieces that are least needed.

A vocabulary is `Words` that start with the alphabet. Their counts are in proportion to their
probabilities, and are integers, so that a checkpoint holds them exactly.
"""

import numpy as np

from bpe_spark.kernels.jit import Array
from bpe_spark.kernels.words import Words
from bpe_spark.unigram.lattice import LEAST_PROBABILITY, segmented
from bpe_spark.unigram.trie import SuffixTrie

_WHOLE = 2.0**56
_TOKEN_COST = 4.0  # Nats of likelihood that we would give up to save one token.
_LEAST_KEPT = 0.8  # Pieces stand in for each other, so only so many may go at once.
_SCORE_STEP = 2.0**-10


def probabilities(pieces: Words) -> Array:
    return pieces.counts / pieces.counts.sum()


def scores(pieces: Words) -> Array:
    """Log probabilities, rounded so that JSON holds them, and floats add them, exactly."""
    return np.rint(np.log(probabilities(pieces)) / _SCORE_STEP) * _SCORE_STEP


def maximised(pieces: Words, uses: Array, characters: Array) -> Words:
    """The M-step, from the expected `uses` of each piece and the count of each character.

    A character is its own piece wherever no longer one holds it. That also counts the words of
    one character, which the E-step need not see.
    """
    alphabet = len(characters)
    held = _tally(pieces.part(alphabet, pieces.rows), uses[alphabet:], alphabet)
    return _with_uses(pieces, np.concatenate([characters - held, uses[alphabet:]]))


def pruned(pieces: Words, size: int) -> Words:
    """The best `size` pieces, with every character. The rest hand their uses to their heirs."""
    trie = SuffixTrie.of(pieces)
    while pieces.rows > size:
        order = np.argsort(-losses(pieces, trie), kind="stable")
        rows = np.split(order, [max(size, int(pieces.rows * _LEAST_KEPT))])
        kept, dropped = (pieces.take(np.sort(each)) for each in rows)
        trie = SuffixTrie.of(kept)
        heirs = segmented(dropped, trie, scores(kept))
        pieces = _with_uses(kept, kept.counts + _tally(heirs, dropped.counts, kept.rows))
    return pieces


def losses(pieces: Words, trie: SuffixTrie) -> Array:
    """What it would cost to write each piece as its best cut into others. Infinite if it has none.

    The cost is the likelihood lost, with the others made likelier by the uses that they gain, and
    `_TOKEN_COST` for each token added.
    """
    own = probabilities(pieces)
    cuts = segmented(pieces, trie, scores(pieces), whole=False)
    parts = cuts.lengths.astype(np.int64)
    grown = np.log(own[cuts.symbols] + np.repeat(own, parts))
    instead = np.add.reduceat(grown, cuts.offsets[:-1]) - parts * np.log1p(own * (parts - 1))
    return np.where(parts > 1, own * (np.log(own) - instead + _TOKEN_COST * (parts - 1)), np.inf)


def _tally(words: Words, uses: Array, symbols: int) -> Array:
    """How often each of `symbols` symbols occurs, if word i does `uses[i]` times."""
    return np.bincount(words.symbols, np.repeat(uses, words.lengths), symbols)


def _with_uses(pieces: Words, uses: Array) -> Words:
    shares = np.maximum(uses / (uses.sum() or 1), 2 * LEAST_PROBABILITY)
    return pieces._replace(counts=(shares * _WHOLE).astype(np.int64))
