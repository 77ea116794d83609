"""The two jobs that executors run in each round: count pairs, and count fragments."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from bpe_spark.bpe.band import WordSample
from bpe_spark.bpe.merging import Merger, Merges
from bpe_spark.bpe.pairs import PairCounter, PairSet, as_pairs, best_pairs, count_fragments
from bpe_spark.bpe.parity import tagged, tags_of, untagged
from bpe_spark.bpe.vocabulary import Vocabulary
from bpe_spark.engine.cluster import Cluster, Task
from bpe_spark.kernels.table import Table
from bpe_spark.kernels.words import Words, concatenate
from bpe_spark.stages import sums
from bpe_spark.storage.shard_writers import ShardWriter
from bpe_spark.storage.shards import Shard, by_language, total_mass, total_size

# The driver's sample is this share of the table, within limits that keep it useful and quick.
_SAMPLE_SHARE, _LEAST_SAMPLE, _MOST_SAMPLE = 1 / 256, 1 << 20, 1 << 22
_PART_SYMBOLS = 1 << 19  # Applying merges makes several copies, of ids that may be twice as wide.
# How a task shares out its memory for tables. The rest is for what passes through them.
_PAIRS_SHARE, _MERGER_SHARE, _FRAGMENTS_SHARE = 5 / 9, 1 / 3, 3 / 4
_HOPELESS = 3  # A task's fragments may repeat among its files, but hardly this many times.
_KEPT_RANKINGS = 4  # Candidates for the best pairs gather until they would fill this many.


class Start(NamedTuple):
    """Where merging starts from. It is all that the loop knows of the model."""

    vocabulary: Vocabulary
    spell: Callable[[Words], Words]
    """Turns UTF-8 words into its ids, dropping or cutting them as it must. It is sent to tasks."""
    segments: bool = False
    """Whether `spell` runs a whole tokenizer: it then leaves nothing out, and is slow."""
    unmerged: Callable[[Words], int] | None = None
    """How many tokens UTF-8 words are before any merge, if not one for each byte. For parity."""


class View(NamedTuple):
    """Shards, and what is still to be done to their words to bring them up to date."""

    shards: list[Shard]
    dtype: np.dtype
    spell: Callable[[Words], Words] | None = None
    merges: Merges | None = None
    segments: bool = False

    @property
    def is_worth_storing(self) -> bool:
        """Whether reading the updated words is quicker than updating them again."""
        return self.merges is not None or self.segments

    def updater(self, memory: int, symbols: int) -> Callable[[Words], Words]:
        """A function that does it, for up to `symbols` in all, with a cache of `memory` bytes."""
        merger = Merger(self.merges, memory, symbols // 2) if self.merges else None

        def update(words: Words) -> Words:
            if self.spell:
                words = self.spell(words)
            if merger:
                words = merger.apply(words)
            return words._replace(symbols=words.symbols.astype(self.dtype, copy=False))

        return update


class Groups(NamedTuple):
    """Which group of words (see bpe/parity.py) the shards of each language are in."""

    of_language: Sequence[int | None] = (0,)
    """None for shards that are only kept up to date."""
    choosing: int = 1
    """The first groups, which choose merges."""

    @property
    def size(self) -> int:
        return max(group or 0 for group in self.of_language) + 1


class PairCounts(NamedTuple):
    """What the first job found. Each list has an entry for each group, or for each that chooses."""

    view: View
    best: list[Words]
    lost: list[int]
    """The most that a count in `best` is short of the truth."""
    samples: list[WordSample]
    masses: list[int]


class _Share(NamedTuple):
    """What a task found in its shards of one language."""

    group: int | None
    rewritten: list[Shard]
    lost: int
    sample: WordSample
    mass: int


def count_pairs(
    cluster: Cluster,
    label: str,
    view: View,
    groups: Groups,
    vocabulary: Vocabulary,
    slacks: Sequence[int],
    most: int,
) -> PairCounts:
    """Apply what `view` lacks, and find the `most` best pairs of each group that chooses.

    The counts of a group may fall short by up to its slack.
    """
    masses = [0] * groups.size
    for shard in view.shards:
        if (group := groups.of_language[shard.language]) is not None:
            masses[group] += total_mass([shard])
    tolerances = [slack / max(mass, 1) for slack, mass in zip(slacks, masses, strict=False)]
    size = max(total_size(view.shards), 1)
    sampled = min(max(size * _SAMPLE_SHARE, _LEAST_SAMPLE), _MOST_SAMPLE, size) / size
    job = _ApplyAndCount(view._replace(shards=[]), groups, vocabulary, tolerances, sampled)
    results = cluster.map_shards(f"{label}: counting pairs", job, view.shards)
    shares = [share for own, _ in results for share in own]
    if view.is_worth_storing:
        view = View([shard for share in shares for shard in share.rewritten], view.dtype)
    parts = [shard for _, own in results for shard in own]
    by_group = [[each for each in shares if each.group == group] for group in range(groups.size)]
    return PairCounts(
        view,
        _rank(cluster, f"{label}: ranking pairs", parts, groups.choosing, most),
        [sum(share.lost for share in own) for own in by_group[: groups.choosing]],
        [_joined([share.sample for share in own]) for own in by_group],
        [sum(share.mass for share in own) for own in by_group],
    )


def gather_fragments(
    cluster: Cluster, label: str, view: View, groups: Groups, hot: PairSet
) -> list[Words] | None:
    """Each group's runs of `hot` pairs, summed, or None if the driver has no room for them."""
    job = partial(_cut_and_count, view._replace(shards=[]), groups, hot)
    shards = [shard for shard in view.shards if groups.of_language[shard.language] is not None]
    results = cluster.map_shards(f"{label}: counting fragments", job, shards)
    parts = [shard for own, _ in results for shard in own]
    finished = all(finished for _, finished in results)
    fragments = sums.gather(cluster, f"{label}: summing fragments", parts) if finished else None
    cluster.workspace.delete(shard.location for shard in parts)
    return None if fragments is None else untagged(fragments, groups.size)


