"""How many tasks Spark can run at once. On a cluster, its own answer counts only who is there."""

from collections.abc import Mapping

_DYNAMIC_TASK_BYTES = 128 << 20


def is_local(master: str) -> bool:
    return master.partition("[")[0] == "local"


def is_dynamic(settings: Mapping[str, str]) -> bool:
    return settings.get("spark.dynamicAllocation.enabled", "false").lower() == "true"


def is_settled(settings: Mapping[str, str]) -> bool:
    """Whether Spark's default parallelism does not depend on which executors have come."""
    return is_local(settings.get("spark.master", "")) or "spark.default.parallelism" in settings


def cores_in_settings(settings: Mapping[str, str], nbytes: int, parallelism: int) -> int:
    """The cores to plan `nbytes` of work for: the `parallelism` that Spark has, or will ask for."""
    if is_settled(settings):
        return parallelism
    each = int(settings.get("spark.executor.cores", "1"))
    # A serverless platform shows no settings, and adds executors as dynamic allocation does.
    if is_dynamic(settings) or "spark.master" not in settings:
        # Executors are added only while tasks wait, so few tasks would keep the cluster small.
        most = int(settings.get("spark.dynamicAllocation.maxExecutors", 2**31)) * each
        coming = min(most, nbytes // _DYNAMIC_TASK_BYTES)
    else:
        instances = int(settings.get("spark.executor.instances", "0"))
        coming = int(settings.get("spark.cores.max", instances * each))
    return max(1, max(coming, parallelism) // int(settings.get("spark.task.cpus", "1")))
