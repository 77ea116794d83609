"""in_session.py session|dataframe COMMAND KEYWORDS: time one call in a running Spark session.

The seconds go to a file beside the output.
"""

import json
import sys
import tempfile
import time
from pathlib import Path

from pyspark.sql import DataFrame, SparkSession, functions
from tasks import head_of

import bpe_spark

_WARM_UP_BYTES = 10 << 20


def main() -> None:
    via, command, keywords = *sys.argv[1:3], json.loads(sys.argv[3])
    builder = SparkSession.builder.master("local[*]").config("spark.ui.enabled", "false")
    spark = builder.config("spark.driver.host", "127.0.0.1").getOrCreate()

    def call(keywords: dict, files: list[str]) -> None:
        """On `files`, which take the place of the inputs and keep their names."""
        if files:
            sources = map(lines_of, files) if via == "dataframe" else files
            keywords = keywords | {"inputs": dict(zip(keywords["inputs"], sources, strict=True))}
        getattr(bpe_spark, command)(**keywords, spark=spark)

    def lines_of(file: str) -> DataFrame:
        """Spark drops line ends, which the other interfaces keep."""
        text = functions.concat("value", functions.lit("\n")).alias("text")
        return spark.read.text(file, lineSep="\n").select(text)

    files = keywords.get("inputs", [])
    with tempfile.TemporaryDirectory() as folder:
        # A running session has Python workers, and they have imported what they need.
        heads = [f"{folder}/head-{number}.txt" for number in range(len(files))]
        for head, file in zip(heads, files, strict=True):
            Path(head).write_bytes(head_of(file, _WARM_UP_BYTES))
        small_shards = {"shard_mb": 1} if command == "encode" else {}
        call(keywords | small_shards | {"output": f"{folder}/output"}, heads)
    started = time.perf_counter()
    call(keywords, files)
    seconds = time.perf_counter() - started
    Path(keywords["output"]).with_suffix(".seconds").write_text(str(seconds))
    spark.stop()


if __name__ == "__main__":
    main()
