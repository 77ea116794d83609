"""What a task measures in its share of a source. Shares add up the same however they were cut."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from bpe_spark.commands.evaluate.round_trip import CHANGED, RoundTrip
from bpe_spark.commands.evaluate.words import count_text
from bpe_spark.kernels.jit import Array, kernel
from bpe_spark.kernels.table import hashes
from bpe_spark.kernels.words import from_strings
from bpe_spark.tokenizer.encoder import Encoder

_EXCERPTS = 3
_EXCERPT_CHARACTERS = 280
_LEAST_EXCERPT_BYTES = 60  # Shorter documents are shown only for want of others.
_CONTEXT_CHARACTERS = 30
# The documents to show are those of least rank. A rank is 60 bits of a hash of the text, so that
# their order does not matter, under two bits that put the more telling ones first.
_HASH_SHIFT = np.uint64(4)
_IS_SHORT = 1 << 60
_IS_CHANGED = -1 << 61


class Codec(NamedTuple):
    encoder: Encoder
    round_trip: RoundTrip


class Failure(NamedTuple):
    """A document that did not come back, around the first difference. The least one is shown."""

    rank: int
    text: str
    decoded: str


@dataclass
class RoundTrips:
    failed: int = 0
    changed: int = 0
    """Those that failed in more than white space."""
    examples: list[Failure] = field(default_factory=list)

    def __add__(self, other: "RoundTrips") -> "RoundTrips":
        examples = sorted(self.examples + other.examples)[:1]
        return RoundTrips(self.failed + other.failed, self.changed + other.changed, examples)


@dataclass
class Measures:
    """All but the counts of tokens, which are too large to send to the driver from each task."""

    trips: list[RoundTrips]
    """For each tokenizer."""
    documents: int = 0
    bytes: int = 0
    characters: int = 0
    words: int = 0
    excerpts: list[tuple[int, str]] = field(default_factory=list)
    """The starts of the documents of least rank."""

    @classmethod
    def empty(cls, tokenizers: int) -> "Measures":
        return cls([RoundTrips() for _ in range(tokenizers)])

    def __add__(self, other: "Measures") -> "Measures":
        return Measures(
            [mine + theirs for mine, theirs in zip(self.trips, other.trips, strict=True)],
            self.documents + other.documents,
            self.bytes + other.bytes,
            self.characters + other.characters,
            self.words + other.words,
            sorted({*self.excerpts, *other.excerpts})[:_EXCERPTS],
        )


def measure(
    batches: Iterable[pa.StringArray], codecs: Sequence[Codec], kinds: Array
) -> tuple[Measures, list[Array]]:
    """Also returns, for each tokenizer, how often each id occurs."""
    total = Measures.empty(len(codecs))
    counts = [np.zeros(codec.encoder.vocab_size, np.int64) for codec in codecs]
    for documents in filter(len, batches):
        data, offsets = from_strings(documents)
        lengths = np.diff(offsets)
        ranks = (hashes(data, offsets) >> _HASH_SHIFT).astype(np.int64)
        ranks += _IS_SHORT * (lengths < _LEAST_EXCERPT_BYTES)
        trips = []
        for codec, each in zip(codecs, counts, strict=True):
            ids, ends = codec.encoder.encode(documents)
            _count_ids(ids, each)
            trips.append(_round_trips(codec.round_trip, documents, ranks, ids, ends))
        sizes = len(documents), int(lengths.sum()), *count_text(documents, kinds)
        total += Measures(trips, *sizes, _excerpts(documents, ranks, np.flatnonzero(lengths)))
    return total, counts


@kernel
def _count_ids(ids: Array, counts: Array) -> None:
    for id_ in ids:
        counts[id_] += 1


def _excerpts(documents: pa.StringArray, ranks: Array, rows: Array) -> list[tuple[int, str]]:
    excerpts: list[tuple[int, str]] = []
    while len(rows) and len(excerpts) < _EXCERPTS:
        row = int(rows[ranks[rows].argmin()])
        start = _document(documents, row)[: 4 * _EXCERPT_CHARACTERS].decode(errors="ignore")
        excerpts.append((int(ranks[row]), start[:_EXCERPT_CHARACTERS]))
        rows = rows[ranks[rows] != ranks[row]]
    return excerpts


def _document(documents: pa.StringArray, row: int) -> bytes:
    return documents[row].as_buffer().to_pybytes()


def _round_trips(
    round_trip: RoundTrip, documents: pa.StringArray, ranks: Array, ids: Array, ends: Array
) -> RoundTrips:
    verdicts = round_trip.verdicts(documents, ids, ends)
    if not len(failed := np.flatnonzero(verdicts)):
        return RoundTrips()
    changed = verdicts[failed] == CHANGED
    ranks = ranks[failed] + _IS_CHANGED * changed
    row = int(failed[ranks.argmin()])
    texts = _document(documents, row), round_trip.decode(ids[ends[row] : ends[row + 1]])
    text, decoded = (each.decode(errors="replace") for each in texts)
    at = len(os.path.commonprefix([text, decoded]))  # noqa: RUF071 (these are not paths)
    around = slice(max(at - _CONTEXT_CHARACTERS, 0), at + 2 * _CONTEXT_CHARACTERS)
    example = Failure(int(ranks.min()), text[around], decoded[around])
    return RoundTrips(len(failed), int(changed.sum()), [example])
