"""How much each input counts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Annotated, Any

from bpe_spark.settings.checks import require
from bpe_spark.settings.option import Option


@dataclass(frozen=True, kw_only=True)
class Sampling:
    """Which documents are used."""

    sample: Annotated[float, Option("Use this share of the documents.", "FRACTION")] = 1.0
    seed: Annotated[int, Option("Chooses the sample.")] = 0

    def __post_init__(self) -> None:
        require(0 < self.sample <= 1, "sample", self.sample, "over 0 and at most 1")
        require(0 <= self.seed < 2**62, "seed", self.seed, "a whole number from 0 up")


def numbers_by_input(texts: Sequence[str]) -> dict[str, str]:
    if not all("=" in text for text in texts):
        raise ValueError("write it as INPUT=NUMBER, such as wiki/=2.5.")
    return {text.rpartition("=")[0]: text.rpartition("=")[2] for text in texts}


@dataclass(frozen=True, kw_only=True)
class Mixture(Sampling):
    """How much each input counts."""

    weights: Annotated[
        Mapping[Any, float | str] | Sequence[float | str],
        Option(
            "Count an input W times.",
            "INPUT=W",
            flags="--weight",
            repeats=True,
            parse=numbers_by_input,
        ),
    ] = ()
    temperature: Annotated[float | None, Option("Over 1, evens out the sizes of the inputs.")] = (
        None
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        positive = self.temperature is None or self.temperature > 0
        require(positive, "temperature", self.temperature, "over 0")
        for weight in self.weights.values() if isinstance(self.weights, Mapping) else self.weights:
            parse_weight(weight)


def parse_weight(weight: float | str) -> Fraction:
    """0.1 is one tenth, and 1/3 as a float is one third."""
    try:
        parsed = Fraction(str(weight)).limit_denominator(1_000_000)
    except (ValueError, ZeroDivisionError):
        parsed = Fraction(0)
    require(parsed > 0, "weight", weight, "a number from 0.000001 up")
    return parsed
