"""Turn ids into text: from a table where that is exact, or else through `tokenizers`."""

from collections.abc import Mapping
from functools import cached_property
from itertools import pairwise

import pyarrow as pa

from bpe_spark.corpus.documents import joined
from bpe_spark.errors import BpeSparkError
from bpe_spark.kernels.jit import Array
from bpe_spark.kernels.words import to_strings
from bpe_spark.storage.records import Json
from bpe_spark.tokenizer.libraries import LibraryEncoder
from bpe_spark.tokenizer.spellings import FlatSpellings, Spellings, spellings_of
from bpe_spark.tokenizer.tokenizer_json import names_of, steps


class Decoder:
    """Gives the text of `tokenizers`' `decode`. `vocab` has the id of every token of `spec`."""

    def __init__(self, spec: Json, vocab: Mapping[str, int]) -> None:
        self._spec, self._spellings = spec, _exact_spellings(spec, vocab)
        special = (each["content"] for each in spec["added_tokens"] if each["special"])
        self._special_ids = {vocab[name] for name in special if name}

    @cached_property
    def _flat(self) -> FlatSpellings | None:
        return self._spellings.flat() if self._spellings else None

    @cached_property
    def _library(self) -> LibraryEncoder:
        return LibraryEncoder(self._spec, split_special_tokens=False)

    @cached_property
    def _library_ids(self) -> frozenset[int]:
        return frozenset(self._library.vocab().values())

    def decode(self, ids: list[int], skip_special_tokens: bool) -> str:
        if (spellings := self._spellings) and (not ids or min(ids) >= 0):
            kept = [i for i in ids if i not in self._special_ids] if skip_special_tokens else ids
            try:
                return spellings.joined(kept).decode("utf-8", spellings.errors)
            except IndexError:
                pass  # It is refused below.
            except UnicodeDecodeError:
                pass  # Byte fallback has its own rule for bytes that make no character.
        if unknown := set(ids) - self._library_ids:
            raise BpeSparkError(f"no token has the id {min(unknown)}. Is this the right tokenizer?")
        return self._library.decode(ids, skip_special_tokens)

    def decode_batch(self, ids: Array, offsets: Array) -> pa.StringArray:
        """Text i is that of `ids[offsets[i]:offsets[i + 1]]`, with its special tokens."""
        if self._flat and self._flat.knows(ids):
            texts = to_strings(*self._flat.spell(ids, offsets), pa.large_string())
            try:
                texts.validate(full=True)
                return texts.cast(pa.string())
            except pa.ArrowInvalid:
                pass  # Some bytes make no character.
        each = (ids[start:end].tolist() for start, end in pairwise(offsets.tolist()))
        return joined([self.decode(own, False).encode() for own in each])

    def decode_each(self, ids: list[int]) -> list[str]:
        """The text of each id alone, without those that are only a part of a character."""
        if self._spellings:
            texts = (self._spellings.first[id_].decode(errors="replace") for id_ in ids)
        else:
            texts = (self._library.decode([id_], False) for id_ in ids)
        return [text for text in texts if "\ufffd" not in text]


def _exact_spellings(spec: Json, vocab: Mapping[str, int]) -> Spellings | None:
    if spec.get("version") != "1.0" or max(vocab.values(), default=0) >= len(vocab):
        return None
    names = names_of(vocab, len(vocab))
    if "" in names or _may_normalize_a_name(spec):
        return None
    return spellings_of(spec.get("decoder"), names)


def _may_normalize_a_name(spec: Json) -> bool:
    """`tokenizers` decodes an added token that is found after normalising in its normal form."""
    kinds = {step["type"] for step in steps(spec.get("normalizer"))}
    names = "".join(each["content"] for each in spec["added_tokens"] if each["normalized"])
    keeping = {"NFC", "NFD", "NFKC", "NFKD"} if names.isascii() else set()
    return bool(names and kinds - keeping)
