"""Telling what bpe-spark itself wrote from the corpus around it.

Only files are passed over, never a whole folder, so that text beside a result is still read.
"""

import re
from collections.abc import Iterator, Set

from bpe_spark.corpus.opening import open_file
from bpe_spark.corpus.paths import json_object
from bpe_spark.storage.files import Storage
from bpe_spark.storage.ledger import LEDGER, written_files

_RECORD_START = re.compile(rb'\{\s*"format": "bpe-spark ')
_RECORD_START_BYTES = 64
# What goes with each record in a folder that has no ledger. `run.json` lists its own files.
_RECORDS = {
    "run.json": None,
    "evaluation.json": r"report\.html",
    "_counts.json": r"words-\d{5,}\.parquet",
    "_manifest.json": r"part-\d{5,}\.(parquet|bin|idx|ds|ds\.index|ds\.metadata)",
}
_WORK_FOLDERS = ("/checkpoints", "/_work", "/_evaluating")
_WORK_MARKERS = {"bpe-spark.lock", "bpe-spark.owner", "bpe-spark.json"}
_SCRATCH = re.compile(r"bpe-spark\..+|[a-z]+-[0-9a-f]{32}\b.*")


def scratch_in(folder: str, names: Set[str]) -> set[str]:
    """Those of a folder's `names` that are checkpoints or scratch of a run."""
    if folder.endswith(_WORK_FOLDERS) or names & _WORK_MARKERS:
        plan = names & {"plan.json"} if folder.endswith("/_work") else ()
        return {*filter(_SCRATCH.fullmatch, names), *plan}
    return set()


def results_in(folder: str, names: Set[str], storage: Storage) -> Iterator[str]:
    """The locations of the results that the records among a folder's `names` tell of."""
    has_ledger = LEDGER.file in names
    if has_ledger:
        yield from (f"{folder}/{path}" for path in written_files(storage, folder))
    for record in names & _RECORDS.keys():
        with open_file(f"{folder}/{record}", storage) as file:
            if not _RECORD_START.match(start := file.read(_RECORD_START_BYTES)):
                continue
            if has_ledger:
                written = []
            elif pattern := _RECORDS[record]:
                written = [name for name in names if re.fullmatch(pattern, name)]
            else:
                written = list((json_object(start + file.read()) or {}).get("files", ()))
        yield from (f"{folder}/{path}" for path in (record, *written))
