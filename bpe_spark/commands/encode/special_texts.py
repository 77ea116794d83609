"""Decide what a special token's text in a document becomes, where the user has not said."""

from collections.abc import Iterator
from itertools import islice

import numpy as np
import pyarrow as pa

from bpe_spark.corpus.documents import Tally
from bpe_spark.corpus.ranges import FileRange
from bpe_spark.corpus.reader import read_range
from bpe_spark.errors import BpeSparkError
from bpe_spark.stages.reading import first_documents
from bpe_spark.stages.sources import Source
from bpe_spark.storage.files import Storage
from bpe_spark.tokenizer.encoder import Encoder

_FIRST_DOCUMENTS = 1000
_FIRST_BYTES = 16 << 20
_MOST_FILES = 200  # Each is a request to an object store.
_STRAY_SHARE = 0.01


def refuse_if_common(encoder: Encoder, source: Source, storage: Storage) -> None:
    """A stray one is just text. Many are likely meant as tokens, as in chats in their template."""
    documents = holders = nbytes = 0
    for batch in _batches(source, storage):
        batch = batch[: _FIRST_DOCUMENTS - documents]
        documents, nbytes = documents + len(batch), nbytes + batch.nbytes
        holders += int(np.count_nonzero(encoder.special_texts(batch)))
        if documents == _FIRST_DOCUMENTS or nbytes > _FIRST_BYTES:
            break
    if holders > _STRAY_SHARE * documents:
        raise BpeSparkError(
            f"{holders:,} of the first {documents:,} documents hold the text of a special token. "
            "Pass --no-split-special-tokens to encode it as that token, or --split-special-tokens "
            "to encode it as ordinary text."
        )


def _batches(source: Source, storage: Storage) -> Iterator[pa.StringArray]:
    if source.frame is not None:
        yield first_documents(source, _FIRST_DOCUMENTS)
    for file in islice(source.files, _MOST_FILES):
        for batch in read_range(FileRange(file, 0, file.size), source.options, storage, Tally()):
            yield batch.column(0)
