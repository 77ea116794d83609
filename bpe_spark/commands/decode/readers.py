"""Find one document's ids in a shard of each format, without reading the others."""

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
from bpe_spark.storage.records import Json

_Open = Callable[[str], pa.NativeFile]
"""Opens the shard's file that has this extension."""
_SCAN_TOKENS = 1 << 22


class Reader(Protocol):
    def ids(self, document: int) -> Array: ...


def reader_for(open_file: _Open, shard: Json, manifest: Json) -> Reader:
    kind, dtype = manifest["shard_format"], np.dtype(manifest["dtype"])
    if kind == "parquet":
        return _Parquet(open_file("parquet"))
    if kind == "megatron":
        return _Megatron(_Numbers(open_file("bin"), dtype), open_file("idx"), shard["documents"])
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

    def at(self, index: int) -> int:
        return int(self.between(index, index + 1)[0])


class _Megatron:
    def __init__(self, ids: _Numbers, index: pa.NativeFile, documents: int) -> None:
        self._ids, self._lengths = ids, _Numbers(index, "<i4", MEGATRON_HEADER_BYTES)
        self._byte_offsets = _Numbers(index, "<i8", MEGATRON_HEADER_BYTES + 4 * documents)

    def ids(self, document: int) -> Array:
        start = self._byte_offsets.at(document) // self._ids.dtype.itemsize
        return self._ids.between(start, start + self._lengths.at(document))


class _Datatrove:
    def __init__(self, ids: _Numbers, ends: _Numbers) -> None:
        self._ids, self._ends = ids, ends

    def ids(self, document: int) -> Array:
        start = self._ends.at(document - 1) if document else 0
        return self._ids.between(start, self._ends.at(document))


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

    def ids(self, document: int) -> Array:
        return self._ids.between(*self._starts[document : document + 2].tolist())


class _Parquet:
    """A row group is the least that Parquet lets one read, so the latest is kept."""

    def __init__(self, file: pa.NativeFile) -> None:
        self._file = pq.ParquetFile(file)
        groups = range(self._file.num_row_groups)
        rows = (self._file.metadata.row_group(group).num_rows for group in groups)
        self._first_rows = list(accumulate(rows, initial=0))
        self._group: tuple[int, Array, Array] | None = None

    def ids(self, document: int) -> Array:
        number = bisect_right(self._first_rows, document) - 1
        if self._group is None or self._group[0] != number:
            column = self._file.read_row_group(number, [IDS]).column(0).combine_chunks()
            self._group = number, column.values.to_numpy(), column.offsets.to_numpy()
        _, ids, offsets = self._group
        row = document - self._first_rows[number]
        return ids[offsets[row] : offsets[row + 1]].copy()
