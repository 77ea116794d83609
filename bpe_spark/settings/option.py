"""How an option is declared, once, for the command line, for Python and for editors.

An option is a field of a dataclass, which gives its keyword, its type and its default:

    min_frequency: Annotated[int, Option("The least count of a merged pair.")] = 2

That is `--min-frequency INTEGER`. A `bool` is a switch, and `bool | None` adds a `--no-` form.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import MISSING, dataclass, fields
from typing import Any, NamedTuple, get_args

from bpe_spark.settings.checks import flag


@dataclass(frozen=True)
class Option:
    help: str
    metavar: str | None = None
    """The word that stands for the value in `--help`."""
    choices: Sequence[str] = ()
    flags: str | None = None
    """Its spellings on the command line, if the keyword does not give them: "--output -o"."""
    repeats: bool = False
    """Whether the flag may be given several times. In Python it takes a list."""
    parse: Callable[[Any], Any] | None = None
    """From the flag's text, or the tuple of its texts, to the value. It may raise ValueError."""
    unset: str | None = None
    """What a default of None comes to."""


class Declared(NamedTuple):
    """An option, with what its field says of it."""

    keyword: str
    type: Any
    default: Any
    """`MISSING` if it is required."""
    option: Option

    @property
    def flags(self) -> list[str]:
        return (self.option.flags or flag(self.keyword)).split()

    @property
    def is_switch(self) -> bool:
        return self.type in (bool, bool | None)

    @property
    def help(self) -> str:
        has_default = self.default is not MISSING and (self.default or str(self.default) == "0")
        shown = self.option.unset or (str(self.default) if has_default else None)
        return self.option.help + (f" [default: {shown}]" if shown else "")


def declared_in(request_type: Any) -> Iterator[Declared]:
    """The options of a dataclass, those that it inherits included."""
    for each in fields(request_type):
        kind, *notes = get_args(each.type) or [None]
        if notes and isinstance(notes[0], Option):
            yield Declared(each.name, kind, each.default, notes[0])


def with_keywords(request_type: Any, message: str) -> str:
    """`message` for a Python caller: "--on-error skip" becomes `on_error="skip"`."""
    options = {each.flags[0]: each for each in declared_in(request_type)}

    def respelled(match: re.Match[str]) -> str:
        name, next_word = match[1], match[2] or ""
        if name.startswith("--no-") and (negated := options.get("--" + name.removeprefix("--no-"))):
            return f"{negated.keyword}=False{next_word}"
        if not (declared := options.get(name)):
            return match[0]
        if declared.is_switch:
            return f"{declared.keyword}=True{next_word}"
        if next_word.strip() in declared.option.choices:
            return f'{declared.keyword}="{next_word.strip()}"'
        return f"`{declared.keyword}`{next_word}"

    return re.sub(r"(?<![^\s(])(--[a-z][a-z-]*)( \w[\w-]*)?", respelled, message)
