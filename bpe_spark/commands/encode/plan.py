"""Cut the input into numbered parts, by its files and the shard size alone."""

import math
from itertools import groupby
from typing import NamedTuple

from bpe_spark.corpus.ranges import plan_tasks, total_work
from bpe_spark.stages.sources import Source

_USUAL_PARTS = 64
_LEAST_BYTES, _MOST_BYTES = 16_000_000, 256_000_000


class Plan(NamedTuple):
    parts: list[list[list[int]]]
    """For each part, its ranges: the index of a file, and a start and an end in it."""
    origins: list[str]
    """For each part, the INPUT that its files are of."""


def usual_shard_bytes(total: int) -> int:
    """Enough parts for many cores, whatever this run has, and no more than that needs."""
    return min(max(math.ceil(total / _USUAL_PARTS), _LEAST_BYTES), _MOST_BYTES)


def plan_parts(source: Source, shard_bytes: int | None) -> Plan:
    """No part holds text of two inputs."""
    part_bytes = shard_bytes or usual_shard_bytes(total_work(source.files))
    index = {file: at for at, file in enumerate(source.files)}
    origins = source.origins or [source.name] * len(source.files)
    plan = Plan([], [])
    for origin, files in groupby(source.files, lambda file: origins[index[file]]):
        for ranges in plan_tasks(list(files), source.options, part_bytes):
            plan.parts.append([[index[file], start, end] for file, start, end in ranges])
            plan.origins.append(origin)
    return plan
