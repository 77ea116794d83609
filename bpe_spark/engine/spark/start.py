"""Start a SparkContext, quietly and quickly, with our settings wherever the user has none."""

import os
import shlex
import signal
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import pyspark
from pyspark import SparkConf, SparkContext
from pyspark.errors import PySparkException

from bpe_spark.engine.spark.conf_files import spark_conf_folder
from bpe_spark.engine.spark.cores import is_local
from bpe_spark.engine.spark.failures import FAULT_HANDLER, first_line
from bpe_spark.engine.spark.java import find_java
from bpe_spark.errors import BpeSparkError
from bpe_spark.version import __version__

_ANYWHERE = {
    # Shuffled blocks are dense, and compressing them costs more than it saves.
    "spark.shuffle.compress": "false",
    "spark.broadcast.compress": "false",
    FAULT_HANDLER: "true",
}
_LOCAL = {
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.ui.enabled": "false",
    "spark.python.unix.domain.socket.enabled": "true",
    # Local workers print to the user's terminal, and pyspark warns there of pandas 3.
    "spark.executorEnv.PYTHONWARNINGS": "ignore",
}
_CLUSTER = {
    # Or a stage would wait for the tasks that a slow executor has begun. Spark looks for them only
    # once this share of tasks is done, and on a small cluster one executor may hold half.
    "spark.speculation": "true",
    "spark.speculation.quantile": "0.5",
}
# In local mode the JVM only schedules tasks and passes blocks along, so a quick start beats all.
# Verifying the classes in Spark's jars would be a fifth of that start.
_QUICK = (
    "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:-UsePerfData -XX:+IgnoreUnrecognizedVMOptions "
    "-XX:+UnlockDiagnosticVMOptions -XX:-BytecodeVerificationRemote"
)
# Spark puts its own logging in place of any that has no appender, and sets a shell's level itself.
_NO_LOGS = """rootLogger.level = off
rootLogger.appenderRef.stderr.ref = stderr
appender.stderr.type = Console
appender.stderr.name = stderr
appender.stderr.target = SYSTEM_ERR
logger.shell.name = org.apache.spark.api.python.PythonGatewayServer
logger.shell.level = off
"""
_JAVA_OPTION_VARIABLES = ("SPARK_SUBMIT_OPTS", "JAVA_TOOL_OPTIONS", "JDK_JAVA_OPTIONS")
# conf/*.properties name this. From any other folder it is missing, and Spark would log everything.
_CHECKOUTS_LOG4J = "conf/log4j2.properties"
_LOG4J_FORMATS = ("properties", "xml", "json", "yaml", "yml")


def submitted_settings() -> dict[str, str]:
    """What spark-submit has set."""
    _reach_jvm()
    return dict(SparkConf().getAll())


@contextmanager
def context(master: str | None, submitted: bool) -> Iterator[SparkContext]:
    """`master` is None only under spark-submit, which has one of its own."""
    if not submitted:
        _launch_jvm(master)
    conf = SparkConf()
    master = master or conf.get("spark.master")
    conf.setMaster(master)
    for name, value in (_ANYWHERE | (_LOCAL if is_local(master) else _CLUSTER)).items():
        conf.setIfMissing(name, value)
    if not submitted:
        conf.setAppName("bpe-spark").set("spark.ui.showConsoleProgress", "false")
    elif not _has_own_logging(conf):
        # The context logs three lines before it reads this. Setting log4j's level ahead of them
        # is no use, as Spark loads its default profile again for the first of them.
        conf.setIfMissing("spark.log.level", "OFF")
    python = {"PYSPARK_PYTHON": os.environ.get("PYSPARK_PYTHON", sys.executable)}
    with ExitStack() as stack:
        stack.enter_context(_handling(signal.SIGINT))  # A SparkContext installs its own.
        try:
            with _environment(python if is_local(master) else {}):
                started = SparkContext(conf=conf)
            stack.callback(_stop, started)
        except ValueError:  # The caller has a context, though no session. It is not ours to stop.
            started = SparkContext.getOrCreate()
        except Exception as error:
            cause = first_line(getattr(error, "java_exception", error))
            if "getSubject is" in cause:  # Under spark-submit, which has chosen the Java.
                cause = "its Hadoop cannot run on Java 23 or newer. Set JAVA_HOME to a Java 17."
            raise BpeSparkError(f"Spark did not start on {master}: {cause}") from None
        yield started


