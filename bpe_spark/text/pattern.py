"""Split patterns: the presets, and the checks that a user's own must pass."""

from collections.abc import Sequence

import regex

from bpe_spark.errors import BpeSparkError
from bpe_spark.text.backtracking import is_exponential
from bpe_spark.text.dialect import compile_pattern, lexemes, portable
from bpe_spark.text.nfa import Graph

_CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LLAMA3 = (
    _CONTRACTION + r"|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"
_LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_O200K = (
    rf"[^\r\n\p{{L}}\p{{N}}]?{_UPPER}*{_LOWER}+{_CONTRACTION}?"
    rf"|[^\r\n\p{{L}}\p{{N}}]?{_UPPER}+{_LOWER}*{_CONTRACTION}?"
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
PRESETS = {
    "gpt2": r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+",
    "cl100k": (
        r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}++|\p{N}{1,3}+"
        r"| ?[^\s\p{L}\p{N}]++[\r\n]*+|\s++$|\s*[\r\n]|\s+(?!\S)|\s"
    ),
    "o200k": _O200K,
    "llama3": _LLAMA3,
    "qwen2": _LLAMA3.replace(r"\p{N}{1,3}", r"\p{N}"),
    "qwen3.5": (
        _CONTRACTION + r"|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}"
        r"| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    ),
    "tekken": _O200K.replace(f"{_CONTRACTION}?", "").replace(r"\p{N}{1,3}", r"\p{N}"),
}
"""The presets of one pattern."""
SEQUENCES = {
    "deepseek": (
        r"\p{N}{1,3}",
        "[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+",
        r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+"""
        "|[^\r\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+| ?[\\p{P}\\p{S}]+[\r\n]*"
        "|\\s*[\r\n]+|\\s+(?!\\S)|\\s+",
    ),
}
"""The presets of several, spelled as in the model's own file."""
SUPERWORDS = r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]{2,}[\r\n/]*| +(?!\S)"
"""SuperBPE's second pattern: it matches no letters, so runs of words stay whole."""

_NUMBERS = regex.compile(r"(?<=^|\|| \?)\\p\{N\}(?:\{1,3\})?\+?(?=\||$)")
"""The alternative with which a preset takes digits."""


def split_patterns(given: Sequence[str], digits: int | None = None) -> tuple[str, ...]:
    """The portable patterns for these presets and regexes, with numbers in groups of `digits`.

    A preset has its own rule for numbers replaced, so that it stays as many patterns as it was.
    With no preset, a pattern for the numbers goes first.
    """
    group = r"\p{N}" if digits == 1 else rf"\p{{N}}{{1,{digits}}}"
    patterns, lacks_group = list[str](), bool(digits)
    for each in given:
        preset: Sequence[str] = (PRESETS[each],) if each in PRESETS else SEQUENCES.get(each, ())
        if preset and digits:
            preset, lacks_group = tuple(_NUMBERS.sub(lambda _: group, p) for p in preset), False
        patterns += map(portable, preset) if preset else [resolve(each)]
    return (group, *patterns) if lacks_group else tuple(patterns)


def resolve(name_or_pattern: str) -> str:
    """The portable spelling of a preset of one pattern, or of a user's regex."""
    if name_or_pattern in PRESETS:
        return portable(PRESETS[name_or_pattern])
    pattern = name_or_pattern
    if pattern in SEQUENCES:
        raise BpeSparkError(f"{pattern} is several patterns, and only one can be given here.")
    if regex.fullmatch(r"[\w-]+(\.\d+)?", pattern):
        names = ", ".join([*PRESETS, *SEQUENCES])
        raise BpeSparkError(f"there is no pattern named {pattern!r}. Use {names}, or a regex.")
    try:
        compile_pattern(pattern)
        pattern = portable(pattern)
        compile_pattern(pattern)
    except regex.error as error:
        cause = str(error).partition(" at position")[0]
        raise BpeSparkError(f"the pattern {pattern} is not a valid regex: {cause}.") from None
    if fault := _fault(pattern):
        raise BpeSparkError(f"the pattern {name_or_pattern} {fault}")
    return pattern


def _fault(pattern: str) -> str | None:
    graph = Graph(pattern)
    if any(
        regex.fullmatch(r"\(\?[\w-]*\)", each) for each in lexemes(pattern.removeprefix("(?i)"))
    ):
        return (
            "sets a flag that regex engines read differently. Only i, m and s may be set, "
            "at its very start, or i for one group, as in (?i:...)."
        )
    if graph.nullable or compile_pattern(pattern).match(""):
        return (
            "can match an empty text, which tokenizers and tiktoken split differently. "
            "Make each alternative take at least one character."
        )
    if is_exponential(graph):
        return (
            "has a repeat that can match one text in many ways, and tokenizers would hang or crash "
            "in trying them all. Leave it one way, or make it possessive, as in (?:...)++."
        )
    return None
