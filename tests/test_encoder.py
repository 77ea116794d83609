"""The encoder, against `tokenizers` itself. No Spark."""

import json
import pickle
import random
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pytest
import tokenizers
from corpora import mixed_text
from generations import under_tokenizers_1
from hypothesis import given, settings
from hypothesis import strategies as st

from bpe_spark import BpeSparkError, Tokenizer
from bpe_spark.bpe.ranks import merged, rank_table
from bpe_spark.kernels.words import Words
from bpe_spark.text.pattern import PRESETS
from bpe_spark.tokenizer.byte_level import name_of
from bpe_spark.tokenizer.encoder import Encoder
from bpe_spark.tokenizer.tokenizer_json import added_token

GPT2, SMOL = "openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"
BERT, ROBERTA = "google-bert/bert-base-uncased", "FacebookAI/roberta-base"
T5 = "google-t5/t5-small"
PIECES = [
    *("<|endoftext|>", "<|im_start|>", "<|im_", "<mask>", "<s>", "[MASK]", "<tool>", "<|eot|>"),
    *(" ", "  ", "\n", "\r\n", "\u3000", "\x04", "\x00", "\x1d", "\U00040000", "'s", "'LL", "İ"),
    *(
        "the",
        " the",
        "t",
        "he",
        " zqzq",
        "zqzq",
        "1234567",
        "²",
        "e\u0301",
        "日本語",
        "🙂",
        "-" * 40,
    ),
]
_rng = random.Random(0)
TEXTS = [
    "",
    *mixed_text(600),
    *("".join(_rng.choices(PIECES, k=_rng.randint(0, 8))) for _ in range(3000)),
    *("".join(mixed_text(900, seed=1)), "a" * 70_001, " " * 5000 + "x", "ACGT" * 3000, ""),
]


@cache
def hub(name):
    return Tokenizer.load(name).spec


@cache
def small():
    """GPT-2's first 3,000 merges, which load quickly."""
    spec = hub(GPT2)
    vocab = {name: id_ for name, id_ in spec["model"]["vocab"].items() if id_ < 3256}
    model = spec["model"] | {
        "type": "BPE",
        "vocab": vocab,
        "merges": spec["model"]["merges"][:3000],
    }
    return spec | {"model": model, "added_tokens": [added_token(3256, "<|endoftext|>")]}


def modern(pattern, **changes):
    """In the style of Llama 3 and Qwen, with tokens that no merges reach."""
    vocab = small()["model"]["vocab"]
    vocab = vocab | {name_of(b" zqzq"): len(vocab), name_of(b"-" * 40): len(vocab) + 1}
    split = {"type": "Split", "pattern": {"Regex": PRESETS[pattern]}, "behavior": "Isolated"}
    last = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
    steps = [split | {"invert": False}, last | {"use_regex": False}]
    tool = added_token(len(vocab) + 1, "<tool>") | {"special": False}
    return small() | {
        "model": small()["model"] | {"vocab": vocab, "ignore_merges": pattern == "llama3"},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": steps},
        "added_tokens": [added_token(len(vocab), "<|eot|>"), tool],
        **changes,
    }


def with_added(*tokens):
    added = [added_token(3256 + at, "") | token for at, token in enumerate(tokens)]
    return small() | {"added_tokens": added}


def without_byte(**model):
    vocab = {
        ("<unk>" if k == name_of(b"\x04") else k): v for k, v in small()["model"]["vocab"].items()
    }
    return small() | {"model": small()["model"] | {"vocab": vocab, **model}}


@cache
def trained_by_the_library():
    library = tokenizers.Tokenizer(tokenizers.models.BPE())
    library.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
    specials = ["<unk>", "<s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=1500, special_tokens=specials, show_progress=False
    )
    library.train_from_iterator(mixed_text(300), trainer)
    return json.loads(library.to_str())


def sentencepiece_style(pre_tokenizer):
    """With byte fallback, and with nothing that splits the text."""
    spec = trained_by_the_library()
    marks = [
        {"type": "Prepend", "prepend": "▁"},
        {"type": "Replace", "pattern": {"String": " "}, "content": "▁"},
    ]
    return spec | {
        "added_tokens": spec["added_tokens"][:2],
        "normalizer": None if pre_tokenizer else {"type": "Sequence", "normalizers": marks},
        "pre_tokenizer": pre_tokenizer,
        "model": spec["model"] | {"unk_token": "<unk>", "fuse_unk": True, "byte_fallback": True},
    }


