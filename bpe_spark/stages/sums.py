"""Sum the tables that tasks wrote: on the driver if they are small, or else by a shuffle."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

import numpy as np

from bpe_spark.engine.cluster import Cluster, Task
from bpe_spark.engine.interface import Blocks
from bpe_spark.kernels.table import Table, tables_needed
from bpe_spark.kernels.words import Words, batched, concatenate
from bpe_spark.storage.shards import Shard, total_bytes, total_size
from bpe_spark.text.counting import bucketed, summed

_Finish = Callable[[Task, Iterator[Words]], list[Shard]]
_MOST_DRIVER_FILES = 64
_BLOCK_BYTES = 64 << 10


def write_scratch(task: Task, pieces: Iterator[Words]) -> list[Shard]:
    return task.write(pieces)


def is_small(cluster: Cluster, shards: Sequence[Shard]) -> bool:
    """Whether the driver would sum these sooner than a job."""
    return len(shards) <= _MOST_DRIVER_FILES and _buckets(cluster, shards) == 1


def _buckets(cluster: Cluster, shards: Sequence[Shard]) -> int:
    """How many tables it takes to hold every row, even if no two are equal."""
    rows, text = sum(shard.rows for shard in shards), sum(s.size * s.width for s in shards)
    return tables_needed(rows, text, cluster.budget.tables)


def sum_here(task: Task, shards: Sequence[Shard]) -> Iterator[Words]:
    width = max((shard.width for shard in shards), default=1)
    rows = sum(shard.rows for shard in shards)
    return summed(task.read(shards), Table(f"u{width}", task.budget.tables, rows))


def gather(cluster: Cluster, name: str, shards: Sequence[Shard]) -> Words | None:
    """The sum of `shards`, or None if it is more than the driver has room for."""
    task, room = cluster.local_task(), cluster.budget.symbols
    if is_small(cluster, shards):
        pieces, size = [], 0
        for piece in sum_here(task, shards):
            pieces.append(piece)
            if (size := size + piece.size) > room:
                return None
        return concatenate(pieces)
    totals = shuffle_sum(cluster, name, shards)
    words = concatenate(list(task.read(totals))) if total_size(totals) <= room else None
    cluster.workspace.delete(shard.location for shard in totals)
    return words


def shuffle_sum(
    cluster: Cluster, name: str, shards: Sequence[Shard], finish: _Finish = write_scratch
) -> list[Shard]:
    """Bring equal words together by their hash, and hand each bucket's sums to `finish`."""
    groups = cluster.grouped(shards)
    if not groups:
        return []
    # There is a block for each task and bucket, so buckets go by the cores and not by the tasks.
    wave = min(len(groups), cluster.cores(total_bytes(shards)))
    buckets = math.ceil(_buckets(cluster, shards) / wave) * wave
    rows = sum(shard.rows for shard in shards) // buckets + 1000
    deal = partial(_deal, buckets)
    add_up = partial(_add_up, finish, max(shard.width for shard in shards), rows)
    work = 2 * total_size(shards)  # Each symbol is dealt, and then added.
    sums = cluster.shuffle(name, deal, groups, buckets, add_up, work, "symbols")
    return [shard for bucket in sums for shard in bucket]


def _deal(buckets: int, task: Task, shards: list[Shard]) -> Blocks:
    for words in batched(task.read(shards), min(buckets * _BLOCK_BYTES, task.budget.tables // 8)):
        yield from bucketed(words, buckets)


def _add_up(
    finish: _Finish, width: int, rows: int, task: Task, blocks: Iterable[Words]
) -> list[Shard]:
    def noted() -> Iterator[Words]:
        for block in blocks:
            task.advance(block.size)
            yield block

    table = Table(np.dtype(f"u{width}"), task.budget.tables, rows)
    return finish(task, summed(noted(), table))
