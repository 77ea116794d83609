"""After any fault, the files equal an undisturbed run's: at once, or after an error and a rerun."""

import json
import os
import resource
import shutil
import signal
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import faults
import pytest
from faults import OPTIONS, alive, hanging_command, has_jvm, injected, tokenizer_files, wait_for

import bpe_spark
from bpe_spark import BpeSparkError
from bpe_spark.progress import Progress
from bpe_spark.storage.files import Storage

LOCAL = "--master=local[2]"
KEEPING = OPTIONS | {"keep_checkpoints": True}


class Undisturbed(NamedTuple):
    files: dict
    jobs: list
    states: list
    """Copies of the output folder, from just before each change that the driver made to it."""


@pytest.fixture(scope="module")
def undisturbed(corpus, tmp_path_factory):
    root, states = tmp_path_factory.mktemp("undisturbed"), []

    def copying(method, storage, location, *content):
        if (root / "out").exists() and "scratch-" not in location:
            states.append(shutil.copytree(root / "out", root / str(len(states))))
            if content:
                name = location.replace(str(root / "out"), str(states[-1]))
                draft = Path(name).with_name(f".{Path(name).name}.{'0' * 32}.draft")
                draft.write_bytes(bytes(content[0])[:10])
        method(storage, location, *content)

    write, delete = Storage.write, Storage.delete
    with (
        faults.no_session(),
        faults.small_budget(),
        injected({}, root / "marks") as jobs,
        mock.patch.object(Storage, "write", lambda *given: copying(write, *given)),
        mock.patch.object(Storage, "delete", lambda *given: copying(delete, *given)),
    ):
        bpe_spark.train(corpus, output=root / "out", quiet=True, **KEEPING)
    return Undisturbed(tokenizer_files(root / "out"), jobs, states)


