"""A folder of token shards: its plan, the parts that are done, and its manifest.

The work is planned as numbered parts. An attempt at a part writes files with names of their own,
and then a record of them. Whichever attempt's record stands, it names one whole copy of the part.
When every part has one, the driver gives the files their final names and writes the manifest.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from typing import NamedTuple

from bpe_spark.commands.encode.writers import TokenShard
from bpe_spark.corpus.documents import Tally
from bpe_spark.storage.ledger import Stamp
from bpe_spark.storage.output import ResultKind
from bpe_spark.storage.records import Json, RecordFormat, fingerprint
from bpe_spark.storage.workspace import Workspace, map_requests

# Spark, pandas and pyarrow pass over names that start with an underscore or a dot.
MANIFEST = RecordFormat("_manifest.json", "bpe-spark token shards", 1)
PLAN = RecordFormat("plan.json", "bpe-spark shard plan", 1)
WORK_FOLDER = "_work"
TOKENIZER_FILE = "_tokenizer/tokenizer.json"
DATASETS_FILE = ".huggingface.yaml"
TRAIN, VALIDATION = SIDES = "train", "validation"
_ANY_SHARD = re.compile(r"[^._].*\.(parquet|bin|idx|ds|ds\.index|ds\.metadata)")


def _recorded_files(manifest: Json) -> dict[str, Stamp]:
    sizes = {name: size for shard in manifest["shards"] for name, size in shard["files"].items()}
    return sizes | manifest.get("files", {})


SHARDS = ResultKind("set of shards", MANIFEST, _recorded_files, is_part=_ANY_SHARD.fullmatch)


class Part(NamedTuple):
    """What one part of the plan gave."""

    shards: list[TokenShard]
    tally: Tally
    special_texts: int = 0
    """How often a special token's text was encoded as ordinary text."""
    unknown_tokens: int = 0

    @property
    def sizes(self) -> dict[str, int]:
        return {name: size for shard in self.shards for name, size in shard.sizes.items()}

    def on_side(self, side: str) -> "Part":
        return self._replace(shards=[shard for shard in self.shards if shard.side == side])


class PartRecords(NamedTuple):
    """The records of the parts of one pass over the data, which `key` identifies."""

    workspace: Workspace
    key: str

    def record(self, number: int) -> RecordFormat:
        return RecordFormat(f"done-{fingerprint([self.key, number])}.json", "bpe-spark part", 1)

    def commit(self, number: int, part: Part) -> None:
        content = {
            "shards": [each._asdict() for each in part.shards],
            "read": asdict(part.tally),
            "found": [part.special_texts, part.unknown_tokens],
        }
        self.record(number).write(self.workspace.storage, self.workspace.folder, content)

    def load(self, number: int) -> Part | None:
        """The part, if it is done and its files are as they were written."""
        storage = self.workspace.storage
        if not (stored := self.record(number).read_if_intact(storage, self.workspace.folder)):
            return None
        shards = [TokenShard(**each) for each in stored["shards"]]
        part = Part(shards, Tally(**stored["read"]), *stored.get("found", ()))
        parent = self.workspace.parent
        whole = all(storage.size(f"{parent}/{name}") == size for name, size in part.sizes.items())
        return part if whole else None

    def done(self, numbers: Iterable[int]) -> dict[int, Part]:
        """Those of the parts that are done."""
        listing = self.workspace.storage.listing(self.workspace.folder)
        recorded = [number for number in numbers if self.record(number).file in listing]
        parts = map_requests(self.workspace.folder, self.load, recorded)
        return {number: part for number, part in zip(recorded, parts, strict=True) if part}


def intact_parts(manifest: Json, present: Mapping[str, int]) -> dict[int, Part]:
    """The parts of a finished run whose shards are all still there."""
    parts = {number: Part([], Tally()) for number in range(manifest["parts"])}
    for each in manifest["shards"]:
        files = {name.partition(".")[2]: size for name, size in each["files"].items()}
        side = each["name"].rpartition("/")[0]
        shard = TokenShard(each["name"], files, each["documents"], each["tokens"], side)
        parts[each["part"]].shards.append(shard)
    return {
        number: part
        for number, part in parts.items()
        if all(present.get(name) == size for name, size in part.sizes.items())
    }
