"""Run a command, and measure its wall time and the peak memory of its whole process tree."""

import os
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from typing import NamedTuple

import psutil


class Measurement(NamedTuple):
    seconds: float
    tree_bytes: int
    """The highest sum of resident memory over all processes, the JVM included."""
    python_bytes: int
    """The highest resident memory of any one Python process."""
    failure: str | None

    def __str__(self) -> str:
        memory = f"{self.tree_bytes / 1e9:5.2f} GB (largest Python {self.python_bytes >> 20} MiB)"
        return f"{self.seconds:7.2f} s  {memory}"


def measure(command: list[str], *, cores: int, time_limit: float) -> Measurement:
    """Memory is read every 0.1 s. A run that is about to exhaust the machine is stopped."""
    memory_limit = psutil.virtual_memory().available * 0.93
    tree_bytes = python_bytes = 0
    failure = None
    with tempfile.TemporaryFile("w+") as log, ThreadPoolExecutor(1) as waiter:
        started = time.perf_counter()
        root = psutil.Popen(
            command,
            stdout=log,
            stderr=subprocess.STDOUT,
            preexec_fn=lambda: os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores]),
        )
        # A wait with a timeout polls, and would be up to 40 ms late.
        ended = waiter.submit(lambda: (root.wait(), time.perf_counter() - started))
        while not ended.done():
            resident = {}
            with suppress(psutil.Error):
                for process in (root, *root.children(recursive=True)):
                    resident[process] = process.memory_info().rss
                    if process.name() != "java":
                        python_bytes = max(python_bytes, resident[process])
            tree_bytes = max(tree_bytes, sum(resident.values()))
            if tree_bytes > memory_limit:
                failure = "out of memory"
            elif time.perf_counter() - started > time_limit:
                failure = "out of time"
            for process in resident if failure else ():
                with suppress(psutil.Error):
                    process.kill()
            wait([ended], 0.1)
        status, seconds = ended.result()
        log.seek(0)
        output = log.read()
    if status and not failure:
        failure = f"exit {status}: {output.strip()[-200:]}"
    return Measurement(seconds, tree_bytes, python_bytes, failure)
