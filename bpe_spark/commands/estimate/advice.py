"""An estimate, and the way that it is put to the user."""

import math
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from bpe_spark.progress import amount
from bpe_spark.settings.mixture import numbers_by_input
from bpe_spark.settings.option import declared_in
from bpe_spark.settings.requests import TrainRequest

_MIB = 1 << 20
_JVM_OFF_HEAP = 1024 * _MIB  # With Spark's daemon that forks the Python workers.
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
    """What the driver would need for just one round, if that is more and is possible."""
    process_memory: int
    driver_memory: int
    client_memory: int
    """What each process needs on top of those, for the client of its storage."""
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
        """The most that a run with no Spark takes: the driver, and a worker for each core."""
        return self.driver_memory + self.client_memory + self._workers_memory

    @property
    def _workers_memory(self) -> int:
        return self.cores * (self.process_memory + self.client_memory)

    @property
    def disk_bytes(self) -> int:
        return self.table_bytes + self.rewritten_bytes + self.shuffle_bytes

    @property
    def spark_settings(self) -> dict[str, str]:
        """Python runs outside the JVM's heap, so a cluster must be told to leave room for it."""
        return {
            "spark.driver.memory": "1g",
            "spark.driver.memoryOverhead": _size(
                self.driver_memory + self.client_memory + _JVM_OFF_HEAP
            ),
            "spark.executor.instances": str(self.executors),
            "spark.cores.max": str(self.executors * self.cores),
            "spark.executor.cores": str(self.cores),
            "spark.executor.memory": _size(max(4, self.cores) * 256 * _MIB),
            "spark.executor.memoryOverhead": _size(self._workers_memory + _JVM_OFF_HEAP),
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
            rounds += f", or 1 with --driver-python-memory {_size(self.one_round_memory)}"
        each = f"at most {amount(self.process_memory)} (--memory {_size(self.process_memory)})"
        if self.driver_memory > self.process_memory:
            each += f", and the driver {amount(self.driver_memory)}"
        if self.client_memory:
            each += f", beside {amount(self.client_memory)} for libhdfs"
        read = "all read" if whole else f"from a sample of {amount(self.sampled_bytes)}"
        rows = {
            "text": f"{about}{amount(self.text_bytes)}, {read}",
            "distinct words": f"{about}{words}, which hold {amount(self.word_bytes)}",
            "rounds": self.rounds and rounds,
            "each process": each,
            "one machine": f"at most {amount(self.machine_memory)}, for the driver and "
            f"{self.cores} worker{'s' * (self.cores > 1)}",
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
    declared = {each.keyword: each for each in declared_in(TrainRequest)}
    for name, value in options.items():
        if value is None or value is False:
            continue
        flag, option = declared[name].flags[0], declared[name].option
        if value is True:
            yield flag
        elif name == "separator":
            yield f"{flag}={value.translate(_ESCAPES)}"
        elif option.parse is numbers_by_input:
            pairs = value.items() if isinstance(value, Mapping) else zip(paths, value, strict=False)
            yield from (f"{flag}={path}={number}" for path, number in pairs)
        else:
            texts = list(map(str, value)) if isinstance(value, list | tuple) else [str(value)]
            yield from (
                f"{flag}={text}" for text in (texts if option.repeats else [",".join(texts)])
            )
