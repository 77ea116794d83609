"""Run functions as named jobs on an engine, with progress."""

import heapq
import math
import threading
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple, TypeVar

from bpe_spark.engine.budget import Budget
from bpe_spark.engine.interface import Blocks, Engine, Job
from bpe_spark.engine.task import Task, WrappedTask, read_beacons
from bpe_spark.progress import Progress
from bpe_spark.storage.files import is_remote
from bpe_spark.storage.shards import Shard, total_bytes
from bpe_spark.storage.workspace import Workspace, delete_each

__all__ = ["Cluster", "Task"]

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_MOST_TASK_BYTES = 3 << 30
_LEAST_TASK_BYTES = 1 << 20
# On a cluster a core gets several tasks, so that others take over the work of a slow executor.
_CLUSTER_WAVES, _LEAST_WAVE_BYTES = 4, 256 << 20
_MOST_DRIVER_DELETES = 256  # On an object store these take about as long as a job does.
_DELETES_IN_TASK = 64
_WATCH_SECONDS = 0.25


class Cluster(NamedTuple):
    """An engine, with what one run's jobs have in common."""

    engine: Engine
    workspace: Workspace
    budget: Budget
    progress: Progress
    partitions: int | None = None

    def local_task(self) -> Task:
        return Task(self.workspace, self.budget)

    def cores(self, nbytes: int) -> int:
        return self.engine.cores(nbytes, self.budget.memory, self.progress)

    def task_count(self, nbytes: int) -> int:
        """Few, large tasks, in whole waves: each builds tables that the next would build again."""
        if self.partitions:
            return self.partitions
        cores = self.cores(nbytes)
        waves = math.ceil(nbytes / (cores * _MOST_TASK_BYTES))
        if not self.engine.is_one_machine:
            waves = max(waves, min(_CLUSTER_WAVES, nbytes // (cores * _LEAST_WAVE_BYTES)))
        return max(1, min(cores * waves, nbytes // _LEAST_TASK_BYTES))

    def grouped(self, shards: Sequence[Shard]) -> list[list[Shard]]:
        """Deal shards into tasks of about equal size."""
        tasks = min(len(shards), self.task_count(total_bytes(shards)))
        groups: list[tuple[int, int, list[Shard]]] = [(0, index, []) for index in range(tasks)]
        for shard in sorted(shards, key=lambda shard: -shard.size):
            size, index, group = groups[0]
            group.append(shard)
            heapq.heapreplace(groups, (size + shard.size, index, group))
        return [group for _, _, group in groups]

    def delete(self, locations: Sequence[str]) -> None:
        """Remove files. Each remote one takes a few requests, so tasks share a large number."""
        count = len(locations)
        if count <= _MOST_DRIVER_DELETES or not is_remote(locations[0]):
            return delete_each(self.workspace.storage, locations)
        tasks = min(self.cores(count * self.budget.shard), count // _DELETES_IN_TASK)
        shares = [locations[first::tasks] for first in range(tasks)]
        self.map("removing files", _delete, shares, count, "files")

    def map(
        self,
        name: str,
        function: Callable[[Task, _Item], _Result],
        items: Sequence[_Item],
        total: int,
        unit: str = "B",
    ) -> list[_Result]:
        """Call `function` on each item, in a task of its own. Results must be small."""
        if not items:
            return []
        with self._job(name, total, unit) as step:
            return self.engine.map(step(partial(_yielding, function)), items)

    def map_shards(
        self, name: str, function: Callable[[Task, list[Shard]], _Result], shards: Sequence[Shard]
    ) -> list[_Result]:
        total = sum(shard.size for shard in shards)
        return self.map(name, function, self.grouped(shards), total, "symbols")

    def map_frame(
        self, name: str, function: Callable[[Task, Iterator[Any]], _Result], frame: Any
    ) -> list[tuple[int, _Result]]:
        """The number of each partition of a DataFrame, and `function` of its Arrow batches."""
        from bpe_spark.engine.spark.frames import map_partitions, small_batches

        if self.partitions:
            frame = frame.coalesce(self.partitions)
        with self._job(name, 0, "B") as step, small_batches(frame):
            return map_partitions(frame, step(partial(_yielding, function)))

    def shuffle(
        self,
        name: str,
        deal: Callable[[Task, _Item], Blocks],
        items: Sequence[_Item],
        buckets: int,
        gather: Callable[[Task, Iterator[Any]], _Result],
        total: int,
        unit: str = "B",
    ) -> list[_Result]:
        """`deal` puts each item's blocks in buckets. Returns `gather` of each that has any."""
        if not items:
            return []
        with self._job(name, total, unit) as step:
            return self.engine.shuffle(step(deal), items, buckets, step(partial(_yielding, gather)))

    @contextmanager
    def _job(self, name: str, total: int, unit: str) -> Iterator[Callable[..., WrappedTask]]:
        """Name and watch the job that is run within. Yields a function that makes its steps."""
        beacons = f"{self.workspace.beacons}/{uuid.uuid4().hex}"

        def step(function: Callable[[Task, Any], Iterable[Any]]) -> WrappedTask:
            beacon = None if self.progress.quiet else f"{beacons}/{uuid.uuid4().hex}"
            on_cluster = not self.engine.is_one_machine
            return WrappedTask(name, function, self.workspace, self.budget, beacon, on_cluster)

        finished = threading.Event()
        with (
            self.engine.running(Job(name, total, self.budget.memory)),
            self.progress.stage(name, total, unit) as show,
        ):
            watcher = threading.Thread(target=self._watch, args=(beacons, show, finished))
            watcher.start()
            try:
                yield step
            finally:
                finished.set()
                watcher.join()
                if not self.progress.quiet:
                    self.workspace.storage.delete_folder(self.workspace.beacons)

    def _watch(self, beacons: str, show: Callable[[float], None], done: threading.Event) -> None:
        pause, compiled = _WATCH_SECONDS, 0
        while not self.progress.quiet and not done.wait(pause):
            started = time.monotonic()
            with suppress(OSError):
                work, kernels = read_beacons(self.workspace.storage.listing(beacons))
                if kernels > compiled:
                    compiled = kernels
                    self.progress.note_compiling()
                show(work)
            # On an object store with many tasks, a listing is slow and so should be rare.
            pause = max(_WATCH_SECONDS, 20 * (time.monotonic() - started))


def _delete(task: Task, locations: Sequence[str]) -> None:
    delete_each(task.storage, locations)
    task.advance(len(locations))


def _yielding(
    function: Callable[[Task, Any], _Result], task: Task, given: Any
) -> Iterator[_Result]:
    yield function(task, given)
