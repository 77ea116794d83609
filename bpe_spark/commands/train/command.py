"""The `train` command: learn, write the tokenizer files, and record the run."""

import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from functools import partial
from typing import Any

from bpe_spark.commands.calls import python_call
from bpe_spark.commands.job import Job, Request, open_job
from bpe_spark.errors import BpeSparkError
from bpe_spark.progress import amount, duration, series
from bpe_spark.settings.requests import TrainRequest
from bpe_spark.storage.files import Storage
from bpe_spark.storage.records import Json, RecordFormat, checksum
from bpe_spark.storage.workspace import TakenOverError
from bpe_spark.tokenizer.exports import FILES
from bpe_spark.tokenizer.tokenizer import Tokenizer

RUN = RecordFormat("run.json", "bpe-spark run", 1)


def run(request: TrainRequest) -> Any:
    """Train a tokenizer, write it to `output`, and return it. Several sizes give one for each.

    `inputs` is a path or a glob, a list of those, a Spark DataFrame, an iterable of strings, or a
    dict of any of these by name. It runs on `spark`, or on the active session, or in local mode.
    """
    tokenizers, size = _train(request), request.vocab_size
    return tokenizers if isinstance(size, Sequence) else tokenizers[size]


train = python_call("train", TrainRequest, run)


def _train(request: Request) -> dict[int, Tokenizer]:
    """The tokenizer of each size asked for."""
    started, sizes = time.monotonic(), request.train.sizes
    with open_job(request, "checkpoints", partial(_check_output, request)) as job:
        cluster = job.run.cluster
        storage, progress = cluster.workspace.storage, cluster.progress
        folders = _folders(job.output, sizes)
        if _is_finished(job, sizes):
            progress.say(f"{job.output} already holds this tokenizer: nothing to do")
            return {
                size: Tokenizer.load(folder, storage=storage) for size, folder in folders.items()
            }

        def learn() -> list[Tokenizer]:
            job.run.figures.clear()
            job.run.remarks.clear()
            return job.model.train(job.run)

        tokenizers = dict(zip(sizes, job.despite_damage(learn), strict=True))
        _save(request, job, tokenizers, started)
        for size, tokenizer in tokenizers.items():
            if len(tokenizer) < size:
                progress.warn(
                    f"reached {len(tokenizer):,} of {size:,} tokens: {_why_short(request)}"
                )
        for line in [*job.run.remarks, _summary(job, tokenizers, started)]:
            progress.say(line)
        return tokenizers


def _folders(output: str, sizes: list[int]) -> dict[int, str]:
    return {size: f"{output}/{size}" if len(sizes) > 1 else output for size in sizes}


def _earlier(job: Job) -> Json:
    return RUN.read_if_intact(job.run.cluster.workspace.storage, job.output)


def _checksums(job: Job, sizes: list[int]) -> dict[str, str]:
    """Of each file that we might write and that is there, by its path in the output."""
    storage = job.run.cluster.workspace.storage
    locations = [
        f"{folder}/{name}" for folder in _folders(job.output, sizes).values() for name in FILES
    ]
    return {
        location.removeprefix(job.output + "/"): checksum(storage.read(location))
        for location in locations
        if storage.size(location) is not None
    }


def _edited(job: Job, earlier: Json) -> list[str]:
    """A config that the user has added to is still the same tokenizer."""
    return [
        name
        for name, digest in _checksums(job, earlier["vocab_sizes"]).items()
        if digest != earlier["files"].get(name, digest) and not name.endswith("_config.json")
    ]


def _is_same(job: Job, earlier: Json, sizes: list[int]) -> bool:
    return earlier.get("key") == job.key and earlier["vocab_sizes"] == sizes


def _is_finished(job: Job, sizes: list[int]) -> bool:
    earlier = _earlier(job)
    if not _is_same(job, earlier, sizes) or not earlier["finished"]:
        return False
    return earlier["files"].keys() <= _checksums(job, sizes).keys() and not _edited(job, earlier)


def _check_output(request: Request, job: Job) -> None:
    earlier, sizes = _earlier(job), request.train.sizes
    if request.overwrite or (earlier and not earlier["finished"]):
        return
    if _is_same(job, earlier, sizes):
        there = _edited(job, earlier)
    else:
        there = [*_checksums(job, sizes), *_checksums(job, earlier.get("vocab_sizes", []))]
        if not earlier and job.run.cluster.workspace.storage.size(f"{job.output}/{RUN.file}"):
            there.append(RUN.file)
    if there:
        raise BpeSparkError(
            f"{job.output} already holds another {there[0]}. "
            "Pass --overwrite to replace it, or use another --output."
        )


