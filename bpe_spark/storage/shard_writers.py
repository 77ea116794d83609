"""Write shards: Parquet for the word table, and Arrow for what can be rebuilt from it."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from contextlib import ExitStack
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from bpe_spark.kernels.jit import Array
from bpe_spark.kernels.words import Words, concatenate, to_column, to_strings
from bpe_spark.storage.records import checksum
from bpe_spark.storage.shards import Shard
from bpe_spark.storage.workspace import Workspace

# This about halves words, at several times the speed of one core's share of a network.
_CODEC, _LEVEL = "zstd", 1
_BLOCKS_IN_FILE = 32  # A file is not split between tasks, so it should be well under one's work.
_PARQUET_BLOCKS = 2  # A Parquet file is read whole, so it stays under so many uncompressed blocks.


class ShardWriter(ABC):
    """Stores words in blocks of about `block_bytes`, and lists the files in `shards` as it exits.

    Each file takes an object store a while to delete, so blocks share files.
    """

    def __init__(self, workspace: Workspace, block_bytes: int, *, compress: bool) -> None:
        self._workspace, self._block_bytes, self._compress = workspace, block_bytes, compress
        self._waiting: list[Words] = []
        self._waiting_bytes = 0
        self._open_file = ExitStack()
        self.shards: list[Shard] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: Any) -> None:
        if error[0]:
            self._open_file.__exit__(*error)
        else:
            with self._open_file:
                self._flush()

    def add(self, pieces: Iterable[Words]) -> None:
        for piece in pieces:
            self._waiting.append(piece)
            self._waiting_bytes += piece.nbytes
            if self._waiting_bytes >= self._block_bytes:
                self._flush()

    def _flush(self) -> None:
        if not self._waiting_bytes:
            return
        words, self._waiting, self._waiting_bytes = concatenate(self._waiting), [], 0
        if not self.shards or not self._has_room_for(words):
            self._open_file.close()
            self.shards.append(self._start_file(words))
        self._append(words)
        last = self.shards[-1]
        self.shards[-1] = last._replace(
            rows=last.rows + words.rows, size=last.size + words.size, mass=last.mass + words.mass
        )

    @abstractmethod
    def _start_file(self, words: Words) -> Shard:
        """An empty shard for such words. Closing `_open_file` finishes it."""

    @abstractmethod
    def _has_room_for(self, words: Words) -> bool:
        """Whether the open file can take them."""

    @abstractmethod
    def _append(self, words: Words) -> None:
        """Add a block to the open file."""


class WordTableWriter(ShardWriter):
    """UTF-8 words in Parquet, with a row group for each block."""

    _SCHEMA = pa.schema([("word", pa.string()), ("count", pa.int64())])

    def _start_file(self, words: Words) -> Shard:
        self._content = pa.BufferOutputStream()
        self._open_file.push(self._store)
        self._file = self._open_file.enter_context(
            _parquet_writer(self._content, self._SCHEMA, self._compress)
        )
        return Shard(self._workspace.new_location("words", "parquet"), 0, "")

    def _has_room_for(self, words: Words) -> bool:
        written = self._content.tell()
        expected = written * words.size // max(self.shards[-1].size, 1)
        return bool(written + expected <= _PARQUET_BLOCKS * self._block_bytes)

    def _append(self, words: Words) -> None:
        self._file.write_table(_as_table(words, pa.string(), words.counts), max(words.rows, 1))

    def _store(self, failure: type[BaseException] | None, *_: object) -> None:
        if not failure:
            self.shards[-1] = _stored(self._workspace, self.shards[-1], self._content)


class ScratchWriter(ShardWriter):
    """Words of any symbols, as an Arrow stream for each block."""

    def _start_file(self, words: Words) -> Shard:
        location = self._workspace.new_location("scratch", "arrow")
        self._file = self._open_file.enter_context(self._workspace.storage.create(location))
        return Shard(location, 0, "", width=words.symbols.itemsize)

    def _has_room_for(self, words: Words) -> bool:
        shard = self.shards[-1]
        return shard.width == words.symbols.itemsize and len(shard.blocks) < _BLOCKS_IN_FILE

    def _append(self, words: Words) -> None:
        # Wide counts would be a third of the file.
        counts = words.counts.astype(np.min_scalar_type(words.counts.max(initial=0)))
        table, sink = _as_table(words, pa.binary(), counts), pa.BufferOutputStream()
        codec = pa.Codec(_CODEC, _LEVEL) if self._compress else None
        options = pa.ipc.IpcWriteOptions(compression=codec, use_threads=False)
        with pa.ipc.new_stream(sink, table.schema, options=options) as stream:
            stream.write_table(table)
        content, shard = sink.getvalue(), self.shards[-1]
        self._file.write(content)
        blocks = (*shard.blocks, (shard.nbytes, content.size, checksum(content)))
        self.shards[-1] = shard._replace(nbytes=shard.nbytes + content.size, blocks=blocks)


def write_table(workspace: Workspace, kind: str, table: pa.Table) -> Shard:
    """Store a small table as one Parquet file."""
    location, sink = workspace.new_location(kind, "parquet"), pa.BufferOutputStream()
    with _parquet_writer(sink, table.schema, compress=False) as file:
        file.write_table(table)
    return _stored(workspace, Shard(location, 0, "", len(table)), sink)


def _stored(workspace: Workspace, shard: Shard, sink: pa.BufferOutputStream) -> Shard:
    """Write `sink` as the whole of the shard's file, and give it that size and checksum."""
    content = sink.getvalue()
    workspace.storage.write(shard.location, content)
    return shard._replace(nbytes=content.size, checksum=checksum(content))


def _parquet_writer(sink: pa.NativeFile, schema: pa.Schema, compress: bool) -> pq.ParquetWriter:
    return pq.ParquetWriter(
        sink,
        schema,
        compression=_CODEC if compress else "none",
        compression_level=_LEVEL if compress else None,
        use_dictionary=False,
        write_statistics=False,
    )


def _as_table(words: Words, kind: pa.DataType, counts: Array) -> pa.Table:
    offsets = words.offsets * np.uint32(words.symbols.itemsize)
    column = to_strings(words.symbols.view(np.uint8), offsets, kind)
    return pa.Table.from_arrays([column, to_column(counts)], ["word", "count"])
