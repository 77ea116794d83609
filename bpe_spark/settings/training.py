"""What to learn from the words."""

from collections.abc import Sequence
from dataclasses import dataclass

from bpe_spark.errors import BpeSparkError
from bpe_spark.settings.checks import flag, require, require_whole
from bpe_spark.settings.text import TextOptions

MAX_VOCAB_SIZE = 2_000_000

_MODELS_OF_OPTION = {
    "pattern": ("byte-bpe",),
    "base": ("byte-bpe",),
    "superword_from": ("byte-bpe",),
    "add_prefix_space": ("byte-bpe", "char-bpe", "unigram"),
    "character_coverage": ("char-bpe", "wordpiece", "unigram"),
    "strip_accents": ("wordpiece",),
}


@dataclass(frozen=True)
class TrainOptions:
    """What to learn from the words."""

    vocab_size: int | Sequence[int] = 30_000
    min_frequency: int = 2
    max_token_length: int | None = None
    character_coverage: float | None = None
    base: str | None = None
    superword_from: int | None = None
    superword_pattern: str | None = None

    def __post_init__(self) -> None:
        require(self.sizes, "vocab_size", self.vocab_size, "one or more sizes")
        small = self.sizes[-1] <= MAX_VOCAB_SIZE
        require(small, "vocab_size", self.vocab_size, f"at most {MAX_VOCAB_SIZE:,}")
        require_whole("min_frequency", self.min_frequency, 0)
        require_whole("max_token_length", self.max_token_length, 1)
        require_whole("superword_from", self.superword_from, 1)
        coverage = self.character_coverage
        share = coverage is None or 0 < coverage <= 1
        require(share, "character_coverage", coverage, "over 0 and at most 1, such as 0.9995")
        if self.superword_pattern and not self.superword_from:
            raise BpeSparkError("--superword-pattern needs --superword-from.")

    @property
    def sizes(self) -> list[int]:
        given = self.vocab_size
        sizes = list(given) if isinstance(given, Sequence) else [given]
        for size in sizes:
            require_whole("vocab_size", size, 1)
        return sorted({int(size) for size in sizes})


def refuse_other_models_options(text: TextOptions, options: TrainOptions) -> None:
    given = vars(text) | vars(options)
    for name, models in _MODELS_OF_OPTION.items():
        if given[name] and text.model not in models:
            raise BpeSparkError(
                f"{flag(name)} does not apply to {text.model}. "
                f"Leave it out, or use --model {' or '.join(models)}."
            )
