"""The parts of `tokenizer.json` and `tokenizer_config.json` that every model shares."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from bpe_spark.errors import BpeSparkError
from bpe_spark.storage.files import Storage, absolute
from bpe_spark.storage.records import Json
from bpe_spark.text.normalize import SPACE_MARKER
from bpe_spark.text.splitter import SplitSettings

_FORMS = {
    "bos": ("bos A", "bos A bos B"),
    "roberta": ("cls A sep", "cls A sep sep B sep"),
    "bert": ("cls A sep", "cls A sep | B sep"),
}
"""Each template, for one text and for a pair. After "|" the type id is 1."""


def added_token(id_: int, content: str, take_space: bool = False) -> Json:
    return {
        "id": id_,
        "content": content,
        "single_word": False,
        "lstrip": take_space,
        "rstrip": False,
        "normalized": False,
        "special": True,
    }


def split_step(pattern: str) -> Json:
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}


def normalizer(split: SplitSettings) -> Json | None:
    steps: list[Json] = [{"type": split.normalize.upper()}] if split.normalize else []
    if split.bert:
        bert = {"type": "BertNormalizer", "clean_text": True, "handle_chinese_chars": True}
        steps.append(bert | {"strip_accents": split.strip_accents, "lowercase": split.lowercase})
        if len(steps) == 1:
            return steps[0]
    elif split.lowercase:
        steps.append({"type": "Lowercase"})
    if split.space_marker:
        steps += [{"type": "Prepend", "prepend": SPACE_MARKER}] if split.add_prefix_space else []
        steps.append({"type": "Replace", "pattern": {"String": " "}, "content": SPACE_MARKER})
    return {"type": "Sequence", "normalizers": steps} if steps else None


def bpe_model(names: Sequence[str]) -> Json:
    """A model with these tokens and no merges."""
    return {
        "type": "BPE",
        "dropout": None,
        "unk_token": None,
        "continuing_subword_prefix": None,
        "end_of_word_suffix": None,
        "fuse_unk": False,
        "byte_fallback": False,
        "ignore_merges": False,
        "vocab": {name: id_ for id_, name in enumerate(names)},
        "merges": [],
    }


def skeleton(split: SplitSettings, pre_tokenizer: Json, decoder: Json, model: Json) -> Json:
    """A file whose first ids are the special tokens. Both generations read version 1.0."""
    return {
        "version": "1.0",
        "truncation": None,
        "padding": None,
        "added_tokens": [
            added_token(id_, token, token in split.take_space)
            for id_, token in enumerate(split.special_tokens)
        ],
        "normalizer": normalizer(split),
        "pre_tokenizer": pre_tokenizer,
        "post_processor": None,
        "decoder": decoder,
        "model": model,
    }


def with_template(spec: Json, template: str | None, roles: Mapping[str, str]) -> Json:
    """`spec`, adding the special tokens of `template` around a text or a pair of texts."""
    if template is None:
        return spec
    ids = {token["content"]: token["id"] for token in spec["added_tokens"]}
    if template not in _FORMS:
        return spec | {"post_processor": None}
    single, pair = (
        [
            {"SpecialToken": {"id": roles[piece], "type_id": type_id}}
            if piece in roles
            else {"Sequence": {"id": piece, "type_id": type_id}}
            for type_id, pieces in enumerate(form.split("|"))
            for piece in pieces.split()
        ]
        for form in _FORMS[template]
    )
    used = [roles[piece] for piece in _FORMS[template][0].split() if piece in roles]
    tokens = {token: {"id": token, "ids": [ids[token]], "tokens": [token]} for token in used}
    processor = {"type": "TemplateProcessing", "single": single, "pair": pair}
    return spec | {"post_processor": processor | {"special_tokens": tokens}}


def transformers_config(roles: Mapping[str, str], base: Json | None = None) -> Json:
    """A model's own tokenizer class would rebuild its own split, so this names the generic one."""
    defaults = {
        "model_input_names": ["input_ids", "attention_mask"],
        "clean_up_tokenization_spaces": False,
    }
    kept = {key: value for key, value in (base or {}).items() if key != "auto_map"}
    tokens = {f"{role}_token": token for role, token in sorted(roles.items())}
    return defaults | kept | tokens | {"tokenizer_class": "PreTrainedTokenizerFast"}


def steps(component: Json | None) -> Iterator[Json]:
    """The steps of a normaliser, a pre-tokenizer or a decoder, in order."""
    if component and component["type"] == "Sequence":
        for key in ("normalizers", "pretokenizers", "decoders"):
            for step in component.get(key, []):
                yield from steps(step)
    elif component:
        yield component


def merge_pairs(spec: Json) -> list[list[str]]:
    """Older files join the two tokens of a merge with a space."""
    merges = spec["model"].get("merges", [])
    return [merge.split(" ") if isinstance(merge, str) else merge for merge in merges]


def load_files(name: Any, storage: Storage) -> tuple[Json, Json]:
    """The tokenizer in a file, a folder or a Hugging Face repository, and its config or `{}`."""
    location = absolute(name)
    if storage.size(location) is None:
        location += "/tokenizer.json"
    if storage.size(location) is None:
        if "://" not in location and Path(location).parent.exists():
            raise BpeSparkError(f"the folder {name} has no tokenizer.json.")
        location = _download(str(name), "tokenizer.json")
        _download(str(name), "tokenizer_config.json", required=False)
    config = location.rpartition("/")[0] + "/tokenizer_config.json"
    try:
        spec = json.loads(storage.read(location).to_pybytes())
        if not isinstance(spec["model"], dict):
            raise TypeError
        beside = location.endswith("/tokenizer.json") and storage.size(config)
        return spec, json.loads(storage.read(config).to_pybytes()) if beside else {}
    except (ValueError, KeyError, TypeError):
        raise BpeSparkError(
            f"{location} is not a tokenizer.json, or its config is broken."
        ) from None


def _download(name: str, file: str, required: bool = True) -> str:
    from huggingface_hub import hf_hub_download

    problem = f"{name} is not a tokenizer.json, or a folder that has one"
    if not re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", name) or name.endswith(".json"):
        raise BpeSparkError(f"{problem}.")
    try:
        return str(hf_hub_download(name, file))
    except Exception as error:  # The hub's client raises many kinds, from several libraries.
        if required:
            kind = type(error).__name__
            raise BpeSparkError(f"{problem}, and Hugging Face gave none ({kind}).") from None
        return ""
