"""Keep Python's garbage collector from scanning what will live as long as the process."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_freezes = ContextVar("freezes", default=False)


@contextmanager
def collector_paused() -> Iterator[None]:
    """For code that makes many objects and no garbage, such as imports and parsing a vocabulary.

    The collector would scan them again and again as their number grows.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if _freezes.get():
            gc.freeze()
        if was_enabled:
            gc.enable()


@contextmanager
def freezing_after_pauses() -> Iterator[None]:
    """Within this, the collector never scans what a pause has made, even at exit.

    It is for a process that is all ours: any cycle that was alive then is never freed.
    """
    token = _freezes.set(True)
    try:
        yield
    finally:
        _freezes.reset(token)
