"""Run functions over the Arrow batches of a DataFrame, of a classic or a Connect session."""

import pickle
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import pyarrow as pa
from pyspark.sql.types import ArrayType, IntegerType, StructType

from bpe_spark.engine.interface import TaskFunction
from bpe_spark.engine.parcel import packed
from bpe_spark.engine.spark.entry import entry

Batches = Iterator[pa.RecordBatch]
_BATCH_ROWS = "spark.sql.execution.arrow.maxRecordsPerBatch"
_BATCH_CHARACTERS = 16 << 20
_SAMPLE_ROWS = 1000


def _numbered(frame: Any) -> Any:
    """`mapInArrow` cannot take a name that has a dot, or that two columns share."""
    return frame.toDF(*map(str, range(len(frame.columns))))


def map_batches(frame: Any, function: TaskFunction, schema: Any) -> Any:
    """A DataFrame of the batches that `function` yields for each partition's."""
    parcel = packed(function)
    run = entry(lambda: parcel)

    def on_partition(batches: Batches) -> Iterable[pa.RecordBatch]:
        from pyspark import TaskContext

        return run(TaskContext.get().partitionId(), batches)

    return frame.mapInArrow(on_partition, schema)


def map_partitions(frame: Any, function: TaskFunction) -> list[tuple[int, Any]]:
    """All that `function` yields for the batches of each partition, with that one's number."""
    rows = map_batches(frame, partial(_as_rows, function), "result binary").collect()
    return [pickle.loads(row.result) for row in rows]


@contextmanager
def small_batches(frame: Any) -> Iterator[None]:
    """Spark 3.5 cuts batches by their rows alone, and 10,000 long documents overflow its heap."""
    with ExitStack() as restoring:
        if frame.sparkSession.version.startswith("3."):
            conf = frame.sparkSession.conf
            lengths = frame.selectExpr("length(to_json(struct(*))) AS length").limit(_SAMPLE_ROWS)
            longest = max((row.length for row in lengths.collect()), default=1)
            usual, fitting = int(conf.get(_BATCH_ROWS)), max(1, _BATCH_CHARACTERS // longest)
            if not 0 < usual <= fitting:  # 0 means no limit.
                conf.set(_BATCH_ROWS, fitting)
                restoring.callback(conf.set, _BATCH_ROWS, usual)
        yield


def _as_rows(function: TaskFunction, number: int, batches: Batches) -> Batches:
    for result in function(number, batches):
        yield pa.record_batch({"result": [pickle.dumps((number, result))]})


def with_ids_column(frame: Any, name: str, function: Callable[[Batches], Batches]) -> Any:
    """`frame` with a last column of lists of int32, which `function` appends to its batches."""
    names, frame = [*frame.columns, name], _numbered(frame)
    schema = StructType([*frame.schema.fields]).add(name, ArrayType(IntegerType()))
    return map_batches(frame, partial(_unnumbered, function), schema).toDF(*names)


def _unnumbered(function: Callable[[Batches], Batches], number: int, batches: Batches) -> Batches:
    return function(batches)


def column_type(frame: Any, name: str) -> pa.DataType:
    from pyspark.sql.pandas.types import to_arrow_type

    return to_arrow_type(frame.schema[name].dataType)
