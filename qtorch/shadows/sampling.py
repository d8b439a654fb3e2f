"""Measure a state vector in many product bases, one wire after another.

Measuring the first wire halves the state, and there are only six ways for it to go: three bases
times two outcomes. Snapshots that have gone the same way so far share one state, so the work is a
walk over a tree. Level d has at most min(6**d, snapshots) nodes of 2**(n - d) amplitudes, and only
the path to the current node is in memory.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from qtorch.shadows import device_sampling
from qtorch.shadows.counting import Array, read_only
from qtorch.support import memory
from qtorch.support.drawing import draw_seed
from qtorch.support.numba import threads
from qtorch.support.numba.compiling import kernel
from qtorch.support.numba.launching import WorkerKernel

BLOCK = 1 << 10  # terms summed in the state's precision before they join a float64 total
BYTES_PER_OUTCOME = 10  # at the peak of collecting
THREADED_DRAWS = 1 << 16

# The columns of a node that waits to be visited.
_WIRE = 0  # the next to measure
_BRANCH = 1  # that the wire before it took: 2 * basis + bit
_FIRST = 2  # its snapshots are members[first:end]
_END = 3

_vectorised = partial(kernel, fastmath=True, _nrt=False)


class _Job(NamedTuple):
    states: Array  # (rows, 2**n)
    largest: Array  # (rows,): each state's largest magnitude, by which it is divided
    order: Array  # (snapshots,): sorted by state; each worker takes a stretch
    bases: Array  # (snapshots, wires)
    bits: Array  # (snapshots, wires): the outcomes
    paths: Array  # (workers, 2, 2 * 2**n): real and imaginary parts of the states along a path
    seed: int


def random_bases(n_snapshots: int, n_wires: int, generator: torch.Generator | None) -> Array:
    memory.require_bytes(
        BYTES_PER_OUTCOME * int(n_snapshots) * n_wires,
        torch.device("cpu"),
        f"{n_snapshots:,} snapshots of {n_wires} wires",
        "take fewer",
    )
    rng = np.random.default_rng(draw_seed(generator))
    return rng.integers(3, size=(n_snapshots, n_wires), dtype=np.uint8)


def sample(states: Tensor, bases: Array, generator: torch.Generator | None) -> Array:
    """Joint outcomes (snapshots, wires) for the first wires of states (rows, 2**n) of any norm.

    Each state takes an equal run of the snapshots, and is measured on its own device. Outcomes do
    not depend on the threads.
    """
    if len(bases) % len(states):
        raise ValueError(f"{len(states)} states cannot share {len(bases)} snapshots equally")
    if not states.is_cpu:
        _check_largest(states.abs().amax(1).numpy(force=True))
        codes = torch.tensor(bases).to(states.device).unflatten(0, (len(states), -1))
        found = device_sampling.sample(states.detach(), codes, generator)
        return found.flatten(0, 1).to(torch.uint8).numpy(force=True)
    amplitudes = read_only(states.numpy(force=True))
    seed = draw_seed(generator)
    largest = np.abs(amplitudes).max(1)
    _check_largest(largest)
    bases = read_only(bases.astype(np.uint8, copy=False))
    workers = min(threads.available(), len(bases)) if bases.size >= THREADED_DRAWS else 1
    if workers > 1 and len(amplitudes) == 1:
        # Snapshots that differ in their states or first bases share next to no work.
        order = np.lexsort(bases[:, :3].T[::-1])
    else:
        order = np.arange(len(bases))
    bits = np.empty_like(bases)
    paths = np.empty((workers, 2, 2 * amplitudes.shape[1]), largest.dtype)
    job = _Job(amplitudes, largest, order, bases, bits, paths, seed)
    _measure.launch((job,), amplitudes.dtype, workers)
    return bits


def _check_largest(magnitudes: Array) -> None:
    if not ((magnitudes > 0) & (magnitudes < np.inf)).all():
        raise ValueError("the state is zero or holds NaN or infinity; check the circuit's weights")


@_vectorised
def _project(real: Array, imag: Array, size: int, branch: int, norm: float) -> None:
    """Write the state at [size, 2 size), after its first wire took a branch, to [size / 2, size).

    With halves a and b, branch 2 * basis + bit leaves a +- b for X, a -+ i b for Y, a or b for Z.
    """
    half = size // 2
    scale = 1 / np.sqrt(norm) if norm > 0 else 0.0
    signed = scale * (1 - 2 * (branch & 1))
    keep = real.dtype.type(0.0 if branch == 5 else scale)
    mix = real.dtype.type(signed if branch < 2 else scale if branch == 5 else 0.0)
    mix_imaginary = real.dtype.type(signed if branch // 2 == 1 else 0.0)
    a_re = real[size:]
    a_im = imag[size:]
    b_re = real[size + half :]
    b_im = imag[size + half :]
    out_re = real[half:]
    out_im = imag[half:]
    for i in range(half):
        out_re[i] = keep * a_re[i] + mix * b_re[i] + mix_imaginary * b_im[i]
        out_im[i] = keep * a_im[i] + mix * b_im[i] - mix_imaginary * b_re[i]


@_vectorised
def _zero_chances(real: Array, imag: Array, size: int) -> tuple[float, float, float, float]:
    """The first wire's chances of bit 0 in X, Y and Z, times the squared norm; and that norm."""
    half = size // 2
    upper = lower = x = y = 0.0
    for start in range(size, size + half, BLOCK):
        a_re = real[start:]
        a_im = imag[start:]
        b_re = real[start + half :]
        b_im = imag[start + half :]
        aa = bb = ab_re = ab_im = real.dtype.type(0)
        for i in range(min(half, BLOCK)):
            aa += a_re[i] * a_re[i] + a_im[i] * a_im[i]
            bb += b_re[i] * b_re[i] + b_im[i] * b_im[i]
            ab_re += a_re[i] * b_re[i] + a_im[i] * b_im[i]
            ab_im += a_re[i] * b_im[i] - a_im[i] * b_re[i]
        upper += aa
        lower += bb
        x += ab_re
        y += ab_im
    norm = upper + lower
    return norm / 2 + x, norm / 2 + y, upper, norm


