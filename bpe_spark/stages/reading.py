"""Run a function over the documents of sources, whether they are in files or in DataFrames."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

import pyarrow as pa

from bpe_spark.corpus.columns import pieces, text_of
from bpe_spark.corpus.documents import Tally, batch_of, joined
from bpe_spark.corpus.ranges import FileRange, expansion, plan_tasks, total_work, work_bytes
from bpe_spark.corpus.reader import read_range
from bpe_spark.engine.cluster import Cluster, Task
from bpe_spark.progress import Progress, counted
from bpe_spark.settings.reading import ReadOptions
from bpe_spark.stages.sources import Source, text_routes

_Result = TypeVar("_Result")
_Batches = Iterator[pa.RecordBatch]
_FRAME = "the DataFrame"


class Share(NamedTuple):
    """One task's share of a source."""

    source: int
    """Its index among the sources."""
    nbytes: int | None
    """About how much text there is, if that is known."""
    batches: Iterator[pa.RecordBatch]
    """The documents are column 0. A source of counts has `count` after them."""


_Function = Callable[[Task, Share], _Result]


def map_sources(
    cluster: Cluster, name: str, function: _Function[_Result], sources: Sequence[Source]
) -> list[list[tuple[_Result, Tally]]]:
    """For each source, what `function` returned for each share of it, and what was read."""
    results: list[list[tuple[_Result, Tally]]] = [[] for _ in sources]
    files = [file for source in sources for file in source.files]
    if total := total_work(files):
        task_bytes = math.ceil(total / cluster.task_count(total))
        items = [
            (at, source.options, _columns(source), splits)
            for at, source in enumerate(sources)
            for splits in plan_tasks(source.files, source.options, task_bytes)
        ]
        size = sum(file.size for file in files)
        done = cluster.map(name, partial(_on_files, function), items, size)
        for (at, *_), result in zip(items, done, strict=True):
            results[at].append(result)
    for at, source in enumerate(sources):
        if source.frame is not None:
            job = partial(_on_frame, function, at)
            shares = map_frame(cluster, name, job, source.frame, source.options, _columns(source))
            results[at] = [each for _, each in shares]
    return results


def report_skipped(progress: Progress, tally: Tally) -> None:
    if tally.skipped:
        progress.warn(f"skipped {counted(tally.skipped, 'bad record')}, among them:")
        for example in tally.examples:
            progress.warn(f"  {example}")


def read_ranges(
    task: Task,
    splits: Sequence[FileRange],
    options: ReadOptions,
    tally: Tally,
    columns: Sequence[str],
) -> Iterator[pa.RecordBatch]:
    """Progress is counted in bytes of the files."""
    for split in splits:
        left = split.end - split.start
        for batch in read_range(split, options, task.storage, tally, columns=columns):
            yield batch
            done = min(batch.column(0).nbytes // expansion(split.file), left)
            left -= done
            task.advance(done)
        task.advance(left)


def _columns(source: Source) -> list[str]:
    return ["count"] if source.is_counts else []


def _on_files(
    function: _Function[_Result],
    task: Task,
    item: tuple[int, ReadOptions, list[str], list[FileRange]],
) -> tuple[_Result, Tally]:
    at, options, columns, splits = item
    tally = Tally()
    batches = read_ranges(task, splits, options, tally, columns)
    return function(task, Share(at, sum(map(work_bytes, splits)), batches)), tally


def _on_frame(
    function: _Function[_Result], at: int, task: Task, batches: _Batches, tally: Tally
) -> tuple[_Result, Tally]:
    return function(task, Share(at, None, batches)), tally


def map_frame(
    cluster: Cluster,
    name: str,
    function: Callable[[Task, _Batches, Tally], _Result],
    frame: Any,
    options: ReadOptions,
    columns: Sequence[str],
) -> list[tuple[int, _Result]]:
    """Each partition's number, and what `function` returned for it.

    It is given batches as `read_ranges` gives them, and the tally in which they are counted.
    """
    frame, holders = _text_and_columns(frame, options, columns)
    job = partial(_on_partition, function, holders, options, columns)
    return cluster.map_frame(name, job, frame)


def _on_partition(
    function: Callable[[Task, _Batches, Tally], _Result],
    holders: Mapping[str, int],
    options: ReadOptions,
    columns: Sequence[str],
    task: Task,
    batches: _Batches,
) -> _Result:
    """Progress is counted in bytes of text."""
    tally = Tally()

    def checked() -> _Batches:
        for documents, rows in frame_documents(batches, holders, options, tally):
            yield batch_of([documents, *rows.columns[len(holders) :]], options, columns)
            task.advance(documents.nbytes)

    return function(task, checked(), tally)


def _text_and_columns(
    frame: Any, options: ReadOptions, columns: Sequence[str]
) -> tuple[Any, dict[str, int]]:
    """Of `frame`, what holds the text and then `columns`; and the `holders` of the former.

    The columns are numbered, since `mapInArrow` takes no name that has a dot, or is there twice.
    """
    # Spark itself steps through one list or map, and then reads no other member of a struct.
    routes = text_routes(frame, options)
    reached = (route.steps if route.collections < 2 else route.steps[:1] for route in routes)
    holders = list(dict.fromkeys(reached))
    selected = [
        ".".join("`" + step.replace("`", "``") + "`" for step in steps) + f" AS `{at}`"
        for at, steps in enumerate([*holders, *((column,) for column in columns)])
    ]
    return frame.selectExpr(*selected), {".".join(x): at for at, x in enumerate(holders)}


def first_documents(source: Source, count: int) -> pa.StringArray:
    """Those in the first `count` rows of a DataFrame, on the driver. Bad ones are passed over."""
    from bpe_spark.engine.spark.frames import column_type

    frame, holders = _text_and_columns(source.frame, source.options, ())
    rows = [row.asDict(recursive=True) for row in frame.limit(count).collect()]
    schema = pa.schema((name, column_type(frame, name)) for name in frame.columns)
    batch = pa.RecordBatch.from_pylist(rows, schema)
    lenient = replace(source.options, on_error="skip")
    runs = frame_documents([batch], holders, lenient, Tally())
    return pa.concat_arrays([joined([]), *(documents for documents, _ in runs)])


def frame_documents(
    batches: Iterable[pa.RecordBatch],
    holders: Mapping[str, int],
    options: ReadOptions,
    tally: Tally,
) -> Iterator[tuple[pa.StringArray, pa.RecordBatch]]:
    """Runs of checked documents, each with its rows.

    `holders` has the real name and the place of each column that may hold the text.
    """
    for batch in batches:
        named = batch.select(list(holders.values())).rename_columns(list(holders))
        for documents, rows in pieces(
            text_of(named, _FRAME, options), _FRAME, None, options, tally
        ):
            tally.count(documents)
            yield documents, batch[rows]
