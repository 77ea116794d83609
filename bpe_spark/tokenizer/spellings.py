"""Turn a tokenizer's decoder into a table, for the decoders that treat each token on its own."""

from typing import NamedTuple

import numpy as np

from bpe_spark.corpus.documents import joined
from bpe_spark.kernels.jit import Array, int64, kernel, pointer
from bpe_spark.kernels.words import copy_span, from_strings
from bpe_spark.storage.records import Json
from bpe_spark.text.characters import FALLBACK_BYTES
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


class FlatSpellings(NamedTuple):
    """Id i decodes to `data[ends[i]:ends[i + 1]]`."""

    data: Array
    ends: Array
    first_shift: int
    """What to add to the id of a document's first token."""

    def knows(self, ids: Array) -> bool:
        """Whether each is the id of a token."""
        tokens = len(self.ends) - 1 - self.first_shift
        return bool(ids.min(initial=0) >= 0 and ids.max(initial=0) < tokens)

    def spell(self, ids: Array, offsets: Array) -> tuple[Array, Array]:
        """The bytes of the documents that `offsets` cut `ids` into, and where each one's start.

        The table `knows` the ids.
        """
        return _spell(ids.astype(np.uint32, copy=False), offsets.astype(np.int64), *self)


@kernel
def _spell(
    ids: Array, offsets: Array, spellings: Array, ends: Array, first_shift: int
) -> tuple[Array, Array]:
    """Measures, then copies. So a long document needs no array with an entry for each token."""
    id_at, end_of = pointer(ids), pointer(ends)
    starts = np.zeros(len(offsets), np.int64)
    for document in range(len(offsets) - 1):
        first, size = offsets[document], 0
        for token in range(first, offsets[document + 1]):
            row = int64(id_at[token]) + first_shift * (token == first)
            size += int64(end_of[row + 1]) - int64(end_of[row])
        starts[document + 1] = starts[document] + size
    text = np.empty(starts[-1], np.uint8)
    read, write = pointer(spellings), pointer(text)
    for document in range(len(offsets) - 1):
        first, to = offsets[document], starts[document]
        for token in range(first, offsets[document + 1]):
            row = int64(id_at[token]) + first_shift * (token == first)
            to = copy_span(read, int64(end_of[row]), int64(end_of[row + 1]), write, to)
    return text, starts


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
