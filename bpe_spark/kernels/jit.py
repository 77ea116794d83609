"""What kernels are built from: numba with a safe cache, and a few machine operations.

numba's own cache runs stale code after a helper in another file changes, fails where the install
and home folders are read-only, and ignores NUMBA_CACHE_DIR for code imported from a zip. So we
give it a private folder for each module, named after all the source that the module imports.
"""

import fcntl
import hashlib
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib import resources
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba.core import caching, cgutils, types
from numba.core.runtime import rtsys
from numba.extending import intrinsic

from bpe_spark.kernels.cache import cache_folder

Array = np.ndarray[Any, Any]
Pointer = Any
"""Indexed like an array, but with no negative indices and no reference counting."""

int64 = cast(Callable[[Any], int], np.int64)
"""Widens and signs a number. numba makes a float of a uint64 that meets a signed one."""

_OPTIONS: Any = {"error_model": "numpy", "no_cfunc_wrapper": True}
_Function = TypeVar("_Function", bound=Callable[..., Any])


@cache
def _digest(module: str) -> str:
    """Of a module's source, and of every module of ours that it imports, however indirectly."""
    path = resources.files("bpe_spark").joinpath(*f"{module.replace('.', '/')}.py".split("/")[1:])
    source = path.read_text("utf-8") if path.is_file() else ""
    imports = re.findall(r"^from (bpe_spark[\w.]*) import (\([^)]*|.*)", source, re.MULTILINE)
    names = [f"{start}.{name}" for start, names in imports for name in re.findall(r"\w+", names)]
    digests = map(_digest, [start for start, _ in imports] + names)
    return hashlib.sha256("".join([source, *digests]).encode()).hexdigest()


@cache
def _folder(module: str) -> Path:
    key = hashlib.sha256(f"{sys.version} {numba.__version__} {_digest(module)}".encode())
    folder = cache_folder() / f"{module}-{key.hexdigest()[:16]}"
    folder.mkdir(exist_ok=True)
    return folder


class _Locator(caching._CacheLocator):
    """Files each kernel under `_folder`, wherever its source was imported from."""

    def __init__(self, function: Callable[..., Any], source: str) -> None:
        self._module, self._py_file = function.__module__, source

    def get_cache_path(self) -> str:
        return str(_folder(self._module))

    def get_source_stamp(self) -> int:
        return 0

    def get_disambiguator(self) -> str:
        return self._module

    @classmethod
    def from_function(cls, function: Callable[..., Any], source: str) -> "_Locator":
        return cls(function, source)


class _Cache(caching.FunctionCache):
    class _impl_class(caching.CompileResultCacheImpl):
        _locator_classes = (_Locator,)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        # numba would first import its whole compiler: over a second, in every worker.
        rtsys.initialize(target_context)
        with suppress(OSError, EOFError):
            return self._load_overload(sig, target_context)


