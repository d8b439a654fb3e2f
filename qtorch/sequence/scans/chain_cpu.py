"""Numba kernels for `chains.Vectors`.

A worker takes many sequences through each step together. Those that have the same key go at once,
so a large matrix is fetched into the cache once for all of them. Products work on tiles of four
rows and two registers. At an edge, a tile repeats entries.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from qtorch.sequence.scans import workers
from qtorch.sequence.scans.chains import (
    NOISE_RATIO,
    RARE,
    check_shapes,
    gradient_limit,
    rounding_of,
)
from qtorch.support.numba.compiling import Array
from qtorch.support.numba.lanes import peek
from qtorch.support.numba.registers import BYTES, lanes, load, spread, store

TOGETHER = 256  # sequences


class Job(NamedTuple):
    keys: Array  # (batch, time)
    trace: Array  # (size,), or empty for squared norms
    table: Array  # (keys, size / lanes, rows, lanes); transposed when going backward
    weights: Array  # (batch, time)
    history: Array  # (time + 1 or 2, batch, size)
    d_weights: Array
    d_state: Array  # (batch, size): of the final state, and afterwards of the initial one
    d_table: Array  # (workers, *table's shape), never transposed
    d_moved: Array  # (batch, size)
    heads: Array  # (workers, keys): the last sequence that waits for each key, or -1
    links: Array  # (workers, 2, TOGETHER): the one that waits before it; then one key's sequences
    floor: float
    rounding: float
    limit: float  # of a cotangent
    backward: bool
    workers: int


@workers.inline()
def _dot(left: Array, right: Array) -> Any:
    total = left[0] * right[0]
    for index in range(1, len(left)):
        total += left[index] * right[index]
    return total


@workers.inline()
def _largest(vector: Array) -> Any:
    largest = abs(vector[0])
    for index in range(1, len(vector)):
        largest = max(largest, abs(vector[index]))
    return largest


@workers.inline()
def _copy(target: Array, source: Array, scale: float) -> None:
    for block in range(target.nbytes // BYTES):
        store(target, block, load(source, block) * spread(target, scale))


@workers.inline()
def _pair(array: Array, first: int, second: int) -> Any:
    return load(array, first), load(array, second)


@workers.inline()
def _put_pair(array: Array, first: int, second: int, pair: Any) -> None:
    store(array, first, pair[0])
    store(array, second, pair[1])


@workers.inline()
def _plus(total: Any, pair: Any, array: Array, index: int) -> Any:
    factor = spread(array, peek(array, index))
    return total[0] + pair[0] * factor, total[1] + pair[1] * factor


@workers.inline()
def _multiply(new: Array, old: Array, rows: Array, matrix: Array) -> None:
    """new[rows] = old[rows] @ matrix."""
    blocks, inner, _ = matrix.shape
    size = old.shape[1]
    last = len(rows) - 1
    zero = spread(old, 0)
    for left in range(0, blocks, 2):
        right = min(left + 1, blocks - 1)
        for place in range(0, len(rows), 4):
            i, j = rows[place], rows[min(place + 1, last)]
            k, m = rows[min(place + 2, last)], rows[min(place + 3, last)]
            a = b = c = d = (zero, zero)
            for index in range(inner):
                pair = _pair(matrix, left * inner + index, right * inner + index)
                a = _plus(a, pair, old, i * size + index)
                b = _plus(b, pair, old, j * size + index)
                c = _plus(c, pair, old, k * size + index)
                d = _plus(d, pair, old, m * size + index)
            _put_pair(new[i], left, right, a)
            _put_pair(new[j], left, right, b)
            _put_pair(new[k], left, right, c)
            _put_pair(new[m], left, right, d)


@workers.inline()
def _add_outer_products(d_matrix: Array, old: Array, rows: Array, d_moved: Array) -> None:
    """d_matrix += old[rows]^T @ d_moved[rows]."""
    blocks, inner, _ = d_matrix.shape
    size = old.shape[1]
    for left in range(0, blocks, 2):
        right = min(left + 1, blocks - 1)
        for index in range(0, inner, 4):
            first, second = left * inner + index, right * inner + index
            a = _pair(d_matrix, first, second)
            b = _pair(d_matrix, first + 1, second + 1)
            c = _pair(d_matrix, first + 2, second + 2)
            d = _pair(d_matrix, first + 3, second + 3)
            for row in rows:
                pair = _pair(d_moved, row * blocks + left, row * blocks + right)
                a = _plus(a, pair, old, row * size + index)
                b = _plus(b, pair, old, row * size + index + 1)
                c = _plus(c, pair, old, row * size + index + 2)
                d = _plus(d, pair, old, row * size + index + 3)
            for offset, total in enumerate((a, b, c, d)):
                _put_pair(d_matrix, first + offset, second + offset, total)


@workers.helper()
def _noise(job: Job, matrix: Array, old: Array, new: Array) -> float:
    """`Vectors.noise`, within its bounds. Only rare steps need it."""
    total = 0.0
    blocks, inner, n_lanes = matrix.shape
    for block in range(blocks):
        for lane in range(n_lanes):
            unsigned = abs(old[0] * matrix[block, 0, lane])
            for index in range(1, inner):
                unsigned += abs(old[index] * matrix[block, index, lane])
            factor = abs(job.trace[block * n_lanes + lane]) if len(job.trace) else unsigned
            total += unsigned * factor
    noise = job.rounding * total
    if len(job.trace):
        noise = max(noise, _largest(new) / NOISE_RATIO)
    return min(max(noise, job.floor), RARE)


@workers.inline()
def _forward(job: Job, step: int, key: int, rows: Array, old: Array, new: Array) -> None:
    squared = len(job.trace) == 0
    matrix = job.table[key]
    _multiply(new, old, rows, matrix)
    for row in rows:
        weight = _dot(new[row], new[row] if squared else job.trace)
        noise = _noise(job, matrix, old[row], new[row]) if weight <= RARE else job.floor
        if weight <= noise:
            job.weights[row, step] = -noise
            _copy(new[row], old[row], 1.0)
        else:
            job.weights[row, step] = weight
            _copy(new[row], new[row], 1.0 / (np.sqrt(weight) if squared else weight))


@workers.inline()
def _backward(job: Job, worker: int, step: int, key: int, rows: Array) -> None:
    """With w = v M, weight p, new state u and its cotangent g:

    p = w.w, u = w / sqrt(p):  dw = (g + (2 p dp - u.g) u) / sqrt(p)
    p = w.t, u = w / p:        dw = (g + (p dp - u.g) t) / p
    """
    old = job.history[step]
    new = job.history[step + 1]
    squared = len(job.trace) == 0
    for row in rows:
        d_moved = job.d_moved[row]
        weight = job.weights[row, step]
        cotangent = job.d_state[row]
        along = (1 + squared) * weight * job.d_weights[row, step] - _dot(new[row], cotangent)
        direction = new[row] if squared else job.trace
        scale = 1.0 / (np.sqrt(weight) if squared else weight)
        is_rare = weight <= RARE
        for block in range(job.table.shape[1]):
            own = load(cotangent, block) + load(direction, block) * spread(old, along)
            store(d_moved, block, own * spread(old, 1.0 if is_rare else scale))
        if is_rare:
            _copy(d_moved, d_moved, min(scale, job.limit / _largest(d_moved)))
    _multiply(job.d_state, job.d_moved, rows, job.table[key])
    _add_outer_products(job.d_table[worker, key], old, rows, job.d_moved)


@workers.inline()
def _step(job: Job, worker: int, step: int, first: int, last: int) -> None:
    heads = job.heads[worker]
    links = job.links[worker, 0]
    rows = job.links[worker, 1]
    old = job.history[step % len(job.history)]
    new = job.history[(step + 1) % len(job.history)]
    for row in range(first, last):
        key = job.keys[row, step]
        if key >= 0 and not (job.backward and job.weights[row, step] < 0):
            links[row - first] = heads[key]
            heads[key] = row
        elif not job.backward:
            job.weights[row, step] = 1
            _copy(new[row], old[row], 1.0)
    for row in range(first, last):
        key = job.keys[row, step]
        count = 0
        while key >= 0 and heads[key] >= 0:
            rows[count] = heads[key]
            heads[key] = links[heads[key] - first]
            count += 1
        if count and job.backward:
            _backward(job, worker, step, key, rows[:count])
        elif count:
            _forward(job, step, key, rows[:count], old, new)


@workers.kernel
def _scan(job: Job, worker: int, _round: int) -> None:
    batch, steps = job.keys.shape
    end = (worker + 1) * batch // job.workers
    for first in range(worker * batch // job.workers, end, TOGETHER):
        for done in range(steps):
            step = steps - 1 - done if job.backward else done
            _step(job, worker, step, first, min(first + TOGETHER, end))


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
    table = pad(table if cotangents is None else table.mT, (0, spare, 0, -state.shape[1] % 4))
    table = table.unflatten(2, (-1, lanes(table.dtype))).transpose(1, 2).contiguous()
    count = workers.count(len(keys), keys.numel() * table[0].numel())
    d_table = table.new_zeros(0 if cotangents is None else count, *table.shape)
    trace = pad(trace, (0, spare)) if len(trace) else trace
    for_backward = *(cotangents or (weights, state)), d_table, torch.empty_like(history[0])
    tensors = keys, trace, table, weights, history, *for_backward
    arrays: Any = [tensor.numpy() for tensor in tensors]
    arrays += [
        np.full((count, len(table) + 16), -1),  # the workers' heads are a cache line apart
        np.empty((count, 2, TOGETHER), np.int64),
    ]
    bounds = floor, rounding_of(state.dtype, squared=not len(trace)), gradient_limit(floor)
    job = Job._make([*arrays, *bounds, cotangents is not None, count])
    _scan.launch((job,), job.history.dtype, count)
    return d_table


def history_shape(inputs: list[Tensor], keep: bool) -> tuple[int, ...]:
    keys, _, _, state = inputs
    batch, size = state.shape
    return keys.shape[1] + 1 if keep else 2, batch, size + -size % lanes(state.dtype)


def forward(
    inputs: list[Tensor], floor: float, weights: Tensor, state: Tensor, history: Tensor
) -> None:
    check_shapes(inputs)
    keys, _, table, _ = inputs
    if keys.max() >= len(table):
        raise ValueError("the keys do not match the table of operators")
    size = state.shape[1]
    history[0] = pad(inputs[-1], (0, history.shape[2] - size))
    _launch(inputs, floor, weights, history)
    state.copy_(history[weights.shape[1] % len(history), :, :size])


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
    gradients[0].copy_(d_table.sum(0).transpose(1, 2).flatten(2)[:, :size, :size])
    gradients[1].copy_(cotangent[:, :size])
