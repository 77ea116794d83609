"""Turn documents into ids: on our kernels where they are exact, or else through `tokenizers`."""

from collections.abc import Iterable, Iterator, Mapping
from copy import copy
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from bpe_spark.corpus.documents import joined
from bpe_spark.errors import BpeSparkError
from bpe_spark.garbage import collector_paused
from bpe_spark.kernels.jit import Array, kernel
from bpe_spark.storage.records import Json
from bpe_spark.text.specials import Segments
from bpe_spark.text.splitter import SplitSettings, Splitter
from bpe_spark.tokenizer.encoding.line_cache import LONGEST_LINE, LineCache
from bpe_spark.tokenizer.encoding.segmenter import Segmenter, id_dtype
from bpe_spark.tokenizer.encoding.tables import UnsupportedModel, check_model
from bpe_spark.tokenizer.encoding.word_cache import NO_TOKEN
from bpe_spark.tokenizer.libraries import LibraryEncoder, limit_threads
from bpe_spark.tokenizer.pipeline import UnsupportedPipeline, read_pipeline
from bpe_spark.tokenizer.tokenizer_json import token_ids, unknown_id


class Encoder:
    """Gives the ids of `tokenizers`' `encode(text, add_special_tokens=False)`, never cut or padded.

    Make it on the driver and send it to tasks. Each process adds a cache at the first use, and
    takes about `memory` bytes. `threads` is for the library, and None leaves that as it is. With
    `split_special_tokens`, a special token's text is encoded as any other text is. One encoder
    serves one thread at a time.
    """

    @collector_paused()
    def __init__(
        self,
        spec: Json,
        *,
        memory: int | None = None,
        threads: int | None = 1,
        bos: str | None = None,
        eos: str | None = None,
        split_special_tokens: bool = False,
    ) -> None:
        self.threads = threads
        self._engine: Kernels | LibraryEncoder
        try:
            check_model(spec)
            vocab = token_ids(spec)
            self._engine = Kernels(spec, vocab, memory, split_special_tokens)
            self.engine = "bpe-spark's kernels"
        except (UnsupportedPipeline, UnsupportedModel) as reason:
            self._engine = LibraryEncoder(spec, split_special_tokens)
            vocab = self._engine.vocab()
            self.engine = f"{self._engine.name}, because {reason}"
        self.vocab_size: int = max(vocab.values(), default=0) + 1
        """One more than the highest id."""
        self.dtype = id_dtype(self.vocab_size)
        self.bos_id, self.eos_id = _id_of("bos", bos, vocab, spec), _id_of("eos", eos, vocab, spec)
        self.unknown_id = unknown_id(spec, vocab)
        """The id of text that the vocabulary cannot spell, if the model has one."""
        added = spec.get("added_tokens") or []
        specials = {token["content"] for token in added if token["special"] and token["content"]}
        self._specials = Splitter(SplitSettings((), tuple(sorted(specials))))

    def special_texts(self, documents: pa.StringArray) -> Array:
        """How many times each document holds the text of a special token."""
        if not len(documents):
            return np.zeros(0, np.int64)
        if documents.null_count:
            documents = documents.fill_null("")
        followers = self._specials.segments(documents).followers
        if len(followers) == len(documents):
            return np.zeros(len(documents), np.int64)
        return np.diff(np.flatnonzero(followers == NO_TOKEN), prepend=-1) - 1

    def with_threads(self, threads: int | None) -> "Encoder":
        """A copy for tasks or for another thread. It shares the tables, but not the caches."""
        other = copy(self)
        other.threads, other._engine = threads, copy(self._engine)
        return other

    def encode(self, documents: pa.StringArray) -> tuple[Array, Array]:
        """The ids of document i are `ids[offsets[i]:offsets[i + 1]]`. A null has no text."""
        if not len(documents):
            return np.empty(0, self.dtype), np.zeros(1, np.uint32)
        if documents.null_count:
            documents = documents.fill_null("")
        bos, eos = self._bos_and_eos
        if isinstance(self._engine, Kernels):
            return self._engine.encode(documents, bos, eos)
        if self.threads:
            limit_threads(self.threads)
        ids, offsets = self._engine.encode(documents)
        return _surrounded(ids.astype(self.dtype), offsets, bos, eos)

    def encode_batches(
        self, batches: Iterable[pa.RecordBatch]
    ) -> Iterator[tuple[pa.RecordBatch, Array, Array]]:
        """Each batch, and `encode` of its first column. A GPU takes many batches at a time."""
        return ((batch, *self.encode(batch.column(0))) for batch in batches)

    @property
    def _bos_and_eos(self) -> list[int]:
        return [NO_TOKEN if id_ is None else id_ for id_ in (self.bos_id, self.eos_id)]

    def encode_text(self, text: bytes) -> list[int]:
        """The ids of one document of valid UTF-8, with the least delay."""
        plain = self.bos_id is None and self.eos_id is None
        if plain and len(text) <= LONGEST_LINE and isinstance(self._engine, Kernels):
            return self._engine.lines.encode(*self._engine.splitter.line(text))
        return self.encode(joined([text]))[0].tolist()


