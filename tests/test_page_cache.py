import os
import threading

import pytest

from bpe_spark.storage import page_cache

pytestmark = pytest.mark.skipif(not hasattr(os, "posix_fadvise"), reason="this system has none")


def wait():
    with page_cache._idle:
        pass


def test_a_file_keeps_its_content_and_a_missing_one_is_passed_over(tmp_path, monkeypatch):
    wait()
    sizes, advise = [], os.posix_fadvise

    def recording(descriptor, *how):
        advise(descriptor, *how)
        sizes.append(os.fstat(descriptor).st_size)

    monkeypatch.setattr(os, "posix_fadvise", recording)
    (tmp_path / "shard").write_bytes(content := os.urandom(100_000))
    page_cache.evict([str(tmp_path / "moved"), "s3://bucket/shard", str(tmp_path / "shard")])
    wait()
    assert sizes == [len(content)] and (tmp_path / "shard").read_bytes() == content


def test_a_slow_disk_holds_nothing_up(tmp_path, monkeypatch):
    wait()
    written, asked = threading.Event(), []
    monkeypatch.setattr(os, "fdatasync", lambda file: (asked.append(file), written.wait(30)))
    (tmp_path / "shard").touch()
    for _ in range(3):
        page_cache.evict([str(tmp_path / "shard")])
    written.set()
    wait()
    assert len(asked) == 1
