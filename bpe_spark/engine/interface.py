"""What an engine does: say how many cores it has, map a function over items, and shuffle."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack
from typing import Any, NamedTuple, Self

from bpe_spark.engine.termination import unwinding_on_sigterm
from bpe_spark.progress import Progress
from bpe_spark.storage.files import Storage

TaskFunction = Callable[[int, Any], Iterable[Any]]
"""Takes a task's number and its input, and yields. It is picklable, and safe to run twice."""


class Job(NamedTuple):
    name: str
    size: int
    """The bytes or symbols that its tasks read in all, or 0 if that is not known."""
    memory: int
    """The bytes that the process of one task may take."""


class Engine(ABC):
    """Runs tasks. As a context manager it stops just what it started, even on SIGTERM."""

    master: str | None = None
    """Spark's master, once Spark has been needed."""
    start_seconds = 0.0
    """How long the caller has waited for the engine to start."""
    driver_memory = 0
    """The bytes that the driver may take, if that is more than a task may."""

    def __enter__(self) -> Self:
        self._leaving = ExitStack()
        self._leaving.enter_context(unwinding_on_sigterm())
        self._leaving.callback(self.close)
        return self

    def __exit__(self, *_: object) -> None:
        self._leaving.close()

    @property
    def task_cores(self) -> int:
        """The cores that one task has to itself."""
        return 1

    @property
    def is_one_machine(self) -> bool:
        """Whether no task can be slowed by a machine that the others are not on."""
        return True

    @abstractmethod
    def storage(self, *locations: Any) -> Storage:
        """With Spark's settings for object stores, if any of `locations` needs them."""

    @abstractmethod
    def cores(self, nbytes: int, memory: int, progress: Progress) -> int:
        """How many tasks of `memory` bytes each can work at once on `nbytes` of input."""

    @abstractmethod
    def running(self, job: Job) -> AbstractContextManager[None]:
        """Surrounds one `map` or `shuffle`. A failure leaves it as a `BpeSparkError`."""

    @abstractmethod
    def map(self, function: TaskFunction, items: Sequence[Any]) -> list[Any]:
        """Run a task for each item. Returns all that they yield, in the items' order."""

    @abstractmethod
    def shuffle(
        self, deal: TaskFunction, items: Sequence[Any], buckets: int, gather: TaskFunction
    ) -> list[Any]:
        """Run `deal` on each item, and then `gather` on the blocks of each bucket that has any.

        `deal` yields pairs of a bucket's number and a block, which is anything picklable. Blocks
        arrive in no fixed order. Returns all that `gather` yields, in the buckets' order.
        """

    @abstractmethod
    def close(self) -> None: ...


Blocks = Iterator[tuple[int, Any]]
"""What the first half of a shuffle yields."""
