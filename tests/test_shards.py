"""Words come back from their files as they went in, on a disk and from an object store."""

import io
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from s3_server import serving

from bpe_spark.engine.budget import Budget
from bpe_spark.engine.cluster import Cluster
from bpe_spark.engine.task import Task
from bpe_spark.errors import DamagedFileError
from bpe_spark.kernels.words import Words, concatenate
from bpe_spark.storage.files import Storage
from bpe_spark.storage.workspace import Workspace

BLOCK_BYTES, BLOCKS = 20_000, 40


@pytest.fixture(scope="module")
def s3():
    with serving() as server:
        yield server


@pytest.fixture
def task_in(s3, tmp_path):
    def task(place):
        folder = "s3://data/shards" if place == "store" else str(tmp_path)
        workspace = Workspace(Storage(s3.settings), folder, "owner", folder)
        return Task(workspace, Budget(1 << 20, 1000, BLOCK_BYTES), on_cluster=place == "shared")

    return task


def pieces(dtype=np.uint8):
    """Each fills a block, with counts of another width than the last one's."""
    rng = np.random.default_rng(0)
    for block in range(BLOCKS):
        words = {bytes(rng.integers(97, 101, 30).tolist()): 300 ** (block % 4) for _ in range(500)}
        yield Words.of(words, dtype)


def assert_same(words, expected):
    assert all(map(np.array_equal, concatenate(list(words)), concatenate(list(expected))))


@pytest.mark.parametrize("place", ["disk", "shared", "store"])
@pytest.mark.parametrize(("lasting", "dtype"), [(True, "u1"), (False, "u1"), (False, "u4")])
def test_words_come_back_and_are_compressed_only_for_a_network(task_in, place, lasting, dtype):
    task, words = task_in(place), concatenate(list(pieces(dtype)))
    shards = task.write(pieces(dtype), lasting=lasting)
    assert_same(task.read(shards), pieces(dtype))
    for figure in ("rows", "size", "mass"):
        assert sum(getattr(shard, figure) for shard in shards) == getattr(words, figure)
    assert all(task.storage.size(shard.location) == shard.nbytes for shard in shards)
    is_halved = 2 * sum(shard.nbytes for shard in shards) < words.nbytes
    assert is_halved == (place != "disk")


def test_a_store_gets_few_files_of_the_word_table_and_any_reader_takes_them(task_in):
    task = task_in("store")
    shards = task.write(pieces(), lasting=True)
    assert len(shards) <= BLOCKS // 4
    assert all(shard.nbytes < 2.1 * BLOCK_BYTES for shard in shards)
    tables = [pq.read_table(io.BytesIO(task.storage.read(each.location))) for each in shards]
    assert sum(map(len, tables)) == sum(piece.rows for piece in pieces())


def test_compression_does_not_make_tasks_fewer(task_in, monkeypatch):
    monkeypatch.setattr(Cluster, "task_count", lambda _, nbytes: nbytes // (8 * BLOCK_BYTES))
    tasks = {}
    for place in ("disk", "shared"):
        task = task_in(place)
        shards = [shard for piece in pieces() for shard in task.write([piece])]
        tasks[place] = len(Cluster(None, task.workspace, task.budget, None).grouped(shards))
    assert tasks["shared"] == tasks["disk"] > 1


def test_adjacent_blocks_take_one_request(s3, task_in, monkeypatch):
    task = task_in("store")
    shards = task.write(pieces())
    monkeypatch.setattr("bpe_spark.storage.shards._REQUEST_BYTES", 3 * BLOCK_BYTES)
    s3.requests.clear()
    assert_same(task.read(shards), pieces())
    assert len(shards) < sum(request.method == "GET" for request in s3.requests) <= BLOCKS // 4


def test_files_on_a_disk_and_in_a_store_are_read_in_order(task_in):
    parts = list(pieces())[:3]
    places = zip(["store", "disk", "store"], parts, strict=True)
    shards = [shard for place, part in places for shard in task_in(place).write([part])]
    assert_same(task_in("store").read(shards), parts)


@pytest.mark.parametrize("place", ["disk", "store"])
@pytest.mark.parametrize("lasting", [True, False])
@pytest.mark.parametrize("damaged", [lambda old: old[:-9] + b"x" + old[-8:], lambda old: old[:99]])
def test_a_damaged_file_is_named(task_in, place, lasting, damaged):
    task = task_in(place)
    shards = task.write(pieces(), lasting=lasting)
    location = shards[0].location
    task.storage.write(location, damaged(task.storage.read(location).to_pybytes()))
    with pytest.raises(DamagedFileError, match="has changed since") as raised:
        list(task.read(shards))
    assert raised.value.location == location


@pytest.mark.parametrize("lasting", [True, False])
def test_a_task_that_fails_leaves_no_unfinished_file(task_in, tmp_path, lasting):
    def failing():
        yield next(pieces())
        raise KeyError

    with pytest.raises(KeyError):
        task_in("shared").write(failing(), lasting=lasting)
    assert not list(Path(tmp_path).iterdir())
