"""The innermost loops, written as LLVM instructions on the widest vectors that the CPU has.

Dense matrices are bound by arithmetic, unlike the sweeps that `support.numba.lanes` serves, so they
gain from every lane and register. Each `@intrinsic` runs at compile time on the types of its
arguments. A pointer points to floats, and offsets count floats. Nothing is bounds-checked.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from qtorch.support.numba import registers

VECTOR_BYTES = registers.BYTES
# The sums of a patch stay in registers, of which AVX-512 has twice as many.
PATCH_ROWS = 4
PATCH_COLUMNS = 4 if VECTOR_BYTES == 64 else 2

_INT32 = ir.IntType(32)


def _vector_type(context: Any, pointer: types.CPointer) -> ir.VectorType:
    lanes = 8 * VECTOR_BYTES // pointer.dtype.bitwidth
    return ir.VectorType(context.get_value_type(pointer.dtype), lanes)


def _at(builder: ir.IRBuilder, vector: ir.VectorType, pointer: ir.Value, offset: ir.Value) -> Any:
    return builder.bitcast(builder.gep(pointer, [offset]), vector.as_pointer())


@intrinsic
def pointer_at(_: Any, like: Any, address: Any, offset: Any) -> Any:
    """A pointer to entry number `offset` of an array at `address`, with the dtype of `like`."""
    result = types.CPointer(like.dtype)

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> Any:
        return builder.gep(builder.inttoptr(args[1], context.get_value_type(result)), [args[2]])

    return result(like, types.intp, types.intp), emit


@intrinsic
def multiply_patch(
    _: Any, pointers: Any, offsets: Any, starts: Any, n_terms: Any, adds: Any
) -> Any:
    """c[i, j] = sum_t a[i, t] b[t, j] in each lane, for one patch. With `adds`, that is added.

    `pointers` is (c, a, b). An entry lies at the sum of an offset for each of its two indices.
    These are listed in the array `offsets` from `starts` on: for c's i and j, a's i and t, and b's
    j and t. Entries of c may coincide if their values do.
    """

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> None:
        vector = _vector_type(context, pointers.dtype)
        c, a, b = cgutils.unpack_tuple(builder, args[0])
        table = context.make_array(offsets)(context, builder, args[1]).data
        c_i, c_j, a_i, a_t, b_j, b_t = cgutils.unpack_tuple(builder, args[2])

        def offset(start: ir.Value, index: ir.Value) -> ir.Value:
            return builder.load(builder.gep(table, [builder.add(start, index)]))

        def several(start: ir.Value, count: int) -> list[ir.Value]:
            return [offset(start, start.type(index)) for index in range(count)]

        def load(pointer: ir.Value, at: ir.Value) -> ir.Value:
            return builder.load(_at(builder, vector, pointer, at), align=4)

        rows = [builder.gep(a, [own]) for own in several(a_i, PATCH_ROWS)]
        columns = [builder.gep(b, [own]) for own in several(b_j, PATCH_COLUMNS)]
        sums = [cgutils.alloca_once_value(builder, vector(None)) for _ in rows for _ in columns]
        with cgutils.for_range(builder, args[3]) as loop:
            in_a, in_b = offset(a_t, loop.index), offset(b_t, loop.index)
            lefts = [load(row, in_a) for row in rows]
            rights = [load(column, in_b) for column in columns]
            pairs = [(left, right) for left in lefts for right in rights]
            for total, pair in zip(sums, pairs, strict=True):
                term = builder.fmul(*pair, flags=["contract"])
                builder.store(builder.fadd(builder.load(total), term, flags=["contract"]), total)
        rows = [builder.gep(c, [own]) for own in several(c_i, PATCH_ROWS)]
        columns = several(c_j, PATCH_COLUMNS)
        places = [(row, column) for row in rows for column in columns]
        with builder.if_then(args[4]):
            for total, place in zip(sums, places, strict=True):
                builder.store(builder.fadd(builder.load(total), load(*place)), total)
        for total, place in zip(sums, places, strict=True):
            builder.store(builder.load(total), _at(builder, vector, *place), align=4)

    return types.void(pointers, offsets, starts, types.intp, types.boolean), emit


@intrinsic
def exchange_pair(_: Any, pointers: Any, starts: Any, steps: Any, lane_bit: Any) -> Any:
    """Exchange a bit of the lanes' numbers with the bit that tells two vectors apart.

    Each pair is (target, source). The second vector lies a step after the first. With a step of 0
    there is none: it is then read as zero, or not written.
    """

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> None:
        vector = _vector_type(context, pointers.dtype)
        pairs = (cgutils.unpack_tuple(builder, pair) for pair in args[:3])
        (target, source), (to, origin), (target_step, source_step) = pairs
        lanes, zero = vector.count, to.type(0)
        first = builder.load(_at(builder, vector, source, origin), align=4)
        second = builder.load(
            _at(builder, vector, source, builder.add(origin, source_step)), align=4
        )
        second = builder.select(builder.icmp_signed("==", source_step, zero), vector(None), second)
        for bit in range(lanes.bit_length() - 1):
            with builder.if_then(builder.icmp_signed("==", args[3], zero.type(bit))):
                # The first vector comes last, so that it overwrites an absent second one.
                for value, place in [(1, builder.add(to, target_step)), (0, to)]:
                    picks = [
                        (lane >> bit & 1) * lanes + (lane & ~(1 << bit) | value << bit)
                        for lane in range(lanes)
                    ]
                    mask = ir.VectorType(_INT32, lanes)(picks)
                    result = builder.shuffle_vector(first, second, mask)
                    builder.store(result, _at(builder, vector, target, place), align=4)

    return types.void(pointers, starts, steps, types.intp), emit
