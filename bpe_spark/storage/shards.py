"""Immutable files of words, and how they are read. `shard_writers.py` writes them."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from bpe_spark.errors import DamagedFileError
from bpe_spark.kernels.words import Words, from_column, from_strings
from bpe_spark.storage.files import Storage, is_remote
from bpe_spark.storage.records import Json, checksum

_REQUEST_BYTES = 16 << 20  # The most that is asked of a store at once, or fetched ahead.
_AHEAD_REQUESTS = 16
_OFFSET_BYTES = 4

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


def total_bytes(shards: Iterable[Shard]) -> int:
    """About what they would take uncompressed, since the work on them goes by that."""
    return sum(max(s.nbytes, s.size * s.width + _OFFSET_BYTES * s.rows) for s in shards)


def total_mass(shards: Iterable[Shard]) -> int:
    return sum(shard.mass * shard.scale for shard in shards)


def by_language(shards: Iterable[Shard]) -> dict[int, list[Shard]]:
    grouped: dict[int, list[Shard]] = {}
    for shard in shards:
        grouped.setdefault(shard.language, []).append(shard)
    return grouped


def read_table(storage: Storage, shard: Shard) -> pa.Table:
    """The table in a Parquet file."""
    (content,) = _fetch(storage, shard, ())
    return pq.ParquetFile(pa.BufferReader(content)).read(use_threads=False)


def read_each(storage: Storage, shards: Iterable[Shard]) -> Iterator[Words]:
    """The words of each block or row group."""
    for shard, contents in _fetch_ahead(storage, shards):
        for content in contents:
            yield from (_as_words(shard, table) for table in _tables_in(shard, content))


def _fetch_ahead(
    storage: Storage, shards: Iterable[Shard]
) -> Iterator[tuple[Shard, list[pa.Buffer]]]:
    """What each request brings. A few remote ones are made early, to hide the wait for them."""
    ahead: deque[tuple[int, Shard, Future[list[pa.Buffer]]]] = deque()

    def arrived(room: int) -> Iterator[tuple[Shard, list[pa.Buffer]]]:
        while len(ahead) > _AHEAD_REQUESTS or sum(nbytes for nbytes, *_ in ahead) > room:
            _, shard, request = ahead.popleft()
            yield shard, request.result()

    with ThreadPoolExecutor(_AHEAD_REQUESTS) as pool:
        for shard in shards:
            if is_remote(shard.location):
                for blocks in _requests(shard.blocks, _REQUEST_BYTES):
                    nbytes = sum(size for _, size, _ in blocks) or shard.nbytes
                    ahead.append((nbytes, shard, pool.submit(_fetch, storage, shard, blocks)))
                    yield from arrived(_REQUEST_BYTES)
            else:
                yield from arrived(0)
                yield from ((shard, _fetch(storage, shard, b)) for b in _requests(shard.blocks, 0))
        yield from arrived(0)


def _requests(blocks: Sequence[Block], most_bytes: int) -> list[list[Block]]:
    """Runs of as many blocks as fit in `most_bytes`. A file with no blocks is one empty run."""
    runs: list[list[Block]] = [[]]
    for offset, size, digest in blocks:
        if runs[-1] and offset + size - runs[-1][0][0] > most_bytes:
            runs.append([])
        runs[-1].append((offset, size, digest))
    return runs


def _fetch(storage: Storage, shard: Shard, blocks: Sequence[Block]) -> list[pa.Buffer]:
    """The checked bytes of each of some adjacent blocks, or with none, of the whole file."""
    location, blocks = shard.location, blocks or [(0, shard.nbytes, shard.checksum)]
    start, nbytes = blocks[0][0], sum(size for _, size, _ in blocks)
    try:
        fetched = storage.read_part(location, start, nbytes)
    except FileNotFoundError:
        raise DamagedFileError(f"{location} is missing.", location) from None
    contents = [fetched[offset - start : offset - start + size] for offset, size, _ in blocks]
    if list(map(checksum, contents)) != [digest for *_, digest in blocks]:
        raise DamagedFileError(f"{location} has changed since it was written.", location)
    return contents


def _tables_in(shard: Shard, content: pa.Buffer) -> Iterator[pa.Table]:
    if shard.location.endswith(".parquet"):
        file = pq.ParquetFile(pa.BufferReader(content))
        yield from (file.read_row_group(at, use_threads=False) for at in range(file.num_row_groups))
    else:
        options = pa.ipc.IpcReadOptions(use_threads=False)
        yield pa.ipc.open_stream(content, options=options).read_all()


def _as_words(shard: Shard, table: pa.Table) -> Words:
    column, counts = (each.chunk(0) for each in table.columns)
    data, offsets = from_strings(column)
    symbols = data[: offsets[-1]].view(f"u{shard.width}")
    scaled = np.multiply(from_column(counts), shard.scale, dtype=np.int64)
    return Words(symbols, offsets // np.uint32(shard.width), scaled)
