"""One spelling of a pattern that every regex engine reads alike.

Users write patterns as tiktoken reads them. Training runs them on our scanner or on `regex`, and
`tokenizer.json` runs them on Oniguruma, so `portable` rewrites whatever those disagree on.
"""

from collections.abc import Callable, Iterator
from functools import cache, lru_cache, partial

import regex

from bpe_spark.text import unicode

_ESCAPE = r"\\(?:[pPxN]\{[^}]*\}|[pP]\w|x\w\w|u\w{4}|U\w{8}|.)"
_LEXEME = regex.compile(
    rf"(?P<set>\[\^?\]?(?:{_ESCAPE}|(?&set)|[^\]])*+\])|{_ESCAPE}"
    r"|\(\?(?:<?[=!]|>|P?<\w+>|[a-zA-Z0-9-]*[:)])|(?:[*+?]|\{\d+,?\d*\}|\{,\d+\})[+?]?|.",
    regex.DOTALL,
)
_CHARACTER = regex.compile(r"\\[dDsSwWpPxuUNnrtfv\W]|[^\\()|^$]")
_FLAGGED_GROUP = regex.compile(r"\(\?([a-z]*)(?:-([a-z]*))?:")
_WORD = r"\p{Alphabetic}\p{M}\p{Nd}\p{Pc}\u200c\u200d"
WORD_CHARACTER = f"[{_WORD}]"
_IN_SETS = {r"\w": _WORD, r"\W": f"[^{_WORD}]"}


def _word_escapes(word: str) -> dict[str, str]:
    after, before = f"(?<=[{word}])", f"(?=[{word}])"
    not_after, not_before = f"(?<![{word}])", f"(?![{word}])"
    return {
        r"\w": f"[{word}]",
        r"\W": f"[^{word}]",
        r"\b": f"(?:{after}{not_before}|{not_after}{before})",
        r"\B": f"(?:{after}{before}|{not_after}{not_before})",
    }


_REWRITTEN = {"^": r"\A", "$": r"\z", r"\Z": r"\z", **_word_escapes(_WORD)}
# Oniguruma's word characters lack the joiners. Outside a set, they include Latin-1's fractions.
_ONIG_WORD = r"\p{Alphabetic}\p{M}\p{Nd}\p{Pc}"
_ONIG_IN_SETS = {r"\w": _ONIG_WORD, r"\W": f"[^{_ONIG_WORD}]"}
_ONIG_REWRITTEN = {
    "^": r"(?:\A|(?<=\n)(?!\z))",
    "$": r"(?![^\n])",
    r"\Z": r"(?=\n?\z)",
    **_word_escapes(_ONIG_WORD + "²³¹¼½¾"),
}
_ONIG_ONLY = regex.compile(r"^\\[hHRXKG]|\[:|^\(\?[a-z-]*\)|^\(\?[a-z-]*[a-hj-z][a-z-]*:")
_LONGEST_UNROLLED = 1_000_000  # `regex` copies what is repeated, at some 250 bytes a character.
_WITH_FLAG = {("s", "."): r"[\s\S]", ("m", "^"): r"(?<![^\n])", ("m", "$"): r"(?![^\n])"}


def lexemes(pattern: str) -> list[str]:
    """Cut a pattern into sets, escapes, group openers, quantifiers and single characters."""
    return [match[0] for match in _LEXEME.finditer(pattern)]


def escaped(text: str) -> str:
    """The pattern that matches `text`, even between brackets if it is one character."""
    return regex.sub(r"[][\\.^$*+?{}()|]", r"\\\g<0>", text)


def is_character(lexeme: str) -> bool:
    """Whether it matches exactly one character."""
    return bool(_CHARACTER.match(lexeme)) and not is_quantifier(lexeme)


def is_quantifier(lexeme: str) -> bool:
    return lexeme[0] in "*+?" or (lexeme[0] == "{" and len(lexeme) > 1)


@lru_cache(maxsize=64)
def compile_pattern(pattern: str) -> regex.Pattern[str]:
    """Compile with nested sets and simple case folding, as the other engines have them."""
    if _unrolled_length(pattern) > _LONGEST_UNROLLED:
        raise regex.error(f"its counted repeats spell out over {_LONGEST_UNROLLED:,} characters")
    return regex.compile(f"(?V1)(?-f){pattern}")


def _unrolled_length(pattern: str) -> int:
    """Its characters once each `{n}` is written out as n copies: 6 for `(?:ab){3}`."""
    groups = [[0]]  # The length of each item so far of each group that is open.
    for lexeme in lexemes(pattern):
        if lexeme == ")" and len(groups) > 1:
            length = sum(groups.pop())
            groups[-1].append(length)
        elif lexeme[0] == "(" and lexeme[-1] != ")":
            groups.append([0])
        elif least := regex.match(r"\{([0-9]{1,18})", lexeme):
            groups[-1][-1] *= max(1, int(least[1]))
        elif is_character(lexeme):
            groups[-1].append(1)
    return sum(groups[0])


