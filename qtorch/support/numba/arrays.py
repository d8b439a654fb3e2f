"""Working arrays for Numba kernels."""

from collections.abc import Mapping
from math import prod
from typing import Any

import numpy as np

from qtorch.support.numba.compiling import Array

CACHE_LINE = 64
MIN_BYTES = 1 << 14  # what even the smallest allocation counts as


def allocate(arrays: Mapping[str, tuple[tuple[int, ...], Any]]) -> tuple[dict[str, Array], int]:
    """Empty arrays by (shape, dtype), each starting on a cache line, and their size in bytes.

    They are cut from one NumPy array, since NumPy asks for huge pages and torch does not.
    """
    sizes = [prod(shape) * np.dtype(dtype).itemsize for shape, dtype in arrays.values()]
    raw = np.empty(sum(sizes) + CACHE_LINE * (len(sizes) + 1), np.uint8)
    start = -raw.ctypes.data % CACHE_LINE
    carved = {}
    for (name, (shape, dtype)), size in zip(arrays.items(), sizes, strict=True):
        carved[name] = np.ndarray(shape, dtype, raw, start)
        start += size + -size % CACHE_LINE
    return carved, max(raw.size, MIN_BYTES)
