"""Stored counts, weights, samples and several sizes."""

import json
from collections import Counter

import duckdb
import naive
import pandas as pd
import pytest
from corpora import mixed_text

import bpe_spark
from bpe_spark import BpeSparkError
from bpe_spark.text.pattern import PRESETS


@pytest.fixture
def count(spark, tmp_path):
    def run(inputs, name="counts", **options):
        return bpe_spark.count(inputs, output=tmp_path / name, spark=spark, quiet=True, **options)

    return run


@pytest.fixture
def sources(tmp_path):
    paths = tmp_path / "large.txt", tmp_path / "small.txt"
    paths[0].write_bytes("".join(mixed_text(400)).encode())
    paths[1].write_bytes("".join(mixed_text(100, seed=1)).upper().encode())
    return tuple(map(str, paths))


def word_counts(tmp_path, **counts):
    pd.DataFrame({"word": list(counts), "count": list(counts.values())}).to_parquet(
        tmp_path / "w.parquet"
    )
    return tmp_path / "w.parquet"


def test_spark_pandas_and_duckdb_read_the_counts(count, spark, corpus, small_budget):
    small_budget()
    folder = count(corpus, partitions=3)
    truth = Counter(
        word for line in mixed_text(2500) for word in naive.split(PRESETS["gpt2"], line)
    )
    assert sorted(map(tuple, spark.read.parquet(folder).collect())) == sorted(truth.items())
    assert dict(pd.read_parquet(folder).to_numpy()) == truth
    assert dict(duckdb.read_parquet(f"{folder}/*.parquet").fetchall()) == truth


def test_counts_give_the_tokenizer_of_the_text_without_it(train, count, spark, sources, tmp_path):
    settings = {"pattern": "llama3", "lowercase": True, "special_tokens": ["'s"]}
    wanted, folder = train(sources[0], **settings).spec, count(sources[0], **settings)
    (tmp_path / "large.txt").unlink()
    assert train(counts=folder).spec == wanted
    assert train(counts=spark.read.parquet(folder), **settings).spec == wanted


def test_counts_of_different_splits_are_not_mixed(train, count, sources):
    first, second = count(sources[0]), count(sources[1], "other", pattern="o200k")
    for options in ({"counts": [first, second]}, {"counts": second, "pattern": "gpt2"}):
        with pytest.raises(BpeSparkError, match="another `pattern`"):
            train(**options)
    with pytest.raises(BpeSparkError, match="folder itself"):
        train(counts=f"{second}/*.parquet")
    with pytest.raises(BpeSparkError, match="overwrite=True"):
        count(sources[1])


@pytest.mark.parametrize("large", [3 * 10**9, 2**33])
def test_counts_have_64_bits(train, tmp_path, large):
    assert train(counts=word_counts(tmp_path, aa=large, bc=5)).merges == [("a", "a"), ("b", "c")]


@pytest.mark.parametrize(("bad", "cause"), [(2**62, "overflow"), (-1, "negative"), (0.5, "whole")])
def test_impossible_counts_are_refused(train, tmp_path, bad, cause):
    with pytest.raises(BpeSparkError, match=cause):
        train(counts=word_counts(tmp_path, aaa=bad, bc=5))


def test_a_weight_equals_copies(train, count, sources, tmp_path):
    large, small = sources
    copies = tmp_path / "copies.txt"
    copies.write_bytes((tmp_path / "small.txt").read_bytes() * 3)
    wanted = train([large, copies]).merges
    assert wanted != train([large, small]).merges
    assert train([large, small], weights={small: 3}).merges == wanted
    assert train(large, counts=count(small), weights=[1, 3]).merges == wanted
    halved = train([large, copies], min_frequency=4, vocab_size=5000).merges
    assert train([large, small], weights=[0.5, 1.5], vocab_size=5000).merges == halved
    assert (
        train(counts=count(sources, "half", weights=[0.5, 1.5]), vocab_size=5000).merges == halved
    )
    with pytest.raises(BpeSparkError, match="the inputs are"):
        train(sources, weights={"elsewhere": 2})


@pytest.mark.parametrize("temperature", [1, 2, 1000])
def test_temperature_evens_out_the_sources(train, sources, tmp_path, temperature):
    train(sources, output=tmp_path / "out", temperature=temperature)
    large, small = json.loads((tmp_path / "out/run.json").read_text())["sources"]
    ratio = large["bytes"] * large["weight"] / (small["bytes"] * small["weight"])
    assert ratio == pytest.approx((large["bytes"] / small["bytes"]) ** (1 / temperature), rel=1e-3)


def test_a_sample_depends_on_its_seed_alone(count):
    def chosen(name, numbers, **options):
        return set(pd.read_parquet(count(map(str, numbers), name, sample=0.1, **options)).word)

    first = chosen("first", range(20_000))
    assert len(first) == pytest.approx(2000, rel=0.1)
    assert chosen("again", reversed(range(20_000)), partitions=3) == first
    assert len(chosen("other", range(20_000), seed=1) & first) == pytest.approx(200, rel=0.3)


def test_several_sizes_equal_runs_of_their_own(train, corpus, tmp_path):
    together = train(corpus, output=tmp_path / "all", vocab_size=[900, 300])
    for size, tokenizer in together.items():
        assert (
            train(corpus, output=tmp_path / "one", vocab_size=size, overwrite=True).spec
            == tokenizer.spec
        )
        for name in ("tokenizer.json", "tokenizer.tiktoken", "merges.txt"):
            assert (tmp_path / f"all/{size}/{name}").read_bytes() == (
                tmp_path / "one" / name
            ).read_bytes()


def test_counts_that_were_made_again_still_serve(train, count, corpus, tmp_path):
    train(counts=count(corpus), output=tmp_path / "out", vocab_size=300)
    again = train(counts=count(corpus, overwrite=True), output=tmp_path / "out", overwrite=True)
    assert again.merges == train(corpus).merges


def test_counts_of_another_model_are_refused(train, count, corpus):
    with pytest.raises(BpeSparkError, match="counted with another"):
        train(counts=count(corpus, model="wordpiece"), model="byte-bpe")
