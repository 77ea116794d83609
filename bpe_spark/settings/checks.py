"""Checks of options, as far as they go without opening a file or importing a library."""

from collections.abc import Sequence

from bpe_spark.errors import BpeSparkError


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def require(holds: object, name: str, value: object, wanted: str) -> None:
    if not holds:
        raise BpeSparkError(f"{flag(name)} must be {wanted}, not {value!r}.")


def require_choice(name: str, value: object, choices: Sequence[str]) -> None:
    require(value is None or value in choices, name, value, f"one of {', '.join(choices)}")


def require_filled(options: object, *names: str) -> None:
    """An empty value, as from a shell variable that is not set, must not pass for none."""
    for name in names:
        if getattr(options, name) == "":
            raise BpeSparkError(f"{flag(name)} is empty. Give it a value, or leave it out.")


def require_whole(name: str, value: object, least: int) -> None:
    whole = value is None or (hasattr(value, "__index__") and value.__index__() >= least)
    require(whole, name, value, f"a whole number from {least} up")
