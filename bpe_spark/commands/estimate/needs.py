"""What training needs for a table of words. The ratios here are those of measured runs."""

import math
from bisect import bisect_left
from typing import NamedTuple

from bpe_spark.bpe.pairs import id_type
from bpe_spark.commands.estimate.growth import Growth

_ROW_BYTES = 12  # An offset and a count.
_TABLE_BYTES_PER_WORD = 62  # In a task's hash table when it is full, with its share of the arena.
_LEFT_AFTER_ROUNDS = 0.6, 0.35  # The share of the symbols, in the two largest generations.
_PAIR_BYTES_PER_SYMBOL = 0.25


class Needs(NamedTuple):
    """Sizes are in bytes."""

    words: float
    symbols: float
    rounds: int
    table: float
    """The word table, as tasks store it: a word is there once for each table that counted it."""
    rewritten: float
    """Two generations of shards with the merges applied."""
    shuffle: float

    @classmethod
    def of(
        cls, growth: Growth, text: float, tasks: int, tables: int, room: int, vocab_size: int
    ) -> "Needs":
        """A task has `tables` bytes to count in, and the driver has `room` for so many symbols."""
        words, symbols = growth.at(text)
        fills = max(tasks, _fills(growth, text, tables))
        rows, stored = (fills * each for each in growth.at(text / fills))
        table = stored + _ROW_BYTES * rows
        summing = table if rows * _TABLE_BYTES_PER_WORD > tables else 0
        if symbols <= room:
            return cls(words, symbols, 1, table, 0, summing)
        shuffle = _PAIR_BYTES_PER_SYMBOL * stored
        if rows > 2 * words:  # The table is then summed before the first round.
            rows, stored, shuffle = words, symbols, shuffle + summing
        width = max(id_type(vocab_size).itemsize, 2)
        # Ids outgrow two bytes only in late rounds, when few symbols are left.
        rewritten = sum(
            share * stored * each + _ROW_BYTES * rows
            for share, each in zip(_LEFT_AFTER_ROUNDS, (2, width), strict=True)
        )
        rounds = round(2.5 + 0.85 * math.log(symbols / room))
        return cls(words, symbols, rounds, table, rewritten, shuffle)


def _fills(growth: Growth, text: float, tables: int) -> int:
    """Into how many parts `text` must be cut for one task's table to hold the words of each."""

    def fits(parts: int) -> bool:
        words, symbols = growth.at(text / parts)
        return words * _TABLE_BYTES_PER_WORD <= tables and symbols <= 0.45 * tables

    return 1 + bisect_left(range(1, 1 << 40), True, key=fits)
