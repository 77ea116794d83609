"""From documents to words: cut out added tokens, normalise, and scan."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from bpe_spark.errors import LongWordError
from bpe_spark.kernels.jit import Array
from bpe_spark.kernels.table import MAX_WORD_BYTES
from bpe_spark.kernels.words import from_strings, offsets_of
from bpe_spark.text import specials
from bpe_spark.text.editing import without_empty
from bpe_spark.text.scanner import BLOCK, Scanner
from bpe_spark.text.specials import AddedTokens, Segments
from bpe_spark.text.steps import PREFIXES, SPLITS, Operation, Step, operations, scanners_of

_PIECES_IN_A_BLOCK = BLOCK // 4  # About as many words as a scanner yields at a time.
_ONE_DOCUMENT = np.array([-1])


@dataclass(frozen=True)
class SplitSettings:
    """Everything that decides which words a text has."""

    patterns: tuple[str, ...]
    """Portable patterns, which come last. Each splits the words of the one before."""
    special_tokens: tuple[str, ...] = ()
    """All the added tokens, special or not."""
    take_space: tuple[str, ...] = ()
    """The tokens that take the white space before them."""
    normalize: str | None = None
    lowercase: bool = False
    add_prefix_space: bool = False
    space_marker: bool = False
    """Whether a space stands for "▁". A prefix space then goes even before another."""
    bert: bool = False
    """Whether control characters are removed. BERT's other changes are left to the pattern."""
    strip_accents: bool = False
    """Only with `bert`."""

    # The rest are for other people's files.
    steps: tuple[Step, ...] = ()
    """What comes before the patterns, where the options above cannot say it."""
    take_space_after: tuple[str, ...] = ()
    single_word: tuple[str, ...] = ()
    """The tokens that are only text where they touch a letter or a digit."""
    normalized: tuple[str, ...] = ()
    """The tokens that are normalised, and then found in the normalised text."""
    left_as_text: tuple[str, ...] = ()
    """The tokens that are counted, but not cut out."""

    def __post_init__(self) -> None:
        """A stored record has each step as a list."""
        object.__setattr__(self, "steps", tuple(Step(*step) for step in self.steps))

    @property
    def all_steps(self) -> list[Step]:
        return [
            *(self.steps or self._option_steps()),
            *(Step("Isolated", p) for p in self.patterns),
        ]

    @property
    def splits_text(self) -> bool:
        """False if the text between two added tokens is one word, as in Llama 2."""
        return any(step.kind in SPLITS for step in self.all_steps)

    def _option_steps(self) -> Iterator[Step]:
        """In the order of the saved file."""
        wanted = [
            (Step(self.normalize or ""), self.normalize),
            (Step("bert_controls"), self.bert),
            (Step("nfd"), self.strip_accents),
            (Step("bert_accents"), self.strip_accents),
            (Step("lowercase"), self.lowercase),
            (Step("space_marker"), self.space_marker),
            (Step("prepend", " "), self.add_prefix_space and self.space_marker),
            (Step("added_tokens", view="marked" if self.space_marker else "text"), self.normalized),
            (Step("prefix", " "), self.add_prefix_space and not self.space_marker),
        ]
        return (step for step, condition in wanted if condition)


class Splitter:
    """It pickles as its settings: each machine keeps the compiled tables on its own disk.

    Threads may share one.
    """

    def __init__(self, settings: SplitSettings) -> None:
        self.settings = settings
        steps = settings.all_steps
        # Splits that change no text and come last are made a block at a time, in `words`.
        last = max((at + 1 for at, s in enumerate(steps) if s.kind != "Isolated"), default=0)
        self.scanners = scanners_of(steps[last:])
        self._operations = list(_operations(settings, steps[:last]))
        self._find_unusual = _unusual_bytes(self._operations, steps).search
        self._for_usual_text = [each.run for each in self._operations if each.sieve is None]
        self._for_unusual_text = list(map(_with_quick_check, self._operations))

    def __reduce__(self) -> tuple[Any, ...]:
        return Splitter, (self.settings,)

    def segments(self, documents: pa.StringArray) -> Segments:
        """The text between added tokens, normalised, and without any removed delimiters."""
        return self.segments_of(*from_strings(documents))

    def segments_of(self, data: Array, offsets: Array) -> Segments:
        """As `segments`, given valid UTF-8 and the uint32 offsets of documents in it."""
        followers = _ONE_DOCUMENT.repeat(len(offsets) - 1)
        segments = Segments(data, offsets, followers, offsets)
        for operation in self._operations:
            segments = operation.run(segments)
        return segments

    def words(self, segments: Segments, longest: int | None = MAX_WORD_BYTES) -> Iterator[Array]:
        """Yield the offsets of words in `segments.data`, in consecutive blocks.

        A word of over `longest` bytes is an error.
        """
        if self.scanners:
            blocks = _scan(self.scanners, segments.data, segments.pieces)
        else:
            blocks = _in_blocks(segments.pieces)
        for offsets in blocks:
            if longest and offsets[-1] - offsets[0] > longest:
                _check_lengths(segments.data, offsets, longest)
            yield offsets

    def line(self, text: bytes) -> tuple[Segments, Array]:
        """The segments of one short document, and the offsets of its words. Some may be empty."""
        data, offsets = (
            np.frombuffer(bytearray(text), np.uint8),
            np.array((0, len(text)), np.uint32),
        )
        segments = Segments(data, offsets, _ONE_DOCUMENT, offsets)
        for run in self._for_unusual_text if self._find_unusual(text) else self._for_usual_text:
            segments = run(segments)
        offsets = segments.pieces
        for scanner in self.scanners:
            offsets = scanner.scan_whole(segments.data, offsets)
        return segments, offsets


