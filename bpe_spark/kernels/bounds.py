"""The machine code of pointers, which under the switch checks each access against its array."""

import operator
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import lower_builtin, models, register_model

from bpe_spark.kernels.compiling import CHECK_BOUNDS


class PointerType(types.CPointer):
    """An address. When bounds are checked, also the first and the end address of its array."""

    def __init__(self, dtype: Any) -> None:
        super().__init__(dtype)
        self.name: str = f"pointer to {dtype}"


def emit_pointer(context: Any, builder: Any, kind: Any, first: Any, size: Any, at: Any) -> Any:
    """A pointer to element `at` of the `size` elements from the address `first` on."""
    address = builder.gep(first, [at])
    if not CHECK_BOUNDS:
        return address
    checked = cgutils.create_struct_proxy(kind)(context, builder)
    checked.address, checked.first, checked.end = address, first, builder.gep(first, [size])
    return checked._getvalue()


def emit_unchecked_address(builder: Any, pointer: Any, index: Any) -> Any:
    return builder.gep(builder.extract_value(pointer, 0) if CHECK_BOUNDS else pointer, [index])


def emit_address(context: Any, builder: Any, pointer: Any, index: Any, value_type: Any) -> Any:
    """Where to load or store a value of the LLVM type `value_type`, from `pointer[index]` on."""
    kind = value_type.as_pointer()
    address = builder.bitcast(emit_unchecked_address(builder, pointer, index), kind)
    if CHECK_BOUNDS:
        first, end = (builder.bitcast(builder.extract_value(pointer, i), kind) for i in (1, 2))
        after = builder.gep(address, [ir.IntType(64)(1)])
        inside = builder.and_(
            builder.icmp_unsigned(">=", address, first), builder.icmp_unsigned("<=", after, end)
        )
        with builder.if_then(builder.not_(inside), likely=False):
            function = f"{context.fndesc.modname}.{context.fndesc.qualname}"
            message = f"{function} went outside an array through a pointer"
            context.call_conv.return_user_exc(builder, IndexError, (message,))
    return address


class _CheckedModel(models.StructModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        bare = types.CPointer(kind.dtype)
        super().__init__(manager, kind, [("address", bare), ("first", bare), ("end", bare)])


register_model(PointerType)(_CheckedModel if CHECK_BOUNDS else models.PointerModel)


@lower_builtin(operator.getitem, PointerType, types.Integer)
def _load(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    """A record is not copied, so its fields can be assigned."""
    element = signature.args[0].dtype
    address = emit_address(context, builder, args[0], args[1], context.get_data_type(element))
    return context.unpack_value(builder, element, address)


@lower_builtin(operator.setitem, PointerType, types.Integer, types.Any)
def _store(context: Any, builder: Any, signature: Any, args: Any) -> None:
    element = signature.args[0].dtype
    address = emit_address(context, builder, args[0], args[1], context.get_data_type(element))
    context.pack_value(builder, element, args[2], address)
