"""connect_client.py URL CORPUS S3_URI: a caller with a Spark Connect session, and no Java.

It is run in the folder where the manual's commands have made `bpe_spark.zip`.
"""

import json
import re
import sys
import traceback
from pathlib import Path
from unittest import mock

import engine_checks
import faults
from pyspark.sql import SparkSession

import bpe_spark
from bpe_spark.engine.engine import open_engine
from bpe_spark.engine.spark.connect import Connect

url, corpus, s3 = sys.argv[1:]
spark = SparkSession.builder.remote(url).getOrCreate()
report = {}


def noting(name, work, *arguments, **options):
    try:
        work(*arguments, **options)
        report[name] = "done"
    except Exception as error:
        report[name] = f"{error}\n{traceback.format_exc()}"


def train(name, inputs=corpus, **options):
    noting(name, bpe_spark.train, inputs, **faults.OPTIONS | {"output": name} | options)


train("unshipped")
manual = (Path(__file__).parent.parent / "docs/cluster.md").read_text()
exec(re.search(r"^spark\.addArtifacts\(.*", manual, re.MULTILINE)[0])
spark.addArtifacts(engine_checks.__file__, pyfile=True)

with faults.small_budget():
    train("files", spark=spark)
lines = Path(corpus).read_bytes().decode().split("\n")[:-1]
frame = spark.createDataFrame([(line + "\n",) for line in lines], "text string")
train("frame", frame)
train("s3", f"{s3}/corpus.txt", output=f"{s3}/connect")
encoded = bpe_spark.encode(frame, tokenizer="files")
report["ids"] = {row.text: row.input_ids for row in encoded.collect()}
noting("encode", bpe_spark.encode, corpus, tokenizer="files", output="shards", **faults.SHUFFLED)
noting("count", bpe_spark.count, frame, output="counts")
noting("evaluate", bpe_spark.evaluate, corpus, tokenizers={"ours": "files"}, output="evaluation")
noting("prune", bpe_spark.prune, frame, tokenizer="files", vocab_size=400, output="pruned")
noting("estimate", bpe_spark.estimate, corpus)

with open_engine() as engine:
    for check in engine_checks.CHECKS:
        noting(check.__name__, engine_checks.on_cluster, engine, Path("work").absolute(), check)
    with mock.patch.object(Connect, "_partitions_by_id", False):
        check = engine_checks.a_shuffle_brings_each_buckets_blocks_together
        noting("before 4.1", engine_checks.on_cluster, engine, Path("work").absolute(), check)
report["tags"] = list(spark.getTags())
Path("report.json").write_text(json.dumps(report))
