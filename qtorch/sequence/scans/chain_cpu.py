"""Numba kernels for `chains.Vectors`. A worker takes whole sequences, one after another."""

from functools import partial
from typing import Any, NamedTuple

import numba
import numpy as np
from torch import Tensor
from torch.nn.functional import pad

from qtorch.engine.cpu.compiling import Array, kernel
from qtorch.engine.cpu.lanes import LANES, load, store, zeros
from qtorch.sequence.scans import workers
from qtorch.sequence.scans.chains import check_sizes

_helper = partial(numba.njit, forceinline=True, **workers.OPTIONS)


class Job(NamedTuple):
    keys: Array  # (batch, time)
    trace: Array  # (size,), or empty for squared norms
    table: Array  # (keys, size / LANES, size, LANES); transposed when going backward
    weights: Array  # (batch, time)
    history: Array  # (batch, time + 1 or 2, size)
    d_weights: Array
    d_state: Array  # (batch, size): of the final state, and afterwards of the initial one
    d_table: Array  # (workers, keys, size, size)
    scratch: Array  # (workers, size and a gap that keeps them off each other's cache lines)
    floor: float
    backward: bool
    workers: int


@_helper()
def _multiply(result: Array, vector: Array, matrix: Array) -> None:
    size = len(vector)
    for block in range(size // LANES):
        a = b = c = d = zeros(result)  # four sums hide the latency of each
        for row in range(0, size, 4):
            at, part = block * size + row, vector[row : row + 4]
            a = a + load(matrix, at) * part[0]
            b = b + load(matrix, at + 1) * part[1]
            c = c + load(matrix, at + 2) * part[2]
            d = d + load(matrix, at + 3) * part[3]
        store(result, block, (a + b) + (c + d))


@_helper()
def _dot(left: Array, right: Array) -> Any:
    total = left[0] * right[0]
    for index in range(1, len(left)):
        total += left[index] * right[index]
    return total


@_helper()
def _forward(job: Job, row: int) -> None:
    history, squared = job.history[row], len(job.trace) == 0
    slots, vectors = len(history), history.shape[1] // LANES
    slot = 0
    for step in range(job.keys.shape[1]):
        old = history[slot]
        slot = slot + 1 if slot + 1 < slots else 0
        new, key = history[slot], job.keys[row, step]
        job.weights[row, step] = 1
        source, scale = old, 1.0
        if key >= 0:
            _multiply(new, old, job.table[key])
            weight = _dot(new, new if squared else job.trace)
            if weight <= job.floor:
                job.weights[row, step] = job.floor
            else:
                job.weights[row, step] = weight
                source, scale = new, 1.0 / (np.sqrt(weight) if squared else weight)
        for block in range(vectors):
            store(new, block, load(source, block) * scale)


@_helper()
def _backward(job: Job, row: int, worker: int) -> None:
    """With w = v M, weight p, new state u and its cotangent g:

    p = w.w, u = w / sqrt(p):  dw = (g + (2 p dp - u.g) u) / sqrt(p)
    p = w.t, u = w / p:        dw = (g + (p dp - u.g) t) / p
    """
    cotangent, squared = job.d_state[row], len(job.trace) == 0
    size = len(cotangent)
    d_moved, vectors = job.scratch[worker, :size], size // LANES
    for step in range(job.keys.shape[1] - 1, -1, -1):
        key, weight = job.keys[row, step], job.weights[row, step]
        if key < 0 or weight <= job.floor:
            continue
        old, new = job.history[row, step], job.history[row, step + 1]
        along = (1 + squared) * weight * job.d_weights[row, step] - _dot(new, cotangent)
        direction = new if squared else job.trace
        scale = 1.0 / (np.sqrt(weight) if squared else weight)
        for block in range(vectors):
            store(d_moved, block, (load(cotangent, block) + load(direction, block) * along) * scale)
        _multiply(cotangent, d_moved, job.table[key])
        d_matrix = job.d_table[worker, key]
        for index in range(size):
            for block in range(vectors):
                at = index * vectors + block
                store(d_matrix, at, load(d_matrix, at) + load(d_moved, block) * old[index])


@workers.serial_kernel
def _serial(job: Job, worker: int) -> None:
    batch = len(job.keys)
    for row in range(worker * batch // job.workers, (worker + 1) * batch // job.workers):
        if job.backward:
            _backward(job, row, worker)
        else:
            _forward(job, row)


@partial(kernel, parallel=True)
def _threaded(job: Job) -> None:
    for worker in numba.prange(job.workers):
        _serial(job, np.intp(worker))


def _launch(
    inputs: list[Tensor],
    floor: float,
    weights: Tensor,
    history: Tensor,
    cotangents: tuple[Tensor, Tensor] | None = None,
) -> Tensor:
    """Returns each worker's gradient of the padded table."""
    keys, trace, table, state = inputs
    size = history.shape[2]
    spare = size - state.shape[1]
    table = pad(table if cotangents is None else table.mT, (0, spare, 0, spare))
    blocks = table.unflatten(2, (-1, LANES)).transpose(1, 2).contiguous()
    count = workers.count(len(keys), keys.numel() * size**2)
    d_table = table.new_zeros(0 if cotangents is None else count, *table.shape)
    trace = pad(trace, (0, spare)) if len(trace) else trace
    scratch = table.new_empty(count, size + 32)
    tensors = keys, trace, blocks, weights, history, *(cotangents or (weights, state)), d_table
    arrays: Any = [tensor.numpy() for tensor in (*tensors, scratch)]
    workers.launch(_serial, _threaded, Job._make([*arrays, floor, cotangents is not None, count]))
    return d_table


def forward(
    inputs: list[Tensor], floor: float, weights: Tensor, state: Tensor, history: Tensor
) -> None:
    check_sizes(inputs)
    size = state.shape[1]
    history[:, 0] = pad(inputs[-1], (0, history.shape[2] - size))
    _launch(inputs, floor, weights, history)
    state.copy_(history[:, weights.shape[1] % history.shape[1], :size])


def backward(
    inputs: list[Tensor],
    floor: float,
    weights: Tensor,
    history: Tensor,
    d_weights: Tensor,
    d_state: Tensor,
    gradients: list[Tensor],
) -> None:
    size = d_state.shape[1]
    cotangent = pad(d_state, (0, history.shape[2] - size))  # a copy, which the kernel overwrites
    d_table = _launch(inputs, floor, weights, history, (d_weights, cotangent))
    gradients[0].copy_(d_table.sum(0)[:, :size, :size])
    gradients[1].copy_(cotangent[:, :size])
