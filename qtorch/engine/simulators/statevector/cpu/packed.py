"""A whole row as one Numba value: its real parts, then its imaginary parts.

In float32 that is one AVX-512 register, which halves the instructions. On narrower machines LLVM
splits it up again, at no cost. Packed rows add, subtract and multiply place by place, with each
other only. See `support.numba.lanes` for how the intrinsics work.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model

from qtorch.support.numba.lanes import LANES, Lanes

_INT32 = ir.IntType(32)


class Packed(Lanes):
    def __init__(self, dtype: types.Float) -> None:
        super().__init__(dtype)
        self.name = f"Packed({dtype})"


@register_model(Packed)
class _PackedModel(models.PrimitiveModel):
    def __init__(self, manager: Any, packed: Packed) -> None:
        element = manager.lookup(packed.dtype).get_value_type()
        super().__init__(manager, packed, ir.VectorType(element, 2 * LANES))


def _places(builder: ir.IRBuilder, first: Any, second: Any, start: int, count: int) -> Any:
    """`count` places from `start` on, of the two vectors joined."""
    numbers = ir.VectorType(_INT32, count)(list(range(start, start + count)))
    return builder.shuffle_vector(first, second, numbers)


def _pointer(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> Any:
    array = signature.args[0]
    data = context.make_array(array)(context, builder, args[0]).data
    row = context.get_value_type(Packed(array.dtype))
    return builder.gep(builder.bitcast(data, row.as_pointer()), [args[1]])


@intrinsic
def load_row(_: Any, array: Any, index: Any) -> Any:
    """Row number `index` of a contiguous array. Not bounds-checked."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> Any:
        return builder.load(_pointer(context, builder, signature, args), align=4)

    return Packed(array.dtype)(array, types.intp), emit


@intrinsic
def store_row(_: Any, array: Any, index: Any, row: Any) -> Any:
    """Write the row that `load_row` reads."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> None:
        builder.store(args[2], _pointer(context, builder, signature, args), align=4)

    return types.void(array, types.intp, Packed(array.dtype)), emit


@intrinsic
def request_row(_: Any, array: Any, index: Any) -> Any:
    """Start fetching a row into the second-level cache."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> None:
        byte_pointer = ir.IntType(8).as_pointer()
        kind = ir.FunctionType(ir.VoidType(), [byte_pointer, _INT32, _INT32, _INT32])
        function = builder.module.declare_intrinsic("llvm.prefetch", [byte_pointer], kind)
        start = builder.bitcast(_pointer(context, builder, signature, args), byte_pointer)
        for line in range(array.dtype.bitwidth // 32):  # a cache line holds a row in float32
            address = builder.gep(start, [_INT32(64 * line)])
            builder.call(function, [address, _INT32(0), _INT32(2), _INT32(1)])  # read, L2, data

    return types.void(array, types.intp), emit


@intrinsic
def pack(_: Any, real: Any, imaginary: Any) -> Any:
    """A row from two vectors."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> Any:
        return _places(builder, args[0], args[1], 0, 2 * LANES)

    return Packed(real.dtype)(real, real), emit


@intrinsic
def unpack(_: Any, row: Any) -> Any:
    """The two vectors of a row."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> Any:
        halves = [_places(builder, args[0], args[0], start, LANES) for start in (0, LANES)]
        return context.make_tuple(builder, signature.return_type, halves)

    return types.UniTuple(Lanes(row.dtype), 2)(row), emit


@intrinsic
def times_i(_: Any, row: Any) -> Any:
    """The complex product with i: (re, im) becomes (-im, re)."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> Any:
        return _places(builder, builder.fneg(args[0]), args[0], LANES, 2 * LANES)

    return row(row), emit
