"""Task functions on their way to workers. One may hold large tables, so it is unpickled once."""

import pickle
import uuid
from typing import Any

Parcel = tuple[str, bytes]
"""A key and a pickle. It is a plain tuple, which an executor with any version of ours can load."""

_opened: dict[str, Any] = {}


def packed(function: Any) -> Parcel:
    return uuid.uuid4().hex, pickle.dumps(function, pickle.HIGHEST_PROTOCOL)


def is_open(key: str) -> bool:
    return key in _opened


def opened(key: str, content: bytes) -> Any:
    """Only the latest function is kept, as its caches may fill the worker's memory."""
    if key not in _opened:
        _opened.clear()
        _opened[key] = pickle.loads(content)
    return _opened[key]
