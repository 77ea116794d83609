"""Why a task failed, in one line, and how that line gets from a worker to the driver."""

import os
import resource
import traceback
from typing import Any

from bpe_spark.errors import BpeSparkError, one_line
from bpe_spark.progress import amount

RESUME = "run the same command to resume"
KILLED = "If the system killed it for memory, lower --memory or give the machine more"


class CarriedError(Exception):
    """Carries one of our errors through pickle, whatever arguments its constructor takes."""

    @classmethod
    def of(cls, error: BpeSparkError) -> "CarriedError":
        return cls(type(error), error.args, vars(error))

    def original(self) -> BpeSparkError:
        kind, arguments, attributes = self.args
        error: BpeSparkError = kind.__new__(kind)
        error.args = arguments
        vars(error).update(attributes)
        return error


def unexpected(job: str, error: Exception) -> BpeSparkError:
    """For an error that is not ours. Python callers see the task's traceback, as a note."""
    if isinstance(error, MemoryError):
        failure = failed(job, _out_of_memory())
    else:
        cause = f"{type(error).__name__}: {one_line(error)}"
        failure = BpeSparkError(f"{job} failed: {cause}. {RESUME.capitalize()}.")
    failure.add_note("In the task:\n" + "".join(traceback.format_exception(error)).rstrip())
    return failure


def crashed(job: str, signal: Any) -> BpeSparkError:
    return BpeSparkError(
        f"{job} failed: a Python worker crashed ({signal}). That is a fault in bpe-spark or in a "
        "library, not a lack of memory. Please report it, with the command."
    )


def address_limit() -> str | None:
    """Names the limit on this process's address space, if it has one."""
    limit, _ = resource.getrlimit(resource.RLIMIT_AS)
    if limit == resource.RLIM_INFINITY:
        return None
    by_spark = int(os.environ.get("PYSPARK_EXECUTOR_MEMORY_MB", 0)) > 0
    return f"{'spark.executor.pyspark.memory' if by_spark else 'ulimit -v'} ({amount(limit)})"


def over_address_limit(limit: str) -> str:
    return (
        f"a Python worker reached the limit that {limit} sets. It counts addresses, of which "
        "libraries reserve far more than they use. Raise or remove it"
    )


def _out_of_memory() -> str:
    if limit := address_limit():
        return over_address_limit(limit)
    return "a Python worker ran out of memory. Lower --memory"


def failed(job: str, advice: str) -> BpeSparkError:
    return BpeSparkError(f"{job} failed: {advice}, then {RESUME}.")
