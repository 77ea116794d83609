"""The `decode` command: print documents of token shards."""

import sys
from itertools import pairwise

import numpy as np
import pyarrow as pa

from bpe_spark.commands.decode.shards import Shards
from bpe_spark.errors import BpeSparkError
from bpe_spark.kernels.jit import Array
from bpe_spark.kernels.words import from_strings
from bpe_spark.settings.shard_requests import DecodeRequest
from bpe_spark.tokenizer.exports import compact_json

_LINE_END = ord("\n")


def run(request: DecodeRequest) -> None:
    shards = Shards(request.shards, tokenizer=request.tokenizer)
    numbers = range(len(shards))[request.documents or slice(None)]
    if request.documents and not numbers:
        raise BpeSparkError(
            f"--documents chooses none of the {len(shards):,} documents. They count from 0."
        )
    first = numbers.start
    for ids, offsets, texts in shards.decoded(numbers):
        sys.stdout.buffer.write(
            _records(first, ids, offsets, texts) if request.jsonl else _lines(texts)
        )
        first += len(texts)
    sys.stdout.buffer.flush()


def _lines(texts: pa.StringArray) -> bytes:
    """The texts, with a line end after each that has none."""
    data, offsets = from_strings(texts)
    ends, has_end = offsets[1:].astype(np.int64), np.diff(offsets) > 0
    has_end[has_end] = data[ends[has_end] - 1] == _LINE_END
    return (data if has_end.all() else np.insert(data, ends[~has_end], _LINE_END)).tobytes()


def _records(first: int, ids: Array, offsets: Array, texts: pa.StringArray) -> bytes:
    listed, rows = ids.tolist(), zip(texts.to_pylist(), pairwise(offsets.tolist()), strict=True)
    return b"".join(
        compact_json({"document": number, "text": text, "input_ids": listed[start:end]})
        for number, (text, (start, end)) in enumerate(rows, first)
    )
