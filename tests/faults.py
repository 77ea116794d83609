"""Faults for Spark's tasks to meet, put in from outside the product. Executors import this too.

As a script, `faults.py MARKS STEP ARGUMENT...` is the command line, with a task of STEP that hangs.
"""

import os
import re
import resource
import signal
import sys
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple
from unittest import mock

# With these, the `corpus` fixture takes three rounds, and every sum needs the shuffle in one.
BUDGET = {"tables": 60_000, "symbols": 3000, "shard": 30_000}
OPTIONS = {"vocab_size": 500, "partitions": 2}
# A step is a job's name, and which of its stages.
STEPS = [
    "counting words 1",
    "summing words 1",
    "summing words 2",
    "counting pairs 1",
    "ranking pairs 1",
    "ranking pairs 2",
    "counting fragments 1",
    "summing fragments 1",
    "summing fragments 2",
]


def kill_worker():
    os.kill(os.getpid(), signal.SIGKILL)


def kill_executor():
    import psutil

    next(each for each in psutil.Process().parents() if each.name() == "java").kill()
    kill_worker()


def hang():
    time.sleep(90)


def fail():
    raise OSError("a passing fault")


def limit_files(size):
    """For good: Spark does not reuse a worker whose task has failed."""
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


class Before(NamedTuple):
    """A fault that comes before a task's work."""

    action: object


def _once(fault, mark, function, task, rows):
    """One attempt at one task meets `fault`, after it has done work and written files."""
    if isinstance(fault, Before) and _is_first(mark):
        fault.action()
    for result in function(task, rows):
        if _is_first(mark):
            fault()
        yield result


def _is_first(mark):
    try:
        mark.touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


@contextmanager
def injected(plan, marks):
    """`plan` has a fault for each step, or for a step of one round. Each leaves a file in `marks`.

    Yields the names of the jobs that have run.
    """
    from bpe_spark.engine.cluster import Cluster

    real, names = Cluster._job, []
    Path(marks).mkdir(exist_ok=True)

    @contextmanager
    def job(cluster, name, *arguments):
        names.append(name)
        stages = iter(range(1, 10))
        with real(cluster, name, *arguments) as as_step:

            def with_fault(function):
                step = f"{name} {next(stages)}"
                step = step if step in plan else re.sub(r"round \d+: ", "", step)
                if step in plan:
                    function = partial(_once, plan[step], Path(marks, step), function)
                return as_step(function)

            yield with_fault

    with mock.patch.object(Cluster, "_job", job):
        yield names


def small_budget():
    from bpe_spark.engine.budget import Budget

    return mock.patch.object(Budget, "of", lambda memory: Budget(**BUDGET))


def tokenizer_files(folder):
    """Everything in an output folder that must not depend on how the run went."""
    paths = (path for path in Path(folder).iterdir() if path.is_file())
    return {path.name: path.read_bytes() for path in paths if path.name != "run.json"}


def wait_for(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)
    return found


if __name__ == "__main__":
    import faults

    from bpe_spark.cli import main

    with small_budget(), faults.injected({sys.argv[2]: faults.hang}, sys.argv[1]):
        main(sys.argv[3:])
