"""Move one group's amplitudes between torch's layout and a state, in the squares of routes.py.

Torch's tensors arrive as flat real arrays, so a complex number is two entries.
"""

from qtorch.engine.compile.plan import Table
from qtorch.engine.simulators.statevector.cpu.packed import request_row
from qtorch.engine.simulators.statevector.cpu.routes import ADDRESSES, PLACES, SIZES, TABLES
from qtorch.engine.simulators.statevector.cpu.rows import (
    LANES_WITH_BIT_0,
    LANES_WITH_BIT_1,
    LANES_WITH_BIT_2,
    Job,
    Vector,
    dot,
    get,
    put,
    shuffled,
    stretch,
)
from qtorch.engine.simulators.statevector.cpu.tiles import MAX_CACHED_ROWS, clear_rows
from qtorch.support.numba.compiling import Array, helper, inline, non_literal
from qtorch.support.numba.lanes import (
    LANE_BITS,
    LANES,
    load,
    peek,
    poke,
    select,
    shuffle,
    store,
    zeros,
)

# The modes of `move_amplitudes`. To READ fills torch's tensor, and to WRITE fills a state.
READ_REAL = 0
READ_STATE = 1
READ_PROBS = 2
WRITE_REAL = 3
WRITE_STATE = 4
WRITE_SCALED_PSI = 5  # 2 * tensor * psi: the adjoint, from the cotangent of probabilities

SQUARES_AHEAD = 4

_READ_STATE = non_literal(READ_STATE)
_READ_PROBS = non_literal(READ_PROBS)
_ALL_SAMPLES = non_literal(LANE_BITS)

Four = tuple[Vector, Vector, Vector, Vector]


@inline()
def _exchanged(a: Vector, b: Vector, bit: int, lanes: int) -> tuple[Vector, Vector]:
    """Swap a's `lanes`, which are those that have the bit, with b's other lanes."""
    return select(lanes, shuffle(b, bit), a), select(lanes, b, shuffle(a, bit))


@inline()
def _transposed_quarters(square: Array, i: int) -> Four:
    a, b, c, d = load(square, i), load(square, i + 1), load(square, i + 2), load(square, i + 3)
    a, b = _exchanged(a, b, 1, LANES_WITH_BIT_0)
    c, d = _exchanged(c, d, 1, LANES_WITH_BIT_0)
    a, c = _exchanged(a, c, 2, LANES_WITH_BIT_1)
    b, d = _exchanged(b, d, 2, LANES_WITH_BIT_1)
    return a, b, c, d


@inline()
def _transpose(square: Array) -> None:
    """Lane k of the array's vector j becomes lane j of its vector k."""
    a, b, c, d = _transposed_quarters(square, 0)
    e, f, g, h = _transposed_quarters(square, 4)
    a, e = _exchanged(a, e, 4, LANES_WITH_BIT_2)
    b, f = _exchanged(b, f, 4, LANES_WITH_BIT_2)
    c, g = _exchanged(c, g, 4, LANES_WITH_BIT_2)
    d, h = _exchanged(d, h, 4, LANES_WITH_BIT_2)
    for k, value in enumerate((a, b, c, d, e, f, g, h)):
        store(square, k, value)


@inline()
def _corner(route: Table, which: int, number: int) -> int:
    """The address or the place of a square's first amplitude."""
    bits = route[PLACES, SIZES]
    high = route[which, TABLES + (number >> bits)]
    return high ^ route[which, TABLES + (1 << bits) + (number & ((1 << bits) - 1))]


@inline()
def _exchange_row(
    psi: Array, target: Array, square: Array, k: int, address: int, sample_bits: int, mode: int
) -> None:
    """Move the row with this address to or from the square's amplitude number k."""
    row = address >> (LANE_BITS - sample_bits)
    re, im = shuffled(get(psi, row), address, sample_bits)
    if mode == READ_PROBS:
        store(square, k, dot((re, im), (re, im)))
    elif mode == READ_REAL:
        store(square, k, re)
    elif mode == READ_STATE:
        put(square, k, (re, im))
    else:
        if mode == WRITE_REAL:
            value = load(square, k), zeros(target)
        elif mode == WRITE_STATE:
            value = get(square, k)
        else:
            weight = load(square, k) + load(square, k)
            value = weight * re, weight * im
        put(target, row, shuffled(value, address, sample_bits))


