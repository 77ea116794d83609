"""The libraries that read a tokenizer's folder, each loaded as its users would load it."""

import os
from base64 import b64decode
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from bpe_spark.storage.records import Json
from bpe_spark.tokenizer.folder import MODEL_CONFIG, SPEC, Folder
from bpe_spark.tokenizer.libraries import (
    UNCUT,
    load_in_tiktoken,
    load_in_tokenizers,
    ready_to_encode,
)
from bpe_spark.tokenizer.pipeline import read_pipeline
from bpe_spark.tokenizer.ranks_file import RANKS_FILE
from bpe_spark.tokenizer.sentencepiece_model import MODEL_FILE
from bpe_spark.tokenizer.user_tokens import user_tokens_of

_STALE = "Delete that file, which is not this tokenizer's, or run the same train command again."

Encode = Callable[[list[str]], list[list[int]]]


class Loaded(NamedTuple):
    encode: Encode
    way_out: str
    """What to do if it gives other ids."""
    with_template: Encode | None = None


class Library(NamedTuple):
    name: str
    package: str
    file: str
    load: Callable[[Folder, Json], Loaded]
    finds_special_tokens: bool = True
    """If not, the texts that spell one are left out."""


def _tokenizers(folder: Folder, spec: Json) -> Loaded:
    tokenizer = ready_to_encode(load_in_tokenizers(spec | UNCUT))
    encode_batch = getattr(tokenizer, "encode_batch_fast", tokenizer.encode_batch)  # No offsets.

    def encode(texts: list[str]) -> list[list[int]]:
        return [list(each.ids) for each in encode_batch(texts, add_special_tokens=False)]

    return Loaded(encode, "Its versions differ on a few rare characters, and 0.23 gives these ids.")


def _auto_tokenizer(folder: Folder, spec: Json) -> Loaded:
    os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")  # Such as "no PyTorch".
    from transformers import AutoTokenizer, PreTrainedTokenizerFast

    with TemporaryDirectory() as copy:  # The folder may be in an object store.
        for name, content in folder.files.items():
            Path(copy, name).parent.mkdir(exist_ok=True)
            Path(copy, name).write_bytes(content)
        tokenizer: Any = AutoTokenizer.from_pretrained(copy, trust_remote_code=False)

    def encode(add_special_tokens: bool) -> Encode:
        options = {"add_special_tokens": add_special_tokens, "verbose": False}
        options |= {"return_attention_mask": False, "return_token_type_ids": False}
        return lambda texts: tokenizer(texts, **options)["input_ids"]

    way_out = "Make the folder's other files, such as tokenizer_config.json, agree with it."
    if type(tokenizer) is not PreTrainedTokenizerFast:
        kind = folder.parsed(MODEL_CONFIG).get("model_type")
        way_out = (
            f"It loads the folder as a {type(tokenizer).__name__}"
            + (f", beside a {MODEL_CONFIG} of type {kind}" if kind else "")
            + ", and that class builds its own split. Load it with "
            "PreTrainedTokenizerFast.from_pretrained, or train with --like and that model's own "
            "tokenizer."
        )
    return Loaded(encode(False), way_out, encode(True))


def _tiktoken(folder: Folder, spec: Json) -> Loaded:
    """The file has only the ranks. tiktoken's own reader would take them from a stale cache."""
    lines = map(bytes.split, folder.files[RANKS_FILE].splitlines())
    ranks = {b64decode(token): int(rank) for token, rank in lines}
    added = {token["content"]: token["id"] for token in spec["added_tokens"]}
    encoding = load_in_tiktoken("check", read_pipeline(spec).split.patterns[-1], ranks, added)
    allowed = {"allowed_special": set(user_tokens_of(spec)), "disallowed_special": ()}
    return Loaded(lambda texts: [encoding.encode(text, **allowed) for text in texts], _STALE)


def _sentencepiece(folder: Folder, spec: Json) -> Loaded:
    from sentencepiece import SentencePieceProcessor

    return Loaded(SentencePieceProcessor(model_proto=folder.files[MODEL_FILE]).encode, _STALE)


LIBRARIES = (
    Library("AutoTokenizer", "transformers", SPEC, _auto_tokenizer),
    Library("tokenizers", "tokenizers", SPEC, _tokenizers),
    Library("tiktoken", "tiktoken", RANKS_FILE, _tiktoken, finds_special_tokens=False),
    Library(
        "SentencePiece", "sentencepiece", MODEL_FILE, _sentencepiece, finds_special_tokens=False
    ),
)
