"""Keep tables on disk that take a tenth of a second to make from Unicode's data."""

import hashlib
import os
import tempfile
import unicodedata
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, lru_cache, wraps
from importlib import resources
from pathlib import Path
from typing import Any
from zipfile import BadZipFile
from zlib import error as ZlibError

import numpy as np
import regex

from bpe_spark.kernels.cache import cache_folder
from bpe_spark.kernels.jit import Array

_Maker = Callable[..., Sequence[Array]]
_MOST_IN_MEMORY = 16


def stored(make: _Maker) -> _Maker:
    """Remember the arrays that `make` returns for each `repr` of its arguments."""

    @lru_cache(_MOST_IN_MEMORY)
    @wraps(make)
    def load_or_make(*arguments: Any) -> Sequence[Array]:
        key = hashlib.sha256(f"{_version()} {make.__name__} {arguments!a}".encode()).hexdigest()
        path = cache_folder() / "tables" / f"{key[:32]}.npz"
        with suppress(OSError, EOFError, ValueError, BadZipFile, ZlibError), np.load(path) as file:
            return list(file.values())
        arrays = make(*arguments)
        with suppress(OSError):  # A full disk only makes the next start slower.
            _save(path, arrays)
        return arrays

    return load_or_make


def _save(path: Path, arrays: Sequence[Array]) -> None:
    path.parent.mkdir(exist_ok=True)
    handle, unfinished = tempfile.mkstemp(dir=path.parent)
    with os.fdopen(handle, "wb") as file:
        np.savez_compressed(file, *arrays)
    Path(unfinished).replace(path)


@cache
def _version() -> str:
    """Of all that a table can depend on: this package's source, and the Unicode data."""
    files = sorted(resources.files("bpe_spark.text").iterdir(), key=lambda file: file.name)
    source = b"".join(file.read_bytes() for file in files if file.name.endswith(".py"))
    return f"{hashlib.sha256(source).hexdigest()} {regex.__version__} {unicodedata.unidata_version}"
