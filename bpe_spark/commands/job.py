"""What `train` and `count` both do first: open the inputs, claim a folder, find checkpoints."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, fields, replace
from importlib import metadata
from typing import TypeVar

from bpe_spark.engine.budget import Budget
from bpe_spark.engine.cluster import Cluster
from bpe_spark.engine.engine import open_engine
from bpe_spark.errors import BpeSparkError, DamagedFileError
from bpe_spark.models.model import Model, Run, model_for
from bpe_spark.progress import Progress
from bpe_spark.settings.checks import flag
from bpe_spark.settings.requests import CountRequest, TrainRequest
from bpe_spark.settings.text import TextOptions
from bpe_spark.settings.training import TrainOptions
from bpe_spark.stages.sources import Source, named, open_sources, paths_in, session_of, spooled
from bpe_spark.stages.word_table import commit_table, count_sources
from bpe_spark.storage.checkpoints import Checkpoints
from bpe_spark.storage.files import absolute
from bpe_spark.storage.records import Json, fingerprint
from bpe_spark.storage.workspace import claim
from bpe_spark.version import __version__

_Result = TypeVar("_Result")
_MOST_FILES_RECORDED = 1000
Request = TrainRequest | CountRequest


@dataclass(frozen=True)
class Job:
    output: str
    text: TextOptions
    model: Model
    run: Run
    key: str
    """Identifies the inputs and every setting but the vocabulary size and the resources."""
    record: Json
    """What the output's record says of all that."""

    def despite_damage(self, work: Callable[[], _Result]) -> _Result:
        """Do `work`, again each time that it finds a checkpoint damaged, up to a point."""
        for _ in range(5):
            try:
                return work()
            except DamagedFileError as error:
                workspace = self.run.cluster.workspace
                workspace.check_owner()
                is_scratch = str(error).startswith(f"{workspace.folder}/")
                if not self.run.checkpoints.drop_damaged(error) and not is_scratch:
                    raise
                self.run.cluster.progress.warn(f"{error} Its stage is done again.")
        return work()


@contextmanager
def open_job(
    request: Request, work_folder: str, check_output: Callable[[Job], None]
) -> Iterator[Job]:
    """`check_output` may refuse the job, before anything of an earlier run is removed."""
    resources, output = request.resources, absolute(request.output or "")
    progress, folder = Progress(resources.quiet), f"{output}/{work_folder}"
    inputs, counts = named(request.inputs, request.read.text_column), named(request.counts)
    with open_engine(request.spark or session_of(inputs + counts), resources.master) as engine:
        storage = engine.storage(output, request.train.base, *paths_in(inputs + counts))
        sources = open_sources(inputs, counts, request.read, request.mixture, storage, [output])
        text = _with_settings_of_counts(request, sources)
        model = model_for(text, request.train, storage)
        _check_counts(sources, text, model, request.train, progress)
        with claim(storage, folder) as workspace, spooled(sources, workspace) as sources:
            budget = Budget.of(resources.memory_bytes)
            cluster = Cluster(engine, workspace, budget, progress, resources.partitions)
            for source in sources:
                progress.say(f"{source.name}: {source.description}")
            table = None
            if any(source.frame is not None for source in sources):
                # Only its content tells whether a DataFrame is the one in the checkpoints.
                table = count_sources(cluster, sources, model.split, request.mixture)
                sources = [
                    source if source.frame is None else replace(source, digest=facts["digest"])
                    for source, facts in zip(sources, table.sources, strict=True)
                ]
            record = _record(request, text, model, sources)
            key = fingerprint(record | {"versions": None})
            checkpoints = Checkpoints(workspace, key)
            job = Job(
                output,
                text,
                model,
                Run(cluster, checkpoints, sources, request.mixture),
                key,
                record | {"inputs": [_abridged(each) for each in record["inputs"]]},
            )
            try:
                check_output(job)
            except BpeSparkError:
                fresh = [shard.location for shard in table.shards] if table else []
                workspace.delete(name for name in fresh if name.startswith(folder + "/"))
                raise
            if checkpoints.stale:
                progress.say("the checkpoints are of other inputs or settings: starting afresh")
            for damage in checkpoints.damage:
                progress.warn(damage)
            if table:
                commit_table(checkpoints, "words", table)
            checkpoints.sweep()
            try:
                yield job
            except (BpeSparkError, OSError):
                # Free a full disk of the failed stage's files. Only the stored manifest counts.
                with suppress(BpeSparkError, OSError):
                    Checkpoints(workspace, key).sweep()
                raise
            checkpoints.sweep()


def _abridged(identity: Json) -> Json:
    files = identity.get("files", [])
    if len(files) <= _MOST_FILES_RECORDED:
        return identity
    return identity | {"files": files[:_MOST_FILES_RECORDED], "files_in_all": len(files)}


def _record(request: Request, text: TextOptions, model: Model, sources: Sequence[Source]) -> Json:
    settings = asdict(text) | asdict(request.train) | asdict(replace(request.mixture, weights=()))
    for name in ("vocab_size", "weights", "base"):
        del settings[name]
    libraries = {name: _version(name) for name in ("pyspark", "pyarrow", "numba", "regex")}
    return {
        "settings": settings | model.identity,
        "patterns": model.split.patterns,
        "inputs": [source.identity() for source in sources],
        "versions": {"bpe-spark": __version__, **libraries},
    }


def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:  # spark-submit brings its own pyspark, as a zip.
        return None


def _with_settings_of_counts(request: Request, sources: Sequence[Source]) -> TextOptions:
    """Options that were not given are those that the first stored counts were made with."""
    stored = next((source.stored for source in sources if source.stored), None)
    given = request.group(TextOptions)
    if not stored:
        return given
    changed = {f.name: getattr(given, f.name) for f in fields(given) if getattr(given, f.name)}
    if "model" not in request.given:
        del changed["model"]
    if given.special_tokens:
        changed["special_tokens"] = [*given.special_tokens, *stored.text.special_tokens]
    return replace(stored.text, **changed)


def _check_counts(
    sources: Sequence[Source],
    text: TextOptions,
    model: Model,
    options: TrainOptions,
    progress: Progress,
) -> None:
    if options.superword_from and any(source.is_counts for source in sources):
        raise BpeSparkError("--superword-from counts the text again, so it cannot use --counts.")
    for stored in (source.stored for source in sources if source.stored):
        if stored.record["settings"].get("base") and not options.base:
            raise BpeSparkError(
                f"{stored.folder} was counted for a --base. Give the same one here."
            )
        made, wanted = asdict(stored.split), asdict(model.split)
        if len(sources) == 1 and set(made["special_tokens"]) < set(wanted["special_tokens"]):
            progress.say("special tokens that are new since the count were not cut out of its text")
            made |= {name: wanted[name] for name in ("special_tokens", "take_space")}
        for name, value in made.items():
            listed = name in ("special_tokens", "take_space")
            if set(value) != set(wanted[name]) if listed else value != wanted[name]:
                option = flag({"take_space": "mask_token"}.get(name, name).removesuffix("s"))
                if stored.text.model != text.model:
                    option = "--model"
                raise BpeSparkError(
                    f"{stored.folder} was counted with another {option}, and counts of different "
                    "splits cannot be mixed. Count again with the same settings."
                )
