"""`gguf`, with the real llama.cpp: its source in $LLAMA_CPP, and llama-tokenize on the PATH."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from corpora import mixed_text

import bpe_spark
from bpe_spark import BpeSparkError
from bpe_spark.cli import main
from bpe_spark.commands.check.texts import BUILT_IN
from bpe_spark.commands.gguf.vocabulary import vocabulary_of

SOURCE = os.environ.get("LLAMA_CPP", "")
needs_llama = pytest.mark.skipif(
    not (SOURCE and shutil.which("llama-tokenize")), reason="llama.cpp is not set up"
)
CODE = Path(subprocess.__file__).read_text("utf-8").splitlines(keepends=True)
# Some builds of llama.cpp do not count "~" as a symbol, which the deepseek split needs.
TEXTS = [text.replace("~", "") for text in [*mixed_text(600), *CODE, *BUILT_IN * 3]]
SHAPE = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1}
SHAPE |= {"num_attention_heads": 2, "num_key_value_heads": 2, "max_position_embeddings": 64}


@pytest.fixture
def model(train, tmp_path):
    """Trains a tokenizer, and gives a folder that has a model's config too."""

    def make(architecture="LlamaForCausalLM", rows=1536, **options):
        train(iter(TEXTS), output=tmp_path / "model", **{"vocab_size": 1500} | options)
        config = SHAPE | {"architectures": [architecture], "vocab_size": rows}
        (tmp_path / "model" / "config.json").write_text(json.dumps(config))
        return tmp_path / "model"

    return make


def convert(folder, **options):
    usual = {"converter": SOURCE, "vocab_only": True, "quiet": True}
    return bpe_spark.gguf(folder, output=folder.parent / "model.gguf", **usual | options)


def assert_same_ids(file, folder):
    text = "".join([*mixed_text(200, seed=1), *CODE[::7], "<td>     a</td><s> b"])
    command = ["llama-tokenize", "-m", file, "--stdin", "--ids", "--no-escape"]
    done = subprocess.run(command, input=text.encode(), capture_output=True, check=True)
    tokenizer = bpe_spark.Tokenizer.load(folder).to_tokenizers()
    assert json.loads(done.stdout) == tokenizer.encode(text).ids


@needs_llama
def test_a_whole_model_is_converted(train, corpus, tmp_path):
    from transformers import Qwen2Config, Qwen2ForCausalLM

    folder, file = tmp_path / "model", tmp_path / "model.gguf"
    options = {"pattern": "llama3", "bos_token": "<s>", "template": "bos", "user_tokens": ["<td>"]}
    train(iter(TEXTS), output=folder, **options)
    Qwen2ForCausalLM(Qwen2Config(vocab_size=1024, **SHAPE)).save_pretrained(folder)
    main(["gguf", str(folder), str(corpus), "-o", str(file), "--converter", SOURCE, "--quiet"])
    assert_same_ids(file, folder)
    assert b"token_embd.weight" in file.read_bytes()


@needs_llama
@pytest.mark.parametrize(
    "options",
    [
        {"pattern": "deepseek"},
        {"model": "char-bpe", "digits": 1, "user_tokens": ["<td>", "    "]},
    ],
)
def test_llama_cpp_gives_our_ids(model, capsys, options):
    folder = model(**options)
    assert_same_ids(convert(folder), folder)
    assert ("a ▁ in place of a space" in capsys.readouterr().err) == ("user_tokens" in options)


def test_a_tag_that_no_text_gives_is_kept_from_llama_cpp(train):
    spec = train(iter(TEXTS), vocab_size=300, user_tokens=["<td>"]).spec
    spec["model"]["vocab"]["</s>"] = 300
    tokens = vocabulary_of(spec)["tokens"]
    assert tokens[0] == ("<td>", 0, "USER_DEFINED") and tokens[300] is None and all(tokens[:300])


@needs_llama
def test_other_ids_leave_no_file(model, tmp_path):
    # llama.cpp looks for the longest added token first, and not for the leftmost.
    folder = model(user_tokens=["ab", "bcd"])
    (tmp_path / "model.gguf").write_text("earlier")
    with pytest.raises(BpeSparkError, match=r"llama-tokenize gives other ids for .*abcd"):
        convert(folder, overwrite=True)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model", "model.gguf"]
    assert (tmp_path / "model.gguf").read_text() == "earlier"


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"pattern": "o200k"}, "no split that is the same"),
        ({"pattern": "tekken"}, "no split that is the same"),
        ({"digits": 1}, "no split that is the same"),
        ({"add_prefix_space": True}, "no split that is the same"),
        ({"normalize": "nfc"}, "assume_normalized=True"),
        ({"special_tokens": ["<mask>"]}, "takes the white space"),
        ({"model": "unigram"}, "exact only for BPE"),
        ({"model": "char-bpe", "digits": 3}, "does not split text"),
    ],
)
def test_what_llama_cpp_would_run_otherwise_is_refused(model, options, reason):
    with pytest.raises(BpeSparkError, match=f"would give other ids .* because .*{reason}"):
        convert(model(vocab_size=600, **options))


def test_what_is_missing_or_in_the_way_is_named(model, tmp_path):
    folder = model(vocab_size=300)
    with pytest.raises(BpeSparkError, match=r"convert_hf_to_gguf.py does not exist"):
        convert(folder, converter=tmp_path)
    (tmp_path / "convert_hf_to_gguf.py").write_text("import a_missing_requirement")
    with pytest.raises(BpeSparkError, match="no program named absent"):
        convert(folder, converter=tmp_path, llama_tokenize="absent")
    with pytest.raises(BpeSparkError, match=r"converter failed: .*a_missing_requirement"):
        convert(folder, converter=tmp_path, llama_tokenize=sys.executable)
    (tmp_path / "model.gguf").touch()
    with pytest.raises(BpeSparkError, match="overwrite=True"):
        convert(folder)
    with pytest.raises(BpeSparkError, match=r"is not a \.gguf file"):
        bpe_spark.gguf(folder, output=folder / "config.json", converter=SOURCE, overwrite=True)
