"""Where a run works, and in how much memory."""

import re
from dataclasses import dataclass

from bpe_spark.errors import BpeSparkError
from bpe_spark.settings.checks import require, require_whole

MIN_MEMORY = 512 << 20


@dataclass(frozen=True)
class Resources:
    """Where and how a run works. None of this changes its result."""

    memory: str | int = "768m"
    master: str | None = None
    partitions: int | None = None
    quiet: bool = False

    def __post_init__(self) -> None:
        require(self.memory_bytes >= MIN_MEMORY, "memory", self.memory, "at least 512m")
        require_whole("partitions", self.partitions, 1)

    @property
    def memory_bytes(self) -> int:
        match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([kmgt]?)(?:i?b)?", str(self.memory).lower())
        if not match:
            raise BpeSparkError(f"--memory must be a size such as 768m or 2g, not {self.memory!r}.")
        return int(float(match[1]) * 1024 ** " kmgt".index(match[2] or " "))
