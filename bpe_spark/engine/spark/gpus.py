"""The GPU that Spark has given to the running task."""

import sys

from bpe_spark.errors import BpeSparkError


def assigned_gpu() -> int | None:
    """Its number, or None outside a Spark task. Raises in a task that has none."""
    if "pyspark" not in sys.modules:
        return None
    from pyspark import TaskContext

    if (task := TaskContext.get()) is None:
        return None
    if "gpu" not in task.resources():
        raise BpeSparkError(
            "--device cuda needs Spark to give each task a GPU, which a local master never does. "
            "Set spark.task.resource.gpu.amount, as conf/gpu.properties does, or on one machine "
            "give files and run with no Spark."
        )
    return int(task.resources()["gpu"].addresses[0])
