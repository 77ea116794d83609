"""What GPU kernels are written with, and how they are launched.

A kernel loops over `count` items, and any thread may take any of them. So within one launch no
item touches a cell that another writes, except by an atomic operation.
"""

import inspect
import math
import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import FunctionType
from typing import Any, TypeVar, cast

import numba
from numba import cuda
from numba.extending import is_jitted

from bpe_spark.kernels.compiling import Locator

DeviceArray = Any
"""An array in the GPU's memory. It is never empty, and has one dimension."""
GONE = 0xFFFFFFFF
"""A cell of uint32 that holds nothing."""
CHUNK = 128
"""The bytes that one thread takes, where each depends on the one before."""

_BLOCK_THREADS = 256
_LEAST_BLOCKS = 128  # numba warns of a smaller grid.
_SIMULATED_GRID = 2, 3  # The simulator starts a Python thread for each of the GPU's.
_Function = TypeVar("_Function", bound=Callable[..., Any])
_launching = threading.Lock()


def device_kernel(function: Callable[..., None]) -> Any:
    """Compile `function` at its first launch. It is kept beside the CPU's, unless it is zipped."""
    source = inspect.getfile(function)
    # The setting is read while decorating. Put back, it leaves the user's own functions alone.
    theirs = numba.config.CACHE_DIR
    numba.config.CACHE_DIR = Locator.from_function(function, source).get_cache_path()
    try:
        return cuda.jit(function, cache=Path(source).is_file())
    finally:
        numba.config.CACHE_DIR = theirs


def device_helper(function: _Function) -> _Function:
    return cast(_Function, cuda.jit(function, device=True))


@cache
def on_device(helper: Any) -> Any:
    """A CPU `helper`, and those that it calls, from the same source. Arrays are its pointers."""
    source = helper.py_func
    names = dict(source.__globals__)
    for name in source.__code__.co_names:
        if is_jitted(names.get(name)):
            names[name] = on_device(names[name])
    return device_helper(FunctionType(source.__code__, names))


def launch(kernel: Any, stream: Any, count: int, *arguments: Any) -> None:
    """Queue `kernel(count, *arguments)` with a thread for each item, and don't wait for it."""
    grid = max(math.ceil(count / _BLOCK_THREADS), _LEAST_BLOCKS), _BLOCK_THREADS
    with _launching:  # A first launch also compiles and loads, which one thread should do.
        kernel[*(_SIMULATED_GRID if numba.config.ENABLE_CUDASIM else grid), stream](
            count, *arguments
        )
