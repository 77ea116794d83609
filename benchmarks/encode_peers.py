"""Encode with another library, in its own quickest way: encode_peers.py PEER FILE TOKENIZER OUTPUT.

A document is a line. Only datatrove writes shards, as we do. The others read the file into ids in
memory, and all of those but `tokenizers` drop the line ends.
"""

import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

_BATCH_CHARACTERS = 2 << 20


class Job(NamedTuple):
    file: str
    tokenizer: str
    output: Path


def gigatoken(job: Job) -> None:
    from gigatoken import TextFileSource, Tokenizer

    Tokenizer(job.tokenizer).encode_files(TextFileSource([job.file], separator="\n"))


def nanotoken(job: Job) -> None:
    from nanotoken import TextFileSource, Tokenizer

    Tokenizer(job.tokenizer).encode_files(TextFileSource([job.file], separator="\n"))


def tokie(job: Job) -> None:
    from tokie import Tokenizer

    Tokenizer.from_json(job.tokenizer).encode_files([job.file], separator=b"\n")


def tokenizers(job: Job) -> None:
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(job.tokenizer)
    if not hasattr(tokenizer, "compile"):
        raise SystemExit("this takes tokenizers 1.x: give its folder with --tokenizers-1")
    tokenizer = tokenizer.compile()
    with Path(job.file).open(encoding="utf-8", newline="\n") as stream:
        while lines := stream.readlines(_BATCH_CHARACTERS):
            tokenizer.encode_batch(lines, add_special_tokens=False)


def datatrove(job: Job) -> None:
    """A process for each core, each on its own range of the file."""
    from datatrove.executor import LocalPipelineExecutor
    from datatrove.pipeline.tokens import DocumentTokenizer

    def read(_: Any, rank: int, world_size: int) -> Iterator[Any]:
        from datatrove.data import Document

        size = Path(job.file).stat().st_size
        with Path(job.file).open("rb") as stream:
            at = stream.seek(size * rank // world_size)
            at += len(stream.readline()) if rank else 0
            while at <= size * (rank + 1) // world_size and (line := stream.readline()):
                yield Document(line.decode(), str(at))
                at += len(line)

    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    step = DocumentTokenizer(
        str(job.output), job.tokenizer, eos_token=None, shuffle_documents=False
    )
    logs = str(job.output / "logs")
    LocalPipelineExecutor([read, step], tasks=len(os.sched_getaffinity(0)), logging_dir=logs).run()


if __name__ == "__main__":
    peer, *arguments, output = sys.argv[1:]
    Path(output).mkdir(parents=True, exist_ok=True)
    globals()[peer](Job(*arguments, Path(output)))
