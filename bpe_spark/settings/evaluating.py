"""The request of `evaluate`."""

from dataclasses import dataclass
from typing import Annotated, Any

from bpe_spark.settings.mixture import Sampling
from bpe_spark.settings.option import Option
from bpe_spark.settings.requests import CorpusRequest


@dataclass(frozen=True, kw_only=True)
class EvaluateRequest(CorpusRequest, Sampling):
    """Compare tokenizers on held-out text, with a table and a report for each INPUT.

    Without --output, the report goes to a new ./evaluation folder.
    """

    tokenizers: Annotated[
        Any,
        Option(
            "A tokenizer to measure: a path or a Hugging Face name.",
            "TOKENIZER",
            flags="--tokenizer -t",
            repeats=True,
        ),
    ]
