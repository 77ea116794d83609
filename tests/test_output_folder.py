"""No command loses a file, and a run is known by what its options mean."""

import json
import os
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from corpora import mixed_text

import bpe_spark
from bpe_spark import BpeSparkError, Tokenizer
from bpe_spark.cli import main
from bpe_spark.commands.train.folder import TrainedFolder
from bpe_spark.storage.files import Storage
from bpe_spark.tokenizer.result import RUN


@pytest.fixture
def text(tmp_path):
    (path := tmp_path / "corpus/text.txt").parent.mkdir()
    path.write_text("".join(mixed_text(200)))
    return path


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def train(text, out):
    def run(inputs=text, **options):
        return bpe_spark.train(inputs, **{"output": out, "vocab_size": 400} | options)

    return run


@pytest.fixture
def interrupted(train, monkeypatch):
    """Train up to where the tokenizer's files would be written."""

    def stop(*_):
        raise KeyboardInterrupt

    def run(*inputs, **options):
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(TrainedFolder, "write", stop)
            train(*inputs, **options)

    return run


@pytest.fixture(scope="module")
def tokenizer():
    return bpe_spark.train(iter(mixed_text(200)), vocab_size=300, quiet=True)


def snapshot(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(p.relative_to(folder)): (p.read_bytes(), p.stat().st_mtime_ns) for p in files}


def visible(folder):
    return sorted(path.name for path in folder.iterdir() if not path.name.startswith("."))


def test_a_rerun_writes_only_the_missing_file(train, out, capsys):
    train()
    config = json.loads((out / "tokenizer_config.json").read_text())
    (out / "tokenizer_config.json").write_text(json.dumps(config | {"chat_template": "{{ x }}"}))
    before = snapshot(out)
    for name in ("tokenizer.tiktoken", "tokenizer.json"):
        capsys.readouterr()
        (out / name).unlink()
        train()
        assert ("counting words" in capsys.readouterr().err) == (name == "tokenizer.json")
        assert snapshot(out)[name][0] == before[name][0]
        for other in ("tokenizer_config.json", "merges.txt"):
            assert snapshot(out)[other] == before[other]


def test_an_edited_tokenizer_needs_overwrite(train, out, capsys):
    train()
    (out / "tokenizer.json").write_text("{}")
    with pytest.raises(BpeSparkError, match=r"tokenizer\.json has changed.*overwrite=True"):
        train()
    train(overwrite=True, quiet=True)
    assert "warning: replacing tokenizer.json in" in capsys.readouterr().err


def test_overwrite_replaces_anothers_tokenizer_and_names_it(train, out, capsys):
    out.mkdir()
    (out / "vocab.txt").write_text("some words\n")
    (out / "notes.md").write_text("mine")
    with pytest.raises(BpeSparkError, match=r"another vocab\.txt"):
        train()
    assert visible(out) == ["notes.md", "vocab.txt"]
    train(overwrite=True, quiet=True)
    assert "replacing vocab.txt" in capsys.readouterr().err
    assert "vocab.txt" not in visible(out) and (out / "notes.md").read_text() == "mine"


@pytest.mark.parametrize("way", ["out/vocab.txt", "corpus/../out/vocab.txt", "link/vocab.txt"])
def test_an_input_is_never_replaced(train, out, tmp_path, way):
    out.mkdir()
    (out / "vocab.txt").write_text("some words\n")
    (tmp_path / "link").symlink_to(out)
    with pytest.raises(BpeSparkError, match="is an input"):
        train(tmp_path / way, overwrite=True)
    assert visible(out) == ["vocab.txt"]


def test_a_base_is_an_input(train, out):
    train()
    before = snapshot(out)
    with pytest.raises(BpeSparkError, match="is an input"):
        train(base=out, vocab_size=450, overwrite=True)
    assert snapshot(out) == before


def test_shards_reached_through_a_link_are_not_replaced(tokenizer, text, out, tmp_path):
    pq.write_table(pa.table({"text": ["one", "two"]}), tmp_path / "in.parquet")
    options = {"tokenizer": tokenizer, "output": out, "keep_columns": ["text"]}
    bpe_spark.encode(tmp_path / "in.parquet", **options)
    (tmp_path / "latest").symlink_to(out)
    before = snapshot(out)
    with pytest.raises(BpeSparkError, match="an input"):
        bpe_spark.encode([tmp_path / "latest/part-00000.parquet"], overwrite=True, **options)
    assert snapshot(out) == before


def test_a_shard_of_another_job_is_kept_after_a_failed_run(tokenizer, text, out, tmp_path):
    (bad := tmp_path / "bad.txt").write_bytes(b"fine\n" * 300_000 + b"\xff\n")
    with pytest.raises(BpeSparkError, match="not UTF-8"):
        bpe_spark.encode(bad, tokenizer=tokenizer, output=out, split_special_tokens=True)
    (out / "part-00007.parquet").write_text("theirs")
    with pytest.raises(BpeSparkError, match=r"part-00007\.parquet, which bpe-spark did not write"):
        bpe_spark.encode(text, tokenizer=tokenizer, output=out, overwrite=True)
    assert (out / "part-00007.parquet").read_text() == "theirs"


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("encode", "_manifest.json"),
        ("train", "run.json"),
        ("count", "_counts.json"),
        ("count", "words-00000.parquet"),
        ("evaluate", "evaluation.json"),
        ("evaluate", "report.html"),
    ],
)
def test_anothers_record_is_refused_even_with_overwrite(tokenizer, text, out, command, name):
    out.mkdir()
    (out / name).write_text('{"theirs": true}')
    more = {"encode": {"tokenizer": tokenizer}, "evaluate": {"tokenizers": tokenizer}}
    with pytest.raises(BpeSparkError, match="did not write"):
        getattr(bpe_spark, command)(text, output=out, overwrite=True, **more.get(command, {}))
    assert list(snapshot(out)) == [name] and visible(out) == [name]


