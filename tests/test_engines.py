"""The pool and classic Spark keep the same promises. test_connect.py asks them of Spark Connect."""

import os
import random
import re
import subprocess
import sys
from pathlib import Path
from unittest import mock

import engine_checks
import pytest

import bpe_spark
from bpe_spark.engine.engine import open_engine
from bpe_spark.engine.pool.pool import Pool
from bpe_spark.engine.spark.blocks import Joined, Sliced
from bpe_spark.engine.spark.cores import cores_in_settings
from bpe_spark.progress import Progress


@pytest.fixture(scope="module", params=["pool", "classic"])
def engine(request):
    if request.param == "pool":
        # pytest's fault handler would print the crash of a forked worker.
        with Pool() as pool, mock.patch("bpe_spark.engine.pool.workers.can_fork", lambda: False):
            yield pool
    else:
        spark = request.getfixturevalue("spark")
        spark.sparkContext.addPyFile(engine_checks.__file__)
        with open_engine(spark) as classic:
            yield classic


@pytest.mark.parametrize("check", engine_checks.CHECKS)
def test_promise(engine, check, tmp_path):
    engine_checks.on_cluster(engine, tmp_path, check)


def test_a_running_session_is_used_and_its_master_cannot_be_changed(spark):
    assert open_engine().master == spark.sparkContext.master
    with pytest.raises(bpe_spark.BpeSparkError, match="master is already local"):
        open_engine(master="yarn")


def test_spark_3_gets_long_documents_in_small_batches(spark, tmp_path):
    rows = "spark.sql.execution.arrow.maxRecordsPerBatch"
    spark.sparkContext.addPyFile(engine_checks.__file__)
    frame = spark.range(40, numPartitions=1).selectExpr("repeat('a', 1000000)")
    with open_engine(spark) as engine, mock.patch.dict(vars(spark), version="3.5.0"):
        found = engine_checks.on_cluster(
            engine, tmp_path, lambda cluster: cluster.map_frame("", engine_checks.row_counts, frame)
        )
    assert found == [(0, [16, 16, 8])] and spark.conf.get(rows) == "10000"


def test_the_driver_hears_that_a_worker_is_compiling(tmp_path, capsys):
    def check(cluster):
        cluster = cluster._replace(progress=Progress())
        cluster.map("a job", engine_checks.compile_slowly, [0], engine_checks.LARGE_JOB)

    with Pool() as pool:
        engine_checks.on_cluster(pool, tmp_path, check)
    assert capsys.readouterr().err.count("compiling kernels") == 1


def test_slices_make_their_blocks_in_any_order():
    blocks = [random.Random(size).randbytes(size) for size in (0, 40_000, 100_000)]
    sliced = Sliced(lambda number, item: ((0, block) for block in blocks))
    records = [record for task in (0, 1) for _, record in sliced(task, None)]
    random.Random(0).shuffle(records)
    assert sorted(Joined(lambda number, given: given)(0, records)) == sorted(blocks * 2)


@pytest.mark.parametrize(
    ("settings", "cores"),
    [
        ({"executor.instances": 100, "executor.cores": 4}, 400),
        ({"cores.max": 64, "task.cpus": 2}, 32),
        ({"dynamicAllocation.enabled": "true"}, 80),
        ({"dynamicAllocation.enabled": "true", "dynamicAllocation.maxExecutors": 10}, 10),
        ({"executor.instances": 100, "default.parallelism": 2}, 2),
    ],
)
def test_work_is_planned_for_executors_that_are_still_to_come(settings, cores):
    settings = {f"spark.{name}": str(value) for name, value in settings.items()}
    assert cores_in_settings(settings | {"spark.master": "yarn"}, 10 << 30, 2) == cores


def test_spark_is_reached_by_one_private_name():
    sources = (Path(bpe_spark.__file__).parent / "engine/spark").glob("*.py")
    names = re.findall(r"(?<!self)\.(_[a-z]\w*)", "".join(path.read_text() for path in sources))
    assert names == ["_jsc"]


def test_a_limit_on_addresses_is_named_where_it_stops_java(corpus, tmp_path):
    command = f"ulimit -v 2000000; '{sys.executable}' -m bpe_spark train '{corpus}' -o out \"$@\""
    done = subprocess.run(
        ["sh", "-c", command, "sh", "--master=local"], cwd=tmp_path, capture_output=True, text=True
    )
    assert "error: Java cannot start within ulimit -v (2.05 GB)" in done.stderr


def test_sparks_limit_on_python_memory_is_named(corpus, tmp_path):
    limited = {"PYSPARK_SUBMIT_ARGS": "--conf spark.executor.pyspark.memory=300m pyspark-shell"}
    done = subprocess.run(
        [
            sys.executable,
            "-m",
            "bpe_spark",
            "train",
            corpus,
            "-o",
            tmp_path,
            "-q",
            "--master=local",
        ],
        env=os.environ | limited,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert "the limit that spark.executor.pyspark.memory" in done.stderr.splitlines()[-1]
