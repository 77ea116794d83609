"""Change characters exactly as the normalisers of `tokenizers` 0.23 do, whatever Python knows."""

import unicodedata
from collections.abc import Callable
from typing import Literal

import numpy as np

from bpe_spark.kernels.jit import Array, kernel, pointer
from bpe_spark.text import repertoire
from bpe_spark.text.characters import SPACE_MARKER
from bpe_spark.text.repertoire import characters
from bpe_spark.text.rewriting import Rewriter
from bpe_spark.text.tables import stored
from bpe_spark.text.unicode import members

NORMAL_FORMS = ("nfc", "nfd", "nfkc", "nfkd")


def _each_to(new: str, ranges: str) -> dict[str, str]:
    return {character: new for character in characters(ranges) if character != new}


def _accents() -> dict[str, str]:
    marks = {chr(point) for point in np.flatnonzero(members(r"\p{M}")).tolist()}
    known = marks.difference(characters(repertoire.MARKS_SINCE_9))
    return dict.fromkeys(known, "") | _each_to("", repertoire.MARKS_IN_9_ONLY)


REPLACEMENTS: dict[str, Callable[[], dict[str, str]]] = {
    "lowercase": repertoire.lowercase_letters,
    "space_marker": lambda: {SPACE_MARKER: " "},
    "strip_accents": _accents,
    "bert_accents": lambda: _each_to("", repertoire.BERT_ACCENTS),
    "bert_controls": lambda: _each_to("", repertoire.BERT_CONTROLS),
    "bert_spaces": lambda: _each_to(" ", repertoire.WHITE_SPACE),
    "nmt": lambda: _each_to("", repertoire.NMT_CONTROLS) | _each_to(" ", repertoire.NMT_SPACES),
}
"""Changes to single characters. ASCII's capitals are left to the faster `lowercased_ascii`."""


def normal_form(form: str) -> Rewriter:
    return Rewriter(*_normal_form(form))


def replacing(names: tuple[str, ...]) -> Rewriter:
    """One pass that makes each of these `REPLACEMENTS` in turn."""
    return Rewriter(*_replacing(names))


@stored
def _normal_form(form: str) -> Rewriter:
    known = repertoire.normalized_characters()
    expansion: Literal["NFKD", "NFD"] = "NFKD" if "k" in form else "NFD"
    parts = {c: new for c in known if (new := unicodedata.normalize(expansion, c)) != c}
    classes = {c: class_ for c in known if (class_ := unicodedata.combining(c))}
    composites = {
        character: unicodedata.normalize("NFC", spelled[:-1]) + spelled[-1]
        for character, spelled in parts.items()
        if form.endswith("c") and unicodedata.normalize("NFC", spelled) == character
    }
    return Rewriter.of(parts, classes, composites)


@stored
def _replacing(names: tuple[str, ...]) -> Rewriter:
    combined: dict[str, str] = {}
    for name in names:
        later = REPLACEMENTS[name]()
        table = str.maketrans(later)
        combined = later | {old: new.translate(table) for old, new in combined.items()}
    return Rewriter.of(combined)


@kernel
def lowercased_ascii(data: Array, offsets: Array) -> tuple[Array, Array]:
    lowered, new_offsets = np.empty(offsets[-1] - offsets[0], np.uint8), np.empty_like(offsets)
    read, write = pointer(data[offsets[0] :]), pointer(lowered)
    for at in range(len(lowered)):
        write[at] = read[at] + 32 * (np.uint8(read[at] - 65) < 26)
    for row in range(len(offsets)):
        new_offsets[row] = offsets[row] - offsets[0]
    return lowered, new_offsets
