"""`tokenizer.json` as SentencePiece's models have it: "▁" for a space, and byte fallback."""

from bpe_spark.storage.records import Json
from bpe_spark.text.normalize import SPACE_MARKER
from bpe_spark.text.splitter import SplitSettings
from bpe_spark.tokenizer.tokenizer_json import skeleton, split_step

BYTE_TOKENS = tuple(f"<0x{byte:02X}>" for byte in range(256))
PATTERN = r" ?[\p{L}\p{M}\u200c\u200d]+| ?[^ \r\n\p{L}]+|[\r\n]+| +(?![^ \r\n])"
"""Runs of letters or of other characters, each with one space before it; line ends; spaces.

No word holds both "<" and "x", so text can never spell one of the `BYTE_TOKENS`.
"""


def name_of(piece: str) -> str:
    """A token as the file spells it: " the" is "▁the"."""
    return piece.replace(" ", SPACE_MARKER)


def first_tokens(split: SplitSettings) -> list[str]:
    """What every vocabulary starts with: the special tokens, then the 256 bytes."""
    return [*split.special_tokens, *BYTE_TOKENS]


def wrapped(split: SplitSettings, model: Json) -> Json:
    """The whole file for a `model` whose vocabulary starts with `first_tokens`.

    It has no Metaspace step: that swallows a leading space, and `tokenizers` 1.x refuses some.
    """
    steps: list[Json] = [
        {"type": "Replace", "pattern": {"String": SPACE_MARKER}, "content": " "},
        {"type": "ByteFallback"},
        {"type": "Fuse"},
    ]
    if split.add_prefix_space:
        steps.append({"type": "Strip", "content": " ", "start": 1, "stop": 0})
    (pattern,) = split.patterns
    decoder = {"type": "Sequence", "decoders": steps}
    return skeleton(split, split_step(name_of(pattern)), decoder, model | {"byte_fallback": True})
