"""Any file's added tokens, normaliser and pre-tokenizer, against `tokenizers` itself."""

import base64
import json
import pickle
import random
from dataclasses import asdict
from functools import cache
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pytest
from sentencepiece import SentencePieceNormalizer
from sentencepiece.sentencepiece_model_pb2 import NormalizerSpec
from tokenizers import Tokenizer

from bpe_spark.kernels.words import to_strings
from bpe_spark.text import scanner
from bpe_spark.text.characters import BYTE_CHARACTERS
from bpe_spark.text.pattern import PRESETS
from bpe_spark.text.splitter import SplitSettings, Splitter
from bpe_spark.text.steps import SPLITS
from bpe_spark.tokenizer.pipeline import UnsupportedPipeline, read_pipeline

PARTS = [
    *"aabAB  \t\n\r▁_.,!<>'s12²¾٣éÉİΣßﬁ¨½Ａｶﾞがか日本한ᄀ、\u3000\xa0\x85\0\x01\x7f\xad\u200b\ufffd",
    *"\u0301\u0323\u0308\u3099\u200d\u200c\u0600\u094d\u0915\u093e\u0958\u1161\u11a8©™🙂\ufe0f\uf900",
    *("\r\n", "  ", "<s>", "<S>", "ab", " a", "123456", "``", "\U00011de0", "\u3097"),
]
TOKENS = ["<s>", "<s>a", "s>", "ab", "AB", "b", " a", "a ", "  ", "\n", "▁", "é", "日本", "."]
FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")


@cache
def precompiled(rule):
    spec = NormalizerSpec()
    spec.ParseFromString(SentencePieceNormalizer(rule_name=rule).serialized_normalizer_spec())
    charsmap = base64.b64encode(spec.precompiled_charsmap).decode()
    return {"type": "Precompiled", "precompiled_charsmap": charsmap}


def replace(kind, pattern, content):
    return {"type": "Replace", "pattern": {kind: pattern}, "content": content}


def split(pattern, behavior="Isolated", invert=False, kind="Regex"):
    return {"type": "Split", "pattern": {kind: pattern}, "behavior": behavior, "invert": invert}


def byte_level(prefix=False, regex=True):
    options = {"add_prefix_space": prefix, "use_regex": regex, "trim_offsets": True}
    return {"type": "ByteLevel", **options}


def metaspace(scheme="always", splits=True, marker="▁"):
    return {"type": "Metaspace", "replacement": marker, "prepend_scheme": scheme, "split": splits}


def bert(clean=True, chinese=True, accents=None, lower=True):
    options = {"clean_text": clean, "handle_chinese_chars": chinese, "strip_accents": accents}
    return {"type": "BertNormalizer", "lowercase": lower, **options}


def plain(*kinds):
    return [{"type": kind} for kind in kinds]


MARK = replace("String", " ", "▁")


def random_normalizer(rng):
    def coin():
        return rng.random() < 0.5

    return rng.choice(
        [
            *plain("NFC", "NFD", "NFKC", "NFKD", "Lowercase", "StripAccents", "Nmt"),
            bert(coin(), coin(), rng.choice([None, True, False]), coin()),
            {"type": "Strip", "strip_left": coin(), "strip_right": coin()},
            {"type": "Prepend", "prepend": rng.choice(["▁", " ", "a▁"])},
            precompiled(rng.choice(["nmt_nfkc", "nmt_nfkc_cf"])),
            *[MARK] * 2,
            replace("String", rng.choice(["``", "▁", ".", "a "]), rng.choice(["", '"', " ", "▁▁"])),
            replace(
                "Regex", rng.choice([" {2,}", r"\s+", r"(?<=ab)."]), rng.choice(["", " ", "▁"])
            ),
        ]
    )


