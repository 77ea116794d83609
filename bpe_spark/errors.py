"""The errors that users are meant to read, and how any message is shown to them."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

respelling: ContextVar[Callable[[str], str]] = ContextVar("respelling", default=str)
"""Messages name options by their flags. Within a Python call, this turns those into keywords."""

_LIBRARY_MESSAGE_LENGTH = 300


class BpeSparkError(Exception):
    """A fault that the user can mend. Its one line names the thing, the cause and the way out."""


class LongWordError(BpeSparkError):
    """A pre-token is over the limit. Whoever knows which file it is in adds that."""


class DamagedFileError(BpeSparkError):
    """The file that we stored at `location` is missing, or is not as we wrote it."""

    def __init__(self, message: str, location: str = "") -> None:
        super().__init__(message)
        self.location = location


def in_python_call() -> bool:
    return respelling.get() is not str


@contextmanager
def respelled(respell: Callable[[str], str]) -> Iterator[None]:
    """Within this, every message and error goes through `respell`."""
    earlier = respelling.set(respell)
    try:
        yield
    except BpeSparkError as error:
        error.args = (respell(str(error)),)
        raise
    finally:
        respelling.reset(earlier)


def one_line(error: BaseException) -> str:
    """A library's message, fit to be part of one of ours."""
    return " ".join(str(error).split()).rstrip(".")[:_LIBRARY_MESSAGE_LENGTH]


def printable(message: str) -> str:
    """With escapes for what a terminal would obey, and for a name's bytes that are not UTF-8."""
    return re.sub(
        r"[\x00-\x1f\x7f-\x9f\udc80-\udcff]",
        lambda match: f"\\x{ord(match[0]) & 0xFF:02x}",
        message,
    )
