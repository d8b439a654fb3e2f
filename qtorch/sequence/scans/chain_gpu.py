"""Triton kernels for `chains.Vectors`. A program takes one sequence through all of its steps.

The derivatives are those of chain_cpu.py. The table's gradient is a sum over all steps with the
same key, which a third kernel takes in sorted order, so that it needs no atomic additions.
"""

from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from qtorch.sequence.scans import chains
from qtorch.sequence.scans import tiles_gpu as tiles
from qtorch.sequence.scans.chains import check_shapes, gradient_limit, rounding_of

NOISE_RATIO = tl.constexpr(chains.NOISE_RATIO)
RARE = tl.constexpr(chains.RARE)
TILE = 4096  # entries of a matrix that a program holds at once
GRADIENT_BLOCK = 32  # the side of a tile of the table's gradient, and the steps added at once


@triton.jit
def _multiply(
    vector: tl.tensor,
    matrix: tl.tensor,
    size: tl.tensor,
    TRANSPOSED: tl.constexpr,
    UNSIGNED: tl.constexpr,  # add the magnitudes of the terms
    BLOCK: tl.constexpr,
    STRIP: tl.constexpr,
) -> tl.tensor:
    """vector @ matrix. Both are pointers, and the program itself has just written the vector."""
    tl.debug_barrier()
    outer = tl.arange(0, BLOCK)[None, :]
    total = tl.zeros([BLOCK], vector.dtype.element_ty)
    for first in range(0, BLOCK, STRIP):
        inner = first + tl.arange(0, STRIP)[:, None]
        offsets = outer * size + inner if TRANSPOSED else inner * size + outer
        tile = tl.load(matrix + offsets, (inner < size) & (outer < size), 0.0)
        terms = tile * tl.load(vector + inner, inner < size, 0.0)
        total += tl.sum(tl.abs(terms) if UNSIGNED else terms, 0)
    return total


@triton.jit(do_not_specialize=["n_keys", "steps", "slots"])
def _forward(
    keys: tl.tensor,
    trace: tl.tensor,
    table: tl.tensor,
    start: tl.tensor,
    weights: tl.tensor,
    final: tl.tensor,
    history: tl.tensor,
    slots: tl.tensor,
    n_keys: tl.tensor,
    steps: tl.tensor,
    size: tl.tensor,
    width: tl.tensor,
    FLOOR: tl.constexpr,
    ROUNDING: tl.constexpr,
    SQUARED: tl.constexpr,
    BLOCK: tl.constexpr,
    STRIP: tl.constexpr,
) -> None:
    """A key past the table reads its last matrix and gets the weight NaN."""
    row = tl.program_id(0).to(tl.int64)
    index = tl.arange(0, BLOCK)
    inside = index < size
    history += row * slots * width
    state = tl.load(start + row * size + index, inside, 0.0)
    tl.store(history + index, state, inside)
    floor = tl.full([], FLOOR, state.dtype)
    step = 0
    while step < steps:
        key = tl.load(keys + row * steps + step)
        matrix = table + tl.minimum(tl.maximum(key, 0), n_keys - 1) * size * size
        old = history + step % slots * width
        moved = _multiply(old, matrix, size, False, False, BLOCK, STRIP)
        direction = moved if SQUARED else tl.load(trace + index, inside, 0.0)
        weight = tl.sum(moved * direction)
        noise = floor
        if weight <= RARE:
            unsigned = _multiply(old, matrix, size, False, True, BLOCK, STRIP)
            noise = tl.sum(unsigned * (unsigned if SQUARED else tl.abs(direction))) * ROUNDING
            if not SQUARED:
                noise = tl.maximum(noise, tl.max(tl.abs(moved)) / NOISE_RATIO)
            noise = tl.minimum(tl.maximum(noise, floor), RARE)
        weight = tl.where(key < n_keys, weight, float("nan"))
        skipped = (key < 0) | (weight <= noise)
        recorded = tl.where(key < 0, 1, tl.where(skipped, -noise, weight))
        tl.store(weights + row * steps + step, recorded)
        weight = tl.where(skipped, 1, weight)
        state = tl.where(skipped, state, moved / (tl.sqrt(weight) if SQUARED else weight))
        step += 1
        tl.store(history + step % slots * width + index, state, inside)
    tl.store(final + row * size + index, state, inside)


