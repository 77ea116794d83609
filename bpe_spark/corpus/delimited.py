"""CSV and TSV, as programs and spreadsheets save them. Every cell is text."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice

import numpy as np
import pyarrow as pa

from bpe_spark.corpus.csv_cells import BROKEN, PLAIN, QUOTED, Dialect, Rows, parse_rows
from bpe_spark.corpus.csv_header import Header, are_whole_rows, find_dialect, find_header
from bpe_spark.corpus.documents import batch_of, strings, too_long
from bpe_spark.corpus.streams import Block, TextStream
from bpe_spark.corpus.utf8 import is_utf8, view
from bpe_spark.errors import BpeSparkError
from bpe_spark.kernels.jit import Array
from bpe_spark.kernels.words import to_column
from bpe_spark.settings.reading import MAX_DOCUMENT_BYTES

_LINE = re.compile(rb"[^\r\n]*(?:\r\n?|\n|\Z)")
_BYTE_ORDER_MARK = "\ufeff".encode()


def check_delimited(stream: TextStream, form: str, columns: Sequence[str]) -> None:
    if header := find_header(stream, form):
        _places(stream, header, columns)


def _places(stream: TextStream, header: Header, columns: Sequence[str]) -> list[int]:
    wanted = [stream.options.text_columns, *([column] for column in columns)]
    return [header.place_of(each, stream) for each in wanted]


def read_delimited(
    stream: TextStream, form: str, columns: Sequence[str]
) -> Iterator[pa.RecordBatch]:
    if not (header := find_header(stream, form)):
        return
    places = _places(stream, header, columns)
    # Many programs write TSV with no quoting, and then a quote is just a character.
    may_be_unquoted = header.delimiter == "\t" or (form == "tsv" and len(header.names) == 1)
    dialect = find_dialect(stream, header, may_be_unquoted)
    is_unsettled = may_be_unquoted and not stream.options.quoting and dialect.quoting == "double"
    line_end = b"\r" if "\r" in stream.head and "\n" not in stream.head else b"\n"
    lines_before, is_at_top = 0, True
    for block in stream.blocks(line_end, "Check that the file has a line for each row"):
        start = 0
        if is_at_top and not stream.start:
            *_, last = islice(_LINE.finditer(block.data, 0, block.size), header.lines)
            if (start := last.end()) == block.size and not block.is_last:
                continue
            is_unsettled = is_unsettled and not last[0].startswith(b'"')
        is_at_top = False
        rows = parse_rows(block, start, dialect)
        table = _Table(stream, header, dialect, block, rows, line_end, lines_before)
        table.check_sizes()
        if is_unsettled and QUOTED in rows.kinds:
            table.check_is_quoted()
            is_unsettled = False
        yield batch_of(table.columns(places), stream.options, columns)
        block.used = int(rows.starts[-1])
        lines_before += int(np.count_nonzero(view(block.data)[: block.used] == ord(line_end)))


class _Table:
    """The rows of one block, checked against the header."""

    def __init__(
        self,
        stream: TextStream,
        header: Header,
        dialect: Dialect,
        block: Block,
        rows: Rows,
        line_end: bytes,
        lines_before: int,
    ) -> None:
        self._stream, self._header, self._dialect = stream, header, dialect
        self._block, self._rows = block, rows
        self._line_end, self._lines_before = line_end, lines_before

    def check_sizes(self) -> None:
        """The row that the block ends inside counts too."""
        sizes = np.diff(self._rows.starts, append=self._block.size)
        if sizes.max() > MAX_DOCUMENT_BYTES:
            what = f"{self._stream.location}: the row at {self._place(int(sizes.argmax()))}"
            raise too_long(what, "Look for a quote that is never closed")

    def check_is_quoted(self) -> None:
        """Stop unless a row shows that its quotes are quoting: by `""`, or by holding a tab."""
        quoted = np.flatnonzero(self._rows.kinds == QUOTED).tolist()
        for text in map(self._text, quoted):
            if b'""' in text or not are_whole_rows(text.splitlines(), self._header):
                return
        raise BpeSparkError(
            f"{self._stream.location}: a cell at {self._place(quoted[0])} starts with a quote, "
            "which may or may not be part of its text. If it is, use --quoting none. If it only "
            "encloses the cell, use --quoting double."
        )

    def columns(self, places: Sequence[int]) -> list[pa.StringArray]:
        """The cells at `places` in the good rows. Bad ones are rejected."""
        rows = self._data_rows()
        if not is_utf8(view(self._block.data)[: self._rows.starts[-1]]):
            rows = rows[np.array([self._is_utf8(row, places) for row in rows.tolist()], bool)]
        cells = strings(self._rows.offsets, self._rows.data)
        return [cells.take(to_column(self._rows.firsts[rows] + place)) for place in places]

    def _data_rows(self) -> Array:
        """Those that fit the header, and are neither blank nor the header again."""
        kinds, _, firsts, offsets, _ = self._rows
        names = self._header.names
        # Spreadsheets leave out, or add, empty cells at the end of a row.
        least = max(at for at, name in enumerate(names) if name.strip()) + 1
        ends = offsets[firsts[1:]]
        has_extra = ends > offsets[np.minimum(firsts[:-1] + len(names), firsts[1:])]
        fits = (np.diff(firsts) >= least) & ~has_extra
        for row in np.flatnonzero(~fits).tolist():
            self._reject(row)
        is_blank = ends == offsets[firsts[:-1]]
        if len(names) == 1:
            return np.flatnonzero(fits & ~(is_blank & (kinds == PLAIN)))
        keep = fits & ~is_blank
        first, second = (name.strip().encode() for name in names[:2])
        wide = np.flatnonzero(keep & (np.diff(firsts) > 1))
        cell_starts, cell_ends = offsets[firsts[wide] + 1], offsets[firsts[wide] + 2]
        spelled = names[1].lstrip(" " * self._dialect.is_spaced).encode()
        alike = cell_ends - cell_starts == len(spelled)
        if spelled:
            alike &= self._rows.data[cell_starts] == spelled[0]
        for row in wide[alike].tolist():
            # Files that were joined keep their headers, and their byte-order marks.
            start = self._cell(row, 0).removeprefix(_BYTE_ORDER_MARK)
            keep[row] = (start.strip(b' "'), self._cell(row, 1).strip()) != (first, second)
        return np.flatnonzero(keep)

    def _reject(self, row: int) -> None:
        stream, text = self._stream, self._text(row)
        if not text.replace(self._header.delimiter.encode(), b"").strip():
            return
        where = f"{stream.location}: the row at {self._place(row)}"
        if self._rows.kinds[row] != BROKEN:
            width = self._rows.firsts[row + 1] - self._rows.firsts[row]
            fault = f"has {width} cell{'s' * int(width > 1)} where the header has "
            way_out = "Quote cells that hold delimiters, quotes or line ends, mend the row"
            stream.tally.reject(
                stream.options, f"{where} {fault}{len(self._header.names)}", way_out
            )
            return
        fault = f"{where} has a quote that does not end its cell"
        likely = "backslash" if b'\\"' in text and self._dialect.quoting == "double" else "none"
        if not stream.options.quoting and (likely != "none" or self._header.delimiter == "\t"):
            # To skip such rows would be to skip good text, all through the file.
            raise BpeSparkError(
                f"{fault}. If the file is written so, use --quoting {likely}. If the row is "
                f"damaged, mend it, or use --quoting {self._dialect.quoting} and --on-error skip."
            )
        way_out = "Name the file's way of quoting with --quoting, mend the row"
        stream.tally.reject(stream.options, fault, way_out)

    def _is_utf8(self, row: int, places: Sequence[int]) -> bool:
        if all(is_utf8(view(self._cell(row, place))) for place in places):
            return True
        self._stream.reject_bytes(f"in the row at {self._place(row)}")
        return False

    def _text(self, row: int) -> bytearray:
        return self._block.data[self._rows.starts[row] : self._rows.starts[row + 1]]

    def _cell(self, row: int, place: int) -> bytes:
        cell, offsets = self._rows.firsts[row] + place, self._rows.offsets
        return self._rows.data[offsets[cell] : offsets[cell + 1]].tobytes()

    def _place(self, row: int) -> str:
        start = int(self._rows.starts[row])
        if self._stream.start:
            return f"offset {self._block.offset + start:,}"
        return f"line {self._lines_before + int(self._line_ends.searchsorted(start)) + 1:,}"

    @cached_property
    def _line_ends(self) -> Array:
        return np.flatnonzero(view(self._block.data) == ord(self._line_end))
