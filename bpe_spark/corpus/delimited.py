"""CSV and TSV, as programs and spreadsheets save them. Every cell is text."""

import csv
import io
import re
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import chain, islice, repeat
from typing import NamedTuple

import pyarrow as pa

from bpe_spark.corpus.documents import BATCH_BYTES, batch_of, joined, no_column, too_long
from bpe_spark.corpus.streams import TextStream
from bpe_spark.errors import BpeSparkError
from bpe_spark.settings.reading import MAX_DOCUMENT_BYTES

_TITLE_ROWS = 30
_NO_DELIMITER = "\udfff"


class Header(NamedTuple):
    """`lines` counts the header's lines and those above it."""

    names: list[str]
    delimiter: str
    lines: int


def check_delimited(stream: TextStream, form: str, columns: Sequence[str]) -> None:
    if header := _find_header(stream, form):
        for column in (stream.options.text_column, *columns):
            _place(stream, header, column)


def _find_header(stream: TextStream, form: str) -> Header | None:
    """The row that names the text column, under the delimiter that shows it. None if blank."""
    column = stream.options.text_column
    delimiters, above = ("\t,;|" if form == "tsv" else ",;\t|"), 0
    if stated := re.match(r'"?sep=(.)"?[,;\t]*[\r\n]', stream.head, re.IGNORECASE):
        delimiters, above = stated[1], 1
    if stream.is_binary or not stream.head.strip():
        return None
    found, widest = [], [""]
    for delimiter in delimiters:
        reader = csv.reader(
            islice(io.StringIO(stream.head, newline=""), above, None), delimiter=delimiter
        )
        title_cells, after_gap = 0, True
        for row in islice(reader, _TITLE_ROWS):
            cells = sum(bool(cell.strip()) for cell in row)
            # Rows above the header are titles only if they are narrower, or are set apart.
            if cells > title_cells or (cells == title_cells == 1 and after_gap):
                if _matches(row, column):
                    found.append(
                        Header(
                            row,
                            delimiter if len(row) > 1 else _NO_DELIMITER,
                            above + reader.line_num,
                        )
                    )
                    break
                if (
                    len(row) > len(widest) and title_cells < 2 and reader.line_num < 6
                ) or widest == [""]:
                    widest = row
            title_cells, after_gap = max(title_cells, cells), not cells
    if not found:
        raise no_column(stream.location, column, widest, stream.options)
    return min(found, key=lambda header: header.lines)


def read_delimited(
    stream: TextStream, form: str, columns: Sequence[str]
) -> Iterator[pa.RecordBatch]:
    if not (header := _find_header(stream, form)):
        return
    places = [_place(stream, header, column) for column in (stream.options.text_column, *columns)]
    cells: list[bytes] = []
    size = 0

    def batch() -> pa.RecordBatch:
        arrays = [joined(cells[i :: len(places)]) for i in range(len(places))]
        cells.clear()
        return batch_of(arrays, stream.options, columns)

    for number, row in _rows(stream, header):
        try:
            for place in places:
                cells.append(cell := row[place].encode())
                size += len(cell) + 32
        except UnicodeEncodeError:
            del cells[len(cells) - len(cells) % len(places) :]
            stream.reject_bytes(f"in the row at line {number:,}")
        if size >= BATCH_BYTES:
            if cells and len(cells[-len(places)]) > MAX_DOCUMENT_BYTES:
                raise too_long(f"{stream.location}: the row at line {number:,}")
            yield batch()
            size = 0
    yield batch()


def _matches(names: Sequence[str], column: str) -> list[int]:
    """Where `column` stands: as it is spelled or, failing that, in any case and with any spaces."""
    exact = [i for i, name in enumerate(names) if name == column]
    loose = column.strip().casefold()
    return exact or [i for i, name in enumerate(names) if name.strip().casefold() == loose]


def _place(stream: TextStream, header: Header, column: str) -> int:
    places = _matches(header.names, column)
    if not places:
        raise no_column(stream.location, column, header.names, stream.options)
    if len(places) > 1:
        raise BpeSparkError(
            f"{stream.location} has {len(places)} columns named {column!r}. Rename all but one."
        )
    return places[0]


def _rows(stream: TextStream, header: Header) -> Iterator[tuple[int, list[str]]]:
    """The rows under the header that are not blank, each with the number of its first line."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_DOCUMENT_BYTES))
    lines = islice(chain.from_iterable(_lines(stream)), header.lines, None)
    taken: list[str] = []
    again: deque[str] = deque()

    def take() -> Iterator[str]:
        while again:
            taken.append(again.popleft())
            yield taken[-1]
        for line in lines:
            taken.append(line)
            yield line

    def new_reader() -> Iterator[list[str]]:
        # In `1, "a, b"`, the space is layout and the quotes are quotes.
        spaced = len(header.names) > 1 and all(name.startswith(" ") for name in header.names[1:])
        return csv.reader(take(), delimiter=header.delimiter, strict=True, skipinitialspace=spaced)

    width = max(i for i, name in enumerate(header.names) if name.strip()) + 1
    full, number, reader = len(header.names), header.lines + 1, new_reader()
    while True:
        number += len(taken)
        taken.clear()
        fault = None
        try:
            row = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            if "field limit" in str(error):
                what = f"{stream.location}: the row at line {number:,}"
                raise too_long(what, "Look for a quote that is never closed") from None
            again.extendleft(reversed(taken[1:]))
            del taken[1:]
            reader, row = new_reader(), taken[0].rstrip("\r\n").split(header.delimiter)
            # Many programs write TSV with no quoting, and then a quote is just a character.
            if header.delimiter != "\t" or len(row) != full:
                fault = "has a quote that is not closed, or is not doubled"
        if not fault and len(row) != full:
            if not "".join(row).strip():
                continue
            if len(row) < width or any(row[full:]):
                fault = f"has {len(row)} cell{'s' * (len(row) > 1)} where the header has {full}"
        if fault:
            way_out = "Quote cells that hold delimiters, quotes or line ends, mend the row"
            stream.tally.reject(
                stream.options, f"{stream.location}: the row at line {number:,} {fault}", way_out
            )
        elif full == 1 or (
            any(row)
            and not (row[1] == header.names[1] and row[0].lstrip("\ufeff") == header.names[0])
        ):
            yield number, row


def _lines(stream: TextStream) -> Iterator[Iterator[str]]:
    """Each block's lines, with their ends. Invalid bytes become surrogates, which don't encode."""
    end = b"\r" if "\r" in stream.head and "\n" not in stream.head else b"\n"
    for block in stream.blocks(end, "Check that the file has a line for each row"):
        data, size = block.data, block.size
        block.used = (
            size
            if block.is_last
            else 1 + max(data.rfind(b"\n", 0, size), data.rfind(b"\r", 0, size - 1))
        )
        lines = bytes(data[: block.used]).splitlines(keepends=True)
        yield map(bytes.decode, lines, repeat("utf-8"), repeat("surrogateescape"))
