"""Every way to cut words into pieces: how often each piece is expected, and the best way.

Words are taken a block at a time. Each has a place before its first symbol and one after every
symbol, and an edge is a piece that leads from one place to a later one. The edges of a block are
one flat list, so that no loop branches on how many pieces end at a place.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bpe_spark.kernels.jit import Array, helper, int64, kernel, pointer, prefetch
from bpe_spark.kernels.perfect import below, slot_of
from bpe_spark.kernels.words import Words, offsets_of
from bpe_spark.unigram.trie import ROOT, SuffixTrie, child

MAX_WORD = 4095
"""The most symbols that a block holds."""
LEAST_PROBABILITY = 2.0**-33
_PLACES = MAX_WORD + 1
_GAP = 2**32 - 1  # The symbol at the place before a word.
_FRACTION = 30  # Bits of a posterior that are kept.
_TINY, _BOOST, _HUGE = 2.0**-900, 2.0**500, 2.0**1000


class Expected(NamedTuple):
    """The expected uses of each piece, as integers, so that sums are the same in any order.

    A row is the low 32 bits and the rest of a count in units of 2 ** -30. The rest stays within
    64 bits as long as the mass of all the words does.
    """

    halves: Array

    @classmethod
    def zero(cls, pieces: int) -> "Expected":
        return cls(np.zeros((pieces, 2), np.int64))

    def add(self, halves: Array) -> None:
        self.halves[:] += halves
        self.halves[:, 1] += self.halves[:, 0] >> 32
        self.halves[:, 0] &= 2**32 - 1

    @property
    def counts(self) -> Array:
        return (self.halves[:, 1] * 2.0**32 + self.halves[:, 0]) / 2.0**_FRACTION


def expect(words: Words, trie: SuffixTrie, probabilities: Array, expected: Expected) -> None:
    """The E-step: add the uses of each piece, over all ways to cut `words`, to `expected`.

    No probability may be under `LEAST_PROBABILITY`. Words over `MAX_WORD` symbols are cut first.
    """
    words = _shortened(words)
    terms, weights = np.empty(_PLACES * trie.width), np.empty(_PLACES, np.int64)
    for rows, edges in _blocks(words, trie):
        offsets, counts = words.offsets[rows.start : rows.stop + 1], words.counts[rows]
        totals = _forward(offsets, edges, probabilities, trie.longest, terms, np.zeros(_PLACES))
        _backward(
            offsets, counts, edges, terms, totals, expected.halves, np.zeros(_PLACES), weights
        )


def segmented(words: Words, trie: SuffixTrie, scores: Array, *, whole: bool = True) -> Words:
    """Each word as the pieces with the highest sum of scores. Ties go to the longer last piece.

    Without `whole`, a word of several symbols may not be one piece.
    """
    words = _shortened(words)
    ids, lengths, found = np.empty(words.size, np.uint32), np.empty(words.rows, np.uint32), 0
    for rows, edges in _blocks(words, trie):
        offsets = words.offsets[rows.start : rows.stop + 1]
        found += _viterbi(offsets, edges, scores, whole, ids[found:], lengths[rows])
    return Words(ids[:found], offsets_of(lengths), words.counts)


def _shortened(words: Words) -> Words:
    """With each word cut at every `MAX_WORD` symbols."""
    lengths = words.lengths
    if lengths.max(initial=0) <= MAX_WORD:
        return words
    parts = (lengths.astype(np.int64) + MAX_WORD - 1) // MAX_WORD
    nth = np.arange(parts.sum()) - np.repeat(np.cumsum(parts) - parts, parts)
    starts = np.repeat(words.offsets[:-1], parts) + nth * MAX_WORD
    offsets = np.append(starts, words.offsets[-1]).astype(np.uint32)
    return Words(words.symbols, offsets, np.repeat(words.counts, parts))


def _blocks(words: Words, trie: SuffixTrie) -> Iterator[tuple[slice, Array]]:
    """Runs of rows, and their edges by rising end and then rising start."""
    text, first = np.empty(_PLACES, np.uint32), 0
    found, edges = np.empty((2, _PLACES * trie.width + 1), np.int64)
    (ends, values), keys = np.empty((2, _PLACES), np.int64), np.empty(_PLACES, np.uint64)
    while first < words.rows:
        last, places = _lay_out(words.symbols, words.offsets, first, text)
        count = _find(text[:places], trie.pilots, trie.slots, found, ends, keys, values)
        _order(found[:count], np.zeros(places, np.int32), edges)
        yield slice(first, last), edges[:count]
        first = last


@helper
def _edge(piece: int, start: int, end: int) -> int:
    return int64(piece) << 32 | start << 16 | end


@helper
def _parts(edge: int) -> tuple[int, int, int]:
    """The piece, start and end of an edge."""
    return edge >> 32, edge >> 16 & 0xFFFF, edge & 0xFFFF


@helper
def _place(offsets: Array, row: int) -> int:
    """The place before a word of a block."""
    return int64(offsets[row]) - int64(offsets[0]) + row


@kernel
def _lay_out(symbols: Array, offsets: Array, row: int, text: Array) -> tuple[int, int]:
    """Fill `text` with the symbol before each place, for as many words from `row` on as fit.

    Returns the next row and the number of places.
    """
    read, write, offset = pointer(symbols), pointer(text), pointer(offsets)
    places = 0
    while row + 1 < len(offsets):
        first, length = int64(offset[row]), int64(offset[row + 1]) - offset[row]
        if places + length >= len(text):
            break
        write[places] = _GAP
        for step in range(length):
            write[places + 1 + step] = read[first + step]
        row, places = row + 1, places + length + 1
    return row, places


@kernel
def _find(
    text: Array, pilots: Array, slots: Array, found: Array, ends: Array, keys: Array, values: Array
) -> int:
    """List the edges of `text` in `found`, shortest first, and return how many there are.

    All places walk the trie in step. The scratch arrays hold the `ends` that are still on it, the
    `keys` of their nodes, and the `values` found there.
    """
    symbol, pilot, cell, edge = pointer(text), pointer(pilots), pointer(slots), pointer(found)
    end_of, key_of, value_of = pointer(ends), pointer(keys), pointer(values)
    count = walking = 0
    for end in range(1, len(text)):
        before, last = symbol[end - 1], symbol[end]
        edge[count] = _edge(last, end - 1, end)
        end_of[walking], key_of[walking] = end, child(ROOT, last)
        count += last != _GAP
        walking += (last != _GAP) & (before != _GAP)
    length = 1
    while walking:
        for index in range(walking):
            key = key_of[index] = child(key_of[index], symbol[end_of[index] - length])
            value_of[index] = 2 * slot_of(key, pilot[below(key, len(pilots))], len(slots))
        for index in range(walking):
            home = value_of[index]
            value_of[index] = int64(cell[home + 1]) & -int64(cell[home] == key_of[index])
        length, walked, walking = length + 1, walking, 0
        for index in range(walked):
            end, key, value = end_of[index], key_of[index], value_of[index]
            further = value & (symbol[end - length] != _GAP)
            edge[count] = _edge(value >> 1, end - length, end)
            count += value > 1
            end_of[walking], key_of[walking] = end, key
            walking += further
    return count


@kernel
def _order(found: Array, limits: Array, edges: Array) -> None:
    """Sort `found` into `edges` by their ends. Those with one end come out in reverse.

    `limits` is scratch, with a zero for each place.
    """
    limit, write = pointer(limits), pointer(edges)
    for edge in found:
        limit[_parts(edge)[2]] += 1
    for place in range(1, len(limits)):
        limit[place] += limit[place - 1]
    for edge in found:
        end = _parts(edge)[2]
        limit[end] -= 1
        write[limit[end]] = edge


@kernel
def _forward(
    offsets: Array, edges: Array, probabilities: Array, longest: int, terms: Array, scaled: Array
) -> Array:
    """For each place, the probability of its word up to there. `terms` gets each edge's part in it.

    A place's total and its terms share a scale, and only their ratios count. So when totals near
    underflow, those that edges can still start from are scaled up. `scaled` starts as zeros.
    """
    totals = np.empty(_place(offsets, len(offsets) - 1))
    reach, total, term = pointer(scaled), pointer(totals), pointer(terms)
    edge, probability = pointer(edges), pointer(probabilities)
    for row in range(len(offsets) - 1):
        reach[_place(offsets, row)] = 1.0
    for index in range(len(edges)):
        term[index] = probability[_parts(edge[index])[0]]
    for index in range(len(edges)):
        _, start, end = _parts(edge[index])
        part = reach[start] * term[index]
        so_far = reach[end] + part
        term[index], total[end], reach[end] = part, so_far, so_far
        if so_far < _TINY and start + 1 == end:
            for place in range(max(end - longest, 0), end + 1):
                reach[place] = min(reach[place] * _BOOST, _HUGE)
    return totals


@kernel
def _backward(
    offsets: Array,
    counts: Array,
    edges: Array,
    terms: Array,
    totals: Array,
    halves: Array,
    chances: Array,
    weights: Array,
) -> None:
    """Share the chance of a cut at each place among the edges that end there, from the last back.

    A posterior is rounded before its word's count multiplies it, so a count may come in parts.
    `chances`, which starts as zeros, and `weights` are scratch with a cell for each place.
    """
    chance, weight, half = pointer(chances), pointer(weights), pointer(halves)
    edge, term, total = pointer(edges), pointer(terms), pointer(totals)
    for row in range(len(counts)):
        last = _place(offsets, row + 1) - 1
        chance[last] = 2.0**_FRACTION
        for place in range(_place(offsets, row), last + 1):
            weight[place] = counts[row]
    for index in range(len(edges) - 1, -1, -1):
        piece, start, end = _parts(edge[index])
        prefetch(half, 2 * piece)
        posterior = term[index] / total[end] * chance[end]
        term[index], chance[start] = posterior, chance[start] + posterior
    for index in range(len(edges)):
        piece, _, end = _parts(edge[index])
        units, count = int64(term[index] + 0.5), weight[end]
        low = half[2 * piece] + units * (count & 0xFFFFFFFF)
        high = half[2 * piece + 1] + units * (count >> 32) + (low >> 32)
        half[2 * piece], half[2 * piece + 1] = low & 0xFFFFFFFF, high


@kernel
def _viterbi(
    offsets: Array, edges: Array, scores: Array, whole: bool, ids: Array, lengths: Array
) -> int:
    """Write each word's best pieces to `ids` and their number to `lengths`. Returns the sum."""
    places = _place(offsets, len(lengths))
    best, arrival = np.full(places, -np.inf), np.empty(places, np.int64)
    is_first = np.zeros(places + 1, np.uint8)
    for row in range(len(lengths) + 1):
        is_first[_place(offsets, row)] = 1
    for edge in edges:
        piece, start, end = _parts(edge)
        allowed = whole or start + 1 == end or not (is_first[start] and is_first[end + 1])
        score = scores[piece] + (0.0 if is_first[start] else best[start])
        if allowed and score > best[end]:
            best[end], arrival[end] = score, edge
    found = 0
    for row in range(len(lengths)):
        place, length = _place(offsets, row + 1) - 1, 0
        while not is_first[place]:
            ids[found + length], place, _ = _parts(arrival[place])
            length += 1
        for step in range(length // 2):
            left, right = found + step, found + length - 1 - step
            ids[left], ids[right] = ids[right], ids[left]
        lengths[row] = length
        found += length
    return found
