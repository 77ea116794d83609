"""A trained tokenizer, and the ways to use it. None of them needs Spark."""

import threading
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import pairwise
from typing import Any

from bpe_spark.corpus.spool import batches_of
from bpe_spark.errors import BpeSparkError
from bpe_spark.storage.files import Location, Storage, absolute
from bpe_spark.storage.records import Json
from bpe_spark.tokenizer.encoder import Encoder
from bpe_spark.tokenizer.exports import FILES, Exports, Inexpressible
from bpe_spark.tokenizer.libraries import LibraryEncoder, load_in_tiktoken, load_in_tokenizers
from bpe_spark.tokenizer.tokenizer_json import load_files, merge_pairs, transformers_config


class Tokenizer:
    """What `train` returns. `spec` is its `tokenizer.json`, from which all else is derived."""

    def __init__(self, spec: Json, config: Json | None = None, *, reachable: bool = False) -> None:
        self.spec, self.config = spec, config or transformers_config({})
        self._exports = Exports(spec, self.config, reachable)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_encoders"}

    @classmethod
    def load(cls, name: Location, *, storage: Storage | None = None) -> "Tokenizer":
        """From a `tokenizer.json`, a folder that has one, or a Hugging Face repository's name."""
        return cls(*load_files(name, storage or Storage()))

    def __len__(self) -> int:
        return len(self.vocab)

    def __repr__(self) -> str:
        return f"<Tokenizer: {self.spec['model'].get('type', 'BPE')}, {len(self):,} tokens>"

    @cached_property
    def vocab(self) -> dict[str, int]:
        """The id of each token, spelled as in `tokenizer.json`: "Ġthe" is b" the"."""
        vocab = self.spec["model"]["vocab"]
        if isinstance(vocab, list):  # Unigram lists (piece, score).
            vocab = {piece: id_ for id_, (piece, _) in enumerate(vocab)}
        # `tokenizers` numbers added tokens itself, whatever the file says.
        added = dict.fromkeys(token["content"] for token in self.spec.get("added_tokens") or [])
        new = [content for content in added if content and content not in vocab]
        return vocab | {content: id_ for id_, content in enumerate(new, len(vocab))}

    @cached_property
    def merges(self) -> list[tuple[str, str]]:
        """The pairs of tokens that are merged, best first."""
        return [(left, right) for left, right in merge_pairs(self.spec)]

    @cached_property
    def _encoders(self) -> threading.local:
        """An encoder's cache serves one thread."""
        return threading.local()

    @cached_property
    def _decoder(self) -> LibraryEncoder:
        return LibraryEncoder(self.spec, split_special_tokens=False)

    def encode(self, text: str, *, split_special_tokens: bool = False) -> list[int]:
        """The ids of `text`, with no special token added, and never cut or padded.

        A special token's text becomes that token, unless `split_special_tokens` is set.
        """
        return self.encode_batch([text], split_special_tokens=split_special_tokens)[0]

    def encode_batch(
        self, texts: Iterable[str], *, split_special_tokens: bool = False
    ) -> list[list[int]]:
        """`encode` of each text, and much quicker than a call for each."""
        encoders, kind = vars(self._encoders), str(split_special_tokens)
        if kind not in encoders:
            encoders[kind] = Encoder(
                self.spec, threads=None, split_special_tokens=split_special_tokens
            )
        encoded = []
        for documents in batches_of(_each_a_text(texts)):
            ids, offsets = (array.tolist() for array in encoders[kind].encode(documents))
            encoded += [ids[start:end] for start, end in pairwise(offsets)]
        return encoded

    def decode(self, ids: Iterable[int], *, skip_special_tokens: bool = False) -> str:
        """The text of `ids`. Bytes that make no whole character become U+FFFD."""
        numbers = [int(id_) for id_ in ids]
        if unknown := set(numbers) - self._ids:
            raise BpeSparkError(f"no token has the id {min(unknown)}. Is this the right tokenizer?")
        return self._decoder.decode(numbers, skip_special_tokens)

    @cached_property
    def _ids(self) -> frozenset[int]:
        return frozenset(self._decoder.vocab().values())

    def to_tokenizers(self) -> Any:
        """A `tokenizers.Tokenizer`, of whichever generation is installed."""
        return load_in_tokenizers(self.spec)

    def to_tiktoken(self, name: str = "bpe-spark") -> Any:
        """A `tiktoken.Encoding` with the same ids."""
        try:
            return load_in_tiktoken(name, *self._exports.tiktoken())
        except Inexpressible as reason:
            raise BpeSparkError(f"tiktoken cannot hold this tokenizer: {reason}.") from None

    def save(self, folder: Location, *, storage: Storage | None = None) -> dict[str, str]:
        """Write every format that can express it. Returns the reason for each file left out."""
        storage, folder = storage or Storage(), absolute(folder)
        files, left_out = self._exports.files()
        replacing = storage.size(f"{folder}/tokenizer.json") is not None
        for name in reversed(FILES):  # tokenizer.json last, so that the others are there with it.
            if name in files:
                storage.write(f"{folder}/{name}", files[name].encode())
            elif replacing:
                storage.delete(f"{folder}/{name}")
        return left_out

    def save_minbpe(self, path: Location) -> None:
        """Write a `.model` file: the same merges, under minbpe's numbering."""
        try:
            Storage().write(absolute(path), self._exports.minbpe().encode())
        except Inexpressible as reason:
            raise BpeSparkError(f"minbpe cannot hold this tokenizer: {reason}.") from None


def _each_a_text(texts: Iterable[str]) -> Iterator[str]:
    if isinstance(texts, str):
        raise BpeSparkError("encode_batch takes a list of texts. For one text, use encode.")
    for text in texts:
        if not isinstance(text, str):
            raise BpeSparkError(f"a text is a {type(text).__name__}. Only str can be encoded.")
        yield text
