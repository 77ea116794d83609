"""The driver's view of the output folder: which work is left, and publishing what is new."""

from collections.abc import Iterable
from functools import partial

from bpe_spark.commands.encode.appending import new_files
from bpe_spark.commands.encode.folder import (
    DATASETS_FILE,
    PLAN,
    SHARDS,
    TOKENIZER_FILE,
    Part,
    PartRecords,
    intact_parts,
)
from bpe_spark.commands.encode.identity import ShardIdentity, is_of_0_1
from bpe_spark.commands.encode.manifest import (
    Encoded,
    Named,
    contents,
    data_paths,
    datasets_config,
    final_names,
)
from bpe_spark.commands.encode.plan import Plan, plan_parts
from bpe_spark.commands.working import move_into_place
from bpe_spark.engine.cluster import Cluster
from bpe_spark.errors import BpeSparkError
from bpe_spark.storage.output import Output, Staged
from bpe_spark.storage.records import Json, checksum, fingerprint


class ShardFolder:
    """An earlier result stays as it is until the new one is whole.

    A run is one of three kinds. It writes new shards in place of any that are there. Or it finds
    its own finished shards, and `repairs` any that are missing. Or it `appends` to finished ones.
    """

    def __init__(self, cluster: Cluster, overwrite: bool, inputs: Iterable[str]) -> None:
        workspace = cluster.workspace
        self._cluster, self.location = cluster, workspace.output
        self._output = Output(
            workspace.storage,
            workspace.output,
            SHARDS,
            names=(TOKENIZER_FILE, DATASETS_FILE),
            overwrite=overwrite,
            progress=cluster.progress,
            workspace=workspace,
        )
        self._output.protect(inputs)
        self.manifest: Json = {} if overwrite else self._output.record
        """That of the finished shards that this run builds on, or `{}`."""
        self._stored_plan = PLAN.read_if_intact(workspace.storage, workspace.home)
        self.repairs = self.appends = False
        self._key, self._plan = workspace.owner, Plan([], [])
        self._files_of_0_1: list[str] = []
        self._tokenizer_file = b""
        """That of the work that was admitted."""

    def was_begun_by_0_1(self, identity: ShardIdentity) -> bool:
        earlier = self._output.record or self._stored_plan
        return not self._output.overwrite and is_of_0_1(earlier) and identity.matches(earlier)

    def admit(self, identity: ShardIdentity) -> None:
        """Refuse this work unless it is that of the shards here, or they may be replaced."""
        self._tokenizer_file = identity.tokenizer_file
        self.repairs = identity.matches(self.manifest)
        if self.repairs:
            self._output.check(replaces_own=True)
        else:
            self._output.check()
            self.manifest = {}

    def admit_appending(self, identity: ShardIdentity) -> ShardIdentity:
        """The work on the input files that the finished shards lack."""
        output, self.appends = self._output, True
        self._tokenizer_file = identity.tokenizer_file
        if not self.manifest:
            raise BpeSparkError(
                f"{self.location} holds no finished shards to append to. Leave out --append."
            )
        output.check(replaces_own=True)
        for name in self._lost_shards:
            raise BpeSparkError(
                f"{self.location}/{name} is missing, so nothing can be appended. "
                "Put it back, or run the command that made it."
            )
        if is_of_0_1(self.manifest):
            self.manifest = self._upgraded(identity)
        progress = self._cluster.progress
        new = new_files(identity, self.manifest, self.location, output.storage, progress)
        return identity.of_files(new)

    def _upgraded(self, identity: ShardIdentity) -> Json:
        """0.1.0 listed its files only in its plan, and only its key tells if they have changed."""
        if is_of_0_1(self._stored_plan):
            encoded = set(self._stored_plan.get("files", []))
        else:  # An append that stopped has put its own plan there.
            encoded = set(self._stored_plan["appends_to"])
        files = identity.source.files
        old = identity.of_files([at for at, file in enumerate(files) if file.location in encoded])
        if not old.matches(self.manifest):
            raise BpeSparkError(
                f"{self.location} is from bpe-spark 0.1.0. To append to it, name its inputs before "
                "the new ones, unchanged, with its tokenizer and options."
            )
        manifest = self.manifest
        names = [shard["name"] for shard in manifest["shards"]]
        totals = {total: manifest[total] for total in ("documents", "tokens")}
        self._files_of_0_1 = sorted(encoded)
        return manifest | {
            "options": old.options_key(old.inputs),
            "inputs": old.inputs,
            "tokenizer": manifest["tokenizer"] | {"checksum": old.tokenizer_checksum},
            "sources": [{"name": "corpus", **totals, "shards": names}],
        }

    @property
    def _lost_shards(self) -> list[str]:
        lost = self._output.recorded.keys() - self._output.present.keys()
        return sorted(lost - self.manifest.get("files", {}).keys())

    @property
    def is_whole(self) -> bool:
        return not self._lost_shards

    def tidy(self) -> None:
        """Beside the finished shards, restore what is lost and remove what a stopped run left."""
        output = self._output
        missing = output.recorded.keys() - output.present.keys()
        if missing or output.present.keys() - output.recorded.keys():
            beside = self._beside_shards(self.manifest)
            files = {name: beside[name] for name in sorted(missing)}
            output.publish(files, kept=output.recorded.keys() - missing)
        self._cluster.workspace.sweep()

    def plan(self, identity: ShardIdentity) -> Plan:
        """The plan of the earlier run, if it was of the same work, or else a new one."""
        workspace, stored, source = self._cluster.workspace, self._stored_plan, identity.source
        if identity.matches(stored):
            self._key = stored["key"]
            parts = stored["parts"]
            self._plan = Plan(parts, stored.get("origins") or [source.name] * len(parts))
        else:
            if workspace.scratch_files():
                self._cluster.progress.say(
                    "the unfinished shards are of other work: starting afresh"
                )
            workspace.sweep()
            self._key = identity.key or workspace.owner
            self._plan = plan_parts(source, identity.wanted.shard_bytes)
            options = identity.options_key(identity.inputs)
            content = {"key": self._key, "options": options, **self._plan._asdict()}
            content["files"] = [file.location for file in source.files]
            content["appends_to"] = self._files_of_0_1
            PLAN.write(workspace.storage, workspace.home, content)
        if self.repairs and self.manifest["plan"] != fingerprint(self._plan.parts):
            lost = self._lost_shards[0]
            raise BpeSparkError(
                f"{self.location}/{lost} is missing, and cannot be made again by itself. "
                "Put it back, or pass --overwrite to write all the shards again."
            )
        return self._plan

    def records(self, name: str) -> PartRecords:
        key = fingerprint([self._key, self._plan.parts, name])
        return PartRecords(self._cluster.workspace, key)

    def published(self) -> dict[int, Part]:
        """The parts that need not be done again."""
        return intact_parts(self.manifest, self._output.present) if self.repairs else {}

    def publish(self, encoded: Encoded, identity: ShardIdentity, facts: Json) -> Json:
        """Give the shards their final names, and then write the manifest, which is returned."""
        earlier, output = self.manifest, self._output
        named = final_names(encoded.written, earlier["shards"] if self.appends else ())
        if not self.repairs:
            manifest = self._new_manifest(encoded, named, identity, facts)
        elif [each.entry() for each in named] == earlier["shards"]:
            manifest = earlier
        else:
            raise BpeSparkError(
                f"the shards that {self.location} lacked came out otherwise than in its manifest. "
                "Pass --overwrite to write them all again."
            )
        beside = self._beside_shards(manifest)
        manifest = manifest | {"files": {name: checksum(file) for name, file in beside.items()}}
        staged = self._staged(named)
        kept = output.recorded.keys() - staged.keys() - beside.keys() if earlier else set()
        move = partial(move_into_place, self._cluster)
        output.publish({**staged, **beside}, manifest, kept=kept, move=move)
        self._cluster.workspace.sweep()
        return SHARDS.record.read(output.storage, self.location) or {}

    def _beside_shards(self, manifest: Json) -> dict[str, bytes]:
        files = {TOKENIZER_FILE: self._tokenizer_file}
        if manifest["shard_format"] == "parquet":
            files[DATASETS_FILE] = datasets_config(manifest)
        return files

    def _new_manifest(
        self, encoded: Encoded, named: list[Named], identity: ShardIdentity, facts: Json
    ) -> Json:
        earlier = self.manifest
        inputs = earlier.get("inputs", []) + identity.inputs
        account = contents(encoded, named, earlier)
        if facts["shard_format"] == "megatron":
            account |= data_paths(self.location, account["shards"])
        known_by = {
            "key": identity.key and identity.key_with(inputs),
            "options": identity.options_key(inputs),
            "plan": None if earlier else fingerprint(self._plan.parts),
            "inputs": inputs,
        }
        return account | facts | known_by

    def _staged(self, named: list[Named]) -> dict[str, Staged]:
        """The files that wait in the work folder, by their final names."""
        storage, staged = self._output.storage, {}
        waiting_in = self._cluster.workspace.parent
        listings = {folder: storage.listing(folder) for folder in {self.location, waiting_in}}
        for shard, name, _ in named:
            folder = self.location if shard.name == name else waiting_in
            for extension, size in shard.files.items():
                file = f"{shard.name}.{extension}"
                if listings[folder].get(file) != size:
                    raise BpeSparkError(
                        f"{folder}/{shard.name} was changed or removed during the run. "
                        "Run the same command to write it again."
                    )
                if shard.name != name:
                    staged[f"{name}.{extension}"] = Staged(f"{folder}/{file}", size)
        return staged
