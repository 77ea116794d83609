"""What a command was given to read: files, DataFrames, iterables and counts, with their weights."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from fractions import Fraction
from functools import cache
from math import ceil
from reprlib import repr as short_repr
from typing import Any

import pyarrow as pa

from bpe_spark.corpus.columns import Route, check_text, text_holders
from bpe_spark.corpus.documents import no_column
from bpe_spark.corpus.files import InputFile, MissingInputError, find_files
from bpe_spark.corpus.in_memory import peek, texts_of
from bpe_spark.corpus.names import Name
from bpe_spark.corpus.reader import checked_files
from bpe_spark.corpus.spool import spool
from bpe_spark.errors import BpeSparkError, in_python_call
from bpe_spark.progress import series
from bpe_spark.settings.mixture import Mixture, parse_weight
from bpe_spark.settings.reading import ReadOptions, defaults_unless_heeded
from bpe_spark.settings.resources import MIN_MEMORY
from bpe_spark.stages.counts import RECORD, StoredCounts, read_counts
from bpe_spark.storage.files import Storage, absolute, is_remote
from bpe_spark.storage.records import Json
from bpe_spark.storage.workspace import Workspace

_WORDS = ReadOptions(input_format="parquet", text_column="word")
_LONGEST_PATH = 4096
_COUNTS_WANTED = "Give Parquet, or a Spark DataFrame, with the columns `word` and `count`."


@dataclass(frozen=True)
class Source:
    """Exactly one of `files`, `frame`, `texts` and `stored` is set."""

    name: str
    options: ReadOptions
    weight: Fraction = Fraction(1)
    is_counts: bool = False
    """Whether each row is a word and its count, not a document."""
    files: Sequence[InputFile] = ()
    origins: Sequence[str] = ()
    """For each of `files`, the input that first named it, as the user gave that."""
    frame: Any = None
    texts: Iterable[Any] | None = None
    stored: StoredCounts | None = None
    description: str = ""
    warnings: Sequence[str] = ()
    """Lines that tell what was left out, to be shown even in a quiet run."""
    digest: str | None = None
    """Of the content of `texts` or `frame`, once it has been read."""

    def identity(self, *, as_spelled: bool = False) -> Json:
        """Equal only if the source gives the same words. Also what `run.json` says of it.

        Locations have no links and no `..`, unless they are `as_spelled`, as 0.1.0 stored them.
        """
        known: Json = {"weight": str(self.weight), "counts": self.is_counts}
        if self.digest:
            return known | {"digest": self.digest}
        locations = [self.stored.folder] if self.stored else [file.location for file in self.files]
        locations = locations if as_spelled else real_locations(locations)
        if self.stored:
            return known | {"folder": locations[0], "key": self.stored.record["key"]}
        options = asdict(self.options)
        files: list[list[Any]] = [
            [location, file.size, file.modified]
            for location, file in zip(locations, self.files, strict=True)
        ]
        if not as_spelled:  # What counts is how each file is read, whatever decided that.
            del options["input_format"]
            for stamp, file in zip(files, self.files, strict=True):
                named = Name.of(stamp[0])
                if (named.format, named.codec) != (file.format, file.codec):
                    stamp += [file.format, file.codec]
        return known | {"options": options, "files": files}


def in_effect(identity: Json) -> Json:
    """A source's `identity`, with the default for each option that none of its files heeds."""
    if "options" not in identity:
        return identity
    stamps = identity["files"]
    formats = {stamp[3] if stamp[3:] else Name.of(stamp[0]).format for stamp in stamps}
    return identity | {"options": identity["options"] | defaults_unless_heeded(formats)}


def real_locations(locations: Sequence[str]) -> list[str]:
    """Each without links and `..`."""
    real_folder = cache(os.path.realpath)

    def resolved(location: str) -> str:
        folder, _, name = location.rpartition("/")
        if name == ".." or os.path.islink(location):  # noqa: PTH114 (A path may be too long.)
            return os.path.realpath(location)
        return f"{real_folder(folder or '/').rstrip('/')}/{name}"

    return [location if is_remote(location) else resolved(location) for location in locations]


def memory_left(sources: Sequence[Source], memory: int) -> int:
    """What remains of a process's `memory` while it unpacks the most demanding file."""
    files = (file for source in sources for file in source.files if file.window)
    if not (file := max(files, key=lambda file: file.window, default=None)):
        return memory
    if memory - file.window < MIN_MEMORY:
        raise BpeSparkError(
            f"{file.location} was compressed with `zstd --long`, so that reading it takes a window "
            f"of {ceil(file.window / 2**20):,} MiB. Raise --memory to "
            f"{ceil((file.window + MIN_MEMORY) / 2**20)}m or more, or compress it again without."
        )
    return memory - file.window


