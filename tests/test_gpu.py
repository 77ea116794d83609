"""The GPU's encoder against the CPU's: on a GPU if there is one, and else on the simulator."""

import json
import os
import pickle
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from itertools import pairwise
from types import SimpleNamespace

import gpus
import numba
import numpy as np
import pyarrow as pa
import pytest
import test_segmenter
from corpora import mixed_text
from pyspark import TaskContext
from pyspark.resource import ResourceInformation
from test_encoder import IN_LIBRARY, ON_KERNELS, PIECES, expected, modern, small

import bpe_spark
from bpe_spark import BpeSparkError
from bpe_spark.engine.spark import gpus as spark_gpus
from bpe_spark.tokenizer.byte_level import name_of
from bpe_spark.tokenizer.encoder import Encoder
from bpe_spark.tokenizer.gpu import encoder as gpu_encoder
from bpe_spark.tokenizer.gpu.encoder import GpuEncoder

# The simulator's numbers are numpy's, which warn where a hash wraps around.
pytestmark = pytest.mark.filterwarnings("ignore:overflow encountered in scalar")
SCALE = 30 if gpus.HAS_GPU else 1
LOAD_BYTES = 1500
KERNELS = {
    *("classify", "run_automaton", "mark_words", "mark_runs", "uncut_whole_words", "merge_runs"),
    *("count_chunks", "pack", "move_places"),
}
OTHER_MODELS = {"bert": "WordPiece", "t5": "Unigram"}
LARGE = {"gpt2", "smollm2", "roberta"}


@pytest.fixture(scope="module")
def lane():
    """The module that launches kernels, with small loads. Simulated launches are `watched`."""
    if not find_spec("numba_cuda"):
        pytest.skip("needs the gpu extra")
    with pytest.MonkeyPatch.context() as patch:
        if not gpus.HAS_GPU:
            patch.setenv("NUMBA_ENABLE_CUDASIM", "1")
            numba.config.reload_config()
        from bpe_spark.tokenizer.gpu import lane

        def launch(kernel, stream, count, *arguments, launch=lane.launch):
            launch(kernel, stream, count, *(arguments if gpus.HAS_GPU else gpus.watched(arguments)))

        patch.setattr(lane, "launch", launch)
        patch.setattr(gpu_encoder, "LOAD_BYTES", LOAD_BYTES)
        patch.setattr(gpu_encoder, "_gpus", {})
        yield lane
    numba.config.reload_config()


def random_texts(seed, count=10):
    rng = random.Random(seed)
    return ["".join(rng.choices(PIECES, k=rng.randint(0, 8))) for _ in range(count * SCALE)]


def encoded(encoder, texts, rows=4):
    """The ids of each text. They go in batches of `rows`, as slices of one array."""
    table = pa.record_batch({"text": pa.array(texts, pa.string())})
    batches = [table[start : start + rows] for start in range(0, len(texts), rows)]
    results = list(encoder.encode_batches(batches))
    assert [batch for batch, _, _ in results] == batches
    assert {ids.dtype for _, ids, _ in results} == {encoder.dtype}
    return [ids[start:end].tolist() for _, ids, ends in results for start, end in pairwise(ends)]


def split_by(*patterns):
    splits = [
        {"type": "Split", "pattern": {"Regex": each}, "behavior": "Isolated", "invert": False}
        for each in patterns
    ]
    last = small()["pre_tokenizer"] | {"use_regex": False}
    return small() | {"pre_tokenizer": {"type": "Sequence", "pretokenizers": [*splits, last]}}


@pytest.mark.parametrize("name", sorted(ON_KERNELS.keys() - OTHER_MODELS.keys() - LARGE))
def test_ids_equal_the_librarys(lane, name):
    spec, texts = ON_KERNELS[name](), [*random_texts(name), *mixed_text(3 * SCALE), " zqzq"]
    assert encoded(GpuEncoder(spec), texts) == expected(spec, texts)


@pytest.mark.parametrize("seed", range(16 * SCALE))
@pytest.mark.parametrize("models", ["test_byte_level_merges", "test_character_merges"])
def test_random_vocabularies(lane, monkeypatch, models, seed):
    """Those that the CPU's kernels are tested on, with each word as a document."""

    def check(rng, model, words, byte_level=False, space_marker=False):
        spec = test_segmenter.file_of(model, byte_level)
        if byte_level:
            spec["pre_tokenizer"] = spec["pre_tokenizer"] | {"use_regex": False}
            words = [word.decode(errors="ignore") for word in words]
        elif space_marker:
            spec["normalizer"] = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}
        tokens = [name for name in model["vocab"] if len(name) in (3, 5)][:3]
        texts = [word[:20] for word in rng.sample(words, 12)] + tokens + [max(words, key=len)[:70]]
        assert encoded(GpuEncoder(spec), texts) == expected(spec, texts)

    monkeypatch.setattr(test_segmenter, "check", check)
    getattr(test_segmenter, models)(seed)


