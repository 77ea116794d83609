import gzip
import json
import lzma
import shlex
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
import regex
from corpora import mixed_text

import bpe_spark
from bpe_spark.cli import main, options, program
from bpe_spark.commands.estimate import sample
from bpe_spark.errors import BpeSparkError
from bpe_spark.text.pattern import PRESETS


def growing_text(lines, seed, letters="abcdefghij"):
    """Zipf's law over an endless vocabulary, so that new words keep coming."""
    ranks = np.random.default_rng(seed).zipf(1.4, (lines, 12)) % 10**12
    spelling = str.maketrans("0123456789", letters)
    return [" ".join(map(str, row)).translate(spelling) + "\n" for row in ranks.tolist()]


def distinct(lines):
    return {word for line in lines for word in regex.findall(PRESETS["gpt2"], line)}


@pytest.fixture(scope="module")
def two_languages():
    lines = growing_text(90_000, 0) + growing_text(60_000, 1, "абвгдежзик")
    words = {word for line in lines for word in line.replace(" ", "\0 ")[:-1].split("\0")}
    return lines, len(words) + 1


@pytest.fixture
def small_sample(monkeypatch):
    monkeypatch.setattr(sample, "SAMPLE_BYTES", 1 << 20)
    monkeypatch.setattr(sample, "_LOCAL_WINDOWS", 256)
    monkeypatch.setattr(sample, "_VISITS", 8)


def save(form, lines, folder):
    table, text = pa.table({"id": range(len(lines)), "text": lines}), "".join(lines).encode()
    if form == "small files":
        for at in range(0, len(lines), 100):
            (folder / f"{at:06}.txt").write_bytes("".join(lines[at : at + 100]).encode())
    elif form == "gzip files":
        for at in range(0, len(lines), 7500):
            content = gzip.compress("".join(lines[at : at + 7500]).encode(), 1)
            (folder / f"{at:06}.txt.gz").write_bytes(content)
    elif form == "jsonl":
        rows = (json.dumps({"text": line, "other": "x" * 40}) + "\n" for line in lines)
        (folder / "a.jsonl").write_text("".join(rows))
    elif form == "parquet":
        pq.write_table(table, folder / "a.parquet", row_group_size=5000, compression="zstd")
    elif form.startswith("arrow"):
        create = pa.ipc.new_file if form == "arrow" else pa.ipc.new_stream
        with create(folder / "a.arrow", table.schema) as file:
            file.write_table(table, 5000)
    elif form == "csv":
        pa.csv.write_csv(table, folder / "a.csv")
    else:
        (folder / "a.txt").write_bytes(text)


def test_a_small_corpus_is_counted_exactly(corpus, tmp_path):
    words = distinct(mixed_text(2500))
    packed = tmp_path / "corpus.txt.xz"
    packed.write_bytes(lzma.compress(corpus.read_bytes()))
    for path in (corpus, packed):
        estimate = bpe_spark.estimate(path, quiet=True)
        assert estimate.exact and estimate.text_bytes == corpus.stat().st_size
        assert estimate.distinct_words == len(words)
        assert estimate.word_bytes == len("".join(words).encode())
        assert (estimate.rounds, estimate.rewritten_bytes) == (1, 0)


@pytest.mark.parametrize(
    "form",
    ["text", "jsonl", "parquet", "arrow", "arrow stream", "csv", "small files", "gzip files"],
)
def test_a_sample_tells_of_the_whole(form, two_languages, small_sample, tmp_path):
    lines, words = two_languages
    save(form, lines, tmp_path)
    estimate = bpe_spark.estimate(tmp_path, quiet=True)
    assert estimate.sampled_bytes < estimate.text_bytes / 3
    assert estimate.text_bytes == pytest.approx(len("".join(lines).encode()), rel=0.12)
    assert estimate.distinct_words == pytest.approx(words, rel=0.15)


