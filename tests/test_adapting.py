"""Extending a tokenizer of characters, training one like another, and pruning, against oracles."""

import json
from collections import Counter
from functools import cache, partial
from itertools import groupby, pairwise

import naive
import pytest
import tokenizers
from corpora import mixed_text
from faults import no_session
from generations import ids_in_tokenizers_1
from transformers import AutoTokenizer

import bpe_spark
from bpe_spark import BpeSparkError, Tokenizer
from bpe_spark.cli import main
from bpe_spark.text.characters import BYTE_TOKENS
from bpe_spark.tokenizer.sentencepiece_style import PATTERN
from bpe_spark.tokenizer.tokenizer_json import added_token

GPT2, BERT, T5 = "openai-community/gpt2", "google-bert/bert-base-uncased", "google-t5/t5-small"
FIRST, SECOND = mixed_text(300), mixed_text(150, seed=5)
LATIN = ["".join(c for c in text if c.isascii() and not c.isdigit()) for text in FIRST]
ROLES = {"unk_token": "<unk>", "bos_token": "<s>", "template": "bos"}
OWN = {
    "byte-bpe": ROLES | {"pattern": "llama3", "normalize": "nfc"},
    "char-bpe": ROLES | {"add_prefix_space": True},
    "wordpiece": {"lowercase": True},
    "unigram": ROLES | {"lowercase": True},
}


@pytest.fixture(params=["one round", "many"])
def rounds(request, small_budget):
    """Call it once the tokenizers to start from are trained."""
    many = request.param == "many"
    return lambda: small_budget(symbols=2500, tables=24 << 20) if many else None


def saved(spec, folder):
    Tokenizer(spec).save(folder)
    return folder


@cache
def own(model):
    return bpe_spark.train(iter(FIRST), model=model, vocab_size=700, quiet=True, **OWN[model])


@cache
def llama_like():
    """No pre-tokenizer, bytes for all but ASCII letters, and several merges for many tokens."""
    options = OWN["char-bpe"] | {"model": "char-bpe", "vocab_size": 500, "quiet": True}
    spec = bpe_spark.train(iter(text.replace("\n", "") for text in LATIN), **options).spec
    vocab = spec["model"]["vocab"]
    merges = [
        [name[:at], name[at:]]
        for name in list(vocab)[258:]
        for at in range(1, len(name))
        if name[:at] in vocab and name[at:] in vocab
    ]
    assert len(merges) > len(spec["model"]["merges"])
    return spec | {"pre_tokenizer": None, "model": spec["model"] | {"merges": merges}}


def encoded(tokenizer, texts):
    return tokenizer.to_tokenizers().encode_batch(texts, add_special_tokens=False)


def assert_base_ids(old, new, folder):
    """They are what the old model makes of each new token, taken as a word."""
    base_ids, model = json.loads((folder / "base_ids.json").read_text()), old.to_tokenizers().model
    unknown = old.vocab.get(old.spec["model"].get("unk_token"), old.spec["model"].get("unk_id"))
    assert len(base_ids) == len(new)
    for name, id_ in new.vocab.items():
        if name in old.vocab:
            assert base_ids[id_] == [old.vocab[name]]
        elif name.startswith("##") and "continuing_subword_prefix" in old.spec["model"]:
            names = [model.id_to_token(each) for each in base_ids[id_]]
            assert all(each.startswith("##") for each in names)
            assert "".join(each[2:] for each in names) in ("", name[2:])
        else:
            ids = [token.id for token in model.tokenize(name)]
            assert base_ids[id_] == ([] if unknown in ids else ids)


def assert_bytes_per_token(old, new, folder, texts, error=0.005):
    figures = json.loads((folder / "run.json").read_text())["bytes_per_token"]
    size = len("".join(texts).encode())
    before, after = (size / sum(map(len, encoded(each, texts))) for each in (old, new))
    assert [figures["before"], *figures["after"]] == pytest.approx([before, after], rel=error)


