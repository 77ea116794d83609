"""From raw text to shards that can be checked: validation, appending, sources and reading back."""

import json
import os
import pickle
import shutil
from pathlib import Path

import datasets
import numpy as np
import pyarrow.parquet as pq
import pytest
from corpora import mixed_text

import bpe_spark
from bpe_spark import BpeSparkError, Shards
from bpe_spark.cli import main
from bpe_spark.settings.encoding import FORMATS
from bpe_spark.storage.files import Storage

EOS = "<|endoftext|>"
LINES = mixed_text(900)
STORED = Path(__file__).parent / "stored" / "version-1"


@pytest.fixture(scope="module")
def tokenizer():
    return bpe_spark.train(iter(LINES), vocab_size=500, special_tokens=[EOS, "<s>"], quiet=True)


@pytest.fixture
def files(tmp_path):
    """Three files of 300 lines each."""
    (tmp_path / "corpus").mkdir()
    paths = [tmp_path / f"corpus/{name}.txt" for name in "abc"]
    for number, path in enumerate(paths):
        path.write_bytes("".join(LINES[300 * number :][:300]).encode())
    return paths


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def encode(tokenizer, out):
    def run(inputs, **options):
        defaults = {"tokenizer": tokenizer, "output": out, "shard_mb": 0.01}
        return bpe_spark.encode(inputs, **defaults | options)

    return run


def texts(folder):
    shards = Shards(folder)
    return [shards.text(at) for at in range(len(shards))]


def shard_bytes(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("part-*")}


@pytest.mark.parametrize("ends", [{"eos": EOS}, {"bos": "<s>"}, {"bos": EOS, "eos": EOS}])
@pytest.mark.parametrize("name", FORMATS)
def test_every_format_reads_back_wherever_it_is_copied(encode, tokenizer, out, name, ends):
    documents = [*LINES[:200], "", f"a {EOS} b"]
    encode(iter(documents), format=name, **ends)
    copy = out.rename(out.with_name("copy"))
    before, after = ([tokenizer.vocab[ends[end]]] if end in ends else [] for end in ("bos", "eos"))
    plain = tokenizer.encode_batch(documents, split_special_tokens=True)
    shards = pickle.loads(pickle.dumps(Shards(copy)))
    assert [ids.tolist() for ids in shards] == [[*before, *ids, *after] for ids in plain]
    assert shards[-1].tolist() == shards[201].tolist() and len(shards[5:9]) == 4
    assert texts(copy) == documents
    with pytest.raises(IndexError):
        shards[202]


def test_decode_prints_a_range(encode, files, out, capsys):
    encode(files, eos=EOS)
    main(["decode", str(out), "--documents", "298:303"])
    assert capsys.readouterr().out == "".join(LINES[298:303])
    main(["decode", str(out), "--documents", "-1:", "--jsonl"])
    assert json.loads(capsys.readouterr().out)["text"] == LINES[-1]
    with pytest.raises(SystemExit):
        main(["decode", str(out), "--documents", "900:"])
    assert "none of the 900 documents" in capsys.readouterr().err


def test_shards_of_0_1_open_given_their_tokenizer(tokenizer):
    shards = Shards(STORED / "shards", tokenizer=STORED / "tokenizer")
    assert len(shards) == 9 and shards.text(1) == "new newer newest\n"
    with pytest.raises(BpeSparkError, match="keeps no tokenizer"):
        Shards(STORED / "shards").text(0)
    with pytest.raises(BpeSparkError, match="encoded with one of 261"):
        Shards(STORED / "shards", tokenizer=tokenizer).text(0)


def test_another_tokenizer_of_the_same_size_is_a_warning(encode, tokenizer, files, out, capsys):
    encode(files[0], quiet=True)
    assert Shards(out, tokenizer=tokenizer).text(0) == LINES[0]
    Shards(STORED / "shards", tokenizer=STORED / "tokenizer").text(0)
    assert "warning" not in capsys.readouterr().err
    Shards(out, tokenizer=bpe_spark.train(iter(LINES), vocab_size=500)).text(0)
    assert "the text is wrong" in capsys.readouterr().err


def test_a_side_that_is_empty_or_absent_is_told_of(encode, files, out, capsys):
    encode(files[0])
    with pytest.raises(BpeSparkError, match="without --validation"):
        Shards(out / "train")
    encode(iter(["f"]), validation=0.5, overwrite=True)
    assert "no document fell on the train side" in capsys.readouterr().err
    assert len(Shards(out / "train")) == 0


def test_llmc_has_the_header_that_its_readers_check(encode, files, out):
    manifest = encode(files[0], format="llmc", bos=EOS, shard_mb=None)
    header = np.fromfile(out / "part-00000.bin", np.int32, 256)
    assert header.tolist() == [20240520, 1, manifest["tokens"], *[0] * 253]
    ids = np.fromfile(out / "part-00000.bin", np.uint16, offset=1024)
    assert ids.tolist() == np.concatenate(list(Shards(out))).tolist()


