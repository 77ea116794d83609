"""What the job gives a model to work with."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from bpe_spark.engine.cluster import Cluster
from bpe_spark.settings.mixture import Mixture
from bpe_spark.stages.languages import Languages
from bpe_spark.stages.sources import Source
from bpe_spark.stages.turns import Parity
from bpe_spark.stages.word_table import WordTable, word_table
from bpe_spark.storage.checkpoints import Checkpoints
from bpe_spark.storage.records import Json
from bpe_spark.text.splitter import SplitSettings


@dataclass
class Run:
    cluster: Cluster
    checkpoints: Checkpoints
    sources: Sequence[Source]
    mixture: Mixture
    languages: Languages | None = None
    figures: Json = field(default_factory=dict)
    """What the model adds to `run.json`."""
    remarks: list[str] = field(default_factory=list)
    """Lines that it adds to the summary."""

    def words(self, split: SplitSettings, name: str = "words") -> WordTable:
        apart = bool(self.languages)
        return word_table(
            self.cluster, self.checkpoints, self.sources, split, self.mixture, name, apart
        )

    def parity(self, split: SplitSettings, size: int) -> Parity | None:
        """What `learn_merges` takes, for merges that start at a vocabulary of `size`."""
        if not self.languages:
            return None
        return self.languages.parity(self.cluster, self.checkpoints, split, size)

    @property
    def segmenter_memory(self) -> int:
        """A task that segments words also counts what comes out, in the rest of its memory."""
        return self.cluster.budget.tables // 3
