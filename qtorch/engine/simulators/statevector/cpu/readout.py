"""Pauli expectations of a state, and the adjoint that their cotangents give."""

from qtorch.engine.compile.plan import Table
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
    share,
    shuffled,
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
def _same_partner_until(terms: Table, first: int) -> int:
    last = first + 1
    while last < len(terms) and (terms[last, 0], terms[last, 1]) == (
        terms[first, 0],
        terms[first, 1],
    ):
        last += 1
    return last


@inline()
def measure(
    schedule: Schedule, job: Job, worker: int, group: int, psi: Array, output: Array
) -> None:
    """Add up Pauli expectations. Terms with one partner share its products with the state."""
    terms, products, readings = schedule.terms, job.tiles[worker], job.readings[worker]
    for t in range(len(terms)):
        store(readings, t, 0.0)
    size, lane_bits = schedule.offsets.shape[1], LANE_BITS - job.sample_bits
    for chunk in share(len(psi) // size, worker % job.parts, job.parts):
        start, first = chunk * size, 0
        while first < len(terms):
            flip, last = terms[first, 0], _same_partner_until(terms, first)
            for i in range(size):
                own = get(psi, start + i)
                other = shuffled(get(psi, start + i ^ flip >> lane_bits), flip, job.sample_bits)
                store(products, i, cross(other, own) if terms[first, 1] else dot(other, own))
            for t in range(first, last):
                total = _signed_sum(products, size, terms[t, 2] >> lane_bits) * terms[t, 3]
                odd = odd_lanes(terms[t, 2], start << lane_bits, job.sample_bits)
                add_to(readings, terms[t, 4], negate(odd, total))
            first = last
    for t in range(len(terms)):
        add_to_samples(output, job, worker, group, len(terms), t, load(readings, t))


@inline()
def _signed_sum(values: Array, size: int, sign: int) -> Vector:
    """Sum of (-1)^parity(i & sign) values[i], in two chains to hide latency."""
    even = odd = zeros(values)
    for i in range(0, size, 2):
        spin = 1 - 2 * parity(i & sign)
        even, odd = even + load(values, i) * spin, odd + load(values, i + 1) * spin
    return even - odd if sign & 1 else even + odd


@inline()
def seed(
    schedule: Schedule,
    job: Job,
    worker: int,
    group: int,
    psi: Array,
    adjoint: Array,
    cotangent: Array,
) -> None:
    """adjoint = 2 sum_t cotangent_t P_t psi."""
    terms, weights, cotangents = schedule.terms, job.tiles[worker], job.readings[worker]
    size, lane_bits = schedule.offsets.shape[1], LANE_BITS - job.sample_bits
    zero, in_use = zeros(psi), (1 << samples_in(job, group)) - 1
    for _ in range(1, 1 << lane_bits):
        in_use |= in_use << (1 << job.sample_bits)
    for t in range(len(terms)):
        given = from_samples(cotangent, job, group, len(terms), t)
        store(cotangents, t, select(in_use, given, zero))
    for chunk in share(len(psi) // size, worker % job.parts, job.parts):
        start, first = chunk * size, 0
        while first < len(terms):
            flip, last = terms[first, 0], _same_partner_until(terms, first)
            for i in range(size):
                store(weights, i, zero)
            for t in range(first, last):
                odd = odd_lanes(terms[t, 2], start << lane_bits, job.sample_bits)
                store(weights, size, negate(odd, load(cotangents, terms[t, 4]) * (2 * terms[t, 3])))
                store(weights, size + 1, zero - load(weights, size))
                sign = terms[t, 2] >> lane_bits
                for i in range(size):
                    add_to(weights, i, load(weights, size + parity(i & sign)))
            for i in range(size):
                re, im = shuffled(get(psi, start + i ^ flip >> lane_bits), flip, job.sample_bits)
                if terms[first, 1]:
                    re, im = zero - im, re
                old, weight = get(adjoint, start + i) if first else (zero, zero), load(weights, i)
                put(adjoint, start + i, (old[0] + weight * re, old[1] + weight * im))
            first = last
