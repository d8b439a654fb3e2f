"""Small matrices in Numba, for a group of sequences at once: one in each lane of a register.

A matrix is (array, offset, row stride, column stride). An array (entries, lanes) has a matrix per
lane; a flat one has a single matrix for all.

Products work on *tiles* of 3 x 3 entries that stay in registers. At an edge, a tile repeats
entries. They are fastest with a flat matrix on the left.
"""

from typing import Any

import numba
from numba.extending import overload
from torch import Tensor
from torch.nn.functional import pad

from qtorch.sequence.scans.workers import helper, inline
from qtorch.support.numba.compiling import Array, non_literal
from qtorch.support.numba.registers import BYTES, divide, load, spread, store

Matrix = tuple[Array, int, int, int]
Triple = tuple[int, int, int]

THREE_TILES = BYTES == 64  # AVX-512 has 32 registers, and AVX2 only 16
PANEL = 9  # rows of three tiles, and of a packed matrix
NO, YES, ZERO, ONE = map(non_literal, (False, True, 0, 1))


def _entry(array: Array, index: int) -> Any:
    raise NotImplementedError("only kernels can call this")


@overload(_entry, jit_options={"forceinline": True, "_nrt": False}, strict=False)
def _compile_entry(array: Any, index: Any) -> Any:
    if array.ndim == 1:
        return lambda array, index: spread(array, array[numba.uintp(index)])
    return lambda array, index: load(array, index)


@inline()
def matrix(array: Array, offset: int, columns: int) -> Matrix:
    return array, numba.intp(offset), numba.intp(columns), numba.intp(1)


@inline()
def transposed(m: Matrix) -> Matrix:
    return m[0], m[1], m[3], m[2]


@inline()
def part(m: Matrix, i: int, j: int) -> Matrix:
    """The rows from i on and the columns from j on."""
    return m[0], m[1] + i * m[2] + j * m[3], m[2], m[3]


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
            put(m, i, j, spread(m[0], 0))


@helper()
def copy(out: Matrix, m: Matrix, factor: float, rows: int, columns: int) -> None:
    for i in range(rows):
        for j in range(columns):
            put(out, i, j, at(m, i, j) * spread(m[0], factor))


@helper()
def add(out: Matrix, m: Matrix, rows: int, columns: int) -> None:
    for i in range(rows):
        for j in range(columns):
            put(out, i, j, at(out, i, j) + at(m, i, j))


@helper()
def symmetrise(m: Matrix, factor: float, size: int) -> None:
    """m <- factor (m + m^T)."""
    for i in range(size):
        for j in range(i + 1):
            total = (at(m, i, j) + at(m, j, i)) * spread(m[0], factor)
            put(m, i, j, total)
            put(m, j, i, total)


@helper()
def mirror(m: Matrix, size: int) -> None:
    """Copy the lower triangle to the upper one."""
    for i in range(size):
        for j in range(i):
            put(m, j, i, at(m, i, j))


@inline()
def _triple(first: int, size: int) -> Triple:
    return min(first, size - 1), min(first + 1, size - 1), min(first + 2, size - 1)


@inline()
def _row(m: Matrix, i: int, js: Triple) -> Any:
    return at(m, i, js[0]), at(m, i, js[1]), at(m, i, js[2])


@inline()
def _put_row(m: Matrix, i: int, js: Triple, row: Any) -> None:
    put(m, i, js[0], row[0])
    put(m, i, js[1], row[1])
    put(m, i, js[2], row[2])


@inline()
def _plus(row: Any, other: Any, factor: Any) -> Any:
    return row[0] + other[0] * factor, row[1] + other[1] * factor, row[2] + other[2] * factor


@inline()
def _tile(m: Matrix, rows: Triple, js: Triple, adds: bool) -> Any:
    if adds:
        return _row(m, rows[0], js), _row(m, rows[1], js), _row(m, rows[2], js)
    zero = spread(m[0], 0)
    return (zero, zero, zero), (zero, zero, zero), (zero, zero, zero)


@inline()
def _plus_outer(tile: Any, left: Any, right: Any) -> Any:
    return (
        _plus(tile[0], right, left[0]),
        _plus(tile[1], right, left[1]),
        _plus(tile[2], right, left[2]),
    )


@inline()
def _substituted(row: Any, y: Matrix, js: Triple) -> Any:
    """The terms of `_substitute` that lie within the tile."""
    second = row[1] + row[0] * at(y, js[0], js[1])
    return row[0], second, row[2] + row[0] * at(y, js[0], js[2]) + second * at(y, js[1], js[2])


@inline()
def _put_tile(m: Matrix, rows: Triple, js: Triple, tile: Any, y: Matrix, solves: bool) -> None:
    first, second, third = tile
    if solves:
        first = _substituted(first, y, js)
        second = _substituted(second, y, js)
        third = _substituted(third, y, js)
    _put_row(m, rows[0], js, first)
    _put_row(m, rows[1], js, second)
    _put_row(m, rows[2], js, third)


