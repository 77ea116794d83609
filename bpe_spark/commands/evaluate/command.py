"""The `evaluate` command: encode held-out text with several tokenizers, and compare them."""

import os
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from bpe_spark.commands.calls import python_call
from bpe_spark.commands.evaluate.measuring import Codec, Measures, measure
from bpe_spark.commands.evaluate.metrics import Candidate, overlaps, summarise
from bpe_spark.commands.evaluate.result import RECORD, REPORT, Evaluation, evaluation_folder
from bpe_spark.commands.evaluate.words import character_kinds
from bpe_spark.commands.working import input_files, output_folder, working
from bpe_spark.corpus.documents import Tally
from bpe_spark.engine.cluster import Cluster, Task
from bpe_spark.engine.engine import open_engine
from bpe_spark.errors import BpeSparkError
from bpe_spark.kernels.jit import Array
from bpe_spark.kernels.words import Words
from bpe_spark.settings.evaluating import EvaluateRequest
from bpe_spark.settings.mixture import Mixture
from bpe_spark.stages.reading import Share, map_sources, report_skipped
from bpe_spark.stages.sources import (
    Source,
    named,
    open_source,
    paths_in,
    require_input,
    session_of,
)
from bpe_spark.storage.output import Output
from bpe_spark.storage.records import Json, fingerprint
from bpe_spark.storage.shards import Shard
from bpe_spark.text.counting import sampled
from bpe_spark.tokenizer.tokenizer import Tokenizer
from bpe_spark.version import __version__

_WORK_FOLDER = "_evaluating"
_MOST_CACHE_BYTES = 128 << 20


def run(request: EvaluateRequest) -> Evaluation:
    """Compare `tokenizers` on each of `inputs`, which are as for `train`.

    `tokenizers` is a `Tokenizer`, a path or a Hugging Face name, or a list or dict of those. The
    JSON and the report are written to `output`, which a cluster also needs for its scratch files.
    """
    folder, mixture = output_folder(request), Mixture(sample=request.sample, seed=request.seed)
    given = list(dict(named(request.inputs, request.text_column)).items())
    wanted = _by_name(request.tokenizers)
    require_input(given)
    with open_engine(request.spark or session_of(given), request.master) as engine:
        storage = engine.storage(folder, *wanted.values(), *paths_in(given))
        ours = [folder] if folder else []
        sources = [open_source(name, each, request.read, storage, ours) for name, each in given]
        loaded = {
            name: each if isinstance(each, Tokenizer) else Tokenizer.load(each, storage=storage)
            for name, each in wanted.items()
        }
        key = _key(sources, loaded, mixture)
        with working(request, engine, storage, _WORK_FOLDER, sources) as (cluster, sources):
            output = _checked_output(cluster, sources, key, request.overwrite)
            memory = min(cluster.budget.tables // (2 * len(loaded)), _MOST_CACHE_BYTES)
            candidates = [Candidate(name, each, memory) for name, each in loaded.items()]
            try:
                figures = _figures(cluster, sources, candidates, mixture)
            finally:
                cluster.workspace.sweep()
            head = {"key": key, "versions": {"bpe-spark": __version__}}
            evaluation = Evaluation(
                head | {"sample": mixture.sample, "seed": mixture.seed} | figures
            )
            if folder:
                evaluation.publish(output)
                cluster.progress.say(f"wrote {folder}/{REPORT} and {RECORD.file}")
    return evaluation


evaluate = python_call("evaluate", EvaluateRequest, run)


def _by_name(tokenizers: Any) -> dict[str, Any]:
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


def _checked_output(
    cluster: Cluster, sources: Sequence[Source], key: str | None, overwrite: bool
) -> Output:
    workspace = cluster.workspace
    output = evaluation_folder(
        workspace.storage,
        workspace.output,
        overwrite=overwrite,
        progress=cluster.progress,
        workspace=workspace,
    )
    output.protect(input_files(sources))
    output.check(replaces_own=bool(key) and output.record.get("key") == key)
    return output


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
