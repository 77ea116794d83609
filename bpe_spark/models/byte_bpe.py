"""Byte-level BPE, with SuperBPE's second stage if asked."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from bpe_spark.bpe.vocabulary import Vocabulary
from bpe_spark.errors import BpeSparkError
from bpe_spark.kernels.words import Words
from bpe_spark.models.extending import carrying_on
from bpe_spark.models.model import Model
from bpe_spark.models.parent import Parent
from bpe_spark.models.run import Run
from bpe_spark.settings.checks import require
from bpe_spark.settings.text import TextOptions
from bpe_spark.settings.training import TrainOptions
from bpe_spark.stages.bands import Start, learn_merges
from bpe_spark.storage.records import Json, fingerprint
from bpe_spark.text.marks import cuts_at_marks
from bpe_spark.text.pattern import PRESETS, SUPERWORDS, split_patterns
from bpe_spark.text.splitter import SplitSettings
from bpe_spark.tokenizer.byte_level import ALPHABET, name_of, pre_tokenizer, spelling_of, untrained
from bpe_spark.tokenizer.encoding.segmenter import Segmenter
from bpe_spark.tokenizer.folder import CONFIG
from bpe_spark.tokenizer.libraries import check_pattern, tiktoken_pattern
from bpe_spark.tokenizer.tokenizer_json import merge_pairs
from bpe_spark.tokenizer.vocabulary import size_of, with_merges, with_model, with_tokens

_IDS = bytes(ALPHABET.index(byte) for byte in range(256))
_NAMES = list(name_of(ALPHABET))


class ByteBpe(Model):
    def __init__(self, text: TextOptions, options: TrainOptions, parent: Parent | None) -> None:
        super().__init__(text, options, parent)
        _check_added_tokens(text.added_tokens)
        if parent:
            self.inherit(parent)
            self.blank = with_tokens(self.blank, _NAMES)
        else:
            self.split = _checked(self.own_split(*split_patterns(text.patterns, text.digits)))
            self.blank = untrained(self.split)
        least = size_of(self.blank)
        held = (
            f"{'the tokens of the base, ' * bool(options.base)}the 256 bytes and the special tokens"
        )
        self.check_room(least, held)
        self._superwords = None
        if turn := options.superword_from:
            require(turn < self.sizes[-1], "superword_from", turn, "under --vocab-size")
            require(turn >= least, "superword_from", turn, f"at least {least:,}, for {held}")
            if parent and self.split.steps:
                raise parent.refusal("--superword-from cannot take the place of its split")
            patterns = split_patterns([options.superword_pattern or SUPERWORDS], text.digits)
            self._superwords = _checked(replace(self.split, patterns=patterns))

    @property
    def identity_in_0_1(self) -> Json:
        if not self.parent or not self.options.base:
            return self.identity
        saved = {"post_processor": self.parent.saved_spec.get("post_processor")}
        spec = with_model(self.blank, merges=merge_pairs(self.blank)) | saved
        return self.identity | {
            "base": fingerprint([str(spec), str(self.parent.folder.parsed(CONFIG))])
        }

    def learn(self, run: Run) -> list[Json]:
        last = self.sizes[-1]
        turn = min(self.options.superword_from or last, last)
        if self.split.patterns:
            run.figures["tiktoken_pattern"] = tiktoken_pattern(self.split.patterns[-1])
        at_size = self._stage(run, self.blank, self.split, turn, "")
        specs = [at_size(size) for size in self.sizes if size <= turn]
        if self._superwords:
            if specs:
                run.figures["tiktoken_pattern_before_superwords"] = run.figures["tiktoken_pattern"]
            run.figures["superword_pattern"] = self._superwords.patterns[-1]
            run.figures["tiktoken_pattern"] = tiktoken_pattern(self._superwords.patterns[-1])
            first = at_size(turn) | {"pre_tokenizer": pre_tokenizer(self._superwords)}
            at_size = self._stage(run, first, self._superwords, last, "superword ")
            specs += [at_size(size) for size in self.sizes if size > turn]
        if not self.parent and _cuts_at_marks(run, self.split):
            run.remarks.append(
                "the pattern cuts words at combining marks, such as Hindi's vowel signs, which can "
                "double the number of tokens. --pattern o200k keeps them whole."
            )
        return specs

    def _stage(
        self, run: Run, spec: Json, split: SplitSettings, size: int, prefix: str
    ) -> Callable[[int], Json]:
        """Extend `spec` to `size` tokens. Returns a function that gives it at any size between."""
        names, start = self._start(run, spec, split)
        learned = learn_merges(
            run.cluster,
            run.checkpoints,
            partial(run.words, split, f"{prefix}words"),
            start,
            size - size_of(spec),
            self.options.min_frequency,
            f"{prefix}merges",
            run.parity(split, size_of(spec)),
        )
        run.figures.setdefault("rounds", []).extend(learned.rounds)
        return partial(with_merges, spec, names, learned.pairs)

    def _start(self, run: Run, spec: Json, split: SplitSettings) -> tuple[list[str], Start]:
        """The names of the tokens that merging starts from, and how words become those."""
        vocab, max_length = spec["model"]["vocab"], self.options.max_token_length
        added = set(split.special_tokens)
        plain = [name for name in vocab if name not in added]
        if len(plain) > len(_NAMES) or sorted(plain, key=vocab.__getitem__) != _NAMES:
            memory, parent = run.segmenter_memory, self.parent
            segmenter = parent.segmenter(memory, spec) if parent else Segmenter(spec, split, memory)
            return carrying_on(spec, segmenter, _spelling, max_length)
        # With the added tokens left out, a symbol takes one byte.
        bytes_ = [bytes([byte]) for byte in ALPHABET]
        return _NAMES, Start(Vocabulary.of(bytes_, map(_spelling, added), max_length), _renumbered)


MODEL = ByteBpe


def _checked(split: SplitSettings) -> SplitSettings:
    if split.add_prefix_space and split.patterns != (PRESETS["gpt2"],):
        raise BpeSparkError("--add-prefix-space works only with the gpt2 pattern.")
    for pattern in split.patterns:
        check_pattern(pattern)
    return split


def _check_added_tokens(tokens: Sequence[str]) -> None:
    """A byte-level decoder reads any token as the names of bytes, if all its characters are."""
    for token in tokens:
        if not (spelling := spelling_of(token)):
            continue
        if len(token) == 1:
            raise BpeSparkError(f"the token {token!r} is the name of a byte. Use another.")
        if spelling != token.encode():
            raise BpeSparkError(
                f"the token {token!r} would decode as {spelling.decode(errors='replace')!r}"
                ", since a byte-level tokenizer has its accented letters stand for bytes. "
                "Spell it without them, or use --model char-bpe."
            )


def _cuts_at_marks(run: Run, split: SplitSettings) -> bool:
    """It looks at the words of the start and of the end of the corpus, as reading all is slow."""
    shards = run.words(split).shards
    pieces = run.cluster.local_task().read(dict.fromkeys([shards[0], shards[-1]]))
    return any(map(cuts_at_marks, pieces))


def _spelling(name: str) -> bytes:
    return spelling_of(name) or b""


def _renumbered(words: Words) -> Words:
    ids = bytearray(words.symbols.data).translate(_IDS)
    return words._replace(symbols=np.frombuffer(ids, np.uint8))
