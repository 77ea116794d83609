"""Hand back the memory that the system keeps for a file which we will not read again.

Otherwise a run's output pushes its input out of the page cache, and each write takes fresh pages.
On a virtual machine those can cost as much time as the encoding does.
"""

import os
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from bpe_spark.storage.files import is_remote

_idle = threading.Lock()


def evict(locations: Sequence[str]) -> None:
    """Start writing finished files to the disk, and dropping their pages. It never waits.

    They are left alone if earlier ones are still being written, as on a slow disk.
    """
    paths = [location for location in locations if not is_remote(location)]
    if paths and hasattr(os, "posix_fadvise") and _idle.acquire(blocking=False):
        threading.Thread(target=_evict, args=(paths,), daemon=True).start()


def _evict(paths: Sequence[str]) -> None:
    try:
        for path in paths:
            # It may have been moved by now.
            with suppress(OSError), Path(path).open("rb") as file:
                os.fdatasync(file.fileno())  # Only pages that are on the disk can be dropped.
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    finally:
        _idle.release()
