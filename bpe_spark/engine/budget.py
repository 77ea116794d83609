"""How one Python process's memory is shared out."""

import ctypes
import math
from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa

from bpe_spark.errors import BpeSparkError

_IMPORTS = 270 << 20  # pyspark, pyarrow, numba and the loaded kernels.
_IN_FLIGHT = 100 << 20  # What a task is reading and writing.
_BYTES_PER_SYMBOL = 40  # The most that the merge loop needs for each symbol that it has room for.
_MOST_SYMBOLS = 1 << 29  # It numbers three positions for each, in 32 bits.
_BYTES_PER_TOKEN = 1000  # As Python objects and in its files, if it is as long as a Japanese one.
_BYTES_PER_MERGE = 250  # In the arrays of training.
_FREE_MERGES = 1 << 17  # So many fit in what the other figures leave to spare.
_MEMORY_STEP = 64 << 20  # Sizes that we suggest are rounded up to this.


class Budget(NamedTuple):
    tables: int
    """Bytes for a task's hash tables."""
    symbols: int
    """The largest table of fragments that the driver takes."""
    shard: int = 8 << 20
    """About the bytes in one stored block of words, before any compression."""

    @classmethod
    def of(cls, memory: int) -> "Budget":
        free = memory - _IMPORTS
        return cls(free - _IN_FLIGHT, min(free // _BYTES_PER_SYMBOL, _MOST_SYMBOLS))

    @property
    def memory(self) -> int:
        """The bytes of the whole process."""
        return self.tables + _IMPORTS + _IN_FLIGHT

    def beside(self, merges: int) -> "Budget":
        """What is left while so many merges are being learned."""
        return self.holding(max(merges - _FREE_MERGES, 0) * _BYTES_PER_MERGE)

    def holding(self, taken: int) -> "Budget":
        """What is left beside `taken` bytes, which are an upper bound: at least half."""
        tables, symbols = self.tables - taken, self.symbols - taken // _BYTES_PER_SYMBOL
        return Budget(max(tables, self.tables // 2), max(symbols, self.symbols // 2), self.shard)


def check_vocabulary_fits(sizes: Sequence[int], memory: int) -> None:
    """Refuse at once to train tokenizers that the driver could not hold and write at the end."""
    if (needed := _IMPORTS + sum(sizes) * _BYTES_PER_TOKEN) > memory:
        rounded = math.ceil(needed / _MEMORY_STEP) * _MEMORY_STEP
        raise BpeSparkError(
            f"{sum(sizes):,} tokens do not fit in {memory >> 20}m of memory. "
            f"Raise --memory to {rounded >> 20}m, or lower --vocab-size."
        )


def give_back() -> None:
    """Return freed memory to the system. Allocators keep it, and the next step's comes on top."""
    pa.default_memory_pool().release_unused()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):  # Only glibc has it.
        trim(0)
