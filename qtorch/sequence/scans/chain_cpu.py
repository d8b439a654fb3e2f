"""Numba kernels for `chains.Vectors`.

A worker takes many sequences through each step together. Those that have the same key share one
matrix product, so a large table is read once per key and not once per sequence.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from qtorch.engine.cpu.compiling import Array
from qtorch.engine.cpu.lanes import LANES, load, store
from qtorch.sequence.scans import workers
from qtorch.sequence.scans.chains import check_sizes
from qtorch.sequence.scans.matrices_cpu import add_product, matrix, product, transposed

TOGETHER = 128  # sequences
OLD, MOVED, EARLIER = range(3)  # parts of the scratch memory, each with a row per sequence


class Job(NamedTuple):
    keys: Array  # (batch, time)
    trace: Array  # (size,), or empty for squared norms
    table: Array  # (keys, vectors of a matrix, LANES); transposed when going backward
    weights: Array  # (batch, time)
    history: Array  # (time + 1 or 2, batch, size)
    d_weights: Array
    d_state: Array  # (batch, size): of the final state, and afterwards of the initial one
    d_table: Array  # a table for each worker
    numbers: Array  # (workers, 3, TOGETHER * size): the scratch memory
    vectors: Array  # the same memory, as (workers, 3, vectors, LANES)
    heads: Array  # (workers, keys): the last sequence that waits for each key, or -1
    links: Array  # (workers, 2, TOGETHER): the one that waits before it; then one key's sequences
    floor: float
    backward: bool
    workers: int


@workers.inline()
def _dot(left: Array, right: Array) -> Any:
    total = left[0] * right[0]
    for index in range(1, len(left)):
        total += left[index] * right[index]
    return total


@workers.inline()
def _copy(target: Array, at: int, source: Array, start: int, blocks: int) -> None:
    for block in range(blocks):
        store(target, at * blocks + block, load(source, start * blocks + block))


@workers.inline()
def _forward(job: Job, worker: int, step: int, key: int, rows: Array) -> None:
    slots, _, size = job.history.shape
    old, new = job.history[step % slots], job.history[(step + 1) % slots]
    numbers, blocks, squared = job.numbers[worker], size // LANES, len(job.trace) == 0
    for place in range(len(rows)):
        _copy(numbers[OLD], place, old, rows[place], blocks)
    moved, operator = (
        matrix(job.vectors[worker, MOVED], 0, blocks),
        matrix(job.table[key], 0, blocks),
    )
    product(moved, matrix(numbers[OLD], 0, size), operator, len(rows), size, blocks)
    for place in range(len(rows)):
        row, own = rows[place], numbers[MOVED][place * size : (place + 1) * size]
        weight = _dot(own, own if squared else job.trace)
        if weight <= job.floor:
            job.weights[row, step] = job.floor
            _copy(new, row, old, row, blocks)
            continue
        job.weights[row, step] = weight
        scale = 1.0 / (np.sqrt(weight) if squared else weight)
        for block in range(blocks):
            store(new, row * blocks + block, load(own, block) * scale)


@workers.inline()
def _backward(job: Job, worker: int, step: int, key: int, rows: Array) -> None:
    """With w = v M, weight p, new state u and its cotangent g:

    p = w.w, u = w / sqrt(p):  dw = (g + (2 p dp - u.g) u) / sqrt(p)
    p = w.t, u = w / p:        dw = (g + (p dp - u.g) t) / p
    """
    size, count, squared = job.history.shape[2], len(rows), len(job.trace) == 0
    numbers, vectors, blocks = job.numbers[worker], job.vectors[worker], size // LANES
    for place in range(count):
        row = rows[place]
        weight, new, cotangent = (
            job.weights[row, step],
            job.history[step + 1, row],
            job.d_state[row],
        )
        along = (1 + squared) * weight * job.d_weights[row, step] - _dot(new, cotangent)
        direction = new if squared else job.trace
        scale = 1.0 / (np.sqrt(weight) if squared else weight)
        for block in range(blocks):
            d_moved = (load(cotangent, block) + load(direction, block) * along) * scale
            store(numbers[MOVED], place * blocks + block, d_moved)
        _copy(numbers[OLD], place, job.history[step], row, blocks)
    earlier, operator = matrix(vectors[EARLIER], 0, blocks), matrix(job.table[key], 0, blocks)
    product(earlier, matrix(numbers[MOVED], 0, size), operator, count, size, blocks)
    for place in range(count):
        _copy(job.d_state, rows[place], numbers[EARLIER], place, blocks)
    d_operator, old = matrix(job.d_table[worker, key], 0, blocks), matrix(numbers[OLD], 0, size)
    add_product(d_operator, transposed(old), matrix(vectors[MOVED], 0, blocks), size, count, blocks)


@workers.inline()
def _step(job: Job, worker: int, step: int, first: int, last: int) -> None:
    heads, links, rows = job.heads[worker], job.links[worker, 0], job.links[worker, 1]
    slots, _, size = job.history.shape
    for row in range(first, last):
        key = job.keys[row, step]
        if key >= 0 and not (job.backward and job.weights[row, step] <= job.floor):
            links[row - first], heads[key] = heads[key], row
        elif not job.backward:
            job.weights[row, step] = 1
            old, new = job.history[step % slots], job.history[(step + 1) % slots]
            _copy(new, row, old, row, size // LANES)
    for row in range(first, last):
        key, count = job.keys[row, step], 0
        while key >= 0 and heads[key] >= 0:
            rows[count], heads[key] = heads[key], links[heads[key] - first]
            count += 1
        if count and job.backward:
            _backward(job, worker, step, key, rows[:count])
        elif count:
            _forward(job, worker, step, key, rows[:count])


@workers.kernel
def _scan(job: Job, worker: int) -> None:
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
    table = pad(table if cotangents is None else table.mT, (0, spare, 0, spare)).contiguous()
    table = table.view(len(table), -1, LANES)
    count = workers.count(len(keys), keys.numel() * size**2)
    d_table = table.new_zeros(0 if cotangents is None else count, *table.shape)
    trace = pad(trace, (0, spare)) if len(trace) else trace
    scratch = table.new_empty(count, 3, TOGETHER * size)
    heads = torch.full((count, len(table) + 16), -1, device="cpu")  # a cache line apart
    links = heads.new_empty(count, 2, TOGETHER)
    tensors = [keys, trace, table, weights, history, *(cotangents or (weights, state)), d_table]
    tensors += scratch, scratch.view(count, 3, -1, LANES), heads, links
    arrays: Any = [tensor.numpy() for tensor in tensors]
    workers.launch(_scan, Job._make([*arrays, floor, cotangents is not None, count]))
    return d_table.view(len(d_table), len(table), size, size)


def _by_step(history: Tensor) -> Tensor:
    """Only the kernels read the history, so they may lay it out time first."""
    batch, slots, size = history.shape
    return history.view(slots, batch, size)


def forward(
    inputs: list[Tensor], floor: float, weights: Tensor, state: Tensor, history: Tensor
) -> None:
    check_sizes(inputs)
    size, history = state.shape[1], _by_step(history)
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
    d_table = _launch(inputs, floor, weights, _by_step(history), (d_weights, cotangent))
    gradients[0].copy_(d_table.sum(0)[:, :size, :size])
    gradients[1].copy_(cotangent[:, :size])
