"""Choose a band: how many of the best pairs are hot, and what a merge must then beat."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bpe_spark.bpe.loop import Bound
from bpe_spark.bpe.pairs import PairSet, as_pairs, as_words, count_fragments
from bpe_spark.bpe.vocabulary import Vocabulary
from bpe_spark.kernels.jit import Array
from bpe_spark.kernels.table import Table
from bpe_spark.kernels.words import Words

_SAMPLE_TABLE_BYTES = 128 << 20  # The largest sample's fragments fit, even if none repeats.
_PRECISION = 1.05  # The search stops once it knows the widest band to within this factor.
_MARGIN = 1.15  # A band that is a little narrow costs less than one that overflows.
# One odd round says little about the next. But the smaller the sample is beside the table, the
# more it overstates, so the factor may go on falling.
_STEEPEST_FALL, _MOST_ERROR = 0.2, 4.0
_LATEST_WEIGHT = 2 / 3  # Of the latest round, in the running geometric mean of errors.
_OVERFLOW = 1.8  # A table that overflowed was not measured. This is a guess, in rooms.
_LEAST_ESTIMATE = 0.01  # In rooms. A smaller one would make the error of an overflow absurd.


class Ranking(NamedTuple):
    """One language's best pairs, in order. Each count may be short of the truth by up to `lost`."""

    pairs: Array
    counts: Array
    lost: int
    floor: Bound
    narrowest: int
    """The narrowest band that holds a pair which may be merged, if there is such a pair."""
    widest: int

    @classmethod
    def of(cls, best: Words, most: int, lost: int, floor: Bound, tokens: Vocabulary) -> "Ranking":
        """`best` holds the `most` + 1 best pairs, or all that there are."""
        eligible = best.counts + lost > floor.count
        pairs, counts = as_pairs(best)[eligible].astype(np.int64), best.counts[eligible]
        # A pair whose spelling is taken is never merged, but longer tokens may form across it.
        narrowest = int(np.append(tokens.is_taken(pairs), False).argmin()) + 1
        widest = min(most, len(pairs))
        return cls(pairs, counts, lost, floor, min(narrowest, widest), widest)

    def bound(self, width: int) -> Bound:
        """No pair after the first `width` outranks this."""
        if width == len(self.pairs):
            return max(self.floor, Bound(self.lost))
        count = int(self.counts[width])
        return Bound(count + self.lost) if self.lost else Bound(count, *self.pairs[width].tolist())

    def narrowest_as_words(self) -> Words:
        """Each pair of the narrowest band as a word. The best of these is the best of all."""
        return as_words(
            self.pairs[: self.narrowest].astype(np.uint32), self.counts[: self.narrowest]
        )


class Bands(NamedTuple):
    """The bands that a round may take. At `width`, each language gets its share of that many."""

    rankings: Sequence[Ranking]
    shares: Sequence[float]
    """The greatest is 1."""

    @property
    def widest(self) -> int:
        pairs = zip(self.rankings, self.shares, strict=True)
        return max(1, *(int(np.ceil(ranking.widest / share)) for ranking, share in pairs))

    def hot(self, width: int) -> Array:
        """There is one hot set for all languages. A pair may be in it twice."""
        pairs = zip(self.rankings, self._widths(width), strict=True)
        return np.concatenate([ranking.pairs[:own] for ranking, own in pairs])

    def bounds(self, width: int) -> list[Bound]:
        """Each language's best pair outside the hot set."""
        widths = self._widths(width)
        if len(widths) > 1:  # A language's next pairs may be hot for another's sake.
            hot = np.unique(np.append(_keys(self.hot(width)), np.iinfo(np.int64).max))
            for language, ranking in enumerate(self.rankings):
                keys = _keys(ranking.pairs[widths[language] : ranking.widest])
                widths[language] += int(np.append(hot[hot.searchsorted(keys)] == keys, 0).argmin())
        return [ranking.bound(own) for ranking, own in zip(self.rankings, widths, strict=True)]

    def _widths(self, width: int) -> list[int]:
        return [
            min(max(round(width * share), ranking.narrowest), ranking.widest)
            for ranking, share in zip(self.rankings, self.shares, strict=True)
        ]


def _keys(pairs: Array) -> Array:
    return pairs[:, 0] << 32 | pairs[:, 1]


class WordSample(NamedTuple):
    words: Words
    of: int
    """The symbols in the table that the words were drawn from."""


@dataclass
class EstimateError:
    """By what factor the tables of fragments have exceeded their estimates."""

    factor: float = 1.0

    def note_size(self, size: int, estimate: float) -> None:
        least = _STEEPEST_FALL * min(self.factor, 1)
        latest = min(max(_MARGIN * size / max(estimate, 1), least), _MOST_ERROR)
        earlier = min(self.factor, _MOST_ERROR)
        self.factor = latest**_LATEST_WEIGHT * earlier ** (1 - _LATEST_WEIGHT)

    def note_overflow(self, room: int, estimate: float) -> None:
        self.factor = _OVERFLOW * room / max(estimate, room * _LEAST_ESTIMATE)


def choose_width(
    bands: Bands, widest: int, samples: Sequence[WordSample], room: float
) -> tuple[int, float]:
    """The widest band up to `widest` whose fragments seem to fit `room`, and their likely size."""
    largest = max(sample.words.size for sample in samples)
    dtype = np.result_type(*(sample.words.symbols for sample in samples))
    table = Table(dtype, _SAMPLE_TABLE_BYTES, largest, grows=True)

    def estimate(width: int) -> float:
        hot = PairSet.of(bands.hot(width))
        return sum(_fragment_symbols(sample, hot, table) for sample in samples if sample.of)

    if (size := estimate(widest)) <= room or widest == 1:
        return widest, size
    fits, overflows, size = 1, widest, 0.0
    while overflows > fits * _PRECISION + 1:
        width = max(int((fits * overflows) ** 0.5), fits + 1)
        if (likely := estimate(width)) <= room:
            fits, size = width, likely
        else:
            overflows = width
    return fits, size or estimate(fits)


def _fragment_symbols(sample: WordSample, hot: PairSet, table: Table) -> float:
    """The share of fragments seen just once is the exponent by which their table grows."""
    words = sample.words._replace(counts=np.ones(sample.words.rows, np.int64))
    pieces = [*count_fragments(words, hot, table), *table.drain()]
    distinct = sum(piece.size for piece in pieces)
    once = sum(int(piece.lengths[piece.counts == 1].sum()) for piece in pieces)
    return distinct * (sample.of / max(words.size, 1)) ** (once / max(distinct, 1))
