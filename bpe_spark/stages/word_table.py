"""Count the words of weighted sources into one table of shards."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from fractions import Fraction
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from bpe_spark.corpus.documents import Tally
from bpe_spark.engine.cluster import Cluster, Task
from bpe_spark.errors import BpeSparkError
from bpe_spark.kernels.jit import Array
from bpe_spark.kernels.table import Table, hashes
from bpe_spark.kernels.words import Words, from_column, from_strings
from bpe_spark.settings.mixture import Mixture
from bpe_spark.stages import sums
from bpe_spark.stages.reading import Share, map_sources, report_skipped
from bpe_spark.stages.sources import Source
from bpe_spark.storage.checkpoints import Checkpoints
from bpe_spark.storage.records import Json
from bpe_spark.storage.shards import Shard, by_language, total_mass, total_size
from bpe_spark.text.counting import DistinctCounter, count_words, sampled
from bpe_spark.text.splitter import SplitSettings, Splitter

_MOST_MASS = 2**63 - 1
_OVERFLOW = "the weighted counts overflow 64 bits. Use smaller counts, or rounder weights."


class WordTable(NamedTuple):
    """A word may be in several shards: that costs time, but changes no result."""

    shards: list[Shard]
    scale: int
    """The count of a word that occurs once in a source of weight 1."""
    distinct: int
    """About how many words are distinct."""
    sources: list[Json]
    """What was read from each source, and the weight that it got."""

    @property
    def rows(self) -> int:
        return sum(shard.rows for shard in self.shards)

    @property
    def distinct_size(self) -> float:
        return total_size(self.shards) * min(1.0, self.distinct / max(self.rows, 1))


def word_table(
    cluster: Cluster,
    checkpoints: Checkpoints,
    sources: Sequence[Source],
    split: SplitSettings,
    mixture: Mixture,
    name: str = "words",
    apart: bool = False,
) -> WordTable:
    """The table in the checkpoint `name`, counted first if it is not there.

    With `apart`, each source is a language, and its words are never summed with another's.
    """
    stage = checkpoints.get(name)
    outside = [Shard(**shard) for shard in stage.facts["stored_counts"]] if stage else []
    # Counts that were made again from the same text are in other files.
    stored = {shard.checksum for each in sources if each.stored for shard in each.stored.shards}
    if stage and all(shard.checksum in stored for shard in outside):
        facts = (stage.facts[fact] for fact in WordTable._fields[1:])
        table = WordTable(stage.shards + outside, *facts)
    else:
        table = count_sources(cluster, sources, split, mixture, apart)
        commit_table(checkpoints, name, table)
    # Summing costs about as much as two rounds, so it pays only if it halves the table.
    if table.rows > 2 * table.distinct and not sums.is_small(cluster, table.shards):
        table = summed_table(cluster, table)
        commit_table(checkpoints, name, table)
    return table


def commit_table(checkpoints: Checkpoints, name: str, table: WordTable) -> None:
    def is_ours(shard: Shard) -> bool:
        return shard.location.rpartition("/")[0] == checkpoints.workspace.folder

    ours = list(filter(is_ours, table.shards))
    outside = [shard.as_record() for shard in table.shards if not is_ours(shard)]
    facts = {fact: getattr(table, fact) for fact in WordTable._fields[1:]}
    checkpoints.commit(name, ours, facts | {"stored_counts": outside})


def summed_table(cluster: Cluster, table: WordTable) -> WordTable:
    """The same table with each word once in each language."""
    shards = []
    for language, own in by_language(table.shards).items():
        if sums.is_small(cluster, own):
            size = total_size(own)
            (summed,) = cluster.map("summing words", _sum_lasting, [own], size, "symbols")
        else:
            summed = sums.shuffle_sum(cluster, "summing words", own, _write_lasting)
        shards += [shard._replace(language=language) for shard in summed]
    return table._replace(shards=shards, distinct=sum(shard.rows for shard in shards))


def _sum_lasting(task: Task, shards: list[Shard]) -> list[Shard]:
    return _write_lasting(task, sums.sum_here(task, shards))


def _write_lasting(task: Task, pieces: Iterator[Words]) -> list[Shard]:
    return task.write(pieces, lasting=True)


def count_sources(
    cluster: Cluster,
    sources: Sequence[Source],
    split: SplitSettings,
    mixture: Mixture,
    apart: bool = False,
) -> WordTable:
    # Somebody else's counted words are split again, so that each token learned is reachable.
    splitters = [
        Splitter(replace(split, add_prefix_space=False) if source.is_counts else split)
        for source in sources
    ]
    digested = [source.frame is not None for source in sources]
    job = partial(_count, splitters, digested, mixture.sample, mixture.seed)
    distinct, groups, facts = [DistinctCounter()], [], []
    for source, results in zip(
        sources, map_sources(cluster, "counting words", job, sources), strict=True
    ):
        tally = sum((tally for _, tally in results), Tally())
        report_skipped(cluster.progress, tally)
        shards = [shard for counted, _ in results for shard in counted.shards]
        groups.append(source.stored.shards if source.stored else shards)
        digest = f"{sum(counted.digest for counted, _ in results) % 2**64:016x}"
        added = sum(counted.added_tokens for counted, _ in results)
        facts.append(
            {"name": source.name, **asdict(tally), "digest": digest, "added_tokens": added}
        )
        for counted, _ in results:
            distinct[-1].add_hashes(counted.smallest_hashes)
        if apart:
            if not groups[-1]:
                raise BpeSparkError(f"{source.name} has no text, and parity needs some in each.")
            groups[-1] = [shard._replace(language=len(groups) - 1) for shard in groups[-1]]
            distinct.append(DistinctCounter())
    if not any(groups):
        hint = " Try a larger --sample." if mixture.sample < 1 else ""
        raise BpeSparkError(f"the corpus is empty: it has no text but special tokens.{hint}")
    units = [source.stored.scale if source.stored else 1 for source in sources]
    sizes = [Fraction(total_mass(shards), unit) for shards, unit in zip(groups, units, strict=True)]
    weights = balanced([source.weight for source in sources], sizes, mixture.temperature)
    scale = math.lcm(
        *((weight / unit).denominator for weight, unit in zip(weights, units, strict=True))
    )
    shards = []
    for group, weight, unit, fact in zip(groups, weights, units, facts, strict=True):
        shards += [shard._replace(scale=int(weight / unit * scale)) for shard in group]
        fact["weight"] = float(weight)
    if total_mass(shards) > _MOST_MASS:
        raise BpeSparkError(_OVERFLOW)
    stored = sum(
        shard.rows for source in sources if source.stored for shard in source.stored.shards
    )
    return WordTable(shards, scale, sum(each.estimate() for each in distinct) + stored, facts)


def balanced(
    weights: list[Fraction], sizes: list[Fraction], temperature: float | None
) -> list[Fraction]:
    """Reweight so that a source's share goes as its size to the power 1 / `temperature`.

    The total stays the same, and each factor is rounded to a ten-thousandth.
    """
    if temperature is None:
        return weights
    powers = [float(size / max(sizes)) ** (1 / temperature) for size in sizes]
    factors = [
        power / sum(powers) * float(sum(sizes) / size) if size else 1
        for power, size in zip(powers, sizes, strict=True)
    ]
    return [
        weight * Fraction(max(round(factor * 10_000), 1), 10_000)
        for weight, factor in zip(weights, factors, strict=True)
    ]


class _Counted(NamedTuple):
    shards: list[Shard]
    smallest_hashes: Array
    digest: int
    """The sum of the hashes of the rows, which no order or partitioning changes."""
    added_tokens: int
    """How many were cut out of the text."""


def _count(
    splitters: list[Splitter],
    digested: list[bool],
    sample: float,
    seed: int,
    task: Task,
    share: Share,
) -> _Counted:
    splitter, distinct = splitters[share.source], DistinctCounter()
    table = Table(np.uint8, task.budget.tables, share.nbytes or 1 << 40, grows=True)
    digest, mass, added_tokens = 0, 0.0, 0

    def pieces() -> Iterator[Words]:
        nonlocal digest, mass, added_tokens
        for batch in share.batches:
            documents, repeats = sampled(batch.column(0), sample, seed), None
            if batch.num_columns > 1:
                repeats = _repeats(batch.column(1))
                mass += float(np.diff(from_strings(documents)[1]) @ repeats.astype(float))
                if mass > _MOST_MASS:
                    raise BpeSparkError(_OVERFLOW)
            if digested[share.source]:
                each = hashes(*from_strings(documents))
                digest += int((each if repeats is None else each * repeats.view(np.uint64)).sum())
            added_tokens += yield from count_words(documents, splitter, table, repeats)
        yield from table.drain()

    shards = task.write(map(distinct.add, pieces()), lasting=True)
    return _Counted(shards, distinct.smallest, digest, added_tokens)


def _repeats(column: pa.Array) -> Array:
    try:
        counts = from_column(column.cast(pa.int64()))
        if not column.null_count and counts.min(initial=0) >= 0:
            return counts
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        pass
    raise BpeSparkError(
        "the column `count` has a value that is null, negative, fractional or over 64 bits. "
        "Counts must be whole numbers."
    )
