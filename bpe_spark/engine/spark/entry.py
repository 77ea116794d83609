"""The function that Spark runs first in a task, and the way back for a task's error."""

import base64
import pickle
import re
import uuid
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from bpe_spark.engine.failures import CarriedError
from bpe_spark.engine.interface import TaskFunction
from bpe_spark.engine.parcel import Parcel, opened
from bpe_spark.errors import BpeSparkError
from bpe_spark.version import __version__

# Spark hands back only an error's text, which may quote a document. None can hold this mark.
_MARK = uuid.uuid4().hex


def entry(parcel: Callable[[], Parcel]) -> TaskFunction:
    """Runs the function in the parcel, on an executor."""
    version, mark = __version__, _MARK

    def run(number: int, given: Any) -> Iterable[Any]:
        # This function travels whole, and names nothing of ours until the versions are compared.
        import bpe_spark

        if bpe_spark.__version__ != version:
            raise RuntimeError(
                f"the driver has bpe-spark {version} and an executor has "
                f"{bpe_spark.__version__}. Install the same one on both"
            )
        from bpe_spark.engine.spark.entry import run_parcel

        return run_parcel(parcel(), mark, number, given)

    return run


def run_parcel(parcel: Parcel, mark: str, number: int, given: Any) -> Iterator[Any]:
    try:
        yield from opened(*parcel)(number, given)
    except CarriedError as carried:
        encoded = base64.b64encode(pickle.dumps(carried)).decode()
        raise RuntimeError(f"{carried.original()} [{mark} {encoded}]") from None


def carried_in(text: str) -> BpeSparkError | None:
    """The error that a task raised, out of the text of Spark's."""
    found = re.search(rf"\[{_MARK} ([\w+/=]+)\]", text)
    return pickle.loads(base64.b64decode(found[1])).original() if found else None
