"""Move tiles between a state and the cache.

Row i of a tile is the state's row at the address offsets[i] ^ base. Memory delivers a large state's
rows about as slowly as the sweeps use them, so the sweeps ask for the next tile as they work.
"""

from typing import NamedTuple

from qtorch.engine.compile.plan import Table
from qtorch.engine.simulators.statevector.cpu.packed import load_row, request_row, store_row
from qtorch.engine.simulators.statevector.cpu.rows import get, put, shuffled, twice
from qtorch.support.numba.compiling import Array, helper, inline
from qtorch.support.numba.lanes import LANE_BITS, peek, zeros

PREFETCH_ROWS = 64
MAX_CACHED_ROWS = 1 << 13  # a state that is no larger needs no fetching ahead


Walk = tuple[int, Table, int]  # of a sweep: its first row, its steps and its number of turns


class NextTile(NamedTuple):
    """The rows that nobody has asked for yet."""

    state: Array
    offsets: Table
    base: int
    lane_bits: int


@inline()
def request(next_tile: NextTile, number: int) -> None:
    """Ask for one of those rows, if there are so many."""
    state, offsets, base, lane_bits = next_tile
    if number < len(offsets):
        request_row(state, (peek(offsets, number) ^ base) >> lane_bits)


@inline()
def without_first(next_tile: NextTile, count: int) -> NextTile:
    state, offsets, base, lane_bits = next_tile
    return NextTile(state, offsets[count:], base, lane_bits)


@helper()
def move_tile(
    state: Array, tile: Array, offsets: Table, base: int, sample_bits: int, into_tile: bool
) -> None:
    """Copy the rows that have these offsets."""
    lane_bits = LANE_BITS - sample_bits
    if len(state) <= MAX_CACHED_ROWS and not lane_bits:
        for i in range(len(offsets)):
            row = peek(offsets, i) ^ base
            if into_tile:
                store_row(tile, i, load_row(state, row))
            else:
                store_row(state, row, load_row(tile, i))
        return
    ahead = offsets[PREFETCH_ROWS:] if len(state) > MAX_CACHED_ROWS else offsets[:0]
    for i in range(len(offsets)):
        address = peek(offsets, i) ^ base
        row = address >> lane_bits
        request(NextTile(state, ahead, base, lane_bits), i)
        if into_tile:
            put(tile, i, shuffled(get(state, row), address, sample_bits))
        else:
            put(state, row, shuffled(get(tile, i), address, sample_bits))


@inline()
def clear_rows(array: Array, rows: range) -> None:
    for i in rows:
        store_row(array, i, twice(zeros(array)))
