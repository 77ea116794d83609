"""Read the model in a `tokenizer.json` as the plain arrays that its kernels run on."""

from collections.abc import Callable, Mapping
from itertools import chain
from operator import itemgetter
from typing import Any

import numpy as np
import pyarrow as pa

from bpe_spark.bpe.encoding import LAST, WITHIN, BpeTables, Unknown
from bpe_spark.kernels.jit import Array, kernel
from bpe_spark.kernels.points import END, NO_ID, Alphabet, Points
from bpe_spark.kernels.table import Table
from bpe_spark.kernels.trie import Trie
from bpe_spark.kernels.words import from_strings, to_column
from bpe_spark.storage.records import Json
from bpe_spark.text.characters import BYTE_TOKENS
from bpe_spark.tokenizer.tokenizer_json import model_type
from bpe_spark.unigram.encoding import UNKNOWN_PENALTY, UnigramTables
from bpe_spark.wordpiece.encoding import WordLevelTables, WordPieceTables

Tables = BpeTables | UnigramTables | WordPieceTables | WordLevelTables
"""Each has `segment(text, starts, ends)`, which gives the ids of some words and their offsets."""

_LONGEST_IN_TRIE = 4096  # A trie is built a level at a time.
_MOST_BPE_IDS = 1 << 24  # Building the tables takes a few arrays with a cell for each id.
_MERGES_AT_A_TIME = 1 << 14
_POWERS_OF_TEN = np.array([float(f"1e{power}") for power in range(309)])


class UnsupportedModel(Exception):
    """Our kernels cannot reproduce this model. The message completes "because …"."""


def check_model(spec: Json) -> None:
    """Raises `UnsupportedModel` for a file whose model we cannot even read."""
    if spec.get("version") != "1.0":
        raise UnsupportedModel(f"its file has version {spec.get('version')}, not 1.0")
    if model_type(spec) not in _READERS:
        raise UnsupportedModel(f"its model is {model_type(spec)}")
    if not spec["model"]["vocab"]:
        raise UnsupportedModel("its vocabulary is empty")


def read_tables(spec: Json, alphabet: Alphabet) -> Tables:
    """For words whose bytes are to be read by `alphabet`."""
    check_model(spec)
    return _READERS[model_type(spec)](spec["model"], alphabet)


def nbytes(tables: Any) -> int:
    """The size of all the arrays in some tables."""
    return sum(map(nbytes, tables)) if isinstance(tables, tuple) else getattr(tables, "nbytes", 0)


def merge_ids(model: Json) -> Array:
    """A row of (left, right, merged) ids for each merge of a BPE model."""
    return _merge_ids(model, Points.of(list(model["vocab"])), _ids(model["vocab"]))


def _merge_ids(model: Json, tokens: Points, ids: Array) -> Array:
    """Python's own look-ups would take half a second for Gemma."""
    slots, keys = 48 * (len(ids) + 8), 4 * len(tokens.points)
    table = Table(np.uint32, slots + keys, arena_share=keys / (slots + keys))
    values, places = table.slots.ravel().view(np.int64), np.empty(len(ids), np.int64)
    table.add(*tokens, places=places)
    values[places] = ids.astype(np.int64) + 1
    merges, prefix = model["merges"], len(model.get("continuing_subword_prefix") or "")
    rows = np.empty((len(merges), 3), np.int64)
    for first in range(0, len(merges), _MERGES_AT_A_TIME):
        parts = _parts(merges[first : first + _MERGES_AT_A_TIME])
        for columns, names in (slice(2), parts), (slice(2, 3), _joined(parts, prefix)):
            places = np.empty(len(names.starts), np.int64)
            if table.add(*names, places=places) < len(places) or not values[places].all():
                raise UnsupportedModel("a merge names a token that is not in its vocabulary")
            found = rows[first : first + _MERGES_AT_A_TIME, columns]
            found[:] = values[places].reshape(found.shape) - 1
    return rows


def _parts(merges: list[Any]) -> Points:
    """The left and the right token of each merge, in turn. Older files have "left right"."""
    if isinstance(merges[0], str):
        points = np.frombuffer(bytearray(" ".join([*merges, ""]), "utf-32-le"), np.uint32)
        points[points == ord(" ")] = END
        parts = Points.between_ends(points)
    else:
        parts = Points.of(list(chain.from_iterable(merges)))
    if len(parts.starts) != 2 * len(merges):
        raise UnsupportedModel("a merge is not a pair of tokens")
    return parts


def _joined(parts: Points, prefix: int) -> Points:
    """Each two `parts` as one token, without the `prefix` characters that start the second."""
    ends, kept = parts.ends, np.ones(len(parts.points), bool)
    for step in range(prefix + 1):
        kept[np.minimum(ends[::2] + step, ends[1::2] - 1)] = False
    return Points.between_ends(parts.points[kept])


def _bpe(model: Json, alphabet: Alphabet) -> BpeTables:
    if model.get("dropout"):
        raise UnsupportedModel("it sets dropout")
    vocab, ids = model["vocab"], _ids(model["vocab"])
    rising = np.sort(ids)
    if rising[-1] >= _MOST_BPE_IDS or (rising[1:] == rising[:-1]).any():
        raise UnsupportedModel("its ids are shared or very high")
    prefix = model.get("continuing_subword_prefix") or ""
    suffix = model.get("end_of_word_suffix") or ""
    if (prefix or suffix) and model.get("byte_fallback"):
        raise UnsupportedModel("it falls back on bytes, and marks tokens with a prefix or a suffix")
    tokens = Points.of(list(vocab))
    merges = _merge_ids(model, tokens, ids)
    symbols = _symbols(tokens, ids, prefix, suffix, alphabet)
    every_byte = alphabet.byte_level and (symbols[:, alphabet.singles] != NO_ID).all()
    unknown = _unknown({"vocab": vocab} if every_byte else model)
    if len(unknown.ids) and np.isin(merges[:, :2], unknown.ids).any():
        raise UnsupportedModel("a merge uses its unknown token or one of its byte tokens")
    tables = BpeTables.of(alphabet, tokens, ids, merges, symbols, unknown)
    return tables.with_whole_words(_short(tokens), ids) if model.get("ignore_merges") else tables


