"""Where a run works, and in how much memory."""

import re
from dataclasses import dataclass
from typing import Annotated

from bpe_spark.errors import BpeSparkError
from bpe_spark.settings.checks import require, require_whole
from bpe_spark.settings.option import Option

MIN_MEMORY = 512 << 20


@dataclass(frozen=True, kw_only=True)
class Resources:
    """Where and how a run works. None of this changes its result."""

    memory: Annotated[str | int, Option("For each Python process, imports included.", "SIZE")] = (
        "768m"
    )
    master: Annotated[
        str | None,
        Option(
            "Run on this Spark master, such as yarn, local[*] or sc://host.",
            "URL",
            unset="spark-submit's or the session's, or else this machine's cores, with no Spark",
        ),
    ] = None
    partitions: Annotated[
        int | None, Option("Tasks in each stage.", unset="one for each core and 3 GB")
    ] = None
    quiet: Annotated[bool, Option("Show only warnings and errors.", flags="--quiet -q")] = False

    def __post_init__(self) -> None:
        require(self.memory_bytes >= MIN_MEMORY, "memory", self.memory, "at least 512m")
        require_whole("partitions", self.partitions, 1)

    @property
    def memory_bytes(self) -> int:
        match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([kmgt]?)(?:i?b)?", str(self.memory).lower())
        if not match:
            raise BpeSparkError(f"--memory must be a size such as 768m or 2g, not {self.memory!r}.")
        return int(float(match[1]) * 1024 ** " kmgt".index(match[2] or " "))