def _id_of(role: str, token: str | None, vocab: Mapping[str, int], spec: Json) -> int | None:
    if token is None:
        return None
    added = list(dict.fromkeys(each["content"] for each in spec.get("added_tokens") or []))
    if token.isdecimal() and token not in added:
        raise BpeSparkError(
            f"--{role} takes a token's text, such as '</s>', and {token} looks like an id."
        )
    if token in vocab:
        return vocab[token]
    some = ", ".join(map(repr, added[:8])) + (", ..." if len(added) > 8 else "")
    way_out = f"Its special tokens are {some}" if added else "It has no special tokens"
    raise BpeSparkError(f"--{role} {token!r} is not in the tokenizer's vocabulary. {way_out}.")


class Kernels:
    """Training's splitter, and the model's own kernels behind a cache of words."""

    def __init__(
        self, spec: Json, vocab: Mapping[str, int], memory: int | None, split_special_tokens: bool
    ) -> None:
        split = read_pipeline(spec, split_special_tokens).split
        self.splitter = Splitter(split)
        self._added_ids = np.array([vocab[token] for token in split.special_tokens], np.int64)
        self.segmenter = Segmenter(spec, split, memory, self._added_ids.max(initial=0) + 1)

    def __getstate__(self) -> dict[str, Any]:
        """Without what is a thread's own."""
        shared = {"splitter": self.splitter, "_added_ids": self._added_ids}
        return shared | {"segmenter": copy(self.segmenter)}

    @cached_property
    def lines(self) -> LineCache:
        return LineCache(self.segmenter.tables, self._added_ids.tolist())

    def segments(self, documents: pa.StringArray, bos: int, eos: int) -> tuple[Segments, Array]:
        """The text that is left for the model, and the ids to insert: see `WordCache.encode`."""
        segments = self.splitter.segments(documents)
        return segments, _inserts(segments.followers, self._added_ids, bos, eos)

    def encode(self, documents: pa.StringArray, bos: int, eos: int) -> tuple[Array, Array]:
        segments, inserts = self.segments(documents, bos, eos)
        words = self.splitter.words(segments, longest=None)
        ids, offsets = self.segmenter.cache.encode(segments.data, words, segments.offsets, inserts)
        if len(offsets) > len(documents) + 1:
            offsets = offsets[np.append(True, segments.followers < 0)]
        return ids, offsets


@kernel
def _inserts(followers: Array, added_ids: Array, bos: int, eos: int) -> Array:
    """The ids to put before and after each offset of some segments: see `WordCache.encode`."""
    inserts = np.empty((2, len(followers) + 1), np.int64)
    inserts[0, 0], inserts[1, 0] = NO_TOKEN, bos
    for mark, follower in enumerate(followers, 1):
        inserts[0, mark] = eos if follower < 0 else added_ids[follower]
        inserts[1, mark] = bos if follower < 0 else NO_TOKEN
    inserts[1, -1] = NO_TOKEN
    return inserts


def _surrounded(ids: Array, offsets: Array, bos: int, eos: int) -> tuple[Array, Array]:
    """With `bos` before each document and `eos` after it, unless they are `NO_TOKEN`."""
    for id_, side in ((bos, slice(None, -1)), (eos, slice(1, None))):
        if id_ != NO_TOKEN:
            ids = np.insert(ids, offsets[side].astype(int), id_)
            offsets = offsets + np.arange(len(offsets), dtype=np.uint32)
    return ids, offsets
