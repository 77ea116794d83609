"""The parts of `tokenizer.json` and `tokenizer_config.json` that every model shares."""

from collections.abc import Iterator, Mapping, Sequence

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


def in_turn(splits: list[Json]) -> Json:
    """The pre-tokenizer in which each of `splits` cuts the pieces of the one before."""
    return splits[0] if len(splits) == 1 else {"type": "Sequence", "pretokenizers": splits}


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
    forms = _FORMS.get(template)
    return spec | {"post_processor": forms and template_processor(spec, forms, roles)}


def template_processor(spec: Json, forms: tuple[str, str], roles: Mapping[str, str]) -> Json:
    """The post-processor for `forms`, which are written as in `_FORMS`."""
    ids = {token["content"]: token["id"] for token in spec["added_tokens"]}
    single, pair = (
        [
            {"SpecialToken": {"id": roles[piece], "type_id": type_id}}
            if piece in roles
            else {"Sequence": {"id": piece, "type_id": type_id}}
            for type_id, pieces in enumerate(form.split("|"))
            for piece in pieces.split()
        ]
        for form in forms
    )
    used = [roles[piece] for piece in forms[0].split() if piece in roles]
    tokens = {token: {"id": token, "ids": [ids[token]], "tokens": [token]} for token in used}
    processor = {"type": "TemplateProcessing", "single": single, "pair": pair}
    return processor | {"special_tokens": tokens}


def steps(component: Json | None) -> Iterator[Json]:
    """The steps of a normaliser, a pre-tokenizer, a post-processor or a decoder, in order."""
    if component and component["type"] == "Sequence":
        for key in ("normalizers", "pretokenizers", "processors", "decoders"):
            for step in component.get(key, []):
                yield from steps(step)
    elif component:
        yield component


def merge_pairs(spec: Json) -> list[list[str]]:
    """Older files join the two tokens of a merge with a space."""
    merges = spec["model"].get("merges", [])
    return [merge.split(" ") if isinstance(merge, str) else merge for merge in merges]


def model_type(spec: Json) -> str:
    """Older files do not say, and `tokenizers` then goes by the model's fields."""
    model = spec["model"]
    if model.get("type"):
        return str(model["type"])
    if "merges" in model:
        return "BPE"
    if isinstance(model["vocab"], list):
        return "Unigram"
    return "WordPiece" if "max_input_chars_per_word" in model else "WordLevel"


def continuing_prefix(spec: Json) -> str:
    """What starts the name of a token that continues a word, such as "##". Most have none."""
    return spec["model"].get("continuing_subword_prefix") or ""


def is_byte_level(spec: Json) -> bool:
    """Whether the characters of its model's tokens stand for bytes."""
    splitting = steps(spec.get("pre_tokenizer"))
    in_model = spec["model"].get("byte_level")  # Version 2.0 says it there.
    return bool(in_model) or any(step["type"] == "ByteLevel" for step in splitting)


def token_ids(spec: Json) -> dict[str, int]:
    """The id of every token. `tokenizers` numbers added ones itself, whatever the file says."""
    vocab = spec["model"]["vocab"]
    size = len(vocab)
    if isinstance(vocab, list):  # Unigram lists (piece, score).
        vocab = {piece: id_ for id_, (piece, _) in enumerate(vocab)}
    added = dict.fromkeys(token["content"] for token in spec.get("added_tokens") or [])
    new = [content for content in added if content and content not in vocab]
    return vocab | {content: id_ for id_, content in enumerate(new, size)}


def names_of(ids: Mapping[str, int], size: int) -> list[str]:
    """The token of each id under `size`, or "" if it has none."""
    names = [""] * size
    for name, id_ in ids.items():
        names[id_] = name
    return names


def unknown_id(spec: Json, ids: Mapping[str, int]) -> int | None:
    """Unigram numbers its unknown token, and the other models name theirs."""
    return ids.get(spec["model"].get("unk_token"), spec["model"].get("unk_id"))
