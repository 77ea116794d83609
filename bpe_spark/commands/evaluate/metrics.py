"""From counts to the figures in `evaluation.json`. docs/evaluating.md defines each."""

import codecs
from collections.abc import Sequence
from itertools import combinations

import numpy as np

from bpe_spark.commands.evaluate.junk import junk_tokens
from bpe_spark.commands.evaluate.measuring import Codec, Measures, RoundTrips
from bpe_spark.commands.evaluate.round_trip import RoundTrip
from bpe_spark.commands.evaluate.tokens import Tokens, script_of
from bpe_spark.corpus.documents import joined
from bpe_spark.errors import BpeSparkError
from bpe_spark.kernels.jit import Array
from bpe_spark.storage.records import Json
from bpe_spark.tokenizer.encoder import Encoder
from bpe_spark.tokenizer.tokenizer import Tokenizer

RARE_BELOW = 10
MOST_LOST = 0.01
"""A tokenizer loses text if more than this share of its tokens are unknown."""
_CURVE_POINTS = 48


class Candidate:
    """One of the tokenizers that are compared."""

    def __init__(self, name: str, tokenizer: Tokenizer, memory: int) -> None:
        self.name = name
        try:
            encoder = Encoder(tokenizer.spec, memory=memory, threads=None)
        except BpeSparkError as error:
            raise BpeSparkError(f"{name}: {error}") from None
        self.tokens = Tokens.of(tokenizer, encoder)
        self.codec = Codec(encoder, RoundTrip(tokenizer, encoder.vocab_size))
        self._size = len(tokenizer)
        scripts = [
            script_of(spelling) if ordinary else "special or unknown"
            for spelling, ordinary in zip(self.tokens.spellings, self.tokens.ordinary, strict=True)
        ]
        self._scripts = sorted(set(scripts))
        numbers = {script: at for at, script in enumerate(self._scripts)}
        self._script_of = np.fromiter(map(numbers.__getitem__, scripts), np.int64)

    def describe(self, counts: Array) -> Json:
        """`counts` says how often each id occurs in all the sources together."""
        return {
            "name": self.name,
            "vocab_size": self._size,
            "ordinary_tokens": int(self.tokens.ordinary.sum()),
            "engine": self.codec.encoder.engine,
            "scripts": self._by_script(self.tokens.ordinary),
            "junk": junk_tokens(self.tokens, self.codec.encoder, counts),
        }

    def _by_script(self, counts: Array) -> dict[str, int]:
        totals = np.zeros(len(self._scripts), np.int64)
        np.add.at(totals, self._script_of, counts)
        order = np.argsort(-totals, kind="stable")
        return {self._scripts[at]: int(totals[at]) for at in order if totals[at]}

    def result(self, measures: Measures, trips: RoundTrips, counts: Array) -> Json:
        tokens, ordinary = int(counts.sum()), counts[self.tokens.ordinary]
        unknown = 0 if self.tokens.unknown is None else int(counts[self.tokens.unknown])
        drops = self.tokens.may_drop_text and trips.changed > MOST_LOST * measures.documents
        used = -np.sort(-counts[counts > 0])
        return {
            "tokenizer": self.name,
            "tokens": tokens,
            "bytes_per_token": _ratio(measures.bytes, tokens),
            "characters_per_token": _ratio(measures.characters, tokens),
            "tokens_per_word": _ratio(tokens, measures.words),
            "unused_tokens": int((ordinary == 0).sum()),
            "rare_tokens": int(((ordinary > 0) & (ordinary < RARE_BELOW)).sum()),
            "unknown_tokens": unknown,
            "loses_text": drops or unknown > MOST_LOST * tokens,
            "round_trip_failures": trips.failed,
            "failures_beyond_white_space": trips.changed,
            "failure": next(({"text": x.text, "decoded": x.decoded} for x in trips.examples), None),
            "scripts": self._by_script(counts),
            "tokens_by_vocab_size": self._tokens_by_vocab_size(counts),
            "count_by_rank": [[rank, int(used[rank - 1])] for rank in _log_spaced(1, len(used))],
            "excerpts": [self._pieces(text) for _, text in measures.excerpts],
        }

    def _tokens_by_vocab_size(self, counts: Array) -> list[list[int]]:
        if self.tokens.merges is None:
            return [[self._size, int(counts.sum())]]
        tokens, least = (
            self.tokens.shorter_vocabularies(counts),
            self._size - len(self.tokens.merges),
        )
        return [[size, int(tokens[size - least])] for size in _log_spaced(least, self._size)]

    def _pieces(self, text: str) -> list[list[str | int]]:
        """`text` as [piece, tokens]: tokens that share a character make one piece."""
        ids, _ = self.codec.encoder.encode(joined([text.encode()]))
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        pieces: list[list[str | int]] = []
        piece, tokens = "", 0
        for at, id_ in enumerate(ids.tolist(), 1):
            piece += decoder.decode(self.tokens.spellings[id_], at == len(ids))
            tokens += 1
            if not decoder.getstate()[0]:
                pieces.append([piece, tokens])
                piece, tokens = "", 0
        return pieces


def summarise(
    name: str, measures: Measures, counts: Sequence[Array], candidates: Sequence[Candidate]
) -> Json:
    return {
        "name": name,
        **{size: getattr(measures, size) for size in ("documents", "bytes", "characters", "words")},
        "results": [
            candidate.result(measures, trips, each)
            for candidate, trips, each in zip(candidates, measures.trips, counts, strict=True)
        ],
    }


def overlaps(candidates: Sequence[Candidate]) -> list[Json]:
    """For each two tokenizers, how many spellings both have, and what share of each that is."""
    sets = {candidate.name: candidate.tokens.distinct() for candidate in candidates}
    return [
        {
            "tokenizers": [first, second],
            "shared": (shared := len(sets[first] & sets[second])),
            "shares": [_ratio(shared, len(sets[name])) for name in (first, second)],
            "jaccard": _ratio(shared, len(sets[first]) + len(sets[second]) - shared),
        }
        for first, second in combinations(sets, 2)
    ]


def _ratio(part: int, whole: int) -> float | None:
    return part / whole if whole else None


def _log_spaced(first: int, last: int) -> list[int]:
    """Whole numbers that are evenly spaced on a logarithmic axis."""
    if last < first:
        return []
    return sorted(
        {round(point) for point in np.geomspace(max(first, 1), last, _CURVE_POINTS).tolist()}
    )
