"""JSON Lines: one object on each line."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from bpe_spark.corpus.documents import batch_of, either, joined, no_column, offsets_of, strings
from bpe_spark.corpus.files import InputFile
from bpe_spark.corpus.json_field import BLANK, MISSING, NULL, OTHER, STRING, UNSURE, Field, extract
from bpe_spark.corpus.names import spark_job
from bpe_spark.corpus.paths import NotTextError, fields_along, first_text, json_object
from bpe_spark.corpus.streams import Block, TextStream
from bpe_spark.corpus.text import line_starts
from bpe_spark.corpus.utf8 import is_utf8, view
from bpe_spark.errors import BpeSparkError
from bpe_spark.kernels.jit import Array
from bpe_spark.kernels.words import to_column
from bpe_spark.settings.reading import ReadOptions

_AS_TEXT = "or read the file as it stands with --input-format text"
_CUT_LINES = "Write one JSON object on each line, and cut long texts"
_RECORDS_SURVEYED = 200
_FEW_LINES = 20
"""With fewer in the head, the record that it cuts short may be the first to have text."""
_SHOWN = 40
"""The characters of a wrong value or of a field's name that a message gives."""


class Survey(NamedTuple):
    """The fields in the first records of a file: in any, and in those that have the text's."""

    fields: list[str]
    beside_text: frozenset[str]

    def check(self, file: InputFile, options: ReadOptions) -> None:
        """Refuse a file without the text's field, even when bad records are skipped."""
        if not self.beside_text and not _is_null_text(self.fields, file):
            raise no_column(file.location, options.text_columns, self.fields, options)


def _is_null_text(fields: Iterable[str], file: InputFile) -> bool:
    """Whether a record of just `fields` lacks the text only because that is null.

    Spark leaves out such a field. Elsewhere, one that is not known may be the text itself.
    """
    return file.omits_nulls or file.known_fields.issuperset(fields)


def with_known_fields(
    files: Sequence[InputFile], surveys: Mapping[InputFile, Survey]
) -> dict[InputFile, InputFile]:
    """Each file of JSON Lines, with what the `surveys` of some tell of them all."""
    fields = frozenset().union(*(survey.beside_text for survey in surveys.values()))
    jobs = {spark_job(file.location) for file, survey in surveys.items() if survey.beside_text}
    jobs.discard(None)
    return {
        file: file._replace(known_fields=fields, omits_nulls=spark_job(file.location) in jobs)
        for file in files
        if file.format == "jsonl"
    }


def survey_jsonl(stream: TextStream) -> Survey:
    _check_layout(stream)
    survey = _survey_head(stream)
    if survey.beside_text or stream.head_is_all or stream.head.count("\n") >= _FEW_LINES:
        return survey
    for block in stream.blocks(b"\n", _CUT_LINES):
        if block.is_last or b"\n" in block.data:
            return _survey(block.data[: block.size].split(b"\n"), stream, _FEW_LINES)
    return survey


def _survey_head(stream: TextStream) -> Survey:
    return _survey(stream.head.split("\n"), stream, _RECORDS_SURVEYED)


def _survey(lines: Iterable[str | bytearray], stream: TextStream, enough: int) -> Survey:
    """Stops once `enough` records have had the text's field."""
    paths = stream.options.text_columns
    fields: dict[str, None] = {}
    beside_text: set[str] = set()
    with_text = 0
    for record in filter(None, map(json_object, lines)):
        found = dict.fromkeys(fields_along(record, paths))
        fields |= found
        if not found.keys().isdisjoint(paths):
            beside_text.update(found)
            if (with_text := with_text + 1) == enough:
                break
    return Survey(list(fields), frozenset(beside_text))


def read_jsonl(stream: TextStream, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
    """The kept `columns` are strings. A value of another type is kept as its JSON text."""
    _check_layout(stream)
    lines_before = 0
    file = stream.listed
    if not file.known_fields:
        file = with_known_fields([file], {file: _survey_head(stream)})[file]
    for block in stream.blocks(b"\n", _CUT_LINES):
        if block.is_last and block.data[block.size - 1] != 10:
            block.data[block.size] = 10
            block.size += 1
        data = view(block.data)
        starts = line_starts(data, block.size)
        block.used = int(starts[-1])
        if not block.used:
            continue
        if not stream.start and not lines_before:
            _check_columns(stream, block, starts, file, columns)
        fields = [_text_field(data, starts, stream.options.text_columns)]
        fields += [extract(data, starts, column, as_text=False) for column in columns]
        kinds = fields[0].kinds
        doubtful = (kinds > NULL) & (kinds != BLANK)
        for field in fields[1:]:
            doubtful |= field.kinds == UNSURE
        if not is_utf8(data[: block.used]):
            doubtful |= [not is_utf8(line) for line in np.split(data, starts[1:])[:-1]]
        keep, parsed = kinds != BLANK, {}
        for row in np.flatnonzero(doubtful).tolist():
            span, number = starts[row : row + 2].tolist(), lines_before + row + 1
            values = _parse(stream, block, span, number, file, columns)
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


def _text_field(data: Array, starts: Array, paths: Sequence[str]) -> Field:
    """For each line, the first of `paths` that has text."""
    field = extract(data, starts, paths[0], as_text=True)
    lacking = (field.kinds == NULL) | (field.kinds == MISSING)
    if len(paths) == 1 or not lacking.any():
        return field
    other = _text_field(data, starts, paths[1:])
    if (field.kinds == MISSING).all():
        return other
    replaced = lacking & (other.kinds != MISSING)
    both = pa.concat_arrays([strings(each.offsets, each.data) for each in (field, other)])
    texts = both.take(to_column(np.arange(len(replaced)) + replaced * len(replaced)))
    kinds = np.where(replaced, other.kinds, field.kinds)
    return Field(kinds, offsets_of(texts), view(texts.buffers()[2]))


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
    stream: TextStream,
    block: Block,
    span: list[int],
    number: int,
    file: InputFile,
    columns: Sequence[str],
) -> list[bytes | None] | None:
    """The text and `columns` of a line that the kernel did not accept, or None to leave it out."""
    paths = stream.options.text_columns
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
        else:
            document = first_text(record, paths)
            fields = {} if document is not None else dict.fromkeys(fields_along(record, paths))
            if _is_null_text(fields, file) or not fields.keys().isdisjoint(paths):
                return [_encoded(value) for value in (document, *map(record.get, columns))]
            names = ", ".join(repr(name[:_SHOWN]) for name in list(fields)[:_SHOWN])
            fault = f"has no {either(paths)}, only {names}"
            way_out = "Give its field as another --text-column, add the field"
    except NotTextError as error:
        fault = f"has {json.dumps(error.value)[:_SHOWN]} for {either(paths)}, which is not a string"
        way_out = "Check --text-column, mend that line"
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
    stream: TextStream, block: Block, starts: Array, file: InputFile, columns: Sequence[str]
) -> None:
    """Refuse a column that no line of the file's first block has."""

    def lines() -> Iterator[bytearray]:
        return (block.data[start:end] for start, end in pairwise(starts))

    survey = _survey(lines(), stream, 1)
    survey.check(file, stream.options)
    for column in columns:
        is_known = column in file.known_fields or not survey.fields
        if not is_known and not any(column in (json_object(line) or ()) for line in lines()):
            raise no_column(stream.location, [column], survey.fields, stream.options)
