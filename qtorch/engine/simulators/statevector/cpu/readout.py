"""Pauli expectations of a state, and the adjoint that their cotangents give.

A term multiplies each amplitude by its *partner*, the one at address ^ flip. Terms that have the
same partners differ only in signs, so they share those products. The state is taken in chunks of
a tile's size, and the worker's tile serves as scratch space.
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
    Vector,
    add_to,
    cross,
    dot,
    get,
    negate,
    odd_lanes,
    put,
    shuffled,
    stretch,
)
from qtorch.engine.simulators.statevector.cpu.schedule import Schedule
from qtorch.engine.simulators.statevector.cpu.transfer import (
    add_to_samples,
    from_samples,
    samples_in,
)
from qtorch.support.numba.compiling import Array, inline
from qtorch.support.numba.lanes import LANE_BITS, load, parity, select, store, zeros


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
                partner = shuffled(partner, flip, job.sample_bits)
                store(products, i, cross(partner, here) if is_imaginary else dot(partner, here))
            for term in range(first, end):
                sign = terms[term, TERM_SIGN]
                total = _signed_sum(products, size, sign >> lane_bits) * terms[term, TERM_FACTOR]
                odd = odd_lanes(sign, start << lane_bits, job.sample_bits)
                add_to(readings, terms[term, TERM_OUTPUT], negate(odd, total))
            first = end
    for column in range(len(terms)):
        add_to_samples(output, job, worker, group, len(terms), column, load(readings, column))


@inline()
def _signed_sum(values: Array, size: int, sign: int) -> Vector:
    """Sum of (-1)^parity(i & sign) values[i], in two chains to hide latency."""
    even = odd = zeros(values)
    for i in range(0, size, 2):
        spin = 1 - 2 * parity(i & sign)
        even = even + load(values, i) * spin
        odd = odd + load(values, i + 1) * spin
    return even - odd if sign & 1 else even + odd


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
            for term in range(first, end):
                sign = terms[term, TERM_SIGN]
                odd = odd_lanes(sign, start << lane_bits, job.sample_bits)
                weight = load(cotangents, terms[term, TERM_OUTPUT]) * (2 * terms[term, TERM_FACTOR])
                # The term's weight and its negative go behind the rows, for a parity to pick.
                store(weights, size, negate(odd, weight))
                store(weights, size + 1, zero - load(weights, size))
                for i in range(size):
                    add_to(weights, i, load(weights, size + parity(i & (sign >> lane_bits))))
            for i in range(size):
                partner = get(psi, (start + i) ^ (flip >> lane_bits))
                if is_imaginary:
                    partner = zero - partner[1], partner[0]
                re, im = shuffled(partner, flip, job.sample_bits)
                old_re, old_im = get(adjoint, start + i) if first else (zero, zero)
                total = load(weights, i)
                put(adjoint, start + i, (old_re + total * re, old_im + total * im))
            first = end
