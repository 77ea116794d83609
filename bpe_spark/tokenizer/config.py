"""`tokenizer_config.json`: what `transformers` takes from it, and what it leaves to a class.

A model's own tokenizer class has defaults, and rebuilds parts of `tokenizer.json`, not always alike
in `transformers` 4 and 5. So a config that we write names the generic class, and spells them out.
"""

from collections.abc import Iterator, Mapping

import msgspec

from bpe_spark.settings.text import ROLES, TextOptions
from bpe_spark.storage.records import Json
from bpe_spark.tokenizer.tokenizer_json import (
    steps,
    template_processor,
    token_ids,
)

ROLE_KEYS = tuple(f"{role}_token" for role in ROLES)
_GENERIC = ("PreTrained", "TokenizersBackend")
_OF_ITS_OWN_CLASS = ("auto_map", "from_slow")
_USUAL_SETTINGS = {
    "model_input_names": ["input_ids", "attention_mask"],
    "clean_up_tokenization_spaces": False,
}
_MORE_SPECIAL_TOKENS = ("additional_special_tokens", "extra_special_tokens")


def _roles(**tokens: str) -> Json:
    return {f"{role}_token": token for role, token in tokens.items()}


_END = "<|endoftext|>"
_GPT2 = _roles(bos=_END, eos=_END, unk=_END)
_LLAMA = _roles(bos="<s>", eos="</s>", unk="<unk>")
_ROBERTA = _LLAMA | _roles(pad="<pad>", mask="<mask>", cls="<s>", sep="</s>")
_BERT = _roles(pad="[PAD]", unk="[UNK]", mask="[MASK]", cls="[CLS]", sep="[SEP]")
_DEBERTA = _BERT | _roles(bos="[CLS]", eos="[SEP]")
_TYPE_IDS = {"model_input_names": ["input_ids", "token_type_ids", "attention_mask"]}
_CAUSAL = {"padding_side": "left", "add_bos_token": True}
_CLASSES: dict[str, tuple[Json, str]] = {
    "Albert": (_DEBERTA | _roles(unk="<unk>", pad="<pad>") | _TYPE_IDS, "albert"),
    "Bart": (_ROBERTA, "bart"),
    "Bert": (_BERT | _TYPE_IDS, "bert ernie megatron-bert"),
    "Bloom": (_LLAMA | _roles(pad="<pad>"), "bloom"),
    "Camembert": (_ROBERTA, "camembert"),
    "CodeGen": (_GPT2, "codegen phi"),
    "CodeLlama": (_LLAMA | _CAUSAL, "code_llama"),
    "Cohere": (
        _roles(bos="<BOS_TOKEN>", eos="<|END_OF_TURN_TOKEN|>", unk="<UNK>") | _CAUSAL,
        "cohere cohere2",
    ),
    "Deberta": (_DEBERTA | _TYPE_IDS, "deberta"),
    "DebertaV2": (_DEBERTA | _TYPE_IDS, "deberta-v2"),
    "DistilBert": (_BERT, "distilbert"),
    "Electra": (_BERT | _TYPE_IDS, "electra"),
    "Gemma": (
        _roles(bos="<bos>", eos="<eos>", unk="<unk>", pad="<pad>", mask="<mask>") | _CAUSAL,
        "gemma gemma2 gemma3 gemma3_text",
    ),
    "GPT2": (_GPT2, "gpt2 gpt_bigcode gpt_neo gptj opt"),
    "GPTNeoX": (_GPT2 | _roles(pad="<|padding|>"), "gpt_neox mamba mpt olmo rwkv stablelm"),
    "Llama": (_LLAMA | _CAUSAL, "llama mistral mixtral phi3 deepseek_v2 deepseek_v3"),
    "Longformer": (_ROBERTA, "longformer"),
    "MPNet": (_ROBERTA | _roles(unk="[UNK]"), "mpnet"),
    "Qwen2": (_roles(eos=_END, unk=_END, pad=_END), "qwen2 qwen2_moe qwen3 qwen3_moe"),
    "Roberta": (_ROBERTA, "roberta data2vec-text"),
    "T5": (_roles(eos="</s>", unk="<unk>", pad="<pad>"), "t5 mt5 longt5 umt5"),
    "Whisper": (_GPT2, "whisper"),
    "XLMRoberta": (_ROBERTA, "xlm-roberta xlm-roberta-xl"),
}
"""By the class's name less "Tokenizer": its defaults, and the model types that imply it."""
_OBEY_ADD_BOS_TOKEN = ("CodeLlama", "Cohere", "Gemma", "GPTNeoX", "Llama")
"""In `transformers` 4, these replace the file's template by one from the config."""


