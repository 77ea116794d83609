"""One spelling of a pattern that every regex engine reads alike.

Users write patterns as tiktoken reads them. Training runs them on our scanner or on `regex`, and
`tokenizer.json` runs them on Oniguruma, so `portable` rewrites whatever those disagree on.
"""

from functools import lru_cache

import regex

_ESCAPE = r"\\(?:[pPxN]\{[^}]*\}|[pP]\w|x\w\w|u\w{4}|U\w{8}|.)"
_LEXEME = regex.compile(
    rf"(?P<set>\[\^?\]?(?:{_ESCAPE}|(?&set)|[^\]])*+\])|{_ESCAPE}"
    r"|\(\?(?:<?[=!]|>|P?<\w+>|[a-zA-Z0-9-]*[:)])|(?:[*+?]|\{\d+,?\d*\}|\{,\d+\})[+?]?|.",
    regex.DOTALL,
)
_WORD = r"\p{Alphabetic}\p{M}\p{Nd}\p{Pc}\u200c\u200d"
WORD_CHARACTER = f"[{_WORD}]"
_IN_SETS = {r"\w": _WORD, r"\W": f"[^{_WORD}]"}
_AFTER, _BEFORE = f"(?<=[{_WORD}])", f"(?=[{_WORD}])"
_NOT_AFTER, _NOT_BEFORE = f"(?<![{_WORD}])", f"(?![{_WORD}])"
_REWRITTEN = {
    "^": r"\A",
    "$": r"\z",
    r"\Z": r"\z",
    r"\w": WORD_CHARACTER,
    r"\W": f"[^{_WORD}]",
    r"\b": f"(?:{_AFTER}{_NOT_BEFORE}|{_NOT_AFTER}{_BEFORE})",
    r"\B": f"(?:{_AFTER}{_BEFORE}|{_NOT_AFTER}{_NOT_BEFORE})",
}
_WITH_FLAG = {("s", "."): r"[\s\S]", ("m", "^"): r"(?<![^\n])", ("m", "$"): r"(?![^\n])"}


def lexemes(pattern: str) -> list[str]:
    """Cut a pattern into sets, escapes, group openers, quantifiers and single characters."""
    return [match[0] for match in _LEXEME.finditer(pattern)]


def escaped(text: str) -> str:
    """The pattern that matches `text`, even between brackets if it is one character."""
    return regex.sub(r"[][\\.^$*+?{}()|]", r"\\\g<0>", text)


def is_quantifier(lexeme: str) -> bool:
    return lexeme[0] in "*+?" or (lexeme[0] == "{" and len(lexeme) > 1)


@lru_cache(maxsize=64)
def compile_pattern(pattern: str) -> regex.Pattern[str]:
    """Compile with nested sets and simple case folding, as the other engines have them."""
    return regex.compile(f"(?V1)(?-f){pattern}")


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
