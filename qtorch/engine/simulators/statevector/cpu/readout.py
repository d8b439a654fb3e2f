"""Pauli expectations of a state, and the adjoint that their cotangents give.

A term multiplies each amplitude by its *partner*, the one at address ^ flip. Terms that have the
same partners differ only in signs, so they share those products. The state is taken in chunks of
a tile's size, and the worker's tile serves as scratch space.

Where terms share products, each run of eight rows is replaced by its eight signed sums, which is a
small Walsh-Hadamard transform. A term then meets only one row in eight.
"""

from qtorch.engine.compile.plan import (
    TERM_FACTOR,
    TERM_FLIP,
    TERM_IMAGINARY,
    TERM_OUTPUT,
    TERM_SIGN,
    Table,
)
from qtorch.engine.simulators.statevector.cpu.rows import (
    Job,
    Pair,
    Quaternion,
    Vector,
    add_to,
    cross,
    dot,
    get,
    negate,
    odd_lanes,
    put,
    stretch,
)
from qtorch.engine.simulators.statevector.cpu.schedule import Schedule
from qtorch.engine.simulators.statevector.cpu.transfer import (
    add_to_samples,
    from_samples,
    samples_in,
)
from qtorch.support.numba.compiling import Array, inline
from qtorch.support.numba.lanes import LANE_BITS, load, parity, select, shuffle, store, zeros

RUN = 8  # rows


@inline()
def _end_of_same_products(terms: Table, first: int) -> int:
    """The first later term that needs other products than this one."""
    end = first + 1
    while (
        end < len(terms)
        and terms[end, TERM_FLIP] == terms[first, TERM_FLIP]
        and terms[end, TERM_IMAGINARY] == terms[first, TERM_IMAGINARY]
    ):
        end += 1
    return end


@inline()
def _with_lanes_flipped(value: Pair, flip: int, sample_bits: int) -> Pair:
    """`rows.shuffled` by constant masks, for a flip that stays the same throughout a loop.

    Given a variable mask, LLVM would move part of the shuffle out of the loop, and do the rest
    lane by lane.
    """
    mask = flip << sample_bits
    re, im = value
    if mask & 1:
        re, im = shuffle(re, 1), shuffle(im, 1)
    if mask & 2:
        re, im = shuffle(re, 2), shuffle(im, 2)
    if mask & 4:
        re, im = shuffle(re, 4), shuffle(im, 4)
    return re, im


@inline()
def _step_for(n_terms: int, size: int) -> int:
    """RUN where the transform pays, and otherwise 1."""
    return RUN if n_terms > 1 and size >= 2 * RUN else 1


@inline()
def _signed_sums_of_four(values: Array, i: int) -> Quaternion:
    a, b, c, d = load(values, i), load(values, i + 1), load(values, i + 2), load(values, i + 3)
    return (a + b) + (c + d), (a - b) + (c - d), (a + b) - (c + d), (a - b) - (c - d)


