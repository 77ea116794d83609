"""Find the words in documents: with a pattern's automata, or with `regex` if it has none."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import pairwise

import numpy as np

from bpe_spark.kernels.jit import (
    Array,
    count_bits,
    int64,
    kernel,
    lowest_bit,
    match64,
    pointer,
    pointer_at,
)
from bpe_spark.text.automaton import (
    BEGINS,
    BEGINS_GAP,
    FIRST_BYTE,
    ROW,
    VIEWS,
    Automaton,
    automaton_for,
)
from bpe_spark.text.characters import decode
from bpe_spark.text.regex_scanner import scan_with_regex

BLOCK = 60_000
"""Bytes scanned at a time: few enough that every pass over them runs from the CPU's cache."""
SHORT = 2000
"""Up to this many bytes, one plain loop is quicker than setting up the lanes."""
_LANE = 420
_MARGIN = 8 * _LANE + 64
_NOT_ASKED = np.empty(0, bool)


class Scanner:
    """Splits by portable patterns. Each run of text that they don't match is a word too.

    Offsets, of documents and of words, are uint32 and run from the first start to the last end.
    Documents are valid UTF-8, unless the `view` (one of `VIEWS`) is of bytes.
    """

    def __init__(self, patterns: tuple[str, ...], view: str) -> None:
        self.patterns, self.view = patterns, view
        self.automaton = automaton_for(patterns, view)

    @property
    def matches_all(self) -> bool:
        """Whether it is certain that the one pattern leaves no text unmatched."""
        return self.automaton is not None and not self.automaton.has_gaps

    def scan(self, data: Array, documents: Array) -> Iterator[Array]:
        """Yield the offsets of words, a block at a time."""
        return (offsets for offsets, _ in self._blocks(data, documents, with_matches=False))

    def matches(self, data: Array, documents: Array) -> Iterator[tuple[Array, Array]]:
        """As `scan`, with whether each word is a match of the one pattern."""
        return self._blocks(data, documents, with_matches=True)

    def scan_whole(self, data: Array, documents: Array) -> Array:
        """The offsets of all the words."""
        if self.automaton and len(data) <= SHORT:
            return scan_short(data, documents, *self.automaton)[0]
        return np.concatenate([documents[:1], *(each[1:] for each in self.scan(data, documents))])

    def _blocks(
        self, data: Array, documents: Array, with_matches: bool
    ) -> Iterator[tuple[Array, Array]]:
        if documents.item(0) == documents.item(-1):
            return iter(())
        if self.automaton is None:
            return scan_with_regex(self.patterns[0], VIEWS[self.view], data, documents, BLOCK)
        if len(data) <= SHORT:
            return iter([scan_short(data, documents, *self.automaton)])
        return _scan_with_automaton(self.automaton, data, documents, with_matches)


@lru_cache(maxsize=16)
def scanner_for(pattern: str, view: str = "text") -> Scanner:
    return Scanner((pattern,), view)


def scanners_for(patterns: Sequence[str], view: str = "text") -> list[Scanner]:
    """As few scanners as can split by each pattern in turn."""
    for count in range(len(patterns), 1, -1):
        if (joined := Scanner(tuple(patterns[:count]), view)).automaton:
            return [joined, *scanners_for(patterns[count:], view)]
    return [scanner_for(patterns[0], view), *scanners_for(patterns[1:], view)] if patterns else []


@kernel
def scan_short(
    data: Array, documents: Array, classes: Array, backward: Array, forward: Array
) -> tuple[Array, Array]:
    """The offsets of words, and whether each is a match."""
    first, last = int64(documents[0]), int64(documents[-1])
    offsets, matched = np.empty(last + 1, np.uint32), np.empty(last + 1, np.bool_)
    text, state, document = pointer(data), 0, len(documents) - 1
    # `offsets` first holds each byte's backward state. Words overwrite only those already read.
    for at in range(last - 1, first - 1, -1):
        while documents[document] > at:
            document -= 1
        symbol = int64(text[at])
        if symbol >= 0xC0 and len(classes):
            symbol = int64(classes[decode(text, at)[0]])
        state = int64(backward[state * ROW + symbol + FIRST_BYTE * (documents[document] == at)])
        offsets[at] = state
    state = found = 0
    for at in range(first, last):
        state = int64(forward[state * ROW + offsets[at]])
        offsets[found], matched[found] = at, state < BEGINS_GAP
        found += state >= BEGINS
    offsets[found] = last
    return offsets[: found + 1], matched[:found]


def _scan_with_automaton(
    automaton: Automaton, data: Array, documents: Array, with_matches: bool
) -> Iterator[tuple[Array, Array]]:
    cuts, next_documents = _blocks(documents, BLOCK).tolist()
    padded_symbols, padded_aheads = np.zeros((2, BLOCK + 2 * _MARGIN), np.uint16)
    symbols = padded_symbols[_MARGIN:]
    inside_document = (documents[next_documents] != cuts).tolist()
    state_at = [0] * len(cuts)

    def read_backwards(block: int) -> int:
        start, end = cuts[block : block + 2]
        firsts = documents[next_documents[block] : next_documents[block + 1]]
        _classify(data, start, end, firsts, automaton.classes, symbols)
        state = state_at[block + 1]
        return _run_backwards(automaton.backward, padded_symbols, padded_aheads, end - start, state)

    for block in reversed(range(len(cuts) - 1)):
        if inside_document[block]:
            state_at[block] = read_backwards(block)
    state, open_word, matched = 0, cuts[0], _NOT_ASKED
    for block, (start, end) in enumerate(pairwise(cuts)):
        read_backwards(block)
        state = _run_forwards(automaton.forward, padded_aheads, padded_symbols, end - start, state)
        offsets = np.empty(end - start + 66, np.uint32)
        offsets[0], carried = open_word, int(open_word != start)
        found = _word_starts(symbols, start, end, offsets, carried)
        if with_matches:
            matched = _are_matches(symbols, start, offsets[:found], bool(carried and matched[-1]))
        if not inside_document[block + 1]:
            offsets[found] = end
            found += 1
        open_word = int(offsets[found - 1])
        if found > 1:
            yield offsets[:found], matched[: found - 1]