def wide():
    """Ids that need more than 16 bits."""
    vocab = {name: id_ + 64_000 for name, id_ in small()["model"]["vocab"].items()}
    return small() | {"model": small()["model"] | {"vocab": vocab}, "added_tokens": []}


METASPACE = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": False}
CUT = {"direction": "Right", "max_length": 3, "strategy": "LongestFirst", "stride": 0}
PAD = {"strategy": {"Fixed": 9}, "direction": "Right", "pad_to_multiple_of": None, "pad_id": 0}
PAD |= {"pad_type_id": 0, "pad_token": "[PAD]"}
ON_KERNELS = {
    "gpt2": lambda: hub(GPT2),
    "smollm2": lambda: hub(SMOL),
    "roberta": lambda: hub(ROBERTA),
    "llama3": lambda: modern("llama3"),
    "qwen2": lambda: modern("qwen2", normalizer={"type": "NFC"}),
    "o200k, lowercase": lambda: modern("o200k", normalizer={"type": "Lowercase"}),
    "prefix space": lambda: (
        small() | {"pre_tokenizer": small()["pre_tokenizer"] | {"add_prefix_space": True}}
    ),
    "a byte is lacking": without_byte,
    "and ignore_merges": lambda: without_byte(ignore_merges=True),
    "wide": wide,
    "lstrip": lambda: with_added({"content": "<mask>", "lstrip": True}, {"content": "\u3000"}),
    "bert": lambda: hub(BERT),
    "unk for a byte": lambda: without_byte(unk_token="<unk>"),
    "rstrip": lambda: with_added({"content": "<mask>", "rstrip": True}),
    "misnumbered": lambda: with_added({"content": "<mask>", "id": 4000}),
    "overlapping passes": lambda: with_added(
        {"content": "<|im_start|>", "normalized": True}, {"content": "im_"}
    ),
    "ids with gaps": lambda: (
        wide() | {"added_tokens": with_added({"content": "<s>"})["added_tokens"]}
    ),
    "t5": lambda: hub(T5),
    "llama2": lambda: sentencepiece_style(None),
    "mistral": lambda: sentencepiece_style(METASPACE),
}
IN_LIBRARY = {"dropout": lambda: small() | {"model": small()["model"] | {"dropout": 1.0}}}


def encoded(encoder, texts):
    ids, offsets = encoder.encode(pa.array(texts, pa.string()))
    return [ids[start:end].tolist() for start, end in pairwise(offsets)]


def expected(spec, texts, split_special_tokens=False):
    library = tokenizers.Tokenizer.from_str(json.dumps(spec))
    library.encode_special_tokens = split_special_tokens
    return [each.ids for each in library.encode_batch_fast(texts, add_special_tokens=False)]


@pytest.mark.parametrize("split", [False, True])
@pytest.mark.parametrize("name", [*ON_KERNELS, *IN_LIBRARY])
def test_ids_equal_the_librarys(name, split):
    spec = (ON_KERNELS | IN_LIBRARY)[name]()
    encoder = Encoder(spec | {"truncation": CUT, "padding": PAD}, split_special_tokens=split)
    assert ("kernels" in encoder.engine) == (name in ON_KERNELS)
    texts = TEXTS[600:-4] if split or name in IN_LIBRARY else TEXTS
    ids = expected(spec, texts, split)
    assert encoded(encoder, texts) == ids
    assert encoded(encoder, texts) == ids, "from the cache"
    assert [encoder.encode_text(text.encode()) for text in texts[::4]] == ids[::4]
    assert len(pickle.dumps(encoder)) < 8 << 20


@pytest.mark.parametrize("name", ["llama3", "wide"])
def test_a_cache_that_keeps_overflowing(name):
    spec = ON_KERNELS[name]()
    encoder, ids = pickle.loads(pickle.dumps(Encoder(spec, memory=3000))), expected(spec, TEXTS)
    for start in range(0, len(TEXTS), 500):
        assert encoded(encoder, TEXTS[start : start + 500]) == ids[start : start + 500]


def test_a_batch_of_more_words_than_wait_at_once():
    texts = ["a b,c" * 3, "", "x y z " * 50_000, "<|endoftext|>", "q r " * 20_000, *TEXTS[:99]]
    ids = expected(small(), texts)
    assert encoded(Encoder(small()), texts * 3) == ids * 3


