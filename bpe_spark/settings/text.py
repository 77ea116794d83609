"""How text is cut into words, and which tokens are special or fixed."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Annotated

from bpe_spark.errors import BpeSparkError
from bpe_spark.settings.checks import require, require_choice, require_filled, require_whole
from bpe_spark.settings.option import Option

MODELS = ("byte-bpe", "char-bpe", "wordpiece", "unigram")
TEMPLATES = ("none", "bos", "roberta", "bert")
NORMAL_FORMS = ("nfc", "nfkc")
ROLES = ("bos", "pad", "eos", "unk", "mask", "cls", "sep")

_ROBERTA_TOKENS = ("<s>", "<pad>", "</s>", "<unk>", "<mask>")
_NEEDED_TOKENS = {
    "wordpiece": {"pad": "[PAD]", "unk": "[UNK]", "cls": "[CLS]", "sep": "[SEP]", "mask": "[MASK]"},
    "unigram": {"unk": "<unk>"},
}
_TEMPLATE_ROLES = {"bos": ("bos",), "roberta": ("cls", "sep"), "bert": ("cls", "sep")}
_USUAL_NAMES = {
    "bos": ("<s>", "<bos>", "[BOS]", "<|begin_of_text|>", "<|startoftext|>"),
    "pad": ("<pad>", "[PAD]", "<|pad|>"),
    "eos": ("</s>", "<eos>", "[EOS]", "<|end_of_text|>", "<|endoftext|>"),
    "unk": ("<unk>", "[UNK]"),
    "mask": ("<mask>", "[MASK]"),
    "cls": ("<cls>", "[CLS]"),
    "sep": ("<sep>", "[SEP]"),
}
_MOST = {"digits": 100, "reserved_tokens": 100_000}  # Far past any use, so more is a slip.


def _one_or_list(texts: tuple[str, ...]) -> str | list[str]:
    """Stored runs are known by a single pattern as a text."""
    return texts[0] if len(texts) == 1 else list(texts)


def _require_texts(name: str, texts: Sequence[str]) -> None:
    require(
        isinstance(texts, Collection) and not isinstance(texts, str), name, texts, "a list of texts"
    )
    for text in texts:
        is_text = isinstance(text, str) and re.fullmatch(r"[^\ud800-\udfff]+", text)
        require(is_text, name, text, "some UTF-8 text")


@dataclass(frozen=True, kw_only=True)
class TextOptions:
    """How text is cut into words, and the tokens that are cut out of it first."""

    model: Annotated[str, Option("The kind of tokenizer.", choices=MODELS)] = "byte-bpe"
    pattern: Annotated[
        str | Sequence[str] | None,
        Option(
            "The split: gpt2, cl100k, o200k, llama3, qwen2, qwen3.5, deepseek, tekken, or a regex. "
            "Each splits the pieces of the one before.",
            "NAME|REGEX",
            repeats=True,
            parse=_one_or_list,
            unset="gpt2",
        ),
    ] = None
    digits: Annotated[int | None, Option("Cut numbers into groups of at most N digits.", "N")] = (
        None
    )
    normalize: Annotated[str | None, Option("Unicode normalisation.", choices=NORMAL_FORMS)] = None
    lowercase: Annotated[bool, Option("Lowercase the text.")] = False
    strip_accents: Annotated[bool, Option("Remove accents and other marks (wordpiece only).")] = (
        False
    )
    add_prefix_space: Annotated[bool, Option("Start each text with a space.")] = False
    special_tokens: Annotated[
        Sequence[str],
        Option(
            "A special token. They take the first ids, in order.",
            "TEXT",
            flags="--special-token",
            repeats=True,
        ),
    ] = ()
    user_tokens: Annotated[
        Sequence[str],
        Option(
            "A fixed token that is not special. They take the ids after the special ones.",
            "TEXT",
            flags="--user-token",
            repeats=True,
        ),
    ] = ()
    reserved_tokens: Annotated[int, Option("Add this many <|reserved_special_token_N|>.")] = 0
    template: Annotated[
        str | None,
        Option(
            "Special tokens added around a text.",
            choices=TEMPLATES,
            unset="none; bert for wordpiece",
        ),
    ] = None
    bos_token: Annotated[str | None, Option("The special token for BOS.", "TEXT")] = None
    pad_token: Annotated[str | None, Option("The special token for PAD.", "TEXT")] = None
    eos_token: Annotated[str | None, Option("The special token for EOS.", "TEXT")] = None
    unk_token: Annotated[str | None, Option("The special token for UNK.", "TEXT")] = None
    mask_token: Annotated[str | None, Option("The special token for MASK.", "TEXT")] = None
    cls_token: Annotated[str | None, Option("The special token for CLS.", "TEXT")] = None
    sep_token: Annotated[str | None, Option("The special token for SEP.", "TEXT")] = None

    def __post_init__(self) -> None:
        require_choice("model", self.model, MODELS)
        require_choice("normalize", self.normalize, NORMAL_FORMS)
        require_choice("template", self.template, TEMPLATES)
        require_whole("reserved_tokens", self.reserved_tokens, 0)
        require_whole("digits", self.digits, 1)
        for name, most in _MOST.items():
            given = getattr(self, name)
            require((given or 0) <= most, name, given, f"at most {most:,}")
        require_filled(self, "pattern")
        _require_texts("pattern", self.patterns)
        _require_texts("special_token", self.special_tokens)
        _require_texts("special_token", self.specials)
        _require_texts("user_token", self.user_tokens)
        if both := sorted(set(self.user_tokens) & set(self.specials)):
            raise BpeSparkError(f"{both[0]!r} is a special token, so it cannot be a --user-token.")
        for role in _TEMPLATE_ROLES.get(self.template or "", ()):
            if role not in self.roles:
                raise BpeSparkError(
                    f"--template {self.template} needs a {role.upper()} token. "
                    f"Name it with --{role}-token."
                )

    @property
    def patterns(self) -> Sequence[str]:
        """The presets and regexes of byte-level BPE, as they were given."""
        given = self.pattern or "gpt2"
        return [given] if isinstance(given, str) else given

    @property
    def added_tokens(self) -> tuple[str, ...]:
        """The special tokens and then the user tokens, in the order of their ids."""
        return tuple(dict.fromkeys([*self.specials, *self.user_tokens]))

    @property
    def _named_roles(self) -> dict[str, str]:
        named = {role: getattr(self, f"{role}_token") for role in ROLES}
        return {role: token for role, token in named.items() if token is not None}

    @property
    def specials(self) -> tuple[str, ...]:
        """Every special token, in the order of their ids."""
        tokens = [*self.special_tokens, *self._named_roles.values()]
        if self.template == "roberta" and not tokens:
            tokens = list(_ROBERTA_TOKENS)
        tokens[:0] = [
            token
            for role, token in _NEEDED_TOKENS.get(self.model, {}).items()
            if role not in self._named_roles and not set(_USUAL_NAMES[role]) & set(tokens)
        ]
        tokens += [f"<|reserved_special_token_{index}|>" for index in range(self.reserved_tokens)]
        return tuple(dict.fromkeys(tokens))

    @property
    def roles(self) -> dict[str, str]:
        """The token of each role: the one given, or else one that has the role's usual name."""
        specials = set(self.specials)
        roles = {
            role: name
            for role, names in _USUAL_NAMES.items()
            for name in reversed(names)
            if name in specials
        } | self._named_roles
        if self.template == "roberta":
            for role, other in (("cls", "bos"), ("sep", "eos")):
                if other in roles:
                    roles.setdefault(role, roles[other])
        return roles
