"""The merges that a run has made so far, and their checkpoint."""

import numpy as np
import pyarrow as pa

from bpe_spark.bpe.loop import Outcome
from bpe_spark.kernels.jit import Array
from bpe_spark.kernels.words import from_column, to_column
from bpe_spark.storage.checkpoints import Checkpoints
from bpe_spark.storage.records import Json
from bpe_spark.storage.shard_writers import write_table
from bpe_spark.storage.shards import read_table

_COLUMNS = ["left", "right", "count", "language"]
NO_LANGUAGE = -1
"""What chose a merge of plain BPE. If all are such, the column is not stored."""


class MergeLog:
    def __init__(self, checkpoints: Checkpoints, name: str) -> None:
        self._checkpoints, self._name = checkpoints, name
        self._rows = np.empty((0, len(_COLUMNS)), np.int64)
        self.rounds: list[Json] = []
        self.exhausted = False
        """Whether no pair is left to merge."""
        if stage := checkpoints.get(name):
            stored = read_table(checkpoints.workspace.storage, stage.shards[0])
            self._rows = np.full((len(stored), len(_COLUMNS)), NO_LANGUAGE)
            for at, column in enumerate(stored.columns):
                self._rows[:, at] = from_column(column.combine_chunks())
            self.rounds, self.exhausted = stage.facts["rounds"], stage.facts["exhausted"]

    def __len__(self) -> int:
        return len(self._rows)

    @property
    def pairs(self) -> Array:
        return self._rows[:, :2]

    @property
    def counts(self) -> Array:
        return self._rows[:, 2]

    @property
    def languages(self) -> Array:
        return self._rows[:, 3]

    def commit(self, outcome: Outcome, figures: Json) -> None:
        """Add a round."""
        rows = np.column_stack([outcome.pairs, outcome.counts, outcome.languages])
        self._rows, self.exhausted = np.vstack([self._rows, rows]), outcome.exhausted
        last_count = int(outcome.counts[-1]) if len(rows) else None
        self.rounds.append({"merges": len(rows), "last_count": last_count, **figures})
        names = _COLUMNS if (self.languages != NO_LANGUAGE).any() else _COLUMNS[:-1]
        columns = [to_column(self._rows[:, at].copy()) for at in range(len(names))]
        table = pa.Table.from_arrays(columns, names)
        stored = write_table(self._checkpoints.workspace, "merges", table)
        facts = {"rounds": self.rounds, "exhausted": self.exhausted}
        self._checkpoints.commit(self._name, [stored], facts)