@kernel
def _blocks(documents: Array, size: int) -> Array:
    """Cut text into blocks, between documents if possible. Rows: the cuts; the next documents."""
    cuts = np.empty((2, 2 * (documents[-1] - documents[0]) // size + 3), np.int64)
    count, cut, following = 0, int64(documents[0]), 0
    while True:
        cuts[0, count], cuts[1, count] = cut, following
        count += 1
        if cut == documents[-1]:
            return cuts[:, :count]
        while following + 1 < len(documents) and documents[following + 1] <= cut + size:
            following += 1
        if cut < documents[following] <= cut + size:
            cut = int64(documents[following])
        else:
            following += documents[following] == cut
            cut += size


@kernel
def _classify(data: Array, start: int, end: int, firsts: Array, classes: Array, out: Array) -> None:
    """Write the symbol of each byte of `data[start:end]`. `firsts` are the documents' starts."""
    text, symbols, class_of = pointer(data[start:]), pointer(out), pointer(classes)
    size = end - start
    for at in range(size):
        symbols[at] = text[at]
    for chunk in range(0, size if len(classes) else 0, 64):
        leads = match64(symbols, chunk, 0xC0, 0xFF)
        if not leads:
            continue
        if size - chunk < 64:
            leads &= np.uint64((1 << (size - chunk)) - 1)
        # Most of Asia's characters have three bytes, and a loop for those alone has no branch.
        threes = leads & match64(symbols, chunk, 0xE0, 0xEF)
        others = leads ^ threes
        while threes:
            at = chunk + lowest_bit(threes)
            threes &= threes - np.uint64(1)
            point = (text[at] & 0x0F) << 12 | (text[at + 1] & 0x3F) << 6 | text[at + 2] & 0x3F
            symbols[at] = class_of[point]
        while others:
            at = chunk + lowest_bit(others)
            others &= others - np.uint64(1)
            symbols[at] = class_of[decode(text, at)[0]]
    for first in firsts:
        symbols[first - start] |= FIRST_BYTE


def _runner(step: int) -> Callable[..., int]:
    def run(table: Array, inputs: Array, outputs: Array, size: int, state: int) -> int:
        """Write the state after each of `size` inputs, and return the last.

        One automaton waits on memory at each step, so eight run side by side on eight lanes. All
        but the first start from a guess; each is then corrected until it agrees, which is soon.
        The lanes may run into the `_MARGIN` at either end of the arrays.
        """
        moves, read, write = (
            pointer(table),
            pointer_at(inputs, _MARGIN),
            pointer_at(outputs, _MARGIN),
        )
        origin, hop = 0 if step > 0 else size - 1, _LANE * step
        for first in range(origin, origin + size * step, 8 * hop):
            a, b, c, d, e, f, g, h = state, 0, 0, 0, 0, 0, 0, 0
            for at in range(first, first + hop, step):
                write[at] = a = moves[a * ROW + read[at]]
                write[at + hop] = b = moves[b * ROW + read[at + hop]]
                write[at + 2 * hop] = c = moves[c * ROW + read[at + 2 * hop]]
                write[at + 3 * hop] = d = moves[d * ROW + read[at + 3 * hop]]
                write[at + 4 * hop] = e = moves[e * ROW + read[at + 4 * hop]]
                write[at + 5 * hop] = f = moves[f * ROW + read[at + 5 * hop]]
                write[at + 6 * hop] = g = moves[g * ROW + read[at + 6 * hop]]
                write[at + 7 * hop] = h = moves[h * ROW + read[at + 7 * hop]]
            for lane in range(first + hop, first + 8 * hop, hop):
                for at in range(lane, lane + hop, step):
                    state = moves[write[at - step] * ROW + read[at]]
                    if write[at] == state:
                        break
                    write[at] = state
            state = write[first + 8 * hop - step]
        return write[origin + (size - 1) * step]

    run.__qualname__ = run.__name__ = "run_forwards" if step > 0 else "run_backwards"
    return kernel(run)


_run_forwards, _run_backwards = _runner(1), _runner(-1)


@kernel
def _word_starts(states: Array, start: int, end: int, offsets: Array, found: int) -> int:
    """Append the offsets at which words begin to `offsets[:found]`, and return the new length."""
    read, write = pointer(states), pointer(offsets)
    for chunk in range(start, end, 64):
        begins = match64(read, chunk - start, BEGINS, ROW)
        if end - chunk < 64:
            begins &= np.uint64((1 << (end - chunk)) - 1)
        at, found = found, found + count_bits(begins)
        while at < found:
            for _ in range(8):  # Writing past the last is cheaper than testing for it.
                write[at] = chunk + lowest_bit(begins)
                begins &= begins - np.uint64(1)
                at += 1
    return found


@kernel
def _are_matches(states: Array, start: int, starts: Array, open_word_matches: bool) -> Array:
    """Whether each word is a match. The first may have begun before `states` do, at `start`."""
    matched, state_at = np.empty(len(starts), np.bool_), pointer(states)
    for word in range(len(starts)):
        at = starts[word] - start
        matched[word] = open_word_matches if at < 0 else state_at[at] < BEGINS_GAP
    return matched
