"""Who chooses each merge: all the text together, or under parity the language that is worst off."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from bpe_spark.bpe.loop import Outcome
from bpe_spark.bpe.parity import WINDOW, Standings
from bpe_spark.engine.cluster import Cluster, Task
from bpe_spark.stages.merge_log import NO_LANGUAGE, MergeLog
from bpe_spark.stages.round_jobs import Groups, Start
from bpe_spark.storage.records import Json
from bpe_spark.storage.shards import Shard, by_language

# A round ends when any one band runs out, so even a language that had no turn lately gets this
# part of an even share.
_IDLE_SHARE = 0.25


class Parity(NamedTuple):
    """The languages of a word table, and what tells how well each is served."""

    names: Sequence[str]
    plain_merges: int
    """How many merges of plain BPE come first."""
    parallel: list[Shard]
    """The translations, numbered as further languages. Empty if there are `ratios`."""
    ratios: Sequence[float]


class Turns:
    """Plain BPE: the text of every language is one group."""

    def __init__(self, parity: Parity | None) -> None:
        languages = len(parity.names) if parity else 1
        self.groups = Groups([0] * languages + [None] * languages)

    def last_counts(self, log: MergeLog) -> list[int]:
        """For each group that chooses, the count of its latest merge, or 0."""
        return [int(log.counts[-1]) if len(log) else 0]

    def shares(self, log: MergeLog) -> list[float]:
        """How wide a band each group that chooses should get, the widest being 1."""
        return [1.0]

    def standings(self, masses: Iterable[int], log: MergeLog) -> Standings:
        """`masses` are the tokens in each group's words."""
        return Standings()

    def credited(self, outcome: Outcome) -> tuple[Outcome, Json]:
        """`outcome` as the log takes it, and what the round's record says of who chose."""
        return outcome._replace(languages=np.full(len(outcome.pairs), NO_LANGUAGE)), {}


class ParityTurns(Turns):
    """Each language is a group, and so is each translation."""

    def __init__(self, parity: Parity, cluster: Cluster, shards: list[Shard], start: Start) -> None:
        self._parity, languages = parity, len(parity.names)
        self.groups = Groups(range(2 * languages if parity.parallel else languages), languages)
        job, sizes = partial(_measure, start), np.zeros((self.groups.size, 2), np.int64)
        for found in cluster.map_shards("measuring languages", job, parity.parallel or shards):
            for language, own in found:
                sizes[language] += own
        self._unmerged, self._left_out = sizes[-languages:].T

    def last_counts(self, log: MergeLog) -> list[int]:
        latest = dict(zip(log.languages.tolist(), log.counts.tolist(), strict=True))
        return [latest.get(language, 0) for language in range(self.groups.choosing)]

    def shares(self, log: MergeLog) -> list[float]:
        """Those that chose most in the last round will probably do so in the next."""
        lately = log.languages[-max(log.rounds[-1]["merges"] if log.rounds else 0, WINDOW) :]
        turns = np.bincount(lately[lately != NO_LANGUAGE], minlength=self.groups.choosing)
        weights = turns + _IDLE_SHARE * turns.mean() + 1
        return (weights / weights.max()).tolist()

    def standings(self, masses: Iterable[int], log: MergeLog) -> Standings:
        languages, ratios = self.groups.choosing, self._parity.ratios
        tokens = (list(masses)[-languages:] + self._left_out).tolist()
        turns = log.languages[log.languages != NO_LANGUAGE][-WINDOW:].tolist()
        if ratios:
            return Standings(tokens, self._unmerged.tolist(), ratios, turns)
        return Standings(tokens, [1] * languages, [1.0] * languages, turns)

    def credited(self, outcome: Outcome) -> tuple[Outcome, Json]:
        turns = np.bincount(outcome.languages, minlength=self.groups.choosing).tolist()
        return outcome, {"chosen_by": dict(zip(self._parity.names, turns, strict=True))}


def _measure(start: Start, task: Task, shards: list[Shard]) -> list[tuple[int, tuple[int, int]]]:
    """Each block's language, its tokens before any merge, and those that spelling leaves out."""
    found = []
    for language, own in by_language(shards).items():
        for words in task.read(own):
            tokens = start.unmerged(words) if start.unmerged else words.mass
            left_out = 0 if start.segments else tokens - start.spell(words).mass
            found.append((language, (tokens, left_out)))
    return found
