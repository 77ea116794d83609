"""Write batches of encoded documents as shards, in each of the formats that trainers read.

A batch has a list of ids for each document in its first column, and any kept columns after it.
"""

import shutil
import struct
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from functools import partial
from itertools import chain
from typing import IO, NamedTuple

import numpy as np
import pyarrow as pa

from bpe_spark.commands.encode.parquet import IDS, ids_of, write_parquet
from bpe_spark.errors import BpeSparkError
from bpe_spark.kernels.jit import Array
from bpe_spark.kernels.words import to_column
from bpe_spark.storage.files import Storage
from bpe_spark.storage.page_cache import evict
from bpe_spark.storage.workspace import Workspace

SCRATCH = "arrow"
"""The format of what waits to be shuffled."""
MOST_TOKENS = 1 << 29
_MOST_BYTES = 2 << 30
"""A shard ends after either, so that an object store can copy it in one request."""
_INDEX_ROWS = 1 << 18
_COPY_BYTES = 1 << 20
_LEAST_EVICTED_BYTES = 4 << 20  # Less is not worth a wait on the disk.
_MEGATRON_HEADER = struct.Struct("<9sQBQQ")
MEGATRON_HEADER_BYTES = _MEGATRON_HEADER.size
LLMC_HEADER_BYTES = 256 * 4
_LLMC_MAGIC_AND_VERSION = {"uint16": (20240520, 1), "uint32": (20240801, 7)}

_Create = Callable[[str], AbstractContextManager[pa.NativeFile]]
_Batches = Iterable[pa.RecordBatch]


class TokenShard(NamedTuple):
    name: str
    """Its files' path from the output folder, without their extensions."""
    files: dict[str, int]
    """The size of each, by its extension, with the one by which readers find the shard last."""
    documents: int
    tokens: int
    side: str = ""
    """`train` or `validation`, if some documents are held out."""

    @property
    def sizes(self) -> dict[str, int]:
        return {f"{self.name}.{extension}": size for extension, size in self.files.items()}


def encoded_batch(ids: Array, offsets: Array, others: pa.RecordBatch) -> pa.RecordBatch:
    """With the columns of `others` but the first, which held the text."""
    column = pa.ListArray.from_arrays(to_column(offsets.view(np.int32)), to_column(ids))
    return pa.RecordBatch.from_arrays(
        [column, *others.columns[1:]], [IDS, *others.schema.names[1:]]
    )


class ShardFormat(NamedTuple):
    name: str
    vocab_size: int
    tokenizer: str
    """Its name, for datatrove's metadata."""

    @property
    def dtype(self) -> str:
        """Of the ids in a shard. Raises if the format has none that is wide enough."""
        if self.name in ("parquet", "megatron") and self.vocab_size > 1 << 31:
            raise BpeSparkError(f"--format {self.name} holds ids under 2**31. Use datatrove.")
        if self.name == "parquet" or (self.name == "megatron" and self.vocab_size >= 65_500):
            return "int32"
        if self.name == "nanogpt" and self.vocab_size > 1 << 16:
            raise BpeSparkError(
                f"--format nanogpt holds ids up to 65,535, and this tokenizer's reach "
                f"{self.vocab_size - 1:,}. Use another format."
            )
        return "uint16" if self.vocab_size <= 1 << 16 else "uint32"

    def write(self, workspace: Workspace, batches: _Batches, side: str = "") -> list[TokenShard]:
        """Into files with names of their own, in the work folder. Usually there is one shard."""
        waiting = _Queue(batches)
        shards = []
        while waiting.next is not None:
            stem = workspace.new_location("tokens", "").rstrip(".")
            create = partial(_create, workspace.storage, stem)
            extensions = _WRITERS[self.name](create, waiting.shard(), self)
            sizes = {each: workspace.storage.size(f"{stem}.{each}") or 0 for each in extensions}
            if self.name != SCRATCH and sum(sizes.values()) >= _LEAST_EVICTED_BYTES:
                evict([f"{stem}.{each}" for each in extensions])
            name = "/".join(stem.split("/")[-2:])
            shards.append(TokenShard(name, sizes, waiting.documents, waiting.tokens, side))
        return shards


def _create(storage: Storage, stem: str, extension: str) -> AbstractContextManager[pa.NativeFile]:
    return storage.create(f"{stem}.{extension}")


