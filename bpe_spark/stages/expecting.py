"""Unigram's E-step as a job: tasks find the uses of pieces, and a shuffle sums them."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial

import numpy as np

from bpe_spark.engine.cluster import Cluster, Task
from bpe_spark.engine.interface import Blocks
from bpe_spark.kernels.jit import Array
from bpe_spark.kernels.words import Words
from bpe_spark.storage.shards import Shard, total_size
from bpe_spark.unigram.lattice import Expected, expect
from bpe_spark.unigram.pruning import probabilities
from bpe_spark.unigram.trie import SuffixTrie

_PIECES_IN_BUCKET = 1 << 16  # Blocks of 1 MiB: a few hundred tasks' are summed in a second.


def expected_uses(
    cluster: Cluster,
    label: str,
    shards: Sequence[Shard],
    spell: Callable[[Words], Words],
    pieces: Words,
) -> Array:
    """How often each piece is expected in the words of `shards`, over all ways to cut them."""
    sums = cluster.shuffle(
        f"{label}: expecting pieces",
        partial(_expect, spell, pieces),
        cluster.grouped(shards),
        math.ceil(pieces.rows / _PIECES_IN_BUCKET),
        _add_up,
        total_size(shards),
        "symbols",
    )
    uses = np.zeros(pieces.rows)
    for first, own in sums:
        uses[first : first + len(own)] = own
    return uses


def _expect(
    spell: Callable[[Words], Words], pieces: Words, task: Task, shards: list[Shard]
) -> Blocks:
    """A block is the number of its first piece, and its rows of `Expected.halves`."""
    trie, chances = SuffixTrie.of(pieces), probabilities(pieces)
    expected = Expected.zero(pieces.rows)
    for words in task.read(shards):
        expect(spell(words), trie, chances, expected)
    for bucket, first in enumerate(range(0, pieces.rows, _PIECES_IN_BUCKET)):
        yield bucket, (first, expected.halves[first : first + _PIECES_IN_BUCKET])


def _add_up(task: Task, blocks: Iterable[tuple[int, Array]]) -> tuple[int, Array]:
    first, halves = next(blocks := iter(blocks))
    expected = Expected(halves.copy())
    for _, halves in blocks:
        expected.add(halves)
    return first, expected.counts
