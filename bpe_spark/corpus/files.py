"""From the files, folders and globs that the user named to the list of files to read."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import pyarrow as pa

from bpe_spark.corpus.folders import WILDCARD, FileStatus, Walker, look_up
from bpe_spark.corpus.names import Choice, Heads, Name, choose, choose_named
from bpe_spark.corpus.opening import HEAD_BYTES, decompressed, open_file
from bpe_spark.errors import BpeSparkError, one_line
from bpe_spark.progress import amount, counted
from bpe_spark.settings.reading import ReadOptions
from bpe_spark.storage.files import Storage, absolute, is_remote

REQUESTS_AT_ONCE = 16
_NAMES_SHOWN = 5


class MissingInputError(BpeSparkError):
    """Nothing is at a location that the user named."""


class InputFile(NamedTuple):
    location: str
    size: int
    modified: int
    """In nanoseconds."""
    format: str
    codec: str | None
    """gzip, zstd, bz2, xz or None."""
    known_fields: frozenset[str] = frozenset()
    """For JSON Lines, the fields that were seen beside the text, in any file of the corpus."""
    omits_nulls: bool = False
    """Whether it is JSON Lines from a Spark job whose schema is known to have the text."""
    window: int = 0
    """The memory that decompressing it takes, if that is more than usual."""


class Listing(NamedTuple):
    files: list[InputFile]
    origins: list[str]
    """For each file, the input that first named it."""
    left_out: dict[str, str]
    """The reason for each file that is not read, hidden files and our own results aside."""

    def describe(self) -> str:
        """For example: `2 parquet files (1.5 GB), 1 gzip text file (20 MB)`."""
        count: Counter[str] = Counter()
        size: Counter[str] = Counter()
        for file in self.files:
            kind = f"{file.codec} {file.format}" if file.codec else file.format
            count[kind] += 1
            size[kind] += file.size
        return ", ".join(
            f"{counted(count[kind], kind + ' file')} ({amount(size[kind])})" for kind in count
        )

    def warnings(self) -> list[str]:
        if not self.left_out:
            return []
        return [f"{_what_is_left_out(self.left_out)}. To read such a file, name it as an input."]


def find_files(inputs: Sequence[str], options: ReadOptions, storage: Storage) -> Listing:
    """The files of `inputs`: in the order given, sorted within each, and each only once."""
    if not inputs:
        raise BpeSparkError("there is no input. Name one or more files, folders or globs.")
    walker, heads = Walker(storage), partial(_heads, options, storage)
    files: dict[str, InputFile] = {}
    origins: dict[str, str] = {}
    left_out: dict[str, str] = {}
    for given in inputs:
        if not os.fspath(given):
            raise BpeSparkError("an input's name is empty. Name a file, a folder or a glob.")
        location = absolute(given)
        try:
            found, choice = _expand(look_up(location, storage), walker, options, heads)
        except OSError as error:
            raise MissingInputError(f"cannot list {location}: {one_line(error)}.") from None
        for entry in sorted(found):
            identity = walker.same_for_all_spellings(entry.location)
            if name := choice.read.get(entry.location):
                file = InputFile(
                    entry.location, entry.size, entry.modified, name.format, name.codec
                )
                files.setdefault(identity, file)
                origins.setdefault(identity, given)
            else:
                left_out[identity] = choice.left_out[entry.location]
    left_out = {identity: why for identity, why in left_out.items() if identity not in files}
    if not any(file.size for file in files.values()):
        others = f"; {_what_is_left_out(left_out)}" if left_out else ""
        raise BpeSparkError(
            f"the corpus is empty: {_some([str(given) for given in inputs])} holds 0 bytes of data"
            f"{others}. Name files that hold text."
        )
    return Listing(list(files.values()), list(origins.values()), left_out)


def _expand(
    given: FileStatus, walker: Walker, options: ReadOptions, heads: Heads
) -> tuple[list[FileStatus], Choice]:
    """The files that one input stands for, and which of them are read."""
    location = given.location
    if given.kind == "device":
        raise BpeSparkError(
            f"{location} is a pipe or a device, which tasks cannot share. Save it to a file."
        )
    if given.kind == "file":
        if not (choice := choose_named([location], options, heads)).read:
            raise BpeSparkError(
                f"{location} is a .{Name.of(location).extension} file, which is not a corpus "
                "format. Unpack it, or save it as text, JSON Lines, Parquet or CSV. If it is one "
                "of those already, say which with --input-format."
            )
        return [given], choice
    if given.kind == "folder":
        top = location.rstrip("/")
        found = list(walker.walk(top))
    elif wildcard := WILDCARD.search(location):
        top = location[: wildcard.start()].rpartition("/")[0]
        if not (found := list(walker.glob(top, location[len(top) + 1 :].split("/")))):
            raise MissingInputError(f"no file matches {location}. Check the pattern.")
    else:
        raise MissingInputError(f"{location} does not exist. Check the path.")
    # Where there is nothing else, the user means our own tables: shards that kept their text.
    found = [entry for entry in found if entry.location not in walker.results] or [
        entry for entry in found if entry.location.endswith(".parquet")
    ]
    locations = [entry.location for entry in found]
    choice = choose(top, locations, options, heads)
    if not choice.read and given.kind != "folder" and not location.endswith("*"):
        # The pattern asks for these very files, as `**/README.md` does.
        choice = choose_named(locations, options, heads)
    if not choice.read:
        others = f"; {_what_is_left_out(choice.left_out)}" if choice.left_out else ""
        raise BpeSparkError(
            f"{location} holds no data files{others}. A corpus is text, JSON Lines, Parquet, "
            "Arrow, CSV or TSV. To read a file that was left out, name it."
        )
    return found, choice


def _heads(options: ReadOptions, storage: Storage, locations: Sequence[str]) -> Iterator[str]:
    def head(location: str) -> str:
        try:
            with open_file(location, storage) as file:
                start = decompressed(file, Name.of(location).codec).read(HEAD_BYTES)
            return str(start.decode(options.encoding, "replace")).removeprefix("\ufeff")
        except (OSError, UnicodeError, pa.ArrowException):
            return ""  # Its reader will say what is wrong.

    if not any(map(is_remote, locations)):
        yield from map(head, locations)
        return
    with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
        yield from pool.map(head, locations)


def _some(names: Sequence[str]) -> str:
    more = len(names) - _NAMES_SHOWN
    return ", ".join(names[:_NAMES_SHOWN]) + (f" and {more:,} more" if more > 0 else "")


def _what_is_left_out(reasons: Mapping[str, str]) -> str:
    """For example: `left out 2 files: README.md (describing the data); a.png (not text)`."""
    names = defaultdict(list)
    for location, reason in sorted(reasons.items()):
        names[reason].append(location.rpartition("/")[2])
    groups = "; ".join(f"{_some(each)} ({reason})" for reason, each in names.items())
    return f"left out {counted(len(reasons), 'file')}: {groups}"
