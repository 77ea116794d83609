"""`encode` on real Spark, read back by each format's own reader."""

import json
import os
import tracemalloc
from itertools import chain
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from corpora import mixed_text
from test_encoder import BERT, expected, hub, small, wide

import bpe_spark
from bpe_spark import BpeSparkError, Tokenizer
from bpe_spark.cli import main
from bpe_spark.commands.encode import parquet, shuffle, writers
from bpe_spark.commands.encode.writers import ShardFormat, encoded_batch
from bpe_spark.engine.cluster import Cluster
from bpe_spark.storage.files import Storage
from bpe_spark.storage.workspace import claim
from bpe_spark.tokenizer.encoder import Encoder

EOS, EOS_ID = "<|endoftext|>", 3256
LINES = mixed_text(2500)


@pytest.fixture(scope="module")
def ids():
    return expected(small(), LINES)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def encode(spark, out):
    def run(inputs, spec=None, **options):
        defaults = {"output": out, "quiet": True, "tokenizer": Tokenizer(spec or small())}
        return bpe_spark.encode(inputs, spark=spark, **defaults | options)

    return run


def rows(folder, column="input_ids"):
    return pq.read_table(folder).column(column).to_pylist()


def stamps(folder):
    return {path.name: path.stat().st_mtime_ns for path in folder.glob("part-*")}


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.glob("part-*")}


