"""Cut words into runs that no merge crosses, and merge each with a thread of its own.

`begins` is 1 at the first byte of each word, and just past the text.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from bpe_spark.bpe.characters import spell_bytes
from bpe_spark.bpe.cuts import may_join
from bpe_spark.bpe.encoding import BpeTables, spell_points
from bpe_spark.kernels.jit import int64
from bpe_spark.kernels.perfect import find_pair
from bpe_spark.kernels.points import decoded, next_point
from bpe_spark.kernels.trie import NO_MATCH, ROOT, step
from bpe_spark.tokenizer.gpu.device import (
    GONE,
    DeviceArray,
    device_helper,
    device_kernel,
    on_device,
)

LONGEST_RUN = 192
"""In bytes. Merging a run takes the square of its length, and every thread has room for one."""
_MOST_SPELLED = 3 * LONGEST_RUN + 1  # A space that stands for "▁" may fall back on three bytes.
_LOW_HALF = 0xFFFFFFFF

_decoded, _next_point, _step = on_device(decoded), on_device(next_point), on_device(step)
_spell_bytes, _spell_points = on_device(spell_bytes), on_device(spell_points)
_find_pair, _may_join = on_device(find_pair), on_device(may_join)


class MergeTables(NamedTuple):
    """`BpeTables` as the helpers take them. Each has one type, so a kernel is compiled once."""

    singles: DeviceArray
    ranks: Any
    spelling: Any
    starts_as_bytes: bool
    byte_starts: Any
    has_whole_words: bool
    whole_edges: Any
    whole_ids: DeviceArray


class CutTables(NamedTuple):
    """`Cuts`, in the same way."""

    exist: bool
    joined: DeviceArray
    shift: int
    fragments: DeviceArray
    highest: int
    ascii_cuts: DeviceArray


def laid_out(tables: BpeTables) -> tuple[MergeTables, CutTables]:
    """Still in the host's memory. What the tokenizer lacks is there too, as an empty array."""

    def opened(pilots: Any, slots: Any) -> tuple[Any, ...]:
        return pilots, len(pilots), slots, len(slots)

    no_bytes, no_ids = np.empty(0, np.uint8), np.empty(0, np.uint32)
    byte_ids, unknown, fused = tables.unknown
    trie, whole_ids = tables.whole or (None, no_ids)
    model = MergeTables(
        tables.alphabet.singles,
        opened(*tables.ranks),
        (tables.symbols, *tables.symbols.shape, byte_ids, int(unknown), fused),
        tables.byte_starts is not None,
        tables.byte_starts or (no_ids, no_ids),
        trie is not None,
        opened(*trie.edges) if trie else opened(*(each[:0] for each in tables.ranks)),
        whole_ids,
    )
    if tables.cuts is None:
        return model, CutTables(False, no_bytes, 0, no_ids, -1, no_bytes)
    joined, fragments, ascii_cuts = tables.cuts
    return model, CutTables(True, *joined, fragments, len(fragments) - 1, ascii_cuts)


@device_helper
def _character(text: DeviceArray, begins: DeviceArray, at: int) -> tuple[int, int]:
    """The code point at `at` and its end, which is -1 unless all of it is in one word."""
    if text[at] < 0xC0:
        return int64(text[at]), at + 1 if text[at] < 0x80 else -1
    point, end = _decoded(text, at)
    for inside in range(at + 1, end):
        if begins[inside]:
            return point, -1
    return point, end


@device_helper
def _is_cut(cuts: CutTables, text: DeviceArray, begins: DeviceArray, at: int) -> bool:
    """`at` is inside a word. A byte-level word may hold part of a character, which stays joined."""
    if text[at - 1] | text[at] < 0x80:
        return cuts.ascii_cuts[int64(text[at - 1]) << 7 | int64(text[at])] != 0
    point, end = _character(text, begins, at)
    if end < 0:
        return False
    start = at - 1
    while text[start] >> 6 == 2 and not begins[start] and start > at - 4:
        start -= 1
    before, end = _character(text, begins, start)
    if end != at:
        return False
    return _may_join(cuts.joined, cuts.shift, cuts.fragments, cuts.highest, before, point) == 0


