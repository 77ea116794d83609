"""The libraries that load our files agree with training, and with each other."""

import json
from base64 import b64encode

import pytest
import regex
import tiktoken
from corpora import mixed_text
from generations import ids_in_tokenizers_1, under_tokenizers_1
from hypothesis import given
from hypothesis import strategies as st
from tiktoken.load import load_tiktoken_bpe
from tokenizers import ByteLevelBPETokenizer, Tokenizer
from transformers import AutoTokenizer, DataCollatorForLanguageModeling

from bpe_spark import BpeSparkError
from bpe_spark.text.pattern import PRESETS
from bpe_spark.tokenizer.byte_level import name_of, spelling_of
from bpe_spark.tokenizer.libraries import template_ids
from bpe_spark.tokenizer.ranks_file import ranks_file

ROBERTA = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
AWKWARD = [
    "1234567",
    "\x1c\t",
    "q\u0301x",
    "नमस्ते",
    "2023",
    "\n\nhello",
    "a  \n ",
    "## #",
    "\U00010940s",
]


@pytest.mark.parametrize("pattern", [*PRESETS, r"\w+|\d{1,2}+|[ \n]+$", r"\b\p{L}{2,}"])
def test_every_library_gives_the_same_ids(train, corpus, tmp_path, monkeypatch, pattern):
    monkeypatch.setenv("TIKTOKEN_CACHE_DIR", "")
    ours = train(
        corpus, output=tmp_path, pattern=pattern, vocab_size=2000, special_tokens=["<|e|>"]
    )
    own_texts = [
        spelling_of(name).decode(errors="ignore") for name in ours.vocab if name != "<|e|>"
    ]
    texts = [*AWKWARD, *own_texts, *mixed_text(200, seed=1), "a<|e|> b"]
    old = Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    ids = [encoding.ids for encoding in old.encode_batch(texts)]
    from_file = tiktoken.Encoding(
        "ours",
        pat_str=json.loads((tmp_path / "run.json").read_text())["tiktoken_pattern"],
        mergeable_ranks=load_tiktoken_bpe(str(tmp_path / "tokenizer.tiktoken")),
        special_tokens={"<|e|>": 0},
    )
    for encoding in (from_file, ours.to_tiktoken()):
        assert [encoding.encode(text, allowed_special="all") for text in texts] == ids
    assert AutoTokenizer.from_pretrained(tmp_path)(texts)["input_ids"] == ids
    assert [each.ids for each in ours.to_tokenizers().encode_batch(texts)] == ids
    assert old.decode_batch(ids, skip_special_tokens=False) == texts
    assert (tmp_path / "merges.txt").exists() == (pattern == "gpt2")
    if pattern == "gpt2":
        pair = ByteLevelBPETokenizer(str(tmp_path / "vocab.json"), str(tmp_path / "merges.txt"))
        assert [each.ids for each in pair.encode_batch(texts[:-1])] == ids[:-1]
    assert ids_in_tokenizers_1(tmp_path / "tokenizer.json", texts) == ids


def test_roberta_tokens_make_a_masked_batch(train, corpus, tmp_path):
    train(corpus, output=tmp_path, special_tokens=ROBERTA, template="roberta")
    tokenizer = AutoTokenizer.from_pretrained(tmp_path)
    tokens = tokenizer.convert_ids_to_tokens(tokenizer("a <mask> b")["input_ids"])
    assert tokens[:3] == ["<s>", "a", "<mask>"] and tokens[-1] == "</s>"
    assert tokenizer.decode(tokenizer("a", "b")["input_ids"]) == "<s>a</s></s>b</s>"
    collator = DataCollatorForLanguageModeling(tokenizer, mlm_probability=0.5, return_tensors="np")
    batch = collator([tokenizer(text) for text in mixed_text(40)])
    assert (batch["input_ids"] == tokenizer.mask_token_id).any()
    assert (batch["input_ids"] == tokenizer.pad_token_id).any()
    assert (batch["labels"][:, 0] == -100).all()
    theirs = ids_in_tokenizers_1(tmp_path / "tokenizer.json", ["a <mask> b"], True)
    assert theirs == [tokenizer("a <mask> b")["input_ids"]]


def test_roles_and_reserved_tokens(train, corpus, tmp_path):
    train(
        corpus, output=tmp_path, bos_token="[B]", eos_token="[E]", template="bos", reserved_tokens=3
    )
    tokenizer = AutoTokenizer.from_pretrained(tmp_path)
    assert (len(tokenizer), tokenizer.bos_token_id, tokenizer.eos_token_id) == (1000, 0, 1)
    assert tokenizer("<|reserved_special_token_2|>")["input_ids"] == [0, 4]
    with pytest.raises(BpeSparkError, match="bos_token"):
        train(corpus, template="bos")