@dataclass(frozen=True, kw_only=True)
class _Guarded(Storage):
    """Changes the output only while it is this run's, and notes the checksum of what it writes."""

    check_owner: Callable[[], None]
    written: dict[str, str] = field(default_factory=dict)

    def write(self, location: str, content: Any) -> None:
        self.check_owner()
        self.written[location] = checksum(content)
        super().write(location, content)
        self.check_owner()

    def delete(self, location: str) -> None:
        self.check_owner()
        super().delete(location)


def _save(request: Request, job: Job, tokenizers: dict[int, Tokenizer], started: float) -> None:
    workspace = job.run.cluster.workspace
    guarded = _Guarded(workspace.storage.hadoop, check_owner=workspace.check_owner)
    try:
        _write_files(request, job, tokenizers, started, guarded)
    except TakenOverError:
        # Our last file may have landed after the other run's. Take it back rather than mix them.
        theirs, sizes = _earlier(job), list(tokenizers)
        if not _is_same(job, theirs, sizes):
            for name, digest in _checksums(job, sizes).items():
                location = f"{job.output}/{name}"
                if guarded.written.get(location) == digest != theirs.get("files", {}).get(name):
                    workspace.storage.delete(location)
        raise


def _write_files(
    request: Request, job: Job, tokenizers: dict[int, Tokenizer], started: float, storage: _Guarded
) -> None:
    """Until `run.json` says "finished", a rerun writes the files again."""
    cluster, sizes, earlier = job.run.cluster, list(tokenizers), _earlier(job)
    folders = _folders(job.output, sizes)
    superseded = earlier.get("files", {})
    head = {"finished": False, "key": job.key, "vocab_sizes": sizes}
    RUN.write(storage, job.output, head | {"files": superseded})
    for name in superseded:
        storage.delete(f"{job.output}/{name}")
    left_out: dict[str, str] = {}
    for size, folder in folders.items():
        left_out |= tokenizers[size].save(folder, storage=storage)
    for folder in {job.output, *folders.values()}:
        storage.delete_drafts(folder)
    files = _checksums(job, sizes)
    for name, digest in files.items():
        if storage.written.get(f"{job.output}/{name}") != digest:
            raise BpeSparkError(
                f"something else wrote {job.output}/{name} at the same time. "
                "Run the same command again once it has stopped."
            )
    for reason in dict.fromkeys(left_out.values()):
        names = series(name for name in left_out if left_out[name] == reason)
        cluster.progress.say(f"left out {names}, because {reason}")
    words = job.run.checkpoints.get("words")
    figures = {
        "finished": True,
        "reached": [len(tokenizer) for tokenizer in tokenizers.values()],
        "files": files,
        "left_out": left_out,
        "base": request.train.base and str(request.train.base),
        "resources": asdict(request.resources) | {"master": cluster.engine.master},
        "sources": words.facts["sources"] if words else [],
        **job.run.figures,
        "seconds": round(time.monotonic() - started, 2),
        "start_seconds": round(cluster.engine.start_seconds, 2),
        "job_seconds": round(cluster.progress.stage_seconds, 2),
    }
    RUN.write(storage, job.output, head | figures | job.record)


def _why_short(request: Request) -> str:
    options = request.train
    short = " short enough" if options.max_token_length else ""
    return (
        f"nothing else{short} occurs {max(options.min_frequency, 1)} or more times. "
        "Use more text, or a lower --min-frequency."
    )


def _summary(job: Job, tokenizers: dict[int, Tokenizer], started: float) -> str:
    sizes = series(f"{len(tokenizer):,}" for tokenizer in tokenizers.values())
    words = job.run.checkpoints.get("words")
    text = sum(source["bytes"] for source in words.facts["sources"]) if words else 0
    share = job.run.mixture.sample
    sample = f"a {share * 100:g}% sample of " if share < 1 else ""
    origin = f" from {sample}{amount(text)} of text" if text else ""
    return f"trained {sizes} tokens{origin} in {duration(time.monotonic() - started)}: {job.output}"
