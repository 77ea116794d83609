"""Tell the user what is going on: bars in a terminal, plain lines anywhere else."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from bpe_spark.errors import printable, respelling

_LINE_EVERY = 10.0  # Seconds.
_COMPILE_SECONDS = 5.0  # No kernel takes longer to compile.


def amount(number: float, unit: str = "B") -> str:
    """`amount(1_260_000_000)` is "1.26 GB"."""
    prefixes = iter(("k", "M", "G", "T", "P", "E"))
    prefix = ""
    while number >= 999.5:
        number, prefix = number / 1000, next(prefixes)
    return f"{number:.3g} {prefix}B" if unit == "B" else f"{number:.3g}{prefix} {unit}"


def counted(number: int, noun: str) -> str:
    """`counted(1200, "shard")` is "1,200 shards"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def series(names: Iterable[str]) -> str:
    """`series("abc")` is "a, b and c"."""
    *others, last = names
    return f"{', '.join(others)} and {last}" if others else last


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def _show(line: str) -> None:
    print(printable(respelling.get()(line)), file=sys.stderr, flush=True)


class Progress:
    def __init__(self, quiet: bool = False) -> None:
        self.quiet = quiet
        self.stage_seconds = 0.0
        """Of the stages that have finished."""
        self._compiled_at: float | None = None

    def note_compiling(self) -> None:
        """A kernel is being compiled, here or in a worker, so the rate says nothing for a while."""
        if self._compiled_at is None:
            self.say("compiling kernels for this machine: only a first run does this")
        self._compiled_at = time.monotonic()

    def say(self, text: str) -> None:
        if not self.quiet:
            _show(text)

    def warn(self, text: str) -> None:
        """Shown even in a quiet run."""
        _show(f"warning: {text}")

    @contextmanager
    def stage(self, name: str, total: int, unit: str = "B") -> Iterator[Callable[[float], None]]:
        """Yields a function to call, from any thread, with how much of `total` is done.

        A `total` of 0 means that it is not known.
        """
        started = time.monotonic()
        next_line = started + _LINE_EVERY / 5
        first = latest = (started, 0.0)  # When, and how much.

        def status(done: float) -> str:
            nonlocal first, latest
            now = time.monotonic()
            if self._compiled_at is not None and now - self._compiled_at < _COMPILE_SECONDS:
                first = latest = now, done
                return "compiling"
            if done != latest[1]:
                latest = now, done
                first = first if first[1] else latest
            # Until the first report tasks were starting, which says little about their speed.
            since, had = first if done > first[1] else (started, 0.0)
            if not done or (not had and done < total / 100):
                return f"{duration(now - started)} so far"
            speed = (done - had) / max(latest[0] - since, 1e-3)
            rate = f"{amount(speed, unit)}/s"
            if not total:
                return f"{amount(done, unit)} so far, {rate}"
            left = duration(max(total - done, 0) / speed)
            return f"{min(done / total, 1):.0%} of {amount(total, unit)}, {rate}, {left} left"

        def write_line(done: float) -> None:
            nonlocal next_line
            text, now = status(done), time.monotonic()
            if now >= next_line and ("/s" in text or now > started + _LINE_EVERY):
                next_line = now + _LINE_EVERY
                self.say(f"{name}: {text}")

        if self.quiet or not sys.stderr.isatty():
            yield write_line
        else:
            from rich import console, progress

            label = progress.TextColumn("{task.description}", markup=False)
            columns = label, progress.BarColumn(20), progress.TextColumn("{task.fields[status]}")
            screen = console.Console(stderr=True)
            with progress.Progress(*columns, console=screen, transient=True) as bars:
                bar = bars.add_task(name, total=total or None, status="")
                yield lambda done: bars.update(bar, completed=done, status=status(done))
        elapsed, done = max(time.monotonic() - started, 1e-3), total or latest[1]
        self.stage_seconds += elapsed
        rate = f"{amount(done, unit)} at {amount(done / elapsed, unit)}/s, " if done else ""
        self.say(f"{name}: {rate}done in {duration(elapsed)}")
