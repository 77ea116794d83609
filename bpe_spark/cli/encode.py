"""`bpe-spark encode`"""

from typing import Any

import click

import bpe_spark
from bpe_spark.cli import options
from bpe_spark.cli.options import option
from bpe_spark.settings.encoding import FORMATS


@click.command()
@options.inputs
@option("--tokenizer", "PATH|NAME", "A tokenizer.json, its folder, or a Hub name.", required=True)
@options.output
@option("--format", FORMATS, "Of the shards. [default: parquet]")
@option("--bos", "TOKEN", "Put this token before each document.")
@option("--eos", "TOKEN", "Put this token after each document.")
@option("--split-special-tokens", bool, "Encode a special token's text as ordinary text.")
@option("--keep-column keep_columns", "NAME", "Keep it beside the ids. Repeatable.", multiple=True)
@option("--shuffle", int, "Shuffle documents across shards.", metavar="SEED")
@option("--shard-mb", float, "MB of input for each shard. [default: a 64th, from 16 to 256]")
@options.reading
@options.resources
def encode(**arguments: Any) -> None:
    """Encode files, folders or globs into shards of ids. The same command resumes it."""
    bpe_spark.encode(**options.given(arguments))
