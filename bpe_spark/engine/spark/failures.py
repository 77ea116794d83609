"""The one line that matters, out of the stack traces of a failed Spark job."""

import base64
import pickle
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager

from bpe_spark.engine.failures import (
    KILLED,
    RESUME,
    CarriedError,
    crashed,
    failed,
    over_address_limit,
)
from bpe_spark.errors import BpeSparkError

MARK = uuid.uuid4().hex
"""Shows where our error is in the text of Spark's. That may quote a document, but none has this."""
FAULT_HANDLER = "spark.python.worker.faulthandler.enabled"
PYTHON_MEMORY = "spark.executor.pyspark.memory"
_DEAD_WORKER = "Python worker exited unexpectedly|Connection reset|Broken pipe"
_NO_MEMORY = r"\bMemoryError|Unable to allocate|failed to map segment|Cannot allocate memory"
_SHIP_PACKAGE = (
    "Install bpe-spark on them, or ship it with spark-submit's --py-files or --archives, or on "
    "Spark Connect with addArtifacts."
)
_SHIP_LIBRARY = (
    "Install it in the Python that spark.pyspark.python names, or ship an environment with "
    "spark-submit's --archives."
)
_MEANINGS = {
    "No space left on device|Disk quota exceeded": (
        "a disk is full. Make room in Spark's local folders (spark.local.dir)"
    ),
    _DEAD_WORKER: f"a Python worker died. {KILLED}",
    "ExecutorLostFailure|Master removed our application": f"executors were lost. {KILLED}",
    _NO_MEMORY: "a Python worker ran out of memory. Lower --memory",
    r"DirectByteBuffer\.<init>.* not available": (
        "Spark 3.5 cannot hand a DataFrame to Python on Java 21 or newer. Run it on Java 17"
    ),
    "java.lang.OutOfMemoryError": "Spark's JVM ran out of memory. Give it more",
}


@contextmanager
def errors_as_text(mark: str) -> Iterator[None]:
    """Spark hands back only the text of a task's error, so ours is written into that text."""
    try:
        yield
    except CarriedError as carried:
        encoded = base64.b64encode(pickle.dumps(carried)).decode()
        raise RuntimeError(f"{carried.original()} [{mark} {encoded}]") from None


def explained(job: str, error: Exception, settings: dict[str, str]) -> BpeSparkError:
    """`settings` are Spark's, as far as they are known."""
    text = str(error)
    if ours := re.search(rf"\[{MARK} ([\w+/=]+)\]", text):
        return pickle.loads(base64.b64decode(ours[1])).original()
    if missing := re.search(r"ModuleNotFoundError: No module named '([\w.]+)'", text):
        way_out = _SHIP_PACKAGE if missing[1].startswith("bpe_spark") else _SHIP_LIBRARY
        return BpeSparkError(f"the executors cannot import {missing[1]}. {way_out}")
    head = text.partition("\n\tat ")[0]
    python = re.findall(r"^(?:\w+\.)*\w*(?:Error|Invalid|Exception): .*", head, re.MULTILINE)
    cause = python[-1] if python else first_line(getattr(error, "java_exception", None) or text)
    meaning = next((said for sign, said in _MEANINGS.items() if re.search(sign, cause)), None)
    is_dead = re.search(_DEAD_WORKER, cause)
    # Under such a limit, libraries fail to load in many ways, or abort.
    if PYTHON_MEMORY in settings and (is_dead or re.search(f"{_NO_MEMORY}|shared object", head)):
        meaning = over_address_limit(f"{PYTHON_MEMORY} ({settings[PYTHON_MEMORY]})")
    elif signal := re.search(r"Fatal Python error: (.*)", head):
        return crashed(job, signal[1].strip())
    elif is_dead and settings.get(FAULT_HANDLER, "").lower() != "true":
        meaning = (
            f"a Python worker was killed or crashed; {FAULT_HANDLER}=true tells which. {KILLED}"
        )
    if meaning:
        return failed(job, meaning)
    return BpeSparkError(f"{job} failed: {cause.rstrip('.')}. {RESUME.capitalize()}.")


def first_line(cause: object) -> str:
    return str(cause).strip().partition("\n")[0]
