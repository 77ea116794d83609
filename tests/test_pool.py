"""Runs with no Spark, each in a process of its own, as users start them."""

import os
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import faults
import pytest
from faults import alive, hanging_command, tokenizer_files, wait_for
from s3_server import serving

from bpe_spark.engine.pool import machine

SCRIPT = """
import sys, threading, time
import bpe_spark, faults

if {threads}:  # As a notebook's kernel has. Workers are then new interpreters, and not forks.
    threading.Thread(target=time.sleep, args=[600], daemon=True).start()
print("started")
plan = dict.fromkeys({steps}, faults.kill_worker)
with faults.small_budget(), faults.always_workers(), faults.injected(plan, "marks"):
    bpe_spark.train({corpus!r}, output="out", quiet=True, **faults.OPTIONS)
assert not {{"pyspark", "py4j"}} & sys.modules.keys()
"""


@pytest.fixture(scope="module")
def expected(corpus, tmp_path_factory):
    folder = tmp_path_factory.mktemp("expected")
    python(folder, "-m", "bpe_spark", "train", corpus, "-o", ".", *faults.FLAGS)
    return tokenizer_files(folder)


def python(folder, *arguments, stdin=None, **variables):
    """Run with `variables`, or else with no Java at hand. Returns what was printed."""
    no_java = {"PATH": "", "JAVA_HOME": os.devnull}
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        input=stdin,
        cwd=folder,
        env=faults.environment() | (variables or no_java),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=200,
    )
    assert done.returncode == 0, done.stdout
    return done.stdout


@pytest.mark.parametrize(
    ("source", "threads", "steps"),
    [
        ("script.py", False, ["counting words 1", "summing words 2"]),
        ("script.py", True, []),
        ("-", True, ["ranking pairs 1"]),
    ],
)
def test_no_main_guard_is_needed_and_killed_workers_are_replaced(
    corpus, expected, tmp_path, source, threads, steps
):
    script = SCRIPT.format(corpus=str(corpus), threads=threads, steps=steps)
    (tmp_path / "script.py").write_text(script)
    assert python(tmp_path, source, stdin=script) == "started\n"
    assert tokenizer_files(tmp_path / "out") == expected
    assert {mark.name for mark in (tmp_path / "marks").iterdir()} == set(steps)


@pytest.mark.parametrize("how", ["Ctrl-C", "kill -9"])
def test_no_process_or_temporary_file_outlives_the_driver(corpus, tmp_path, monkeypatch, how):
    (temporary := tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary))
    with hanging_command(corpus, tmp_path / "out", "summing words 2") as (process, family):
        assert len(family) > 1 and list(temporary.glob("bpe-spark-*/*/*"))
        # Forked, which is what makes the start quick: this fails if an import leaves a thread.
        assert all(each.cmdline() == family[0].cmdline() for each in family)
        os.killpg(process.pid, signal.SIGINT) if how == "Ctrl-C" else process.kill()
        assert process.wait(30) == (130 if how == "Ctrl-C" else -9)
        wait_for(lambda: not alive(family), 10)
        assert "Traceback" not in process.stderr.read()
    assert not list(temporary.glob("bpe-spark-*/*"))


def test_a_limit_on_addresses_is_named(tmp_path):
    (tmp_path / "greedy.py").write_text("def take(task, item):\n    return bytearray(5 << 30)\n")
    script = """
import resource
resource.setrlimit(resource.RLIMIT_AS, (4_000_000 << 10,) * 2)
import greedy
from engine_checks import failure, on_cluster
from bpe_spark.engine.engine import open_engine

with open_engine() as engine:
    print(on_cluster(engine, "work", lambda cluster: failure(cluster, greedy.take)))
"""
    assert "reached the limit that ulimit -v (4.1 GB) sets" in python(tmp_path, "-c", script)


def test_a_process_that_may_have_no_children_runs_the_tasks_itself(corpus, expected, tmp_path):
    script = f"""
import multiprocessing, bpe_spark, faults

def train():
    with faults.always_workers():
        bpe_spark.train({str(corpus)!r}, output="out", quiet=True, **faults.OPTIONS)

with multiprocessing.get_context("fork").Pool(1) as pool:
    pool.apply(train)
"""
    python(tmp_path, "-c", script)
    assert tokenizer_files(tmp_path / "out") == expected


def test_s3_keys_are_read_from_sparks_own_files(corpus, expected, tmp_path):
    with serving() as s3:
        s3.put("data/corpus.txt", corpus.read_bytes())
        (address, endpoint), *others = s3.settings.items()
        lines = (f"spark.hadoop.{name} {value}\n" for name, value in others)
        (tmp_path / "spark-defaults.conf").write_text("".join(lines))
        entry = f"<property><name>{address}</name><value>{endpoint}</value></property>"
        (tmp_path / "core-site.xml").write_text(f"<configuration>{entry}</configuration>")
        # If the files were passed over, requests would still go nowhere but to this server.
        aws = {"AWS_ENDPOINT_URL": endpoint, "AWS_REGION": "us-east-1"}
        command = ["-m", "bpe_spark", "train", "s3a://data/corpus.txt", "-o", "s3a://data/pool"]
        python(tmp_path, *command, *faults.FLAGS, SPARK_CONF_DIR=str(tmp_path), **aws)
        assert s3.files("data/pool").items() >= expected.items()


@pytest.mark.parametrize(
    ("groups", "limits", "least"),
    [
        ("0::/", {"memory.max": 5}, 5),
        ("0::/jobs/7", {"jobs/memory.max": 6, "jobs/7/memory.max": "max"}, 6),
        ("4:memory:/docker/1\n3:cpu:/", {"memory/memory.limit_in_bytes": 7}, 7),
        ("0::/", {"memory.max": "max"}, None),
    ],
)
def test_a_containers_limit_is_found(tmp_path, groups, limits, least):
    files = {f"sys/fs/cgroup/{name}": limit for name, limit in limits.items()}
    for name, content in (files | {"proc/self/cgroup": groups}).items():
        Path(tmp_path, name).parent.mkdir(parents=True, exist_ok=True)
        Path(tmp_path, name).write_text(f"{content}\n")
    assert min(machine.container_limits(tmp_path), default=None) == least


@pytest.mark.parametrize(
    ("free", "limits", "workers"), [(500, [], 64), (9, [], 8), (500, [4, 99], 3), (1, [], 1)]
)
def test_workers_and_the_driver_fit_in_memory(monkeypatch, free, limits, workers):
    monkeypatch.setattr("loky.cpu_count", lambda: 64)
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=free << 30))
    monkeypatch.setattr(machine, "container_limits", lambda: [limit << 30 for limit in limits])
    assert machine.worker_count(1 << 30) == workers
