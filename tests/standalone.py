"""Real servers on loopback, whose Python lacks bpe-spark: a standalone cluster, and Connect."""

import os
import socket
import subprocess
import sysconfig
import venv
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import psutil
import pyspark
from faults import wait_for

_QUICK_JVM = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"
_MASTER = "-Dspark.master.rest.enabled=false -Dspark.deploy.maxExecutorRetries=-1"


class Standalone(NamedTuple):
    url: str
    root: Path
    """Has the workers' folders, `worker-0` and `worker-1`, and their temporary one, `tmp`."""
    environment: dict
    """For spark-submit. As the workers', but with a home."""


def bare_python(folder):
    """An environment with all of this one's packages except ours."""
    venv.create(folder, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(folder)}))
    for entry in Path(pyspark.__file__).parent.parent.iterdir():
        if "bpe_spark" not in entry.name:
            (packages / entry.name).symlink_to(entry)
    return folder / "bin/python"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def _bare_environment(root):
    python, spark = bare_python(root / "python"), Path(pyspark.__file__).parent
    return {k: v for k, v in os.environ.items() if not k.startswith("PYTHONPATH")} | {
        "PATH": os.pathsep.join([str(python.parent), str(spark / "bin"), os.environ["PATH"]]),
        "PYSPARK_PYTHON": str(python),
        "PYSPARK_DRIVER_PYTHON": str(python),
        "SPARK_HOME": str(spark),
        "SPARK_CONF_DIR": str(root / "conf"),
        "SPARK_LOCAL_IP": "127.0.0.1",
        "SPARK_SUBMIT_OPTS": _QUICK_JVM,
    }


def _kill(daemon):
    with suppress(psutil.NoSuchProcess):
        for process in [*psutil.Process(daemon.pid).children(recursive=True), daemon]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
    daemon.wait()


@contextmanager
def connect_server(root, settings, variables):
    """Yields its URL."""
    environment, port, log = _bare_environment(root) | variables, free_port(), root / "log"
    settings = settings | {
        "spark.master": "local[2]",
        "spark.ui.enabled": "false",
        "spark.local.dir": root,
        "spark.connect.grpc.binding.address": "127.0.0.1",
        "spark.connect.grpc.binding.port": port,
        "spark.python.worker.faulthandler.enabled": "true",
    }
    command = ["spark-submit", "--class", "org.apache.spark.sql.connect.service.SparkConnectServer"]
    command += [part for name, value in settings.items() for part in ("-c", f"{name}={value}")]
    with log.open("w") as file:
        server = subprocess.Popen(command, env=environment, cwd=root, stdout=file, stderr=file)
    try:
        wait_for(lambda: server.poll() is not None or "server started" in log.read_text())
        assert server.poll() is None, log.read_text()
        yield f"sc://127.0.0.1:{port}"
    finally:
        _kill(server)


@contextmanager
def standalone(root, cores=1):
    environment, spark = _bare_environment(root), Path(pyspark.__file__).parent
    (root / "tmp").mkdir()
    # Not even root can make a folder in such a home.
    homeless = {"HOME": os.devnull, "XDG_CACHE_HOME": "", "TMPDIR": str(root / "tmp")}
    noting = {"JAVA_TOOL_OPTIONS": _QUICK_JVM, "NUMBA_DEBUG_CACHE": "1"}
    port, log, daemons = free_port(), root / "daemons.log", []
    url = f"spark://127.0.0.1:{port}"

    def start(kind, host, *arguments):
        name = f"org.apache.spark.deploy.{kind.lower()}.{kind}"
        command = [spark / "bin/spark-class", name, "--host", host, "--webui-port", 0]
        with log.open("a") as file:
            process = subprocess.Popen(
                list(map(str, [*command, *arguments])),
                env=environment | homeless | noting | {"SPARK_MASTER_OPTS": _MASTER},
                cwd=root,
                stdout=file,
                stderr=file,
            )
        daemons.append(process)

    def logged(text, times):
        assert all(each.poll() is None for each in daemons), log.read_text()
        return log.read_text().count(text) >= times

    try:
        start("Master", "127.0.0.1", "--port", port)
        wait_for(lambda: logged("New state: ALIVE", 1))
        # Spark speculates only on another host, and goes by the name.
        for index, host in enumerate(["127.0.0.1", "localhost"]):
            start("Worker", host, url, "-c", cores, "-m", "2g", "-d", root / f"worker-{index}")
        wait_for(lambda: logged("Successfully registered with master", 2))
        yield Standalone(url, root, environment)
    finally:
        for daemon in daemons:
            _kill(daemon)
