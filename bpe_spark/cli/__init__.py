"""The `bpe-spark` command. Whatever the user can mend ends it with one line."""

import logging
import os
import sys
from collections.abc import Sequence

import click

import bpe_spark
from bpe_spark.cli.commands import COMMANDS
from bpe_spark.errors import BpeSparkError, printable

program = click.Group(
    commands=COMMANDS,
    help="Train tokenizers and encode corpora, on a Spark cluster or on one machine.",
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
click.version_option(bpe_spark.__version__, prog_name="bpe-spark")(program)


def main(arguments: Sequence[str] | None = None) -> None:
    # No kernel calls BLAS, whose idle threads take time from Spark's start.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # py4j logs a stack trace to the root logger whenever a call is interrupted.
    logging.getLogger().addHandler(logging.NullHandler())
    try:
        program.main(arguments, prog_name="bpe-spark", standalone_mode=False)
    except click.Abort:
        _fail("interrupted. Run the same command to resume.", 130)
    except click.exceptions.NoArgsIsHelpError as error:
        print(error.format_message())
    except click.ClickException as error:
        _fail(error.format_message(), 2)
    except (BpeSparkError, OSError) as error:
        _fail(str(error), 1)
    except MemoryError:
        _fail("the driver ran out of memory. Run the same command with a lower --memory.", 1)


def _fail(message: str, status: int) -> None:
    print("error: " + printable(message.replace("\n", " ")), file=sys.stderr)
    sys.exit(status)
