"""Each model's kernels, on small random vocabularies, against the models of `tokenizers`."""

import json
import random
from itertools import pairwise

import numpy as np
import pytest
import tokenizers

from bpe_spark import BpeSparkError
from bpe_spark.kernels.words import Words, offsets_of
from bpe_spark.text.splitter import SplitSettings
from bpe_spark.tokenizer.byte_level import name_of
from bpe_spark.tokenizer.encoding.segmenter import Segmenter
from bpe_spark.tokenizer.encoding.tables import UnsupportedModel

BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
BYTE_TOKENS = [f"<0x{byte:02X}>" for byte in range(256)]
# They share first bytes, and last bytes, so that merges compete for their parts.
CHARACTERS = "ab ▁#\0éèあいのぬ亂人🙂🙃"


def file_of(model, byte_level=False):
    pre_tokenizer = BYTE_LEVEL if byte_level else None
    return {"version": "1.0", "added_tokens": [], "pre_tokenizer": pre_tokenizer, "model": model}


def random_words(rng, characters, count=60):
    sizes = [rng.choice([1, 2, 3, 5, 8, 13, 40, 150]) for _ in range(count)] + [1500]
    return ["".join(rng.choices(characters, k=size)) for size in sizes]


def random_merges(rng, words, prefix="", count=40):
    """Merges of pairs that occur in `words`, which are lists of tokens, and what they make."""
    merges, made = [], []
    for _ in range(count):
        pairs = [pair for word in words for pair in pairwise(word)]
        if not pairs:
            break
        merges.append(pair := rng.choice(pairs))
        made.append(pair[0] + pair[1].removeprefix(prefix))
        for word in words:
            for at in reversed(range(len(word) - 1)):
                if tuple(word[at : at + 2]) == pair and rng.random() < 0.8:
                    word[at : at + 2] = made[-1:]
    if rng.random() < 0.3:  # As in a vocabulary converted from ranks.
        rng.shuffle(merges)
    return merges, made


def numbered(rng, names):
    names = list(dict.fromkeys(names))
    rng.shuffle(names)
    return {name: id_ for id_, name in enumerate(names)}


def check(rng, model, words, byte_level=False, space_marker=False):
    spec = file_of(model, byte_level)
    library = tokenizers.Tokenizer.from_str(json.dumps(spec)).model
    words = [word.replace("▁", " ") if space_marker else word for word in words if word]
    data = [word if isinstance(word, bytes) else word.encode() for word in words]
    if byte_level:
        words = list(map(name_of, data))
    elif space_marker:
        words = [word.replace(" ", "▁") for word in words]
    wanted = [[token.id for token in library.tokenize(word)] for word in words]
    split = SplitSettings((), space_marker=space_marker)
    segmenter = Segmenter(spec, split, rng.choice([2000, 1 << 18]))
    text = np.frombuffer(bytearray(b"".join(data)), np.uint8)
    table = Words(text, offsets_of(np.array(list(map(len, data)))), np.arange(len(data)))
    for _ in range(2):  # The second time, from the cache.
        ids, offsets, counts = segmenter.apply(table)
        assert [ids[start:end].tolist() for start, end in pairwise(offsets)] == wanted
        assert counts is table.counts


@pytest.mark.parametrize("seed", range(60))
def test_byte_level_merges(seed):
    rng = random.Random(seed)
    characters = rng.sample(CHARACTERS, rng.randint(2, 6))
    sample = [list(name_of(word.encode())) for word in random_words(rng, characters, 8)[:-1]]
    merges, made = random_merges(rng, sample)
    lacking = set(name_of(rng.choice(["", "", "", "\x04", "z", "ぱ", "한"]).encode()))
    lacking -= set("".join(made))
    whole = [name_of(word.encode()) for word in random_words(rng, characters, 6)[:-1]]
    names = [*(set(name_of(bytes(range(256)))) - lacking), *made, *whole, "<unk>"]
    model = {
        "type": "BPE",
        "vocab": numbered(rng, sorted(names)),
        "merges": merges,
        "ignore_merges": seed % 3 == 0,
        "unk_token": rng.choice([None, None, "<unk>"]),
        "fuse_unk": rng.random() < 0.5,
    }
    words = [word.encode() for word in random_words(rng, [*characters * 5, *"zぱ한"])]
    words += [word[1:-1] for word in words[:20]] + [word.encode() for word in characters]
    words += ["".join(rng.choices(characters, k=30_000)).encode()] * (seed % 10 == 0)
    check(rng, model, words, byte_level=True)


