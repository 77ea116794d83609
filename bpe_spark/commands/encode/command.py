"""The `encode` command: turn a corpus into shards of token ids, or add them to a DataFrame."""

import os
import time
from dataclasses import replace
from functools import partial
from typing import Any

from bpe_spark.commands.calls import python_call
from bpe_spark.commands.encode.encoding import Encoding
from bpe_spark.commands.encode.folder import WORK_FOLDER
from bpe_spark.commands.encode.gpus import task_gpu, usable_gpus
from bpe_spark.commands.encode.identity import ShardIdentity
from bpe_spark.commands.encode.output import ShardFolder
from bpe_spark.commands.encode.parts import with_ids
from bpe_spark.commands.encode.passes import run_passes
from bpe_spark.commands.encode.special_texts import refuse_if_common
from bpe_spark.commands.encode.summary import summarise, warn_of_first_unknowns
from bpe_spark.commands.encode.writers import ShardFormat
from bpe_spark.commands.working import describe_sources, input_files, output_folder, working
from bpe_spark.corpus.documents import Tally
from bpe_spark.engine.budget import Budget, give_back
from bpe_spark.engine.cluster import Cluster
from bpe_spark.engine.engine import open_engine
from bpe_spark.errors import BpeSparkError
from bpe_spark.progress import Progress, duration
from bpe_spark.settings.encoding import EncodeOptions
from bpe_spark.settings.shard_requests import EncodeRequest
from bpe_spark.stages.reading import report_skipped
from bpe_spark.stages.sources import (
    Source,
    named_inputs,
    open_source,
    paths_in,
    require_input,
    session_of,
)
from bpe_spark.storage.files import Storage
from bpe_spark.storage.records import Json
from bpe_spark.tokenizer.checking import dropped_text
from bpe_spark.tokenizer.encoder import Encoder
from bpe_spark.tokenizer.gpu.encoder import GpuEncoder
from bpe_spark.tokenizer.tokenizer import Tokenizer
from bpe_spark.version import __version__


def run(request: EncodeRequest) -> Any:
    """Write token shards to `output`, and return their manifest. The same call resumes it.

    `inputs` is paths, a Spark DataFrame or an iterable of strings. With a DataFrame and no
    `output`, return that DataFrame with an `input_ids` column.
    """
    started, folder = time.monotonic(), output_folder(request)
    given = named_inputs(request.inputs, request.text_column)
    with open_engine(request.spark or session_of(given), request.master) as engine:
        storage = engine.storage(folder, request.tokenizer, *paths_in(given))
        source = _open(request, given, storage)
        tokenizer = _load(request.tokenizer, storage, request.resources.memory_bytes)
        gpus = usable_gpus(request, engine, tokenizer) if request.device == "cuda" else None
        if folder is None:
            budget = Budget.of(request.resources.memory_bytes)
            encoder = _encoder(request, request.wanted, tokenizer, source, storage, budget)
            warn_of_first_unknowns(Progress(), encoder, source)
            return with_ids(source.frame, encoder.with_threads(engine.task_cores), request.read)
        with working(request, engine, storage, WORK_FOLDER, [source], tasks_publish=True) as work:
            cluster, (source,) = work
            identity = ShardIdentity(source, request.wanted, tokenizer)
            return _write_shards(request, cluster, identity, gpus, started)


encode = python_call("encode", EncodeRequest, run)


def _open(request: EncodeRequest, given: list[tuple[str, Any]], storage: Storage) -> Source:
    require_input(given)
    if len(given) > 1 and not all(isinstance(each, list) for _, each in given):
        raise BpeSparkError("encode takes paths, one DataFrame or one iterable. Join them first.")
    name, value = given[0] if len(given) == 1 else ("corpus", paths_in(given))
    wanted, folder = request.wanted, output_folder(request)
    ours = [folder] if folder else []
    source = open_source(name, value, request.read, storage, ours, wanted.keep_columns)
    if source.frame is None and folder is None:
        raise BpeSparkError(
            "only a Spark DataFrame is encoded in place. Name a folder with --output."
        )
    if source.texts is not None and wanted.keep_columns:
        raise BpeSparkError("only files and Spark DataFrames have columns to keep. Keep none.")
    if request.append and not source.files:
        raise BpeSparkError(
            "--append tells new text from old by its files. Save it, and name them."
        )
    for_shards = wanted.shuffle is not None or wanted.shard_mb or wanted.validation
    if folder is None and (for_shards or wanted.format != "parquet"):
        raise BpeSparkError(
            "--format, --shuffle, --shard-mb and --validation are for shards. Give --output."
        )
    return source


def _load(tokenizer: Any, storage: Storage, memory: int) -> Tokenizer:
    if isinstance(tokenizer, Tokenizer):
        return tokenizer
    if isinstance(tokenizer, str | os.PathLike):
        return Tokenizer.load(tokenizer, storage=storage, memory=memory)
    kind = f"{type(tokenizer).__module__}.{type(tokenizer).__name__}".removeprefix("builtins.")
    raise BpeSparkError(
        f"the tokenizer is of type {kind}. Give a path, a Hugging Face name or a "
        "bpe_spark.Tokenizer. Save another library's first, and give the path of that."
    )


