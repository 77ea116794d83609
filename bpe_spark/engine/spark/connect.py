"""Tasks on Spark Connect, which has DataFrames only: no RDDs, broadcasts or SparkContext."""

import pickle
import re
import tempfile
import time
import uuid
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property, partial
from importlib import resources
from importlib.resources.abc import Traversable
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyspark.errors import PySparkException

from bpe_spark.engine.interface import Job, TaskFunction
from bpe_spark.engine.spark.blocks import Joined, Sliced
from bpe_spark.engine.spark.cores import cores_in_settings
from bpe_spark.engine.spark.failures import explained, first_line
from bpe_spark.engine.spark.frames import Batches, map_batches, map_partitions
from bpe_spark.engine.spark.shared import SparkEngine
from bpe_spark.errors import BpeSparkError
from bpe_spark.progress import Progress
from bpe_spark.storage.files import Storage
from bpe_spark.storage.stores import settings_prefixes

_BATCH_RECORDS = 256
# Where a hash chooses a bucket's partition, spare partitions make it rare that two share one.
_PARTITIONS_PER_BUCKET = 4


class Connect(SparkEngine):
    """On the caller's session, or else on one that is opened at its first use."""

    def __init__(self, spark: Any, url: str | None) -> None:
        if spark is not None and url:
            raise BpeSparkError("there is a Spark Connect session already, so leave --master out.")
        self._given, self._url, self._exit = spark, url or "", ExitStack()
        # What follows the address may hold a token.
        self.master = self._url.partition(";")[0].rstrip("/") or "Spark Connect"

    def storage(self, *locations: Any) -> Storage:
        """The server shows no keys to a client, so each machine finds its own."""
        prefixes = tuple(settings_prefixes(*locations))
        # A session's own `fs.*` come last, and so override the server's `spark.hadoop.fs.*`.
        entries = sorted(self._settings.items() if prefixes else (), reverse=True)
        hadoop = {name.removeprefix("spark.hadoop."): value for name, value in entries}
        return Storage({name: hadoop[name] for name in hadoop if name.startswith(prefixes)})

    def cores(self, nbytes: int, memory: int, progress: Progress) -> int:
        return cores_in_settings(self._settings, nbytes, self._parallelism)

    @contextmanager
    def running(self, job: Job) -> Iterator[None]:
        spark, tag = self._spark, f"bpe-spark {job.name} {uuid.uuid4().hex[:8]}".replace(",", "")
        spark.addTag(tag)
        try:
            yield
        except PySparkException as error:
            raise explained(job.name, error, self._settings) from None
        except KeyboardInterrupt:
            spark.interruptTag(tag)
            raise
        finally:
            spark.removeTag(tag)

    def map(self, function: TaskFunction, items: Sequence[Any]) -> list[Any]:
        results = map_partitions(self._tasks(len(items)), _on_items(function, items))
        return [result for _, result in sorted(results, key=itemgetter(0))]

    def shuffle(
        self, deal: TaskFunction, items: Sequence[Any], buckets: int, gather: TaskFunction
    ) -> list[Any]:
        records = partial(_as_batches, _on_items(Sliced(deal), items))
        dealt = map_batches(self._tasks(len(items)), records, "bucket int, record binary")
        if self._partitions_by_id:
            moved = dealt.repartitionById(buckets, "bucket")
        else:
            moved = dealt.repartition(buckets * _PARTITIONS_PER_BUCKET, "bucket")
            moved = moved.sortWithinPartitions("bucket")
        results = (each for _, each in map_partitions(moved, partial(_by_bucket, Joined(gather))))
        return [result for _, result in sorted(results, key=itemgetter(0))]

    def _tasks(self, count: int) -> Any:
        return self._spark.range(count, numPartitions=count)

    @cached_property
    def _partitions_by_id(self) -> bool:
        server = tuple(int(part) for part in self._spark.version.split(".")[:2])
        return server >= (4, 1) and hasattr(type(self._tasks(1)), "repartitionById")

    @cached_property
    def _parallelism(self) -> int:
        """A range that is given no number of partitions gets Spark's default one."""
        # In SQL: `pyspark.sql.functions` needs a JVM unless the whole process is on Connect.
        partitions = self._spark.range(1 << 16).selectExpr("spark_partition_id()")
        with self.running(Job("counting cores", 0, 0)):
            return partitions.distinct().count()

    @cached_property
    def _settings(self) -> dict[str, str]:
        """Those that the server shows."""
        spark = self._spark
        with suppress(PySparkException):  # A platform may refuse to list them.
            return dict(getattr(spark.conf, "getAll", {}))  # Spark 3.5 has no such list.
        return {}

    @cached_property
    def _spark(self) -> Any:
        if self._given is not None:
            return self._given
        started = time.monotonic()
        spark = _new_session(self._url, self.master)
        self._exit.callback(spark.stop)
        with tempfile.TemporaryDirectory() as folder:
            spark.addArtifacts(str(_zipped_package(Path(folder))), pyfile=True)
        self.start_seconds = time.monotonic() - started
        return spark


