"""How many tasks Spark can run at once. On a cluster, its own answer counts only who is there."""

import time
from typing import Any

from bpe_spark.progress import Progress

_PATIENCE = 30.0  # Seconds without an executor, before the user is told.
_SETTLED = 1.0  # Seconds without a new one, after which no more are expected.
_DYNAMIC_TASK_BYTES = 128 << 20
_awaited: set[str] = set()


def cores_for(context: Any, nbytes: int, progress: Progress) -> int:
    """The cores to plan `nbytes` of work for: those that Spark has, or will ask for."""
    conf = context.getConf()
    if context.master.partition("[")[0] == "local" or conf.contains("spark.default.parallelism"):
        return context.defaultParallelism
    each = int(conf.get("spark.executor.cores", "1"))
    if conf.get("spark.dynamicAllocation.enabled", "false").lower() == "true":
        # Executors are added only while tasks wait, so few tasks would keep the cluster small.
        most = int(conf.get("spark.dynamicAllocation.maxExecutors", str(2**31))) * each
        coming = min(most, nbytes // _DYNAMIC_TASK_BYTES)
    else:
        _await_executors(context, progress)
        instances = int(conf.get("spark.executor.instances", "0"))
        coming = int(conf.get("spark.cores.max", str(instances * each)))
    return max(1, max(coming, context.defaultParallelism) // int(conf.get("spark.task.cpus", "1")))


def _await_executors(context: Any, progress: Progress) -> None:
    """A standalone master hands out executors only after the context has started."""
    if context.applicationId in _awaited:
        return
    scala, seen, warned = context._jsc.sc(), 0, False
    changed = time.monotonic()
    while not scala.isStopped() and not (seen and time.monotonic() - changed > _SETTLED):
        if (count := scala.getExecutorIds().size()) != seen:
            seen, changed = count, time.monotonic()
        if not seen and not warned and time.monotonic() - changed > _PATIENCE:
            warned = True
            progress.warn(
                f"still waiting for an executor from {context.master}. Check that its workers "
                "have the cores and memory that were asked for, and can reach this machine."
            )
        time.sleep(0.1)
    _awaited.add(context.applicationId)
