"""The figures of an evaluation as rows of text, for the terminal and for the page."""

import io
from collections.abc import Sequence

from bpe_spark.commands.evaluate.metrics import MOST_LOST
from bpe_spark.errors import printable
from bpe_spark.storage.records import Json

SOURCE_HEADINGS = (
    "tokens",
    "bytes/token",
    "tokens/word",
    "unknown",
    "failed trips",
    "beyond spaces",
)
VOCABULARY_HEADINGS = ("size", "unused", "rare", "unreachable", "part of a character")
_OVERLAP_HEADINGS = ("shared", "of first", "of second")
_LOST = "A dash: the tokenizer loses text in that language or the first, which lowers its count."


def as_text(record: Json) -> str:
    """The figures of each source, then of each vocabulary, and last how the languages compare."""
    by_source = [
        [source["name"] if not at else "", result["tokenizer"], *source_cells(source, result)]
        for source in sources_and_total(record)
        for at, result in enumerate(source["results"])
    ]
    by_tokenizer = [
        [tokenizer["name"], *vocabulary_cells(tokenizer, result)]
        for tokenizer, result in zip(record["tokenizers"], record["total"]["results"], strict=True)
    ]
    tables = [
        _table(("source", "tokenizer"), SOURCE_HEADINGS, by_source),
        _table(("vocabulary of",), VOCABULARY_HEADINGS, by_tokenizer),
    ]
    if rows := [[*each["tokenizers"], *overlap_cells(each)] for each in record["overlaps"]]:
        tables.append(_table(("overlap of", "with"), _OVERLAP_HEADINGS, rows))
    if record.get("parallel"):
        tables.append(_fairness_table(record))
    return "\n\n".join(tables)


def _fairness_table(record: Json) -> str:
    rows = [
        [source["name"], *(multiple(each["multiple_of_first"]) for each in source["results"])]
        for source in record["sources"]
    ]
    ginis = [result["gini"] for result in record["total"]["results"]]
    rows.append(["Gini coefficient", *map(decimal, ginis)])
    names = [tokenizer["name"] for tokenizer in record["tokenizers"]]
    table = _table(("tokens, as a multiple of the first's",), names, rows)
    return f"{table}\n{_LOST}" if None in ginis else table


def sources_and_total(record: Json) -> list[Json]:
    """The sources, and then their total if there are several."""
    return record["sources"] + ([record["total"]] if len(record["sources"]) > 1 else [])


def source_cells(source: Json, result: Json) -> list[str]:
    """The figures under `SOURCE_HEADINGS`."""
    return [
        f"{result['tokens']:,}",
        decimal(result["bytes_per_token"]),
        decimal(result["tokens_per_word"]),
        percent(result["unknown_tokens"], result["tokens"]),
        percent(result["round_trip_failures"], source["documents"]),
        percent(result["failures_beyond_white_space"], source["documents"]),
    ]


def vocabulary_cells(tokenizer: Json, total: Json) -> list[str]:
    """The figures under `VOCABULARY_HEADINGS`. `total` is its result on all sources together."""
    junk = tokenizer.get("junk", {})  # 0.1.0 made no such lists.
    lists = junk.get("unreachable"), junk.get("part_of_a_character")
    return [
        f"{tokenizer['vocab_size']:,}",
        percent(total["unused_tokens"], tokenizer["ordinary_tokens"]),
        percent(total["rare_tokens"], tokenizer["ordinary_tokens"]),
        *(f"{len(tokens['ids']):,}" if tokens else "-" for tokens in lists),
    ]


def loses_text(result: Json) -> bool:
    """0.1.0 did not store this, and it is then told from the unknown tokens alone."""
    return bool(result.get("loses_text", result["unknown_tokens"] > MOST_LOST * result["tokens"]))


def decimal(ratio: float | None) -> str:
    return "-" if ratio is None else f"{ratio:.3f}"


def multiple(ratio: float | None) -> str:
    return "-" if ratio is None else f"{ratio:.2f}×"


def overlap_cells(overlap: Json) -> list[str]:
    shares = [percent(share or 0, 1) for share in overlap["shares"]]
    return [f"{overlap['shared']:,}", *shares]


def percent(part: float, whole: float) -> str:
    """Only none is shown as 0, and only all as 100%."""
    if part in (0, whole):
        return "100%" if part else "0"
    share = part / whole
    return "<0.1%" if share < 0.001 else ">99.9%" if share > 0.999 else f"{share:.1%}"


def _table(labels: Sequence[str], headings: Sequence[str], rows: list[list[str]]) -> str:
    """Names under `labels`, then figures under `headings`. No control character is passed on."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table, text = Table(box=None, pad_edge=False), io.StringIO()
    for at, heading in enumerate([*labels, *headings]):
        table.add_column(Text(printable(heading)), justify="left" if at < len(labels) else "right")
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    Console(file=text, width=10_000, color_system=None, force_jupyter=False).print(table)
    return text.getvalue().rstrip("\n")
