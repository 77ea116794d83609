"""`base_ids.json`: how a new tokenizer's tokens are spelled in the ids of its parent."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from bpe_spark.garbage import collector_paused
from bpe_spark.kernels.words import Words, offsets_of
from bpe_spark.models.parent import Parent
from bpe_spark.storage.records import Json
from bpe_spark.text.characters import BYTE_CHARACTERS
from bpe_spark.tokenizer.byte_level import name_of
from bpe_spark.tokenizer.encoding.segmenter import Segmenter
from bpe_spark.tokenizer.tokenizer_json import continuing_prefix, token_ids, unknown_id
from bpe_spark.tokenizer.vocabulary import with_model


@collector_paused()
def base_ids(parent: Parent, segmenter: Segmenter, spec: Json, extends: bool) -> list[list[int]]:
    """For each id of `spec`, the ids of `parent` that spell that token, if there are any.

    `segmenter` is the parent's. If `spec` `extends` it, a merged token has the ids of its parts.
    """
    ids, model = token_ids(spec), parent.spec["model"]
    prefix = continuing_prefix(spec)
    merges = spec["model"]["merges"][len(model["merges"]) :] if extends else []
    parts = {left + right.removeprefix(prefix): (left, right) for left, right in merges}
    new = [name for name in ids if name not in parent.ids and name not in parts]
    spelled = _as_words(parent, segmenter, new)
    if parent.model == "wordpiece":
        spelled |= _within_words(parent, prefix, new)

    def old_ids(name: str) -> list[int]:
        return [parent.ids[name]] if name in parent.ids else spelled[name]

    for name, pair in parts.items():
        left, right = map(old_ids, pair)
        spelled[name] = left + right if left and right else []
    by_id: list[list[int]] = [[] for _ in range(max(ids.values()) + 1)]
    for name, id_ in ids.items():
        by_id[id_] = old_ids(name)
    return by_id


def _as_words(parent: Parent, segmenter: Segmenter, names: Sequence[str]) -> dict[str, list[int]]:
    """Each name's ids as one word, or none if the model would lose a part of it."""
    if not names:
        return {}
    spellings = list(map(parent.spelling, names))
    text = np.frombuffer(bytearray().join(spellings), np.uint8)
    offsets = offsets_of(np.fromiter(map(len, spellings), np.uint32))
    symbols, offsets, _ = segmenter.apply(Words(text, offsets, np.ones(len(names), np.int64)))
    ids, spans = symbols.tolist(), pairwise(offsets.tolist())
    spelled = {name: ids[start:end] for name, (start, end) in zip(names, spans, strict=True)}
    if (unknown := unknown_id(parent.spec, parent.ids)) is not None:
        rows = offsets.searchsorted(np.flatnonzero(symbols == unknown), "right") - 1
        spelled |= {names[row]: [] for row in rows}
    elif _drops_characters(parent):
        for name, spelling in zip(names, spellings, strict=True):
            if not parent.ids.keys() >= set(name_of(spelling) if parent.byte_level else name):
                spelled[name] = []
    return spelled


def _drops_characters(parent: Parent) -> bool:
    """With no unknown token, BPE leaves out a character that it has no token for."""
    has_all = parent.byte_level and parent.ids.keys() >= set(BYTE_CHARACTERS)
    falls_back = parent.spec["model"].get("byte_fallback")
    return parent.is_bpe and not has_all and not falls_back


def _within_words(parent: Parent, prefix: str, names: Sequence[str]) -> dict[str, list[int]]:
    """The ids of those of `names` that continue a word, in such pieces alone.

    They come from a WordPiece model in which those pieces, and no others, can also start a word.
    """
    model = parent.spec["model"]
    inner = {name: id_ for name, id_ in model["vocab"].items() if name.startswith(prefix)}
    vocab = {name.removeprefix(prefix): id_ for name, id_ in inner.items() if name != prefix}
    vocab |= inner | {model["unk_token"]: parent.ids[model["unk_token"]]}
    segmenter = parent.segmenter(None, with_model(parent.spec, vocab=vocab))
    texts = [name.removeprefix(prefix) for name in names if name.startswith(prefix)]
    spelled = _as_words(parent, segmenter, list(filter(None, texts)))
    return {prefix + text: ids for text, ids in spelled.items()}
