"""Move one group's values between torch's layout and the kernels' lanes.

Torch's tensors arrive as flat real arrays, so a complex number is two entries.
"""

from qtorch.engine.compile.plan import Table
from qtorch.engine.simulators.statevector.cpu.rows import Job, Vector, stretch
from qtorch.support.numba.compiling import Array, helper, inline, non_literal
from qtorch.support.numba.lanes import LANE_BITS, LANES, gather, lane, peek, poke, shuffle

# The modes of `move_amplitudes`. To READ fills torch's tensor, and to WRITE fills a state.
READ_REAL = 0
READ_STATE = 1
READ_PROBS = 2
WRITE_REAL = 3
WRITE_STATE = 4
WRITE_SCALED_PSI = 5  # 2 * tensor * psi: the adjoint, from the cotangent of probabilities

_FULL_GROUP = non_literal(LANES)


@inline()
def samples_in(job: Job, group: int) -> int:
    """Only the last group can be short."""
    return min(1 << job.sample_bits, job.batch - (group << job.sample_bits))


@inline()
def from_samples(samples: Array, job: Job, group: int, width: int, column: int) -> Vector:
    """A column of (batch, width) in each sample's lanes. Spare lanes repeat the last sample."""
    start = (group << job.sample_bits) * width + column
    return gather(samples, start, width, (1 << job.sample_bits) - 1, samples_in(job, group) - 1)


@inline()
def _sample_sums(lanes: Vector, sample_bits: int) -> Vector:
    """Every lane gets the sum over its sample's lanes."""
    for bit in range(LANE_BITS):
        if bit >= sample_bits:
            lanes = lanes + shuffle(lanes, 1 << bit)
    return lanes


@inline()
def lane_total(lanes: Vector) -> float:
    return lane(_sample_sums(lanes, 0), 0)


@inline()
def add_to_samples(
    samples: Array, job: Job, worker: int, group: int, width: int, column: int, lanes: Vector
) -> None:
    """Add each sample's lanes to a column of the worker's part of (parts, batch, width)."""
    first = (worker % job.parts * job.batch + (group << job.sample_bits)) * width + column
    lanes = _sample_sums(lanes, job.sample_bits)
    count = samples_in(job, group)
    for offset in range(LANES):  # a fixed length, so that it is unrolled
        if offset < count:
            at = first + offset * width
            poke(samples, at, peek(samples, at) + lane(lanes, offset))


@inline()
def _move(
    psi: Array, target: Array, samples: Array, at: int, place: int, size: int, count: int, mode: int
) -> None:
    """Move one amplitude of `count` samples, which have `size` amplitudes each.

    The first sample's is at `at` in the states, and at `place` in `samples`.
    """
    if mode == READ_PROBS:
        for k in range(count):
            re = peek(psi, at + k)
            im = peek(psi, at + k + LANES)
            poke(samples, place + k * size, re * re + im * im)
    elif mode == READ_REAL:
        for k in range(count):
            poke(samples, place + k * size, peek(psi, at + k))
    elif mode == READ_STATE:
        for k in range(count):
            poke(samples, 2 * (place + k * size), peek(psi, at + k))
            poke(samples, 2 * (place + k * size) + 1, peek(psi, at + k + LANES))
    elif mode == WRITE_REAL:
        for k in range(count):
            poke(target, at + k, peek(samples, place + k * size))
            poke(target, at + k + LANES, 0)
    elif mode == WRITE_STATE:
        for k in range(count):
            poke(target, at + k, peek(samples, 2 * (place + k * size)))
            poke(target, at + k + LANES, peek(samples, 2 * (place + k * size) + 1))
    else:
        for k in range(count):
            weight = peek(samples, place + k * size) + peek(samples, place + k * size)
            poke(target, at + k, weight * peek(psi, at + k))
            poke(target, at + k + LANES, weight * peek(psi, at + k + LANES))


@inline()
def move_amplitudes(
    psi: Array,
    target: Array,
    samples: Array,
    addresses: Table,
    job: Job,
    worker: int,
    group: int,
    mode: int,
) -> None:
    """Exchange `samples`, (batch, 2**n) in wire order, with one group's state.

    Reading takes from `psi`, and writing fills `target`. `addresses`, from `plan.address_table`,
    says where each basis state lies.
    """
    size = len(psi) << (LANE_BITS - job.sample_bits)
    highs = stretch(size // addresses.shape[1], worker % job.parts, job.parts)
    sizes = size, job.sample_bits, samples_in(job, group)
    _move_all(psi, target, samples, addresses, highs, sizes, group, mode)


@helper()
def _move_all(
    psi: Array,
    target: Array,
    samples: Array,
    addresses: Table,
    highs: range,
    sizes: tuple[int, int, int],
    group: int,
    mode: int,
) -> None:
    """Move the basis states for which the upper half of the bits lies in `highs`."""
    size, sample_bits, count = sizes
    lane_bits = LANE_BITS - sample_bits
    n_lows = addresses.shape[1]
    for high in highs:
        for low in range(n_lows):
            address = peek(addresses, high) ^ peek(addresses, n_lows + low)
            first_lane = (address << sample_bits) & (LANES - 1)
            at = 2 * LANES * (address >> lane_bits) + first_lane
            place = (group << sample_bits) * size + high * n_lows + low
            if count == LANES:  # with a constant count, the loops are unrolled
                _move(psi, target, samples, at, place, size, _FULL_GROUP, mode)
                continue
            _move(psi, target, samples, at, place, size, count, mode)
            if mode >= WRITE_REAL:
                for spare in range(at + count, at + (1 << sample_bits)):
                    poke(target, spare, 0)
                    poke(target, spare + LANES, 0)
