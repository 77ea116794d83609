"""Run functions as named Spark jobs, with progress, and with errors that a user can read."""

import heapq
import math
import threading
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple, TypeVar

from bpe_spark.engine.budget import Budget, give_back
from bpe_spark.engine.engine import Engine
from bpe_spark.engine.spark.cores import cores_for
from bpe_spark.engine.spark.failures import explained, told
from bpe_spark.errors import BpeSparkError
from bpe_spark.kernels.words import Words, batched
from bpe_spark.progress import Progress
from bpe_spark.storage.shards import Shard, read_each, write_words
from bpe_spark.storage.workspace import Workspace
from bpe_spark.version import __version__

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_MOST_TASK_BYTES = 3 << 30
_LEAST_TASK_BYTES = 1 << 20


class Task:
    """What a function has to work with, on an executor or on the driver."""

    def __init__(self, workspace: Workspace, budget: Budget, beacon: str | None = None) -> None:
        self.workspace, self.storage, self.budget = workspace, workspace.storage, budget
        self._beacon, self._done = beacon, 0
        self._started = self._reported = time.monotonic()

    def advance(self, work: int) -> None:
        """Note progress, in the job's unit.

        Spark hears from a task only when it ends, and tasks are few and long. So a task now and
        then leaves an empty file whose name says how far it is.
        """
        self._done += work
        now = time.monotonic()
        if now - self._reported > 0.5 + (self._reported - self._started) / 5:
            self.report()

    def report(self) -> None:
        self._reported = time.monotonic()
        if self._beacon:
            with suppress(OSError):
                self.storage.write(f"{self._beacon}.{self._done}", b"")

    def read(self, shards: Iterable[Shard]) -> Iterator[Words]:
        """The words of each shard. Progress is counted in symbols."""
        for words in read_each(self.storage, shards):
            yield words
            self.advance(words.size)

    def write(self, pieces: Iterable[Words], *, lasting: bool = False) -> list[Shard]:
        """Store words as shards: of the word table if they are `lasting`, or else as scratch."""
        name = ("words", "parquet") if lasting else ("scratch", "arrow")
        return [
            write_words(self.storage, self.workspace.new_location(*name), batch)
            for batch in batched(pieces, self.budget.shard)
        ]


