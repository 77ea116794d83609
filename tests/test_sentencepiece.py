"""`tokenizer.model` gives the ids of `tokenizer.json`, in SentencePiece itself."""

import random
import shutil
from pathlib import Path

import pytest
import regex
from corpora import mixed_text
from generations import ids_in_tokenizers_1
from hypothesis import given
from hypothesis import strategies as st
from sentencepiece import SentencePieceProcessor

from bpe_spark import Tokenizer
from bpe_spark.tokenizer.sentencepiece_style import PATTERN, SAVED_PATTERN, name_of
from bpe_spark.tokenizer.tokenizer_json import split_step

MODELS = ["char-bpe", "unigram"]
CODE = Path(random.__file__).read_text("utf-8").splitlines(keepends=True)
TEXTS = [*mixed_text(600), *CODE, *['<tr><td>"a"</td><td>12</td></tr>\n'] * 30]
BITS = [*"  \n\t▁<>/e1\0𠮷\u0301", "    ", "<td>", "</td>", "td", "<0x41>", "self", "\r\n", "का"]
STORED = Path(__file__).parent / "stored" / "characters-1"
STORED_TEXTS = ["def low(x):\n", "    return lower(x) + 12\n", "        newest  =  widest\n"] * 5


def held_out():
    rng = random.Random(0)
    made_up = ["".join(rng.choices(BITS, k=rng.randint(0, 12))) for _ in range(1500)]
    # The long one takes Unigram's sum of scores past what 32 bits hold exactly, several times.
    return [*made_up, *CODE, "".join(CODE + mixed_text(2500, seed=1))]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"add_prefix_space": True, "special_tokens": ["<unk>", "<s>"], "character_coverage": 0.9},
        {"digits": 1, "user_tokens": ["<td>", "</td>", "\n", "e 1"]},
        {"user_tokens": ["<td>", "    ", "  ", "\n", "\n\n"]},
    ],
)
@pytest.mark.parametrize("model", MODELS)
def test_the_ids_are_the_same(train, tmp_path, model, options):
    tokenizer = train(iter(TEXTS), output=tmp_path / "t", model=model, vocab_size=1200, **options)
    processor = SentencePieceProcessor(str(tmp_path / "t" / "tokenizer.model"))
    texts = held_out()
    ids = [each.ids for each in tokenizer.to_tokenizers().encode_batch(texts)]
    assert processor.encode(texts) == ids
    assert tokenizer.encode_batch(texts) == ids
    assert ids_in_tokenizers_1(tmp_path / "t" / "tokenizer.json", texts[:-1]) == ids[:-1]
    assert processor.decode(ids) == [text.replace("▁", " ") for text in texts]


@given(st.text("a1< \n\u0301\u200d"))
def test_the_saved_split_cuts_no_word_that_tokens_are_learned_from(text):
    assert "".join(regex.findall(SAVED_PATTERN, text)) == text
    for word in regex.findall(PATTERN, text):
        parts = (word[start:] for start in range(len(word)))
        assert all(regex.findall(SAVED_PATTERN, part) == [part] for part in parts)


@pytest.mark.parametrize("model", MODELS)
def test_text_is_no_longer_than_under_the_split_of_training(train, model):
    tokenizer = train(iter(TEXTS), model=model, vocab_size=1200)
    as_trained = Tokenizer(tokenizer.spec | {"pre_tokenizer": split_step(name_of(PATTERN))})
    text = "".join(CODE)
    assert len(tokenizer.encode(text)) <= len(as_trained.encode(text))


def test_the_roles_are_named_and_a_missing_unknown_token_comes_last(train):
    tokenizer = train(iter(TEXTS), model="char-bpe", bos_token="[B]", eos_token="[E]")
    processor = SentencePieceProcessor(model_proto=tokenizer.files()[0]["tokenizer.model"])
    roles = [processor.bos_id(), processor.eos_id(), processor.pad_id(), processor.unk_id()]
    assert roles == [0, 1, -1, len(tokenizer)]
    assert {processor.id_to_piece(id_): id_ for id_ in range(len(tokenizer))} == tokenizer.vocab


def test_a_base_with_no_split_keeps_the_file_if_its_merges_allow(train, tmp_path):
    spec = train(iter(CODE), model="char-bpe", add_prefix_space=True, vocab_size=600).spec
    Tokenizer(spec | {"pre_tokenizer": None}).save(tmp_path / "base")
    extended = train(iter(TEXTS), base=tmp_path / "base", output=tmp_path / "t")
    processor = SentencePieceProcessor(str(tmp_path / "t" / "tokenizer.model"))
    assert processor.encode(TEXTS) == extended.encode_batch(TEXTS)
    unmerged = spec["model"] | {"merges": spec["model"]["merges"][1:]}
    _, left_out = Tokenizer(spec | {"pre_tokenizer": None, "model": unmerged}).files()
    assert "other tokens" in left_out["tokenizer.model"]


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"normalize": "nfkc"}, "normalise"),
        ({"digits": 3}, "digits into groups"),
        ({"add_prefix_space": True, "user_tokens": ["<td>"]}, "prefix space"),
        ({"model": "unigram", "user_tokens": ["a b", "b c"]}, "overlaps"),
        ({"user_tokens": ["a\0"]}, "NUL"),
    ],
)
def test_what_it_cannot_express_is_left_out(train, tmp_path, capsys, options, reason):
    options = {"model": "char-bpe", "vocab_size": 400, "quiet": False} | options
    train(iter(CODE), output=tmp_path / "t", **options)
    assert not (tmp_path / "t" / "tokenizer.model").exists()
    assert regex.search(f"left out tokenizer.model, because .*{reason}", capsys.readouterr().err)


@pytest.mark.parametrize("model", MODELS)
def test_what_release_0_1_stored_still_works(train, tmp_path, capsys, model):
    stored = shutil.copytree(STORED, tmp_path / "stored")
    options = {"model": model, "vocab_size": 300}
    fresh, old = train(STORED_TEXTS, **options), Tokenizer.load(stored / model)
    assert train(counts=stored / f"{model}-counts", vocab_size=300).spec == fresh.spec
    assert old.encode_batch(STORED_TEXTS) == [
        each.ids for each in old.to_tokenizers().encode_batch(STORED_TEXTS)
    ]
    assert "split text alike" in old.files()[1]["tokenizer.model"]
    for file in (stored / model).glob("*.json"):  # As if it had stopped before writing them.
        file.unlink()
    resumed = train(STORED_TEXTS, output=stored / model, quiet=False, **options)
    assert "counting words" not in capsys.readouterr().err
    assert resumed.spec == fresh.spec and (stored / model / "tokenizer.model").exists()
