"""What the tokens of any family of tokenizers stand for, so that families can be compared."""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import regex

from bpe_spark.kernels.jit import Array, kernel
from bpe_spark.storage.records import Json
from bpe_spark.tokenizer.byte_level import spelling_of
from bpe_spark.tokenizer.tokenizer import Tokenizer
from bpe_spark.tokenizer.tokenizer_json import steps

_BYTE_TOKEN = re.compile(r"<0x([0-9A-Fa-f]{2})>")
# BERT makes each Chinese character and each mark a word, with or without a space before it.
_FOLLOWS_A_SPACE = regex.compile(r"(?!\p{Han})[\p{L}\p{N}]")
_LETTER = regex.compile(r"(?![\p{Common}\p{Inherited}])[\p{L}\p{M}]")


class Tokens(NamedTuple):
    """Each list or array is indexed by id."""

    spellings: list[bytes]
    """The text that a token stands for. A special token stands for its own name."""
    ordinary: Array
    """False for special tokens, and for ids that no token has."""
    unknown: int | None
    """The id that is given to text which has no token."""
    merges: Array | None
    """Rows of (left, right, merged), if `shorter_vocabularies` is exact for them."""

    @classmethod
    def of(cls, tokenizer: Tokenizer, size: int) -> "Tokens":
        spec, vocab = tokenizer.spec, tokenizer.vocab
        added = {token["content"]: token for token in spec.get("added_tokens") or []}
        unknown = spec["model"].get("unk_id", vocab.get(spec["model"].get("unk_token")))
        spell, spellings, ordinary = _speller(spec), [b""] * size, np.zeros(size, bool)
        for name, id_ in vocab.items():
            spellings[id_] = name.encode() if name in added else spell(name)
            ordinary[id_] = id_ != unknown and not added.get(name, {}).get("special")
        return cls(spellings, ordinary, unknown, _merge_table(tokenizer, set(added)))

    def distinct(self) -> set[bytes]:
        return {self.spellings[id_] for id_ in np.flatnonzero(self.ordinary).tolist()}

    def shorter_vocabularies(self, counts: Array) -> Array:
        """Element k is the number of tokens that the counted text has with only k merges.

        Without its last merge, BPE gives the same tokens, but with that merge's token split in two.
        """
        return int(counts.sum()) + np.append(
            _uses(self.merges, counts.copy())[::-1].cumsum()[::-1], 0
        )


@kernel
def _uses(merges: Any, counts: Array) -> Array:
    """How often each merge was applied to give `counts` of tokens, which it undoes in place."""
    uses = np.empty(len(merges), np.int64)
    for rank in range(len(merges) - 1, -1, -1):
        uses[rank] = counts[merges[rank, 2]]
        counts[merges[rank, 0]] += uses[rank]
        counts[merges[rank, 1]] += uses[rank]
    return uses


def _merge_table(tokenizer: Tokenizer, added: set[str]) -> Array | None:
    """None unless each merged token comes from one merge alone, after both of its halves."""
    model, vocab = tokenizer.spec["model"], tokenizer.vocab
    if not tokenizer.merges or model.get("ignore_merges") or model.get("dropout"):
        return None
    prefix = model.get("continuing_subword_prefix") or ""
    names = [(left, right, left + right[len(prefix) :]) for left, right in tokenizer.merges]
    made = {merged: rank for rank, (_, _, merged) in enumerate(names)}
    ordered = all(made.get(half, -1) < rank for rank, row in enumerate(names) for half in row[:2])
    if not ordered or len(made) < len(names) or not added.isdisjoint(made):
        return None
    return np.array([[vocab[name] for name in row] for row in names], np.int64)


def _speller(spec: Json) -> Callable[[str], bytes]:
    model, parts = spec["model"], [*steps(spec.get("pre_tokenizer")), *steps(spec.get("decoder"))]
    prefix, suffix = model.get("continuing_subword_prefix"), model.get("end_of_word_suffix") or ""
    byte_level = any(part["type"] == "ByteLevel" for part in parts)
    markers = {part["replacement"] for part in parts if part["type"] == "Metaspace"} | {
        part["pattern"]["String"]
        for part in parts
        if part["type"] == "Replace" and part["content"] == " " and "String" in part["pattern"]
    }

    def spell(name: str) -> bytes:
        if model.get("byte_fallback") and (byte := _BYTE_TOKEN.fullmatch(name)):
            return bytes.fromhex(byte[1])
        name = name.removesuffix(suffix) or name
        if prefix and name.startswith(prefix) and name != prefix:
            name = name[len(prefix) :]
        elif prefix and not byte_level and _FOLLOWS_A_SPACE.match(name):
            name = " " + name
        for marker in markers:
            name = name.replace(marker, " ")
        return (byte_level and spelling_of(name)) or name.encode()

    return spell


def script_of(spelling: bytes) -> str:
    """The Unicode script of a token's first letter, or else what kind of token it is."""
    text = spelling.decode(errors="ignore")
    if letter := _LETTER.search(text):
        return _script(letter[0])
    if len(text.encode()) < len(spelling):
        return "part of a character"
    if any(map(str.isnumeric, text)):
        return "digits"
    return "white space" if text.isspace() else "punctuation"


@lru_cache(maxsize=1 << 16)
def _script(letter: str) -> str:
    from fontTools import unicodedata

    return unicodedata.script_name(unicodedata.script(letter))
