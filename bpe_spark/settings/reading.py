"""How a corpus is to be read. The command line imports this, so it imports nothing heavy."""

import codecs
from dataclasses import dataclass

from bpe_spark.errors import BpeSparkError

FORMATS = ("text", "jsonl", "parquet", "arrow", "csv", "tsv")
MAX_DOCUMENT_BYTES = 64 << 20


@dataclass(frozen=True)
class ReadOptions:
    """`documents` and `separator` apply to plain text, and `text_column` to the other formats."""

    input_format: str | None = None
    text_column: str = "text"
    documents: str = "line"
    separator: str | None = None
    encoding: str = "utf-8"
    on_error: str = "stop"

    def __post_init__(self) -> None:
        if self.input_format is not None:
            _choose("--input-format", self.input_format, FORMATS)
        _choose("--documents", self.documents, ("line", "file"))
        _choose("--on-error", self.on_error, ("stop", "skip"))
        _require_text("--text-column", self.text_column)
        if self.separator is not None:
            _require_text("--separator", self.separator)
            if self.documents == "file":
                raise BpeSparkError(
                    "--separator and --documents file both say where a document ends. "
                    "Give one of them."
                )
        try:
            "".encode(self.encoding)
        except (LookupError, TypeError, ValueError):
            raise BpeSparkError(
                f"--encoding {self.encoding!r} is not a known text encoding. "
                "Use one of Python's names, such as utf-16, cp1252 or cp932."
            ) from None
        # One spelling for each encoding, so that equal options compare equal.
        object.__setattr__(self, "encoding", codecs.lookup(self.encoding).name.removesuffix("-sig"))


def _choose(option: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise BpeSparkError(f"{option} cannot be {value!r}. Use one of: {', '.join(choices)}.")


def _require_text(option: str, value: str) -> None:
    if not isinstance(value, str) or not value or any("\ud800" <= c <= "\udfff" for c in value):
        raise BpeSparkError(f"{option} cannot be {value!r}. Give it one or more characters.")