def portable(pattern: str) -> str:
    r"""Rewrite what engines disagree on: `\d{1,3}+$` becomes `(?>\d{1,3})\z`."""
    flags = ""
    if leading := regex.match(r"\(\?([imsu]+)\)", pattern):
        flags, pattern = leading[1], pattern[leading.end() :]
    pattern = _rewritten(pattern, partial(_portable_atom, flags=flags), _repeated)
    pattern = ("(?i)" if "i" in flags else "") + pattern
    return _with_cases_spelled_out(pattern) if _folds_differently(pattern) else pattern


def from_oniguruma(pattern: str) -> str | None:
    """The portable spelling of a `tokenizer.json`'s pattern, if we know what it means there."""

    def atom(lexeme: str) -> str:
        if lexeme[0] == "[":
            return regex.sub(_ESCAPE, lambda each: _ONIG_IN_SETS.get(each[0], each[0]), lexeme)
        return _ONIG_REWRITTEN.get(lexeme, lexeme)

    def repeated(item: str, quantifier: str) -> str:
        if regex.fullmatch(r"\{.*\}\+|\{\d+\}\?", quantifier):  # A repeat of a repeat.
            return f"(?:{item}{quantifier[:-1]}){quantifier[-1]}"
        return item + quantifier.replace("{,", "{0,")

    if any(_ONIG_ONLY.search(lexeme) for lexeme in lexemes(pattern.removeprefix("(?i)"))):
        return None
    pattern = _rewritten(pattern, atom, repeated)
    return pattern if portable(pattern) == pattern else None


def _rewritten(
    pattern: str, atom: Callable[[str], str], repeated: Callable[[str, str], str]
) -> str:
    groups: list[list[str]] = [[]]  # The items so far of each group that is open.
    for lexeme in lexemes(pattern):
        items = groups[-1]
        if lexeme == ")":
            groups.pop()
            groups[-1].append("".join(items) + ")")
        elif lexeme[0] == "(" and lexeme[-1] != ")":
            groups.append([lexeme])
        elif is_quantifier(lexeme) and items:
            items[-1] = repeated(items[-1], lexeme)
        else:
            items.append(atom(lexeme))
    return "".join(groups[0])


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


def _with_case(pattern: str) -> Iterator[tuple[str, bool]]:
    """Each lexeme after any leading "(?i)", and whether case is ignored there."""
    scopes = [pattern.startswith("(?i)")]
    for lexeme in lexemes(pattern.removeprefix("(?i)")):
        if lexeme == ")":
            scopes.pop()
        elif flags := _FLAGGED_GROUP.fullmatch(lexeme):
            scopes.append("i" not in (flags[2] or "") and ("i" in flags[1] or scopes[-1]))
        elif lexeme[0] == "(" and lexeme[-1] != ")":
            scopes.append(scopes[-1])
        yield lexeme, scopes[-1]


def _folds_differently(pattern: str) -> bool:
    """Ignoring case, only Oniguruma takes "ß" for "ss", and each engine folds classes its own way.

    What is left is ASCII that spells no ligature, as the presets' contractions are.
    """
    letters = ""
    for lexeme, ignores_case in _with_case(pattern):
        if lexeme[0] in "()":
            continue
        if not ignores_case:
            letters += "|"
        elif not lexeme.isascii() or regex.search(r"\\[pPxuUN]|^\[(?!\^).*\\[SD]", lexeme):
            return True
        elif is_quantifier(lexeme):
            letters += letters[-1:] if lexeme[0] == "{" else ""
        else:
            letters += lexeme.strip("[]") if len(lexeme.strip("[]")) == 1 else "|"
    return bool(regex.search("s[st]|f[fil]", letters.lower()))


def _with_cases_spelled_out(pattern: str) -> str:
    """`(?i)st` becomes `[sSſ][tT]`."""
    parts = []
    for lexeme, ignores_case in _with_case(pattern):
        if _FLAGGED_GROUP.fullmatch(lexeme):
            lexeme = lexeme.replace("i", "").replace("-:", ":")
        elif ignores_case and is_character(lexeme):
            lexeme = _in_every_case(lexeme)
        elif ignores_case and regex.match(r"\\[1-9gk]", lexeme):
            raise regex.error("a back-reference cannot ignore case here")
        parts.append(lexeme)
    return "".join(parts)


def _in_every_case(atom: str) -> str:
    exact = set(compile_pattern(atom).findall(_cased()))
    changed = exact ^ set(compile_pattern(f"(?i){atom}").findall(_cased()))
    changed -= set("İı" if ("i" in exact) != ("I" in exact) else "İıiI")  # As `unicode` explains.
    added, removed = "".join(sorted(changed - exact)), "".join(sorted(changed & exact))
    if added:
        atom = f"[{atom}{added}]"
    return f"[{atom}&&[^{removed}]]" if removed else atom


@cache
def _cased() -> str:
    has_case = unicode.members(r"[\p{Cased}\p{Changes_When_Casemapped}]")
    return "".join(map(chr, has_case.nonzero()[0].tolist()))
