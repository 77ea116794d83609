"""How many bytes of the corpus a token holds, under each of several tokenizers."""

from collections.abc import Iterable
from functools import partial
from operator import methodcaller

import numpy as np

from bpe_spark.engine.cluster import Cluster, Task
from bpe_spark.kernels.table import hashes
from bpe_spark.kernels.words import Words, concatenate
from bpe_spark.stages.word_table import WordTable
from bpe_spark.storage.shards import Shard, total_mass
from bpe_spark.tokenizer.encoding.segmenter import Segmenter

_SAMPLE_BYTES = 2 << 20  # Enough for three digits. A smaller corpus is measured whole.


def bytes_per_token(
    cluster: Cluster, table: WordTable, share: float, segmenters: Iterable[Segmenter]
) -> list[float]:
    """Of the weighted corpus, of which `table` holds a `share`, measured on a sample of words."""
    mass = total_mass(table.shards)
    job = partial(_sample, max(mass // _SAMPLE_BYTES, 1))
    sample = concatenate(cluster.map_shards("sampling words", job, table.shards))
    # Beside its words, text has added tokens, and whatever the split removed. Counts have neither.
    text, added = mass / table.scale, 0.0
    if all(source["bytes"] and "added_tokens" in source for source in table.sources):
        text = share * sum(source["weight"] * source["bytes"] for source in table.sources)
        added = sum(source["weight"] * source["added_tokens"] for source in table.sources)
    words_per_sampled = mass / table.scale / max(sample.mass, 1)
    # Unlike a loop's variable, `map` lets go of each segmenter before the next is built.
    tokens = (
        ids.mass * words_per_sampled + added
        for ids in map(methodcaller("apply", sample), segmenters)
    )
    return [round(text / max(count, 1), 3) for count in tokens]


def _sample(step: int, task: Task, shards: list[Shard]) -> Words:
    """Words that occur `step` times, and rarer ones by chance, each then standing for that many."""
    pieces = []
    for words in task.read(shards):
        # The same word may be in several shards, but each row's chance is its own count / step.
        chances = (hashes(words.symbols, words.offsets) % np.uint64(step)).astype(np.int64)
        chosen = words.take(np.flatnonzero(chances < words.counts))
        pieces.append(chosen._replace(counts=np.maximum(chosen.counts, step)))
    return concatenate(pieces)
