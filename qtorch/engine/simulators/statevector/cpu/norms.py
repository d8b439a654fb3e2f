"""Amplitude encoding: scale each sample's initial state to unit length, and its gradient back."""

from math import nan, sqrt

from qtorch.engine.simulators.statevector.cpu.rows import Job, stretch
from qtorch.engine.simulators.statevector.cpu.transfer import from_samples, lane_total, samples_in
from qtorch.support.numba.compiling import Array, inline
from qtorch.support.numba.lanes import LANE_BITS, LANES, load, peek, poke, store, zeros


@inline()
def _dot(job: Job, a: Array, b: Array, start: int, count: int) -> float:
    """The dot product of `count` entries from `start` on, in float64, for one whole sample."""
    if count < 2 * LANES:
        total = 0.0
        for i in range(start, start + count):
            total += 1.0 * peek(a, i) * peek(b, i)
        return total
    even = odd = zeros(job.scales)
    one = even + 1.0  # a product with it makes a float64 vector
    for i in range(start >> LANE_BITS, (start + count) >> LANE_BITS, 2):
        even = even + one * load(a, i) * load(b, i)
        odd = odd + one * load(a, i + 1) * load(b, i + 1)
    return lane_total(even + odd)


@inline()
def _samples(job: Job, worker: int, group: int) -> range:
    """The worker's share of the group, as numbers within the batch."""
    first = group << job.sample_bits
    within_group = stretch(samples_in(job, group), worker % job.parts, job.parts)
    return range(first + within_group.start, first + within_group.stop)


@inline()
def find_scales(job: Job, worker: int, group: int, initial: Array) -> None:
    """1 / |x| for each sample, or NaN if x has no direction."""
    width = len(initial) // job.batch
    for sample in _samples(job, worker, group):
        start = sample * width
        largest = 1.0
        total = _dot(job, initial, initial, start, width)
        if not 1e-200 < total < 1e200:  # squares may have overflowed or vanished
            largest = total = 0.0
            for i in range(start, start + width):
                largest = max(largest, abs(peek(initial, i)))
            for i in range(start, start + width):
                total += (peek(initial, i) / largest) ** 2 if largest else nan
        job.scales[sample] = 1 / largest / sqrt(total) if total > 0 else nan


@inline()
def scale_state(job: Job, worker: int, group: int, psi: Array) -> None:
    """Multiply each sample's amplitudes by what `find_scales` found."""
    scales = from_samples(job.scales, job, group, 1, 0)
    for i in stretch(2 * len(psi), worker % job.parts, job.parts):
        store(psi, i, load(psi, i) * scales)


@inline()
def project_gradient(job: Job, worker: int, group: int, initial: Array, gradient: Array) -> None:
    """From the gradient g for u = x / |x| to that for x: g <- (g - (g . u) u) / |x|."""
    width = len(initial) // job.batch
    for sample in _samples(job, worker, group):
        start = sample * width
        scale = job.scales[sample]
        along = _dot(job, initial, gradient, start, width) * scale
        if width < LANES:
            for i in range(start, start + width):
                poke(gradient, i, (peek(gradient, i) - along * (scale * peek(initial, i))) * scale)
            continue
        scales = zeros(job.scales) + scale
        for i in range(start >> LANE_BITS, (start + width) >> LANE_BITS):
            store(gradient, i, (load(gradient, i) - scales * load(initial, i) * along) * scales)
