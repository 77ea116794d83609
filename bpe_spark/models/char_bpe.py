"""BPE on characters, with "▁" for spaces and bytes for whatever the alphabet lacks."""

from functools import partial

from bpe_spark.kernels.jit import Array
from bpe_spark.models.characters import CharacterCounts
from bpe_spark.models.extending import carrying_on
from bpe_spark.models.parent import Parent
from bpe_spark.models.run import Run
from bpe_spark.models.sentencepiece_style import SentencePieceStyle
from bpe_spark.stages.bands import Start, learn_merges
from bpe_spark.stages.word_table import WordTable
from bpe_spark.storage.records import Json
from bpe_spark.text.characters import BYTE_TOKENS, SPACE_MARKER, id_table
from bpe_spark.text.fallback import tokens_with_fallback
from bpe_spark.tokenizer.tokenizer_json import bpe_model
from bpe_spark.tokenizer.vocabulary import size_of, with_merges, with_tokens


class CharBpe(SentencePieceStyle):
    def empty_model(self) -> Json:
        return bpe_model([]) | {"unk_token": self.text.roles.get("unk")}

    def learn(self, run: Run) -> list[Json]:
        table = run.words(self.split)
        if self.parent and self.options.base:
            return self._extend(run, table, self.parent)
        characters = sorted(self.alphabet(run, table), key=self.name_of)
        names = [self.name_of(character) for character in characters]
        spec = with_tokens(self.blank, names)
        # Gemma lists runs of "▁" as added tokens, but spaces become them only by merging.
        mergeable = {
            token["content"]
            for token in spec["added_tokens"]
            if not token["special"] and SPACE_MARKER in token["content"]
        }
        taken = self.blank["model"]["vocab"].keys() - mergeable
        start = self.start(characters, taken, self.options.max_token_length)
        pairs = self._merge(run, table, start, size_of(spec), spare=len(mergeable))
        run.figures["alphabet"] = len(names)
        return [with_merges(spec, names, pairs, size) for size in self.sizes]

    def _extend(self, run: Run, table: WordTable, base: Parent) -> list[Json]:
        """The common characters that the base lacks come first, as far as there is room."""
        least = self.options.min_frequency * table.scale
        new = [
            name
            for character, count in self.common_characters(CharacterCounts(run, table)).items()
            if (name := self.name_of(character)) not in self.blank["model"]["vocab"]
            # A byte that has a token gains nothing from another, and line ends keep their ids.
            and not (self.has_bytes and name.isascii())
            and count >= least
            and not base.has_marks  # It would need a token for each place in a word.
        ]
        spec, room = with_tokens(self.blank, new), self.sizes[-1] - size_of(self.blank)
        segmenter = base.segmenter(run.segmenter_memory, spec)
        stand_ins = [*BYTE_TOKENS, spec["model"].get("unk_token")]
        longest = self.options.max_token_length
        names, start = carrying_on(spec, segmenter, self.spelling_of, longest, stand_ins)
        singles = {self.spelling_of(name).decode(): 0 for name in names if len(name) == 1}
        start = start._replace(unmerged=partial(tokens_with_fallback, id_table(singles, singles)))
        pairs = self._merge(run, table, start, size_of(spec))
        run.figures["new_characters"] = min(len(new), room)
        run.remarks.append(f"{min(len(new), room):,} of the new tokens are single characters")
        return [
            with_merges(
                with_tokens(self.blank, new[: size - size_of(self.blank)]), names, pairs, size
            )
            for size in self.sizes
        ]

    def _merge(self, run: Run, table: WordTable, start: Start, size: int, spare: int = 0) -> Array:
        """The pairs that take a vocabulary of `size` to the largest size, and `spare` more."""
        learned = learn_merges(
            run.cluster,
            run.checkpoints,
            lambda: table,
            start,
            max(self.sizes[-1] - size + spare, 0),
            self.options.min_frequency,
            parity=run.parity(self.split, size),
        )
        run.figures["rounds"] = learned.rounds
        return learned.pairs


MODEL = CharBpe
