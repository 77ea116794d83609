"""The lattice and pruning, against trying every way to cut a word."""

import math
import random
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bpe_spark.kernels.words import Words, concatenate
from bpe_spark.unigram.lattice import LEAST_PROBABILITY, MAX_WORD, Expected, expect, segmented
from bpe_spark.unigram.pruning import losses, maximised, probabilities, pruned
from bpe_spark.unigram.seeds import seeds_of
from bpe_spark.unigram.trie import SuffixTrie

LETTERS = "abc"


def as_words(counts):
    return Words.of({tuple(map(LETTERS.index, word)): n for word, n in counts.items()})


def rows_of(words):
    return [row.tolist() for row in np.split(words.symbols, words.offsets[1:-1])]


def texts_of(words):
    return ["".join(LETTERS[symbol] for symbol in row) for row in rows_of(words)]


def every_cut(word, pieces):
    if not word:
        yield []
    for id_, piece in enumerate(pieces):
        if word.startswith(piece):
            yield from ([id_, *rest] for rest in every_cut(word[len(piece) :], pieces))


def expected_in(words, vocabulary):
    expected = Expected.zero(len(vocabulary))
    expect(
        words, SuffixTrie.of(as_words(vocabulary)), np.array(list(vocabulary.values())), expected
    )
    return expected


def vocabularies(values):
    letters = st.fixed_dictionaries(dict.fromkeys(LETTERS, values))
    longer = st.dictionaries(st.text(LETTERS, min_size=2, max_size=4), values, max_size=25)
    return st.builds(lambda a, b: dict(sorted(a.items())) | b, letters, longer)


def tables(counts):
    return st.dictionaries(st.text(LETTERS, min_size=1, max_size=9), counts, min_size=1, max_size=6)


def random_vocabulary(rng, pieces, longest):
    longer = ("".join(rng.choices(LETTERS, k=rng.randint(2, longest))) for _ in range(pieces))
    return {piece: 2 ** rng.uniform(-33, -5) for piece in [*LETTERS, *longer]}


@given(vocabularies(st.floats(LEAST_PROBABILITY, 0.03)), tables(st.integers(1, 1000)))
@settings(max_examples=150)
def test_expected_uses_are_those_of_every_cut(vocabulary, counts):
    chances, uses = list(vocabulary.values()), np.zeros(len(vocabulary))
    for word, count in counts.items():
        cuts = list(every_cut(word, vocabulary))
        weights = [math.prod(chances[id_] for id_ in cut) for cut in cuts]
        for cut, weight in zip(cuts, weights, strict=True):
            np.add.at(uses, cut, count * weight / sum(weights))
    assert expected_in(as_words(counts), vocabulary).counts == pytest.approx(uses, abs=1e-4)


@given(vocabularies(st.integers(-4, -1)), tables(st.just(1)), st.booleans())
@settings(max_examples=150)
def test_the_best_cut_is_the_best_of_every_cut(vocabulary, counts, whole):
    pieces, scores = list(vocabulary), np.array(list(vocabulary.values()), float)
    best = [
        max(
            (cut for cut in every_cut(word, pieces) if whole or len(cut) > 1 or len(word) == 1),
            key=lambda cut: (scores[cut].sum(), [len(pieces[id_]) for id_ in reversed(cut)]),
        )
        for word in counts
    ]
    trie = SuffixTrie.of(as_words(vocabulary))
    assert rows_of(segmented(as_words(counts), trie, scores, whole=whole)) == best


def test_a_word_far_below_the_smallest_float_agrees_with_logarithms():
    rng = random.Random(1)
    word = "".join(rng.choices(LETTERS, k=1500))
    vocabulary = random_vocabulary(rng, 3000, 9) | {word[at : at + 40]: 1e-9 for at in (90, 100)}
    edges = [
        (start, start + len(piece), id_, math.log(chance))
        for start in range(len(word))
        for id_, (piece, chance) in enumerate(vocabulary.items())
        if word.startswith(piece, start)
    ]
    before, after = np.full((2, len(word) + 1), -np.inf)
    before[0] = after[-1] = 0
    for start, end, _, score in edges:
        before[end] = np.logaddexp(before[end], before[start] + score)
    for start, end, _, score in reversed(edges):
        after[start] = np.logaddexp(after[start], after[end] + score)
    uses = np.zeros(len(vocabulary))
    for start, end, id_, score in edges:
        uses[id_] += math.exp(before[start] + score + after[end] - before[-1])
    assert before[-1] < -1500
    assert expected_in(as_words({word: 1}), vocabulary).counts == pytest.approx(uses, abs=1e-6)


def test_sums_are_the_same_however_words_and_their_counts_are_dealt():
    rng = random.Random(2)
    vocabulary = random_vocabulary(rng, 200, 6)
    lengths = [*(rng.randint(1, 300) for _ in range(200)), MAX_WORD, MAX_WORD + 1, 3 * MAX_WORD]
    words = as_words({"".join(rng.choices(LETTERS, k=k)): rng.randrange(2**42) for k in lengths})
    third = words.counts // 3
    dealt = concatenate([words._replace(counts=each) for each in (third, words.counts - third)])
    total = Expected.zero(len(vocabulary))
    for part in dealt.take(np.random.default_rng(0).permutation(dealt.rows)).parts(9000):
        total.add(expected_in(part, vocabulary).halves)
    assert np.array_equal(total.halves, expected_in(words, vocabulary).halves)
    assert total.counts @ [len(piece) for piece in vocabulary] == pytest.approx(words.mass)


def test_the_largest_count_does_not_overflow():
    ((low, high), *_) = expected_in(as_words({"a": 2**63 - 1}), dict.fromkeys(LETTERS, 0.3)).halves
    assert Fraction((int(high) << 32) + int(low), 2**30) == 2**63 - 1


def test_a_piece_of_512_rare_characters_is_taken_whole():
    vocabulary = dict.fromkeys([*LETTERS, "ab" * 256], LEAST_PROBABILITY)
    uses = expected_in(as_words({"c" + "ab" * 256 + "c": 1}), vocabulary).counts
    assert uses.tolist() == [0, 0, 2, 1]


def test_seeds_are_the_alphabet_and_the_tokens_of_merges():
    seeds = seeds_of(3, np.array([[0, 1], [3, 3], [2, 4]]), np.dtype(np.uint8))
    assert texts_of(seeds) == ["a", "b", "c", "ab", "abab", "cabab"]


def test_the_m_step_counts_characters_that_stand_alone():
    pieces = as_words(dict.fromkeys([*LETTERS, "ab"], 1))
    found = maximised(pieces, np.array([1.0, 1, 0, 4]), characters=np.array([5.0, 7, 2]))
    assert probabilities(found) == pytest.approx([0.1, 0.3, 0.2, 0.4])


def test_pruning_drops_what_others_replace_best_and_hands_on_its_uses():
    pieces = as_words({"a": 1, "b": 1, "c": 40, "ab": 40, "abc": 9, "ba": 9})
    assert np.isinf(losses(pieces, SuffixTrie.of(pieces))).tolist() == [True] * 3 + [False] * 3
    kept = pruned(pieces, 5)
    assert texts_of(kept) == ["a", "b", "c", "ab", "ba"]
    assert probabilities(kept) * 109 == pytest.approx([1, 1, 49, 49, 9])
    assert texts_of(pruned(pieces, 3)) == list(LETTERS)
