"""Plain text: a document for each line, for each file, or between separators."""

import re
from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import pyarrow as pa

from bpe_spark.corpus.documents import batch_of, joined, strings
from bpe_spark.corpus.names import Name
from bpe_spark.corpus.paths import json_object, starts_with_record
from bpe_spark.corpus.streams import Block, TextStream
from bpe_spark.corpus.utf8 import is_utf8, view
from bpe_spark.errors import BpeSparkError
from bpe_spark.kernels.jit import Array, count_bits, kernel, lowest_bit, match64, pointer
from bpe_spark.settings.reading import ReadOptions

_LINES_TRIED = 10
_SPARE_STARTS = 4  # Few stretches of 64 bytes have more line ends.


def check_text(stream: TextStream) -> None:
    if not stream.options.input_format and not stream.is_binary:
        _check_is_plain(stream)
    _check_separator(stream)


def _check_is_plain(stream: TextStream) -> None:
    """Refuse a file that was taken for text by its name, and whose head shows something else."""
    head, options = stream.head, stream.options
    first_line = head.partition("\n")[0].rstrip()
    is_by_line = options.documents == "line" and options.separator is None
    names_column = options.text_column != ReadOptions.text_column
    # Logs are often JSON, and are trained on as they stand.
    may_be_log = Name.of(stream.location).extension in ("txt", "log") and not names_column
    if starts_with_record(head, options.text_columns) or (
        not may_be_log and _has_object_on_each_line(head)
    ):
        fault = "holds JSON records. Read their text with --input-format jsonl"
    elif re.fullmatch(r"WARC/\d\.\d+", first_line):
        fault = "is a web archive, with headers among its pages. Extract their text, as warcio does"
    elif is_by_line and "\r" in first_line and first_line == head.rstrip():
        fault = r"has lines that end in a bare CR. Cut it there with --separator '\r'"
    elif names_column and _is_header(first_line, options):
        fault = "starts with the header of a table. Read that with --input-format csv"
    else:
        return
    raise BpeSparkError(
        f"{stream.location} {fault}, or read it as it stands with --input-format text."
    )


def unread_fields(stream: TextStream) -> list[str]:
    """The fields of the JSON records in a `.txt` file, which nobody said is to be read as text."""
    is_chosen = stream.options.input_format or Name.of(stream.location).extension == "log"
    if is_chosen or not _has_object_on_each_line(stream.head):
        return []
    return list(json_object(stream.head.lstrip().partition("\n")[0]) or ())


def _has_object_on_each_line(head: str) -> bool:
    """Among the first few. One object alone may be a source tree's file of settings."""
    if not re.match(r"\s*\{", head):
        return False
    *lines, rest = head.split("\n", _LINES_TRIED)
    objects = [line for line in lines if line.strip()] + [rest] * (json_object(rest) is not None)
    return len(objects) > 1 and all(map(json_object, objects))


def _is_header(line: str, options: ReadOptions) -> bool:
    cells = {cell.strip('" ') for cell in re.split(r"[,;\t|]", line)}
    return not cells.isdisjoint(options.text_columns)


def _check_separator(stream: TextStream) -> None:
    """Refuse a separator that misses only because the file spells it in another way."""
    separator = stream.options.separator
    if separator is None or separator in stream.head:
        return
    windows = separator.replace("\r\n", "\n").replace("\n", "\r\n")
    if windows in stream.head:
        raise BpeSparkError(
            f"{stream.location} has Windows line ends, so the separator {separator!r} does not "
            f"match. Give the separator as {windows!r}, or convert the file's line ends."
        )


def read_text(stream: TextStream) -> Iterator[pa.RecordBatch]:
    check_text(stream)
    options = stream.options
    separator = (options.separator or "").encode()
    if options.documents == "file":
        blocks = stream.blocks(b"", "Read the file with --documents line, or with --separator")
    elif separator:
        blocks = stream.blocks(separator, "Check --separator, or read the file by line")
    else:
        blocks = stream.blocks(
            b"\n", "Add line ends, or name what ends a document with --separator"
        )
    for block in blocks:
        if options.documents == "file":
            starts = np.zeros(1, np.int32)
        elif separator:
            starts = _after_separators(view(block.data), block.size, view(separator))
        else:
            starts = line_starts(view(block.data), block.size)
        if block.is_last and starts[-1] < block.size:
            # The last document ends with the file, as if a separator followed.
            starts = np.append(starts, np.int32(block.size + len(separator)))
        block.used = min(int(starts[-1]), block.size)
        if block.used:
            yield batch_of([_documents(stream, block, starts, len(separator))], options)


def _documents(stream: TextStream, block: Block, starts: Array, gap: int) -> pa.StringArray:
    """The documents that begin at `starts`, each without its last `gap` bytes."""
    data = view(block.data)
    if not is_utf8(data[: block.used]):
        found = ((block.data[a : b - gap], a) for a, b in pairwise(starts.tolist()))
        return joined(
            [bytes(text) for text, at in found if stream.is_valid(text, block.offset + at)]
        )
    if not gap:
        return strings(starts, data)
    packed = np.empty(block.used, np.uint8)
    _close_gaps(data, starts, gap, packed)
    return strings(starts, packed)


def line_starts(data: Array, size: int) -> Array:
    """0, and the place after each line end in `data[:size]`. Zeros pad `data`."""
    starts = np.empty(size + 1 + _SPARE_STARTS, np.int32)
    return starts[: _find_lines(data, size, starts)].copy()


def _after_separators(data: Array, size: int, separator: Array) -> Array:
    starts = np.empty(size // len(separator) + 1, np.int32)
    return starts[: _find_separators(data, size, separator, starts)].copy()


@kernel
def _find_lines(data: Array, size: int, starts: Array) -> int:
    """Fill `starts` for `line_starts`, and return how many there are."""
    text, found = pointer(data), pointer(starts)
    found[0], count = 0, 1
    for at in range(0, size, 64):
        ends = match64(text, at, 10, 10)
        row, count = count, count + count_bits(ends)
        while True:
            for _ in range(_SPARE_STARTS):  # Writing past the last is cheaper than testing for it.
                found[row] = at + lowest_bit(ends) + 1
                ends &= ends - np.uint64(1)
                row += 1
            if row >= count:
                break
    return count


@kernel
def _find_separators(data: Array, size: int, separator: Array, starts: Array) -> int:
    """Fill `starts` with 0 and the place after each separator, found as `bytes.split` does."""
    text, wanted, found = pointer(data), pointer(separator), pointer(starts)
    width, first, last = len(separator), wanted[0], wanted[len(separator) - 1]
    found[0], count = 0, 1
    for at in range(0, size - width + 1, 64):
        hits = match64(text, at, first, first) & match64(text, at + width - 1, last, last)
        while hits:
            start = at + lowest_bit(hits)
            hits &= hits - np.uint64(1)
            if found[count - 1] <= start <= size - width:
                same = 1
                while same < width and text[start + same] == wanted[same]:
                    same += 1
                if same == width:
                    found[count] = start + width
                    count += 1
    return count


@kernel
def _close_gaps(data: Array, starts: Array, gap: int, packed: Array) -> None:
    """Copy each document but its last `gap` bytes to `packed`, and point `starts` there."""
    text, places, out = pointer(data), pointer(starts), pointer(packed)
    start = size = 0
    for row in range(1, len(starts)):
        length = places[row] - gap - start
        for i in range(length):
            out[size + i] = text[start + i]
        start, size = places[row], size + length
        places[row] = size