@triton.jit(do_not_specialize=["n_keys", "steps"])
def _backward(
    keys: tl.tensor,
    trace: tl.tensor,
    table: tl.tensor,
    weights: tl.tensor,
    history: tl.tensor,
    d_weights: tl.tensor,
    d_final: tl.tensor,
    d_moved: tl.tensor,
    d_start: tl.tensor,
    n_keys: tl.tensor,
    steps: tl.tensor,
    size: tl.tensor,
    width: tl.tensor,
    LIMIT: tl.constexpr,
    SQUARED: tl.constexpr,
    BLOCK: tl.constexpr,
    STRIP: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64)
    index = tl.arange(0, BLOCK)
    inside = index < size
    cotangent = tl.load(d_final + row * size + index, inside, 0.0)
    at = (row + 1) * steps
    while at > row * steps:
        at -= 1
        key = tl.load(keys + at)
        weight = tl.load(weights + at)
        skipped = (key < 0) | (weight < 0)
        weight = tl.where(skipped, 1, weight)
        new = tl.load(history + (at + row + 1) * width + index, inside, 0.0)
        along = (2 if SQUARED else 1) * weight * tl.load(d_weights + at) - tl.sum(new * cotangent)
        direction = new if SQUARED else tl.load(trace + index, inside, 0.0)
        own = cotangent + along * direction
        divisor = tl.sqrt(weight) if SQUARED else weight
        if weight <= RARE:
            divisor = tl.maximum(divisor, tl.max(tl.abs(own)) / tl.full([], LIMIT, own.dtype))
        own /= divisor
        tl.store(d_moved + at * size + index, tl.where(skipped, 0, own), inside)
        matrix = table + tl.minimum(tl.maximum(key, 0), n_keys - 1) * size * size
        earlier = _multiply(d_moved + at * size, matrix, size, True, False, BLOCK, STRIP)
        cotangent = tl.where(skipped, cotangent, earlier)
    tl.store(d_start + row * size + index, cotangent, inside)


@triton.jit
def _count_below(sorted_keys: tl.tensor, count: tl.tensor, key: tl.tensor) -> tl.tensor:
    low = tl.zeros([], tl.int64)
    high = low + count
    while low < high:
        middle = (low + high) // 2
        is_below = tl.load(sorted_keys + middle) < key
        low = tl.where(is_below, middle + 1, low)
        high = tl.where(is_below, high, middle)
    return low


@triton.jit(do_not_specialize=["count", "steps"])
def _table_gradient(
    sorted_keys: tl.tensor,
    order: tl.tensor,
    history: tl.tensor,
    d_moved: tl.tensor,
    d_table: tl.tensor,
    count: tl.tensor,
    steps: tl.tensor,
    size: tl.tensor,
    width: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    """One tile of one key's matrix: the sum of old^T d_moved over the steps with that key."""
    key = tl.program_id(0).to(tl.int64)
    rows = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)[:, None]
    columns = tl.program_id(2) * BLOCK + tl.arange(0, BLOCK)[None, :]
    total = tl.zeros([BLOCK, BLOCK], d_table.dtype.element_ty)
    first = _count_below(sorted_keys, count, key)
    end = _count_below(sorted_keys, count, key + 1)
    while first < end:
        places = first + tl.arange(0, BLOCK)
        wanted = places < end
        at = tl.load(order + places, wanted, 0)
        slots = (at + at // steps)[None, :]
        old = tl.load(history + slots * width + rows, wanted[None, :] & (rows < size), 0.0)
        own = d_moved + at[:, None] * size + columns
        total += tiles.dot(old, tl.load(own, wanted[:, None] & (columns < size), 0.0))
        first += BLOCK
    tl.store(
        d_table + (key * size + rows) * size + columns, total, (rows < size) & (columns < size)
    )


def _launch(kernel: Any, inputs: list[Tensor], width: int, *arguments: Any, **options: Any) -> None:
    keys, trace, table, state = inputs
    batch, steps = keys.shape
    size = state.shape[1]
    block = triton.next_power_of_2(size)
    strip = max(1, min(block, TILE // block))
    tiles.launch(
        kernel,
        (batch,),
        keys,
        trace if len(trace) else table,
        table,
        *arguments,
        len(table),
        steps,
        size,
        width,
        SQUARED=not len(trace),
        BLOCK=block,
        STRIP=strip,
        num_warps=max(1, min(4, block * strip // 256)),
        **options,
    )


def forward(
    inputs: list[Tensor], floor: float, weights: Tensor, state: Tensor, history: Tensor
) -> None:
    check_shapes(inputs)
    _, slots, width = history.shape
    arguments = (inputs[-1], weights, state, history, slots)
    rounding = rounding_of(state.dtype, squared=not len(inputs[1]))
    _launch(_forward, inputs, width, *arguments, FLOOR=floor, ROUNDING=rounding)


def backward(
    inputs: list[Tensor],
    floor: float,
    weights: Tensor,
    history: Tensor,
    d_weights: Tensor,
    d_state: Tensor,
    gradients: list[Tensor],
) -> None:
    d_table, d_start = gradients
    n_keys, size, _ = d_table.shape
    count = weights.numel()
    width = history.shape[2]
    d_moved = weights.new_empty(count, size)
    arguments = (weights, history, d_weights, d_state, d_moved, d_start)
    _launch(_backward, inputs, width, *arguments, LIMIT=gradient_limit(floor))
    sorted_keys, order = inputs[0].flatten().sort(stable=True)
    across = triton.cdiv(size, GRADIENT_BLOCK)
    tensors = (sorted_keys, order, history, d_moved, d_table)
    sizes = (count, weights.shape[1], size, width)
    grid = (n_keys, across, across)
    tiles.launch(_table_gradient, grid, *tensors, *sizes, BLOCK=GRADIENT_BLOCK, num_warps=4)
