"""The private folder for compiled kernels, and word of when one has to be compiled."""

import fcntl
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

_listeners: list[Callable[[], None]] = []
os.register_at_fork(after_in_child=_listeners.clear)  # A forked worker has listeners of its own.


@contextmanager
def when_compiling(listener: Callable[[], None]) -> Iterator[None]:
    """Within this, `listener` is called just before this process compiles any kernel."""
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.remove(listener)


def note_compiling() -> None:
    for listener in _listeners.copy():
        listener()


@cache
def cache_folder() -> Path:
    """Only this user can write to it. It is a temporary folder where home is read-only."""
    for folder in _candidates():
        with suppress(OSError):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            status = folder.lstat()
            if status.st_uid == os.getuid() and not status.st_mode & 0o022:
                # A home on a network may be over its quota, or have no locks.
                with tempfile.TemporaryFile(dir=folder, buffering=0) as probe:
                    probe.write(b"0")
                    fcntl.flock(probe, fcntl.LOCK_EX)
                return folder
    return Path(tempfile.mkdtemp(prefix="bpe-spark-"))


def _candidates() -> Iterator[Path]:
    home = os.environ.get("XDG_CACHE_HOME") or os.environ.get("HOME", "/") + "/.cache"
    yield Path(home, "bpe-spark")
    name = f"bpe-spark-{os.getuid()}"
    with suppress(FileNotFoundError):
        yield Path(tempfile.gettempdir(), name)
    # In a container with a read-only root, Spark's own scratch folders may be all there is.
    for scratch in filter(None, os.environ.get("SPARK_LOCAL_DIRS", "").split(",")):
        yield Path(scratch, name)
