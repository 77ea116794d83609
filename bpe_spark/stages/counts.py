"""A folder of word counts: Parquet that any tool reads, and a record of how it was made."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import NamedTuple

from bpe_spark.settings.text import TextOptions
from bpe_spark.storage.checkpoints import located
from bpe_spark.storage.files import Storage
from bpe_spark.storage.output import ResultKind
from bpe_spark.storage.records import Json, RecordFormat
from bpe_spark.storage.shards import Shard
from bpe_spark.text.splitter import SplitSettings

# Spark, pandas and pyarrow pass over names that start with an underscore.
RECORD = RecordFormat("_counts.json", "bpe-spark word counts", 1)
WORK_FOLDER = "_work"
COUNTS = ResultKind(
    "table of counts",
    RECORD,
    lambda record: {file["location"]: file["nbytes"] for file in record.get("files", [])},
    is_part=lambda name: not name.startswith((".", "_")),
)


class StoredCounts(NamedTuple):
    folder: str
    shards: list[Shard]
    scale: int
    """The stored count of a word that occurs once. It is over 1 only with fractional weights."""
    text: TextOptions
    split: SplitSettings
    record: Json


def read_counts(storage: Storage, folder: str) -> StoredCounts | None:
    """None if `folder` is not one that `count` finished."""
    record = RECORD.read(storage, folder)
    if not record or not record["finished"]:
        return None
    shards = located([Shard(**shard) for shard in record["files"]], folder)
    split: Json = {k: tuple(v) if isinstance(v, list) else v for k, v in record["split"].items()}
    text = TextOptions(**record["text"])
    return StoredCounts(folder, shards, record["scale"], text, SplitSettings(**split), record)


def counts_record(shards: Mapping[str, Shard], text: TextOptions, split: SplitSettings) -> Json:
    """What `read_counts` needs, for shards by their names in the folder."""
    files = [shard._replace(location=name).as_record() for name, shard in shards.items()]
    return {"finished": True, "text": asdict(text), "split": asdict(split), "files": files}
