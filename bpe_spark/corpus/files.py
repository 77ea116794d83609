"""From the files, folders and globs that the user named to the list of files to read."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from pyarrow import fs

from bpe_spark.corpus.names import Name, choose, is_hidden
from bpe_spark.errors import BpeSparkError, one_line
from bpe_spark.progress import amount, counted
from bpe_spark.settings.reading import ReadOptions
from bpe_spark.storage.files import Storage, absolute

_WILDCARD = re.compile(r"[*?\[]")
_TABLE_LOGS = {"_delta_log": "Delta", ".hoodie": "Hudi"}


class InputFile(NamedTuple):
    """`modified` is in nanoseconds. `codec` is gzip, zstd, bz2, xz or None."""

    location: str
    size: int
    modified: int
    format: str
    codec: str | None


class Listing(NamedTuple):
    """`left_out` has what was passed over in folders, apart from hidden files and markers."""

    files: list[InputFile]
    left_out: list[str]

    def describe(self) -> str:
        """For example: `2 parquet files (1.5 GB); left out 1 file: README.md`."""
        count: Counter[str] = Counter()
        size: Counter[str] = Counter()
        for file in self.files:
            kind = f"{file.codec} {file.format}" if file.codec else file.format
            count[kind] += 1
            size[kind] += file.size
        read = (f"{counted(count[kind], kind + ' file')} ({amount(size[kind])})" for kind in count)
        return ", ".join(read) + _left_out(self.left_out)


def find_files(
    inputs: Sequence[str], options: ReadOptions, storage: Storage, *, exclude: Sequence[str] = ()
) -> Listing:
    """The files of `inputs`: in the order given, sorted within each, and each only once.

    Folders and globs never reach into the folders in `exclude`.
    """
    if not inputs:
        raise BpeSparkError("there is no input. Name one or more files, folders or globs.")
    files: dict[str, InputFile] = {}
    left_out: dict[str, str] = {}
    for given in inputs:
        if not os.fspath(given):
            raise BpeSparkError("an input's name is empty. Name a file, a folder or a glob.")
        location = absolute(given)
        try:
            for identity, where, file in _expand(location, options, storage, exclude):
                if file:
                    files.setdefault(identity, file)
                else:
                    left_out[identity] = where
        except OSError as error:
            raise BpeSparkError(f"cannot list {location}: {one_line(error)}") from None
    passed_over = [where for identity, where in left_out.items() if identity not in files]
    if not any(file.size for file in files.values()):
        raise BpeSparkError(
            f"the corpus is empty: {_some([str(given) for given in inputs])} holds 0 bytes of data"
            f"{_left_out(passed_over)}. Name files that hold text."
        )
    return Listing(list(files.values()), passed_over)


def _expand(
    location: str, options: ReadOptions, storage: Storage, exclude: Sequence[str]
) -> Iterator[tuple[str, str, InputFile | None]]:
    """Each file of one input: a name that all its spellings share, its location, its entry."""
    system, path = storage.resolve(location)
    walker = _Walker(system, location, path, exclude)
    info = system.get_file_info(path)
    if info.is_file:
        name = Name.of(path)
        if name.is_binary and not options.input_format:
            raise BpeSparkError(
                f"{location} is a .{name.extension} file, which is not a corpus format. Unpack it, "
                "or save it as text, JSON Lines, Parquet or CSV. If it is one of those already, "
                "say which with --input-format."
            )
        found, chosen = (
            [info],
            {info.path: name._replace(format=options.input_format or name.format)},
        )
    else:
        is_folder = info.type == fs.FileType.Directory
        if info.type == fs.FileType.Unknown:
            raise BpeSparkError(
                f"{location} is a pipe or a device, which tasks cannot share. Save it to a file."
            )
        if not is_folder and not _WILDCARD.search(path):
            raise BpeSparkError(f"{location} does not exist. Check the path.")
        found = list(walker.walk(path) if is_folder else walker.glob("", path.split("/")))
        if not found and not is_folder:
            raise BpeSparkError(f"no file matches {location}. Check the pattern.")
        sizes = {info.path: info.size for info in found}
        chosen = choose(path if is_folder else path.rpartition("/")[0], sizes, options.input_format)
        if not chosen and not is_folder and not path.endswith("*"):
            # The pattern asks for these very files, as `**/README.md` does.
            names = {path: Name.of(path) for path in sizes}
            chosen = {
                path: name._replace(format=options.input_format or name.format)
                for path, name in names.items()
                if options.input_format or not name.is_binary
            }
        if not chosen:
            raise BpeSparkError(
                f"{location} holds no data files{_left_out(sorted(sizes))}. A corpus is text, JSON "
                "Lines, Parquet, Arrow, CSV or TSV. To read a file that was left out, name it."
            )
    for info in sorted(found, key=lambda info: info.path):
        where, file = walker.location(info.path), None
        if kind := chosen.get(info.path):
            file = InputFile(where, info.size, info.mtime_ns or 0, kind.format, kind.codec)
        yield walker.identity(where), where, file


class _Walker:
    """Lists the folders and globs of one input, without hidden files and excluded folders."""

    def __init__(
        self, system: fs.FileSystem, location: str, path: str, exclude: Sequence[str]
    ) -> None:
        self._system, self._is_local = system, "://" not in location
        inner = location.split("/", 3)[3:]
        tail = len(inner[0]) + 1 if inner and not self._is_local else 0
        # What stands before the path within the bucket: in the URI, and in pyarrow's path.
        self._authority = "" if self._is_local else location[: len(location) - tail]
        self._root = "" if self._is_local else path.rstrip("/")[: len(path.rstrip("/")) - tail]
        self._folders: dict[str, str] = {}
        self._excluded = {self._real_folder(folder.rstrip("/")) for folder in exclude}

    def location(self, path: str) -> str:
        return self._authority + path[len(self._root) :]

    def identity(self, location: str) -> str:
        folder, _, name = location.rpartition("/")
        return f"{self._real_folder(folder)}/{name}"

    def _real_folder(self, folder: str) -> str:
        if folder not in self._folders:
            is_uri = "://" in folder
            real = re.sub("^s3[an]:", "s3:", folder) if is_uri else os.path.realpath(folder or "/")
            self._folders[folder] = real
        return self._folders[folder]

    def _is_excluded(self, path: str) -> bool:
        return self._real_folder(self.location(path)) in self._excluded

    def _children(self, folder: str, pattern: str = "*") -> list[fs.FileInfo]:
        def wanted(name: str) -> bool:
            shown = pattern.startswith(".") or not is_hidden(name)
            return shown and (pattern == "*" or fnmatchcase(name, pattern))

        found = self._system.get_file_info(fs.FileSelector(folder or "/", allow_not_found=True))
        names = {info.base_name for info in found}
        for log in _TABLE_LOGS.keys() & names:
            raise BpeSparkError(
                f"{self.location(folder)} is a {_TABLE_LOGS[log]} table, whose files also hold "
                "deleted rows. Load it with Spark, and pass the DataFrame to the Python API."
            )
        if self._is_local and Path(folder or "/").is_dir():
            # pyarrow passes over a broken link in silence.
            for name in sorted(set(os.listdir(folder or "/")) - names):  # noqa: PTH208
                if wanted(name) and Path(folder, name).is_symlink():
                    raise BpeSparkError(
                        f"{folder}/{name} is a link to a file that is missing. "
                        "Restore that file, or remove the link."
                    )
        return [
            info
            for info in found
            if wanted(info.base_name) and (info.is_file or not self._is_excluded(info.path))
        ]

    def walk(self, folder: str, above: tuple[str, ...] = ()) -> Iterator[fs.FileInfo]:
        """All files under `folder`. A link back to a folder in `above` is not followed."""
        if (real := self._real_folder(self.location(folder))) in above:
            return
        for info in self._children(folder):
            if info.is_file:
                yield info
            elif info.type == fs.FileType.Directory:
                yield from self.walk(info.path, (*above, real))

    def glob(self, prefix: str, parts: list[str]) -> Iterator[fs.FileInfo]:
        """The files that `parts` match after `prefix`, and those in folders that they match."""
        part, *rest = parts
        folder = prefix.rstrip("/")
        if part == "**" and not rest:
            yield from self.walk(folder)
            return
        if part == "**":
            yield from self.glob(prefix, rest)
            for info in self._children(folder):
                is_link = self._is_local and Path(info.path).is_symlink()
                if info.type == fs.FileType.Directory and not is_link:
                    yield from self.glob(f"{info.path}/", parts)
            return
        is_pattern = bool(_WILDCARD.search(part))
        if rest and not is_pattern:
            yield from self.glob(f"{prefix}{part}/", rest)
            return
        exact = self._system.get_file_info(prefix + part)
        is_exact = exact.type != fs.FileType.NotFound or not is_pattern
        for info in [exact] if is_exact else self._children(folder, part):
            if info.is_file and not rest:
                yield info
            elif info.type == fs.FileType.Directory and not self._is_excluded(info.path):
                yield from self.glob(f"{info.path}/", rest) if rest else self.walk(info.path)


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:5]) + (f" and {len(names) - 5:,} more" if len(names) > 5 else "")


def _left_out(locations: Sequence[str]) -> str:
    names = [location.rpartition("/")[2] for location in locations]
    return f"; left out {counted(len(names), 'file')}: {_some(names)}" if names else ""
