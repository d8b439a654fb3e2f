"""Numba loops between torch's layout and the kernels' lanes: angles, readings and states.

They index flat memory, which spares every access the test for a negative index.
"""

import numba

from qtorch.engine.cpu.compiling import Array, inline, kernel
from qtorch.engine.cpu.lanes import LANE_BITS, LANES, peek, poke, store
from qtorch.engine.plan import Table

READ_STATE, WRITE_STATE, READ_PROBS, SEED_PROBS = range(4)


@kernel
def address_of(array: Array) -> int:
    """Far cheaper here than through ctypes in Python."""
    return int(array.ctypes.data)


@inline()
def _samples_in(group: int, batch: int, sample_bits: int) -> int:
    return min(1 << sample_bits, batch - (group << sample_bits))


@inline()
def _total(lanes: Array, vector: int, offset: int, sample_bits: int) -> float:
    """The sum over the lanes that belong to one sample."""
    total = 1.0 * peek(lanes, vector * LANES + offset)
    for copy in range(1, LANES >> sample_bits):
        total += peek(lanes, vector * LANES + offset + (copy << sample_bits))
    return total


@kernel
def spread_angles(
    per_sample: Array,
    shared: Array,
    columns: Table,
    affine: Array,
    n_shared: int,
    sample_bits: int,
    half: Array,
) -> None:
    """Fill `half` with the half angles, in the layout of `Job.cos`."""
    for angle in range(n_shared):
        value = shared[~columns[angle]] if columns[angle] < 0 else 0.0
        store(half, angle, 0.5 * (affine[angle, 0] * value + affine[angle, 1]))
    (batch, width), n_own = per_sample.shape, len(columns) - n_shared
    for group in range(-(-batch >> sample_bits)):
        last = _samples_in(group, batch, sample_bits) - 1
        for angle in range(n_shared, len(columns)):
            scale, offset = 0.5 * affine[angle, 0], 0.5 * affine[angle, 1]
            start = (group << sample_bits) * width + columns[angle]
            for lane in range(LANES):
                value = peek(per_sample, start + min(lane & (1 << sample_bits) - 1, last) * width)
                poke(half, (angle + group * n_own) * LANES + lane, scale * value + offset)


@kernel
def collect_gradients(
    own_lanes: Array,
    shared_lanes: Array,
    columns: Table,
    affine: Array,
    sample_bits: int,
    per_sample: Array,
    shared: Array,
) -> None:
    """The transpose of `spread_angles`: add half-angle gradients to those of the inputs."""
    workers, n_shared = shared_lanes.shape[:2]
    for angle in range(n_shared):
        for worker in range(workers if columns[angle] < 0 else 0):
            total = _total(shared_lanes, worker * n_shared + angle, 0, 0)
            shared[~columns[angle]] += 0.5 * affine[angle, 0] * total
    (batch, width), (parts, groups, n_own) = per_sample.shape, own_lanes.shape[:3]
    for part in range(parts):
        for group in range(groups):
            for angle in range(n_own):
                vector = (part * groups + group) * n_own + angle
                scale, column = 0.5 * affine[n_shared + angle, 0], columns[n_shared + angle]
                for offset in range(_samples_in(group, batch, sample_bits)):
                    at = ((group << sample_bits) + offset) * width + column
                    total = _total(own_lanes, vector, offset, sample_bits)
                    poke(per_sample, at, peek(per_sample, at) + scale * total)


@kernel
def move_readings(lanes: Array, samples: Array, sample_bits: int, inward: bool) -> None:
    """Sum `Job.readings` into (batch, outputs), or copy that to each of a sample's lanes."""
    parts, groups, width = lanes.shape[:3]
    for group in range(groups):
        for output in range(width):
            vector = group * width + output
            if inward:
                store(lanes, vector, 0.0)
            for offset in range(_samples_in(group, len(samples), sample_bits)):
                at = ((group << sample_bits) + offset) * width + output
                if inward:
                    for copy in range(LANES >> sample_bits):
                        poke(
                            lanes,
                            vector * LANES + offset + (copy << sample_bits),
                            peek(samples, at),
                        )
                else:
                    total = 0.0
                    for part in range(parts):
                        total += _total(lanes, part * groups * width + vector, offset, sample_bits)
                    poke(samples, at, total)


@inline()
def _move(
    psi: Array, target: Array, samples: Array, addresses: Table, sample_bits: int, mode: int
) -> None:
    (batch, size), lane_bits, half = samples.shape[:2], LANE_BITS - sample_bits, addresses.shape[1]
    for group in range(len(psi)):
        count = _samples_in(group, batch, sample_bits)
        for high in range(size // half):
            for low in range(half):
                address = peek(addresses, high) ^ peek(addresses, half + low)
                row = group * psi.shape[1] + (address >> lane_bits)
                first = 2 * LANES * row + (address << sample_bits & LANES - 1)
                for offset in range(count):
                    at, place = (
                        first + offset,
                        ((group << sample_bits) + offset) * size + high * half + low,
                    )
                    if mode == WRITE_STATE:
                        poke(target, at, peek(samples, 2 * place))
                        poke(target, at + LANES, peek(samples, 2 * place + 1))
                        continue
                    re, im = peek(psi, at), peek(psi, at + LANES)
                    if mode == READ_STATE:
                        poke(samples, 2 * place, re)
                        poke(samples, 2 * place + 1, im)
                    elif mode == READ_PROBS:
                        poke(samples, place, re * re + im * im)
                    else:
                        weight = peek(samples, place) + peek(samples, place)
                        poke(target, at, weight * re)
                        poke(target, at + LANES, weight * im)


@kernel
def move_amplitudes(
    psi: Array, target: Array, samples: Array, addresses: Table, sample_bits: int, mode: int
) -> None:
    """Exchange `samples`, (batch, 2**n, 1 or 2) in wire order, with states in a frame.

    Reading takes from `psi`. Writing fills `target`, for SEED_PROBS with 2 * samples * psi.
    """
    # Each branch inlines a loop without the others' tests.
    if mode == READ_STATE:
        _move(psi, target, samples, addresses, sample_bits, numba.intp(READ_STATE))
    elif mode == WRITE_STATE:
        _move(psi, target, samples, addresses, sample_bits, numba.intp(WRITE_STATE))
    elif mode == READ_PROBS:
        _move(psi, target, samples, addresses, sample_bits, numba.intp(READ_PROBS))
    else:
        _move(psi, target, samples, addresses, sample_bits, numba.intp(SEED_PROBS))
