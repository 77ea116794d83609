"""Unicode 16, the version that `tokenizers` and tiktoken split by.

The `regex` package may know a later version, in which new characters are letters or digits. So it
is shown a stand-in for each character that Unicode 16 classes otherwise.
"""

from functools import cache, lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import numpy.typing as npt
import regex

CODE_POINTS = 0x110000
_UNASSIGNED = 0x378
_RECLASSED = {0x295: 0x296}  # ʕ was a lowercase letter, like ʖ, until Unicode 17.
_TURKISH = {0x130: 0x12E, 0x131: 0x12F}  # Only `regex` takes İ and ı for cases of i. Į is alike.
_SURROGATES = slice(0xD800, 0xE000)
_ESCAPED_POINT = regex.compile(r"\\(?|x\{(\p{AHex}+)\}|u(\p{AHex}{4})|U(\p{AHex}{8}))")

# Lengths, in hexadecimal, of the runs of unassigned and assigned code points, turn by turn.
_RUNS = """
0 378 2 6 4 7 1 1 1 14 1 18d 1 26 2 32 2 3 1 37 8 1b 4 6 b 10e 1 3c 2 65 e 3b 2 31 2 f 1 1c 2 1 1
b 5 1f 1 2 5 ed 1 8 2 2 2 16 1 7 1 1 3 4 2 9 2 2 2 4 8 1 4 2 1 5 2 19 2 3 1 6 4 2 2 16 1 7 1 2 1 2
1 2 2 1 1 5 4 2 2 3 3 1 7 4 1 1 7 11 a 3 1 9 1 3 1 16 1 7 1 2 1 5 2 a 1 3 1 3 2 1 f 4 2 c 7 7 1 3
1 8 2 2 2 16 1 7 1 2 1 5 2 9 2 2 2 3 7 3 4 2 1 5 2 12 a 2 1 6 3 3 1 4 3 2 1 1 1 2 3 2 3 3 3 c 4 5
3 3 1 4 2 1 6 1 e 15 5 d 1 3 1 17 1 10 2 9 1 3 1 4 7 2 1 3 2 1 2 4 2 a 7 16 1 3 1 17 1 a 1 5 2 9 1
3 1 4 7 2 6 2 1 4 2 a 1 3 c d 1 3 1 33 1 3 1 6 4 10 2 1a 1 3 1 12 3 18 1 9 1 1 2 7 3 1 4 6 1 1 1 8
6 a 2 3 c 3a 4 1d 25 2 1 1 1 5 1 18 1 1 1 17 2 5 1 1 1 7 1 a 2 4 20 48 1 24 4 27 1 24 1 f 1 d 25
c6 1 1 5 1 2 179 1 4 2 7 1 1 1 4 2 29 1 4 2 21 1 4 2 7 1 1 1 4 2 f 1 39 1 4 2 43 2 20 3 1a 6 56 2
6 2 29d 3 59 7 16 9 18 9 14 c d 1 3 1 2 c 5e 2 a 6 a 6 1a 6 59 7 2b 5 46 a 1f 1 c 4 c 4 1 3 2a 2 5
b 2c 4 1a 6 b 3 3e 2 41 1 1d 2 b 6 a 6 e 2 1f 31 4d 1 a6 8 3c 3 f 3 3e 5 2b 2 b 8 2b 5 216 2 6 2
26 2 6 2 8 1 1 1 1 1 1 1 1f 2 35 1 f 1 e 2 6 1 13 2 3 1 9 1 65 1 c 2 1b 1 d 3 21 f 21 f 8c 4 29a
16 b 15 714 2 20 1 15d 5 2d 1 1 5 1 2 38 7 2 e 18 9 7 1 7 1 7 1 7 1 7 1 7 1 7 1 7 1 7e 22 1a 1 59
c d6 1a 50 1 56 2 67 5 2b 1 5e 1 56 9 30 1 726d 3 37 9 15c 14 b8 8 ce 2 2 1 1 1 8 15 3b 3 a 6 38 8
46 8 c 6 74 b 1e 3 4e 1 b 4 21 1 37 9 e 2 a 2 67 18 1c a 6 2 6 2 6 9 7 1 7 1 3c 4 7e 2 a 6 2ba4 c
17 4 31 804 1a6e 2 6a 26 7 c 5 5 1a 1 5 1 1 1 2 1 2 1 7d 10 1bd 2 36 7 1 20 2a 6 33 1 13 1 4 4 5 1
87 2 1 1 be 3 6 2 6 2 6 2 3 3 7 1 7 a 5 2 c 1 1a 1 13 1 2 1 f 2 e 22 7b 5 3 4 2d 3 58 1 d 3 1 2f
2e 82 1d 3 31 f 1c 4 24 9 1e 5 2b 5 1e 1 25 4 e 2a 9e 2 a 6 24 4 24 4 28 8 34 b c 1 f 1 7 1 2 1 b
1 f 1 7 1 2 3 34 c 137 9 16 a 8 18 6 1 2a 1 9 45 6 2 1 1 2c 1 2 3 1 2 17 1 48 8 9 30 13 1 2 5 21 3
1b 5 1 40 38 4 14 2 32 1 2 5 8 1 3 1 1d 2 3 4 a 7 9 7 40 20 27 4 c 9 36 3 1d 2 1b 5 1a 7 4 c 7 50
49 37 33 d 33 7 2e 8 a 6 26 3 1d 8 2 d0 1f 1 2a 1 3 2 2 10 3 37 2c 8 2a 16 1a 26 1c 14 17 9 4e 4
24 9 44 a 1 2 19 7 a 6 35 1 12 8 27 9 60 1 14 b 12 1 2f 3e 7 1 1 1 4 1 f 1 b 6 3b 5 a 6 4 1 8 2 2
2 16 1 7 1 2 1 5 1 a 2 2 2 3 2 1 6 1 5 7 2 7 3 5 b a 1 1 2 1 1 26 1 a 1 1 2 1 1 4 1 a 1 2 8 2 1d
5c 1 5 1e 48 8 a a6 36 2 26 22 45 b a 6 d 13 3a 6 a 6 14 1c 1b 2 f 4 17 b9 3c 64 53 c 8 2 1 2 8 1
2 1 1e 1 2 2 c 9 a 46 8 2 2e 2 b 1b 48 8 53 d 49 7 a b6 22 e a 6 9 1 2d 1 e a 1d 3 20 2 16 1 e 49
7 1 2 1 2c 3 1 1 2 1 9 8 a 6 6 1 2 1 25 1 2 1 6 7 a 136 19 7 11 1 29 3 1d 55 1 f 32 d 39b 66 6f 1
5 b c4 a4c 63 d 456 a f9b 5 247 1ab9 3a 6c6 239 7 1f 1 a 4 51 1 a 6 1e 2 6 a 46 a a 1 7 1 15 5 13
1b0 3a c6 5b 65 4b 4 39 7 11 40 5 b 2 e 17f8 8 4d6 29 a 22e7 4 1 7 1 2 1 123 f 1 1d 3 2 1 e 4 8
18c 904 6b 5 d 3 9 7 a 2 8 f5c fa 6 1b4 4c 2e 2 17 9 74 3c f6 a 27 2 c2 15 46 7a 14 c 14 c 57 9 19
87 55 1 47 1 2 2 1 2 2 2 4 1 c 1 1 1 7 1 41 1 4 2 8 1 7 1 1c 1 4 1 5 1 1 3 7 1 154 2 124 2 2be f 5
1 f 450 1f 6 6 d5 7 1 11 2 7 1 2 1 5 5 3e 21 1 70 2d 3 e 2 a 4 2 140 1f 11 3a 5 1 1d0 2a d6 2b 4 1
1e0 7 1 4 1 2 1 f 1 c5 2 10 29 4c 4 a 4 2 311 44 4c 3d c2 4 1 1b 1 2 1 1 2 1 1 a 1 4 1 1 1 1 6 1 4
1 1 1 1 1 1 3 1 2 1 1 2 1 1 1 1 1 1 1 1 1 1 2 1 1 2 4 1 7 1 4 1 4 1 1 1 a 1 11 5 3 1 5 1 11 34 2
10e 2c 4 64 c f 2 f 1 f 1 25 a ae 38 1d d 2c 4 9 7 2 e 6 9a 3d8 4 11 3 d 3 77 4 5f 6 c 4 1 f c 4
38 8 a 6 28 8 1e 2 c 4 2 3e 154 c e 2 d 3 a 5 38 7 f 2 b 6 9 7 93 1 66 406 a6e0 20 103a 6 de 2
1682 e 1d31 f 26e 9a2 21e 5e2 134b 5 1060 adc51 1 1e 60 80 f0 fe10 fffe 2 fffe
"""