def test_an_empty_output_name_is_refused(tokenizer, text, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit):
        main(["train", str(text), "-o", ""])
    assert "--output must be the name of a folder" in capsys.readouterr().err
    with pytest.raises(BpeSparkError, match="a path is empty"):
        tokenizer.save("")
    assert visible(tmp_path) == ["corpus"]


def test_a_record_cannot_point_out_of_its_folder(train, text, out):
    RUN.write(Storage(), str(out), {"key": "", "files": {"../corpus/other.txt": 4}})
    (other := text.with_name("other.txt")).write_text("mine")
    train(overwrite=True)
    assert other.read_text() == "mine"


def test_a_file_that_appears_during_the_run_is_kept(train, out, monkeypatch):
    write = TrainedFolder.write

    def late(*arguments):
        (out / "vocab.json").write_text("theirs")
        write(*arguments)

    monkeypatch.setattr(TrainedFolder, "write", late)
    with pytest.raises(BpeSparkError, match=r"another vocab\.json"):
        train()
    assert (out / "vocab.json").read_text() == "theirs"


def test_a_finished_folder_holds_no_text_of_the_corpus(train, text, out):
    text.write_bytes(text.read_bytes() + b" xqzsecretxqz\nxqzsecretxqz \xff\n")
    train(on_error="skip")
    assert not any(b"xqzsecretxqz" in content for content, _ in snapshot(out).values())
    assert not any(path.is_dir() for path in out.iterdir())


def test_kept_checkpoints_serve_a_larger_size(train, out, capsys):
    train(keep_checkpoints=True)
    capsys.readouterr()
    larger = train(vocab_size=500, overwrite=True)
    assert "counting words" not in capsys.readouterr().err and not (out / "checkpoints").exists()
    assert larger.merges == train(vocab_size=500, output=None).merges


def test_a_rerun_says_that_it_removes_kept_checkpoints(train, out, capsys):
    train(keep_checkpoints=True)
    train(quiet=True)
    assert "removing the checkpoints" in capsys.readouterr().err
    assert not (out / "checkpoints").exists()


def test_another_format_for_the_same_file_is_another_run(train, tmp_path):
    (records := tmp_path / "a.jsonl").write_text('{"text": "figs and figs"}\n' * 3)
    train(records)
    with pytest.raises(BpeSparkError, match="already holds another"):
        train(records, input_format="text")


def test_other_sizes_replace_all_of_the_earlier_ones(train, out):
    train(vocab_size=[300, 400])
    train(vocab_size=[400, 500], overwrite=True)
    assert visible(out) == ["400", "500", "run.json"]


@pytest.mark.parametrize(
    "spelling",
    [
        {"pattern": "gpt2"},
        {"template": "none"},
        {"seed": 5, "sample": 1, "temperature": 1},
        {"special_tokens": [], "eos_token": "</s>"},
        {"encoding": "UTF8", "weights": [1.0]},
        {"input_format": "text"},
    ],
)
def test_another_spelling_resumes(train, interrupted, capsys, spelling):
    interrupted(special_tokens=["</s>"])
    capsys.readouterr()
    train(**{"special_tokens": ["</s>"]} | spelling)
    assert "resuming after round" in capsys.readouterr().err
    train(special_tokens=["</s>"])
    assert "nothing to do" in capsys.readouterr().err


@pytest.mark.parametrize("way", ["corpus/../corpus/text.txt", "link/text.txt", "corpus"])
def test_another_way_to_the_corpus_resumes(train, interrupted, tmp_path, capsys, way):
    (tmp_path / "link").symlink_to(tmp_path / "corpus")
    interrupted()
    train(tmp_path / way)
    assert "resuming after round" in capsys.readouterr().err


@pytest.mark.parametrize("keep", [False, True])
def test_overwrite_reads_the_text_again_and_resumes(train, interrupted, text, capsys, keep):
    first, status = train(keep_checkpoints=keep), text.stat()
    text.write_bytes(text.read_bytes().replace(b"e", b"x"))
    os.utime(text, ns=(status.st_atime_ns, status.st_mtime_ns))
    interrupted(overwrite=True)
    capsys.readouterr()
    second = train(overwrite=True)
    assert "resuming after round" in capsys.readouterr().err
    assert first.merges != second.merges == train(output=None).merges


def test_save_replaces_only_what_we_wrote(tokenizer, train, out):
    train()
    tokenizer.save(out)
    assert Tokenizer.load(out).merges == tokenizer.merges
    with pytest.raises(BpeSparkError, match="has changed"):
        train()
    (out / "merges.txt").write_text("mine")
    with pytest.raises(BpeSparkError, match=r"merges\.txt has changed.*overwrite=True"):
        tokenizer.save(out)
    tokenizer.save(out, overwrite=True)
    assert (out / "merges.txt").read_text() != "mine"


def test_a_copy_without_the_ledger_is_still_ours(train, out, tmp_path, capsys):
    train()
    copy = shutil.copytree(out, tmp_path / "copy", ignore=shutil.ignore_patterns(".*"))
    train(output=copy, pattern="llama3", overwrite=True)
    assert "warning: replacing" not in capsys.readouterr().err
    assert "merges.txt" not in visible(copy)
