"""A trained tokenizer, and the ways to use it. None of them needs Spark."""

import threading
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from bpe_spark.corpus.columns import pieces
from bpe_spark.corpus.documents import BATCH_BYTES, Tally
from bpe_spark.corpus.spool import batches_of
from bpe_spark.errors import BpeSparkError
from bpe_spark.garbage import collector_paused
from bpe_spark.kernels.words import to_column
from bpe_spark.settings.reading import ReadOptions
from bpe_spark.storage.files import Location, Storage, absolute
from bpe_spark.storage.records import Json
from bpe_spark.tokenizer.checking import checked
from bpe_spark.tokenizer.config import config_for
from bpe_spark.tokenizer.decoder import Decoder
from bpe_spark.tokenizer.encoder import Encoder
from bpe_spark.tokenizer.encoding.line_cache import LONGEST_LINE
from bpe_spark.tokenizer.encoding.needs import check_file_fits
from bpe_spark.tokenizer.exports import (
    Exports,
    Inexpressible,
    Provenance,
    compact_json,
    indented_json,
)
from bpe_spark.tokenizer.folder import CONFIG, FILES, MODEL_CONFIG, SPEC, Folder
from bpe_spark.tokenizer.libraries import load_in_tiktoken, load_in_tokenizers
from bpe_spark.tokenizer.result import save_files
from bpe_spark.tokenizer.tokenizer_json import merge_pairs, model_type, token_ids


