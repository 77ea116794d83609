"""Any `tokenizer.json`'s added tokens, normaliser and pre-tokenizer, as `SplitSettings`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import regex

from bpe_spark.storage.records import Json
from bpe_spark.text.bert import IDEOGRAPHS, PUNCTUATION
from bpe_spark.text.characters import SPACE_MARKER
from bpe_spark.text.dialect import WORD_CHARACTER, compile_pattern, escaped, from_oniguruma
from bpe_spark.text.nfa import Graph
from bpe_spark.text.pattern import PRESETS
from bpe_spark.text.precompiled import Precompiled
from bpe_spark.text.repertoire import NUMERALS_OF_17, characters
from bpe_spark.text.scanner import scanner_for
from bpe_spark.text.splitter import SplitSettings, normalized_spellings
from bpe_spark.text.steps import SPLITS, Step
from bpe_spark.tokenizer.tokenizer_json import steps

_DIGIT = rf"[\p{{N}}{''.join(characters(NUMERALS_OF_17))}]"
_SPACES = r"\s+"
_WHOLE = r"[\s\S]+"
_LONGEST_ADDED_TOKEN = 1 << 16
"""Each byte of one takes up to 32 in the trie."""
_END_OF_CHANGING = 0x30000
"""No normal form or case changes a character of the planes from here on."""
_SURROGATES = range(0xD800, 0xE000)
_PLAIN_NORMALIZERS = {
    **{form: form.lower() for form in ("NFC", "NFD", "NFKC", "NFKD")},
    "Lowercase": "lowercase",
    "StripAccents": "strip_accents",
    "Nmt": "nmt",
}
_BLIND_TO_SPACES = ("NFC", "NFD", "Lowercase", "StripAccents")
"""These treat a space and a "▁" alike, and make neither."""


class UnsupportedPipeline(Exception):
    """The kernels cannot reproduce this tokenizer. The message completes "because …"."""


class Pipeline(NamedTuple):
    split: SplitSettings
    byte_level: bool
    """Whether the model sees the bytes of words, which may then end inside a character."""


def read_pipeline(spec: Json, split_special_tokens: bool = False) -> Pipeline:
    """With `split_special_tokens`, those are counted and left as text."""
    added = _added_tokens(spec.get("added_tokens") or [])

    def having(flag: str) -> tuple[str, ...]:
        return tuple(content for content, token in added.items() if token[flag])

    normalizers = list(steps(spec.get("normalizer")))
    pre_tokenizers = list(steps(spec.get("pre_tokenizer")))
    reader = _Reader()
    try:
        reader.read(normalizers, having("normalized"), pre_tokenizers)
    except KeyError as error:
        raise UnsupportedPipeline(f"a step of it lacks {error}") from None
    tokens = SplitSettings(
        (),
        tuple(added),
        take_space=having("lstrip"),
        take_space_after=having("rstrip"),
        single_word=having("single_word"),
        normalized=having("normalized"),
        left_as_text=having("special") if split_special_tokens else (),
        space_marker=reader.view == "marked",
    )
    return Pipeline(_with_steps(tokens, reader.steps), reader.view == "bytes")


def _added_tokens(listed: Sequence[Json]) -> dict[str, Json]:
    """A token that is listed twice has its last settings, except that it stays special."""
    special = {token["content"] for token in listed if token["special"]}
    added = {token["content"]: token for token in listed if token["content"]}
    if max(map(len, added), default=0) > _LONGEST_ADDED_TOKEN:
        raise UnsupportedPipeline(f"an added token has over {_LONGEST_ADDED_TOKEN:,} characters")
    return added | {content: added[content] | {"special": True} for content in special if content}


def _with_steps(tokens: SplitSettings, wanted: list[Step]) -> SplitSettings:
    """As training's own options, if they can say it: exports and stored counts go by those."""
    first = len(wanted)
    while first and wanted[first - 1] == Step("Isolated", wanted[first - 1].text):
        first -= 1
    split = replace(tokens, patterns=tuple(step.text for step in wanted[first:]))
    kinds = {step.kind for step in wanted}
    by_options = replace(
        split,
        normalize=next((form for form in ("nfc", "nfkc") if form in kinds), None),
        lowercase="lowercase" in kinds,
        add_prefix_space=bool(kinds & {"prefix", "prepend"}),
    )
    if by_options.all_steps == wanted:
        return by_options
    return replace(split, steps=tuple(wanted[:first]))


