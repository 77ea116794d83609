"""The function that Spark runs first in a task."""

import gc
import sys
from collections.abc import Callable, Iterator
from typing import Any

from bpe_spark.engine.interface import TaskFunction
from bpe_spark.engine.parcel import Parcel
from bpe_spark.engine.spark.failures import MARK
from bpe_spark.version import __version__


def entry(parcel: Callable[[], Parcel]) -> TaskFunction:
    """Runs the function in the parcel, on an executor."""

    def run(number: int, given: Any) -> Iterator[Any]:
        import bpe_spark

        # This function travels whole, with the driver's constants. All others go by their names.
        if bpe_spark.__version__ != __version__:
            raise RuntimeError(
                f"the driver has bpe-spark {__version__} and an executor has "
                f"{bpe_spark.__version__}. Install the same one on both"
            )
        if "bpe_spark.engine.task" not in sys.modules:
            from bpe_spark.garbage import collector_paused

            with collector_paused():
                import bpe_spark.engine.task
            gc.freeze()  # Spark collects after every task, and would scan each module again.
        from bpe_spark.engine.parcel import opened
        from bpe_spark.engine.spark.failures import errors_as_text

        with errors_as_text(MARK):
            yield from opened(*parcel())(number, given)

    return run
