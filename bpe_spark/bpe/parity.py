"""Whose turn it is in parity-aware BPE, where each merge is one language's best pair.

Words come in groups. The first groups are the languages' own text. With parallel text, each
language's translation follows as a group of its own, which is measured but chooses no pair.
Plain BPE is the case of one group.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bpe_spark.bpe.pairs import id_type
from bpe_spark.kernels.jit import Array, Pointer, helper
from bpe_spark.kernels.words import Words

WINDOW = 100
"""A language that had over `_MOST_SHARE` times its share of this many turns is passed over."""
_MOST_SHARE = 2

_STANDING = np.dtype(
    [
        ("tokens", np.int64),  # Of the text that measures the language.
        ("unit", np.float64),
        ("ratio", np.float64),
        ("recent_turns", np.int64),
        ("is_finished", np.int64),  # Whether it has no pair left.
    ],
    align=True,
)


class Standings(NamedTuple):
    """How well each language is served. It is worst off if `tokens / unit * ratio` is greatest."""

    tokens: Sequence[int] = (0,)
    units: Sequence[int] = (1,)
    ratios: Sequence[float] = (1.0,)
    turns: Sequence[int] = ()
    """The languages that chose the latest merges, oldest first."""

    def arrays(self, more_turns: int) -> tuple[Array, Array]:
        """A record for each language, and the turns so far, with room after them for more."""
        records = np.zeros(len(self.tokens), _STANDING)
        records["tokens"], records["ratio"] = self.tokens, self.ratios
        records["unit"] = np.maximum(self.units, 1)
        recent = np.array(self.turns[-WINDOW:], np.int64)
        records["recent_turns"] = np.bincount(recent, minlength=len(records))
        nobody = np.full(WINDOW - len(recent), -1)
        return records, np.concatenate([nobody, recent, np.empty(more_turns, np.int64)])


@helper
def worst_off(standings: Pointer, languages: int) -> int:
    """The language whose turn it is, or -1 if all are finished. Ties go to the first."""
    chosen, chosen_waits, chosen_cost = -1, True, -1.0
    for language in range(languages):
        each = standings[language]
        waits = each.recent_turns * languages > _MOST_SHARE * WINDOW
        cost = each.tokens / each.unit * each.ratio
        is_worse = cost > chosen_cost if waits == chosen_waits else chosen_waits
        if is_worse and not each.is_finished:
            chosen, chosen_waits, chosen_cost = language, waits, cost
    return chosen


@helper
def take_turn(standings: Pointer, turns: Pointer, made: int, language: int) -> None:
    """Note that `language` chose the merge after the first `made`."""
    turns[WINDOW + made] = language
    standings[language].recent_turns += 1
    if turns[made] >= 0:
        standings[turns[made]].recent_turns -= 1


def tagged(words: Words, group: int, groups: int) -> Words:
    """With `group` as one more symbol at each word's end, so that one sum serves all groups."""
    if groups == 1:
        return words
    symbols, offsets, counts = words.part(0, words.rows)
    symbols = symbols.astype(np.promote_types(symbols.dtype, id_type(groups)), copy=False)
    longer = offsets + np.arange(len(offsets), dtype=np.uint32)
    return Words(np.insert(symbols, offsets[1:].astype(int), group), longer, counts)


def tags_of(words: Words, groups: int) -> Array:
    return words.symbols[words.offsets[1:] - 1] if groups > 1 else np.zeros(words.rows, np.uint8)


def untagged(words: Words, groups: int) -> list[Words]:
    """The words of each group, as they were before `tagged`."""
    if groups == 1:
        return [words]
    tags = tags_of(words, groups)
    symbols, offsets, counts = words.take(np.argsort(tags, kind="stable"))
    shorter = offsets - np.arange(len(offsets), dtype=np.uint32)
    ordered = Words(np.delete(symbols, offsets[1:] - 1), shorter, counts)
    ends = np.cumsum(np.bincount(tags, minlength=groups)).tolist()
    return [ordered.part(start, end) for start, end in zip([0, *ends], ends, strict=False)]
