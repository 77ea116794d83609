"""What a command was given to read: files, DataFrames, iterables and counts, with their weights."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from fractions import Fraction
from itertools import chain, islice
from typing import Any

from bpe_spark.corpus.files import InputFile, find_files
from bpe_spark.corpus.reader import check_first
from bpe_spark.corpus.spool import spool
from bpe_spark.errors import BpeSparkError
from bpe_spark.settings.mixture import Mixture, parse_weight
from bpe_spark.settings.reading import ReadOptions
from bpe_spark.stages.counts import RECORD, StoredCounts, read_counts
from bpe_spark.storage.files import Storage, absolute
from bpe_spark.storage.records import Json
from bpe_spark.storage.workspace import Workspace

_WORDS = ReadOptions(input_format="parquet", text_column="word")
_LONGEST_PATH = 4096


@dataclass(frozen=True)
class Source:
    """Exactly one of `files`, `frame`, `texts` and `stored` is set."""

    name: str
    options: ReadOptions
    weight: Fraction = Fraction(1)
    is_counts: bool = False
    """Whether each row is a word and its count, not a document."""
    files: Sequence[InputFile] = ()
    frame: Any = None
    texts: Iterable[Any] | None = None
    stored: StoredCounts | None = None
    description: str = ""
    digest: str | None = None
    """Of the content of `texts` or `frame`, once it has been read."""

    def identity(self) -> Json:
        """Equal only if the source gives the same words. Also what `run.json` says of it."""
        known: Json = {"weight": str(self.weight), "counts": self.is_counts}
        if self.stored:
            return known | {"folder": self.stored.folder, "key": self.stored.record["key"]}
        if self.digest:
            return known | {"digest": self.digest}
        files = [[file.location, file.size, file.modified] for file in self.files]
        return known | {"options": asdict(self.options), "files": files}


def is_frame(value: Any) -> bool:
    return hasattr(type(value), "mapInArrow")


def _is_path(value: Any) -> bool:
    if isinstance(value, str):
        return 0 < len(value) <= _LONGEST_PATH and "\n" not in value
    return isinstance(value, os.PathLike)


def named(inputs: Any, text_column: str = "text") -> list[tuple[str, Any]]:
    """Each input and its name. An input is a list of paths, a DataFrame, or an iterator of texts.

    A list of strings is a list of paths, unless one of them could not be a path.
    """
    if inputs is None:
        return []
    if isinstance(inputs, Mapping):
        return [(str(name), _one_input(each, text_column)) for name, each in inputs.items()]
    if isinstance(inputs, list | tuple) and any(map(is_frame, inputs)):
        return [
            (f"input {at + 1}", _one_input(each, text_column)) for at, each in enumerate(inputs)
        ]
    whole = _one_input(inputs, text_column)
    if isinstance(whole, list):
        return [(path, [path]) for path in whole]
    return [("DataFrame" if is_frame(whole) else "texts", whole)]


def _one_input(value: Any, text_column: str) -> Any:
    if is_frame(value):
        return value
    if isinstance(value, str | os.PathLike):
        return [os.fspath(value)]
    if isinstance(value, list | tuple) and all(map(_is_path, value)):
        return [os.fspath(path) for path in value]
    if not isinstance(value, Iterable) and not hasattr(value, "__getitem__"):
        raise BpeSparkError(f"an input is {value!r}. Give paths, a DataFrame or an iterable.")
    if hasattr(value, "columns") or hasattr(value, "column_names"):  # pandas, Arrow or datasets.
        _require_columns(list(getattr(value, "column_names", None) or value.columns), [text_column])
        value = value[text_column]
    texts = iter(value)
    head = list(islice(texts, 1))
    if head and isinstance(head[0], os.PathLike):
        return sorted(os.fspath(path) for path in chain(head, texts))
    return chain(head, texts)


def _require_columns(columns: list[str], needed: Sequence[str]) -> None:
    for name in needed:
        if name not in columns:
            raise BpeSparkError(
                f"the table has no column {name!r}. It has: {', '.join(map(str, columns))}."
            )


def require_input(inputs: Sequence[tuple[str, Any]]) -> None:
    if not inputs:
        raise BpeSparkError("there is nothing to read. Name files, folders or globs.")


def paths_in(inputs: Sequence[tuple[str, Any]]) -> list[str]:
    return [path for _, each in inputs if isinstance(each, list) for path in each]


def session_of(inputs: Sequence[tuple[str, Any]]) -> Any:
    """The SparkSession of the first DataFrame, if there is one."""
    return next((each.sparkSession for _, each in inputs if is_frame(each)), None)


def open_sources(
    inputs: Sequence[tuple[str, Any]],
    counts: Sequence[tuple[str, Any]],
    options: ReadOptions,
    mixture: Mixture,
    storage: Storage,
    exclude: Sequence[str] = (),
) -> list[Source]:
    """List and check what `named` gave. Nothing in the folders `exclude` is read."""
    require_input([*inputs, *counts])
    apart = mixture.weights or mixture.temperature
    if len(inputs) > 1 and not apart and all(isinstance(each, list) for _, each in inputs):
        inputs = [("corpus", paths_in(inputs))]
    sources = [open_source(name, each, options, storage, exclude) for name, each in inputs]
    sources += [_open_counts(name, each, storage) for name, each in counts]
    if counts and mixture.sample < 1:
        raise BpeSparkError("--sample chooses documents, and counts have none. Sample in `count`.")
    weights = _weights([source.name for source in sources], mixture.weights)
    return [replace(source, weight=weight) for source, weight in zip(sources, weights, strict=True)]


def open_source(
    name: str,
    value: Any,
    options: ReadOptions,
    storage: Storage,
    exclude: Sequence[str] = (),
    columns: Sequence[str] = (),
) -> Source:
    """`columns` are those that must be there beside the text."""
    if is_frame(value):
        _require_columns(value.columns, [options.text_column, *columns])
        return Source(name, options, frame=value, description="a DataFrame")
    if not isinstance(value, list):
        return Source(name, options, texts=value, description="an iterable of texts")
    for output in set(exclude).intersection(map(absolute, filter(None, value))):
        raise BpeSparkError(f"{output} is both an input and the --output. Use another --output.")
    try:
        listing = find_files(value, options, storage, exclude=exclude)
    except BpeSparkError as error:
        if len(value) > 1 and all(" " in path and "/" not in path for path in value):
            raise BpeSparkError(f"{error} If these are documents, pass iter(texts).") from None
        raise
    check_first(listing.files, options, storage, columns)
    return Source(name, options, files=listing.files, description=listing.describe())


def _open_counts(name: str, value: Any, storage: Storage) -> Source:
    if not is_frame(value) and not isinstance(value, list):
        raise BpeSparkError("counts must be Parquet, or a Spark DataFrame, of `word` and `count`.")
    if isinstance(value, list) and len(value) == 1:
        folder = absolute(value[0])
        if storage.size(folder) is None and (stored := read_counts(storage, folder)):
            words = f"{sum(shard.rows for shard in stored.shards):,} counted words"
            return Source(name, _WORDS, is_counts=True, stored=stored, description=words)
    source = open_source(name, value, _WORDS, storage, columns=["count"])
    for folder in {file.location.rpartition("/")[0] for file in source.files}:
        if RECORD.read(storage, folder):
            raise BpeSparkError(
                f"{folder} is from `bpe-spark count`. Let that finish, and give the folder itself "
                "to --counts, so that its settings are checked."
            )
    return replace(source, is_counts=True, description=f"word counts in {source.description}")


def _weights(names: list[str], given: Mapping[Any, Any] | Sequence[Any]) -> list[Fraction]:
    if not isinstance(given, Mapping) and given:
        if len(given) != len(names):
            raise BpeSparkError(f"there are {len(given)} weights for {len(names)} inputs.")
        return [parse_weight(weight) for weight in given]
    by_name = {os.fspath(name).rstrip("/"): weight for name, weight in dict(given or {}).items()}
    known = [name.rstrip("/") for name in names]
    for name in by_name.keys() - known:
        raise BpeSparkError(f"--weight names {name!r}, but the inputs are: {', '.join(names)}.")
    return [parse_weight(by_name.get(name, 1)) for name in known]


@contextmanager
def spooled(sources: Sequence[Source], workspace: Workspace) -> Iterator[list[Source]]:
    """The same sources, with each iterable written to files that tasks can read."""
    folder = f"{workspace.folder}/bpe-spark.texts"
    try:
        ready = list(sources)
        for at, source in enumerate(sources):
            if source.texts is not None:
                files, digest = spool(source.texts, f"{folder}/{at}", workspace.storage)
                ready[at] = replace(
                    source, options=ReadOptions(), texts=None, files=files, digest=digest
                )
        yield ready
    finally:
        workspace.storage.delete_folder(folder)
