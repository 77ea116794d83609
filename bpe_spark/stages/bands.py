"""Learn merges band by band: the driver's side of a round. docs/bands.md says why it is exact."""

import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from bpe_spark.bpe.band import Bands, EstimateError, Ranking, WordSample, choose_width
from bpe_spark.bpe.loop import Bound, Outcome, merge_loop
from bpe_spark.bpe.merging import Merges
from bpe_spark.bpe.pairs import PairSet, id_type
from bpe_spark.bpe.parity import Standings
from bpe_spark.engine.budget import give_back
from bpe_spark.engine.cluster import Cluster
from bpe_spark.kernels.jit import Array
from bpe_spark.kernels.words import Words, concatenate
from bpe_spark.progress import duration
from bpe_spark.stages import sums
from bpe_spark.stages.merge_log import MergeLog
from bpe_spark.stages.round_jobs import PairCounts, Start, View, count_pairs, gather_fragments
from bpe_spark.stages.turns import Parity, ParityTurns, Turns
from bpe_spark.stages.word_table import WordTable
from bpe_spark.storage.checkpoints import Checkpoints
from bpe_spark.storage.records import Json
from bpe_spark.storage.shards import Shard, total_size

__all__ = ["Learned", "Start", "learn_merges"]

_MOST_COUNT = 2**63 - 1
_DISTINCT_ERROR = 1.15  # The estimate of a table's distinct symbols is seldom further out.
# A band seldom reaches below 1/32 of the last merge's count, so pair counts need be no finer.
_SLACK_DIVISOR = 32
# Far more hot pairs than merges still wanted would only slow the last round.
_HOT_PER_MERGE, _SPARE_HOT = 4, 1000
_SYMBOLS_PER_HOT, _LEAST_HOT, _LEAST_HOT_EACH = 16, 1 << 14, 256
# Summing a table first pays only if it is over this many times the size of its distinct words.
_WORTH_SUMMING = 1.2
_NARROWING = 7 / 8  # At the least, after an overflow.


class Learned(NamedTuple):
    pairs: Array
    """A row of (left, right) for each merge. Merge i makes the id `len(vocabulary) + i`."""
    rounds: list[Json]


def learn_merges(
    cluster: Cluster,
    checkpoints: Checkpoints,
    table: Callable[[], WordTable],
    start: Start,
    wanted: int,
    min_frequency: int,
    name: str = "merges",
    parity: Parity | None = None,
) -> Learned:
    """The first `wanted` merges of BPE, or all that there are. `table` is called only if needed."""
    log = MergeLog(checkpoints, name)
    if log.rounds:
        cluster.progress.say(f"resuming after round {len(log.rounds)}: {len(log):,} merges")
    if len(log) < wanted and not log.exhausted:
        words = table()
        cluster = cluster._replace(budget=cluster.budget.beside(wanted))
        floor = Bound(min(max(min_frequency * words.scale, 1), _MOST_COUNT) - 1)
        shards = words.shards + (parity.parallel if parity else [])
        trainer = _Trainer(cluster, checkpoints, name, log, start, shards, floor)
        plain_merges = min(parity.plain_merges, wanted) if parity else wanted
        size = words.distinct_size + sum(shard.size for shard in shards[len(words.shards) :])
        trainer.learn(Turns(parity), 0, plain_merges, size)
        if parity and len(log) < wanted and not log.exhausted:
            turns = ParityTurns(parity, cluster, words.shards, start)
            trainer.learn(turns, plain_merges, wanted, size)
    checkpoints.drop(f"{name} applied")
    give_back()
    return Learned(log.pairs[:wanted], log.rounds)