@device_kernel
def mark_runs(
    size: int, cuts: CutTables, text: DeviceArray, begins: DeviceArray, marks: DeviceArray
) -> None:
    """Write its own offset at the first byte of each run, and `GONE` at the others."""
    for at in range(cuda.grid(1), size, cuda.gridsize(1)):
        starts = begins[at] != 0 or (cuts.exist and _is_cut(cuts, text, begins, at))
        marks[at] = at if starts else GONE


@device_helper
def _whole_token(model: MergeTables, text: DeviceArray, begins: DeviceArray, at: int) -> int:
    """Which of the tokens that are taken whole is the word from `at`, or `NO_MATCH`."""
    node = int64(ROOT)
    while node:
        point, at = _next_point(text, at, model.singles, len(model.singles))
        node, token = _step(model.whole_edges, node, point)
        if begins[at]:
            return token
    return NO_MATCH


@device_kernel
def uncut_whole_words(
    size: int, model: MergeTables, text: DeviceArray, begins: DeviceArray, marks: DeviceArray
) -> None:
    """Make one run of each word that is a token whatever the merges say."""
    for start in range(cuda.grid(1), size, cuda.gridsize(1)):
        if begins[start] and _whole_token(model, text, begins, start) != NO_MATCH:
            at = start + 1
            while not begins[at]:
                marks[at] = GONE
                at += 1


@device_helper
def _spell(
    model: MergeTables, text: DeviceArray, at: int, end: int, points: DeviceArray, ids: DeviceArray
) -> int:
    """Write the `ids` that merging starts from, and return their number. `points` is scratch."""
    if model.starts_as_bytes:
        return _spell_bytes(text, at, end, model.byte_starts[0], model.byte_starts[1], ids, 0)
    count = 0
    while at < end:
        points[count], at = _next_point(text, at, model.singles, len(model.singles))
        count += 1
    return _spell_points(points, 0, count, model.spelling, ids, 0)


@device_helper
def _merge(ranks: Any, ids: DeviceArray, count: int, priorities: DeviceArray) -> int:
    """Merge the best pair, and of equals the leftmost, until none is left. Returns the count."""
    for at in range(count - 1):
        priorities[at] = _find_pair(ranks, ids[at], ids[at + 1]) >> 32
    while True:
        best, place = int64(0), 0
        for at in range(count - 1):
            if priorities[at] > best:
                best, place = int64(priorities[at]), at
        if not best:
            return count
        ids[place] = _find_pair(ranks, ids[place], ids[place + 1]) & _LOW_HALF
        count -= 1
        for at in range(place + 1, count):
            ids[at] = ids[at + 1]
        for at in range(place + 1, count - 1):
            priorities[at] = priorities[at + 1]
        for at in range(max(place - 1, 0), min(place + 1, count - 1)):
            priorities[at] = _find_pair(ranks, ids[at], ids[at + 1]) >> 32


@device_kernel
def merge_runs(
    runs: int,
    model: MergeTables,
    text: DeviceArray,
    begins: DeviceArray,
    size: int,
    starts: DeviceArray,
    marks: DeviceArray,
    left_over: DeviceArray,
    left_count: DeviceArray,
) -> None:
    """Write each run's ids over the `marks` of its first bytes, and leave `GONE` at the others.

    A run that is too long, or that starts as more ids than it has bytes, gets none. Its start << 32
    | its end goes to `left_over`, in no fixed order.
    """
    ids = cuda.local.array(_MOST_SPELLED, np.uint32)
    scratch = cuda.local.array(LONGEST_RUN, np.uint32)
    for run in range(cuda.grid(1), runs, cuda.gridsize(1)):
        start = int64(starts[run])
        end = int64(starts[run + 1]) if run + 1 < runs else size
        marks[start] = GONE
        if model.has_whole_words and begins[start]:
            token = _whole_token(model, text, begins, start)
            if token != NO_MATCH:
                marks[start] = model.whole_ids[token]
                continue
        if end - start <= LONGEST_RUN:
            count = _spell(model, text, start, end, scratch, ids)
            if count <= end - start:
                for at in range(_merge(model.ranks, ids, count, scratch)):
                    marks[start + at] = ids[at]
                continue
        left_over[cuda.atomic.add(left_count, 0, 1)] = start << 32 | end
