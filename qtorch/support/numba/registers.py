"""`Lanes` that fill one register of this CPU: 16 floats with AVX-512, and otherwise 8."""

from typing import Any

import numba
import torch
from llvmlite import ir
from numba import types
from numba.core import codegen
from numba.extending import intrinsic

from qtorch.support.numba.lanes import Lanes, loader, splat, storer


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


def _register(dtype: types.Float) -> Lanes:
    return Lanes(dtype, 8 * BYTES // dtype.bitwidth)


load = loader(_register)
store = storer(_register)


@intrinsic
def spread(_: Any, array: Any, scalar: Any) -> Any:
    """A vector in the array's precision, with the scalar in every lane."""
    register = _register(array.dtype)

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> Any:
        return splat(builder, args[1], register.count)

    return register(array, array.dtype), emit


@intrinsic
def divide(_: Any, numerator: Any, denominator: Any) -> Any:
    """Lane by lane."""
    return numerator(numerator, numerator), lambda _, builder, __, args: builder.fdiv(*args)