@contextmanager
def _one_process_at_a_time(function: Callable[..., Any]) -> Iterator[None]:
    with (_folder(function.__module__) / f"{function.__name__}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def kernel(function: _Function) -> _Function:
    """Compile `function` at its first call, once on each machine."""
    compiled: Any = numba.njit(nogil=True, **_OPTIONS)(function)
    compiled._cache = _Cache(function)
    compiled._compilation_chain_init_hook = lambda: None  # Imports every numba plug-in there is.
    compile_or_load = compiled.compile

    def compile_once(signature: Any) -> Any:
        # Workers that start together wait for the first, and then load what it compiled.
        with _one_process_at_a_time(function):
            return compile_or_load(signature)

    compiled.compile = compile_once
    return cast(_Function, compiled)


def helper(function: _Function) -> _Function:
    """Compile `function` into the kernels that call it. In a hot loop, pass it pointers."""
    options = _OPTIONS | {"forceinline": True, "no_cpython_wrapper": True}
    return cast(_Function, numba.njit(**options)(function))


def _operation(definition: Callable[..., Any]) -> Callable[..., Any]:
    return intrinsic(prefer_literal=True)(definition)


@_operation
def pointer(_: Any, array: Any) -> Any:
    """The start of a contiguous array. It does not keep the array alive: see `keep`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return context.make_array(array)(context, builder, args[0]).data

    return (types.CPointer(array.dtype)(array), emit) if array.layout == "C" else None


@_operation
def keep(_: Any, arrays: Any) -> Any:
    """Keep an array, or a tuple of them, alive up to here.

    numba frees an array that a kernel made at the last mention of its name, even if a pointer to
    it is still in use.
    """
    return types.void(arrays), lambda context, *_: context.get_dummy_value()


@_operation
def on_stack(_: Any, size: Any) -> Any:
    """A pointer to a constant number of uint64 that last as long as the kernel."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return cgutils.alloca_once(builder, ir.IntType(64), size=size.literal_value)

    return types.CPointer(types.uint64)(size), emit


def _word_at(builder: Any, start: Any, index: Any) -> Any:
    return builder.bitcast(builder.gep(start, [index]), ir.IntType(64).as_pointer())


@_operation
def load64(_: Any, start: Any, index: Any) -> Any:
    """The eight bytes from `start[index]` on, as a little-endian uint64."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_word_at(builder, *args), align=1)

    return types.uint64(start, types.int64), emit


@_operation
def store64(_: Any, start: Any, index: Any, value: Any) -> Any:
    """Write a uint64 over the eight bytes from `start[index]` on."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _word_at(builder, args[0], args[1]), align=1)

    return types.void(start, types.int64, types.uint64), emit


@_operation
def prefetch(_: Any, start: Any, index: Any) -> Any:
    """Start bringing `start[index]` into the cache. The index may be out of range."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = builder.bitcast(builder.gep(args[0], [args[1]]), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [address.type, *[cgutils.int32_t] * 3])
        call = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(call, [address, *map(cgutils.int32_t, (0, 3, 1))])

    return types.void(start, types.int64), emit


@_operation
def mix(_: Any, left: Any, right: Any) -> Any:
    """The two halves of a 128-bit product, folded together: one step of a hash."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        wide, word = ir.IntType(128), ir.IntType(64)
        product = builder.mul(*(builder.zext(arg, wide) for arg in args))
        high = builder.lshr(product, wide(64))
        return builder.xor(builder.trunc(product, word), builder.trunc(high, word))

    return types.uint64(types.uint64, types.uint64), emit


@_operation
def lowest_bit(_: Any, value: Any) -> Any:
    """The index of the lowest set bit of a uint64, or 64 if there is none."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], cgutils.false_bit)

    return types.int64(types.uint64), emit


@_operation
def count_bits(_: Any, value: Any) -> Any:
    """The number of set bits in a uint64."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.ctpop(args[0])

    return types.int64(types.uint64), emit


@_operation
def match64(_: Any, start: Any, index: Any, low: Any, high: Any) -> Any:
    """A uint64 whose bit i says whether `low <= start[index + i] <= high`, for 64 elements."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = ir.VectorType(context.get_data_type(start.dtype), 64)
        address = builder.bitcast(builder.gep(args[0], [args[1]]), vector.as_pointer())

        def spread(value: Any) -> Any:
            one = builder.insert_element(vector(ir.Undefined), value, cgutils.int32_t(0))
            return builder.shuffle_vector(one, one, ir.VectorType(cgutils.int32_t, 64)(None))

        above_low = builder.sub(builder.load(address, align=1), spread(args[2]))
        inside = builder.icmp_unsigned("<=", above_low, spread(builder.sub(args[3], args[2])))
        return builder.bitcast(inside, ir.IntType(64))

    return types.uint64(start, types.int64, start.dtype, start.dtype), emit


@_operation
def copy_stride(_: Any, source: Any, at: Any, target: Any, to: Any, size: Any) -> Any:
    """Copy a constant number of elements from `source[at]` on to `target[to]` on, in one move."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        vector = ir.VectorType(context.get_data_type(source.dtype), size.literal_value).as_pointer()
        read, write = (builder.bitcast(builder.gep(args[i], [args[i + 1]]), vector) for i in (0, 2))
        builder.store(builder.load(read, align=1), write, align=1)

    return types.void(source, types.int64, source, types.int64, size), emit


@_operation
def common_prefix(_: Any, left: Any, left_at: Any, right: Any, right_at: Any) -> Any:
    """How many of the 32 bytes from each place on are equal, before the first that is not."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = ir.VectorType(ir.IntType(8), 32).as_pointer()
        places = (builder.bitcast(builder.gep(args[i], [args[i + 1]]), vector) for i in (0, 2))
        unequal = builder.icmp_unsigned("!=", *(builder.load(at, align=1) for at in places))
        first = builder.cttz(builder.bitcast(unequal, ir.IntType(32)), ir.IntType(1)(0))
        return builder.zext(first, ir.IntType(64))

    return types.int64(left, types.int64, right, types.int64), emit
