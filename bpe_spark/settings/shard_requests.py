"""The requests of `encode` and `decode`."""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any

from bpe_spark.errors import BpeSparkError
from bpe_spark.settings.checks import require_choice
from bpe_spark.settings.encoding import EncodeOptions
from bpe_spark.settings.option import Option
from bpe_spark.settings.requests import CorpusRequest, Request

DEVICES = ("cpu", "cuda")


@dataclass(frozen=True, kw_only=True)
class EncodeRequest(CorpusRequest, EncodeOptions):
    """Encode files, folders or globs into shards of ids. The same command resumes it."""

    tokenizer: Annotated[
        Any,
        Option(
            "A tokenizer.json, its folder, or a Hugging Face name.",
            "PATH|NAME",
            flags="--tokenizer -t",
        ),
    ]
    append: Annotated[bool, Option("Add the input files that the finished shards lack.")] = False
    device: Annotated[
        str,
        Option("Encode on CPU cores or on NVIDIA GPUs. The shards are the same.", choices=DEVICES),
    ] = "cpu"

    def __post_init__(self) -> None:
        require_choice("device", self.device, DEVICES)
        if self.append and self.overwrite:
            raise BpeSparkError(
                "--append keeps the shards and --overwrite replaces them. Give one."
            )
        super().__post_init__()

    @cached_property
    def wanted(self) -> EncodeOptions:
        """Unless the user says otherwise, a document's text stays text."""
        split = self.split_special_tokens is not False
        return replace(self.group(EncodeOptions), split_special_tokens=split)


def _document_range(text: str) -> slice:
    if not (ends := re.fullmatch(r"(\d+)|(-?\d+)?:(-?\d+)?", text)):
        raise ValueError(f"{text!r} is not a document's number, or a range such as 0:10 or -5:.")
    if ends[1]:
        return slice(int(text), int(text) + 1)
    return slice(*(end and int(end) for end in ends.groups()[1:]))


@dataclass(frozen=True, kw_only=True)
class DecodeRequest(Request):
    """Print the documents in a folder of shards, or in its train/ or validation/."""

    shards: str
    documents: Annotated[
        slice | None,
        Option(
            "Which ones, counted from 0, as in a Python slice.",
            "START:STOP",
            parse=_document_range,
            unset="all",
        ),
    ] = None
    tokenizer: Annotated[
        str | None, Option("For shards that keep none.", "PATH|NAME", flags="--tokenizer -t")
    ] = None
    jsonl: Annotated[bool, Option("Print JSON Lines, with each document's number and ids.")] = False
