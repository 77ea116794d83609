import numpy as np

from bpe_spark.tokenizer.encoding import word_cache
from bpe_spark.tokenizer.encoding.word_cache import NO_TOKEN, WordCache


class Spelling:
    """A model whose ids are a word's bytes."""

    def segment(self, text, starts, ends):
        words = [text[start:end] for start, end in zip(starts, ends, strict=True)]
        offsets = np.cumsum([0, *map(len, words)], dtype=np.uint32)
        return np.concatenate([text[:0], *words]).astype(np.uint32), offsets


def test_ids_stay_right_while_the_cache_grows(monkeypatch):
    monkeypatch.setattr(word_cache, "_FIRST_LINE_BYTES", 1 << 10)
    cache, rng = WordCache(Spelling(), np.uint16, 1 << 18), np.random.default_rng(0)
    for _ in range(12):
        offsets = np.cumsum([0, *rng.integers(1, 9, 3000)], dtype=np.uint32)
        text, marks = rng.integers(0, 4, offsets[-1], np.uint8), offsets[[0, -1]]
        ids, _ = cache.encode(text, [offsets], marks, np.full((2, 2), NO_TOKEN))
        assert ids.tolist() == text.tolist()
    assert len(cache._lines) == len(cache._room) == 1 << 17