def test_a_base_of_characters_is_extended_as_a_naive_trainer_would(tmp_path, rounds, capsys):
    base, out = Tokenizer(llama_like()), tmp_path / "out"
    rounds()
    options = {"base": saved(base.spec, tmp_path / "base"), "character_coverage": 0.99}
    ours = bpe_spark.train(iter(SECOND), output=out, add_tokens=200, **options)
    assert "bytes per token on this corpus" in capsys.readouterr().err

    words = Counter(
        word
        for text in SECOND
        for piece in naive.split(PATTERN, " " + text)
        for word in naive.split(r"\p{N}", piece.replace(" ", "▁"))
    )
    characters, covered, new = Counter("".join(words.elements()).replace("▁", " ")), 0, []
    for character in sorted(characters, key=lambda each: (-characters[each], each)):
        if covered < 0.99 * characters.total() and not character.isascii():
            new.append(character)
        covered += characters[character]
    names = [*base.vocab, *new]
    vocab = {name: id_ for id_, name in enumerate(names)}
    model = Tokenizer(base.spec | {"model": base.spec["model"] | {"vocab": vocab}})
    model, runs = model.to_tokenizers().model, Counter()
    for word, count in words.items():
        for is_byte, run in groupby(model.tokenize(word), lambda each: each.value in BYTE_TOKENS):
            runs[() if is_byte else tuple(each.id for each in run)] += count
    pairs = naive.bpe(runs, names, 200 - len(new), min_frequency=2, taken=set(vocab))
    assert list(ours.vocab.items()) == [(name, id_) for id_, name in enumerate(names)]
    assert ours.merges == base.merges + [(names[left], names[right]) for left, right in pairs]

    assert len(new) > 30 and len(ours) == 700 and "\n" not in ours.vocab
    model = ours.to_tokenizers().model
    assert all([each.value for each in model.tokenize(name)] == [name] for name in names[500:])
    before, after = base.encode_batch(LATIN), ours.encode_batch(LATIN)
    unchanged = [old == new for old, new in zip(before, after, strict=True) if max(new) < 500]
    assert len(unchanged) > 20 and all(unchanged)
    assert [ours.decode(ids) for ids in ours.encode_batch(SECOND)] == SECOND
    assert_base_ids(base, ours, out)
    assert_bytes_per_token(base, ours, out, SECOND, 0.02)  # Some old tokens span our cuts.


@pytest.mark.parametrize(
    "mark", [{"end_of_word_suffix": "</w>"}, {"continuing_subword_prefix": "##"}]
)
def test_a_base_whose_tokens_have_marks_is_extended_as_a_naive_trainer_would(tmp_path, mark):
    library = tokenizers.Tokenizer(tokenizers.models.BPE(unk_token="<unk>", **mark))
    library.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    trainer = tokenizers.trainers.BpeTrainer(vocab_size=400, special_tokens=["<unk>"], **mark)
    texts = [text.replace("#", "") for text in FIRST]
    library.train_from_iterator(texts, trainer)
    base, out = saved(json.loads(library.to_str()), tmp_path / "base"), tmp_path / "out"
    ours = bpe_spark.train(iter(texts), base=base, add_tokens=80, output=out, quiet=True)
    words = Counter(
        tuple(token.id for token in library.model.tokenize(word))
        for text in texts
        for word, _ in library.pre_tokenizer.pre_tokenize_str(text)
    )
    spellings = [library.id_to_token(id_).removeprefix("##") for id_ in range(400)]
    pairs = naive.bpe(words, spellings, 80, min_frequency=2, taken=set(spellings))
    assert [tuple(map(ours.vocab.get, merge)) for merge in ours.merges[-80:]] == pairs
    base_ids = json.loads((out / "base_ids.json").read_text())
    for old, new in zip(library.encode_batch(texts), encoded(ours, texts), strict=True):
        assert [id_ for each in new.ids for id_ in base_ids[each]] == old.ids
    with pytest.raises(BpeSparkError, match="for `like`, because it is a BPE with a"):
        bpe_spark.train(iter(texts), like=base, vocab_size=300)


