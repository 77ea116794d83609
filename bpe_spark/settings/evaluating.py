"""The request of `evaluate`."""

from dataclasses import dataclass
from typing import Annotated, Any

from bpe_spark.errors import BpeSparkError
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
    parallel: Annotated[
        bool, Option("The inputs are translations of one text: compare what each language pays.")
    ] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.parallel and self.sample < 1:
            raise BpeSparkError(
                "--sample chooses documents by their text, so with --parallel each language would "
                "get other sentences. Leave it out, or cut every input to the same lines."
            )
