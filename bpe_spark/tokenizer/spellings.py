"""Turn a tokenizer's decoder into a table, for the decoders that treat each token on its own."""

from typing import NamedTuple

import numpy as np

from bpe_spark.corpus.documents import joined
from bpe_spark.kernels.jit import Array
from bpe_spark.kernels.words import Words, from_strings
from bpe_spark.storage.records import Json
from bpe_spark.text.characters import FALLBACK_BYTES
from bpe_spark.tokenizer.byte_level import spelling_of
from bpe_spark.tokenizer.tokenizer_json import steps

_MOST_BYTES = 2**31 - 1
_WORDPIECE_CLEANUP = (
    *((f" {mark}", mark) for mark in ".?!,"),
    (" ' ", "'"),
    *((f" {ending}", ending) for ending in ("n't", "'m")),
    (" do not", " don't"),
    *((f" {ending}", ending) for ending in ("'s", "'ve", "'re")),
)
"""What `tokenizers` replaces in each token, in its order, once the token has its space."""


class FlatSpellings(NamedTuple):
    """Id i decodes to `data[ends[i]:ends[i + 1]]`."""

    data: Array
    ends: Array
    first_shift: int
    """What to add to the id of a document's first token."""

    def can_spell(self, ids: Array) -> bool:
        """Whether each is the id of a token, and an Arrow array is sure to hold their text."""
        tokens, longest = len(self.ends) - 1 - self.first_shift, int(np.diff(self.ends).max())
        are_known = ids.min(initial=0) >= 0 and ids.max(initial=0) < tokens
        return bool(are_known) and len(ids) * longest <= _MOST_BYTES

    def spell(self, ids: Array, offsets: Array) -> tuple[Array, Array]:
        """The bytes of the documents that `offsets` cut `ids` into, and where each one's start."""
        rows, starts = ids.astype(np.int64), offsets[:-1]
        rows[starts[starts < offsets[1:]]] += self.first_shift
        tokens = Words(self.data, self.ends, np.empty(len(self.ends) - 1, np.uint8)).take(rows)
        return tokens.symbols, tokens.offsets[offsets]


class Spellings(NamedTuple):
    """The bytes that each id decodes to."""

    later: list[bytes]
    first: list[bytes]
    """As a document's first token, which often loses a space."""
    errors: str = "strict"
    """How Python is to treat bytes that make no character, so as to do what the decoder does."""

    def joined(self, ids: list[int]) -> bytes:
        pieces = list(map(self.later.__getitem__, ids))
        if ids:
            pieces[0] = self.first[ids[0]]
        return b"".join(pieces)

    def flat(self) -> FlatSpellings:
        firsts = [] if self.first is self.later else self.first
        data, ends = from_strings(joined(self.later + firsts))
        return FlatSpellings(data.copy(), ends.copy(), len(firsts))


def spellings_of(decoder: Json | None, names: list[str]) -> Spellings | None:
    """`names` are the tokens, by id. None if only the library can run this decoder."""
    match list(steps(decoder)):
        case [{"type": "ByteLevel"}]:
            spellings = [spelling_of(name) or name.encode() for name in names]
            return Spellings(spellings, spellings, "replace")
        case [{"type": "Metaspace", "replacement": marker} as step]:
            later = _replaced(names, marker, " ")
            if step.get("prepend_scheme") == "never" or step.get("add_prefix_space") is False:
                return Spellings(later, later)
            return Spellings(later, _replaced(names, marker, ""))
        case [{"type": "WordPiece", "prefix": prefix, "cleanup": cleanup}]:
            spaced = [n.removeprefix(prefix) if n.startswith(prefix) else f" {n}" for n in names]
            return Spellings(_cleaned(spaced, cleanup), _cleaned(names, cleanup))
        case [
            {"type": "Replace", "pattern": {"String": marker}, "content": space},
            {"type": "ByteFallback"},
            {"type": "Fuse"},
            *last,
        ]:
            later = [FALLBACK_BYTES.get(n) or n.replace(marker, space).encode() for n in names]
            match last:
                case []:
                    return Spellings(later, later)
                case [{"type": "Strip", "content": " ", "start": 1, "stop": 0}]:
                    return Spellings(later, [each.removeprefix(b" ") for each in later])
    return None


def _replaced(names: list[str], old: str, new: str) -> list[bytes]:
    return [name.replace(old, new).encode() for name in names]


def _cleaned(names: list[str], cleanup: bool) -> list[bytes]:
    for old, new in _WORDPIECE_CLEANUP if cleanup else ():
        names = [name.replace(old, new) for name in names]
    return [name.encode() for name in names]
