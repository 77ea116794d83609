"""Connect pyarrow to S3, Azure, GCS and HDFS, with the settings that Spark has for them."""

import faulthandler
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

import pyarrow as pa
from pyarrow import fs

from bpe_spark.errors import BpeSparkError, one_line

_S3 = ("s3", "s3a", "s3n")
_AZURE = ("abfs", "abfss", "wasb", "wasbs")
_HDFS = ("hdfs", "viewfs")
# libhdfs starts a JVM in each process. Its heap could grow to a quarter of the machine's memory,
# and without -Xrs it would take Ctrl-C and SIGTERM from Python.
_LIBHDFS_OPTIONS = "-Xmx256m -Xrs"
_LIBHDFS_BYTES = 512 << 20  # That heap, and as much again for the rest of the JVM.
_AWS_REGION = re.compile(r"[.-]([a-z]{2}(?:-[a-z]+)+-\d+)\.(?:vpce\.)?amazonaws\.com")


def settings_prefixes(*locations: object) -> set[str]:
    """How the names start of the Hadoop settings that `locations` need."""
    prefixes = dict.fromkeys(_S3, "fs.s3a.") | dict.fromkeys(_AZURE, "fs.azure.")
    schemes = {str(each).partition("://")[0] for each in locations if "://" in str(each)}
    return {prefixes[scheme] for scheme in schemes & prefixes.keys()}


def file_system(
    scheme: str, authority: str, hadoop: Mapping[str, str]
) -> tuple[fs.FileSystem, str]:
    """The file system of `scheme://authority`, and the path in it at which URIs start."""
    if scheme in _HDFS:
        # A JVM raises and handles SIGSEGV in its ordinary work, which Python's fault handler
        # takes for a crash. Spark turns that handler on again for each task.
        faulthandler.disable()
    return connect(scheme, authority, frozenset(hadoop.items()))


@lru_cache(maxsize=16)
def connect(
    scheme: str, authority: str, hadoop: frozenset[tuple[str, str]]
) -> tuple[fs.FileSystem, str]:
    """What `file_system` returns. It is kept, so that each store is connected to once."""
    way_out = "Check the URI and Spark's settings for it."
    try:
        if scheme in _S3:
            return fs.S3FileSystem(**s3_options(authority, dict(hadoop))), authority
        if scheme in _AZURE:
            container, _, host = authority.partition("@")
            return fs.AzureFileSystem(**azure_options(container, host, dict(hadoop))), container
        if scheme in _HDFS:
            way_out = "Every machine needs libhdfs, with JAVA_HOME, HADOOP_HOME and CLASSPATH set."
            host, _, port = authority.partition(":")
            os.environ.setdefault("LIBHDFS_OPTS", _LIBHDFS_OPTIONS)
            # 0 leaves the port and the number of copies to Hadoop's own files.
            name = f"{scheme}://{host}" if host else "default"
            return fs.HadoopFileSystem(name, int(port or 0), replication=0), ""
        if scheme not in ("gs", "gcs"):
            way_out = "Use a path, or an s3a, gs, abfss, wasbs or hdfs URI, or pass a DataFrame."
        return fs.FileSystem.from_uri(f"{scheme}://{authority}/")
    except (OSError, ValueError, ImportError, pa.ArrowException) as error:
        cause = one_line(error)
        raise BpeSparkError(f"cannot open {scheme}://{authority}: {cause}. {way_out}") from None


def s3_options(bucket: str, hadoop: Mapping[str, str]) -> dict[str, Any]:
    """The arguments of `S3FileSystem` that mean what `fs.s3a.*` means to Hadoop."""
    own = _under(f"fs.s3a.bucket.{bucket}.", hadoop)
    settings = _under("fs.s3a.", hadoop) | own
    encryption = settings.get("encryption.algorithm") or settings.get(
        "server-side-encryption-algorithm", ""
    )
    if re.fullmatch("SSE-C|CSE-.*", encryption):
        raise BpeSparkError(
            f"Spark is set to encrypt s3a://{bucket} with {encryption}, which pyarrow cannot do. "
            "Pass a DataFrame as the input, and put --output in another bucket."
        )
    options = {
        "allow_delayed_open": True,  # A small file takes one request, not three.
        "background_writes": False,  # Their queue has no bound, and a slow link would fill memory.
        "connect_timeout": 10,
        "request_timeout": 60,
        "retry_strategy": fs.AwsStandardS3RetryStrategy(max_attempts=5),
    }
    if host := settings.get("proxy.host"):
        proxy = {"scheme": "http", "host": host, "port": int(settings.get("proxy.port") or 80)}
        login = {name: settings.get(f"proxy.{name}") for name in ("username", "password")}
        options["proxy_options"] = proxy | login
    return options | _s3_identity(settings, own) | _s3_address(bucket, settings)