def is_frame(value: Any) -> bool:
    return hasattr(type(value), "mapInArrow")


def _is_of_spark(value: Any) -> bool:
    """Told by name, since a Column seems to have every attribute."""
    return type(value).__module__.startswith("pyspark.")


def _is_path(value: Any) -> bool:
    if isinstance(value, str):
        return 0 < len(value) <= _LONGEST_PATH and "\n" not in value and "\0" not in value
    return isinstance(value, os.PathLike)


def named_inputs(inputs: Any, text_column: str | Sequence[str] = "text") -> list[tuple[str, Any]]:
    """Each input and its name. An input is a list of paths, a DataFrame, or an iterator of texts.

    A list of strings is a list of paths, unless one of them could not be a path.
    """
    if inputs is None:
        return []
    options = ReadOptions(text_column=text_column)
    if isinstance(inputs, Mapping) and not _has_splits(inputs):
        return [(str(name), _one_input(each, options)) for name, each in inputs.items()]
    if isinstance(inputs, list | tuple) and any(map(is_frame, inputs)):
        return [(f"input {at + 1}", _one_input(each, options)) for at, each in enumerate(inputs)]
    whole = _one_input(inputs, options)
    if isinstance(whole, list):
        return [(path, [path]) for path in whole]
    return [("DataFrame" if is_frame(whole) else "texts", whole)]


def named_counts(counts: Any) -> list[tuple[str, Any]]:
    """As `named_inputs`, for word counts, which are never an iterable."""
    with suppress(BpeSparkError):  # Its message would be of texts.
        named = named_inputs(counts)
        if all(is_frame(each) or isinstance(each, list) for _, each in named):
            return named
    raise BpeSparkError(f"--counts cannot be this {type(counts).__name__}. {_COUNTS_WANTED}")


def _has_splits(value: Any) -> bool:
    """Whether it is one of the `datasets` library's dicts of `train`, `test` and the like."""
    return any(kind.__name__.endswith("DatasetDict") for kind in type(value).__mro__)


def _one_input(value: Any, options: ReadOptions) -> Any:
    if _has_splits(value):
        if len(splits := [repr(str(split)) for split in value]) != 1:
            raise BpeSparkError(
                f"the DatasetDict has the splits {series(splits or ['none'])}. Pass one, as in "
                "dataset['train'], or dict(dataset) to read them all."
            )
        (value,) = value.values()
    if _is_of_spark(value) and hasattr(type(value), "to_spark"):  # Of its pandas API.
        return value.to_spark()
    if is_frame(value):
        return value
    if _is_of_spark(value):
        raise BpeSparkError(
            f"an input is a Spark {type(value).__name__}. Pass a DataFrame, and name the column "
            "of its text with --text-column."
        )
    if isinstance(value, str) and value and not _is_path(value):
        raise BpeSparkError(
            f"the input {short_repr(value)} is not a path. If it is a document, pass iter([text])."
        )
    if isinstance(value, str | os.PathLike):
        return [os.fspath(value)]
    if isinstance(value, list | tuple) and all(map(_is_path, value)):
        return [os.fspath(path) for path in value]
    if not isinstance(value, Iterable) and not hasattr(value, "__getitem__"):
        raise BpeSparkError(f"an input is {value!r}. Give paths, a DataFrame or an iterable.")
    first, texts = peek(texts_of(value, options))
    return sorted(map(os.fspath, texts)) if isinstance(first, os.PathLike) else texts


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
    outputs: Sequence[str] = (),
    apart: bool = False,
) -> list[Source]:
    """List and check what `named_inputs` gave. None of `outputs` may be an input itself.

    Paths are joined into one source, unless they have weights or are to be kept `apart`.
    """
    require_input([*inputs, *counts])
    apart = apart or bool(mixture.weights or mixture.temperature)
    if len(inputs) > 1 and not apart and all(isinstance(each, list) for _, each in inputs):
        inputs = [("corpus", paths_in(inputs))]
    sources = [open_source(name, each, options, storage, outputs) for name, each in inputs]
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
    outputs: Sequence[str] = (),
    columns: Sequence[str] = (),
) -> Source:
    """`columns` are those that must be there beside the text."""
    if is_frame(value):
        text_routes(value, options)
        for column in set(columns).difference(value.columns):
            raise no_column("the DataFrame", [column], value.columns, options)
        return Source(name, options, frame=value, description="a DataFrame")
    if not isinstance(value, list):
        return _open_texts(name, value, options)
    for output in set(real_locations(outputs)) & set(
        real_locations([absolute(x) for x in value if x])
    ):
        raise BpeSparkError(f"{output} is both an input and the --output. Use another --output.")
    try:
        listing = find_files(value, options, storage)
    except MissingInputError as error:
        is_one_word = len(value) == 1 and re.fullmatch(r"[\w-]+", value[0], re.ASCII)
        if not in_python_call() or is_one_word or not any(map(_may_be_sentence, value)):
            raise
        hint = "Pass documents as iter(texts), since a list holds paths."
        raise BpeSparkError(f"{error} {hint}") from None
    files, warnings = checked_files(listing.files, options, storage, columns)
    return Source(
        name,
        options,
        files=files,
        origins=listing.origins,
        description=listing.describe(),
        warnings=listing.warnings() + warnings,
    )


