"""The figures of an evaluation as rows of text, for the terminal and for the page."""

import io

from bpe_spark.storage.records import Json

HEADINGS = (
    "tokens",
    "bytes/token",
    "tokens/word",
    "unused",
    "rare",
    "unknown",
    "failed trips",
    "beyond spaces",
)


def as_text(record: Json) -> str:
    rows = [
        [
            source["name"] if not at else "",
            result["tokenizer"],
            *cells(source, tokenizer, result),
        ]
        for source in sections(record)
        for at, (tokenizer, result) in enumerate(
            zip(record["tokenizers"], source["results"], strict=True)
        )
    ]
    tables = [_table(("source", "tokenizer", *HEADINGS), rows)]
    if rows := [overlap_cells(overlap) for overlap in record["overlaps"]]:
        tables.append(_table(("overlap of", "with", "shared", "of first", "of second"), rows))
    return "\n\n".join(tables)


def sections(record: Json) -> list[Json]:
    """The sources, and then their total if there are several."""
    return record["sources"] + ([record["total"]] if len(record["sources"]) > 1 else [])


def cells(source: Json, tokenizer: Json, result: Json) -> list[str]:
    """The figures under `HEADINGS`."""
    ratios = result["bytes_per_token"], result["tokens_per_word"]
    return [
        f"{result['tokens']:,}",
        *("-" if ratio is None else f"{ratio:.3f}" for ratio in ratios),
        percent(result["unused_tokens"], tokenizer["ordinary_tokens"]),
        percent(result["rare_tokens"], tokenizer["ordinary_tokens"]),
        percent(result["unknown_tokens"], result["tokens"]),
        percent(result["round_trip_failures"], source["documents"]),
        percent(result["failures_beyond_white_space"], source["documents"]),
    ]


def overlap_cells(overlap: Json) -> list[str]:
    shares = [percent(share or 0, 1) for share in overlap["shares"]]
    return [*overlap["tokenizers"], f"{overlap['shared']:,}", *shares]


def percent(part: float, whole: float) -> str:
    """Only none is shown as 0, and only all as 100%."""
    if part in (0, whole):
        return "100%" if part else "0"
    share = part / whole
    return "<0.1%" if share < 0.001 else ">99.9%" if share > 0.999 else f"{share:.1%}"


def _table(headings: tuple[str, ...], rows: list[list[str]]) -> str:
    """The first two columns are names, in which no control character reaches the terminal."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table, text = Table(box=None, pad_edge=False), io.StringIO()
    for at, heading in enumerate(headings):
        table.add_column(heading, justify="left" if at < 2 else "right")
    for row in rows:
        table.add_row(*(Text(cell if cell.isprintable() else repr(cell)) for cell in row))
    Console(file=text, width=10_000, color_system=None, force_jupyter=False).print(table)
    return text.getvalue().rstrip("\n")
