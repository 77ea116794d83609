import random
from collections import Counter
from itertools import pairwise

import naive
import numpy as np
import pyarrow as pa
import pytest
import regex
from corpora import mixed_text
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import AddedToken, Regex, Tokenizer, models, pre_tokenizers

from bpe_spark import BpeSparkError
from bpe_spark.kernels.table import MAX_WORD_BYTES
from bpe_spark.kernels.words import Words
from bpe_spark.text import regex_scanner, scanner, tables
from bpe_spark.text.dialect import from_oniguruma, portable
from bpe_spark.text.marks import cuts_at_marks
from bpe_spark.text.pattern import PRESETS, SEQUENCES, SUPERWORDS, resolve, split_patterns
from bpe_spark.text.splitter import SplitSettings, Splitter
from bpe_spark.tokenizer.libraries import check_pattern

VARIATIONS = [
    *PRESETS.values(),
    SUPERWORDS,
    PRESETS["llama3"].replace("{1,3}", "{1,2}"),
    PRESETS["cl100k"].replace(r"\p{L}++", r"[\p{L}\p{M}]++"),
    r"\p{Han}+|" + PRESETS["o200k"].replace(r"\p{Lo}\p{M}]", r"\p{Lo}\p{M}&&[^\p{Han}]]"),
    r"\d{1,3}(?=(?:\d{3})*(?!\d))|\w+?s|\S",
    r"(?i)[a-s]{2,}|\s+$",
    r"(?<=a)\p{L}+|^.|\b\d|\s",
]
UNCOMPILED = [r"(?<=ab)\p{L}+|\s", r"(.)\1+|\b\w", r"^.|(?>a|ab)s"]
texts = st.text("aAbsSltdvmer'ſ \t\r\n/.019²é\u0301日本ǅ🙂\x1c\x85\xa0न्", max_size=30)


def words_of(documents, *patterns, **more):
    splitter = Splitter(SplitSettings(patterns, **more))
    segments = splitter.segments(pa.array(["padding", *documents], pa.string())[1:])
    return [
        segments.data[start:end].tobytes().decode()
        for offsets in splitter.words(segments)
        for start, end in pairwise(offsets.tolist())
    ]


def expected(documents, pattern):
    return [word for text in documents for word in naive.split(pattern, text)]


@pytest.mark.parametrize("pattern", VARIATIONS + UNCOMPILED)
@settings(max_examples=40)
@given(documents=st.lists(texts, max_size=5))
def test_the_scanner_splits_as_regex_does(pattern, documents):
    assert (scanner.scanner_for(resolve(pattern)).automaton is None) == (pattern in UNCOMPILED)
    assert words_of(documents, resolve(pattern)) == expected(documents, resolve(pattern))


def random_pattern(rng, depth=2):
    def item():
        kind = rng.random()
        if kind > 0.9:
            return rng.choice(["(?<=a)", "(?<![bé])", "^", r"\b"])
        if depth and kind < 0.15:
            return f"(?{rng.choice('=!')}{random_pattern(rng, depth - 1)})"
        if depth and kind < 0.35:
            return f"(?:{random_pattern(rng, depth - 1)}){rng.choice(['', '?', '*', '+?', '{2}'])}"
        repeat = rng.choice(["", "", "?", "*", "+", "{1,2}", "{2,}"])
        return (
            rng.choice(["a", "b", "é", "[ab]", "[^a]"])
            + repeat
            + rng.choice(["", "?", "+"]) * bool(repeat)
        )

    branches = ["".join(item() for _ in range(rng.randint(1, 3))) for _ in range(rng.randint(1, 3))]
    return "|".join(branch + rng.choice(["", "", "", "$"]) for branch in branches)


@pytest.fixture(params=[0, 10**6], ids=["lanes", "short"])
def either_scan(request, monkeypatch):
    monkeypatch.setattr(scanner, "SHORT", request.param)


def test_random_patterns_split_as_regex_does(either_scan):
    rng, compiled = random.Random(0), 0
    while compiled < 60:
        pattern = portable(random_pattern(rng))
        if scanner.scanner_for(pattern).automaton:
            compiled += 1
            documents = ["".join(rng.choices("aabé ", k=rng.randint(0, 12))) for _ in range(60)]
            assert words_of(documents, pattern) == expected(documents, pattern), pattern


