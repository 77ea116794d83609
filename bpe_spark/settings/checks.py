"""Checks of options, as far as they go without opening a file or importing a library."""

from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any, TypeVar

from bpe_spark.errors import BpeSparkError

_Options = TypeVar("_Options")


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def require(holds: object, name: str, value: object, wanted: str) -> None:
    if not holds:
        raise BpeSparkError(f"{flag(name)} must be {wanted}, not {value!r}.")


def require_choice(name: str, value: object, choices: Sequence[str]) -> None:
    require(value is None or value in choices, name, value, f"one of {', '.join(choices)}")


def require_whole(name: str, value: object, least: int) -> None:
    whole = value is None or (hasattr(value, "__index__") and value.__index__() >= least)
    require(whole, name, value, f"a whole number from {least} up")


def take(kind: type[_Options], options: dict[str, Any]) -> _Options:
    """Build the dataclass `kind` from its own keys in `options`, and remove those."""
    names = [each.name for each in fields(kind)]  # type: ignore[arg-type]
    return kind(**{name: options.pop(name) for name in names if name in options})


def refuse_unknown(options: Mapping[str, Any]) -> None:
    if options:
        raise TypeError(f"unknown option: {', '.join(options)}")