@pytest.mark.parametrize("seed", range(80))
def test_character_merges(seed):
    rng = random.Random(seed)
    prefix, suffix = [("##", ""), ("", "</w>"), ("##", "</w>"), *[("", "")] * 5][seed % 8]
    characters = rng.sample(CHARACTERS.replace("#", "" if prefix else "#"), 6)
    known = characters[: rng.randint(2, 6)]
    sample = [
        [prefix * (at > 0) + c + suffix * (at + 1 == len(word)) for at, c in enumerate(word)]
        for word in random_words(rng, known, 8)[:-1]
    ]
    alphabet = [token for word in sample for token in word]
    merges, made = random_merges(rng, sample, prefix)
    some_bytes = rng.choice([[], BYTE_TOKENS, BYTE_TOKENS[:0xE0]])
    whole = random_words(rng, characters, 6)[:-1]
    model = {
        "type": "BPE",
        "vocab": numbered(rng, [*alphabet, *made, *some_bytes, *whole, "<unk>"]),
        "merges": merges,
        "continuing_subword_prefix": prefix or None,
        "end_of_word_suffix": suffix or None,
        "byte_fallback": not (prefix or suffix) and rng.random() < 0.7,
        "ignore_merges": seed % 5 == 0,
        "unk_token": rng.choice([None, "<unk>", "<unk>"]),
        "fuse_unk": rng.random() < 0.5,
    }
    words = random_words(rng, [*characters, *known * 3]) + whole
    words += ["".join(rng.choices(characters, k=70_000))] * (seed % 10 == 3)
    check(rng, model, words, space_marker=rng.random() < 0.5)


@pytest.mark.parametrize("seed", range(40))
def test_longest_match_and_whole_words(seed):
    rng = random.Random(seed)
    characters, prefix = rng.sample(CHARACTERS, 4), rng.choice(["##", "##", "", "a"])
    pieces = ["".join(rng.choices(characters, k=rng.randint(1, 4))) for _ in range(60)]
    names = [prefix * rng.randint(0, 1) + piece for piece in pieces + characters]
    model = {
        "type": "WordLevel" if seed % 8 == 0 else "WordPiece",
        "vocab": numbered(rng, [*names, prefix, "[UNK]"]),
        "unk_token": "[UNK]",
        "continuing_subword_prefix": prefix,
        "max_input_chars_per_word": rng.choice([8, 100]),
    }
    check(rng, model, random_words(rng, characters) + names, space_marker=seed % 3 == 0)


@pytest.mark.parametrize("seed", range(60))
def test_viterbi(seed):
    """Few characters, so that many ways tie but for rounding."""
    rng = random.Random(seed)
    characters, byte_level = rng.sample(CHARACTERS, rng.randint(1, 4)), seed % 6 == 0
    spell = (lambda text: name_of(text.encode())) if byte_level else str
    pieces = ["".join(rng.choices(characters, k=rng.randint(1, 5))) for _ in range(25)]
    names = [*map(spell, pieces), *rng.choice([[], BYTE_TOKENS, BYTE_TOKENS[:0xE0]])]
    names.insert(unknown := rng.randrange(len(names)), "<unk>")
    score = rng.choice(
        [lambda: -rng.randint(1, 3), lambda: -rng.random() * 10 ** rng.randint(-7, 1)]
    )
    model = {
        "type": "Unigram",
        "vocab": [[name, float(score())] for name in names],
        "unk_id": unknown,
        "byte_fallback": rng.random() < 0.5,
    }
    words = random_words(rng, [*characters * 6, "z", "한", "<unk>"])
    check(rng, model, words, byte_level, space_marker=not byte_level and seed % 2 == 0)


def test_an_unknown_character_with_no_unknown_token():
    spec = file_of({"type": "Unigram", "vocab": [["a", -1.0]], "unk_id": None})
    segmenter = Segmenter(spec, SplitSettings(()))
    assert segmenter.apply(Words.of({b"aa": 1})).symbols.tolist() == [0, 0]
    for _ in range(2):  # A failure leaves nothing in the cache.
        with pytest.raises(BpeSparkError, match="no unknown token"):
            segmenter.apply(Words.of({b"ab": 1}))


@pytest.mark.parametrize(
    "changes, reason",
    [
        ({"dropout": 0.1}, "dropout"),
        ({"unk_token": "a"}, "a merge uses its unknown token"),
        ({"unk_token": "<unk>"}, "not in its vocabulary"),
        ({"merges": ["b a"]}, "a merge names a token"),
        ({"vocab": {"a": 0, "b": 0, "ab": 1}}, "ids are shared"),
    ],
)
def test_what_the_kernels_cannot_run_has_a_reason(changes, reason):
    model = {"type": "BPE", "vocab": {"a": 0, "b": 1, "ab": 2}, "merges": ["a b"]}
    with pytest.raises(UnsupportedModel, match=reason):
        Segmenter(file_of(model | changes), SplitSettings(()))