@pytest.mark.parametrize("block", [1, 7, 1000, scanner.BLOCK])
@pytest.mark.parametrize("name", ["gpt2", "o200k"])
def test_blocks_may_end_anywhere(monkeypatch, name, block):
    monkeypatch.setattr(scanner, "BLOCK", block)
    monkeypatch.setattr(scanner, "SHORT", 0)
    size = max(block, 20)
    lines = mixed_text(size // 20 + 5)
    runs = " " * 3 * size + "\n" + " " * size + "日" * size + "A" * size + "1" * size
    documents = ["", "".join(lines), "", "", runs, *lines, ""]
    assert words_of(documents, resolve(name)) == expected(documents, resolve(name))


def test_each_pattern_splits_the_words_of_the_one_before():
    assert words_of(["ab 12 c"], r"\p{N}", resolve("gpt2")) == ["ab", " ", "1", "2", " c"]


@pytest.mark.parametrize(
    "pattern", ["gpt2", "o200k", r"\w+|\d", r"(?<!xy)\p{L}+", "[぀-ゟ]|\\p{L}+"]
)
def test_every_code_point_is_classed_as_tokenizers_classes_it(pattern):
    points = [*range(0xD800), *range(0xE000, 0x34000), *range(0xE0000, 0xE0200), 0x10FFFF]
    text, pattern = "".join(map(chr, points)), resolve(pattern)
    theirs = pre_tokenizers.Split(Regex(pattern), "isolated").pre_tokenize_str(text)
    assert words_of([text], pattern) == [word for word, _ in theirs]


@pytest.mark.parametrize("pattern", [*PRESETS, r"(?s)a.|\pL{,2}s|\xe9{2}?", r"(?m)^a|s$"])
@given(text=texts)
def test_the_portable_spelling_keeps_the_meaning(pattern, text):
    original = PRESETS.get(pattern, pattern)
    assert naive.split(resolve(pattern), text) == naive.split(original, text)
    assert portable(resolve(pattern)) == resolve(pattern)


@pytest.mark.parametrize(
    ("pattern", "cause"),
    [
        ("(a", "not a valid regex"),
        ("(((a{99}){99}){99}){99}", "spell out over 1,000,000 characters"),
        ("gpt-4", "no pattern named"),
        (r"\p{L}*", "empty text"),
        (r"a|(?=b)", "empty text"),
        (r"\b|a", "empty text"),
        (r"(?=\d)a?|(.)\1", "empty text"),
        ("a(?i)b|c", "sets a flag"),
        (r"\b(?:\w|\w\w)+:|\w+|\s+", "in many ways"),
        (r"(?:\s?\w*)*\.", "in many ways"),
        (r"(?:\p{L}|[a-z])+(?!\d)", "in many ways"),
        (r"(?:a+)+b", "in many ways"),
        (r"(?:\w+(?!xy))+:", "in many ways"),
        ("[[:punct:]]+", "differently"),
        ("(?|(a)|(b))", "cannot run"),
    ],
)
def test_patterns_that_cannot_work_are_refused(pattern, cause):
    with pytest.raises(BpeSparkError, match=cause):
        check_pattern(resolve(pattern))


@given(st.lists(st.lists(st.sampled_from([*"<>ab é\u3000\n", "<a>", "<ab>", "<m>"])).map("".join)))
def test_special_tokens_are_cut_out_as_tokenizers_finds_them(documents):
    specials = ("<a>", "<a>b", "<ab>", "><", "é", "<m>")
    oracle = Tokenizer(models.WordLevel({"text": 0}, unk_token="text"))
    oracle.add_special_tokens([AddedToken(token, lstrip=token == "<m>") for token in specials])
    between = [
        text[start:end]
        for text in documents
        for encoding in [oracle.encode(text)]
        for id_, (start, end) in zip(encoding.ids, encoding.offsets, strict=True)
        if id_ == 0
    ]
    assert words_of(documents, r"[\s\S]+", special_tokens=specials, take_space=("<m>",)) == between


def test_a_pre_token_over_the_limit_is_refused():
    assert Counter(map(len, words_of(["a" * MAX_WORD_BYTES], resolve("gpt2")))) == {
        MAX_WORD_BYTES: 1
    }
    with pytest.raises(BpeSparkError, match=regex.escape("limit is 8 MiB")):
        words_of(["b " + "a" * MAX_WORD_BYTES], resolve("gpt2"))


@pytest.mark.parametrize(
    "pattern",
    [
        r"(?:\p{L}+\p{M}*)+",
        r"(?:\p{L}\p{M}*)+:",
        r"(?:\w|\w\w)++:",
        r"(?:\w++\s?)+:",
        r"(?:a?)*b",
        r"(?:\w+\b\s?)+:",
    ],
)
def test_nested_repeats_that_cannot_blow_up_are_kept(pattern):
    assert words_of(["a" * 60], resolve(pattern)) == ["a" * 60]


@pytest.mark.parametrize("pattern", [r"(?<!xy)(?:a|aa){1,60}:|.", r"(?<!xy)\w+:|\w"])
def test_a_search_without_end_is_stopped_and_the_pattern_named(pattern, monkeypatch):
    monkeypatch.setattr(regex_scanner, "_SPARE_SECONDS", 0.05)
    with pytest.raises(BpeSparkError, match=regex.escape("(?<!xy)")):
        words_of(["a" * 50_000 + " :"], resolve(pattern))


def their_words(texts, *patterns):
    splits = pre_tokenizers.Sequence([pre_tokenizers.Split(Regex(p), "isolated") for p in patterns])
    return [word for text in texts for word, _ in splits.pre_tokenize_str(text)]


def random_texts(parts, count=300):
    rng = random.Random(0)
    return ["".join(rng.choices(parts, k=rng.randint(0, 14))) for _ in range(count)]


@pytest.mark.parametrize(
    "pattern",
    [
        r"(?i)[a-z]+|\s+",
        r"(?i)[^a-z]+",
        r"(?i)(?<!xy)[a-z]+",
        r"(?i:st|fi|s{2})",
        r"(?i)ß|é+",
        r"(?i)\p{Lu}+",
        r"(?i)[^\p{Ll}\s]{2}",
        r"(?i)[\s\S]{2}",
        r"(?i)\w{1,2}",
        r"(?i:İ+|(?-i:s)t)",
        r"(?i:[a-z])+|İİ",
    ],
)
def test_ignoring_case_gives_the_words_of_the_saved_file(pattern):
    texts = ["İstanbul", *random_texts([*"iIİısSſßẞtTfFﬁﬆkK\u212aéÉǅ \u0307", "ss", "st", "fi"])]
    assert words_of(texts, resolve(pattern)) == their_words(texts, resolve(pattern))


def test_cases_are_spelled_out_only_where_engines_differ():
    assert resolve("(?i)[a-z]+") == "(?i)[a-z]+"
    assert resolve("(?i:st|[^é])") == "(?:[sSſ][tT]|[[^é]&&[^É]])"


@pytest.mark.parametrize(
    "saved",
    [
        r"\s+$",
        r"^a|b\Z",
        r"\n^",
        r"\d{1,2}+|a{2}?b",
        r"\d{1,3}(?=(?:\d{3})*\b)",
        r"\w+",
        r"[^\w\s]+",
    ],
)
def test_a_saved_pattern_is_read_as_oniguruma_reads_it(saved):
    texts = [*random_texts("aab \n1112²\u200d_é"), "".join(map(chr, range(0x3000)))]
    assert scanner.scanner_for(from_oniguruma(saved)).automaton
    assert words_of(texts, from_oniguruma(saved)) == their_words(texts, saved)


MIXED = [*"aB' \n\r!$.-1234567²٣日本のテ\u3097、\u0301é\x00\U00011de0", "'s", "123456"]


@pytest.mark.parametrize(
    ("given", "digits", "passes"),
    [
        (["deepseek"], None, 1),
        (["deepseek"], 1, 1),
        (["tekken"], None, 1),
        (["qwen3.5"], None, 1),
        ([r"\p{N}", "gpt2"], None, 1),
        ([r" ?[^\s]+"], 2, 1),
        ([r"\p{L}+", r"[a1]{1,2}", r"^.|.$"], None, 2),
        ([r"\p{N}{1,4}", "llama3"], None, 2),
        ([r"\p{N}+", r"\b\w|(?<= )\S+|\s$"], None, 1),
        (["gpt2", r"\p{N}"], None, 2),
    ],
)
def test_several_patterns_split_as_a_saved_sequence_does(given, digits, passes, either_scan):
    patterns, texts = split_patterns(given, digits), random_texts(MIXED)
    assert words_of(texts, *patterns) == their_words(texts, *patterns)
    scanners = Splitter(SplitSettings(patterns)).scanners
    assert len(scanners) == passes and all(each.automaton for each in scanners)


@pytest.mark.parametrize("name", [*PRESETS, *SEQUENCES])
def test_digits_replace_a_presets_rule_for_numbers(name):
    patterns = split_patterns([name], 4)
    assert words_of(["x123456789y"], *patterns) == ["x", "1234", "5678", "9", "y"]
    assert len(patterns) == len(split_patterns([name]))


def test_one_preset_is_spelled_as_before():
    assert all(split_patterns([name]) == (resolve(name),) for name in PRESETS)
    assert split_patterns(["llama3"], 1) == split_patterns(["qwen2"])


@pytest.mark.parametrize(
    ("name", "text", "cuts"),
    [
        ("gpt2", "किताबें", True),
        ("llama3", "किताबें", True),
        ("o200k", "किताबें", False),
        ("gpt2", "naïve 日本 1\ufe0f\u20e3 я", False),
        ("gpt2", "", False),
    ],
)
def test_a_pattern_that_cuts_at_marks_is_noticed(name, text, cuts):
    words = Counter(word.encode() for word in words_of([text], resolve(name)))
    assert cuts_at_marks(Words.of(words)) == cuts


def test_many_added_tokens_are_all_found():
    tokens = tuple(f"<t{number}>" for number in range(100_000))
    splitter = Splitter(SplitSettings((), tokens))
    segments = splitter.segments(pa.array(["".join(tokens), "<t100000>"]))
    assert segments.followers.tolist() == [*range(100_000), -1, -1]


def test_long_added_tokens_that_share_beginnings_are_found_leftmost_and_longest():
    rng = random.Random(0)
    for _ in range(200):
        stem = "".join(rng.choices("ab", k=rng.choice([3, 40, 100])))
        cuts = (rng.randint(1, len(stem)) for _ in range(rng.randint(1, 6)))
        tokens = list(dict.fromkeys(stem[:cut] + rng.choice(["", "a", "cb" * 20]) for cut in cuts))
        text = "".join(token[: rng.choice([-1, None])] for token in rng.choices(tokens, k=8))
        found = regex.findall("|".join(sorted(tokens, key=len, reverse=True)), text)
        segments = Splitter(SplitSettings((), tuple(tokens))).segments(pa.array([text]))
        assert segments.followers.tolist() == [*map(tokens.index, found), -1]


def test_a_long_document_splits_on_regex_as_a_whole():
    documents, pattern = ["abc abd aa" * 500, "", "c"], resolve(UNCOMPILED[0])
    assert words_of(documents, pattern) == expected(documents, pattern)


def test_tables_are_made_once_and_again_if_their_file_is_damaged(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "cache_folder", lambda: tmp_path)
    made = []

    def make(size):
        made.append(size)
        return [np.arange(size), np.zeros(2, np.uint8)]

    def in_a_new_process(size):
        return [array.tolist() for array in tables.stored(make)(size)]

    assert in_a_new_process(3) == in_a_new_process(3) == [[0, 1, 2], [0, 0]]
    (file,) = (tmp_path / "tables").iterdir()
    for damaged in (b"", b"text", file.read_bytes()[:100]):
        file.write_bytes(damaged)
        assert in_a_new_process(3) == [[0, 1, 2], [0, 0]]
    assert in_a_new_process(1) == [[0], [0, 0]]
    assert made == [3, 3, 3, 3, 1]
