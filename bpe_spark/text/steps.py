"""The steps between a document and its words, as data, and what runs each."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import groupby
from typing import NamedTuple

import numpy as np

from bpe_spark.kernels.jit import Array
from bpe_spark.text import editing
from bpe_spark.text.editing import (
    EVERY_TEXT,
    REMOVAL,
    Edit,
    edited,
    moved,
    opening_pieces,
    prefixed,
    utf8,
)
from bpe_spark.text.normalize import (
    NORMAL_FORMS,
    REPLACEMENTS,
    lowercased_ascii,
    normal_form,
    replacing,
)
from bpe_spark.text.precompiled import Precompiled
from bpe_spark.text.rewriting import Rewriter
from bpe_spark.text.scanner import SHORT, Scanner, scanner_for, scanners_for
from bpe_spark.text.specials import Segments


class Step(NamedTuple):
    """A normaliser or a pre-tokenizer. Stored counts hold these, so their meaning is fixed.

    | kind | what it does to each piece of text |
    |---|---|
    | one of `NORMAL_FORMS` or `REPLACEMENTS` | changes its characters |
    | precompiled | applies the SentencePiece table whose base 64 is `text` |
    | strip | removes white space from the sides named in `text`: "left", "right" or both |
    | prepend, prefix | starts it with `text`: always, or unless it starts so |
    | prefix_first | as prefix, but only at the start of a document |
    | replace, surround | puts `content` in place of each match of `text`, or on both sides |
    | added_tokens | cuts out the added tokens that are matched after normalising |
    | Isolated, Removed, Contiguous, MergedWithPrevious, MergedWithNext | splits at `text` |
    """

    kind: str
    text: str = ""
    content: str = ""
    view: str = "text"
    """How a pattern sees the bytes: one of `VIEWS`."""
    invert: bool = False
    """Whether the delimiters of a split are what the pattern does not match."""


class Operation(NamedTuple):
    run: Callable[[Segments], Segments]
    sieve: Array | None = None
    """If given, it leaves alone a text that has none of these bytes."""


_Change = Callable[[Array, Array], tuple[Array, Array]]

_JOINS: dict[str, Callable[[Array, Array], Array]] = {
    "Contiguous": lambda left, right: left == right,
    "MergedWithPrevious": lambda left, right: right & ~left,
    "MergedWithNext": lambda left, right: left & ~right,
}
"""Whether two neighbours stay one piece, given whether each is a delimiter."""
PREFIXES = ("prepend", "prefix", "prefix_first")
SPLITS = ("Isolated", "Removed", *_JOINS)


def operations(steps: Sequence[Step]) -> Iterator[Operation]:
    """What runs `steps`. Neighbours share a pass where they can."""
    for kind, group in groupby(steps, lambda s: "table" if s.kind in REPLACEMENTS else s.kind):
        if kind == "table":
            names = tuple(step.kind for step in group)
            yield _rewriting(replacing(names))
            if "lowercase" in names:
                yield Operation(partial(_changed, lowercased_ascii))
        elif kind == "Isolated":
            yield from (Operation(partial(_isolated, each)) for each in scanners_of(list(group)))
        else:
            yield from map(_operation, group)


def scanners_of(steps: Sequence[Step]) -> list[Scanner]:
    """For splits that are all `Isolated`."""
    groups = groupby(steps, lambda step: step.view)
    return [each for view, group in groups for each in scanners_for([s.text for s in group], view)]


def _operation(step: Step) -> Operation:
    if step.kind in NORMAL_FORMS:
        return _rewriting(normal_form(step.kind))
    if step.kind == "precompiled":
        return _rewriting(Precompiled.of(step.text))
    if step.kind == "prefix_first":
        return Operation(partial(_first_prefixed, utf8(step.text)))
    if step.kind in SPLITS:
        scanner = scanner_for(step.text, step.view)
        split = _removed if step.kind == "Removed" else partial(_joined, _JOINS[step.kind])
        return Operation(partial(split, scanner, step.invert))
    return Operation(partial(_changed, _change(step)))


def _rewriting(table: Rewriter | Precompiled) -> Operation:
    return Operation(partial(_changed, table.apply), table.sieve)


def _change(step: Step) -> _Change:
    if step.kind == "strip":
        how = ("left" in step.text, "right" in step.text, editing.space_kinds())
        return lambda data, offsets: editing.stripped(data, offsets, *how)
    if step.kind in PREFIXES:
        return partial(prefixed, utf8(step.text), step.kind == "prepend", EVERY_TEXT)
    surrounds = {"replace": False, "surround": True}[step.kind]
    scanner, content = scanner_for(step.text, step.view), utf8(step.content)
    edit = Edit(content, surrounds, content if surrounds else utf8(""))
    return lambda data, offsets: edited(data, offsets, scanner.matches(data, offsets), edit)[:2]


def _changed(change: _Change, segments: Segments) -> Segments:
    old_data, offsets, followers, old_pieces, left_as_text = segments
    data, pieces = change(old_data, old_pieces)
    if pieces is old_pieces:
        return segments
    offsets = pieces if offsets is old_pieces else moved(offsets, old_pieces, pieces)
    return Segments(data, offsets, followers, pieces, left_as_text)


def _first_prefixed(prefix: Array, segments: Segments) -> Segments:
    chosen = opening_pieces(segments.offsets, segments.followers, segments.pieces)
    return _changed(partial(prefixed, prefix, False, chosen), segments)


def _isolated(scanner: Scanner, segments: Segments) -> Segments:
    return segments._replace(pieces=scanner.scan_whole(segments.data, segments.pieces))


def _delimiters(
    scanner: Scanner, invert: bool, segments: Segments
) -> Iterator[tuple[Array, Array]]:
    for words, matched in scanner.matches(segments.data, segments.pieces):
        yield words, ~matched if invert else matched


def _removed(scanner: Scanner, invert: bool, segments: Segments) -> Segments:
    data, offsets, followers, pieces, left_as_text = segments
    if scanner.automaton and len(data) <= SHORT:
        kept = editing.removed_from_short(data, offsets, pieces, invert, *scanner.automaton)
    else:
        kept = edited(data, offsets, _delimiters(scanner, invert, segments), REMOVAL)
    return Segments(kept[0], kept[1], followers, kept[2], left_as_text)


def _joined(
    joins: Callable[[Array, Array], Array], scanner: Scanner, invert: bool, segments: Segments
) -> Segments:
    pieces, starts, last = segments.pieces, [], False
    for words, delimiters in _delimiters(scanner, invert, segments):
        joined = joins(np.append(last, delimiters[:-1]), delimiters)
        first, end = pieces.searchsorted(words[[0, -1]])
        joined[words.searchsorted(pieces[first:end])] = False
        starts.append(words[:-1][~joined])
        last = delimiters[-1]
    return segments._replace(pieces=np.concatenate([*starts, pieces[-1:]]))
