"""Split patterns: the presets, and one spelling that every regex engine reads alike.

Users write patterns as tiktoken reads them. Training runs them on our scanner or on `regex`, and
`tokenizer.json` runs them on Oniguruma, so `portable` rewrites whatever those disagree on.
"""

import regex

from bpe_spark.errors import BpeSparkError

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

_ESCAPE = r"\\(?:[pPxN]\{[^}]*\}|[pP]\w|x\w\w|u\w{4}|U\w{8}|.)"
_LEXEME = regex.compile(
    rf"(?P<set>\[\^?\]?(?:{_ESCAPE}|(?&set)|[^\]])*+\])|{_ESCAPE}"
    r"|\(\?(?:<?[=!]|>|P?<\w+>|[a-zA-Z0-9-]*[:)])|(?:[*+?]|\{\d+,?\d*\}|\{,\d+\})[+?]?|.",
    regex.DOTALL,
)
_WORD = r"\p{Alphabetic}\p{M}\p{Nd}\p{Pc}\u200c\u200d"
_IN_SETS = {r"\w": _WORD, r"\W": f"[^{_WORD}]"}
_AFTER, _BEFORE = f"(?<=[{_WORD}])", f"(?=[{_WORD}])"
_NOT_AFTER, _NOT_BEFORE = f"(?<![{_WORD}])", f"(?![{_WORD}])"
_REWRITTEN = {
    "^": r"\A",
    "$": r"\z",
    r"\Z": r"\z",
    r"\w": f"[{_WORD}]",
    r"\W": f"[^{_WORD}]",
    r"\b": f"(?:{_AFTER}{_NOT_BEFORE}|{_NOT_AFTER}{_BEFORE})",
    r"\B": f"(?:{_AFTER}{_BEFORE}|{_NOT_AFTER}{_NOT_BEFORE})",
}
_WITH_FLAG = {("s", "."): r"[\s\S]", ("m", "^"): r"(?<![^\n])", ("m", "$"): r"(?![^\n])"}


def lexemes(pattern: str) -> list[str]:
    """Cut a pattern into sets, escapes, group openers, quantifiers and single characters."""
    return [match[0] for match in _LEXEME.finditer(pattern)]


def is_quantifier(lexeme: str) -> bool:
    return lexeme[0] in "*+?" or (lexeme[0] == "{" and len(lexeme) > 1)


def compile_pattern(pattern: str) -> regex.Pattern[str]:
    """Compile with nested sets and simple case folding, as the other engines have them."""
    return regex.compile(f"(?V1)(?-f){pattern}")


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


def portable(pattern: str) -> str:
    r"""Rewrite what engines disagree on: `\d{1,3}+$` becomes `(?>\d{1,3})\z`."""
    flags = ""
    if leading := regex.match(r"\(\?([imsu]+)\)", pattern):
        flags, pattern = leading[1], pattern[leading.end() :]
    groups: list[list[str]] = [[]]  # The items so far of each group that is open.
    for lexeme in lexemes(pattern):
        items = groups[-1]
        if lexeme == ")":
            groups.pop()
            groups[-1].append("".join(items) + ")")
        elif lexeme[0] == "(" and lexeme[-1] != ")":
            groups.append([lexeme])
        elif is_quantifier(lexeme) and items:
            items[-1] = _repeated(items[-1], lexeme)
        else:
            items.append(_portable_atom(lexeme, flags))
    return ("(?i)" if "i" in flags else "") + "".join(groups[0])


def _repeated(item: str, quantifier: str) -> str:
    quantifier = regex.sub(r"^\{(\d+)\}\?$", r"{\1}", quantifier.replace("{,", "{0,"))
    return f"(?>{item}{quantifier[:-1]})" if quantifier.endswith("}+") else item + quantifier


def _portable_atom(lexeme: str, flags: str) -> str:
    def escape(match: regex.Match[str]) -> str:
        text = match[0]
        if text[1] in "pP" and len(text) == 3:
            return f"{text[:2]}{{{text[2]}}}"
        if regex.fullmatch(r"\\x[89a-fA-F]\w", text):  # A byte, not a character, to Oniguruma.
            return f"\\u00{text[2:]}"
        return chr(int(text[2:], 16)) if text[1] == "U" else _IN_SETS.get(text, text)

    for flag in flags:
        if (flag, lexeme) in _WITH_FLAG:
            return _WITH_FLAG[flag, lexeme]
    return _REWRITTEN.get(lexeme) or regex.sub(_ESCAPE, escape, lexeme)
