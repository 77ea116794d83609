"""The report's plots, as SVG. They hold no text of the user's: the page has the legend."""

import io
from collections import Counter
from collections.abc import Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib import ticker
from matplotlib.figure import Figure

from bpe_spark.commands.evaluate.tables import loses_text
from bpe_spark.storage.records import Json

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6a3d9a", "#555555")
_MOST_SCRIPTS = 8
_STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "bpe-spark",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#999999",
    "axes.axisbelow": True,
    "grid.color": "#e8e8e8",
    "xtick.color": "#555555",
    "ytick.color": "#555555",
}


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def plots_of(source: Json) -> list[str]:
    """Compression against vocabulary size, token frequencies, and tokens by script."""
    with mpl.rc_context(_STYLE):
        scripts = _script_plot(
            [result["scripts"] for result in source["results"]], "the text's tokens"
        )
        return [_compression_plot(source), _frequency_plot(source), scripts]


def vocabulary_plot(tokenizers: Sequence[Json]) -> str:
    with mpl.rc_context(_STYLE):
        return _script_plot([tokenizer["scripts"] for tokenizer in tokenizers], "the vocabulary")


def _axes(left: float = 0.15) -> Any:
    return Figure(figsize=(3.9, 3)).add_axes((left, 0.15, 0.96 - left, 0.82))


def _svg(axes: Any) -> str:
    text = io.StringIO()
    unset = dict.fromkeys(["Creator", "Date", "Format", "Type"])
    axes.figure.savefig(text, format="svg", metadata=unset, transparent=True)
    return text.getvalue()[text.getvalue().index("<svg") :]


def _label_logarithmic(axis: Any) -> None:
    axis.set_major_formatter(ticker.EngFormatter(sep=""))
    axis.set_minor_locator(ticker.NullLocator())


def _compression_plot(source: Json) -> str:
    """One unknown token can stand for a whole line, so such results do not set the scale."""
    axes = _axes()
    results = {at: result for at, result in enumerate(source["results"]) if result["tokens"]}
    lossy = {at for at, each in results.items() if loses_text(each)}
    ratios = [results[at]["bytes_per_token"] for at in results.keys() - lossy or results]
    top = 1.12 * max(ratios, default=1)
    for at, result in results.items():
        sizes, tokens = np.array(result["tokens_by_vocab_size"], float).T
        axes.plot(
            sizes,
            np.minimum(source["bytes"] / tokens, top),
            color=colour(at),
            marker="^" if result["bytes_per_token"] > top else "o",
            markevery=[-1],
            markerfacecolor="white" if at in lossy else colour(at),
        )
    axes.set(xscale="log", xlabel="vocabulary size", ylabel="bytes per token")
    least, most = axes.get_xlim()
    axes.set(xlim=(min(least, most / 12), most * 1.1), ylim=(0, top * 1.04))
    _label_logarithmic(axes.xaxis)
    if most < 100 * least:  # Powers of ten alone could leave it one tick.
        axes.xaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
    axes.grid()
    return _svg(axes)


def _frequency_plot(source: Json) -> str:
    axes = _axes()
    for at, result in enumerate(source["results"]):
        if result["tokens"]:
            axes.plot(*np.array(result["count_by_rank"]).T, color=colour(at))
    axes.set(xscale="log", yscale="log", xlabel="rank of the token", ylabel="occurrences")
    _label_logarithmic(axes.xaxis)
    _label_logarithmic(axes.yaxis)
    axes.grid()
    return _svg(axes)


def _script_plot(counts: Sequence[dict[str, int]], total_name: str) -> str:
    shares = [{name: n / sum(each.values()) for name, n in each.items()} for each in counts]
    ranking: Any = Counter()
    for each in shares:
        ranking.update(each)
    names = [name for name, _ in ranking.most_common(_MOST_SCRIPTS)]
    rest = [name for name in ranking if name not in names]
    axes, height = _axes(0.34), 0.8 / len(shares)
    for at, each in enumerate(shares):
        widths = [each.get(name, 0) for name in names]
        widths += [sum(each.get(name, 0) for name in rest)] if rest else []
        places = np.arange(len(widths)) - 0.4 + height * (at + 0.5)
        axes.barh(places, widths, height, color=colour(at))
    labels = names + (["others"] if rest else [])
    axes.set_yticks(range(len(labels)), labels)
    axes.tick_params(axis="y", length=0)
    axes.invert_yaxis()
    axes.set_xlabel(f"share of {total_name}")
    axes.xaxis.set_major_locator(ticker.MaxNLocator(4, steps=[1, 2, 5]))
    axes.xaxis.set_major_formatter(ticker.PercentFormatter(1, decimals=0))
    axes.grid(axis="x")
    return _svg(axes)
