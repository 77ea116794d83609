"""WordPiece: BPE in which a character that continues a word is a symbol of its own."""

from dataclasses import replace
from functools import partial

from bpe_spark.bpe.pairs import id_type
from bpe_spark.bpe.vocabulary import Vocabulary
from bpe_spark.engine.cluster import Task
from bpe_spark.errors import BpeSparkError
from bpe_spark.kernels.jit import Array
from bpe_spark.kernels.words import Words
from bpe_spark.models.characters import character_counts, check_room, covered
from bpe_spark.models.model import Run, split_settings
from bpe_spark.settings.text import TextOptions
from bpe_spark.settings.training import USUAL_COVERAGE, TrainOptions
from bpe_spark.stages.bands import Start, learn_merges
from bpe_spark.stages.word_table import WordTable
from bpe_spark.storage.files import Storage
from bpe_spark.storage.records import Json
from bpe_spark.storage.shards import Shard
from bpe_spark.text.bert import MAX_CHARACTERS, PATTERN, bare, count_unknown
from bpe_spark.text.characters import id_table, spelled
from bpe_spark.tokenizer.exports import file_names
from bpe_spark.tokenizer.tokenizer import Tokenizer
from bpe_spark.tokenizer.tokenizer_json import transformers_config, with_template
from bpe_spark.tokenizer.wordpiece import PREFIX, bert_config, wordpiece_spec


class WordPiece:
    def __init__(self, text: TextOptions, options: TrainOptions, storage: Storage) -> None:
        self._text, self._options = text, options
        self.split = replace(
            split_settings(text, PATTERN),
            take_space=(),
            bert=True,
            strip_accents=text.strip_accents,
        )
        self.identity: Json = {}
        self.file_names = file_names(None)
        for token in text.specials:
            if token.startswith(PREFIX) and len(token) == len(PREFIX) + 1:
                raise BpeSparkError(
                    f"the special token {token!r} is the name of a character. Use another."
                )
        check_room(options.sizes[0], len(text.specials) + 1, "the special tokens and a character")

    def train(self, run: Run) -> list[Tokenizer]:
        options, table = self._options, run.words(self.split)
        starting, continuing = self._alphabet(run, table)
        names = [*starting, *(PREFIX + character for character in continuing)]
        least = len(self.split.special_tokens) + len(names)
        check_room(options.sizes[0], least, "the special tokens", len(names))
        ids = id_table(starting, continuing)
        spellings = [character.encode() for character in [*starting, *continuing]]
        taken = [token.removeprefix(PREFIX).encode() for token in self.split.special_tokens]
        vocabulary = Vocabulary.of(spellings, taken, options.max_token_length)
        learned = learn_merges(
            run.cluster,
            run.checkpoints,
            lambda: table,
            Start(vocabulary, partial(_spell, ids, len(names))),
            options.sizes[-1] - least,
            options.min_frequency,
        )
        roles, rate = self._text.roles, _unknown_rate(run, table, ids)
        run.figures |= {"alphabet": len(starting), "unknown_rate": rate, "rounds": learned.rounds}
        run.remarks.append(f"{rate:.3%} of the corpus's words become {roles['unk']}")
        template = self._text.template or "bert"
        config = transformers_config(roles, bert_config(self.split, template))
        specs = (
            wordpiece_spec(self.split, roles["unk"], names, learned.pairs[: size - least])
            for size in options.sizes
        )
        return [Tokenizer(with_template(spec, template, roles), config) for spec in specs]

    def _alphabet(self, run: Run, table: WordTable) -> tuple[dict[str, int], dict[str, int]]:
        """The ids of the covered characters, and then of those seen to continue a word."""
        counts = character_counts(run, table, bare)
        totals = {character: sum(both) for character, both in counts.items()}
        coverage = self._options.character_coverage or USUAL_COVERAGE["wordpiece"]
        kept = sorted(covered(totals, coverage, self.split))
        if not kept:
            raise BpeSparkError(
                f"the corpus has no words of up to {MAX_CHARACTERS} characters, and WordPiece "
                "takes no others. Use --model char-bpe or byte-bpe."
            )
        inner = [character for character in kept if counts[character][1]]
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