def random_pre_tokenizer(rng):
    def coin():
        return rng.random() < 0.5

    patterns = [
        PRESETS["llama3"],
        r"\p{N}{1,3}",
        r"\s",
        r"▁?\p{L}+",
        r"(?<!ab)[b ]",
        r"\b\w|\s+$",
        "[぀-ゟ]+",
    ]
    return rng.choice(
        [
            *plain("BertPreTokenizer", "Whitespace", "WhitespaceSplit"),
            *[byte_level(coin(), coin())] * 2,
            *[metaspace(rng.choice(["always", "first", "never"]), coin(), rng.choice("▁▁▁_"))] * 3,
            *[split(rng.choice(patterns), rng.choice(SPLITS), coin())] * 2,
            split(rng.choice([" ", "▁", "ab", "."]), rng.choice(SPLITS), coin(), "String"),
            {"type": "Digits", "individual_digits": coin()},
            {"type": "Punctuation", "behavior": rng.choice(SPLITS)},
            {"type": "CharDelimiterSplit", "delimiter": rng.choice(" .")},
            {"type": "FixedLength", "length": 3},
        ]
    )


def spec_of(normalizers=(), pre_tokenizers=(), added=()):
    unset = dict.fromkeys(FLAGS, False)
    return {
        "version": "1.0",
        "added_tokens": [{"id": id_, **unset, **token} for id_, token in enumerate(added, 1)],
        "normalizer": {"type": "Sequence", "normalizers": list(normalizers)},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": list(pre_tokenizers)},
        "model": {"type": "WordLevel", "vocab": {"?": 0}, "unk_token": "?"},
    }


def items(pipeline, segments, blocks):
    """For each document, its words as the model sees them and its added tokens in tuples."""
    data, words = segments.data.tobytes(), [w for block in blocks for w in pairwise(block.tolist())]
    words.reverse()
    documents = [[]]
    for end, follower in zip(segments.offsets[1:], segments.followers, strict=True):
        while words and words[-1][1] <= end:
            word = data[slice(*words.pop())]
            text = (
                "".join(BYTE_CHARACTERS[b] for b in word) if pipeline.byte_level else word.decode()
            )
            documents[-1].append(text.replace(" ", "▁") if pipeline.split.space_marker else text)
        if follower < 0:
            documents.append([])
        else:
            documents[-1].append((pipeline.split.special_tokens[follower],))
    return documents[:-1]


def check(spec, texts, split_special_tokens=False):
    """A file whose vocabulary is our words shows whether `tokenizers` finds the same ones."""
    pipeline = read_pipeline(spec, split_special_tokens)
    splitter = Splitter(pipeline.split)
    segments = splitter.segments(pa.array(["É <s", *texts, ">\u0301"]).slice(1, len(texts)))
    ours = items(pipeline, segments, splitter.words(segments))
    for text, expected in zip(texts[:30], ours, strict=False):
        segments, offsets = splitter.line(text.encode())
        assert items(pipeline, segments, [np.unique(offsets)]) == [expected]
    names = {"".join(item) for document in ours for item in document}
    vocab = {name: id_ for id_, name in enumerate(["<unknown>", *sorted(names)])}
    model = {"type": "WordLevel", "vocab": vocab, "unk_token": "<unknown>"}
    theirs = Tokenizer.from_str(json.dumps(spec | {"model": model}))
    theirs.encode_special_tokens = split_special_tokens
    for text, document in zip(texts, ours, strict=True):
        try:
            ids = theirs.encode(text).ids
        except BaseException as error:  # It panics on a few texts, as when tokens share spaces.
            if type(error).__name__ != "PanicException":
                raise
            continue
        assert ids == [vocab["".join(item)] for item in document], (text, document, pipeline)


def random_texts(rng, count=60, parts=PARTS):
    either = [parts, parts, [part for part in parts if part.isascii() and part.isprintable()]]
    lengths = rng.choices([0, 1, 3, 8, 40], k=count)
    return ["".join(rng.choices(rng.choice(either), k=length)) for length in lengths]


def random_tokens(rng):
    contents = rng.sample(TOKENS, rng.randint(1, 5))
    return [{"content": each, **{f: rng.random() < 0.35 for f in FLAGS}} for each in contents]


@pytest.fixture(params=["short", "blocks"])
def either_scan(request, monkeypatch):
    monkeypatch.setattr(scanner, "SHORT", 10**6 if request.param == "short" else 0)
    monkeypatch.setattr(scanner, "BLOCK", 50)
    return random.Random(request.param)


