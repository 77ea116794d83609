"""Locations, whole-or-nothing writes, and what Spark's settings become. No store is contacted."""

import os
import subprocess
import sys
from unittest import mock

import embedded_jvm
import pytest
from pyarrow import fs

from bpe_spark import BpeSparkError
from bpe_spark.errors import DamagedFileError
from bpe_spark.storage import stores
from bpe_spark.storage.files import Storage, absolute
from bpe_spark.storage.records import RecordFormat
from bpe_spark.storage.stores import azure_options, s3_options, settings_prefixes

AZURE = "account.dfs.core.windows.net"


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        if name != "AWS_EC2_METADATA_DISABLED":
            monkeypatch.delenv(name)
    monkeypatch.setattr(fs, "resolve_s3_region", {"data": "eu-north-1"}.get)
    yield
    stores.connect.cache_clear()


@pytest.mark.parametrize(
    ("given", "location"),
    [
        ("file:///a/b/", "/a/b"),
        ("file:/a/b", "/a/b"),
        ("/a/12:30/b", "/a/12:30/b"),
        ("s3a://bucket/a/", "s3a://bucket/a"),
        ("s3a://bucket/part-?/lang=en/a:b@c", "s3a://bucket/part-?/lang=en/a:b@c"),
        ("hdfs:/a", "hdfs:///a"),
        ("hdfs://name:8020/me@home", "hdfs://name:8020/me@home"),
        (f"abfss://box@{AZURE}/a", f"abfss://box@{AZURE}/a"),
    ],
)
def test_absolute(given, location):
    assert absolute(given) == location


@pytest.mark.parametrize(
    "uri",
    [
        "https://hush@host/a",
        "s3a://id:7/hush@bucket",
        "s3a://id:hush@bucket/a",
        "s3a://id:hush/hush+@bucket",
        f"abfs://b@{AZURE}/a?sig=hush",
    ],
)
def test_credentials_in_a_uri_are_refused_and_not_repeated(uri):
    with pytest.raises(BpeSparkError, match="holds credentials") as error:
        absolute(uri)
    assert "hush" not in str(error.value)


def test_a_scheme_that_only_spark_knows_is_no_local_folder():
    with pytest.raises(BpeSparkError, match=r"cannot open dbfs://.*pass a DataFrame"):
        Storage().resolve(absolute("dbfs:/mnt/out"))


def test_a_write_that_fails_leaves_the_earlier_file_and_no_draft(tmp_path):
    Storage().write(f"{tmp_path}/file", b"earlier")
    with pytest.raises(FileNotFoundError), Storage().create(f"{tmp_path}/file") as file:
        file.write(b"half")
        (tmp_path / "the caller's input").read_bytes()
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"file": b"earlier"}


def test_a_record_is_checked_and_versioned(tmp_path):
    first, second = (RecordFormat("a.json", "a", version) for version in (1, 2))
    second.write(Storage(), str(tmp_path), {"sizes": {1000: "a", 200: "b"}})
    assert second.read(Storage(), str(tmp_path))["sizes"] == {"1000": "a", "200": "b"}
    with pytest.raises(BpeSparkError, match="newer"):
        first.read(Storage(), str(tmp_path))
    (tmp_path / "a.json").write_text((tmp_path / "a.json").read_text().replace("200", "201"))
    with pytest.raises(DamagedFileError):
        second.read(Storage(), str(tmp_path))


def s3(**settings):
    return s3_options("data", {f"fs.s3a.{k.replace('_', '.')}": v for k, v in settings.items()})


@pytest.mark.parametrize("filled_in", [{"endpoint": "s3.amazonaws.com"}, {"endpoint_region": "x"}])
def test_on_aws_the_bucket_gives_the_region(filled_in):
    options = s3(**filled_in, assumed_role_arn="", access_key="")
    assert options["region"] == "eu-north-1"
    assert not options.keys() & {"endpoint_override", "role_arn", "access_key", "anonymous"}


@pytest.mark.parametrize(
    ("endpoint", "address"),
    [
        ("s3.eu-west-2.amazonaws.com", ("https", "s3.eu-west-2.amazonaws.com", "eu-west-2")),
        ("http://store:9000/", ("http", "store:9000", "us-east-1")),
        ("store:9000", ("https", "store:9000", "us-east-1")),
    ],
)
def test_s3_endpoints(endpoint, address, monkeypatch):
    def found(options):
        return options["scheme"], options["endpoint_override"], options["region"]

    assert found(s3(endpoint=endpoint)) == address
    monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
    assert found(s3(endpoint="s3.amazonaws.com")) == address


