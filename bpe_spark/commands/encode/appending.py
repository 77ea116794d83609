"""Which of the input files do finished shards lack? One that was only moved is not among them."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from bpe_spark.commands.encode.identity import ShardIdentity
from bpe_spark.corpus.folders import look_up
from bpe_spark.corpus.opening import HEAD_BYTES, open_file
from bpe_spark.errors import BpeSparkError
from bpe_spark.progress import Progress, counted
from bpe_spark.storage.files import Storage
from bpe_spark.storage.records import Json

_WAY_OUT = "Use another --output, or encode everything again with --overwrite."


class _File(NamedTuple):
    location: str
    size: int
    details: list[int | str]
    """The time of its last change, and its format if its name does not give that."""

    @property
    def likeness(self) -> tuple[str, int]:
        return self.location.rpartition("/")[2], self.size


def new_files(
    identity: ShardIdentity, manifest: Json, folder: str, storage: Storage, progress: Progress
) -> list[int]:
    """The numbers of the input files that the shards lack. Refuses what can't be appended."""
    if manifest["tokenizer"]["checksum"] != identity.tokenizer_checksum:
        raise BpeSparkError(
            f"{folder} was encoded with another tokenizer. Give {folder}/_tokenizer."
        )
    if not manifest["inputs"]:
        raise BpeSparkError(
            f"{folder} was encoded from a DataFrame or an iterable, so nothing tells which files "
            f"it lacks. {_WAY_OUT}"
        )
    if not identity.has_options_of(manifest):
        raise BpeSparkError(
            f"{folder} was encoded with other options, so nothing can be appended with these. "
            f"Give the same ones as before. {_WAY_OUT}"
        )
    unnamed = {where: _File(where, size, details) for where, size, *details in manifest["inputs"]}
    new = {}
    for number, (location, size, *details) in enumerate(identity.inputs):
        file = _File(location, size, details)
        if location not in unnamed:
            new[number] = file
        elif unnamed.pop(location) != file:
            raise BpeSparkError(f"{location} has changed since it was encoded. {_WAY_OUT}")
    if moved := set(_moved(new, list(unnamed.values()), storage)):
        progress.warn(
            f"left out {counted(len(moved), 'file')} that the shards already hold from another "
            f"place, such as {new[min(moved)].location}"
        )
    return [number for number in new if number not in moved]


def _moved(new: dict[int, _File], encoded: list[_File], storage: Storage) -> Iterator[int]:
    """The numbers of the `new` files that are `encoded` ones, by another path."""
    alike = {file.likeness: file for file in encoded}
    suspects = {number: file for number, file in new.items() if file.likeness in alike}
    # Unrelated trees share a few files, such as licences. A corpus that moved is most of one side.
    if 2 * _size(suspects.values()) <= min(_size(new.values()), _size(encoded)):
        return
    times = {(file.likeness, *file.details): file for file in encoded}
    for number, file in suspects.items():
        twin = times.get((file.likeness, *file.details), alike[file.likeness])
        if _starts_otherwise(twin, file, storage):
            continue
        if twin.details != file.details:
            raise BpeSparkError(
                f"{file.location} looks like a copy of {twin.location}, which the shards already "
                "hold. Name only the new files, or rename this one if it is to be added."
            )
        yield number


def _size(files: Iterable[_File]) -> int:
    return sum(file.size for file in files)


def _starts_otherwise(encoded: _File, new: _File, storage: Storage) -> bool:
    """False also where the encoded file is gone, or is not as it was, so that nobody can tell."""
    now = look_up(encoded.location, storage)
    if (now.kind, now.size, now.modified) != ("file", encoded.size, encoded.details[0]):
        return False
    with open_file(encoded.location, storage) as one, open_file(new.location, storage) as other:
        return bool(one.read(HEAD_BYTES) != other.read(HEAD_BYTES))
