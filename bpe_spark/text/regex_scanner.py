"""Split with the `regex` package by a pattern that has no automata, and never hang in it."""

import time
from collections.abc import Iterator
from itertools import islice, pairwise

import numpy as np

from bpe_spark.errors import BpeSparkError
from bpe_spark.kernels.jit import Array
from bpe_spark.text import unicode
from bpe_spark.text.dialect import compile_pattern

# `regex` takes under a microsecond for a character, unless it is backtracking without end.
_SPARE_SECONDS = 5
_SECONDS_A_CHARACTER = 100e-6
_SECONDS_A_CHARACTER_IN_ONE_SEARCH = 1e-6
_MATCHES_TIMED_TOGETHER = 64


def scan_with_regex(
    pattern: str, view: str, data: Array, documents: Array, most_words: int
) -> Iterator[tuple[Array, Array]]:
    """Yield blocks of the offsets of words, and of whether each is a match.

    `view` has the character that the pattern sees for each byte, or for each of ASCII's.
    """
    stand_ins, search = unicode.stand_ins_for(unicode.needs_of(pattern)), _TimedSearch(pattern)
    encoding = "latin-1" if len(view) == 256 else "utf-8"
    offsets, matched = [int(documents[0])], []
    for start, end in pairwise(documents.tolist()):
        text, done = str(data[start:end].data, encoding), 0
        shown = text if view.isascii() else text.translate(view)
        shown = shown if shown.isascii() else unicode.shown(shown, stand_ins)
        for edge, is_match in search.edges(shown):
            if edge > done:
                offsets.append(offsets[-1] + len(text[done:edge].encode(encoding)))
                matched.append(is_match)
                done = edge
                if len(matched) == most_words:
                    yield np.array(offsets, np.uint32), np.array(matched)
                    del offsets[:-1], matched[:]
    if matched:
        yield np.array(offsets, np.uint32), np.array(matched)


class _TimedSearch:
    """Raises once the CPU time that it has taken is out of all proportion to the text passed."""

    def __init__(self, pattern: str) -> None:
        self._pattern, self._seconds_left = pattern, float(_SPARE_SECONDS)

    def edges(self, text: str) -> Iterator[tuple[int, bool]]:
        """Where each gap ends (False), and each match (True)."""
        timeout = _SPARE_SECONDS + len(text) * _SECONDS_A_CHARACTER_IN_ONE_SEARCH
        compiled, reached = compile_pattern(self._pattern), 0
        while reached < len(text):
            # A new iterator each time, or its timeout would count our caller's work too.
            matches = compiled.finditer(text, reached, timeout=timeout)
            began = time.thread_time()
            try:
                spans = [match.span() for match in islice(matches, _MATCHES_TIMED_TOGETHER)]
            except TimeoutError:
                raise self._error(text[reached:]) from None
            end = spans[-1][1] if len(spans) == _MATCHES_TIMED_TOGETHER else len(text)
            earned = (end - reached) * _SECONDS_A_CHARACTER - (time.thread_time() - began)
            self._seconds_left = min(self._seconds_left + earned, _SPARE_SECONDS)
            if self._seconds_left < 0:
                raise self._error(text[reached:])
            for span in spans:
                yield from zip(span, (False, True), strict=True)
            reached = end
        yield len(text), False

    def _error(self, text: str) -> BpeSparkError:
        return BpeSparkError(
            f"the pattern {self._pattern} backtracks for too long on the text {text[:20]!r}. "
            "Bound its repeats, as in {1,200}, or make them possessive, as in ++."
        )
