"""Turn a tokenizer's decoder into a table, for the decoders that treat each token on its own."""

from typing import NamedTuple

from bpe_spark.commands.evaluate.tokens import fallback_byte
from bpe_spark.storage.records import Json
from bpe_spark.tokenizer.byte_level import spelling_of
from bpe_spark.tokenizer.tokenizer_json import steps

_WORDPIECE_CLEANUP = (
    *((f" {mark}", mark) for mark in ".?!,"),
    (" ' ", "'"),
    *((f" {ending}", ending) for ending in ("n't", "'m")),
    (" do not", " don't"),
    *((f" {ending}", ending) for ending in ("'s", "'ve", "'re")),
)
"""What `tokenizers` replaces in each token, in its order, once the token has its space."""


class Decoded(NamedTuple):
    """The bytes that each id decodes to."""

    later: list[bytes]
    first: list[bytes]
    """As a document's first token, which often loses a space."""


def decoded_tokens(decoder: Json | None, names: list[str]) -> Decoded | None:
    """`names` are the tokens, by id. None if only the library can run this decoder."""
    match list(steps(decoder)):
        case [{"type": "ByteLevel"}]:
            spellings = [spelling_of(name) or name.encode() for name in names]
            return Decoded(spellings, spellings)
        case [{"type": "Metaspace", "replacement": marker} as step]:
            later = _replaced(names, marker, " ")
            if step.get("prepend_scheme") == "never" or step.get("add_prefix_space") is False:
                return Decoded(later, later)
            return Decoded(later, _replaced(names, marker, ""))
        case [{"type": "WordPiece", "prefix": prefix, "cleanup": cleanup}]:
            spaced = [n.removeprefix(prefix) if n.startswith(prefix) else f" {n}" for n in names]
            return Decoded(*(_cleaned(each, cleanup) for each in (spaced, names)))
        case [
            {"type": "Replace", "pattern": {"String": marker}, "content": space},
            {"type": "ByteFallback"},
            {"type": "Fuse"},
            *last,
        ]:
            later = [fallback_byte(n) or n.replace(marker, space).encode() for n in names]
            match last:
                case []:
                    return Decoded(later, later)
                case [{"type": "Strip", "content": " ", "start": 1, "stop": 0}]:
                    return Decoded(later, [each.removeprefix(b" ") for each in later])
    return None


def _replaced(names: list[str], old: str, new: str) -> list[bytes]:
    return [name.replace(old, new).encode() for name in names]


def _cleaned(names: list[str], cleanup: bool) -> list[bytes]:
    for old, new in _WORDPIECE_CLEANUP if cleanup else ():
        names = [name.replace(old, new) for name in names]
    return [name.encode() for name in names]
