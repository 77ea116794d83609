"""Encode one short text, where each call of a kernel or of numpy costs more than a word does."""

from bisect import bisect_left
from functools import reduce
from itertools import accumulate, pairwise
from operator import iadd
from typing import Any

import numpy as np

from bpe_spark.bpe.encoding import CUT_OVER, BpeTables
from bpe_spark.bpe.pairs import PART
from bpe_spark.kernels.jit import Array
from bpe_spark.text.specials import Segments
from bpe_spark.tokenizer.encoding.tables import Tables

LONGEST_LINE = 4000
"""Bytes. A longer text is quicker as a batch of one."""
_MOST_BYTES = 1 << 20  # Of words. As Python objects, they and their ids take about 30 times that.


class LineCache:
    """A dict of each word's ids. Words that it lacks go to `tables`."""

    def __init__(self, tables: Tables, added_ids: list[int]) -> None:
        self._tables, self._added_ids = tables, added_ids
        self._cuts = tables.cuts if isinstance(tables, BpeTables) and not tables.whole else None
        self._known: dict[bytes, list[int]] = {b"": []}
        self._held = 0

    def encode(self, segments: Segments, offsets: Array) -> list[int]:
        """The ids of one document, given the `offsets` of all its words."""
        text = segments.data.tobytes()
        if self._cuts and CUT_OVER * len(offsets) < len(text) <= PART:
            offsets = self._cuts.in_short(segments.data, offsets)
        bounds = offsets.tolist()
        words = [text[start:end] for start, end in pairwise(bounds)]
        ids: list[Any] = list(map(self._known.get, words))
        if None in ids:
            ids = self._learn(words)
        if len(segments.followers) > 1:
            added = zip(segments.offsets[1:-1].tolist(), segments.followers.tolist(), strict=False)
            for place, follower in reversed(list(added)):
                ids.insert(bisect_left(bounds, place), [self._added_ids[follower]])
        return reduce(iadd, ids, [])

    def _learn(self, words: list[bytes]) -> list[Any]:
        """The ids of each of `words`, of which some may be new."""
        if self._held > _MOST_BYTES:
            self._known, self._held = {b"": []}, 0
        known = self._known
        new = [word for word in words if word not in known]
        text = np.frombuffer(bytearray().join(new), np.uint8)
        bounds = np.array([0, *accumulate(map(len, new))], np.uint32)
        ids, offsets = self._tables.segment(text, bounds[:-1], bounds[1:])
        listed, ends = ids.tolist(), offsets.tolist()
        for row, word in enumerate(new):
            known[word] = listed[ends[row] : ends[row + 1]]
        self._held += len(text)
        return list(map(known.get, words))