def _s3_identity(settings: Mapping[str, str], own: Mapping[str, str]) -> dict[str, Any]:
    """Empty where the AWS SDK should find it: in the environment, a profile or a machine's role."""
    providers = settings.get("aws.credentials.provider", "")
    if "AssumedRole" in providers and settings.get("assumed.role.arn"):
        return {"role_arn": settings["assumed.role.arn"]}
    # A session token belongs to the keys that it was issued with.
    keys = own if own.get("access.key") else settings
    given = keys.get("access.key") or keys.get("secret.key")
    if "Anonymous" in providers.partition(",")[0] or (
        "Anonymous" in providers and not given and "AWS_ACCESS_KEY_ID" not in os.environ
    ):
        return {"anonymous": True}
    names = {
        "access_key": "access.key",
        "secret_key": "secret.key",
        "session_token": "session.token",
    }
    return {option: keys[name] for option, name in names.items() if given and keys.get(name)}


def _s3_address(bucket: str, settings: Mapping[str, str]) -> dict[str, Any]:
    endpoint = settings.get("endpoint", "")
    if endpoint == "s3.amazonaws.com":  # What Spark 3.5 fills in when none is set.
        endpoint = ""
    endpoint = endpoint or _environment("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL")
    region = settings.get("endpoint.region") or _environment("AWS_REGION", "AWS_DEFAULT_REGION")
    if not endpoint:
        # Spark 4 fills in a region too. Hadoop follows a bucket to its own, and pyarrow does not.
        with suppress(OSError):
            region = fs.resolve_s3_region(bucket)
        return {"region": region or "us-east-1"}
    if named := _AWS_REGION.search(endpoint):
        region = named[1]
    scheme, _, address = endpoint.rpartition("://")
    plain = settings.get("connection.ssl.enabled", "").lower() == "false"
    return {
        "endpoint_override": address.rstrip("/"),
        "scheme": scheme or ("http" if plain else "https"),
        "region": region or "us-east-1",
    }


def azure_options(container: str, host: str, hadoop: Mapping[str, str]) -> dict[str, Any]:
    """The arguments of `AzureFileSystem` for `container@host`, from `fs.azure.*`."""
    if not (parts := re.fullmatch(r"([^.]+)\.(?:dfs|blob)\.(.+)", host)):
        raise ValueError("it is not of the form container@account.dfs.core.windows.net")
    account, cloud = parts.groups()

    def setting(name: str) -> str | None:
        ends = (f".{host}", f".{account}.dfs.{cloud}", f".{account}.blob.{cloud}", "")
        return next(filter(None, (hadoop.get(f"fs.azure.{name}{end}") for end in ends)), None)

    options: dict[str, Any] = {
        "account_name": account,
        "blob_storage_authority": f".blob.{cloud}",
        "dfs_storage_authority": f".dfs.{cloud}",
    }
    if ":" in (endpoint := setting("abfs.endpoint") or ""):  # Such as Azurite's address and port.
        scheme = "http" if (setting("always.use.https") or "").lower() == "false" else "https"
        for service in ("blob", "dfs"):
            options[f"{service}_storage_authority"] = endpoint
            options[f"{service}_storage_scheme"] = scheme
    if setting("account.auth.type") == "OAuth":
        options["client_id"] = setting("account.oauth2.client.id")
        tenant = re.search(r"//[^/]+/([^/]+)/", setting("account.oauth2.client.endpoint") or "")
        if tenant and (secret := setting("account.oauth2.client.secret")):
            options |= {"tenant_id": tenant[1], "client_secret": secret}
    elif token := setting(f"sas.{container}") or setting("sas.fixed.token"):
        options["sas_token"] = "?" + token.lstrip("?")
    elif key := setting("account.key"):
        options["account_key"] = key
    return options


def _under(prefix: str, settings: Mapping[str, str]) -> dict[str, str]:
    found = (name for name in settings if name.startswith(prefix))
    return {name.removeprefix(prefix): settings[name].strip() for name in found}


def _environment(*names: str) -> str:
    return next(filter(None, map(os.environ.get, names)), "")


def client_memory(*locations: str) -> int:
    """The bytes that a process needs beside its budget to reach these places: libhdfs's JVM."""
    schemes = {location.partition("://")[0] for location in locations}
    return 0 if schemes.isdisjoint(_HDFS) else _LIBHDFS_BYTES
