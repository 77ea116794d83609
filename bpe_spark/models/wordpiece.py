"""WordPiece: BPE in which a character that continues a word is a symbol of its own."""

from dataclasses import replace
from functools import partial

from bpe_spark.bpe.pairs import id_type
from bpe_spark.bpe.vocabulary import Vocabulary
from bpe_spark.engine.cluster import Task
from bpe_spark.errors import BpeSparkError
from bpe_spark.kernels.jit import Array
from bpe_spark.kernels.words import Words
from bpe_spark.models.characters import ALPHABET_TOO_LARGE, CharacterCounts
from bpe_spark.models.model import Model
from bpe_spark.models.parent import Parent
from bpe_spark.models.run import Run
from bpe_spark.settings.text import TextOptions
from bpe_spark.settings.training import USUAL_COVERAGE, TrainOptions
from bpe_spark.stages.bands import Start, learn_merges
from bpe_spark.stages.word_table import WordTable
from bpe_spark.storage.records import Json
from bpe_spark.storage.shards import Shard
from bpe_spark.text.bert import MAX_CHARACTERS, PATTERN, bare, count_unknown
from bpe_spark.text.characters import id_table, spelled
from bpe_spark.text.pattern import split_patterns
from bpe_spark.tokenizer.tokenizer_json import with_template
from bpe_spark.tokenizer.vocabulary import size_of, with_tokens
from bpe_spark.tokenizer.wordpiece import PREFIX, bert_config, untrained

_SPARE_MERGES = 100
"""Where "##" can be in a word's own text, as not in BERT's, a few merges spell the same token."""


class WordPiece(Model):
    def __init__(self, text: TextOptions, options: TrainOptions, parent: Parent | None) -> None:
        super().__init__(text, options, parent)
        if parent:
            self.inherit(parent)
            if (
                self.split.space_marker
                or parent.spec["model"]["continuing_subword_prefix"] != PREFIX
            ):
                raise parent.refusal(f"it does not mark the pieces of a word by {PREFIX} alone")
        else:
            split = self.own_split(*split_patterns([], text.digits), PATTERN)
            self.split = replace(split, take_space=(), bert=True, strip_accents=text.strip_accents)
            spec = untrained(self.split, text.roles["unk"])
            self.blank = with_template(spec, "bert", text.roles) if not text.template else spec
        for token in text.added_tokens:
            if token.startswith(PREFIX) and len(token) == len(PREFIX) + 1:
                raise BpeSparkError(f"the token {token!r} is the name of a character. Use another.")
        self.check_room(size_of(self.blank) + 1, "the special tokens and a character")

    def settings(self) -> Json:
        return bert_config(self.split, self.text.template or "bert")

    def learn(self, run: Run) -> list[Json]:
        options, table = self.options, run.words(self.split)
        starting, continuing = self._alphabet(run, table)
        names = [*starting, *(PREFIX + character for character in continuing)]
        first = self.blank["model"]["vocab"]
        least = len(first) + len(names)
        held = f"the special tokens and an alphabet of {len(names):,}"
        self.check_room(least, held, ALPHABET_TOO_LARGE)
        ids = id_table(starting, continuing)
        spellings = [character.encode() for character in [*starting, *continuing]]
        taken = [token.removeprefix(PREFIX).encode() for token in first]
        vocabulary = Vocabulary.of(spellings, taken, options.max_token_length)
        learned = learn_merges(
            run.cluster,
            run.checkpoints,
            lambda: table,
            Start(vocabulary, partial(_spell, ids, len(names))),
            self.sizes[-1] - least + (_SPARE_MERGES if self.parent else 0),
            options.min_frequency,
        )
        unknown, rate = self.blank["model"]["unk_token"], _unknown_rate(run, table, ids)
        run.figures |= {"alphabet": len(starting), "unknown_rate": rate, "rounds": learned.rounds}
        run.remarks.append(f"{rate:.3%} of the corpus's words become {unknown}")
        for left, right in learned.pairs.tolist():
            names.append(names[left] + names[right].removeprefix(PREFIX))
        new = [name for name in dict.fromkeys(names) if name not in first]
        return [with_tokens(self.blank, new[: size - len(first)]) for size in self.sizes]

    def _alphabet(self, run: Run, table: WordTable) -> tuple[dict[str, int], dict[str, int]]:
        """The ids of the covered characters, and then of those seen to continue a word."""
        counts = CharacterCounts(run, table, bare)
        coverage = self.options.character_coverage or USUAL_COVERAGE["wordpiece"]
        kept = sorted(counts.covered(coverage, self.split))
        if not kept:
            raise BpeSparkError(
                f"the corpus has no words of up to {MAX_CHARACTERS} characters, and WordPiece "
                "takes no others. Use --model char-bpe or byte-bpe."
            )
        inner = [character for character in kept if character in counts.continuing]
        return (
            {character: id_ for id_, character in enumerate(kept)},
            {character: id_ for id_, character in enumerate(inner, len(kept))},
        )


MODEL = WordPiece


def _spell(ids: Array, tokens: int, words: Words) -> Words:
    return spelled(ids, id_type(tokens), bare(words))


def _unknown_rate(run: Run, table: WordTable, ids: Array) -> float:
    if stage := run.checkpoints.get("unknown words"):
        return float(stage.facts["rate"])
    job = partial(_count_unknown, ids)
    results = run.cluster.map_shards("counting unknown words", job, table.shards)
    rate = sum(unknown for unknown, _ in results) / sum(total for _, total in results)
    run.checkpoints.commit("unknown words", [], {"rate": rate})
    return rate


def _count_unknown(ids: Array, task: Task, shards: list[Shard]) -> tuple[int, int]:
    unknown = total = 0
    for piece in task.read(shards):
        words = bare(piece, longest=piece.size)
        unknown += count_unknown(*words, ids)
        total += int(words.counts.sum())
    return unknown, total