class _Trainer:
    def __init__(
        self,
        cluster: Cluster,
        checkpoints: Checkpoints,
        name: str,
        log: MergeLog,
        start: Start,
        shards: list[Shard],
        floor: Bound,
    ) -> None:
        self._cluster, self._checkpoints, self._name, self._log = cluster, checkpoints, name, log
        self._start, self._shards, self._floor = start, shards, floor
        self._vocabulary = start.vocabulary.extended(log.pairs)
        self._estimate_error = EstimateError()

    def learn(self, turns: Turns, first: int, last: int, distinct_size: float) -> None:
        """Make merges `first` to `last`, or those of them that the log lacks."""
        log, exact = self._log, False
        fits = distinct_size <= _DISTINCT_ERROR * self._cluster.budget.symbols
        if fits and len(log) == first < last:
            self._try_whole_table(turns, last - first, distinct_size)
        while len(log) < last and not log.exhausted:
            made = self._round(turns, last - len(log), exact)
            if exact and not made and not log.exhausted:
                raise AssertionError("a round with exact counts made no merge")
            exact = not made

    def _round(self, turns: Turns, wanted: int, exact: bool) -> int:
        """Returns how many merges it made. Unless counts are `exact`, that may be none."""
        started = time.monotonic()
        # 1. Executors apply the last round's merges, and count pairs.
        counted, rankings = self._count_pairs(turns, wanted, exact)
        bands = Bands(rankings, turns.shares(self._log))
        # 2 and 3. The driver chooses the hot pairs, and executors count their fragments.
        width, fragments = self._widest_band(turns, counted.view, bands, counted.samples)
        # 4. The driver merges in the fragments, until a cold pair would win.
        standings = turns.standings(counted.masses, self._log)
        outcome = fragments and self._merge(fragments, wanted, bands.bounds(width), standings)
        if not outcome or (outcome.out_of_room and not len(outcome.pairs)):
            # There was no room for even one pair's fragments. The counts still tell the best.
            bounds = [ranking.bound(ranking.narrowest) for ranking in rankings]
            best = [ranking.narrowest_as_words() for ranking in rankings]
            outcome = self._merge(best, 1, bounds, standings)
        figures = {
            "symbols": sum(sample.of for sample in counted.samples),
            "hot_pairs": len(bands.hot(width)),
            "fragment_symbols": sum(words.size for words in fragments or []),
        }
        self._commit(turns, outcome, figures, started)
        return len(outcome.pairs)

    def _try_whole_table(self, turns: Turns, wanted: int, distinct_size: float) -> None:
        """If the table fits the driver, every pair is hot and its words are the fragments."""
        started, cluster, groups = time.monotonic(), self._cluster, turns.groups
        view, words, room = self._view(self._shards, None), [], cluster.budget.symbols
        as_stored = total_size(view.shards) <= min(room, _WORTH_SUMMING * distinct_size)
        for group in range(groups.size):
            own = [each for each in view.shards if groups.of_language[each.language] == group]
            if as_stored:
                found: Words | None = concatenate(list(cluster.local_task().read(own)))
            else:
                found = sums.gather(cluster, "summing words", own)
            if found is None or (room := room - found.size) < 0:
                return
            words.append(found)
        words = list(
            map(view.updater(cluster.budget.tables // 4, cluster.budget.symbols - room), words)
        )
        standings = turns.standings((each.mass for each in words), self._log)
        outcome = self._merge(words, wanted, [self._floor] * groups.choosing, standings)
        size = sum(each.size for each in words)
        figures = {"symbols": size, "hot_pairs": None, "fragment_symbols": size}
        self._commit(turns, outcome, figures, started)

    def _count_pairs(
        self, turns: Turns, wanted: int, exact: bool
    ) -> tuple[PairCounts, list[Ranking]]:
        cluster, vocabulary, languages = self._cluster, self._vocabulary, turns.groups.choosing
        cached = self._checkpoints.get(f"{self._name} applied")
        if cached and cached.facts["merges"] <= len(self._log):
            view = self._view(cached.shards, cached.facts["merges"])
        else:
            view = self._view(self._shards, None)
        slacks = [0 if exact else count // _SLACK_DIVISOR for count in turns.last_counts(self._log)]
        affordable = max(cluster.budget.symbols // _SYMBOLS_PER_HOT, _LEAST_HOT) // languages
        most = min(_HOT_PER_MERGE * wanted + _SPARE_HOT, max(affordable, _LEAST_HOT_EACH))
        # Pairs whose spelling is taken are never merged, so they gather at the top.
        most += len(vocabulary.taken) // (1 if exact else languages)
        counted = count_pairs(
            cluster, self._label, view, turns.groups, vocabulary, slacks, most + 1
        )
        if view.is_worth_storing:
            facts = {"merges": len(self._log)}
            self._checkpoints.commit(f"{self._name} applied", counted.view.shards, facts)
        return counted, [
            Ranking.of(best, most, lost, self._floor, vocabulary)
            for best, lost in zip(counted.best, counted.lost, strict=True)
        ]

    def _view(self, shards: list[Shard], applied: int | None) -> View:
        """Of shards that have had `applied` merges, or of the word table's if that is None."""
        start, view = self._start, View(shards, id_type(len(self._vocabulary)))
        if applied is None:
            view, applied = view._replace(spell=start.spell, segments=start.segments), 0
        if applied == len(self._log):
            return view
        lacking = Merges.following(len(start.vocabulary) + applied, self._log.pairs[applied:])
        return view._replace(merges=lacking)

    def _widest_band(
        self, turns: Turns, view: View, bands: Bands, samples: Sequence[WordSample]
    ) -> tuple[int, list[Words] | None]:
        """The greatest width that the driver has room for, and its fragments."""
        widest, room, error = bands.widest, self._cluster.budget.symbols, self._estimate_error
        if not len(bands.hot(widest)):
            return widest, None
        while True:
            width, estimate = choose_width(bands, widest, samples, room / error.factor)
            hot = PairSet.of(bands.hot(width))
            fragments = gather_fragments(self._cluster, self._label, view, turns.groups, hot)
            if fragments is not None:
                tags = sum(each.rows for each in fragments) if len(fragments) > 1 else 0
                error.note_size(sum(each.size for each in fragments) + tags, estimate)
            if fragments is not None or width == 1:
                return width, fragments
            error.note_overflow(room, estimate)
            widest = max(int(width * _NARROWING), 1)

    def _merge(
        self, fragments: list[Words], wanted: int, bounds: list[Bound], standings: Standings
    ) -> Outcome:
        give_back()
        room = self._cluster.budget.symbols
        return merge_loop(fragments, self._vocabulary, wanted, bounds, self._floor, room, standings)

    @property
    def _label(self) -> str:
        return f"{self._name.removesuffix('merges')}round {len(self._log.rounds) + 1}"

    def _commit(self, turns: Turns, outcome: Outcome, figures: Json, started: float) -> None:
        if not len(outcome.pairs) and not outcome.exhausted:
            return
        label, seconds = self._label, round(time.monotonic() - started, 2)
        self._vocabulary = self._vocabulary.extended(outcome.pairs)
        outcome, chosen = turns.credited(outcome)
        self._log.commit(outcome, {**figures, **chosen, "seconds": seconds})
        self._cluster.progress.say(
            f"{label}: {len(outcome.pairs):,} merges in {duration(seconds)}, "
            f"{len(self._log):,} so far"
        )
