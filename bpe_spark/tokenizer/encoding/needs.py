"""Refuse a tokenizer that would not fit in memory, before it is parsed."""

import math

from bpe_spark.errors import BpeSparkError

# Measured peaks of a process that loads a file and builds its tables, up to 2,000,000 tokens.
_BEFORE_LOADING = 200 << 20
_FOR_EACH_STRING = 300
_FOR_EACH_PIECE = 700  # In a Unigram model, each string has a list, a score and its trie nodes.
_STEP = 64 << 20


def check_file_fits(content: bytes, location: str, memory: int) -> None:
    """`content` is a `tokenizer.json`, and `memory` is the bytes of the whole process."""
    each = _FOR_EACH_PIECE if b'"unk_id":' in content else _FOR_EACH_STRING
    needed = _BEFORE_LOADING + content.count(b'"') // 2 * each
    if needed > memory:
        raise BpeSparkError(
            f"{location} is too large to load in {memory >> 20}m of memory. "
            f"Raise --memory to {math.ceil(needed / _STEP) * _STEP >> 20}m."
        )
