"""Real Spark, in many rounds and with shuffles, gives the files that the pool gives in one.

`evaluate` is compared in test_evaluate.py, and the other commands run no tasks.
"""

from unittest import mock

import faults
import pytest
from faults import OPTIONS, SHUFFLED

import bpe_spark
from bpe_spark.engine.spark.classic import Classic
from bpe_spark.settings.text import MODELS


@pytest.fixture(scope="module")
def tokenizer(corpus, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tokenizer")
    with faults.no_session():
        bpe_spark.train(corpus, output=folder, quiet=True, **OPTIONS)
    return folder


@pytest.fixture
def both(spark, corpus, tmp_path):
    """Runs a command into `pool/` and `spark/`. Gives Spark's jobs and its count of shuffles."""

    def run(command, **options):
        options |= {"quiet": True, "partitions": 2}
        with faults.no_session():
            command(corpus, output=tmp_path / "pool", **options)
        with (
            faults.small_budget(),
            faults.injected({}, tmp_path / "marks") as jobs,
            mock.patch.object(
                Classic, "shuffle", autospec=True, side_effect=Classic.shuffle
            ) as shuffle,
        ):
            command(corpus, output=tmp_path / "spark", spark=spark, **options)
        return jobs, shuffle.call_count

    return run


@pytest.mark.parametrize("model", MODELS)
def test_train(both, tmp_path, model):
    jobs, shuffles = both(bpe_spark.train, model=model, vocab_size=700)
    assert faults.tokenizer_files(tmp_path / "spark") == faults.tokenizer_files(tmp_path / "pool")
    assert shuffles and any(job.startswith("round 2") for job in jobs)


def test_prune(both, tokenizer, tmp_path):
    _, shuffles = both(bpe_spark.prune, tokenizer=tokenizer, vocab_size=400)
    assert faults.tokenizer_files(tmp_path / "spark") == faults.tokenizer_files(tmp_path / "pool")
    assert shuffles


def test_count(both, tokenizer, tmp_path):
    _, shuffles = both(bpe_spark.count)
    with faults.no_session():
        trained = bpe_spark.train(counts=tmp_path / "spark", quiet=True, **OPTIONS)
    assert shuffles and trained.spec == bpe_spark.Tokenizer.load(tokenizer).spec


def test_encode(both, tokenizer, tmp_path):
    _, shuffles = both(bpe_spark.encode, tokenizer=tokenizer, **SHUFFLED)
    here, there = (
        [path.read_bytes() for path in sorted(tmp_path.glob(f"{engine}/part-*"))]
        for engine in ("pool", "spark")
    )
    assert shuffles and len(here) > 2 and here == there