def _symbols(tokens: Points, ids: Array, prefix: str, suffix: str, alphabet: Alphabet) -> Array:
    """See `BpeTables.symbols`."""
    found = []
    for row in range(4 if prefix or suffix else 1):
        before, after = prefix if row & WITHIN else "", suffix if row & LAST else ""
        marks = [*map(ord, before + after)]
        rows = np.flatnonzero(tokens.ends - tokens.starts == len(marks) + 1)
        spelled = tokens.points[tokens.starts[rows, None] + np.arange(len(marks) + 1)]
        marked = (np.delete(spelled, len(before), axis=1) == marks).all(axis=1)
        found.append((spelled[marked, len(before)], ids[rows[marked]]))
    highest = max(points.max(initial=alphabet.singles.max()) for points, _ in found)
    symbols = np.full((len(found), highest + 2), NO_ID, np.uint32)
    for row, (points, their_ids) in enumerate(found):
        symbols[row, points] = their_ids
    return symbols


def _unknown(model: Json) -> Unknown:
    vocab = model["vocab"]
    id_ = NO_ID if model.get("unk_token") is None else _unknown_id(model)
    byte_ids = _byte_ids(vocab if model.get("byte_fallback") else {})
    return Unknown(byte_ids, id_, bool(model.get("fuse_unk")))


def _wordpiece(model: Json, alphabet: Alphabet) -> WordPieceTables:
    trie = Trie.of(_short(Points.of(list(model["vocab"]))))
    continuing = trie.node_after(model["continuing_subword_prefix"])
    most = min(model["max_input_chars_per_word"], 1 << 32)
    ids = _ids(model["vocab"])
    return WordPieceTables(alphabet, trie, ids, continuing, _unknown_id(model), most)


def _word_level(model: Json, alphabet: Alphabet) -> WordLevelTables:
    ids = np.append(_ids(model["vocab"]), np.uint32(_unknown_id(model)))
    return WordLevelTables(alphabet, Trie.of(_short(Points.of(list(model["vocab"])))), ids)


def _unigram(model: Json, alphabet: Alphabet) -> UnigramTables:
    names = list(map(itemgetter(0), model["vocab"]))
    scores = np.fromiter(map(itemgetter(1), model["vocab"]), np.float64, len(names))
    if not (np.abs(scores) < 1e200).all() or scores.min() >= UNKNOWN_PENALTY:
        raise UnsupportedModel("its scores are not logarithms of probabilities")
    _read_loosely(*from_strings(to_column(scores).cast(pa.string())), _POWERS_OF_TEN, scores)
    fallback = model.get("byte_fallback")
    byte_ids = _byte_ids(dict(zip(names, range(len(names)), strict=True)) if fallback else {})
    unknown = NO_ID if model.get("unk_id") is None else model["unk_id"]
    return UnigramTables.of(alphabet, _short(Points.of(names)), scores, byte_ids, unknown)


_READERS: dict[str, Callable[[Json, Alphabet], Tables]] = {
    "BPE": _bpe,
    "Unigram": _unigram,
    "WordPiece": _wordpiece,
    "WordLevel": _word_level,
}


def _ids(vocab: Mapping[str, int]) -> Array:
    return np.fromiter(vocab.values(), np.uint32, len(vocab))


def _byte_ids(vocab: Mapping[str, int]) -> Array:
    return np.array([vocab.get(name, NO_ID) for name in BYTE_TOKENS], np.uint32)


def _unknown_id(model: Json) -> int:
    if model["unk_token"] not in model["vocab"]:
        raise UnsupportedModel("its unknown token is not in its vocabulary")
    return int(model["vocab"][model["unk_token"]])


def _short(tokens: Points) -> Points:
    if (tokens.ends - tokens.starts).max() > _LONGEST_IN_TRIE:
        raise UnsupportedModel(f"it has a token of over {_LONGEST_IN_TRIE:,} characters")
    return tokens


@kernel
def _read_loosely(text: Array, offsets: Array, powers: Array, scores: Array) -> None:
    """Read decimals as `tokenizers` does: the digits as a double, scaled by a power of ten.

    That rounds twice, so a quarter of T5's scores differ in their last bit, which settles ties.
    """
    for row in range(len(scores)):
        digits = places = exponent = 0
        sign, exponent_sign, part = 1.0, 1, ord("0")
        for byte in text[offsets[row] : offsets[row + 1]]:
            if byte == ord(".") or byte == ord("e"):
                part = byte
            elif byte == ord("-"):
                sign, exponent_sign = (sign, -1) if part == ord("e") else (-1.0, 1)
            elif part == ord("e"):
                exponent = 10 * exponent + max(byte - ord("0"), 0)  # "+" counts as a leading 0.
            else:
                digits, places = 10 * digits + byte - ord("0"), places + (part == ord("."))
        power = exponent_sign * exponent - places
        if -len(powers) < power < 0:
            scores[row] = sign * digits / powers[-power]
