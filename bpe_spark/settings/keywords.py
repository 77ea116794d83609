"""Python's keywords, held to the types of their fields, as click does for the flags."""

from collections.abc import KeysView, Mapping, Sequence, ValuesView
from numbers import Integral, Real
from os import PathLike
from reprlib import repr as short_repr
from types import NoneType, UnionType
from typing import Any, get_args, get_origin

from bpe_spark.errors import BpeSparkError

_NAMES = {
    bool: "True or False",
    int: "a whole number",
    float: "a number",
    str: "a string",
    PathLike: "a path",
    Mapping: "a dict",
    Sequence: "a list",
}


def checked(keyword: str, value: Any, annotation: Any) -> Any:
    """`value` in Python's own types, if it is of the kind that `annotation` asks for.

    Its range, and the members of a list, are for its group of options to check.
    """
    if annotation is Any:
        return value
    if hasattr(value, "tolist"):  # NumPy's and pandas's arrays and numbers.
        value = value.tolist()
    elif isinstance(value, KeysView | ValuesView):
        value = list(value)
    choices = get_args(annotation) if isinstance(annotation, UnionType) else [annotation]
    kinds = [get_origin(each) or each for each in choices if each is not NoneType]
    if not any(_is_of(kind, value) for kind in kinds):
        wanted = " or ".join(_NAMES[kind] for kind in kinds)
        shown = " ".join(short_repr(value).split())
        raise BpeSparkError(f"`{keyword}` must be {wanted}, not {shown}.")
    return value


def _is_of(kind: type, value: Any) -> bool:
    if kind is bool:  # Not "false", as from a notebook's widget, which would count as true.
        return value in (True, False)
    widened = {int: Integral, float: Real}.get(kind, kind)
    return isinstance(value, widened) and not isinstance(value, bytes)
