"""The `count` command: store the word table, for any number of later runs to train from."""

import time
from functools import partial

from bpe_spark.commands.calls import python_call
from bpe_spark.commands.job import Job, despite_damage, open_job
from bpe_spark.commands.working import move_into_place, versions
from bpe_spark.progress import duration
from bpe_spark.settings.requests import CountRequest
from bpe_spark.stages.counts import COUNTS, WORK_FOLDER, counts_record
from bpe_spark.stages.word_table import summed_table
from bpe_spark.storage.checkpoints import remove_checkpoints
from bpe_spark.storage.output import Output, Staged


def run(request: CountRequest) -> str:
    """Count words into Parquet in `output`, for `train(counts=output)`. Returns that folder."""
    started = time.monotonic()
    with open_job(request, WORK_FOLDER) as job:
        output, progress = job.output(COUNTS), job.cluster.progress
        is_same = not request.overwrite and job.made(output)
        if is_same and output.present == output.recorded:
            progress.say(f"{output.folder} already holds these counts: nothing to do")
        else:
            output.check(replaces_own=is_same)
            words = _count(job, output)
            elapsed = duration(time.monotonic() - started)
            progress.say(f"counted {words:,} distinct words in {elapsed}: {output.folder}")
        remove_checkpoints(job.cluster.workspace)
        return output.folder


count = python_call("count", CountRequest, run)


def _count(job: Job, output: Output) -> int:
    """Returns how many distinct words there are."""
    run, split = job.start(), job.model.split
    table = despite_damage(run, lambda: summed_table(job.cluster, run.words(split)))
    shards = {f"words-{index:05d}.parquet": shard for index, shard in enumerate(table.shards)}
    facts = {"key": job.identity.key, "scale": table.scale, "words": table.rows}
    facts |= {"sources": table.sources, **job.identity.description, "versions": versions()}
    output.publish(
        {name: Staged(shard.location, shard.nbytes) for name, shard in shards.items()},
        facts | counts_record(shards, job.text, split),
        move=partial(move_into_place, job.cluster),
    )
    return table.rows
