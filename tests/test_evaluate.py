import json
import os
import shutil
import subprocess
from collections import Counter
from functools import partial
from html.parser import HTMLParser
from itertools import pairwise, product
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import regex
from corpora import mixed_text
from generations import under_tokenizers_1
from hypothesis import given
from hypothesis import strategies as st

import bpe_spark
from bpe_spark import BpeSparkError, Tokenizer
from bpe_spark.cli import main
from bpe_spark.commands.evaluate import round_trip
from bpe_spark.commands.evaluate.metrics import Candidate
from bpe_spark.commands.evaluate.result import RECORD, Evaluation
from bpe_spark.commands.evaluate.tokens import Tokens, script_of
from bpe_spark.commands.evaluate.words import character_kinds, count_text
from bpe_spark.kernels.words import from_strings
from bpe_spark.settings.reading import ReadOptions
from bpe_spark.stages.sources import open_source
from bpe_spark.storage.files import Storage
from bpe_spark.storage.records import fingerprint
from bpe_spark.tokenizer.byte_level import name_of
from bpe_spark.tokenizer.encoder import Encoder
from bpe_spark.tokenizer.tokenizer_json import bpe_model

GPT2, BERT, T5 = "openai-community/gpt2", "google-bert/bert-base-uncased", "google-t5/t5-small"
STORED = Path(__file__).parent / "stored" / "evaluation-0.1.0"
MARKUP = (
    "</div></title><script>document.title='run'</script><img src=x onerror=alert(1)> &lt; {{7*7}}"
)
TEXTS = {
    "mixed": mixed_text(300, seed=1),
    "<b>odd</b> $x$ [red]": [MARKUP, "", "plain words", "two  spaces\n", "a<|endoftext|>\0é\u202e"],
}


def small(model, **options):
    """A tokenizer that `tokenizers` trains, which is quicker to get than one of ours."""
    import tokenizers

    trained = getattr(tokenizers, model)(**options)
    trained.train_from_iterator(mixed_text(500), vocab_size=700, show_progress=False)
    return Tokenizer(json.loads(trained.to_str()))


def tokens_of(tokenizer):
    return Tokens.of(tokenizer, Encoder(tokenizer.spec, threads=None))


@pytest.fixture(scope="module")
def tokenizers():
    made = {"<i>lower</i>": small("ByteLevelBPETokenizer", lowercase=True)}
    return made | {name: Tokenizer.load(name) for name in (GPT2, BERT, T5)}


@pytest.fixture(scope="module")
def evaluation(spark, tokenizers, tmp_path_factory):
    output = tmp_path_factory.mktemp("evaluation")
    inputs = {name: iter(texts) for name, texts in TEXTS.items()}
    return bpe_spark.evaluate(inputs, tokenizers=tokenizers, output=output, spark=spark), output


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny")
    small("ByteLevelBPETokenizer").save(folder)
    return str(folder)


def test_figures_are_those_of_the_library(evaluation, tokenizers):
    for name, tokenizer in tokenizers.items():
        library = tokenizer.to_tokenizers()
        special = set(library.get_added_tokens_decoder())
        unknown = {BERT: 100, T5: 2}.get(name)
        for source, texts in [*TEXTS.items(), (None, [t for each in TEXTS.values() for t in each])]:
            ids = [library.encode(text, add_special_tokens=False).ids for text in texts]
            back = list(zip(texts, library.decode_batch(ids, False), strict=True))
            counts = Counter(id_ for each in ids for id_ in each)
            ordinary = [counts[id_] for id_ in range(len(tokenizer)) if id_ not in special]
            expected = {
                "tokens": counts.total(),
                "bytes_per_token": len("".join(texts).encode()) / counts.total(),
                "characters_per_token": len("".join(texts)) / counts.total(),
                "unused_tokens": ordinary.count(0),
                "rare_tokens": sum(0 < count < 10 for count in ordinary),
                "unknown_tokens": counts[unknown],
                "round_trip_failures": sum(a != b for a, b in back),
                "failures_beyond_white_space": sum(
                    b"".join(a.encode().split()) != b"".join(b.encode().split()) for a, b in back
                ),
            }
            result = evaluation[0].result(name, source)
            assert {key: result[key] for key in expected} == expected, (name, source)
            assert sum(result["scripts"].values()) == counts.total()
            assert result["count_by_rank"][0] == [1, max(counts.values())]
    assert evaluation[0].result(GPT2)["failure"] is None
    failure = evaluation[0].result("<i>lower</i>")["failure"]
    assert failure["text"] != failure["decoded"] == failure["text"].lower()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Don't split — well-known words, 3.14!\n", 5),
        ("吾輩は猫である。", 7),
        ("「コーヒー」とiPhone 15を", 8),
        ("नमस्ते दुनिया\u3000한국어 말", 4),
        ("ที่นี่", 2),
        (" ... 🙂", 0),
    ],
)
def test_what_a_word_is(text, words):
    assert count_text(pa.array([text, text]), character_kinds()) == (2 * len(text), 2 * words)


