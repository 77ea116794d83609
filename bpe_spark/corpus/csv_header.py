"""What the first rows of a CSV or TSV file say: its columns, its delimiter and its quoting."""

import csv
import io
import re
from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

from bpe_spark.corpus.csv_cells import BROKEN, Dialect, parse_rows
from bpe_spark.corpus.documents import no_column
from bpe_spark.corpus.streams import PADDING, Block, TextStream
from bpe_spark.errors import BpeSparkError

_TITLE_ROWS = 30
_SHOWN_WITHIN_LINES = 5
"""Where no row names the text column, the message lists the widest row this near the top."""


class Header(NamedTuple):
    names: list[str]
    delimiter: str
    lines: int
    """Its own, and those above it."""

    def place_of(self, wanted: Sequence[str], stream: TextStream) -> int:
        """Where the first of the columns `wanted` stands that the file has."""
        places = _matches(self.names, wanted)
        if not places:
            raise no_column(stream.location, wanted, self.names, stream.options)
        if len(places) > 1:
            raise BpeSparkError(
                f"{stream.location} has {len(places)} columns named "
                f"{self.names[places[0]]!r}. Rename all but one."
            )
        return places[0]


def find_header(stream: TextStream, form: str) -> Header | None:
    """The row that names the text column, under the delimiter that shows it. None if blank."""
    wanted = stream.options.text_columns
    delimiters, above = ("\t,;|" if form == "tsv" else ",;\t|"), 0
    if stated := re.match(r'"?sep=([\t -~])"?[,;\t]*[\r\n]', stream.head, re.IGNORECASE):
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
                if _matches(row, wanted):
                    lines = above + reader.line_num
                    found.append(Header(row, delimiter if len(row) > 1 else "\n", lines))
                    break
                is_near_top = title_cells < 2 and reader.line_num <= _SHOWN_WITHIN_LINES
                if (len(row) > len(widest) and is_near_top) or widest == [""]:
                    widest = row
            title_cells, after_gap = max(title_cells, cells), not cells
    if not found:
        raise no_column(stream.location, wanted, widest, stream.options)
    return min(found, key=lambda header: header.lines)


def _matches(names: Sequence[str], wanted: Sequence[str]) -> list[int]:
    """As a column is spelled or, failing that, in any case and with any spaces around it."""
    for column in wanted:
        exact = [i for i, name in enumerate(names) if name == column]
        loose = column.strip().casefold()
        if places := exact or [i for i, x in enumerate(names) if x.strip().casefold() == loose]:
            return places
    return []


def find_dialect(stream: TextStream, header: Header, may_be_unquoted: bool) -> Dialect:
    """Unless one is given, the first way of quoting that breaks no row of the file's head."""
    is_spaced = len(header.names) > 1 and all(name.startswith(" ") for name in header.names[1:])
    given = stream.options.quoting
    usual = Dialect(header.delimiter, given or "double", is_spaced)
    if given:
        return usual
    lines = stream.head.encode().splitlines(keepends=True)[header.lines :]
    rows = b"".join(lines)
    head = Block(bytearray(rows + bytes(PADDING)), len(rows), 0, stream.head_is_all)
    for dialect in (usual, usual._replace(quoting="backslash")):
        if BROKEN not in parse_rows(head, 0, dialect).kinds:
            return dialect
    if may_be_unquoted and are_whole_rows(lines if stream.head_is_all else lines[:-1], header):
        return usual._replace(quoting="none")
    return usual


def are_whole_rows(lines: Sequence[bytes | bytearray], header: Header) -> bool:
    """Whether each line would be a row of the header's width, if quotes were plain characters."""
    gaps, delimiter = len(header.names) - 1, header.delimiter.encode()
    return not gaps or all(line.count(delimiter) == gaps for line in lines if line.strip())
