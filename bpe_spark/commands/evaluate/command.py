"""The `evaluate` command: encode held-out text with several tokenizers, and compare them."""

import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from bpe_spark.commands.calls import python_call
from bpe_spark.commands.evaluate.measuring import Codec, Measures, measure
from bpe_spark.commands.evaluate.metrics import Candidate, overlaps, summarise
from bpe_spark.commands.evaluate.result import RECORD, REPORT, Evaluation
from bpe_spark.commands.evaluate.words import character_kinds
from bpe_spark.corpus.documents import Tally
from bpe_spark.engine.budget import Budget
from bpe_spark.engine.cluster import Cluster, Task
from bpe_spark.engine.engine import open_engine
from bpe_spark.errors import BpeSparkError
from bpe_spark.kernels.jit import Array
from bpe_spark.kernels.words import Words
from bpe_spark.progress import Progress
from bpe_spark.settings.mixture import Mixture
from bpe_spark.settings.requests import EvaluateRequest
from bpe_spark.stages.reading import Share, map_sources, report_skipped
from bpe_spark.stages.sources import (
    Source,
    named,
    open_source,
    paths_in,
    require_input,
    session_of,
    spooled,
)
from bpe_spark.storage.files import Storage, absolute
from bpe_spark.storage.records import Json, fingerprint
from bpe_spark.storage.shards import Shard
from bpe_spark.storage.workspace import Workspace, claim
from bpe_spark.text.counting import sampled
from bpe_spark.tokenizer.tokenizer import Tokenizer
from bpe_spark.version import __version__

_MOST_CACHE_BYTES = 128 << 20


