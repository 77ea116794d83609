"""The `count` command: store the word table, for any number of later runs to train from."""

import time
from functools import partial

from bpe_spark.commands.calls import python_call
from bpe_spark.commands.job import Job, Request, open_job
from bpe_spark.errors import BpeSparkError
from bpe_spark.progress import duration
from bpe_spark.settings.requests import CountRequest
from bpe_spark.stages.counts import RECORD, WORK_FOLDER, write_counts
from bpe_spark.stages.word_table import summed_table
from bpe_spark.storage.records import Json


def run(request: CountRequest) -> str:
    """Count words into Parquet in `output`, for `train(counts=output)`. Returns that folder."""
    started = time.monotonic()
    with open_job(request, WORK_FOLDER, partial(_check_output, request)) as job:
        run = job.run
        storage, progress = run.cluster.workspace.storage, run.cluster.progress
        earlier, sizes = _earlier(job), storage.listing(job.output)
        whole = all(sizes.get(f["location"]) == f["nbytes"] for f in earlier.get("files", []))
        if (
            earlier.get("key") == job.key
            and earlier["finished"]
            and whole
            and not request.overwrite
        ):
            progress.say(f"{job.output} already holds these counts: nothing to do")
        else:
            table = job.despite_damage(
                lambda: summed_table(run.cluster, run.words(job.model.split))
            )
            facts = {"key": job.key, "scale": table.scale, "words": table.rows}
            facts |= {"sources": table.sources, **job.record}
            run.cluster.workspace.check_owner()
            write_counts(storage, job.output, table.shards, job.text, job.model.split, facts)
            elapsed = duration(time.monotonic() - started)
            progress.say(f"counted {table.rows:,} distinct words in {elapsed}: {job.output}")
        run.checkpoints.drop("words")
        return job.output


count = python_call("count", CountRequest, run)


def _earlier(job: Job) -> Json:
    return RECORD.read_if_intact(job.run.cluster.workspace.storage, job.output)


def _check_output(request: Request, job: Job) -> None:
    earlier = _earlier(job)
    if any(source.stored and source.stored.folder == job.output for source in job.run.sources):
        raise BpeSparkError("--output is one of the --counts. Use another folder.")
    if earlier.get("finished") and earlier["key"] != job.key and not request.overwrite:
        raise BpeSparkError(
            f"{job.output} already holds other counts. "
            "Pass --overwrite to replace them, or use another --output."
        )
    for name in job.run.cluster.workspace.storage.listing(job.output):
        ours = name.startswith("words-") and (earlier or request.overwrite)
        if name[0] not in "._" and not ours:
            raise BpeSparkError(
                f"{job.output} holds {name}, which other tools would read as part of the counts. "
                "Use an empty folder."
            )
