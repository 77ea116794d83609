"""The options that a modern model's tokenizer needs, as the libraries that read it see them."""

import json
import re
from pathlib import Path

import pytest
import tokenizers
from corpora import mixed_text
from generations import ids_in_tokenizers_1, in_both_transformers

import bpe_spark
from bpe_spark import BpeSparkError, Tokenizer
from bpe_spark.cli import main

MODELS = ["byte-bpe", "char-bpe", "wordpiece", "unigram"]
CONF = Path(__file__).parents[1] / "conf"
TEXTS = [*mixed_text(300), *["    <td>It cost $12.50, or 1234567 in all</td>\n"] * 40]
TEMPLATE = "{% for m in messages %}{% generation %}<{{ m.role }}>é{% endgeneration %}{% endfor %}"


def test_each_pattern_splits_the_pieces_of_the_one_before(corpus, tmp_path):
    options = ["--pattern", r"\p{N}", "--pattern", "gpt2", "--vocab-size", "900", "--quiet"]
    main(["train", str(corpus), "-o", str(tmp_path), *options])
    ours = Tokenizer.load(tmp_path)
    theirs = tokenizers.Tokenizer(tokenizers.models.BPE())
    steps = tokenizers.pre_tokenizers
    theirs.pre_tokenizer = steps.Sequence(
        [steps.Digits(individual_digits=True), steps.ByteLevel(add_prefix_space=False)]
    )
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=900, initial_alphabet=steps.ByteLevel.alphabet(), show_progress=False
    )
    theirs.train([str(corpus)], trainer)
    assert ours.spec["model"]["merges"] == json.loads(theirs.to_str())["model"]["merges"]
    text = "".join(TEXTS)
    assert ours.to_tokenizers().encode(text).ids == theirs.encode(text).ids


@pytest.mark.parametrize("digits", [1, 3])
@pytest.mark.parametrize("model", MODELS)
def test_numbers_are_cut_into_groups(train, model, digits):
    tokenizer = train(iter(TEXTS), model=model, digits=digits, vocab_size=900)
    ids = tokenizer.to_tokenizers().encode("or 1234567 in", add_special_tokens=False).ids
    groups = [found for id_ in ids for found in re.findall(r"\d+", tokenizer.decode([id_]))]
    assert groups == (["123", "456", "7"] if digits == 3 else list("1234567"))
    assert tokenizer.encode("or 1234567 in") == ids


def test_superwords_keep_to_the_groups_of_digits(train):
    tokenizer = train(iter(TEXTS), digits=1, superword_from=600)
    assert any("Ġ" in name.lstrip("Ġ") for name in tokenizer.vocab)
    assert not any(re.search("[0-9][0-9]", name) for name in tokenizer.vocab)


@pytest.mark.parametrize("model", MODELS)
def test_user_tokens_are_whole_count_in_the_size_and_are_not_skipped(train, tmp_path, model):
    options = {"special_tokens": ["<s>"], "user_tokens": ["<td>", "    "], "vocab_size": 700}
    tokenizer = train(iter(TEXTS), output=tmp_path / "t", model=model, **options)
    first, text = tokenizer.vocab["<s>"], "<s>a<td>e    in"
    ids = tokenizer.encode(text)
    assert len(tokenizer) == 700 and {first, first + 1, first + 2} <= set(ids)
    theirs = tokenizers.Tokenizer.from_file(str(tmp_path / "t" / "tokenizer.json"))
    assert theirs.encode(text, add_special_tokens=False).ids == ids
    assert ids_in_tokenizers_1(tmp_path / "t" / "tokenizer.json", [text]) == [ids]
    kept = theirs.decode(ids, skip_special_tokens=True)
    assert kept.split() == ["a", "<td>", "e", "in"] if model == "wordpiece" else kept == text[3:]
    assert tokenizer.encode("<td>", split_special_tokens=True) == [first + 1]


def test_the_chat_template_and_the_length_reach_both_transformers(train, tmp_path):
    (template := tmp_path / "chat.jinja").write_text(TEMPLATE, "utf-8-sig")
    options = {"chat_template": template, "model_max_length": 4096, "vocab_size": 600}
    users = {"user_tokens": ["<td>", "    "], "eos_token": "</s>"}
    folders = [tmp_path / name for name in ("byte-bpe", "char-bpe", "unigram", "extended")]
    made = [train(iter(TEXTS), output=f, model=f.name, **options, **users) for f in folders[:3]]
    (other := tmp_path / "other.jinja").write_text("{{ messages[0].content }}!")
    more = {"chat_template": other, "user_tokens": ["<tr>"], "add_tokens": 20}
    made.append(train(iter(TEXTS), output=folders[3], base=folders[0], vocab_size=None, **more))
    texts = ["<tr><td>a     b▁ </td>", " a"]
    for described in in_both_transformers(folders, texts):
        assert [each["chat"] for each in described] == ["<user>é"] * 3 + ["a!"]
        for tokenizer, each in zip(made, described, strict=True):
            assert each["settings"][1] == "4096"
            assert each["encoded"]["input_ids"] == tokenizer.encode_batch(texts)
            assert tokenizer.vocab["<td>"] not in each["special_ids"]


