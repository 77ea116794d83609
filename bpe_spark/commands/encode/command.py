"""The `encode` command: turn a corpus into shards of token ids, or add them to a DataFrame."""

import json
import os
import time
from dataclasses import asdict
from typing import Any

from bpe_spark.commands.calls import python_call
from bpe_spark.commands.encode.folder import WORK_FOLDER, Part
from bpe_spark.commands.encode.output import Output
from bpe_spark.commands.encode.parts import (
    Encoding,
    Plan,
    check_text_type,
    encode_files,
    encode_frame,
    with_ids,
)
from bpe_spark.commands.encode.shuffle import Shuffle, shuffled
from bpe_spark.commands.encode.writers import SCRATCH, ShardFormat
from bpe_spark.corpus.documents import Tally
from bpe_spark.engine.budget import Budget
from bpe_spark.engine.cluster import Cluster
from bpe_spark.engine.engine import open_engine
from bpe_spark.errors import BpeSparkError
from bpe_spark.progress import Progress, counted, duration
from bpe_spark.settings.encoding import EncodeOptions
from bpe_spark.settings.reading import ReadOptions
from bpe_spark.settings.shard_requests import EncodeRequest
from bpe_spark.stages.reading import report_skipped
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
from bpe_spark.storage.records import Json, checksum, fingerprint
from bpe_spark.storage.workspace import claim
from bpe_spark.tokenizer.encoder import Encoder
from bpe_spark.tokenizer.tokenizer import Tokenizer
from bpe_spark.version import __version__


def run(request: EncodeRequest) -> Any:
    """Write token shards to `output`, and return their manifest. The same call resumes it.

    With a DataFrame and no `output`, return that DataFrame with an `input_ids` column.
    """
    started = time.monotonic()
    read, wanted, resources = request.read, request.group(EncodeOptions), request.resources
    inputs, output, tokenizer = request.inputs, request.output, request.tokenizer
    progress, budget = Progress(resources.quiet), Budget.of(resources.memory_bytes)
    given = named(inputs, read.text_column)
    folder = None if output is None else absolute(output)
    with open_engine(request.spark or session_of(given), resources.master) as engine:
        storage = engine.storage(folder, tokenizer, *paths_in(given))
        source = _open(given, read, wanted, storage, folder)
        name, spec = _load(tokenizer, storage)
        encoder = Encoder(
            spec,
            memory=budget.tables,
            bos=wanted.bos,
            eos=wanted.eos,
            split_special_tokens=bool(wanted.split_special_tokens),
        )
        progress.say(f"tokenizer: {encoder.vocab_size:,} ids, run by {encoder.engine}")
        if folder is None:
            return with_ids(source.frame, encoder.with_threads(engine.task_cores), read)
        form = ShardFormat(wanted.format, encoder.vocab_size, name)
        facts = _facts(wanted, form, encoder, spec)
        if wanted.format == "nanogpt" and wanted.bos is None and wanted.eos is None:
            raise BpeSparkError("nanogpt shards have no index, so give --eos to end each document.")
        with (
            claim(storage, f"{folder}/{WORK_FOLDER}") as workspace,
            spooled([source], workspace) as (source,),
        ):
            cluster = Cluster(engine, workspace, budget, progress, resources.partitions)
            target = Output(cluster, folder, _key(source, wanted, spec))
            target.check(source, request.overwrite)
            progress.say(f"{source.name}: {source.description}")
            plan = target.plan(source, wanted.shard_bytes)
            if target.earlier and len(target.published()) == target.earlier["parts"]:
                progress.say(f"{folder} already holds these shards: nothing to do")
                workspace.sweep()
                return target.earlier
            if target.earlier:  # Repaired shards name the tokenizer as the others do.
                form = form._replace(tokenizer=target.earlier["tokenizer"]["name"])
                facts |= {"tokenizer": target.earlier["tokenizer"]}
            encoding = Encoding(
                encoder.with_threads(engine.task_cores),
                form,
                source.options,
                wanted.keep_columns,
                target.stage("encode"),
            )
            manifest = _write(cluster, target, source, plan, encoding, wanted, facts)
    progress.say(
        f"encoded {counted(manifest['documents'], 'document')} as {manifest['tokens']:,} tokens, "
        f"in {counted(len(manifest['shards']), 'shard')}, "
        f"in {duration(time.monotonic() - started)}: {folder}"
    )
    return manifest


encode = python_call("encode", EncodeRequest, run)


