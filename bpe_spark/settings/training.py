"""What to learn from the words."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Annotated

from bpe_spark.errors import BpeSparkError
from bpe_spark.settings.checks import flag, require, require_filled, require_whole
from bpe_spark.settings.option import Option
from bpe_spark.settings.text import TextOptions

MAX_VOCAB_SIZE = 2_000_000

_MODELS_OF_OPTION = {
    "pattern": ("byte-bpe",),
    "superword_from": ("byte-bpe",),
    "add_prefix_space": ("byte-bpe", "char-bpe", "unigram"),
    "character_coverage": ("char-bpe", "wordpiece", "unigram"),
    "strip_accents": ("wordpiece",),
}
_PARTS_OF_A_SPLIT = (
    "pattern",
    "digits",
    "normalize",
    "lowercase",
    "strip_accents",
    "add_prefix_space",
)
_USUAL_SIZE = 30_000

USUAL_COVERAGE = {"char-bpe": 0.9995, "unigram": 0.9995, "wordpiece": 0.9999}
"""WordPiece has no bytes to fall back on: one missing character loses its word."""


def sizes_in(text: str) -> int | list[int]:
    if not re.fullmatch(r"[1-9]\d*(, ?[1-9]\d*)*", text):
        raise ValueError(f"{text!r} is not a size such as 32000, or several: 32000,64000.")
    sizes = [int(size) for size in text.split(",")]
    return sizes if len(sizes) > 1 else sizes[0]


@dataclass(frozen=True, kw_only=True)
class Origin:
    """The tokenizer that the new one comes from. It decides the split, so `count` takes it too."""

    base: Annotated[
        str | PathLike[str] | None,
        Option("A BPE to extend: a path or a Hugging Face name.", "TOKENIZER"),
    ] = None
    like: Annotated[
        str | PathLike[str] | None,
        Option("A tokenizer of which to keep all but the vocabulary.", "TOKENIZER"),
    ] = None

    def __post_init__(self) -> None:
        require_filled(self, "base", "like")

    @property
    def parent(self) -> str | PathLike[str] | None:
        return self.base or self.like


@dataclass(frozen=True, kw_only=True)
class TrainOptions(Origin):
    """What to learn from the words."""

    vocab_size: Annotated[
        int | Sequence[int] | None,
        Option(
            "Tokens in all. Several sizes give a tokenizer each.",
            "N[,N...]",
            parse=sizes_in,
            unset=str(_USUAL_SIZE),
        ),
    ] = None
    add_tokens: Annotated[
        int | None, Option("With --base, how many tokens to add, in place of --vocab-size.", "N")
    ] = None
    min_frequency: Annotated[int, Option("The least count of a merged pair.")] = 2
    max_token_length: Annotated[int | None, Option("The most bytes in a token.", "BYTES")] = None
    character_coverage: Annotated[
        float | None,
        Option(
            "The share of text that the alphabet covers.",
            "FRACTION",
            unset="0.9995; 0.9999 for wordpiece",
        ),
    ] = None
    superword_from: Annotated[
        int | None, Option("From this vocabulary size on, tokens may span spaces.")
    ] = None
    superword_pattern: Annotated[
        str | None, Option("The split from there on.", "REGEX", unset="SuperBPE's")
    ] = None
    chat_template: Annotated[
        str | PathLike[str] | None, Option("A Jinja chat template, to save with it.", "FILE")
    ] = None
    model_max_length: Annotated[
        int | None, Option("The most tokens that the model takes, to save with it.", "N")
    ] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require_filled(self, "chat_template", "superword_pattern")
        require(self.sizes, "vocab_size", self.vocab_size, "one or more sizes")
        small = self.sizes[-1] <= MAX_VOCAB_SIZE
        require(small, "vocab_size", self.vocab_size, f"at most {MAX_VOCAB_SIZE:,}")
        require_whole("min_frequency", self.min_frequency, 0)
        require_whole("max_token_length", self.max_token_length, 1)
        require(
            (self.max_token_length or 0) < 2**63,
            "max_token_length",
            self.max_token_length,
            "under 2**63",
        )
        require_whole("superword_from", self.superword_from, 1)
        require_whole("model_max_length", self.model_max_length, 1)
        require_whole("add_tokens", self.add_tokens, 1)
        if self.base and self.like:
            raise BpeSparkError(
                "--base keeps a vocabulary and --like replaces it. Give one of them."
            )
        if self.add_tokens and not self.base:
            raise BpeSparkError("--add-tokens needs --base. Without one, use --vocab-size.")
        if self.add_tokens and self.vocab_size is not None:
            raise BpeSparkError(
                "--add-tokens and --vocab-size both set the size. Give one of them."
            )
        if self.like and self.superword_from:
            raise BpeSparkError(
                "--like keeps its tokenizer's split, so leave out --superword-from."
            )
        coverage = self.character_coverage
        share = coverage is None or 0 < coverage <= 1
        require(share, "character_coverage", coverage, "over 0 and at most 1, such as 0.9995")
        if self.superword_pattern and not self.superword_from:
            raise BpeSparkError("--superword-pattern needs --superword-from.")

    @property
    def sizes(self) -> list[int]:
        given = _USUAL_SIZE if self.vocab_size is None else self.vocab_size
        sizes = (
            list(given) if isinstance(given, Sequence) and not isinstance(given, str) else [given]
        )
        for size in sizes:
            require_whole("vocab_size", size, 1)
        return sorted({int(size) for size in sizes})


def refuse_unusable_options(text: TextOptions, options: TrainOptions, model: str) -> None:
    """Refuse those that `model` has no use for. With a parent, `model` is that one's."""
    given = vars(text) | vars(options)
    if options.parent:
        origin = "--base" if options.base else "--like"
        given["model"] = text.model not in (model, TextOptions.model)
        for name in ("model", *_PARTS_OF_A_SPLIT):
            if given[name]:
                raise BpeSparkError(
                    f"{origin} brings its own model and split, so leave out {flag(name)}."
                )
    for name, models in _MODELS_OF_OPTION.items():
        if given[name] and model not in models:
            other = "" if options.parent else ", or use --model " + " or --model ".join(models)
            raise BpeSparkError(f"{flag(name)} does not apply to {model}. Leave it out{other}.")