def _new_session(url: str, name: str | None) -> Any:
    try:
        # The general builder would switch this whole process over to Connect for good.
        from pyspark.sql.connect.session import SparkSession
    except ImportError as error:
        raise BpeSparkError(
            f"Spark Connect lacks a library: {first_line(error).rstrip('.')}. "
            "Install bpe-spark with its `connect` extra."
        ) from None
    with ExitStack() as on_failure:
        try:
            spark = SparkSession.builder.remote(url).create()
            on_failure.callback(spark.stop)
            # The client would go on trying a wrong address for ten minutes, in silence.
            retries = spark.client.get_retry_policies()
            spark.client.set_retry_policies([])
            spark.conf.get("spark.master", None)
        except PySparkException as error:
            details = re.search(r'details = "(.*)"', str(error))
            cause = (details[1] if details else first_line(error)).rstrip(".")
            raise BpeSparkError(f"cannot use {name}: {cause}. Check --master.") from None
        on_failure.pop_all()
    spark.client.set_retry_policies(retries)
    return spark


def _zipped_package(folder: Path) -> Path:
    def add(entry: Traversable, name: str) -> None:
        if entry.is_file():
            archive.writestr(name, entry.read_bytes())
        elif entry.name != "__pycache__":
            for each in entry.iterdir():
                add(each, f"{name}/{each.name}")

    with zipfile.ZipFile(folder / "bpe_spark.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        add(resources.files("bpe_spark"), "bpe_spark")
    return folder / "bpe_spark.zip"


def _on_items(function: TaskFunction, items: Sequence[Any]) -> TaskFunction:
    """`function` for the rows of a range. Each task gets all the items, and unpickles its own."""
    return partial(_on_own_items, function, [pickle.dumps(item) for item in items])


def _on_own_items(
    function: TaskFunction, items: Sequence[bytes], partition: int, batches: Batches
) -> Iterator[Any]:
    for number in (number for batch in batches for number in batch.column(0).to_pylist()):
        yield from function(number, pickle.loads(items[number]))


def _as_batches(function: TaskFunction, partition: int, batches: Batches) -> Batches:
    rows = enumerate(function(partition, batches))
    for _, group in groupby(rows, lambda row: row[0] // _BATCH_RECORDS):
        buckets, records = zip(*(row for _, row in group), strict=True)
        yield pa.record_batch({"bucket": pa.array(buckets, pa.int32()), "record": records})


def _by_bucket(gather: TaskFunction, partition: int, batches: Batches) -> Iterator[tuple[int, Any]]:
    rows = (row for batch in batches for row in zip(*batch.columns, strict=True))
    for bucket, own in groupby(rows, lambda row: row[0].as_py()):
        for result in gather(bucket, (record.as_py() for _, record in own)):
            yield bucket, result