def test_random_pipelines_give_the_words_of_tokenizers(either_scan):
    rng, refused = either_scan, 0
    for _ in range(150):
        spec = spec_of(
            [random_normalizer(rng) for _ in range(rng.randint(0, 3))],
            [random_pre_tokenizer(rng) for _ in range(rng.randint(0, 3))],
            random_tokens(rng) if rng.random() < 0.5 else [],
        )
        try:
            check(spec, random_texts(rng), rng.random() < 0.3)
        except UnsupportedPipeline:
            refused += 1
    assert refused < 30


def test_added_tokens_are_found_as_tokenizers_finds_them():
    rng = random.Random(0)
    for _ in range(200):
        spec = spec_of(rng.choice([[], [], [MARK]]), [], random_tokens(rng))
        texts = random_texts(rng, 40, [*TOKENS, *" _1\u3000\u0301"])
        check(spec, texts, rng.random() < 0.3)


FAMILIES = {
    "llama2": ([{"type": "Prepend", "prepend": "▁"}, MARK], []),
    "mistral": ([], [metaspace("first", False)]),
    "gemma": ([MARK], [split(" ", "MergedWithPrevious", kind="String")]),
    "bert": ([bert()], plain("BertPreTokenizer")),
    "olmo": ([], [split(PRESETS["llama3"], "Removed", True), byte_level(regex=False)]),
    "falcon": (
        [],
        [
            {"type": "Punctuation", "behavior": "Contiguous"},
            byte_level(),
            {"type": "Digits", "individual_digits": False},
            split("[0-9][0-9][0-9]"),
        ],
    ),
    "xlm-r": (["nmt_nfkc"], [*plain("WhitespaceSplit"), metaspace()]),
    "t5": (
        [
            "nmt_nfkc",
            {"type": "Strip", "strip_left": False, "strip_right": True},
            replace("Regex", " {2,}", "▁"),
        ],
        [metaspace("first")],
    ),
}


def family_spec(family, *late):
    """With the tokens `late` as `add_tokens` leaves them: found after normalising."""
    normalizers, pre_tokenizers = FAMILIES[family]
    normalizers = [precompiled(each) if isinstance(each, str) else each for each in normalizers]
    added = [{"content": each, "normalized": True} for each in late]
    return spec_of(normalizers, pre_tokenizers, [{"content": "<s>", "special": True}, *added])


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("late", [(), ("ab", "é", "<", "fi", "日本")], ids=["plain", "added"])
def test_the_known_families_run_on_the_kernels(family, late, either_scan):
    check(family_spec(family, *late), random_texts(either_scan, 400))


def test_a_token_that_may_end_inside_the_first_character_is_left_to_tokenizers():
    spec = family_spec("t5", "f")
    model = {"type": "WordLevel", "vocab": {"?": 0, "i": 1, "▁i": 2}, "unk_token": "?"}
    theirs = Tokenizer.from_str(json.dumps(spec | {"model": model}))
    assert [theirs.encode(text).tokens[1] for text in ("fi", "ﬁ")] == ["i", "▁i"]
    with pytest.raises(UnsupportedPipeline, match="first word"):
        read_pipeline(spec)


def test_of_tokens_that_normalise_alike_the_first_is_found():
    pipeline = read_pipeline(family_spec("bert", "Covid", "covid"))
    splitter = Splitter(pipeline.split)
    segments = splitter.segments(pa.array(["a covid COVID"]))
    assert items(pipeline, segments, splitter.words(segments)) == [["a", ("Covid",), ("Covid",)]]
    with pytest.raises(UnsupportedPipeline, match=r"token '\\u200b' normalises to nothing"):
        read_pipeline(family_spec("bert", "a", "\u200b"))


def test_special_tokens_that_are_left_as_text_are_counted():
    added = [{"content": "<s>", "special": True}, {"content": "s>"}, {"content": "b"}]
    added.append({"content": "<t>", "special": True, "normalized": True})
    splitter = Splitter(read_pipeline(spec_of(added=added), split_special_tokens=True).split)
    segments = splitter.segments(pa.array(["<s>b<t>", "<s", "><s>"]))
    assert (segments.left_as_text, segments.followers.tolist()) == (3, [2, -1, -1, -1])


