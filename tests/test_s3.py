"""Input, output and checkpoints on an S3 server, found through Spark's settings."""

import json
import time
from functools import partial
from unittest import mock

import faults
import pytest
from faults import OPTIONS, RECORDS, injected, tokenizer_files
from s3_server import ACCESS_KEY, SECRET_KEY, serving

import bpe_spark
from bpe_spark import BpeSparkError
from bpe_spark.storage.files import Storage


@pytest.fixture(scope="module")
def s3(spark, corpus):
    spark.sparkContext.addPyFile(faults.__file__)
    hadoop = spark.sparkContext._jsc.hadoopConfiguration()
    with serving() as server:
        lines = corpus.read_bytes().splitlines(keepends=True)
        server.put("data/corpus/a.txt", b"".join(lines[:1000]))
        server.put("data/corpus/more/b c.txt.gz", b"".join(lines[1000:]))
        before = {name: hadoop.get(name) for name in server.settings}
        for name, value in server.settings.items():
            hadoop.set(name, value)
        yield server
        for name, value in before.items():
            hadoop.unset(name) if value is None else hadoop.set(name, value)


@pytest.fixture
def train(train, spark):
    return partial(train, spark=spark)


@pytest.fixture(scope="module")
def expected(spark, corpus, tmp_path_factory):
    folder = tmp_path_factory.mktemp("expected")
    bpe_spark.train(corpus, output=folder, spark=spark, quiet=True, **OPTIONS)
    return tokenizer_files(folder)


def results(s3, folder):
    return {name: content for name, content in s3.files(folder).items() if name not in RECORDS}


def test_a_run_on_s3_resumes_renames_nothing_and_leaks_no_key(s3, train, expected, tmp_path, capfd):
    def run():
        train(
            "s3a://data/corpus",
            output="s3a://data/out",
            **OPTIONS,
            quiet=False,
            keep_checkpoints=True,
        )

    plan = {"round 2: counting fragments 1": faults.fail}
    with faults.small_budget(), injected(plan, tmp_path), pytest.raises(BpeSparkError) as error:
        run()
    with injected({}, tmp_path) as jobs:
        run()
    assert jobs[0] == "round 2: counting pairs"
    assert results(s3, "data/out") == expected
    assert not any("x-amz-copy-source" in request.headers for request in s3.requests)
    stored = s3.files("data/out", recursive=True)
    stages = json.loads(stored["checkpoints/bpe-spark.json"])["stages"].values()
    named = {f"checkpoints/{file['location']}" for stage in stages for file in stage["files"]}
    assert stored.keys() - expected.keys() - named == {*RECORDS, "checkpoints/bpe-spark.json"}
    everything = b"".join(stored.values()) + f"{error.value}{capfd.readouterr()}".encode()
    assert ACCESS_KEY.encode() not in everything and SECRET_KEY.encode() not in everything


def test_counts_on_s3(s3, spark, train, expected):
    bpe_spark.count("s3://data/corpus/**/*.txt*", output="s3://data/n", spark=spark, quiet=True)
    train(counts="s3://data/n", output="s3://data/from-counts", **OPTIONS)
    assert results(s3, "data/from-counts") == expected


def test_shards_on_s3_are_written_and_repaired(s3, spark, train, corpus):
    tokenizer = train(corpus)
    options = {"tokenizer": tokenizer, "format": "megatron", "shard_mb": 0.05, "quiet": True}

    def encode():
        bpe_spark.encode("s3a://data/corpus", output="s3a://data/ids", spark=spark, **options)
        return {name: ids for name, ids in s3.files("data/ids").items() if name.endswith(".bin")}

    first = encode()
    lines = [line.decode() for line in corpus.read_bytes().splitlines(keepends=True)]
    wanted = [id_ for each in tokenizer.to_tokenizers().encode_batch(lines) for id_ in each.ids]
    assert list(memoryview(b"".join(first[name] for name in sorted(first))).cast("H")) == wanted
    Storage(s3.settings).delete("s3a://data/ids/part-00001.bin")
    assert encode() == first


