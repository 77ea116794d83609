"""Launch Spark's JVM for one run, quietly and quickly, and end it afterwards."""

import hashlib
import os
import signal
import subprocess
import tempfile
import threading
import uuid
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import pyspark
from pyspark import SparkConf, SparkContext
from pyspark.errors import PySparkException
from pyspark.find_spark_home import _find_spark_home

from bpe_spark.engine.spark.java import find_java
from bpe_spark.errors import BpeSparkError

# In local mode the JVM only schedules tasks and passes blocks along, so a quick start beats all.
_QUICK = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:-UsePerfData"
# Spark puts its own logging in place of any that has no appender, and sets a shell's level itself.
_NO_LOGS = """rootLogger.level = off
rootLogger.appenderRef.none.ref = none
appender.none.type = Null
appender.none.name = none
logger.shell.name = org.apache.spark.api.python.PythonGatewayServer
logger.shell.level = off
"""


@contextmanager
def launched(settings: Mapping[str, str], local: bool) -> Iterator[None]:
    """The JVM ends with the run, so that its settings reach no later session of the caller's."""
    java, spark_home = find_java(17 if pyspark.__version__ >= "4" else 8), _find_spark_home()
    variables = {"JAVA_HOME": str(java.home()), "SPARK_HOME": spark_home}
    conf = SparkConf(loadDefaults=False).setAll(list(settings.items()))
    with ExitStack() as stack:
        logging = stack.enter_context(tempfile.NamedTemporaryFile("w", suffix=".properties"))
        print(_NO_LOGS, file=logging, flush=True)
        options = f"-Dlog4j2.configurationFile={Path(logging.name).as_uri()}"
        if local:
            options += f" {_QUICK} -Xms128m"
            variables |= {"SPARK_LOCAL_IP": "127.0.0.1", "SPARK_LAUNCHER_OPTS": _QUICK}
            conf.set("spark.python.daemon.module", "bpe_spark.engine.spark.daemon")
            conf.set("spark.python.unix.domain.socket.enabled", "true")
            if java.can_archive_classes:
                options += " " + stack.enter_context(_class_archive(java.home(), spark_home))
        conf.set("spark.driver.defaultJavaOptions", options)
        # A JVM whose launch is interrupted would run for ever, so Ctrl-C waits until we can end it.
        with _interrupt_put_off(), environment(variables):
            try:
                SparkContext._ensure_initialized(conf=conf)
            except (OSError, RuntimeError, PySparkException):
                raise BpeSparkError("Spark's JVM did not start. Its message is above.") from None
            stack.callback(_end, SparkContext._gateway)
        yield


@contextmanager
def _interrupt_put_off() -> Iterator[None]:
    interrupts = []
    with interrupt_handler(lambda *_: interrupts.append(True)):
        yield
    if interrupts:
        raise KeyboardInterrupt


@contextmanager
def interrupt_handler(handler: Any = None) -> Iterator[None]:
    """Handle Ctrl-C with `handler`, if one is given, and afterwards as it was before."""
    before = signal.getsignal(signal.SIGINT)
    if before is None or threading.current_thread() is not threading.main_thread():
        yield
        return
    signal.signal(signal.SIGINT, handler or before)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)


def silence_default_logging() -> None:
    """In a JVM that spark-submit started, unless the user has set up its logging."""
    log4j = SparkContext._jvm.org.apache.logging.log4j
    source = log4j.LogManager.getContext(False).getConfiguration().getConfigurationSource()
    if str(source.getLocation()).endswith("log4j2-defaults.properties"):
        log4j.core.config.Configurator.setRootLevel(log4j.Level.OFF)


def _end(gateway: Any) -> None:
    SparkContext._gateway = SparkContext._jvm = None
    gateway.close()
    gateway.proc.stdin.close()  # The JVM exits when this pipe closes.
    with suppress(subprocess.TimeoutExpired):
        gateway.proc.wait(60)
    gateway.proc.kill()


@contextmanager
def _class_archive(folder: Path, spark_home: str) -> Iterator[str]:
    """Yield options that load Spark's classes ready-made, or that save them for the next run."""
    jars = f"{spark_home} {Path(spark_home, 'jars').stat().st_mtime_ns}"
    archive = folder / f"spark-{hashlib.sha256(jars.encode()).hexdigest()[:16]}.jsa"
    if archive.exists():
        yield f'-Xlog:disable "-XX:SharedArchiveFile={archive}"'
        return
    draft = folder / f"{uuid.uuid4().hex}.draft"
    try:
        yield f'-Xlog:disable "-XX:ArchiveClassesAtExit={draft}"'
        with suppress(FileNotFoundError):
            draft.replace(archive)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def environment(settings: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in settings}
    os.environ.update(settings)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value
