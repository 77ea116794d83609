"""The `prune` command. It runs as `train` does, with a model that only takes tokens away."""

from bpe_spark.commands.calls import python_call
from bpe_spark.commands.train.command import make_tokenizers, typed_by_sizes
from bpe_spark.models.pruning import Pruning
from bpe_spark.settings.requests import PruneRequest
from bpe_spark.tokenizer.tokenizer import Tokenizer


def run(request: PruneRequest) -> Tokenizer | dict[int, Tokenizer]:
    """Keep the tokens of `tokenizer` that the corpus needs most, and return the result.

    `inputs`, `output` and a list of sizes are as in `train`.
    """
    return make_tokenizers(request, Pruning)


prune = typed_by_sizes(python_call("prune", PruneRequest, run))