@given(st.text("ab \n", max_size=8), st.lists(st.text("ab \n", max_size=3), max_size=4))
def test_verdicts_on_decoded_text(text, pieces):
    decoded, ids = "".join(pieces), np.arange(len(pieces), dtype=np.uint32)
    expected = (text != decoded) + ("".join(text.split()) != "".join(decoded.split()))
    table, ends = from_strings(pa.array([*pieces, ""])), np.array([0, len(ids)], np.uint32)
    assert round_trip._compare(*from_strings(pa.array([text])), ids, ends, *table, 0) == [expected]


@pytest.mark.parametrize(
    "model", ["ByteLevelBPETokenizer", "SentencePieceBPETokenizer", "CharBPETokenizer"]
)
def test_the_curve_is_that_of_shorter_lists_of_merges(model):
    tokenizer, texts = small(model), mixed_text(100, seed=2)

    def ids_with(merges):
        model = tokenizer.spec["model"] | {"merges": tokenizer.spec["model"]["merges"][:merges]}
        library = Tokenizer(tokenizer.spec | {"model": model}).to_tokenizers()
        return [id_ for text in texts for id_ in library.encode(text).ids]

    counts = np.bincount(ids_with(None), minlength=len(tokenizer))
    curve = tokens_of(tokenizer).shorter_vocabularies(counts)
    for merges in (0, 1, 50, 200, len(tokenizer.merges)):
        assert curve[merges] == len(ids_with(merges))


def test_there_is_no_curve_where_it_would_be_wrong(tiny):
    spec = Tokenizer.load(tiny).spec
    for change in ({"ignore_merges": True}, {"merges": spec["model"]["merges"][::-1]}):
        assert tokens_of(Tokenizer(spec | {"model": spec["model"] | change})).merges is None


def test_tokens_are_compared_by_their_bytes(evaluation, tokenizers):
    def spellings(name, *tokens):
        every = tokens_of(tokenizers[name]).spellings
        return [every[tokenizers[name].vocab[token]] for token in tokens]

    same = [b" the", b"ing", b","]
    assert spellings(GPT2, "Ġthe", "ing", ",", "Ċ") == [*same, b"\n"]
    assert spellings(BERT, "the", "##ing", ",", "日") == [*same, "日".encode()]
    assert spellings(T5, "▁the", "ing", ",") == same
    gpt2 = tokenizers[GPT2].to_tokenizers()
    texts = {gpt2.decode([id_]) for id_ in range(50256)}
    shared = texts & {name.replace("▁", " ") for name in tokenizers[T5].vocab}
    (overlap,) = (o for o in evaluation[0].record["overlaps"] if o["tokenizers"] == [GPT2, T5])
    assert overlap["shared"] == len(shared) > 10_000


def test_byte_fallback_comes_back(train, corpus):
    candidate = Candidate("ours", train(corpus, model="char-bpe"), 1 << 20)
    documents = pa.array([" a\t𓀀  b\n", "a▁b"])
    encoder, trip = candidate.codec
    ids, ends = encoder.encode(documents)
    assert b"".join(candidate.tokens.spellings[id_] for id_ in ids[: ends[1]]).decode() == str(
        documents[0]
    )
    assert trip.verdicts(documents, ids, ends).tolist() == [round_trip.SAME, round_trip.CHANGED]


