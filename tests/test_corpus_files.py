"""Which files are read, and how they are shared among tasks."""

import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import fs

from bpe_spark.corpus.files import InputFile, find_files
from bpe_spark.corpus.ranges import plan_tasks, work_bytes
from bpe_spark.errors import BpeSparkError
from bpe_spark.settings.reading import ReadOptions
from bpe_spark.storage.files import Storage


def make(root, names):
    for name in names.split():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text("x" * (1000 if name.endswith((".py", ".md")) else 100))


def find(root, *inputs, **options):
    given_inputs = [str(root / name) for name in inputs or [""]]
    return find_files(given_inputs, ReadOptions(**options), Storage())


def names(root, listing):
    return " ".join(file.location.removeprefix(f"{root}/") for file in listing.files)


@pytest.mark.parametrize(
    ("data", "others"),
    [
        ("a.txt b/c.TXT.GZ", "_SUCCESS .hidden .git/x _temporary/0/p __MACOSX/a.txt Thumbs.db"),
        ("data/train.parquet", "README.md LICENSE load.py dataset_infos.json logo.png"),
        ("t/data-0.arrow", "dataset_dict.json t/state.json t/cache-0123456789abcdef.arrow"),
        ("train.json.gz", "README.md wiki.py"),
        ("train.txt", "README.md wiki.py"),
        ("AA/wiki_00 train.en", "README.txt corpus.zip"),
        ("a.txt b.jsonl c.md license.csv", "README.md"),
        ("LICENSE README.md _a/__init__.py b.py package.json", "__pycache__/b.pyc icon.png"),
        ("README.md guide.md", ""),
    ],
)
def test_folders(tmp_path, data, others):
    root = tmp_path / "wiki"
    make(root, f"{data} {others}")
    assert names(root, find(root)) == data


def test_formats_and_description(tmp_path):
    make(tmp_path, "set/a.JSONL.zst set/b.Parquet set/c.parquet set/README.md src/a.py src/b.json")
    assert find(tmp_path, "set").describe() == "1 zstd jsonl file (100 B), 2 parquet files (200 B)"
    assert find(tmp_path, "set", input_format="csv").describe().startswith("1 zstd csv file")
    assert find(tmp_path, "src").describe() == "2 text files (1.1 kB)"


def test_globs_order_and_overlap(tmp_path):
    make(tmp_path, "b/2.txt b/1.txt b/c/3.txt a[1].txt a1.txt b/README.md")
    for inputs, expected in {
        ("b/2.txt", "b", "b/../b/1.txt"): "b/2.txt b/1.txt b/c/3.txt",
        ("a[1].txt",): "a[1].txt",
        ("a[0-9].txt",): "a1.txt",
        ("*/*.txt",): "b/1.txt b/2.txt",
        ("**/?.txt",): "b/1.txt b/2.txt b/c/3.txt",
        ("**/README.md",): "b/README.md",
        ("*",): "a1.txt a[1].txt b/1.txt b/2.txt b/c/3.txt",
        ("",): "a1.txt a[1].txt b/1.txt b/2.txt b/c/3.txt",
    }.items():
        assert names(tmp_path, find(tmp_path, *inputs)) == expected


def test_links(tmp_path):
    make(tmp_path, "blobs/0f3a")
    snapshot = tmp_path / ".cache"
    snapshot.mkdir()
    (snapshot / "a.parquet").symlink_to("../blobs/0f3a")
    (snapshot / "loop").symlink_to(".")
    assert find(snapshot).describe() == "1 parquet file (100 B)"
    (snapshot / "b.parquet").symlink_to("../blobs/gone")
    with pytest.raises(BpeSparkError, match=r"b\.parquet is a link to a file that is missing"):
        find(snapshot)


def test_uris(tmp_path):
    class Buckets(Storage):
        def resolve(self, location):
            return fs.SubTreeFileSystem(str(tmp_path), fs.LocalFileSystem()), location[6:]

    make(tmp_path, "bucket/a/1.txt bucket/a/.out/2.txt")
    for uri in ("s3a://bucket", "s3a://bucket/a/", "s3a://bucket/*/*.txt", "s3a://bucket/**/*.txt"):
        listing = find_files([uri], ReadOptions(), Buckets())
        assert [file.location for file in listing.files] == ["s3a://bucket/a/1.txt"]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("gone.txt", "does not exist"),
        ("*.csv", "no file matches"),
        ("card", "no data files; left out 1 file: README.md"),
        ("empty.txt", "corpus is empty"),
        ("a.tar.gz", "Unpack it"),
        ("delta", "Delta table"),
    ],
)
def test_refusals(tmp_path, name, message):
    make(tmp_path, "card/README.md a.tar.gz delta/_delta_log/0.json delta/a.parquet")
    (tmp_path / "empty.txt").touch()
    with pytest.raises(BpeSparkError, match=message):
        find(tmp_path, name)


@pytest.mark.parametrize(
    "options",
    [
        {"input_format": "xml"},
        {"documents": "page"},
        {"on_error": "ignore"},
        {"encoding": "base64"},
        {"separator": ""},
        {"separator": "\n", "documents": "file"},
    ],
)
def test_bad_options(options):
    with pytest.raises(BpeSparkError, match="--" + next(iter(options)).replace("_", "-")):
        ReadOptions(**options)


def test_planning_imports_nothing_heavy():
    script = (
        "import sys, bpe_spark.settings.reading; assert 'pyarrow' not in sys.modules;"
        "import bpe_spark.corpus.ranges; assert 'numba' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@settings(deadline=None, derandomize=True)
@given(
    st.lists(st.tuples(st.integers(0, 10**8), st.sampled_from([None, "gzip"]))),
    st.integers(10**6, 10**8),
)
def test_tasks_tile_the_files_in_order(sizes, task_bytes):
    files = [InputFile(f"/{i}", size, 0, "text", codec) for i, (size, codec) in enumerate(sizes)]
    tasks = plan_tasks(files, ReadOptions(), task_bytes)
    rejoined = []
    for split in (split for task in tasks for split in task):
        if split.start:
            assert rejoined.pop() == (split.file, split.start) and not split.file.codec
        rejoined.append((split.file, split.end))
    assert rejoined == [(file, file.size) for file in files if file.size]
    for task in tasks:
        is_one_whole = len(task) == 1 and task[0].file.codec
        assert is_one_whole or 0 < sum(map(work_bytes, task)) < 1.2 * task_bytes


def test_small_files_are_packed():
    files = [InputFile(f"/{i}", 1000, 0, "text", None) for i in range(10_000)]
    assert len(plan_tasks(files, ReadOptions(), 64 << 20)) in range(4, 8)
