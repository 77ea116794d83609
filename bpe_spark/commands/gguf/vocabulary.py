"""A tokenizer in llama.cpp's terms. One that it would run otherwise is refused, with the reason."""

import re

from bpe_spark.storage.records import Json
from bpe_spark.text.pattern import split_patterns
from bpe_spark.tokenizer.byte_level import spelling_of
from bpe_spark.tokenizer.exports import Inexpressible
from bpe_spark.tokenizer.libraries import template_ids
from bpe_spark.tokenizer.pipeline import UnsupportedPipeline, read_pipeline
from bpe_spark.tokenizer.sentencepiece_model import pieces_of
from bpe_spark.tokenizer.sentencepiece_style import cuts_no_token, never_splits, prefix_space_of
from bpe_spark.tokenizer.tokenizer_json import (
    is_byte_level,
    merge_pairs,
    model_type,
    steps,
    token_ids,
)

_NORMALIZERS = ("NFC", "NFKC", "Lowercase")
_SPLITS = {
    "gpt-2": ["gpt2"],
    "smollm": [r"\p{N}", "gpt2"],
    "dbrx": ["llama3"],
    "qwen2": ["qwen2"],
    "qwen35": ["qwen3.5"],
    "deepseek-v3": ["deepseek"],
}
"""llama.cpp's name for a split, and our `--pattern` for it.

Its `gpt-4o` and `tekken` are not here: they tell upper from lower case only in ASCII.
"""
_SMOLLM = {
    "type": "Sequence",
    "pretokenizers": [
        {"type": "Digits", "individual_digits": True},
        {"type": "ByteLevel", "add_prefix_space": False},
    ],
}
"""SmolLM's own spelling of that split."""
_WITH_IGNORE_MERGES = {"dbrx": "llama-bpe"}
_TAG = re.compile(r"<.*[A-Za-z]\|?>")
"""Such as Qwen's "</s>". No split here leaves one whole, so no text gives it. But llama.cpp would
take it for a special token and find it in text, so its id is left unused."""
_RETRAIN = "Train with --pattern gpt2, llama3, qwen2, qwen3.5 or deepseek, or with --model char-bpe"


def without_normalizing(spec: Json) -> Json:
    """`spec` for text that is normalised already. It is `spec` itself if that never normalises."""
    every = list(steps(spec.get("normalizer")))
    kept = [step for step in every if step["type"] not in _NORMALIZERS]
    if kept == every:
        return spec
    return spec | {"normalizer": {"type": "Sequence", "normalizers": kept} if kept else None}


def vocabulary_of(spec: Json) -> Json:
    """What `hook.py` writes. Raises `Inexpressible`."""
    if model_type(spec) != "BPE" or not (is_byte_level(spec) or spec["model"].get("byte_fallback")):
        raise Inexpressible(f"it is exact only for BPE on bytes or with byte fallback. {_RETRAIN}")
    for token in spec["added_tokens"]:
        if token["lstrip"] or token["rstrip"] or token["single_word"]:
            raise Inexpressible(
                f"{token['content']!r} takes the white space beside it or must be a whole word, "
                "which a GGUF cannot say. Train without that token"
            )
    names = {id_: name for name, id_ in token_ids(spec).items()}
    if is_byte_level(spec):
        special = {token["content"]: token["special"] for token in spec["added_tokens"]}
        kinds = {None: "NORMAL", True: "CONTROL", False: "USER_DEFINED"}
        tokens = {
            id_: (name, 0.0, kinds[special.get(name)])
            for id_, name in names.items()
            if name in special or not _TAG.fullmatch(name)
        }
        model = _byte_level(spec)
    else:
        # llama.cpp looks for added tokens before it marks spaces, so they keep their own spelling.
        tokens = {id_: each._replace(name=names[id_]) for id_, each in pieces_of(spec).items()}
        model = _on_characters(spec)
    return model | _template(spec) | {"tokens": [tokens.get(id_) for id_ in range(max(names) + 1)]}


def _patterns(spec: Json) -> tuple[str, ...] | None:
    """Those that it splits by, if it does nothing else."""
    try:
        split = read_pipeline({"pre_tokenizer": spec.get("pre_tokenizer")}).split
    except UnsupportedPipeline:
        return None
    return None if split.steps or split.add_prefix_space else split.patterns


def _byte_level(spec: Json) -> Json:
    names = {split_patterns(given): name for name, given in _SPLITS.items()}
    names[_patterns({"pre_tokenizer": _SMOLLM}) or ()] = "smollm"
    patterns = _patterns(spec)
    if patterns == split_patterns(["cl100k"]) and not _spans_final_line_end(spec):
        patterns = split_patterns(["llama3"])
    name = names.get(patterns or ())
    if not name or any(steps(spec.get("normalizer"))):
        raise Inexpressible(f"it has no split that is the same as this one. {_RETRAIN}")
    if spec["model"].get("ignore_merges") and not (name := _WITH_IGNORE_MERGES.get(name)):
        raise Inexpressible("it has ignore_merges only with the llama3 pattern")
    merges = [" ".join(pair) for pair in merge_pairs(spec)]
    return {"model": "gpt2", "split": name, "merges": merges, "prefix_space": False}


def _spans_final_line_end(spec: Json) -> bool:
    """cl100k is llama3, but for not cutting the white space that ends a text after a line end."""
    spellings = filter(None, map(spelling_of, spec["model"]["vocab"]))
    return any(re.search(rb"[\r\n][^\r\n]+\Z", each) for each in spellings)


def _on_characters(spec: Json) -> Json:
    prefix_space = prefix_space_of(spec)
    if prefix_space is None or not (cuts_no_token(spec) or never_splits(spec)):
        raise Inexpressible(
            "it does not split text for BPE on characters, or mark spaces in other ways. "
            "Train a char-bpe with this release, and with no --digits over 1"
        )
    return {"model": "llama", "split": "default", "prefix_space": prefix_space}


def _template(spec: Json) -> Json:
    """The tokens that go around a text. llama.cpp's defaults for those depend on the split."""
    around = dict(zip(("bos", "eos"), template_ids(spec), strict=True))
    if any(len(ids) > 1 for ids in around.values()):
        raise Inexpressible("its template adds several tokens at one end of a text")
    return {
        "adds": {role: bool(ids) for role, ids in around.items()},
        "role_ids": {role: ids[0] for role, ids in around.items() if ids},
    }
