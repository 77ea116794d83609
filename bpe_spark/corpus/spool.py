"""Writing an iterable of strings to files that tasks can read."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash

from bpe_spark.corpus.documents import BATCH_BYTES, joined, offsets_of, too_long
from bpe_spark.corpus.files import InputFile
from bpe_spark.corpus.folders import look_up
from bpe_spark.corpus.tables import FIRST_ROW, SOURCE_NAME
from bpe_spark.errors import BpeSparkError
from bpe_spark.settings.reading import MAX_DOCUMENT_BYTES
from bpe_spark.storage.files import Storage

_FILE_BYTES = 256 << 20
_ROW_BYTES = 32
_SCHEMA = pa.schema([("text", pa.string())])


def spool(
    texts: Iterable[str | None],
    folder: str,
    storage: Storage,
    *,
    name: str = "texts",
    keep_invalid: bool = False,
) -> tuple[list[InputFile], str]:
    """Write `texts`, or lists of them, as Arrow files with the column `text`.

    Returns the files, and a digest that depends on the documents and their order alone. With
    `keep_invalid`, half of a surrogate pair is written too, for the reader to skip and count.
    It says which row of `name` that was.
    """
    if isinstance(texts, str | bytes):
        raise BpeSparkError("the texts are one string, not an iterable of them. Put it in a list.")
    files: list[InputFile] = []
    content, lengths = xxhash.xxh3_128(), xxhash.xxh3_128()
    batches = batches_of(texts, "surrogatepass" if keep_invalid else "strict")
    total = rows = 0
    for first in batches:
        location, size = f"{folder}/texts-{len(files):05d}.arrow", 0
        with storage.create(location) as file, pa.ipc.new_file(file, _SCHEMA) as writer:
            for documents in chain([first], batches):
                _, offsets, data = documents.buffers()
                content.update(data)
                lengths.update(np.diff(offsets_of(documents)).astype("<i4").data)
                batch = pa.RecordBatch.from_arrays([documents], schema=_SCHEMA)
                writer.write_batch(batch, {SOURCE_NAME: name, FIRST_ROW: str(rows)})
                rows += len(documents)
                size, total = size + offsets.size + data.size, total + data.size
                if size >= _FILE_BYTES:
                    break
        entry = look_up(location, storage)
        files.append(InputFile(location, entry.size, entry.modified, "arrow", None))
    if not total:
        for written in files:
            storage.delete(written.location)
        raise BpeSparkError(
            "the corpus is empty: the iterable gave no text. If it is a generator that was "
            "already used, make a new one."
        )
    return files, xxhash.xxh3_128_hexdigest(content.digest() + lengths.digest())


def batches_of(texts: Iterable[Any], errors: str = "strict") -> Iterator[pa.StringArray]:
    batch: list[bytes] = []
    size = 0
    for index, item in enumerate(texts):
        for text in (item,) if isinstance(item, str) else _members(item):
            try:
                document = b"" if text is None else str.encode(text, "utf-8", errors)
            except (TypeError, UnicodeEncodeError) as error:
                raise _refusal(index, text, error) from None
            if len(document) > MAX_DOCUMENT_BYTES:
                raise too_long(f"item {index:,} of the texts")
            batch.append(document)
            size += len(document) + _ROW_BYTES
            if size >= BATCH_BYTES:
                yield joined(batch)
                batch, size = [], 0
    if batch:
        yield joined(batch)


def _members(item: Any) -> Iterable[Any]:
    if isinstance(item, pa.Array | pa.ChunkedArray):
        return item.to_pylist()
    if isinstance(item, pa.Scalar):
        return [item.as_py()]
    # A row of a table is iterable too, but its members are its columns or their names.
    is_row = hasattr(item, "_fields") or hasattr(item, "__fields__") or isinstance(item, Mapping)
    is_batch = isinstance(item, Iterable) and not isinstance(item, bytes | bytearray)
    return item if is_batch and not is_row and not hasattr(item, "columns") else [item]


def _refusal(index: int, text: Any, error: Exception) -> BpeSparkError:
    if isinstance(error, UnicodeEncodeError):
        return BpeSparkError(
            f"item {index:,} of the texts has {text[error.start]!a} at position {error.start:,}: "
            "half of a surrogate pair, which is not text. Decode its source in the right "
            "encoding, or leave it out with --on-error skip."
        )
    way_out = "Pass strings, or lists of strings"
    if isinstance(text, Mapping):
        way_out = 'Pass one column, as in dataset["text"]'
    elif hasattr(text, "columns"):
        way_out = "Pass inputs of different kinds as a dict, by name"
    elif isinstance(text, bytes | bytearray):
        way_out = "Decode it first"
    return BpeSparkError(
        f"item {index:,} of the texts holds {type(text).__name__}, not str. {way_out}."
    )