@inline()
def _move_squares(
    psi: Array,
    target: Array,
    samples: Array,
    square: Array,
    route: Table,
    numbers: range,
    sample_bits: int,
    mode: int,
) -> None:
    """`samples` holds the group's, and `square` is scratch space for eight vectors.

    A square of complex numbers takes two turns, since a vector holds only four.
    """
    is_complex = mode in (READ_STATE, WRITE_STATE)
    width = LANES >> is_complex
    n_vectors = len(samples) >> LANE_BITS
    within = 0 if sample_bits == LANE_BITS else LANES - 1  # the bits that reorder a vector
    for number in numbers:
        if len(psi) > MAX_CACHED_ROWS and number + SQUARES_AHEAD < numbers.stop:
            address = _corner(route, ADDRESSES, number + SQUARES_AHEAD)
            place = _corner(route, PLACES, number + SQUARES_AHEAD)
            for k in range(LANES):
                request_row(target, (address ^ route[ADDRESSES, k]) >> (LANE_BITS - sample_bits))
                request_row(samples, (place ^ route[PLACES, k]) << is_complex >> (LANE_BITS + 1))
        address = _corner(route, ADDRESSES, number)
        place = _corner(route, PLACES, number)
        for first in range(0, LANES, width):
            if mode >= WRITE_REAL:
                for k in range(LANES):
                    at = (place ^ first ^ route[PLACES, k]) << is_complex
                    value = zeros(square)  # for the spare lanes of the last group
                    if at >> LANE_BITS < n_vectors:
                        value = load(samples, at >> LANE_BITS)
                    store(square, k, shuffle(value, at & within))
                _transpose(square)
            for k in range(width):
                own = address ^ route[ADDRESSES, first + k]
                _exchange_row(psi, target, square, k, own, sample_bits, mode)
            if mode < WRITE_REAL:
                _transpose(square)
                for k in range(LANES):
                    at = (place ^ first ^ route[PLACES, k]) << is_complex
                    if at >> LANE_BITS < n_vectors:
                        store(samples, at >> LANE_BITS, shuffle(load(square, k), at & within))


@inline()
def _move_tiny(
    psi: Array, target: Array, samples: Array, square: Array, route: Table, mode: int
) -> None:
    """For a state that is smaller than a square. Its lanes hold only samples."""
    floats = 2 if mode in (READ_STATE, WRITE_STATE) else 1
    width = floats * len(psi)
    if mode >= WRITE_REAL:
        clear_rows(square, range(LANES // 2))
        for i in range(len(samples)):
            poke(square, i % width * LANES + i // width, peek(samples, i))
    for k in range(len(psi)):
        _exchange_row(psi, target, square, k, route[ADDRESSES, k], _ALL_SAMPLES, mode)
    if mode < WRITE_REAL:
        for i in range(len(samples)):
            poke(samples, i, peek(square, i % width * LANES + i // width))


@helper()
def _move_all(
    psi: Array,
    target: Array,
    samples: Array,
    square: Array,
    route: Table,
    numbers: range,
    sample_bits: int,
    mode: int,
) -> None:
    if len(psi) < LANES and sample_bits == LANE_BITS:
        if len(numbers):
            _move_tiny(psi, target, samples, square, route, mode)
    elif sample_bits == LANE_BITS:  # constants give each common case a loop of its own
        _move_squares(psi, target, samples, square, route, numbers, _ALL_SAMPLES, mode)
    elif mode == READ_STATE:
        _move_squares(psi, target, samples, square, route, numbers, sample_bits, _READ_STATE)
    elif mode == READ_PROBS:
        _move_squares(psi, target, samples, square, route, numbers, sample_bits, _READ_PROBS)
    else:
        _move_squares(psi, target, samples, square, route, numbers, sample_bits, mode)


@inline()
def move_amplitudes(
    psi: Array,
    target: Array,
    samples: Array,
    route: Table,
    job: Job,
    worker: int,
    group: int,
    mode: int,
) -> None:
    """Exchange `samples`, (batch, 2**n) in wire order, with one group's state.

    Reading takes from `psi`, and writing fills `target`. The route is one from `make_route`.
    """
    width = (len(samples) // job.batch) << job.sample_bits
    own = samples[group * width : (group + 1) * width]
    numbers = stretch(1 << route[ADDRESSES, SIZES], worker % job.parts, job.parts)
    _move_all(psi, target, own, job.tiles[worker], route, numbers, job.sample_bits, mode)
