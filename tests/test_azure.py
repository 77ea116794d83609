"""Azure's blob store, on Azurite. Skipped unless `azurite-blob` is on the PATH."""

import base64
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from functools import partial

import faults
import pytest
from faults import OPTIONS, SHUFFLED, injected, tokenizer_files, wait_for

import bpe_spark
from bpe_spark import BpeSparkError
from bpe_spark.commands.encode.folder import MANIFEST as SHARDS_MANIFEST
from bpe_spark.storage.checkpoints import MANIFEST
from bpe_spark.storage.files import Storage
from bpe_spark.storage.ledger import LEDGER

pytestmark = pytest.mark.skipif(not shutil.which("azurite-blob"), reason="needs Azurite, from npm")

ROOT = "abfs://box@account.dfs.core.windows.net"
KEY = base64.b64encode(b"made up for tests").decode()
KILLED_WRITER = """
import json, os, signal, sys
from bpe_spark.storage.files import Storage
with Storage(json.loads(sys.argv[1])).create(sys.argv[2]) as file:
    file.write(b"half of a rec")
    os.kill(os.getpid(), signal.SIGKILL)
"""


def answers(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture(scope="module")
def storage(tmp_path_factory):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    flags = "--inMemoryPersistence --disableTelemetry --skipApiVersionCheck --silent"
    server = subprocess.Popen(
        ["azurite-blob", "--blobHost", "127.0.0.1", "--blobPort", str(port), *flags.split()],
        cwd=tmp_path_factory.mktemp("azurite"),
        env=os.environ | {"AZURITE_ACCOUNTS": f"account:{KEY}"},
    )
    settings = {"abfs.endpoint": f"127.0.0.1:{port}", "always.use.https": "false"}
    settings["account.key"] = KEY
    try:
        wait_for(lambda: server.poll() is not None or answers(port))
        storage = Storage({f"fs.azure.{name}": value for name, value in settings.items()})
        storage.resolve(ROOT)[0].create_dir("box")
        yield storage
    finally:
        server.kill()
        server.wait()


@pytest.fixture
def on_azure(spark, storage):
    """The keywords of a call whose session has the server's address and key."""
    spark.sparkContext.addPyFile(faults.__file__)
    hadoop = spark.sparkContext._jsc.hadoopConfiguration()
    for name, value in storage.hadoop.items():
        hadoop.set(name, value)
    yield {"spark": spark, "quiet": True}
    for name in storage.hadoop:
        hadoop.unset(name)


def files(storage, folder):
    return {name: storage.read(f"{folder}/{name}").to_pybytes() for name in storage.listing(folder)}


@pytest.mark.parametrize("record", [MANIFEST, LEDGER, SHARDS_MANIFEST], ids=lambda each: each.file)
def test_a_killed_commit_leaves_the_earlier_record(storage, record):
    folder = f"{ROOT}/killed"
    record.write(storage, folder, {"state": "earlier"})
    arguments = [json.dumps(storage.hadoop), f"{folder}/{record.file}"]
    done = subprocess.run([sys.executable, "-c", KILLED_WRITER, *arguments])
    assert done.returncode == -signal.SIGKILL
    assert record.read(storage, folder)["state"] == "earlier"
    storage.delete_drafts(folder)
    record.write(storage, folder, {"state": "later"})
    assert record.read(storage, folder)["state"] == "later"
    assert not [name for name in storage.listing(folder) if name.endswith(".draft")]


def test_train_resumes_and_encode_publishes(storage, on_azure, corpus, tmp_path):
    storage.write(f"{ROOT}/corpus/a.txt", corpus.read_bytes())
    train = partial(bpe_spark.train, f"{ROOT}/corpus", **on_azure, **OPTIONS)
    plan = {"round 2: counting fragments 1": faults.fail}
    with faults.small_budget(), injected(plan, tmp_path), pytest.raises(BpeSparkError):
        train(output=f"{ROOT}/out")
    with injected({}, tmp_path) as jobs:
        train(output=f"{ROOT}/out")
    assert jobs[0] == "round 2: counting pairs"
    train(output=tmp_path / "out")
    stored = files(storage, f"{ROOT}/out")
    assert {name: stored[name] for name in stored if name not in faults.RECORDS} == tokenizer_files(
        tmp_path / "out"
    )

    encode = partial(bpe_spark.encode, corpus, tokenizer=f"{ROOT}/out", **on_azure | SHUFFLED)
    encode(output=f"{ROOT}/shards")
    encode(output=tmp_path / "shards")
    shards = {path.name: path.read_bytes() for path in tmp_path.glob("shards/part-*")}
    assert len(shards) > 1 and files(storage, f"{ROOT}/shards").items() > shards.items()