class _Listed(msgspec.Struct):
    """An added token as a config lists it."""

    content: str
    single_word: bool = False
    lstrip: bool = False
    rstrip: bool = False
    normalized: bool | None = None
    special: bool = False

    def in_spec(self, id_: int) -> Json:
        normalized = not self.special if self.normalized is None else self.normalized
        return {"id": id_, **msgspec.structs.asdict(self), "normalized": normalized}


def _family(config: Json) -> str:
    return str(config.get("tokenizer_class")).removesuffix("Fast").removesuffix("Tokenizer")


def resolved_config(spec: Json, config: Json, roles: Json, model_config: Json) -> Json:
    """`config` with its class, that class's defaults, and `special_tokens_map.json`'s `roles`."""
    if "added_tokens_decoder" not in config:  # Only then does `transformers` read that file.
        config = config | roles
    if not config.get("tokenizer_class"):
        kind = model_config.get("model_type")
        implied = (f"{name}Tokenizer" for name in _CLASSES if kind in _CLASSES[name][1].split())
        named = model_config.get("tokenizer_class") or next(implied, None)
        config = config | {"tokenizer_class": named}
    special = [each["content"] for each in spec["added_tokens"] if each["special"]]
    if _family(config) in _GENERIC:
        return config
    if _family(config) not in _CLASSES:
        return _roles(**TextOptions(special_tokens=list(filter(None, special))).roles) | config
    defaults = _CLASSES[_family(config)][0]
    unlisted = {defaults[key] for key in defaults.keys() & ROLE_KEYS - config.keys()} - set(special)
    lacking = unlisted - token_ids(spec).keys() if unlisted else set()
    return {
        key: value
        for key, value in defaults.items()
        if key not in ROLE_KEYS or value not in lacking
    } | config


def _special_tokens(config: Json) -> Iterator[_Listed]:
    """Those that have a role, and the others that `transformers` would add, in its order."""
    roles = ("bos", "eos", "unk", "sep", "pad", "cls", "mask")
    named = [config.get(f"{role}_token") for role in roles]
    for key in _MORE_SPECIAL_TOKENS:
        more = msgspec.convert(config.get(key) or [], list | dict)
        named += more.values() if isinstance(more, dict) else more
    for token in msgspec.convert(list(filter(None, named)), list[str | _Listed]):
        listed = _Listed(token) if isinstance(token, str) else token
        yield msgspec.structs.replace(listed, special=True)


def with_config_tokens(spec: Json, config: Json, added_tokens: Json) -> Json:
    """`spec` with the tokens that only its config or `added_tokens.json` lists.

    They get the ids and the flags that `transformers` gives them.
    """
    tokens = {token["content"]: token for token in spec["added_tokens"]}
    special = {token.content: token for token in _special_tokens(config)}
    if "added_tokens_decoder" in config:
        by_id = msgspec.convert(config["added_tokens_decoder"], dict[int, _Listed], str_keys=True)
    else:
        by_id = {
            id_: _Listed(content, special=content in special)
            for content, id_ in msgspec.convert(added_tokens, dict[str, int]).items()
            if content not in tokens
        }
    listed = {by_id[id_].content: by_id[id_] for id_ in sorted(by_id)}
    listed |= {
        name: each for name, each in special.items() if name not in tokens and name not in listed
    }
    changed = {
        content: token.in_spec(0)
        for content, token in listed.items()
        if content not in tokens or token.in_spec(tokens[content]["id"]) != tokens[content]
    }
    if not changed:
        return spec
    tokens |= changed
    ids = token_ids(spec | {"added_tokens": list(tokens.values())})
    numbered = [token | {"id": ids[content]} for content, token in tokens.items() if content]
    return spec | {"added_tokens": numbered}