@pytest.mark.parametrize("setting", [{"lowercase": True}, {"add_prefix_space": True}])
def test_a_format_that_cannot_express_a_setting_is_left_out(train, corpus, tmp_path, setting):
    ours = train(corpus, output=tmp_path, **setting)
    left_out = json.loads((tmp_path / "run.json").read_text())["left_out"]
    assert set(left_out) == {"tokenizer.tiktoken", "vocab.json", "merges.txt"}
    assert not any((tmp_path / name).exists() for name in left_out)
    with pytest.raises(BpeSparkError, match="tiktoken cannot hold"):
        ours.to_tiktoken()


def test_a_minbpe_model_has_the_same_merges(train, corpus, tmp_path):
    ours = train(corpus, pattern="cl100k", special_tokens=["<|end|>"], vocab_size=500)
    ours.save_minbpe(tmp_path / "ours.model")
    head, pattern, specials, special, *merges = (tmp_path / "ours.model").read_text().splitlines()
    assert (head, specials, special) == ("minbpe v1", "1", "<|end|> 499")
    assert regex.findall(pattern, "1234567 ab") == ["123", "456", "7", " ab"]
    tokens = [bytes([byte]) for byte in range(256)]
    for line, names in zip(merges, ours.merges, strict=True):
        left, right = (tokens[int(id_)] for id_ in line.split())
        assert (left, right) == tuple(map(spelling_of, names))
        tokens.append(left + right)


def test_minbpe_splits_as_we_do_with_the_pattern_in_its_file(train, corpus, tmp_path):
    ours = train(corpus)
    ours.save_minbpe(tmp_path / "ours.model")
    pattern = regex.compile((tmp_path / "ours.model").read_text().splitlines()[1].strip())
    split = ours.to_tokenizers().pre_tokenizer.pre_tokenize_str
    for text in mixed_text(50, seed=1):
        assert pattern.findall(text) == [text[start:end] for _, (start, end) in split(text)]


def test_special_tokens_that_tiktoken_would_find_otherwise_are_refused(train, corpus, tmp_path):
    spaces = train(corpus, output=tmp_path, special_tokens=[" " * n for n in range(2, 9)])
    assert not (tmp_path / "tokenizer.tiktoken").exists()
    with pytest.raises(BpeSparkError, match="may find the special token '  ' where '   ' stands"):
        spaces.to_tiktoken()
    with pytest.raises(BpeSparkError, match="takes the white space"):
        train(corpus, mask_token="<mask>").to_tiktoken()


def test_a_special_token_decodes_to_itself_or_is_refused(train, corpus):
    with pytest.raises(BpeSparkError, match="would decode as '<\ufffdpoca>'"):
        train(corpus, special_tokens=["<época>"])
    for token, model in [
        ("<época>", "char-bpe"),
        ("<｜época｜>", "byte-bpe"),
        ("<é p>", "byte-bpe"),
    ]:
        ours = train(corpus, special_tokens=[token], model=model)
        assert ours.decode(ours.encode(f"a{token}")) == f"a{token}" and ours.encode(token) == [0]


def test_a_hundred_thousand_reserved_tokens(train, corpus):
    ours = train(corpus, reserved_tokens=100_000, vocab_size=100_300)
    assert ours.merges == train(corpus, vocab_size=300).merges
    assert ours.vocab["<|reserved_special_token_99999|>"] == 99_999


@pytest.mark.parametrize("pattern", ["gpt2", "o200k"])
def test_the_run_says_if_its_pattern_cuts_words_at_marks(train, capsys, pattern):
    train(iter(["किताबें मेज़ पर हैं\n"] * 5), pattern=pattern, vocab_size=260, quiet=False)
    assert ("o200k keeps them whole" in capsys.readouterr().err) == (pattern == "gpt2")


@given(st.lists(st.binary(min_size=1, max_size=7), unique=True), st.randoms())
def test_the_ranks_file_has_a_line_for_each_token_of_bytes(tokens, rng):
    ids = rng.sample(range(10**6), len(tokens))
    vocab = dict(zip(map(name_of, tokens), ids, strict=True)) | {"not bytes": 7}
    ranked = sorted(zip(ids, tokens, strict=True))
    assert ranks_file(vocab) == b"".join(b"%b %d\n" % (b64encode(t), id_) for id_, t in ranked)


@pytest.mark.parametrize("template", ["none", "bos", "roberta"])
def test_the_ids_of_a_template_under_both_generations(train, corpus, template):
    ours = train(corpus, vocab_size=300, template=template, special_tokens=["<s>", "</s>"])
    before, after = template_ids(ours.spec)
    assert before + ours.encode("ab") + after == ours.to_tokenizers().encode("ab").ids
    code = "from bpe_spark.tokenizer.libraries import template_ids as f; result = f(argument)"
    assert under_tokenizers_1(code, ours.spec) == [before, after]
