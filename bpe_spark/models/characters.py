"""What the models that are built on characters share: counting those, for an alphabet."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from functools import partial

import numpy as np

from bpe_spark.engine.cluster import Task
from bpe_spark.kernels.jit import Array
from bpe_spark.kernels.words import Words
from bpe_spark.models.run import Run
from bpe_spark.stages.word_table import WordTable
from bpe_spark.storage.shards import Shard, by_language
from bpe_spark.text.characters import count_characters
from bpe_spark.text.splitter import SplitSettings
from bpe_spark.text.unicode import CODE_POINTS

ALPHABET_TOO_LARGE = "Raise it, or lower --character-coverage"


class CharacterCounts:
    """How often the words of `table` have each character.

    `only` drops the words that do not count. It is sent to tasks.
    """

    def __init__(
        self, run: Run, table: WordTable, only: Callable[[Words], Words] | None = None
    ) -> None:
        self.totals: Counter[str] = Counter()
        self.continuing: set[str] = set()
        """The characters that were seen after the first of a word."""
        self._of_languages: list[Counter[str]] = []
        for shards in by_language(_counted(run, table, only)).values():
            own: Counter[str] = Counter()
            for found in run.cluster.local_task().read(shards):
                for cell, count in zip(found.symbols.tolist(), found.counts.tolist(), strict=True):
                    point, continues = divmod(cell, 2)
                    own[chr(point)] += count
                    if continues:
                        self.continuing.add(chr(point))
            self._of_languages.append(own)
            self.totals += own

    def covered(self, coverage: float, split: SplitSettings) -> dict[str, int]:
        """The fewest that make up `coverage` of the text, commonest first, with their totals.

        Under parity that holds for each language, or a small one could lose its whole script. Ties
        go to the lower code point.
        """
        shares: dict[str, Fraction] = {}
        for counts in self._of_languages:
            total = counts.total()
            missing = math.ceil(Fraction(str(coverage)) * total)
            for character in _commonest_first(counts):
                if missing <= 0:
                    break
                share = Fraction(counts[character], total)
                shares[character] = max(share, shares.get(character, share))
                missing -= counts[character]
        # Normalising can give a character that is a special token, and it must not get a second id.
        specials = set(split.special_tokens)
        return {
            each: self.totals[each] for each in _commonest_first(shares) if each not in specials
        }


def _commonest_first(counts: Mapping[str, int | Fraction]) -> list[str]:
    return sorted(counts, key=lambda character: (-counts[character], character))


def _counted(run: Run, table: WordTable, only: Callable[[Words], Words] | None) -> Sequence[Shard]:
    """The stored totals of each language. A character has one for starting a word, and one more."""
    if stage := run.checkpoints.get("characters"):
        return stage.shards
    results = run.cluster.map_shards("counting characters", partial(_count, only), table.shards)
    shards = []
    for language in sorted(by_language(table.shards)):
        totals = _no_totals()
        for found in (result[language] for result in results if language in result):
            totals.ravel()[found.symbols] += found.counts
        written = run.cluster.local_task().write([Words.of_totals(totals)])
        shards += [shard._replace(language=language) for shard in written]
    run.checkpoints.commit("characters", shards, {})
    return shards


def _no_totals() -> Array:
    return np.zeros((CODE_POINTS, 2), np.int64)


def _count(
    only: Callable[[Words], Words] | None, task: Task, shards: list[Shard]
) -> dict[int, Words]:
    found = {}
    for language, own in by_language(shards).items():
        totals = _no_totals()
        for words in task.read(own):
            count_characters(*(only(words) if only else words), totals)
        found[language] = Words.of_totals(totals)
    return found
