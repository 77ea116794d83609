"""Tasks on a SparkContext, as RDDs: a session's first DataFrame job would take 5 s more."""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property
from typing import Any

from py4j.protocol import Py4JError, Py4JJavaError
from pyspark import SparkContext
from pyspark.errors import PySparkException

from bpe_spark.engine.failures import KILLED, failed
from bpe_spark.engine.interface import Job, TaskFunction
from bpe_spark.engine.parcel import packed
from bpe_spark.engine.spark import start
from bpe_spark.engine.spark.blocks import Joined, Sliced
from bpe_spark.engine.spark.cores import cores_in_settings, is_dynamic, is_settled
from bpe_spark.engine.spark.entry import entry
from bpe_spark.engine.spark.failures import explained
from bpe_spark.engine.spark.shared import SparkEngine
from bpe_spark.errors import BpeSparkError
from bpe_spark.progress import Progress
from bpe_spark.storage.files import Storage
from bpe_spark.storage.stores import settings_prefixes

_PATIENCE = 30.0  # Seconds without an executor, before the user is told.
_SETTLED = 1.0  # Seconds without a new one, after which no more are expected.
_DESCRIPTION = "spark.job.description"


class Classic(SparkEngine):
    """On the caller's context, or else on one that is started at its first use."""

    def __init__(self, context: Any, master: str | None, submitted: bool) -> None:
        self._given, self._wanted_master, self._exit = context, master, ExitStack()
        self._after_job, self._has_waited = ExitStack(), False
        self._submitted = submitted
        if context is not None:
            theirs = self._settings
        else:
            theirs = start.submitted_settings() if submitted else {}
        if master and theirs.get("spark.master", master) != master:
            raise BpeSparkError(
                f"--master is {master}, but Spark's master is already {theirs['spark.master']}. "
                "Set it in one place: with spark-submit, before the script's name."
            )
        # YARN fails a driver in the cluster that has not started a context within 100 s.
        if theirs.get("spark.submit.deployMode") == "cluster":
            self.master = self._context.master

    def storage(self, *locations: Any) -> Storage:
        """From `spark.hadoop.*`, `core-site.xml`, and what the caller has set since.

        PySpark has no public way to the last two. So this is our one use of a private name: the
        one through which Spark's users set their keys.
        """
        settings: dict[str, str] = {}
        for prefix in settings_prefixes(*locations):
            entries = self._context._jsc.hadoopConfiguration().getPropsWithPrefix(prefix)
            settings |= {prefix + name: value.strip() for name, value in entries.items()}
        return Storage(settings)

    def cores(self, nbytes: int, memory: int, progress: Progress) -> int:
        if not (self._has_waited or is_settled(self._settings) or is_dynamic(self._settings)):
            self._await_executors(progress)
        return cores_in_settings(self._settings, nbytes, self._context.defaultParallelism)

    @contextmanager
    def running(self, job: Job) -> Iterator[None]:
        context, settings = self._context, self._settings
        try:
            with self._after_job:
                before = context.getLocalProperty(_DESCRIPTION)
                self._after_job.callback(context.setLocalProperty, _DESCRIPTION, before)
                context.setJobDescription(job.name)
                yield
        except (Py4JJavaError, PySparkException) as error:
            raise explained(job.name, error, settings) from None
        except (Py4JError, ConnectionError):
            raise failed(job.name, f"Spark's JVM has stopped. {KILLED}") from None

    def map(self, function: TaskFunction, items: Sequence[Any]) -> list[Any]:
        return self._mapped(function, items).collect()

    def shuffle(
        self, deal: TaskFunction, items: Sequence[Any], buckets: int, gather: TaskFunction
    ) -> list[Any]:
        moved = self._mapped(Sliced(deal), items).partitionBy(buckets, int).values()
        return moved.mapPartitionsWithIndex(self._shipped(Joined(gather))).collect()

    def _mapped(self, function: TaskFunction, items: Sequence[Any]) -> Any:
        run, rdd = self._shipped(function), self._context.parallelize(items, len(items))
        return rdd.mapPartitionsWithIndex(lambda number, own: run(number, *own))

    def _shipped(self, function: TaskFunction) -> TaskFunction:
        broadcast = self._context.broadcast(packed(function))
        self._after_job.callback(broadcast.destroy)
        return entry(lambda: broadcast.value)

    def _await_executors(self, progress: Progress) -> None:
        """A standalone master hands out executors only after the context has started."""
        context, self._has_waited = self._context, True
        warning = (
            f"still waiting for an executor from {context.master}. Check that its workers "
            "have the cores and memory that were asked for, and can reach this machine."
        )
        timer = threading.Timer(_PATIENCE, progress.warn, [warning])
        with self.running(Job("waiting for executors", 0, 0)):
            timer.start()
            try:
                context.parallelize([], 1).collect()
            finally:
                timer.cancel()
            seen = 0
            while time.time() - context.startTime / 1000 < _PATIENCE:
                if seen == (seen := context.defaultParallelism):
                    break
                time.sleep(_SETTLED)

    @cached_property
    def _settings(self) -> dict[str, str]:
        return dict(self._context.getConf().getAll())

    @cached_property
    def _context(self) -> SparkContext:
        context = self._given
        if context is None:
            started = time.monotonic()
            context = self._exit.enter_context(start.context(self._wanted_master, self._submitted))
            self.start_seconds = time.monotonic() - started
        self.master = context.master
        return context
