"""Find some documents' ids in a shard of each format, without reading the others."""

from bisect import bisect_right
from collections.abc import Callable
from itertools import accumulate
from typing import Protocol

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from bpe_spark.commands.encode.parquet import IDS
from bpe_spark.commands.encode.writers import LLMC_HEADER_BYTES, MEGATRON_HEADER_BYTES
from bpe_spark.errors import BpeSparkError
from bpe_spark.kernels.jit import Array
from bpe_spark.kernels.words import from_column
from bpe_spark.storage.records import Json

_Open = Callable[[str], pa.NativeFile]
"""Opens the shard's file that has this extension."""
_Between = Callable[[int, int], Array]
_SCAN_TOKENS = 1 << 22
_BATCH_TOKENS = 1 << 18  # Enough to hide the cost of a read, and their text stays in the cache.
_BATCH_DOCUMENTS = 1 << 14


class ShardReader(Protocol):
    def locate(self, first: int, end: int) -> tuple[Array, _Between]:
        """Where some documents start, from `first` on and before `end`, and where the last ends.

        The function gives the ids between two of those places.
        """


def read_one(reader: ShardReader, document: int) -> Array:
    bounds, between = reader.locate(document, document + 1)
    return between(*bounds.tolist())


def read_batch(reader: ShardReader, first: int, end: int) -> tuple[Array, Array]:
    """The ids and the offsets of one or more documents, from `first` on and before `end`."""
    bounds, between = reader.locate(first, min(end, first + _BATCH_DOCUMENTS))
    offsets = bounds.astype(np.int64) - bounds[0]
    count = max(int(offsets.searchsorted(_BATCH_TOKENS, "right")) - 1, 1)
    return between(int(bounds[0]), int(bounds[count])), offsets[: count + 1]


def reader_for(open_file: _Open, shard: Json, manifest: Json) -> ShardReader:
    kind, dtype = manifest["shard_format"], np.dtype(manifest["dtype"])
    if kind == "parquet":
        return _Parquet(open_file("parquet"))
    if kind == "megatron":
        return _Megatron(_Numbers(open_file("bin"), dtype), open_file("idx"), shard)
    if kind == "datatrove":
        return _Datatrove(_Numbers(open_file("ds"), dtype), _Numbers(open_file("ds.index"), "<i8"))
    ids = _Numbers(open_file("bin"), dtype, LLMC_HEADER_BYTES if kind == "llmc" else 0)
    return _Stream(ids, shard, manifest["tokenizer"])


class _Numbers:
    """An array that starts `offset` bytes into a file."""

    def __init__(self, file: pa.NativeFile, dtype: np.dtype | str, offset: int = 0) -> None:
        self._file, self.dtype, self._offset = file, np.dtype(dtype), offset

    def between(self, start: int, end: int) -> Array:
        width = self.dtype.itemsize
        content = self._file.read_at((end - start) * width, self._offset + start * width)
        return np.frombuffer(content, self.dtype).copy()


class _Megatron:
    """Each document ends where the next starts, so the index's lengths are not needed."""

    def __init__(self, ids: _Numbers, index: pa.NativeFile, shard: Json) -> None:
        self._ids, self._documents, self._tokens = ids, shard["documents"], shard["tokens"]
        self._byte_offsets = _Numbers(index, "<i8", MEGATRON_HEADER_BYTES + 4 * self._documents)

    def locate(self, first: int, end: int) -> tuple[Array, _Between]:
        offsets = self._byte_offsets.between(first, min(end + 1, self._documents))
        starts = offsets // self._ids.dtype.itemsize
        bounds = starts if end < self._documents else np.append(starts, self._tokens)
        return bounds, self._ids.between


class _Datatrove:
    def __init__(self, ids: _Numbers, ends: _Numbers) -> None:
        self._ids, self._ends = ids, ends

    def locate(self, first: int, end: int) -> tuple[Array, _Between]:
        ends = self._ends.between(max(first - 1, 0), end)
        return ends if first else np.append(0, ends), self._ids.between


class _Stream:
    """A format with no index. One pass over the shard finds the tokens that part its documents."""

    def __init__(self, ids: _Numbers, shard: Json, tokenizer: Json) -> None:
        bos, eos, tokens = tokenizer["bos_id"], tokenizer["eos_id"], shard["tokens"]
        mark = bos if eos is None else eos
        found = [
            start + np.flatnonzero(ids.between(start, min(start + _SCAN_TOKENS, tokens)) == mark)
            for start in range(0, tokens, _SCAN_TOKENS)
        ]
        marks = np.concatenate(found)[1::2] if bos == eos else np.concatenate(found)
        if len(marks) != shard["documents"]:
            raise BpeSparkError(
                f"the documents of {shard['name']} cannot be told apart, because the token that "
                "parts them is also inside some. Encode with --format parquet, megatron or "
                "datatrove, which have an index."
            )
        self._ids = ids
        self._starts = np.append(marks, tokens) if eos is None else np.append(0, marks + 1)

    def locate(self, first: int, end: int) -> tuple[Array, _Between]:
        return self._starts[first : end + 1], self._ids.between


class _Parquet:
    """A row group is the least that Parquet lets one read, so the latest is kept."""

    def __init__(self, file: pa.NativeFile) -> None:
        self._file = pq.ParquetFile(file)
        groups = range(self._file.num_row_groups)
        rows = (self._file.metadata.row_group(group).num_rows for group in groups)
        self._first_rows = list(accumulate(rows, initial=0))
        self._group: tuple[int, Array, Array] | None = None

    def locate(self, first: int, end: int) -> tuple[Array, _Between]:
        number = bisect_right(self._first_rows, first) - 1
        if self._group is None or self._group[0] != number:
            self._group = None  # Or two would be held at once.
            column = self._file.read_row_group(number, [IDS]).column(0).combine_chunks()
            self._group = number, from_column(column.values), from_column(column.offsets)
        _, ids, offsets = self._group
        before = self._first_rows[number]
        return offsets[first - before : end - before + 1], lambda low, high: ids[low:high].copy()
