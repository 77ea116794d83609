"""Small JSON files that say what a folder holds. Each names its format and version."""

import json
from typing import Any, NamedTuple

import xxhash

from bpe_spark.errors import BpeSparkError, DamagedFileError
from bpe_spark.storage.files import Storage

Json = dict[str, Any]
_NESTED = (dict, list, tuple)


def checksum(content: Any) -> str:
    """Of bytes, or any buffer."""
    return xxhash.xxh3_64_hexdigest(content)


def fingerprint(value: Any) -> str:
    """Identify settings. Unset ones are left out, so that adding an option changes none."""

    def pruned(item: Any) -> Any:
        if isinstance(item, dict):
            return {key: pruned(each) for key, each in item.items() if each}
        if isinstance(item, list | tuple):  # A list may be long, so plain values take no call.
            return [pruned(each) if isinstance(each, _NESTED) else each for each in item]
        return item

    return xxhash.xxh3_128_hexdigest(
        json.dumps(pruned(value), sort_keys=True, default=str).encode()
    )


class RecordFormat(NamedTuple):
    file: str
    name: str
    version: int

    def write(self, storage: Storage, folder: str, content: Json) -> None:
        record = {"format": self.name, "version": self.version, **content}
        record = json.loads(json.dumps(record, default=str))  # As `read` will see it.
        record["checksum"] = fingerprint(record)
        text = json.dumps(record, indent=1) + "\n"
        storage.write(f"{folder}/{self.file}", text.encode())

    def read(self, storage: Storage, folder: str) -> Json | None:
        """The record in `folder`, or None if there is no such file."""
        location = f"{folder}/{self.file}"
        if storage.size(location) is None:
            return None
        try:
            record = json.loads(storage.read(location).to_pybytes())
            stated = record.pop("checksum")
            intact = stated == fingerprint(record) and record["format"] == self.name
        except (ValueError, KeyError, TypeError, AttributeError, FileNotFoundError):
            intact = False
        if not intact:
            raise DamagedFileError(
                f"{location} is damaged, or bpe-spark did not write it.", location
            )
        if record["version"] > self.version:
            raise BpeSparkError(f"{location} is from a newer bpe-spark. Upgrade to read it.")
        return record

    def is_named_in(self, storage: Storage, folder: str) -> bool:
        """Whether the file in `folder`, intact or not, was once a record of this format."""
        return self.name.encode() in storage.read(f"{folder}/{self.file}").to_pybytes()

    def read_if_intact(self, storage: Storage, folder: str) -> Json:
        """The record of an earlier run, or `{}` if there is none to trust."""
        try:
            return self.read(storage, folder) or {}
        except DamagedFileError:
            return {}