class _Queue:
    """Hands out batches a shard at a time, and counts what is in the latest."""

    def __init__(self, batches: _Batches) -> None:
        self._batches = (batch for batch in batches if batch.num_rows)
        self.next = next(self._batches, None)
        self.documents = self.tokens = 0

    def shard(self) -> Iterator[pa.RecordBatch]:
        """It ends early where input files give a kept column different types."""
        self.documents = self.tokens = nbytes = 0
        schema = self.next.schema if self.next is not None else None
        while self.next is not None and self.next.schema == schema:
            if self.tokens >= MOST_TOKENS or nbytes >= _MOST_BYTES:
                return
            nbytes += self.next.nbytes
            self.documents += self.next.num_rows
            self.tokens += len(ids_of(self.next)[0])
            yield self.next
            self.next = next(self._batches, None)


def _parquet(create: _Create, batches: _Batches, form: ShardFormat) -> list[str]:
    with create("parquet") as file:
        write_parquet(file, batches, form.vocab_size)
    return ["parquet"]


def _write_ids(file: pa.NativeFile, batches: _Batches, form: ShardFormat) -> Iterator[Array]:
    """Write the ids end to end, and yield the lengths of each batch's documents."""
    for ids, lengths in map(ids_of, batches):
        file.write(ids.astype(form.dtype, copy=False))
        yield lengths


def _nanogpt(create: _Create, batches: _Batches, form: ShardFormat) -> list[str]:
    with create("bin") as file:
        for _ in _write_ids(file, batches, form):
            pass
    return ["bin"]


def _llmc(create: _Create, batches: _Batches, form: ShardFormat) -> list[str]:
    """The header has the number of tokens, so they wait on the local disk."""
    with tempfile.TemporaryFile(prefix="bpe-spark-") as waiting:
        tokens = sum(int(lengths.sum()) for lengths in _write_ids(waiting, batches, form))
        header = struct.pack("<3i", *_LLMC_MAGIC_AND_VERSION[form.dtype], tokens)
        waiting.seek(0)
        with create("bin") as file:
            file.write(header.ljust(LLMC_HEADER_BYTES, b"\0"))
            shutil.copyfileobj(waiting, file, _COPY_BYTES)
    return ["bin"]


def _datatrove(create: _Create, batches: _Batches, form: ShardFormat) -> list[str]:
    tokens = 0
    with create("ds") as file, create("ds.index") as index:
        for lengths in _write_ids(file, batches, form):
            ends = tokens + np.cumsum(lengths, dtype=np.int64)
            index.write(ends)
            tokens = int(ends[-1])
    name = " ".join(form.tokenizer.replace("|", " ").split())
    with create("ds.metadata") as file:
        text = f"{name}|{np.dtype(form.dtype).itemsize}\n{tokens}\n{tokens:,} T"
        file.write(text.encode(errors="replace"))
    return ["ds.index", "ds.metadata", "ds"]


def _megatron(create: _Create, batches: _Batches, form: ShardFormat) -> list[str]:
    """The index opens with the number of documents, so their lengths wait on the local disk."""
    width = np.dtype(form.dtype).itemsize
    with tempfile.TemporaryFile(prefix="bpe-spark-") as waiting:
        with create("bin") as file:
            waiting.writelines(lengths.data for lengths in _write_ids(file, batches, form))
        count, start = waiting.tell() // 4, 0
        with create("idx") as index:
            code = {"uint16": 8, "int32": 4}[form.dtype]
            index.write(_MEGATRON_HEADER.pack(b"MMIDIDX", 1, code, count, count + 1))
            for lengths in _lengths_in(waiting):
                index.write(lengths)
            for lengths in _lengths_in(waiting):
                ends = start + np.cumsum(lengths, dtype=np.int64)
                index.write((ends - lengths) * width)
                start = int(ends[-1])
            for first in range(0, count + 1, _INDEX_ROWS):
                index.write(np.arange(first, min(first + _INDEX_ROWS, count + 1), dtype=np.int64))
    return ["bin", "idx"]


def _lengths_in(file: IO[bytes]) -> Iterator[Array]:
    file.seek(0)
    while content := file.read(4 * _INDEX_ROWS):
        yield np.frombuffer(content, np.int32)


def _scratch(create: _Create, batches: _Batches, _: ShardFormat) -> list[str]:
    batches = iter(batches)
    first = next(batches)
    with create(SCRATCH) as file, pa.ipc.new_stream(file, first.schema) as stream:
        for batch in chain([first], batches):
            stream.write_batch(batch)
    return [SCRATCH]


_WRITERS = {
    "parquet": _parquet,
    "megatron": _megatron,
    "datatrove": _datatrove,
    "nanogpt": _nanogpt,
    "llmc": _llmc,
    SCRATCH: _scratch,
}