@pytest.mark.parametrize("shuffle", [None, 3])
def test_a_documents_side_follows_from_its_text(encode, files, out, tmp_path, shuffle):
    manifest = encode([*files, shutil.copy(files[0], tmp_path)], validation=0.2, shuffle=shuffle)
    train, held_out = texts(out / "train"), texts(out / "validation")
    assert sorted(train + held_out) == sorted(LINES + LINES[:300])
    assert not set(train) & set(held_out) and 0.1 < len(set(held_out)) / len(set(LINES)) < 0.3
    assert manifest["validation"]["documents"] == len(held_out) and texts(out) == train + held_out
    encode(iter(reversed(LINES)), output=tmp_path / "other", validation=0.2, format="datatrove")
    assert set(texts(tmp_path / "other/validation")) == set(held_out)

    before = shard_bytes(out)
    (out / "validation/part-00000.parquet").unlink()
    encode([*files, tmp_path / "a.txt"], validation=0.2, shuffle=shuffle)
    assert shard_bytes(out) == before


def test_kept_columns_follow_their_rows_to_either_side(encode, tokenizer, out, tmp_path):
    rows = "".join(json.dumps({"text": text, "id": at}) + "\n" for at, text in enumerate(LINES))
    (tmp_path / "in.jsonl").write_text(rows)
    encode(tmp_path / "in.jsonl", validation=0.3, keep_columns=["id"])
    for side in ("train", "validation"):
        table = pq.read_table(out / side).to_pydict()
        assert table["input_ids"] == tokenizer.encode_batch(LINES[int(at)] for at in table["id"])


@pytest.mark.parametrize("validation", [None, 0.2])
def test_datasets_opens_the_folder(encode, files, out, tmp_path, validation):
    encode(files[0], validation=validation, shard_mb=None)
    loaded = datasets.load_dataset(str(out), cache_dir=str(tmp_path / "cache"))
    assert list(loaded) == (["train", "validation"] if validation else ["train"])
    rows = [row["input_ids"] for side in loaded.values() for row in side]
    assert rows == [ids.tolist() for ids in Shards(out)]


def test_datasets_does_not_serve_earlier_shards_from_its_cache(encode, files, out, tmp_path):
    steps = [(files[0], {}), (files[1], {"append": True}), (files[2], {"overwrite": True})]
    for inputs, options in steps:
        encode(inputs, **options)
        loaded = datasets.load_dataset(str(out), cache_dir=str(tmp_path / "cache"))
        assert [row["input_ids"] for row in loaded["train"]] == [x.tolist() for x in Shards(out)]


def test_sources_stay_apart(encode, tokenizer, files, out):
    manifest = encode(files, format="megatron", shard_mb=None)
    assert [source["name"] for source in manifest["sources"]] == list(map(str, files))
    for number, source in enumerate(manifest["sources"]):
        tokens = sum(map(len, tokenizer.encode_batch(LINES[300 * number :][:300])))
        assert (source["documents"], source["tokens"]) == (300, tokens)
        assert source["shards"] == [f"part-0000{number}"]
        assert manifest["data_path"][2 * number :][:2] == [str(tokens), f"{out}/part-0000{number}"]
    mixed = encode(files, shuffle=1, overwrite=True)["sources"]
    assert mixed == [source | {"shards": []} for source in manifest["sources"]]


@pytest.mark.parametrize("options", [{}, {"format": "megatron", "validation": 0.2, "shuffle": 1}])
def test_append_encodes_only_the_new_files(encode, files, out, capsys, options):
    encode(files[0], **options)
    before = shard_bytes(out)
    encode(files[1], append=True, **options)
    manifest = encode(files[0].parent, append=True, **options)
    assert "appended 300 documents" in capsys.readouterr().err.splitlines()[-1]
    assert before.items() < shard_bytes(out).items()
    assert sorted(texts(out)) == sorted(LINES) and (options or texts(out) == LINES)
    assert manifest["documents"] == manifest["read"]["documents"] == 900
    for append in (True, False):
        assert encode(files, append=append, **options) == manifest
        assert "nothing to do" in capsys.readouterr().err


def test_append_refuses_whatever_would_make_a_mixed_data_set(encode, files, out):
    with pytest.raises(BpeSparkError, match="no finished shards"):
        encode(files[0], append=True)
    encode(iter(LINES))
    with pytest.raises(BpeSparkError, match="from a DataFrame or an iterable"):
        encode(files[0], append=True)
    encode(files[0], overwrite=True)
    before, other = shard_bytes(out), bpe_spark.train(files[1], vocab_size=300)
    for options, cause in [({"tokenizer": other}, "another tokenizer"), ({"eos": EOS}, "options")]:
        with pytest.raises(BpeSparkError, match=cause):
            encode(files, append=True, **options)
    files[0].write_text("changed")
    with pytest.raises(BpeSparkError, match=r"a\.txt has changed"):
        encode(files, append=True)
    assert shard_bytes(out) == before


