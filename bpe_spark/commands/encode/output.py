"""The driver's view of the output folder: what is there already, and publishing what is new."""

import os
from collections.abc import Iterable, Mapping, Sequence

from bpe_spark.commands.encode.folder import (
    ANY_SHARD,
    MANIFEST,
    OUR_SHARD,
    PLAN,
    Part,
    PartRecords,
    final_names,
    intact_parts,
    listed,
)
from bpe_spark.commands.encode.parts import Plan, plan_parts
from bpe_spark.engine.cluster import Cluster, Task
from bpe_spark.errors import BpeSparkError
from bpe_spark.stages.sources import Source
from bpe_spark.storage.records import Json, fingerprint


class Output:
    """An earlier result stays as it is until the new one is whole.

    `key` identifies the inputs and the settings. It is None for a DataFrame, which nothing can.
    """

    def __init__(self, cluster: Cluster, folder: str, key: str | None) -> None:
        self._cluster, self._storage, self.folder = cluster, cluster.workspace.storage, folder
        self._key = key or cluster.workspace.owner
        self._listing = self._storage.listing(folder)
        self._manifest = MANIFEST.read_if_intact(self._storage, folder)
        self._stored = PLAN.read_if_intact(self._storage, cluster.workspace.folder)
        self._plan: Plan = []

    def check(self, source: Source, overwrite: bool) -> None:
        """Refuse to mix shards with other files of their kind, or to replace them unasked."""
        ours, inputs = self._manifest or self._stored, {file.location for file in source.files}
        for name in filter(ANY_SHARD.fullmatch, self._listing):
            if not ours or not OUR_SHARD.fullmatch(name) or f"{self.folder}/{name}" in inputs:
                raise BpeSparkError(
                    f"{self.folder} holds {name}, which would be replaced, or read as one of the "
                    "shards. Use an empty folder."
                )
        has_shards = self._manifest or any(map(OUR_SHARD.fullmatch, self._listing))
        if overwrite:
            self._manifest = {}
        elif has_shards and ours["key"] != self._key:
            raise BpeSparkError(
                f"{self.folder} already holds shards of other inputs or settings, or of a "
                "DataFrame. Pass --overwrite to replace them, or use another --output."
            )

    def plan(self, source: Source, shard_bytes: int | None) -> Plan:
        """The plan of the earlier run, if it was of the same work, or else a new one."""
        workspace = self._cluster.workspace
        if self._stored.get("key") == self._key:
            self._plan = self._stored["parts"]
        else:
            if self._stored and not self._storage.size(f"{self.folder}/{MANIFEST.file}"):
                self._cluster.progress.say(
                    "the unfinished shards are of other work: starting afresh"
                )
            workspace.sweep()
            self._plan = plan_parts(source, shard_bytes)
            files = [file.location for file in source.files]
            content = {"key": self._key, "files": files, "parts": self._plan}
            PLAN.write(self._storage, workspace.folder, content)
        if self._manifest.get("plan") != fingerprint(self._plan):
            self._manifest = {}
        return self._plan

    def stage(self, name: str) -> PartRecords:
        return PartRecords(self._cluster.workspace, fingerprint([self._key, self._plan, name]))

    @property
    def earlier(self) -> Json:
        """The manifest of an earlier run of this same work, if one finished."""
        return self._manifest

    def published(self) -> dict[int, Part]:
        return intact_parts(self._manifest, self._listing) if self._manifest else {}

    def recorded(self, stage: PartRecords, numbers: Iterable[int]) -> dict[int, Part]:
        return stage.done(numbers, self._listing)

    def publish(self, parts: Mapping[int, Part], facts: Json) -> Json:
        """Give the shards their final names, and then write the manifest, which is returned."""
        storage, workspace = self._storage, self._cluster.workspace
        workspace.check_owner()
        named, listing = final_names(parts), storage.listing(self.folder)
        shards = listed(named)
        if self._manifest and shards != self._manifest["shards"]:
            raise BpeSparkError(
                f"the shards that {self.folder} lacked came out otherwise than in its manifest. "
                "Pass --overwrite to write them all again."
            )
        for _, shard, _ in named:
            if any(listing.get(name) != size for name, size in shard.sizes.items()):
                raise BpeSparkError(
                    f"{self.folder}/{shard.name} was changed or removed during the run. "
                    "Run the same command to write it again."
                )
        if not self._manifest:
            storage.delete(f"{self.folder}/{MANIFEST.file}")
            workspace.delete(f"{self.folder}/{n}" for n in filter(OUR_SHARD.fullmatch, listing))
        self._move(
            [
                (f"{self.folder}/{shard.name}.{ending}", f"{self.folder}/{name}.{ending}", size)
                for _, shard, name in named
                for ending, size in shard.files.items()
                if shard.name != name
            ]
        )
        counts = {what: sum(shard[what] for shard in shards) for what in ("documents", "tokens")}
        identity = {"key": self._key, "plan": fingerprint(self._plan)}
        workspace.check_owner()
        MANIFEST.write(storage, self.folder, counts | facts | identity | {"shards": shards})
        workspace.sweep()
        return MANIFEST.read(storage, self.folder) or {}

    def _move(self, moves: Sequence[tuple[str, str, int]]) -> None:
        """An object store has to copy, which is slow enough to be shared among the executors."""
        system, _ = self._storage.resolve(self.folder)
        if system.type_name in ("local", "hdfs"):
            for source, target, _ in moves:
                self._storage.delete(target)
                try:  # With a link, a run that stops here still has every part that it recorded.
                    os.link(source, target)
                except OSError:
                    system.move(self._storage.resolve(source)[1], self._storage.resolve(target)[1])
        elif moves:
            size = sum(size for *_, size in moves)
            tasks = min(len(moves), self._cluster.task_count(size))
            self._cluster.map("publish", _copy, [moves[at::tasks] for at in range(tasks)], size)


def _copy(task: Task, moves: Sequence[tuple[str, str, int]]) -> None:
    for source, target, size in moves:
        task.storage.copy(source, target)
        task.advance(size)
