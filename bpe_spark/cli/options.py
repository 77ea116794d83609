"""The command line's parameters, from the options that a request declares."""

import tomllib
from collections.abc import Iterable, Sequence
from dataclasses import MISSING
from functools import partial
from pathlib import Path
from typing import Any, get_args

import click
from click.core import ParameterSource

from bpe_spark.settings.option import Declared


def as_parameter(declared: Declared, required: bool) -> click.Option:
    option, flags = declared.option, declared.flags
    if declared.type == bool | None:
        flags = [f"{flags[0]}/--no-{flags[0].removeprefix('--')}"]
    numbers = set(get_args(declared.type) or [declared.type]) - {type(None)}
    kind: Any = numbers.pop() if numbers in ({int}, {float}) else None

    def parsed(_: Any, __: Any, value: Any) -> Any:
        try:
            return option.parse(value) if option.parse and value not in (None, ()) else value
        except ValueError as error:
            raise click.BadParameter(str(error)) from None

    return click.Option(
        [*flags, declared.keyword],
        type=click.Choice(option.choices) if option.choices else kind,
        is_flag=declared.is_switch or None,
        multiple=option.repeats,
        metavar=option.metavar,
        required=required or declared.default is MISSING,
        help=declared.help + (" Repeatable." if option.repeats else ""),
        callback=parsed,
    )


def given(context: click.Context) -> dict[str, Any]:
    """The options that were set, so that all others take the request's defaults."""
    return {
        name: list(value) if isinstance(value, tuple) else value
        for name, value in context.params.items()
        if context.get_parameter_source(name) is not ParameterSource.DEFAULT
    }


def _checked_inputs(_: Any, __: Any, names: tuple[str, ...]) -> tuple[str, ...] | None:
    for name in names:
        if not name or "\n" in name:  # The Python API would take such a list for documents.
            raise click.UsageError(f"the INPUT {name!r} is not the name of a file or a folder.")
    return names or None


def _by_key(parameters: Iterable[click.Parameter]) -> dict[str, click.Parameter]:
    return {
        spelling.lstrip("-").replace("-", "_"): parameter
        for parameter in parameters
        for spelling in (*parameter.opts, parameter.name or "")
    }


def _read_config(
    passed_over: Sequence[click.Parameter], context: click.Context, _: Any, path: str | None
) -> None:
    """Take the defaults of the other options from a TOML file."""
    if not path:
        return
    try:
        config = tomllib.loads(Path(path).read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise click.UsageError(f"cannot read {path} as UTF-8 TOML: {error}") from None
    known = _by_key([*passed_over, *context.command.params])
    context.default_map = {}
    for key, value in config.items():
        if not (parameter := known.get(key.replace("-", "_"))):
            raise click.UsageError(f"{path} sets {key!r}, which is not an option of this command.")
        if parameter in passed_over:
            continue
        if isinstance(value, dict):
            value = [f"{name}={each}" for name, each in value.items()]
        if parameter.multiple or parameter.nargs < 0:
            value = value if isinstance(value, list) else [value]
        elif isinstance(value, list):
            value = ",".join(map(str, value))
        context.default_map[parameter.name or ""] = value if isinstance(value, list) else str(value)


def config_option(shared_with: Iterable[Declared] = ()) -> click.Option:
    """Its file may also set the options of another command, which are then passed over."""
    return click.Option(
        ["--config"],
        metavar="FILE",
        help="A TOML file of options. The command line overrides it.",
        is_eager=True,
        expose_value=False,
        callback=partial(_read_config, [as_parameter(each, False) for each in shared_with]),
    )


INPUTS = click.Argument(["inputs"], nargs=-1, metavar="INPUT...", callback=_checked_inputs)
