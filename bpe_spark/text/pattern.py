"""Split patterns: the presets, and one spelling that every regex engine reads alike.

Users write patterns as tiktoken reads them. Training runs them on our scanner or on `regex`, and
`tokenizer.json` runs them on Oniguruma, so `portable` rewrites whatever those disagree on.
"""

import regex

from bpe_spark.errors import BpeSparkError
from bpe_spark.text.dialect import compile_pattern, lexemes, portable

_CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LLAMA3 = (
    _CONTRACTION + r"|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"
_LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
PRESETS = {
    "gpt2": r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+",
    "cl100k": (
        r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}++|\p{N}{1,3}+"
        r"| ?[^\s\p{L}\p{N}]++[\r\n]*+|\s++$|\s*[\r\n]|\s+(?!\S)|\s"
    ),
    "o200k": (
        rf"[^\r\n\p{{L}}\p{{N}}]?{_UPPER}*{_LOWER}+{_CONTRACTION}?"
        rf"|[^\r\n\p{{L}}\p{{N}}]?{_UPPER}+{_LOWER}*{_CONTRACTION}?"
        r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    ),
    "llama3": _LLAMA3,
    "qwen2": _LLAMA3.replace(r"\p{N}{1,3}", r"\p{N}"),
}
SUPERWORDS = r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]{2,}[\r\n/]*| +(?!\S)"
"""SuperBPE's second pattern: it matches no letters, so runs of words stay whole."""


def resolve(name_or_pattern: str) -> str:
    """The portable spelling of a preset or of a user's regex."""
    pattern = PRESETS.get(name_or_pattern, name_or_pattern)
    if regex.fullmatch(r"[\w-]+", pattern):
        raise BpeSparkError(
            f"there is no pattern named {pattern!r}. Use {', '.join(PRESETS)}, or a regex."
        )
    try:
        compile_pattern(pattern)
        pattern = portable(pattern)
        matches_nothing = compile_pattern(pattern).match("")
    except regex.error as error:
        raise BpeSparkError(
            f"the pattern is not a valid regex: {str(error).partition(' at position')[0]}."
        ) from None
    if matches_nothing:
        raise BpeSparkError(
            "the pattern can match an empty text, which tokenizers and tiktoken split differently. "
            "Make each alternative take at least one character."
        )
    return pattern


def fault_in_saved(pattern: str) -> str | None:
    """Why we cannot run a `tokenizer.json`'s pattern as Oniguruma does, if we cannot."""
    try:
        if compile_pattern(pattern).match(""):
            return "can match an empty text"
        alike = portable(pattern) == pattern
    except regex.error:
        alike = False
    if not alike or any(regex.search(r"^\\[hHRXKG]|\[:", lexeme) for lexeme in lexemes(pattern)):
        return "is read differently by regex engines"
    return None
