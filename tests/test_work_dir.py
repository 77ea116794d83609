"""Checkpoints and scratch away from the output, and the share of work between driver and tasks."""

import errno
import os
import shutil
from dataclasses import replace
from unittest import mock

import faults
import pyarrow.parquet as pq
import pytest
from faults import OPTIONS, SHUFFLED, injected, small_budget, tokenizer_files
from s3_server import serving

import bpe_spark
from bpe_spark import BpeSparkError
from bpe_spark.engine.budget import Budget
from bpe_spark.engine.cluster import Cluster
from bpe_spark.engine.pool.pool import Pool
from bpe_spark.progress import Progress
from bpe_spark.storage.files import Storage
from bpe_spark.storage.workspace import TakenOverError, claim


@pytest.fixture(scope="module")
def trained(corpus, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    bpe_spark.train(corpus, output=folder, quiet=True, **OPTIONS)
    return folder


@pytest.fixture
def work(tmp_path):
    """A folder in which the user has files, some of them named as ours are."""
    folder = tmp_path / "work"
    (folder / "checkpoints").mkdir(parents=True)
    for name in ("notes.txt", f"words-{'0' * 32}.parquet", "checkpoints/bpe-spark.json"):
        (folder / name).write_text("the user's")
    return folder


@pytest.fixture
def s3():
    with serving() as server, mock.patch.object(Pool, "storage") as storage:
        storage.return_value = Storage(server.settings)
        yield server


def tree(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*")}


def data(folder):
    """The bytes of each shard, or else the counts, whose order differs from run to run."""
    shards = {path.name: path.read_bytes() for path in folder.glob("part-*")}
    return shards or pq.read_table(folder).sort_by("word").to_pydict()


def stop_in_round_2(train, corpus, marks, **options):
    plan = {"round 2: counting fragments 1": faults.fail}
    with small_budget(), injected(plan, marks), pytest.raises(BpeSparkError, match="passing"):
        train(corpus, **OPTIONS, **options)


def test_runs_that_share_a_work_dir_each_resume_and_leave_it_as_it_was(
    train, corpus, trained, work, tmp_path
):
    before, first, second = tree(work), tmp_path / "first", tmp_path / "second"
    stop_in_round_2(train, corpus, tmp_path / "marks", output=first, work_dir=work)
    assert not first.exists() and len(list(work.glob("*/checkpoints/bpe-spark.json"))) == 1
    train(corpus, output=second, work_dir=work, vocab_size=300)
    (tmp_path / "link").symlink_to(first.parent)
    first.mkdir()
    with injected({}, tmp_path / "marks") as jobs:
        train(corpus, output=tmp_path / "link/first", work_dir=work, **OPTIONS)
    assert jobs[0] == "round 2: counting pairs"
    assert tokenizer_files(first) == tokenizer_files(trained)
    assert tree(first) == tree(trained) and tree(work) == before


def test_a_work_dir_in_the_corpus_is_not_read_as_text(train, corpus, trained, tmp_path):
    (folder := tmp_path / "corpus").mkdir()
    shutil.copy(corpus, folder)
    places = {"output": tmp_path / "out", "work_dir": folder}
    stop_in_round_2(train, folder, tmp_path / "marks", **places)
    train(folder, **places, **OPTIONS)
    assert tokenizer_files(tmp_path / "out") == tokenizer_files(trained)


def test_a_failed_run_with_no_output_leaves_nothing(train, corpus, work, tmp_path):
    before = tree(work)
    stop_in_round_2(train, corpus, tmp_path / "marks", output=None, work_dir=work)
    assert tree(work) == before


def test_checkpoints_in_the_output_are_named_and_kept(train, corpus, work, tmp_path, capfd):
    stop_in_round_2(train, corpus, tmp_path / "marks", output=tmp_path / "out")
    before = tree(tmp_path / "out/checkpoints")
    train(corpus, output=tmp_path / "out", work_dir=work, **OPTIONS)
    assert "out/checkpoints holds the work of a run without" in capfd.readouterr().err
    assert tree(tmp_path / "out/checkpoints") == before


def test_prune_and_evaluate(corpus, trained, work, tmp_path):
    before, given = tree(work), {"work_dir": work, "quiet": True}
    small = bpe_spark.prune(corpus, tokenizer=trained, vocab_size=300, **given)
    bpe_spark.evaluate(corpus, tokenizers=small, output=tmp_path / "report", **given)
    assert len(small) == 300 and (tmp_path / "report/report.html").exists()
    assert tree(work) == before


@pytest.mark.parametrize("place", ["the same disk", "another disk", "an object store"])
@pytest.mark.parametrize("command", ["count", "encode"])
def test_large_results_reach_the_output(command, place, corpus, trained, work, tmp_path, request):
    options = {"tokenizer": trained, **SHUFFLED} if command == "encode" else {"quiet": True}
    run, before = getattr(bpe_spark, command), tree(work)
    run(corpus, output=tmp_path / "plain", **options)
    s3 = request.getfixturevalue("s3") if place == "an object store" else None
    link = os.link if place == "the same disk" else OSError(errno.EXDEV, "cross-device link")
    with mock.patch("os.link", side_effect=link):
        run(corpus, output=tmp_path / "out", work_dir="s3a://data/work" if s3 else work, **options)
    assert data(tmp_path / "out") == data(tmp_path / "plain") != {}
    assert tree(tmp_path / "out") == tree(tmp_path / "plain") and tree(work) == before
    assert not s3 or s3.files("data/work", recursive=True) == {}


def test_encode_resumes_and_repairs(corpus, trained, work, s3, tmp_path):
    def run(output, **options):
        bpe_spark.encode(corpus, output=output, tokenizer=trained, **SHUFFLED, **options)

    run(tmp_path / "plain")
    with injected({"shuffle 2": faults.fail}, tmp_path), pytest.raises(BpeSparkError):
        run("s3a://data/out", work_dir=work)
    with injected({}, tmp_path) as jobs:
        run("s3a://data/out", work_dir=work)
    assert jobs == ["shuffle", "publishing"]
    s3.client.delete_file("data/out/part-00001.parquet")
    run("s3a://data/out", work_dir=tmp_path / "other")
    assert s3.files("data/out").items() > data(tmp_path / "plain").items()


def test_an_output_has_one_run_whatever_their_work_dirs(s3, tmp_path):
    storage, on_disk, on_s3 = Storage(s3.settings), f"{tmp_path}/out/_work", "s3a://data/out/_work"
    refused = pytest.raises(BpeSparkError, match=r"another run is working in .*/out/")
    with claim(storage, on_disk, f"{tmp_path}/a"), refused:
        claim(storage, on_disk, f"{tmp_path}/b").__enter__()
    stopped = pytest.raises(TakenOverError)
    with claim(storage, on_s3, f"{tmp_path}/a") as first, claim(storage, on_s3), stopped:
        first.check_owner()


def test_tasks_need_to_see_the_output_only_if_they_write_there(tmp_path):
    with claim(Storage(), f"{tmp_path}/out/_work", f"{tmp_path}/work") as workspace:
        shutil.rmtree(tmp_path / "out")
        workspace.check_shared()
        with pytest.raises(BpeSparkError, match="Put --output on"):
            replace(workspace, tasks_publish=True).check_shared()
        shutil.rmtree(tmp_path / "work")
        with pytest.raises(BpeSparkError, match="Put --work-dir on"):
            workspace.check_shared()


def test_a_work_dir_inside_the_output_is_refused(train, corpus, tmp_path):
    with pytest.raises(BpeSparkError, match="is inside"):
        train(corpus, output=tmp_path / "out", work_dir=tmp_path / "out/scratch")


def test_tasks_remove_many_remote_files(s3, train, corpus, tmp_path, monkeypatch):
    monkeypatch.setattr("bpe_spark.engine.cluster._MOST_DRIVER_DELETES", 2)
    monkeypatch.setattr("bpe_spark.engine.cluster._DELETES_IN_TASK", 1)
    with injected({}, tmp_path) as jobs:
        train(corpus, work_dir="s3a://data/work", partitions=4)
    assert jobs[-1] == "removing files" and s3.files("data/work", recursive=True) == {}


def test_the_drivers_memory_widens_rounds_and_not_tasks(train, corpus):
    budgets, real = [], Cluster._job

    def job(cluster, *arguments):
        budgets.append(cluster.budget)
        return real(cluster, *arguments)

    with mock.patch.object(Cluster, "_job", job):
        train(corpus, memory="512m", driver_python_memory="2g")
    assert {(each.memory, each.symbols) for each in budgets} == {
        (512 << 20, Budget.of(2 << 30).symbols)
    }
    with pytest.raises(BpeSparkError, match=r"driver_python_memory.* at least"):
        train(corpus, memory="1g", driver_python_memory="512m")


@pytest.mark.parametrize(
    ("is_one_machine", "gigabytes", "tasks"),
    [(True, 20, 8), (False, 1, 8), (False, 4, 16), (False, 20, 32), (False, 240, 80)],
)
def test_a_clusters_cores_get_several_tasks_each(is_one_machine, gigabytes, tasks):
    engine = mock.Mock(is_one_machine=is_one_machine, cores=lambda *_: 8)
    assert Cluster(engine, None, Budget(0, 0), Progress()).task_count(gigabytes << 30) == tasks
