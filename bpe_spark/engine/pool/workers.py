"""Start and kill the processes of a `concurrent.futures` pool."""

import multiprocessing
import os
import signal
import sys
import threading
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import loky.backend
import numpy as np

from bpe_spark.engine.pool import worker
from bpe_spark.kernels.table import hashes

# Arrow's allocator has a thread from its import on, and makes its locks safe across a fork.
_HARMLESS_THREAD = "jemalloc_bg_thd"
_ENDING_SECONDS = 0.02


def can_fork() -> bool:
    """A fork is safe only where no other thread, even a library's, might hold a lock."""
    if sys.platform != "linux" or threading.active_count() > 1 or _has_cuda():
        return False
    if not _is_alone():
        time.sleep(_ENDING_SECONDS)  # The system still lists a thread just after it is joined.
    return _is_alone()


def _has_cuda() -> bool:
    """CUDA does not work in the child of a process that has asked it anything."""
    try:
        return b"/libcuda.so" in Path("/proc/self/maps").read_bytes()
    except OSError:
        return True  # There is no telling.


def _is_alone() -> bool:
    try:
        names = [path.read_text().strip() for path in Path("/proc/self/task").glob("*/comm")]
    except OSError:
        return False
    return len(names) - names.count(_HARMLESS_THREAD) == 1


class _RecordingContext:
    """A multiprocessing context that keeps its processes, which an executor does not show."""

    def __init__(self, context: Any, **options: Any) -> None:
        self._context, self._options = context, options
        self.processes: list[Any] = []

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)

    def Process(self, **arguments: Any) -> Any:
        self.processes.append(self._context.Process(**arguments, **self._options))
        return self.processes[-1]


class Workers:
    """Forked where that is safe, as they then have all that the driver has imported and loaded.

    Elsewhere, as in a notebook, loky starts new interpreters. Unlike multiprocessing's, they do not
    run the main script again, so it needs no `__main__` guard.
    """

    def __init__(self, count: int, folder: Path) -> None:
        context: Any
        # A first kernel starts numba's runtime, which forked workers then need not do again.
        hashes(np.empty(0, np.uint8), np.zeros(1, np.uint32))
        if can_fork():
            context = _RecordingContext(multiprocessing.get_context("fork"))
        else:  # No kernel calls BLAS, which would start a thread for each core in each worker.
            one_thread = {"OPENBLAS_NUM_THREADS": "1"}
            context = _RecordingContext(loky.backend.get_context("loky"), env=one_thread)
        self._processes = context.processes
        self.executor = ProcessPoolExecutor(count, context, worker.prepare, (os.getpid(), folder))
        with warnings.catch_warnings():
            # Python 3.12 counts the harmless thread.
            warnings.filterwarnings("ignore", ".* is multi-threaded", DeprecationWarning)
            self.executor.submit(int)  # This forks, which must come before any new thread.

    def kill(self) -> None:
        """They hold nothing that needs saving, and may be in the middle of a long task."""
        for process in self._processes:
            if process.is_alive():
                with suppress(ProcessLookupError):
                    os.kill(process.pid, signal.SIGKILL)
        self.executor.shutdown(cancel_futures=True)

    def cause_of_death(self) -> int:
        """The exit code of the worker that broke the pool. The executor terminates the others."""
        self.executor.shutdown()
        codes = (process.exitcode for process in self._processes)
        return next(
            (code for code in codes if code not in (None, -signal.SIGTERM)), -signal.SIGTERM
        )
