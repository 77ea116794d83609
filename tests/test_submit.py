"""A bare spark-submit, whose driver believes that YARN has started it in the cluster."""

import json
import os
import subprocess
from pathlib import Path

import pyspark

IN_CLUSTER = """
from pyspark import SparkContext
SparkContext.setSystemProperty("spark.submit.deployMode", "cluster")
"""
ONLY_ENGINE = """
from bpe_spark.engine.engine import open_engine
open_engine().close()
"""
EVERY_COMMAND = """
import json, sys
from contextlib import suppress
from pathlib import Path
from unittest import mock
import bpe_spark
from bpe_spark.engine.spark.classic import Classic

corpus, storage, had_context = sys.argv[1], Classic.storage, {}

def run(name, call, *inputs, **options):
    def noting(*given):  # Files are reached only through what this returns.
        had_context.setdefault(name, SparkContext._active_spark_context is not None)
        return storage(*given)
    with mock.patch.object(Classic, "storage", noting), suppress(bpe_spark.BpeSparkError):
        call(*inputs, **options)

run("nothing to do", bpe_spark.train, corpus, output="trained", vocab_size=1000)
run("count", bpe_spark.count, "missing", output="out")
run("prune", bpe_spark.prune, "missing", output="out", tokenizer="trained", vocab_size=500)
run("encode", bpe_spark.encode, "missing", output="out", tokenizer="trained")
run("evaluate", bpe_spark.evaluate, "missing", output="out", tokenizers="trained")
Path("report.json").write_text(json.dumps(had_context))
"""
LOG4J_XML = """<Configuration>
  <Appenders><Console name="out"><PatternLayout pattern="theirs: %m%n"/></Console></Appenders>
  <Loggers><Root level="info"><AppenderRef ref="out"/></Root></Loggers>
</Configuration>"""


def submit(folder, script, *arguments, options=()):
    (folder / "driver.py").write_text(IN_CLUSTER + script)
    variables = {
        "SPARK_CONF_DIR": str(folder / "conf"),
        "SPARK_SUBMIT_OPTS": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
        "SPARK_HOME": str(home := Path(pyspark.__file__).parent),
    }
    command = [home / "bin/spark-submit", "--master", "local[1]", *options, "driver.py", *arguments]
    done = subprocess.run(
        command, cwd=folder, env=os.environ | variables, capture_output=True, text=True, timeout=200
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def test_a_context_starts_before_any_file_is_read_and_soon_falls_silent(train, corpus, tmp_path):
    train(corpus, output=tmp_path / "trained")
    log = submit(tmp_path, EVERY_COMMAND, corpus)
    had_context = json.loads((tmp_path / "report.json").read_text())
    assert list(had_context.values()) == [True] * 5 and "nothing to do" in log
    assert log.count(" INFO ") <= 3


def test_the_users_own_logging_is_left_on(tmp_path):
    (tmp_path / "conf").mkdir()
    (tmp_path / "conf/log4j2.xml").write_text(LOG4J_XML)
    assert "theirs: Successfully stopped SparkContext" in submit(tmp_path, ONLY_ENGINE)


def test_our_properties_files_are_quiet_outside_the_checkout_too(tmp_path):
    properties = Path(__file__).parent.parent / "conf/local.properties"
    log = submit(tmp_path, ONLY_ENGINE, options=["--properties-file", properties])
    assert log.count(" INFO ") <= 3
