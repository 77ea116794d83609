"""How the table of distinct words grows with the text, told from a sample's rarest words."""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from bpe_spark.kernels.jit import Array
from bpe_spark.kernels.table import Table
from bpe_spark.kernels.words import Words
from bpe_spark.text.counting import count_words, summed
from bpe_spark.text.splitter import Splitter

_WINDOW_MEMORY = 1 << 20  # A long document fills this, and so counts as several windows.
_SAMPLE_MEMORY = 128 << 20


class Curve(NamedTuple):
    """A total over distinct words, and its parts from the words in just one and two windows.

    With n the text, `once` is d total / d ln n, and `1 - 2 twice / once` is d ln once / d ln n.
    Counting windows, not occurrences, keeps that true of words that come in bursts, as names do.
    """

    total: float
    once: float
    twice: float

    def at(self, times: float) -> float:
        """The total in `times` as much text, if `once` goes on growing as a power of the text."""
        if times < 1:
            return self.total * times ** (self.once / max(self.total, 1))
        if not self.once:
            return self.total
        power = 1 - 2 * self.twice / self.once or 1e-9
        return self.total + self.once * math.expm1(power * math.log(times)) / power


class Growth(NamedTuple):
    sampled: float
    """Bytes of text in the sample."""
    words: Curve
    symbols: Curve
    """Bytes in the distinct words."""

    @classmethod
    def of(cls, windows: Iterable[pa.StringArray], sampled: float, splitter: Splitter) -> "Growth":
        table = Table(np.uint8, _WINDOW_MEMORY)

        def each_once() -> Iterator[Words]:
            for documents in windows:
                for words in (*count_words(documents, splitter, table), *table.drain()):
                    yield words._replace(counts=np.ones_like(words.counts))

        totals = np.zeros((2, 3))
        for words in summed(each_once(), Table(np.uint8, _SAMPLE_MEMORY, int(sampled))):
            totals += [_parts(words, np.ones(words.rows)), _parts(words, words.lengths)]
        return cls(sampled, *(Curve(*row) for row in totals.tolist()))

    def at(self, text: float) -> tuple[float, float]:
        """The distinct words in so many bytes of `text`, and the bytes in those words."""
        times = text / max(self.sampled, 1)
        return self.words.at(times), self.symbols.at(times)


def _parts(words: Words, values: Array) -> list[float]:
    return [values.sum(), values[words.counts == 1].sum(), values[words.counts == 2].sum()]
