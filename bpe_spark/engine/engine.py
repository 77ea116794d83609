"""Choose where tasks run: on Spark if the caller has or names one, or else on this machine."""

import os
import sys
from typing import Any

from bpe_spark.engine.interface import Engine

__all__ = ["Engine", "open_engine"]


def open_engine(spark: Any = None, master: str | None = None) -> Engine:
    """`spark` is a session, classic or Connect, or a SparkContext."""
    submitted = "PYSPARK_GATEWAY_PORT" in os.environ  # By spark-submit, or the pyspark shell.
    remote = os.environ.get("SPARK_REMOTE")  # Which is what `spark-submit --remote` sets.
    if spark is not None or master or submitted or remote or "pyspark" in sys.modules:
        from bpe_spark.engine.spark.choice import spark_engine

        if engine := spark_engine(spark, master, submitted, remote):
            return engine
    from bpe_spark.engine.pool.pool import Pool

    return Pool()
