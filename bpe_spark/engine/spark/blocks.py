"""Blocks as records of a bounded size, for Spark's shuffle.

Spark buffers records by their number: up to 1,000 in `partitionBy`, and 10,000 in an Arrow batch.
So memory is bounded only if each record is small, and a larger block is cut into slices.
"""

import pickle
import struct
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

from bpe_spark.engine.interface import TaskFunction

_SLICE_BYTES = 32 << 10
_HEADER = struct.Struct("<4I")  # The task, its block, the slice, and the block's count of slices.


@dataclass(frozen=True)
class Sliced:
    """The first half of a shuffle, yielding pairs of a bucket and a record."""

    deal: TaskFunction

    def __call__(self, number: int, item: Any) -> Iterator[tuple[int, bytes]]:
        for serial, (bucket, block) in enumerate(self.deal(number, item)):
            content = memoryview(pickle.dumps(block, pickle.HIGHEST_PROTOCOL))
            starts = range(0, len(content), _SLICE_BYTES)
            for index, start in enumerate(starts):
                header = _HEADER.pack(number, serial, index, len(starts))
                yield int(bucket), header + content[start : start + _SLICE_BYTES]


@dataclass(frozen=True)
class Joined:
    """The second half, taking one bucket's records."""

    gather: TaskFunction

    def __call__(self, number: int, records: Iterable[bytes]) -> Iterable[Any]:
        blocks = _blocks(records)
        for first in blocks:
            return self.gather(number, chain([first], blocks))
        return ()


def _blocks(records: Iterable[bytes]) -> Iterator[Any]:
    """Slices may come in any order. Spark keeps a task's together, so few blocks are ever open."""
    open_blocks: dict[tuple[int, int], dict[int, memoryview]] = defaultdict(dict)
    for record in records:
        task, serial, index, count = _HEADER.unpack_from(record)
        slices = open_blocks[task, serial]
        slices[index] = memoryview(record)[_HEADER.size :]
        if len(slices) == count:
            del open_blocks[task, serial]
            yield pickle.loads(b"".join(slices[index] for index in range(count)))
