"""Choose where tasks run."""

from typing import Any

from bpe_spark.engine.spark.session import Session

Engine = Session


def open_engine(spark: Any = None, master: str | None = None) -> Engine:
    return Session(spark, master)
