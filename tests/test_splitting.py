import random
from collections import Counter
from itertools import pairwise

import naive
import pyarrow as pa
import pytest
import regex
from corpora import mixed_text
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import AddedToken, Regex, Tokenizer, models, pre_tokenizers

from bpe_spark import BpeSparkError
from bpe_spark.kernels.table import MAX_WORD_BYTES
from bpe_spark.text import scanner
from bpe_spark.text.pattern import PRESETS, SUPERWORDS, portable, resolve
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
]
UNCOMPILED = [r"(?<=a)\p{L}+|\s", r"(.)\1+|\b\w", r"^.|(?>a|ab)s"]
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
@settings(max_examples=120)
@given(documents=st.lists(texts, max_size=5))
def test_the_scanner_splits_as_regex_does(pattern, documents):
    assert (scanner.scanner_for(resolve(pattern)).automaton is None) == (pattern in UNCOMPILED)
    assert words_of(documents, resolve(pattern)) == expected(documents, resolve(pattern))


def random_pattern(rng, depth=2):
    def item():
        kind = rng.random()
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


def test_random_patterns_split_as_regex_does():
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
    size = max(block, 20)
    lines = mixed_text(size // 20 + 5)
    runs = " " * 3 * size + "\n" + " " * size + "日" * size + "A" * size + "1" * size
    documents = ["", "".join(lines), "", "", runs, *lines, ""]
    assert words_of(documents, resolve(name)) == expected(documents, resolve(name))


def test_each_pattern_splits_the_words_of_the_one_before():
    assert words_of(["ab 12 c"], r"\p{N}", resolve("gpt2")) == ["ab", " ", "1", "2", " c"]


@pytest.mark.parametrize("pattern", ["gpt2", "o200k", r"\w+|\d", r"(?<!x)\p{L}+"])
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
        ("gpt-4", "no pattern named"),
        (r"\p{L}*", "empty text"),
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
