"""From Arrow columns, with text of any string type at any depth, to checked documents."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from bpe_spark.corpus.documents import (
    BATCH_BYTES,
    Tally,
    joined,
    no_column,
    offsets_of,
    strings,
    too_long,
)
from bpe_spark.corpus.paths import first_steps
from bpe_spark.corpus.utf8 import is_utf8, view
from bpe_spark.errors import BpeSparkError
from bpe_spark.settings.reading import MAX_DOCUMENT_BYTES, ReadOptions

_PLAIN = (pa.string(), pa.binary(), pa.large_string(), pa.large_binary())
_BINARY = (pa.binary(), pa.large_binary(), pa.binary_view())
_OTHERS = (pa.string_view(), pa.binary_view(), pa.null())


class Route(NamedTuple):
    """How a path runs through a table's types."""

    steps: tuple[str, ...]
    """The names of the fields, or the keys of the maps, that it steps into."""
    type: pa.DataType
    """Of the values at its end."""
    collections: int
    """How many lists and maps it passes through."""


def text_holders(names: Sequence[str], options: ReadOptions) -> list[str]:
    """Those of a table's columns that `--text-column` names, or steps into."""
    holders = (
        next((name for name, _ in first_steps(path) if name in names), None)
        for path in options.text_columns
    )
    return list(dict.fromkeys(filter(None, holders)))


def check_text(schema: pa.Schema, where: str, options: ReadOptions) -> list[Route]:
    """The way to each alternative of `--text-column` that `schema` has. Refuses it if none."""
    routes, record = [], pa.struct(schema)
    for path in options.text_columns:
        if not (route := _route(record, path, where)):
            continue
        if route.type not in _PLAIN + _OTHERS:
            inner = next(_leaves(route.type, path))
            example = f", such as {inner}" if inner != path else ""
            raise BpeSparkError(
                f"{where}: the column {path!r} holds {str(route.type)[:80]}, not text. "
                f"Name a column of strings with --text-column{example}."
            )
        routes.append(route)
    if not routes:
        raise no_column(where, options.text_columns, _leaves(record, ""), options)
    return routes


def text_of(batch: pa.RecordBatch, where: str, options: ReadOptions) -> pa.Array:
    """Each row's text, as `paths.first_text` gives it, in a column for `pieces`."""
    text, *others = (
        _follow(batch.column(route.steps[0]), route.steps[1:])
        for route in check_text(batch.schema, where, options)
    )
    for other in others:
        if text.null_count == len(text):
            text = other
        elif text.null_count:
            text = _large(text)
            text = _compute().coalesce(text, _large(other).view(text.type))
    return text


def _route(kind: pa.DataType, path: str | None, where: str) -> Route | None:
    if _is_list(kind):
        inner = _route(kind.value_type, path, where)
        return inner and inner._replace(collections=inner.collections + 1)
    if path is None:
        return Route((), _value_type(kind), 0)
    if pa.types.is_map(kind) and kind.key_type in _PLAIN:
        is_last = not pa.types.is_nested(_member_type(kind.item_type))
        key, rest = list(first_steps(path))[0 if is_last else -1]
        inner = _route(kind.item_type, rest, where)
        return inner and Route((key, *inner.steps), inner.type, inner.collections + 1)
    for name, rest in first_steps(path) if pa.types.is_struct(kind) else ():
        if len(places := kind.get_all_field_indices(name)) > 1:
            raise BpeSparkError(f"{where} has several columns named {name!r}. Rename all but one.")
        if places:
            inner = _route(kind.field(name).type, rest, where)
            return inner and inner._replace(steps=(name, *inner.steps))
    return None


def _leaves(kind: pa.DataType, path: str) -> Iterator[str]:
    """The paths from `path` on that end in something other than a struct."""
    kind = _member_type(kind)
    if not pa.types.is_struct(kind) or not kind.num_fields:
        yield path
        return
    for field in kind:
        yield from _leaves(field.type, f"{path}.{field.name}" if path else field.name)


def _is_list(kind: pa.DataType) -> bool:
    return hasattr(kind, "value_field") and not pa.types.is_map(kind)


def _member_type(kind: pa.DataType) -> pa.DataType:
    while _is_list(kind):
        kind = kind.value_type
    return kind


def _follow(column: pa.Array, steps: Sequence[str]) -> pa.Array:
    if _is_list(column.type):
        return _joined_lists(column, _large(_follow(column.flatten(), steps)))
    if not steps:
        return column
    if pa.types.is_map(column.type):
        return _follow(_compute().map_lookup(column, steps[0], "first"), steps[1:])
    return _follow(column.flatten()[column.type.get_field_index(steps[0])], steps[1:])


