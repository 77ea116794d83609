"""A byte range of a text file as blocks of UTF-8: decompressed, decoded, and cut at documents."""

import codecs
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from bpe_spark.corpus.documents import BATCH_BYTES, Tally, too_long
from bpe_spark.corpus.opening import HEAD_BYTES, Chunks, decompressed
from bpe_spark.corpus.ranges import FileRange, can_split
from bpe_spark.errors import BpeSparkError
from bpe_spark.settings.reading import MAX_DOCUMENT_BYTES, ReadOptions

PADDING = 128
"""Kernels may read this far past the end of a block."""

_SIGNATURES = {
    rb"\x1f\x8b\x08": "is compressed with gzip. End its name in .gz",
    rb"\x28\xb5\x2f\xfd": "is compressed with zstd. End its name in .zst",
    rb"\xfd7zXZ\0": "is compressed with xz. End its name in .xz",
    rb"BZh\d1AY&SY": "is compressed with bz2. End its name in .bz2",
    rb"PAR1\x15": "is a Parquet file. Read it with --input-format parquet",
    rb"ARROW1\0\0|\xff{4}..\0\0": "is an Arrow file. Read it with --input-format arrow",
    rb"PK\x03\x04": "is a zip archive or an office file. Unpack it, or save it as text or CSV",
    rb".{257}ustar(\0| {2}\0)": "is a tar archive. Unpack it",
}
_BYTE_ORDER_MARKS = {
    "utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),
    "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
    "utf-8": (codecs.BOM_UTF8,),
}

# Undecodable bytes become a lone surrogate, so their document fails the UTF-8 check and is skipped.
codecs.register_error("bpe_spark.mark", lambda error: ("\udc80", error.end))


def check_not_pointer(head: bytes, location: str) -> None:
    if head.startswith(b"version https://git-lfs.github.com/spec/"):
        raise BpeSparkError(f"{location} is a Git LFS pointer. Fetch the data with `git lfs pull`.")


@dataclass
class Block:
    """`data[:size]` starts with a document, at `offset` in the stream. Padding follows it.

    Its reader sets `used`, and the bytes after those begin the next block.
    """

    data: bytearray
    size: int
    offset: int
    is_last: bool
    used: int = 0


