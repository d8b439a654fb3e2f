"""Move one column of a group's samples between torch's layout and the kernels' lanes."""

from qtorch.engine.simulators.statevector.cpu.rows import (
    Job,
    Vector,
)
from qtorch.support.numba.compiling import Array, inline
from qtorch.support.numba.lanes import (
    LANE_BITS,
    LANES,
    gather,
    lane,
    peek,
    poke,
    shuffle,
)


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
