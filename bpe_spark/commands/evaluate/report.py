"""Render an evaluation's record as one page. The template escapes everything but our plots."""

import re
from importlib import resources

import jinja2

from bpe_spark.commands.evaluate import plots, tables
from bpe_spark.commands.evaluate.metrics import RARE_BELOW
from bpe_spark.storage.records import Json

_MOST_DETAILED = 12
"""With more sources than this, only their total gets plots and excerpts."""
_UNSEEN = re.compile("[\0-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ufeff]")
_PICTURES = {"\n": "↵", "\t": "⇥", "\r": "␍"}


def render(record: Json) -> str:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"visible": _visible, "number": "{:,}".format}
    template = resources.files(__package__).joinpath("report.html").read_text("utf-8")
    sections = tables.sections(record)
    few = len(record["sources"]) <= _MOST_DETAILED
    detailed = [*sections[-1:], *sections[:-1]] if few else sections[-1:]
    return environment.from_string(template).render(
        record,
        sections=sections,
        detailed=[source for source in detailed if source["bytes"]],
        few=few,
        rare_below=RARE_BELOW,
        plots=plots,
        table=tables,
    )


def _visible(text: str) -> str:
    """Show the characters that a browser would drop, or obey."""
    return _UNSEEN.sub(lambda found: _PICTURES.get(found[0], f"‹{ord(found[0]):02X}›"), text)
