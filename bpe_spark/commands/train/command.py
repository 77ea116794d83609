"""The `train` command: learn, write the tokenizer files, and record the run."""

import time
from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any, ParamSpec, Protocol, cast, overload

from bpe_spark.commands.calls import python_call
from bpe_spark.commands.job import Job, ModelBuilder, despite_damage, open_job
from bpe_spark.commands.train.folder import TrainedFolder
from bpe_spark.commands.working import versions
from bpe_spark.models.model import model_for
from bpe_spark.models.run import Run
from bpe_spark.progress import amount, duration, series
from bpe_spark.settings.requests import PruneRequest, TrainRequest
from bpe_spark.settings.training import TrainOptions
from bpe_spark.storage.checkpoints import remove_checkpoints
from bpe_spark.storage.records import Json
from bpe_spark.tokenizer.tokenizer import Tokenizer

WORK_FOLDER = "checkpoints"
_Keywords = ParamSpec("_Keywords")


def run(request: TrainRequest) -> Tokenizer | dict[int, Tokenizer]:
    """Train a tokenizer and return it. A list of sizes gives a dict, with one for each.

    `inputs` is a path or a glob, a list of those, a Spark DataFrame, an iterable of strings, or a
    dict of any of these by name. It runs on `spark`, on `master` or on the active session, or else
    on this machine's cores. With `output` it is saved there, and the same call resumes it.
    """
    return make_tokenizers(request, model_for)


def make_tokenizers(
    request: TrainRequest | PruneRequest, build: ModelBuilder
) -> Tokenizer | dict[int, Tokenizer]:
    """Run the model that `build` gives and publish its tokenizers, unless they are there."""
    started = time.monotonic()
    with open_job(request, WORK_FOLDER, build) as job:
        sizes = job.model.sizes
        folder = TrainedFolder(job, sizes, job.model.file_names)
        folder.check()
        finished, workspace = folder.finished(), job.cluster.workspace
        tokenizers = finished or _train(request, job, folder, started)
        if not request.keep_checkpoints:
            if finished and workspace.scratch_files():
                job.cluster.progress.warn(
                    f"removing the checkpoints in {workspace.folder}, which hold text of the "
                    "corpus. They stay only with --keep-checkpoints."
                )
            remove_checkpoints(workspace)
    if request.output is not None:
        folder.check_beside_model()
    return tokenizers if isinstance(request.vocab_size, Sequence) else tokenizers[sizes[0]]


class _TrainCall(Protocol[_Keywords]):
    """For type checkers: the result is a dict only for a list of sizes."""

    @overload
    def __call__(  # type: ignore[overload-overlap]
        self, inputs: Any = None, *, vocab_size: Sequence[int], **options: Any
    ) -> dict[int, Tokenizer]: ...
    @overload
    def __call__(self, *inputs: _Keywords.args, **options: _Keywords.kwargs) -> Tokenizer: ...


def typed_by_sizes(call: Callable[_Keywords, Any]) -> _TrainCall[_Keywords]:
    return cast(_TrainCall[_Keywords], call)


train = typed_by_sizes(python_call("train", TrainRequest, run))


def _train(
    request: TrainRequest | PruneRequest, job: Job, folder: TrainedFolder, started: float
) -> dict[int, Tokenizer]:
    progress = job.cluster.progress
    run = job.start(again=request.overwrite and folder.holds_this_run)
    learned = despite_damage(run, lambda: job.model.train(run))
    tokenizers = dict(zip(job.model.sizes, learned, strict=True))
    if request.output is not None:
        folder.write(tokenizers, _record(request, job, run, learned, started))
    if request.keep_checkpoints:
        run.checkpoints.keep()
    for size, tokenizer in tokenizers.items():
        if len(tokenizer) < size:
            progress.warn(
                f"reached {len(tokenizer):,} of {size:,} tokens: {_why_short(request.train)}"
            )
    for line in run.remarks:
        progress.say(line)
    where = "" if request.output is None else f": {folder.location}"
    elapsed = duration(time.monotonic() - started)
    progress.say(f"{job.model.verb} {_summary(run, learned)} in {elapsed}{where}")
    return tokenizers


def _record(
    request: TrainRequest | PruneRequest,
    job: Job,
    run: Run,
    tokenizers: Sequence[Tokenizer],
    started: float,
) -> Json:
    """What `run.json` says of the run."""
    engine = job.cluster.engine
    return {
        "reached": [len(tokenizer) for tokenizer in tokenizers],
        "base": request.train.parent and str(request.train.parent),
        "resources": asdict(request.resources) | {"master": engine.master},
        # The examples of bad records may quote the corpus, and this folder gets published.
        "sources": [
            {name: fact for name, fact in source.items() if name != "examples"}
            for source in _sources_read(run)
        ],
        **run.figures,
        "seconds": round(time.monotonic() - started, 2),
        "start_seconds": round(engine.start_seconds, 2),
        "job_seconds": round(job.cluster.progress.stage_seconds, 2),
        **job.identity.description,
        "versions": versions(),
    }


def _sources_read(run: Run) -> list[Json]:
    words = run.checkpoints.get("words")
    return words.facts["sources"] if words else []


def _why_short(options: TrainOptions) -> str:
    short = " short enough" if options.max_token_length else ""
    return (
        f"nothing else{short} occurs {max(options.min_frequency, 1)} or more times. "
        "Use more text, or a lower --min-frequency."
    )


def _summary(run: Run, tokenizers: Sequence[Tokenizer]) -> str:
    sizes = series(f"{len(tokenizer):,}" for tokenizer in tokenizers)
    text, share = sum(source["bytes"] for source in _sources_read(run)), run.mixture.sample
    sample = f"a {share * 100:g}% sample of " if share < 1 else ""
    return f"{sizes} tokens" + (f" from {sample}{amount(text)} of text" if text else "")
