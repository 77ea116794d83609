"""Immutable files of words: Parquet for the word table, Arrow for what can be rebuilt from it."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from bpe_spark.errors import DamagedFileError
from bpe_spark.kernels.words import Words, from_column, from_strings, to_column, to_strings
from bpe_spark.storage.files import Storage
from bpe_spark.storage.records import checksum

_AHEAD_BYTES = 16 << 20
_AHEAD_FILES = 16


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
    content = sink.getvalue()
    storage.write(location, content)
    return Shard(location, content.size, checksum(content), len(table))


def read_table(storage: Storage, shard: Shard) -> pa.Table:
    try:
        content = storage.read(shard.location)
    except FileNotFoundError:
        raise DamagedFileError(f"{shard.location} is missing.", shard.location) from None
    if checksum(content) != shard.checksum:
        raise DamagedFileError(
            f"{shard.location} has changed since it was written.", shard.location
        )
    if shard.location.endswith(".parquet"):
        return pq.ParquetFile(pa.BufferReader(content)).read(use_threads=False)
    return pa.ipc.open_stream(content).read_all()


def write_words(storage: Storage, location: str, words: Words) -> Shard:
    """In Parquet the words must be UTF-8 text."""
    words, width = words.part(0, words.rows), words.symbols.itemsize
    kind, counts = pa.string(), words.counts
    if not location.endswith(".parquet"):  # Wide counts would be a third of a scratch file.
        kind, counts = pa.binary(), counts.astype(np.min_scalar_type(counts.max(initial=0)))
    column = to_strings(words.symbols.view(np.uint8), words.offsets * np.uint32(width), kind)
    table = pa.Table.from_arrays([column, to_column(counts)], ["word", "count"])
    shard = write_table(storage, location, table)
    return shard._replace(size=words.size, mass=words.mass, width=width)


def read_words(storage: Storage, shard: Shard) -> Words:
    column, counts = (each.chunk(0) for each in read_table(storage, shard).columns)
    data, offsets = from_strings(column)
    symbols = data[: offsets[-1]].view(f"u{shard.width}")
    scaled = np.multiply(from_column(counts), shard.scale, dtype=np.int64)
    return Words(symbols, offsets // np.uint32(shard.width), scaled)


def read_each(storage: Storage, shards: Iterable[Shard]) -> Iterator[Words]:
    """The words of each shard. A few remote ones are fetched ahead, to hide the wait for them."""
    ahead: deque[tuple[int, Future[Words]]] = deque()
    with ThreadPoolExecutor(_AHEAD_FILES) as pool:
        for shard in shards:
            is_remote = "://" in shard.location
            if is_remote:
                ahead.append((shard.nbytes, pool.submit(read_words, storage, shard)))
            room = _AHEAD_BYTES if is_remote else 0
            while len(ahead) > _AHEAD_FILES or sum(nbytes for nbytes, _ in ahead) > room:
                yield ahead.popleft()[1].result()
            if not is_remote:
                yield read_words(storage, shard)
        while ahead:
            yield ahead.popleft()[1].result()
