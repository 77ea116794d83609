"""Time bpe-spark beside other libraries: wall time, and the peak memory of the process tree.

    python benchmarks/run.py corpus.txt dna:50 logs:50 --task all --via all

A FILE of `dna:MEGABYTES` or `logs:MEGABYTES` is made up on the spot. Run nothing else meanwhile.

"Same result" means the first contender's merges or vocabulary; for count, its number of words and
their total size; for encode and evaluate, its number of tokens; for decode, its text. A line
without it was not compared. The exit status is 1 if a result differs or a run of ours fails.

`parity` takes the file's halves as two languages. `check` and `gguf` take its first megabyte, and
`gguf` converts no weights. `decode`, `estimate`, `check` and `gguf` run only through `cli`.
"""

import argparse
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from itertools import product
from pathlib import Path
from typing import NamedTuple

from contenders import INTERFACES, PEERS, Contender, contenders
from made_up import made_up
from measure import Measurement, measure
from results import driver_share, result_in
from tasks import TASKS, Case


class Run(NamedTuple):
    measured: Measurement
    driver: str | None
    result: list | None


def timed(contender: Contender, cores: int, limit: float) -> Run:
    output = contender.output
    measured = measure(contender.command, cores=cores, time_limit=limit)
    run = Run(measured, None, None)
    if not measured.failure:
        if (inner := output.with_suffix(".seconds")).exists():
            measured = measured._replace(seconds=float(inner.read_text()))
        result = result_in(output) if contender.comparable else None
        run = Run(measured, driver_share(output), result)
    shutil.rmtree(output, ignore_errors=True)
    return run


def median(runs: Sequence[Run]) -> Run:
    """The run with the median time, or the one that failed."""
    ordered = sorted(runs, key=lambda run: run.measured.seconds)
    return runs[-1] if runs[-1].measured.failure else ordered[len(runs) // 2]


def compare(case: Case, options: argparse.Namespace) -> Iterator[tuple[str, bool]]:
    """A line for each contender, and whether all is well with it.

    They take turns, so that a slow spell of the machine falls on all alike.
    """
    entries = list(product(options.cores, contenders(case, options.via, options.peers)))
    runs: list[list[Run]] = [[] for _ in entries]
    for turn in range(options.repeat):
        for (cores, each), own in zip(entries, runs, strict=True):
            limit = options.time_limit
            if runs[0] and not runs[0][-1].measured.failure and not each.is_ours:
                limit = min(limit, options.patience * median(runs[0]).measured.seconds)
            if not own or not own[-1].measured.failure:
                own.append(timed(each, cores, limit))
            if turn == options.repeat - 1:
                line, well = verdict(own, median(runs[0]), each.comparable)
                failed = each.is_ours and own[-1].measured.failure
                yield f"{each.name:21}cores: {cores}{line}", well and not failed


def verdict(runs: Sequence[Run], first: Run, comparable: bool) -> tuple[str, bool]:
    """The figures of some runs, and whether all their results are the first contender's."""
    run, notes, same = median(runs), [], True
    if not run.measured.failure and not first.measured.failure:
        notes.append(f"{run.measured.seconds / first.measured.seconds:.2f}x the first")
        if comparable:
            same = all(each.result and each.result == first.result for each in runs)
            notes.append("same result" if same else "ANOTHER RESULT")
    if run is first and same:
        notes.clear()
    remarks = ", ".join(filter(None, [run.measured.failure, *notes, run.driver]))
    return f"{run.measured}  {remarks}", same


def some_of(choices: Sequence[str]) -> dict[str, str | Callable[[str], list[str]]]:
    def parse(text: str) -> list[str]:
        names = {"all": list(choices), "none": []}.get(text, text.split(","))
        if unknown := set(names) - set(choices):
            raise argparse.ArgumentTypeError(f"{unknown.pop()!r} is not one of its choices")
        return names

    return {"type": parse, "help": f"all, none, or some of {','.join(choices)}"}


def parsed_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("files", nargs="+", metavar="FILE")
    add("--task", default="byte-bpe", **some_of(TASKS))
    add("--via", default="cli", **some_of(INTERFACES))
    add("--peers", default="all", **some_of(sorted({p for each in PEERS.values() for p in each})))
    add("--vocab-size", type=int, default=52_000)
    add("--pattern", default="gpt2", help="for byte-level BPE: a preset or a regex")
    add("--tokenizer", default="openai-community/gpt2", help="to adapt, encode and evaluate with")
    add("--tokenizers-1", default="", metavar="FOLDER", help="has tokenizers 1.x, to encode with")
    add("--llama-cpp", default="", metavar="FOLDER", help="llama.cpp's source, for gguf")
    add("--cores", type=int, nargs="+", default=[len(os.sched_getaffinity(0))])
    add("--repeat", type=int, default=1, help="give the median of this many runs")
    add("--time-limit", type=float, default=600, help="seconds for each run")
    add("--patience", type=float, default=1e9, help="stop a peer at this many times our time")
    return parser.parse_args()


def main() -> None:
    options, all_well = parsed_options(), True
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    settings = options.vocab_size, options.pattern, options.tokenizer
    settings += options.tokenizers_1, options.llama_cpp
    if "gguf" in options.task and not (options.llama_cpp and shutil.which("llama-tokenize")):
        print("gguf is left out: it needs --llama-cpp, and llama-tokenize on the PATH")
        options.task.remove("gguf")
    for name in options.files:
        with tempfile.TemporaryDirectory() as folder:
            file = Path(name).resolve() if Path(name).exists() else made_up(name, Path(folder))
            for task in options.task:
                print(f"{name}, {file.stat().st_size / 1e6:,.0f} MB: {task}")
                shutil.copyfile(file, os.devnull)  # Into the page cache.
                for line, well in compare(Case(task, file, Path(folder), *settings), options):
                    print(f"  {line}", flush=True)
                    all_well &= well
    sys.exit(not all_well)


if __name__ == "__main__":
    main()