def _open_texts(name: str, texts: Iterable[Any], options: ReadOptions) -> Source:
    """Warns of an iterable of paths, such as `glob.iglob` gives, or a set of them."""
    first, texts = peek(texts)
    warnings = []
    if isinstance(first, str) and re.search(r"[./]", first) and os.path.isfile(first):  # noqa: PTH113 (A text may be too long.)
        warnings.append(
            f"the first text, {first!r}, is the name of a file, but is read as a document. "
            "To read files, pass a list of nothing but paths."
        )
    return Source(name, options, texts=texts, description="an iterable of texts", warnings=warnings)


def text_routes(frame: Any, options: ReadOptions) -> list[Route]:
    """How `--text-column` leads to a DataFrame's text. Refuses a DataFrame in which it does not."""
    from bpe_spark.engine.spark.frames import column_type

    if not (holders := text_holders(frame.columns, options)):
        raise no_column("the DataFrame", options.text_columns, frame.columns, options)
    holders = [name for name in frame.columns if name in holders]
    schema = pa.schema((name, column_type(frame, name)) for name in holders)
    return check_text(schema, "the DataFrame", options)


def _may_be_sentence(path: str) -> bool:
    """It has no folder before its first space, and no extension."""
    return "/" not in path.partition(" ")[0] and not re.search(r"\.\w+$|\*", path)


def _open_counts(name: str, value: Any, storage: Storage) -> Source:
    if isinstance(value, list) and len(value) == 1:
        folder = absolute(value[0])
        if storage.size(folder) is None and (stored := read_counts(storage, folder)):
            words = f"{sum(shard.rows for shard in stored.shards):,} counted words"
            return Source(name, _WORDS, is_counts=True, stored=stored, description=words)
    for path in value if isinstance(value, list) else ():
        if (form := Name.of(path).format) in ("csv", "tsv", "jsonl"):
            raise BpeSparkError(
                f"--counts cannot be {form.upper()}, as {path} is. {_COUNTS_WANTED}"
            )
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
    by_name = by_input("--weight", dict(given or {}), names)
    return [parse_weight(by_name.get(name.rstrip("/"), 1)) for name in names]


def by_input(flag: str, given: Mapping[Any, Any], names: Sequence[str]) -> dict[str, Any]:
    """`given`, by names without a last slash. Each must be that of an input."""
    by_name = {_name_of(name).rstrip("/"): value for name, value in given.items()}
    for name in by_name.keys() - {name.rstrip("/") for name in names}:
        raise BpeSparkError(f"{flag} names {name!r}, but the inputs are: {', '.join(names)}.")
    return by_name


def _name_of(key: Any) -> str:
    return os.fspath(key) if isinstance(key, os.PathLike) else str(key)


@contextmanager
def spooled(sources: Sequence[Source], workspace: Workspace) -> Iterator[list[Source]]:
    """The same sources, with each iterable written to files that tasks can read."""
    folder = f"{workspace.folder}/bpe-spark.texts"
    try:
        ready = list(sources)
        for at, source in enumerate(sources):
            if source.texts is not None:
                options = ReadOptions(on_error=source.options.on_error)
                skips = options.on_error == "skip"
                files, digest = spool(
                    source.texts,
                    f"{folder}/{at}",
                    workspace.storage,
                    name=source.name,
                    keep_invalid=skips,
                )
                ready[at] = replace(source, options=options, texts=None, files=files, digest=digest)
        yield ready
    finally:
        workspace.storage.delete_folder(folder)
