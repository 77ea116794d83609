"""Local paths and object-store URIs, as Spark users write them, opened through pyarrow."""

import errno
import os
import re
import shutil
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa
from pyarrow import fs

from bpe_spark.errors import BpeSparkError, one_line
from bpe_spark.storage.stores import file_system

Location = str | os.PathLike[str]

# A secret may hold slashes, so a URI parser would take part of it for the host.
_CREDENTIALS = re.compile(r"[^/]*:(?!\d+(?:/|$)).*@|.*\?\w+=")
_DRAFT = re.compile(r"\..+\.[0-9a-f]{32}\.draft")
# Nobody reads a file whose name is its own until a record names it.
_OWN_NAME = re.compile(r"[0-9a-f]{32}")
_NOT_UTF8 = re.compile("[\ud800-\udfff]")  # How Python spells such bytes of a file's name.
_COPY_BYTES = 8 << 20
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class WriteError(BpeSparkError, OSError):
    """A file could not be written."""


def absolute(location: Location) -> str:
    """The name under which every machine finds `location`: a URI, or an absolute path."""
    if not (text := os.fspath(location)):
        raise BpeSparkError("a path is empty. For the current folder, write '.'.")
    if text.startswith("file:"):
        text = "/" + text.removeprefix("file:").lstrip("/")
    if not (uri := re.match(r"([A-Za-z][\w+.-]+):(?://|(?=/))", text)):
        return str(Path(text).expanduser().absolute())
    scheme, rest = uri[1], text[uri.end() :]
    has_user = "@" in rest.partition("/")[0] and not scheme.startswith(("abfs", "wasb", "hdfs"))
    if has_user or _CREDENTIALS.match(rest) or re.match(r"s3\w?://[^/]*:", text):
        raise BpeSparkError(
            f"a {scheme}:// URI holds credentials or options. Give them in Spark's settings "
            "or in the environment, so that they stay out of logs and run records."
        )
    return f"{scheme}://{rest.rstrip('/')}"


def is_remote(location: str) -> bool:
    """Whether a location that `absolute` gave is a URI, and not a path on a disk."""
    return "://" in location


@dataclass(frozen=True)
class Storage:
    """Opens the locations that `absolute` gives. `hadoop` holds Spark's `fs.*` settings."""

    hadoop: Mapping[str, str] = field(default_factory=dict, repr=False)

    def resolve(self, location: str) -> tuple[fs.FileSystem, str]:
        """The file system of `location`, and the path within it."""
        if not is_remote(location):
            if _NOT_UTF8.search(location):
                raise BpeSparkError(f"the name {location} is not UTF-8. Rename it, or use another.")
            return fs.LocalFileSystem(), location
        scheme, rest = location.split("://", 1)
        authority, _, path = rest.partition("/")
        system, root = file_system(scheme, authority, self.hadoop)
        return system, f"{root.rstrip('/')}/{path}"

    def read(self, location: str) -> pa.Buffer:
        system, path = self.resolve(location)
        with self._telling_if_missing(location), system.open_input_file(path) as file:
            return file.read_buffer()

    def read_part(self, location: str, offset: int, size: int) -> pa.Buffer:
        """Fewer bytes if the file ends sooner."""
        system, path = self.resolve(location)
        with self._telling_if_missing(location), system.open_input_file(path) as file:
            file.seek(min(offset, file.size()))
            return file.read_buffer(size)

    @contextmanager
    def create(self, location: str) -> Iterator[pa.NativeFile]:
        """Write a file that appears whole or not at all."""
        system, path = self.resolve(location)
        folder, _, name = path.rpartition("/")
        # An object appears only when its upload is closed, and renaming it would copy it.
        renames = system.type_name in ("local", "hdfs")
        # But on Azure, opening a blob empties it. A copy replaces it in one step, on the server.
        copies = system.type_name == "abfs" and not _OWN_NAME.search(name)
        draft = f"{folder}/.{name}.{uuid.uuid4().hex}.draft" if renames or copies else path
        unfinished = False
        try:
            if renames:
                system.create_dir(folder or "/")
            with system.open_output_stream(draft, compression=None) as file:
                unfinished = True
                yield file
                unfinished = False
            if renames:
                system.move(draft, path)
            if copies:
                system.copy_file(draft, path)
                system.delete_file(draft)
        except BaseException as error:
            # pyarrow cannot abort an upload. But one that fails leaves the earlier object as it is.
            if draft != path or unfinished:
                with suppress(OSError):
                    system.delete_file(draft)
            # Within the caller's block, an error may come from what the caller is reading.
            if isinstance(error, OSError) and (not unfinished or error.errno in _NO_ROOM):
                raise write_error(location, error) from None
            raise

    def write(self, location: str, content: bytes | pa.Buffer) -> None:
        with self.create(location) as file:
            file.write(content)

    def copy(self, source: str, target: str) -> None:
        """An object store copies within itself, without sending the bytes here."""
        system, path = self.resolve(source)
        if system.type_name in ("local", "hdfs") or not self.is_one_system(source, target):
            with system.open_input_stream(path, None) as original, self.create(target) as file:
                shutil.copyfileobj(original, file, _COPY_BYTES)
            return
        try:
            system.copy_file(path, self.resolve(target)[1])
        except OSError as error:
            raise write_error(target, error) from None

    def is_one_system(self, location: str, other: str) -> bool:
        """Whether one connection reaches both."""
        first, second = self.resolve(location)[0], self.resolve(other)[0]
        return first is second or bool(first.equals(second))

    def size(self, location: str) -> int | None:
        """The bytes in a file, or None if there is no such file."""
        system, path = self.resolve(location)
        info = system.get_file_info(path)
        return info.size if info.is_file else None

    def listing(self, folder: str) -> dict[str, int]:
        """The size of each file under `folder`, by its path from there."""
        system, path = self.resolve(folder)
        found = system.get_file_info(fs.FileSelector(path, allow_not_found=True, recursive=True))
        return {info.path[len(path) :].lstrip("/"): info.size for info in found if info.is_file}

    def delete(self, location: str) -> None:
        """Remove a file, if it is there."""
        system, path = self.resolve(location)
        with suppress(FileNotFoundError), self._telling_if_missing(location):
            system.delete_file(path)

    def delete_drafts(self, folder: str) -> None:
        """Remove what killed processes had half written directly in `folder`."""
        system, path = self.resolve(folder)
        for info in system.get_file_info(fs.FileSelector(path, allow_not_found=True)):
            if _DRAFT.fullmatch(info.base_name):
                self.delete(f"{folder}/{info.base_name}")

    def delete_folder(self, location: str) -> None:
        """Remove a folder of leftovers, as far as tasks that still write there allow."""
        system, path = self.resolve(location)
        with suppress(OSError):
            system.delete_dir(path)

    @contextmanager
    def _telling_if_missing(self, location: str) -> Iterator[None]:
        """HDFS and Azure give other errors than FileNotFoundError for a missing file."""
        try:
            yield
        except OSError as error:
            if isinstance(error, FileNotFoundError) or self.size(location) is not None:
                raise
            raise FileNotFoundError(errno.ENOENT, "No such file", location) from None


def write_error(location: str, error: OSError) -> WriteError:
    if isinstance(error, WriteError):
        return error
    cause = os.strerror(error.errno) if error.errno else one_line(error)
    way_out = "Make room" if error.errno in _NO_ROOM else "Check the place and your access to it"
    return WriteError(f"cannot write {location}: {cause}. {way_out}, then run the same command.")
