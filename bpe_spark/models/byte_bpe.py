"""Byte-level BPE: from nothing or from a base, and with SuperBPE's second stage if asked."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from bpe_spark.bpe.vocabulary import Vocabulary
from bpe_spark.errors import BpeSparkError
from bpe_spark.kernels.table import hashes
from bpe_spark.kernels.words import Words
from bpe_spark.models.model import Run, split_settings
from bpe_spark.settings.checks import flag, require
from bpe_spark.settings.text import TextOptions
from bpe_spark.settings.training import TrainOptions
from bpe_spark.stages.bands import Start, learn_merges
from bpe_spark.storage.files import Location, Storage
from bpe_spark.storage.records import Json, fingerprint
from bpe_spark.text.pattern import PRESETS, SUPERWORDS, resolve
from bpe_spark.text.splitter import SplitSettings
from bpe_spark.tokenizer import byte_level
from bpe_spark.tokenizer.byte_level import ALPHABET, ByteLevelBpe, NotByteLevel
from bpe_spark.tokenizer.config import as_its_class_runs_it, config_for
from bpe_spark.tokenizer.exports import Provenance, file_names
from bpe_spark.tokenizer.folder import CONFIG, Folder
from bpe_spark.tokenizer.libraries import check_pattern, tiktoken_pattern
from bpe_spark.tokenizer.tokenizer import Tokenizer
from bpe_spark.tokenizer.tokenizer_json import with_template

_IDS = bytes(ALPHABET.index(byte) for byte in range(256))


class ByteBpe:
    def __init__(self, text: TextOptions, options: TrainOptions, storage: Storage) -> None:
        self._text, self._options = text, options
        self.split = split_settings(text, resolve(text.pattern or "gpt2"))
        self.identity: Json = {}
        self._config: Json = {}
        self._base: Folder | None = None
        _check_specials(text.specials)
        if options.base:
            self._first = self._load_base(options.base, storage)
        else:
            self._first = byte_level.untrained(self.split)
        self.file_names = file_names(self._base)
        self._superwords = None
        if options.superword_from:
            under = options.superword_from < options.sizes[-1]
            require(under, "superword_from", options.superword_from, "under --vocab-size")
            pattern = resolve(options.superword_pattern or SUPERWORDS)
            self._superwords = replace(self.split, patterns=(pattern,))
        for split in filter(None, (self.split, self._superwords)):
            if split.add_prefix_space and split.patterns != (PRESETS["gpt2"],):
                raise BpeSparkError("--add-prefix-space works only with the gpt2 pattern.")
            for pattern in split.patterns:
                check_pattern(pattern)
        least = _size(self._first)
        for name, size in (
            ("vocab_size", options.sizes[0]),
            ("superword_from", options.superword_from),
        ):
            if size and size < least:
                held = "the base's tokens" if options.base else "the 256 bytes"
                raise BpeSparkError(
                    f"{flag(name)} {size:,} is too small: the least is {least:,}, "
                    f"for {held} and the special tokens."
                )

    def _load_base(self, name: Location, storage: Storage) -> Json:
        for option in ("pattern", "normalize", "lowercase", "add_prefix_space"):
            if getattr(self._text, option):
                raise BpeSparkError(f"--base has its own split, so leave out {flag(option)}.")
        self._base = Folder.read(name, storage)
        base, self._config = self._base.contents()
        template = {"post_processor": base.get("post_processor")}
        base = as_its_class_runs_it(base, self._config)
        try:
            ByteLevelBpe.parse(base)
            base = byte_level.completed(base, self.split.special_tokens, self.split.take_space)
            self.split = ByteLevelBpe.parse(base).split
        except NotByteLevel as reason:
            raise BpeSparkError(f"{name} cannot be extended, because {reason}.") from None
        self.identity = {
            "base": fingerprint([str(base | template), str(self._base.parsed(CONFIG))])
        }
        return base

    def train(self, run: Run) -> list[Tokenizer]:
        options = self._options
        last = options.sizes[-1]
        turn = min(options.superword_from or last, last)
        run.figures["tiktoken_pattern"] = tiktoken_pattern(self.split.patterns[-1])
        cut = self._stage(run, self._first, self.split, turn, "")
        specs = [cut(size) for size in options.sizes if size <= turn]
        if self._superwords:
            if specs:
                run.figures["tiktoken_pattern_before_superwords"] = run.figures["tiktoken_pattern"]
            run.figures["superword_pattern"] = self._superwords.patterns[0]
            run.figures["tiktoken_pattern"] = tiktoken_pattern(self._superwords.patterns[0])
            first = cut(turn) | {"pre_tokenizer": byte_level.pre_tokenizer(self._superwords)}
            cut = self._stage(run, first, self._superwords, last, "superword ")
            specs += [cut(size) for size in options.sizes if size > turn]
        roles = self._text.roles
        specs = [with_template(spec, self._text.template, roles) for spec in specs]
        provenance = Provenance(self._base, reachable=not self._base)
        # A usual name takes only a role that is free.
        roles = {
            role: token
            for role, token in roles.items()
            if getattr(self._text, f"{role}_token") or not self._config.get(f"{role}_token")
        }
        return [
            Tokenizer(spec, config_for(spec, roles, self._config), provenance=provenance)
            for spec in specs
        ]

    def _stage(
        self, run: Run, spec: Json, split: SplitSettings, size: int, prefix: str
    ) -> Callable[[int], Json]:
        """Extend `spec` to `size` tokens. Returns a function that gives it at any size between."""
        names, start = _start(spec, self._options.max_token_length)
        learned = learn_merges(
            run.cluster,
            run.checkpoints,
            partial(run.words, split, f"{prefix}words"),
            start,
            size - _size(spec),
            self._options.min_frequency,
            f"{prefix}merges",
        )
        run.figures.setdefault("rounds", []).extend(learned.rounds)
        return lambda size: byte_level.extended(spec, names, learned.pairs[: size - _size(spec)])


MODEL = ByteBpe


def _check_specials(tokens: Sequence[str]) -> None:
    """A byte-level decoder reads any token as the names of bytes, if all its characters are."""
    for token in tokens:
        if not (spelling := byte_level.spelling_of(token)):
            continue
        if len(token) == 1:
            raise BpeSparkError(f"the special token {token!r} is the name of a byte. Use another.")
        if spelling != token.encode():
            raise BpeSparkError(
                f"the special token {token!r} would decode as {spelling.decode(errors='replace')!r}"
                ", since a byte-level tokenizer has its accented letters stand for bytes. "
                "Spell it without them, or use --model char-bpe."
            )


def _size(spec: Json) -> int:
    return max(spec["model"]["vocab"].values()) + 1


def _start(spec: Json, max_length: int | None) -> tuple[list[str], Start]:
    """The names of the tokens that merging starts from, and how words become those."""
    model = ByteLevelBpe.parse(spec)
    spelled = {name: byte_level.spelling_of(name) or b"" for name in model.vocab}
    taken = [spelling for spelling in spelled.values() if len(spelling) > 1]
    # Special tokens are left out where the order of ids allows, so that a symbol takes one byte.
    specials = set(model.split.special_tokens)
    names = [name for name in model.vocab if name not in specials]
    if sorted(names, key=model.vocab.__getitem__) == list(byte_level.name_of(ALPHABET)):
        vocabulary = Vocabulary.of([bytes([byte]) for byte in ALPHABET], taken, max_length)
        return list(byte_level.name_of(ALPHABET)), Start(vocabulary, _renumbered)
    by_id = {id_: name for name, id_ in model.vocab.items()}
    names = [by_id.get(id_, "") for id_ in range(_size(spec))]
    vocabulary = Vocabulary.of([spelled.get(name) or b"?" for name in names], taken, max_length)
    whole = model.unreachable() if model.ignore_merges else {}
    return names, Start(vocabulary, partial(_without, frozenset(whole)), [model.compiled()])


def _renumbered(words: Words) -> Words:
    ids = bytearray(words.symbols.data).translate(_IDS)
    return words._replace(symbols=np.frombuffer(ids, np.uint8))


def _without(whole: frozenset[bytes], words: Words) -> Words:
    """Drop the words that the base takes `whole`: no merge will ever see their pairs."""
    if not whole:
        return words
    known = Words.of(dict.fromkeys(whole, 0))
    kept = ~np.isin(hashes(words.symbols, words.offsets), hashes(known.symbols, known.offsets))
    for row in np.flatnonzero(~kept):
        kept[row] = (
            words.symbols[words.offsets[row] : words.offsets[row + 1]].tobytes() not in whole
        )
    return words.take(np.flatnonzero(kept))
