"""Whether merges are shared out fairly between languages, and by what measure."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Annotated, Any

from bpe_spark.errors import BpeSparkError
from bpe_spark.settings.checks import require, require_whole
from bpe_spark.settings.mixture import numbers_by_input
from bpe_spark.settings.option import Option
from bpe_spark.settings.training import TrainOptions

_MODELS = ("byte-bpe", "char-bpe")


@dataclass(frozen=True, kw_only=True)
class ParityOptions:
    """Give each merge to the language that is worst off. Each input is a language."""

    parity: Annotated[
        str | PathLike[str] | None,
        Option("Translations of one text, a file for each input, to judge languages by.", "DIR"),
    ] = None
    parity_ratios: Annotated[
        Mapping[Any, float | str] | Sequence[float | str],
        Option(
            "In place of --parity: how long one text is in this input's language.",
            "INPUT=R",
            flags="--parity-ratio",
            repeats=True,
            parse=numbers_by_input,
        ),
    ] = ()
    parity_from: Annotated[
        int | None, Option("Up to this vocabulary size, merges are plain BPE's.", "TOKENS")
    ] = None

    def __post_init__(self) -> None:
        require(self.parity != "", "parity", self.parity, "the name of a folder")
        require_whole("parity_from", self.parity_from, 1)
        if self.parity and self.parity_ratios:
            raise BpeSparkError("--parity and --parity-ratio are two measures. Give one of them.")
        if self.parity_from and not self.has_languages:
            raise BpeSparkError("--parity-from needs --parity or --parity-ratio.")
        ratios = self.parity_ratios
        for ratio in ratios.values() if isinstance(ratios, Mapping) else ratios:
            parse_ratio(ratio)

    @property
    def has_languages(self) -> bool:
        return bool(self.parity or self.parity_ratios)

    def check_with(self, model: str, options: TrainOptions, size: int, base_size: int) -> None:
        """Refuse what parity cannot be combined with. `size` is the largest that is trained."""
        flag = "--parity" if self.parity else "--parity-ratio"
        if model not in _MODELS:
            raise BpeSparkError(
                f"{flag} does not apply to {model}. "
                f"Leave it out, or use --model {' or '.join(_MODELS)}."
            )
        if options.superword_from:
            raise BpeSparkError(f"{flag} cannot be used with --superword-from. Leave one out.")
        if turn := self.parity_from:
            require(turn < size, "parity_from", turn, f"under the final size, {size:,}")
            require(turn >= base_size, "parity_from", turn, f"at least the base's {base_size:,}")


def parse_ratio(ratio: float | str) -> float:
    try:
        parsed = float(ratio)
    except (TypeError, ValueError):
        parsed = math.nan
    require(0 < parsed < math.inf, "parity_ratio", ratio, "a number over 0")
    return parsed
