"""Walking folders and matching globs, on a disk or in an object store."""

import os
import re
import stat
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Literal, NamedTuple

from pyarrow import fs

from bpe_spark.corpus.names import is_hidden
from bpe_spark.corpus.results import results_in, scratch_in
from bpe_spark.errors import BpeSparkError
from bpe_spark.storage.files import Storage, is_remote

WILDCARD = re.compile(r"[*?\[]")
_TABLE_LOGS = {"_delta_log": "Delta", ".hoodie": "Hudi"}
_WORTH_LISTING_WHOLE = 0.25
"""If a pattern matches this share of a store's folders, one listing of them all is the quicker."""


class FileStatus(NamedTuple):
    """`modified` is in nanoseconds."""

    location: str
    kind: Literal["file", "folder", "device", "missing"]
    size: int = 0
    modified: int = 0

    @property
    def name(self) -> str:
        return self.location.rpartition("/")[2]


def look_up(location: str, storage: Storage) -> FileStatus:
    """What is at `location`, or at the end of the link that is there."""
    if is_remote(location):
        system, path = storage.resolve(location)
        return _status_of(location, system.get_file_info(path))
    # Not through pyarrow, which takes only names in UTF-8.
    try:
        status = os.stat(location)  # noqa: PTH116
    except (FileNotFoundError, NotADirectoryError):
        return FileStatus(location, "missing")
    if stat.S_ISREG(status.st_mode):
        return FileStatus(location, "file", status.st_size, status.st_mtime_ns)
    return FileStatus(location, "folder" if stat.S_ISDIR(status.st_mode) else "device")


def _status_of(location: str, info: fs.FileInfo) -> FileStatus:
    if info.is_file:
        return FileStatus(location, "file", info.size, info.mtime_ns or 0)
    return FileStatus(location, "folder" if info.type == fs.FileType.Directory else "missing")