@pytest.fixture
def output(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def run(train, corpus, output, undisturbed):
    """The undisturbed run's command. With `roomy`, it ends in at most one more round."""

    def run(inputs=corpus, *, roomy=False, **options):
        with (
            nullcontext() if roomy else faults.small_budget(),
            nullcontext() if "spark" in options else faults.no_session(),
        ):
            train(inputs, **KEEPING | {"output": output} | options)

    return run


def stages(folder):
    manifest = folder / "checkpoints/bpe-spark.json"
    return json.loads(manifest.read_text())["stages"] if manifest.exists() else {}


def rounds(folder):
    return stages(folder).get("merges", {}).get("facts", {}).get("rounds", [])


def assert_finished(folder, undisturbed):
    assert tokenizer_files(folder) == undisturbed.files
    assert json.loads((folder / "run.json").read_text())["finished"]
    named = {file["location"] for stage in stages(folder).values() for file in stage["files"]}
    there = {path.name for path in (folder / "checkpoints").iterdir()}
    assert there == named | {"bpe-spark.json"}


@pytest.fixture
def midway(undisturbed, output):
    """The output of a run that stopped in round 2, with every kind of checkpoint."""
    state = next(each for each in undisturbed.states if "merges applied" in stages(each))
    return shutil.copytree(state, output)


def test_the_small_budget_runs_every_kind_of_job(undisturbed):
    kinds = {step[:-2] for step in faults.STEPS}
    assert {name.rpartition(": ")[2] for name in undisturbed.jobs} == kinds
    assert "round 3: counting pairs" in undisturbed.jobs


def test_a_driver_killed_at_any_commit_keeps_what_it_had_finished(run, undisturbed, tmp_path):
    def essence(state):
        facts = {name: stage["facts"] for name, stage in stages(state).items()}
        record = (state / "run.json").exists()
        return str((facts, record, sorted(name[:16] for name in tokenizer_files(state))))

    states = {essence(state): state for state in undisturbed.states}
    assert len(states) > 12
    for index, state in enumerate(states.values()):
        output = shutil.copytree(state, tmp_path / str(index))
        with injected({}, tmp_path / "marks") as jobs:
            run(output=output, roomy=True)
        assert_finished(output, undisturbed)
        assert ("counting words" in jobs) == ("words" not in stages(state))
        assert rounds(output)[: len(rounds(state))] == rounds(state)


def test_without_retries_a_killed_worker_stops_the_run_which_resumes(
    run, spark, output, undisturbed, midway, tmp_path
):
    spark.sparkContext.addPyFile(faults.__file__)
    with injected({"ranking pairs 2": faults.kill_worker}, tmp_path / "marks"):
        with pytest.raises(BpeSparkError, match=r"^round 2: ranking pairs failed: a Python worker"):
            run(spark=spark)
        assert not list(output.glob("checkpoints/.*.draft"))
        run(roomy=True)
    assert_finished(output, undisturbed)


def alter(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


def truncate(path):
    os.truncate(path, path.stat().st_size // 2)


@pytest.mark.parametrize("damage", [alter, truncate, Path.unlink])
@pytest.mark.parametrize("stage", ["manifest", "words", "merges", "merges applied"])
def test_a_damaged_checkpoint_is_made_again(run, midway, undisturbed, stage, damage, capsys):
    files = {name: each["files"][0]["location"] for name, each in stages(midway).items()}
    name = files.get(stage, "bpe-spark.json")
    damage(midway / "checkpoints" / name)
    if stage == "words":  # Or they would not be read.
        (midway / "checkpoints" / files["merges applied"]).unlink()
    run(roomy=True)
    assert_finished(midway, undisturbed)
    if (stage, damage) != ("manifest", Path.unlink):
        assert f"warning: {midway}/checkpoints/{name} " in capsys.readouterr().err


def remove_scratch(folder):
    for path in folder.glob("checkpoints/scratch-*"):
        path.unlink(missing_ok=True)


def test_scratch_files_removed_during_the_run_are_made_again(run, midway, undisturbed, tmp_path):
    real = Storage.read_part

    def read(storage, location, *part):
        if "scratch-" in location and not (tmp_path / "removed").exists():
            (tmp_path / "removed").touch()
            remove_scratch(midway)
        return real(storage, location, *part)

    with mock.patch.object(Storage, "read_part", read):
        run(roomy=True)
    assert (tmp_path / "removed").exists()
    assert_finished(midway, undisturbed)


@contextmanager
def files_limited_to(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize("name", ["merges-", "bpe-spark.json", "tokenizer.json", "run.json"])
def test_a_disk_that_fills_under_the_driver(run, midway, undisturbed, name):
    real, before = Storage.write, rounds(midway)

    def write(storage, location, content):
        with files_limited_to(20) if f"/{name}" in location else nullcontext():
            real(storage, location, content)

    full = pytest.raises(BpeSparkError, match=f"^cannot write .*/{name}.*too large. Make room")
    with mock.patch.object(Storage, "write", write), full:
        run(roomy=True)
    assert not list(midway.rglob("*.draft"))
    run(roomy=True)
    assert_finished(midway, undisturbed)
    assert rounds(midway)[: len(before)] == before


def test_a_disk_that_fills_under_a_task(run, output, undisturbed, tmp_path):
    plan = {"counting words 1": faults.Before(partial(faults.limit_files, 100))}
    full = pytest.raises(BpeSparkError, match=r"^cannot write .*/words-.*too large. Make room")
    with faults.always_workers(), injected(plan, tmp_path / "marks"), full:
        run(roomy=True)
    run(roomy=True)
    assert_finished(output, undisturbed)


def test_an_input_that_changes_during_the_run(run, corpus, output, undisturbed, tmp_path):
    text = corpus.read_bytes()
    growing = tmp_path / "growing.txt"
    growing.write_bytes(text[:100_000].rpartition(b"\n")[0])
    plan = {"counting words 1": faults.Before(partial(growing.write_bytes, text))}
    changed = pytest.raises(BpeSparkError, match=r"growing\.txt changed during the run")
    with injected(plan, tmp_path / "marks"), changed:
        run(growing, roomy=True, partitions=1)
    run(growing, roomy=True)
    assert_finished(output, undisturbed)


def test_an_input_that_changed_since_the_checkpoints(run, corpus, output, undisturbed, tmp_path):
    changing = tmp_path / "changing.txt"
    changing.write_bytes(corpus.read_bytes().replace(b"e", b"x"))
    with injected({"counting pairs 1": faults.fail}, tmp_path / "marks"):
        with pytest.raises(BpeSparkError, match="counting pairs failed: OSError: a passing fault"):
            run(changing)
        assert "words" in stages(output)
    changing.write_bytes(corpus.read_bytes())
    run(changing, roomy=True)
    assert_finished(output, undisturbed)


def test_progress_in_a_log_has_a_rate_and_the_time_left(capsys):
    clock = mock.Mock(return_value=0.0)
    fake = mock.patch("bpe_spark.progress.time", monotonic=clock)
    with fake, Progress().stage("counting", 10**9) as show:
        for clock.return_value, done in [(5.0, 1), (15.0, 10**8 + 1), (16.0, 10**8 + 2)]:
            show(done)
    assert capsys.readouterr().err.splitlines() == [
        "counting: 10% of 1 GB, 10 MB/s, 90.0 s left",
        "counting: 1 GB at 62.5 MB/s, done in 16.0 s",
    ]


def test_ctrl_c_leaves_no_process_and_a_second_run_is_refused(run, corpus, midway, undisturbed):
    with hanging_command(corpus, midway, "counting pairs 1", LOCAL) as (process, family):
        with pytest.raises(BpeSparkError, match="another run is working in"):
            run()
        os.killpg(process.pid, signal.SIGINT)
        assert process.wait(60) == 130
        wait_for(lambda: not alive(family), 5)
        log = process.stderr.read()
    assert len(family) >= 4  # The driver, the JVM, its Python daemon and a worker.
    assert log.endswith("error: interrupted. Run the same command to resume.\n")
    assert "Traceback" not in log
    run(roomy=True)
    assert_finished(midway, undisturbed)


def test_ctrl_c_while_the_jvm_starts(corpus, output):
    with hanging_command(corpus, output, "counting words 1", LOCAL, ready=has_jvm) as (
        process,
        family,
    ):
        os.killpg(process.pid, signal.SIGINT)
        assert process.wait(60) == 130
        wait_for(lambda: not alive(family), 5)
        assert "Exception" not in process.stderr.read()


def test_kill_9_and_the_same_command(run, corpus, output, undisturbed, tmp_path):
    with hanging_command(corpus, output, "round 2: counting fragments 1", LOCAL) as (
        process,
        family,
    ):
        process.kill()
        wait_for(lambda: not alive(family), 60)
    with injected({}, tmp_path / "marks") as jobs:
        run(roomy=True)
    assert jobs[0].startswith("round 2: ")
    assert_finished(output, undisturbed)


def test_a_killed_jvm_is_one_line(corpus, midway):
    with hanging_command(corpus, midway, "counting pairs 1", LOCAL) as (process, family):
        next(each for each in family if each.name() == "java").kill()
        assert process.wait(60) == 1
        wait_for(lambda: not alive(family), 60)
        log = process.stderr.read()
    assert "counting pairs failed: Spark's JVM has stopped" in log.splitlines()[-1]
    assert "Traceback" not in log
