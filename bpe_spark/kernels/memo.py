"""Remember the ids that each short sequence became, so that it is worked out only once."""

from collections.abc import Callable

import numpy as np
import numpy.typing as npt

from bpe_spark.kernels.jit import Array, int64, kernel, pointer, prefetch
from bpe_spark.kernels.table import Table

Segment = Callable[[Array, Array, Array], tuple[Array, Array]]
"""Given symbols, and the starts and ends of words in them: the words' ids, and their offsets."""
SPARE = 64
"""Ids after the last result that may be read, so that a copy need not stop exactly."""
_AHEAD = 16  # Words between asking for a value and reading it.
_IDS_SHARE = 0.25
_LONG_KEYS_SHARE = 0.3


class Memo:
    """Holds results of `segment` in about `memory` bytes, and starts afresh when it is full."""

    def __init__(
        self,
        segment: Segment,
        symbol_type: npt.DTypeLike,
        id_type: npt.DTypeLike,
        memory: int,
        most_words: int = 1 << 31,
    ) -> None:
        self._segment = segment
        keys = int(memory * (1 - _IDS_SHARE))
        self._table = Table(symbol_type, keys, most_words, arena_share=_LONG_KEYS_SHARE)
        self._room = min(int(memory * _IDS_SHARE) // np.dtype(id_type).itemsize, 1 << 30)
        self._ids = np.empty(self._room + SPARE, id_type)
        self._used, self._stale = 1, False  # No result is at 0, so a value of 0 means none.

    def look_up(self, symbols: Array, starts: Array, ends: Array) -> tuple[Array, Array]:
        """Some ids, and for each word: its place among them << 32 | its number of ids.

        They hold until the next call. No word may be over `MAX_WORD_BYTES` symbols.
        """
        if self._stale or self._used > self._room:
            self._table.clear()
            self._used = 1
        self._stale = True  # Until the new words have their values: `segment` may raise.
        places = np.full(len(starts), -1)
        full = self._table.add(symbols, starts, ends, places=places) < len(starts)
        values, rows = self._table.slots.ravel().view(np.int64), np.empty(len(starts), np.int64)
        rows = rows[: _list_new(places, values, rows)]
        ids, offsets = self._segment(symbols, starts[rows], ends[rows])
        first, self._used = self._used, self._used + len(ids)
        if self._used + SPARE > len(self._ids):
            earlier, self._ids = self._ids, np.empty(self._used + SPARE, self._ids.dtype)
            self._ids[:first] = earlier[:first]
        self._ids[first : self._used] = ids
        _record(rows, offsets, first, values, places)
        self._stale = full
        return self._ids, places


@kernel
def _list_new(places: Array, values: Array, rows: Array) -> int:
    """List in `rows` the first use of each key with no value, and each word that has no place."""
    place_of, value_at, row_of, found = pointer(places), pointer(values), pointer(rows), 0
    for row in range(len(places)):
        prefetch(value_at, place_of[min(row + _AHEAD, len(places) - 1)])
        place = place_of[row]
        if place < 0 or not value_at[place]:
            row_of[found], found = row, found + 1
            if place >= 0:
                value_at[place] = 1  # Anything but 0, until it has its own.
    return found


@kernel
def _record(rows: Array, offsets: Array, first: int, values: Array, places: Array) -> None:
    """Store the values of the new `rows`, and replace each of `places` with its value."""
    place_of, value_at, offset = pointer(places), pointer(values), pointer(offsets)
    placed = len(places)  # The words that found the table full are the last ones.
    for new in range(len(rows)):
        row, start = rows[new], int64(offset[new])
        value = first + start << 32 | offset[new + 1] - start
        if place_of[row] < 0:
            place_of[row], placed = value, min(placed, row)
        else:
            value_at[place_of[row]] = value
    for row in range(placed):
        prefetch(value_at, place_of[min(row + _AHEAD, placed - 1)])
        place_of[row] = value_at[place_of[row]]
