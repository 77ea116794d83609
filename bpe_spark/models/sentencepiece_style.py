"""What char-bpe and unigram share: characters, "▁" for a space, and bytes for all else."""

import re
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial

from bpe_spark.bpe.pairs import id_type
from bpe_spark.bpe.vocabulary import Vocabulary
from bpe_spark.errors import BpeSparkError
from bpe_spark.models.characters import ALPHABET_TOO_LARGE, CharacterCounts
from bpe_spark.models.model import Model
from bpe_spark.models.parent import Parent
from bpe_spark.models.run import Run
from bpe_spark.settings.text import TextOptions
from bpe_spark.settings.training import USUAL_COVERAGE, TrainOptions
from bpe_spark.stages.bands import Start
from bpe_spark.stages.word_table import WordTable
from bpe_spark.storage.records import Json
from bpe_spark.text.characters import BYTE_TOKENS, SPACE_MARKER, id_table, spelled
from bpe_spark.text.fallback import tokens_with_fallback
from bpe_spark.text.pattern import split_patterns
from bpe_spark.tokenizer.sentencepiece_style import (
    PATTERN,
    SAVED_PATTERN,
    SINGLE_DIGITS,
    like_sentencepiece,
    name_of,
    piece_of,
    scored_user_pieces,
    splits_by,
    with_pattern_replaced,
    wrapped,
)
from bpe_spark.tokenizer.vocabulary import size_of, with_tokens


class SentencePieceStyle(Model):
    """The table's words hold " " and never "▁": a literal "▁" in the text becomes a space.

    A parent may have no "▁", and no bytes to fall back on. The new tokenizer then has none either.
    """

    def __init__(self, text: TextOptions, options: TrainOptions, parent: Parent | None) -> None:
        if parent and (pieces := scored_user_pieces(parent.spec)):
            text = replace(text, user_tokens=[*map(piece_of, pieces), *text.user_tokens])
        super().__init__(text, options, parent)
        reserved = {*BYTE_TOKENS, SPACE_MARKER, " "}
        for token in text.added_tokens:
            if token in reserved:
                raise BpeSparkError(
                    f"the token {token!r} is the name of a byte or a space. Use another."
                )
        if marked := [token for token in text.user_tokens if SPACE_MARKER in token]:
            raise BpeSparkError(f"the user token {marked[0]!r} has a ▁. Write it as a space.")
        self._has_our_split = not parent or splits_by(parent.spec, SAVED_PATTERN)
        if parent:
            self.inherit(parent)
            if self._has_our_split:
                self.blank = with_pattern_replaced(self.blank, SAVED_PATTERN, PATTERN)
                self.split = parent.split_of(self.blank)
            if not self.split.splits_text:
                self.split = replace(self.split, patterns=_patterns_for(parent))
        else:
            split = self.own_split(*split_patterns([], text.digits), PATTERN)
            self.split = replace(split, space_marker=True)
            self.blank = with_tokens(wrapped(self.split, self.empty_model()), text.added_tokens)
        self.has_bytes = bool(self.blank["model"].get("byte_fallback"))
        self._held = "the special tokens" + ", 256 bytes" * self.has_bytes
        if options.base:
            self.check_room(size_of(self.blank), "the tokens of the base and the special tokens")
        else:
            self.blank = with_tokens(self.blank, BYTE_TOKENS if self.has_bytes else ())
            self.check_room(size_of(self.blank) + 1, f"{self._held} and ▁")

    @abstractmethod
    def empty_model(self) -> Json:
        """The `model` of its own `tokenizer.json`, with no tokens."""

    def as_saved(self, spec: Json) -> Json:
        spec = super().as_saved(spec)
        return like_sentencepiece(spec) if self._has_our_split else spec

    def settings(self) -> Json:
        """Converters that read `tokenizer.model` look here, and otherwise assume a prefix space."""
        return {"add_prefix_space": self.text.add_prefix_space}

    def name_of(self, piece: str) -> str:
        return name_of(piece) if self.split.space_marker else piece

    def spelling_of(self, name: str) -> bytes:
        return (piece_of(name) if self.split.space_marker else name).encode()

    def common_characters(self, counts: CharacterCounts) -> dict[str, int]:
        """Those that `--character-coverage` covers, commonest first."""
        usual = USUAL_COVERAGE["char-bpe" if self.has_bytes else "wordpiece"]
        return counts.covered(self.options.character_coverage or usual, self.split)

    def alphabet(self, run: Run, table: WordTable) -> dict[str, int]:
        """The covered characters, commonest first, with their counts.

        The space is always one, for as bytes its "▁" would not decode to a space.
        """
        counts = CharacterCounts(run, table)
        kept = self.common_characters(counts)
        if self.split.space_marker:
            kept[" "] = counts.totals[" "]
        held = f"{self._held} and an alphabet of {len(kept):,}"
        self.check_room(size_of(self.blank) + len(kept), held, ALPHABET_TOO_LARGE)
        if not self.has_bytes:
            rate = run.figures["unknown_rate"] = 1 - sum(kept.values()) / counts.totals.total()
            run.remarks.append(f"{rate:.3%} of the corpus's characters have no token")
        return kept

    def start(self, characters: Sequence[str], taken: Iterable[str], longest: int | None) -> Start:
        """BPE from ids that index `characters`. It makes no token whose name is `taken`."""
        spellings = [character.encode() for character in characters]
        ids = {character: id_ for id_, character in enumerate(characters)}
        vocabulary = Vocabulary.of(spellings, map(self.spelling_of, taken), longest)
        table = id_table(ids, ids)
        spell = partial(spelled, table, id_type(len(ids)))
        return Start(vocabulary, spell, unmerged=partial(tokens_with_fallback, table))


def _patterns_for(parent: Parent) -> tuple[str, ...]:
    """Where new tokens end, if a file does not say. Digits stay apart if all its own do."""
    fixed = {*BYTE_TOKENS, *parent.split.special_tokens}
    learned = "\n".join([name for name in parent.ids if name not in fixed])
    return (PATTERN,) if re.search("[0-9][0-9]", learned) else (PATTERN, SINGLE_DIGITS)
