"""Choose a band: how many of the best pairs are hot, and what a merge must then beat."""

from typing import NamedTuple

import numpy as np

from bpe_spark.bpe.loop import Bound
from bpe_spark.bpe.pairs import PairSet, as_pairs, count_fragments
from bpe_spark.bpe.vocabulary import Vocabulary
from bpe_spark.kernels.jit import Array
from bpe_spark.kernels.table import Table
from bpe_spark.kernels.words import Words


class Ranking(NamedTuple):
    """The best pairs, in order. Each count may be short of the truth by up to `lost`."""

    pairs: Array
    counts: Array
    lost: int
    floor: Bound
    least: int
    """The narrowest band that holds a pair which may be merged. It is over `most` if none does."""
    most: int

    @classmethod
    def of(cls, best: Words, most: int, lost: int, floor: Bound, tokens: Vocabulary) -> "Ranking":
        """`best` holds the `most` + 1 best pairs, or all that there are."""
        eligible = best.counts + lost > floor.count
        pairs, counts = as_pairs(best)[eligible].astype(np.int64), best.counts[eligible]
        # A pair whose spelling is taken is never merged, but longer tokens may form across it.
        least = int(np.append(tokens.is_taken(pairs), False).argmin()) + 1
        return cls(pairs, counts, lost, floor, least, min(most, len(pairs)))

    def bound(self, width: int) -> Bound:
        """No pair after the first `width` outranks this."""
        if width == len(self.pairs):
            return max(self.floor, Bound(self.lost))
        count = int(self.counts[width])
        return Bound(count + self.lost) if self.lost else Bound(count, *self.pairs[width].tolist())


class WordSample(NamedTuple):
    words: Words
    of: int
    """The symbols in the table that the words were drawn from."""


def choose_width(ranking: Ranking, most: int, sample: WordSample, room: float) -> tuple[int, float]:
    """The widest band up to `most` whose fragments seem to fit `room`, and their likely size."""
    words = sample.words._replace(counts=np.ones(sample.words.rows, np.int64))
    table = Table(words.symbols.dtype, 64 * words.size + 4096, words.size // 8 + 1000, 0.2)

    def estimate(width: int) -> float:
        """The share of fragments seen just once is the exponent by which their table grows."""
        hot = PairSet.of(ranking.pairs[:width])
        pieces = [*count_fragments(words, hot, table), *table.drain()]
        distinct = sum(piece.size for piece in pieces)
        once = sum(int(piece.lengths[piece.counts == 1].sum()) for piece in pieces)
        return distinct * (sample.of / max(words.size, 1)) ** (once / max(distinct, 1))

    if (size := estimate(most)) <= room or most == ranking.least:
        return most, size
    fits, overflows, size = ranking.least, most, 0.0
    while overflows > fits * 1.05 + 1:
        width = max(int((fits * overflows) ** 0.5), fits + 1)
        if (likely := estimate(width)) <= room:
            fits, size = width, likely
        else:
            overflows = width
    return fits, size or estimate(fits)
