"""Small matrices in Numba, for 8 sequences at once: one in each SIMD lane.

A matrix is (array, offset, row stride, column stride). An array (entries, LANES) has a matrix per
lane; a flat one has a single matrix for all.
"""

from typing import Any

import numba
from numba.extending import overload

from qtorch.sequence.scans.workers import helper, inline
from qtorch.support.numba.compiling import Array
from qtorch.support.numba.lanes import LANES, load, store, zeros

Matrix = tuple[Array, int, int, int]


def _entry(array: Array, index: int) -> Any:
    raise NotImplementedError("only kernels can call this")


@overload(_entry, jit_options={"forceinline": True, "_nrt": False}, strict=False)
def _compile_entry(array: Any, index: Any) -> Any:
    if array.ndim == 1:
        return lambda array, index: array[numba.uintp(index)]
    return lambda array, index: load(array, index)


@inline()
def matrix(array: Array, offset: int, columns: int) -> Matrix:
    return array, numba.intp(offset), numba.intp(columns), numba.intp(1)


@inline()
def transposed(m: Matrix) -> Matrix:
    return m[0], m[1], m[3], m[2]


@inline()
def column(m: Matrix, index: int) -> Matrix:
    return m[0], m[1] + index * m[3], m[2], m[3]


@inline()
def at(m: Matrix, i: int, j: int) -> Any:
    return _entry(m[0], m[1] + i * m[2] + j * m[3])


@inline()
def put(m: Matrix, i: int, j: int, value: Any) -> None:
    store(m[0], m[1] + i * m[2] + j * m[3], value)


@helper()
def clear(m: Matrix, rows: int, columns: int) -> None:
    for i in range(rows):
        for j in range(columns):
            put(m, i, j, zeros(m[0]))


@helper()
def add(out: Matrix, m: Matrix, factor: float, rows: int, columns: int) -> None:
    for i in range(rows):
        for j in range(columns):
            put(out, i, j, at(out, i, j) + at(m, i, j) * factor)


@helper()
def symmetrise(m: Matrix, factor: float, size: int) -> None:
    """m <- factor (m + m^T)."""
    for i in range(size):
        for j in range(i + 1):
            total = (at(m, i, j) + at(m, j, i)) * factor
            put(m, i, j, total)
            put(m, j, i, total)


@helper()
def add_product(out: Matrix, x: Matrix, y: Matrix, rows: int, inner: int, columns: int) -> None:
    """out += x y, in tiles of 3 x 3 that stay in registers. At an edge, a tile repeats entries."""
    for i in range(0, rows, 3):
        i1, i2 = min(i + 1, rows - 1), min(i + 2, rows - 1)
        for j in range(0, columns, 3):
            j1, j2 = min(j + 1, columns - 1), min(j + 2, columns - 1)
            a0, a1, a2 = at(out, i, j), at(out, i, j1), at(out, i, j2)
            b0, b1, b2 = at(out, i1, j), at(out, i1, j1), at(out, i1, j2)
            c0, c1, c2 = at(out, i2, j), at(out, i2, j1), at(out, i2, j2)
            for k in range(inner):
                y0, y1, y2 = at(y, k, j), at(y, k, j1), at(y, k, j2)
                factor = at(x, i, k)
                a0, a1, a2 = a0 + y0 * factor, a1 + y1 * factor, a2 + y2 * factor
                factor = at(x, i1, k)
                b0, b1, b2 = b0 + y0 * factor, b1 + y1 * factor, b2 + y2 * factor
                factor = at(x, i2, k)
                c0, c1, c2 = c0 + y0 * factor, c1 + y1 * factor, c2 + y2 * factor
            _put_row(out, i, j, j1, j2, (a0, a1, a2))
            _put_row(out, i1, j, j1, j2, (b0, b1, b2))
            _put_row(out, i2, j, j1, j2, (c0, c1, c2))


@inline()
def _put_row(out: Matrix, i: int, j0: int, j1: int, j2: int, values: Any) -> None:
    put(out, i, j0, values[0])
    put(out, i, j1, values[1])
    put(out, i, j2, values[2])


@helper()
def product(out: Matrix, x: Matrix, y: Matrix, rows: int, inner: int, columns: int) -> None:
    clear(out, rows, columns)
    add_product(out, x, y, rows, inner, columns)


@helper()
def apply(out: Matrix, x: Matrix, vector: Matrix, rows: int, inner: int) -> None:
    """The column out = x vector, six rows at a time."""
    last = rows - 1
    for i in range(0, rows, 6):
        i1, i2, i3 = min(i + 1, last), min(i + 2, last), min(i + 3, last)
        i4, i5 = min(i + 4, last), min(i + 5, last)
        a = b = c = d = e = f = zeros(out[0])
        for k in range(inner):
            v = at(vector, k, 0)
            a, b, c = a + v * at(x, i, k), b + v * at(x, i1, k), c + v * at(x, i2, k)
            d, e, f = d + v * at(x, i3, k), e + v * at(x, i4, k), f + v * at(x, i5, k)
        _put_row(transposed(out), 0, i, i1, i2, (a, b, c))
        _put_row(transposed(out), 0, i3, i4, i5, (d, e, f))


@helper()
def invert(out: Matrix, m: Matrix, size: int) -> None:
    """Gauss-Jordan elimination, which needs no pivoting if m is positive definite."""
    clear(out, size, size)
    add(out, m, 1.0, size, size)
    array, offset, stride, _ = out
    for k in range(size):
        row = offset + k * stride
        for lane in range(LANES):
            array[row + k, lane] = 1 / array[row + k, lane]
        pivot = load(array, row + k)
        for j in range(size):
            store(array, row + j, load(array, row + j) * pivot)
        store(array, row + k, pivot)
        for i in range(size):
            if i != k:
                own = offset + i * stride
                factor = load(array, own + k)
                store(array, own + k, zeros(array))
                for j in range(size):
                    store(array, own + j, load(array, own + j) - load(array, row + j) * factor)