class Tokenizer:
    """What `train` returns. `spec` is its `tokenizer.json`, and `config` is for `transformers`."""

    def __init__(
        self, spec: Json, config: Json | None = None, *, provenance: Provenance | None = None
    ) -> None:
        # Loading has checked it already, and training's own is sound.
        self.spec = spec if provenance else checked(spec)
        self.config = config or config_for(self.spec, {})
        self.provenance = provenance or Provenance()

    def __getstate__(self) -> dict[str, Any]:
        """Without any cache, since `datasets` takes the pickle as a fingerprint."""
        return {"spec": self.spec, "config": self.config, "provenance": self.provenance}

    @classmethod
    def load(
        cls, name: Location, *, storage: Storage | None = None, memory: int | None = None
    ) -> "Tokenizer":
        """From a `tokenizer.json`, a folder that has one, or a Hugging Face repository's name.

        It is refused if a process of `memory` bytes could not load it and encode with it.
        """
        folder = Folder.read(name, storage or Storage())
        if memory is not None:
            check_file_fits(folder.files[SPEC], folder.location, memory)
        with collector_paused():
            return cls(*folder.contents(), provenance=Provenance(folder, loaded=True))

    def __len__(self) -> int:
        return len(self.vocab)

    def __repr__(self) -> str:
        return f"<Tokenizer: {model_type(self.spec)}, {len(self):,} tokens>"

    @cached_property
    def vocab(self) -> dict[str, int]:
        """The id of each token, spelled as in `tokenizer.json`: "Ġthe" is b" the"."""
        return token_ids(self.spec)

    @cached_property
    def merges(self) -> list[tuple[str, str]]:
        """The pairs of tokens that are merged, best first."""
        return [(left, right) for left, right in merge_pairs(self.spec)]

    @cached_property
    def _encoders(self) -> dict[bool, Encoder]:
        """Never used themselves: each thread takes a copy, which shares their tables."""
        return {}

    @cached_property
    def _copies(self) -> threading.local:
        return threading.local()

    def _encoder(self, split_special_tokens: bool) -> Encoder:
        own, split = vars(self._copies), bool(split_special_tokens)
        name = "splitting" if split else "matching"
        if name not in own:
            if split not in self._encoders:
                self._encoders[split] = Encoder(self.spec, split_special_tokens=split)
            own[name] = self._encoders[split].with_threads(None)
        return own[name]

    @cached_property
    def decoder(self) -> Decoder:
        return Decoder(self.spec, self.vocab)

    def encode(self, text: str, *, split_special_tokens: bool = False) -> list[int]:
        """The ids of `text`, with no special token added, and never cut or padded.

        A special token's text becomes that token, unless `split_special_tokens` is set.
        """
        encoder = self._encoder(split_special_tokens)
        if isinstance(text, str) and len(text) <= LONGEST_LINE:
            try:
                return encoder.encode_text(text.encode())
            except UnicodeEncodeError:
                pass  # The call below explains it.
        return self.encode_batch([text], split_special_tokens=split_special_tokens)[0]

    def encode_batch(
        self, texts: Iterable[str], *, split_special_tokens: bool = False
    ) -> list[list[int]]:
        """`encode` of each text, and much quicker than a call for each."""
        encoder, encoded = self._encoder(split_special_tokens), []
        for documents in batches_of(_each_a_text(texts)):
            ids, offsets = (array.tolist() for array in encoder.encode(documents))
            encoded += [ids[start:end] for start, end in pairwise(offsets)]
        return encoded

    def encode_arrow(
        self, texts: pa.Array | pa.ChunkedArray, *, split_special_tokens: bool = False
    ) -> pa.ChunkedArray:
        """A list of int32 ids for each of an Arrow column's strings. A null has no ids.

        This is the quickest way, since it makes no Python object for a text or an id.
        """
        encoder, encoded = self._encoder(split_special_tokens), []
        for documents in _documents_in(texts):
            ids, offsets = encoder.encode(documents)
            ends, values = to_column(offsets.view(np.int32)), to_column(ids.astype(np.int32))
            encoded.append(pa.ListArray.from_arrays(ends, values))
        return pa.chunked_array(encoded, pa.list_(pa.int32()))

    def decode(self, ids: Iterable[int], *, skip_special_tokens: bool = False) -> str:
        """The text of `ids`. Bytes that make no whole character become U+FFFD."""
        return self.decoder.decode(list(map(int, ids)), skip_special_tokens)

    def to_tokenizers(self) -> Any:
        """A `tokenizers.Tokenizer`, of whichever generation is installed."""
        return load_in_tokenizers(self.spec)

    def to_tiktoken(self, name: str = "bpe-spark") -> Any:
        """A `tiktoken.Encoding` with the same ids."""
        try:
            return load_in_tiktoken(name, *self._exports.tiktoken())
        except Inexpressible as reason:
            raise BpeSparkError(f"tiktoken cannot hold this tokenizer: {reason}.") from None

    @property
    def _exports(self) -> Exports:
        return Exports(self.spec, self.config, self.provenance)

    def files(self) -> tuple[dict[str, bytes], dict[str, str]]:
        """The content of each file of its folder, by name, and why each other format is left out.

        One that was loaded, and has not been changed, gives its files back byte for byte.
        """
        return self._exports.files()

    def file(self) -> bytes:
        """A `tokenizer.json` that stands alone: it has the tokens that only the config lists."""
        return compact_json(self.spec)

    def save(
        self, folder: Location, *, overwrite: bool = False, storage: Storage | None = None
    ) -> dict[str, str]:
        """Write its `files`. Returns the reason for each format that is left out.

        Replacing a tokenizer that bpe-spark did not write, or that was edited, takes `overwrite`.
        """
        storage, folder = storage or Storage(), absolute(folder)
        files, left_out = self.files()
        source = self.provenance.folder
        if source and source.model_config and not storage.size(f"{folder}/{MODEL_CONFIG}"):
            files[CONFIG] = indented_json(self.config)
        save_files(storage, folder, files, FILES, overwrite)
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


def _documents_in(texts: pa.Array | pa.ChunkedArray) -> Iterator[pa.StringArray]:
    """Checked batches. Small chunks, such as a shuffled data set has, are joined."""
    if not isinstance(texts, pa.Array | pa.ChunkedArray):
        raise BpeSparkError(
            f"the texts are a {type(texts).__name__}. Give encode_arrow one Arrow column, as in "
            'table["text"], or use encode_batch.'
        )
    kind = texts.type.value_type if pa.types.is_dictionary(texts.type) else texts.type
    if kind not in (pa.string(), pa.large_string(), pa.string_view(), pa.null()):
        raise BpeSparkError(f"the column holds {texts.type}, not text. Give a column of strings.")
    chunks, row = [texts], 0
    if isinstance(texts, pa.ChunkedArray):
        small = texts.nbytes < BATCH_BYTES and texts.num_chunks > 1
        chunks = [texts.combine_chunks()] if small else texts.chunks
    for chunk in chunks:
        for documents, _ in pieces(chunk, "the column", row, ReadOptions(), Tally()):
            yield documents
        row += len(chunk)