def _joined(samples: Sequence[WordSample]) -> WordSample:
    words = concatenate([sample.words for sample in samples])
    return WordSample(words, sum(sample.of for sample in samples))


@dataclass(frozen=True)
class _ApplyAndCount:
    """Bring shards up to date, store them if that merged anything, and count their pairs."""

    view: View
    groups: Groups
    vocabulary: Vocabulary
    tolerances: Sequence[float]
    """For each group that chooses, the slack for each occurrence of a symbol."""
    sampled: float

    def __call__(self, task: Task, shards: list[Shard]) -> tuple[list[_Share], list[Shard]]:
        update = self.view.updater(int(task.budget.tables * _MERGER_SHARE), total_size(shards))
        with task.writer() as pairs:
            shares = [self._share(task, own, update, pairs) for own in by_language(shards).values()]
        return shares, pairs.shards

    def _share(
        self, task: Task, shards: list[Shard], update: Callable[[Words], Words], pairs: ShardWriter
    ) -> _Share:
        language = shards[0].language
        group, counter = self.groups.of_language[language], None
        if group is not None and group < self.groups.choosing:
            memory = int(task.budget.tables * _PAIRS_SHARE)
            slack = int(self.tolerances[group] * total_mass(shards))
            counter = PairCounter(len(self.vocabulary), memory, total_size(shards), slack)
        samples: list[WordSample] = []
        masses: list[int] = []

        def store(pieces: Iterator[Words]) -> None:
            short_enough = self.vocabulary.short_enough
            kept = (piece.take(np.flatnonzero(short_enough(as_pairs(piece)))) for piece in pieces)
            pairs.add(tagged(piece, group or 0, self.groups.choosing) for piece in kept)

        def rewritten() -> Iterator[Words]:
            for block in task.read(shards):
                for words in map(update, block.parts(_PART_SYMBOLS)):
                    if counter:
                        store(counter.count(words))
                    head = words.head(int(words.size * self.sampled) + 1)
                    samples.append(WordSample(head, words.size))
                    masses.append(words.mass if self.groups.choosing > 1 else 0)
                    if self.view.is_worth_storing:
                        yield words

        stored = [shard._replace(language=language) for shard in task.write(rewritten())]
        if counter:
            store(counter.drain())
        return _Share(group, stored, counter.lost if counter else 0, _joined(samples), sum(masses))


def _cut_and_count(
    view: View, groups: Groups, hot: PairSet, task: Task, shards: list[Shard]
) -> tuple[list[Shard], bool]:
    """Count fragments. Gives up, and says so, once they are clearly too many for the driver."""
    room, languages = task.budget.symbols, by_language(shards)
    largest = max(map(total_size, languages.values()))
    memory, most = int(task.budget.tables * _FRAGMENTS_SHARE), min(largest, room) // 2
    table = Table(view.dtype, memory, most, grows=True)
    update = view.updater(0, largest)
    with task.writer() as fragments:
        for language, own in languages.items():
            tag = partial(tagged, group=groups.of_language[language] or 0, groups=groups.size)
            for words in task.read(own):
                fragments.add(map(tag, count_fragments(update(words), hot, table)))
                if total_size(fragments.shards) > _HOPELESS * room:
                    return fragments.shards, False
            fragments.add(map(tag, table.drain()))
    return fragments.shards, True


def _rank(cluster: Cluster, name: str, parts: list[Shard], groups: int, most: int) -> list[Words]:
    """Sum the tasks' counts of pairs, and keep only the best of each group."""
    task = cluster.local_task()
    if sums.is_small(cluster, parts):
        best = _best(groups, most, sums.sum_here(task, parts))
    else:
        tops = sums.shuffle_sum(cluster, name, parts, partial(_store_best, groups, most))
        best, parts = _best(groups, most, task.read(tops)), parts + tops
    cluster.workspace.delete(shard.location for shard in parts)
    return best


def _store_best(groups: int, most: int, task: Task, pieces: Iterator[Words]) -> list[Shard]:
    return task.write(_tagged_all(_best(groups, most, pieces)))


def _best(groups: int, most: int, pieces: Iterator[Words]) -> list[Words]:
    """Each group's best, of tagged pairs that are each counted in just one of `pieces`."""

    def best_of(candidates: list[Words]) -> list[Words]:
        return [best_pairs(own, most) for own in untagged(concatenate(candidates), groups)]

    kept: list[Words] = []
    least = np.zeros(groups, np.int64)
    for piece in pieces:
        kept.append(piece.take(np.flatnonzero(piece.counts >= least[tags_of(piece, groups)])))
        if sum(each.rows for each in kept) > _KEPT_RANKINGS * most * groups:
            best = best_of(kept)
            least[:] = [own.counts[-1] if own.rows == most else 0 for own in best]
            kept = _tagged_all(best)
    return best_of(kept)


def _tagged_all(by_group: list[Words]) -> list[Words]:
    return [tagged(words, group, len(by_group)) for group, words in enumerate(by_group)]
