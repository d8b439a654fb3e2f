"""A SIMD vector that fills one register: 16 floats with AVX-512, where `Lanes` always has 8.

It is a kind of `Lanes`, so two of them add, subtract and multiply. A scalar must be `spread` first.
"""

from typing import Any

import numba
import torch
from llvmlite import ir
from numba import types
from numba.core import cgutils, codegen
from numba.extending import intrinsic, models, register_model

from qtorch.support.numba.lanes import Lanes


def _register_bytes() -> int:
    """By the features that Numba compiles for, which are also part of its cache's key."""
    features = numba.config.CPU_FEATURES
    if features is None:
        features = codegen.get_host_cpu_features()
    return 64 if "+avx512f" in features.split(",") else 32


BYTES = _register_bytes()


def lanes(dtype: torch.dtype) -> int:
    """The numbers in a register."""
    return BYTES // dtype.itemsize


class Register(Lanes):
    def __init__(self, dtype: types.Float) -> None:
        self.dtype = dtype
        self.count = 8 * BYTES // dtype.bitwidth
        types.Type.__init__(self, f"Register({dtype})")


@register_model(Register)
class _RegisterModel(models.PrimitiveModel):
    def __init__(self, manager: Any, register: Register) -> None:
        element = manager.lookup(register.dtype).get_value_type()
        super().__init__(manager, register, ir.VectorType(element, register.count))


def _pointer(context: Any, builder: ir.IRBuilder, array: Any, args: Any) -> Any:
    data = context.make_array(array)(context, builder, args[0]).data
    vector = context.get_value_type(Register(array.dtype))
    return builder.gep(builder.bitcast(data, vector.as_pointer()), [args[1]])


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """Vector number `index` of a contiguous array. Not bounds-checked."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> Any:
        return builder.load(_pointer(context, builder, array, args), align=4)

    return Register(array.dtype)(array, types.intp), emit


@intrinsic
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    """Write the vector that `load` reads."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> None:
        builder.store(args[2], _pointer(context, builder, array, args), align=4)

    return types.void(array, types.intp, Register(array.dtype)), emit


@intrinsic
def spread(_: Any, array: Any, scalar: Any) -> Any:
    """A vector in the array's precision, with the scalar in every lane."""
    register = Register(array.dtype)

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> Any:
        empty = context.get_value_type(register)(ir.Undefined)
        first = builder.insert_element(empty, args[1], ir.IntType(32)(0))
        sources = ir.VectorType(ir.IntType(32), register.count)([0] * register.count)
        return builder.shuffle_vector(first, empty, sources)

    return register(array, array.dtype), emit


@intrinsic
def divide(_: Any, numerator: Any, denominator: Any) -> Any:
    """Lane by lane."""
    return numerator(numerator, numerator), lambda _, builder, __, args: builder.fdiv(*args)


@intrinsic
def rounded(_: Any, value: Any) -> Any:
    """The nearest whole numbers."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(args[0].type, [args[0].type])
        name = f"llvm.rint.v{value.count}f{value.dtype.bitwidth}"
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)

    return value(value), emit
