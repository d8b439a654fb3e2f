"""A whole row as one Numba value: its real parts, then its imaginary parts.

In float32 that is one AVX-512 register, which halves the instructions. On narrower machines LLVM
splits it up again, at no cost. Rows add, subtract and multiply place by place.
See `support.numba.lanes` for how the intrinsics work.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from qtorch.support.numba.lanes import LANES, Lanes, loader, prefetcher, storer

_INT32 = ir.IntType(32)


def _row(dtype: types.Float) -> Lanes:
    return Lanes(dtype, 2 * LANES)


load_row = loader(_row)
store_row = storer(_row)
request_row = prefetcher(_row, cache_level=2)


def _places(builder: ir.IRBuilder, first: Any, second: Any, start: int, count: int) -> Any:
    """`count` places from `start` on, of the two vectors joined."""
    numbers = ir.VectorType(_INT32, count)(list(range(start, start + count)))
    return builder.shuffle_vector(first, second, numbers)


@intrinsic
def pack(_: Any, real: Any, imaginary: Any) -> Any:
    """A row from two vectors."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> Any:
        return _places(builder, args[0], args[1], 0, 2 * LANES)

    return _row(real.dtype)(real, real), emit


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
