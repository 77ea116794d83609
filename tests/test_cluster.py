"""spark-submit to a real standalone cluster, whose executors lack the package and a home."""

import json
import re
import shutil
import subprocess
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import faults
import pytest
from faults import OPTIONS, tokenizer_files
from s3_server import ACCESS_KEY, SECRET_KEY, serving
from standalone import standalone

import bpe_spark
from bpe_spark.cli import main
from bpe_spark.kernels.cache import cache_folder

PROJECT = Path(__file__).parent.parent
KILLED_EXECUTORS = ["summing words 2"]  # Its shuffled blocks go with it.


@pytest.fixture(scope="module")
def expected(spark, corpus, tmp_path_factory):
    """Local mode's files."""
    folder = tmp_path_factory.mktemp("expected")
    with faults.small_budget():
        bpe_spark.train(corpus, output=folder, spark=spark, quiet=True, **OPTIONS)
    return tokenizer_files(folder)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, expected):
    with standalone(tmp_path_factory.mktemp("cluster")) as cluster:
        # Compiling every kernel again would take long, so only one module's are left to compile.
        cache = cluster.root / f"tmp/bpe-spark-{cache_folder().stat().st_uid}"
        ignore = shutil.ignore_patterns("bpe_spark.kernels.words-*")
        shutil.copytree(cache_folder(), cache, ignore=ignore)
        yield cluster


def run(command, folder, environment):
    done = subprocess.run(
        command,
        cwd=folder,
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=400,
    )
    assert done.returncode == 0, done.stdout
    return done.stdout


@pytest.fixture(scope="module")
def submitted(cluster, corpus, tmp_path_factory):
    """The folder in which the manual's commands were run, and what they printed."""
    folder = tmp_path_factory.mktemp("checkout")
    for name in ("bpe_spark", "conf", "jobs"):
        shutil.copytree(PROJECT / name, folder / name)
    manual = (PROJECT / "docs/cluster.md").read_text()
    commands = re.search(r"## Standalone\n.*?```sh\n(.*?)```", manual, re.DOTALL)[1]
    places = {"MASTER": cluster.url, "CORPUS": str(corpus), "OUTPUT": "out"}
    return folder, run(["sh", "-ec", commands], folder, cluster.environment | places)


def test_the_manuals_commands_give_local_modes_files(submitted, spark, corpus, tmp_path):
    main(["train", str(corpus), "-o", str(tmp_path), "--config", str(PROJECT / "conf/run.toml")])
    assert tokenizer_files(submitted[0] / "out") == tokenizer_files(tmp_path)
    assert len(tokenizer_files(tmp_path)) == 5


def test_spark_says_nothing_in_the_log(submitted, corpus):
    ours = rf"{re.escape(str(corpus))}: |counting words: |round \d|warning: |the pattern |trained "
    lines = [line for line in submitted[1].splitlines() if "incubator" not in line]
    assert [line for line in lines if not re.match(ours, line)] == []
    assert lines[-1].startswith("trained ")


@pytest.fixture(scope="module")
def scenario(cluster, submitted, corpus, tmp_path_factory):
    """What `cluster_driver.py` reports."""
    folder, tests = tmp_path_factory.mktemp("scenario"), PROJECT / "tests"
    shutil.copy(submitted[0] / "bpe_spark.zip", folder)
    (folder / "events").mkdir()
    with serving() as s3:
        s3.put("data/corpus.txt", corpus.read_bytes())
        settings = {f"spark.hadoop.{name}": value for name, value in s3.settings.items()} | {
            "spark.eventLog.enabled": "true",
            "spark.eventLog.compress": "false",
            "spark.eventLog.dir": folder / "events",
            "spark.ui.port": 0,
            "spark.speculation": "true",
            "spark.speculation.quantile": 0.5,
            "spark.speculation.multiplier": 3,
            "spark.speculation.efficiency.enabled": "false",
            "spark.locality.wait": 0,
        }
        # On the command line, keys would be in the event log as the JVM's own arguments.
        (folder / "spark.properties").write_text("".join(f"{k} {v}\n" for k, v in settings.items()))
        command = ["spark-submit", "--master", cluster.url, "--py-files", tests / "faults.py"]
        command += ["--properties-file", "spark.properties", tests / "cluster_driver.py"]
        command += [folder, corpus, "s3a://data", *KILLED_EXECUTORS]
        log = run(command, folder, cluster.environment)
        report = json.loads((folder / "report.json").read_text())
        return SimpleNamespace(**report, folder=folder, log=log, on_s3=s3.files("data/out"))


def test_executors_without_the_package_are_one_line(scenario):
    assert scenario.errors["unshipped"].startswith("the executors cannot import bpe_spark.")


def test_an_output_that_executors_do_not_share_is_refused(scenario):
    assert scenario.errors["unshared"].startswith("the executors do not see the driver's /proc/")


@pytest.mark.parametrize("name", ["speculated", "frame", "killed"])
def test_faults_change_nothing(scenario, expected, name):
    assert scenario.errors[name] is None
    assert tokenizer_files(scenario.folder / name) == expected
    marks = {path.name for path in (scenario.folder / f"{name}.marks").iterdir()}
    assert marks == set(faults.STEPS if name == "killed" else faults.STEPS[:1])


def test_spark_did_speculate_and_replace_executors(scenario):
    tasks = [task for stage in scenario.stages for task in stage["tasks"].values()]
    assert any(task["speculative"] and task["status"] == "SUCCESS" for task in tasks)
    assert scenario.executors >= 2 + len(KILLED_EXECUTORS)


def test_s3_keys_reach_the_executors_and_no_log(scenario, cluster, expected):
    assert scenario.errors["s3"] is None
    assert {name: scenario.on_s3[name] for name in expected} == expected
    events = [path for path in (scenario.folder / "events").rglob("*") if path.is_file()]
    logs = [*events, *cluster.root.glob("worker-*/*/*/std*"), cluster.root / "daemons.log"]
    texts = [path.read_bytes() for path in logs] + [
        scenario.log.encode(),
        scenario.on_s3["run.json"],
    ]
    assert any(b"fs.s3a.secret.key" in path.read_bytes() for path in events)
    assert not any(key.encode() in text for text in texts for key in (ACCESS_KEY, SECRET_KEY))


def test_the_ui_names_the_stages(scenario):
    names = {stage["description"].rpartition(": ")[2] for stage in scenario.stages}
    assert names == {"waiting for executors", *(step[:-2] for step in faults.STEPS)}


def test_the_callers_session_is_left_as_it_was(scenario):
    assert {name for name, _ in scenario.changed} <= {"spark.sql.warehouse.dir"}  # Spark's doing.
    assert scenario.description == "the caller's"


def test_each_kernel_is_compiled_once_without_a_home(scenario, cluster):
    logs = "".join(path.read_text() for path in cluster.root.glob("worker-*/*/*/std*"))
    saved = Counter(re.findall(r"\[cache\] data saved to '(.*?)'", logs))
    assert any("kernels.words" in path for path in saved)
    assert set(saved.values()) == {1}
    assert all(path.startswith(f"{cluster.root}/tmp/") for path in saved)
