"""Cutting big files and packing small ones into tasks, without opening any."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from bpe_spark.corpus.files import InputFile
from bpe_spark.settings.reading import ReadOptions
from bpe_spark.storage.files import is_remote

_LOCAL_OPENING_BYTES = 32 << 10
_REMOTE_OPENING_BYTES = 4 << 20
_CODEC_EXPANSION = 4
_PARQUET_EXPANSION = 2
# Encodings with no state between lines, in which the byte 0x0A is always a line end.
_CUT_AT_LINES = re.compile(
    r"ascii|iso8859-\d+|cp125\d|cp(437|850|866|874|932|949|950)|koi8-.|mac-roman|"
    r"shift_jis.*|euc_.*|gb.*|big5.*"
)


class FileRange(NamedTuple):
    """A byte range of a file. Ranges that tile a file give each of its documents once, in order."""

    file: InputFile
    start: int
    end: int


def can_split(file: InputFile, options: ReadOptions) -> bool:
    """Whether reading can begin inside `file`. If not, the range that starts at 0 gets it all."""
    if file.codec:
        return False
    if file.format in ("csv", "tsv"):
        # Nothing near a line end tells whether it stands inside quotes.
        return options.quoting == "none" and options.encoding == "utf-8"
    if file.format in ("parquet", "arrow"):
        return True
    if file.format == "text" and options.documents == "file":
        return False
    by_line = file.format == "jsonl" or options.separator is None
    return options.encoding == "utf-8" or (
        by_line and bool(_CUT_AT_LINES.fullmatch(options.encoding))
    )


def work_bytes(split: FileRange) -> int:
    """About as many bytes of plain text as take the same time to read and count."""
    opening = _REMOTE_OPENING_BYTES if is_remote(split.file.location) else _LOCAL_OPENING_BYTES
    return (split.end - split.start) * expansion(split.file) + (0 if split.start else opening)


def total_work(files: Sequence[InputFile]) -> int:
    return sum(work_bytes(FileRange(file, 0, file.size)) for file in files)


def plan_tasks(
    files: Sequence[InputFile], options: ReadOptions, task_bytes: int
) -> list[list[FileRange]]:
    """Tasks of about `task_bytes` of work each, in input order."""
    task_bytes = max(task_bytes, 1)
    tasks: list[list[FileRange]] = []
    room = 0
    for file in files:
        start, divisible = 0, can_split(file, options)
        while start < file.size:
            split = FileRange(file, start, file.size)
            # A task may run over by an eighth, so that no file leaves a sliver for the next.
            slack = task_bytes // 8
            fits = work_bytes(split) <= room + slack
            if room <= 0 or (not fits and (not divisible or room < slack)):
                tasks.append([])
                room = task_bytes
            if divisible and (split.end - start) * expansion(file) > room + slack:
                split = FileRange(file, start, start + max(room // expansion(file), 1))
            tasks[-1].append(split)
            room -= work_bytes(split)
            start = split.end
    return tasks


def expansion(file: InputFile) -> int:
    """About the bytes of text for each byte of `file`."""
    if file.codec:
        return _CODEC_EXPANSION
    return _PARQUET_EXPANSION if file.format == "parquet" else 1
