"""A folder of word counts: Parquet that any tool reads, and a record of how it was made."""

import re
from collections.abc import Sequence
from dataclasses import asdict
from typing import NamedTuple

from bpe_spark.settings.text import TextOptions
from bpe_spark.storage.checkpoints import listed, located
from bpe_spark.storage.files import Storage
from bpe_spark.storage.records import Json, RecordFormat
from bpe_spark.storage.shards import Shard
from bpe_spark.text.splitter import SplitSettings

# Spark, pandas and pyarrow pass over names that start with an underscore.
RECORD = RecordFormat("_counts.json", "bpe-spark word counts", 1)
WORK_FOLDER = "_work"
_PART = re.compile(r"words-\d{5,}\.parquet")


class StoredCounts(NamedTuple):
    folder: str
    shards: list[Shard]
    scale: int
    """The stored count of a word that occurs once. It is over 1 only with fractional weights."""
    text: TextOptions
    split: SplitSettings
    record: Json


def read_counts(storage: Storage, folder: str) -> StoredCounts | None:
    """None if `folder` is not one that `write_counts` finished."""
    record = RECORD.read(storage, folder)
    if not record or not record["finished"]:
        return None
    shards = located([Shard(**shard) for shard in record["files"]], folder)
    split: Json = {k: tuple(v) if isinstance(v, list) else v for k, v in record["split"].items()}
    text = TextOptions(**record["text"])
    return StoredCounts(folder, shards, record["scale"], text, SplitSettings(**split), record)


def write_counts(
    storage: Storage,
    folder: str,
    shards: Sequence[Shard],
    text: TextOptions,
    split: SplitSettings,
    facts: Json,
) -> None:
    """Put `shards` in `folder`, in place of any earlier counts."""
    RECORD.write(storage, folder, {"finished": False, "key": facts["key"]})
    for name in filter(_PART.fullmatch, storage.listing(folder)):
        storage.delete(f"{folder}/{name}")
    placed = []
    for index, shard in enumerate(shards):
        placed.append(shard._replace(location=f"{folder}/words-{index:05d}.parquet"))
        storage.copy(shard.location, placed[-1].location)
    settings = {"text": asdict(text), "split": asdict(split)}
    RECORD.write(storage, folder, {"finished": True, **facts, **settings, "files": listed(placed)})