@cache
def stand_ins() -> npt.NDArray[np.uint32]:
    """For each code point, one that `regex` classes as Unicode 16 classes the first."""
    runs = [int(length, 16) for length in _RUNS.split()]
    runs.append(CODE_POINTS - sum(runs))
    assigned = np.repeat(np.arange(len(runs)) % 2 == 1, runs)
    table = np.where(assigned, np.arange(CODE_POINTS), _UNASSIGNED).astype(np.uint32)
    table[list(_RECLASSED)] = list(_RECLASSED.values())
    return table


class PatternNeeds(NamedTuple):
    """What about a pattern bears on its stand-ins."""

    ignores_case: bool
    spelled: tuple[int, ...]
    """The code points beyond ASCII that it holds, as themselves or as escapes, in order."""


def needs_of(pattern: str) -> PatternNeeds:
    points = {*map(ord, pattern), *(int(digits, 16) for digits in _ESCAPED_POINT.findall(pattern))}
    spelled = sorted(point for point in points if 0x80 <= point < CODE_POINTS)
    return PatternNeeds(bool(regex.search(r"\(\?[a-z]*i", pattern)), tuple(spelled))


@lru_cache(maxsize=4)
def stand_ins_for(needs: PatternNeeds) -> npt.NDArray[np.uint32]:
    """`stand_ins`, such that each is in the same ranges of a pattern as what it stands for."""
    table = stand_ins().copy()
    if needs.ignores_case:
        table[list(_TURKISH)] = list(_TURKISH.values())
    for low, high in pairwise([*needs.spelled, CODE_POINTS]):
        if _UNASSIGNED <= low < high - 1:
            between = table[low + 1 : high]
            unassigned = between == _UNASSIGNED
            between[unassigned] = _still_unassigned(np.flatnonzero(unassigned) + low + 1)
    table[list(needs.spelled)] = needs.spelled
    table[_SURROGATES] = _UNASSIGNED
    return table


