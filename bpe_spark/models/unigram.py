"""Unigram: seed pieces, then EM and pruning in turn, with E-steps on the executors."""

import time
from collections.abc import Callable

import numpy as np

from bpe_spark.bpe.pairs import id_type
from bpe_spark.engine.cluster import Cluster
from bpe_spark.errors import BpeSparkError
from bpe_spark.kernels.jit import Array
from bpe_spark.kernels.words import Words, concatenate
from bpe_spark.models.parent import Parent
from bpe_spark.models.run import Run
from bpe_spark.models.sentencepiece_style import SentencePieceStyle
from bpe_spark.progress import duration
from bpe_spark.settings.checks import require
from bpe_spark.settings.text import TextOptions
from bpe_spark.settings.training import TrainOptions
from bpe_spark.stages.bands import learn_merges
from bpe_spark.stages.expecting import expected_uses
from bpe_spark.stages.word_table import WordTable
from bpe_spark.storage.records import Json
from bpe_spark.tokenizer.vocabulary import names_by_id, with_model
from bpe_spark.unigram.pruning import maximised, pruned, scores
from bpe_spark.unigram.seeds import seeds_of

_SIZES = (4, 2, 1, 1)
"""The pieces at the start and after each iteration, as multiples of those that are wanted."""
_USUAL_LENGTH = 48  # Bytes: SentencePiece's 16 characters, in Chinese or Japanese.
_MOST_LENGTH = 512
_BYTES_PER_SEED, _BYTES_PER_SEED_SYMBOL = 160, 32
_SPARE_BYTES = 16 << 20  # Of a task's room for files in flight: an E-step writes no words.


class Unigram(SentencePieceStyle):
    def __init__(self, text: TextOptions, options: TrainOptions, parent: Parent | None) -> None:
        super().__init__(text, options, parent)
        self._length = options.max_token_length or _USUAL_LENGTH
        short = self._length <= _MOST_LENGTH
        require(short, "max_token_length", self._length, f"at most {_MOST_LENGTH} for unigram")

    def empty_model(self) -> Json:
        unknown = self.text.specials.index(self.text.roles["unk"])
        return {"type": "Unigram", "unk_id": unknown, "vocab": []}

    def learn(self, run: Run) -> list[Json]:
        options, table = self.options, run.words(self.split)
        covered = self.alphabet(run, table)
        first = names_by_id(self.blank)
        least, start = len(first) + len(covered), self.start(list(covered), first, self._length)
        merges = [_SIZES[0] * (size - least) for size in self.sizes]
        learned = learn_merges(
            run.cluster, run.checkpoints, lambda: table, start, merges[-1], options.min_frequency
        )
        run.figures |= {"alphabet": len(covered), "rounds": learned.rounds, "iterations": []}
        trainer = _Trainer(run, table, start.spell, np.array(list(covered.values()), np.float64))
        return [
            self._spec(list(covered), trainer.learn(learned.pairs[:count], size - least))
            for size, count in zip(self.sizes, merges, strict=True)
        ]

    def _spec(self, characters: list[str], pieces: Words) -> Json:
        pieces = pieces.take(np.argsort(-pieces.counts, kind="stable"))
        text = self.name_of("".join(map(characters.__getitem__, pieces.symbols.tolist())))
        offsets, learned = pieces.offsets.tolist(), scores(pieces).tolist()
        # Normalising can spell a special token. Its characters must then outscore it.
        vocab = [[name, (learned[-1] - 1) * len(name)] for name in names_by_id(self.blank)]
        vocab += [
            [text[start:end], score]
            for start, end, score in zip(offsets, offsets[1:], learned, strict=False)
        ]
        return with_model(self.blank, vocab=vocab)


MODEL = Unigram


class _Trainer:
    def __init__(
        self, run: Run, table: WordTable, spell: Callable[[Words], Words], characters: Array
    ) -> None:
        self._run, self._table, self._spell, self._characters = run, table, spell, characters

    def learn(self, pairs: Array, wanted: int) -> Words:
        """The alphabet, and the best `wanted` of the tokens that merging `pairs` makes."""
        cluster, checkpoints = self._run.cluster, self._run.checkpoints
        task, alphabet = cluster.local_task(), len(self._characters)
        name, done = f"pieces {wanted}", []
        if stage := checkpoints.get(name):
            pieces, done = concatenate(list(task.read(stage.shards))), stage.facts["iterations"]
            cluster.progress.say(f"resuming after iteration {len(done)}: {pieces.rows:,} pieces")
        else:
            pieces = seeds_of(alphabet, pairs, id_type(alphabet))
        for times in _SIZES[1 + len(done) :]:
            started, label = time.monotonic(), f"iteration {len(done) + 1}"
            _check_memory(cluster, pieces)
            uses = expected_uses(cluster, label, self._table.shards, self._spell, pieces)
            pieces = maximised(pieces, uses, self._characters)
            pieces = pruned(pieces, alphabet + times * wanted)
            seconds = round(time.monotonic() - started, 2)
            done = [*done, {"pieces": pieces.rows, "seconds": seconds}]
            checkpoints.commit(name, task.write([pieces]), {"iterations": done})
            cluster.progress.say(f"{label}: {pieces.rows:,} pieces left, in {duration(seconds)}")
        self._run.figures["iterations"] += done
        return pieces


def _check_memory(cluster: Cluster, pieces: Words) -> None:
    needed = pieces.rows * _BYTES_PER_SEED + pieces.size * _BYTES_PER_SEED_SYMBOL
    if (lacking := needed - cluster.budget.tables - _SPARE_BYTES) > 0:
        raise BpeSparkError(
            f"{pieces.rows:,} seed pieces do not fit in memory. "
            f"Raise --memory by {(lacking >> 20) + 1}m, or lower --vocab-size."
        )