@settings(max_examples=150)
@given(st.data())
def test_any_merges_apply_by_rank_and_position(data):
    tokens, merges = [(0,), (1,), (2,)], []
    for _ in range(data.draw(st.integers(0, 25))):
        left, right = (data.draw(st.integers(0, len(tokens) - 1)) for _ in "lr")
        if (joined := tokens[left] + tokens[right]) not in tokens:
            tokens.append(joined)
        merges.append((left, right, tokens.index(joined)))
    merges = data.draw(st.permutations(merges))
    ranks = {(left, right): (rank, made) for rank, (left, right, made) in enumerate(merges)}

    def naive(word):
        while found := [
            (ranks[pair][0], at) for at, pair in enumerate(pairwise(word)) if pair in ranks
        ]:
            at = min(found)[1]
            word[at : at + 2] = [ranks[word[at], word[at + 1]][1]]
        return word

    pieces = st.lists(st.sampled_from(tokens), min_size=1, max_size=40)
    words = {sum(each, ())[:120]: 1 for each in data.draw(st.lists(pieces, min_size=1, max_size=5))}
    table = rank_table(np.array(merges, np.int64).reshape(-1, 3))
    ids, offsets = merged(*Words.of(words, np.uint32)[:2], table)
    assert [ids[a:b].tolist() for a, b in pairwise(offsets)] == [naive([*word]) for word in words]


@pytest.mark.parametrize("name, bos, eos", [(ROBERTA, "<s>", "</s>"), (BERT, "[PAD]", "[SEP]")])
def test_bos_and_eos_add_one_token_each(name, bos, eos):
    texts, vocab = ["", "a <mask> [MASK]", None, "bc", eos], Tokenizer(hub(name)).vocab
    plain = expected(hub(name), [text or "" for text in texts])
    both = encoded(Encoder(hub(name), bos=bos, eos=eos), texts)
    assert both == [[vocab[bos], *ids, vocab[eos]] for ids in plain]
    assert encoded(Encoder(hub(name), bos=bos), texts) == [ids[:-1] for ids in both]


def test_an_id_in_place_of_a_token_is_refused():
    with pytest.raises(BpeSparkError, match="2 looks like an id"):
        Encoder(small(), eos="2")


def test_a_slice_and_no_documents():
    encoder = Encoder(small())
    ids, offsets = encoder.encode(pa.array(["one", " two", " three"])[1:2])
    assert [ids.tolist(), offsets.tolist()] == [expected(small(), [" two"])[0], [0, 1]]
    assert encoded(encoder, []) == []
    assert encoded(encoder, ["", ""]) == [[], []]


def test_the_unknown_id_and_the_count_of_special_texts():
    assert [Encoder(spec).unknown_id for spec in (small(), hub(BERT))] == [None, 100]
    documents = pa.array(["x", "a<|eot|>b<|eot|>", None, "<tool><|eot", "<|eot|>"])[1:]
    assert Encoder(modern("qwen2")).special_texts(documents).tolist() == [2, 0, 0, 1]


def test_a_tokenizer_too_large_for_the_memory(tmp_path):
    vocab = {f"{id_:x}": id_ for id_ in range(300_000)}
    model = {"type": "WordLevel", "vocab": vocab, "unk_token": "0"}
    (tmp_path / "tokenizer.json").write_text(json.dumps(small() | {"model": model}))
    with pytest.raises(BpeSparkError, match=r"too large to load in 256m .* --memory to 320m"):
        Tokenizer.load(tmp_path, memory=256 << 20)
    assert Tokenizer.load(tmp_path, memory=320 << 20).encode("ff") == [255]


def test_refusals():
    with pytest.raises(BpeSparkError, match=r"--eos '</s>' is not in .* '<\|endoftext\|>'"):
        Encoder(small(), eos="</s>")
    with pytest.raises(BpeSparkError, match="cannot load the tokenizer"):
        Encoder({"version": "1.0", "model": {"type": "Novel"}})
    with pytest.raises(BpeSparkError, match="limit is 8 MiB"):
        encoded(Encoder(small()), ["-" * (9 << 20)])


def test_a_panic_of_the_library_is_one_line():
    split = {"type": "Split", "pattern": {"Regex": "(a*)*b|"}, "behavior": "Isolated"}
    tokenizer = Tokenizer(small() | {"pre_tokenizer": split | {"invert": False}})
    with pytest.raises(BpeSparkError, match=r"cannot encode a document: .*retry-limit"):
        tokenizer.encode("a" * 60)


