"""Which of Spark's two kinds of session the caller has, or asks for."""

import warnings
from contextlib import suppress
from typing import Any

from bpe_spark.engine.interface import Engine
from bpe_spark.errors import BpeSparkError


def spark_engine(
    spark: Any, master: str | None, submitted: bool, remote: str | None
) -> Engine | None:
    """None if the caller has only imported pyspark."""
    # It is about conversions that we do not use: our batches are Arrow's from end to end.
    warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas", FutureWarning)
    try:
        from pyspark.errors import PySparkException
        from pyspark.sql import SparkSession
    except ModuleNotFoundError as error:
        raise BpeSparkError(f"--master needs Spark, and {error.name} is not installed.") from None

    if spark is None:
        with suppress(PySparkException):
            spark = SparkSession.active()
    if spark is None:
        master = master or remote
    if spark is None and not master and not submitted:
        return None
    if is_connect(spark) or (spark is None and (master or "").startswith("sc://")):
        from bpe_spark.engine.spark.connect import Connect

        return Connect(spark, master)
    from bpe_spark.engine.spark.classic import Classic

    return Classic(getattr(spark, "sparkContext", spark), master, submitted)


def is_connect(spark: Any) -> bool:
    """Told by name, as the class cannot be imported without gRPC."""
    return any(".connect." in kind.__module__ for kind in type(spark).__mro__)
