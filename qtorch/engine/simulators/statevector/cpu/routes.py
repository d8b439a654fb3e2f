"""The order in which amplitudes move between torch's tensors and a state.

They move in *squares*: the rows that hold eight neighbouring basis states, with all their lanes.
Neighbours in a tensor may lie far apart in a state, so a *route* takes squares that are close in
the one and in the other by turns.
"""

import numpy as np

from qtorch.engine.compile.plan import Table, address_table
from qtorch.engine.compile.spans import Span, combinations
from qtorch.support.numba.lanes import LANE_BITS, LANES

# The two rows of a route.
ADDRESSES = 0  # in the state
PLACES = 1  # in the tensor, counted from the group's first sample

# Its columns. The first eight are a square's own: its rows' addresses and its lanes' places.
SIZES = LANES  # log2 of the number of squares, and of the length of the two tables that follow
TABLES = LANES + 1  # those of `address_table`, for the squares' first amplitudes

RUN_BITS = 3


def make_route(pairs: list[int], lane_bits: int) -> Table:
    """For a frame whose wires have these pair masks. With no wires, the route goes unused."""
    by_bit = pairs[::-1]
    frame = Span(by_bit)
    units = [1 << bit for bit in range(len(pairs))]
    stored_units = [frame.reduce(unit)[1] for unit in units]  # the places of the addresses' bits
    order = Span(units[:LANE_BITS] + stored_units[:lane_bits])
    n_within = len(order.basis)
    order.extend(units[: LANE_BITS + RUN_BITS] + stored_units[: lane_bits + RUN_BITS] + units)
    places = [place & -LANES for place in order.basis[n_within:]]

    def address_of(place: int) -> int:
        address = 0
        for bit, pair in enumerate(by_bit):
            address ^= pair * (place >> bit & 1)
        return address

    samples = [1 << (len(pairs) + bit) for bit in range(LANE_BITS - lane_bits)]
    address_tables = address_table(list(map(address_of, places[::-1])))
    place_tables = address_table(places[::-1])
    table_bits = place_tables.shape[1].bit_length() - 1
    lane_places = combinations((samples + stored_units + [0] * LANE_BITS)[:LANE_BITS])
    return np.stack(
        [
            np.hstack([*map(address_of, range(LANES)), len(places), *address_tables]),
            np.hstack([lane_places, table_bits, *place_tables]),
        ]
    )
