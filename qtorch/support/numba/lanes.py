"""A Numba value type for a SIMD vector of floats, with the few operations kernels need.

The places of a vector are its *lanes*, of which there are 8 unless a loader says otherwise. Vectors
add, subtract and multiply with the usual operators. Each `@intrinsic` here runs at compile time on
the *types* of its arguments, and returns a signature and `emit`, which writes the LLVM
instructions. Kernels call it without the first argument.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

LANE_BITS = 3
LANES = 1 << LANE_BITS
CACHE_LINE_BYTES = 64
_INT32 = ir.IntType(32)


class Lanes(types.Type):
    def __init__(self, dtype: types.Float, count: int = LANES) -> None:
        self.dtype = dtype
        self.count = count
        super().__init__(f"Lanes({dtype}, {count})")


Kind = Callable[[types.Float], Lanes]  # the vectors in which an array of this dtype is read


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        element = manager.lookup(lanes.dtype).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(element, lanes.count))


def splat(builder: ir.IRBuilder, scalar: ir.Value, count: int = LANES) -> ir.Value:
    """A vector with the scalar in every lane."""
    empty = ir.VectorType(scalar.type, count)(ir.Undefined)
    first = builder.insert_element(empty, scalar, _INT32(0))
    return builder.shuffle_vector(first, empty, ir.VectorType(_INT32, count)([0] * count))


def _convert(context: Any, builder: ir.IRBuilder, value: Any, source: Any, target: Lanes) -> Any:
    if not isinstance(source, Lanes):
        return splat(builder, context.cast(builder, value, source, target.dtype), target.count)
    if source == target:
        return value
    resize = builder.fpext if target.dtype == types.float64 else builder.fptrunc
    return resize(value, context.get_value_type(target))


def _pointer(context: Any, builder: ir.IRBuilder, array: Any, args: Any, kind: Lanes) -> Any:
    data = context.make_array(array)(context, builder, args[0]).data
    vector = context.get_value_type(kind)
    return builder.gep(builder.bitcast(data, vector.as_pointer()), [args[1]])


def loader(kind_of: Kind) -> Any:
    """`load(array, index)`: vector number `index` of a contiguous array. Not bounds-checked."""

    def load(_: Any, array: Any, index: Any) -> Any:
        kind = kind_of(array.dtype)

        def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> Any:
            return builder.load(_pointer(context, builder, array, args, kind), align=4)

        return kind(array, types.intp), emit

    return intrinsic(load)


def storer(kind_of: Kind) -> Any:
    """`store(array, index, value)`: a vector, or a scalar to all lanes, in the array's dtype."""

    def store(_: Any, array: Any, index: Any, value: Any) -> Any:
        kind = kind_of(array.dtype)

        def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> None:
            vector = _convert(context, builder, args[2], value, kind)
            builder.store(vector, _pointer(context, builder, array, args, kind), align=4)

        return types.void(array, types.intp, value), emit

    return intrinsic(store)


