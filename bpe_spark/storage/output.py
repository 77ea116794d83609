"""The one owner of an output folder. Every command, and `Tokenizer.save`, writes through it.

- We delete or replace a file only if our ledger or record lists it, and it is as we wrote it.
- With `overwrite`, we also replace the rest of the result that is there, and name what goes.
- An input is never touched, by whatever path it is reached.
- Any other clash is refused, by `check` before the work and by `publish` again after it.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple, TypeVar

from bpe_spark.errors import BpeSparkError
from bpe_spark.progress import Progress, series
from bpe_spark.storage.files import Storage, is_remote
from bpe_spark.storage.ledger import Entry, Stamp, read_entry, write_entry
from bpe_spark.storage.records import Json, RecordFormat, checksum
from bpe_spark.storage.workspace import TakenOverError, Workspace, delete_each

_Value = TypeVar("_Value")
_NAMES_SHOWN = 12


class ResultKind(NamedTuple):
    noun: str
    record: RecordFormat
    """It is written last, so a result that has it is whole."""
    recorded_files: Callable[[Json], Mapping[str, Stamp]]
    """Those that a record lists. They count where there is no ledger, as in 0.1.0's folders."""
    is_part: Callable[[str], object] | None = None
    """For a result that is read as a folder: whether a reader would take in a file of this name."""
    anyones_is_replaced: bool = False
    """Whether other tools write such results too, so that `overwrite` means theirs as well."""


class Staged(NamedTuple):
    """A large file that waits in the work folder."""

    location: str
    size: int


Move = tuple[Staged, str]


