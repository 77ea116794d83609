"""The switch that checks bounds, and each private hook of numba's that kernels rely on."""

import fcntl
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import bpe_spark

HASH_A_WORD = """
import sys
import numpy as np
from bpe_spark.kernels.cache import when_compiling
from bpe_spark.kernels.table import hashes
with when_compiling(lambda: print("compiling")):
    hashes(np.zeros(3, np.uint8), np.array([0, 3], np.uint32))
"""

OVERRUNS = """
import numpy as np
from bpe_spark.kernels import jit

@jit.helper
def read(cells, at):
    return cells[at]

@jit.kernel
def touch(way, array, at):
    cells, spare = jit.pointer(array), jit.on_stack(64)
    if way == 0: return jit.int64(read(cells, at))
    if way == 1: cells[at] = 1
    if way == 2: return jit.int64(jit.load64(cells, at))
    if way == 3: jit.store64(cells, at, np.uint64(1))
    if way == 4: return jit.int64(jit.match64(cells, at, 0, 1))
    if way == 5: jit.copy_stride(cells, at, cells, 0, 16)
    if way == 6: jit.copy_stride(cells, 0, cells, at, 16)
    if way == 7: return jit.common_prefix(cells, 0, cells, at)
    if way == 8: spare[at] = 1
    if way == 9: jit.pointer_at(array, 10)[at - 10] = 1
    if way == 10: array[at if at >= 0 else 99] = 1
    jit.prefetch(cells, 1000)
    return 0

def passes(way, at):
    try:
        touch(way, np.zeros(200, np.uint8)[64:128], at)
    except IndexError as error:
        assert way != 0 or "overruns.read went outside" in str(error), error
        return False
    return True

for way, size in enumerate([1, 1, 8, 8, 64, 16, 16, 32, 1, 1, 1]):
    assert [at for at in range(-9, 70) if passes(way, at)] == list(range(65 - size)), way
"""


def start(code, cache, cwd=None, **environment):
    environment = os.environ | {"XDG_CACHE_HOME": str(cache)} | environment
    return subprocess.Popen(
        [sys.executable, "-c", code], env=environment, cwd=cwd, stdout=subprocess.PIPE, text=True
    )


def output(process):
    printed, _ = process.communicate(timeout=200)
    assert process.returncode == 0
    return printed.split()


@pytest.fixture(scope="module")
def first_runs(tmp_path_factory):
    """A cache, and what two processes printed that started together while it was empty."""
    cache = tmp_path_factory.mktemp("cache")
    return cache, [output(each) for each in [start(HASH_A_WORD, cache) for _ in range(2)]]


def test_with_the_switch_each_way_of_touching_memory_stops_at_both_ends_of_its_array(tmp_path):
    (tmp_path / "overruns.py").write_text(OVERRUNS)
    output(start("import overruns", tmp_path, tmp_path, BPE_SPARK_CHECK_BOUNDS="1"))


def test_of_processes_that_start_together_one_compiles_and_says_so(first_runs):
    assert sorted(first_runs[1]) == [[], ["compiling"]]


def test_a_stored_kernel_loads_without_waiting_for_other_processes(first_runs):
    lock = min(first_runs[0].glob("*/*/_hashes.lock"), key=os.path.getmtime)
    with lock.open("w") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        assert output(start(HASH_A_WORD, first_runs[0])) == []


def test_a_stored_kernel_loads_without_the_compiler_or_plug_ins(first_runs, tmp_path):
    (tmp_path / "plug_in.py").write_text("def init(): print('plug-in')")
    (tmp_path / "plug_in-1.dist-info").mkdir()
    (tmp_path / "plug_in-1.dist-info/METADATA").write_text("Name: plug_in\nVersion: 1")
    (tmp_path / "plug_in-1.dist-info/entry_points.txt").write_text(
        "[numba_extensions]\ninit = plug_in:init"
    )
    compiler = "print('numba.np.linalg' in sys.modules)\n"
    theirs = "import numba; numba.njit(lambda: 0)()\n"  # Shows that both signs do appear.
    printed = output(start(HASH_A_WORD + compiler + theirs + compiler, first_runs[0], tmp_path))
    assert printed == ["False", "plug-in", "True"]


def test_a_kernel_is_compiled_again_only_when_source_that_it_imports_changes(first_runs, tmp_path):
    copy = shutil.copytree(Path(bpe_spark.__file__).parent, tmp_path / "bpe_spark")
    assert output(start(HASH_A_WORD, first_runs[0], tmp_path)) == []
    with (copy / "kernels/bounds.py").open("a") as file:
        file.write("# changed\n")
    assert output(start(HASH_A_WORD, first_runs[0], tmp_path)) == ["compiling"]


def test_the_users_own_functions_keep_numbas_usual_cache(tmp_path):
    (tmp_path / "theirs.py").write_text("import numba\n@numba.njit(cache=True)\ndef f(): return 1")
    code = "import bpe_spark.kernels.table, theirs; theirs.f()"
    output(start(code, tmp_path / "cache", tmp_path))
    assert list(tmp_path.glob("__pycache__/theirs.f-*.nbi"))


TWO_THREADS = """
import threading, time
from bpe_spark.kernels import jit
from bpe_spark.kernels.cache import when_compiling

@jit.kernel
def inner(): return 1

@jit.kernel
def outer(): return inner() + 1

other = threading.Thread(target=inner, daemon=True)

def call_inner_meanwhile():
    if other.ident is None:
        other.start()
        time.sleep(0.5)

with when_compiling(call_inner_meanwhile):
    print(outer())
"""


def test_a_thread_may_call_a_kernel_that_another_is_compiling_into_its_own(tmp_path):
    (tmp_path / "threads.py").write_text(TWO_THREADS)
    assert output(start("import threads", tmp_path, tmp_path)) == ["2"]