def test_a_plain_byte_level_file_is_read_as_trainings_own_options():
    spec = spec_of(plain("NFKC", "Lowercase"), [byte_level(True)], [{"content": "<s>"}])
    options = {"normalize": "nfkc", "lowercase": True, "add_prefix_space": True}
    assert read_pipeline(spec) == (SplitSettings((PRESETS["gpt2"],), ("<s>",), **options), True)


def test_settings_survive_a_record_and_a_splitter_its_pickle():
    settings = read_pipeline(spec_of(*FAMILIES["falcon"])).split
    record = json.loads(json.dumps(asdict(settings)))
    assert (
        SplitSettings(**{k: tuple(v) if type(v) is list else v for k, v in record.items()})
        == settings
    )
    assert pickle.loads(pickle.dumps(Splitter(settings))).settings == settings


@pytest.mark.parametrize(
    ("normalizers", "pre_tokenizers", "cause"),
    [
        ([], plain("UnicodeScripts"), "UnicodeScripts pre-tokenizer"),
        (plain("ByteLevel"), [], "ByteLevel normaliser"),
        ([], [byte_level(), metaspace()], "after ByteLevel"),
        ([], [split("a*")], "empty text"),
        ([], [split(r"\h+")], "differently"),
        ([{"type": "Precompiled", "precompiled_charsmap": "AAAA"}], [], "no valid table"),
        ([{"type": "Precompiled", "precompiled_charsmap": None}], [], "no valid table"),
    ],
)
def test_what_the_kernels_cannot_run_is_named(normalizers, pre_tokenizers, cause):
    with pytest.raises(UnsupportedPipeline, match=cause):
        read_pipeline(spec_of(normalizers, pre_tokenizers))


BASIC_PLANE = [chr(point) for point in range(1, 0x10000) if not 0xD800 <= point < 0xE000]
LATER_PLANES = list(map(chr, [*range(0x10000, 0x20000), *range(0x2F800, 0x2FA20), 0xE0100]))


def differences(normalizer, texts):
    spec = spec_of([normalizer])
    segments = Splitter(read_pipeline(spec).split).segments(pa.array(texts))
    ours = to_strings(segments.data, segments.offsets).to_pylist()
    theirs = Tokenizer.from_str(json.dumps(spec)).normalizer
    return [
        text for text, mine in zip(texts, ours, strict=True) if mine != theirs.normalize_str(text)
    ]


@pytest.mark.parametrize("normalizer", [*plain("StripAccents", "NFKD", "Nmt"), bert()], ids=str)
def test_every_code_point_is_normalised_as_tokenizers_does(normalizer):
    every = "|".join(BASIC_PLANE + LATER_PLANES)
    texts = [every[start : start + 200] for start in range(0, len(every), 200)]
    assert differences(normalizer, texts) == []


@pytest.mark.parametrize(
    "template",
    [
        "{0}\xaa{0} {0}\xaa {0}\u0301",  # Whether it joins what is before, and what is after.
        "\u0915\u094d{0}\u0301 \u0915{0}\u0958\u0301",  # Conjuncts.
        "\u0915\u094d{0}\u0958\u0301 {0}\u094d\u0958\u0301",
        "🙂\u200d{0}\u0301 {0}\u200d™\u0301 🙂{0}\u200d™\u0301",  # Emoji.
        "{0}\u3131\u0301 \u1100{0}\u0301",  # Hangul.
    ],
)
def test_a_precompiled_table_sees_the_graphemes_that_tokenizers_does(template):
    texts = [template.format(each) for each in BASIC_PLANE + LATER_PLANES if not "㐀" < each < "鿿"]
    assert differences(precompiled("nmt_nfkc"), texts) == []


def test_text_that_grows_many_times_over_is_whole():
    texts = ["ﷺ" * 3000, "a" * 3000]
    for normalizer in (precompiled("nmt_nfkc"), *plain("NFKD"), replace("String", "a", "é" * 40)):
        assert differences(normalizer, texts) == []
