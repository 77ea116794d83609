"""An estimate, and the way that it is put to the user."""

import math
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from bpe_spark.progress import amount
from bpe_spark.settings.checks import flag

_MIB = 1 << 20
_JVM_OFF_HEAP = 1024 * _MIB  # With the daemon that forks the Python workers.
_ESCAPES = str.maketrans(
    {"\\": r"\\", "\n": r"\n", "\r": r"\r", "\t": r"\t", "\f": r"\f", "\0": r"\0"}
)


@dataclass(frozen=True)
class Estimate:
    """What `estimate` returns. Sizes are in bytes."""

    text_bytes: int
    sampled_bytes: int
    exact: bool
    """Whether all the text was read, so that the words are counted, not extrapolated."""
    distinct_words: int
    word_bytes: int
    """In the distinct words."""
    rounds: int | None
    """None for a model that does not learn merges."""
    one_round_memory: int | None
    """The `memory` with which there would be just one round, if that is more and is possible."""
    process_memory: int
    cores: int
    table_bytes: int
    rewritten_bytes: int
    shuffle_bytes: int
    executors: int
    master: str | None
    arguments: tuple[str, ...]
    """Those of `bpe-spark train`."""

    @property
    def machine_memory(self) -> int:
        """The most that local mode takes: the driver, a worker for each core, and the JVM."""
        return (self.cores + 1) * self.process_memory + 1024 * _MIB

    @property
    def disk_bytes(self) -> int:
        return self.table_bytes + self.rewritten_bytes + self.shuffle_bytes

    @property
    def spark_settings(self) -> dict[str, str]:
        """Python runs outside the JVM's heap, so a cluster must be told to leave room for it."""
        return {
            "spark.driver.memory": "1g",
            "spark.driver.memoryOverhead": _size(self.process_memory + _JVM_OFF_HEAP),
            "spark.executor.instances": str(self.executors),
            "spark.cores.max": str(self.executors * self.cores),
            "spark.executor.cores": str(self.cores),
            "spark.executor.memory": _size(max(4, self.cores) * 256 * _MIB),
            "spark.executor.memoryOverhead": _size(
                self.cores * self.process_memory + _JVM_OFF_HEAP
            ),
        }

    @property
    def spark_submit(self) -> str:
        lines = [["spark-submit", *(["--master", self.master] if self.master else [])]]
        lines += [["--conf", f"{name}={value}"] for name, value in self.spark_settings.items()]
        return " \\\n  ".join(map(shlex.join, [*lines, ["jobs/train.py", *self.arguments]]))

    def __str__(self) -> str:
        whole = self.exact
        about = "" if whole else "about "
        words = f"{self.distinct_words:,}" if whole else amount(self.distinct_words, "").strip()
        rounds = "1" if self.rounds == 1 else f"about {self.rounds}"
        if self.one_round_memory:
            rounds += f", or 1 with --memory {_size(self.one_round_memory)}"
        read = "all read" if whole else f"from a sample of {amount(self.sampled_bytes)}"
        rows = {
            "text": f"{about}{amount(self.text_bytes)}, {read}",
            "distinct words": f"{about}{words}, which hold {amount(self.word_bytes)}",
            "rounds": self.rounds and rounds,
            "each process": f"at most {amount(self.process_memory)} "
            f"(--memory {_size(self.process_memory)})",
            "one machine": f"at most {amount(self.machine_memory)}, for the driver, "
            f"{self.cores} worker{'s' * (self.cores > 1)} and the JVM",
            "scratch disk": f"about {amount(self.disk_bytes)}: "
            f"word table {amount(self.table_bytes)}, "
            f"rewritten shards {amount(self.rewritten_bytes)}, "
            f"shuffle {amount(self.shuffle_bytes)}",
        }
        lines = [f"{name:<16}{text}" for name, text in rows.items() if text]
        return "\n".join([*lines, "", self.spark_submit])


def _size(nbytes: int) -> str:
    """As Spark and `--memory` read it."""
    mebibytes = math.ceil(nbytes / _MIB)
    return f"{mebibytes}m" if mebibytes % 1024 else f"{mebibytes // 1024}g"


def flags_of(options: Mapping[str, Any], paths: Sequence[str]) -> Iterator[str]:
    """The command line's way to say the Python API's `options`, for the inputs `paths`."""
    for name, value in options.items():
        if value is None or value is False:
            continue
        if value is True:
            yield flag(name)
        elif name == "special_tokens":
            yield from (f"--special-token={token}" for token in value)
        elif name == "weights":
            pairs = value.items() if isinstance(value, Mapping) else zip(paths, value, strict=False)
            yield from (f"--weight={path}={weight}" for path, weight in pairs)
        elif name == "separator":
            yield f"--separator={value.translate(_ESCAPES)}"
        else:
            listed = isinstance(value, list | tuple)
            yield f"{flag(name)}={','.join(map(str, value)) if listed else value}"
