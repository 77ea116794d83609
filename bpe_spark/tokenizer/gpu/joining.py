"""Put one batch's ids together on the CPU, as they are copied out of a lane's pinned memory."""

from typing import NamedTuple

import numpy as np

from bpe_spark.kernels.jit import Array, Pointer, helper, int64, kernel, pointer
from bpe_spark.tokenizer.encoding.word_cache import NO_TOKEN


class LeftRuns(NamedTuple):
    """The runs of a load that the CPU has merged. Run i has `ids[offsets[i]:offsets[i + 1]]`."""

    starts: Array
    """In the load's text, rising."""
    places: Array
    """Where each belongs among the GPU's ids."""
    ids: Array
    offsets: Array


def join(
    ids: Array, runs: LeftRuns, inserts: Array, marks: Array, places: Array
) -> tuple[Array, Array]:
    """As `WordCache.encode`, given the GPU's `ids` and the `places` of the `marks` among them."""
    first, last = runs.starts.searchsorted(marks[[0, -1]])
    size = int(places[-1] - places[0]) + int(runs.offsets[last] - runs.offsets[first])
    out, moved = np.empty(size + 2 * len(marks), runs.ids.dtype), np.empty_like(marks)
    return out[: _join(ids, marks, places, inserts, first, *runs, out, moved)], moved


@helper
def _append(source: Pointer, start: int, end: int, write: Pointer, to: int) -> int:
    for step in range(end - start):
        write[to + step] = source[start + step]
    return to + end - start


@helper
def _insert(id_: int, write: Pointer, to: int) -> int:
    write[to] = id_
    return to + (id_ != NO_TOKEN)


@kernel
def _join(
    ids: Array,
    marks: Array,
    places: Array,
    inserts: Array,
    run: int,
    run_starts: Array,
    run_places: Array,
    run_ids: Array,
    run_offsets: Array,
    out: Array,
    moved: Array,
) -> int:
    """`run` is the batch's first. Returns the number of ids."""
    read, read_run, write = pointer(ids), pointer(run_ids), pointer(out)
    at, to = int64(places[0]), 0
    for mark in range(len(marks)):
        while run < len(run_starts) and run_starts[run] < marks[mark]:
            to = _append(read, at, int64(run_places[run]), write, to)
            to = _append(read_run, int64(run_offsets[run]), int64(run_offsets[run + 1]), write, to)
            at, run = int64(run_places[run]), run + 1
        at, to = int64(places[mark]), _append(read, at, int64(places[mark]), write, to)
        moved[mark] = to = _insert(inserts[0, mark], write, to)
        to = _insert(inserts[1, mark], write, to)
    return to
