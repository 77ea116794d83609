"""What runs in the pool's workers. It imports little, so that a new one is soon deaf to Ctrl-C."""

import os
import pickle
import shutil
import signal
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bpe_spark.engine import parcel

_Function = Callable[[int, Any], Iterable[Any]]
_WATCH_SECONDS = 0.2


def prepare(driver: int, folder: Path) -> None:
    """The driver answers Ctrl-C, by killing us. If it is killed itself, we clean up and go too."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)

    def leave_with_driver() -> None:
        while os.getppid() == driver:
            time.sleep(_WATCH_SECONDS)
        shutil.rmtree(folder, ignore_errors=True)
        os._exit(1)

    threading.Thread(target=leave_with_driver, daemon=True).start()


def run(function: Path, number: int, given: Any) -> list[Any]:
    """One task. `function` is the file of a parcel, named after its key."""
    content = b"" if parcel.is_open(function.name) else function.read_bytes()
    return list(parcel.opened(function.name, content)(number, given))


@dataclass(frozen=True)
class Deal:
    """The first half of a shuffle: each task writes its blocks to one file."""

    function: _Function
    folder: Path

    def __call__(self, number: int, item: Any) -> Iterator[tuple[Path, dict[int, list[int]]]]:
        """Yields the file, and the offsets in it of each bucket's blocks."""
        path, offsets = self.folder / str(number), defaultdict(list)
        with path.open("wb") as file:
            for bucket, block in self.function(number, item):
                offsets[bucket].append(file.tell())
                pickle.dump(block, file, pickle.HIGHEST_PROTOCOL)
        yield path, offsets


@dataclass(frozen=True)
class Gather:
    """The second half: a task reads its bucket's blocks from every file, one at a time."""

    function: _Function

    def __call__(self, number: int, places: Sequence[tuple[Path, list[int]]]) -> Iterable[Any]:
        def blocks() -> Iterator[Any]:
            for path, offsets in places:
                with path.open("rb") as file:
                    for offset in offsets:
                        file.seek(offset)
                        yield pickle.load(file)

        return self.function(number, blocks())
