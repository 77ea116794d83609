"""The `evaluate` command: encode held-out text with several tokenizers, and compare them."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from bpe_spark.commands.calls import python_call
from bpe_spark.commands.evaluate.fairness import (
    add_fairness,
    require_aligned,
    require_languages,
    sentences_of,
)
from bpe_spark.commands.evaluate.identity import EvaluationIdentity
from bpe_spark.commands.evaluate.measuring import Codec, Measures, measure
from bpe_spark.commands.evaluate.metrics import Candidate, overlaps, summarise
from bpe_spark.commands.evaluate.result import RECORD, REPORT, Evaluation, evaluation_folder
from bpe_spark.commands.evaluate.words import character_kinds
from bpe_spark.commands.working import describe_sources, input_files, output_folder, working
from bpe_spark.corpus.documents import Tally
from bpe_spark.engine.cluster import Cluster, Task
from bpe_spark.engine.engine import open_engine
from bpe_spark.errors import BpeSparkError
from bpe_spark.kernels.jit import Array
from bpe_spark.kernels.words import Words
from bpe_spark.settings.evaluating import EvaluateRequest
from bpe_spark.stages.reading import Share, map_sources, report_skipped
from bpe_spark.stages.sources import (
    Source,
    named_inputs,
    open_source,
    paths_in,
    require_input,
    session_of,
)
from bpe_spark.storage.output import Output
from bpe_spark.storage.records import Json
from bpe_spark.storage.shards import Shard
from bpe_spark.text.counting import sampled
from bpe_spark.tokenizer.tokenizer import Tokenizer
from bpe_spark.version import __version__

_WORK_FOLDER = "_evaluating"

_Select = Callable[[pa.StringArray], pa.StringArray]
"""From a batch of documents to the texts that are measured."""


def run(request: EvaluateRequest) -> Evaluation:
    """Compare `tokenizers` on each of `inputs`, which are as for `train`.

    `tokenizers` is a `Tokenizer`, a path or a Hugging Face name, or a list or dict of those. The
    JSON and the report are written to `output`, which a cluster also needs for its scratch files.
    """
    folder = output_folder(request)
    given = list(dict(named_inputs(request.inputs, request.text_column)).items())
    wanted = _by_name(request.tokenizers)
    require_input(given)
    if request.parallel:
        require_languages([name for name, _ in given])
    with open_engine(request.spark or session_of(given), request.master) as engine:
        storage = engine.storage(folder, *wanted.values(), *paths_in(given))
        ours = [folder] if folder else []
        sources = [open_source(name, each, request.read, storage, ours) for name, each in given]
        loaded = {
            name: each
            if isinstance(each, Tokenizer)
            else Tokenizer.load(each, storage=storage, memory=request.resources.memory_bytes)
            for name, each in wanted.items()
        }
        identity = EvaluationIdentity(request, sources, loaded)
        with working(request, engine, storage, _WORK_FOLDER, sources) as (cluster, sources):
            describe_sources(cluster.progress, sources)
            output = _checked_output(cluster, sources, identity, request.overwrite)
            # Half is for the encoders. The rest is for their decoders, ids and counts.
            memory = cluster.budget.tables // (2 * len(loaded))
            candidates = [Candidate(name, each, memory) for name, each in loaded.items()]
            try:
                figures = _figures(cluster, sources, candidates, request)
            finally:
                cluster.workspace.sweep()
            head: Json = {"key": identity.key, "versions": {"bpe-spark": __version__}}
            head |= {"sample": request.sample, "seed": request.seed, "parallel": request.parallel}
            evaluation = Evaluation(head | figures)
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


def _checked_output(
    cluster: Cluster, sources: Sequence[Source], identity: EvaluationIdentity, overwrite: bool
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
    output.check(replaces_own=not overwrite and identity.matches(output.record))
    return output


def _figures(
    cluster: Cluster,
    sources: Sequence[Source],
    candidates: Sequence[Candidate],
    request: EvaluateRequest,
) -> Json:
    """All of the record but what says how it was made."""
    selection = partial(sampled, fraction=request.sample, seed=request.seed)
    measured = _measured(
        cluster, sources, candidates, sentences_of if request.parallel else selection
    )
    summaries, all_measures = [], Measures.empty(len(candidates))
    all_counts = [np.zeros(each.codec.encoder.vocab_size, np.int64) for each in candidates]
    for source, (measures, counts, tally) in zip(sources, measured, strict=True):
        report_skipped(cluster.progress, tally)
        summary = summarise(source.name, measures, counts, candidates)
        summaries.append(summary | {"skipped": tally.skipped})
        all_measures, all_counts = all_measures + measures, list(map(np.add, all_counts, counts))
    if not all_measures.bytes:
        hint = " Try a larger --sample." if request.sample < 1 else ""
        raise BpeSparkError(f"there is no text to evaluate on.{hint}")
    total = summarise("all sources", all_measures, all_counts, candidates)
    if request.parallel:
        require_aligned(summaries)
        add_fairness(summaries, total)
    return {
        "tokenizers": list(map(Candidate.describe, candidates, all_counts)),
        "overlaps": overlaps(candidates),
        "sources": summaries,
        "total": total,
    }


def _measured(
    cluster: Cluster, sources: Sequence[Source], candidates: Sequence[Candidate], select: _Select
) -> Iterator[tuple[Measures, list[Array], Tally]]:
    """For each source: its measures, each tokenizer's count of each id, and what was read."""
    threads = cluster.engine.task_cores
    codecs = [Codec(c.codec.encoder.with_threads(threads), c.codec.round_trip) for c in candidates]
    ends = np.cumsum([codec.encoder.vocab_size for codec in codecs])
    job = partial(_measure_share, codecs, character_kinds(), select)
    for shares in map_sources(cluster, "encoding", job, sources):
        measures, counts, tally = Measures.empty(len(codecs)), np.zeros(ends[-1], np.int64), Tally()
        for (share_measures, shards), share_tally in shares:
            measures, tally = measures + share_measures, tally + share_tally
            for words in cluster.local_task().read(shards):
                counts[words.symbols] += words.counts
        yield measures, np.split(counts, ends[:-1]), tally


def _measure_share(
    codecs: Sequence[Codec], kinds: Array, select: _Select, task: Task, share: Share
) -> tuple[Measures, list[Shard]]:
    """The counts of all the tokenizers' ids, end to end, are stored as words of one symbol."""
    measures, counts = measure((select(batch.column(0)) for batch in share.batches), codecs, kinds)
    return measures, task.write([Words.of_totals(np.concatenate(counts))])
