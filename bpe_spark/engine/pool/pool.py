"""Run tasks on this machine's cores, and shuffle through files in its temporary folder."""

import multiprocessing
import signal
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import BrokenExecutor, as_completed
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from bpe_spark.engine import failures
from bpe_spark.engine.budget import give_back
from bpe_spark.engine.interface import Engine, Job, TaskFunction
from bpe_spark.engine.parcel import packed
from bpe_spark.engine.pool import worker
from bpe_spark.engine.pool.machine import worker_count
from bpe_spark.engine.pool.workers import Workers
from bpe_spark.engine.spark import conf_files
from bpe_spark.errors import BpeSparkError
from bpe_spark.progress import Progress
from bpe_spark.storage.files import Storage, write_error
from bpe_spark.storage.stores import settings_prefixes

SMALL_JOB = 4 << 20
"""A job of fewer bytes or symbols is over before workers would be ready, so the driver runs it."""
_ATTEMPTS = 3
_CRASHES = (signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGFPE, signal.SIGABRT)


class Pool(Engine):
    def __init__(self) -> None:
        self._exit, self._job = ExitStack(), Job("", 0, 0)
        self._workers: Workers | None = None
        self._worker_count = 0

    def close(self) -> None:
        self._kill_workers()
        self._exit.close()

    def storage(self, *locations: Any) -> Storage:
        if not conf_files.mention(settings_prefixes(*locations)):
            return Storage()
        from bpe_spark.engine.spark.classic import Classic

        # Those files have includes and variables, so Spark itself is started to read them.
        with Classic(None, "local[1]", submitted=False) as spark:
            return spark.storage(*locations)

    def cores(self, nbytes: int, memory: int, progress: Progress) -> int:
        return self._count_workers(memory)

    @contextmanager
    def running(self, job: Job) -> Iterator[None]:
        self._job = job
        try:
            # A daemonic process, such as another pool's worker, may have no children.
            if job.size >= SMALL_JOB and not multiprocessing.current_process().daemon:
                self._started_workers()
            yield
        except failures.CarriedError as carried:
            raise carried.original() from None

    def map(self, function: TaskFunction, items: Sequence[Any]) -> list[Any]:
        if self._workers is None:
            results = [list(function(number, item)) for number, item in enumerate(items)]
        else:
            with self._temporary_folder() as folder:
                key, content = packed(function)
                (folder / key).write_bytes(content)
                results = self._on_workers(folder / key, items)
        return [each for result in results for each in result]

    def shuffle(
        self, deal: TaskFunction, items: Sequence[Any], buckets: int, gather: TaskFunction
    ) -> list[Any]:
        with self._temporary_folder() as folder:
            places = defaultdict(list)
            for path, offsets in self.map(worker.Deal(deal, folder), items):
                for bucket, own in offsets.items():
                    places[bucket].append((path, own))
            return self.map(worker.Gather(gather), [places[bucket] for bucket in sorted(places)])

    def _on_workers(self, function: Path, items: Sequence[Any]) -> list[list[Any]]:
        """A dead worker breaks the pool. The tasks that had not finished then go to a new one."""
        results: dict[int, list[Any]] = {}
        for _ in range(_ATTEMPTS):
            workers = self._started_workers()
            try:
                numbers = {
                    workers.executor.submit(worker.run, function, number, item): number
                    for number, item in enumerate(items)
                    if number not in results
                }
                for future in as_completed(numbers):
                    results[numbers[future]] = future.result()
                return [results[number] for number in range(len(items))]
            except BrokenExecutor:
                exit_code, self._workers = workers.cause_of_death(), None
            except BaseException:
                self._kill_workers()  # Or the other tasks would go on writing files.
                raise
        raise _died(self._job.name, exit_code)

    def _count_workers(self, memory: int) -> int:
        """Settled once, since the workers themselves then take from what is free."""
        self._worker_count = self._worker_count or worker_count(memory, self.driver_memory)
        return self._worker_count

    def _started_workers(self) -> Workers:
        if self._workers is None:
            started = time.monotonic()
            give_back()  # A forked worker starts with all that the driver holds.
            self._workers = Workers(self._count_workers(self._job.memory), self._folder)
            self.start_seconds += time.monotonic() - started
        return self._workers

    def _kill_workers(self) -> None:
        if self._workers:
            self._workers.kill()
            self._workers = None

    @cached_property
    def _folder(self) -> Path:
        """Only this user can enter it: it holds pickles, and in them any credentials."""
        return Path(self._exit.enter_context(tempfile.TemporaryDirectory(prefix="bpe-spark-")))

    @contextmanager
    def _temporary_folder(self) -> Iterator[Path]:
        try:
            with tempfile.TemporaryDirectory(dir=self._folder) as folder:
                yield Path(folder)
        except OSError as error:  # Those of a task's own work are carried, and never come here.
            raise write_error(f"to {tempfile.gettempdir()} (TMPDIR)", error) from None


def _died(job: str, exit_code: int) -> BpeSparkError:
    # A library that is refused memory aborts or exits.
    if -exit_code not in (signal.SIGKILL, signal.SIGSEGV) and (limit := failures.address_limit()):
        cause = failures.over_address_limit(limit)
    elif -exit_code in _CRASHES:
        return failures.crashed(job, signal.strsignal(-exit_code))
    else:
        how = signal.strsignal(-exit_code) if exit_code < 0 else f"exit status {exit_code}"
        cause = f"a Python worker died {_ATTEMPTS} times ({how}). {failures.KILLED}"
    return failures.failed(job, cause)
