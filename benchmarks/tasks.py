"""What each task asks of bpe-spark, and what must be made before it is timed."""

import json
from pathlib import Path
from typing import NamedTuple

import bpe_spark
from bpe_spark.settings.text import MODELS

TASKS = (
    *MODELS,
    *("superword", "parity", "count", "from-counts", "extend", "like", "prune"),
    *("encode", "decode", "evaluate", "estimate", "check", "gguf"),
)
_ADDED_TOKENS = 8000
_SUBWORD_SHARE = 0.9  # SuperBPE's authors let the last tenth of the vocabulary span spaces.
_CHECKED_BYTES = 1 << 20  # `check` and `gguf` are for a sample, and refuse a corpus.
_TINY_MODEL = {
    "architectures": ["LlamaForCausalLM"],
    **{"hidden_size": 32, "intermediate_size": 32, "max_position_embeddings": 64},
    **{"num_hidden_layers": 1, "num_attention_heads": 2, "num_key_value_heads": 2},
}


class Case(NamedTuple):
    task: str
    file: Path
    scratch: Path
    vocab_size: int
    pattern: str
    tokenizer: str
    tokenizers_1: str
    llama_cpp: str


class Call(NamedTuple):
    command: str
    keywords: dict
    """Those of its Python function, but for `output`."""


def prepared(case: Case) -> Call:
    """The call that does the task. What it reads is then in `case.scratch`."""
    inputs, size = {"inputs": [str(case.file)]}, {"vocab_size": case.vocab_size}
    split = {} if case.task in MODELS[1:] else {"pattern": case.pattern}
    encoding = {"tokenizer": case.tokenizer, "split_special_tokens": True}
    made = case.scratch / f"for-{case.task}"
    match case.task:
        case "superword":
            turn = {"superword_from": int(case.vocab_size * _SUBWORD_SHARE)}
            return Call("train", inputs | size | split | turn)
        case "parity":
            halves = _halves(case.file, made)
            languages = {"inputs": halves, "parity_ratios": dict.fromkeys(halves, 1)}
            return Call("train", languages | size | split)
        case "count":
            return Call("count", inputs | split)
        case "from-counts":
            bpe_spark.count(**inputs, **split, output=made, quiet=True)
            return Call("train", size | {"counts": str(made)})
        case "extend":
            return Call("train", inputs | {"base": case.tokenizer, "add_tokens": _ADDED_TOKENS})
        case "like":
            return Call("train", inputs | size | {"like": case.tokenizer})
        case "prune":
            return Call("prune", inputs | size | {"tokenizer": case.tokenizer})
        case "encode":
            return Call("encode", inputs | encoding)
        case "decode":
            bpe_spark.encode(**inputs, **encoding, output=made, quiet=True)
            return Call("decode", {"shards": str(made)})
        case "evaluate":
            return Call("evaluate", inputs | {"tokenizers": case.tokenizer})
        case "estimate":
            return Call("estimate", inputs | size | split)
        case "check":
            return Call("check", _folder_and_sample(case, made))
        case "gguf":
            given = _folder_and_sample(case, made)
            rows = max(bpe_spark.Tokenizer.load(made).vocab.values()) + 1
            (made / "config.json").write_text(json.dumps(_TINY_MODEL | {"vocab_size": rows}))
            options = {"converter": case.llama_cpp, "vocab_only": True, "assume_normalized": True}
            return Call("gguf", given | options)
    return Call("train", inputs | size | split | {"model": case.task})


def head_of(file: Path | str, size: int) -> bytes:
    """Its first lines, of about `size` bytes."""
    with Path(file).open("rb") as stream:
        return b"".join(stream.readlines(size))


def _halves(file: Path, folder: Path) -> list[str]:
    """Two files, which stand for two languages."""
    folder.mkdir(exist_ok=True)
    paths = [folder / "first.txt", folder / "second.txt"]
    with file.open("rb") as whole:
        for path, end in zip(paths, (file.stat().st_size // 2, file.stat().st_size), strict=True):
            with path.open("wb") as half:
                while (left := end - whole.tell()) > 0:
                    half.write(whole.read(min(left, 1 << 24)) + whole.readline())
    return list(map(str, paths))


def _folder_and_sample(case: Case, folder: Path) -> dict[str, str]:
    bpe_spark.Tokenizer.load(case.tokenizer).save(folder)
    (sample := case.scratch / "sample.txt").write_bytes(head_of(case.file, _CHECKED_BYTES))
    return {"folder": str(folder), "text_file": str(sample)}
