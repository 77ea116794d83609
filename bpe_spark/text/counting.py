"""Count the words of documents, and sum tables of counts, in a fixed amount of memory."""

from collections.abc import Generator, Iterable, Iterator

import numpy as np
import pyarrow as pa

from bpe_spark.kernels.jit import Array
from bpe_spark.kernels.table import NOTHING, Table, hashes
from bpe_spark.kernels.words import Words, counts_at, from_strings, to_column
from bpe_spark.text.splitter import Splitter

_BUCKET_SEED = 1


def count_words(
    documents: pa.StringArray, splitter: Splitter, table: Table, repeats: Array | None = None
) -> Generator[Words, None, int]:
    """Add the words of `documents` to `table`, yielding its contents whenever it is full.

    `repeats` says how many times each document counts. Returns how many added tokens were cut out.
    """
    segments = splitter.segments(documents)
    if repeats is not None:
        last = segments.followers < 0
        repeats = repeats[np.cumsum(last) - last]
    for offsets in splitter.words(segments):
        starts = offsets[:-1]
        counts = NOTHING if repeats is None else counts_at(segments.offsets, repeats, starts)
        yield from table.count(segments.data, starts, offsets[1:], counts)
    return len(segments.followers) - len(documents)


def sampled(documents: pa.StringArray, fraction: float, seed: int) -> pa.StringArray:
    """Choose documents by a hash of their text, so that neither order nor partitioning matters."""
    if fraction >= 1:
        return documents
    chosen = hashes(*from_strings(documents), seed + 2) < np.uint64(fraction * 2**64)
    return documents.take(to_column(np.flatnonzero(chosen)))


def summed(pieces: Iterable[Words], table: Table) -> Iterator[Words]:
    """Sum the counts of equal words. `table` is sized to hold them all, and grows if it doesn't."""
    for words in pieces:
        symbols = words.symbols.astype(table.dtype, copy=False)
        starts, ends, counts = words.offsets[:-1], words.offsets[1:], words.counts
        while (added := table.add(symbols, starts, ends, counts)) < len(starts):
            starts, ends, counts = starts[added:], ends[added:], counts[added:]
            table = table.doubled()
    return table.drain()


def bucketed(words: Words, buckets: int) -> Iterator[tuple[int, Words]]:
    """Deal words into buckets by a fixed hash, so that a retried task deals them the same."""
    chosen = hashes(words.symbols, words.offsets, _BUCKET_SEED) % np.uint64(buckets)
    chosen = chosen.astype(np.min_scalar_type(buckets))
    ordered = words.take(np.argsort(chosen, kind="stable"))
    start = 0
    for bucket, rows in enumerate(np.bincount(chosen).tolist()):
        if rows:
            yield bucket, ordered.part(start, start + rows)
        start += rows


class DistinctCounter:
    """Estimates how many words are distinct, to about 4%, from their smallest hashes."""

    KEPT = 512

    def __init__(self) -> None:
        self.smallest = np.empty(0, np.uint64)

    def add(self, words: Words) -> Words:
        """Returns `words`, so that it can be mapped over them on their way elsewhere."""
        self.add_hashes(hashes(words.symbols, words.offsets))
        return words

    def add_hashes(self, digests: Array) -> None:
        if len(self.smallest) == self.KEPT:
            digests = digests[digests < self.smallest[-1]]
        self.smallest = np.union1d(self.smallest, digests)[: self.KEPT].copy()

    def estimate(self) -> int:
        if len(self.smallest) < self.KEPT:
            return len(self.smallest)
        return (self.KEPT - 1) * 2**64 // int(self.smallest[-1])
