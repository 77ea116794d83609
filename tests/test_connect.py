"""Every command against a real Spark Connect server, which lacks the package, from no JVM."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import engine_checks
import faults
import pytest
from faults import OPTIONS, SHUFFLED, tokenizer_files
from s3_server import ACCESS_KEY, SECRET_KEY, serving
from standalone import connect_server, free_port

import bpe_spark

PROJECT = Path(__file__).parent.parent
KEYS = {"AWS_ACCESS_KEY_ID": ACCESS_KEY, "AWS_SECRET_ACCESS_KEY": SECRET_KEY}


@pytest.fixture(scope="module")
def s3(corpus):
    with serving() as server:
        server.put("data/corpus.txt", corpus.read_bytes())
        yield server


@pytest.fixture(scope="module")
def url(tmp_path_factory, s3):
    settings = {f"spark.hadoop.{name}": value for name, value in s3.settings.items()}
    with connect_server(tmp_path_factory.mktemp("server"), settings, KEYS) as url:
        yield url


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("client")


def client(folder, *arguments, **variables):
    environment = faults.environment() | {"JAVA_HOME": os.devnull, "PATH": ""} | variables
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, text=True, timeout=400
    )


@pytest.fixture(scope="module")
def report(url, s3, corpus, folder):
    shutil.copytree(PROJECT / "bpe_spark", folder / "bpe_spark")
    zipping = re.search(r"python (-m zipfile .*)", (PROJECT / "docs/cluster.md").read_text())[1]
    client(folder, *zipping.split())
    # If the server's endpoint were passed over, requests would go to a closed port.
    aws = KEYS | {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{free_port()}", "AWS_REGION": "us-east-1"}
    done = client(folder, PROJECT / "tests/connect_client.py", url, corpus, "s3a://data", **aws)
    assert done.returncode == 0, done.stderr
    return json.loads((folder / "report.json").read_text())


@pytest.fixture(scope="module")
def expected(corpus, tmp_path_factory):
    folder = tmp_path_factory.mktemp("expected")
    bpe_spark.train(corpus, output=folder, quiet=True, **OPTIONS)
    return folder


@pytest.mark.parametrize(
    "name", [*(check.__name__ for check in engine_checks.CHECKS), "before 4.1", "estimate"]
)
def test_promise(report, name):
    assert report[name] == "done"


@pytest.mark.parametrize("name", ["files", "frame"])
def test_train(report, folder, expected, name):
    assert report[name] == "done"
    assert tokenizer_files(folder / name) == tokenizer_files(expected)


def test_s3_with_the_servers_endpoint_and_each_machines_keys(report, s3, expected):
    assert report["s3"] == "done"
    assert s3.files("data/connect").items() >= tokenizer_files(expected).items()


def test_count(report, folder, expected, tmp_path):
    assert report["count"] == "done"
    bpe_spark.train(counts=folder / "counts", output=tmp_path, quiet=True, **OPTIONS)
    assert tokenizer_files(tmp_path) == tokenizer_files(expected)


def test_prune(report, folder, corpus, expected, tmp_path):
    assert report["prune"] == "done"
    bpe_spark.prune(corpus, tokenizer=expected, vocab_size=400, output=tmp_path, quiet=True)
    assert tokenizer_files(folder / "pruned") == tokenizer_files(tmp_path)


def test_encode(report, folder, corpus, expected, tmp_path):
    assert report["encode"] == "done"
    bpe_spark.encode(corpus, tokenizer=expected, output=tmp_path, **SHUFFLED)
    here, there = (
        [path.read_bytes() for path in sorted(place.glob("part-*"))]
        for place in (tmp_path, folder / "shards")
    )
    assert here == there and len(here) > 2
    library = bpe_spark.Tokenizer.load(expected).to_tokenizers()
    assert report["ids"] and report["ids"] == {
        text: library.encode(text).ids for text in report["ids"]
    }


def test_evaluate(report, folder, corpus, tmp_path):
    assert report["evaluate"] == "done"
    bpe_spark.evaluate(corpus, tokenizers={"ours": folder / "files"}, output=tmp_path, quiet=True)
    here, there = (
        json.loads((place / "evaluation.json").read_text())["sources"]
        for place in (tmp_path, folder / "evaluation")
    )
    assert here and here == there


def test_the_session_is_left_as_it_was_and_a_missing_package_is_one_line(report):
    assert report["tags"] == []
    assert report["unshipped"].startswith("the executors cannot import bpe_spark.")


def test_a_server_that_is_not_there_is_one_line(corpus, tmp_path):
    master = f"sc://127.0.0.1:{free_port()}"
    done = client(tmp_path, "-m", "bpe_spark", "train", corpus, "-o", ".", "-q", "--master", master)
    (line,) = done.stderr.splitlines()
    assert line.startswith(f"error: cannot use {master}: ") and "refused" in line


def test_sparks_own_variable_selects_the_server(corpus, tmp_path):
    remote = f"sc://127.0.0.1:{free_port()}"
    done = client(tmp_path, "-m", "bpe_spark", "train", corpus, "-o", ".", SPARK_REMOTE=remote)
    assert f"error: cannot use {remote}: " in done.stderr


def test_master_ships_the_package_and_keeps_its_token_to_itself(url, corpus, expected, tmp_path):
    master = f"--master={url}/;user_id=a-secret"
    # With no --partitions the server is asked for its cores, and a small budget makes shuffles.
    main = "import faults, bpe_spark.cli\nwith faults.small_budget(): bpe_spark.cli.main()"
    size = f"--vocab-size={OPTIONS['vocab_size']}"
    done = client(tmp_path, "-c", main, "train", corpus, "-o", ".", "-q", master, size)
    assert (done.returncode, done.stderr) == (0, "")
    assert tokenizer_files(tmp_path) == tokenizer_files(expected)
    assert "a-secret" not in (tmp_path / "run.json").read_text()