def _encoder(
    request: EncodeRequest,
    wanted: EncodeOptions,
    tokenizer: Tokenizer,
    source: Source,
    storage: Storage,
    budget: Budget,
) -> Encoder:
    on_gpu = request.device == "cuda"
    make = partial(GpuEncoder, choose_gpu=task_gpu) if on_gpu else Encoder
    encoder = make(
        tokenizer.spec,
        memory=budget.tables,
        bos=wanted.bos,
        eos=wanted.eos,
        split_special_tokens=bool(wanted.split_special_tokens),
    )
    run_by = encoder.engine + (" for CUDA" if on_gpu else "")
    Progress(request.quiet).say(f"tokenizer: {encoder.vocab_size:,} ids, run by {run_by}")
    if request.split_special_tokens is None and wanted.split_special_tokens:
        refuse_if_common(encoder, source, storage)
    return encoder


def _admitted(
    request: EncodeRequest, folder: ShardFolder, identity: ShardIdentity
) -> ShardIdentity:
    """The work that is to be done, unless the folder refuses it."""
    if request.split_special_tokens is None:  # Shards go on as they began.
        matching = replace(identity, wanted=replace(identity.wanted, split_special_tokens=False))
        earlier = folder.manifest.get("tokenizer", {}).get("split_special_tokens")
        if folder.was_begun_by_0_1(matching) or (request.append and earlier is False):
            identity = matching
    if request.append:
        return folder.admit_appending(identity)
    folder.admit(identity)
    return identity


def _write_shards(
    request: EncodeRequest,
    cluster: Cluster,
    identity: ShardIdentity,
    gpus: int | None,
    started: float,
) -> Json:
    progress, storage = cluster.progress, cluster.workspace.storage
    folder = ShardFolder(cluster, request.overwrite, input_files([identity.source]))
    describe_sources(progress, [identity.source])
    identity = _admitted(request, folder, identity)
    source, wanted = identity.source, identity.wanted
    if (folder.repairs and folder.is_whole) or (folder.appends and not source.files):
        progress.say(f"{folder.location} already holds these shards: nothing to do")
        folder.tidy()
        return folder.manifest
    encoder = _encoder(request, wanted, identity.tokenizer, source, storage, cluster.budget)
    name = "bpe-spark" if isinstance(request.tokenizer, Tokenizer) else os.fspath(request.tokenizer)
    # Shards that join others name the tokenizer as those do.
    name = folder.manifest["tokenizer"]["name"] if folder.manifest else name
    form = ShardFormat(wanted.format, encoder.vocab_size, name)
    facts = _description(identity, form, encoder)
    plan = folder.plan(identity)
    if not isinstance(request.tokenizer, Tokenizer):
        # Only its file is needed from here on, and forked workers would inherit all the rest.
        identity.tokenizer.spec.clear()
        give_back()
    encoding = Encoding(
        encoder.with_threads(cluster.engine.task_cores),
        form,
        source.options,
        wanted.keep_columns,
        folder.records("encode"),
        wanted.validation,
        bool(wanted.split_special_tokens),
        gpus,
    )
    encoded = run_passes(cluster, folder, source, plan, encoding, wanted)
    tally = sum((part.tally for _, part in sorted(encoded.read.items())), Tally())
    report_skipped(progress, tally)
    if not tally.documents and not folder.manifest:
        raise BpeSparkError("the corpus is empty: it has no documents. Check the input.")
    manifest = folder.publish(encoded, identity, facts)
    totals = summarise(progress, manifest, wanted, source)
    appended = f"appended {tally.documents:,} documents, to make" if folder.appends else "encoded"
    progress.say(
        f"{appended} {totals}, in {duration(time.monotonic() - started)}: {folder.location}"
    )
    return manifest


def _description(identity: ShardIdentity, form: ShardFormat, encoder: Encoder) -> Json:
    """What the manifest says of the ids. Raises if the format cannot hold them."""
    wanted = identity.wanted
    return {
        "shard_format": form.name,
        "dtype": form.dtype,
        "columns": wanted.keep_columns,
        "shuffle": wanted.shuffle and int(wanted.shuffle),
        "dropped_text": dropped_text(identity.tokenizer.spec),
        "validation_share": wanted.validation,
        "tokenizer": {
            "name": form.tokenizer,
            "checksum": identity.tokenizer_checksum,
            "vocab_size": encoder.vocab_size,
            "bos_id": encoder.bos_id,
            "eos_id": encoder.eos_id,
            "split_special_tokens": wanted.split_special_tokens,
            "engine": encoder.engine,
        },
        "bpe_spark": __version__,
    }
