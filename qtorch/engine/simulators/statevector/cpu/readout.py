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
from qtorch.engine.simulators.statevector.cpu.packed import (
    load_row,
    pack,
    store_row,
    times_i,
    unpack,
)
from qtorch.engine.simulators.statevector.cpu.rows import (
    Job,
    Pair,
    Quaternion,
    Vector,
    add_to,
    cross,
    dot,
    folded,
    get,
    negate,
    odd_lanes,
    stretch,
    twice,
)
from qtorch.engine.simulators.statevector.cpu.schedule import Schedule
from qtorch.engine.simulators.statevector.cpu.transfer import (
    add_to_samples,
    from_samples,
    samples_in,
)
from qtorch.support.numba.compiling import Array, inline
from qtorch.support.numba.lanes import LANE_BITS, LANES, load, parity, select, shuffle, store, zeros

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
def _flips_lanes(flip: int, sample_bits: int) -> bool:
    return (flip << sample_bits) & (LANES - 1) != 0


@inline()
def _fill_products(
    products: Array, psi: Array, start: int, size: int, flip: int, imaginary: int, sample_bits: int
) -> None:
    """The real or imaginary part of conj(partner) amplitude, for the rows of one chunk."""
    if not flip:
        for i in range(size):
            here = get(psi, start + i)
            store(products, i, dot(here, here))
        return
    for i in range(size):
        here = get(psi, start + i)
        partner = get(psi, (start + i) ^ (flip >> (LANE_BITS - sample_bits)))
        partner = _with_lanes_flipped(partner, flip, sample_bits)
        store(products, i, cross(partner, here) if imaginary else dot(partner, here))


@inline()
def _lone_sum(
    signs: Array, psi: Array, start: int, size: int, masks: tuple[int, int], imaginary: int
) -> Vector:
    """The signed sum of a chunk's products, for a term that shares them with no other.

    `masks` are its flip and sign on rows' numbers, and `signs` is scratch space. Partners add the
    same amount, so if both lie in the chunk, only one is visited.
    """
    flip, sign = masks
    total = twice(zeros(psi))
    store_row(signs, 0, twice(zeros(psi) + 1.0))
    store_row(signs, 1, twice(zeros(psi) - 1.0))
    is_halved = 0 < flip < size
    moved = -(flip & -flip) if is_halved else 0  # the bits from the flip's lowest on
    for count in range(size >> is_halved):
        i = count + (count & moved)
        partner = load_row(psi, (start + i) ^ flip)
        if imaginary:
            partner = times_i(partner)
        total = total + partner * load_row(psi, start + i) * load_row(signs, parity(i & sign))
    return folded(total) * (1 + is_halved)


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
            is_alone = end - first == 1 and not _flips_lanes(flip, job.sample_bits)
            step = _step_for(end - first, size)
            if not is_alone:
                _fill_products(products, psi, start, size, flip, is_imaginary, job.sample_bits)
            if step > 1:
                _transform_runs(products, size)
            for term in range(first, end):
                sign = terms[term, TERM_SIGN]
                if is_alone:
                    masks = flip >> lane_bits, sign >> lane_bits
                    total = _lone_sum(products, psi, start, size, masks, is_imaginary)
                else:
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
            flips_lanes = _flips_lanes(flip, job.sample_bits)
            for i in range(size):
                partner = load_row(psi, (start + i) ^ (flip >> lane_bits))
                if flips_lanes:
                    re, im = _with_lanes_flipped(unpack(partner), flip, job.sample_bits)
                    partner = pack(re, im)
                if is_imaginary:
                    partner = times_i(partner)
                old = load_row(adjoint, start + i) if first else twice(zero)
                store_row(adjoint, start + i, old + twice(load(weights, i)) * partner)
            first = end
