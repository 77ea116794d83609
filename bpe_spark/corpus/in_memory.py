"""The texts of a table in this process: Arrow's, pandas's, polars's or the `datasets` library's."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice
from typing import Any

import pyarrow as pa

from bpe_spark.corpus.columns import check_text, text_holders, text_of
from bpe_spark.corpus.documents import either, no_column
from bpe_spark.corpus.paths import NotTextError, fields_along, first_text
from bpe_spark.errors import BpeSparkError
from bpe_spark.settings.reading import ReadOptions

_WHERE = "the table"
_ROWS_AT_ONCE = 1000


def is_table(value: Any) -> bool:
    return hasattr(value, "columns") or hasattr(value, "column_names")


def texts_of_table(table: Any, options: ReadOptions) -> Iterator[Any]:
    """Texts, or arrays of them, for `spool`. A wrong column is refused at once."""
    if isinstance(table, pa.Table | pa.RecordBatch):
        check_text(table.schema, _WHERE, options)
        batches = pa.table(table).to_batches(_ROWS_AT_ONCE)
        return (text_of(batch, _WHERE, options) for batch in batches)
    rows, paths = _rows(table, options), options.text_columns
    head = list(islice(rows, _ROWS_AT_ONCE))
    fields = dict.fromkeys(field for row in head for field in fields_along(row, paths))
    if head and fields.keys().isdisjoint(paths):
        raise no_column(_WHERE, paths, fields, options)
    return _texts(chain(head, rows), options)


def _rows(table: Any, options: ReadOptions) -> Iterator[Mapping[str, Any]]:
    names = table.column_names if hasattr(table, "column_names") else list(table.columns)
    if names is None:  # A data set that is streamed knows its columns only from its rows.
        return iter(table)
    if not (holders := text_holders(names, options)):
        raise no_column(_WHERE, options.text_columns, names, options)
    columns = (_values(table[name]) for name in holders)
    return (dict(zip(holders, row, strict=True)) for row in zip(*columns, strict=True))


def _values(column: Any) -> Iterable[Any]:
    """With None for what is missing, which pandas also spells as NaN and NA."""
    if hasattr(column, "notna"):
        pairs = zip(column, column.notna(), strict=True)
        return (value if is_there else None for value, is_there in pairs)
    # polars would give each list as a Series.
    return column.to_list() if hasattr(column, "to_list") else column


def _texts(rows: Iterable[Mapping[str, Any]], options: ReadOptions) -> Iterator[str | None]:
    paths = options.text_columns
    for number, row in enumerate(rows, 1):
        try:
            yield first_text(row, paths)
        except NotTextError as error:
            raise BpeSparkError(
                f"row {number:,} of {_WHERE} has {type(error.value).__name__} for {either(paths)}, "
                "not text. Name a column of strings, or a path to one, with --text-column."
            ) from None
