"""What the models that are built on characters share: counting those, for an alphabet."""

import math
from collections.abc import Callable, Iterator
from fractions import Fraction
from functools import partial

import numpy as np

from bpe_spark.engine.cluster import Task
from bpe_spark.kernels.jit import Array
from bpe_spark.kernels.words import Words
from bpe_spark.models.run import Run
from bpe_spark.stages.word_table import WordTable
from bpe_spark.storage.shards import Shard
from bpe_spark.text.characters import count_characters
from bpe_spark.text.splitter import SplitSettings
from bpe_spark.text.unicode import CODE_POINTS

ALPHABET_TOO_LARGE = "Raise it, or lower --character-coverage"


def covered(counts: dict[str, int], coverage: float, split: SplitSettings) -> dict[str, int]:
    """The fewest characters that make up `coverage` of all. Ties go to the lower code point.

    Normalising can give a character that is a special token, and it must not get a second id.
    """
    missing, kept = math.ceil(Fraction(str(coverage)) * sum(counts.values())), {}
    specials = set(split.special_tokens)
    for character in sorted(counts, key=lambda each: (-counts[each], each)):
        if missing > 0 and character not in specials:
            kept[character] = counts[character]
        missing -= counts[character]
    return kept


def character_counts(
    run: Run, table: WordTable, only: Callable[[Words], Words] | None = None
) -> dict[str, list[int]]:
    """How often each character starts a word, and how often it continues one.

    `only` drops the words that do not count. It is sent to tasks.
    """
    task = run.cluster.local_task()
    if not (stage := run.checkpoints.get("characters")):
        totals = _no_totals()
        job = partial(_count, only)
        for found in run.cluster.map_shards("counting characters", job, table.shards):
            totals.ravel()[found.symbols] += found.counts
        run.checkpoints.commit("characters", task.write([Words.of_totals(totals)]), {})
        return character_counts(run, table, only)
    counts: dict[str, list[int]] = {}
    for found in task.read(stage.shards):
        for cell, count in zip(found.symbols.tolist(), found.counts.tolist(), strict=True):
            counts.setdefault(chr(cell // 2), [0, 0])[cell % 2] = count
    return counts


def _no_totals() -> Array:
    return np.zeros((CODE_POINTS, 2), np.int64)


def _count(only: Callable[[Words], Words] | None, task: Task, shards: list[Shard]) -> Words:
    totals = _no_totals()
    pieces: Iterator[Words] = task.read(shards)
    for words in map(only, pieces) if only else pieces:
        count_characters(*words, totals)
    return Words.of_totals(totals)