def jsonl(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def test_parquet_in_input_order(spark, corpus, out, ids, tmp_path, capsys):
    (tmp_path / "tokenizer.json").write_text(json.dumps(small()))
    options = ["--tokenizer", str(tmp_path), "-o", str(out), "--eos", EOS, "--shard-mb", "0.02"]
    main(["encode", str(corpus), *options])
    assert "run by bpe-spark's kernels" in capsys.readouterr().err
    wanted = [[*each, EOS_ID] for each in ids]
    manifest = json.loads((out / "_manifest.json").read_text())
    assert rows(out) == wanted and len(manifest["shards"]) > 5
    assert (manifest["documents"], manifest["tokens"]) == (len(ids), sum(map(len, wanted)))
    for shard in manifest["shards"]:
        held = rows(out / f"{shard['name']}.parquet")
        assert (shard["documents"], shard["tokens"]) == (len(held), sum(map(len, held)))
    assert sorted(row.input_ids for row in spark.read.parquet(str(out)).collect()) == sorted(wanted)
    assert {path.name for path in (out / "_work").iterdir()} <= {"plan.json", "bpe-spark.lock"}


@pytest.mark.parametrize("vocab_size", [300, 65_536, 65_537, 3_000_000])
def test_our_parquet_is_read_by_others(spark, tmp_path, monkeypatch, vocab_size):
    monkeypatch.setattr(parquet, "_GROUP_BYTES", 3000 + 4 * min(vocab_size, 300))
    rng, wanted, batches = np.random.default_rng(0), [], []
    for longest in [1, 2, 9, 1, 700, 3, 20_000, 1] * (3 if vocab_size == 300 else 1):
        lengths = rng.integers(longest == 9, longest, rng.integers(1, 12))
        values = rng.integers(0, vocab_size, lengths.sum())
        values[:1] = vocab_size - 1
        offsets = np.cumsum([0, *lengths], dtype=np.uint32)
        values = values.astype(np.min_scalar_type(max(vocab_size - 1, 256)))
        batches.append(encoded_batch(values, offsets, pa.record_batch({"text": lengths})))
        wanted += batches[-1].column(0).to_pylist()
    path = str(tmp_path / "ids.parquet")
    with pa.OSFile(path, "w") as file:
        parquet.write_parquet(file, batches, vocab_size)
    assert rows(path) == wanted and pq.ParquetFile(path).num_row_groups > 1
    assert [row for (row,) in duckdb.read_parquet(path).fetchall()] == wanted
    assert [row.input_ids for row in spark.read.parquet(path).collect()] == wanted


def read_megatron(folder, manifest):
    module = pytest.importorskip("megatron.core.datasets.indexed_dataset")
    sets = [module.IndexedDataset(str(folder / shard["name"])) for shard in manifest["shards"]]
    assert all(list(each.document_indices) == list(range(len(each) + 1)) for each in sets)
    return [each[at].tolist() for each in sets for at in range(len(each))]


def read_datatrove(folder, manifest):
    reader = pytest.importorskip("datatrove.utils.dataset").DatatroveFileDataset
    from datatrove.pipeline.tokens.merger import load_doc_ends

    documents = []
    for path in sorted(folder.glob("*.ds")):
        name, tokens, _ = Path(f"{path}.metadata").read_text().split("\n")
        values = reader(str(path), int(tokens) - 1, int(name.split("|")[1]))[0]["input_ids"]
        with Path(f"{path}.index").open("rb") as index:
            ends = load_doc_ends(index)
        assert ends[-1] == int(tokens)
        documents += [each.tolist() for each in np.split(values.numpy(), ends[:-1])]
    return documents


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("read", [read_megatron, read_datatrove])
@pytest.mark.parametrize("spec, eos", [(small, EOS), (wide, None)])
def test_indexed_formats(encode, out, tmp_path, read, spec, eos):
    texts = ["", "a", None, "bc", *LINES[:400], " the" * 9, ""]
    path = jsonl(tmp_path / "in.jsonl", [{"text": text} for text in texts])
    manifest = encode(path, spec(), format=read.__name__[5:], eos=eos, shard_mb=0.03)
    wanted = [each + [EOS_ID] * bool(eos) for each in expected(spec(), [t or "" for t in texts])]
    assert read(out, manifest) == wanted and len(manifest["shards"]) > 1
    assert (manifest["documents"], manifest["tokens"]) == (len(texts), sum(map(len, wanted)))
    assert (max(chain(*wanted)) >= 65_536) == (spec is wide) == (manifest["dtype"] != "uint16")


def test_nanogpt(encode, corpus, out, ids):
    encode(corpus, format="nanogpt", eos=EOS)
    written = np.memmap(out / "part-00000.bin", np.uint16, "r").tolist()
    assert written == [id_ for each in ids for id_ in [*each, EOS_ID]]


def test_wordpiece_and_an_iterable(encode, out):
    manifest = encode(iter(["", "a", None, *LINES[:99]]), hub(BERT))
    assert rows(out) == expected(hub(BERT), ["", "a", "", *LINES[:99]])
    assert manifest["tokenizer"]["engine"] == "bpe-spark's kernels"
    assert manifest["read"]["empty"] >= 2


def test_kept_columns(encode, out, ids, tmp_path):
    tags = pa.array([["x"] * (at % 3) for at in range(len(LINES))])
    kinds = pa.array([str(at % 5) for at in range(len(LINES))]).dictionary_encode()
    table = pa.table({"text": LINES, "id": range(len(LINES)), "tags": tags, "kind": kinds})
    pq.write_table(table, tmp_path / "in.parquet", row_group_size=300)
    encode(tmp_path / "in.parquet", keep_columns=["id", "tags", "text", "kind"], shard_mb=0.1)
    assert pq.read_table(out).to_pydict() == {"input_ids": ids, **table.to_pydict()}


def test_a_column_of_two_types(encode, out, tmp_path):
    paths = [tmp_path / "a.parquet", tmp_path / "b.parquet"]
    for path, value in zip(paths, [1, "one"], strict=True):
        pq.write_table(pa.table({"text": ["a"], "id": [value]}), path)
    encode(paths, keep_columns=["id"])
    assert [rows(path, "id") for path in sorted(out.glob("part-*"))] == [[1], ["one"]]
    with pytest.raises(BpeSparkError, match="int64 in one input and string in another"):
        encode(paths, keep_columns=["id"], shuffle=1, overwrite=True)


def test_shuffle(encode, out, ids, tmp_path, monkeypatch):
    monkeypatch.setattr(shuffle, "_PILE_BYTES", 20_000)
    path = jsonl(tmp_path / "in.jsonl", [{"text": t, "id": at} for at, t in enumerate(LINES)])
    options = {"keep_columns": ["id"], "shard_mb": 0.1}
    manifest = encode(path, shuffle=0, partitions=1, **options)
    order = [int(at) for at in rows(out, "id")]
    assert sorted(order) == list(range(len(ids))) and rows(out) == [ids[at] for at in order]
    assert abs(np.corrcoef(order, range(len(order)))[0, 1]) < 0.1
    assert np.median(np.abs(np.diff(order))) > len(order) / 5
    assert len(manifest["shards"]) > 2

    before, times = contents(out), stamps(out)
    (out / "part-00001.parquet").unlink()
    assert encode(path, shuffle=0, partitions=3, **options) == manifest
    assert contents(out) == before
    assert [name for name, _ in stamps(out).items() - times.items()] == ["part-00001.parquet"]

    encode(path, shuffle=1, overwrite=True, **options)
    assert [int(at) for at in rows(out, "id")] != order


def test_a_rerun_does_only_the_missing_shards(encode, corpus, out):
    manifest = encode(corpus, format="megatron", shard_mb=0.03, partitions=1)
    before, times = contents(out), stamps(out)
    assert encode(corpus, format="megatron", shard_mb=0.03) == manifest and stamps(out) == times
    (out / "part-00001.idx").unlink()
    (out / "part-00003.bin").write_bytes(b"cut short")
    with pytest.raises(BpeSparkError, match=r"part-00003\.bin has changed since"):
        encode(corpus, format="megatron", shard_mb=0.03)
    (out / "part-00003.bin").unlink()
    assert encode(corpus, format="megatron", shard_mb=0.03, partitions=2) == manifest
    redone = {name[:10] for name, _ in stamps(out).items() - times.items()}
    assert contents(out) == before and redone == {"part-00001", "part-00003"}

    with pytest.raises(BpeSparkError, match="Pass overwrite=True"):
        encode(corpus, format="megatron", shard_mb=0.03, shuffle=0)
    assert contents(out) == before
    encode(corpus, overwrite=True)
    assert list(stamps(out)) == ["part-00000.parquet"]


def test_a_failed_run_resumes_on_other_cores(encode, corpus, out, ids, tmp_path):
    """A byte reads wrongly once, in a file whose size and time stay the same."""
    path, text = tmp_path / "in.txt", corpus.read_bytes()

    def rewrite(content):
        path.write_bytes(content)
        os.utime(path, (1e9, 1e9))

    rewrite(text[:-50_000] + b"\xff" + text[-49_999:])
    with pytest.raises(BpeSparkError, match="not UTF-8"):
        encode(path, shard_mb=0.03, partitions=1, split_special_tokens=True)
    assert not stamps(out) and not (out / "_manifest.json").exists()
    done = {each.stat().st_mtime_ns for each in out.glob("_work/tokens-*")}
    rewrite(text)
    encode(path, shard_mb=0.03, partitions=3)
    assert rows(out) == ids and len(done) > 2 and done < set(stamps(out).values())


def test_every_task_run_twice(encode, corpus, out, ids, monkeypatch):
    """As with speculation, or an executor that Spark gave up on while it went on working."""
    once = Cluster.map
    monkeypatch.setattr(
        Cluster, "map", lambda self, name, f, items, total: once(self, name, f, items * 2, total)
    )
    encode(corpus, shard_mb=0.02, partitions=1)
    assert rows(out) == ids and not list(out.glob("_work/tokens-*"))


def test_a_dataframe_gets_a_column(spark, ids):
    data = [(at, text, "old") for at, text in enumerate([None, *LINES[:300]])]
    frame = spark.createDataFrame(data, "id long, `a.b` string, input_ids string")
    result = bpe_spark.encode(frame, tokenizer=Tokenizer(small()), text_column="a.b", bos=EOS)
    assert result.dtypes == [("id", "bigint"), ("a.b", "string"), ("input_ids", "array<int>")]
    wanted = [(*row[:2], [EOS_ID, *each]) for row, each in zip(data, [[], *ids], strict=False)]
    assert [tuple(row) for row in result.collect()] == wanted
    with pytest.raises(BpeSparkError, match="holds int64, not text"):
        bpe_spark.encode(frame, tokenizer=Tokenizer(small()), text_column="id")


def test_a_dataframe_to_shards(spark, encode, out, ids):
    data = [(at, text.encode()) for at, text in enumerate(LINES[:300])]
    frame = spark.createDataFrame([(-1, b"\xff"), *data], "id long, text binary")
    manifest = encode(frame, keep_columns=["id"], on_error="skip")
    assert (rows(out), rows(out, "id")) == (ids[:300], list(range(300)))
    assert manifest["read"]["skipped"] == 1
    with pytest.raises(BpeSparkError, match="Pass overwrite=True"):
        encode(frame, keep_columns=["id"], on_error="skip")
    encode(frame, on_error="skip", shuffle=5, overwrite=True)
    assert rows(out) != ids[:300] and sorted(rows(out)) == sorted(ids[:300])


@pytest.mark.parametrize(
    "options, cause",
    [
        ({"eos": "</s>"}, "`eos` '</s>' is not in the tokenizer's vocabulary"),
        ({"format": "nanogpt", "eos": "a", "spec": wide}, "holds ids up to 65,535"),
        ({"format": "megatron", "keep_columns": ["id"]}, "holds only ids"),
        ({"keep_columns": ["id"]}, "plain text, which has no column 'id'"),
        ({"format": "npy"}, "`format` must be one of"),
        ({"shuffle": True}, "`shuffle` must be a seed"),
        ({"output": None}, "only a Spark DataFrame"),
    ],
)
def test_refused_before_any_work(encode, corpus, out, options, cause):
    with pytest.raises(BpeSparkError, match=cause):
        encode(corpus, **options | {"spec": options.get("spec", small)()})
    assert not out.exists()


def test_other_peoples_files_are_left_alone(encode, corpus, out):
    out.mkdir()
    (out / "part-00000.parquet").write_text("theirs")
    with pytest.raises(BpeSparkError, match=r"holds part-00000\.parquet"):
        encode(corpus, overwrite=True)
    assert contents(out) == {"part-00000.parquet": b"theirs"}


@pytest.mark.parametrize("name", ["parquet", "megatron", "datatrove"])
def test_memory_is_flat_in_documents(tmp_path, name):
    """20 million tiny documents, whose lengths alone would take 80 MB."""
    documents = pa.record_batch({"text": ["a"] * 200_000})
    batch = encoded_batch(*Encoder(small()).encode(documents.column(0)), documents)
    arrow, peaks = pa.total_allocated_bytes(), []

    def batches():
        for _ in range(100):
            peaks.append(pa.total_allocated_bytes() - arrow)
            yield batch

    with claim(Storage(), str(tmp_path / "_work")) as workspace:
        tracemalloc.start()
        (shard,) = ShardFormat(name, 3257, "").write(workspace, batches())
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        workspace.sweep()
    assert shard.documents == shard.tokens == 20_000_000 and peak + max(peaks) < 20 << 20


def test_a_part_that_is_too_large_makes_several_shards(tmp_path, monkeypatch):
    monkeypatch.setattr(writers, "MOST_TOKENS", 5)
    documents = pa.record_batch({"text": ["a", "b c"]})
    batch = encoded_batch(*Encoder(small()).encode(documents.column(0)), documents)
    with claim(Storage(), str(tmp_path / "_work")) as workspace:
        shards = ShardFormat("nanogpt", 3257, "").write(workspace, [batch] * 5)
    assert [(each.documents, each.files) for each in shards] == [(4, {"bin": 12})] * 2 + [
        (2, {"bin": 6})
    ]


def test_shards_whose_manifest_is_lost_are_not_replaced_unasked(encode, corpus, out):
    encode(corpus)
    before = contents(out)
    (out / "_manifest.json").unlink()
    with pytest.raises(BpeSparkError, match="overwrite=True"):
        encode(corpus, eos=EOS)
    assert contents(out) == before


def test_a_stop_while_publishing_encodes_nothing_again(encode, corpus, out, ids, monkeypatch):
    real = Storage.write

    def write(storage, location, content):
        if location.endswith("_manifest.json"):
            raise KeyboardInterrupt
        real(storage, location, content)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Storage, "write", write)
        encode(corpus, shard_mb=0.05)
    before = stamps(out)
    encode(corpus, shard_mb=0.05)
    assert before and stamps(out) == before and rows(out) == ids
    assert not list(out.glob("_work/tokens-*"))


def test_a_folder_with_no_tokenizer_is_not_looked_up_on_the_hub(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "gpt2").mkdir()
    with pytest.raises(BpeSparkError, match="folder gpt2 has no"):
        Tokenizer.load("gpt2")


def test_a_dataframe_in_place_warns_of_unknown_tokens(spark, capsys):
    frame = spark.createDataFrame(pa.table({"text": ["one 🙂"]}))
    bpe_spark.encode(frame, tokenizer=Tokenizer(hub(BERT)), quiet=True)
    assert "warning: 1 tokens, 50.00% of those in the first rows" in capsys.readouterr().err
