"""The sweeps for a run of blocks on two wires, as one 4 x 4 matrix. They have no way back.

First the blocks act on an identity matrix, as if it were a tile. Its entry (i, j) is row 4 j + i.
"""

from qtorch.engine.simulators.statevector.cpu.packed import load_row, store_row, times_i
from qtorch.engine.simulators.statevector.cpu.rows import Row, get, twice
from qtorch.engine.simulators.statevector.cpu.sweeps import MATRIX_ROWS
from qtorch.engine.simulators.statevector.cpu.tiles import NextTile, Walk, clear_rows, request
from qtorch.support.numba.compiling import Array, helper, inline
from qtorch.support.numba.lanes import peek, store, trailing_zeros

Four = tuple[Row, Row, Row, Row]


@inline()
def start_matrix(matrix: Array) -> None:
    clear_rows(matrix, range(MATRIX_ROWS))
    for i in range(4):
        store(matrix, 2 * (4 * i + i), 1.0)


@inline()
def _line(matrix: Array, i: int) -> tuple[Four, Four]:
    """The real and the imaginary parts of the entries (i, 0) to (i, 3)."""
    a, b, c, d = get(matrix, i), get(matrix, 4 + i), get(matrix, 8 + i), get(matrix, 12 + i)
    real = twice(a[0]), twice(b[0]), twice(c[0]), twice(d[0])
    return real, (twice(a[1]), twice(b[1]), twice(c[1]), twice(d[1]))


@inline()
def _product(line: tuple[Four, Four], v: Four, i_v: Four) -> Row:
    re, im = line
    total = re[0] * v[0] + re[1] * v[1] + re[2] * v[2] + re[3] * v[3]
    return total + im[0] * i_v[0] + im[1] * i_v[1] + im[2] * i_v[2] + im[3] * i_v[3]


@helper()
def apply_matrix(
    tile: Array, matrix: Array, walk: Walk, pair_a: int, pair_b: int, next_tile: NextTile
) -> None:
    """To each row i of the walk, and i ^ pair_a, i ^ pair_b and i ^ pair_a ^ pair_b."""
    lines = _line(matrix, 0), _line(matrix, 1), _line(matrix, 2), _line(matrix, 3)
    i, steps, n_turns = walk
    for turn in range(n_turns):
        request(next_tile, turn)
        j, k, m = i ^ pair_a, i ^ pair_b, i ^ pair_a ^ pair_b
        v = load_row(tile, i), load_row(tile, j), load_row(tile, k), load_row(tile, m)
        i_v = times_i(v[0]), times_i(v[1]), times_i(v[2]), times_i(v[3])
        store_row(tile, i, _product(lines[0], v, i_v))
        store_row(tile, j, _product(lines[1], v, i_v))
        store_row(tile, k, _product(lines[2], v, i_v))
        store_row(tile, m, _product(lines[3], v, i_v))
        i ^= peek(steps, trailing_zeros(turn + 1))