def test_a_stream_is_sized_from_its_head_and_says_so(small_sample, tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(sample._SKIM, "gzip", 3)
    text = "".join(growing_text(20_000, 0)).encode() * 12
    (tmp_path / "a.txt.gz").write_bytes(gzip.compress(text, 1))
    estimate = bpe_spark.estimate(tmp_path, quiet=True)
    assert estimate.text_bytes == pytest.approx(len(text), rel=0.1)
    assert "only from the start" in capsys.readouterr().err


def test_options_change_the_words(two_languages, small_sample, tmp_path):
    save("text", two_languages[0], tmp_path)
    whole = bpe_spark.estimate(tmp_path, quiet=True)
    part = bpe_spark.estimate(tmp_path, sample=0.02, quiet=True)
    assert part.distinct_words == pytest.approx(len(distinct(two_languages[0][::50])), rel=0.15)
    superwords = bpe_spark.estimate(tmp_path, superword_from=20_000, quiet=True)
    assert superwords.word_bytes > 5 * whole.word_bytes


def test_it_agrees_with_a_real_run_of_several_rounds(train, small_budget, tmp_path):
    path, output = tmp_path / "a.txt", tmp_path / "out"
    path.write_text("".join(growing_text(20_000, 0)))
    small_budget(symbols=20_000, tables=4 << 20, shard=8 << 20)
    estimate = bpe_spark.estimate(path, vocab_size=2000, cores=1, quiet=True)
    train(path, output=output, keep_checkpoints=True, vocab_size=2000, partitions=1)
    rounds = json.loads((output / "run.json").read_text())["rounds"]
    stored = sum(file.stat().st_size for file in output.glob("checkpoints/words-*"))
    assert len(rounds) > 1 and abs(estimate.rounds - len(rounds)) <= 2
    assert estimate.table_bytes == pytest.approx(stored, rel=0.05)


def test_the_line_to_paste_repeats_the_options(corpus, tmp_path, capsys):
    path = tmp_path / "it's $(a) corpus.txt"
    path.write_bytes(corpus.read_bytes())
    shared = [str(path), "-o", "s3a://bucket/out", "--vocab-size", "500,900", "--lowercase"]
    shared += ["--special-token", "<|a b|>", "--special-token", "-x", "--separator", r"\n\\"]
    shared += ["--weight", f"{path}=2", "--memory", "2g", "--driver-python-memory", "6g"]
    main(["estimate", *shared, "--cores", "4", "--executors", "10", "--master", "yarn"])
    line = capsys.readouterr().out.partition("\n\n")[2]
    spark = line.partition("jobs/train.py")[0]
    assert spark.startswith("spark-submit --master yarn")
    assert "spark.executor.memoryOverhead=9g" in spark
    assert "spark.driver.memoryOverhead=7g" in spark
    assert "spark.cores.max=40" in spark

    def parsed(words):
        return options.given(program.commands["train"].make_context("train", words))

    words = shlex.split(line.replace("\\\n", ""))
    assert parsed(words[words.index("jobs/train.py") + 1 :]) == parsed(shared)


def test_it_needs_no_spark_and_writes_nothing(corpus, tmp_path):
    code = "import sys, bpe_spark; bpe_spark.estimate(sys.argv[1]); print('pyspark' in sys.modules)"
    done = subprocess.run([sys.executable, "-c", code, corpus], capture_output=True, cwd=tmp_path)
    assert done.stdout.strip() == b"False", done.stderr
    assert not list(tmp_path.iterdir())


def test_bad_input_is_refused(corpus, tmp_path):
    (tmp_path / "bad.txt").write_bytes(b"ab\xff\xfecd\n")
    (tmp_path / "special.txt").write_text("<s><s>")
    for inputs, given, message in [
        (tmp_path / "bad.txt", {}, "not UTF-8"),
        (tmp_path / "special.txt", {"special_tokens": ["<s>"]}, "no text but special"),
        (iter(["a text"]), {}, "an iterable"),
        (corpus, {"cores": 0}, "`cores`"),
        (None, {}, "no input"),
    ]:
        with pytest.raises(BpeSparkError, match=message):
            bpe_spark.estimate(inputs, quiet=True, **given)


def test_on_hdfs_each_process_has_room_for_its_own_jvm(corpus):
    found = bpe_spark.estimate(corpus, output="hdfs:///tokenizer", cores=4, memory="1g", quiet=True)
    assert found.spark_settings["spark.executor.memoryOverhead"] == "7g"
    assert found.spark_settings["spark.driver.memoryOverhead"] == "2560m"
