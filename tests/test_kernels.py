import os
import subprocess
import sys
from collections import Counter
from itertools import pairwise
from pathlib import Path
from unittest import mock

import naive
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bpe_spark.bpe.loop import Bound, merge_loop
from bpe_spark.bpe.merging import Merger, Merges
from bpe_spark.bpe.pairs import PART, PairCounter, PairSet, as_words, count_fragments
from bpe_spark.bpe.parity import Standings
from bpe_spark.bpe.vocabulary import Vocabulary
from bpe_spark.engine.budget import Budget
from bpe_spark.kernels.table import Table, tables_needed
from bpe_spark.kernels.words import Words, offsets_of
from bpe_spark.text.counting import DistinctCounter, bucketed, summed

SPELLINGS = [b"a", b"b", b"c", b"d"]
tables = st.integers(0, 3).flatmap(
    lambda top: st.dictionaries(
        st.lists(st.integers(0, top), min_size=1, max_size=70).map(tuple),
        st.sampled_from([1, 1, 2, 3, 2**33]),
        min_size=1,
        max_size=12,
    )
)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.uint32])
@given(words=tables, memory=st.sampled_from([1, 600, 1 << 16]))
def test_a_table_of_any_size_counts_exactly(dtype, words, memory):
    symbols, offsets, counts = piece = Words.of(words, dtype)
    table = Table(dtype, memory)
    pieces = [p for _ in range(3) for p in table.count(symbols, offsets[:-1], offsets[1:], counts)]
    tripled = {word: 3 * count for word, count in words.items()}
    assert naive.as_counter([*pieces, *table.drain()]) == tripled
    totals = list(summed([piece] * 3, Table(dtype, memory)))
    assert naive.as_counter(totals) == tripled
    assert sum(each.rows for each in totals) == len(words)


def test_over_2_gib_of_distinct_long_words_are_summed_in_one_table():
    memory, length, words = Budget.of(6 << 30).tables, 1 << 20, 2100
    assert tables_needed(words, words * length, memory) == 1

    def pieces():
        symbols = np.zeros(length, np.uint8)
        for number in [*range(words), words - 1]:
            symbols[:2] = divmod(number, 256)
            yield Words(symbols, np.array([0, length], np.uint32), np.array([1]))

    found = {
        int(piece.symbols[start]) * 256 + int(piece.symbols[start + 1]): count
        for piece in summed(pieces(), Table(np.uint8, memory, words))
        for start, count in zip(piece.offsets, piece.counts, strict=False)
    }
    assert found == dict.fromkeys(range(words), 1) | {words - 1: 2}


@given(words=tables, memory=st.integers(3000, 20_000))
def test_words_fit_the_table_that_is_said_to_hold_them(words, memory):
    symbols, offsets, counts = piece = Words.of(words, np.uint32)
    if tables_needed(piece.rows, symbols.nbytes, memory) == 1:
        assert Table(np.uint32, memory).add(symbols, offsets[:-1], offsets[1:], counts) == len(
            words
        )


@given(tables)
def test_a_word_has_one_bucket_wherever_it_stands(words):
    dealt = {
        word: b for b, part in bucketed(Words.of(words), 3) for word in naive.as_counter([part])
    }
    assert dealt == {word: next(bucketed(Words.of({word: 1}), 3))[0] for word in words}


def test_distinct_words_are_estimated():
    counter = DistinctCounter()
    for first in (0, 10_000):
        counter.add(Words.of({b"%d" % number: 1 for number in range(first, first + 20_000)}))
    assert counter.estimate() == pytest.approx(30_000, rel=0.15)


def plain_loop(words, vocabulary, wanted, least=1, room=10_000):
    floor = Bound(least - 1)
    return merge_loop([words], vocabulary, wanted, [floor], floor, room)


@given(
    words=tables,
    least=st.integers(1, 3),
    longest=st.sampled_from([None, 1, 2, 5]),
    taken=st.sets(st.sampled_from([b"aa", b"ab", b"aab", b"bbb"])),
)
def test_the_merge_loop_is_textbook_bpe(words, least, longest, taken):
    vocabulary = Vocabulary.of(SPELLINGS, taken, longest)
    outcome = plain_loop(Words.of(words), vocabulary, 30, least)
    spellings = list(SPELLINGS)
    pairs = naive.bpe(words, spellings, 30, least, longest, taken)
    assert list(map(tuple, outcome.pairs.tolist())) == pairs
    assert (
        vocabulary.extended(outcome.pairs).spellings == Vocabulary.of(spellings).spellings
    ).all()


