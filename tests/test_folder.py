"""A tokenizer is a folder: loading, saving and extending keep all of it, and check it."""

import json
import re
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from generations import in_both_transformers
from transformers import AutoTokenizer

import bpe_spark
from bpe_spark import BpeSparkError, Tokenizer
from bpe_spark.text.splitter import SplitSettings
from bpe_spark.tokenizer.byte_level import untrained
from bpe_spark.tokenizer.tokenizer_json import added_token

GPT2, ROBERTA = "openai-community/gpt2", "FacebookAI/roberta-base"
BERT, SMOLLM = "google-bert/bert-base-uncased", "HuggingFaceTB/SmolLM2-135M-Instruct"
RUSSIAN = ["привет мир как дела\n"] * 3
ENGLISH = ["Hello world, it's 7.", " a <mask> b</s>", "<plan>x<|im_end|>\n<tool>"]


def copy_of(name, folder):
    """A repository's folder, without the model's weights."""
    source = Path(Tokenizer.load(name).provenance.folder.location).parent
    return Path(shutil.copytree(source, folder, ignore=shutil.ignore_patterns("*.safetensors")))


def contents(folder):
    files = (path for path in folder.rglob("[!.]*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def bytes_only(folder, *specials, files=(), **config):
    """A tokenizer with no merges, and this config."""
    pattern = r"\p{L}+|\P{L}+"
    files = {
        "tokenizer.json": untrained(SplitSettings((pattern,), specials)),
        "tokenizer_config.json": {"tokenizer_class": "PreTrainedTokenizerFast"} | config,
        **dict(files),
    }
    folder.mkdir()
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    return folder


def test_transformers_4_and_5_treat_a_base_and_its_extension_alike(train, tmp_path):
    saved = AutoTokenizer.from_pretrained(SMOLLM)
    saved.chat_template = {"default": saved.chat_template, "tool_use": "{{ messages }}"}
    saved.save_pretrained(tmp_path / "saved")
    assert (tmp_path / "saved/chat_template.jinja").exists()
    plan = {"258": {"content": "<plan>", "special": True}, "259": {"content": "<tool>"}}
    legacy = {
        "added_tokens.json": {"<tool>": 259, "<plan>": 258},
        "special_tokens_map.json": {"eos_token": "</s>", "additional_special_tokens": ["<plan>"]},
    }
    bases = [
        *(GPT2, ROBERTA, SMOLLM, tmp_path / "saved"),
        bytes_only(tmp_path / "listed", "<s>", "</s>", added_tokens_decoder=plan, pad_token="<p>"),
        bytes_only(tmp_path / "legacy", "<s>", "</s>", files=legacy),
    ]
    folders = []
    for index, base in enumerate(bases):
        folders += [base, tmp_path / str(index)]
        train(
            iter(RUSSIAN), base=base, output=folders[-1], vocab_size=len(Tokenizer.load(base)) + 25
        )
    # As `transformers` 5 saved it, 4 cannot read the base, though it can read the extension.
    config = tmp_path / "saved/tokenizer_config.json"
    config.write_text(config.read_text().replace("extra_special", "additional_special"))
    for described in in_both_transformers(folders, ENGLISH):
        assert described[1::2] == described[::2]
        assert described[1]["roles"]["bos"] == 50_256 and described[3]["roles"]["sep"] == 2
        assert (
            described[7]["chat"].endswith("a<|im_end|>\n") and len(described[7]["templates"]) == 2
        )
        assert described[9]["added"]["<plan>"] == described[11]["added"]["<plan>"] == 258
    assert contents(tmp_path / "2").keys() >= {"merges.txt", "special_tokens_map.json"}


def test_bos_and_a_prefix_space_give_the_same_ids_in_transformers_4_and_5(train, corpus, tmp_path):
    """As in DeepSeek V3, only the config asks for BOS, and only `transformers` 4 obeys."""
    bos = {"__type": "AddedToken", "content": "<s>", "normalized": False}
    config = {"tokenizer_class": "LlamaTokenizerFast", "add_bos_token": True, "unk_token": None}
    base = bytes_only(tmp_path / "base", "<s>", "</s>", bos_token=bos, **config)
    train(iter(RUSSIAN), base=base, output=tmp_path / "extended", vocab_size=265)
    spaced = train(corpus, output=tmp_path / "spaced", add_prefix_space=True)
    folders = [base, tmp_path / "extended", tmp_path / "spaced"]
    older, newer = in_both_transformers(folders, ENGLISH)
    assert older[1:] == newer[1:]
    ids = [each["encoded"]["input_ids"] for each in older]
    assert ids[1] == ids[0] and ids[1][0][0] == 0 and older[1]["settings"] == older[0]["settings"]
    assert ids[2] == spaced.encode_batch(ENGLISH)


def test_a_token_that_only_the_config_lists_is_encoded(tmp_path):
    listed = {"256": {"content": "<plan>", "special": True}}
    ours = Tokenizer.load(
        bytes_only(tmp_path / "base", added_tokens_decoder=listed, tokenizer_class=None)
    )
    assert ours.encode("a<plan>") == [64, 256] and len(ours) == 257
    assert Tokenizer(json.loads(ours.file())).encode("<plan>") == [256]
    options = {"tokenizer": tmp_path / "base", "output": tmp_path / "shards", "quiet": True}
    bpe_spark.encode(iter(["a"]), eos="<plan>", **options)
    assert pq.read_table(tmp_path / "shards")["input_ids"].to_pylist() == [[64, 256]]


@pytest.mark.parametrize("name", [BERT, SMOLLM])
def test_saving_in_place_changes_no_file(tmp_path, name):
    folder = copy_of(name, tmp_path / "folder")
    before = contents(folder)
    Tokenizer.load(folder).save(folder)
    assert contents(folder) == before and before.keys() & {"vocab.txt", "merges.txt"}


def test_a_copy_has_its_roles_without_the_models_config(tmp_path):
    Tokenizer.load(ROBERTA).save(tmp_path)
    assert not (tmp_path / "config.json").exists()
    copy = AutoTokenizer.from_pretrained(tmp_path)
    assert copy.special_tokens_map == AutoTokenizer.from_pretrained(ROBERTA).special_tokens_map


def test_saving_a_changed_tokenizer_leaves_no_file_that_contradicts_it(tmp_path):
    folder = copy_of(SMOLLM, tmp_path / "folder")
    (folder / "tokenizer.model").write_text("the old vocabulary")
    (folder / "chat_template.jinja").write_text("{{ messages }}")
    ours = Tokenizer.load(folder)
    ours.spec["model"]["merges"].pop()
    ours.config["eos_token"] = "<|endoftext|>"
    with pytest.raises(BpeSparkError, match="overwrite"):
        ours.save(folder)
    assert "tokenizer.model" in ours.save(folder, overwrite=True)
    files = contents(folder)
    assert "tokenizer.model" not in files and files["chat_template.jinja"] == b"{{ messages }}"
    assert files["merges.txt"].count(b"\n") == 1 + len(ours.merges)
    assert json.loads(files["special_tokens_map.json"])["eos_token"] == "<|endoftext|>"
    assert Tokenizer.load(folder).spec == ours.spec


def with_model(**changes):
    spec = untrained(SplitSettings((r"\S+",)))
    return spec | {"model": spec["model"] | changes}


BAD_FILES = {
    ">= 0 - at `$.model.vocab": lambda: with_model(vocab={"a": -5}),
    ">= 0 - at `$.added_tokens[0].id": lambda: (
        with_model() | {"added_tokens": [added_token(-1, "a")]}
    ),
    "<= 4294967295": lambda: with_model(vocab={"a": 2**32}),
    "Expected `int`, got `float`": lambda: with_model(vocab={"a": 1.5}),
    "$.model.merges[0]": lambda: with_model(merges=[["a", "b", "c"]]),
    "25,165,824 bytes": lambda: with_model(vocab={"a" * (24 << 20): 0}),
    "surrogate": lambda: with_model(vocab={"\ud800": 0}),
    "`unk_id`": lambda: with_model(type="Unigram", vocab=[["a", -1.0]], unk_id=1),
    "not that of a Unigram": lambda: with_model(type="Unigram"),
    "Split has no `pattern`": lambda: with_model() | {"pre_tokenizer": {"type": "Split"}},
    "`special`": lambda: (
        with_model()
        | {"added_tokens": [{k: v for k, v in added_token(0, "a").items() if k != "special"}]}
    ),
    "Expected `object`": list,
}


@pytest.mark.parametrize("cause", BAD_FILES)
def test_a_bad_file_is_refused_in_one_line(tmp_path, cause):
    spec = BAD_FILES[cause]()
    with pytest.raises(BpeSparkError, match=re.escape(cause)):
        Tokenizer(spec)
    (tmp_path / "tokenizer.json").write_text(json.dumps(spec))
    with pytest.raises(BpeSparkError, match=f"^{tmp_path}/tokenizer.json is not a .*[^\n]$"):
        Tokenizer.load(tmp_path)


@pytest.mark.parametrize(
    "config", ["{", "[]", '{"added_tokens_decoder": {"a": 1}}', '{"bos_token": 1}']
)
def test_a_broken_config_is_named(tmp_path, config):
    (bytes_only(tmp_path / "base") / "tokenizer_config.json").write_text(config)
    with pytest.raises(BpeSparkError, match=r"tokenizer_config\.json.* is broken"):
        Tokenizer.load(tmp_path / "base")


def test_a_file_may_have_a_byte_order_mark_and_no_added_tokens(train, corpus, tmp_path):
    spec = with_model()
    del spec["added_tokens"]
    (tmp_path / "base.json").write_text(json.dumps(spec), "utf-8-sig")
    assert Tokenizer(spec).encode("a") == [64]
    assert len(train(corpus, base=tmp_path / "base.json", vocab_size=300)) == 300