def _open(
    given: list[tuple[str, Any]],
    read: ReadOptions,
    wanted: EncodeOptions,
    storage: Storage,
    folder: str | None,
) -> Source:
    require_input(given)
    if len(given) > 1 and not all(isinstance(each, list) for _, each in given):
        raise BpeSparkError("encode takes paths, one DataFrame or one iterable. Join them first.")
    name, value = given[0] if len(given) == 1 else ("corpus", paths_in(given))
    source = open_source(
        name, value, read, storage, [folder] if folder else [], wanted.keep_columns
    )
    if source.frame is not None:
        check_text_type(source.frame, read)
    elif folder is None:
        raise BpeSparkError("only a DataFrame is encoded in place. Name a folder with `output`.")
    if source.texts is not None and wanted.keep_columns:
        raise BpeSparkError("only files and Spark DataFrames have columns to keep. Keep none.")
    for_shards = wanted.format != "parquet" or wanted.shuffle is not None or wanted.shard_mb
    if folder is None and for_shards:
        raise BpeSparkError("`format`, `shuffle` and `shard_mb` are for shards. Give `output`.")
    return source


def _load(tokenizer: Any, storage: Storage) -> tuple[str, Json]:
    if isinstance(tokenizer, Tokenizer):
        return "bpe-spark", tokenizer.spec
    if isinstance(tokenizer, str | os.PathLike):
        return os.fspath(tokenizer), Tokenizer.load(tokenizer, storage=storage).spec
    raise BpeSparkError(
        f"the tokenizer is a {type(tokenizer).__name__}. Give a path, a Hugging Face name, or a "
        "bpe_spark.Tokenizer."
    )


def _key(source: Source, wanted: EncodeOptions, spec: Json) -> str | None:
    if source.frame is not None:
        return None
    # `fingerprint` leaves out a 0, which is a seed like any other.
    settings = asdict(wanted) | {"shuffle": str(wanted.shuffle), "shard_mb": wanted.shard_bytes}
    return fingerprint([source.identity(), settings, _checksum(spec)])


def _checksum(spec: Json) -> str:
    return checksum(json.dumps(spec).encode())


def _facts(wanted: EncodeOptions, form: ShardFormat, encoder: Encoder, spec: Json) -> Json:
    """What the manifest says of the ids. Raises if the format cannot hold them."""
    return {
        "shard_format": form.name,
        "dtype": form.dtype,
        "columns": wanted.keep_columns,
        "shuffle": wanted.shuffle and int(wanted.shuffle),
        "tokenizer": {
            "name": form.tokenizer,
            "checksum": _checksum(spec),
            "vocab_size": encoder.vocab_size,
            "bos_id": encoder.bos_id,
            "eos_id": encoder.eos_id,
            "split_special_tokens": wanted.split_special_tokens,
            "engine": encoder.engine,
        },
        "bpe_spark": __version__,
    }


def _write(
    cluster: Cluster,
    target: Output,
    source: Source,
    plan: Plan,
    encoding: Encoding,
    wanted: EncodeOptions,
    facts: Json,
) -> Json:
    """Do the parts that are neither published nor recorded, and publish them."""
    form, parts = encoding.form, target.published()
    if wanted.shuffle is None:
        parts = encoded = _encode(cluster, target, source, plan, encoding, parts)
    else:
        scratch = encoding._replace(form=form._replace(name=SCRATCH))
        encoded = _encode(cluster, target, source, plan, scratch, {})
        stage = target.stage("shuffle")
        shuffle = Shuffle.of(wanted.shuffle, encoded.values(), wanted.shard_bytes, form, stage)
        parts = target.recorded(stage, range(shuffle.shards)) | parts
        missing = [number for number in range(shuffle.shards) if number not in parts]
        parts |= shuffled(cluster, shuffle, encoded, missing)
    tally = sum((part.tally for _, part in sorted(encoded.items())), Tally())
    report_skipped(cluster.progress, tally)
    read = target.earlier.get("read") or asdict(tally)
    read.pop("examples", None)
    if not read["documents"]:
        raise BpeSparkError("the corpus is empty: it has no documents. Check the input.")
    if form.name != "parquet":  # Their readers map the file of ids, which fails if it is empty.
        parts = {
            number: part._replace(shards=[shard for shard in part.shards if shard.tokens])
            for number, part in parts.items()
        }
    return target.publish(parts, facts | {"read": read, "parts": max(parts) + 1})


def _encode(
    cluster: Cluster,
    target: Output,
    source: Source,
    plan: Plan,
    encoding: Encoding,
    published: dict[int, Part],
) -> dict[int, Part]:
    if source.frame is not None:
        return encode_frame(cluster, encoding, source.frame)
    done = target.recorded(encoding.stage, range(len(plan))) | published
    if done:
        cluster.progress.say(f"resuming: {len(done):,} of {len(plan):,} parts are done")
    missing = {number: ranges for number, ranges in enumerate(plan) if number not in done}
    return done | encode_files(cluster, encoding, source, missing)