def test_append_knows_a_corpus_that_was_moved_or_copied(encode, files, out, tmp_path, capsys):
    encode(files[:2])
    copy = shutil.copytree(files[0].parent, tmp_path / "copy", copy_function=shutil.copyfile)
    with pytest.raises(BpeSparkError, match=r"copy/a\.txt looks like a copy of .*corpus/a\.txt"):
        encode(copy, append=True)
    moved = files[0].parent.rename(tmp_path / "moved")
    for _ in range(2):
        encode(moved, append=True)
        assert texts(out) == LINES and "left out 2 files" in capsys.readouterr().err


def test_append_adds_other_text_of_the_same_name_size_and_time(encode, out, tmp_path):
    for day, text in (("monday", "figs\n"), ("tuesday", "nuts\n")):
        (tmp_path / day).mkdir()
        (tmp_path / day / "news.txt").write_text(text)
        os.utime(tmp_path / day / "news.txt", (0, 0))
        encode(tmp_path / day, append=day == "tuesday")
    assert texts(out) == ["figs\n", "nuts\n"]


def test_what_lies_beside_the_shards_is_written_again(encode, files, out):
    encode(files[0])
    for inputs, append in ((files[1], True), (files[:2], False), (files[1], True)):
        for name in (".huggingface.yaml", ".bpe-spark-files.json", "_tokenizer/tokenizer.json"):
            (out / name).unlink()
        encode(inputs, append=append)
        assert texts(out) == LINES[:600] and (out / ".huggingface.yaml").exists()


def test_an_append_that_stops_anywhere_leaves_a_whole_data_set(encode, files, out, monkeypatch):
    encode(files[0], format="datatrove")
    states, write = [], Storage.write

    def copying(storage, location, content):
        if "/_work/" not in location:
            states.append(shutil.copytree(out, out.with_name(f"state-{len(states)}")))
        write(storage, location, content)

    with monkeypatch.context() as patch:
        patch.setattr(Storage, "write", copying)
        encode(files[1], format="datatrove", append=True)
    assert len(states) >= 3
    for state in states:
        assert texts(state) in (LINES[:300], LINES[:600])
        encode(files[1], output=state, format="datatrove", append=True)
        assert shard_bytes(state) == shard_bytes(out)


def test_a_special_tokens_text_stays_text_and_is_counted(encode, tokenizer, out, capsys):
    documents = [*LINES[:200], f"a web page about {EOS} and more"]
    assert encode(iter(documents), eos=EOS)["special_texts"] == 1
    assert "as ordinary text 1 time" in capsys.readouterr().err
    assert Shards(out)[200].tolist().count(tokenizer.vocab[EOS]) == 1


def test_many_special_texts_need_a_decision(encode, tokenizer, out):
    chats = [f"<s>{line}{EOS}" for line in LINES[:50]]
    with pytest.raises(
        BpeSparkError, match=r"split_special_tokens=False.*split_special_tokens=True"
    ):
        encode(iter(chats))
    assert not out.exists()
    for split in (True, False):
        encode(iter(chats), split_special_tokens=split, overwrite=True)
        wanted = tokenizer.encode_batch(chats, split_special_tokens=split)
        assert [ids.tolist() for ids in Shards(out)] == wanted


def test_unknown_tokens_are_counted_and_a_warning(encode, capsys):
    latin = bpe_spark.train(iter(["one two three"] * 3), model="wordpiece", vocab_size=30)
    manifest = encode(iter(["one 日本 two"]), tokenizer=latin, quiet=True)
    assert manifest["unknown_tokens"] == 2
    assert "warning: 2 tokens, 50.00% of all" in capsys.readouterr().err


def test_a_tokenizer_that_drops_text_is_a_warning(encode, tokenizer, capsys):
    encode(iter(["a\x04b"]), quiet=True)
    assert not capsys.readouterr().err
    spec = json.loads(tokenizer.file())
    spec["model"]["vocab"]["unused"] = spec["model"]["vocab"].pop("Ą")
    encode(iter(["a\x04b"]), tokenizer=bpe_spark.Tokenizer(spec), overwrite=True, quiet=True)
    assert "leaves out the bytes 04 wherever" in capsys.readouterr().err


def test_a_tokenizer_too_large_for_the_memory_is_refused_before_it_is_parsed(encode, tmp_path):
    (tmp_path / "large.json").write_text('""' * 4_000_000)
    with pytest.raises(BpeSparkError, match="too large to load"):
        encode(iter(LINES), tokenizer=tmp_path / "large.json")


def test_the_summary_tells_of_boundaries(encode, files, capsys):
    encode(files[0], format="megatron")
    assert "no token ends a document" in capsys.readouterr().err
    encode(files[0], eos=EOS, overwrite=True)
    assert 'give `separator` or documents="file"' in capsys.readouterr().err


def test_the_hash_that_decides_the_side_never_changes(encode, out):
    """Or an append would put a text on both sides."""
    encode(iter([*"abcdefghij", "a document that is longer than sixteen bytes"]), validation=0.5)
    assert texts(out / "validation") == ["f", "h", "a document that is longer than sixteen bytes"]
