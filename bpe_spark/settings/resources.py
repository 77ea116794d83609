"""Where a run works, and in how much memory."""

import re
from dataclasses import dataclass
from os import PathLike
from typing import Annotated

from bpe_spark.errors import BpeSparkError
from bpe_spark.settings.checks import flag, require, require_whole
from bpe_spark.settings.option import Option

MIN_MEMORY = 512 << 20


@dataclass(frozen=True, kw_only=True)
class Resources:
    """Where and how a run works. None of this changes its result."""

    memory: Annotated[str | float, Option("For each Python process, imports included.", "SIZE")] = (
        "768m"
    )
    driver_python_memory: Annotated[
        str | float | None,
        Option(
            "For the driver's Python process. More makes fewer rounds.", "SIZE", unset="--memory"
        ),
    ] = None
    work_dir: Annotated[
        str | PathLike[str] | None,
        Option("Where checkpoints and scratch go: a folder or a URI.", "DIR", unset="the output"),
    ] = None
    master: Annotated[
        str | None,
        Option(
            "Run on this Spark master, such as yarn, local[*] or sc://host.",
            "URL",
            unset="spark-submit's or the session's, or else this machine's cores, with no Spark",
        ),
    ] = None
    partitions: Annotated[
        int | None, Option("Tasks in each stage.", unset="by the cores and the input's size")
    ] = None
    quiet: Annotated[bool, Option("Show only warnings and errors.", flags="--quiet -q")] = False

    def __post_init__(self) -> None:
        require(self.memory_bytes >= MIN_MEMORY, "memory", self.memory, "at least 512m")
        # The driver also runs small tasks itself.
        is_enough = self.driver_bytes >= self.memory_bytes
        require(is_enough, "driver_python_memory", self.driver_python_memory, "at least --memory")
        require(self.work_dir != "", "work_dir", self.work_dir, "the name of a folder")
        require_whole("partitions", self.partitions, 1)

    @property
    def memory_bytes(self) -> int:
        return _size("memory", self.memory)

    @property
    def driver_bytes(self) -> int:
        given = self.driver_python_memory
        return self.memory_bytes if given is None else _size("driver_python_memory", given)


def _size(keyword: str, given: str | float) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([kmgt]?)(?:i?b)?", str(given).lower())
    if not match:
        raise BpeSparkError(f"{flag(keyword)} must be a size such as 768m or 2g, not {given!r}.")
    return int(float(match[1]) * 1024 ** " kmgt".index(match[2] or " "))
