"""A command as a Python function, whose keywords are the fields of its request."""

import inspect
import textwrap
from collections.abc import Callable
from difflib import get_close_matches
from functools import partial
from typing import Any, ParamSpec, TypeVar

from bpe_spark.errors import respelled
from bpe_spark.settings.keywords import checked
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
        given = _given(_bound(name, signature, arguments, keywords))
        with respelled(respell):
            return run(request_type.of(**given))  # type: ignore[attr-defined]

    signature = _signature(request_type, inspect.signature(run).return_annotation)
    call.__signature__ = signature  # type: ignore[attr-defined]
    call.__name__ = call.__qualname__ = name
    call.__module__ = "bpe_spark"
    call.__doc__ = respell(f"{inspect.getdoc(run)}\n\n{_option_list(request_type)}")
    return call


def _bound(
    name: str, signature: inspect.Signature, arguments: tuple[Any, ...], keywords: dict[str, Any]
) -> inspect.BoundArguments:
    """Raise what Python would for a plain function, where the request would name its own class."""
    for keyword in keywords:
        if keyword not in signature.parameters:
            close = get_close_matches(keyword, signature.parameters, n=1)
            hint = f" Did you mean {close[0]!r}?" if close else ""
            raise TypeError(f"{name}() got an unexpected keyword argument {keyword!r}.{hint}")
    try:
        return signature.bind(*arguments, **keywords)
    except TypeError as error:
        raise TypeError(f"{name}(): {error}. See help(bpe_spark.{name}).") from None


def _given(bound: inspect.BoundArguments) -> dict[str, Any]:
    """The checked values. None stands for the default, so that a wrapper can pass all along."""
    parameters = bound.signature.parameters
    return {
        name: checked(name, value, parameters[name].annotation)
        for name, value in bound.arguments.items()
        if value is not None or parameters[name].default is inspect.Parameter.empty
    }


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
