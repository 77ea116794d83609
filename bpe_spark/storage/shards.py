"""Immutable files of words: Parquet for the word table, Arrow for what can be rebuilt from it."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from bpe_spark.errors import DamagedFileError
from bpe_spark.kernels.words import (
    Words,
    concatenate,
    from_column,
    from_strings,
    to_column,
    to_strings,
)
from bpe_spark.storage.files import Storage
from bpe_spark.storage.records import Json, checksum
from bpe_spark.storage.workspace import Workspace

_AHEAD_BYTES = 16 << 20
_AHEAD_BLOCKS = 16
_BLOCKS_IN_FILE = 32  # A file is not split between tasks, so it should be well under one's work.

Block = tuple[int, int, str]
"""The offset, size and checksum of a whole Arrow stream within a file."""


class Shard(NamedTuple):
    """A stored file, with what planning needs to know of the words in it."""

    location: str
    nbytes: int
    checksum: str
    rows: int = 0
    size: int = 0
    """Symbols, with each row taken once."""
    mass: int = 0
    """Symbols, with each row taken as often as it occurs."""
    width: int = 1
    """Bytes in a symbol."""
    scale: int = 1
    """Every count is multiplied by this when it is read."""
    language: int = 0
    """Under parity, the number of the source that its words are from."""
    blocks: Sequence[Block] = ()
    """If there are any, the file is read by them, and has no `checksum` of its own."""

    def as_record(self) -> Json:
        """What `Shard(**record)` takes. Fields that most files have no use for are left out."""
        unused = [name for name in ("language", "blocks") if not getattr(self, name)]
        return {name: value for name, value in self._asdict().items() if name not in unused}


def total_size(shards: Iterable[Shard]) -> int:
    return sum(shard.size for shard in shards)


def total_mass(shards: Iterable[Shard]) -> int:
    return sum(shard.mass * shard.scale for shard in shards)


def by_language(shards: Iterable[Shard]) -> dict[int, list[Shard]]:
    grouped: dict[int, list[Shard]] = {}
    for shard in shards:
        grouped.setdefault(shard.language, []).append(shard)
    return grouped


def write_table(storage: Storage, location: str, table: pa.Table) -> Shard:
    content = _encoded(location, table)
    storage.write(location, content)
    return Shard(location, content.size, checksum(content), len(table))


def read_table(storage: Storage, shard: Shard, block: Block | None = None) -> pa.Table:
    """The table in a file, or in one of its blocks."""
    try:
        content = (
            storage.read_part(shard.location, *block[:2]) if block else storage.read(shard.location)
        )
    except FileNotFoundError:
        raise DamagedFileError(f"{shard.location} is missing.", shard.location) from None
    if checksum(content) != (block[2] if block else shard.checksum):
        raise DamagedFileError(
            f"{shard.location} has changed since it was written.", shard.location
        )
    if shard.location.endswith(".parquet"):
        return pq.ParquetFile(pa.BufferReader(content)).read(use_threads=False)
    return pa.ipc.open_stream(content).read_all()


def _encoded(location: str, table: pa.Table) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    if location.endswith(".parquet"):
        pq.write_table(
            table,
            sink,
            row_group_size=max(len(table), 1),
            compression="none",
            use_dictionary=False,
            write_statistics=False,
        )
    else:
        with pa.ipc.new_stream(sink, table.schema) as stream:
            stream.write_table(table)
    return sink.getvalue()


class ShardWriter:
    """Stores words in blocks of about `block_bytes`, and lists the files in `shards` as it exits.

    With `lasting` they are UTF-8 words of the word table, and each block is a Parquet file. Scratch
    is soon deleted, which on an object store is slow for each file, so its blocks share files.
    """

    def __init__(self, workspace: Workspace, block_bytes: int, lasting: bool = False) -> None:
        self._workspace, self._block_bytes, self._lasting = workspace, block_bytes, lasting
        self._waiting: list[Words] = []
        self._waiting_bytes = 0
        self._open_file = ExitStack()
        self.shards: list[Shard] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: Any) -> None:
        if error[0]:
            self._open_file.__exit__(*error)
        elif self._waiting_bytes:
            with self._open_file:
                self._write_block()
        else:
            self._open_file.close()

    def add(self, pieces: Iterable[Words]) -> None:
        for piece in pieces:
            self._waiting.append(piece)
            self._waiting_bytes += piece.nbytes
            if self._waiting_bytes >= self._block_bytes:
                self._write_block()

    def _write_block(self) -> None:
        words, self._waiting, self._waiting_bytes = concatenate(self._waiting), [], 0
        table, width = _as_table(words, self._lasting), words.symbols.itemsize
        if self._lasting:
            location = self._workspace.new_location("words", "parquet")
            shard = write_table(self._workspace.storage, location, table)
            self.shards.append(shard._replace(size=words.size, mass=words.mass))
            return
        last = self.shards[-1] if self.shards else None
        if not last or last.width != width or len(last.blocks) == _BLOCKS_IN_FILE:
            self._open_file.close()
            last = Shard(self._workspace.new_location("scratch", "arrow"), 0, "", width=width)
            self._file = self._open_file.enter_context(
                self._workspace.storage.create(last.location)
            )
            self.shards.append(last)
        content = _encoded(last.location, table)
        self._file.write(content)
        self.shards[-1] = last._replace(
            nbytes=last.nbytes + content.size,
            rows=last.rows + words.rows,
            size=last.size + words.size,
            mass=last.mass + words.mass,
            blocks=(*last.blocks, (last.nbytes, content.size, checksum(content))),
        )


def _as_table(words: Words, lasting: bool) -> pa.Table:
    kind, counts = pa.string(), words.counts
    if not lasting:  # Wide counts would be a third of a scratch file.
        kind, counts = pa.binary(), counts.astype(np.min_scalar_type(counts.max(initial=0)))
    offsets = words.offsets * np.uint32(words.symbols.itemsize)
    column = to_strings(words.symbols.view(np.uint8), offsets, kind)
    return pa.Table.from_arrays([column, to_column(counts)], ["word", "count"])


def _read_words(storage: Storage, shard: Shard, block: Block | None) -> Words:
    column, counts = (each.chunk(0) for each in read_table(storage, shard, block).columns)
    data, offsets = from_strings(column)
    symbols = data[: offsets[-1]].view(f"u{shard.width}")
    scaled = np.multiply(from_column(counts), shard.scale, dtype=np.int64)
    return Words(symbols, offsets // np.uint32(shard.width), scaled)


def read_each(storage: Storage, shards: Iterable[Shard]) -> Iterator[Words]:
    """The words of each block. A few remote ones are fetched ahead, to hide the wait for them."""
    ahead: deque[tuple[int, Future[Words]]] = deque()
    with ThreadPoolExecutor(_AHEAD_BLOCKS) as pool:
        for shard in shards:
            is_remote = "://" in shard.location
            blocks: Sequence[Block | None] = shard.blocks or [None]
            for block in blocks:
                if is_remote:
                    nbytes = block[1] if block else shard.nbytes
                    ahead.append((nbytes, pool.submit(_read_words, storage, shard, block)))
                room = _AHEAD_BYTES if is_remote else 0
                while len(ahead) > _AHEAD_BLOCKS or sum(nbytes for nbytes, _ in ahead) > room:
                    yield ahead.popleft()[1].result()
                if not is_remote:
                    yield _read_words(storage, shard, block)
        while ahead:
            yield ahead.popleft()[1].result()
