"""Find the words in documents: with a pattern's automata, or with `regex` if it has none."""

from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import chain, pairwise

import numpy as np

from bpe_spark.kernels.jit import Array, count_bits, int64, kernel, lowest_bit, match64, pointer
from bpe_spark.text import unicode
from bpe_spark.text.automaton import BEGINS, FIRST_BYTE, ROW, Automaton, compile_automaton
from bpe_spark.text.nfa import Unsupported
from bpe_spark.text.pattern import compile_pattern

BLOCK = 60_000
"""Bytes scanned at a time: few enough that every pass over them runs from the CPU's cache."""
_LANE = 420
_MARGIN = 8 * _LANE + 64


class Scanner:
    """Splits by a portable pattern. Each run of text that it doesn't match is a word too."""

    def __init__(self, pattern: str) -> None:
        self.pattern = pattern
        try:
            self.automaton: Automaton | None = compile_automaton(pattern)
        except Unsupported:
            self.automaton = None

    def scan(self, data: Array, documents: Array) -> Iterator[Array]:
        """Yield the offsets of words, a block at a time, given those of valid UTF-8 documents.

        Both kinds of offsets are uint32 and run from the first start to the last end.
        """
        if self.automaton is None:
            return _scan_with_regex(self.pattern, data, documents)
        return _scan_with_automaton(self.automaton, data, documents)


@lru_cache(maxsize=16)
def scanner_for(pattern: str) -> Scanner:
    return Scanner(pattern)


def _scan_with_automaton(automaton: Automaton, data: Array, documents: Array) -> Iterator[Array]:
    cuts, next_documents = _blocks(documents, BLOCK).tolist()
    symbols, aheads = np.zeros((2, BLOCK + 2 * _MARGIN), np.uint16)[:, _MARGIN:]
    inside_document = (documents[next_documents] != cuts).tolist()
    state_at = [0] * len(cuts)

    def read_backwards(block: int) -> int:
        start, end = cuts[block : block + 2]
        firsts = documents[next_documents[block] : next_documents[block + 1]]
        _classify(data, start, end, firsts, automaton.classes, symbols)
        state = state_at[block + 1]
        return _run_backwards(automaton.backward, symbols, aheads, end - start, state)

    for block in reversed(range(len(cuts) - 1)):
        if inside_document[block]:
            state_at[block] = read_backwards(block)
    state, open_word = 0, cuts[0]
    for block, (start, end) in enumerate(pairwise(cuts)):
        read_backwards(block)
        state = _run_forwards(automaton.forward, aheads, symbols, end - start, state)
        offsets = np.empty(end - start + 66, np.uint32)
        offsets[0] = open_word
        found = _word_starts(symbols, start, end, offsets, int(open_word != start))
        if not inside_document[block + 1]:
            offsets[found] = end
            found += 1
        open_word = int(offsets[found - 1])
        if found > 1:
            yield offsets[:found]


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
    size, last = end - start, len(data) - start - 1
    for at in range(size):
        symbols[at] = text[at]
    for chunk in range(0, size, 64):
        leads = match64(symbols, chunk, 0xC0, 0xFF)
        if size - chunk < 64:
            leads &= np.uint64((1 << (size - chunk)) - 1)
        while leads:
            at = chunk + lowest_bit(leads)
            leads &= leads - np.uint64(1)
            lead = int64(text[at])
            more = (lead >= 0xE0) + (lead >= 0xF0)
            point = (lead & 0x1F >> more) << 18 | (text[at + 1] & 0x3F) << 12
            point |= (text[min(at + 2, last)] & 0x3F) << 6 | text[min(at + 3, last)] & 0x3F
            symbols[at] = class_of[point >> 12 - 6 * more]
    for first in firsts:
        symbols[first - start] |= FIRST_BYTE


def _runner(step: int) -> Callable[..., int]:
    def run(table: Array, inputs: Array, outputs: Array, size: int, state: int) -> int:
        """Write the state after each of `size` inputs, and return the last.

        One automaton waits on memory at each step, so eight run side by side on eight lanes. All
        but the first start from a guess; each is then corrected until it agrees, which is soon.
        The lanes may run into the margins of the arrays.
        """
        moves, read, write = pointer(table), pointer(inputs), pointer(outputs)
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


def _scan_with_regex(pattern: str, data: Array, documents: Array) -> Iterator[Array]:
    compiled, stand_ins = compile_pattern(pattern), unicode.stand_ins_for(pattern)
    offsets = [int(documents[0])]
    for start, end in pairwise(documents.tolist()):
        text, done = str(data[start:end].data, "utf-8"), 0
        shown = text if text.isascii() else unicode.shown(text, stand_ins)
        edges = chain.from_iterable(match.span() for match in compiled.finditer(shown))
        for edge in chain(edges, [len(text)]):
            if edge > done:
                offsets.append(offsets[-1] + len(text[done:edge].encode()))
                done = edge
                if len(offsets) > BLOCK:
                    yield np.array(offsets, np.uint32)
                    del offsets[:-1]
    if len(offsets) > 1:
        yield np.array(offsets, np.uint32)
