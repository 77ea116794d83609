"""`tokenizer.json` as SentencePiece's models have it: "▁" for a space, and byte fallback."""

import regex

from bpe_spark.storage.records import Json
from bpe_spark.text.characters import SPACE_MARKER
from bpe_spark.text.splitter import SplitSettings
from bpe_spark.tokenizer.tokenizer_json import (
    in_turn,
    model_type,
    normalizer,
    skeleton,
    split_step,
    steps,
)
from bpe_spark.tokenizer.user_tokens import overlapping, user_tokens_of
from bpe_spark.tokenizer.vocabulary import with_model

PATTERN = r" ?[\p{L}\p{M}\u200c\u200d]+| ?[^ \r\n\p{L}]+|[\r\n]+| +(?![^ \r\n])"
"""The words that tokens are learned from.

Runs of letters or of other characters, each with one space before it; line ends; spaces.
"""
_JOINER = r"[\p{M}\u200c\u200d]"
_RUN = r"(?:\p{L}+|[^ \r\n\p{L}\p{M}\u200c\u200d]+)"
SAVED_PATTERN = rf"[\r\n]+| *(?:(?:{_RUN}?{_JOINER})+{_RUN}?|{_RUN})| +"
"""The words of a saved file. It cuts only between two characters that no word of `PATTERN` holds
side by side, so SentencePiece, which does not cut at all, gives the same ids.

No word holds "0x", so text can never spell one of the `BYTE_TOKENS`.
"""
SINGLE_DIGITS = r"\p{N}"
_SCORE_STEP = 2.0**-6
"""SentencePiece adds a whole text's scores in 32 bits, and starts again from zero past 100,000.
Multiples of this add exactly up to 262,144, so it breaks ties as `tokenizers` does."""
_USER_SCORE = 1024.0  # More than the pieces beside a user token can lose by making way for it.


def name_of(piece: str) -> str:
    """A token as the file spells it: " the" is "▁the"."""
    return piece.replace(" ", SPACE_MARKER)


def piece_of(name: str) -> str:
    """The text of a token: "▁the" is " the"."""
    return name.replace(SPACE_MARKER, " ")


def wrapped(split: SplitSettings, model: Json) -> Json:
    """The whole file for a `model` whose vocabulary starts with the added tokens of `split`.

    It has no Metaspace step: that swallows a leading space, and `tokenizers` 1.x refuses some.
    """
    decoders: list[Json] = [
        {"type": "Replace", "pattern": {"String": SPACE_MARKER}, "content": " "},
        {"type": "ByteFallback"},
        {"type": "Fuse"},
    ]
    if split.add_prefix_space:
        decoders.append({"type": "Strip", "content": " ", "start": 1, "stop": 0})
    splits = in_turn([split_step(name_of(pattern)) for pattern in split.patterns])
    decoder = {"type": "Sequence", "decoders": decoders}
    return skeleton(split, splits, decoder, model | {"byte_fallback": True})


def prefix_space_of(spec: Json) -> bool | None:
    """Whether its normaliser puts a "▁" in front. None if that does more than mark spaces."""
    for prefix_space in (False, True):
        plain = SplitSettings((), add_prefix_space=prefix_space, space_marker=True)
        if list(steps(spec.get("normalizer"))) == list(steps(normalizer(plain))):
            return prefix_space
    return None


def cuts_no_token(spec: Json) -> bool:
    """Whether its split is one of ours that changes no id."""
    saved, splits = split_step(name_of(SAVED_PATTERN)), list(steps(spec.get("pre_tokenizer")))
    return splits in ([saved], [split_step(SINGLE_DIGITS), saved])


def never_splits(spec: Json) -> bool:
    """As Llama 2's file. Gemma's splits at spaces, of which its normaliser has left none."""
    return all(step.get("pattern") == {"String": " "} for step in steps(spec.get("pre_tokenizer")))


def user_score(token: str) -> float:
    """A Unigram score that always wins, and by more than those of any tokens within `token`."""
    return _USER_SCORE * (2 * len(token) - 1)


def scored_user_pieces(spec: Json) -> list[str]:
    """The user tokens of one of our Unigram files that only their `user_score` marks as such."""
    if model_type(spec) != "Unigram" or not cuts_no_token(spec):
        return []
    return [name for name, score in spec["model"]["vocab"] if score == user_score(name)]


def splits_by(spec: Json, pattern: str) -> bool:
    return split_step(name_of(pattern)) in steps(spec.get("pre_tokenizer"))


def with_pattern_replaced(spec: Json, old: str, new: str) -> Json:
    before, after = split_step(name_of(old)), split_step(name_of(new))
    splits = [after if each == before else each for each in steps(spec["pre_tokenizer"])]
    return spec | {"pre_tokenizer": in_turn(splits)}


def like_sentencepiece(spec: Json) -> Json:
    """A `spec` learned by `PATTERN`, changed so that SentencePiece can give the same ids."""
    spec = with_pattern_replaced(spec, PATTERN, SAVED_PATTERN)
    if prefix_space_of(spec) is False:
        spec = _finding_user_tokens_late(spec)
    if model_type(spec) == "BPE":
        return _merging_spaces_last(spec)
    pieces = spec["model"]["vocab"]
    vocab = [[name, round(score / _SCORE_STEP) * _SCORE_STEP] for name, score in pieces]
    return _scoring_user_tokens(with_model(spec, vocab=vocab))


def _merging_spaces_last(spec: Json) -> Json:
    """A word then takes its one space from a run before the run's own merges can, as in Llama 2."""
    merges = sorted(spec["model"]["merges"], key=lambda pair: not pair[1].strip(SPACE_MARKER))
    return with_model(spec, merges=merges)


def _finding_user_tokens_late(spec: Json) -> Json:
    """SentencePiece looks for them once spaces are marked, so a "▁" in the text spells one too."""
    if not any(" " in token for token in user_tokens_of(spec)):
        return spec
    added = [token | {"normalized": not token["special"]} for token in spec["added_tokens"]]
    return spec | {"added_tokens": added}


def _scoring_user_tokens(spec: Json) -> Json:
    """SentencePiece's Unigram does not cut user tokens out, but lets them win by their scores.

    That comes to the same unless two matches can overlap, as four spaces do within five. Then the
    file leaves to the scores, too, each token that its split would never cut.
    """
    tokens = user_tokens_of(spec)
    if prefix_space_of(spec) is not False or not cuts_no_token(spec):
        return spec
    patterns = [step["pattern"]["Regex"] for step in steps(spec["pre_tokenizer"])]
    uncut = {token for token in tokens if _is_one_word(name_of(token), patterns)}
    in_doubt = {token for pair in overlapping(tokens) for token in pair}
    if not in_doubt or not in_doubt <= uncut:
        return spec
    vocab = [
        [name_of(name), user_score(name)] if name in uncut else [name, score]
        for name, score in spec["model"]["vocab"]
    ]
    added = [token for token in spec["added_tokens"] if token["content"] not in uncut]
    return with_model(spec, vocab=vocab) | {"added_tokens": added}


def _is_one_word(name: str, patterns: list[str]) -> bool:
    matches = (regex.search(pattern, name) for pattern in patterns)
    return all(match is None or match[0] == name for match in matches)
