"""From documents to words: cut out special tokens, normalise, and scan."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from bpe_spark.errors import LongWordError
from bpe_spark.kernels.jit import Array
from bpe_spark.kernels.table import MAX_WORD_BYTES
from bpe_spark.kernels.words import from_strings
from bpe_spark.text.normalize import lowercased_ascii, normal_form, replacing, with_prefix_space
from bpe_spark.text.repertoire import BERT_ACCENTS, BERT_CONTROLS
from bpe_spark.text.rewriting import Rewriter
from bpe_spark.text.scanner import Scanner, scanner_for
from bpe_spark.text.specials import Segments, SpecialTokens


@dataclass(frozen=True)
class SplitSettings:
    """Everything that decides which words a text has."""

    patterns: tuple[str, ...]
    """Portable patterns. Each splits the words of the one before."""
    special_tokens: tuple[str, ...] = ()
    take_space: tuple[str, ...] = ()
    """The special tokens that take the white space before them."""
    normalize: str | None = None
    lowercase: bool = False
    add_prefix_space: bool = False
    space_marker: bool = False
    """Whether "▁" is a space. A prefix space then goes even before another, as in Llama 2."""
    bert: bool = False
    """Whether control characters are removed. BERT's other changes are left to the pattern."""
    strip_accents: bool = False
    """Only with `bert`."""


class Splitter:
    """Build it once on the driver, since that compiles the patterns, and send it to tasks."""

    def __init__(self, settings: SplitSettings) -> None:
        self.settings = settings
        self.scanners = [scanner_for(pattern) for pattern in settings.patterns]
        self._specials = SpecialTokens(settings.special_tokens, settings.take_space)
        self._rewriters = list(_rewriters(settings))

    def segments(self, documents: pa.StringArray) -> Segments:
        """The normalised text between special tokens."""
        settings = self.settings
        data, offsets, followers = self._specials.cut(*from_strings(documents))
        for rewriter in self._rewriters:
            data, offsets = rewriter.apply(data, offsets)
        if settings.lowercase:
            data, offsets = lowercased_ascii(data, offsets)
        if settings.add_prefix_space:
            data, offsets = with_prefix_space(data, offsets, settings.space_marker)
        return Segments(data, offsets, followers)

    def words(self, segments: Segments) -> Iterator[Array]:
        """Yield the offsets of words in `segments.data`, in consecutive blocks."""
        for offsets in _scan(self.scanners, segments.data, segments.offsets):
            if offsets[-1] - offsets[0] > MAX_WORD_BYTES:
                _check_lengths(segments.data, offsets)
            yield offsets


def _rewriters(settings: SplitSettings) -> Iterator[Rewriter]:
    """In the order of the saved file's normalisers. Neighbouring replacements share a pass."""
    if settings.normalize:
        yield normal_form(settings.normalize)
    removed = BERT_CONTROLS if settings.bert else ""
    if settings.strip_accents:
        yield from (replacing(removed), normal_form("nfd"))
        removed = BERT_ACCENTS
    if removed or settings.lowercase or settings.space_marker:
        yield replacing(removed, settings.lowercase, settings.space_marker)


def _scan(scanners: Sequence[Scanner], data: Array, offsets: Array) -> Iterator[Array]:
    if len(scanners) == 1:
        return scanners[0].scan(data, offsets)
    blocks = scanners[0].scan(data, offsets)
    return (inner for block in blocks for inner in _scan(scanners[1:], data, block))


def _check_lengths(data: Array, offsets: Array) -> None:
    longest = np.diff(offsets).argmax()
    word = data[offsets[longest] : offsets[longest + 1]]
    if len(word) > MAX_WORD_BYTES:
        raise LongWordError(
            f"the pattern leaves a pre-token of {len(word):,} bytes, which begins "
            f"{word[:20].tobytes().decode(errors='ignore')!r}, and the limit is "
            f"{MAX_WORD_BYTES >> 20} MiB. Break that text into lines, or train with a pattern "
            r"that has a bounded repeat, such as \p{L}{1,200}."
        )
