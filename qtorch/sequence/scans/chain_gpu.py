"""Triton kernels for `chains.Vectors`. A program takes one sequence and keeps its state in
registers. The derivatives are those of chain_cpu.py."""

from contextlib import nullcontext
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from qtorch.sequence.scans.chains import check_sizes

TILE = 4096  # entries of a matrix that a program holds at once
OUTER_PRODUCTS = 1 << 26  # entries of them that are made at once


@triton.jit
def _multiply(
    vector: tl.tensor, matrix: tl.tensor, size: tl.tensor, BLOCK: tl.constexpr, ROWS: tl.constexpr
) -> tl.tensor:
    """Both are pointers. The program itself has just written the vector."""
    tl.debug_barrier()
    columns = tl.arange(0, BLOCK)
    total = tl.zeros([BLOCK], vector.dtype.element_ty)
    for first in range(0, BLOCK, ROWS):
        rows = first + tl.arange(0, ROWS)
        inside = (rows[:, None] < size) & (columns[None, :] < size)
        tile = tl.load(matrix + rows[:, None] * size + columns[None, :], inside, 0.0)
        total += tl.sum(tile * tl.load(vector + rows, rows < size, 0.0)[:, None], 0)
    return total


@triton.jit
def _forward(
    keys: tl.tensor,
    trace: tl.tensor,
    table: tl.tensor,
    weights: tl.tensor,
    history: tl.tensor,
    steps: tl.tensor,
    size: tl.tensor,
    slots: tl.tensor,
    width: tl.tensor,
    FLOOR: tl.constexpr,
    SQUARED: tl.constexpr,
    BLOCK: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    row, index = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK)
    inside, own = index < size, history + row * slots * width
    state = tl.load(own + index, inside, 0.0)
    step = 0
    while step < steps:
        key = tl.load(keys + row * steps + step)
        matrix = table + tl.maximum(key, 0) * size * size
        moved = _multiply(own + step % slots * width, matrix, size, BLOCK, ROWS)
        weight = tl.sum(moved * (moved if SQUARED else tl.load(trace + index, inside, 0.0)))
        skipped = (key < 0) | (weight <= FLOOR)
        tl.store(
            weights + row * steps + step, tl.where(key < 0, 1, tl.where(skipped, FLOOR, weight))
        )
        weight = tl.where(skipped, 1, weight)
        state = tl.where(skipped, state, moved / (tl.sqrt(weight) if SQUARED else weight))
        step += 1
        tl.store(own + step % slots * width + index, state, inside)


@triton.jit
def _backward(
    keys: tl.tensor,
    trace: tl.tensor,
    transposed: tl.tensor,
    weights: tl.tensor,
    history: tl.tensor,
    d_weights: tl.tensor,
    d_state: tl.tensor,
    d_moved: tl.tensor,
    steps: tl.tensor,
    size: tl.tensor,
    width: tl.tensor,
    FLOOR: tl.constexpr,
    SQUARED: tl.constexpr,
    BLOCK: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    row, index = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK)
    inside = index < size
    cotangent = tl.load(d_state + row * size + index, inside, 0.0)
    done = 0
    while done < steps:
        at = (row + 1) * steps - 1 - done
        key, weight = tl.load(keys + at), tl.load(weights + at)
        skipped = (key < 0) | (weight <= FLOOR)
        new = tl.load(history + (at + row + 1) * width + index, inside, 0.0)
        along = (2 if SQUARED else 1) * weight * tl.load(d_weights + at) - tl.sum(new * cotangent)
        direction = new if SQUARED else tl.load(trace + index, inside, 0.0)
        own = (cotangent + along * direction) / (tl.sqrt(weight) if SQUARED else weight)
        tl.store(d_moved + at * size + index, tl.where(skipped, 0, own), inside)
        matrix = transposed + tl.maximum(key, 0) * size * size
        earlier = _multiply(d_moved + at * size, matrix, size, BLOCK, ROWS)
        cotangent = tl.where(skipped, cotangent, earlier)
        done += 1
    tl.store(d_state + row * size + index, cotangent, inside)


def _launch(kernel: Any, inputs: list[Tensor], floor: float, *arguments: Any) -> None:
    keys, trace, table, state = inputs
    block = triton.next_power_of_2(state.shape[1])
    rows = max(1, min(block, TILE // block))
    with torch.cuda.device(state.device) if state.is_cuda else nullcontext():
        kernel[(len(keys),)](
            keys,
            trace if len(trace) else table,
            *arguments,
            FLOOR=floor,
            SQUARED=not len(trace),
            BLOCK=block,
            ROWS=rows,
            num_warps=max(1, min(4, block * rows // 256)),
        )


def forward(
    inputs: list[Tensor], floor: float, weights: Tensor, state: Tensor, history: Tensor
) -> None:
    check_sizes(inputs)
    steps, size = weights.shape[1], state.shape[1]
    history[:, 0, :size] = inputs[3]
    _launch(_forward, inputs, floor, inputs[2], weights, history, steps, size, *history.shape[1:])
    state.copy_(history[:, steps % history.shape[1], :size])


def backward(
    inputs: list[Tensor],
    floor: float,
    weights: Tensor,
    history: Tensor,
    d_weights: Tensor,
    d_state: Tensor,
    gradients: list[Tensor],
) -> None:
    (d_table, d_start), steps, size = gradients, weights.shape[1], d_state.shape[1]
    d_moved = weights.new_empty(weights.numel(), size)
    tensors = (
        inputs[2].mT.contiguous(),
        weights,
        history,
        d_weights,
        d_start.copy_(d_state),
        d_moved,
    )
    _launch(_backward, inputs, floor, *tensors, steps, size, history.shape[2])
    parts = inputs[0].flatten().clamp(min=0), history[:, :-1, :size].flatten(0, 1), d_moved
    chunk = max(1, OUTER_PRODUCTS // size**2)
    for keys, old, own in zip(*(part.split(chunk) for part in parts), strict=True):
        d_table.index_add_(0, keys, old[:, :, None] * own[:, None])
