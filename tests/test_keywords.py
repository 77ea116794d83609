"""A Python call holds each keyword to its type, before any work."""

import inspect
from fractions import Fraction
from typing import Any

import numpy as np
import pandas as pd
import pytest

import bpe_spark
from bpe_spark import BpeSparkError

CALLS = ("train", "prune", "count", "encode", "evaluate", "estimate", "check", "gguf")


@pytest.mark.parametrize("name", CALLS)
def test_every_keyword_refuses_another_type_by_its_name(name):
    call = getattr(bpe_spark, name)
    parameters = inspect.signature(call).parameters
    needed = {key: "a" for key, each in parameters.items() if each.default is each.empty}
    typed = [key for key, each in parameters.items() if each.annotation is not Any]
    assert typed
    for keyword in typed:
        with pytest.raises(BpeSparkError, match=f"^`{keyword}` must be .*, not 3j"):
            call(**needed | {keyword: 3j})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"master": 3}, "`master` must be a string, not 3"),
        ({"output": 3}, "`output` must be a string or a path, not 3"),
        ({"spark": "local[2]"}, "`spark` must be a SparkSession, not 'local.2.'.* give `master`"),
        ({"sample": "0.1"}, "`sample` must be a number, not '0.1'"),
        ({"special_tokens": {"eos_token": "</s>"}}, "`special_tokens` must be a list"),
        ({"special_tokens": {"<s>", "</s>"}}, "`special_tokens` must be a list"),  # No order.
    ],
)
def test_the_message_says_what_is_wanted(train, corpus, options, message):
    with pytest.raises(BpeSparkError, match=message):
        train(corpus, **options)


def test_arrays_views_and_none_mean_what_plain_values_do(train, corpus, tmp_path, capsys):
    plain = {"vocab_size": [300, 400], "special_tokens": ["<s>"], "min_frequency": 3}
    train(corpus, output=tmp_path, weights=[2.5], **plain)
    tokenizers = train(
        corpus,
        output=tmp_path,
        weights=np.array([2.5]),
        vocab_size=np.array([300, 400]),
        special_tokens={"bos_token": "<s>"}.values(),
        min_frequency=np.int64(3),
        sample=None,
        quiet=None,
    )
    assert list(tokenizers) == [300, 400] and "nothing to do" in capsys.readouterr().err


def test_a_series_of_weights_goes_by_its_labels_if_it_has_any(train):
    def first_merge(weights):
        inputs = {"a": iter(["aa"] * 5), "b": iter(["bb"] * 5)}
        return train(inputs, weights=weights, vocab_size=257).merges[0]

    assert first_merge(pd.Series({"b": 3, "a": 1})) == ("b", "b")
    assert first_merge(pd.Series([3, 1])) == ("a", "a")


def test_generators_fractions_and_a_size_as_a_float_are_taken(train, corpus):
    plain = train(corpus, user_tokens=["<0>", "<1>"], sample=0.5)
    tokens = (f"<{number}>" for number in range(2))
    assert train(corpus, user_tokens=tokens, sample=Fraction(1, 2), memory=1e9).spec == plain.spec
