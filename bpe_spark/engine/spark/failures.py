"""The one line that matters, out of the stack traces of a failed Spark job."""

import json
import re

from bpe_spark.engine.spark.session import first_line
from bpe_spark.errors import BpeSparkError, DamagedFileError

_MARK = "bpe-spark says: "
_RESUME = "run the same command to resume"
_KILLED = "If the system killed it for memory, lower --memory or give the machine more"
_KNOWN = {
    "No space left on device|Disk quota exceeded": (
        "a disk is full. Make room in Spark's local folders (spark.local.dir)"
    ),
    "Python worker exited unexpectedly|Connection reset|Broken pipe": (
        f"a Python worker died. {_KILLED}"
    ),
    "ExecutorLostFailure|Master removed our application": f"executors were lost. {_KILLED}",
    r"\bMemoryError|Unable to allocate": "a Python worker ran out of memory. Lower --memory",
    "java.lang.OutOfMemoryError": "Spark's JVM ran out of memory. Give it more",
}


def told(error: BpeSparkError) -> Exception:
    """What a task raises, so that `explained` gives `error` back on the driver."""
    return RuntimeError(_MARK + json.dumps([type(error).__name__, str(error)]))


def explained(name: str, error: Exception) -> BpeSparkError:
    from py4j.protocol import Py4JError, Py4JJavaError

    if isinstance(error, ConnectionError | Py4JError) and not isinstance(error, Py4JJavaError):
        return BpeSparkError(f"{name} failed: Spark's JVM has stopped. {_KILLED}, then {_RESUME}.")
    text = str(error)
    if ours := re.search(_MARK + r'(\[".*"\])', text):
        kind, message = json.loads(ours[1])
        return (DamagedFileError if kind == DamagedFileError.__name__ else BpeSparkError)(message)
    if missing := re.search(r"ModuleNotFoundError: No module named '([\w.]+)'", text):
        return BpeSparkError(
            f"the executors cannot import {missing[1]}. Install bpe-spark on them, or ship it with "
            "spark-submit's --py-files or --archives."
        )
    head = text.partition("\n\tat ")[0]
    python = re.findall(r"^(?:\w+\.)*\w*(?:Error|Invalid|Exception): .*", head, re.MULTILINE)
    cause = python[-1] if python else first_line(getattr(error, "java_exception", None) or text)
    for sign, meaning in _KNOWN.items():
        if re.search(sign, cause):
            return BpeSparkError(f"{name} failed: {meaning}, then {_RESUME}.")
    return BpeSparkError(f"{name} failed: {cause.rstrip('.')}. {_RESUME.capitalize()}.")
