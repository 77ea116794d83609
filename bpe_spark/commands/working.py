"""What every command that runs tasks does with its sources and its output folder."""

import errno
import os
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from importlib import metadata
from typing import Any
from urllib.parse import unquote

from bpe_spark.engine.budget import Budget
from bpe_spark.engine.cluster import Cluster, Task
from bpe_spark.engine.engine import Engine
from bpe_spark.errors import BpeSparkError
from bpe_spark.kernels.cache import when_compiling
from bpe_spark.progress import Progress
from bpe_spark.settings.requests import CorpusRequest
from bpe_spark.settings.resources import Resources
from bpe_spark.stages.sources import Source, memory_left, spooled
from bpe_spark.storage.checkpoints import remove_checkpoints
from bpe_spark.storage.files import Storage, absolute
from bpe_spark.storage.output import Move
from bpe_spark.storage.records import Json
from bpe_spark.storage.stores import settings_prefixes
from bpe_spark.storage.workspace import Workspace, claim
from bpe_spark.version import __version__


def output_folder(request: CorpusRequest) -> str | None:
    return None if request.output is None else absolute(request.output)


def budget_of(resources: Resources, sources: Sequence[Source]) -> Budget:
    budget = Budget.of(memory_left(sources, resources.memory_bytes))
    if resources.driver_python_memory:
        return budget._replace(symbols=Budget.of(resources.driver_bytes).symbols)
    return budget


@contextmanager
def working(
    request: CorpusRequest,
    engine: Engine,
    storage: Storage,
    work_folder: str,
    sources: Sequence[Source],
    *,
    tasks_publish: bool = False,
) -> Iterator[tuple[Cluster, list[Source]]]:
    """Claim `work_folder` in the output, and yield a cluster and sources that its tasks can read.

    A request with no output has a temporary one.
    """
    resources, progress = request.resources, Progress(request.quiet)
    work_dir = None if request.work_dir is None else absolute(request.work_dir)
    prefixes = tuple(settings_prefixes(work_dir))
    if prefixes and not any(name.startswith(prefixes) for name in storage.hadoop):
        storage = Storage({**storage.hadoop, **engine.storage(work_dir).hadoop})
    with ExitStack() as stack:
        folder = output_folder(request) or stack.enter_context(
            tempfile.TemporaryDirectory(prefix="bpe-spark-")
        )
        stack.enter_context(when_compiling(progress.note_compiling))
        workspace = stack.enter_context(claim(storage, f"{folder}/{work_folder}", work_dir))
        _warn_of_work_left(workspace, progress)
        engine.driver_memory = resources.driver_bytes
        budget = budget_of(resources, sources)
        cluster = Cluster(engine, workspace, budget, progress, resources.partitions)
        workspace = replace(workspace, tasks_publish=tasks_publish, deleter=cluster.delete)
        if request.output is None and work_dir:  # No later run could take its checkpoints up.
            stack.callback(_discard, cluster.workspace)
        spools = stack.enter_context(spooled(sources, workspace))
        yield cluster._replace(workspace=workspace), spools


def _discard(workspace: Workspace) -> None:
    with suppress(BpeSparkError, OSError):
        remove_checkpoints(workspace)


def _warn_of_work_left(workspace: Workspace, progress: Progress) -> None:
    home = workspace.home
    if home != workspace.folder and replace(workspace, folder=home).scratch_files():
        progress.warn(
            f"{home} holds the work of a run without --work-dir, which this one does not use. "
            "Delete it, or leave --work-dir out to go on from there."
        )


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
    """What an object store or a second file system has to copy is shared among the executors."""
    storage = cluster.workspace.storage
    if copies := [move for move in moves if not _renamed(storage, move[0].location, move[1])]:
        size = sum(file.size for file, _ in copies)
        tasks = min(len(copies), cluster.task_count(size))
        cluster.map("publishing", _copy, [copies[at::tasks] for at in range(tasks)], size)


def _renamed(storage: Storage, source: str, target: str) -> bool:
    """Give a file its final name, if that takes no copying."""
    system, path = storage.resolve(target)
    if system.type_name not in ("local", "hdfs") or not storage.is_one_system(source, target):
        return False
    system.create_dir(path.rpartition("/")[0])
    try:  # With a link, a run that stops here still has every file that it recorded.
        os.link(source, target)
    except OSError as error:
        if error.errno == errno.EXDEV:
            return False
        system.move(storage.resolve(source)[1], path)
    return True


def _copy(task: Task, moves: Sequence[Move]) -> None:
    for file, target in moves:
        task.storage.copy(file.location, target)
        task.advance(file.size)


def versions() -> Json:
    libraries = {name: _version(name) for name in ("pyspark", "pyarrow", "numba", "regex")}
    return {"bpe-spark": __version__, **libraries}


def _version(package: str) -> str | None:
    if package == "pyspark" and package in sys.modules:  # spark-submit puts its own first.
        return str(sys.modules[package].__version__)
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None
