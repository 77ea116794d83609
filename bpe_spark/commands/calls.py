"""A command as a Python function, whose keywords are the fields of its request."""

import inspect
import textwrap
from collections.abc import Callable
from difflib import get_close_matches
from functools import partial
from typing import Any, ParamSpec, TypeVar

from bpe_spark.errors import BpeSparkError, respelled
from bpe_spark.settings.option import declared_in, with_keywords

_Keywords = ParamSpec("_Keywords")
_Request = TypeVar("_Request")
_Result = TypeVar("_Result")
_HELP_WIDTH = 88


def python_call(
    name: str, request_type: Callable[_Keywords, _Request], run: Callable[[_Request], _Result]
) -> Callable[_Keywords, _Result]:
    """The function `bpe_spark.<name>`. Its messages name keywords, where `run`'s name flags."""
    respell = partial(with_keywords, request_type)

    def call(*arguments: Any, **keywords: Any) -> _Result:
        _check_call(name, signature, arguments, keywords)
        _check_switches(request_type, keywords)
        with respelled(respell):
            return run(request_type.of(*arguments, **keywords))  # type: ignore[attr-defined]

    signature = _signature(request_type, inspect.signature(run).return_annotation)
    call.__signature__ = signature  # type: ignore[attr-defined]
    call.__name__ = call.__qualname__ = name
    call.__module__ = "bpe_spark"
    call.__doc__ = respell(f"{inspect.getdoc(run)}\n\n{_option_list(request_type)}")
    return call


def _check_call(
    name: str, signature: inspect.Signature, arguments: tuple[Any, ...], keywords: dict[str, Any]
) -> None:
    """Raise what Python would for a plain function, where the request would name its own class."""
    for keyword in keywords:
        if keyword not in signature.parameters:
            close = get_close_matches(keyword, signature.parameters, n=1)
            hint = f" Did you mean {close[0]!r}?" if close else ""
            raise TypeError(f"{name}() got an unexpected keyword argument {keyword!r}.{hint}")
    try:
        signature.bind(*arguments, **keywords)
    except TypeError as error:
        raise TypeError(f"{name}(): {error}. See help(bpe_spark.{name}).") from None


def _check_switches(request_type: Any, keywords: dict[str, Any]) -> None:
    """Or `overwrite="false"`, as from a notebook's widget, would count as true."""
    for each in declared_in(request_type):
        if each.is_switch and (value := keywords.get(each.keyword)) not in (True, False, None):
            raise BpeSparkError(f"`{each.keyword}` must be True or False, not {value!r}.")


def _signature(request_type: Any, result_type: Any) -> inspect.Signature:
    """That of the request, with plain types in place of the annotated ones."""
    types = {each.keyword: each.type for each in declared_in(request_type)}
    parameters = [
        each.replace(annotation=types.get(name, each.annotation))
        for name, each in inspect.signature(request_type).parameters.items()
    ]
    return inspect.Signature(parameters, return_annotation=result_type)


def _option_list(request_type: Any) -> str:
    lines = []
    for each in declared_in(request_type):
        choices = f" One of: {', '.join(each.option.choices)}." if each.option.choices else ""
        text = f"{each.keyword}: {each.help}{choices}"
        lines += textwrap.wrap(text, _HELP_WIDTH, subsequent_indent="    ")
    return "\n".join(lines)
