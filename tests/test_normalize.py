"""Normalising, and the splits that go with it, against `tokenizers` itself."""

import random
import sys
import unicodedata
from itertools import pairwise

import pyarrow as pa
import pyarrow.compute as pc
import pytest
from corpora import mixed_text
from generations import under_tokenizers_1
from tokenizers import pre_tokenizers

from bpe_spark.kernels.words import to_strings
from bpe_spark.models.char_bpe import CharBpe
from bpe_spark.settings.text import TextOptions
from bpe_spark.settings.training import TrainOptions
from bpe_spark.text import bert
from bpe_spark.text.characters import BYTE_TOKENS
from bpe_spark.text.repertoire import PUNCTUATION_SINCE_8, characters
from bpe_spark.text.splitter import SplitSettings, Splitter
from bpe_spark.tokenizer.libraries import load_in_tokenizers
from bpe_spark.tokenizer.sentencepiece_style import name_of, wrapped
from bpe_spark.tokenizer.tokenizer_json import bpe_model, skeleton

EVERY = [chr(point) for point in range(sys.maxunicode + 1) if not 0xD800 <= point < 0xE000]
IN_USE = EVERY[: 0x33480 - 0x800] + characters("e0000-e01ff effff-f0000 ffffd-100000 10fffd-10ffff")
MARKS = [each for each in IN_USE if unicodedata.category(each)[0] == "M"]
TRICKY = [
    *"aAeEİıΣςßẞǅ  \t\n\r▁\0\x7f\xad\u200d\u034fÅÅéệǖﬁ㍿ﷺ½",
    *"Ａｶﾞ\u3000がか\u3099가각ᄀ\u1161\u11a7\u11a8",
    *"\u0301\u0323\u0302\u0308\u0316\u0327\u0334\u0344\u0345\u0f71\u0f72\u0f73\u0f81\u0958\u093c",
    *"\u0b47\u0b3e\u0cc6\u0cc2\u0cd5\u0dd9\u0dcf\u0dca\u1df6\u32ff\U000105d2\u0307",
    *"\U0001d165日\uf900.",
]
SETTINGS = [
    {"normalize": "nfc"},
    {"normalize": "nfkc"},
    {"lowercase": True},
    {"normalize": "nfkc", "lowercase": True, "space_marker": True, "add_prefix_space": True},
]
BERT_SETTINGS = [
    {},
    {"strip_accents": True},
    {"normalize": "nfc", "lowercase": True, "strip_accents": True},
]


def joined(texts, gap="", each=500):
    return [gap.join(texts[start : start + each]) for start in range(0, len(texts), each)]


def tricky_texts(count, seed=0):
    rng = random.Random(seed)
    return ["".join(rng.choices(TRICKY, k=rng.randint(0, 9))) for _ in range(count)]


def sequences():
    """Every decomposition, every mark beside others, and random mixtures, long and short."""
    decomposed = pc.utf8_normalize(pa.array(IN_USE), form="NFD").to_pylist()
    pairs = [text for text in decomposed if len(text) > 1]
    marked = [f"e\u0345{mark}\u0334\u0301" for mark in MARKS]
    return joined(pairs) + joined(marked) + tricky_texts(10_000) + joined(tricky_texts(5000, 1))


def spec_of(split, pre_tokenizer=None):
    model = bpe_model(BYTE_TOKENS) | {"byte_fallback": True}
    return skeleton(split, pre_tokenizer, None, model)


def normalized(split, texts):
    # A slice, so that the offsets do not start at 0.
    segments = Splitter(split).segments(pa.array(["É", *texts, "\u0301"]).slice(1, len(texts)))
    return to_strings(segments.data, segments.offsets).to_pylist()


def words_of(split, texts):
    splitter = Splitter(split)
    segments = splitter.segments(pa.array(texts))
    text = segments.data.tobytes()
    blocks = (block.tolist() for block in splitter.words(segments))
    return [text[start:end].decode() for block in blocks for start, end in pairwise(block)]


def their_words(spec, texts):
    theirs = load_in_tokenizers(spec)
    texts = map(theirs.normalizer.normalize_str, texts)
    return [word for text in texts for word, _ in theirs.pre_tokenizer.pre_tokenize_str(text)]


@pytest.mark.parametrize("options", SETTINGS, ids=str)
def test_every_code_point_and_sequence_is_normalised_as_tokenizers_does(options):
    split = SplitSettings((".",), **options)
    texts = joined(EVERY if split.space_marker else IN_USE, "|") + sequences()
    theirs = load_in_tokenizers(spec_of(split)).normalizer
    for text, ours in zip(texts, normalized(split, texts), strict=True):
        assert (name_of(ours) if split.space_marker else ours) == theirs.normalize_str(text), text


