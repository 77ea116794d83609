"""How much each input counts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any

from bpe_spark.settings.checks import require


@dataclass(frozen=True)
class Mixture:
    """How much each input counts."""

    weights: Mapping[Any, float | str] | Sequence[float | str] = field(default_factory=dict)
    temperature: float | None = None
    sample: float = 1.0
    seed: int = 0

    def __post_init__(self) -> None:
        require(0 < self.sample <= 1, "sample", self.sample, "over 0 and at most 1")
        positive = self.temperature is None or self.temperature > 0
        require(positive, "temperature", self.temperature, "over 0")
        require(0 <= self.seed < 2**62, "seed", self.seed, "a whole number from 0 up")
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