def _still_unassigned(points: npt.NDArray[np.int64]) -> int:
    """One of `points` that `regex` has not assigned either, or else the first."""
    found = (point for point in points if regex.match(r"\p{Cn}", chr(point)))
    return next(found, points[0] if len(points) else _UNASSIGNED)


def members(character_set: str) -> npt.NDArray[np.bool_]:
    """Whether each code point is in a set such as `\\p{M}`, by Unicode 16."""
    points = np.flatnonzero(stand_ins() == np.arange(CODE_POINTS)).astype(np.uint32)
    inside = np.zeros(CODE_POINTS, bool)
    for run in regex.finditer(f"(?V1){character_set}+", text_of(points)):
        inside[points[run.start() : run.end()]] = True
    return inside[stand_ins()]


def shown(text: str, table: npt.NDArray[np.uint32]) -> str:
    """`text` with its stand-ins from `table`. A text that needs none is not copied."""
    changes: dict[int, int] = {}
    for start in range(0, len(text), 1 << 16):
        points = code_points(text[start : start + (1 << 16)])
        changes |= {point: int(table[point]) for point in points[table[points] != points].tolist()}
    return text.translate(changes) if changes else text


def code_points(text: str) -> npt.NDArray[np.uint32]:
    return np.frombuffer(text.encode("utf-32-le"), np.uint32)


def text_of(points: npt.NDArray[np.uint32]) -> str:
    return points.tobytes().decode("utf-32-le")
