"""What every command that runs tasks does with its sources and its output folder."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib import metadata
from typing import Any
from urllib.parse import unquote

from bpe_spark.engine.budget import Budget
from bpe_spark.engine.cluster import Cluster, Task
from bpe_spark.engine.engine import Engine
from bpe_spark.kernels.cache import when_compiling
from bpe_spark.progress import Progress
from bpe_spark.settings.requests import CorpusRequest
from bpe_spark.stages.sources import Source, memory_left, spooled
from bpe_spark.storage.files import Storage, absolute
from bpe_spark.storage.output import Move
from bpe_spark.storage.records import Json
from bpe_spark.storage.workspace import claim
from bpe_spark.version import __version__


def output_folder(request: CorpusRequest) -> str | None:
    return None if request.output is None else absolute(request.output)


@contextmanager
def working(
    request: CorpusRequest,
    engine: Engine,
    storage: Storage,
    work_folder: str,
    sources: Sequence[Source],
) -> Iterator[tuple[Cluster, list[Source]]]:
    """Claim `work_folder` in the output, and yield a cluster and sources that its tasks can read.

    A request with no output works in a temporary folder.
    """
    resources, progress = request.resources, Progress(request.quiet)
    with ExitStack() as stack:
        folder = output_folder(request) or stack.enter_context(
            tempfile.TemporaryDirectory(prefix="bpe-spark-")
        )
        stack.enter_context(when_compiling(progress.note_compiling))
        workspace = stack.enter_context(claim(storage, f"{folder}/{work_folder}"))
        budget = Budget.of(memory_left(sources, resources.memory_bytes))
        cluster = Cluster(engine, workspace, budget, progress, resources.partitions)
        yield cluster, stack.enter_context(spooled(sources, workspace))


def describe_sources(progress: Progress, sources: Sequence[Source]) -> None:
    for source in sources:
        progress.say(f"{source.name}: {source.description}")
        for warning in source.warnings:
            progress.warn(warning)


def input_files(sources: Sequence[Source], *tokenizers: Any) -> Iterator[str]:
    """The location of each file that a run reads. `tokenizers` count if they are paths."""
    for source in sources:
        yield from (file.location for file in source.files)
        if source.stored:
            yield from (shard.location for shard in source.stored.shards)
        if source.frame is not None:
            yield from (absolute(unquote(uri)) for uri in source.frame.inputFiles())
    for name in tokenizers:
        if isinstance(name, str | os.PathLike):
            yield from (absolute(name), f"{absolute(name)}/tokenizer.json")


def move_into_place(cluster: Cluster, moves: Sequence[Move]) -> None:
    """An object store has to copy, which is slow enough to be shared among the executors."""
    storage = cluster.workspace.storage
    system, _ = storage.resolve(cluster.workspace.folder)
    if system.type_name not in ("local", "hdfs"):
        size = sum(file.size for file, _ in moves)
        tasks = min(len(moves), cluster.task_count(size))
        cluster.map("publishing", _copy, [moves[at::tasks] for at in range(tasks)], size)
        return
    for file, target in moves:
        path = storage.resolve(target)[1]
        system.create_dir(path.rpartition("/")[0])
        try:  # With a link, a run that stops here still has every file that it recorded.
            os.link(file.location, target)
        except OSError:
            system.move(storage.resolve(file.location)[1], path)


def _copy(task: Task, moves: Sequence[Move]) -> None:
    for file, target in moves:
        task.storage.copy(file.location, target)
        task.advance(file.size)


def versions() -> Json:
    libraries = {name: _version(name) for name in ("pyspark", "pyarrow", "numba", "regex")}
    return {"bpe-spark": __version__, **libraries}


def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:  # spark-submit brings its own pyspark, as a zip.
        return None
