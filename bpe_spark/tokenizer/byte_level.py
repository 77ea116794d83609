"""Byte-level BPE as `tokenizer.json` holds it: building the file, and reading anybody's."""

import codecs
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import regex

from bpe_spark.bpe.merging import DROPPED, MAX_TOKENS, Merger, Merges
from bpe_spark.kernels.jit import Array
from bpe_spark.kernels.words import Words
from bpe_spark.storage.records import Json
from bpe_spark.text.pattern import PRESETS, compile_pattern, lexemes, portable
from bpe_spark.text.splitter import SplitSettings
from bpe_spark.tokenizer.tokenizer_json import (
    added_token,
    bpe_model,
    merge_pairs,
    skeleton,
    split_step,
    steps,
    token_ids,
)

_PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
ALPHABET = bytes(_PRINTABLE + [byte for byte in range(256) if byte not in _PRINTABLE])
"""The bytes in the order of their ids."""
_CHARACTERS = [*_PRINTABLE, *range(256, 512 - len(_PRINTABLE))]
_TO_CHARACTER = "".join(chr(_CHARACTERS[ALPHABET.index(byte)]) for byte in range(256))
_TO_BYTE = codecs.charmap_build(_TO_CHARACTER)

# `Digits` goes by Rust's own tables, which have the numerals of Unicode 17.
_DIGIT = rf"[\p{{N}}{''.join(map(chr, [*range(0x11DE0, 0x11DEA), *range(0x16FF4, 0x16FF7)]))}]"


class NotByteLevel(Exception):
    """Our kernels cannot reproduce this tokenizer. The message completes "because …"."""


def name_of(spelling: bytes) -> str:
    """A token as the file spells it: `b" the"` is "Ġthe"."""
    return codecs.charmap_decode(spelling, "strict", _TO_CHARACTER)[0]


def spelling_of(name: str) -> bytes | None:
    """The inverse of `name_of`, or None if no bytes have that name."""
    try:
        return codecs.charmap_encode(name, "strict", _TO_BYTE)[0]
    except UnicodeEncodeError:
        return None


def pre_tokenizer(split: SplitSettings) -> Json:
    built_in = split.patterns == (PRESETS["gpt2"],)
    last = {
        "type": "ByteLevel",
        "add_prefix_space": split.add_prefix_space,
        "trim_offsets": True,
        "use_regex": built_in,
    }
    splits = map(split_step, split.patterns)
    return last if built_in else {"type": "Sequence", "pretokenizers": [*splits, last]}


def untrained(split: SplitSettings) -> Json:
    """A file with the special tokens and the 256 bytes, and no merges."""
    names = [*split.special_tokens, *name_of(ALPHABET)]
    decoder = {
        "type": "ByteLevel",
        "add_prefix_space": True,
        "trim_offsets": True,
        "use_regex": True,
    }
    return skeleton(split, pre_tokenizer(split), decoder, bpe_model(names))


def completed(base: Json, specials: Sequence[str], take_space: Sequence[str]) -> Json:
    """`base` with every added token, every byte and the new `specials` in its vocabulary."""
    vocab = token_ids(base)
    new = [name for name in dict.fromkeys([*specials, *name_of(ALPHABET)]) if name not in vocab]
    vocab |= {name: id_ for id_, name in enumerate(new, max(vocab.values()) + 1)}
    old = {token["content"] for token in base["added_tokens"]}
    added = [added_token(vocab[t], t, t in take_space) for t in specials if t not in old]
    model = base["model"] | {"vocab": vocab, "merges": merge_pairs(base)}
    kept = [
        each | {"id": vocab[each["content"]]} for each in base["added_tokens"] if each["content"]
    ]
    return base | {"added_tokens": kept + added, "model": model}