def _joined_lists(lists: pa.Array, members: pa.Array) -> pa.Array:
    """The `members` of each list, less nulls, joined by a line end. Null where there are none."""
    lengths = _codes(lists.value_lengths(), 0)
    ends = np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])
    if members.null_count:
        ends = np.concatenate([[0], np.cumsum(_validity(members), dtype=np.int64)])[ends]
        members = members.drop_null()
    has_text = pa.py_buffer(np.packbits(ends[1:] > ends[:-1], bitorder="little"))
    kind, rows = pa.large_list(members.type), len(lists)
    texts = pa.Array.from_buffers(kind, rows, [has_text, pa.py_buffer(ends)], children=[members])
    return _compute().binary_join(texts, joined([b"\n"]).cast(members.type)[0])


def _large(column: pa.Array) -> pa.Array:
    """One type for all strings, and one for all bytes."""
    return column.cast(
        pa.large_binary() if _value_type(column.type) in _BINARY else pa.large_string()
    )


def _compute() -> Any:
    """Imported late, since a plain column has no need of it."""
    from pyarrow import compute

    return compute


def pieces(
    column: pa.Array, where: str, first_row: int | None, options: ReadOptions, tally: Tally
) -> Iterator[tuple[pa.StringArray, slice]]:
    """Runs of good documents, each with its rows in `column`. `first_row` is for messages."""
    encoding = options.encoding if _value_type(column.type) in _BINARY else "utf-8"

    def name(row: int) -> str:
        return f"{where}: {'a row' if first_row is None else f'row {first_row + row + 1:,}'}"

    for start, part in _small_parts(column):
        offsets = offsets_of(part)
        sizes = np.diff(offsets)
        if sizes.max() > MAX_DOCUMENT_BYTES:
            raise too_long(name(start + int(sizes.argmax())))
        data = view(part.buffers()[2] or b"")[offsets[0] : offsets[-1]]
        offsets = (offsets - offsets[0]).astype(np.int32, copy=False)
        # Text that is valid as a whole is valid row by row, if no row starts inside a character.
        firsts = data[offsets[: np.searchsorted(offsets, len(data))]]
        if encoding == "utf-8" and is_utf8(data) and not (firsts & 0xC0 == 0x80).any():
            yield strings(offsets, data), slice(start, start + len(part))
            continue
        good: list[bytes] = []
        for row, value in enumerate(
            [*strings(offsets, data).view(pa.binary()).to_pylist(), None], start
        ):
            try:
                if value is not None:
                    good.append(value.decode(encoding).encode())
                    continue
            except UnicodeError as error:
                place = f"at byte {getattr(error, 'start', 0):,} of its text"
                tally.reject(options, f"{name(row)} is not {encoding.upper()} ({place})", "Mend it")
            if good:
                yield joined(good), slice(row - len(good), row)
                good = []


def _value_type(kind: pa.DataType) -> pa.DataType:
    return kind.value_type if pa.types.is_dictionary(kind) else kind


def _small_parts(column: pa.Array) -> Iterator[tuple[int, pa.Array]]:
    """Plain arrays of about a batch each, in which a null takes no bytes, and where each starts."""
    if not len(column):
        return
    words = None
    if pa.types.is_dictionary(column.type):
        # Spelled out all at once, a dictionary could be far larger than the column.
        words, column = _plain(column.dictionary), column.indices
        codes = _codes(column, len(words))
        ends = np.cumsum(np.append(np.diff(offsets_of(words)), 0)[codes], dtype=np.int64)
    else:
        column = _plain(column)
        ends = offsets_of(column)[1:].astype(np.int64) - offsets_of(column)[0]
    start = 0
    while start < len(column):
        before = int(ends[start - 1]) if start else 0
        stop = max(int(np.searchsorted(ends, before + 2 * BATCH_BYTES, "right")), start + 1)
        part = column[start:stop]
        yield start, part if words is None else _plain(words.take(part))
        start = stop


def _plain(column: pa.Array) -> pa.Array:
    if column.null_count == len(column):
        return strings(np.zeros(len(column) + 1, np.int32), b"")
    if column.type not in _PLAIN:
        column = column.cast(pa.large_binary())
    if column.null_count and np.diff(offsets_of(column))[~_validity(column)].any():
        # Arrow lets a null stand over bytes, which are not data.
        return column.fill_null(b"")
    return column


def _validity(column: pa.Array) -> np.ndarray:
    skip, extra = divmod(column.offset, 8)
    bits = np.unpackbits(
        view(column.buffers()[0])[skip:], count=extra + len(column), bitorder="little"
    )
    return bits[extra:].view(bool)


def _codes(indices: pa.Array, null: int) -> np.ndarray:
    width = indices.type.bit_width // 8
    codes = np.frombuffer(indices.buffers()[1], f"u{width}", len(indices), indices.offset * width)
    return (
        np.where(_validity(indices), codes.astype(np.int64), null) if indices.null_count else codes
    )
