"""What the tokens of any family of tokenizers stand for, so that families can be compared."""

from functools import lru_cache
from operator import ne
from typing import Any, NamedTuple

import numpy as np
import regex

from bpe_spark.kernels.jit import Array, kernel
from bpe_spark.storage.records import Json
from bpe_spark.text.characters import FALLBACK_BYTES
from bpe_spark.tokenizer.byte_level import spelling_of
from bpe_spark.tokenizer.encoder import Encoder
from bpe_spark.tokenizer.encoding.tables import UnsupportedModel, merge_ids
from bpe_spark.tokenizer.tokenizer import Tokenizer
from bpe_spark.tokenizer.tokenizer_json import is_byte_level, names_of, steps

_BYTES_IN_UTF8 = 243  # All but C0, C1 and F5 to FF.
# BERT makes each Chinese character and each mark a word, with or without a space before it.
_FOLLOWS_A_SPACE = regex.compile(r"(?!\p{Han})[\p{L}\p{N}]")
_LETTER = regex.compile(r"(?![\p{Common}\p{Inherited}])[\p{L}\p{M}]")


class Tokens(NamedTuple):
    """Each list or array is indexed by id."""

    spellings: list[bytes]
    """The text that a token stands for. A special token stands for its own name."""
    texts: list[str]
    """For people to read: its name, or a byte-level token's text, with stray bytes as \\xe6."""
    ordinary: Array
    """False for special tokens, and for ids that no token has."""
    is_partial: Array
    """Whether a byte-level token starts or ends within a character."""
    is_byte: Array
    """Whether it is one of the single bytes that a byte-level model or byte fallback needs."""
    unknown: int | None
    """The id that is given to text which has no token."""
    merges: Array | None
    """Rows of (left, right, merged), if `shorter_vocabularies` is exact for them."""

    @classmethod
    def of(cls, tokenizer: Tokenizer, encoder: Encoder) -> "Tokens":
        spec, vocab, unknown = tokenizer.spec, tokenizer.vocab, encoder.unknown_id
        names = names_of(vocab, encoder.vocab_size)
        spellings, ordinary = _spellings(spec, names), np.zeros(len(names), bool)
        ordinary[list(vocab.values())] = True
        added = {each["content"]: each for each in spec["added_tokens"] if each["content"]}
        for name, token in added.items():
            ordinary[vocab[name]] = not token["special"]
            if not spellings[vocab[name]].isspace():  # Gemma's added "▁▁" stands for two spaces.
                spellings[vocab[name]] = name.encode()
        if unknown is not None:
            ordinary[unknown] = False
        if is_byte_level(spec):
            texts = [spelling.decode(errors="backslashreplace") for spelling in spellings]
            is_partial = np.fromiter(map(ne, map(str.encode, texts), spellings), bool)
            is_byte = np.fromiter(map(len, spellings), np.int64) == 1
        else:
            texts, is_partial, is_byte = names, *np.zeros((2, len(names)), bool)
            if spec["model"].get("byte_fallback"):
                is_byte[[vocab[name] for name in FALLBACK_BYTES if name in vocab]] = True
        merges = _merge_table(spec["model"], [vocab[name] for name in added], len(names))
        return cls(spellings, texts, ordinary, is_partial, is_byte, unknown, merges)

    @property
    def may_drop_text(self) -> bool:
        """Whether a character that it lacks leaves no trace, not even an unknown token."""
        return self.unknown is None and int(self.is_byte.sum()) < _BYTES_IN_UTF8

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


def _merge_table(model: Json, added_ids: list[int], size: int) -> Array | None:
    """None unless each merged token comes from one merge alone, after both of its halves."""
    is_plain = not model.get("ignore_merges") and not model.get("dropout")
    if not is_plain or not 0 < len(model.get("merges", ())) <= size:
        return None
    try:
        merges = merge_ids(model)
    except UnsupportedModel:
        return None
    ranks, made_at = np.arange(len(merges)), np.full(size, -1)
    made_at[merges[:, 2]] = ranks
    is_alone = (made_at[merges[:, 2]] == ranks).all() and (made_at[added_ids] < 0).all()
    return merges if is_alone and (made_at[merges[:, :2]] < ranks[:, None]).all() else None


def _spellings(spec: Json, names: list[str]) -> list[bytes]:
    """The bytes that each of a model's tokens stands for, without the model's own marks."""
    model, parts = spec["model"], [*steps(spec.get("pre_tokenizer")), *steps(spec.get("decoder"))]
    byte_level = is_byte_level(spec) or any(part["type"] == "ByteLevel" for part in parts)
    markers = {part["replacement"] for part in parts if part["type"] == "Metaspace"} | {
        part["pattern"]["String"]
        for part in parts
        if part["type"] == "Replace" and part["content"] == " " and "String" in part["pattern"]
    }
    if suffix := model.get("end_of_word_suffix"):
        names = [name.removesuffix(suffix) or name for name in names]
    if prefix := model.get("continuing_subword_prefix"):
        names = [_without_prefix(name, prefix, byte_level) for name in names]
    for marker in markers:
        names = [name.replace(marker, " ") for name in names]
    if byte_level:
        return [spelling_of(name) or name.encode() for name in names]
    if model.get("byte_fallback"):
        return [FALLBACK_BYTES.get(name) or name.encode() for name in names]
    return [name.encode() for name in names]


def _without_prefix(name: str, prefix: str, byte_level: bool) -> str:
    """Turns "##ing" into "ing", and "the", which starts a word, into " the"."""
    if name.startswith(prefix) and name != prefix:
        return name[len(prefix) :]
    return " " + name if not byte_level and _FOLLOWS_A_SPACE.match(name) else name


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
