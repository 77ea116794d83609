"""The texts of an iterable or a table in this process: Arrow's, pandas's, polars's, `datasets`'."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain, islice
from typing import Any

import pyarrow as pa

from bpe_spark.corpus.columns import check_text, text_holders, text_of
from bpe_spark.corpus.documents import either, no_column
from bpe_spark.corpus.paths import NotTextError, fields_along, first_text, text_at
from bpe_spark.errors import BpeSparkError
from bpe_spark.settings.reading import ReadOptions

_WHERE = "the table"
_ROWS_AT_ONCE = 1000


def texts_of(value: Any, options: ReadOptions) -> Iterator[Any]:
    """Texts, or arrays of them, for `spool`. A wrong column is refused at once.

    `value` is a table, or an iterable of texts, of records, or of the parts of a table.
    """
    if _is_table(value):
        return _texts_of_table(value, options)
    # What `dataset["text"]` gives since `datasets` 4.
    if _stores_strings(getattr(value, "source", None), getattr(value, "column_name", "")):
        return _texts_of_table(value.source, ReadOptions(text_column=value.column_name))
    first, items = peek(_values(value) if hasattr(value, "notna") else value)
    if _is_table(first):
        return chain.from_iterable(
            _texts_of_table(each, options) if _is_table(each) else [each] for each in items
        )
    return _texts_of_records(items, options) if isinstance(first, Mapping) else items


def peek(values: Iterable[Any]) -> tuple[Any, Iterator[Any]]:
    """The first of `values`, or None, and an iterator over them all."""
    rest = iter(values)
    head = list(islice(rest, 1))
    return head[0] if head else None, chain(head, rest)


def _is_table(value: Any) -> bool:
    return hasattr(value, "columns") or hasattr(value, "column_names")


def _texts_of_table(table: Any, options: ReadOptions) -> Iterator[Any]:
    if isinstance(table, pa.Table | pa.RecordBatch):
        check_text(table.schema, _WHERE, options)
        batches = pa.table(table).to_batches(_ROWS_AT_ONCE)
        return (text_of(batch, _WHERE, options) for batch in batches)
    paths = options.text_columns
    names = table.column_names if hasattr(table, "column_names") else list(table.columns)
    if names is None:  # A data set that is streamed knows its columns only from its rows.
        return _texts_of_records(iter(table), options)
    if len(paths) == 1 and _stores_strings(table, paths[0]):
        parts = table.select_columns(paths[0]).with_format("arrow").iter(_ROWS_AT_ONCE)
        return (part.column(0) for part in parts)
    labels = {str(name): name for name in names}  # pandas numbers columns that have no name.
    if not (holders := text_holders(list(labels), options)):
        raise no_column(_WHERE, paths, labels, options)
    columns = [_values(table[labels[name]]) for name in holders]
    if len(paths) == 1 and paths[0] in holders:
        return _texts(columns[0], partial(text_at, path=None), paths)
    rows = (dict(zip(holders, row, strict=True)) for row in zip(*columns, strict=True))
    return _texts_of_records(rows, options)


def _stores_strings(table: Any, column: str) -> bool:
    """Whether a `datasets.Dataset` gives `column` as it is stored, so that Arrow's runs will do.

    They are over ten times as quick to read as its rows.
    """
    if not isinstance(form := getattr(table, "format", None), dict) or form["type"] == "custom":
        return False
    return getattr(table.features.get(column), "dtype", None) in ("string", "large_string")


def _texts_of_records(rows: Iterator[Any], options: ReadOptions) -> Iterator[str | None]:
    paths = options.text_columns
    head = list(islice(rows, _ROWS_AT_ONCE))
    fields = dict.fromkeys(field for row in head for field in fields_along(row, paths))
    if head and fields.keys().isdisjoint(paths):
        raise no_column(_WHERE, paths, fields, options)
    return _texts(chain(head, rows), partial(first_text, paths=paths), paths)


def _values(column: Any) -> Iterable[Any]:
    """With None for what is missing, which pandas also spells as NaN and NA."""
    if hasattr(column, "notna"):
        if (is_there := column.notna()).all():
            return column
        return (value if there else None for value, there in zip(column, is_there, strict=True))
    # polars would give each list as a Series.
    return column.to_list() if hasattr(column, "to_list") else column


def _texts(
    rows: Iterable[Any], text_in: Callable[[Any], str | None], paths: Sequence[str]
) -> Iterator[str | None]:
    for number, row in enumerate(rows, 1):
        try:
            yield row if isinstance(row, str) else text_in(row)
        except NotTextError as error:
            raise BpeSparkError(
                f"row {number:,} of {_WHERE} has {type(error.value).__name__} for {either(paths)}, "
                "not text. Name a column of strings, or a path to one, with --text-column."
            ) from None
