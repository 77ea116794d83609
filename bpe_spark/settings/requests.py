"""What each command can be asked. A request inherits the groups of options that it takes.

Its fields are the keywords of the Python call and the flags of the command, and its docstring is
the command's help.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from os import PathLike
from typing import Annotated, Any, Self, TypeVar

from bpe_spark.errors import BpeSparkError
from bpe_spark.settings.checks import require, require_whole
from bpe_spark.settings.mixture import Mixture
from bpe_spark.settings.option import Option
from bpe_spark.settings.parity import ParityOptions
from bpe_spark.settings.reading import ReadOptions
from bpe_spark.settings.resources import Resources
from bpe_spark.settings.text import TextOptions
from bpe_spark.settings.training import MAX_VOCAB_SIZE, Origin, TrainOptions, sizes_in

_Group = TypeVar("_Group")


@dataclass(frozen=True, kw_only=True)
class Request:
    given: dict[str, Any] = field(default_factory=dict, init=False, repr=False)
    """The keywords that the caller gave, as against those left at their defaults."""

    @classmethod
    def of(cls, **keywords: Any) -> Self:
        request = cls(**keywords)
        request.given.update(keywords)
        return request

    def __post_init__(self) -> None:
        """Each group checks its own options as it is built."""
        for group in type(self).__mro__:
            if not issubclass(group, Request) and hasattr(group, "__post_init__"):
                self.group(group)

    def group(self, kind: type[_Group]) -> _Group:
        """The options of one group alone."""
        names = [each.name for each in fields(kind)]  # type: ignore[arg-type]
        return kind(**{name: getattr(self, name) for name in names})


@dataclass(frozen=True, kw_only=True)
class CorpusRequest(Request, Resources, ReadOptions):
    """Of a command that reads a corpus and writes a folder."""

    inputs: Any = field(default=None, kw_only=False)
    output: Annotated[
        str | PathLike[str] | None,
        Option("Where to write: a folder or a URI.", "DIR", flags="--output -o"),
    ] = None
    overwrite: Annotated[bool, Option("Replace the result that is there.")] = False
    spark: Any = None

    def __post_init__(self) -> None:
        require(self.output != "", "output", self.output, "the name of a folder")
        # Told by its methods, since pyspark is slow to import.
        is_spark = hasattr(self.spark, "createDataFrame") or hasattr(self.spark, "parallelize")
        if self.spark is not None and not is_spark:
            raise BpeSparkError(
                f"`spark` must be a SparkSession, not {self.spark!r}. To start one, give --master."
            )
        super().__post_init__()

    @cached_property
    def read(self) -> ReadOptions:
        return self.group(ReadOptions)

    @cached_property
    def resources(self) -> Resources:
        return self.group(Resources)


@dataclass(frozen=True, kw_only=True)
class WordsRequest(CorpusRequest, Mixture):
    """Of a command that works from the word table."""

    counts: Annotated[
        Any, Option("Word counts, beside or in place of the inputs.", "PATH", repeats=True)
    ] = None

    @cached_property
    def mixture(self) -> Mixture:
        return self.group(Mixture)

    @cached_property
    def text(self) -> TextOptions:
        return self.group(TextOptions) if isinstance(self, TextOptions) else TextOptions()


@dataclass(frozen=True, kw_only=True)
class TokenizerRequest(WordsRequest):
    """Of a command that makes a tokenizer."""

    keep_checkpoints: Annotated[
        bool, Option("Keep the word table, which holds the corpus's text, for a larger size later.")
    ] = False


@dataclass(frozen=True, kw_only=True)
class TrainRequest(TokenizerRequest, ParityOptions, TextOptions, TrainOptions):
    """Train a tokenizer on files, folders or globs. The same command resumes it."""

    @cached_property
    def train(self) -> TrainOptions:
        return self.group(TrainOptions)


@dataclass(frozen=True, kw_only=True)
class PruneRequest(TokenizerRequest):
    """Shrink a tokenizer to the tokens that a corpus needs most. The same command resumes it."""

    tokenizer: Annotated[
        str | PathLike[str],
        Option(
            "The tokenizer to shrink: a path or a Hugging Face name.",
            "TOKENIZER",
            flags="--tokenizer -t",
        ),
    ]
    vocab_size: Annotated[
        int | Sequence[int],
        Option("Tokens to keep. Several sizes give a tokenizer each.", "N[,N...]", parse=sizes_in),
    ]

    def __post_init__(self) -> None:
        is_name = self.tokenizer and isinstance(self.tokenizer, str | PathLike)
        require(is_name, "tokenizer", self.tokenizer, "a path or a Hugging Face name")
        require(self.train.sizes, "vocab_size", self.vocab_size, "one or more sizes")
        super().__post_init__()

    @cached_property
    def train(self) -> TrainOptions:
        return TrainOptions(like=self.tokenizer, vocab_size=self.vocab_size)


@dataclass(frozen=True, kw_only=True)
class CountRequest(WordsRequest, Origin, TextOptions):
    """Count words once, for `train --counts` to make many tokenizers from."""

    def __post_init__(self) -> None:
        require(self.output is not None, "output", self.output, "the name of a folder")
        super().__post_init__()

    @cached_property
    def train(self) -> TrainOptions:
        """Any tokenizer may be trained from the counts, so none is too small."""
        return TrainOptions(vocab_size=MAX_VOCAB_SIZE, **vars(self.group(Origin)))


@dataclass(frozen=True, kw_only=True)
class EstimateRequest(TrainRequest):
    """Tell from a sample what `train` would need, given the same inputs and options."""

    cores: Annotated[
        int | None, Option("Of each machine or executor.", unset="as many as are here")
    ] = None
    executors: Annotated[int, Option("For the spark-submit line.")] = 1

    def __post_init__(self) -> None:
        require_whole("cores", self.cores, 1)
        require_whole("executors", self.executors, 1)
        super().__post_init__()