def normalized_spellings(tokens: Sequence[str], steps: Sequence[Step]) -> list[bytes]:
    """What the normalisers `steps` make of each token."""
    spellings = [token.encode() for token in tokens]
    data = np.frombuffer(bytearray().join(spellings), np.uint8)
    offsets = offsets_of(np.array(list(map(len, spellings))))
    segments = Splitter(SplitSettings((), steps=tuple(steps))).segments_of(data, offsets)
    text = segments.data.tobytes()
    return [text[start:end] for start, end in pairwise(segments.offsets.tolist())]


def _operations(settings: SplitSettings, steps: list[Step]) -> Iterator[Operation]:
    tokens, late = settings.special_tokens, set(settings.normalized)
    yield from _cutting(settings, [t for t in tokens if t not in late], [], "text")
    for at, step in enumerate(steps):
        if step.kind == "added_tokens":
            yield from operations(steps[:at])
            yield from _cutting(settings, [t for t in tokens if t in late], steps[:at], step.view)
            yield from operations(steps[at + 1 :])
            return
    yield from operations(steps)


def _cutting(
    settings: SplitSettings, tokens: Sequence[str], normalizers: Sequence[Step], view: str
) -> Iterator[Operation]:
    """The operation that cuts `tokens` out, if there are any."""
    flags = dict.fromkeys(tokens, 0)
    for flag, having in [
        (specials.TAKES_SPACE_BEFORE, settings.take_space),
        (specials.TAKES_SPACE_AFTER, settings.take_space_after),
        (specials.SINGLE_WORD, settings.single_word),
        (specials.LEFT_AS_TEXT, settings.left_as_text),
    ]:
        for token in flags.keys() & having:
            flags[token] |= flag
    if flags:
        index_of = {token: index for index, token in enumerate(settings.special_tokens)}
        spellings = normalized_spellings(list(flags), normalizers)
        indices = [index_of[token] for token in flags]
        added = AddedTokens(spellings, indices, list(flags.values()), view == "marked")
        yield Operation(added.cut, added.sieve)


def _unusual_bytes(operations: Sequence[Operation], steps: Sequence[Step]) -> re.Pattern[bytes]:
    """A text in which this finds nothing can skip every operation that has a sieve."""
    ranges = b"".join(_byte_ranges(each.sieve) for each in operations if each.sieve is not None)
    lowers = any(step.kind == "lowercase" for step in steps)
    unusual = re.compile(b"[\xff%s]" % ranges, re.IGNORECASE if lowers else re.NOFLAG)
    inserted = (step.text if step.kind in PREFIXES else step.content for step in steps)
    return re.compile(b"") if unusual.search("".join(inserted).encode()) else unusual


def _with_quick_check(operation: Operation) -> Callable[[Segments], Segments]:
    """On a short text, `re` applies a sieve in less time than it takes to call a kernel."""
    if operation.sieve is None:
        return operation.run
    find = re.compile(b"[%s]" % _byte_ranges(operation.sieve)).search
    return lambda segments: operation.run(segments) if find(segments.data.data) else segments


def _byte_ranges(sieve: Array) -> bytes:
    return b"".join(b"\\x%02x-\\x%02x" % tuple(row) for row in sieve.tolist())


def _scan(scanners: Sequence[Scanner], data: Array, offsets: Array) -> Iterator[Array]:
    if len(scanners) == 1:
        return scanners[0].scan(data, offsets)
    blocks = scanners[0].scan(data, offsets)
    return (inner for block in blocks for inner in _scan(scanners[1:], data, block))


def _in_blocks(pieces: Array) -> Iterator[Array]:
    for start in range(0, len(pieces) - 1, _PIECES_IN_A_BLOCK):
        block = without_empty(pieces[start : start + _PIECES_IN_A_BLOCK + 1])
        if len(block) > 1:
            yield block


def _check_lengths(data: Array, offsets: Array, limit: int) -> None:
    longest = np.diff(offsets).argmax()
    word = data[offsets[longest] : offsets[longest + 1]]
    if len(word) > limit:
        raise LongWordError(
            f"the pattern leaves a pre-token of {len(word):,} bytes, which begins "
            f"{word[:20].tobytes().decode(errors='ignore')!r}, and the limit is "
            f"{limit >> 20} MiB. Break that text into lines, or train with a pattern "
            r"that has a bounded repeat, such as \p{L}{1,200}."
        )
