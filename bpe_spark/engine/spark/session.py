"""Use the Spark that is there, or start one. We change and stop only what we started."""

import os
import sys
import threading
import time
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bpe_spark.errors import BpeSparkError
from bpe_spark.storage.files import Storage
from bpe_spark.storage.stores import settings_prefixes

if TYPE_CHECKING:
    from pyspark import SparkContext

_ANYWHERE = {
    "spark.app.name": "bpe-spark",
    "spark.ui.showConsoleProgress": "false",
    # Shuffled blocks are dense, and compressing them costs more than it saves.
    "spark.shuffle.compress": "false",
    "spark.broadcast.compress": "false",
}
LOCAL = {
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.ui.enabled": "false",
}


class Session:
    """Spark, started at the first use of `context`, unless the caller has a session."""

    def __init__(self, spark: Any = None, master: str | None = None) -> None:
        self._master, self._exit = master, ExitStack()
        self._context = _running_context(spark)
        self.start_seconds = 0.0
        """How long the caller has waited for Spark to start."""
        self._submitted = "PYSPARK_GATEWAY_PORT" in os.environ
        if master and (theirs := self._settings().get("spark.master", master)) != master:
            raise BpeSparkError(
                f"--master is {master}, but Spark's master is already {theirs}. "
                "Set it in one place: with spark-submit, before the script's name."
            )

    def __enter__(self) -> "Session":
        return self

    def __exit__(self, *_: object) -> None:
        self._exit.close()

    def _settings(self) -> dict[str, str]:
        """What the caller's session or spark-submit has set."""
        if self._context:
            return dict(self._context.getConf().getAll())
        if not self._submitted:
            return {}
        from pyspark import SparkConf, SparkContext

        SparkContext._ensure_initialized()
        return dict(SparkConf().getAll())

    def storage(self, *locations: Any) -> Storage:
        """With Spark's settings for object stores, if any of `locations` needs them."""
        settings: dict[str, str] = {}
        for prefix in settings_prefixes(*locations):
            entries = self.context._jsc.hadoopConfiguration().getPropsWithPrefix(prefix)
            settings |= {prefix + name: value.strip() for name, value in entries.items()}
        return Storage(settings)

    @property
    def master(self) -> str | None:
        """None if Spark has not been needed."""
        return self._context.master if self._context else None

    @property
    def task_cores(self) -> int:
        return int(self.context.getConf().get("spark.task.cpus", "1"))

    @property
    def context(self) -> "SparkContext":
        if self._context is None:
            started = time.monotonic()
            self._context = self._start()
            self.start_seconds = time.monotonic() - started
        return self._context

    def _start(self) -> "SparkContext":
        from pyspark import SparkConf, SparkContext

        from bpe_spark.engine.spark import jvm

        theirs = self._settings()
        # Two attempts at each task, as local mode otherwise gives up when a worker is killed.
        master = theirs.get("spark.master") or self._master or "local[*,2]"
        local = master.partition("[")[0] == "local"
        ours = {"spark.master": master, **_ANYWHERE, **(LOCAL if local else {})}
        if SparkContext._gateway is None:
            self._exit.enter_context(jvm.launched(ours, local))
        elif self._submitted:
            jvm.silence_default_logging()
        self._exit.enter_context(jvm.interrupt_handler())  # A SparkContext installs its own.
        conf = SparkConf()
        for name, value in ours.items():
            conf.setIfMissing(name, value)
        python = {"PYSPARK_PYTHON": os.environ.get("PYSPARK_PYTHON", sys.executable)}
        try:
            with jvm.environment(python if local else {}):
                context = SparkContext(conf=conf)
        except Exception as error:
            cause = getattr(error, "java_exception", error)
            raise BpeSparkError(f"Spark did not start on {master}: {first_line(cause)}") from None
        self._exit.callback(_stop, context)
        return context


def _stop(context: Any) -> None:
    # pyspark would wait over a second for the server of accumulators, which we never use.
    server, context._accumulatorServer = context._accumulatorServer, None
    if server:
        server.handle_error = lambda *_: None  # It would report that the JVM has hung up.
        if isinstance(server.server_address, str):
            Path(server.server_address).unlink(missing_ok=True)
        threading.Thread(target=server.shutdown, daemon=True).start()
    try:
        context.stop()
    except OSError:  # The JVM has died. A second call clears the Python side alone.
        context.stop()


def first_line(cause: object) -> str:
    return str(cause).strip().partition("\n")[0]


def _running_context(spark: Any) -> "SparkContext | None":
    if "pyspark" not in sys.modules:
        return None
    from pyspark import SparkContext

    if spark is None or isinstance(spark, SparkContext):
        return spark or SparkContext._active_spark_context
    if ".connect." in type(spark).__module__:
        raise BpeSparkError("Spark Connect has no RDDs. Use a classic session, or spark-submit.")
    return spark.sparkContext