def test_two_halves_of_char_bpe_equal_the_whole(train, tmp_path, rounds):
    train(iter(FIRST), output=tmp_path, model="char-bpe", vocab_size=500, **OWN["char-bpe"])
    whole = own("char-bpe")
    rounds()
    assert train(iter(FIRST), base=tmp_path, vocab_size=700).spec == whole.spec


def test_each_size_of_an_extension_is_that_of_a_run_of_its_own(train, tmp_path):
    """The smaller has no room for all the characters."""
    base = saved(llama_like(), tmp_path / "base")
    for size, ours in train(iter(SECOND), base=base, vocab_size=[510, 650]).items():
        assert ours.spec == train(iter(SECOND), base=base, vocab_size=size).spec
        assert len(ours) == size


def test_added_tokens_keep_their_ids_and_are_found_as_before(train, tmp_path):
    """As in Pythia: a normaliser, and runs of spaces that are matched after it, past the model."""
    spec = own("byte-bpe").spec
    spaces = {"normalized": True, "special": False}
    added = [added_token(700 + at, " " * (4 - at)) | spaces for at in range(3)]
    base = Tokenizer(spec | {"added_tokens": spec["added_tokens"] + added})
    out = tmp_path / "out"
    ours = train(iter(SECOND), base=saved(base.spec, tmp_path / "base"), output=out, vocab_size=760)
    assert base.vocab.items() <= ours.vocab.items() and len(ours) == 760
    assert encoded(ours, ["    "])[0].ids == [700]
    assert_base_ids(base, ours, out)
    assert_bytes_per_token(base, ours, out, SECOND)


def test_like_gpt2_has_the_merges_of_train_new_from_iterator(train, tmp_path, rounds):
    theirs = AutoTokenizer.from_pretrained(GPT2).train_new_from_iterator(FIRST, 600)
    rounds()
    ours = train(iter(FIRST), like=GPT2, output=tmp_path, vocab_size=600)
    model = json.loads(theirs.backend_tokenizer.to_str())["model"]
    assert (ours.vocab, ours.spec["model"]["merges"]) == (model["vocab"], model["merges"])
    loaded = AutoTokenizer.from_pretrained(tmp_path)
    assert loaded(SECOND) == theirs(SECOND)
    assert loaded.special_tokens_map == theirs.special_tokens_map
    assert_base_ids(Tokenizer.load(GPT2), ours, tmp_path)


@pytest.mark.parametrize("model", OWN)
def test_like_one_of_ours_equals_training_with_its_options(train, tmp_path, rounds, model):
    own(model).save(tmp_path / "old")
    direct, out = train(iter(SECOND), model=model, vocab_size=600, **OWN[model]), tmp_path / "out"
    rounds()
    ours = train(iter(SECOND), like=tmp_path / "old", output=out, vocab_size=600)
    assert (ours.spec, ours.config) == (direct.spec, direct.config)
    assert_base_ids(own(model), ours, out)
    # The figures count the words of training, and a saved file may join a lone space to its run.
    assert_bytes_per_token(own(model), ours, out, SECOND, error=0.01)


