"""Tell whether decoding a document's ids gives the document back."""

from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from bpe_spark.corpus.documents import joined
from bpe_spark.kernels.jit import Array, Pointer, helper, int64, kernel, pointer
from bpe_spark.kernels.words import from_strings
from bpe_spark.tokenizer.libraries import load_in_tokenizers, ready_to_encode
from bpe_spark.tokenizer.spellings import spellings_of
from bpe_spark.tokenizer.tokenizer import Tokenizer
from bpe_spark.tokenizer.tokenizer_json import names_of

SAME, WHITE_SPACE, CHANGED = range(3)
"""A document comes back the same, the same but for ASCII white space, or changed."""


class RoundTrip:
    """Decodes as `tokenizers` does when it keeps special tokens. It is sent to tasks.

    The usual decoders only join a text for each token, so a kernel checks those without decoding.
    """

    def __init__(self, tokenizer: Tokenizer, vocab_size: int) -> None:
        decoder, self._table = tokenizer.spec.get("decoder"), None
        if spellings := spellings_of(decoder, names_of(tokenizer.vocab, vocab_size)):
            self._table = spellings.flat()
        else:  # The decoder needs only the names of the ids, and a real model can be large.
            model = {"type": "WordLevel", "vocab": tokenizer.vocab, "unk_token": ""}
            self._spec = {"version": "1.0", "added_tokens": (), "model": model, "decoder": decoder}

    @cached_property
    def _library(self) -> Any:
        return ready_to_encode(load_in_tokenizers(self._spec))

    def decode(self, ids: Array) -> bytes:
        if self._table is None:
            return self._library.decode(ids.tolist(), skip_special_tokens=False).encode()
        return self._table.spell(ids, np.array([0, len(ids)]))[0].tobytes()

    def verdicts(self, documents: pa.StringArray, ids: Array, offsets: Array) -> Array:
        """`SAME`, `WHITE_SPACE` or `CHANGED` for each document, given what it was encoded as."""
        data, starts = from_strings(documents)
        if self._table is not None:
            return _compare(data, starts, ids, offsets, *self._table)
        texts = joined([self.decode(ids[a:b]) for a, b in pairwise(offsets.tolist())])
        each = np.arange(len(offsets), dtype=np.uint32)  # Each decoded text is one long token.
        return _compare(data, starts, each, each, *from_strings(texts), 0)


@helper
def _is_space(byte: int) -> bool:
    return byte == 32 or 9 <= byte <= 13


@helper
def _after_spaces(text: Pointer, at: int, end: int) -> int:
    while at < end and _is_space(text[at]):
        at += 1
    return at


@kernel
def _compare(
    data: Array,
    documents: Array,
    ids: Array,
    offsets: Array,
    spellings: Array,
    ends: Array,
    first_shift: int,
) -> Array:
    """Walk each document beside the spellings of its ids, stepping over unmatched white space."""
    verdicts = np.empty(len(documents) - 1, np.uint8)
    text, id_at, spelled, end_of = pointer(data), pointer(ids), pointer(spellings), pointer(ends)
    for document in range(len(verdicts)):
        at, end, verdict = int64(documents[document]), int64(documents[document + 1]), SAME
        first = int64(offsets[document])
        for token in range(first, int64(offsets[document + 1])):
            if verdict == CHANGED:
                break
            id_ = int64(id_at[token]) + first_shift * (token == first)
            for place in range(int64(end_of[id_]), int64(end_of[id_ + 1])):
                if at < end and text[at] == spelled[place]:
                    at += 1
                    continue
                verdict = max(verdict, WHITE_SPACE)
                if not _is_space(spelled[place]):
                    at = _after_spaces(text, at, end)
                    if at < end and text[at] == spelled[place]:
                        at += 1
                    else:
                        verdict = CHANGED
        if at < end:
            verdict = max(verdict, WHITE_SPACE if _after_spaces(text, at, end) == end else CHANGED)
        verdicts[document] = verdict
    return verdicts
