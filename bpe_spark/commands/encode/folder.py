"""A folder of token shards: its plan, the parts that are done, and its manifest.

The work is planned as numbered parts. An attempt at a part writes files with names of their own,
and then a record of them. Whichever attempt's record stands, it names one whole copy of the part.
When every part has one, the driver gives the files their final names and writes the manifest.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from typing import NamedTuple

from bpe_spark.commands.encode.writers import TokenShard
from bpe_spark.corpus.documents import Tally
from bpe_spark.storage.records import Json, RecordFormat, fingerprint
from bpe_spark.storage.workspace import Workspace

# Spark, pandas and pyarrow pass over names that start with an underscore.
MANIFEST = RecordFormat("_manifest.json", "bpe-spark token shards", 1)
PLAN = RecordFormat("plan.json", "bpe-spark shard plan", 1)
WORK_FOLDER = "_work"
_EXTENSIONS = r"\.(parquet|bin|idx|ds|ds\.index|ds\.metadata)"
ANY_SHARD = re.compile(rf"[^._].*{_EXTENSIONS}")
OUR_SHARD = re.compile(rf"part-\d{{5,}}{_EXTENSIONS}")


class Part(NamedTuple):
    """What one part of the plan gave."""

    shards: list[TokenShard]
    tally: Tally

    @property
    def sizes(self) -> dict[str, int]:
        return {name: size for shard in self.shards for name, size in shard.sizes.items()}


class PartRecords(NamedTuple):
    """The records of the parts of one pass over the data, which `key` identifies."""

    workspace: Workspace
    key: str

    @property
    def output(self) -> str:
        return self.workspace.folder.removesuffix(f"/{WORK_FOLDER}")

    def record(self, number: int) -> RecordFormat:
        return RecordFormat(f"done-{fingerprint([self.key, number])}.json", "bpe-spark part", 1)

    def commit(self, number: int, part: Part) -> None:
        content = {"shards": [each._asdict() for each in part.shards], "read": asdict(part.tally)}
        self.record(number).write(self.workspace.storage, self.workspace.folder, content)

    def load(self, number: int) -> Part | None:
        """The part, if it is done and its files are as they were written."""
        storage = self.workspace.storage
        if not (found := self.record(number).read_if_intact(storage, self.workspace.folder)):
            return None
        part = Part([TokenShard(**each) for each in found["shards"]], Tally(**found["read"]))
        whole = all(storage.size(f"{self.output}/{n}") == size for n, size in part.sizes.items())
        return part if whole else None

    def done(self, numbers: Iterable[int], listing: Mapping[str, int]) -> dict[int, Part]:
        """Those of the parts that are done, given the listing of the output folder."""
        recorded = (n for n in numbers if f"{WORK_FOLDER}/{self.record(n).file}" in listing)
        return {number: part for number in recorded if (part := self.load(number))}


def final_names(parts: Mapping[int, Part]) -> list[tuple[int, TokenShard, str]]:
    """Each shard in order, with its part and the name that sorts it into its place."""
    shards = [(number, shard) for number in sorted(parts) for shard in parts[number].shards]
    digits = max(5, len(str(len(shards) - 1)))
    return [(*each, f"part-{index:0{digits}d}") for index, each in enumerate(shards)]


def listed(named: Sequence[tuple[int, TokenShard, str]]) -> list[Json]:
    """The shards as the manifest has them."""
    return [
        {
            "name": name,
            "documents": shard.documents,
            "tokens": shard.tokens,
            "files": shard._replace(name=name).sizes,
            "part": number,
        }
        for number, shard, name in named
    ]


def intact_parts(manifest: Json, listing: Mapping[str, int]) -> dict[int, Part]:
    """The parts of a finished run whose shards are all still there."""
    parts = {number: Part([], Tally()) for number in range(manifest["parts"])}
    for each in manifest["shards"]:
        files = {name.partition(".")[2]: size for name, size in each["files"].items()}
        shard = TokenShard(each["name"], files, each["documents"], each["tokens"])
        parts[each["part"]].shards.append(shard)
    return {
        number: part
        for number, part in parts.items()
        if all(listing.get(name) == size for name, size in part.sizes.items())
    }