@pytest.mark.parametrize(
    "patterns",
    [(r"\S+\s|\s+", r"[a-m]+e|\p{N}{1,3}"), (r"(\w)\1|\s+",), ()],
    ids=["two passes", "no automaton", "no pattern"],
)
def test_patterns(lane, patterns):
    spec, texts = split_by(*patterns), random_texts(1)
    assert encoded(GpuEncoder(spec), texts) == expected(spec, texts)


def test_a_word_that_ends_inside_a_character_is_not_cut_as_if_it_were_whole(lane):
    """A pattern after `ByteLevel` sees bytes. Whole, "é" is merged before "a" can take its half."""
    a, lead, last = name_of("aé".encode())
    names = dict.fromkeys([a, lead, last, lead + last, a + lead, *name_of(bytes(range(256)))])
    vocab = {name: id_ for id_, name in enumerate(names)}
    spec = split_by(".{1,2}") | {"added_tokens": []}
    spec["model"] = {"type": "BPE", "vocab": vocab, "merges": [[lead, last], [a, lead]]}
    spec["pre_tokenizer"]["pretokenizers"].reverse()
    assert encoded(GpuEncoder(spec), ["aé", "aaé"]) == [[4, 2], [0, 0, 3]]


def test_the_watch_on_simulated_arrays_sees_a_race():
    cells = gpus.Watched(np.zeros(2))
    with ThreadPoolExecutor(1) as other:
        other.submit(cells.__getitem__, 0).result()
    cells[1] = cells[0]
    with pytest.raises(AssertionError, match="a race"):
        cells[0] = 1


@pytest.mark.parametrize("rounds", [2, 64])
def test_words_whose_chunks_take_many_rounds_to_agree(lane, monkeypatch, rounds):
    monkeypatch.setattr(lane, "MOST_ROUNDS", rounds)
    spec, texts = modern("llama3"), ["a" + "1234567" * 80, "x" + " " * 400 + "\ny"]
    assert encoded(GpuEncoder(spec), texts) == expected(spec, texts)


def test_giant_words_and_documents_among_inserted_ids(lane):
    texts = [None, "", "=" * 192, "=" * 193, "a<|eot|>" + "-" * 300 + "<|eot|><tool>" + "o" * 250]
    texts += ["the " * LOAD_BYTES, "", "", "", "", "-" * 200, " zqzq", "", "<|eot|>"]
    options = {"bos": "<tool>", "eos": "<|eot|>"}
    wanted = encoded(Encoder(modern("llama3"), **options), texts)
    encoder = pickle.loads(pickle.dumps(GpuEncoder(modern("llama3"), **options)))
    assert encoded(encoder, texts, rows=2) == wanted
    assert encoder.encode(pa.array([], pa.string()))[1].tolist() == [0]


def test_a_gpu_that_gives_other_ids_is_stopped(lane, monkeypatch):
    def ids(self, offsets, ids=lane.Lane.ids):
        found, places = ids(self, offsets)
        return found ^ np.uint32(1), places

    monkeypatch.setattr(lane.Lane, "ids", ids)
    with pytest.raises(BpeSparkError, match="GPU 0 gave other ids than the CPU"):
        encoded(GpuEncoder(small()), ["", "", "", "", "the first text"])


@pytest.mark.parametrize("name, cause", [*OTHER_MODELS.items(), ("dropout", "it sets dropout")])
def test_other_models_are_refused_by_name(name, cause):
    with pytest.raises(BpeSparkError, match=f"--device cuda .*{cause}.*--device cpu"):
        GpuEncoder((ON_KERNELS | IN_LIBRARY)[name]())


@pytest.mark.parametrize("options", [{}, {"format": "megatron", "shuffle": 1, "validation": 0.3}])
def test_shards_and_manifest_are_the_cpus(lane, monkeypatch, tmp_path, options):
    monkeypatch.setattr(gpu_encoder, "_gpus", {})
    (tmp_path / "tokenizer.json").write_text(json.dumps(small()))
    for number in range(3):
        (tmp_path / f"{number}.txt").write_text("".join(mixed_text(4, seed=number)))
    options = options | {"tokenizer": tmp_path / "tokenizer.json", "eos": "<|endoftext|>"}
    inputs, written = sorted(tmp_path.glob("*.txt")), []
    for device in ("cpu", "cuda"):
        bpe_spark.encode(inputs, output=tmp_path / "out", device=device, quiet=True, **options)
        folder = (tmp_path / "out").rename(tmp_path / device)
        files = filter(lambda path: path.is_file(), folder.rglob("*"))
        written.append({path.relative_to(folder): path.read_bytes() for path in files})
    assert written[0] == written[1] and len(written[0]) > 3
    assert gpu_encoder._gpus, "no GPU was used"


