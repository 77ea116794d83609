"""Find the tokens that may be wasting a place in a vocabulary."""

from contextlib import suppress
from itertools import islice, product

import numpy as np

from bpe_spark.commands.evaluate.tokens import Tokens
from bpe_spark.corpus.documents import joined
from bpe_spark.errors import BpeSparkError
from bpe_spark.kernels.jit import Array
from bpe_spark.storage.records import Json
from bpe_spark.tokenizer.encoder import Encoder

_LONGEST = 100
_NEIGHBOURS = ("", "\n", " ", "a", "Q", "7", ".", "~", "ꙮ", "鬱")
"""One of each kind of character that a split tells apart. The rare ones join no token."""
_RARE_LETTERS = 3
_PROBES_AT_ONCE = 1 << 15


def junk_tokens(tokens: Tokens, encoder: Encoder, counts: Array) -> Json:
    """Four lists of ordinary tokens. `counts` says how often each id occurs in the text."""
    lengths = np.fromiter(map(len, tokens.spellings), np.int64)
    ordinary = np.flatnonzero(tokens.ordinary)
    unused = tokens.ordinary & (counts == 0)
    # Tokens of one byte are what lets any text be spelled, so they are never at fault.
    suspect = tokens.ordinary & ~tokens.is_byte
    lists = {
        "longest": ordinary[np.argsort(-lengths[ordinary], kind="stable")[:_LONGEST]],
        "unused": np.flatnonzero(unused),
        "unreachable": _unreachable(tokens, encoder, unused & suspect & ~tokens.is_partial),
        "part_of_a_character": np.flatnonzero(suspect & tokens.is_partial),
    }
    return {kind: None if ids is None else _listed(tokens, ids) for kind, ids in lists.items()}


def _listed(tokens: Tokens, ids: Array) -> Json:
    return {"ids": ids.tolist(), "texts": [tokens.texts[id_] for id_ in ids.tolist()]}


def _unreachable(tokens: Tokens, encoder: Encoder, doubted: Array) -> Array | None:
    """The `doubted` ids that their own text does not give, alone or between any two neighbours.

    The whole tokenizer is asked, so this finds what its normaliser or its split rules out, as well
    as what its merges or scores do. None if it can encode no such text.
    """
    unreached, any_encoded = doubted.copy(), False
    neighbours = [each.encode() for each in dict.fromkeys([*_NEIGHBOURS, *_rare_letters(tokens)])]
    for after, before in product(neighbours, repeat=2):
        ids = np.flatnonzero(unreached).tolist()
        with suppress(BpeSparkError):  # A model with no unknown token may refuse a neighbour.
            for start in range(0, len(ids), _PROBES_AT_ONCE):
                some = ids[start : start + _PROBES_AT_ONCE]
                probes = joined([before + tokens.spellings[id_] + after for id_ in some])
                unreached[encoder.encode(probes)[0]] = False
            any_encoded = True
    return np.flatnonzero(unreached) if any_encoded else None


def _rare_letters(tokens: Tokens) -> list[str]:
    """The last letters in the vocabulary. It can spell those, and few tokens have them."""
    letters = (text for text in reversed(tokens.texts) if len(text) == 1 and text.isalpha())
    return list(islice(letters, _RARE_LETTERS))
