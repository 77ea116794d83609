"""Put encoded documents in a random order that the seed and the plan decide.

Each document draws two numbers, by its place in the input. The first chooses its shard and, within
that, one of as many piles as it takes for a pile to fit in memory. The second orders the pile.
"""

import math
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from bpe_spark.commands.encode.folder import Part, PartRecords
from bpe_spark.commands.encode.plan import usual_shard_bytes
from bpe_spark.commands.encode.writers import SCRATCH, ShardFormat, TokenShard
from bpe_spark.corpus.documents import Tally
from bpe_spark.engine.cluster import Cluster, Task
from bpe_spark.engine.interface import Blocks
from bpe_spark.errors import BpeSparkError
from bpe_spark.kernels.jit import Array
from bpe_spark.kernels.words import from_column, to_column
from bpe_spark.storage.workspace import map_requests

_PILE_BYTES = 32 << 20
_BATCH_BYTES = 1 << 20
_DRAW_BYTES = 16


class Shuffle(NamedTuple):
    seed: int
    shards: int
    piles: int
    """In each shard."""
    form: ShardFormat
    records: PartRecords

    @classmethod
    def of(
        cls,
        seed: int,
        parts: Iterable[Part],
        shard_bytes: int | None,
        form: ShardFormat,
        to: PartRecords,
    ) -> "Shuffle":
        encoded = [shard for part in parts for shard in part.shards]
        stored = sum(shard.files[SCRATCH] for shard in encoded)
        shards = max(1, math.ceil(stored / (shard_bytes or usual_shard_bytes(stored))))
        held = stored + _DRAW_BYTES * sum(shard.documents for shard in encoded)
        return cls(seed, shards, max(1, math.ceil(held / shards / _PILE_BYTES)), form, to)


def shuffled(
    cluster: Cluster, shuffle: Shuffle, encoded: Mapping[int, Part], missing: Sequence[int]
) -> dict[int, Part]:
    """Write the `missing` ones of the shuffle's shards, from the parts in scratch files."""
    parts = [(number, part.shards) for number, part in sorted(encoded.items()) if part.shards]
    if not missing or not parts:
        return {number: Part([], Tally()) for number in missing}
    _check_types(cluster.local_task(), [shard for _, shards in parts for shard in shards])
    size = sum(shard.files[SCRATCH] for _, shards in parts for shard in shards)
    tasks = min(len(parts), cluster.task_count(size))
    groups = [parts[first::tasks] for first in range(tasks)]
    work = size + size * len(missing) // shuffle.shards  # All is dealt, and the missing written.
    deal, write = partial(_deal, shuffle, missing), partial(_write, shuffle)
    done = cluster.shuffle("shuffle", deal, groups, len(missing), write, work)
    return {number: Part([], Tally()) for number in missing} | dict(done)


def _read(task: Task, shard: TokenShard) -> Iterator[pa.RecordBatch]:
    system, path = task.storage.resolve(f"{task.workspace.parent}/{shard.name}.{SCRATCH}")
    with system.open_input_stream(path, buffer_size=_BATCH_BYTES) as file:
        yield from pa.ipc.open_stream(file)


def _check_types(task: Task, shards: Sequence[TokenShard]) -> None:
    def schema_of(shard: TokenShard) -> pa.Schema:
        return next(_read(task, shard)).schema

    if len(first := schema_of(shards[0])) == 1:
        return
    schemas = map_requests(task.workspace.folder, schema_of, shards[1:])
    for one, other in (pair for schema in schemas for pair in zip(first, schema, strict=True)):
        if one != other:
            raise BpeSparkError(
                f"the column {one.name!r} is {one.type} in one input and {other.type} in another, "
                "so their rows cannot be shuffled together. Give it one type, or leave it out."
            )


def _deal(
    shuffle: Shuffle, missing: Sequence[int], task: Task, parts: Iterable[tuple[int, Any]]
) -> Blocks:
    def drawn() -> Iterator[pa.RecordBatch]:
        for number, shards in parts:
            # numpy promises the same raw stream from a bit generator in every version.
            random = np.random.PCG64([shuffle.seed, number])
            for batch in (each for shard in shards for each in _read(task, shard)):
                draws = random.random_raw((batch.num_rows, 2)).T.copy()
                yield batch.append_column("", to_column(draws[0])).append_column(
                    "", to_column(draws[1])
                )
                task.advance(batch.nbytes)

    buckets = {number: bucket for bucket, number in enumerate(missing)}
    for number, block in _heaps(drawn(), 1, shuffle.shards):
        if number in buckets:
            yield buckets[number], (number, block)


def _write(
    shuffle: Shuffle, task: Task, blocks: Iterator[tuple[int, pa.RecordBatch]]
) -> tuple[int, Part]:
    number, first = next(blocks)
    batches = chain([first], (batch for _, batch in blocks))
    part = Part(shuffle.form.write(task.workspace, _in_order(shuffle, task, batches)), Tally())
    shuffle.records.commit(number, part)
    return number, part


def _in_order(
    shuffle: Shuffle, task: Task, batches: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    with tempfile.TemporaryFile(prefix="bpe-spark-") as file:
        piles: list[list[tuple[int, int]]] = [[] for _ in range(shuffle.piles)]
        for pile, block in _heaps(batches, shuffle.shards, shuffle.piles):
            schema, start = block.schema, file.tell()
            piles[pile].append((start, file.write(block.serialize())))

        def read(start: int, size: int) -> pa.RecordBatch:
            file.seek(start)
            return pa.ipc.read_record_batch(file.read(size), schema)

        for places in filter(None, piles):
            whole = pa.concat_batches([read(*place) for place in places])
            order = np.argsort(from_column(whole.columns[-1]))
            whole = whole.select(range(whole.num_columns - 2))
            for rows in np.array_split(order, min(len(order), whole.nbytes // _BATCH_BYTES + 1)):
                yield whole.take(to_column(rows))
            task.advance(whole.nbytes)


def _heaps(
    batches: Iterable[pa.RecordBatch], divisor: int, count: int
) -> Iterator[tuple[int, pa.RecordBatch]]:
    """Deal rows into `count` heaps, by their first draw over `divisor`."""
    for batch in _joined(batches):
        draws: Array = from_column(batch.columns[-2])
        chosen = (draws // np.uint64(divisor) % np.uint64(count)).astype(np.min_scalar_type(count))
        order, ends = np.argsort(chosen, kind="stable"), np.cumsum(np.bincount(chosen)).tolist()
        for heap, (start, end) in enumerate(pairwise([0, *ends])):
            if start < end:
                yield heap, batch.take(to_column(order[start:end]))


def _joined(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Batches of about a pile's size. Each small one also counts for what its objects take."""
    waiting: list[pa.RecordBatch] = []
    size = 0
    for batch in batches:
        waiting.append(batch)
        size += batch.get_total_buffer_size() + 2048
        if size >= _PILE_BYTES:
            whole, waiting, size = pa.concat_batches(waiting), [], 0
            yield whole
    if waiting:
        yield pa.concat_batches(waiting)
