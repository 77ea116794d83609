import json
import os
import shutil
import subprocess
from collections import Counter
from html.parser import HTMLParser
from itertools import pairwise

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
from bpe_spark.commands.evaluate.tokens import Tokens, script_of
from bpe_spark.commands.evaluate.words import character_kinds, count_text
from bpe_spark.kernels.words import from_strings

GPT2, BERT, T5 = "openai-community/gpt2", "google-bert/bert-base-uncased", "google-t5/t5-small"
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
    assert round_trip._compare(*from_strings(pa.array([text])), ids, ends, *table) == [expected]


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
    curve = Tokens.of(tokenizer, len(tokenizer)).shorter_vocabularies(counts)
    for merges in (0, 1, 50, 200, len(tokenizer.merges)):
        assert curve[merges] == len(ids_with(merges))


def test_there_is_no_curve_where_it_would_be_wrong(tiny):
    spec = Tokenizer.load(tiny).spec
    for change in ({"ignore_merges": True}, {"merges": spec["model"]["merges"][::-1]}):
        assert Tokens.of(Tokenizer(spec | {"model": spec["model"] | change}), 700).merges is None


def test_tokens_are_compared_by_their_bytes(evaluation, tokenizers):
    def spellings(name, *tokens):
        every = Tokens.of(tokenizers[name], len(tokenizers[name])).spellings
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


def test_decoding_works_under_tokenizers_1(tokenizers):
    ids = {BERT: [7592, 2075, 100, 1010], T5: [8, 53, 2, 1]}
    given = [
        [round_trip.RoundTrip(tokenizers[name], None)._spec, each] for name, each in ids.items()
    ]
    code = (
        "result = [tokenizers.Tokenizer.from_str(json.dumps(spec)).compile()"
        ".decode(ids, skip_special_tokens=False) for spec, ids in argument]"
    )
    expected = [tokenizers[name].to_tokenizers().decode(each, False) for name, each in ids.items()]
    assert under_tokenizers_1(code, given) == expected


def test_scripts():
    tokens = [b" the", "。日の".encode(), "ーン".encode(), b"\xe6\x97", b" 12", b"\n ", b"),"]
    kinds = ["Latin", "Han", "Katakana", "part of a character", "digits", "white space"]
    assert list(map(script_of, tokens)) == [*kinds, "punctuation"]


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.text = Counter(), [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags[tag] += 1
        self.links += [value for name, value in attributes if name.endswith(("src", "href"))]

    def handle_data(self, data):
        self.text += data


def check_page(html):
    page = Page(html)
    assert not {"script", "img", "b", "i", "link"} & page.tags.keys()
    assert all(link.startswith("#") for link in page.links)
    assert not regex.search(r"url\((?!#)|@import", html)
    assert page.tags["svg"] == 10
    for text in (MARKUP, "<i>lower</i>", *TEXTS):
        assert text in page.text


def test_the_files(evaluation):
    result, output = evaluation
    assert sorted(path.name for path in output.iterdir()) == ["evaluation.json", "report.html"]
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
