"""The GPU that Spark has given to the running task."""

import os
import sys

from bpe_spark.errors import BpeSparkError

_uuid_in_use: str | None = None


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
    address = task.resources()["gpu"].addresses[0]
    return int(address) if address.isdecimal() else _make_only_gpu(address)


def _make_only_gpu(uuid: str) -> int:
    """CUDA takes a UUID, such as a MIG instance's, only from a variable that it reads once."""
    global _uuid_in_use
    if _uuid_in_use not in (None, uuid):
        raise BpeSparkError(
            f"Spark gave the GPU {uuid} to a Python worker that has started CUDA on "
            f"{_uuid_in_use}. Give each executor one GPU, or set spark.python.worker.reuse=false."
        )
    _uuid_in_use = os.environ["CUDA_VISIBLE_DEVICES"] = uuid
    return 0
