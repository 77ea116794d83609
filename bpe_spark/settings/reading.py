"""How a corpus is to be read. The command line imports this, so it imports nothing heavy."""

import codecs
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

from bpe_spark.errors import BpeSparkError
from bpe_spark.settings.option import Option

FORMATS = ("text", "jsonl", "parquet", "arrow", "csv", "tsv")
QUOTINGS = ("double", "backslash", "none")
MAX_DOCUMENT_BYTES = 64 << 20
_FORMATS_OF_OPTION = {
    "text_column": set(FORMATS) - {"text"},
    "documents": {"text"},
    "separator": {"text"},
    "quoting": {"csv", "tsv"},
}


def _unescaped(text: str) -> str:
    escapes = {"n": "\n", "r": "\r", "t": "\t", "f": "\f", "0": "\0", "\\": "\\"}
    return re.sub(r"\\([nrtf0\\])", lambda match: escapes[match[1]], text)


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """How files are read. Some of these apply only to some formats."""

    input_format: Annotated[
        str | None, Option("Of the files.", choices=FORMATS, unset="by each file's extension")
    ] = None
    text_column: Annotated[
        str | Sequence[str],
        Option(
            "The column or field of the text, or a path to it such as messages.content. "
            "Of several, a record's first counts.",
            "NAME",
            repeats=True,
        ),
    ] = "text"
    documents: Annotated[
        str, Option("What a document of plain text is.", choices=("line", "file"))
    ] = "line"
    separator: Annotated[
        str | None, Option(r"What ends a document, such as '\n\n'.", "TEXT", parse=_unescaped)
    ] = None
    quoting: Annotated[
        str | None,
        Option(
            r'How CSV or TSV has a quote inside quotes: as "", as \", or no cell is quoted.',
            choices=QUOTINGS,
            unset="as the file's first rows show",
        ),
    ] = None
    encoding: Annotated[str, Option("Of text, JSON Lines and CSV.", "NAME")] = "utf-8"
    on_error: Annotated[str, Option("What a bad record does.", choices=("stop", "skip"))] = "stop"

    def __post_init__(self) -> None:
        if self.input_format is not None:
            _choose("--input-format", self.input_format, FORMATS)
        _choose("--documents", self.documents, ("line", "file"))
        _choose("--on-error", self.on_error, ("stop", "skip"))
        if self.quoting is not None:
            _choose("--quoting", self.quoting, QUOTINGS)
        is_several = isinstance(self.text_column, list | tuple) and self.text_column
        for column in self.text_column if is_several else [self.text_column]:
            _require_text("--text-column", column)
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
        # One spelling for each value, so that equal options compare equal.
        columns = self.text_columns
        object.__setattr__(self, "text_column", columns if len(columns) > 1 else columns[0])
        object.__setattr__(self, "encoding", codecs.lookup(self.encoding).name.removesuffix("-sig"))

    @property
    def text_columns(self) -> tuple[str, ...]:
        """The places that may hold a record's text, in the order in which they are tried."""
        given = self.text_column
        return (given,) if isinstance(given, str) else tuple(dict.fromkeys(given))


def defaults_unless_heeded(formats: set[str]) -> dict[str, object]:
    """The default of each option that makes no difference to files of these `formats`."""
    unheeded = (name for name, own in _FORMATS_OF_OPTION.items() if own.isdisjoint(formats))
    return {name: getattr(ReadOptions, name) for name in unheeded}


def _choose(option: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise BpeSparkError(f"{option} cannot be {value!r}. Use one of: {', '.join(choices)}.")


def _require_text(option: str, value: object) -> None:
    if not isinstance(value, str) or not value or any("\ud800" <= c <= "\udfff" for c in value):
        raise BpeSparkError(f"{option} cannot be {value!r}. Give it one or more characters.")