def prefetcher(kind_of: Kind, cache_level: int) -> Any:
    """`prefetch(array, index)`: start fetching the vector that `load` would read."""

    def prefetch(_: Any, array: Any, index: Any) -> Any:
        kind = kind_of(array.dtype)

        def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> None:
            byte_pointer = ir.IntType(8).as_pointer()
            declared = ir.FunctionType(ir.VoidType(), [byte_pointer, _INT32, _INT32, _INT32])
            function = builder.module.declare_intrinsic("llvm.prefetch", [byte_pointer], declared)
            start = builder.bitcast(_pointer(context, builder, array, args, kind), byte_pointer)
            options = [_INT32(0), _INT32(4 - cache_level), _INT32(1)]  # read, locality, data
            for offset in range(0, kind.count * kind.dtype.bitwidth // 8, CACHE_LINE_BYTES):
                builder.call(function, [builder.gep(start, [_INT32(offset)]), *options])

        return types.void(array, types.intp), emit

    return intrinsic(prefetch)


load = loader(Lanes)
store = storer(Lanes)
prefetch = prefetcher(Lanes, cache_level=1)


def _element(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> Any:
    return builder.gep(
        context.make_array(signature.args[0])(context, builder, args[0]).data, [args[1]]
    )


@intrinsic
def peek(_: Any, array: Any, index: Any) -> Any:
    """Element number `index` of a contiguous array. Not bounds-checked."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> Any:
        return builder.load(_element(context, builder, signature, args))

    return array.dtype(array, types.intp), emit


@intrinsic
def poke(_: Any, array: Any, index: Any, value: Any) -> Any:
    """Write the element that `peek` reads."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> None:
        builder.store(args[2], _element(context, builder, signature, args))

    return types.void(array, types.intp, array.dtype), emit


@intrinsic
def gather(_: Any, array: Any, start: Any, stride: Any, mask: Any, last: Any) -> Any:
    """Lane l is element `start + min(l & mask, last) * stride`. Not bounds-checked."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> Any:
        _, _, stride, mask, last = args
        first = _element(context, builder, signature, args)
        result = context.get_value_type(signature.return_type)(ir.Undefined)
        for number in range(LANES):
            place = builder.and_(mask, mask.type(number))
            place = builder.select(builder.icmp_signed("<", place, last), place, last)
            element = builder.load(builder.gep(first, [builder.mul(place, stride)]))
            result = builder.insert_element(result, element, _INT32(number))
        return result

    return Lanes(array.dtype)(array, *[types.intp] * 4), emit


@intrinsic
def lane(_: Any, value: Any, number: Any) -> Any:
    """The float in one lane."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> Any:
        return builder.extract_element(*args)

    return value.dtype(value, types.intp), emit


@intrinsic
def rounded(_: Any, value: Any) -> Any:
    """The nearest whole numbers."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(args[0].type, [args[0].type])
        name = f"llvm.rint.v{value.count}f{value.dtype.bitwidth}"
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)

    return value(value), emit


@intrinsic
def zeros(_: Any, array: Any) -> Any:
    """A zero vector in the array's precision."""
    lanes = Lanes(array.dtype)
    return lanes(array), lambda context, *_: context.get_value_type(lanes)(None)


@intrinsic
def select(_: Any, bits: Any, if_set: Any, if_clear: Any) -> Any:
    """Choose lane l by bit l of the integer `bits`."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> Any:
        integers = ir.VectorType(_INT32, LANES)
        spread = splat(builder, builder.trunc(args[0], _INT32))
        lane_bit = integers([1 << place for place in range(LANES)])
        chosen = builder.icmp_unsigned("==", builder.and_(spread, lane_bit), lane_bit)
        return builder.select(chosen, args[1], args[2])

    return if_set(types.intp, if_set, if_set), emit


@intrinsic
def shuffle(_: Any, value: Any, mask: Any) -> Any:
    """Lane l takes lane l ^ mask. LLVM turns this pattern into one permute instruction."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> Any:
        spread = splat(builder, builder.trunc(args[1], _INT32))
        sources = builder.xor(spread, spread.type(list(range(LANES))))
        result = args[0]
        for place in map(_INT32, range(LANES)):
            element = builder.extract_element(args[0], builder.extract_element(sources, place))
            result = builder.insert_element(result, element, place)
        return result

    return value(value, types.intp), emit


@intrinsic
def parity(_: Any, mask: Any) -> Any:
    """1 if the integer has an odd number of set bits, and otherwise 0."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> Any:
        return builder.and_(builder.ctpop(args[0]), args[0].type(1))

    return types.intp(types.intp), emit


@intrinsic
def trailing_zeros(_: Any, number: Any) -> Any:
    """The position of the lowest set bit. The number must not be 0."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], ir.IntType(1)(1))

    return types.intp(types.intp), emit


def _define(operation: Callable[..., Any], instruction: str) -> None:
    """Vector with vector in the wider precision, or vector with scalar. Products may fuse."""

    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        result = right if isinstance(right, Lanes) and right.dtype == types.float64 else left

        def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> Any:
            first = _convert(context, builder, args[0], left, result)
            second = _convert(context, builder, args[1], right, result)
            return getattr(builder, instruction)(first, second, flags=["contract"])

        return result(left, right), emit

    overload(operation, jit_options={"forceinline": True}, strict=False)(
        lambda a, b: (lambda a, b: apply(a, b)) if isinstance(a, Lanes) else None
    )


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
