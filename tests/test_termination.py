"""SIGTERM ends the process, but only once the run has cleared up."""

import multiprocessing
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from faults import alive, hanging_command, has_jvm, wait_for

from bpe_spark.engine.pool.pool import Pool

HANGING_CALL = """
import sys, bpe_spark, faults
from contextlib import nullcontext
corpus, marks, where = sys.argv[1:]
with (
    faults.always_workers() if where == "workers" else nullcontext(),
    faults.injected({"counting words 1": faults.hang}, marks),
):
    bpe_spark.train(corpus, quiet=True)
"""


@pytest.mark.parametrize("where", ["driver", "workers"])
def test_a_call_with_no_output_leaves_no_folder_and_no_process(corpus, tmp_path, where):
    (temporary := tmp_path / "tmp").mkdir()
    process = subprocess.Popen(
        [sys.executable, "-c", HANGING_CALL, corpus, tmp_path / "marks", where],
        cwd=Path(__file__).parent,
        env=os.environ | {"TMPDIR": str(temporary)},
        stderr=subprocess.PIPE,
    )
    try:
        wait_for(lambda: process.poll() is not None or any(tmp_path.glob("marks/*")))
        family = psutil.Process(process.pid).children(recursive=True)
        assert any(temporary.iterdir())
        process.terminate()
        assert process.wait(60) == -signal.SIGTERM
    finally:
        process.kill()
    wait_for(lambda: not alive(family), 5)
    assert not any(temporary.iterdir()) and not process.stderr.read()


@pytest.mark.parametrize("handler", [signal.SIG_DFL, signal.SIG_IGN, print])
def test_the_programs_own_handling_is_kept(handler):
    before = signal.signal(signal.SIGTERM, handler)
    try:
        with Pool():
            assert handler == signal.SIG_DFL or signal.getsignal(signal.SIGTERM) == handler
        assert signal.getsignal(signal.SIGTERM) == handler
    finally:
        signal.signal(signal.SIGTERM, before)


@pytest.mark.filterwarnings("ignore:.* is multi-threaded")
def test_a_process_that_the_program_forks_meanwhile_just_ends():
    """As those of a `multiprocessing.Pool` do, in an iterator of documents."""
    context = multiprocessing.get_context("fork")
    started = context.Event()
    child = context.Process(target=lambda: (started.set(), time.sleep(60)))
    with Pool():
        child.start()
        assert started.wait(60)
        child.terminate()
        child.join()
    assert child.exitcode == -signal.SIGTERM


@pytest.mark.parametrize("ready", [None, has_jvm], ids=["in a task", "while the JVM starts"])
def test_a_command_on_spark_leaves_no_process(corpus, tmp_path, ready):
    hanging = hanging_command(
        corpus, tmp_path / "out", "counting words 1", "--master=local[2]", ready=ready
    )
    with hanging as (process, family):
        process.terminate()
        assert process.wait(60) == -signal.SIGTERM
        wait_for(lambda: not alive(family), 30)
        assert "Traceback" not in process.stderr.read()
