"""How one Python process's memory is shared out."""

import ctypes
from typing import NamedTuple

import pyarrow as pa

_IMPORTS = 270 << 20  # pyspark, pyarrow, numba and the loaded kernels.
_IN_FLIGHT = 100 << 20  # What a task is reading and writing.
_BYTES_PER_SYMBOL = 40  # The most that the merge loop needs for each symbol that it has room for.


class Budget(NamedTuple):
    tables: int
    """Bytes for a task's hash tables."""
    symbols: int
    """The largest table of fragments that the driver takes."""
    shard: int = 8 << 20
    """About the bytes in one stored file of words."""

    @classmethod
    def of(cls, memory: int) -> "Budget":
        free = memory - _IMPORTS
        return cls(free - _IN_FLIGHT, min(free // _BYTES_PER_SYMBOL, 1 << 29))

    @property
    def memory(self) -> int:
        """The bytes of the whole process."""
        return self.tables + _IMPORTS + _IN_FLIGHT


def give_back() -> None:
    """Return freed memory to the system. Allocators keep it, and the next step's comes on top."""
    pa.default_memory_pool().release_unused()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):  # Only glibc has it.
        trim(0)