def without_simulator(*command, **variables):
    variables = os.environ | {"NUMBA_ENABLE_CUDASIM": "0"} | variables
    return subprocess.run([sys.executable, *command], env=variables, capture_output=True, text=True)


def test_every_kernel_compiles_once_and_has_no_floats(lane, monkeypatch, tmp_path):
    """The simulator checks no types, and numba makes a float of a uint64 that meets an int."""
    launches, launch = [], lane.launch

    def recorded(kernel, stream, count, *arguments):
        name = kernel.py_func.__module__, kernel.py_func.__name__
        launches.append((*name, gpus.samples((count, *arguments))))
        launch(kernel, stream, count, *arguments)

    monkeypatch.setattr(lane, "launch", recorded)
    for name in ("llama3", "llama2", "wide", "unk for a byte"):
        encoded(GpuEncoder(ON_KERNELS[name]()), ["the text"])
    (path := tmp_path / "launches").write_bytes(pickle.dumps(launches))
    done = without_simulator(gpus.__file__, path)
    assert not done.returncode, done.stderr
    compiled = pickle.loads(path.read_bytes())
    assert sorted(name for name, _ in compiled) == sorted(KERNELS)
    assert all(".entry" in ptx and ".f64" not in ptx for _, ptx in compiled)


def test_with_no_gpu_there_is_one_line_and_no_folder(tmp_path, corpus):
    (tmp_path / "tokenizer.json").write_text(json.dumps(small()))
    command = "encode", corpus, "--tokenizer", tmp_path, "-o", tmp_path / "out", "--device", "cuda"
    done = without_simulator("-m", "bpe_spark", *command, CUDA_VISIBLE_DEVICES="")
    cause = "found no NVIDIA GPU" if find_spec("numba_cuda") else "cannot load numba-cuda"
    assert done.returncode and done.stderr.startswith(f"error: --device cuda {cause}")
    assert done.stderr.endswith(("use --device cpu.\n", "bpe-spark with its `gpu` extra.\n"))
    assert done.stderr.count("\n") == 1 and not (tmp_path / "out").exists()


def test_spark_must_give_its_tasks_a_gpu(spark, tmp_path):
    (tmp_path / "tokenizer.json").write_text(json.dumps(small()))
    frame = spark.createDataFrame([("a",)], ["text"])
    with pytest.raises(BpeSparkError, match=r"spark\.task\.resource\.gpu\.amount"):
        bpe_spark.encode(frame, tokenizer=tmp_path, device="cuda")


def test_a_gpu_that_spark_names_by_uuid_becomes_the_only_one_of_its_worker(monkeypatch):
    def assigned(address):
        task = SimpleNamespace(resources=lambda: {"gpu": ResourceInformation("gpu", [address])})
        monkeypatch.setattr(TaskContext, "get", lambda: task)
        return spark_gpus.assigned_gpu(), os.environ["CUDA_VISIBLE_DEVICES"]

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1,2")
    monkeypatch.setattr(spark_gpus, "_uuid_in_use", None)
    assert assigned("2") == (2, "0,1,2")
    assert assigned("MIG-e6af58f0") == assigned("MIG-e6af58f0") == (0, "MIG-e6af58f0")
    with pytest.raises(BpeSparkError, match="Give each executor one GPU"):
        assigned("MIG-7e5552bf")


def test_a_model_that_no_gpu_runs_is_refused_before_one_is_looked_for(tmp_path, corpus):
    (tmp_path / "tokenizer.json").write_text(json.dumps(ON_KERNELS["bert"]()))
    with pytest.raises(BpeSparkError, match="model is WordPiece"):
        bpe_spark.encode(corpus, tokenizer=tmp_path, output=tmp_path / "out", device="cuda")


def test_partitions_are_said_to_be_unused(lane, monkeypatch, tmp_path, capsys):
    monkeypatch.setattr(gpu_encoder, "_gpus", {})
    (tmp_path / "tokenizer.json").write_text(json.dumps(small()))
    options = {"tokenizer": tmp_path, "output": tmp_path / "out", "partitions": 3, "quiet": True}
    bpe_spark.encode(iter(["the text"]), device="cuda", **options)
    assert "`partitions` is not used" in capsys.readouterr().err
