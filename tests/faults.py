"""Faults for tasks to meet, put in from outside the product. Workers import this too.

As a script, `faults.py MARKS STEP ARGUMENT...` is the command line, with a task of STEP that hangs.
"""

import os
import re
import resource
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import psutil

# With these, the `corpus` fixture takes three rounds, and every sum needs the shuffle in one.
BUDGET = {"tables": 60_000, "symbols": 3000, "shard": 30_000}
OPTIONS = {"vocab_size": 500, "partitions": 2}
FLAGS = [f"--{name.replace('_', '-')}={value}" for name, value in OPTIONS.items()]
RECORDS = ("run.json", ".bpe-spark-files.json")
SHUFFLED = {"shuffle": 0, "shard_mb": 0.05, "quiet": True}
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
    next(each for each in psutil.Process().parents() if each.name() == "java").kill()
    kill_worker()


def hang():
    time.sleep(90)


def fail():
    raise OSError("a passing fault")


def limit_files(size):
    """For good: no engine reuses a worker whose task has failed."""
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


def no_session():
    """A run that is given no session takes the pool, even if another test has started Spark."""
    return mock.patch("bpe_spark.engine.spark.choice.spark_engine", return_value=None)


def always_workers():
    """Or the pool would leave such small jobs to the driver."""
    return mock.patch("bpe_spark.engine.pool.pool.SMALL_JOB", 0)


def environment():
    """For a process that imports this module."""
    path = [str(Path(__file__).parent), *filter(None, [os.environ.get("PYTHONPATH")])]
    return os.environ | {"PYTHONPATH": os.pathsep.join(path)}


def tokenizer_files(folder):
    """Everything in an output folder that must not depend on how the run went."""
    paths = (path for path in Path(folder).iterdir() if path.is_file())
    return {path.name: path.read_bytes() for path in paths if path.name not in RECORDS}


def wait_for(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)
    return found


@contextmanager
def hanging_command(corpus, output, step, *flags, ready=None):
    """The real command and its processes, once `ready` or once `step` hangs."""
    marks = output.with_name("marks")
    process = subprocess.Popen(
        [sys.executable, __file__, marks, step, "train", corpus, "-o", output, *FLAGS, *flags],
        env=environment(),
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=partial(signal.signal, signal.SIGINT, signal.SIG_DFL),
    )
    family = [psutil.Process(process.pid)]
    try:
        ready = ready or (lambda _: (marks / step).exists())
        wait_for(lambda: process.poll() is not None or ready(family[0]))
        assert process.poll() is None, process.stderr.read()
        family += family[0].children(recursive=True)
        yield process, family
    finally:
        for each in alive(family):
            each.kill()


def has_jvm(driver):
    with suppress(psutil.Error):
        return any(
            child.name() == "java" and "-cp" in child.cmdline() for child in driver.children()
        )


def alive(processes):
    def lives(process):
        with suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

    return list(filter(lives, processes))


if __name__ == "__main__":
    import faults

    from bpe_spark.cli import main

    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # As `main` does before any import.
    with small_budget(), always_workers(), faults.injected({sys.argv[2]: faults.hang}, sys.argv[1]):
        main(sys.argv[3:])
