"""Learn merges band by band: the driver's loop, and the two jobs that it runs in each round."""

import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from bpe_spark.bpe.band import Ranking, WordSample, choose_width
from bpe_spark.bpe.loop import Bound, Outcome, merge_loop
from bpe_spark.bpe.merging import Merger, Merges
from bpe_spark.bpe.pairs import PairCounter, PairSet, as_pairs, best_pairs, count_fragments, id_type
from bpe_spark.bpe.vocabulary import Vocabulary
from bpe_spark.engine.budget import give_back
from bpe_spark.engine.cluster import Cluster, Task
from bpe_spark.kernels.jit import Array
from bpe_spark.kernels.table import Table
from bpe_spark.kernels.words import Words, concatenate, from_column, to_column
from bpe_spark.progress import duration
from bpe_spark.stages import sums
from bpe_spark.stages.word_table import WordTable
from bpe_spark.storage.checkpoints import Checkpoints
from bpe_spark.storage.records import Json
from bpe_spark.storage.shards import Shard, read_table, total_mass, total_size, write_table

_SAMPLE_SYMBOLS = 1 << 20
_PART_SYMBOLS = 1 << 19
# A band seldom reaches below 1/32 of the last merge's count, so pair counts need be no finer.
_SLACK_DIVISOR = 32
_COLUMNS = ["left", "right", "count"]


class Start(NamedTuple):
    """Where merging starts from. It is all that the loop knows of the model."""

    vocabulary: Vocabulary
    spell: Callable[[Words], Words]
    """Turns UTF-8 words into symbols, dropping or cutting them as it must. It is sent to tasks."""
    merges: Sequence[Merges] = ()
    """Turn those symbols into the vocabulary's ids, if they are not its ids already."""


class Learned(NamedTuple):
    pairs: Array
    """A row of (left, right) for each merge. Merge i makes the id `len(vocabulary) + i`."""
    rounds: list[Json]


