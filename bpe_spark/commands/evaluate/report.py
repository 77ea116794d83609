"""Render an evaluation's record as one page. The template escapes everything but our plots."""

import re
from importlib import resources

import jinja2

from bpe_spark.commands.evaluate import plots, tables
from bpe_spark.commands.evaluate.metrics import MOST_LOST, RARE_BELOW
from bpe_spark.storage.records import Json

_MOST_PLOTTED_SOURCES = 12
"""With more sources than this, only their total gets plots."""
_MOST_UNFOLDED_ROWS = 12
_MOST_LISTED_TOKENS = 30
_MOST_SHOWN_CHARACTERS = 36
_UNSEEN = re.compile("[\0-\x1f\x7f-\xa0\xad\u200b-\u200f\u2028-\u202f\u2060-\u2069\ufeff]")
_PICTURES = {"\n": "↵", "\t": "⇥", "\r": "␍"}


def render(record: Json) -> str:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"visible": _visible, "number": "{:,}".format, "token": _shown_token}
    template = resources.files(__package__).joinpath("report.html").read_text("utf-8")
    parallel, sources = record.get("parallel", False), tables.sources_and_total(record)
    compared = "multiple_of_first" if parallel else "bytes_per_token"
    return environment.from_string(template).render(
        record,
        parallel=parallel,
        compared=compared,
        longest_bar=_longest_bar(record["sources"], compared),
        sources_and_total=sources,
        folds_figures=len(sources) * len(record["tokenizers"]) > _MOST_UNFOLDED_ROWS,
        plots_each=1 < len(record["sources"]) <= _MOST_PLOTTED_SOURCES,
        rare_below=RARE_BELOW,
        most_lost=f"{MOST_LOST:.0%}",
        some_tokens=_some_tokens,
        plots=plots,
        table=tables,
    )


def _longest_bar(sources: list[Json], figure: str) -> float:
    """Lost text gives figures of any size, so those have no bar."""
    results = (result for source in sources for result in source["results"])
    return max((r[figure] for r in results if r[figure] and not tables.loses_text(r)), default=1)


def _some_tokens(tokens: Json, kind: str) -> list[tuple[int, str]]:
    """The first of the longest tokens. Of another list, ids and texts from all along it."""
    listed = list(zip(tokens["ids"], tokens["texts"], strict=True))
    if kind == "longest" or len(listed) <= _MOST_LISTED_TOKENS:
        return listed[:_MOST_LISTED_TOKENS]
    return [listed[at * len(listed) // _MOST_LISTED_TOKENS] for at in range(_MOST_LISTED_TOKENS)]


def _shown_token(text: str) -> str:
    shown = _visible(text[:_MOST_SHOWN_CHARACTERS]).replace(" ", "␣")
    more = len(text) - _MOST_SHOWN_CHARACTERS
    return f"{shown}… +{more:,}" if more > 0 else shown


def _visible(text: str) -> str:
    """Show the characters that a browser would drop, or obey."""
    return _UNSEEN.sub(lambda found: _PICTURES.get(found[0], f"‹{ord(found[0]):02X}›"), text)
