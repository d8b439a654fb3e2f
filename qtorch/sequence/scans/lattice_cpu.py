"""Numba kernels for the recurrence of lattice.py, whose symbols they use.

Sequences are sorted by length and run in groups of 8, one in each SIMD lane. One that has ended
keeps running on its padding until its group ends, with no effect on the results.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from qtorch.sequence.scans import workers
from qtorch.sequence.scans.lattice import Inputs, check_shapes
from qtorch.sequence.scans.matrices_cpu import (
    Matrix,
    add,
    add_product,
    apply,
    at,
    clear,
    column,
    invert,
    matrix,
    product,
    put,
    symmetrise,
    transposed,
)
from qtorch.sequence.scans.workers import helper, inline
from qtorch.support.numba.compiling import Array
from qtorch.support.numba.lanes import LANES

# Slots of the scratch memory. Those from D_BLOCKS on are the four blocks' gradients.
MAPPED, _, B, Q, S, X, T, Z, FEATURES, DRIVES, OUTPUT, D_MAPPED, _, D_X, D_STATE, _ = range(16)
D_BLOCKS = 16
N_SLOTS = 20


class Job(NamedTuple):
    rows: Array  # (groups, LANES): the sequence in each lane, longest first
    lengths: Array  # (groups, LANES): 0 in spare lanes
    maps: Array  # these three are flat
    readout: Array
    blocks: Array
    features: Array
    drives: Array
    start: Array  # going backward: the cotangent of the final state
    output: Array  # going backward: its cotangent
    end: Array  # going backward: the gradient of the initial state
    history: Array
    d_features: Array
    d_drives: Array
    scratch: Array  # (workers, N_SLOTS * slot, LANES)
    n: int
    w: int
    epsilon: float
    workers: int


@helper()
def _gather(m: Matrix, job: Job, group: int, source: Array, step: int) -> None:
    """Step `step` of (batch, time, k) into lanes, with zeros for sequences that have ended."""
    for lane in range(LANES):
        values = source[job.rows[group, lane], step]
        running = step < job.lengths[group, lane]
        for k in range(len(values)):
            m[0][m[1] + k, lane] = values[k] if running else 0


@helper()
def _scatter(target: Array, step: int, job: Job, group: int, m: Matrix) -> None:
    for lane in range(LANES):
        if step < job.lengths[group, lane]:
            values = target[job.rows[group, lane], step]
            for k in range(len(values)):
                values[k] = m[0][m[1] + k, lane]


@inline()
def _slot(scratch: Array, index: int, columns: int) -> Matrix:
    return matrix(scratch, index * (len(scratch) // N_SLOTS), columns)


@inline()
def _blocks(job: Job) -> tuple[Matrix, Matrix, Matrix, Matrix]:
    flat = job.blocks
    n = job.n
    area = n * n
    a = matrix(flat, 0, n)
    b = matrix(flat, area, n)
    return a, b, matrix(flat, 2 * area, n), matrix(flat, 3 * area, n)


@helper()
def _prepare(job: Job, scratch: Array, group: int, step: int, state: Array) -> None:
    """Fill the slots that both directions need: r and K, B, Q = b B, S = A^-1 and X."""
    n = job.n
    w = job.w
    d = job.features.shape[2]
    features = _slot(scratch, FEATURES, 1)
    drives = _slot(scratch, DRIVES, 1)
    _gather(features, job, group, job.features, step)
    _gather(drives, job, group, job.drives, step)
    apply(_slot(scratch, MAPPED, 1), matrix(job.maps, 0, d), features, len(job.maps) // d, d)
    root = _slot(scratch, MAPPED, n)
    graph = _slot(scratch, B, n)
    product(graph, root, transposed(root), n, n, n)
    for i in range(n):
        put(graph, i, i, at(graph, i, i) + job.epsilon)
    product(_slot(scratch, Q, n), _blocks(job)[1], graph, n, n, n)
    inverse = _slot(scratch, S, n)
    x = _slot(scratch, X, w)
    rest = matrix(state, n * n, w)
    invert(inverse, matrix(state, 0, n), n)
    product(x, inverse, rest, n, n, w - 1)
    apply(column(x, w - 1), inverse, drives, n, n)
    add(column(x, w - 1), column(rest, w - 1), 1.0, n, 1)


@helper()
def _step(job: Job, scratch: Array, old: Array, new: Array) -> None:
    n = job.n
    w = job.w
    a, b, dual_a, dual_c = _blocks(job)
    q = _slot(scratch, Q, n)
    x = _slot(scratch, X, w)
    t = _slot(scratch, T, n)
    product(_slot(scratch, Z, w), dual_c, x, n, n, w)
    readout = matrix(job.readout, 0, n * w)
    apply(_slot(scratch, OUTPUT, 1), readout, _slot(scratch, Z, 1), job.output.shape[2], n * w)
    graph = matrix(new, 0, n)
    rest = matrix(new, n * n, w)
    product(t, a, matrix(old, 0, n), n, n, n)
    product(graph, a, transposed(t), n, n, n)
    add_product(graph, b, transposed(q), n, n, n)
    product(rest, a, matrix(old, n * n, w), n, n, w - 1)
    add_product(rest, q, matrix(scratch, n * n, n), n, n, w - 1)
    apply(column(rest, w - 1), dual_a, column(x, w - 1), n, n)
    add(column(rest, w - 1), column(_slot(scratch, DRIVES, 1), n), 1.0, n, 1)


@helper()
def _unstep_memory(job: Job, scratch: Array, old: Array) -> None:
    """With G, H, g the cotangents of the new A (symmetric), P and alpha, and Z = G b + H K^T:

    db = (Z + G b) B,   dB = b^T Z,   dr = (dB + dB^T) r,   dK = Q^T H
    da = 2 G a A + H P^T,   dA = a^T G a,   dP = a^T H
    """
    n = job.n
    w = job.w
    a, b, _, _ = _blocks(job)
    d_a = _slot(scratch, D_BLOCKS, n)
    d_b = _slot(scratch, D_BLOCKS + 1, n)
    g = _slot(scratch, D_STATE, n)
    t = _slot(scratch, T, n)
    z = _slot(scratch, Z, n)
    h = matrix(scratch, g[1] + n * n, w)
    d_root = _slot(scratch, D_MAPPED, n)
    symmetrise(g, 0.5, n)
    product(t, transposed(b), g, n, n, n)  # t and z hold transposes
    product(z, matrix(scratch, n * n, n), transposed(h), n, w - 1, n)
    add(z, t, 1.0, n, n)
    add(t, z, 1.0, n, n)
    add_product(d_b, transposed(t), _slot(scratch, B, n), n, n, n)
    product(t, transposed(b), transposed(z), n, n, n)
    symmetrise(t, 1.0, n)
    product(d_root, t, _slot(scratch, MAPPED, n), n, n, n)
    product(matrix(scratch, d_root[1] + n * n, n), transposed(_slot(scratch, Q, n)), h, n, n, w - 1)
    product(t, transposed(a), g, n, n, n)
    product(g, transposed(a), transposed(t), n, n, n)
    add(t, t, 1.0, n, n)
    add_product(d_a, transposed(t), matrix(old, 0, n), n, n, n)
    add_product(d_a, h, transposed(matrix(old, n * n, w)), n, w - 1, n)
    product(t, transposed(a), h, n, n, w - 1)
    clear(h, n, w - 1)
    add(h, t, 1.0, n, w - 1)


@helper()
def _unstep_readout(job: Job, scratch: Array, old: Array) -> None:
    """With Y the cotangent of c' X, u = X[:, -1] and M = [P | f]:

    dc' = Y X^T,   da' = g u^T,   dpush = g,   dX = c'^T Y + [0 | a'^T g]
    dalpha = dX[:, -1],   dM = S dX,   dA -= dM (S M)^T
    """
    n = job.n
    w = job.w
    last = w - 1
    _, _, dual_a, dual_c = _blocks(job)
    x = _slot(scratch, X, w)
    d_x = _slot(scratch, D_X, w)
    y = _slot(scratch, Z, w)
    d_graph = _slot(scratch, D_STATE, n)
    d_drives = _slot(scratch, DRIVES, 1)
    d_rest = matrix(scratch, d_graph[1] + n * n, w)
    g = column(d_rest, last)
    readout = transposed(matrix(job.readout, 0, n * w))
    apply(_slot(scratch, Z, 1), readout, _slot(scratch, OUTPUT, 1), n * w, job.output.shape[2])
    add_product(_slot(scratch, D_BLOCKS + 3, n), y, transposed(x), n, w, n)
    add_product(_slot(scratch, D_BLOCKS + 2, n), g, transposed(column(x, last)), n, 1, n)
    product(d_x, transposed(dual_c), y, n, n, w)
    add_product(column(d_x, last), transposed(dual_a), g, n, n, 1)
    product(y, _slot(scratch, S, n), d_x, n, n, w)  # now dM
    add(d_rest, y, 1.0, n, last)
    for i in range(n):
        put(d_drives, i, 0, at(y, i, last))
        put(d_drives, n + i, 0, at(g, i, 0))
        put(g, i, 0, at(d_x, i, last))
    add(column(x, last), column(matrix(old, n * n, w), last), -1.0, n, 1)
    add(y, y, -2.0, n, w)
    add_product(d_graph, y, transposed(x), n, w, n)


@workers.kernel
def _forward(job: Job, worker: int, _round: int) -> None:
    scratch = job.scratch[worker]
    size = job.start.shape[1]
    for group in range(worker, len(job.rows), job.workers):
        history = job.history[group]
        for lane in range(LANES):
            for k in range(size):
                history[0, k, lane] = job.start[job.rows[group, lane], k]
        for step in range(job.lengths[group, 0]):
            old = history[step % len(history)]
            new = history[(step + 1) % len(history)]
            _prepare(job, scratch, group, step, old)
            _step(job, scratch, old, new)
            _scatter(job.output, step, job, group, _slot(scratch, OUTPUT, 1))
            for lane in range(LANES):
                if job.lengths[group, lane] == step + 1:
                    for k in range(size):
                        job.end[job.rows[group, lane], k] = new[k, lane]


@workers.kernel
def _backward(job: Job, worker: int, _round: int) -> None:
    scratch = job.scratch[worker]
    size = job.start.shape[1]
    d = job.features.shape[2]
    d_state = _slot(scratch, D_STATE, 1)
    d_features = _slot(scratch, FEATURES, 1)
    maps = transposed(matrix(job.maps, 0, d))
    for group in range(worker, len(job.rows), job.workers):
        clear(d_state, size, 1)
        for step in range(job.lengths[group, 0] - 1, -1, -1):
            for lane in range(LANES):
                if job.lengths[group, lane] == step + 1:
                    for k in range(size):
                        scratch[d_state[1] + k, lane] = job.start[job.rows[group, lane], k]
            old = job.history[group, step]
            _prepare(job, scratch, group, step, old)
            _gather(_slot(scratch, OUTPUT, 1), job, group, job.output, step)
            _unstep_memory(job, scratch, old)
            _unstep_readout(job, scratch, old)
            apply(d_features, maps, _slot(scratch, D_MAPPED, 1), d, len(job.maps) // d)
            _scatter(job.d_features, step, job, group, d_features)
            _scatter(job.d_drives, step, job, group, _slot(scratch, DRIVES, 1))
        for lane in range(LANES):
            if job.lengths[group, lane]:
                for k in range(size):
                    job.end[job.rows[group, lane], k] = scratch[d_state[1] + k, lane]


def _job(given: Inputs, epsilon: float, *tensors: Tensor) -> Job:
    """`tensors` are the fields from `start` to `d_drives`."""
    n = given.blocks.shape[1]
    d = given.features.shape[2]
    lengths, order = given.lengths.sort(descending=True, stable=True)
    groups = [pad(t, (0, -len(t) % LANES)).view(-1, LANES) for t in (order, lengths)]
    count = workers.count(len(groups[0]), int(lengths.sum()) * 10 * n**3)
    slot = max(n * (n + 1), d, len(given.readout)) | 1  # odd, so slots share few cache sets
    scratch = given.state.new_zeros(count, N_SLOTS * slot, LANES)
    flat = [tensor.flatten() for tensor in (given.maps, given.readout, given.blocks)]
    arrays: Any = [t.numpy() for t in (*groups, *flat, *given[4:6], *tensors, scratch)]
    return Job._make([*arrays, n, given.readout.shape[1] // n, float(epsilon), count])


def forward(
    inputs: list[Tensor], epsilon: float, output: Tensor, state: Tensor, history: Tensor
) -> None:
    given = Inputs(*inputs)
    check_shapes(given)
    if given.lengths.min() < 1 or given.lengths.max() > output.shape[1]:
        raise ValueError("the lengths do not match the input")
    job = _job(given, epsilon, given.state, output, state, history, output, output)
    _forward.launch((job,), job.history.dtype, job.workers)


def backward(
    inputs: list[Tensor],
    epsilon: float,
    output: Tensor,
    history: Tensor,
    d_output: Tensor,
    d_state: Tensor,
    gradients: list[Tensor],
) -> None:
    d_blocks, d_features, d_drives, d_start = gradients
    job = _job(Inputs(*inputs), epsilon, d_state, d_output, d_start, history, d_features, d_drives)
    _backward.launch((job,), job.history.dtype, job.workers)
    slots = torch.from_numpy(job.scratch).unflatten(1, (N_SLOTS, -1))
    d_blocks.copy_(slots[:, D_BLOCKS:, : job.n**2].sum((0, 3)).view_as(d_blocks))