@inline()
def _multiply(
    out: Matrix, x: Matrix, y: Matrix, shape: Triple, adds: bool, lower: bool, solves: bool
) -> None:
    rows, inner, columns = shape
    x = transposed(x)
    i = 0
    while i < rows:
        is_tall = THREE_TILES and rows - i > PANEL - 3
        top, middle, bottom = _triple(i, rows), _triple(i + 3, rows), _triple(i + 6, rows)
        i += PANEL if is_tall else 3
        for j in range(0, min(i, columns) if lower else columns, 3):
            js = _triple(j, columns)
            a = _tile(out, top, js, adds)
            if is_tall:
                b = _tile(out, middle, js, adds)
                c = _tile(out, bottom, js, adds)
                for k in range(j if solves else inner):
                    right = _row(y, k, js)
                    a = _plus_outer(a, _row(x, k, top), right)
                    b = _plus_outer(b, _row(x, k, middle), right)
                    c = _plus_outer(c, _row(x, k, bottom), right)
                _put_tile(out, middle, js, b, y, solves)
                _put_tile(out, bottom, js, c, y, solves)
            else:
                for k in range(j if solves else inner):
                    a = _plus_outer(a, _row(x, k, top), _row(y, k, js))
            _put_tile(out, top, js, a, y, solves)


@helper()
def _product(out: Matrix, x: Matrix, y: Matrix, shape: Triple, adds: bool, lower: bool) -> None:
    _multiply(out, x, y, shape, adds, lower, NO)


@inline()
def product(out: Matrix, x: Matrix, y: Matrix, rows: int, inner: int, columns: int) -> None:
    _product(out, x, y, (numba.intp(rows), numba.intp(inner), numba.intp(columns)), NO, NO)


@inline()
def add_product(out: Matrix, x: Matrix, y: Matrix, rows: int, inner: int, columns: int) -> None:
    _product(out, x, y, (numba.intp(rows), numba.intp(inner), numba.intp(columns)), YES, NO)


@inline()
def lower_product(out: Matrix, x: Matrix, y: Matrix, size: int, adds: bool) -> None:
    """The lower triangle of x y, or of out + x y. The rest of `out` is arbitrary."""
    _product(out, x, y, (size, size, size), adds, YES)


def packed(weights: Tensor) -> Tensor:
    """A matrix for `apply`, as (panels, columns, PANEL)."""
    return pad(weights, (0, 0, 0, -len(weights) % PANEL)).unflatten(0, (-1, PANEL)).mT.contiguous()


@helper()
def apply(out: Matrix, weights: Array, vector: Matrix) -> None:
    """out = packed weights @ vector, for contiguous columns. It writes whole panels."""
    panels, inner, _ = weights.shape
    out = matrix(out[0], out[1], PANEL)
    top, middle, bottom = _triple(0, PANEL), _triple(3, PANEL), _triple(6, PANEL)
    for panel in range(panels):
        a, b, c = _tile(out, top, top, NO)
        flat = matrix(weights[panel, 0], 0, PANEL)  # its rows run on through the panel
        for k in range(inner):
            value = load(vector[0], vector[1] + k)
            a = _plus(a, _row(flat, k, top), value)
            b = _plus(b, _row(flat, k, middle), value)
            c = _plus(c, _row(flat, k, bottom), value)
        _put_row(out, panel, top, a)
        _put_row(out, panel, middle, b)
        _put_row(out, panel, bottom, c)


@helper()
def factorise(out: Matrix, m: Matrix, size: int) -> None:
    """m = (I - Y)^T D (I - Y), which needs no pivoting if m is positive definite.

    `out` gets the strictly upper triangular Y, with a zero diagonal, and D^-1 as a further column.
    The lower triangle is working space.
    """
    for i in range(size):
        for j in range(i + 1):
            put(out, i, j, at(m, i, j))
    zero = spread(m[0], 0)
    for first in range(0, size, 3):
        end = min(first + 3, size)
        below, above = part(out, first, 0), part(out, 0, first)
        add_product(part(out, first, first), below, above, size - first, first, end - first)
        for j in range(first, end):
            inverse = divide(spread(m[0], 1), at(out, j, j))
            put(out, j, size, inverse)
            put(out, j, j, zero)
            for i in range(j + 1, size):
                entry = at(out, i, j)
                put(out, j, i, entry * (zero - inverse))
                for later in range(j + 1, min(end, i + 1)):
                    put(out, i, later, at(out, i, later) + entry * at(out, j, later))


@helper()
def _substitute(x: Matrix, y: Matrix, rows: int, size: int) -> None:
    """x <- x (I - y)^-1, for a strictly upper triangular y."""
    _multiply(x, x, y, (rows, size, size), YES, NO, YES)


@inline()
def _reversed_columns(m: Matrix, size: int) -> Matrix:
    return m[0], m[1] + (size - 1) * m[3], m[2], -m[3]


@helper()
def solve(x: Matrix, factors: Matrix, size: int, columns: int) -> None:
    """x <- m^-1 x, for the factors of m. It takes as many columns at once as stay in the cache."""
    backward = _reversed_columns(transposed(_reversed_columns(factors, size)), size)
    for first in range(0, columns, PANEL):
        count = min(PANEL, columns - first)
        panel = transposed(part(x, 0, first))
        _substitute(panel, factors, count, size)
        for j in range(size):
            for i in range(count):
                put(panel, i, j, at(panel, i, j) * at(factors, j, size))
        _substitute(_reversed_columns(panel, size), backward, count, size)