class Walker:
    """Lists each folder once, and passes over hidden files and our own scratch."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._fetched: dict[str, dict[str, FileStatus]] = {}
        self._entered: set[str] = set()
        self._whole_trees: set[str] = set()
        self._real_folders: dict[str, str] = {}
        self.results: set[str] = set()
        """The files that our own records, in the folders seen so far, say that we wrote."""

    def walk(self, folder: str, above: tuple[str, ...] = ()) -> Iterator[FileStatus]:
        """All files under `folder`. A link back to a folder in `above` is not followed."""
        if (real := self._real_folder(folder)) in above:
            return
        self._fetch_tree(folder)
        for entry in self._children(folder):
            if entry.kind == "file":
                yield entry
            elif entry.kind == "folder":
                yield from self.walk(entry.location, (*above, real))

    def glob(self, folder: str, parts: list[str]) -> Iterator[FileStatus]:
        """The files that `parts` match in `folder`, and those in folders that they match."""
        part, *rest = parts
        if part == "**" and not rest:
            yield from self.walk(folder)
        elif part == "**":
            self._fetch_tree(folder)
            children = self._children(folder)
            yield from self.glob(folder, rest)
            for entry in children:
                if entry.kind == "folder" and not _is_link(entry.location):
                    yield from self.glob(entry.location, parts)
        elif rest and not WILDCARD.search(part):
            yield from self.glob(f"{folder}/{part}", rest)
        else:
            for entry in self._matches(folder, part):
                if entry.kind == "file" and not rest:
                    yield entry
                elif entry.kind == "folder":
                    yield from (
                        self.glob(entry.location, rest) if rest else self.walk(entry.location)
                    )

    def same_for_all_spellings(self, location: str) -> str:
        folder, _, name = location.rpartition("/")
        return f"{self._real_folder(folder)}/{name}"

    def _real_folder(self, folder: str) -> str:
        if is_remote(folder):
            return re.sub("^s3[an]:", "s3:", folder)
        if folder not in self._real_folders:
            self._real_folders[folder] = os.path.realpath(folder or "/")
        return self._real_folders[folder]

    def _matches(self, folder: str, pattern: str) -> list[FileStatus]:
        """A name that is spelled just as `pattern` is, such as `a[1].txt`, is its only match."""
        if not WILDCARD.search(pattern) and not self._is_in_whole_tree(folder):
            return [look_up(f"{folder}/{pattern}", self._storage)]
        listing = self._listing(folder)
        if pattern in listing:
            return [listing[pattern]]
        matches = self._children(folder, pattern)
        matched = sum(entry.kind == "folder" for entry in matches)
        folders = sum(entry.kind == "folder" for entry in listing.values())
        if matched > max(_WORTH_LISTING_WHOLE * folders, 1):
            self._fetch_tree(folder)
        return matches

    def _children(self, folder: str, pattern: str = "*") -> list[FileStatus]:
        listing = self._listing(folder)
        for log in _TABLE_LOGS.keys() & listing.keys():
            raise BpeSparkError(
                f"{folder} is a {_TABLE_LOGS[log]} table, whose files also hold deleted rows. "
                "Load it with Spark, and pass the DataFrame to the Python API."
            )
        if folder not in self._entered:
            self._entered.add(folder)
            files = {name for name, entry in listing.items() if entry.kind == "file"}
            self.results.update(results_in(folder, files, self._storage))
        scratch = scratch_in(folder, listing.keys())
        children = [
            entry
            for name, entry in listing.items()
            if (pattern.startswith(".") or not is_hidden(name))
            and (pattern == "*" or fnmatchcase(entry.name, pattern))
            and name not in scratch
        ]
        for entry in children:
            if entry.kind == "missing" and _is_link(entry.location):
                raise BpeSparkError(
                    f"{entry.location} is a link to a file that is missing. "
                    "Restore that file, or remove the link."
                )
        return children

    def _listing(self, folder: str) -> dict[str, FileStatus]:
        """All that is directly in `folder`, by name."""
        if folder not in self._fetched and not self._is_in_whole_tree(folder):
            if is_remote(folder):
                self._fetch(folder, recursive=False)
            elif Path(folder or "/").is_dir():
                names = os.listdir(folder or "/")  # noqa: PTH208
                entries = {name: look_up(f"{folder}/{name}", self._storage) for name in names}
                self._fetched[folder] = entries
        return self._fetched.setdefault(folder, {})

    def _fetch_tree(self, folder: str) -> None:
        """An object store gives 1,000 keys for a request, however many folders they are in."""
        is_store = is_remote(folder) and not folder.startswith(("hdfs:", "viewfs:"))
        if is_store and not self._is_in_whole_tree(folder):
            self._fetch(folder, recursive=True)
            self._whole_trees.add(folder)

    def _is_in_whole_tree(self, folder: str) -> bool:
        while is_remote(folder):
            if folder in self._whole_trees:
                return True
            folder = folder.rpartition("/")[0]
        return False

    def _fetch(self, folder: str, recursive: bool) -> None:
        system, path = self._storage.resolve(folder)
        selector = fs.FileSelector(path, allow_not_found=True, recursive=recursive)
        added: set[FileStatus] = set()
        for info in system.get_file_info(selector):
            entry = _status_of(folder + info.path[len(path.rstrip("/")) :].rstrip("/"), info)
            # A store need not list the folders that its keys imply.
            while len(entry.location) > len(folder) and entry not in added:
                self._add(entry)
                added.add(entry)
                entry = FileStatus(entry.location.rpartition("/")[0], "folder")

    def _add(self, entry: FileStatus) -> None:
        listing = self._fetched.setdefault(entry.location.rpartition("/")[0], {})
        other = listing.setdefault(entry.name, entry)
        if other.kind != entry.kind:
            # In a store, a file and a folder can share a name. If empty, the file only marks it.
            file, listing[entry.name] = (entry, other) if entry.kind == "file" else (other, entry)
            if file.size:
                listing[f"{entry.name}/"] = file


def _is_link(location: str) -> bool:
    return not is_remote(location) and Path(location).is_symlink()
