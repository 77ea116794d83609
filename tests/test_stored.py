"""What earlier releases stored still opens. The files under `stored/` are never written again."""

import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import bpe_spark
from bpe_spark import BpeSparkError, Tokenizer
from bpe_spark.stages.counts import RECORD
from bpe_spark.storage.files import Storage

TEXTS = ["low lower lowest\n", "new newer newest\n", "wide wider widest\n"] * 3


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(Path(__file__).parent / "stored" / "version-1", tmp_path / "stored")


def test_counts_train(train, stored):
    assert train(counts=stored / "counts").spec == train(TEXTS).spec


def test_checkpoints_resume(train, stored, capsys):
    resumed = train(TEXTS, output=stored / "tokenizer", overwrite=True, quiet=False)
    log = capsys.readouterr().err
    assert "resuming after round 1: 5 merges" in log and "counting words" not in log
    assert resumed.spec == train(TEXTS).spec


def test_token_shards_are_recognised(spark, stored, capsys):
    tokenizer = Tokenizer.load(stored / "tokenizer")
    bpe_spark.encode(TEXTS, tokenizer=tokenizer, output=stored / "shards", spark=spark)
    assert "nothing to do" in capsys.readouterr().err
    assert pq.read_table(stored / "shards")["input_ids"].to_pylist() == tokenizer.encode_batch(
        TEXTS
    )


def test_a_later_version_is_refused(train, stored):
    RECORD._replace(version=2).write(Storage(), str(stored / "counts"), {"finished": True})
    with pytest.raises(BpeSparkError, match="newer bpe-spark"):
        train(counts=stored / "counts")