@inline()
def _store_sum_and_difference(values: Array, i: int, low: Vector, high: Vector) -> None:
    store(values, i, low + high)
    store(values, i + RUN // 2, low - high)


@inline()
def _transform_runs(values: Array, size: int) -> None:
    """In each run, row j becomes the sum of (-1)^parity(j & k) row k."""
    for i in range(0, size, RUN):
        low, high = _signed_sums_of_four(values, i), _signed_sums_of_four(values, i + RUN // 2)
        _store_sum_and_difference(values, i, low[0], high[0])
        _store_sum_and_difference(values, i + 1, low[1], high[1])
        _store_sum_and_difference(values, i + 2, low[2], high[2])
        _store_sum_and_difference(values, i + 3, low[3], high[3])


@inline()
def measure(
    schedule: Schedule, job: Job, worker: int, group: int, psi: Array, output: Array
) -> None:
    """Add the worker's share of each <psi|P|psi> to `output`, which is (parts, batch, terms)."""
    terms = schedule.terms
    products = job.tiles[worker]
    readings = job.readings[worker]
    size = schedule.offsets.shape[1]
    lane_bits = LANE_BITS - job.sample_bits
    for column in range(len(terms)):
        store(readings, column, 0.0)
    for chunk in stretch(len(psi) // size, worker % job.parts, job.parts):
        start = chunk * size
        first = 0
        while first < len(terms):
            end = _end_of_same_products(terms, first)
            flip = terms[first, TERM_FLIP]
            is_imaginary = terms[first, TERM_IMAGINARY]
            for i in range(size):
                here = get(psi, start + i)
                partner = get(psi, (start + i) ^ (flip >> lane_bits))
                partner = _with_lanes_flipped(partner, flip, job.sample_bits)
                store(products, i, cross(partner, here) if is_imaginary else dot(partner, here))
            step = _step_for(end - first, size)
            if step > 1:
                _transform_runs(products, size)
            for term in range(first, end):
                sign = terms[term, TERM_SIGN]
                total = _signed_sum(products, size, sign >> lane_bits, step)
                total = total * terms[term, TERM_FACTOR]
                odd = odd_lanes(sign, start << lane_bits, job.sample_bits)
                add_to(readings, terms[term, TERM_OUTPUT], negate(odd, total))
            first = end
    for column in range(len(terms)):
        add_to_samples(output, job, worker, group, len(terms), column, load(readings, column))


@inline()
def _signed_sum(values: Array, size: int, sign: int, step: int) -> Vector:
    """Sum of (-1)^parity(i & sign) values[i], from runs of `step` rows that were transformed.

    It takes two chains, to hide latency.
    """
    row = sign & (step - 1)
    even = odd = zeros(values)
    for i in range(0, size, 2 * step):
        spin = 1 - 2 * parity(i & sign)
        even = even + load(values, i + row) * spin
        odd = odd + load(values, i + row + step) * spin
    return even - odd if sign & step else even + odd


@inline()
def start_adjoint(
    schedule: Schedule,
    job: Job,
    worker: int,
    group: int,
    psi: Array,
    adjoint: Array,
    cotangent: Array,
) -> None:
    """adjoint = 2 sum_t cotangent_t P_t psi, for a cotangent (batch, terms)."""
    terms = schedule.terms
    weights = job.tiles[worker]
    cotangents = job.readings[worker]
    size = schedule.offsets.shape[1]
    lane_bits = LANE_BITS - job.sample_bits
    zero = zeros(psi)
    lanes_in_use = (1 << samples_in(job, group)) - 1
    for _ in range(1, 1 << lane_bits):
        lanes_in_use |= lanes_in_use << (1 << job.sample_bits)
    for column in range(len(terms)):
        given = from_samples(cotangent, job, group, len(terms), column)
        store(cotangents, column, select(lanes_in_use, given, zero))
    for chunk in stretch(len(psi) // size, worker % job.parts, job.parts):
        start = chunk * size
        first = 0
        while first < len(terms):
            end = _end_of_same_products(terms, first)
            flip = terms[first, TERM_FLIP]
            is_imaginary = terms[first, TERM_IMAGINARY]
            for i in range(size):
                store(weights, i, zero)
            step = _step_for(end - first, size)
            for term in range(first, end):
                sign = terms[term, TERM_SIGN]
                odd = odd_lanes(sign, start << lane_bits, job.sample_bits)
                weight = load(cotangents, terms[term, TERM_OUTPUT]) * (2 * terms[term, TERM_FACTOR])
                # The term's weight and its negative go behind the rows, for a parity to pick.
                store(weights, size, negate(odd, weight))
                store(weights, size + 1, zero - load(weights, size))
                row = (sign >> lane_bits) & (step - 1)
                for i in range(0, size, step):
                    add_to(weights, i + row, load(weights, size + parity(i & (sign >> lane_bits))))
            if step > 1:
                _transform_runs(weights, size)
            for i in range(size):
                partner = get(psi, (start + i) ^ (flip >> lane_bits))
                if is_imaginary:
                    partner = zero - partner[1], partner[0]
                re, im = _with_lanes_flipped(partner, flip, job.sample_bits)
                old_re, old_im = get(adjoint, start + i) if first else (zero, zero)
                total = load(weights, i)
                put(adjoint, start + i, (old_re + total * re, old_im + total * im))
            first = end
