"""One field out of each line of JSON, with the rest of the line checked on the way.

The kernel only accepts. What it does not accept goes to Python's `json` for the verdict.
"""

from typing import Any, NamedTuple

import numpy as np

from bpe_spark.corpus.utf8 import view
from bpe_spark.kernels.jit import (
    Array,
    Pointer,
    helper,
    kernel,
    load64,
    lowest_bit,
    match64,
    on_stack,
    pointer,
    store64,
)

STRING, NULL, OTHER, MISSING, BLANK, UNSURE = range(6)

_QUOTE, _BACKSLASH, _COMMA, _COLON, _OBJECT, _ARRAY, _U, _N = b'"\\,:{[un'
_MINUS, _PLUS, _POINT, _ZERO, _E = b"-+.0e"
_CLOSING = 2  # `}` and `]` are this far from `{` and `[`
_TRUE, _NULL, _FALSE, _NAN = (
    int.from_bytes(w, "little") for w in (b"true", b"null", b"false", b"NaN")
)
_DEEPEST = 60
_LEVELS = _DEEPEST + 1
_DOT, _LINE_END = b".\n"
_ASTRAY = -1

_HEX = np.full(256, -1, np.int32)
_HEX[list(b"0123456789abcdefABCDEF")] = [*range(16), *range(10, 16)]
_ESCAPED = np.zeros(256, np.uint8)
_ESCAPED[list(b'"\\/bfnrt')] = list(b'"\\/\b\f\n\r\t')


class Field(NamedTuple):
    """Line i has a value of `kinds[i]` in `data[offsets[i] : offsets[i + 1]]`.

    A STRING is unescaped, an OTHER is its JSON text, and the rest are empty.
    """

    kinds: Array
    offsets: Array
    data: Array


def extract(data: Array, starts: Array, path: str, *, as_text: bool) -> Field:
    """A field of the lines at `starts`. Each ends in `\\n`, and padding follows.

    With `as_text`, that is the STRING that `paths.text_at` gives. Without, it is whatever value
    stands under the top-level key `path`.
    """
    field = Field(
        np.empty(len(starts) - 1, np.uint8),
        np.empty(len(starts), np.int32),
        np.empty(int(starts[-1]) + 128, np.uint8),
    )
    _extract(data, starts, view(f"{path}.".encode()), as_text, *field)
    return field


@kernel
def _extract(
    data: Array,
    starts: Array,
    path: Array,
    as_text: bool,
    kinds: Array,
    offsets: Array,
    values: Array,
) -> None:
    """Fill the arrays of a `Field`. No value is longer than its line, so `values` has room."""
    text, lines, out = pointer(data), pointer(starts), pointer(values)
    kind_of, ends, reaches = pointer(kinds), pointer(offsets), on_stack(_LEVELS)
    ends[0] = 0
    for row in range(len(kinds)):
        start: Any = np.int64(lines[row])
        size: Any = np.int64(ends[row])
        kind, end = _line(text, start, pointer(path), len(path), as_text, reaches, out, size)
        kind_of[row] = kind
        ends[row + 1] = end if (kind == STRING) | (kind == OTHER) else size


@helper
def _line(
    text: Pointer,
    at: int,
    path: Pointer,
    length: int,
    as_text: bool,
    reaches: Pointer,
    out: Pointer,
    size: int,
) -> tuple[int, int]:
    """Parse one line, and write the value at `path` to `out[size]`. Return its kind and its end.

    Each turn of the loop takes one key or value. Every string is unescaped past `out[size]`, and
    only a wanted one moves `size` on. `path` ends in a dot. `reach` is how many of its bytes lead
    to the value in hand, and `reaches` has that for each open bracket. Each bracket also has a bit
    in `objects`, set for `{`, and one in `followed`, set once a key of it has led on.
    """
    at = _after_space(text, at)
    if text[at] != _OBJECT:
        return (BLANK if text[at] == _LINE_END else UNSURE), size
    kind, depth, objects, followed, is_key, kept_from = MISSING, 0, 0, 0, False, -1
    reach: Any = 0
    while True:
        # After one text, the next leaves room for the line end that joins them.
        first, start = text[at], size + (kind == STRING)
        end = start
        if first == _QUOTE:
            at, end = _string(text, at + 1, out, start)
            if reach == length and not is_key:
                if start > size:
                    out[size] = _LINE_END
                kind, size = STRING, end
            elif reach != _ASTRAY and not is_key:
                return UNSURE, size
        elif is_key or (reach == length and first == _OBJECT):
            return UNSURE, size
        elif first | 32 == _OBJECT and depth < _DEEPEST:
            depth, objects, followed = depth + 1, objects << 1 | (first == _OBJECT), followed << 1
            reaches[depth] = reach
            at = _after_space(text, at + 1)
            if text[at] != first + _CLOSING:
                is_key = first == _OBJECT
                continue
        elif reach == _ASTRAY or first == _N:
            at = _after_scalar(text, at)
            kind = NULL if reach == length and kind == MISSING else kind
        else:
            return UNSURE, size
        if at < 0:
            return UNSURE, size
        if is_key:
            at = _after_space(text, at)
            if text[at] != _COLON:
                return UNSURE, size
            at, is_key = _after_space(text, at + 1), False
            reach = np.int64(reaches[depth])
            reach = _after_key(out, start, end, path, reach, length)
            if reach == length or (as_text and reach != _ASTRAY):
                if followed & 1:
                    return UNSURE, size
                followed |= 1
            if not as_text:
                kept_from, reach = (at if reach == length else kept_from), _ASTRAY
            continue
        while True:
            if kept_from >= 0 and depth == 1:
                if text[kept_from] == _QUOTE:
                    kind, size = STRING, end
                else:
                    for i in range(at - kept_from):
                        out[size + i] = text[kept_from + i]
                    kind, size = (NULL if text[kept_from] == _N else OTHER), size + at - kept_from
                kept_from = -1
            at = _after_space(text, at)
            if depth == 0:
                return (kind if text[at] == _LINE_END else UNSURE), size
            if text[at] != (_OBJECT if objects & 1 else _ARRAY) + _CLOSING:
                break
            at, depth, objects, followed = at + 1, depth - 1, objects >> 1, followed >> 1
        if text[at] != _COMMA:
            return UNSURE, size
        at, is_key, reach = _after_space(text, at + 1), objects & 1 == 1, np.int64(reaches[depth])