def test_decoding_works_under_tokenizers_1():
    tokenizer, ids = small("CharBPETokenizer"), [650, 0, 699, 300]
    code = (
        "result = tokenizers.Tokenizer.from_str(json.dumps(argument[0])).compile()"
        ".decode(argument[1], skip_special_tokens=False)"
    )
    spec = round_trip.RoundTrip(tokenizer, len(tokenizer))._spec
    assert under_tokenizers_1(code, [spec, ids]) == tokenizer.to_tokenizers().decode(ids, False)


FALLBACK = [
    {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
    {"type": "ByteFallback"},
    {"type": "Fuse"},
]
STRIP = {"type": "Strip", "content": " ", "start": 1, "stop": 0}
NAMES = ["a", "▁", "▁▁b", "c▁d", "##e", "##", ".", "' x", "n't", "do not", "'s", "<0x20>", "<0x41>"]


@pytest.mark.parametrize(
    "decoder",
    [
        None,
        {"type": "BPEDecoder", "suffix": "d"},
        {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always"},
        {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first"},
        {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "never"},
        {"type": "WordPiece", "prefix": "##", "cleanup": True},
        {"type": "WordPiece", "prefix": "##", "cleanup": False},
        {"type": "Sequence", "decoders": FALLBACK},
        {"type": "Sequence", "decoders": [*FALLBACK, STRIP]},
        {"type": "Sequence", "decoders": [*FALLBACK, STRIP | {"start": 2}]},
    ],
)
def test_round_trips_decode_as_the_library_does(decoder):
    vocab = {name: id_ for id_, name in enumerate(NAMES)}
    model = {"type": "WordLevel", "vocab": vocab, "unk_token": "a"}
    tokenizer = Tokenizer({"version": "1.0", "model": model, "decoder": decoder})
    trip, library = round_trip.RoundTrip(tokenizer, len(NAMES)), tokenizer.to_tokenizers()
    pairs = np.array(list(product(range(len(NAMES)), repeat=2)), np.uint16)
    texts = library.decode_batch(pairs.tolist(), False)
    assert [trip.decode(pair).decode() for pair in pairs] == texts
    offsets = np.arange(0, pairs.size + 1, 2, dtype=np.uint32)
    assert not trip.verdicts(pa.array(texts), pairs.ravel(), offsets).any()


def test_scripts():
    tokens = [b" the", "。日の".encode(), "ーン".encode(), b"\xe6\x97", b" 12", b"\n ", b"),"]
    kinds = ["Latin", "Han", "Katakana", "part of a character", "digits", "white space"]
    assert list(map(script_of, tokens)) == [*kinds, "punctuation"]


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.ids, self.text = Counter(), [], set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags[tag] += 1
        self.ids.add(dict(attributes).get("id"))
        self.links += [value for name, value in attributes if name.endswith(("src", "href"))]

    def handle_data(self, data):
        self.text += data


def check_page(html):
    page = Page(html)
    assert not {"script", "img", "b", "i", "link"} & page.tags.keys()
    assert all(link.startswith("#") for link in page.links)
    assert not regex.search(r"url\((?!#)|@import", html)
    assert page.tags["svg"] == 10
    assert {link[1:] for link in page.links} <= page.ids
    for text in (MARKUP, "<i>lower</i>", *TEXTS):
        assert text in page.text


def test_the_files(evaluation):
    result, output = evaluation
    assert sorted(path.name for path in output.glob("[!.]*")) == ["evaluation.json", "report.html"]
    stored = json.loads((output / "evaluation.json").read_text())
    assert (stored["format"], stored["version"]) == ("bpe-spark evaluation", 1)
    assert stored["sources"] == result.record["sources"]
    check_page((output / "report.html").read_text("utf-8"))
    assert all(name in str(result) for name in (*TEXTS, "all sources", GPT2))


def test_text_stays_text_in_a_browser(evaluation, tmp_path):
    if not (browser := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("there is no Chromium on the PATH")
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking "
    flags += "disable-component-update disable-sync dump-dom" + " no-sandbox" * (os.geteuid() == 0)
    command = [browser, *(f"--{flag}" for flag in flags.split()), f"--user-data-dir={tmp_path}"]
    page = (evaluation[1] / "report.html").as_uri()
    html = subprocess.run([*command, page], capture_output=True, timeout=120).stdout.decode()
    assert "<title>Tokenizer evaluation</title>" in html
    check_page(html)


def test_partitions_order_and_kind_of_input_change_nothing(spark, tiny, tmp_path):
    texts, path = mixed_text(400, seed=3), tmp_path / "a.txt"
    path.write_bytes("".join(texts).encode())
    frame = spark.createDataFrame([(text,) for text in reversed(texts)], "text string")
    records = [
        bpe_spark.evaluate(inputs, tokenizers=tiny, sample=0.5, partitions=n, spark=spark).record
        for inputs, n in ((path, 1), (path, 3), (frame, 2))
    ]
    assert 150 < records[0]["total"]["documents"] < 250
    assert all(a["total"] == b["total"] for a, b in pairwise(records))


def test_the_command_loses_no_earlier_report(spark, tiny, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "evaluation").mkdir()
    (tmp_path / "a.txt").write_text("one two three\n")
    command = ["evaluate", "a.txt", "--tokenizer", tiny]
    main(command)
    assert "bytes/token" in capsys.readouterr().out
    first = (tmp_path / "evaluation-2/report.html").read_bytes()
    main([*command, "-o", "evaluation-2"])
    (tmp_path / "a.txt").write_text("...\n")
    with pytest.raises(SystemExit):
        main([*command, "-o", "evaluation-2"])
    assert "--overwrite" in capsys.readouterr().err
    assert (tmp_path / "evaluation-2/report.html").read_bytes() == first
    main([*command, "-o", "evaluation-2", "--overwrite"])
    stored = json.loads((tmp_path / "evaluation-2/evaluation.json").read_text())
    assert stored["total"]["results"][0]["tokens_per_word"] is None


def test_bad_input_is_refused(spark, tiny, corpus, tmp_path):
    (tmp_path / "broken.json").write_text('{"model": {"type": "Other"}}')
    for inputs, tokenizers, message in [
        (corpus, [], "no tokenizer"),
        (corpus, [object()], "Save it"),
        (corpus, tmp_path / "missing.json", "not a tokenizer.json"),
        (corpus, tmp_path / "broken.json", "broken.json"),
        (None, tiny, "nothing to read"),
        (iter(["", ""]), tiny, "no text|empty"),
    ]:
        with pytest.raises(BpeSparkError, match=message):
            bpe_spark.evaluate(inputs, tokenizers=tokenizers, spark=spark, quiet=True)


def test_the_same_evaluation_is_known_however_it_is_spelled(tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.txt").write_text("one two three\n")
    (tmp_path / "sub").mkdir()
    evaluate = partial(bpe_spark.evaluate, output="out", quiet=True)
    key = evaluate("a.txt", tokenizers=tiny).record["key"]
    again = evaluate("sub/../a.txt", tokenizers={"ours": Tokenizer.load(tiny)}, sample=1, seed=5)
    assert again.record["key"] == key
    with pytest.raises(BpeSparkError, match="another evaluation"):
        evaluate("a.txt", tokenizers=small("ByteLevelBPETokenizer", lowercase=True))


def test_an_evaluation_of_0_1_opens(tmp_path):
    evaluation = Evaluation.load(STORED)
    assert evaluation.result("tiny", "a.txt")["tokens"] == 12
    assert regex.search(r"tiny +\d+ +95.4% +4.6% +- +-", str(evaluation))
    assert "1.417" in Page(evaluation.html()).text
    Evaluation(json.loads((STORED / "evaluation.json").read_text())).save(tmp_path)
    assert Evaluation.load(tmp_path).record["sources"] == evaluation.record["sources"]
    with pytest.raises(BpeSparkError, match=r"has no evaluation\.json"):
        Evaluation.load(STORED.parent)


def test_an_evaluation_of_0_1_is_replaced_only_by_the_same(tiny, tmp_path):
    path, output = tmp_path / "a.txt", tmp_path / "out"
    path.write_text("one two three\n")
    source = open_source(str(path), [str(path)], ReadOptions(), Storage())
    spec = json.loads(Path(tiny, "tokenizer.json").read_text())
    key = fingerprint(
        [[[str(path), source.identity(as_spelled=True)]], [[tiny, str(spec)]], 1.0, 0]
    )
    RECORD.write(Storage(), str(output), Evaluation.load(STORED).record | {"key": key})
    (output / "report.html").write_text("The report of 0.1.0.")
    with pytest.raises(BpeSparkError, match="another evaluation"):
        bpe_spark.evaluate(path, tokenizers=tiny, output=output, sample=0.9, quiet=True)
    bpe_spark.evaluate(path, tokenizers=tiny, output=output, quiet=True)
    assert Evaluation.load(output).record["sources"][0]["name"] == str(path)


def test_files_that_are_left_out_are_told_of(tiny, tmp_path, capsys):
    (tmp_path / "a.txt").write_text("one two three\n")
    (tmp_path / "b.pdf").write_bytes(b"%PDF-1.4\0")
    bpe_spark.evaluate(tmp_path, tokenizers=tiny, quiet=True)
    assert capsys.readouterr().err.count("warning:") == 1


SENTENCES = {
    "english": ["The figs are sweet.", "He left at noon."],
    "german": ["Die Feigen sind süß.", "Er ging am Mittag fort."],
    "cherokee": ["ᎤᎦᎾᏍᏗ ᎾᏍᎩ.", "ᎢᎦ ᎤᏂᎩᏒᎢ."],
}


def in_parallel(languages, tokenizers, **options):
    inputs = {name: iter(texts) for name, texts in languages.items()}
    return bpe_spark.evaluate(inputs, tokenizers=tokenizers, parallel=True, quiet=True, **options)


def test_languages_are_compared_with_the_first(tokenizers):
    dropping = small("SentencePieceBPETokenizer", unk_token=None)
    wanted = {GPT2: tokenizers[GPT2], BERT: tokenizers[BERT], "dropping": dropping}
    evaluation, library = in_parallel(SENTENCES, wanted), tokenizers[GPT2].to_tokenizers()
    costs = [sum(len(library.encode(text).ids) for text in each) for each in SENTENCES.values()]
    multiples = [evaluation.result(GPT2, name)["multiple_of_first"] for name in SENTENCES]
    assert multiples == [cost / costs[0] for cost in costs]
    expected = sum(abs(a - b) for a in costs for b in costs) / (2 * len(costs) * sum(costs))
    assert evaluation.result(GPT2)["gini"] == pytest.approx(expected)
    for shown in (str(evaluation), Page(evaluation.html()).text):
        assert f"{multiples[2]:.2f}×" in shown and f"{expected:.3f}" in shown
        assert "loses text" in shown
    assert evaluation.result(BERT, "german")["multiple_of_first"] > 1
    for loses_cherokee in (BERT, "dropping"):
        assert evaluation.result(loses_cherokee, "cherokee")["multiple_of_first"] is None
        assert evaluation.result(loses_cherokee)["gini"] is None


def test_how_a_language_was_saved_costs_it_nothing(tiny, tmp_path):
    lines = SENTENCES["german"]
    files = {
        "unix.txt": "\n".join(lines),
        "windows.txt": "\ufeff" + "\r\n \r\n".join(lines) + "\r\n\r\n",
        "records.jsonl": "".join(json.dumps({"text": line}) + "\n" for line in lines),
    }
    for name, content in files.items():
        (tmp_path / name).write_bytes(content.encode())
    paths = [str(tmp_path / name) for name in files]
    main(["evaluate", *paths, "--parallel", "-t", tiny, "-o", str(tmp_path / "out")])
    evaluation = Evaluation.load(tmp_path / "out")
    assert [evaluation.result(tiny, path)["multiple_of_first"] for path in paths] == [1, 1, 1]
    assert evaluation.result(tiny)["gini"] == 0


@pytest.mark.parametrize(
    ("languages", "options", "message"),
    [
        (SENTENCES, {"sample": 0.5}, "other sentences"),
        ({"english": ["One."]}, {}, "english is the only input"),
        (SENTENCES | {"short": ["Un."]}, {}, "english has 2 documents with text and short has 1"),
        (SENTENCES | {"gap": ["Un.", " "]}, {}, "gap has 1"),
    ],
)
def test_inputs_that_are_not_parallel_are_refused(tiny, languages, options, message):
    with pytest.raises(BpeSparkError, match=message):
        in_parallel(languages, tiny, **options)


def test_parallel_inputs_may_skip_no_record(tiny, tmp_path):
    (tmp_path / "a.txt").write_bytes(b"one\n\xff\n")
    (tmp_path / "b.txt").write_bytes(b"\xff\ndeux\n")
    with pytest.raises(BpeSparkError, match="1 bad record"):
        bpe_spark.evaluate(
            sorted(tmp_path.iterdir()), tokenizers=tiny, parallel=True, on_error="skip"
        )


def junk_of(tokenizer, text=""):
    candidate = Candidate("it", tokenizer, 1 << 20)
    encoder = candidate.codec.encoder
    counts = np.bincount(encoder.encode(pa.array([text]))[0], minlength=encoder.vocab_size)
    return candidate.describe(counts)["junk"]


def test_junk_in_a_byte_level_vocabulary():
    merges = [(b"a", b"b"), (b"b", b"c"), (b"a", b"bc"), (b"a", b"1"), (b"\xe6", b"\x97")]
    merges += [(b"ab", b"ab"), (b" ", b"ab")]
    spellings = [bytes([byte]) for byte in range(256)] + [left + right for left, right in merges]
    model = bpe_model(list(map(name_of, spellings)))
    model["merges"] = [list(map(name_of, merge)) for merge in merges]
    junk = junk_of(Tokenizer(small("ByteLevelBPETokenizer").spec | {"model": model}), "abab")
    # "abc" is merged as "ab" and "c", and the split parts letters from digits.
    assert junk["unreachable"] == {"ids": [258, 259], "texts": ["abc", "a1"]}
    assert junk["part_of_a_character"] == {"ids": [260], "texts": [r"\xe6\x97"]}
    assert junk["longest"]["texts"][:3] == ["abab", "abc", " ab"]
    assert junk["unused"]["ids"] == [id_ for id_ in range(263) if id_ != 261]


@pytest.mark.parametrize("unknown", [0, None])
def test_a_piece_that_its_halves_outscore_is_unreachable(unknown):
    pieces = [["?", 0.0], ["▁", -1.0], ["x", -2.0], ["y", -2.0], ["xy", -9.0], ["yx", -3.0]]
    model = {"type": "Unigram", "vocab": pieces, "unk_id": unknown}
    split = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always"}
    junk = junk_of(Tokenizer({"version": "1.0", "pre_tokenizer": split, "model": model}))
    assert junk["unreachable"]["texts"] == ["xy"]


def test_junk_in_real_vocabularies(evaluation, tokenizers):
    junk = {each["name"]: each["junk"] for each in evaluation[0].record["tokenizers"]}
    for name, lists in junk.items():
        assert len(lists["unused"]["ids"]) == evaluation[0].result(name)["unused_tokens"]
    assert junk[GPT2]["longest"]["texts"][0] == "ÃÂ" * 32
    assert junk[GPT2]["unreachable"]["ids"] == []
    # BERT splits at each mark, and around each Han character.
    unreachable = set(junk[BERT]["unreachable"]["texts"])
    assert {"[unused0]", "##日", "##,", "..."} <= unreachable
    assert not any(
        text.removeprefix("##").isascii() and text.removeprefix("##").isalnum()
        for text in unreachable
    )
    assert "[unused0]" in Page(evaluation[0].html()).text


@pytest.mark.parametrize("model", ["byte-bpe", "char-bpe", "wordpiece", "unigram"])
def test_no_token_that_occurs_would_be_called_unreachable(train, corpus, model):
    tokenizer = train(corpus, model=model)
    occurring = set(tokenizer.encode(corpus.read_text("utf-8")))
    junk = junk_of(tokenizer)
    assert len(occurring) > 500 and occurring.isdisjoint(junk["unreachable"]["ids"])
    assert bool(junk["part_of_a_character"]["ids"]) == (model == "byte-bpe")
