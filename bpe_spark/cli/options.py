"""Groups of command-line options. Their defaults and checks are in `bpe_spark.settings`."""

import re
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from bpe_spark.settings.reading import FORMATS
from bpe_spark.settings.text import MODELS, NORMAL_FORMS, ROLES, TEMPLATES

_Decorator = Callable[[Any], Any]


def group(*decorators: _Decorator) -> _Decorator:
    def decorate(function: Any) -> Any:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


def option(names: str, kind: Any, help: str, **more: Any) -> _Decorator:
    """`kind` is a type, the word that stands for a text value, or a tuple of choices."""
    if kind is bool:
        more |= {"is_flag": True}
    elif isinstance(kind, str):
        more |= {"metavar": kind}
    else:
        more |= {"type": click.Choice(kind) if isinstance(kind, tuple) else kind}
    return click.option(*names.split(), help=help, **more)


def given(arguments: dict[str, Any]) -> dict[str, Any]:
    """The options that were set, so that all others take the Python API's defaults."""
    for name in arguments["inputs"]:
        if not name or "\n" in name:  # The Python API would take such a list for documents.
            raise click.UsageError(f"the INPUT {name!r} is not the name of a file or a folder.")
    return {
        name: value
        for name, value in arguments.items()
        if value is not None and value is not False and value not in ((), {})
    } | {"inputs": list(arguments["inputs"]) or None}


def _read_config(context: click.Context, _: Any, path: str | None) -> None:
    """Take the defaults of the other options from a TOML file."""
    if not path:
        return
    try:
        config = tomllib.loads(Path(path).read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise click.UsageError(f"cannot read {path} as UTF-8 TOML: {error}") from None
    known = {
        spelling.lstrip("-").replace("-", "_"): parameter
        for parameter in context.command.params
        for spelling in (*parameter.opts, parameter.name or "")
    }
    context.default_map = {}
    for key, value in config.items():
        if not (parameter := known.get(key.replace("-", "_"))):
            raise click.UsageError(f"{path} sets {key!r}, which is not an option of this command.")
        if isinstance(value, dict):
            value = [f"{name}={each}" for name, each in value.items()]
        if parameter.multiple or parameter.nargs < 0:
            value = value if isinstance(value, list) else [value]
        elif isinstance(value, list):
            value = ",".join(map(str, value))
        context.default_map[parameter.name or ""] = value if isinstance(value, list) else str(value)


def _sizes(_: Any, __: Any, text: str | None) -> int | list[int] | None:
    if text is None:
        return None
    if not re.fullmatch(r"[1-9]\d*(, ?[1-9]\d*)*", text):
        raise click.BadParameter(f"{text!r} is not a size such as 32000, or several: 32000,64000.")
    sizes = [int(size) for size in text.split(",")]
    return sizes if len(sizes) > 1 else sizes[0]


def _weights(_: Any, __: Any, texts: tuple[str, ...]) -> dict[str, str]:
    if not all("=" in text for text in texts):
        raise click.BadParameter("write it as INPUT=WEIGHT, such as wiki/=2.5.")
    return {text.rpartition("=")[0]: text.rpartition("=")[2] for text in texts}


def _unescaped(_: Any, __: Any, text: str | None) -> str | None:
    escapes = {"n": "\n", "r": "\r", "t": "\t", "f": "\f", "0": "\0", "\\": "\\"}
    return text and re.sub(r"\\([nrtf0\\])", lambda match: escapes[match[1]], text)


inputs = group(
    click.argument("inputs", nargs=-1, metavar="INPUT..."),
    option(
        "--config",
        "FILE",
        "A TOML file of options. The command line overrides it.",
        is_eager=True,
        expose_value=False,
        callback=_read_config,
    ),
)
output = group(
    option("--output -o", "DIR", "Where to write: a folder or a URI.", required=True),
    option("--overwrite", bool, "Replace a different, finished result."),
)
base = option("--base", "TOKENIZER", "A byte-level BPE to extend: a path or a Hugging Face name.")
training = group(
    option("--vocab-size", "N[,N...]", "Tokens in all. [default: 30000]", callback=_sizes),
    option("--min-frequency", int, "The least count of a merged pair. [default: 2]"),
    option("--max-token-length", int, "The most bytes in a token.", metavar="BYTES"),
    option(
        "--character-coverage",
        float,
        "The share of text that the alphabet covers. [default: 0.9995; 0.9999 for wordpiece]",
        metavar="FRACTION",
    ),
    base,
    option("--superword-from", int, "From this vocabulary size on, tokens may span spaces."),
    option("--superword-pattern", "REGEX", "The split from there on. [default: SuperBPE's]"),
)
splitting = group(
    option("--model", MODELS, "The kind of tokenizer. [default: byte-bpe]"),
    option("--pattern", "NAME|REGEX", "gpt2, cl100k, o200k, llama3, qwen2. [default: gpt2]"),
    option("--normalize", NORMAL_FORMS, "Unicode normalisation."),
    option("--lowercase", bool, "Lowercase the text."),
    option("--strip-accents", bool, "Remove accents and other marks (wordpiece only)."),
    option("--add-prefix-space", bool, "Start each text with a space."),
    option("--special-token special_tokens", "TEXT", "Repeat it for each.", multiple=True),
)
text = group(
    splitting,
    option("--reserved-tokens", int, "Add this many <|reserved_special_token_N|>."),
    *(
        option(f"--{role}-token", "TEXT", f"The special token for {role.upper()}.")
        for role in ROLES
    ),
    option(
        "--template",
        TEMPLATES,
        "Special tokens added around a text. [default: none; bert for wordpiece]",
    ),
)
sample = group(
    option("--sample", float, "Use this share of the documents.", metavar="FRACTION"),
    option("--seed", int, "Chooses the sample. [default: 0]"),
)
mixture = group(
    option("--counts", "PATH", "Word counts, beside or in place of INPUT.", multiple=True),
    option(
        "--weight weights", "INPUT=W", "Count an input W times.", multiple=True, callback=_weights
    ),
    option("--temperature", float, "Over 1, evens out the sizes of the inputs."),
    sample,
)
reading = group(
    option("--input-format", FORMATS, "[default: by each file's extension]"),
    option("--text-column", "NAME", "The column or field of the text. [default: text]"),
    option("--documents", ("line", "file"), "What a document of plain text is. [default: line]"),
    option("--separator", "TEXT", r"What ends a document, such as '\n\n'.", callback=_unescaped),
    option("--encoding", "NAME", "Of text, JSON Lines and CSV. [default: utf-8]"),
    option("--on-error", ("stop", "skip"), "What a bad record does. [default: stop]"),
)
memory = option("--memory", "SIZE", "For each Python process, imports included. [default: 768m]")
resources = group(
    memory,
    option("--master", "URL", "Spark's master. [default: local mode on all cores]"),
    option("--partitions", int, "Tasks in each stage. [default: one for each core and 3 GB]"),
    option("--quiet -q", bool, "Show only warnings and errors."),
)