@helper
def _after_key(out: Pointer, start: int, end: int, path: Pointer, reach: int, length: int) -> int:
    """The reach after the key `out[start:end]`, if that is the next step of `path`."""
    width = end - start
    if reach == _ASTRAY or reach + width >= length or path[reach + width] != _DOT:
        return _ASTRAY
    same = 0
    while same < width and out[start + same] == path[reach + same]:
        same += 1
    return reach + width + 1 if same == width else _ASTRAY


@helper
def _string(text: Pointer, at: int, out: Pointer, size: int) -> tuple[int, int]:
    """Unescape from `at` to the closing quote. Return the place after it (or -1) and the size."""
    while True:
        if text[at] != _BACKSLASH:
            stops = match64(text, at, _QUOTE, _QUOTE) | match64(text, at, _BACKSLASH, _BACKSLASH)
            plain = lowest_bit(stops | match64(text, at, 0, 31))
            for i in range(0, 64, 8):
                store64(out, size + i, load64(text, at + i))
            at, size = at + plain, size + plain
            if plain == 64:
                continue
            if text[at] != _BACKSLASH:
                return (at + 1 if text[at] == _QUOTE else -1), size
        if text[at + 1] != _U:
            out[size] = _ESCAPED[text[at + 1]]
            if not out[size]:
                return -1, size
            at, size = at + 2, size + 1
            continue
        code, at = _hex(text, at + 2), at + 6
        # Most of an escaped Asian text is runs of three-byte characters.
        while (
            0x800 <= code < 0xD800 and load64(text, at) & np.uint64(0xFFFF) == _BACKSLASH | _U << 8
        ):
            size = _put_character(out, size, code)
            code, at = _hex(text, at + 2), at + 6
        if code < 0:
            return -1, size
        if code & 0xF800 == 0xD800:
            low = _hex(text, at + 2)
            if code >= 0xDC00 or text[at] != _BACKSLASH or text[at + 1] != _U or low >> 10 != 0x37:
                return -1, size
            code, at = 0x10000 + ((code & 0x3FF) << 10 | low & 0x3FF), at + 6
        size = _put_character(out, size, code)


@helper
def _hex(text: Pointer, at: int) -> int:
    """Four hex digits as a number, which is negative if they are not."""
    high = _HEX[text[at]] << 12 | _HEX[text[at + 1]] << 8
    return high | _HEX[text[at + 2]] << 4 | _HEX[text[at + 3]]


@helper
def _put_character(out: Pointer, size: int, code: int) -> int:
    last, middle = code & 63, code >> 6 & 63
    if code < 0x80:
        word, width = code, 1
    elif code < 0x800:
        word, width = 0x80C0 | middle | last << 8, 2
    elif code < 0x10000:
        word, width = 0x8080E0 | code >> 12 | middle << 8 | last << 16, 3
    else:
        word, width = (
            0x808080F0 | code >> 18 | (code >> 12 & 63) << 8 | middle << 16 | last << 24,
            4,
        )
    store64(out, size, word)
    return size + width


@helper
def _after_scalar(text: Pointer, at: int) -> int:
    """The place after a number, `true`, `false`, `null` or Python's `NaN`; or else -1."""
    word = np.int64(load64(text, at))
    if word & 0xFFFFFFFF == _TRUE or word & 0xFFFFFFFF == _NULL:
        return at + 4
    if word & 0xFFFFFFFFFF == _FALSE:
        return at + 5
    if word & 0xFFFFFF == _NAN:
        return at + 3
    at += text[at] == _MINUS
    at = at + 1 if text[at] == _ZERO else _after_digits(text, at)
    if at >= 0 and text[at] == _POINT:
        at = _after_digits(text, at + 1)
    if at >= 0 and text[at] | 32 == _E:
        at = _after_digits(text, at + 1 + (text[at + 1] == _PLUS) + (text[at + 1] == _MINUS))
    return at


@helper
def _after_digits(text: Pointer, at: int) -> int:
    end = at
    while _ZERO <= text[end] <= _ZERO + 9:
        end += 1
    return end if end > at else -1


@helper
def _after_space(text: Pointer, at: int) -> int:
    while text[at] <= 32 and (text[at] == 32) | (text[at] == 9) | (text[at] == 13):
        at += 1
    return at