class _Reader:
    """Translates a file's steps in order.

    Where a file turns each space into the three bytes of "▁", we turn each "▁" into a space. From
    there on the `view` is "marked", and later steps are translated to suit.
    """

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.view = "text"
        self._keeps_start = True
        """Whether the text is sure to start with what its first character became, or a marker."""
        self._may_expand = False
        """Whether that character may have become several."""

    def read(self, normalizers: list[Json], late: Sequence[str], splits: list[Json]) -> None:
        """`late` are the added tokens that are found after normalising."""
        berts = [step["type"] for step in normalizers[-1:] + splits[:1]]
        if berts == ["BertNormalizer", "BertPreTokenizer"] and not late:
            for step in normalizers[:-1]:
                self._normalizer(step)
            self._bert_at_once(normalizers[-1])
            splits = splits[1:]
        else:
            for step in normalizers:
                self._normalizer(step)
        if late:
            self._late_tokens(late, any(each.get("prepend_scheme") == "first" for each in splits))
        for step in splits:
            self._pre_tokenizer(step)
        if self.view == "bytes" and not any(step.kind in SPLITS for step in self.steps):
            self.steps.append(Step("Isolated", _WHOLE))

    def _late_tokens(self, tokens: Sequence[str], marks_first_word: bool) -> None:
        """Of tokens that normalise alike we find the first. `tokenizers` picks one by chance."""
        spellings = normalized_spellings(tokens, self.steps)
        if not all(spellings):
            token = tokens[spellings.index(b"")]
            raise UnsupportedPipeline(f"its added token {token!r} normalises to nothing")
        if marks_first_word and self._may_expand:
            self._keeps_start &= not _may_end_inside_a_character(spellings, self.steps)
        self.steps.append(Step("added_tokens", view=self.view))

    def _normalizer(self, step: Json) -> None:
        kind = step["type"]
        if kind == "Replace":
            self._replace(step["pattern"], step["content"])
        elif kind == "Prepend":
            prefix = self._spelled(step["prepend"])
            self.steps += [Step("prepend", prefix)] if prefix else []
        elif kind in _PLAIN_NORMALIZERS:
            if kind not in _BLIND_TO_SPACES:
                self._unmark()
            self.steps.append(Step(_PLAIN_NORMALIZERS[kind]))
            self._keeps_start &= kind not in ("StripAccents", "Nmt")
        elif kind == "Strip":
            self._unmark()
            sides = [side for side in ("left", "right") if step[f"strip_{side}"]]
            self.steps.append(Step("strip", " ".join(sides)))
            self._keeps_start &= "left" not in sides
        elif kind == "BertNormalizer":
            self._bert_normalizer(step, with_spaces=True)
        elif kind == "Precompiled":
            self._precompiled(step["precompiled_charsmap"])
        else:
            raise UnsupportedPipeline(f"it has a {kind} normaliser")
        self._may_expand |= kind != "Strip"

    def _replace(self, pattern: Json, content: str) -> None:
        if pattern == {"String": " "} and content == SPACE_MARKER:
            self._mark()
            return
        spelled = self._spelled(content)
        self.steps.append(Step("replace", _regex(pattern), spelled, self.view))
        is_one_for_one = len(pattern.get("String", "")) == 1 and bool(content)
        self._keeps_start &= is_one_for_one or content.startswith((" ", SPACE_MARKER))

    def _bert_normalizer(self, step: Json, with_spaces: bool) -> None:
        self._unmark()
        if step["clean_text"]:
            self.steps += [Step("bert_controls"), Step("bert_spaces")][: 1 + with_spaces]
        if step["handle_chinese_chars"] and with_spaces:
            self.steps.append(Step("surround", f"[{IDEOGRAPHS}]", " "))
        if step["lowercase"] if step.get("strip_accents") is None else step["strip_accents"]:
            self.steps += [Step("nfd"), Step("bert_accents")]
        if step["lowercase"]:
            self.steps.append(Step("lowercase"))
        self._keeps_start = False

    def _bert_at_once(self, normalizer: Json) -> None:
        """Both of BERT's steps, without the spaces that the one adds and the other removes."""
        self._bert_normalizer(normalizer, with_spaces=False)
        self._bert_split(PUNCTUATION + IDEOGRAPHS * normalizer["handle_chinese_chars"])

    def _bert_split(self, alone: str) -> None:
        self._split(rf"[^\s{alone}]+|[{alone}]", "Removed", invert=True)

    def _precompiled(self, charsmap: str) -> None:
        try:
            Precompiled.of(charsmap)
        except (ValueError, TypeError):
            raise UnsupportedPipeline("its Precompiled normaliser has no valid table") from None
        self._unmark()
        self.steps.append(Step("precompiled", charsmap))

    def _pre_tokenizer(self, step: Json) -> None:
        kind = step["type"]
        if kind in ("ByteLevel", "Metaspace") and self.view == "bytes":
            raise UnsupportedPipeline(f"it has a {kind} step after ByteLevel")
        if kind == "ByteLevel":
            self._unmark()
            if step.get("add_prefix_space", True):
                self.steps.append(Step("prefix", " "))
            if step.get("use_regex", True):
                self._split(PRESETS["gpt2"])
            self.view = "bytes"
        elif kind == "Metaspace":
            self._metaspace(step)
        elif kind == "Split":
            behavior, invert = step["behavior"], step.get("invert", False)
            finds_nothing = self.view == "marked" and " " in step["pattern"].get("String", "")
            if not finds_nothing or (invert and behavior == "Removed"):
                self._split(_regex(step["pattern"]), behavior, invert)
        elif kind == "Digits":
            self._split(_DIGIT if step["individual_digits"] else _DIGIT + "+")
        elif kind == "Punctuation" and step.get("behavior") == "Contiguous":
            self._split(f"[{PUNCTUATION}]+")
        elif kind == "Punctuation":
            self._split(f"[{PUNCTUATION}]", step.get("behavior", "Isolated"))
        elif kind == "BertPreTokenizer":
            self._bert_split(PUNCTUATION)
        elif kind == "Whitespace":
            self._split(rf"{WORD_CHARACTER}+|[^{WORD_CHARACTER}\s]+", "Removed", invert=True)
        elif kind == "WhitespaceSplit":
            self._split(_SPACES, "Removed")
        elif kind == "CharDelimiterSplit":
            self._split(escaped(step["delimiter"]), "Removed")
        elif kind == "FixedLength" and step.get("length", 5) > 0:
            self._split(rf"[\s\S]{{1,{step.get('length', 5)}}}")
        else:
            raise UnsupportedPipeline(f"it has a {kind} pre-tokenizer")

    def _split(self, pattern: str, behavior: str = "Isolated", invert: bool = False) -> None:
        if behavior not in SPLITS:
            raise UnsupportedPipeline(f"it splits with the behavior {behavior}")
        if behavior == "Removed" and invert and scanner_for(pattern, self.view).matches_all:
            behavior = "Isolated"
        self.steps.append(Step(behavior, pattern, "", self.view, invert and behavior != "Isolated"))
        self._keeps_start &= behavior != "Removed" and not self._may_expand

    def _metaspace(self, step: Json) -> None:
        marker, scheme = step["replacement"], step.get("prepend_scheme", "always")
        splits = step.get("split") is not False
        after_spaces = self.steps[-1:] == [Step("Removed", _SPACES)]
        if after_spaces and splits and marker == SPACE_MARKER and self.view == "text":
            # T5's two splits in one scan.
            self.steps[-1], splits = Step("Removed", r"▁?[^\s▁]+|▁", invert=True), False
        if marker == SPACE_MARKER:
            self._mark()
            marker = " "
        else:
            self._unmark()
            self.steps.append(Step("replace", " ", marker))
            self._keeps_start &= not self._may_expand
        if scheme not in ("always", "first", "never") or (
            step.get("add_prefix_space") is False and scheme != "never"
        ):
            raise UnsupportedPipeline("its Metaspace step has no clear prepend_scheme")
        if scheme == "first" and not self._keeps_start:
            # `tokenizers` goes by where a piece began before normalising, which we do not track.
            raise UnsupportedPipeline("it marks the first word after a step that may move it")
        if scheme != "never":
            self.steps.append(Step("prefix" if scheme == "always" else "prefix_first", marker))
            self._may_expand = True
        if splits:
            self.steps.append(Step("Isolated", "{0}?[^{0}]+|{0}".format(escaped(marker))))
            self._keeps_start = False

    def _mark(self) -> None:
        if self.view == "marked":
            return
        self.view, marking = "marked", [Step("space_marker")]
        # Marking first leaves most texts with no "▁" to change.
        while self.steps and self.steps[-1].kind == "prepend":
            marking.insert(1, Step("prepend", self.steps.pop().text.replace(SPACE_MARKER, " ")))
        self.steps += marking

    def _unmark(self) -> None:
        if self.view == "marked":
            self.view = "text"
            self.steps.append(Step("replace", " ", SPACE_MARKER))

    def _spelled(self, text: str) -> str:
        """`text` as the next step is to insert it. A real space ends the marking."""
        if " " in text:
            self._unmark()
        return text.replace(SPACE_MARKER, " ") if self.view == "marked" else text


def _may_end_inside_a_character(spellings: Sequence[bytes], normalizers: Sequence[Step]) -> bool:
    """Whether a token may end within what one character becomes, as "f" does in the "fi" of "ﬁ".

    `tokenizers` takes the "i" that is left for the start of the text too.
    """
    if any(step.kind == "replace" and len(step.content) > 1 for step in normalizers):
        return True  # Its pattern may look at the characters around.
    every = [chr(point) for point in range(_END_OF_CHANGING) if point not in _SURROGATES]
    expansions = normalized_spellings(every, [s for s in normalizers if s.kind != "strip"])
    unfinished = b"\xff".join({each.decode()[:-1].encode() for each in expansions})
    return any(spelling in unfinished for spelling in spellings)


def _regex(pattern: Json) -> str:
    saved = escaped(pattern["String"]) if "String" in pattern else pattern["Regex"]
    try:
        compile_pattern(saved)
        ours = from_oniguruma(saved)
    except regex.error:
        ours = None
    if ours is None:
        raise UnsupportedPipeline(f"regex engines read its pattern {saved!r} differently")
    if Graph(ours).nullable or compile_pattern(ours).match(""):
        raise UnsupportedPipeline(f"its pattern {saved!r} can match an empty text")
    return ours