def test_a_changed_template_is_another_run(train, corpus, tmp_path, capsys):
    (template := tmp_path / "chat.jinja").write_text(TEMPLATE, "utf-8")
    options = {"output": tmp_path / "t", "chat_template": template, "vocab_size": 300}
    train(corpus, **options)
    train(corpus, **options, quiet=False)
    assert "nothing to do" in capsys.readouterr().err
    template.write_text("{{ messages }}")
    with pytest.raises(BpeSparkError, match="overwrite"):
        train(corpus, **options)
    train(corpus, **options, overwrite=True)
    assert (tmp_path / "t" / "chat_template.jinja").read_text() == "{{ messages }}"


def test_counts_bring_their_digits_and_user_tokens(train, corpus, tmp_path):
    options = {"model": "char-bpe", "digits": 1, "user_tokens": ["..."]}
    bpe_spark.count(corpus, output=tmp_path / "counts", quiet=True, **options)
    assert train(counts=tmp_path / "counts").spec == train(corpus, **options).spec
    more = train(counts=tmp_path / "counts", user_tokens=["<td>"])
    assert [token["content"] for token in more.spec["added_tokens"]] == ["<td>", "..."]
    with pytest.raises(BpeSparkError, match="counted with another `digits`"):
        train(counts=tmp_path / "counts", digits=2)


@pytest.mark.parametrize(
    ("name", "bos", "library"),
    [("llama3", "<|begin_of_text|>", "tiktoken"), ("gemma", "<bos>", "SentencePiece")],
)
def test_the_run_files_work(corpus, tmp_path, name, bos, library):
    options = ["--config", str(CONF / f"{name}.toml"), "--vocab-size", "1000", "--quiet"]
    main(["train", str(corpus), "-o", str(tmp_path), *options])
    assert Tokenizer.load(tmp_path).to_tokenizers().encode("a").tokens == [bos, "a"]
    assert library in bpe_spark.check(tmp_path).compared


@pytest.mark.parametrize("name", ["llama3", "gemma", "run"])
def test_one_run_file_serves_counting_and_training(corpus, tmp_path, name):
    recipe = ["--config", str(CONF / f"{name}.toml"), "--quiet"]
    counts = str(tmp_path / "words.tsv")  # A folder, whatever its name suggests.
    main(["count", str(corpus), "-o", counts, *recipe])
    for output, source in [("a", ["--counts", counts]), ("b", [str(corpus)])]:
        main(["train", *source, "-o", str(tmp_path / output), "--vocab-size", "1000", *recipe])
    a, b = (Tokenizer.load(tmp_path / output) for output in "ab")
    assert a.spec == b.spec


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"digits": 0}, "from 1 up"),
        ({"pattern": ["gpt2", 3]}, "some UTF-8 text"),
        ({"user_tokens": "<td>"}, "a list of texts"),
        ({"user_tokens": [""]}, "some UTF-8 text"),
        ({"user_tokens": ["<s>"], "bos_token": "<s>"}, "is a special token"),
        ({"user_tokens": ["a"]}, "name of a byte"),
        ({"user_tokens": ["▁▁"], "model": "char-bpe"}, "Write it as a space"),
        ({"user_tokens": ["<td>"], "vocab_size": 256}, "the least is 257"),
        ({"model_max_length": 0}, "from 1 up"),
        ({"chat_template": "{{ messages }}"}, "must name a file"),
        ({"chat_template": b"\n{% for m in messages %}"}, "not valid Jinja, at line 2"),
        ({"chat_template": b'{"chat_template": "{{ messages }}"}'}, "Jinja alone"),
        ({"chat_template": "{{ messages }}".encode("utf-16")}, "not UTF-8"),
    ],
)
def test_what_cannot_work_is_refused(train, corpus, tmp_path, options, message):
    if isinstance(content := options.get("chat_template"), bytes):
        (tmp_path / "chat").write_bytes(content)
        options = {"chat_template": tmp_path / "chat"}
    with pytest.raises(BpeSparkError, match=message):
        train(corpus, **options)
