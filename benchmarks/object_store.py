"""Count the requests that work on an object store takes, on a loopback S3 that adds 30 ms to each.

    python benchmarks/object_store.py corpus.txt [--only list,read,write,count,train] [--link MB/s]

It needs the `test` extra, for moto, which holds every object in this process's memory.
"""

import argparse
import json
import logging
import lzma
import multiprocessing
import os
import re
import resource
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

import psutil
import pyarrow as pa
from moto.core import DEFAULT_ACCOUNT_ID
from moto.s3.models import s3_backends
from moto.server import create_backend_app
from werkzeug.serving import make_server
from werkzeug.wrappers import Request

import bpe_spark
from bpe_spark.corpus.documents import Tally
from bpe_spark.corpus.files import find_files
from bpe_spark.corpus.ranges import FileRange
from bpe_spark.corpus.reader import read_range
from bpe_spark.settings.reading import ReadOptions
from bpe_spark.storage.files import Storage

LATENCY = 0.03
BUCKET = "data"
ROOT = f"s3://{BUCKET}"
MIB = 1 << 20
FOLDERS, READ_BYTES, WRITTEN_MIB = 300, 32 * MIB, 400
SLOW_LINK = 50e6  # Bytes a second, for the upload: far slower than its writer.
PACKET_BYTES = 64 << 10  # A smaller request does not wait for a larger one to end.
SMALL_MEMORY = "512m"  # So that a corpus of some 100 MB takes several rounds.


class Server:
    """Notes each request by who made it, its method, and the kind of file."""

    def __init__(self) -> None:
        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self._moto = create_backend_app("s3")
        self._objects = s3_backends[DEFAULT_ACCOUNT_ID]["aws"]
        self._objects.create_bucket(BUCKET, "us-east-1")
        self._lock, self._driver = threading.Lock(), psutil.Process()
        self.requests: Counter[tuple[str, str, str]] = Counter()
        self.nbytes: Counter[tuple[str, str, str]] = Counter()
        self._link = threading.Lock()
        self.link_rate = float("inf")
        """Bytes a second, which all requests share, in both directions."""
        http = make_server("127.0.0.1", 0, self._answer, threaded=True)
        threading.Thread(target=http.serve_forever, daemon=True).start()
        os.environ.update(
            AWS_ENDPOINT_URL_S3=f"http://127.0.0.1:{http.port}",
            AWS_REGION="us-east-1",
            AWS_ACCESS_KEY_ID="made-up",
            AWS_SECRET_ACCESS_KEY="made-up",
            AWS_EC2_METADATA_DISABLED="true",
        )

    def put(self, key: str, content: bytes) -> str:
        self._objects.put_object(BUCKET, key, content)
        return f"{ROOT}/{key}"

    def run(self, title: str, function: Callable[..., str], *arguments: Any) -> None:
        """Print what `function` says and what it asked for. It is the driver, in a new process."""
        self.requests.clear()
        self.nbytes.clear()
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            self._driver = psutil.Process(process.submit(os.getpid).result())
            said = process.submit(function, *arguments).result()
        print(f"{title}: {self.requests.total():,} requests; {said}", flush=True)
        for key, count in sorted(self.requests.items()):
            print("    {:7}{:9}{:9}".format(*key), f"{count:5,} {self.nbytes[key] / 1e6:9.1f} MB")

    def _answer(self, environ: dict[str, Any], respond: Callable[..., Any]) -> Iterable[bytes]:
        request = Request(environ, populate_request=False)
        key = self._sender(environ["REMOTE_PORT"]), _kind_of_file(request), _method(request)
        sent = int(request.headers.get("x-amz-decoded-content-length", request.content_length or 0))
        time.sleep(LATENCY)
        answer = list(self._moto(environ, respond))
        moved = sent + sum(map(len, answer))
        with self._link if moved > PACKET_BYTES else nullcontext():
            time.sleep(moved / self.link_rate)
        with self._lock:
            self.requests[key] += 1
            self.nbytes[key] += moved
        return answer

    def _sender(self, port: int) -> str:
        with suppress(psutil.Error):
            if any(each.laddr.port == port for each in self._driver.net_connections("tcp4")):
                return "driver"
        return "tasks"


def _method(request: Request) -> str:
    if "list-type" in request.args:
        return "LIST"
    return "COPY" if "x-amz-copy-source" in request.headers else request.method


def _kind_of_file(request: Request) -> str:
    if request.path.startswith(f"/{BUCKET}/in/"):
        return "input"
    found = re.search(r"/(words|scratch)-|\.(owner|progress)", request.full_path)
    return (found[1] or found[2]) if found else "other"


def list_files(pattern: str) -> str:
    return f"{len(find_files([pattern], ReadOptions(), Storage()).files)} files"


def read_file(location: str) -> str:
    options, storage = ReadOptions(), Storage()
    (file,) = find_files([location], options, storage).files
    started = time.monotonic()
    batches = read_range(FileRange(file, 0, file.size), options, storage, Tally())
    text = sum(batch.column(0).nbytes for batch in batches)
    return f"{text / 1e6 / (time.monotonic() - started):.0f} MB of text a second"


def write_file(location: str) -> str:
    Storage().write(location, b"to load the client")
    before, block = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, os.urandom(MIB)
    with Storage().create(location) as file:
        for _ in range(WRITTEN_MIB):
            file.write(block)
    grown = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
    return f"the peak of memory grew by {grown >> 10} MiB"


def count(corpus: str) -> str:
    return bpe_spark.count(corpus, output=f"{ROOT}/counts", memory=SMALL_MEMORY, quiet=True)


def train(corpus: str) -> str:
    output = f"{ROOT}/tokenizer"
    bpe_spark.train(corpus, output=output, vocab_size=52_000, memory=SMALL_MEMORY)
    run = json.loads(Storage().read(f"{output}/run.json").to_pybytes())
    return (
        f"{len(run['rounds'])} rounds; {run['job_seconds']:.0f} s in jobs, of {run['seconds']:.0f}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--only", default="list,read,write,count,train")
    parser.add_argument("--link", type=float, default="inf", help="for count and train, in MB/s")
    arguments, server = parser.parse_args(), Server()
    wanted, text = arguments.only.split(","), arguments.corpus.read_bytes()
    if "list" in wanted:
        for number in range(FOLDERS):
            server.put(f"in/tree/{number}/a.txt", b"a line\n")
        for pattern in (f"{ROOT}/in/tree", f"{ROOT}/in/tree/**/*.txt"):
            server.run(f"listing {pattern}", list_files, pattern)
    if "read" in wanted:
        head = text[: text.rindex(b"\n", 0, READ_BYTES) + 1]
        packed = {
            "gz": pa.Codec("gzip", 1).compress(head, asbytes=True),
            "zst": pa.compress(head, "zstd", asbytes=True),
            "xz": lzma.compress(head, preset=0),
        }
        for extension, content in packed.items():
            server.run(f"reading .{extension}", read_file, server.put(f"in/a.{extension}", content))
    if "write" in wanted:
        server.link_rate = SLOW_LINK
        server.run(f"writing {WRITTEN_MIB} MiB", write_file, f"{ROOT}/large")
    server.link_rate = arguments.link * 1e6
    for command in (count, train):
        if command.__name__ in wanted:
            server.run(command.__name__, command, server.put("in/corpus.txt", text))


if __name__ == "__main__":
    main()
