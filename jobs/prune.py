"""spark-submit [Spark's options] jobs/prune.py <the arguments of `bpe-spark prune`>"""

import sys

from bpe_spark.cli import main

if __name__ == "__main__":
    main(["prune", *sys.argv[1:]])
