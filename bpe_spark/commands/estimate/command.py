"""The `estimate` command: tell from a sample what `train` would need. It runs no Spark job."""

import math
import os
from bisect import bisect_left
from dataclasses import replace

from bpe_spark.commands.calls import python_call
from bpe_spark.commands.estimate.advice import Estimate, flags_of
from bpe_spark.commands.estimate.growth import Growth
from bpe_spark.commands.estimate.needs import Needs
from bpe_spark.commands.estimate.sample import TextSample, take_sample
from bpe_spark.commands.working import budget_of
from bpe_spark.corpus.ranges import plan_tasks, total_work
from bpe_spark.engine.budget import Budget
from bpe_spark.engine.engine import open_engine
from bpe_spark.errors import BpeSparkError
from bpe_spark.models.model import model_for
from bpe_spark.progress import Progress
from bpe_spark.settings.mixture import Mixture
from bpe_spark.settings.requests import EstimateRequest
from bpe_spark.settings.text import TextOptions
from bpe_spark.stages.reading import report_skipped
from bpe_spark.stages.sources import Source, named_inputs, open_source, paths_in
from bpe_spark.storage.files import absolute
from bpe_spark.storage.stores import client_memory
from bpe_spark.text.counting import sampled
from bpe_spark.text.pattern import SUPERWORDS, split_patterns
from bpe_spark.text.splitter import SplitSettings, Splitter

_GIB = 1 << 30
_NOT_FOR_THE_JOB = ("inputs", "spark", "master", "cores", "executors")


def run(request: EstimateRequest) -> Estimate:
    """What `train` would need for the same files and options. Nothing is written.

    There would be `executors` machines or executors, each with `cores`, or as many as are here.
    """
    cores, executors = request.cores or _cores_here(), request.executors
    text_options, output = request.group(TextOptions), request.output or "tokenizer"
    resources, given = request.resources, named_inputs(request.inputs, request.read.text_column)
    if request.counts or not all(isinstance(each, list) for _, each in given):
        raise BpeSparkError(
            "estimate samples files of text, so it cannot take counts, a DataFrame or an iterable. "
            "Name the files that those are made from."
        )
    paths, progress = paths_in(given), Progress(resources.quiet)
    with open_engine(request.spark) as engine:
        storage = engine.storage(request.train.parent, *paths)
    model = model_for(text_options, request.train, storage)
    splits = [model.split]
    if request.train.superword_from:
        patterns = split_patterns([request.superword_pattern or SUPERWORDS], request.digits)
        splits.append(replace(splits[0], patterns=patterns))
    source = open_source("corpus", paths, request.read, storage, [absolute(output)])
    progress.say(f"sampling {source.description}")
    for warning in source.warnings:
        progress.warn(warning)
    sample = take_sample(source.files, request.read, storage)
    report_skipped(progress, sample.tally)
    if sample.heads_only:
        progress.warn(
            "these files can be read only from the start, so the sample is of their beginnings. "
            "If later text differs, there will be more words."
        )
    tasks = _tasks(source, resources.partitions or cores * executors)
    budget = budget_of(resources, [source])
    text = sample.text_bytes * request.mixture.sample
    growths = [_growth(sample, split, request.mixture) for split in splits]
    stages = [
        Needs.of(growth, text, tasks, budget.tables, budget.symbols, model.sizes[-1])
        for growth in growths
    ]
    largest = max(stages, key=lambda stage: stage.symbols)
    merges = model.kind != "unigram"
    helps = merges and len(stages) == 1 and largest.rounds > 1
    passed_on = {"output": output, **request.given} | dict.fromkeys(_NOT_FOR_THE_JOB)
    return Estimate(
        text_bytes=round(text),
        sampled_bytes=sample.nbytes,
        exact=sample.nbytes == sample.text_bytes,
        distinct_words=round(largest.words),
        word_bytes=round(largest.symbols),
        rounds=sum(stage.rounds for stage in stages) if merges else None,
        one_round_memory=_memory_for(1.1 * largest.symbols) if helps else None,
        process_memory=resources.memory_bytes,
        driver_memory=resources.driver_bytes,
        client_memory=client_memory(*map(absolute, [*paths, output, request.work_dir or output])),
        cores=cores,
        table_bytes=round(sum(stage.table for stage in stages)),
        rewritten_bytes=round(largest.rewritten),
        shuffle_bytes=round(largest.shuffle),
        executors=executors,
        master=resources.master,
        arguments=(*paths, *flags_of(passed_on, paths)),
    )


estimate = python_call("estimate", EstimateRequest, run)


def _cores_here() -> int:
    usable = getattr(os, "sched_getaffinity", None)
    return len(usable(0)) if usable else os.cpu_count() or 1


def _tasks(source: Source, wanted: int) -> int:
    """There are fewer than `wanted` if the files cannot be split."""
    total = total_work(source.files)
    return len(plan_tasks(source.files, source.options, max(math.ceil(total / wanted), 1 << 20)))


def _growth(sample: TextSample, split: SplitSettings, mixture: Mixture) -> Growth:
    """If training would see less text than we have, we look at just as much."""
    share = min(1.0, mixture.sample * sample.text_bytes / max(sample.nbytes, 1))
    windows = (sampled(window, share, mixture.seed) for window in sample.windows)
    growth = Growth.of(windows, sample.nbytes * share, Splitter(split))
    if not growth.words.total:
        hint = " Try a larger --sample." if mixture.sample < 1 else ""
        raise BpeSparkError(f"the sample is empty: it has no text but special tokens.{hint}")
    return growth


def _memory_for(symbols: float) -> int | None:
    """The least whole gibibytes in which the driver has room for `symbols`."""
    sizes = range(_GIB, 256 * _GIB, _GIB)
    at = bisect_left(sizes, symbols, key=lambda memory: Budget.of(memory).symbols)
    return sizes[at] if at < len(sizes) else None