@kernel
def _uniform(seed: int, index: int) -> float:
    """Draw `index` of the SplitMix64 stream, in [0, 1). The walk needs them out of order."""
    z = np.uint64(seed) + np.uint64(index) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ z >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ z >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return np.int64((z ^ z >> np.uint64(31)) >> np.uint64(11)) * 2.0**-53


@kernel
def _walk(real: Array, imag: Array, members: Array, bases: Array, seed: int, bits: Array) -> None:
    """Depth first. A node is a range of `members`; a state of s amplitudes lies at [s, 2 s)."""
    n_wires = bases.shape[1]
    full = len(real) // 2
    pending = np.empty((6 * n_wires + 1, 4), np.int64)
    norms = np.empty(n_wires)
    ends = np.empty(6, np.int64)
    spare = np.empty_like(members)
    pending[0] = (0, 0, 0, len(members))
    n_pending = 1
    while n_pending:
        n_pending -= 1
        wire = pending[n_pending, _WIRE]
        branch = pending[n_pending, _BRANCH]
        first = pending[n_pending, _FIRST]
        last = pending[n_pending, _END]
        if wire:
            _project(real, imag, full >> wire - 1, branch, norms[wire - 1])
        chances = _zero_chances(real, imag, full >> wire)
        norm = chances[-1]
        norms[wire] = norm
        for place in range(first, last):
            snapshot = members[place]
            basis = bases[snapshot, wire]
            bit = _uniform(seed, snapshot * n_wires + wire) * norm >= chances[basis]
            bits[snapshot, wire] = bit
            branch = 2 * basis + bit
        if wire + 1 == n_wires:
            continue
        if last - first == 1:
            pending[n_pending] = (wire + 1, branch, first, last)
            n_pending += 1
            continue
        ends[:] = 0  # a counting sort by branch
        for place in range(first, last):
            snapshot = spare[place] = members[place]
            ends[2 * bases[snapshot, wire] + bits[snapshot, wire]] += 1
        start = first
        for branch in range(6):
            end = start + ends[branch]
            ends[branch] = start
            if end > start:
                pending[n_pending] = (wire + 1, branch, start, end)
                n_pending += 1
            start = end
        for snapshot in spare[first:last]:
            branch = 2 * bases[snapshot, wire] + bits[snapshot, wire]
            members[ends[branch]] = snapshot
            ends[branch] += 1


@WorkerKernel
def _measure(job: _Job, worker: int, _round: int) -> None:
    """Walk once for each state that has snapshots in the worker's stretch of `job.order`."""
    n_snapshots = len(job.order)
    n_workers = len(job.paths)
    per_state = n_snapshots // len(job.states)
    size = job.states.shape[1]
    real = job.paths[worker, 0]
    imag = job.paths[worker, 1]
    first = n_snapshots * worker // n_workers
    end = n_snapshots * (worker + 1) // n_workers
    while first < end:
        row = first // per_state
        last = min((row + 1) * per_state, end)
        state = job.states[row]
        largest = job.largest[row]
        for i in range(size):
            real[size + i] = state[i].real / largest
            imag[size + i] = state[i].imag / largest
        _walk(real, imag, job.order[first:last], job.bases, job.seed, job.bits)
        first = last
