"""The texts on which another program must give a tokenizer's ids, and how to show that it fails."""

import re
from collections.abc import Iterator, Sequence
from itertools import takewhile

from bpe_spark.errors import BpeSparkError
from bpe_spark.storage.files import Location, Storage, absolute
from bpe_spark.tokenizer.tokenizer import Tokenizer
from bpe_spark.tokenizer.user_tokens import overlapping

_MOST_FILE_BYTES = 64 << 20  # The libraries take about a minute each, and it is all in memory.
_LINES_TOGETHER = 50
_MOST_ADDED_TOKENS = 1000
_SHOWN_CHARACTERS, _SHOWN_IDS = 100, 6

SPACED = " a space before, and white space after\n  "
BUILT_IN = (
    "def total(rows):\n    return sum(row.price * 1.0825 for row in rows[10:2048])\n\n",
    "The harbour's 12,345 boats weren't moved in 1987; they'll sail at 06:45, won't they?\n",
    "IT'S SAID: \"I'VE paid $12.50, or 7% more.\"  Fine...  (See page 1234567.)\r\n\r\n",
    "\tif (HTTPServer::isOpen(~mask) && a->b[i] != 0x1F) {\n\t\tx |= y ^ `z`; // #@\\\n\t}\n",
    "<tr><td>1</td><td>two</td></tr> https://example.org/a_b?c=d&e=~f~~ <0x41>\n",
    "  two   three    four     five      six        eight \n \n\n  \n\n\n\t \tend",
    "किताबें मेज़ पर हैं। ગુજરાતી ભાષામાં ૧૨૩ શબ્દો. தமிழ் மொழி, বাংলা ভাষা, ಕನ್ನಡ, සිංහල ශ්‍රී ภาษาไทย\n",
    "今日は2024年3月15日です。カタカナとひらがな、中文字符，한국어 문장입니다.\n",
    "Привет, МирТруд! ΚαλημέραΚόσμε. Straße ÉcoleÉté مرحبا ٣٤٥ שָׁלוֹם می\u200cروم\n",
    "🙂 👩\u200d💻 ❤\ufe0f 𠮷 ²½ Ⅷ ﬁ q\u0301x e\u0301 \u095b\n",
    "a\u00a0b\u3000c\u2028d \x1c\x0b\x85 …—€©\n",
    SPACED,
)


def read(name: Location | None, storage: Storage) -> str:
    """The user's own text, if any."""
    if name is None:
        return ""
    size = storage.size(location := absolute(name))
    if size is None:
        raise BpeSparkError(f"there is no file named {name}.")
    if size > _MOST_FILE_BYTES:
        raise BpeSparkError(f"{name} has over {_MOST_FILE_BYTES >> 20} MiB. Give a part of it.")
    try:
        return storage.read(location).to_pybytes().decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise BpeSparkError(
            f"{name} is not UTF-8 text (offset {error.start:,}). Give a plain UTF-8 file."
        ) from None


def lines_of(text: str) -> list[str]:
    """Each line, and then the lines in runs, since a token may span a line's end."""
    lines = re.findall(r".*\n|.+", text)
    return lines + list(_in_runs(lines, ""))


def of_tokenizer(tokenizer: Tokenizer, own: list[str]) -> list[str]:
    """The built-in texts, its added tokens in several settings, and `own`: see `of_each_token`."""
    added = [token["content"] for token in tokenizer.spec["added_tokens"]]
    settings = [f"a{token}b {token} c{token}{token}\n" for token in _some_of(added)]
    settings += _some_of([f"a{_overlaid(*pair)}b" for pair in overlapping(added)])
    return [*BUILT_IN, *settings, *_in_runs(own, "\n"), *_in_runs(own, " "), *_in_runs(own, "")]


def of_each_token(tokenizer: Tokenizer) -> list[str]:
    """Those that are not added, and not part of a character."""
    added = {tokenizer.vocab.get(token["content"]) for token in tokenizer.spec["added_tokens"]}
    return tokenizer.decoder.decode_each(sorted(set(tokenizer.vocab.values()) - added))


def _some_of(texts: list[str]) -> list[str]:
    """Evenly spread. llama.cpp's time is the product of a text's added tokens and its own."""
    return texts[:: len(texts) // _MOST_ADDED_TOKENS + 1]


def _overlaid(first: str, second: str) -> str:
    """`_overlaid("abc", "cd")` is "abcd"."""
    start = next(at for at in range(1, len(first)) if second[:-1].startswith(first[at:]))
    return first[:start] + second


def _in_runs(texts: Sequence[str], gap: str) -> Iterator[str]:
    for start in range(0, len(texts), _LINES_TOGETHER):
        yield gap.join(texts[start : start + _LINES_TOGETHER])


def difference(tokenizer: Tokenizer, text: str, ours: list[int], theirs: list[int]) -> str:
    """Where `theirs` first parts from `ours`, which are the ids of `text`."""
    at = sum(takewhile(bool, map(int.__eq__, ours, theirs)))
    shown = slice(at, at + _SHOWN_IDS)
    if len(text.rstrip()) > _SHOWN_CHARACTERS:
        text = "…" * (at > _SHOWN_IDS) + tokenizer.decode(
            ours[max(at - _SHOWN_IDS, 0) : shown.stop]
        )
        text += "…" * (shown.stop < len(ours))
    return f"{text!r}: {theirs[shown]} where tokenizer.json gives {ours[shown]}"
