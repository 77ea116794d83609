"""What `encode` says at the end: the totals, and whatever might surprise the one who trains."""

from collections.abc import Iterator

from bpe_spark.commands.encode.folder import TRAIN, VALIDATION
from bpe_spark.progress import Progress, counted
from bpe_spark.settings.encoding import EncodeOptions
from bpe_spark.stages.reading import first_documents
from bpe_spark.stages.sources import Source
from bpe_spark.storage.records import Json
from bpe_spark.tokenizer.encoder import Encoder

_FIRST_ROWS = 1000


def summarise(progress: Progress, manifest: Json, wanted: EncodeOptions, source: Source) -> str:
    """Show the warnings and remarks, and return the line of totals."""
    _warn_of_unknowns(progress, manifest.get("unknown_tokens", 0), manifest["tokens"], "all")
    if dropped := manifest.get("dropped_text"):
        progress.warn(
            f"the tokenizer has no unknown token, and leaves out {dropped} wherever the text has "
            "any. `bpe-spark evaluate` counts the documents that this changes."
        )
    for side, share in ((VALIDATION, "larger"), (TRAIN, "smaller")):
        if wanted.validation and side not in manifest:
            progress.warn(f"no document fell on the {side} side. Give a {share} --validation.")
    for remark in _remarks(manifest, wanted, source):
        progress.say(remark)
    held_out = manifest.get(VALIDATION)
    return (
        f"{counted(manifest['documents'], 'document')} as {manifest['tokens']:,} tokens"
        + (f" ({held_out['tokens']:,} for validation)" if held_out else "")
        + f", in {counted(len(manifest['shards']), 'shard')}"
    )


def warn_of_first_unknowns(progress: Progress, encoder: Encoder, source: Source) -> None:
    """A DataFrame is encoded after the call has returned, so its first rows stand for it."""
    if encoder.unknown_id not in (None, encoder.bos_id, encoder.eos_id):
        ids, _ = encoder.encode(first_documents(source, _FIRST_ROWS))
        unknown = int((ids == encoder.unknown_id).sum())
        _warn_of_unknowns(progress, unknown, len(ids), "those in the first rows")


def _warn_of_unknowns(progress: Progress, unknown: int, tokens: int, whole: str) -> None:
    if unknown:
        progress.warn(
            f"{unknown:,} tokens, {unknown / tokens:.2%} of {whole}, are the unknown token, so "
            "their text is lost. A tokenizer that covers this text would keep it."
        )


def _remarks(manifest: Json, wanted: EncodeOptions, source: Source) -> Iterator[str]:
    if texts := manifest.get("special_texts"):
        yield (
            f"a special token's text was encoded as ordinary text {counted(texts, 'time')}. "
            "Pass --no-split-special-tokens to make it that token."
        )
    if wanted.format != "parquet" and wanted.bos is None and wanted.eos is None:
        yield (
            f"no token ends a document, and trainers read {wanted.format} shards as one stream, so "
            "the model will see no boundary. Name an end token with --eos."
        )
    options = source.options
    by_line = options.documents == "line" and options.separator is None
    if wanted.eos and by_line and any(file.format == "text" for file in source.files):
        yield (
            "each line of plain text is a document, so the end token follows every line. "
            "For longer documents, give --separator or --documents file."
        )