@pytest.mark.parametrize("options", BERT_SETTINGS, ids=str)
def test_words_are_berts_for_every_code_point_and_sequence(options):
    split = SplitSettings((bert.PATTERN,), bert=True, **options)
    texts = joined(IN_USE, "x", 40) + sequences()
    ours = [word.removeprefix(" ") for word in words_of(split, texts) if not word.isspace()]
    assert ours == their_words(spec_of(split, {"type": "BertPreTokenizer"}), texts)


def test_words_are_those_of_a_sentencepiece_style_file():
    split = CharBpe(TextOptions(model="char-bpe"), TrainOptions(), None).split
    texts = joined(IN_USE, "x", 40) + tricky_texts(5000) + mixed_text(200)
    spec = wrapped(split, bpe_model(BYTE_TOKENS))
    assert list(map(name_of, words_of(split, texts))) == their_words(spec, texts)


def test_a_prefix_space_goes_where_tokenizers_puts_it():
    texts = ["", "a", " a", "\na", "\xa0a", "", "  ", "é"]
    split = SplitSettings((".",), add_prefix_space=True)
    theirs = pre_tokenizers.ByteLevel(add_prefix_space=True, use_regex=False)
    plain = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    for text, ours in zip(texts, normalized(split, texts), strict=True):
        assert [w for w, _ in plain.pre_tokenize_str(ours)] == [
            w for w, _ in theirs.pre_tokenize_str(text)
        ]


def test_special_tokens_are_cut_out_before_normalising():
    split = SplitSettings((".",), ("<S>",), normalize="nfc", lowercase=True, add_prefix_space=True)
    assert normalized(split, ["E<S>\u0301<s>", "<S>"]) == [" e", " \u0301<s>", "", ""]


def test_a_long_run_of_marks_out_of_order_and_the_longest_expansion():
    split = SplitSettings((".",), normalize="nfkc")
    marks, ligatures = normalized(split, ["q" + "\u0301\u0316" * 500_000, "ﷺ" * 20_000])
    assert marks == "q" + "\u0316" * 500_000 + "\u0301" * 500_000
    assert ligatures == unicodedata.normalize("NFKC", "ﷺ") * 20_000


def test_the_generations_differ_only_on_these_characters():
    """Each was added to Unicode, or reclassed, after the version that 0.23 goes by."""
    expected = {
        "nfc": "",
        "nfkc": "32ff a7f1-a7f4 ab69 10781-10785 10787-107b0 107b2-107ba 1ccd6-1ccf9 1e030-1e06d "
        "1f16c 1fbf0-1fbf9",
        "lowercase": "a7dd a7e2 ab6c-ab6d 1df40 1df48 1df4a 1df4d 1df51 1df68 1df6a 1df6c 1df6e "
        "1df72 1df74 1df76 1df78 1df7a 1df7c 1df7e",
    }
    splits = [SplitSettings((".",), **options) for options in SETTINGS[:3]]
    alone = [each for each in IN_USE if each != "\n"]
    code = (
        "specs, text = argument\n"
        "loaded = [tokenizers.Tokenizer.from_str(json.dumps(spec)).compile() for spec in specs]\n"
        "result = [bytes(list(each.encode(text).ids)).decode() for each in loaded]"
    )
    results = under_tokenizers_1(code, [list(map(spec_of, splits)), "\n".join(alone)])
    for split, result, ranges in zip(splits, results, expected.values(), strict=True):
        rows = zip(alone, normalized(split, alone), result.split("\n"), strict=True)
        assert [each for each, ours, theirs in rows if ours != theirs] == characters(ranges)


def test_the_generations_differ_only_on_this_punctuation():
    vocab = {"?": 0, "a": 1, "|": 2}
    model = {"type": "WordPiece", "unk_token": "?", "continuing_subword_prefix": "##"}
    spec = spec_of(SplitSettings((".",)), {"type": "BertPreTokenizer"})
    spec["model"] = model | {"max_input_chars_per_word": 100, "vocab": vocab}
    tried = [each for each in IN_USE[128:] if unicodedata.category(each) != "Lo"]
    text = "".join(f"a{each}a|" for each in tried)
    code = (
        "loaded = tokenizers.Tokenizer.from_str(json.dumps(argument[0])).compile()\n"
        "result = list(loaded.encode(argument[1]).ids)"
    )
    old, new = load_in_tokenizers(spec).encode(text).ids, under_tokenizers_1(code, [spec, text])
    rows = zip(tried, bytes(old).split(b"\2"), bytes(new).split(b"\2"), strict=False)
    differing = {each for each, first, second in rows if first != second}
    assert differing == {*characters(PUNCTUATION_SINCE_8), "\u166d", "\U000111c9"}