class _View(NamedTuple):
    """Shards, and what is still to be done to their words to bring them up to date."""

    shards: list[Shard]
    dtype: np.dtype
    spell: Callable[[Words], Words] | None = None
    merges: Sequence[Merges] = ()

    def current(self, pieces: Iterator[Words], memory: int, symbols: int) -> Iterator[Words]:
        mergers = [Merger(each, memory // len(self.merges), symbols // 2) for each in self.merges]
        for words in pieces:
            if self.spell:
                words = self.spell(words)
            for merger in mergers:
                words = merger.apply(words)
            yield words._replace(symbols=words.symbols.astype(self.dtype, copy=False))


def learn_merges(
    cluster: Cluster,
    checkpoints: Checkpoints,
    table: Callable[[], WordTable],
    start: Start,
    wanted: int,
    min_frequency: int,
    name: str = "merges",
) -> Learned:
    """The first `wanted` merges of BPE, or all that there are. `table` is called only if needed."""
    trainer = _Trainer(cluster, checkpoints, start, name)
    if len(trainer.pairs) < wanted and not trainer.exhausted:
        trainer.learn(table(), wanted, min_frequency)
    checkpoints.drop(f"{name} applied")
    give_back()
    return Learned(trainer.pairs[:wanted], trainer.rounds)


class _Trainer:
    def __init__(self, cluster: Cluster, checkpoints: Checkpoints, start: Start, name: str) -> None:
        self.cluster, self.checkpoints, self.start, self.name = cluster, checkpoints, start, name
        self.merges = np.empty((0, 3), np.int64)
        self.rounds: list[Json] = []
        self.exhausted = False
        if stage := checkpoints.get(name):
            stored = read_table(cluster.workspace.storage, stage.shards[0])
            self.merges = np.column_stack([from_column(c.combine_chunks()) for c in stored.columns])
            self.rounds, self.exhausted = stage.facts["rounds"], stage.facts["exhausted"]
            cluster.progress.say(f"resuming after round {len(self.rounds)}: {len(stored):,} merges")
        self.vocabulary = start.vocabulary.extended(self.pairs)
        self._caution = 1.0  # How the measured sizes of bands have compared with estimates.

    @property
    def pairs(self) -> Array:
        return self.merges[:, :2]

    def _label(self, number: int) -> str:
        return f"{self.name.removesuffix('merges')}round {number}"

    def learn(self, table: WordTable, wanted: int, min_frequency: int) -> None:
        floor = Bound(min(max(min_frequency * table.scale, 1), 2**63) - 1)
        exact = False
        if not self.rounds:
            self._try_whole_table(table, wanted, floor)
        while len(self.merges) < wanted and not self.exhausted:
            made = self._round(table, wanted - len(self.merges), floor, exact)
            if exact and not made and not self.exhausted:
                raise AssertionError("a round with exact counts made no merge")
            exact = not made

    def _try_whole_table(self, table: WordTable, wanted: int, floor: Bound) -> None:
        """If the table fits the driver, every pair is hot and its words are the fragments."""
        started, budget = time.monotonic(), self.cluster.budget
        if table.distinct_size > 1.15 * budget.symbols:
            return
        if (words := sums.gather(self.cluster, "summing words", table.shards)) is None:
            return
        view = _View([], id_type(len(self.vocabulary)), self.start.spell, self.start.merges)
        (words,) = view.current(iter([words]), budget.tables // 4, words.size)
        outcome = merge_loop(words, self.vocabulary, wanted, floor, budget.symbols)
        figures = {"symbols": words.size, "hot_pairs": None, "fragment_symbols": words.size}
        self._commit(outcome, len(outcome.pairs) < wanted, figures, started)

    def _round(self, table: WordTable, wanted: int, floor: Bound, exact: bool) -> int:
        started, label = time.monotonic(), self._label(len(self.rounds) + 1)
        view, ranking, sample = self._count_pairs(label, table, wanted, floor, exact)
        width, fragments = self._widest_band(label, view, ranking, sample)
        give_back()
        if fragments is not None:
            bound, room = ranking.bound(width), self.cluster.budget.symbols
            outcome = merge_loop(fragments, self.vocabulary, wanted, bound, room)
            none_left = bound == floor and len(outcome.pairs) < wanted
        else:  # Even one pair's runs are too many. Exact counts still tell the best pair.
            best = slice(ranking.least - 1, 0 if ranking.lost else ranking.least)
            outcome, none_left = Outcome(ranking.pairs[best], ranking.counts[best], False), False
        size = fragments.size if fragments else 0
        figures = {"symbols": sample.of, "hot_pairs": width, "fragment_symbols": size}
        self._commit(outcome, none_left, figures, started)
        return len(outcome.pairs)

    def _widest_band(
        self, label: str, view: _View, ranking: Ranking, sample: WordSample
    ) -> tuple[int, Words | None]:
        """As many hot pairs as the driver has room for, and their fragments."""
        most, room = ranking.most, self.cluster.budget.symbols
        if most < ranking.least:
            return most, Words.of({})
        while True:
            width, estimate = choose_width(ranking, most, sample, room / self._caution)
            fragments = self._count_fragments(label, view, ranking.pairs[:width])
            if fragments is not None:
                seen = min(max(1.15 * fragments.size / max(estimate, 1), 0.2), 4)
                self._caution = (seen * seen * min(self._caution, 4)) ** (1 / 3)
            if fragments is not None or width == ranking.least:
                return width, fragments
            self._caution = 1.8 * room / max(estimate, room / 100)
            most = max(width * 7 // 8, ranking.least)

    def _view(self, table: WordTable) -> _View:
        """The latest shards that there are, and the merges that they lack."""
        cache, dtype = self.checkpoints.get(f"{self.name} applied"), id_type(len(self.vocabulary))
        if cache and cache.facts["merges"] <= len(self.merges):
            view, applied = _View(cache.shards, dtype), cache.facts["merges"]
        else:
            view, applied = _View(table.shards, dtype, self.start.spell, self.start.merges), 0
        if applied == len(self.merges):
            return view
        lacking = Merges.following(len(self.start.vocabulary) + applied, self.pairs[applied:])
        return view._replace(merges=[*view.merges, lacking])

    def _count_pairs(
        self, label: str, table: WordTable, wanted: int, floor: Bound, exact: bool
    ) -> tuple[_View, Ranking, WordSample]:
        cluster, view = self.cluster, self._view(table)
        slack = 0 if exact or not len(self.merges) else int(self.merges[-1, 2]) // _SLACK_DIVISOR
        tolerance = slack / max(total_mass(view.shards), 1)
        size = max(total_size(view.shards), 1)
        share = min(1.0, min(max(size // 256, _SAMPLE_SYMBOLS), 4 * _SAMPLE_SYMBOLS) / size)
        job = partial(_apply_and_count, view._replace(shards=[]), self.vocabulary, tolerance, share)
        results = cluster.map_shards(f"{label}: counting pairs", job, view.shards)
        if view.merges:
            view = _View([shard for result in results for shard in result.words], view.dtype)
            self.checkpoints.commit(
                f"{self.name} applied", view.shards, {"merges": len(self.merges)}
            )
        parts = [shard for result in results for shard in result.pairs]
        # Far more hot pairs than merges still wanted would only slow the last round.
        most = min(4 * wanted + 1000, max(cluster.budget.symbols // 16, 1 << 14))
        most += len(self.vocabulary.taken)  # These are never merged, so they gather at the top.
        if sums.is_small(cluster, parts):
            best = _best(most + 1, sums.sum_here(cluster.local_task(), parts))
        else:
            tops = sums.shuffle_sum(
                cluster, f"{label}: ranking pairs", parts, partial(_top, most + 1)
            )
            best, parts = _best(most + 1, cluster.local_task().read(tops)), parts + tops
        cluster.workspace.delete(shard.location for shard in parts)
        lost = sum(result.lost for result in results)
        ranking = Ranking.of(best, most, lost, floor, self.vocabulary)
        sample = concatenate([result.sample.words for result in results])
        return view, ranking, WordSample(sample, sum(result.sample.of for result in results))

    def _count_fragments(self, label: str, view: _View, hot: Array) -> Words | None:
        """The runs of `hot` pairs, summed, or None if the driver has no room for them."""
        cluster = self.cluster
        job = partial(_cut_and_count, view._replace(shards=[]), PairSet.of(hot))
        results = cluster.map_shards(f"{label}: counting fragments", job, view.shards)
        parts = [shard for shards, _ in results for shard in shards]
        whole = all(whole for _, whole in results)
        fragments = sums.gather(cluster, f"{label}: summing fragments", parts) if whole else None
        cluster.workspace.delete(shard.location for shard in parts)
        return fragments

    def _commit(self, outcome: Outcome, none_left: bool, figures: Json, started: float) -> None:
        self.exhausted = none_left and not outcome.out_of_room
        made = len(outcome.pairs)
        if made:
            self.merges = np.vstack([self.merges, np.column_stack([outcome.pairs, outcome.counts])])
            self.vocabulary = self.vocabulary.extended(outcome.pairs)
        elif not self.exhausted:
            return
        seconds = round(time.monotonic() - started, 2)
        last = int(self.merges[-1, 2]) if made else None
        self.rounds.append({"merges": made, "last_count": last, **figures, "seconds": seconds})
        columns = [to_column(np.ascontiguousarray(column)) for column in self.merges.T]
        workspace = self.cluster.workspace
        location = workspace.new_location("merges", "parquet")
        stored = write_table(workspace.storage, location, pa.Table.from_arrays(columns, _COLUMNS))
        facts = {"rounds": self.rounds, "exhausted": self.exhausted}
        self.checkpoints.commit(self.name, [stored], facts)
        self.cluster.progress.say(
            f"{self._label(len(self.rounds))}: {made:,} merges in {duration(seconds)}, "
            f"{len(self.merges):,} so far"
        )


class _Counted(NamedTuple):
    words: list[Shard]
    pairs: list[Shard]
    lost: int
    sample: WordSample


def _apply_and_count(
    view: _View,
    vocabulary: Vocabulary,
    tolerance: float,
    share: float,
    task: Task,
    shards: list[Shard],
) -> _Counted:
    """Bring shards up to date, store them if that merged anything, and count their pairs."""
    memory, size, mass = task.budget.tables, total_size(shards), total_mass(shards)
    counter = PairCounter(len(vocabulary), memory * 5 // 9, size, int(tolerance * mass))
    pairs: list[Shard] = []
    samples: list[Words] = []
    sizes: list[int] = []

    def store(pieces: Iterator[Words]) -> None:
        pairs.extend(
            task.write(p.take(np.flatnonzero(vocabulary.short_enough(as_pairs(p)))) for p in pieces)
        )

    def counted() -> Iterator[Words]:
        # Applying merges makes several copies, of ids that may be twice as wide.
        pieces = (part for words in task.read(shards) for part in words.parts(_PART_SYMBOLS))
        for words in view.current(pieces, memory // 3, size):
            store(counter.count(words))
            samples.append(words.head(int(words.size * share) + 1))
            sizes.append(words.size)
            if view.merges:
                yield words

    stored = task.write(counted())
    store(counter.drain())
    return _Counted(stored, pairs, counter.lost, WordSample(concatenate(samples), sum(sizes)))


def _cut_and_count(
    view: _View, hot: PairSet, task: Task, shards: list[Shard]
) -> tuple[list[Shard], bool]:
    """Count fragments. Gives up, and says so, once they are clearly too many for the driver."""
    room, size = task.budget.symbols, total_size(shards)
    table = Table(view.dtype, task.budget.tables * 3 // 4, min(size // 16 + 1000, room // 4), 0.4)
    parts: list[Shard] = []
    for words in view.current(task.read(shards), 0, size):
        parts += task.write(count_fragments(words, hot, table))
        if total_size(parts) > 3 * room:
            return parts, False
    return parts + task.write(table.drain()), True


def _best(most: int, pieces: Iterator[Words]) -> Words:
    """The best of pairs that are each counted in just one of `pieces`."""
    kept, least = [Words.of({})], 0
    for piece in pieces:
        kept.append(piece.take(np.flatnonzero(piece.counts >= least)))
        if sum(each.rows for each in kept) > 4 * most:
            kept = [best_pairs(concatenate(kept), most)]
            least = int(kept[0].counts[-1])
    return best_pairs(concatenate(kept), most)


def _top(most: int, task: Task, pieces: Iterator[Words]) -> list[Shard]:
    return task.write([_best(most, pieces)])
