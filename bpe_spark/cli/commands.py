"""The subcommands. Each builds its request, and only then imports the code that runs it."""

from collections.abc import Callable, Sequence
from importlib import import_module
from itertools import count
from pathlib import Path
from typing import Any

import click

from bpe_spark.cli.options import INPUTS, as_parameter, config_option, given
from bpe_spark.garbage import collector_paused, freezing_after_pauses
from bpe_spark.settings.evaluating import EvaluateRequest
from bpe_spark.settings.option import declared_in
from bpe_spark.settings.requests import (
    CountRequest,
    EstimateRequest,
    PruneRequest,
    Request,
    TrainRequest,
)
from bpe_spark.settings.runtimes import CheckRequest, GgufRequest
from bpe_spark.settings.shard_requests import DecodeRequest, EncodeRequest
from bpe_spark.settings.training import TrainOptions

_INPUTS_AND_CONFIG = (INPUTS, config_option())


def _command(
    name: str,
    request_type: type[Request],
    *,
    arguments: Sequence[click.Parameter] = _INPUTS_AND_CONFIG,
    needs_output: bool = False,
    defaults: Callable[[], dict[str, Any]] = dict,
    prints_result: bool = False,
) -> click.Command:
    @freezing_after_pauses()
    def callback(**_: Any) -> None:
        request = request_type.of(**defaults() | given(click.get_current_context()))
        with collector_paused():
            module = import_module(f"bpe_spark.commands.{name}.command")
        result = module.run(request)
        if prints_result:
            click.echo(result)

    options = [
        as_parameter(each, required=needs_output and each.keyword == "output")
        for each in declared_in(request_type)
    ]
    parameters = [*arguments, *sorted(options, key=lambda option: not option.required)]
    return click.Command(name, callback=callback, params=parameters, help=request_type.__doc__)


def _unused_evaluation_folder() -> dict[str, Any]:
    names = ("evaluation" if number == 1 else f"evaluation-{number}" for number in count(1))
    return {"output": next(name for name in names if not Path(name).exists())}


# One recipe serves `count`, and then `train` on those counts.
_INPUTS_AND_RECIPE = (INPUTS, config_option(shared_with=declared_in(TrainOptions)))
_FOLDER_AND_TEXT = (
    click.Argument(["folder"], metavar="DIR"),
    click.Argument(["text_file"], required=False),
)
COMMANDS = [
    _command("train", TrainRequest, needs_output=True),
    _command("prune", PruneRequest, needs_output=True),
    _command("count", CountRequest, arguments=_INPUTS_AND_RECIPE, needs_output=True),
    _command("encode", EncodeRequest, needs_output=True),
    _command("decode", DecodeRequest, arguments=[click.Argument(["shards"])]),
    _command("evaluate", EvaluateRequest, defaults=_unused_evaluation_folder, prints_result=True),
    _command("estimate", EstimateRequest, prints_result=True),
    _command("check", CheckRequest, arguments=_FOLDER_AND_TEXT, prints_result=True),
    _command("gguf", GgufRequest, arguments=_FOLDER_AND_TEXT),
]
