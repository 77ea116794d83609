"""What every format's reader makes: checked arrays of documents, and a tally of them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa

from bpe_spark.errors import BpeSparkError
from bpe_spark.settings.reading import MAX_DOCUMENT_BYTES, ReadOptions

BATCH_BYTES = 1 << 20
_EXAMPLES = 5
_NAMES_SHOWN, _NAME_LENGTH = 30, 40


@dataclass
class Tally:
    """`documents` includes the `empty` ones, but not the records that were `skipped`."""

    documents: int = 0
    bytes: int = 0
    empty: int = 0
    skipped: int = 0
    examples: list[str] = field(default_factory=list)

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(
            self.documents + other.documents,
            self.bytes + other.bytes,
            self.empty + other.empty,
            self.skipped + other.skipped,
            (self.examples + other.examples)[:_EXAMPLES],
        )

    def count(self, documents: pa.StringArray) -> None:
        offsets = offsets_of(documents)
        self.documents += len(documents)
        self.bytes += int(offsets[-1] - offsets[0])
        self.empty += int(np.count_nonzero(offsets[1:] == offsets[:-1]))

    def reject(self, options: ReadOptions, fault: str, way_out: str) -> None:
        """Stop the run over a bad record, or count it as skipped."""
        if options.on_error == "stop":
            raise BpeSparkError(f"{fault}. {way_out}, or leave it out with --on-error skip.")
        self.skipped += 1
        if len(self.examples) < _EXAMPLES:
            self.examples.append(fault)


def offsets_of(array: pa.Array) -> np.ndarray:
    """Where each value of a string or binary array starts in its data, and where the last ends."""
    wide = array.type in (pa.large_string(), pa.large_binary())
    offsets = np.frombuffer(array.buffers()[1], np.uint8)
    width = 8 if wide else 4
    offsets = offsets[array.offset * width : (array.offset + len(array) + 1) * width]
    return offsets.view(np.int64 if wide else np.int32)


def strings(offsets: np.ndarray, data: Any, valid: np.ndarray | None = None) -> pa.StringArray:
    """An array over int32 `offsets` and `data`, neither copied nor checked."""
    bits = None if valid is None else pa.py_buffer(np.packbits(valid, bitorder="little"))
    buffers = [bits, pa.py_buffer(offsets), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.string(), len(offsets) - 1, buffers)


def joined(values: Sequence[bytes | memoryview], valid: np.ndarray | None = None) -> pa.StringArray:
    """Like `pa.array`, which would import pandas: half a second and 50 MB in each worker."""
    offsets = np.fromiter(accumulate(map(len, values), initial=0), np.int32, len(values) + 1)
    return strings(offsets, b"".join(values), valid)


def batch_of(
    arrays: Sequence[pa.Array], options: ReadOptions, columns: Sequence[str] = ()
) -> pa.RecordBatch:
    return pa.RecordBatch.from_arrays(arrays, [options.text_columns[0], *columns])


def too_long(what: str, way_out: str = "Cut it into smaller documents") -> BpeSparkError:
    return BpeSparkError(
        f"{what} is over {MAX_DOCUMENT_BYTES >> 20} MiB, the limit for one document. {way_out}."
    )


def no_column(
    where: str, wanted: Sequence[str], existing: Iterable[str], options: ReadOptions
) -> BpeSparkError:
    """`wanted` are the alternatives for one column."""
    is_text = tuple(wanted) == options.text_columns
    way_out = "Name the text's with --text-column" if is_text else "Name one of those"
    return BpeSparkError(
        f"{where} has no column {either(wanted)}. Its columns are: {listed(existing)}. {way_out}."
    )


def listed(columns: Iterable[str]) -> str:
    names = [repr(str(name)[:_NAME_LENGTH]) for name in columns]
    return ", ".join(names[:_NAMES_SHOWN]) + (", ..." if len(names) > _NAMES_SHOWN else "")


def either(names: Iterable[str]) -> str:
    return " or ".join(map(repr, names))