def run(request: EvaluateRequest) -> Evaluation:
    """Compare `tokenizers` on each of `inputs`, which are as for `train`.

    `tokenizers` is a `Tokenizer`, a path or a Hugging Face name, or a list or dict of those. The
    JSON and the report are written to `output`, which a cluster also needs for its scratch files.
    """
    read, resources, sample, seed = request.read, request.resources, request.sample, request.seed
    inputs, output, tokenizers = request.inputs, request.output, request.tokenizers
    mixture, progress = Mixture(sample=sample, seed=seed), Progress(resources.quiet)
    budget, folder = Budget.of(resources.memory_bytes), None if output is None else absolute(output)
    given, wanted = list(dict(named(inputs, read.text_column)).items()), _named(tokenizers)
    require_input(given)
    with open_engine(request.spark or session_of(given), resources.master) as engine:
        storage = engine.storage(folder, *wanted.values(), *paths_in(given))
        ours = [folder] if folder else []
        sources = [open_source(name, each, read, storage, ours) for name, each in given]
        loaded = {
            name: each if isinstance(each, Tokenizer) else Tokenizer.load(each, storage=storage)
            for name, each in wanted.items()
        }
        key = _key(sources, loaded, mixture)
        if folder and not request.overwrite:
            _check_output(storage, folder, key)
        memory = min(budget.tables // (2 * len(loaded)), _MOST_CACHE_BYTES)
        candidates = [Candidate(name, each, memory) for name, each in loaded.items()]
        with _scratch(storage, folder) as workspace, spooled(sources, workspace) as sources:
            cluster = Cluster(engine, workspace, budget, progress, resources.partitions)
            figures = _figures(cluster, sources, candidates, mixture)
            head = {"key": key, "versions": {"bpe-spark": __version__}}
            evaluation = Evaluation(head | {"sample": sample, "seed": seed} | figures)
            if folder:
                evaluation.save(folder, storage=storage)
                progress.say(f"wrote {folder}/{REPORT} and {RECORD.file}")
    return evaluation


evaluate = python_call("evaluate", EvaluateRequest, run)


def _named(tokenizers: Any) -> dict[str, Any]:
    if isinstance(tokenizers, str | os.PathLike | Tokenizer):
        tokenizers = [tokenizers]
    if not isinstance(tokenizers, Mapping | list | tuple) or not tokenizers:
        raise BpeSparkError("there is no tokenizer to evaluate. Name one or more with --tokenizer.")
    if not isinstance(tokenizers, Mapping):
        tokenizers = {
            f"tokenizer {at}" if isinstance(each, Tokenizer) else str(each): each
            for at, each in enumerate(tokenizers, 1)
        }
    for each in tokenizers.values():
        if not isinstance(each, str | os.PathLike | Tokenizer):
            raise BpeSparkError(
                f"a tokenizer is a {type(each).__name__}. Save it, and give the path of that."
            )
    return {str(name): each for name, each in tokenizers.items()}


def _key(
    sources: Sequence[Source], tokenizers: dict[str, Tokenizer], mixture: Mixture
) -> str | None:
    """Equal for a run that would give the same figures. Only files can be told without reading."""
    if not all(source.files for source in sources):
        return None
    specs = [[name, str(each.spec)] for name, each in tokenizers.items()]
    identities = [[source.name, source.identity()] for source in sources]
    return fingerprint([identities, specs, mixture.sample, mixture.seed])


def _check_output(storage: Storage, folder: str, key: str | None) -> None:
    if key and RECORD.read_if_intact(storage, folder).get("key") == key:
        return
    for name in (REPORT, RECORD.file):
        if storage.size(f"{folder}/{name}") is not None:
            raise BpeSparkError(
                f"{folder} already holds another {name}. "
                "Pass --overwrite to replace it, or use another --output."
            )


@contextmanager
def _scratch(storage: Storage, output: str | None) -> Iterator[Workspace]:
    with tempfile.TemporaryDirectory(prefix="bpe-spark-") as local:
        folder = f"{output}/_evaluating" if output else local
        ours = False
        try:
            with claim(storage, folder) as workspace:
                try:
                    yield workspace
                finally:
                    ours = workspace.is_ours()
        finally:
            if ours:
                storage.delete_folder(folder)


def _figures(
    cluster: Cluster, sources: Sequence[Source], candidates: Sequence[Candidate], mixture: Mixture
) -> Json:
    threads = cluster.engine.task_cores
    codecs = [Codec(c.codec.encoder.with_threads(threads), c.codec.round_trip) for c in candidates]
    ends = np.cumsum([codec.encoder.vocab_size for codec in codecs])
    job = partial(_measure, codecs, character_kinds(), mixture.sample, mixture.seed)
    total, all_counts, summaries = Measures.empty(len(codecs)), np.zeros(ends[-1], np.int64), []
    for source, results in zip(
        sources, map_sources(cluster, "encoding", job, sources), strict=True
    ):
        tally = sum((tally for _, tally in results), Tally())
        report_skipped(cluster.progress, tally)
        measures, counts = Measures.empty(len(codecs)), np.zeros_like(all_counts)
        for (more, shards), _ in results:
            measures += more
            for words in cluster.local_task().read(shards):
                counts[words.symbols] += words.counts
        summary = summarise(source.name, measures, np.split(counts, ends[:-1]), candidates)
        summaries.append(summary | {"skipped": tally.skipped})
        total, all_counts = total + measures, all_counts + counts
    if not total.bytes:
        hint = " Try a larger --sample." if mixture.sample < 1 else ""
        raise BpeSparkError(f"there is no text to evaluate on.{hint}")
    return {
        "tokenizers": [candidate.describe() for candidate in candidates],
        "overlaps": overlaps(candidates),
        "sources": summaries,
        "total": summarise("all sources", total, np.split(all_counts, ends[:-1]), candidates),
    }


def _measure(
    codecs: Sequence[Codec], kinds: Array, sample: float, seed: int, task: Task, share: Share
) -> tuple[Measures, list[Shard]]:
    """The counts of all the tokenizers' ids, end to end, are stored as words of one symbol."""
    batches = (sampled(batch.column(0), sample, seed) for batch in share.batches)
    measures, each = measure(batches, codecs, kinds)
    return measures, task.write([Words.of_totals(np.concatenate(each))])