@pytest.mark.parametrize("moment", ["bpe-spark.json", "run.json", "vocab.json", "tokenizer.json"])
def test_a_second_run_takes_over_and_the_files_are_never_mixed(s3, train, expected, moment):
    """The worst case: the whole second run passes between the first's check and its write."""
    real, folder, waiting = Storage.write, f"data/twice-{moment}", [True]

    def second():
        train("s3a://data/corpus", output=f"s3a://{folder}", **OPTIONS, overwrite=True)

    def write(storage, location, content):
        if location.endswith(f"/{moment}") and waiting and waiting.pop():
            second()
        real(storage, location, content)

    stopped = pytest.raises(BpeSparkError, match="another run has taken over")
    with mock.patch.object(Storage, "write", write), stopped:
        train("s3a://data/corpus/a.txt", output=f"s3a://{folder}", vocab_size=300)
    assert results(s3, folder).items() <= expected.items()
    train("s3a://data/corpus", output=f"s3a://{folder}", **OPTIONS)
    assert results(s3, folder) == expected


def test_a_refused_upload_keeps_the_earlier_object(s3, monkeypatch):
    storage = Storage(s3.settings)
    storage.write("s3a://data/kept", b"earlier")
    monkeypatch.setattr(s3, "allows", lambda request: request.method not in ("PUT", "POST"))
    with pytest.raises(BpeSparkError, match=r"cannot write s3a://data/kept: .*ACCESS_DENIED"):
        storage.write("s3a://data/kept", b"later")
    assert storage.read("s3a://data/kept") == b"earlier"


def test_a_slow_link_holds_the_writer_back(s3, monkeypatch):
    arrived = []

    def slowly(request):
        if "partNumber" in request.args:
            time.sleep(0.2)
            arrived.append(request.args["partNumber"])
        return True

    monkeypatch.setattr(s3, "allows", slowly)
    with Storage(s3.settings).create("s3a://data/large") as file:
        for _ in range(35):
            file.write(bytes(1 << 20))
        assert len(arrived) == 3  # A part is 10 MiB, so the writer holds only the last 5.


def test_half_an_object_does_not_stay(s3):
    storage = Storage(s3.settings)
    with pytest.raises(KeyError), storage.create("s3a://data/half") as file:
        file.write(b"half")
        raise KeyError
    assert storage.size("s3a://data/half") is None


def test_wrong_keys_and_a_missing_bucket_are_one_line(s3, train, corpus, monkeypatch):
    with pytest.raises(BpeSparkError, match=r"^cannot write s3a://none/out.*NO_SUCH_BUCKET"):
        train(corpus, output="s3a://none/out")
    monkeypatch.setattr(s3, "allows", lambda request: False)
    with pytest.raises(BpeSparkError, match=r"^cannot list s3a://data/corpus: .*DENIED") as error:
        train("s3a://data/corpus")
    assert ACCESS_KEY not in str(error.value) and SECRET_KEY not in str(error.value)


def test_a_buckets_own_settings_and_an_endpoint_without_a_scheme(s3):
    settings = s3.settings | {"fs.s3a.access.key": "another", "fs.s3a.session.token": "another's"}
    own = {"access.key": ACCESS_KEY, "secret.key": SECRET_KEY, "endpoint": f" {s3.address}/ "}
    own["connection.ssl.enabled"] = "false"
    settings |= {f"fs.s3a.bucket.data.{name}": value for name, value in own.items()}
    assert Storage(settings).size("s3a://data/corpus/a.txt")
    assert "x-amz-security-token" not in s3.requests[-1].headers


def test_anonymous_access(s3, monkeypatch):
    provider = "org.apache.hadoop.fs.s3a.AnonymousAWSCredentialsProvider"
    storage = Storage(s3.settings | {"fs.s3a.aws.credentials.provider": provider})
    monkeypatch.setattr(s3, "allows", lambda request: "Authorization" not in request.headers)
    assert "a.txt" in storage.listing("s3a://data/corpus")
