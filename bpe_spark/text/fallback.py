"""How many tokens words are in an alphabet of characters that falls back on bytes."""

from bpe_spark.kernels.jit import Array, int64, kernel, pointer
from bpe_spark.kernels.words import Words
from bpe_spark.text.characters import UNCOVERED, decode


def tokens_with_fallback(ids: Array, words: Words) -> int:
    """One for each character that the `id_table` has, and one for each byte of any other."""
    return _count(*words, ids)


@kernel
def _count(data: Array, offsets: Array, counts: Array, ids: Array) -> int:
    text, tokens = pointer(data), 0
    for word in range(len(counts)):
        at = int64(offsets[word])
        while at < offsets[word + 1]:
            point, end = decode(text, at)
            is_covered = ids[min(point, len(ids) - 1), 0] != UNCOVERED
            tokens += counts[word] * (1 if is_covered else end - at)
            at = end
    return tokens
