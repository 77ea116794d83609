"""Change text exactly as the normalisers of `tokenizers` 0.23 do, whatever Unicode Python knows."""

import unicodedata
from functools import cache
from typing import Literal

import numpy as np

from bpe_spark.kernels.jit import Array, int64, kernel, pointer
from bpe_spark.text import repertoire
from bpe_spark.text.rewriting import Rewriter, copy_span

SPACE_MARKER = "▁"


@cache
def normal_form(form: str) -> Rewriter:
    """`form` is "nfc", "nfkc" or "nfd"."""
    known = repertoire.normalized_characters()
    expansion: Literal["NFKD", "NFD"] = "NFKD" if form == "nfkc" else "NFD"
    parts = {c: new for c in known if (new := unicodedata.normalize(expansion, c)) != c}
    classes = {c: class_ for c in known if (class_ := unicodedata.combining(c))}
    composites = {
        character: unicodedata.normalize("NFC", spelled[:-1]) + spelled[-1]
        for character, spelled in parts.items()
        if form != "nfd" and unicodedata.normalize("NFC", spelled) == character
    }
    return Rewriter.of(parts, classes, composites)


@cache
def replacing(removed: str = "", lowercase: bool = False, space_marker: bool = False) -> Rewriter:
    """`removed` lists ranges. ASCII's capitals are left to `lowercased_ascii`, which is faster."""
    replacements = repertoire.lowercase_letters() if lowercase else {}
    replacements |= {SPACE_MARKER: " "} if space_marker else {}
    return Rewriter.of(replacements | dict.fromkeys(repertoire.characters(removed), ""))


@kernel
def lowercased_ascii(data: Array, offsets: Array) -> tuple[Array, Array]:
    lowered = np.empty(offsets[-1] - offsets[0], np.uint8)
    read, write = pointer(data[offsets[0] :]), pointer(lowered)
    for at in range(len(lowered)):
        write[at] = read[at] + 32 * (np.uint8(read[at] - 65) < 26)
    return lowered, offsets - offsets[0]


@kernel
def with_prefix_space(data: Array, offsets: Array, always: bool) -> tuple[Array, Array]:
    """Start each text that is not empty with a space: `always`, or unless it has one."""
    spaced = np.empty(offsets[-1] - offsets[0] + len(offsets), np.uint8)
    new_offsets, size = np.zeros_like(offsets), 0
    for row in range(len(offsets) - 1):
        start, end = int64(offsets[row]), int64(offsets[row + 1])
        spaced[size] = 32
        size += start < end and (always or data[start] != 32)
        new_offsets[row + 1] = size = copy_span(pointer(data), start, end, pointer(spaced), size)
    return spaced[:size], new_offsets
