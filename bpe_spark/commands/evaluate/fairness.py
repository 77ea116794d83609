"""Compare languages on translations of one text: what does each pay for saying the same?"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from bpe_spark.errors import BpeSparkError
from bpe_spark.progress import counted
from bpe_spark.storage.records import Json


def require_languages(names: Sequence[str]) -> None:
    if len(names) < 2:
        raise BpeSparkError(
            f"--parallel compares languages, and {names[0]} is the only input. "
            "Give each language's file or folder as an input of its own."
        )


def sentences_of(documents: pa.StringArray) -> pa.StringArray:
    """`documents` without what only tells how a file was saved: line ends, and blank lines."""
    import pyarrow.compute as pc

    trimmed = pc.utf8_rtrim(pc.replace_substring(documents, "\r\n", "\n"), "\n")
    return trimmed.filter(pc.binary_length(pc.utf8_trim_whitespace(trimmed)).cast(pa.bool_()))


def require_aligned(languages: Sequence[Json]) -> None:
    """Refuse the summaries of inputs that cannot all hold the same sentences."""
    first = languages[0]
    for language in languages:
        if language["skipped"]:
            raise BpeSparkError(
                f"{language['name']} has {counted(language['skipped'], 'bad record')}, and "
                "--parallel needs every sentence in every language. Mend the input."
            )
    for language in languages:
        if language["documents"] != first["documents"]:
            raise BpeSparkError(
                "--parallel needs the same sentences in every input, but "
                f"{first['name']} has {counted(first['documents'], 'document')} with text and "
                f"{language['name']} has {language['documents']:,}. Keep only those that all have, "
                "or pass --documents file if whole files are translations of each other."
            )


def add_fairness(languages: Sequence[Json], total: Json) -> None:
    """Give each language's results their `multiple_of_first`, and the total's their `gini`.

    Text that a tokenizer loses costs next to nothing, so no figure is made from such a count.
    """
    for at, overall in enumerate(total["results"]):
        results = [language["results"][at] for language in languages]
        costs = [0 if result["loses_text"] else result["tokens"] for result in results]
        for result, cost in zip(results, costs, strict=True):
            result["multiple_of_first"] = cost / costs[0] if cost and costs[0] else None
        overall["gini"] = gini(costs) if all(costs) else None


def gini(costs: Sequence[int]) -> float:
    """Half the mean difference between two of `costs`, over their mean: `gini([1, 3])` is 0.25."""
    size = len(costs)
    # In rising order, the cost at i is added for the i below it and taken away for those above.
    signs = 2 * np.arange(size) - (size - 1)
    return float(signs @ np.sort(costs) / (size * sum(costs)))