def extended(spec: Json, names: Sequence[str], pairs: Array) -> Json:
    """`spec` with a merge for each of `pairs`, which index `names` and then the new tokens."""
    names, vocab, merges = list(names), dict(spec["model"]["vocab"]), merge_pairs(spec)
    first = max(vocab.values()) + 1
    for id_, (left, right) in enumerate(zip(*pairs.T.tolist(), strict=True), first):
        merges.append([names[left], names[right]])
        names.append(names[left] + names[right])
        vocab[names[-1]] = id_
    return spec | {"model": spec["model"] | {"vocab": vocab, "merges": merges}}


class ByteLevelBpe(NamedTuple):
    """What the kernels need to split and merge exactly as a tokenizer file does."""

    split: SplitSettings
    special_ids: list[int]
    """The ids of `split.special_tokens`, which are all of the file's added tokens."""
    vocab: dict[str, int]
    merges: Array
    """A row of (left, right, merged) ids for each merge."""
    ignore_merges: bool
    """Whether a word that is in `vocab` is that one token, whatever the merges say."""
    spec: Json

    @classmethod
    def parse(cls, spec: Json) -> "ByteLevelBpe":
        """Raises `NotByteLevel` unless every setting is one that the kernels reproduce."""
        model = spec["model"]
        if spec.get("version") != "1.0":
            raise NotByteLevel(f"its file has version {spec.get('version')}, not 1.0")
        if model.get("type", "BPE") != "BPE" or "merges" not in model:
            raise NotByteLevel(f"its model is {model.get('type', 'not BPE')}")
        for setting in ("dropout", "continuing_subword_prefix", "end_of_word_suffix"):
            if model.get(setting):
                raise NotByteLevel(f"it sets {setting}")
        patterns, prefix_space = _patterns(spec.get("pre_tokenizer"))
        form, lowercase = _normal_form(spec.get("normalizer"))
        added = spec.get("added_tokens") or []
        # `tokenizers` looks for those marked `normalized` in a second pass, after normalising.
        passes = {token["normalized"] for token in added}
        contents = [token["content"] for token in added]
        if any(token["single_word"] or token["rstrip"] for token in added):
            raise NotByteLevel("an added token sets single_word or rstrip")
        if True in passes and (
            form or lowercase or (False in passes and _may_overlap(added, "normalized"))
        ):
            raise NotByteLevel("an added token is matched only after normalising")
        take_space = tuple(token["content"] for token in added if token["lstrip"])
        split = SplitSettings(patterns, tuple(contents), take_space, form, lowercase, prefix_space)
        vocab = model["vocab"]
        try:  # A flat list: a tuple for each merge would keep the garbage collector busy.
            merges = [vocab[name] for a, b in merge_pairs(spec) for name in (a, b, a + b)]
        except (KeyError, ValueError):
            raise NotByteLevel("a merge names a token that is not in its vocabulary") from None
        table = np.array(merges, np.int64).reshape(-1, 3)
        ids = [token["id"] for token in added]
        return cls(split, ids, vocab, table, bool(model.get("ignore_merges")), spec)

    def for_encoding(self, split_special_tokens: bool) -> "ByteLevelBpe":
        """With the tokens that are cut out of text. Raises `NotByteLevel` as `parse` does."""
        model, added = self.spec["model"], self.spec.get("added_tokens") or []
        lacking = set(name_of(ALPHABET)) - self.vocab.keys()
        if lacking and (model.get("unk_token") is not None or model.get("byte_fallback")):
            raise NotByteLevel("it has stand-ins for bytes that its vocabulary lacks")
        ids = set(self.vocab.values())
        if len(lacking) == 256 or len(ids) < len(self.vocab) or max(ids) >= MAX_TOKENS:
            raise NotByteLevel("it has no bytes, or its ids are shared or very high")
        new: dict[str, int] = {}
        for token in added:  # `tokenizers` numbers them itself, whatever the file says.
            content = token["content"]
            if content not in self.vocab:
                new.setdefault(content, len(self.vocab) + len(new))
            if not content or token["id"] != new.get(content, self.vocab.get(content)):
                raise NotByteLevel("its added tokens are not numbered in order")
        if len({tuple(sorted(token.items())) for token in added}) > len(set(self.special_ids)):
            raise NotByteLevel("an added token is listed twice, with different settings")
        if split_special_tokens:
            if _may_overlap(added, "special"):
                raise NotByteLevel("a special token overlaps another added token")
            added = [token for token in added if not token["special"]]
        split = replace(self.split, special_tokens=tuple(token["content"] for token in added))
        return self._replace(split=split, special_ids=[token["id"] for token in added])

    @property
    def added(self) -> dict[str, int]:
        return {token["content"]: token["id"] for token in self.spec.get("added_tokens") or []}

    def compiled(self) -> Merges:
        """The merges, applied to bytes. Like `tokenizers`, they drop a byte that has no token."""
        ids = [self.vocab.get(name, DROPPED) for name in name_of(bytes(range(256)))]
        return Merges.of(self.merges, np.array(ids))

    def spellings(self) -> dict[bytes, int]:
        """The id of each token that is not cut out of text as an added one."""
        special = set(self.special_ids)
        pairs = ((spelling_of(name), id_) for name, id_ in self.vocab.items() if id_ not in special)
        return {spelling: id_ for spelling, id_ in pairs if spelling}

    def unreachable(self) -> dict[bytes, int]:
        """The tokens that merging their own bytes does not give."""
        spellings = self.spellings()
        words = Words.of(spellings)
        merged = Merger(self.compiled(), 16 << 20, words.rows).apply(words)
        firsts = np.append(merged.symbols, 0)[merged.offsets[:-1]]
        missed = (merged.lengths != 1) | (firsts != words.counts)
        return {
            token: id_ for (token, id_), no in zip(spellings.items(), missed, strict=True) if no
        }


