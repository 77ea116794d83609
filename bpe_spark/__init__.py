"""Train tokenizers and encode corpora on Spark.

Each function takes the options of the command of its name, as keywords: `--min-frequency 5` is
`min_frequency=5`. Libraries are imported at the first use, so that `--help` is quick.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from bpe_spark.errors import BpeSparkError
from bpe_spark.version import __version__

if TYPE_CHECKING:
    from bpe_spark.commands.check.command import check
    from bpe_spark.commands.count.command import count
    from bpe_spark.commands.decode.shards import Shards
    from bpe_spark.commands.encode.command import encode
    from bpe_spark.commands.estimate.command import estimate
    from bpe_spark.commands.evaluate.command import evaluate
    from bpe_spark.commands.evaluate.result import Evaluation
    from bpe_spark.commands.gguf.command import gguf
    from bpe_spark.commands.prune.command import prune
    from bpe_spark.commands.train.command import train
    from bpe_spark.tokenizer.tokenizer import Tokenizer

__all__ = [
    "BpeSparkError",
    "Evaluation",
    "Shards",
    "Tokenizer",
    "__version__",
    "check",
    "count",
    "encode",
    "estimate",
    "evaluate",
    "gguf",
    "prune",
    "train",
]


_CLASS_MODULES = {
    "Evaluation": "commands.evaluate.result",
    "Tokenizer": "tokenizer.tokenizer",
    "Shards": "commands.decode.shards",
}


def __dir__() -> list[str]:
    return __all__


def _imported(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = _CLASS_MODULES.get(name, f"commands.{name}.command")
    return getattr(import_module(f"{__name__}.{module}"), name)


if not TYPE_CHECKING:  # A type checker would then accept any name.
    __getattr__ = _imported
