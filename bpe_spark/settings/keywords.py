"""Python's keywords, held to the types of their fields, as click does for the flags."""

from collections.abc import Iterator, KeysView, Mapping, Sequence, ValuesView
from decimal import Decimal
from fractions import Fraction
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
    choices = get_args(annotation) if isinstance(annotation, UnionType) else [annotation]
    kinds = [get_origin(each) or each for each in choices if each is not NoneType]
    value = _plain(value, kinds)
    if not any(_is_of(kind, value) for kind in kinds):
        wanted = " or ".join(_NAMES[kind] for kind in kinds)
        shown = " ".join(short_repr(value).split())
        raise BpeSparkError(f"`{keyword}` must be {wanted}, not {shown}.")
    return value


def _plain(value: Any, kinds: list[type]) -> Any:
    """A set stays as it is, to be refused: the ids of its tokens would change from run to run."""
    is_series = hasattr(value, "tolist") and hasattr(value, "items")
    if is_series and Mapping in kinds and list(value.keys()) != list(range(len(value))):
        return dict(value.items())  # Its labels name the inputs, in any order.
    if hasattr(value, "tolist"):  # NumPy's and pandas's arrays and numbers.
        return value.tolist()
    if isinstance(value, KeysView | ValuesView | Iterator) and Sequence in kinds:
        return list(value)
    if isinstance(value, Fraction | Decimal) and float in kinds:
        return float(value)
    return value


def _is_of(kind: type, value: Any) -> bool:
    if kind is bool:  # Not "false", as from a notebook's widget, which would count as true.
        return value in (True, False)
    widened = {int: Integral, float: Real}.get(kind, kind)
    return isinstance(value, widened) and not isinstance(value, bytes)
