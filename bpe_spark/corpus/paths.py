"""Paths such as `messages.content`, which lead to a record's text, in Python's own values.

A dot steps into an object, and a list stands for each of its members. A name that has dots in it
is tried before the path that they would spell. `json_field` and `columns` do the same, quickly.
"""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

_LISTS = (list, tuple, np.ndarray)


class NotTextError(ValueError):
    """A path ends at `value`, or runs into it."""

    def __init__(self, value: Any) -> None:
        self.value = value


def first_steps(path: str) -> Iterator[tuple[str, str | None]]:
    """Each name that `path` may start with, the longest first, and the rest of the path if any."""
    yield path, None
    for at in reversed(range(len(path))):
        if path[at] == ".":
            yield path[:at], path[at + 1 :]


def text_at(value: Any, path: str | None) -> str | None:
    """The texts at `path`, joined by a line end. None if there are none."""
    if value is None:
        return None
    if isinstance(value, _LISTS):
        texts = [text for member in value if (text := text_at(member, path)) is not None]
        return "\n".join(texts) if texts else None
    if path is None and isinstance(value, str):
        return value
    if path is None or not isinstance(value, Mapping):
        raise NotTextError(value)
    return next(
        (text_at(value[key], rest) for key, rest in first_steps(path) if key in value), None
    )


def first_text(record: Mapping[str, Any], paths: Sequence[str]) -> str | None:
    return next((text for path in paths if (text := text_at(record, path)) is not None), None)


def fields_along(value: Any, paths: Sequence[str], above: str = "") -> Iterator[str]:
    """The paths of a record's fields, and of those inside each field that `paths` step into."""
    if isinstance(value, _LISTS):
        for member in value:
            yield from fields_along(member, paths, above)
    elif isinstance(value, Mapping):
        for key, inner in value.items():
            yield f"{above}{key}"
            if any(path.startswith(f"{above}{key}.") for path in paths):
                yield from fields_along(inner, paths, f"{above}{key}.")


def json_object(line: str | bytes | bytearray) -> dict[str, Any] | None:
    try:
        record = json.loads(line)
    except (RecursionError, ValueError):
        return None
    return record if isinstance(record, dict) else None


def starts_with_record(head: str, paths: Sequence[str]) -> bool:
    """Whether the first line of `head` is a JSON object with a field that `paths` start at."""
    if not re.match(r"\s*\{", head):
        return False
    line, end, _ = head.lstrip().partition("\n")
    record = json_object(line)
    if record is None and not end:
        # The head may stop inside the text, and there inside an escape.
        record = json_object(re.sub(r"(?<!\\)\\+\w{0,4}$", "", line) + '"}')
    return any(key in (record or ()) for path in paths for key, _ in first_steps(path))
