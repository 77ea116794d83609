"""The finished stages of a run. A stage counts once the manifest names it, and not before."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from bpe_spark.errors import DamagedFileError
from bpe_spark.storage.records import Json, RecordFormat
from bpe_spark.storage.shards import Shard
from bpe_spark.storage.workspace import Workspace

MANIFEST = RecordFormat("bpe-spark.json", "bpe-spark checkpoints", 1)


class Stage(NamedTuple):
    shards: list[Shard]
    facts: Json


class Checkpoints:
    """The stages in `workspace` whose key is of this run, and whose files are all there.

    They are stored under `key`. `is_this_run` tells whether a stored key means the same.
    """

    def __init__(
        self, workspace: Workspace, key: str, is_this_run: Callable[[str], bool] | None = None
    ) -> None:
        self.workspace, self._key = workspace, key
        self._stages: dict[str, Stage] = {}
        self.damage: list[str] = []
        """Why stages that had finished are not here."""
        try:
            manifest = MANIFEST.read(workspace.storage, workspace.folder) or {}
        except DamagedFileError as error:
            manifest = {}
            self.damage.append(f"{error} Every stage is done again.")
        self.stale = bool(manifest) and not (is_this_run or key.__eq__)(manifest["key"])
        """Whether the folder holds the checkpoints of other inputs or settings."""
        self.in_progress = bool(manifest.get("in_progress"))
        """Whether they are of a run that stopped, as against one that finished and kept them."""
        if manifest and not self.stale:
            sizes = workspace.storage.listing(workspace.folder)
            for name, stage in manifest["stages"].items():
                shards = [Shard(**shard) for shard in stage["files"]]
                if bad := [each for each in shards if sizes.get(each.location) != each.nbytes]:
                    self.damage.append(
                        f"{workspace.folder}/{bad[0].location} is missing or has another size. "
                        "Its stage is done again."
                    )
                else:
                    self._stages[name] = Stage(located(shards, workspace.folder), stage["facts"])

    def get(self, name: str) -> Stage | None:
        return self._stages.get(name)

    def commit(self, name: str, shards: Sequence[Shard], facts: Json) -> None:
        """Record a stage, in place of any that has its name."""
        replaced = self._stages.get(name)
        self._stages[name] = Stage(list(shards), facts)
        self._save()
        if replaced:
            self.workspace.delete({shard.location for shard in replaced.shards} - self._locations)

    def drop(self, name: str) -> None:
        if stage := self._stages.pop(name, None):
            self._save()
            self.workspace.delete({shard.location for shard in stage.shards} - self._locations)

    def forget(self) -> None:
        """Start afresh. The files go at the next `sweep`."""
        self._stages.clear()
        self._save()

    def drop_holder_of(self, location: str) -> bool:
        """Drop the stage that holds a file, and say if there was one."""
        for name, stage in self._stages.items():
            if any(shard.location == location for shard in stage.shards):
                self.drop(name)
                return True
        return False

    def keep(self) -> None:
        """Leave them for a later run, now that this one has finished."""
        self._save(in_progress=False)
        self.sweep()

    def sweep(self) -> None:
        """Remove the files that no stage holds: those of other runs, and of failed tasks."""
        self.workspace.sweep(self._locations)

    @property
    def _locations(self) -> set[str]:
        return {shard.location for stage in self._stages.values() for shard in stage.shards}

    def _save(self, in_progress: bool = True) -> None:
        self.workspace.check_owner()
        stages = {
            name: {"facts": stage.facts, "files": listed(stage.shards)}
            for name, stage in self._stages.items()
        }
        content = {"key": self._key, "in_progress": in_progress, "stages": stages}
        MANIFEST.write(self.workspace.storage, self.workspace.folder, content)


def remove_checkpoints(workspace: Workspace) -> None:
    workspace.check_owner()
    workspace.storage.delete(f"{workspace.folder}/{MANIFEST.file}")
    workspace.sweep()


def remove_unrecorded(workspace: Workspace, keep: Iterable[str] = ()) -> None:
    """Remove the files of stages that did not finish, whichever run the others are of."""
    stages = MANIFEST.read_if_intact(workspace.storage, workspace.folder).get("stages", {})
    names = (file["location"] for stage in stages.values() for file in stage["files"])
    workspace.sweep({f"{workspace.folder}/{name}" for name in names}.union(keep))


def listed(shards: Sequence[Shard]) -> list[Json]:
    """Shards as a record lists them: by bare name, so that their folder may be moved."""
    return [shard.as_record() | {"location": shard.location.rpartition("/")[2]} for shard in shards]


def located(shards: Sequence[Shard], folder: str) -> list[Shard]:
    return [shard._replace(location=f"{folder}/{shard.location}") for shard in shards]
