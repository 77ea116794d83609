"""Turn words into ids with any model."""

from functools import cached_property
from typing import Any

import numpy as np

from bpe_spark.errors import BpeSparkError
from bpe_spark.kernels.points import Alphabet
from bpe_spark.kernels.words import Words
from bpe_spark.storage.records import Json
from bpe_spark.text.characters import BYTE_CHARACTERS, SPACE_MARKER
from bpe_spark.text.splitter import SplitSettings
from bpe_spark.tokenizer.encoding.tables import nbytes, read_tables
from bpe_spark.tokenizer.encoding.word_cache import NO_TOKEN, WordCache
from bpe_spark.tokenizer.tokenizer_json import is_byte_level
from bpe_spark.tokenizer.vocabulary import size_of

_USUAL_MEMORY = 64 << 20
_TABLE_COPIES = 2  # A worker holds the tables, and for a while the message that they came in.


class Segmenter:
    """The model of `spec`, for words that `split` has given. Raises `UnsupportedModel`.

    It pickles as its `tables`, which are plain arrays. Each process adds a cache at the first use,
    so that both take about `memory` bytes, if that is given. It serves one thread at a time, and
    so does each `copy` of it. Its `dtype` holds the model's ids, and any under `least_ids`.
    """

    def __init__(
        self, spec: Json, split: SplitSettings, memory: int | None = None, least_ids: int = 0
    ) -> None:
        if is_byte_level(spec):
            alphabet = Alphabet.of_bytes(BYTE_CHARACTERS)
        else:
            alphabet = Alphabet.utf8(SPACE_MARKER if split.space_marker else " ")
        self.tables = read_tables(spec, alphabet)
        self.dtype = id_dtype(max(size_of(spec), least_ids))
        needed = _TABLE_COPIES * nbytes(self.tables)
        if memory is None:
            memory = needed + _USUAL_MEMORY
        if needed > max(memory, _USUAL_MEMORY):
            raise BpeSparkError(
                f"the tokenizer's tables need {needed >> 20}m in each process, and do not fit. "
                f"Raise --memory by {(needed - memory >> 20) + 1}m."
            )
        self._cache_bytes = max(memory - needed, memory // 4)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "cache"}

    @cached_property
    def cache(self) -> WordCache:
        return WordCache(self.tables, self.dtype, self._cache_bytes)

    def apply(self, words: Words) -> Words:
        """The ids of each of `words`, which are bytes and not empty, with the same counts."""
        text, offsets, counts = words
        nothing = np.full((2, len(offsets)), NO_TOKEN)
        return Words(*self.cache.encode(text, [offsets], offsets, nothing), counts)


def id_dtype(vocab_size: int) -> np.dtype:
    return np.dtype(np.uint16 if vocab_size <= 1 << 16 else np.uint32)