def test_the_library_of_the_next_generation():
    """It reads a file that it wrote itself, too, which has another version."""
    spec, texts = hub(BERT) | {"truncation": CUT, "padding": PAD}, TEXTS[:100] + TEXTS[601:900]
    code = (
        "import pyarrow as pa\n"
        "from bpe_spark import Tokenizer\n"
        "from bpe_spark.tokenizer.encoder import Encoder\n"
        "spec, texts = argument\n"
        "newer = json.loads(tokenizers.Tokenizer.from_str(json.dumps(spec)).to_str())\n"
        "encoder = Encoder(newer, threads=2, split_special_tokens=True)\n"
        "ours = Tokenizer(newer)\n"
        "result = [encoder.engine, encoder.encode(pa.array(texts))[0].tolist(),\n"
        "    tokenizers.get_max_threads(), ours.encode_batch(texts), ours.decode([7592, 102])]"
    )
    engine, split, threads, ids, text = under_tokenizers_1(code, [spec, texts])
    assert engine.startswith("tokenizers 1.") and threads == 2
    assert split == [id_ for each in expected(hub(BERT), texts, True) for id_ in each]
    assert (ids, text) == (expected(hub(BERT), texts), "hello [SEP]")


def test_the_tokenizer_object():
    tokenizer, texts = Tokenizer(small()), TEXTS[:1000] + TEXTS[-4:]
    unused = pickle.dumps(tokenizer)
    ids = expected(small(), texts)
    assert tokenizer.encode_batch(iter(texts)) == ids
    assert [tokenizer.decode(np.array(each, np.uint16)) for each in ids] == texts
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(tokenizer.encode, texts)) == ids
    assert pickle.loads(pickle.dumps(tokenizer)).encode("<|endoftext|>") == [3256]
    assert 3256 not in tokenizer.encode("<|endoftext|>", split_special_tokens=True)
    assert tokenizer.decode([64, 3256], skip_special_tokens=True) == "a"
    assert len(tokenizer) == 3257 and pickle.dumps(tokenizer) == unused
    for wrong, cause in [
        (lambda: tokenizer.encode_arrow(["a"]), "one Arrow column"),
        (lambda: tokenizer.encode_arrow(pa.array([1])), "holds int64, not text"),
        (lambda: tokenizer.encode_arrow(pa.array([b"\xe3"]).view(pa.string())), "row 1 is not UTF"),
        (lambda: tokenizer.decode([3257]), "no token has the id 3257"),
        (lambda: tokenizer.encode(["a"]), "a text is a list"),
        (lambda: tokenizer.encode("\ud800"), "surrogate"),
        (lambda: tokenizer.encode_batch("ab"), "takes a list"),
    ]:
        with pytest.raises(BpeSparkError, match=cause):
            wrong()


@pytest.mark.parametrize(
    "kind",
    [pa.string(), pa.large_string(), pa.string_view(), pa.dictionary(pa.int32(), pa.string())],
)
def test_arrow_columns(kind):
    tokenizer, texts = Tokenizer(small()), [None, *TEXTS[590:620], None]
    ids, column = expected(small(), [text or "" for text in texts]), pa.array(texts, kind)
    assert tokenizer.encode_arrow(column[1:]).to_pylist() == ids[1:]
    chunked = tokenizer.encode_arrow(pa.chunked_array([column[:5], column[:0], column[5:]]))
    assert chunked.to_pylist() == ids and chunked.type == pa.list_(pa.int32())
    assert tokenizer.encode_arrow(pa.chunked_array([], kind)).to_pylist() == []


def test_mapping_a_data_set_twice_gives_one_fingerprint():
    datasets = pytest.importorskip("datasets")
    tokenizer, texts = Tokenizer(small()), TEXTS[590:620]
    data = datasets.Dataset.from_dict({"text": texts}).with_format("arrow")

    def add_ids(table):
        return table.append_column("input_ids", tokenizer.encode_arrow(table["text"]))

    before = datasets.fingerprint.Hasher.hash(add_ids)
    mapped = data.map(add_ids, batched=True, batch_size=7)
    assert mapped[:]["input_ids"].to_pylist() == expected(small(), texts)
    assert datasets.fingerprint.Hasher.hash(add_ids) == before
