"""What kernels are written with: two decorators, pointers, and a few machine operations.

A kernel may point into the arrays that it is given and those that it returns, and no others: numba
frees an array at the last mention of its name, even if a pointer to it is still in use. So scratch
arrays come from the caller, or from `on_stack`.

With BPE_SPARK_CHECK_BOUNDS=1, any access outside an array raises IndexError.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from bpe_spark.kernels.bounds import PointerType, emit_address, emit_pointer, emit_unchecked_address
from bpe_spark.kernels.compiling import CHECK_BOUNDS, cached

Array = np.ndarray[Any, Any]
Pointer = Any
"""Indexed like an array, but with no wrapping of negative indices and no reference counting."""

int64 = cast(Callable[[Any], int], np.int64)
"""Widens and signs a number. numba makes a float of a uint64 that meets a signed one."""

_OPTIONS: Any = {"error_model": "numpy", "no_cfunc_wrapper": True, "boundscheck": CHECK_BOUNDS}
_WORD = ir.IntType(64)
_Function = TypeVar("_Function", bound=Callable[..., Any])


def kernel(function: _Function) -> _Function:
    """Compile `function` at its first call, once on each machine."""
    return cast(_Function, cached(function, nogil=True, **_OPTIONS))


def helper(function: _Function) -> _Function:
    """Compile `function` into the kernels that call it. In a hot loop, pass it pointers."""
    options = _OPTIONS | {"forceinline": True, "no_cpython_wrapper": True}
    return cast(_Function, numba.njit(**options)(function))


def _operation(definition: Callable[..., Any]) -> Callable[..., Any]:
    return intrinsic(prefer_literal=True)(definition)


def _into(array: Any, *index: Any) -> Any:
    if array.layout != "C":
        return None

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        whole = context.make_array(array)(context, builder, args[0])
        at = args[1] if index else _WORD(0)
        return emit_pointer(context, builder, signature.return_type, whole.data, whole.nitems, at)

    return PointerType(array.dtype)(array, *index), emit


@_operation
def pointer(_: Any, array: Any) -> Any:
    """The start of a contiguous array."""
    return _into(array)


@_operation
def pointer_at(_: Any, array: Any, index: Any) -> Any:
    """A pointer to `array[index]`. A negative index on it reaches the elements before that one."""
    return _into(array, types.int64)


@_operation
def on_stack(_: Any, size: Any) -> Any:
    """A pointer to a constant number of uint64 that last as long as the kernel."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        words = _WORD(size.literal_value)
        first = cgutils.alloca_once(builder, _WORD, size=size.literal_value)
        return emit_pointer(context, builder, signature.return_type, first, words, _WORD(0))

    return PointerType(types.uint64)(size), emit


@_operation
def load64(_: Any, start: Any, index: Any) -> Any:
    """The eight bytes from `start[index]` on, as a little-endian uint64."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(emit_address(context, builder, args[0], args[1], _WORD), align=1)

    return types.uint64(start, types.int64), emit


@_operation
def store64(_: Any, start: Any, index: Any, value: Any) -> Any:
    """Write a uint64 over the eight bytes from `start[index]` on."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], emit_address(context, builder, args[0], args[1], _WORD), align=1)

    return types.void(start, types.int64, types.uint64), emit


@_operation
def prefetch(_: Any, start: Any, index: Any) -> Any:
    """Start bringing `start[index]` into the cache. The index may be out of range."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = builder.bitcast(emit_unchecked_address(builder, *args), cgutils.voidptr_t)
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
        address = emit_address(context, builder, args[0], args[1], vector)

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
        vector = ir.VectorType(context.get_data_type(source.dtype), size.literal_value)
        read, write = (emit_address(context, builder, args[i], args[i + 1], vector) for i in (0, 2))
        builder.store(builder.load(read, align=1), write, align=1)

    return types.void(source, types.int64, source, types.int64, size), emit


@_operation
def common_prefix(_: Any, left: Any, left_at: Any, right: Any, right_at: Any) -> Any:
    """How many of the 32 bytes from each place on are equal, before the first that is not."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = ir.VectorType(ir.IntType(8), 32)
        places = (emit_address(context, builder, args[i], args[i + 1], vector) for i in (0, 2))
        unequal = builder.icmp_unsigned("!=", *(builder.load(at, align=1) for at in places))
        first = builder.cttz(builder.bitcast(unequal, ir.IntType(32)), ir.IntType(1)(0))
        return builder.zext(first, ir.IntType(64))

    return types.int64(left, types.int64, right, types.int64), emit


@_operation
def greatest32(_: Any, start: Any, index: Any, size: Any) -> Any:
    """Of the first `size` of 32 uint32 from `start[index]` on, the greatest << 5 | 31 - its place.

    All 32 are read, and each is under 2 ** 27. Of equals the first counts.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = ir.VectorType(cgutils.int32_t, 32)
        values = builder.load(emit_address(context, builder, args[0], args[1], vector), align=4)
        keys = builder.or_(builder.shl(values, vector([5] * 32)), vector([*range(31, -1, -1)]))
        limit = builder.trunc(args[2], cgutils.int32_t)
        one = builder.insert_element(vector(ir.Undefined), limit, cgutils.int32_t(0))
        limits = builder.shuffle_vector(one, one, vector(None))
        wanted = builder.icmp_signed("<", vector([*range(32)]), limits)
        kind = ir.FunctionType(cgutils.int32_t, [vector])
        name = "llvm.vector.reduce.umax.v32i32"
        reduce = cgutils.get_or_insert_function(builder.module, kind, name)
        return builder.zext(
            builder.call(reduce, [builder.select(wanted, keys, vector(None))]), _WORD
        )

    return types.int64(start, types.int64, types.int64), emit


@helper
def copy_by_strides(
    source: Pointer, at: int, target: Pointer, to: int, size: int, stride: int
) -> int:
    """Copy `size` elements, a constant `stride` at a time, and return their end in `target`.

    It may read and write up to a stride further.
    """
    copy_stride(source, at, target, to, stride)
    step = stride
    while step < size:
        copy_stride(source, at + step, target, to + step, stride)
        step += stride
    return to + size
