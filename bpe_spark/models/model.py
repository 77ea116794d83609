"""What a model gives the training job, and what the job gives it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib import import_module
from typing import Protocol

from bpe_spark.engine.cluster import Cluster
from bpe_spark.settings.mixture import Mixture
from bpe_spark.settings.text import TextOptions
from bpe_spark.settings.training import TrainOptions, refuse_other_models_options
from bpe_spark.stages.sources import Source
from bpe_spark.stages.word_table import WordTable, word_table
from bpe_spark.storage.checkpoints import Checkpoints
from bpe_spark.storage.files import Storage
from bpe_spark.storage.records import Json
from bpe_spark.text.splitter import SplitSettings
from bpe_spark.tokenizer.tokenizer import Tokenizer


@dataclass
class Run:
    cluster: Cluster
    checkpoints: Checkpoints
    sources: Sequence[Source]
    mixture: Mixture
    figures: Json = field(default_factory=dict)
    """What the model adds to `run.json`."""
    remarks: list[str] = field(default_factory=list)
    """Lines that it adds to the summary."""

    def words(self, split: SplitSettings, name: str = "words") -> WordTable:
        return word_table(self.cluster, self.checkpoints, self.sources, split, self.mixture, name)


class Model(Protocol):
    """Building one checks every option that can be checked without the corpus."""

    split: SplitSettings
    identity: Json
    """Whatever, beyond the options and the corpus, the result depends on."""
    file_names: list[str]
    """The files that its tokenizers may have, and those that would contradict them."""

    def __init__(self, text: TextOptions, options: TrainOptions, storage: Storage) -> None: ...

    def train(self, run: Run) -> list[Tokenizer]:
        """A tokenizer for each of `options.sizes`. One may be smaller if the corpus runs out."""


def model_for(text: TextOptions, options: TrainOptions, storage: Storage) -> Model:
    """Only the chosen model's module, and so only its kernels, are loaded."""
    refuse_other_models_options(text, options)
    name = text.model.replace("-", "_")
    model: type[Model] = import_module(f"{__package__}.{name}").MODEL
    return model(text, options, storage)


def split_settings(text: TextOptions, pattern: str) -> SplitSettings:
    mask = [text.roles["mask"]] if "mask" in text.roles else []
    return SplitSettings(
        (pattern,),
        text.specials,
        tuple(mask),
        text.normalize,
        text.lowercase,
        text.add_prefix_space,
    )
