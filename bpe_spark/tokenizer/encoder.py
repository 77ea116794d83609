"""Turn documents into ids: on our kernels where they are exact, or else through `tokenizers`."""

from collections.abc import Mapping
from copy import copy
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from bpe_spark.bpe.merging import Merger
from bpe_spark.bpe.pairs import id_type
from bpe_spark.bpe.word_cache import WordCache
from bpe_spark.errors import BpeSparkError
from bpe_spark.kernels.jit import Array, int64, kernel, pointer
from bpe_spark.kernels.words import from_strings
from bpe_spark.storage.records import Json
from bpe_spark.text.specials import SpecialTokens
from bpe_spark.text.splitter import Splitter
from bpe_spark.tokenizer.byte_level import ByteLevelBpe, NotByteLevel
from bpe_spark.tokenizer.libraries import LibraryEncoder, limit_threads

_NO_TOKEN = -1
_MOST_LINE_BYTES = 96 << 20  # Beyond this, finding a line costs more than its hits save.


class Encoder:
    """Gives the ids of `tokenizers`' `encode(text, add_special_tokens=False)`, never cut or padded.

    Make it on the driver and broadcast it: each process builds its own tables at the first use,
    in about `memory` bytes. `threads` is for the library, and None leaves that as it is. With
    `split_special_tokens`, a special token's text is encoded as any other text is. One encoder
    serves one thread at a time.
    """

    def __init__(
        self,
        spec: Json,
        *,
        memory: int = 64 << 20,
        threads: int | None = 1,
        bos: str | None = None,
        eos: str | None = None,
        split_special_tokens: bool = False,
    ) -> None:
        self.threads = threads
        self._engine: _Kernels | LibraryEncoder
        try:
            model = ByteLevelBpe.parse(spec).for_encoding(split_special_tokens)
            self._engine, vocab = _Kernels(model, memory), model.vocab | model.added
            self.engine = "bpe-spark's kernels, since it is byte-level BPE"
        except NotByteLevel as reason:
            self._engine = LibraryEncoder(spec, split_special_tokens)
            vocab = self._engine.vocab()
            self.engine = f"{self._engine.name}, because {reason}"
        self.vocab_size: int = max(vocab.values(), default=0) + 1
        """One more than the highest id."""
        self.dtype = np.promote_types(id_type(self.vocab_size), np.uint16)
        self.bos_id, self.eos_id = _id_of("bos", bos, vocab, spec), _id_of("eos", eos, vocab, spec)
        unknown = spec["model"].get("unk_token")
        self.unknown_id: int | None = vocab.get(unknown, spec["model"].get("unk_id"))
        """The id of text that the vocabulary cannot spell, if the model has one."""
        added = spec.get("added_tokens") or []
        specials = {token["content"] for token in added if token["special"] and token["content"]}
        self._specials = SpecialTokens(sorted(specials))

    def special_texts(self, documents: pa.StringArray) -> Array:
        """How many times each document holds the text of a special token."""
        if not len(documents):
            return np.zeros(0, np.int64)
        if documents.null_count:
            documents = documents.fill_null("")
        followers = self._specials.cut(*from_strings(documents)).followers
        return np.diff(np.flatnonzero(followers == _NO_TOKEN), prepend=-1) - 1

    def with_threads(self, threads: int) -> "Encoder":
        """A copy for tasks, which leaves the library's threads in this process as they are."""
        other = copy(self)
        other.threads = threads
        return other

    def encode(self, documents: pa.StringArray) -> tuple[Array, Array]:
        """The ids of document i are `ids[offsets[i]:offsets[i + 1]]`. A null has no text."""
        if not len(documents):
            return np.empty(0, self.dtype), np.zeros(1, np.uint32)
        if documents.null_count:
            documents = documents.fill_null("")
        if self.threads and isinstance(self._engine, LibraryEncoder):
            limit_threads(self.threads)
        ids, offsets, followers = self._engine.encode(documents)
        ids = ids.astype(self.dtype, copy=False)
        bos, eos = (_NO_TOKEN if id_ is None else id_ for id_ in (self.bos_id, self.eos_id))
        if bos == eos == _NO_TOKEN and len(followers) == len(documents):
            return ids, offsets
        return _with_special_tokens(ids, offsets, followers, len(documents), bos, eos)


def _id_of(role: str, token: str | None, vocab: Mapping[str, int], spec: Json) -> int | None:
    if token is None or token in vocab:
        return None if token is None else vocab[token]
    added = list(dict.fromkeys(each["content"] for each in spec.get("added_tokens") or []))
    some = ", ".join(map(repr, added[:8])) + (", ..." if len(added) > 8 else "")
    way_out = f"Its special tokens are {some}" if added else "It has no special tokens"
    raise BpeSparkError(f"--{role} {token!r} is not in the tokenizer's vocabulary. {way_out}.")


class _Kernels:
    """Training's scanner and merger, with a cache of what each word became."""

    def __init__(self, model: ByteLevelBpe, memory: int) -> None:
        self._splitter, self._memory = Splitter(model.split), memory
        self._special_ids = np.array([*model.special_ids, _NO_TOKEN])
        self._merges = model.compiled()
        self._whole = model._replace(special_ids=[]).unreachable() if model.ignore_merges else {}

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_cache"}

    @cached_property
    def _cache(self) -> WordCache:
        lines = min(self._memory // 2, _MOST_LINE_BYTES)
        return WordCache(Merger(self._merges, self._memory - lines, whole=self._whole), lines)

    def encode(self, documents: pa.StringArray) -> tuple[Array, Array, Array]:
        """The ids and offsets of the text between special tokens, and the id after each stretch."""
        segments = self._splitter.segments(documents)
        words = self._splitter.words(segments)
        ids, offsets = self._cache.encode(segments.data, words, segments.offsets)
        return ids, offsets, self._special_ids[segments.followers]


@kernel
def _with_special_tokens(
    ids: Array, offsets: Array, followers: Array, documents: int, bos: int, eos: int
) -> tuple[Array, Array]:
    """Join stretches of `ids` into documents. One with no token to follow it ends its document."""
    out = np.empty(len(ids) + len(followers) + 2 * documents, ids.dtype)
    ends = np.zeros(documents + 1, np.uint32)
    read, write = pointer(ids), pointer(out)
    to, document, opens = 0, 0, True
    for stretch in range(len(followers)):
        write[to] = bos
        to += opens and bos != _NO_TOKEN
        start = int64(offsets[stretch])
        size = offsets[stretch + 1] - start
        for step in range(size):
            write[to + step] = read[start + step]
        opens = followers[stretch] == _NO_TOKEN
        last = eos if opens else followers[stretch]
        write[to + size] = last
        to += size + (last != _NO_TOKEN)
        ends[document + 1] = to
        document += opens
    return out[:to], ends
