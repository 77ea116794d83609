"""Move blocks between tasks through Spark's shuffle, holding one at a time."""

from collections.abc import Iterable, Iterator
from typing import Any


def addressed(blocks: Iterable[tuple[int, Any]]) -> Iterator[bytes]:
    """What a task yields to `exchanged`, for pairs of a partition's number and a block."""
    from pyspark.serializers import CPickleSerializer, pack_long

    for partition, block in blocks:
        yield pack_long(partition)
        yield CPickleSerializer().dumps([block])


def exchanged(dealt: Any, partitions: int) -> Any:
    """An RDD of the blocks, each in the partition that it was `addressed` to.

    RDD.partitionBy would first gather hundreds of megabytes in each worker. These are the calls
    that it ends with, and they take alternate numbers and blocks as they are.
    """
    from pyspark.serializers import BatchedSerializer, CPickleSerializer

    context, jvm = dealt.context, dealt.context._jvm
    dealt._bypass_serializer = True
    partitioner = jvm.PythonPartitioner(partitions, id(dealt))
    moved = jvm.PairwiseRDD(dealt._jrdd.rdd()).asJavaPairRDD().partitionBy(partitioner)
    return type(context.emptyRDD())(
        jvm.PythonRDD.valueOfPair(moved), context, BatchedSerializer(CPickleSerializer())
    )
