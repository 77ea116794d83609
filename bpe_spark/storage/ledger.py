"""The list of the files that we wrote in a folder, with enough to tell if they have changed."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from bpe_spark.storage.files import Storage
from bpe_spark.storage.records import RecordFormat

# Hidden, so that no reader of tables takes it for data.
LEDGER = RecordFormat(".bpe-spark-files.json", "bpe-spark ledger", 1)

Stamp = str | int
"""A file's checksum or, for one that is too large to read again, its size."""


class Entry(NamedTuple):
    """What the ledger says of one kind of result. A folder may hold several kinds."""

    files: Mapping[str, list[Stamp]]
    """By their paths in the folder. While a file is being replaced it has two stamps."""
    finished: bool
    keys: Sequence[str | None] = ()
    """The key of the result's record, or while that is being replaced, both keys."""


def read_entry(storage: Storage, folder: str, kind: str) -> Entry:
    stored = LEDGER.read_if_intact(storage, folder).get("results", {}).get(kind)
    return Entry(**stored) if stored else Entry({}, finished=False)


def write_entry(storage: Storage, folder: str, kind: str, entry: Entry) -> None:
    results = LEDGER.read_if_intact(storage, folder).get("results", {})
    LEDGER.write(storage, folder, {"results": results | {kind: entry._asdict()}})


def written_files(storage: Storage, folder: str) -> set[str]:
    """The paths, from `folder`, of all that the ledger there lists."""
    results = LEDGER.read_if_intact(storage, folder).get("results", {})
    return {name for entry in results.values() for name in entry["files"]}
