import json
import shutil

import pytest
from corpora import mixed_text
from transformers import PreTrainedTokenizerFast

import bpe_spark
from bpe_spark import BpeSparkError
from bpe_spark.cli import main

QWEN2 = json.dumps({"model_type": "qwen2"})


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    root = tmp_path_factory.mktemp("check")
    for model in ("byte-bpe", "char-bpe"):
        for size in (600, 700):
            options = {"special_tokens": ["<s>", "<mask>"], "user_tokens": ["<td>", "    "]}
            options |= {"model": model, "vocab_size": size, "template": "bos", "quiet": True}
            bpe_spark.train(iter(mixed_text(400)), output=root / f"{model}-{size}", **options)
    return root


@pytest.fixture
def folder(trained, tmp_path):
    return shutil.copytree(trained / "byte-bpe-700", tmp_path / "folder")


def test_a_sound_folder_passes_in_each_library(trained, corpus, capsys):
    main(["check", str(trained / "byte-bpe-700"), str(corpus)])
    lines = capsys.readouterr().out.splitlines()
    assert [line.partition(" on 2,")[0] for line in lines] == [
        "AutoTokenizer: the same ids",
        "tokenizers: the same ids",
        "tiktoken: the same ids",
        "SentencePiece: not tried, because there is no tokenizer.model",
    ]
    assert "SentencePiece" in bpe_spark.check(trained / "char-bpe-700", corpus).compared


def test_a_models_own_class_is_caught_and_the_way_out_works(folder, tmp_path, capsys):
    (folder / "config.json").write_text(QWEN2)
    (texts := tmp_path / "texts").write_text("日本語の人\nx = 2023\n", "utf-8")
    with pytest.raises(SystemExit, match="1"):
        main(["check", str(folder), str(texts)])
    (line,) = capsys.readouterr().err.splitlines()
    assert f"AutoTokenizer, given {folder}, gives other ids for 'x = 2023\\n'" in line
    assert "Qwen2Tokenizer" in line and "PreTrainedTokenizerFast.from_pretrained" in line
    ids = PreTrainedTokenizerFast.from_pretrained(folder).encode("x = 2023\n")
    assert ids[1:] == bpe_spark.Tokenizer.load(folder).encode("x = 2023\n")


def test_train_checks_beside_a_models_config(train, corpus, tmp_path, capsys):
    for kind in ("qwen2", "llama"):
        (tmp_path / kind).mkdir()
        (tmp_path / kind / "config.json").write_text(json.dumps({"model_type": kind}))
    train(corpus, output=tmp_path / "llama", quiet=False)
    assert "the ids are the same in AutoTokenizer" in capsys.readouterr().err
    for _ in range(2):  # A finished run does not pass by being run again.
        with pytest.raises(BpeSparkError, match=r"is saved, but .*Qwen2Tokenizer"):
            train(corpus, output=tmp_path / "qwen2")
    assert len(bpe_spark.Tokenizer.load(tmp_path / "qwen2")) == 1000


@pytest.mark.parametrize(
    ("model", "file"), [("byte-bpe", "tokenizer.tiktoken"), ("char-bpe", "tokenizer.model")]
)
def test_another_tokenizers_file_is_caught(trained, tmp_path, model, file):
    folder = shutil.copytree(trained / f"{model}-700", tmp_path / "folder")
    shutil.copy(trained / f"{model}-600" / file, folder)
    with pytest.raises(BpeSparkError, match=f"given the {file} in .* gives other ids .*Delete"):
        bpe_spark.check(folder)
    (folder / file).write_bytes(b"not a model")
    with pytest.raises(BpeSparkError, match=f"cannot load the {file}"):
        bpe_spark.check(folder)


def test_a_library_that_is_not_installed_is_named(folder, monkeypatch):
    monkeypatch.setattr("bpe_spark.commands.check.command.find_spec", "transformers".__ne__)
    assert bpe_spark.check(folder).skipped["AutoTokenizer"] == "transformers is not installed"


def test_a_text_file_that_cannot_be_read_is_refused(folder, tmp_path):
    with pytest.raises(BpeSparkError, match="no file named"):
        bpe_spark.check(folder, tmp_path / "texts")
    (tmp_path / "texts").write_bytes(b"ab\xff")
    with pytest.raises(BpeSparkError, match=r"not UTF-8 text \(offset 2\)"):
        bpe_spark.check(folder, tmp_path / "texts")
