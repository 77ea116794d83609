"""JSON Lines: one object on each line."""

import io
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from bpe_spark.corpus.documents import batch_of, joined, no_column, strings
from bpe_spark.corpus.json_field import BLANK, NULL, OTHER, STRING, UNSURE, Field, extract
from bpe_spark.corpus.streams import Block, TextStream
from bpe_spark.corpus.text import line_starts
from bpe_spark.corpus.utf8 import is_utf8, view
from bpe_spark.errors import BpeSparkError
from bpe_spark.kernels.jit import Array

_AS_TEXT = "or read the file as it stands with --input-format text"


def check_jsonl(stream: TextStream) -> None:
    _check_layout(stream)
    _check_columns(stream, io.StringIO(stream.head), [stream.options.text_column])


def read_jsonl(stream: TextStream, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
    """The kept `columns` are strings. A value of another type is kept as its JSON text."""
    _check_layout(stream)
    keys = [stream.options.text_column, *columns]
    lines_before = 0
    for block in stream.blocks(b"\n", "Write one JSON object on each line, and cut long texts"):
        if block.is_last and block.data[block.size - 1] != 10:
            block.data[block.size] = 10
            block.size += 1
        data = view(block.data)
        starts = line_starts(data, block.size)
        block.used = int(starts[-1])
        if not block.used:
            continue
        if not stream.start and not lines_before:
            lines = (block.data[starts[i] : starts[i + 1]] for i in range(len(starts) - 1))
            _check_columns(stream, lines, keys)
        fields = [extract(data, starts, key) for key in keys]
        kinds = fields[0].kinds
        doubtful = (kinds > NULL) & (kinds != BLANK)
        for field in fields[1:]:
            doubtful |= field.kinds == UNSURE
        if not is_utf8(data[: block.used]):
            doubtful |= [not is_utf8(line) for line in np.split(data, starts[1:])[:-1]]
        keep, parsed = kinds != BLANK, {}
        for row in np.flatnonzero(doubtful).tolist():
            values = _parse(
                stream, block, starts[row : row + 2].tolist(), lines_before + row + 1, keys
            )
            if values is None:
                keep[row] = False
            else:
                parsed[row] = values
        lines_before += len(kinds)
        arrays = [
            _column(field, keep, {row: values[i] for row, values in parsed.items()}, nullable=i > 0)
            for i, field in enumerate(fields)
        ]
        yield batch_of(arrays, stream.options, columns)


def _column(
    field: Field, keep: Array, parsed: dict[int, bytes | None], nullable: bool
) -> pa.StringArray:
    """The values in the rows to `keep`, with those that Python has `parsed` put in."""
    kinds, offsets, data = field
    valid = (kinds == STRING) | (kinds == OTHER)
    if not parsed and not (valid & ~keep).any():
        offsets = offsets if keep.all() else offsets[np.append(keep, True)]
        return strings(offsets, data, valid[keep] if nullable else None)
    ends, text = offsets.tolist(), data.data
    for row, value in parsed.items():
        valid[row] = value is not None
    values = [
        parsed[row] or b"" if row in parsed else text[ends[row] : ends[row + 1]]
        for row in np.flatnonzero(keep).tolist()
    ]
    return joined(values, valid[keep] if nullable else None)


def _parse(
    stream: TextStream, block: Block, span: list[int], number: int, keys: Sequence[str]
) -> list[bytes | None] | None:
    """The values of `keys` in a line that the kernel did not accept, or None to leave it out."""
    line, offset = block.data[span[0] : span[1]], block.offset + span[0]
    if not stream.is_valid(line, offset):
        return None
    # Files that were joined keep their byte-order marks.
    if not (text := line.decode().lstrip("\ufeff").rstrip()):
        return None
    way_out = "Mend that line"
    try:
        record = json.loads(text)
        if not isinstance(record, dict):
            fault = "is not a JSON object"
        elif record and keys[0] not in record:
            fault = (
                f"has no {keys[0]!r}, only {', '.join(repr(key[:40]) for key in list(record)[:30])}"
            )
            way_out = "Check --text-column, add the field"
        elif not isinstance(record.get(keys[0]), str | None):
            fault = f"has {json.dumps(record[keys[0]])[:40]} for {keys[0]!r}, which is not a string"
            way_out = "Check --text-column, mend that line"
        else:
            return [_encoded(record.get(key)) for key in keys]
    except json.JSONDecodeError as error:
        fault = f"is not valid JSON ({error.msg.removesuffix(' at')} at column {error.pos + 1:,})"
        if "\r" in text:
            way_out = "If lines end in a bare CR, save the file with LF. If not, mend that line"
    except UnicodeEncodeError as error:
        fault = f"has {error.object[error.start]!a}, half of a surrogate pair, which is not text"
    except (RecursionError, ValueError):
        fault = "is nested too deeply, or has too long a number"
    place = f"line {number:,}"
    if stream.start:
        exact = stream.options.encoding == "utf-8"
        place = f"the line {'at' if exact else 'near'} offset {offset:,}"
    stream.tally.reject(stream.options, f"{stream.location}: {place} {fault}", way_out)
    return None


def _encoded(value: Any) -> bytes | None:
    if value is None:
        return None
    return (value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)).encode()


def _check_layout(stream: TextStream) -> None:
    if re.match(r"\s*\[", stream.head):
        raise BpeSparkError(
            f"{stream.location} is a JSON array, not JSON Lines. Write one object on each line, "
            f"as `jq -c '.[]'` does, {_AS_TEXT}."
        )
    if re.match(r"\s*\{[ \t\r]*\n\s*\"", stream.head):
        raise BpeSparkError(
            f"{stream.location} is JSON spread over many lines, not JSON Lines. Write one object "
            f"on each line, as `jq -c .` does, {_AS_TEXT}."
        )


def _check_columns(
    stream: TextStream, lines: Iterable[str | bytearray], keys: Sequence[str]
) -> None:
    """Refuse a key that none of `lines` has, even when bad records are skipped."""
    seen: dict[str, Any] = {}
    for line in lines:
        try:
            record = json.loads(line)
        except (RecursionError, ValueError):
            continue
        if isinstance(record, dict):
            seen |= record
        if all(key in seen for key in keys):
            return
    for key in keys:
        if seen and key not in seen:
            raise no_column(stream.location, key, seen, stream.options)