@pytest.mark.parametrize("name", [BERT, T5])
def test_like_keeps_all_but_the_vocabulary(train, tmp_path, name):
    old = Tokenizer.load(name)
    ours = train(iter(FIRST), like=name, output=tmp_path, vocab_size=600, special_tokens=["<n>"])
    assert len(ours) == 600 and "<0x41>" not in ours.vocab
    for part in ("normalizer", "pre_tokenizer", "decoder"):
        assert ours.spec[part] == old.spec[part]
    added = [[each["content"] for each in t.spec["added_tokens"]] for t in (old, ours)]
    assert added[1] == [*added[0], "<n>"]
    before, after = map(AutoTokenizer.from_pretrained, (name, tmp_path))
    assert after.special_tokens_map == before.special_tokens_map
    ids = after("", "ᚠ")
    assert ids.keys() == before("").keys() and after.unk_token_id in ids["input_ids"]
    assert after.decode(ids["input_ids"]) == before.decode(before("", "\U00016a41").input_ids)
    assert after(SECOND, add_special_tokens=False)["input_ids"] == ours.encode_batch(SECOND)
    assert_base_ids(old, ours, tmp_path)
    assert_bytes_per_token(old, ours, tmp_path, FIRST)


def test_like_gemma_spaces_merge_into_their_added_tokens(train, tmp_path):
    spec = llama_like()
    runs = [added_token(0, "▁" * size) | {"special": False} for size in (2, 3, 4)]
    old = saved(spec | {"added_tokens": spec["added_tokens"] + runs}, tmp_path / "old")
    ours = train(iter(FIRST + ["a     b"] * 50), like=old, vocab_size=600)
    assert sorted(ours.vocab.values()) == list(range(600))
    assert encoded(ours, ["a     b"])[0].tokens[1].startswith("▁▁")
    assert not any(c.isdigit() for name in list(ours.vocab)[261:] if len(name) > 1 for c in name)


def test_user_tokens_that_are_scored_pieces_are_kept(train, tmp_path):
    options, old = (
        {"model": "unigram", "user_tokens": ["<td>", "     ", "\t\t\t"]},
        tmp_path / "old",
    )
    train(iter(FIRST), output=old, vocab_size=700, **options)
    direct = train(iter(SECOND), vocab_size=600, **options)
    like = train(iter(SECOND), like=old, vocab_size=600)
    pruned = bpe_spark.prune(iter(["a b"]), tokenizer=old, vocab_size=300, quiet=True)
    text = "<td>a\t\t\tb      c"
    assert encoded(like, [text])[0].tokens == encoded(direct, [text])[0].tokens
    assert {"<td>", "▁▁▁▁▁", "\t\t\t"} <= set(encoded(pruned, [text])[0].tokens)


def test_a_user_token_of_the_base_can_be_made_special(train, tmp_path):
    train(iter(FIRST), output=tmp_path, vocab_size=300, user_tokens=["<a>", "<b>"])
    ours = train(iter(SECOND), base=tmp_path, vocab_size=305, special_tokens=["<a>"])
    assert ours.decode(ours.encode("<a><b>"), skip_special_tokens=True) == "<b>"


def test_parity_from_counts_the_tokens_of_the_base(train):
    def extended(**options):
        inputs = {"first": iter(FIRST), "second": iter(["ᚠᚢᚦᚨᚱ ᚲᚷᚹ"] * 2)}
        return bpe_spark.train(inputs, base=GPT2, add_tokens=20, **options).merges[50_000:]

    plain, fair = extended(), extended(parity_ratios=[1, 9], parity_from=50_267)
    assert plain[:10] == fair[:10] and plain[10] != fair[10]
    for turn, message in (10, "at least the base's 50,257"), (50_277, "under the final size"):
        with pytest.raises(BpeSparkError, match=message):
            extended(parity_ratios=[1, 9], parity_from=turn)


@pytest.mark.parametrize("extends", [False, True])
def test_under_parity_a_small_language_keeps_its_script(train, tmp_path, extends):
    options = {"base": saved(llama_like(), tmp_path)} if extends else {"model": "char-bpe"}

    def vocab(**parity):
        inputs = {"large": iter(LATIN * 10), "small": iter(["ᚠᚢᚦ ᚠᚢᚦ"])}
        return train(inputs, vocab_size=600, **options, **parity).vocab

    assert "ᚠ" not in vocab() and "ᚠ" in vocab(parity_ratios=[1, 1])