def test_wide_cells_give_the_same_merges():
    rng = np.random.default_rng(0)
    symbols = rng.integers(0, 4, 6 * 70_000, np.uint8)
    words = Words(symbols, offsets_of(np.full(70_000, 6)), rng.integers(1, 9, 70_000))
    heavy = words._replace(counts=words.counts << 20)
    narrow, wide = (plain_loop(each, Vocabulary.of(SPELLINGS), 300) for each in (words, heavy))
    assert (narrow.pairs == wide.pairs).all() and (narrow.counts << 20 == wide.counts).all()


def test_overlapping_pairs_all_count():
    words = Words.of({(0,) * 5: 1, (1, 2): 3})
    outcome = plain_loop(words, Vocabulary.of(SPELLINGS), 1)
    assert (outcome.pairs.tolist(), outcome.counts.tolist()) == ([[0, 0]], [4])


def test_a_loop_that_runs_out_of_room_stops_with_the_right_merges():
    symbols = np.random.default_rng(0).integers(0, 256, 600_000, np.uint8)
    words = Words(symbols, np.array([0, len(symbols)], np.uint32), np.array([1]))
    vocabulary = Vocabulary.of([bytes([byte]) for byte in range(256)])
    cramped, roomy = (plain_loop(words, vocabulary, 20_000, room=n) for n in (1, 10**8))
    assert cramped.out_of_room and not roomy.out_of_room
    assert 0 < len(cramped.pairs) < len(roomy.pairs)
    assert (cramped.pairs == roomy.pairs[: len(cramped.pairs)]).all()


def test_a_loop_with_no_room_for_the_first_pairs_makes_no_merge():
    symbols = np.random.default_rng(0).integers(0, 1000, 600_000, np.uint16)
    words = Words(symbols, np.array([0, len(symbols)], np.uint32), np.array([1]))
    vocabulary = Vocabulary.of([b"%03d" % token for token in range(1000)])
    cramped, roomy = (plain_loop(words, vocabulary, 1, room=n) for n in (1, 10**8))
    assert cramped.out_of_room and not cramped.exhausted and not len(cramped.pairs)
    counts = Counter(pairwise(symbols.tolist()))
    assert tuple(roomy.pairs[0]) == min(counts, key=lambda pair: (-counts[pair], pair))


languages_words = st.dictionaries(
    st.lists(st.integers(0, 3), max_size=20).map(tuple), st.sampled_from([1, 2, 2**33]), max_size=6
)


@given(
    groups=st.lists(st.tuples(languages_words, languages_words), min_size=1, max_size=4),
    least=st.integers(1, 3),
    longest=st.sampled_from([None, 1, 3]),
)
def test_languages_share_their_first_pairs_while_the_index_of_those_grows(groups, least, longest):
    """Any word and any group may be empty."""
    languages, parallel = map(list, zip(*groups, strict=True))
    fragments = [Words.of(words) for words in languages + parallel]
    ones, floor = [1] * len(languages), Bound(least - 1)
    standings = Standings([words.mass for words in fragments[len(languages) :]], ones, ones)
    vocabulary, bounds = Vocabulary.of(SPELLINGS, (), longest), [floor] * len(languages)
    with mock.patch("bpe_spark.bpe.cells._LEAST_INDEX", 8):
        outcome = merge_loop(fragments, vocabulary, 30, bounds, floor, 10_000, standings)
    limits = {"min_frequency": least, "max_length": longest}
    pairs = naive.parity_bpe(languages, list(SPELLINGS), 30, parallel, **limits)
    assert list(map(tuple, outcome.pairs.tolist())) == pairs


@given(learned=tables, words=tables, memory=st.sampled_from([64, 1 << 16]))
def test_merges_are_applied_in_order(learned, words, memory):
    pairs = naive.bpe(learned, list(SPELLINGS), 20)
    merger = Merger(Merges.following(4, np.array(pairs).reshape(-1, 2)), memory)
    wanted = {naive.apply(word, pairs, 4): count for word, count in words.items()}
    for _ in range(2):  # The second time, from the cache.
        assert naive.as_counter([merger.apply(Words.of(words))]) == wanted


def pair_counts(words):
    counts = Counter()
    for word, count in words.items():
        for pair in pairwise(word):
            counts[pair] += count
    return counts


def assert_loses_within_slack(counter, words, truth, slack):
    found = naive.as_counter([*counter.count(words), *counter.drain()])
    assert counter.lost <= slack
    assert all(0 <= truth[pair] - found[pair] <= counter.lost for pair in truth | found)


@given(words=tables, tokens=st.sampled_from([4, 5000]), slack=st.sampled_from([0, 3, 300]))
def test_no_pair_loses_more_than_the_counter_says(words, tokens, slack):
    counter = PairCounter(tokens, 200, sum(map(len, words)), slack)
    dtype = np.min_scalar_type(tokens)
    assert_loses_within_slack(counter, Words.of(words, dtype), pair_counts(words), slack)