class Output:
    """`names` are the files that the new result may have, or that would contradict it."""

    def __init__(
        self,
        storage: Storage,
        folder: str,
        kind: ResultKind,
        *,
        names: Iterable[str] = (),
        overwrite: bool = False,
        progress: Progress | None = None,
        workspace: Workspace | None = None,
    ) -> None:
        self.storage, self.folder, self.kind, self.overwrite = storage, folder, kind, overwrite
        self._progress, self._workspace = progress or Progress(), workspace
        self.record: Json = kind.record.read_if_intact(storage, folder)
        """That of the result that is there, or `{}`."""
        entry = read_entry(storage, folder, kind.noun)
        self.finished = entry.finished or bool(self.record and self.record.get("finished", True))
        """Whether the files that are there were once a whole result."""
        self._keys = list(entry.keys) or [self.record.get("key")] * bool(self.record)
        # On an object store, the record of a run that was taken over can land after ours.
        self._has_stray_record = bool(self.record) and self.record.get("key") not in self._keys
        if self._has_stray_record:
            self.record, self.finished = {}, False
        if workspace:
            storage.delete_drafts(folder)
        self.recorded = _inside(kind.recorded_files(self.record) if self.record else {})
        self._stamps = {name: [stamp] for name, stamp in self.recorded.items()} | _inside(
            entry.files
        )
        self._names = {*names, *self._stamps}
        self.present = self._find()
        """The size of each file that is part of a result, or would be taken for part of one."""

    def _find(self) -> dict[str, int]:
        if is_part := self.kind.is_part:
            listing = self.storage.listing(self.folder).items()
            return {name: size for name, size in listing if name in self._names or is_part(name)}
        sizes = {name: self.storage.size(f"{self.folder}/{name}") for name in sorted(self._names)}
        return {name: size for name, size in sizes.items() if size is not None}

    def has(self, name: str, stamp: Stamp) -> bool:
        """Whether the file is there, as `stamp` says."""
        if name not in self.present or isinstance(stamp, int):
            return self.present.get(name) == stamp
        return checksum(self.storage.read(f"{self.folder}/{name}")) == stamp

    def is_ours(self, name: str) -> bool:
        return any(self.has(name, stamp) for stamp in self._stamps.get(name, []))

    def adopt(self, name: str) -> None:
        """Take a file for ours as it is, where an earlier release's record has no stamp for it."""
        if name in self.present:
            self._stamps[name] = [self.present[name]]

    def protect(self, inputs: Iterable[str]) -> None:
        """Refuse to go on if one of these files could be replaced, or removed as scratch."""
        at_risk = [f"{self.folder}/{name}" for name in self.present]
        at_risk += self._workspace.scratch_files() if self._workspace else []
        if not at_risk:
            return
        identities = {_identity(location) for location in at_risk}
        for location in inputs:
            if _identity(location) in identities:
                raise BpeSparkError(
                    f"{location} is an input, and writing to {self.folder} would replace it. "
                    "Use another --output."
                )

    def check(self, *, kept: Collection[str] = (), replaces_own: bool = False) -> None:
        """Refuse unless all that is there may go, apart from the files that are `kept`.

        A finished result of ours goes only with `overwrite`, or if the call itself `replaces_own`.
        """
        if self.kind.record.file not in kept:
            self._check_record()
        going = [name for name in self.present if name not in kept]
        for name in going:
            self._check_file(name)
        if going and self.finished and not (self.overwrite or replaces_own):
            raise self.other_result()

    def other_result(self) -> BpeSparkError:
        return BpeSparkError(
            f"{self.folder} already holds another {self.kind.noun}, of other inputs or settings. "
            "Pass --overwrite to replace it, or use another --output."
        )

    def _check_record(self) -> None:
        record = self.kind.record
        if self.record or self._has_stray_record:
            return
        if self.storage.size(f"{self.folder}/{record.file}") is None:
            return
        if not record.is_named_in(self.storage, self.folder):
            raise self._not_ours(record.file)
        if not self.overwrite:
            raise self.changed(record.file)

    def _check_file(self, name: str) -> None:
        if name not in self._stamps and not self.kind.anyones_is_replaced:
            raise self._not_ours(name)
        if self.overwrite or self.is_ours(name):
            return
        if name in self._stamps:
            raise self.changed(name)
        raise BpeSparkError(
            f"{self.folder} already holds another {name}. "
            "Pass --overwrite to replace it, or use another --output."
        )

    def _not_ours(self, name: str) -> BpeSparkError:
        return BpeSparkError(
            f"{self.folder} holds {name}, which bpe-spark did not write as part of the "
            f"{self.kind.noun}. It would be replaced, or read with that. "
            "Move it, or use another --output."
        )

    def changed(self, name: str) -> BpeSparkError:
        return BpeSparkError(
            f"{self.folder}/{name} has changed since bpe-spark wrote it. Move it away, "
            f"pass --overwrite to replace the whole {self.kind.noun}, or use another --output."
        )

    def publish(
        self,
        files: Mapping[str, bytes | Staged],
        record: Json | None = None,
        *,
        kept: Collection[str] = (),
        move: Callable[[Sequence[Move]], None] | None = None,
    ) -> None:
        """Make `files` and the files that are `kept` the result, in place of all else.

        They are written in their order, and then the `record`. `move` puts staged files in place.
        The ledger lists each file before it appears, so a rerun can finish after a kill anywhere.
        """
        self._names.update(files)
        self.present = self._find()
        stamps: dict[str, Stamp] = {
            name: file.size if isinstance(file, Staged) else checksum(file)
            for name, file in files.items()
        }
        equal = {n for n in files if isinstance(files[n], bytes) and self.has(n, stamps[n])}
        going = [name for name in self.present if name not in kept and name not in equal]
        self.check(kept={*kept, *equal}, replaces_own=True)
        self._announce(going)

        # A file of somebody else's that happens to be equal stays theirs.
        stamps = {n: stamp for n, stamp in stamps.items() if n not in equal or n in self._stamps}
        both = self._stamps | {n: [*self._stamps.get(n, []), stamp] for n, stamp in stamps.items()}
        keys = self._keys if record is None else [record.get("key")]
        self._write_ledger(Entry(both, self.finished and bool(kept), [*self._keys, *keys]))
        if not kept:
            self._delete([self.kind.record.file])
        self._delete(going)
        self._place({name: file for name, file in files.items() if name not in equal}, move)
        if record is not None:
            self._guard()
            self.kind.record.write(self.storage, self.folder, record)
        self._stamps = {name: self._stamps[name] for name in kept if name in self._stamps}
        self._stamps |= {name: [stamp] for name, stamp in stamps.items()}
        self._write_ledger(Entry(self._stamps, finished=True, keys=keys))
        for parent in {PurePosixPath(self.folder, name).parent for name in going}:
            if not is_remote(self.folder) and str(parent) != self.folder:
                with suppress(OSError):  # It goes only if it is empty.
                    Path(parent).rmdir()

    def _announce(self, going: Sequence[str]) -> None:
        if not self.overwrite:
            return
        ours = {name for name in going if self.is_ours(name)}
        if ours:
            self._progress.say(f"replacing {_abridged(sorted(ours))} in {self.folder}")
        if theirs := sorted(set(going) - ours):
            self._progress.warn(
                f"replacing {_abridged(theirs)} in {self.folder}, which bpe-spark did not write, "
                "or which had changed since"
            )

    def _place(
        self, files: Mapping[str, bytes | Staged], move: Callable[[Sequence[Move]], None] | None
    ) -> None:
        located = {f"{self.folder}/{name}": file for name, file in files.items()}
        if moves := [(file, to) for to, file in located.items() if isinstance(file, Staged)]:
            assert move, "staged files need a way to be moved"
            self._guard()
            move(moves)
        for location, content in located.items():
            if isinstance(content, bytes):
                self._write(location, content)
        for parent in {self.folder, *(location.rpartition("/")[0] for location in located)}:
            self.storage.delete_drafts(parent)

    def _write(self, location: str, content: bytes) -> None:
        self._guard()
        self.storage.write(location, content)
        try:
            self._guard()
        except TakenOverError:
            # This may have landed after the other run's file. Take it back rather than mix them.
            theirs = read_entry(self.storage, self.folder, self.kind.noun)
            name, stamp = location.removeprefix(f"{self.folder}/"), checksum(content)
            if (
                theirs.files.get(name, [None])[-1] != stamp
                and checksum(self.storage.read(location)) == stamp
            ):
                self.storage.delete(location)
            raise

    def _write_ledger(self, entry: Entry) -> None:
        self._guard()
        write_entry(self.storage, self.folder, self.kind.noun, entry)

    def _delete(self, names: Sequence[str]) -> None:
        self._guard()
        locations = [f"{self.folder}/{name}" for name in names]
        if self._workspace:
            self._workspace.delete(locations)
        else:
            delete_each(self.storage, locations)

    def _guard(self) -> None:
        if self._workspace:
            self._workspace.check_owner()


def for_save(message: str) -> str:
    """One of these messages, for a `save` method, which takes a folder and `overwrite`."""
    return message.replace("--overwrite", "overwrite=True").replace("--output", "folder")


def _inside(files: Mapping[str, _Value]) -> dict[str, _Value]:
    """A folder may come from anywhere, and its record must not point out of it."""
    return {
        name: value
        for name, value in files.items()
        if not name.startswith("/") and ".." not in name.split("/")
    }


def _identity(location: str) -> object:
    """Equal for all the ways to one file: through links, `..`, or another scheme of its store."""
    _, is_uri, place = location.partition("://")
    if is_uri:
        return place
    try:
        status = Path(location).stat()
    except OSError:
        return location
    return status.st_dev, status.st_ino


def _abridged(names: Sequence[str]) -> str:
    if len(names) <= _NAMES_SHOWN:
        return series(names)
    return f"{len(names):,} files, from {names[0]} to {names[-1]},"