def naive_parts(name, ranks):
    """The last merge in the token's own text, if that makes it."""
    pieces = list(name)
    while merges := [
        (ranks[pair], at) for at, pair in enumerate(pairwise(pieces)) if pair in ranks
    ]:
        if len(pieces) == 2:
            return pieces
        at = min(merges)[1]
        pieces[at : at + 2] = [pieces[at] + pieces[at + 1]]
    return []


def naive_pruned(old, texts, size, stays, parts=None):
    counts = Counter(id_ for each in encoded(old, texts) for id_ in each.ids)
    added = {each["content"] for each in old.spec["added_tokens"]}
    ranks = {pair: rank for rank, pair in enumerate(old.merges)}
    kept = {name: [] if name in added else naive_parts(name, ranks) for name in old.vocab}
    kept |= parts or {}
    while len(kept) > size:
        leaves = kept.keys() - added - {part for parts in kept.values() for part in parts}
        going = min(
            (name for name in leaves if not stays(name)),
            key=lambda name: (counts[old.vocab[name]], -old.vocab[name]),
        )
        for part in kept.pop(going):
            counts[old.vocab[part]] += counts[old.vocab[going]]
    return sorted(kept, key=old.vocab.get)


def is_character(name):
    return len(name.removeprefix("##")) == 1


def is_byte(name):
    return name in (*BYTE_TOKENS, "▁")


@pytest.mark.parametrize(
    ("old", "stays"),
    [
        (lambda: own("byte-bpe"), is_character),
        (lambda: own("char-bpe"), is_byte),
        (lambda: Tokenizer(llama_like()), is_byte),
        (lambda: own("wordpiece"), is_character),
        (lambda: own("unigram"), is_byte),
    ],
    ids=["byte-bpe", "char-bpe", "llama-like", "wordpiece", "unigram"],
)
def test_pruning_equals_a_naive_one(tmp_path, rounds, old, stays):
    old, out = old(), tmp_path / "out"
    old.save(tmp_path / "old")
    rounds()
    options = {"tokenizer": tmp_path / "old", "output": out, "quiet": True, "partitions": 3}
    ours = bpe_spark.prune(iter(SECOND), vocab_size=400, **options)
    names = naive_pruned(old, SECOND, 400, stays)
    assert ours.vocab == {name: id_ for id_, name in enumerate(names)}
    model = ours.to_tokenizers().model
    for name in {left + right for left, right in ours.merges}:
        assert [each.value for each in model.tokenize(name)] == [name]
    texts = [*FIRST, *"".join(FIRST).split()]
    for before, after in zip(encoded(old, texts), encoded(ours, texts), strict=True):
        assert ours.decode(after.ids) == old.decode(before.ids)
        assert after.tokens == before.tokens or not set(before.tokens) <= ours.vocab.keys()
    assert ours.encode_batch(SECOND) == [each.ids for each in encoded(ours, SECOND)]
    assert_base_ids(old, ours, out)
    assert_bytes_per_token(old, ours, out, SECOND)


@pytest.mark.parametrize(("prefix", "suffix"), [("", "</w>"), ("##", ""), ("##", "</w>")])
def test_a_bpe_whose_tokens_have_marks_is_pruned_as_a_naive_one_would(tmp_path, prefix, suffix):
    marks = {"continuing_subword_prefix": prefix, "end_of_word_suffix": suffix}
    library = tokenizers.Tokenizer(tokenizers.models.BPE(unk_token="<unk>", **marks))
    library.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    trainer = tokenizers.trainers.BpeTrainer(vocab_size=500, special_tokens=["<unk>"], **marks)
    texts = [text.replace("#", "") for text in LATIN]
    library.train_from_iterator(texts, trainer)
    old = Tokenizer(json.loads(library.to_str()))
    folder = saved(old.spec, tmp_path / "old")
    ours = bpe_spark.prune(iter(texts[:50]), tokenizer=folder, vocab_size=350, quiet=True)
    parts = {left + right.removeprefix(prefix): [left, right] for left, right in old.merges}
    names = naive_pruned(old, texts[:50], 350, lambda name: name not in parts, parts)
    assert ours.vocab == {name: id_ for id_, name in enumerate(names)}
    assert ours.merges == [tuple(parts[name]) for name in names if name in parts]
    prune = partial(bpe_spark.prune, tokenizer=folder, vocab_size=350, quiet=True)
    count = partial(bpe_spark.count, output=tmp_path / "counts", overwrite=True, quiet=True)
    with pytest.raises(BpeSparkError, match="Give `count` that tokenizer as --base"):
        prune(counts=count(iter(texts[:50])))
    assert prune(counts=count(iter(texts[:50]), base=folder)).spec == ours.spec
    assert ours.encode_batch(texts) == [each.ids for each in encoded(ours, texts)]