class TextStream:
    """The documents of one split, as UTF-8. `head` is how the whole file begins."""

    def __init__(
        self, file: pa.NativeFile, split: FileRange, options: ReadOptions, tally: Tally
    ) -> None:
        self.location, self.options, self.tally = split.file.location, options, tally
        self._file, self._split = file, split
        self.listed = split.file
        if split.file.codec:
            check_not_pointer(file.read(64), self.location)
            file.seek(0)
        self._source = decompressed(file, split.file.codec)
        self.start = 0
        self._raw_head = self._source.read(HEAD_BYTES)
        self.head_is_all = len(self._raw_head) < HEAD_BYTES
        self._check_signature()
        decoder = codecs.getincrementaldecoder(options.encoding)("replace")
        try:
            self.head = decoder.decode(self._raw_head).removeprefix("\ufeff")
        except UnicodeError:
            raise BpeSparkError(
                f"{self.location} has no byte-order mark. Name the order: "
                f"--encoding {options.encoding}-le or {options.encoding}-be."
            ) from None
        self.is_binary = "\0" in self.head and self._check_nuls()

    def check_encoding(self) -> None:
        """Stop now, if reading will stop at a byte of the head."""
        if self.options.on_error == "stop":
            next(self._transcoded(self._raw_head, 0, 0))

    def _check_signature(self) -> None:
        check_not_pointer(self._raw_head, self.location)
        for signature, advice in _SIGNATURES.items():
            if re.match(signature, self._raw_head, re.DOTALL):
                raise BpeSparkError(f"{self.location} {advice}.")
        for encoding, marks in _BYTE_ORDER_MARKS.items():
            if self._raw_head.startswith(marks):
                given = self.options.encoding
                if given == encoding or self._raw_head[:4].decode(given, "ignore")[:1] == "\ufeff":
                    return
                raise BpeSparkError(
                    f"{self.location} is {encoding.upper()}, by its byte-order mark, and not "
                    f"{given.upper()}. Read it with --encoding {encoding}."
                )

    def _check_nuls(self) -> bool:
        """A stray NUL is data. Many mean UTF-16, or a file that is not text, which is rejected."""
        head, nuls = self._raw_head, self.head.count("\0")
        gaps = head.count(b" ") + head.count(b"\n")
        for order, parity in (("le", 1), ("be", 0)):
            wide_gaps = sum(head.count(gap.encode(f"utf-16-{order}")) for gap in " \n")
            one_sided = head[parity::2].count(0) > 0.9 * nuls and (
                nuls > 1 or wide_gaps == gaps > 0
            )
            if one_sided and (2 * wide_gaps > gaps or 4 * nuls > len(head)):
                raise BpeSparkError(
                    f"{self.location} has NUL bytes where UTF-16 has them. If that is its "
                    f"encoding, read it with --encoding utf-16-{order}."
                )
        if 4 * nuls <= len(self.head) + 4 and 50 * self.head.count("\ufffd") <= len(self.head):
            return False
        if self._split.start == 0:
            self.tally.reject(
                self.options,
                f"{self.location} is binary, or is not {self.options.encoding.upper()} "
                f"(byte 0x00 at offset {head.find(0):,})",
                "If it is text, name its encoding with --encoding. If not, move it away",
            )
        return True

    def blocks(self, delimiter: bytes, way_out: str) -> Iterator[Block]:
        """Blocks of the documents that start in the split. Each ends with `delimiter`."""
        if self.is_binary:
            return
        file, start, end = self._split
        left = None
        if can_split(file, self.options):
            if file.format in ("csv", "tsv"):
                # The header lies in the head, so all of that goes to the first split.
                start, end = (place and max(place, HEAD_BYTES) for place in (start, end))
            start = self._boundary(start, delimiter, way_out)
            if start >= end:
                return
            left = self._boundary(end, delimiter, way_out) - start
            self._file.seek(start or min(len(self._raw_head), left))
        source, self.start = self._source, start
        rest: Any = b"" if start else self._raw_head[:left]
        if left is not None:
            left -= len(rest)
        if self.options.encoding != "utf-8":
            source = Chunks(self._transcoded(rest, left, start))
            rest, left = source.read(3), None
        offset = start
        if start == 0 and rest.startswith(codecs.BOM_UTF8):
            rest, offset = rest[3:], 3
        is_last = self.head_is_all and start == 0 and source is self._source
        while True:
            # Doubling keeps the time linear while one long document is gathered.
            wanted = min(
                max(BATCH_BYTES, len(rest)),
                max(MAX_DOCUMENT_BYTES + len(delimiter) - len(rest), 0) + 1,
            )
            wanted = 0 if is_last else wanted if left is None else min(wanted, left)
            data = bytearray(len(rest) + wanted + PADDING)
            data[: len(rest)] = rest
            size = len(rest)
            del rest
            got = source.readinto(memoryview(data)[size : size + wanted]) if wanted else 0
            if left is not None:
                left -= got
            is_last = is_last or got < wanted or left == 0
            block = Block(data, size + got, offset, is_last)
            ends = (
                delimiter
                and data.find(delimiter, 0, min(block.size, MAX_DOCUMENT_BYTES + len(delimiter)))
                >= 0
            )
            if not ends and block.size > MAX_DOCUMENT_BYTES + (0 if is_last else len(delimiter)):
                raise too_long(f"{self.location}: the document at offset {offset:,}", way_out)
            if block.size:
                yield block
            if is_last:
                return
            rest, offset = memoryview(data)[block.used : block.size], offset + block.used

    def _boundary(self, position: int, delimiter: bytes, way_out: str) -> int:
        """The first place from `position` on where a document is sure to start.

        That is the end of a delimiter that no earlier one overlaps: in `\\n\\n\\n`, only reading
        from further back can tell whether the last two bytes are a separator.
        """
        size, width = self._split.file.size, len(delimiter)
        if position == 0:
            return 0
        seen, step = position, HEAD_BYTES
        while position < size:
            base = max(position - 2 * width, 0)
            window = self._file.read_at(min(position + step, size) - base, base)
            at = window.find(delimiter, max(position - width - base, 0))
            while at >= 0:
                seen = base + at + width
                if window.find(delimiter, max(at - width + 1, 0)) == at:
                    return seen
                at = window.find(delimiter, at + 1)
            position, step = position + step, min(2 * step, 4 * BATCH_BYTES)
            if min(position, size) - seen > MAX_DOCUMENT_BYTES + width:
                raise too_long(f"{self.location}: the document at offset {seen:,}", way_out)
        return size

    def _transcoded(self, data: bytes, left: int | None, offset: int) -> Iterator[bytes]:
        errors = "strict" if self.options.on_error == "stop" else "bpe_spark.mark"
        decoder = codecs.getincrementaldecoder(self.options.encoding)(errors)
        while True:
            if not data:
                data = self._source.read(BATCH_BYTES if left is None else min(BATCH_BYTES, left))
                left = None if left is None else left - len(data)
            offset += len(data)
            try:
                yield decoder.decode(data, not data).encode("utf-8", "surrogatepass")
            except UnicodeDecodeError as error:
                place = offset - len(error.object) + error.start
                self.reject_bytes(f"byte 0x{error.object[error.start]:02x} at offset {place:,}")
            if not data:
                return
            data = b""

    def is_valid(self, document: bytes | bytearray, offset: int) -> bool:
        """Whether the document at `offset` is UTF-8. If not, it is rejected."""
        try:
            document.decode()
        except UnicodeDecodeError as error:
            if self.options.encoding == "utf-8":
                place = f"byte 0x{document[error.start]:02x} at offset {offset + error.start:,}"
            else:
                place = f"after {document[: error.start].decode()[-30:]!r}"
            self.reject_bytes(place)
            return False
        return True

    def reject_bytes(self, place: str) -> None:
        unpacked = ", once decompressed" if self._split.file.codec else ""
        self.tally.reject(
            self.options,
            f"{self.location} is not {self.options.encoding.upper()} ({place}{unpacked})",
            "If it is in another encoding, name that with --encoding. If not, mend the document",
        )
