"""Numba loops between torch's layout and the kernels' lanes: angles, readings and states."""

from typing import Any

from numpy.typing import NDArray

from qtorch.engine.cpu.kernels import kernel
from qtorch.engine.cpu.lanes import LANE_BITS, LANES
from qtorch.engine.plan import Table

Array = NDArray[Any]


@kernel
def address_of(array: Array) -> int:
    """Far cheaper here than through ctypes in Python."""
    return int(array.ctypes.data)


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
        for lane in range(LANES):
            half[angle, lane] = 0.5 * (affine[angle, 0] * value + affine[angle, 1])
    n_own, width = len(columns) - n_shared, 1 << sample_bits
    for group in range((len(per_sample) + width - 1) >> sample_bits):
        for lane in range(LANES):
            sample = min(group * width + (lane & width - 1), len(per_sample) - 1)
            for angle in range(n_shared, len(columns)):
                value = affine[angle, 0] * per_sample[sample, columns[angle]] + affine[angle, 1]
                half[angle + group * n_own, lane] = 0.5 * value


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
    n_shared, width = shared_lanes.shape[1], 1 << sample_bits
    for angle in range(n_shared):
        if columns[angle] < 0:
            total = 0.0
            for worker in range(len(shared_lanes)):
                for lane in range(LANES):
                    total += shared_lanes[worker, angle, lane]
            shared[~columns[angle]] += 0.5 * affine[angle, 0] * total
    for part in range(len(own_lanes)):
        for sample in range(len(per_sample)):
            for lane in range(sample & width - 1, LANES, width):
                for angle in range(n_shared, len(columns)):
                    gradient = own_lanes[part, sample >> sample_bits, angle - n_shared, lane]
                    per_sample[sample, columns[angle]] += 0.5 * affine[angle, 0] * gradient


@kernel
def move_readings(lanes: Array, samples: Array, sample_bits: int, inward: bool) -> None:
    """Sum `Job.readings` into (batch, outputs), or copy that to each of a sample's lanes."""
    width = 1 << sample_bits
    for sample in range(len(samples)):
        for output in range(samples.shape[1]):
            total = 0.0
            for part in range(len(lanes)):
                for lane in range(sample & width - 1, LANES, width):
                    if inward:
                        lanes[part, sample >> sample_bits, output, lane] = samples[sample, output]
                    total += lanes[part, sample >> sample_bits, output, lane]
            if not inward:
                samples[sample, output] = total


READ_STATE, WRITE_STATE, READ_PROBS, SEED_PROBS = range(4)


@kernel
def move_amplitudes(
    psi: Array, target: Array, samples: Array, addresses: Table, sample_bits: int, mode: int
) -> None:
    """Exchange `samples`, (batch, 2**n, 1 or 2) in wire order, with states in a frame.

    Reading takes from `psi`. Writing fills `target`, for SEED_PROBS with 2 * samples * psi.
    """
    width, lane_bits, half = 1 << sample_bits, LANE_BITS - sample_bits, addresses.shape[1]
    for group in range(len(psi)):
        for high in range(samples.shape[1] // half):
            for low in range(half):
                address, index = addresses[0, high] ^ addresses[1, low], high * half + low
                row, first_lane = address >> lane_bits, address << sample_bits & LANES - 1
                for offset in range(min(width, len(samples) - group * width)):
                    sample, lane = group * width + offset, first_lane + offset
                    re, im = psi[group, row, 0, lane], psi[group, row, 1, lane]
                    if mode == READ_STATE:
                        samples[sample, index, 0], samples[sample, index, 1] = re, im
                    elif mode == READ_PROBS:
                        samples[sample, index, 0] = re * re + im * im
                    elif mode == WRITE_STATE:
                        target[group, row, 0, lane] = samples[sample, index, 0]
                        target[group, row, 1, lane] = samples[sample, index, 1]
                    else:
                        target[group, row, 0, lane] = 2 * samples[sample, index, 0] * re
                        target[group, row, 1, lane] = 2 * samples[sample, index, 0] * im
