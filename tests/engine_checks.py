"""What every engine must do. Workers import this too, for its task functions."""

import ctypes
import os
import random
import resource
import time
import zlib
from functools import partial

from bpe_spark.engine.budget import Budget
from bpe_spark.engine.cluster import Cluster
from bpe_spark.errors import BpeSparkError
from bpe_spark.kernels.cache import note_compiling
from bpe_spark.progress import Progress
from bpe_spark.storage.files import Storage
from bpe_spark.storage.workspace import claim

LARGE_JOB = 1 << 30  # The pool gives such a job to its workers.


def on_cluster(engine, folder, check):
    with claim(Storage(), str(folder)) as workspace:
        return check(Cluster(engine, workspace, Budget.of(512 << 20), Progress(quiet=True)))


def failure(cluster, function):
    try:
        cluster.map("a job", function, [0], LARGE_JOB)
    except BpeSparkError as error:
        return error
    raise AssertionError("the job did not fail")


class Tables:
    """A large task function, which notes each time that it is unpickled."""

    def __init__(self):
        self.content = bytes(3 << 20)

    def __setstate__(self, state):
        self.loading = os.urandom(8)

    def __call__(self, task, item):
        return item, os.getpid(), self.loading


def results_are_in_order_and_a_function_is_loaded_once_by_each_worker(cluster):
    results = cluster.map("a job", Tables(), list(range(7)), LARGE_JOB)
    items, workers, loadings = zip(*results, strict=True)
    assert items == tuple(range(7))
    assert len(set(loadings)) == len(set(workers)) < 7 and os.getpid() not in workers


def _deal(task, seed):
    """Blocks from nothing to 1 MB, for the even buckets only."""
    draw = random.Random(seed)
    for _ in range(20):
        bucket = 2 * draw.randrange(3)
        yield bucket, (bucket, draw.randbytes(draw.choice([0, 5, 32_768, 100_000, 1 << 20])))


def _checksums(task, blocks):
    return sorted((bucket, zlib.crc32(content)) for bucket, content in blocks)


def a_shuffle_brings_each_buckets_blocks_together(cluster):
    blocks = _checksums(None, (block for seed in range(3) for _, block in _deal(None, seed)))
    gathered = cluster.shuffle("a job", _deal, [0, 1, 2], 6, _checksums, LARGE_JOB)
    assert gathered == [[each for each in blocks if each[0] == bucket] for bucket in (0, 2, 4)]


def _resident():
    with open("/proc/self/statm") as file:  # noqa: PTH123
        return int(file.read().split()[1]) * resource.getpagesize()


def _growth_while(blocks):
    before = most = _resident()
    for block in blocks:
        most = max(most, _resident())
        yield block
    return most - before


def _deal_much(task, item):
    growth = yield from _growth_while((at % 8, os.urandom(1 << 10) * 4096) for at in range(100))
    yield 0, growth


def _most_growth(task, blocks):
    before, growth = _resident(), 0
    for block in blocks:
        growth = max(growth, _resident() - before, block if isinstance(block, int) else 0)
    return growth


def a_shuffle_of_400_mb_holds_little_of_it(cluster):
    growths = cluster.shuffle("a job", _deal_much, [0], 8, _most_growth, LARGE_JOB)
    assert len(growths) == 8 and max(growths) < 200 << 20, growths


class PlacedError(BpeSparkError):
    def __init__(self, message, *, line):
        super().__init__(message)
        self.line = line


def _raise(error, task, item):
    raise error()


def errors_keep_their_type_and_attributes(cluster):
    message = 'a "quoted" \\ café\n\tat ' * 200
    error = failure(cluster, partial(_raise, partial(PlacedError, message, line=(3, 4))))
    assert (type(error), str(error), error.line) == (PlacedError, message, (3, 4))


def other_errors_are_one_line_with_the_traceback_as_a_note(cluster):
    error = failure(cluster, partial(_raise, partial(KeyError, "odd")))
    assert str(error) == "a job failed: KeyError: 'odd'. Run the same command to resume."
    assert "in _raise" in error.__notes__[0]


def _segfault(task, item):
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    ctypes.string_at(0)


def a_crash_is_not_taken_for_a_lack_of_memory(cluster):
    message = str(failure(cluster, _segfault))
    # A caller's session does not tell a crash from a kill unless it is set to.
    assert "crashed (Segmentation fault)" in message or "faulthandler.enabled=true" in message


def row_counts(task, batches):
    return [batch.num_rows for batch in batches]


def compile_slowly(task, item):
    note_compiling()
    time.sleep(1)


CHECKS = [
    results_are_in_order_and_a_function_is_loaded_once_by_each_worker,
    a_shuffle_brings_each_buckets_blocks_together,
    a_shuffle_of_400_mb_holds_little_of_it,
    errors_keep_their_type_and_attributes,
    other_errors_are_one_line_with_the_traceback_as_a_note,
    a_crash_is_not_taken_for_a_lack_of_memory,
]
