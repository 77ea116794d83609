"""Byte-level BPE as `tokenizer.json` holds it: a character for each byte."""

import codecs

from bpe_spark.storage.records import Json
from bpe_spark.text.characters import BYTE_CHARACTERS
from bpe_spark.text.pattern import PRESETS
from bpe_spark.text.splitter import SplitSettings
from bpe_spark.tokenizer.tokenizer_json import (
    bpe_model,
    skeleton,
    split_step,
)

ALPHABET = bytes(sorted(range(256), key=BYTE_CHARACTERS.__getitem__))
"""The bytes in the order of their ids."""
_TO_BYTE = codecs.charmap_build(BYTE_CHARACTERS)


def name_of(spelling: bytes) -> str:
    """A token as the file spells it: `b" the"` is "Ġthe"."""
    return codecs.charmap_decode(spelling, "strict", BYTE_CHARACTERS)[0]


def spelling_of(name: str) -> bytes | None:
    """The inverse of `name_of`, or None if no bytes have that name."""
    try:
        return codecs.charmap_encode(name, "strict", _TO_BYTE)[0]
    except UnicodeEncodeError:
        return None


def pre_tokenizer(split: SplitSettings) -> Json:
    built_in = split.patterns == (PRESETS["gpt2"],)
    last = {
        "type": "ByteLevel",
        "add_prefix_space": split.add_prefix_space,
        "trim_offsets": True,
        "use_regex": built_in,
    }
    splits = map(split_step, split.patterns)
    return last if built_in else {"type": "Sequence", "pretokenizers": [*splits, last]}


def untrained(split: SplitSettings) -> Json:
    """A file with the special tokens and the 256 bytes, and no merges."""
    names = [*split.special_tokens, *name_of(ALPHABET)]
    decoder = {
        "type": "ByteLevel",
        "add_prefix_space": True,
        "trim_offsets": True,
        "use_regex": True,
    }
    return skeleton(split, pre_tokenizer(split), decoder, bpe_model(names))