def test_s3_identities():
    keys = {"access_key": "id", "secret_key": "hush", "assumed_role_arn": "role"}
    assert s3(**keys).items() >= {"access_key": "id", "secret_key": "hush"}.items()
    assert "role_arn" not in s3(**keys)
    role = s3(**keys, aws_credentials_provider="auth.AssumedRoleCredentialProvider")
    assert role["role_arn"] == "role" and "access_key" not in role
    chain = "SimpleAWSCredentialsProvider, AnonymousAWSCredentialsProvider"
    assert s3(aws_credentials_provider=chain)["anonymous"]
    assert "anonymous" not in s3(**keys, aws_credentials_provider=chain)
    with pytest.raises(BpeSparkError, match="with CSE-KMS"):
        s3(encryption_algorithm="CSE-KMS")
    assert "hush" not in repr(Storage({"fs.s3a.secret.key": "hush"}))


@pytest.mark.parametrize(
    "uri", [f"abfss://box@{AZURE}/a/b", "wasbs://box@account.blob.core.windows.net/a/b"]
)
def test_azure_uris(uri):
    system, path = Storage({f"fs.azure.account.key.{AZURE}": "a2V5"}).resolve(uri)
    options = system.__reduce__()[1][0]
    assert (options["account_name"], options["account_key"], path) == ("account", "a2V5", "box/a/b")
    assert settings_prefixes(uri, None, "s3", "gs://a") == {"fs.azure."}


def test_azure_identities():
    sas = {"fs.azure.sas.box.account.blob.core.windows.net": "sig=1"}
    assert azure_options("box", AZURE, sas)["sas_token"] == "?sig=1"
    assert "sas_token" not in azure_options("other", AZURE, sas)
    oauth = {
        "fs.azure.account.auth.type": "OAuth",
        f"fs.azure.account.oauth2.client.id.{AZURE}": "id",
        "fs.azure.account.oauth2.client.secret": "hush",
        "fs.azure.account.oauth2.client.endpoint": "https://login.example/tenant/oauth2/token",
    }
    wanted = {"client_id": "id", "client_secret": "hush", "tenant_id": "tenant"}
    assert azure_options("box", AZURE, oauth).items() >= wanted.items()
    with pytest.raises(BpeSparkError, match="not of the form container@account"):
        Storage().resolve("abfs://box/a")


class LikeHdfs:
    """A local disk that, as pyarrow's HDFS does, tells no errors apart."""

    type_name = "hdfs"

    def __getattr__(self, name):
        def call(*arguments, **options):
            if name == "copy_file":
                raise OSError("HDFS failed")
            try:
                return getattr(fs.LocalFileSystem(), name)(*arguments, **options)
            except OSError:
                raise OSError("HDFS failed") from None

        return call


@pytest.mark.parametrize(
    ("start", "server"),
    [("hdfs://", ("default", 0)), ("hdfs://ha", ("hdfs://ha", 0)), ("hdfs://n:9", ("hdfs://n", 9))],
)
def test_hdfs(start, server, tmp_path, monkeypatch):
    monkeypatch.setattr(fs, "HadoopFileSystem", mock.Mock(return_value=LikeHdfs()))
    storage, folder = Storage(), f"{start}{tmp_path}/out"
    storage.write(f"{folder}/a", b"earlier")
    storage.write(f"{folder}/a", b"new")
    storage.copy(f"{folder}/a", f"{folder}/b")
    storage.delete(f"{folder}/missing")
    with pytest.raises(FileNotFoundError):
        storage.read(f"{folder}/missing")
    assert storage.listing(folder) == {"a": 3, "b": 3}
    fs.HadoopFileSystem.assert_called_once_with(*server, replication=0)


def test_the_jvm_of_libhdfs_lives_through_sparks_tasks_and_leaves_ctrl_c_to_python(tmp_path):
    command = [sys.executable, embedded_jvm.__file__]
    variables = {name: value for name, value in os.environ.items() if name != "LIBHDFS_OPTS"}
    done = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)
    assert done.stdout.split() == ["task", "task", "interrupted"], done.stderr


def test_the_cache_is_private_and_needs_no_home(tmp_path):
    def folder(**environment):
        code = "from bpe_spark.kernels.cache import cache_folder; print(cache_folder(), end='')"
        environment = os.environ | {"XDG_CACHE_HOME": "", "TMPDIR": str(tmp_path)} | environment
        return subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)

    assert folder(HOME=str(tmp_path)) == f"{tmp_path}/.cache/bpe-spark"
    temporary = tmp_path / f"bpe-spark-{os.getuid()}"
    assert folder(HOME=os.devnull) == str(temporary)
    temporary.chmod(0o777)
    scratch = folder(HOME=os.devnull, SPARK_LOCAL_DIRS=f"{tmp_path}/a,{tmp_path}/b")
    assert scratch == f"{tmp_path}/a/{temporary.name}"
