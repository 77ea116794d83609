"""The requests of `encode` and `decode`."""

from dataclasses import dataclass
from typing import Annotated, Any

from bpe_spark.settings.encoding import EncodeOptions
from bpe_spark.settings.option import Option
from bpe_spark.settings.requests import CorpusRequest


@dataclass(frozen=True, kw_only=True)
class EncodeRequest(CorpusRequest, EncodeOptions):
    """Encode files, folders or globs into shards of ids. The same command resumes it."""

    tokenizer: Annotated[
        Any, Option("A tokenizer.json, its folder, or a Hugging Face name.", "PATH|NAME")
    ]
