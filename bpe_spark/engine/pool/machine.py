"""How many workers this machine, or the container on it, has room for."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import loky
import psutil


def worker_count(memory: int, driver_memory: int = 0) -> int:
    """One for each core, as far as `memory` bytes for each are free beside the driver's."""
    free = min([psutil.virtual_memory().available, *container_limits()])
    return max(1, min(loky.cpu_count(), (free - max(driver_memory, memory)) // memory))


def container_limits(root: Path = Path("/")) -> Iterator[int]:
    """The memory limits of this process's control group, and of each group above it."""
    with suppress(OSError):  # Only Linux has them.
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if not controllers:  # Version 2.
                yield from _limits(root / "sys/fs/cgroup", group, "memory.max")
            elif "memory" in controllers.split(","):
                yield from _limits(root / "sys/fs/cgroup/memory", group, "memory.limit_in_bytes")


def _limits(mount: Path, group: str, name: str) -> Iterator[int]:
    # A container may have its own group mounted as the top, and then the deeper ones are missing.
    path = Path(group.lstrip("/"))
    for folder in (path, *path.parents):
        with suppress(OSError, ValueError):  # No limit is spelled "max".
            yield int((mount / folder / name).read_text())