def _stop(started: SparkContext) -> None:
    try:
        started.stop()
    except OSError:  # The JVM has died. A second call clears the Python side alone.
        started.stop()


def _has_own_logging(conf: SparkConf) -> bool:
    given = ("spark.driver.extraJavaOptions", "spark.driver.defaultJavaOptions", "spark.files")
    options = [os.environ.get(name, "") for name in _JAVA_OPTION_VARIABLES]
    options += [conf.get(name, "") for name in given]
    if not Path(_CHECKOUTS_LOG4J).exists():
        options = [
            each.replace(f"log4j2.configurationFile={_CHECKOUTS_LOG4J}", "") for each in options
        ]
    folder = spark_conf_folder()
    has_file = folder and any(Path(folder, f"log4j2.{kind}").exists() for kind in _LOG4J_FORMATS)
    is_named = "LOG4J_CONFIGURATION_FILE" in os.environ or any("log4j" in each for each in options)
    return bool(has_file) or is_named


def _reach_jvm() -> None:
    """Setting a property is the public way to launch or find the JVM without starting a context."""
    SparkContext.setSystemProperty("bpe-spark.version", __version__)


@cache
def _launch_jvm(master: str) -> None:
    """PySpark keeps the JVM until Python exits. So our settings go to the context, and not here."""
    # Spark 3.5's Hadoop calls a method that Java 23 took away.
    java = find_java(17) if pyspark.__version__ >= "4" else find_java(8, 22)
    with tempfile.NamedTemporaryFile("w", suffix=".properties") as logging:
        print(_NO_LOGS, file=logging, flush=True)
        options = f"-Dlog4j2.configurationFile={Path(logging.name).as_uri()}"
        variables = {"JAVA_HOME": str(java.home())}
        if is_local(master):
            options += f" {_QUICK} -Xms128m"
            variables |= {"SPARK_LOCAL_IP": "127.0.0.1", "SPARK_LAUNCHER_OPTS": _QUICK}
        else:  # The launcher prepares for some masters: on YARN it has pyspark shipped.
            theirs = os.environ.get("PYSPARK_SUBMIT_ARGS", "pyspark-shell")
            variables["PYSPARK_SUBMIT_ARGS"] = f"--master {shlex.quote(master)} {theirs}"
        variables["SPARK_SUBMIT_OPTS"] = f"{options} {os.environ.get('SPARK_SUBMIT_OPTS', '')}"
        # A JVM whose launch is interrupted would run for ever, so Ctrl-C and SIGTERM wait for it.
        with _put_off(signal.SIGTERM), _put_off(signal.SIGINT), _environment(variables):
            try:
                _reach_jvm()
            except (OSError, RuntimeError, PySparkException):
                raise BpeSparkError("Spark's JVM did not start. Its message is above.") from None


@contextmanager
def _put_off(number: int) -> Iterator[None]:
    """A signal that comes within the block takes effect after it."""
    received = []
    try:
        with _handling(number, lambda *_: received.append(number)):
            yield
    finally:
        if received:
            signal.raise_signal(number)


@contextmanager
def _handling(number: int, handler: Any = None) -> Iterator[None]:
    """Handle a signal with `handler`, if one is given, and afterwards as it was before."""
    before = signal.getsignal(number)
    if before is None or threading.current_thread() is not threading.main_thread():
        yield
        return
    signal.signal(number, handler or before)
    try:
        yield
    finally:
        signal.signal(number, before)


@contextmanager
def _environment(variables: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value
