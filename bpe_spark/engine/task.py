"""What a task has to work with, and what is done around every task on every engine."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from bpe_spark.engine.budget import Budget, give_back
from bpe_spark.engine.failures import CarriedError, unexpected
from bpe_spark.errors import BpeSparkError
from bpe_spark.kernels.cache import when_compiling
from bpe_spark.kernels.words import Words
from bpe_spark.storage.files import is_remote
from bpe_spark.storage.shard_writers import ScratchWriter, ShardWriter, WordTableWriter
from bpe_spark.storage.shards import Shard, read_each
from bpe_spark.storage.workspace import Workspace

_COMPILING = "compiling"


class Task:
    """What a function has to work with, on an executor or on the driver."""

    def __init__(
        self,
        workspace: Workspace,
        budget: Budget,
        beacon: str | None = None,
        *,
        on_cluster: bool = False,
    ) -> None:
        self.workspace, self.storage, self.budget = workspace, workspace.storage, budget
        self._files_cross_a_network = on_cluster or is_remote(workspace.folder)
        self._beacon, self._done, self._compiled = beacon, 0, 0
        self._started = self._reported = time.monotonic()

    def advance(self, work: int) -> None:
        """Note progress, in the job's unit.

        An engine hears from a task only when it ends, and tasks are few and long. So a task now
        and then leaves an empty file whose name says how far it is.
        """
        self._done += work
        now = time.monotonic()
        if now - self._reported > 0.5 + (self._reported - self._started) / 5:
            self.report()

    def report(self) -> None:
        self._reported = time.monotonic()
        self._leave_beacon(str(self._done))

    def report_compiling(self) -> None:
        self._compiled += 1
        self._leave_beacon(f"{_COMPILING}{self._compiled}")

    def _leave_beacon(self, news: str) -> None:
        if self._beacon:
            with suppress(OSError):
                self.storage.write(f"{self._beacon}.{news}", b"")

    def read(self, shards: Iterable[Shard]) -> Iterator[Words]:
        """The words of each shard. Progress is counted in symbols."""
        for words in read_each(self.storage, shards):
            yield words
            self.advance(words.size)

    def write(self, pieces: Iterable[Words], *, lasting: bool = False) -> list[Shard]:
        """Store words as shards: of the word table if they are `lasting`, or else as scratch."""
        with self.writer(lasting=lasting) as writer:
            writer.add(pieces)
        return writer.shards

    def writer(self, *, lasting: bool = False) -> ShardWriter:
        """Does the same, for words that come now and then."""
        writer = WordTableWriter if lasting else ScratchWriter
        return writer(self.workspace, self.budget.shard, compress=self._files_cross_a_network)


def read_beacons(names: Iterable[str]) -> tuple[int, int]:
    """The work that a job's tasks have done, and how many kernels they have begun to compile."""
    furthest: dict[str, int] = {}
    kernels = 0
    for task, _, news in (name.partition(".") for name in names):
        kernels += news.startswith(_COMPILING)
        if news.isdigit():
            furthest[task] = max(int(news), furthest.get(task, 0))
    return sum(furthest.values()), kernels


@dataclass(frozen=True)
class WrappedTask:
    """A generator function of a task and its input, as the `TaskFunction` that engines run."""

    job: str
    function: Callable[[Task, Any], Iterable[Any]]
    workspace: Workspace
    budget: Budget
    beacon: str | None
    """How the names start of the files that show its tasks' progress."""
    on_cluster: bool

    def __call__(self, number: int, given: Any) -> Iterator[Any]:
        beacon = self.beacon and f"{self.beacon}-{number}"
        task = Task(self.workspace, self.budget, beacon, on_cluster=self.on_cluster)
        try:
            self.workspace.check_shared()
            with when_compiling(task.report_compiling):
                yield from self.function(task, given)
            task.report()
            give_back()
        except Exception as error:
            ours = error if isinstance(error, BpeSparkError) else unexpected(self.job, error)
            raise CarriedError.of(ours) from None