def test_a_token_that_spans_a_space_is_counted(tmp_path):
    """Gemma has ">▁</"."""
    model = llama_like()["model"]
    vocab = model["vocab"] | {"-▁": 500, "-▁-": 501}
    model = model | {"vocab": vocab, "merges": [["-", "▁"], ["-▁", "-"], *model["merges"]]}
    old = saved(llama_like() | {"model": model}, tmp_path)
    ours = bpe_spark.prune(iter(["a- -b"]), tokenizer=old, vocab_size=266, quiet=True)
    assert "-▁-" in encoded(ours, ["a- -b"])[0].tokens


def test_ids_close_up_everywhere_in_the_folder(tmp_path, corpus):
    old = AutoTokenizer.from_pretrained("FacebookAI/roberta-base")
    old.add_special_tokens({"pad_token": "<late>", "cls_token": "<first>"})
    old.backend_tokenizer.enable_padding(pad_id=old.pad_token_id, pad_token="<late>")
    old.save_pretrained(tmp_path / "old")
    (tmp_path / "old/added_tokens.json").write_text(json.dumps(old.get_added_vocab()))
    (tmp_path / "old/tokenizer.model").write_text("the old vocabulary")
    out = tmp_path / "out"
    main([*f"prune {corpus} --tokenizer {tmp_path}/old --vocab-size 900 -o {out}".split()])
    new, ours = AutoTokenizer.from_pretrained(out), Tokenizer.load(out)
    assert len(new) == 900 and new.special_tokens_map == old.special_tokens_map
    assert ours.spec["padding"]["pad_id"] == new.pad_token_id >= 898 and new.mask_token_id == 897
    assert json.loads((out / "added_tokens.json").read_text()) == new.get_added_vocab()
    assert not (out / "tokenizer.model").exists()
    assert new("a <mask>").tokens() == old("a <mask>").tokens()
    assert ids_in_tokenizers_1(out / "tokenizer.json", SECOND[:1]) == ours.encode_batch(SECOND[:1])
    again = bpe_spark.train(corpus, base=out, add_tokens=100, quiet=True)
    assert len(again) == 1000 and ours.vocab.items() <= again.vocab.items()


def test_weights_and_stored_counts_serve_pruning(tmp_path):
    old = saved(own("byte-bpe").spec, tmp_path / "old")
    options = {"tokenizer": old, "vocab_size": [300, 400], "quiet": True}
    repeated = bpe_spark.prune(iter(FIRST + SECOND * 3), **options)
    counts = bpe_spark.count(iter(FIRST), like=old, output=tmp_path / "counts", quiet=True)
    weighted = bpe_spark.prune({"b": iter(SECOND)}, counts=counts, weights={"b": 3}, **options)
    assert [each.spec for each in weighted.values()] == [each.spec for each in repeated.values()]