def test_fragments_are_the_runs_of_hot_pairs():
    words = Words.of({b"abcabxab": 2, b"ca": 3, b"b": 1, b"bc" * 40: 1})
    table = Table(np.uint8, 1 << 16)
    hot = PairSet.of(np.array([list(b"ab"), list(b"bc")]))
    found = naive.as_counter([*count_fragments(words, hot, table), *table.drain()])
    assert found == {tuple(b"abc"): 2, tuple(b"ab"): 4, tuple(b"bc"): 40}


@pytest.mark.parametrize("hot_pairs", [0, 1, 20_000])
@pytest.mark.parametrize("id_step", [1, 100])  # In a grid, and in a hash table.
def test_no_cold_pair_passes_for_a_hot_one(hot_pairs, id_step):
    """Those that did would be most of the fragments of a large corpus."""
    pairs = np.random.default_rng(0).permutation(np.argwhere(np.ones((500, 500)))).astype(np.uint16)
    pairs *= id_step
    words = as_words(pairs, np.ones(len(pairs), np.int64))
    starts, ends = PairSet.of(pairs[:hot_pairs]).runs(words.symbols, words.offsets)
    assert np.array_equal(starts, words.offsets[:hot_pairs]) and np.array_equal(ends, starts + 2)


@pytest.mark.parametrize("step", [(0, 123), (0, 322), (223, 0), (1, 1)])
def test_evenly_spaced_pairs_make_a_set_though_they_crowd_its_buckets(step):
    pairs = np.outer(np.arange(4000), step).astype(np.uint32)
    words = as_words(pairs, np.ones(len(pairs), np.int64))
    starts, _ = PairSet.of(pairs[:2000]).runs(words.symbols, words.offsets)
    assert np.array_equal(starts, words.offsets[:2000])


@pytest.mark.parametrize("hot", [(0, 0), (0, 1)])
def test_the_pair_of_zeros_is_not_taken_for_an_empty_slot(hot):
    words = Words.of({(0, 0): 1, (0, 1): 1})
    starts, _ = PairSet.of(np.array([hot, (9999, 9999)])).runs(words.symbols, words.offsets)
    assert starts.tolist() == [2 * hot[1]]


@pytest.mark.parametrize("weighted", [False, True])
def test_a_table_with_a_sieve_counts_exactly(monkeypatch, weighted):
    monkeypatch.setattr("bpe_spark.kernels.table._SIEVE_LIFE", 100_000)
    rng = np.random.default_rng(0)
    lengths = rng.integers(1, 20, 400_000)
    symbols, offsets = rng.integers(0, 3, lengths.sum(), np.uint8), offsets_of(lengths)
    words = Words(symbols, offsets, rng.integers(1, 9 if weighted else 2, len(lengths)))
    table, pieces = Table(np.uint8, 4 << 20, arena_share=0.2), []
    for part in words.parts(50_000):
        counts = [part.counts] if weighted else []
        pieces += table.count(part.symbols, part.offsets[:-1], part.offsets[1:], *counts)
    assert pieces, "the table should have filled up"
    assert naive.as_counter([*pieces, *table.drain()]) == naive.as_counter([words])


def test_a_growing_table_holds_each_key_once(monkeypatch):
    monkeypatch.setattr("bpe_spark.kernels.table._LEAST_GROWING_SLOTS", 8)
    words = {b"%d" % number * (1 + number % 9): 2 for number in range(10_000, 15_000)}
    symbols, offsets, _ = Words.of(words)
    table = Table(np.uint8, 1 << 20, grows=True)
    first = len(table.slots)
    assert not [p for _ in range(2) for p in table.count(symbols, offsets[:-1], offsets[1:])]
    assert len(table) == len(words) > 100 * first
    assert naive.as_counter(table.drain()) == {tuple(word): 2 for word in words}


def test_pairs_are_counted_in_words_of_any_length_while_the_table_grows():
    rng = np.random.default_rng(0)
    lengths = np.concatenate([[0, 1, 3 * PART + 5, 0], rng.integers(0, 40, 20_000), [PART, 0]])
    symbols = (rng.random(lengths.sum()) ** 3 * 5000).astype(np.uint16)
    words = Words(symbols, offsets_of(lengths), rng.integers(1, 4, len(lengths)))
    truth = pair_counts(naive.as_counter([words]))
    for memory, slack in [(64 << 20, 0), (64 << 20, 5), (1 << 20, 400)]:
        counter = PairCounter(5000, memory, words.size, slack)
        assert_loses_within_slack(counter, words, truth, slack)


def test_kernels_touch_no_array_that_they_have_freed():
    """With this setting glibc unmaps what is freed, so that touching it crashes."""
    here = Path(__file__).parent
    files = [here / "test_kernels.py", here / "test_unigram_lattice.py"]
    run = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", *files, "-k", "any_length or logarithms or dealt"],
        env=os.environ | {"MALLOC_MMAP_THRESHOLD_": "4096"},
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stdout + run.stderr
