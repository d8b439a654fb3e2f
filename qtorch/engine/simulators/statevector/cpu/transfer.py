"""Move one group's values between torch's layout and the kernels' lanes.

Torch's tensors arrive as flat real arrays, so a complex number is two entries.
"""

import numba

from qtorch.engine.compile.plan import Table
from qtorch.engine.simulators.statevector.cpu.rows import Job, Vector, share
from qtorch.support.numba.compiling import Array, helper, inline
from qtorch.support.numba.lanes import LANE_BITS, LANES, gather, lane, peek, poke, shuffle

READ_REAL, READ_STATE, READ_PROBS, WRITE_REAL, WRITE_STATE, SEED_PROBS = range(6)


@inline()
def samples_in(job: Job, group: int) -> int:
    return min(1 << job.sample_bits, job.batch - (group << job.sample_bits))


@inline()
def from_samples(samples: Array, job: Job, group: int, width: int, column: int) -> Vector:
    """A column of (batch, width) in each sample's lanes. Spare lanes repeat the last sample."""
    start = (group << job.sample_bits) * width + column
    return gather(samples, start, width, (1 << job.sample_bits) - 1, samples_in(job, group) - 1)


@inline()
def _fold(lanes: Vector, sample_bits: int) -> Vector:
    """Every lane gets the sum over its sample's lanes."""
    for bit in range(LANE_BITS):
        lanes = lanes + shuffle(lanes, 1 << bit) if bit >= sample_bits else lanes
    return lanes


@inline()
def lane_total(lanes: Vector) -> float:
    return lane(_fold(lanes, 0), 0)


@inline()
def add_to_samples(
    samples: Array, job: Job, worker: int, group: int, width: int, column: int, lanes: Vector
) -> None:
    """Add each sample's lanes to a column of the worker's part of (parts, batch, width)."""
    first = (worker % job.parts * job.batch + (group << job.sample_bits)) * width + column
    lanes, count = _fold(lanes, job.sample_bits), samples_in(job, group)
    for offset in range(LANES):
        if offset < count:
            at = first + offset * width
            poke(samples, at, peek(samples, at) + lane(lanes, offset))


@inline()
def _move(
    psi: Array, target: Array, samples: Array, at: int, place: int, size: int, count: int, mode: int
) -> None:
    """One basis state of `count` samples."""
    if mode == READ_PROBS:
        for k in range(count):
            re, im = peek(psi, at + k), peek(psi, at + k + LANES)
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
    psi: Array, target: Array, samples: Array, addresses: Table, job: Job, worker: int, group: int,
    mode: int,
) -> None:  # fmt: skip
    """Exchange `samples`, (batch, 2**n) in wire order, with one group's state in a frame.

    Reading takes from `psi`. Writing fills `target`, for SEED_PROBS with 2 * samples * psi.
    """
    size = len(psi) << LANE_BITS - job.sample_bits
    highs = share(size // addresses.shape[1], worker % job.parts, job.parts)
    sizes = size, job.sample_bits, samples_in(job, group)
    _move_all(psi, target, samples, addresses, highs, sizes, group, mode)


@helper()
def _move_all(
    psi: Array, target: Array, samples: Array, addresses: Table, highs: range,
    sizes: tuple[int, int, int], group: int, mode: int,
) -> None:  # fmt: skip
    (size, bits, count), half = sizes, addresses.shape[1]
    for high in highs:
        for low in range(half):
            address = peek(addresses, high) ^ peek(addresses, half + low)
            at = 2 * LANES * (address >> LANE_BITS - bits) + (address << bits & LANES - 1)
            place = (group << bits) * size + high * half + low
            if count == LANES:  # unrolled
                _move(psi, target, samples, at, place, size, numba.intp(LANES), mode)
                continue
            _move(psi, target, samples, at, place, size, count, mode)
            for spare in range(at + count, at + (1 << bits if mode >= WRITE_REAL else 0)):
                poke(target, spare, 0)
                poke(target, spare + LANES, 0)