@pytest.mark.parametrize("model", OWN)
def test_counts_like_one_of_ours_prune_it_as_their_text_does_or_not_at_all(tmp_path, model):
    old = tmp_path / "old"
    own(model).save(old)
    counts = bpe_spark.count(iter(SECOND), like=old, output=tmp_path / "counts", quiet=True)
    prune = partial(bpe_spark.prune, tokenizer=old, vocab_size=500, quiet=True)
    if model in ("char-bpe", "unigram"):  # Their files join runs of spaces that `count` cuts.
        with pytest.raises(BpeSparkError, match="Give the text itself"):
            prune(counts=counts)
    else:
        assert prune(counts=counts).spec == prune(iter(SECOND)).spec


def test_counts_of_the_same_pattern_serve_and_others_are_told_the_way_out(tmp_path):
    counts = bpe_spark.count(iter(FIRST), output=tmp_path / "counts", quiet=True)
    prune = partial(bpe_spark.prune, vocab_size=2500, quiet=True)
    assert prune(counts=counts, tokenizer=GPT2).spec == prune(iter(FIRST), tokenizer=GPT2).spec
    with pytest.raises(BpeSparkError, match="Give `count` that tokenizer as"):
        prune(counts=counts, tokenizer=BERT)
    old = saved(llama_like(), tmp_path / "old")
    counts = bpe_spark.count(iter(FIRST), like=old, output=tmp_path / "finer", quiet=True)
    with pytest.raises(BpeSparkError, match="Give the text itself"):
        prune(counts=counts, tokenizer=old, vocab_size=400)


def test_spark_gives_the_same_files_in_many_rounds(spark, tmp_path, small_budget):
    old = saved(llama_like(), tmp_path)
    calls = [
        partial(bpe_spark.train, base=old, vocab_size=640),
        partial(bpe_spark.train, like=old, vocab_size=420),
        partial(bpe_spark.prune, tokenizer=old, vocab_size=400),
    ]
    with no_session():
        expected = [call(iter(SECOND), quiet=True).files() for call in calls]
    small_budget(symbols=2500, tables=24 << 20)
    frame = spark.createDataFrame([(text,) for text in SECOND], "text string")
    assert [call(frame, spark=spark, quiet=True).files() for call in calls] == expected


def test_a_rerun_does_nothing_unless_the_base_has_changed(tmp_path, corpus, capsys):
    base = saved(own("byte-bpe").spec, tmp_path / "base")
    options = {"base": base, "output": tmp_path / "out"}
    bpe_spark.train(corpus, add_tokens=10, **options)
    bpe_spark.train(corpus, vocab_size=710, **options)
    assert "nothing to do" in capsys.readouterr().err
    (base / "chat_template.jinja").write_text("{{ messages }}")
    with pytest.raises(BpeSparkError, match="already holds another tokenizer"):
        bpe_spark.train(corpus, add_tokens=10, **options)
    with pytest.raises(BpeSparkError, match="is an input"):
        bpe_spark.prune(corpus, tokenizer=base, output=base, vocab_size=300, overwrite=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"base": T5}, "no merges to carry on from. Train a new one with `like`"),
        ({"base": GPT2, "like": GPT2}, "Give one of them"),
        ({"base": GPT2, "add_tokens": 5, "vocab_size": 30_000}, "Give one of them"),
        ({"add_tokens": 5}, "needs `base`"),
        ({"base": GPT2, "add_tokens": 1, "reserved_tokens": 2}, "`add_tokens` 1 .* least is 2"),
        ({"like": BERT, "lowercase": True}, "leave out lowercase"),
        ({"like": BERT, "model": "unigram"}, "leave out `model`"),
        ({"tokenizer": BERT, "vocab_size": 1000}, "the least is 1,999"),
        ({"tokenizer": BERT, "vocab_size": 30_522}, "nothing to prune"),
    ],
)
def test_what_cannot_be_done_is_refused(corpus, options, message):
    with pytest.raises(BpeSparkError, match=message):
        (bpe_spark.prune if "tokenizer" in options else bpe_spark.train)(corpus, **options)
