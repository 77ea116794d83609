"""`Shards`: a folder of token shards as a sequence of documents."""

import json
import operator
from bisect import bisect_right
from collections.abc import Callable, Iterator
from functools import cached_property, lru_cache
from itertools import accumulate, pairwise
from typing import Any, overload

import numpy as np
import pyarrow as pa

from bpe_spark.commands.decode.readers import ShardReader, read_batch, read_one, reader_for
from bpe_spark.commands.encode.folder import MANIFEST, SIDES, TOKENIZER_FILE
from bpe_spark.errors import BpeSparkError
from bpe_spark.kernels.jit import Array
from bpe_spark.progress import Progress
from bpe_spark.storage.files import Location, Storage, absolute
from bpe_spark.storage.records import Json, checksum
from bpe_spark.tokenizer.folder import SPEC
from bpe_spark.tokenizer.tokenizer import Tokenizer

# A Parquet reader holds a row group, of up to 64 MB. The others hold at most an index.
_OPEN_PARQUET_SHARDS, _OPEN_SHARDS = 4, 64
_ReaderOf = Callable[[int], ShardReader]
"""From the number of a shard."""


class Shards:
    """The documents that `encode` wrote to `folder`, in order: `shards[i]` is an array of ids.

    `folder` may be the `train` or `validation` folder inside. The folder that holds both gives
    those for training first. `tokenizer` is needed only to decode shards that keep none.
    """

    def __init__(
        self,
        folder: Location,
        *,
        tokenizer: Tokenizer | Location | None = None,
        storage: Storage | None = None,
    ) -> None:
        self._storage, self._given_tokenizer = storage or Storage(), tokenizer
        self._folder, side = absolute(folder), ""
        parent, _, last = self._folder.rpartition("/")
        if last in SIDES and self._storage.size(f"{self._folder}/{MANIFEST.file}") is None:
            self._folder, side = parent, f"{last}/"
        if not (manifest := MANIFEST.read(self._storage, self._folder)):
            raise BpeSparkError(
                f"{folder} holds no finished shards: it has no {MANIFEST.file}. "
                "Name the output folder of `bpe-spark encode`."
            )
        self.manifest: Json = manifest
        if side and not manifest.get("validation_share"):
            raise BpeSparkError(
                f"{self._folder} was encoded without --validation, so it has no {side}. "
                "Name that folder itself."
            )
        own = (shard for shard in manifest["shards"] if shard["name"].startswith(side))
        self._shards = sorted(own, key=lambda shard: shard["name"].rpartition("/")[0])
        self._firsts = list(accumulate((shard["documents"] for shard in self._shards), initial=0))

    def __getstate__(self) -> dict[str, Any]:
        """A data loader's workers open the files for themselves."""
        return {name: value for name, value in vars(self).items() if name != "_reader"}

    def __len__(self) -> int:
        return self._firsts[-1]

    def __repr__(self) -> str:
        return f"<Shards: {len(self):,} documents in {self._folder}>"

    def __iter__(self) -> Iterator[Array]:
        return self._each(range(len(self)), self._one_reader())

    @overload
    def __getitem__(self, index: int) -> Array: ...
    @overload
    def __getitem__(self, index: slice) -> list[Array]: ...
    def __getitem__(self, index: int | slice) -> Array | list[Array]:
        if isinstance(index, slice):
            numbers = range(len(self))[index]
            is_run = numbers.step == 1
            return list(self._each(numbers, self._reader) if is_run else map(self._ids, numbers))
        if not -len(self) <= operator.index(index) < len(self):
            raise IndexError(f"there is no document {index:,}: the shards hold {len(self):,}")
        return self._ids(int(index) % len(self))

    def text(self, index: int, *, skip_special_tokens: bool = False) -> str:
        """A document as the tokenizer decodes it, without the tokens that `encode` added."""
        ids, facts = self[index].tolist(), self.manifest["tokenizer"]
        own = ids[facts["bos_id"] is not None : len(ids) - (facts["eos_id"] is not None)]
        return self.tokenizer.decode(own, skip_special_tokens=skip_special_tokens)

    def decoded(self, numbers: range) -> Iterator[tuple[Array, Array, pa.StringArray]]:
        """Consecutive documents in batches: the ids, their offsets, and the `text` of each."""
        facts = self.manifest["tokenizer"]
        for ids, offsets in self._batches(numbers, self._one_reader()):
            added = [offsets[:-1]] * (facts["bos_id"] is not None)
            added += [offsets[1:] - 1] * (facts["eos_id"] is not None)
            own = np.delete(ids, np.concatenate(added)) if added else ids
            own_offsets = offsets - len(added) * np.arange(len(offsets))
            yield ids, offsets, self.tokenizer.decoder.decode_batch(own, own_offsets)

    @cached_property
    def tokenizer(self) -> Tokenizer:
        given, kept = self._given_tokenizer, f"{self._folder}/{TOKENIZER_FILE}"
        if given is None and self._storage.size(kept) is None:
            raise BpeSparkError(
                f"{self._folder} keeps no tokenizer. Name the one that it was encoded with, "
                f"{self.manifest['tokenizer']['name']}, with --tokenizer."
            )
        if given is None:
            return Tokenizer.load(kept, storage=self._storage)
        if not isinstance(given, Tokenizer):
            given = Tokenizer.load(given, storage=self._storage)
        if self.manifest["tokenizer"]["checksum"] not in _checksums(given):
            self._check_stand_in(given)
        return given

    def _check_stand_in(self, given: Tokenizer) -> None:
        """A file that was saved again differs but has the same ids, so only its size is proof."""
        size, wanted = max(given.vocab.values()) + 1, self.manifest["tokenizer"]["vocab_size"]
        if size != wanted:
            raise BpeSparkError(
                f"the tokenizer has {size:,} ids, but {self._folder} was encoded with one of "
                f"{wanted:,}. Give that one."
            )
        Progress().warn(
            f"{self._folder} was encoded with another file than this tokenizer's. "
            "Unless both have the same ids, the text is wrong."
        )

    def _ids(self, document: int) -> Array:
        number = bisect_right(self._firsts, document) - 1
        return read_one(self._reader(number), document - self._firsts[number])

    def _each(self, numbers: range, reader: _ReaderOf) -> Iterator[Array]:
        for ids, offsets in self._batches(numbers, reader):
            yield from (ids[start:end].copy() for start, end in pairwise(offsets.tolist()))

    def _batches(self, numbers: range, reader: _ReaderOf) -> Iterator[tuple[Array, Array]]:
        document = numbers.start
        while document < numbers.stop:
            number = bisect_right(self._firsts, document) - 1
            before, end = self._firsts[number], min(numbers.stop, self._firsts[number + 1])
            ids, offsets = read_batch(reader(number), document - before, end - before)
            yield ids, offsets
            document += len(offsets) - 1

    def _one_reader(self) -> _ReaderOf:
        """For a pass that never goes back, and so need not keep the shards that it has left."""
        return lru_cache(1)(self._open)

    @cached_property
    def _reader(self) -> _ReaderOf:
        is_parquet = self.manifest["shard_format"] == "parquet"
        return lru_cache(_OPEN_PARQUET_SHARDS if is_parquet else _OPEN_SHARDS)(self._open)

    def _open(self, number: int) -> ShardReader:
        shard = self._shards[number]

        def open_file(extension: str) -> pa.NativeFile:
            name = f"{shard['name']}.{extension}"
            if self._storage.size(f"{self._folder}/{name}") != shard["files"][name]:
                raise BpeSparkError(
                    f"{self._folder}/{name} is missing, or has another size than in the manifest. "
                    "Copy it again, or remove it and run the command that made it."
                )
            system, path = self._storage.resolve(f"{self._folder}/{name}")
            return system.open_input_file(path)

        return reader_for(open_file, shard, self.manifest)


def _checksums(tokenizer: Tokenizer) -> Iterator[str]:
    """Those by which a manifest may know it. Release 0.1.0 read `tokenizer.json` alone."""
    yield checksum(tokenizer.file())
    folder = tokenizer.provenance.folder
    yield checksum(json.dumps(folder.parsed(SPEC) if folder else tokenizer.spec).encode())
