"""Check a `tokenizer.json` once, so that all later code can trust its types, ids and lengths."""

from itertools import chain
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from bpe_spark.errors import BpeSparkError
from bpe_spark.kernels.table import MAX_WORD_BYTES
from bpe_spark.storage.records import Json
from bpe_spark.text.characters import BYTE_CHARACTERS
from bpe_spark.tokenizer.tokenizer_json import is_byte_level, model_type, steps

_BYTES_OF_UTF8 = [*range(0xC0), *range(0xC2, 0xF5)]
_BYTES_SHOWN = 8
_Id = Annotated[int, Meta(ge=0, lt=2**32)]
_Score = Annotated[float, Meta(gt=-1e308, lt=1e308)]  # Neither infinite nor NaN.


class _Merge(Struct, array_like=True, forbid_unknown_fields=True, gc=False):
    left: str
    right: str


class _Piece(Struct, array_like=True, forbid_unknown_fields=True, gc=False):
    name: str
    score: _Score


class _Model(Struct):
    vocab: dict[str, _Id] | list[_Piece]
    type: str | None = None
    merges: list[str | _Merge] = []
    unk_id: _Id | None = None
    unk_token: str | None = None
    dropout: float | None = None
    continuing_subword_prefix: str | None = None
    end_of_word_suffix: str | None = None
    max_input_chars_per_word: _Id | None = None


class _AddedToken(Struct):
    id: _Id
    content: str
    single_word: bool
    lstrip: bool
    rstrip: bool
    normalized: bool
    special: bool


class _Step(Struct):
    """A normaliser, a pre-tokenizer, a post-processor or a decoder."""

    type: str
    normalizers: list["_Step"] = []
    pretokenizers: list["_Step"] = []
    processors: list["_Step"] = []
    decoders: list["_Step"] = []
    pattern: Annotated[dict[str, str], Meta(min_length=1, max_length=1)] = {}
    content: str = ""
    prepend: str = ""
    replacement: str = ""
    behavior: str = ""
    precompiled_charsmap: str | None = None


class _AnyVersion(Struct):
    model: _Model
    version: str = "1.0"
    added_tokens: list[_AddedToken] | None = None


class _Steps(Struct):
    """As version 1.0 has them. Only `tokenizers` runs a file of another version."""

    normalizer: _Step | None = None
    pre_tokenizer: _Step | None = None
    post_processor: _Step | None = None
    decoder: _Step | None = None


_NEEDED_FIELDS = {
    "BPE": ("merges",),
    "WordPiece": ("unk_token", "continuing_subword_prefix", "max_input_chars_per_word"),
    "Digits": ("individual_digits",),
    "Metaspace": ("replacement",),
    "Prepend": ("prepend",),
    "Replace": ("pattern", "content"),
    "Split": ("pattern", "behavior"),
}


def checked(spec: Any, name: str = "the tokenizer") -> Json:
    """`spec`, with `added_tokens` even if it has none. `name` is what an error calls it."""
    try:
        if msgspec.convert(spec, _AnyVersion).version == "1.0":
            msgspec.convert(spec, _Steps)
            for step in chain(steps(spec.get("normalizer")), steps(spec.get("pre_tokenizer"))):
                _check_fields(step, step["type"])
        spec = spec if spec.get("added_tokens") else spec | {"added_tokens": []}
        _check_model(spec)
    except (ValueError, msgspec.ValidationError) as fault:
        raise BpeSparkError(
            f"{name} is not a valid tokenizer.json: {fault}. Mend it, or save the tokenizer again."
        ) from None
    return spec


def _check_fields(part: Json, kind: str) -> None:
    for field in _NEEDED_FIELDS.get(kind, ()):
        if part.get(field) is None:
            raise ValueError(f"its {kind} has no `{field}`")


def _check_model(spec: Json) -> None:
    model, kind = spec["model"], model_type(spec)
    _check_fields(model, kind)
    if isinstance(model["vocab"], list) != (kind == "Unigram"):
        raise ValueError(f"its `vocab` is not that of a {kind} model")
    names = [name for name, _ in model["vocab"]] if kind == "Unigram" else list(model["vocab"])
    if kind == "Unigram" and (model.get("unk_id") or 0) >= len(names):
        raise ValueError("its `unk_id` is not in its vocabulary")
    added = [token["content"] for token in spec["added_tokens"]]
    try:
        "".join(names + added).encode()
    except UnicodeEncodeError:
        raise ValueError("a token holds a lone surrogate") from None
    # In a byte-level vocabulary each character stands for one byte.
    lengths = map(len, names if is_byte_level(spec) else map(str.encode, names))
    longest = max(chain(lengths, map(len, map(str.encode, added))), default=0)
    if longest > MAX_WORD_BYTES:
        raise ValueError(
            f"a token has {longest:,} bytes, and the limit is {MAX_WORD_BYTES >> 20} MiB"
        )


def dropped_text(spec: Json) -> str | None:
    """What the model leaves out of a text with no trace, not even an unknown token, if anything."""
    model = spec["model"]
    if model_type(spec) != "BPE" or model.get("unk_token") is not None:
        return None
    if is_byte_level(spec):
        names = {byte: BYTE_CHARACTERS[byte] for byte in _BYTES_OF_UTF8}
        lacking = [byte for byte, name in names.items() if name not in model["vocab"]]
        shown = " ".join(f"{byte:02X}" for byte in lacking[:_BYTES_SHOWN])
        more = f" and {len(lacking) - _BYTES_SHOWN} more" * (len(lacking) > _BYTES_SHOWN)
        return f"the bytes {shown}{more}" if lacking else None
    return None if model.get("byte_fallback") else "each character that its vocabulary lacks"
