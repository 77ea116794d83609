"""`--model unigram`, from text to files, and those files in the libraries that read them."""

import json
import random
from collections import Counter

import numpy as np
import pytest
import tokenizers
from corpora import mixed_text
from generations import ids_in_tokenizers_1

import bpe_spark
from bpe_spark import count
from bpe_spark.errors import BpeSparkError
from bpe_spark.kernels.words import Words
from bpe_spark.models import unigram
from bpe_spark.storage.checkpoints import Checkpoints
from bpe_spark.unigram.lattice import segmented
from bpe_spark.unigram.trie import SuffixTrie

HELD_OUT = mixed_text(300, seed=1)
AWKWARD = ["<0x41>", "a<0x0A>b", "<unk>", "x <unk>y", "  lead", "\n\n \t", "☃☃ é𐀀", "\0", ""]


@pytest.fixture(scope="module")
def trained(spark, corpus, tmp_path_factory):
    """The folder of a plain run."""
    output = tmp_path_factory.mktemp("unigram")
    options = {"model": "unigram", "vocab_size": 1000, "quiet": True}
    bpe_spark.train(corpus, output=output, spark=spark, **options)
    return output


def saved(folder):
    return (folder / "tokenizer.json").read_bytes()


def loaded(folder):
    return tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))


def learned(spec):
    return dict(spec["model"]["vocab"][len(spec["added_tokens"]) + 256 :])


def test_the_vocabulary_has_its_size_and_probabilities_that_sum_to_one(trained):
    assert loaded(trained).get_vocab_size() == 1000
    scores = list(learned(json.loads(saved(trained))).values())
    assert scores == sorted(scores, reverse=True)
    assert np.exp(scores).sum() == pytest.approx(1, abs=1e-3)


def test_any_text_comes_back_and_every_library_gives_the_same_ids(trained):
    from transformers import AutoTokenizer

    texts, tokenizer = AWKWARD + HELD_OUT, loaded(trained)
    ids = [encoding.ids for encoding in tokenizer.encode_batch(texts)]
    assert tokenizer.decode_batch(ids, skip_special_tokens=False) == texts
    assert AutoTokenizer.from_pretrained(trained)(texts)["input_ids"] == ids
    assert ids_in_tokenizers_1(trained / "tokenizer.json", texts) == ids


def test_the_file_segments_as_the_trainer_does(trained):
    tokenizer, scores = loaded(trained), learned(json.loads(saved(trained)))
    names = sorted(scores, key=len)
    letters = {name: id_ for id_, name in enumerate(names) if len(name) == 1}
    text = tokenizer.normalizer.normalize_str("".join(HELD_OUT))
    words = {word for word, _ in tokenizer.pre_tokenizer.pre_tokenize_str(text)}
    words |= {name * 3 + name[0] * 5 for name in names}  # Repeats make ties.
    words = sorted(word for word in words if set(word) <= letters.keys())

    def spelled(texts):
        return Words.of({tuple(map(letters.get, text)): 1 for text in texts})

    ours = segmented(
        spelled(words), SuffixTrie.of(spelled(names)), np.array([scores[n] for n in names])
    )
    theirs = [token.value for word in words for token in tokenizer.model.tokenize(word)]
    assert len(words) > 1000
    assert [names[id_] for id_ in ours.symbols] == theirs


def test_held_out_text_is_as_short_as_under_the_trainer_of_tokenizers(trained, corpus):
    ours, theirs = loaded(trained), loaded(trained)
    trainer = tokenizers.trainers.UnigramTrainer(
        vocab_size=1000 - 256, unk_token="<unk>", special_tokens=["<unk>"], show_progress=False
    )
    theirs.train([str(corpus)], trainer)
    text = "".join(HELD_OUT)
    assert len(ours.encode(text)) <= len(theirs.encode(text))


def test_files_are_the_same_for_any_order_partitioning_and_memory(
    trained, train, small_budget, tmp_path, monkeypatch
):
    monkeypatch.setattr("bpe_spark.stages.expecting._PIECES_IN_BUCKET", 500)
    lines = mixed_text(2500)
    random.Random(0).shuffle(lines)
    (tmp_path / "shuffled.txt").write_bytes("".join(lines).encode())
    small_budget(symbols=16_000, tables=4 << 20, shard=10_000)
    train(tmp_path / "shuffled.txt", model="unigram", output=tmp_path / "out", partitions=3)
    assert saved(tmp_path / "out") == saved(trained)


def test_sizes_from_stored_counts_equal_runs_of_their_own(trained, train, spark, corpus, tmp_path):
    count(corpus, output=tmp_path / "counts", model="unigram", spark=spark, quiet=True)
    both = train(counts=tmp_path / "counts", vocab_size=[1000, 1200], output=tmp_path / "out")
    assert saved(tmp_path / "out/1000") == saved(trained)
    assert len(both[1200]) == 1200


def test_a_weight_of_three_equals_three_copies(train, corpus, tmp_path):
    for name, copies in (("once", 1), ("thrice", 3)):
        (tmp_path / name).write_text("zebra quagga\n" * 20 * copies)
    weighted = train([corpus, tmp_path / "once"], weights=[1, 3], model="unigram")
    assert weighted.spec == train([corpus, tmp_path / "thrice"], model="unigram").spec
    assert "▁quagga" in weighted.vocab


def test_a_run_that_dies_resumes_after_its_last_iteration(
    trained, train, corpus, tmp_path, monkeypatch
):
    commit, commits = Checkpoints.commit, Counter()

    def dying(self, name, *rest):
        commits[name.split()[0]] += 1
        if commits["pieces"] == 2:
            raise KeyboardInterrupt
        commit(self, name, *rest)

    monkeypatch.setattr(Checkpoints, "commit", dying)
    with pytest.raises(KeyboardInterrupt):
        train(corpus, model="unigram", output=tmp_path)
    train(corpus, model="unigram", output=tmp_path)
    assert saved(tmp_path) == saved(trained)
    iterations = json.loads((tmp_path / "run.json").read_text())["iterations"]
    assert (commits["words"], commits["pieces"]) == (1, len(iterations) + 1)


def test_the_longest_piece_has_the_limit_and_special_tokens_are_never_learned(train):
    texts = ["abcdefgh", "FOO", "f o"] * 10
    options = {"max_token_length": 4, "lowercase": True, "special_tokens": ["foo"]}
    tokenizer = train(iter(texts), model="unigram", **options)
    assert max(map(len, learned(tokenizer.spec))) == 4
    assert "foo" not in learned(tokenizer.spec)
    assert "foo" not in tokenizer.to_tokenizers().encode("FOO").tokens


def test_a_corpus_with_no_pair_gives_its_alphabet(train):
    assert list(learned(train(iter("abb"), model="unigram").spec)) == ["b", "a", "▁"]


def test_refusals(train, corpus, monkeypatch):
    with pytest.raises(BpeSparkError, match="`max_token_length` must be at most 512"):
        train(corpus, model="unigram", max_token_length=513)
    with pytest.raises(BpeSparkError, match="`vocab_size` 270 is too small"):
        train(corpus, model="unigram", vocab_size=270)
    monkeypatch.setattr(unigram, "_BYTES_PER_SEED", 1 << 20)
    with pytest.raises(BpeSparkError, match="seed pieces do not fit in memory"):
        train(corpus, model="unigram")
