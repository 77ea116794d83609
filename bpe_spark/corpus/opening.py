"""A file's bytes: fetched in large requests if it is remote, and decompressed."""

import io
import lzma
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any

import pyarrow as pa

from bpe_spark.corpus.documents import BATCH_BYTES
from bpe_spark.storage.files import Storage, is_remote

HEAD_BYTES = 64 << 10
"""How much of a file's start tells what kind of file it is."""
REQUEST_BYTES = 8 << 20
"""A request to an object store waits about 30 ms, which is less than this takes to arrive."""
_REQUEST_GROWTH = 8
_USUAL_WINDOW = 128 << 20
"""The most text that zstd keeps at hand unless it was given `--long`. A task has room for this."""
_LARGEST_WINDOW_LOG = 31
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_ZSTD_HEADER_BYTES = 18


def open_file(location: str, storage: Storage) -> pa.NativeFile:
    if not is_remote(location):
        # As bytes, since the name need not be UTF-8.
        return pa.OSFile(os.fsencode(location))
    system, path = storage.resolve(location)
    return system.open_input_file(path)


def reading_ahead(file: pa.NativeFile, end: int) -> pa.NativeFile:
    """`file`, with small reads served from large requests, which stop at the offset `end`."""
    return pa.PythonFile(_ReadAhead(file, end), "r")


class _ReadAhead(io.RawIOBase):
    """Requests grow while reading goes straight on, so a look at one place fetches little."""

    def __init__(self, file: pa.NativeFile, end: int) -> None:
        self._file, self._size, self._end = file, file.size(), end
        self._position = self._run_start = self._held_start = 0
        self._held = b""

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = (0, self._position, self._size)[whence] + offset
        return self._position

    def read(self, size: int = -1) -> bytes:
        start = self._position
        if not self._held_start <= start <= self._held_start + len(self._held):
            self._run_start, self._held_start, self._held = start, start, b""
        stop = self._size if size < 0 else min(start + size, self._size)
        data = self._held[start - self._held_start : stop - self._held_start]
        if (at := start + len(data)) < stop:
            ahead = min(max(_REQUEST_GROWTH * (at - self._run_start), HEAD_BYTES), REQUEST_BYTES)
            request_end = max(stop, min(at + ahead, self._end))
            self._held_start, self._held = at, self._file.read_at(request_end - at, at)
            data += self._held[: stop - at]
        self._position += len(data)
        return data


class Chunks(io.RawIOBase):
    """A file that reads from an iterator of bytes."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks, self._rest = chunks, memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        """Fill `buffer`, unless the chunks run out."""
        size = 0
        while size < len(buffer):
            if not self._rest:
                if (chunk := next(self._chunks, None)) is None:
                    break
                self._rest = memoryview(chunk)
            part = self._rest[: len(buffer) - size]
            buffer[size : size + len(part)] = part
            self._rest, size = self._rest[len(part) :], size + len(part)
        return size


def decompressed(file: pa.NativeFile, codec: str | None) -> Any:
    """Arrow has no xz, and its zstd refuses the window of `zstd --long=31`."""
    if codec == "xz":
        return Chunks(_unpacked(file, lzma.LZMADecompressor, lzma.LZMAError))
    if codec == "zstd":
        zstd = _zstd()
        limits = {zstd.DecompressionParameter.window_log_max: _LARGEST_WINDOW_LOG}
        return Chunks(
            _unpacked(file, lambda: zstd.ZstdDecompressor(options=limits), zstd.ZstdError)
        )
    return pa.CompressedInputStream(file, codec) if codec else file


def _zstd() -> Any:
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd
    return zstd


def _unpacked(
    file: pa.NativeFile, new_decompressor: Callable[[], Any], damage: type[Exception]
) -> Iterator[bytes]:
    """`lzma.open` and its like stop in silence at padding, or at a later stream that is damaged."""
    data = b""
    try:
        while data or (data := file.read(HEAD_BYTES)):
            if data := data.lstrip(b"\0"):
                stream = new_decompressor()
                while not stream.eof:
                    if stream.needs_input and not data and not (data := file.read(HEAD_BYTES)):
                        raise OSError("Truncated compressed stream")
                    yield stream.decompress(data, BATCH_BYTES)
                    data = b""
                data = stream.unused_data
    except damage as error:
        raise OSError(str(error)) from None


def large_zstd_window(file: pa.NativeFile) -> int:
    """The bytes of text that unpacking `file` keeps at hand, or 0 if no more than is usual."""
    file.seek(0)
    header = file.read(_ZSTD_HEADER_BYTES)
    if len(header) < _ZSTD_HEADER_BYTES or not header.startswith(_ZSTD_MAGIC):
        return 0
    # RFC 8878, 3.1.1.1: a frame of one segment is its own window. Another has a Window_Descriptor.
    if header[4] & 0x20:
        window = _zstd().get_frame_info(header).decompressed_size
    else:
        window = (8 + (header[5] & 7)) << (7 + (header[5] >> 3))
    if window <= _USUAL_WINDOW:
        return 0
    # A file made from a pipe states the whole window, however little text it has to fill it with.
    file.seek(0)
    text = decompressed(file, "zstd")
    is_long = all(text.read(BATCH_BYTES) for _ in range(_USUAL_WINDOW // BATCH_BYTES + 1))
    return window if is_long else 0
