"""The command that does a task, through each of our interfaces and with each peer."""

import json
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from results import DECODED
from tasks import Call, Case, prepared

from bpe_spark.settings.checks import flag
from bpe_spark.text.pattern import PRESETS

INTERFACES = ("cli", "local", "submit", "session", "dataframe")
"""`cli` runs with no Spark, and `local` is the same command with `--master local[*]`."""
PEERS = {
    "byte-bpe": ("gigabpe", "gigatoken", "tokenizers", "rustbpe"),
    "char-bpe": ("gigabpe", "tokenizers", "sentencepiece"),
    "wordpiece": ("tokenizers",),
    "unigram": ("tokenizers", "sentencepiece"),
    "parity": ("tokenizers",),
    "like": ("transformers",),
    "encode": ("gigatoken", "nanotoken", "tokie", "tokenizers", "datatrove"),
    "decode": ("tokenizers",),
}
_FEWER_INTERFACES = {
    "from-counts": INTERFACES[:-1],
    **dict.fromkeys(("decode", "estimate", "check", "gguf"), ("cli",)),
}
_NOT_COMPARED = ("estimate", "check", "gguf")
_POSITIONAL = ("inputs", "shards", "folder", "text_file")
_FLAGS = {"tokenizers": "--tokenizer", "parity_ratios": "--parity-ratio"}
_HERE = Path(__file__).resolve().parent


class Contender(NamedTuple):
    name: str
    command: list[str]
    output: Path
    is_ours: bool
    comparable: bool
    """Whether its result should equal ours. Most peers split or break ties otherwise."""


def contenders(case: Case, interfaces: Sequence[str], peers: Sequence[str]) -> Iterator[Contender]:
    call = prepared(case)
    for via in interfaces:
        if via in _FEWER_INTERFACES.get(case.task, INTERFACES):
            output = case.scratch / f"{case.task}-{via}"
            command = _ours(via, call, output)
            yield Contender(
                f"bpe-spark, {via}", command, output, True, case.task not in _NOT_COMPARED
            )
    for peer in PEERS.get(case.task, ()):
        takes_pattern = case.task not in ("byte-bpe", "parity") or case.pattern == "gpt2"
        if peer in peers and (takes_pattern or peer == "rustbpe"):
            yield _peer(peer, case, call, case.scratch / f"{case.task}-{peer}")


def _peer(peer: str, case: Case, call: Call, output: Path) -> Contender:
    name = peer
    if case.task == "encode":
        name += " 1.x" if peer == "tokenizers" and case.tokenizers_1 else ""
        command, comparable = _encoding_peer(peer, case, output), peer == "datatrove"
    elif case.task == "decode":
        command = _printing_to(output, _script("decode_peer", call.keywords["shards"]))
        comparable = True
    elif case.task == "parity":
        command = _script("parity_peer", case.vocab_size - 256, *call.keywords["inputs"])
        comparable = False
    else:
        pattern = case.tokenizer if case.task == "like" else PRESETS.get(case.pattern, case.pattern)
        command = _script("peers", peer, case.task, case.file, case.vocab_size, pattern, output)
        comparable = peer == "transformers" or (
            case.task == "byte-bpe" and peer in ("gigabpe", "tokenizers")
        )
    return Contender(name, command, output, False, comparable)


def _script(name: str, *arguments: object) -> list[str]:
    return [sys.executable, *map(str, [_HERE / f"{name}.py", *arguments])]


def _printing_to(output: Path, command: list[str]) -> list[str]:
    return ["sh", "-c", f'mkdir -p "$0" && exec "$@" > "$0/{DECODED}"', str(output), *command]


def _ours(via: str, call: Call, output: Path) -> list[str]:
    command, keywords = call
    if command not in ("decode", "check"):
        keywords = keywords | {"output": str(output / "a.gguf" if command == "gguf" else output)}
    if via in ("session", "dataframe"):
        return _script("in_session", via, command, json.dumps(keywords))
    arguments = [each for name, value in keywords.items() for each in _arguments(name, value)]
    if via == "submit":
        properties, job = (
            _HERE.parent / "conf/local.properties",
            _HERE.parent / f"jobs/{command}.py",
        )
        return ["spark-submit", "--properties-file", str(properties), str(job), *arguments]
    line = ["bpe-spark", command, *arguments, *["--master=local[*]"] * (via == "local")]
    return _printing_to(output, line) if command == "decode" else line


def _arguments(keyword: str, value: object) -> list[str]:
    if keyword in _POSITIONAL:
        return value if isinstance(value, list) else [str(value)]
    name = _FLAGS.get(keyword) or flag(keyword)
    if isinstance(value, dict):
        return [f"{name}={key}={each}" for key, each in value.items()]
    return [name if value is True else f"{name}={value}"]


def _encoding_peer(peer: str, case: Case, output: Path) -> list[str]:
    from huggingface_hub import hf_hub_download

    file = case.tokenizer
    if Path(file).is_dir():
        file = f"{file}/tokenizer.json"
    elif not Path(file).is_file():
        file = hf_hub_download(file, "tokenizer.json")
    path = ["env", f"PYTHONPATH={case.tokenizers_1}"] if peer == "tokenizers" else []
    return [*path, *_script("encode_peers", peer, case.file, file, output)]