def token_of(config: Json, role: str) -> str | None:
    """The text of the token that has `role`."""
    token = config.get(f"{role}_token")
    return token["content"] if isinstance(token, dict) else token


def as_its_class_runs_it(spec: Json, config: Json) -> Json:
    """`spec` with the prefix space and the template that its own class takes from `config`."""
    family, split = _family(config), spec.get("pre_tokenizer") or {}
    prefix_space = config.get("add_prefix_space")
    if family in _CLASSES and split.get("type") == "ByteLevel" and prefix_space is not None:
        spec = spec | {"pre_tokenizer": split | {"add_prefix_space": bool(prefix_space)}}
    if family not in _OBEY_ADD_BOS_TOKEN or not config.keys() & {"add_bos_token", "add_eos_token"}:
        return spec
    roles = {
        role: token
        for role in ("bos", "eos")
        if config.get(f"add_{role}_token") and (token := token_of(config, role))
    }
    single = " ".join(piece for piece in ("bos", "A", "eos") if piece in roles or piece == "A")
    wanted = template_processor(spec, (single, f"{single} | {single.replace('A', 'B')}"), roles)
    present = [step["single"] for step in steps(spec.get("post_processor")) if "single" in step]
    if present == [wanted["single"]] or not (present or roles):
        return spec
    return spec | {"post_processor": wanted}


def config_for(spec: Json, roles: Mapping[str, str], base: Json | None = None) -> Json:
    """The config of `spec`, with its `roles`, and all that still holds of a `base`'s config."""
    is_generic = base and _family(base) in _GENERIC
    kept = {key: value for key, value in (base or {}).items() if key not in _OF_ITS_OWN_CLASS}
    config = (
        ({} if is_generic else _USUAL_SETTINGS)
        | kept
        | _roles(**dict(sorted(roles.items())))
        | {"tokenizer_class": "PreTrainedTokenizerFast"}
    )
    if "added_tokens_decoder" in config:
        config["added_tokens_decoder"] = {
            str(token["id"]): {key: token[key] for key in sorted(token) if key != "id"}
            for token in spec["added_tokens"]
        }
    if isinstance(config.get("extra_special_tokens"), list):  # Only `transformers` 5 reads that.
        extra = config.pop("extra_special_tokens")
        config["additional_special_tokens"] = extra or config.get("additional_special_tokens", [])
    if "vocab_size" in config:
        config["vocab_size"] = len(spec["model"]["vocab"])
    # `transformers` 4 overwrites the file's prefix space with the config's, which defaults to none.
    split = spec.get("pre_tokenizer") or {}
    prefix_space = split.get("add_prefix_space", True)
    if split.get("type") == "ByteLevel" and (prefix_space or "add_prefix_space" in config):
        config["add_prefix_space"] = prefix_space
    return config


def roles_file(config: Json) -> Json:
    """`special_tokens_map.json`, whose tokens have no `__type`."""

    def plain(token: object) -> object:
        if isinstance(token, dict):
            return {key: value for key, value in token.items() if key != "__type"}
        return [plain(each) for each in token] if isinstance(token, list) else token

    keys = sorted((*ROLE_KEYS, "additional_special_tokens"))
    return {key: plain(config[key]) for key in keys if config.get(key)}
