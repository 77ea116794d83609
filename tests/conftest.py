import os
import sys
from contextlib import nullcontext

import pytest
from corpora import mixed_text
from faults import no_session
from hypothesis import HealthCheck, settings

settings.register_profile(
    "quick", deadline=None, derandomize=True, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    PYSPARK_PYTHON=sys.executable,
    PYSPARK_DRIVER_PYTHON=sys.executable,
    SPARK_LOCAL_IP="127.0.0.1",
    TOKENIZERS_PARALLELISM="false",
)


@pytest.fixture(scope="session")
def spark():
    from pyspark.sql import SparkSession

    session = (
        SparkSession.builder.master("local[2]")
        .config("spark.ui.enabled", "false")
        .config("spark.ui.showConsoleProgress", "false")
        .config("spark.sql.shuffle.partitions", "2")
        .config("spark.python.unix.domain.socket.enabled", "true")
        .config("spark.driver.extraJavaOptions", "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC")
        .getOrCreate()
    )
    session.sparkContext.setLogLevel("OFF")
    yield session
    session.stop()


@pytest.fixture(autouse=True)
def pool_unless_spark_is_asked_for(request):
    """A call with no `spark=` would use the session that an earlier test left running."""
    with nullcontext() if "spark" in request.fixturenames else no_session():
        yield


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    """A file of about 200 kB in several scripts."""
    path = tmp_path_factory.mktemp("corpus") / "corpus.txt"
    path.write_bytes("".join(mixed_text(2500)).encode())
    return path


@pytest.fixture
def train(tmp_path):
    """`bpe_spark.train` quietly, into a new folder unless one is given."""
    import bpe_spark

    outputs = (tmp_path / f"tokenizer-{index}" for index in range(1000))

    def run(inputs=None, **options):
        defaults = {"output": next(outputs), "vocab_size": 1000, "quiet": True}
        return bpe_spark.train(inputs, **defaults | options)

    return run


@pytest.fixture
def small_budget(monkeypatch):
    """Call it to leave so little memory that a small corpus takes many rounds and shuffles."""
    from bpe_spark.engine.budget import Budget

    def shrink(symbols=3000, tables=200_000, shard=30_000):
        monkeypatch.setattr(Budget, "of", lambda memory: Budget(tables, symbols, shard))

    return shrink