def _may_overlap(added: Sequence[Json], flag: str) -> bool:
    """Whether a token that has `flag` could share text with one that has not."""
    first, second = ([t["content"] for t in added if t[flag] is kind] for kind in (False, True))
    spaced = any(t["lstrip"] for t in added) and any(t[-1].isspace() for t in first + second)
    return bool(spaced and first and second) or any(
        a in b
        or b in a
        or any(a.endswith(b[:n]) or b.endswith(a[:n]) for n in range(1, len(a) + len(b)))
        for a in first
        for b in second
    )


def _normal_form(normalizer: Json | None) -> tuple[str | None, bool]:
    kinds = [step["type"] for step in steps(normalizer)]
    lowercase = kinds[-1:] == ["Lowercase"]
    forms = kinds[: len(kinds) - lowercase]
    if forms not in ([], ["NFC"], ["NFKC"]):
        raise NotByteLevel(f"its normaliser is {', '.join(kinds)}")
    return forms[0].lower() if forms else None, lowercase


def _patterns(component: Json | None) -> tuple[tuple[str, ...], bool]:
    parts = list(steps(component))
    if not parts or parts[-1]["type"] != "ByteLevel":
        raise NotByteLevel("it is not byte-level")
    patterns = [_pattern(step) for step in parts[:-1]]
    prefix_space = parts[-1].get("add_prefix_space", True)
    if prefix_space and patterns:
        raise NotByteLevel("it adds a space to every pre-token")
    if parts[-1].get("use_regex", True):
        patterns.append(PRESETS["gpt2"])
    return tuple(patterns) or (r"[\s\S]+",), prefix_space


def _pattern(step: Json) -> str:
    if step["type"] == "Digits":
        return _DIGIT if step["individual_digits"] else _DIGIT + "+"
    if step["type"] != "Split" or step["behavior"] != "Isolated" or "Regex" not in step["pattern"]:
        raise NotByteLevel(f"it has a {step['type']} pre-tokenizer")
    pattern = step["pattern"]["Regex"]
    try:
        alike = not compile_pattern(pattern).match("") and portable(pattern) == pattern
    except regex.error:
        alike = False
    if not alike or any(regex.search(r"^\\[hHRXKG]|\[:", lexeme) for lexeme in lexemes(pattern)):
        raise NotByteLevel("regex engines read its split pattern differently")
    return pattern