class Cluster(NamedTuple):
    engine: Engine
    workspace: Workspace
    budget: Budget
    progress: Progress
    partitions: int | None = None

    def local_task(self) -> Task:
        return Task(self.workspace, self.budget)

    def cores(self, nbytes: int) -> int:
        return cores_for(self.engine.context, nbytes, self.progress)

    def task_count(self, nbytes: int) -> int:
        """Few, large tasks, in whole waves: each builds tables that the next would build again."""
        if self.partitions:
            return self.partitions
        cores = self.cores(nbytes)
        waves = math.ceil(nbytes / (cores * _MOST_TASK_BYTES))
        return max(1, min(cores * waves, nbytes // _LEAST_TASK_BYTES))

    def grouped(self, shards: Sequence[Shard]) -> list[list[Shard]]:
        """Deal shards into tasks of about equal size."""
        tasks = min(len(shards), self.task_count(sum(shard.nbytes for shard in shards)))
        groups: list[tuple[int, int, list[Shard]]] = [(0, index, []) for index in range(tasks)]
        for shard in sorted(shards, key=lambda shard: -shard.size):
            size, index, group = groups[0]
            group.append(shard)
            heapq.heapreplace(groups, (size + shard.size, index, group))
        return [group for _, _, group in groups]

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
        with self.job(name, total, unit) as on_executors:
            rdd = self.engine.context.parallelize(items, len(items))
            return rdd.mapPartitionsWithIndex(on_executors(partial(_each, function))).collect()

    def map_shards(
        self, name: str, function: Callable[[Task, list[Shard]], _Result], shards: Sequence[Shard]
    ) -> list[_Result]:
        total = sum(shard.size for shard in shards)
        return self.map(name, function, self.grouped(shards), total, "symbols")

    @contextmanager
    def job(self, name: str, total: int, unit: str = "B") -> Iterator[Callable[..., Any]]:
        """Name, watch and explain the Spark job that is run within.

        Yields a function that broadcasts a generator function of (task, rows), and wraps it for
        `mapPartitionsWithIndex`.
        """
        from py4j.protocol import Py4JError
        from pyspark.errors import PySparkException

        context, broadcasts = self.engine.context, []
        beacons = f"{self.workspace.beacons}/{uuid.uuid4().hex}"

        def on_executors(function: Callable[[Task, Any], Iterable[Any]]) -> Callable[..., Any]:
            broadcasts.append(context.broadcast((function, self.workspace, self.budget)))
            beacon = None if self.progress.quiet else f"{beacons}/{len(broadcasts)}"
            return _entry(broadcasts[-1], beacon)

        finished = threading.Event()
        with self.progress.stage(name, total, unit) as show:
            watcher = threading.Thread(target=self._watch, args=(beacons, show, finished))
            watcher.start()
            try:
                with _named(context, name):
                    yield on_executors
            except (Py4JError, PySparkException, ConnectionError) as error:
                raise explained(name, error) from None
            finally:
                finished.set()
                watcher.join()
                with suppress(Py4JError, OSError):
                    for broadcast in broadcasts:
                        broadcast.destroy()
                if not self.progress.quiet:
                    self.workspace.storage.delete_folder(self.workspace.beacons)

    def _watch(self, beacons: str, show: Callable[[float], None], done: threading.Event) -> None:
        pause = 0.25
        while not self.progress.quiet and not done.wait(pause):
            started = time.monotonic()
            furthest: dict[str, int] = {}
            with suppress(OSError):
                for name in self.workspace.storage.listing(beacons):
                    task, _, work = name.partition(".")
                    if work.isdigit():
                        furthest[task] = max(int(work), furthest.get(task, 0))
                show(sum(furthest.values()))
            pause = max(0.25, 20 * (time.monotonic() - started))


@contextmanager
def _named(context: Any, name: str) -> Iterator[None]:
    from pyspark.traceback_utils import SCCallSiteSync

    labels = ("spark.job.description", "callSite.short")
    before = {label: context.getLocalProperty(label) for label in labels}
    try:
        # Held here, this stops pyspark from naming each stage after a line of our source.
        with SCCallSiteSync(context):
            for label in labels:
                context.setLocalProperty(label, name)
            yield
    finally:
        for label, value in before.items():
            context.setLocalProperty(label, value)


def _each(function: Callable[[Task, Any], Any], task: Task, items: Iterable[Any]) -> Iterator[Any]:
    return (function(task, item) for item in items)


def _entry(broadcast: Any, beacon: str | None) -> Callable[[int, Any], Iterator[Any]]:
    def run(index: int, rows: Any) -> Iterator[Any]:
        import bpe_spark

        # This function travels whole, with the driver's version. All others go by their names.
        if bpe_spark.__version__ != __version__:
            raise RuntimeError(
                f"the driver has bpe-spark {__version__} and an executor has "
                f"{bpe_spark.__version__}. Install the same one on both"
            )
        function, workspace, budget = broadcast.value
        return _run(function, workspace, budget, beacon and f"{beacon}-{index}", rows)

    return run


def _run(
    function: Callable[[Task, Any], Iterable[Any]],
    workspace: Workspace,
    budget: Budget,
    beacon: str | None,
    rows: Any,
) -> Iterator[Any]:
    task = Task(workspace, budget, beacon)
    try:
        # If it is not the driver's any more either, the driver says that instead.
        if not workspace.is_ours():
            raise BpeSparkError(
                f"the executors do not see the driver's {workspace.folder}. "
                "Put --output on storage that every machine shares: NFS, HDFS or an object store."
            )
        yield from function(task, rows)
        task.report()
        give_back()
    except BpeSparkError as error:
        raise told(error) from None
