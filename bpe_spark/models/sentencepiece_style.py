"""What char-bpe and Unigram share: SentencePiece's split, its first tokens and its alphabet."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from bpe_spark.bpe.pairs import id_type
from bpe_spark.bpe.vocabulary import Vocabulary
from bpe_spark.errors import BpeSparkError
from bpe_spark.models.characters import character_counts, check_room, covered
from bpe_spark.models.model import Run, split_settings
from bpe_spark.settings.text import TextOptions
from bpe_spark.settings.training import USUAL_COVERAGE, TrainOptions
from bpe_spark.stages.bands import Start
from bpe_spark.stages.word_table import WordTable
from bpe_spark.storage.files import Storage
from bpe_spark.storage.records import Json
from bpe_spark.text.characters import id_table, spelled
from bpe_spark.text.normalize import SPACE_MARKER
from bpe_spark.tokenizer.exports import file_names
from bpe_spark.tokenizer.sentencepiece_style import BYTE_TOKENS, PATTERN, first_tokens, wrapped
from bpe_spark.tokenizer.tokenizer_json import with_template


class SentencePieceStyle:
    """The table's words hold " " and never "▁": a literal "▁" in the text becomes a space."""

    def __init__(self, text: TextOptions, options: TrainOptions, storage: Storage) -> None:
        reserved = {*BYTE_TOKENS, SPACE_MARKER, " "}
        for token in text.specials:
            if token in reserved:
                raise BpeSparkError(
                    f"the special token {token!r} is the name of a byte or a space. Use another."
                )
        self.text, self.options = text, options
        self.split = replace(split_settings(text, PATTERN), space_marker=True)
        self.identity: Json = {}
        self.file_names = file_names(None)
        self.first = first_tokens(self.split)
        check_room(options.sizes[0], len(self.first) + 1, "the special tokens, 256 bytes and ▁")

    def alphabet(self, run: Run, table: WordTable) -> dict[str, int]:
        """The covered characters, commonest first, with their counts.

        The space is always one, for as bytes its "▁" would not decode to a space.
        """
        counts = {each: sum(both) for each, both in character_counts(run, table).items()}
        kept = covered(
            counts, self.options.character_coverage or USUAL_COVERAGE[self.text.model], self.split
        )
        kept[" "] = counts.get(" ", 0)
        least = len(self.first) + len(kept)
        check_room(self.options.sizes[0], least, "the special tokens, 256 bytes", len(kept))
        return kept

    def start(self, characters: Sequence[str], max_length: int | None) -> Start:
        """BPE from ids that index `characters`."""
        spellings = [character.encode() for character in characters]
        taken = [token.replace(SPACE_MARKER, " ").encode() for token in self.split.special_tokens]
        ids = {character: id_ for id_, character in enumerate(characters)}
        spell = partial(spelled, id_table(ids, ids), id_type(len(ids)))
        return Start(Vocabulary.of(spellings, taken, max_length), spell)

    def spec(self, model: Json) -> Json:
        """The `tokenizer.json` around `model`."""
        return with_template(wrapped(self.split, model), self.text.template, self.text.roles)
