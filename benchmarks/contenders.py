"""The command that does a task, through each of our interfaces and with each peer."""

import json
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from bpe_spark.settings.checks import flag
from bpe_spark.settings.text import MODELS
from bpe_spark.text.pattern import PRESETS

TASKS = (
    *MODELS,
    "count",
    "from-counts",
    "extend",
    "like",
    "prune",
    "encode",
    "evaluate",
    "estimate",
)
INTERFACES = ("cli", "local", "submit", "session", "dataframe")
"""`cli` runs with no Spark, and `local` is the same command with `--master local[*]`."""
PEERS = {
    "byte-bpe": ("gigabpe", "gigatoken", "tokenizers", "rustbpe"),
    "char-bpe": ("gigabpe", "tokenizers", "sentencepiece"),
    "wordpiece": ("tokenizers",),
    "unigram": ("tokenizers", "sentencepiece"),
    "like": ("transformers",),
    "encode": ("gigatoken", "nanotoken", "tokie", "tokenizers", "datatrove"),
}
_ADDED_TOKENS = 8000
_HERE = Path(__file__).resolve().parent


class Case(NamedTuple):
    task: str
    file: Path
    scratch: Path
    vocab_size: int
    pattern: str
    tokenizer: str
    tokenizers_1: str


class Contender(NamedTuple):
    name: str
    command: list[str]
    output: Path
    is_ours: bool
    comparable: bool
    """Whether its result should equal ours. Most peers split or break ties otherwise."""


def contenders(case: Case, interfaces: Sequence[str], peers: Sequence[str]) -> Iterator[Contender]:
    lacking = {"estimate": INTERFACES[1:], "from-counts": ["dataframe"]}.get(case.task, [])
    for via in (each for each in interfaces if each not in lacking):
        output = case.scratch / f"{case.task}-{via}"
        command = _ours(via, *_call(case), output)
        yield Contender(f"bpe-spark, {via}", command, output, True, case.task != "estimate")
    for peer in (each for each in PEERS.get(case.task, ()) if each in peers):
        output = case.scratch / f"{case.task}-{peer}"
        if case.task == "encode":
            name = f"{peer} 1.x" if peer == "tokenizers" and case.tokenizers_1 else peer
            yield Contender(
                name, _encoding_peer(peer, case, output), output, False, peer == "datatrove"
            )
        elif case.task != "byte-bpe" or case.pattern == "gpt2" or peer == "rustbpe":
            pattern = (
                case.tokenizer if case.task == "like" else PRESETS.get(case.pattern, case.pattern)
            )
            command = _script("peers", peer, case.task, case.file, case.vocab_size, pattern, output)
            comparable = peer == "transformers" or (
                case.task == "byte-bpe" and peer in ("gigabpe", "tokenizers")
            )
            yield Contender(peer, command, output, False, comparable)


def _script(name: str, *arguments: object) -> list[str]:
    return [sys.executable, *map(str, [_HERE / f"{name}.py", *arguments])]


def _call(case: Case) -> tuple[str, dict]:
    """Our command, and the keywords of its Python function."""
    inputs, size = {"inputs": str(case.file)}, {"vocab_size": case.vocab_size}
    split = {} if case.task in MODELS[1:] else {"pattern": case.pattern}
    if case.task in MODELS:
        return "train", inputs | size | split | {"model": case.task}
    if case.task == "extend":
        return "train", inputs | {"base": case.tokenizer, "add_tokens": _ADDED_TOKENS}
    if case.task == "like":
        return "train", inputs | size | {"like": case.tokenizer}
    if case.task == "from-counts":
        counts = case.scratch / "counts"
        subprocess.run(
            _ours("cli", "count", inputs | split, counts), check=True, capture_output=True
        )
        return "train", size | {"counts": str(counts)}
    return case.task, inputs | {
        "count": split,
        "prune": size | {"tokenizer": case.tokenizer},
        "estimate": size | split,
        "encode": {"tokenizer": case.tokenizer, "split_special_tokens": True},
        "evaluate": {"tokenizers": case.tokenizer},
    }[case.task]


def _ours(via: str, command: str, keywords: dict, output: Path) -> list[str]:
    keywords = keywords | {"output": str(output)}
    if via in ("session", "dataframe"):
        return _script("in_session", via, command, json.dumps(keywords))
    arguments = [_argument(name, value) for name, value in keywords.items()]
    if via == "local":
        return ["bpe-spark", command, *arguments, "--master=local[*]"]
    if via == "cli":
        return ["bpe-spark", command, *arguments]
    properties, job = _HERE.parent / "conf/local.properties", _HERE.parent / f"jobs/{command}.py"
    return ["spark-submit", "--properties-file", str(properties), str(job), *arguments]


def _argument(keyword: str, value: object) -> str:
    if keyword == "inputs":
        return str(value)
    name = "--tokenizer" if keyword == "tokenizers" else flag(keyword)
    return name if value is True else f"{name}={value}"


def _encoding_peer(peer: str, case: Case, output: Path) -> list[str]:
    from huggingface_hub import hf_hub_download

    file = case.tokenizer
    if Path(file).is_dir():
        file = f"{file}/tokenizer.json"
    elif not Path(file).is_file():
        file = hf_hub_download(file, "tokenizer.json")
    path = ["env", f"PYTHONPATH={case.tokenizers_1}"] if peer == "tokenizers" else []
    return [*path, *_script("encode_peers", peer, case.file, file, output)]
