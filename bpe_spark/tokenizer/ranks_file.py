"""tiktoken's file: a line for each token, with its bytes in base64 and its id."""

from binascii import b2a_base64
from collections.abc import Mapping

import numpy as np

from bpe_spark.kernels.points import END, Alphabet, Points
from bpe_spark.text.characters import BYTE_CHARACTERS
from bpe_spark.tokenizer.byte_level import spelling_of

RANKS_FILE = "tokenizer.tiktoken"
_LINE_END = np.frombuffer(b" %d\n", np.uint8)


def ranks_file(vocab: Mapping[str, int]) -> bytes:
    """No name in `vocab` is empty. Those that do not stand for bytes are left out.

    A call for each token would take three times as long, at the end of every training run. So each
    is padded to base64's groups of three bytes, and one more group makes room for `_LINE_END`.
    """
    names, ids = list(vocab), list(vocab.values())
    if ids != sorted(ids):
        names, ids = sorted(names, key=vocab.__getitem__), sorted(ids)
    points, starts, stops = Alphabet.of_bytes(BYTE_CHARACTERS).as_bytes(Points.of(names))
    data, lengths = points[points != END], (stops - starts).astype(np.int64)
    if len(data) < lengths.sum():
        return ranks_file({name: id_ for name, id_ in vocab.items() if spelling_of(name)})
    padding = -lengths % 3
    runs = np.column_stack([lengths, padding + 3]).ravel()
    is_data = np.tile([True, False], len(names)).repeat(runs)
    padded = np.zeros(len(is_data), np.uint8)
    padded[is_data] = data
    text = bytearray(b2a_base64(padded.data, newline=False))
    groups = np.frombuffer(text, np.uint8).reshape(-1, 4)
    ends = np.cumsum((lengths + padding) // 3 + 1) - 1
    groups[ends] = _LINE_END
    groups[ends[padding > 0] - 1, 3] = groups[ends[padding > 1] - 1, 2] = ord("=")
    return bytes(text) % tuple(ids)
