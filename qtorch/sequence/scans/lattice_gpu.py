"""Triton kernels for the recurrence of lattice.py, whose symbols they use.

A program takes one sequence through all of its steps, with A, P and alpha in registers. The two
linear maps that need no state, from the features to r and K and from c' X to the output, are
matrix products over all steps at once. The derivatives are those of lattice_cpu.py.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from qtorch.sequence.scans import tiles_gpu as tiles
from qtorch.sequence.scans.lattice import Inputs, check_shapes
from qtorch.sequence.scans.tiles_gpu import product


@triton.jit
def _load_vector(
    vector: tl.tensor, stride: tl.tensor, N: tl.constexpr, BLOCK: tl.constexpr
) -> tl.tensor:
    index = tl.arange(0, BLOCK)
    return tl.load(vector + index * stride, index < N, 0.0)


@triton.jit
def _store_vector(
    vector: tl.tensor, values: tl.tensor, stride: tl.tensor, N: tl.constexpr, BLOCK: tl.constexpr
) -> None:
    index = tl.arange(0, BLOCK)
    tl.store(vector + index * stride, values, index < N)


@triton.jit
def _matrix(
    matrices: tl.tensor, number: tl.constexpr, N: tl.constexpr, BLOCK: tl.constexpr
) -> tl.tensor:
    """The blocks of W are read anew for each use, since holding them would take all registers."""
    return tiles.load(matrices + number * N * N, N, N, 1, BLOCK)


@triton.jit
def _load_state(
    state: tl.tensor, N: tl.constexpr, W: tl.constexpr, BLOCK: tl.constexpr
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """A, P and alpha. The Gaussian cell has W = 1, and its P is zero."""
    graph = tiles.load(state, N, N, 1, BLOCK)
    lattice = tiles.load(state + N * N, W - 1, W, 1, BLOCK)
    return graph, lattice, _load_vector(state + N * N + W - 1, W, N, BLOCK)


@triton.jit
def _store_state(
    state: tl.tensor,
    graph: tl.tensor,
    lattice: tl.tensor,
    phases: tl.tensor,
    N: tl.constexpr,
    W: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    tiles.store(state, graph, N, N, 1, BLOCK)
    tiles.store(state + N * N, lattice, W - 1, W, 1, BLOCK)
    _store_vector(state + N * N + W - 1, phases, W, N, BLOCK)


@triton.jit
def _apply(matrix: tl.tensor, vector: tl.tensor) -> tl.tensor:
    return tl.sum(matrix * vector[None, :], 1)


@triton.jit
def _apply_transposed(matrix: tl.tensor, vector: tl.tensor) -> tl.tensor:
    return tl.sum(matrix * vector[:, None], 0)


@triton.jit
def _inverse(matrix: tl.tensor, N: tl.constexpr, BLOCK: tl.constexpr) -> tl.tensor:
    """Gauss-Jordan elimination, which needs no pivoting if the matrix is positive definite."""
    rows = tl.arange(0, BLOCK)[:, None]
    columns = tl.arange(0, BLOCK)[None, :]
    k = 0
    while k < N:
        row = tl.sum(tl.where(rows == k, matrix, 0.0), 0)[None, :]
        column = tl.sum(tl.where(columns == k, matrix, 0.0), 1)[:, None]
        pivot = tl.sum(tl.where(columns == k, row, 0.0), 1)[:, None]
        row = tl.where(columns == k, 1.0, row) / pivot
        matrix = tl.where(rows == k, row, tl.where(columns == k, 0.0, matrix) - column * row)
        k += 1
    return matrix


@triton.jit
def _fresh_graph(root: tl.tensor, EPSILON: tl.constexpr, BLOCK: tl.constexpr) -> tl.tensor:
    """B = r r^T + epsilon I."""
    index = tl.arange(0, BLOCK)
    square = product(root, tl.trans(root))
    return tl.where(index[:, None] == index[None, :], square + EPSILON, square)


@triton.jit(do_not_specialize=["steps"])
def _forward(
    lengths: tl.tensor,
    blocks: tl.tensor,
    mapped: tl.tensor,  # (batch, time, 1 or 2, n, n): r and K
    drives: tl.tensor,
    start: tl.tensor,
    measured: tl.tensor,  # (batch, time, n, w): c' X
    final: tl.tensor,
    history: tl.tensor,  # (batch, time, state): the state before each step
    steps: tl.tensor,
    KEEP: tl.constexpr,
    EPSILON: tl.constexpr,
    N: tl.constexpr,
    W: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64)
    size = N * (N + W)
    graph, lattice, phases = _load_state(start + row * size, N, W, BLOCK)
    at = row * steps
    end = at + tl.minimum(tl.load(lengths + row), steps)
    while at < end:
        if KEEP:
            _store_state(history + at * size, graph, lattice, phases, N, W, BLOCK)
        own_maps = mapped + at * (2 if W > 1 else 1) * N * N
        own_measured = measured + at * N * W
        inverse = _inverse(graph, N, BLOCK)
        phases += _apply(inverse, _load_vector(drives + at * 2 * N, 1, N, BLOCK))
        dual_c = _matrix(blocks, 3, N, BLOCK)
        _store_vector(own_measured + W - 1, _apply(dual_c, phases), W, N, BLOCK)
        push = _load_vector(drives + at * 2 * N + N, 1, N, BLOCK)
        phases = _apply(_matrix(blocks, 2, N, BLOCK), phases) + push

        b = _matrix(blocks, 1, N, BLOCK)
        coupled = product(b, _fresh_graph(_matrix(own_maps, 0, N, BLOCK), EPSILON, BLOCK))
        a = _matrix(blocks, 0, N, BLOCK)
        graph = product(product(a, graph), tl.trans(a)) + product(coupled, tl.trans(b))
        if W > 1:
            tiles.store(own_measured, product(dual_c, product(inverse, lattice)), N, W, 1, BLOCK)
            lattice = product(a, lattice) + product(coupled, _matrix(own_maps, 1, N, BLOCK))
        at += 1
    _store_state(final + row * size, graph, lattice, phases, N, W, BLOCK)


@triton.jit(do_not_specialize=["steps"])
def _backward(
    lengths: tl.tensor,
    blocks: tl.tensor,
    mapped: tl.tensor,
    drives: tl.tensor,
    history: tl.tensor,
    d_measured: tl.tensor,
    d_final: tl.tensor,
    d_blocks: tl.tensor,  # (batch, 4, n, n)
    d_mapped: tl.tensor,
    d_drives: tl.tensor,
    d_start: tl.tensor,
    steps: tl.tensor,
    EPSILON: tl.constexpr,
    N: tl.constexpr,
    W: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64)
    size = N * (N + W)
    d_graph, d_lattice, d_phases = _load_state(d_final + row * size, N, W, BLOCK)
    d_a = tl.zeros_like(d_graph)
    d_b = tl.zeros_like(d_graph)
    d_dual_a = tl.zeros_like(d_graph)
    d_dual_c = tl.zeros_like(d_graph)
    at = row * steps + tl.minimum(tl.load(lengths + row), steps)
    while at > row * steps:
        at -= 1
        maps_at = at * (2 if W > 1 else 1) * N * N
        graph, lattice, phases = _load_state(history + at * size, N, W, BLOCK)

        # Back through the fresh modes: A gained b B b^T, and P gained b B K.
        d_graph = (d_graph + tl.trans(d_graph)) * 0.5
        b = _matrix(blocks, 1, N, BLOCK)
        root = _matrix(mapped + maps_at, 0, N, BLOCK)
        fresh = _fresh_graph(root, EPSILON, BLOCK)
        from_graph = product(d_graph, b)
        d_coupled = from_graph
        if W > 1:
            d_coupled += product(d_lattice, tl.trans(_matrix(mapped + maps_at, 1, N, BLOCK)))
            d_k = product(fresh, product(tl.trans(b), d_lattice))
            tiles.store(d_mapped + maps_at + N * N, d_k, N, N, 1, BLOCK)
        d_b += product(d_coupled + from_graph, fresh)
        d_fresh = product(tl.trans(b), d_coupled)
        tiles.store(d_mapped + maps_at, product(d_fresh + tl.trans(d_fresh), root), N, N, 1, BLOCK)

        # Back through the memory: a A a^T and a P.
        a = _matrix(blocks, 0, N, BLOCK)
        pulled = product(d_graph, a)
        d_a += 2 * product(pulled, graph)
        d_graph = product(tl.trans(a), pulled)
        if W > 1:
            d_a += product(d_lattice, tl.trans(lattice))
            d_lattice = product(tl.trans(a), d_lattice)

        # Back through the readout of X = [A^-1 P | alpha + A^-1 f], and the new alpha.
        inverse = _inverse(graph, N, BLOCK)
        kick = _apply(inverse, _load_vector(drives + at * 2 * N, 1, N, BLOCK))
        phases += kick
        dual_c = _matrix(blocks, 3, N, BLOCK)
        d_column = _load_vector(d_measured + at * N * W + W - 1, W, N, BLOCK)
        d_dual_c += d_column[:, None] * phases[None, :]
        d_dual_a += d_phases[:, None] * phases[None, :]
        _store_vector(d_drives + at * 2 * N + N, d_phases, 1, N, BLOCK)
        d_phases = _apply_transposed(_matrix(blocks, 2, N, BLOCK), d_phases)
        d_phases += _apply_transposed(dual_c, d_column)
        d_drive = _apply(inverse, d_phases)
        _store_vector(d_drives + at * 2 * N, d_drive, 1, N, BLOCK)
        d_graph -= d_drive[:, None] * kick[None, :]
        if W > 1:
            solved = tl.trans(product(inverse, lattice))
            d_columns = tiles.load(d_measured + at * N * W, N, W, 1, BLOCK)
            d_dual_c += product(d_columns, solved)
            through = product(inverse, product(tl.trans(dual_c), d_columns))
            d_lattice += through
            d_graph -= product(through, solved)
    _store_state(d_start + row * size, d_graph, d_lattice, d_phases, N, W, BLOCK)
    d_blocks += row * 4 * N * N
    tiles.store(d_blocks, d_a, N, N, 1, BLOCK)
    tiles.store(d_blocks + N * N, d_b, N, N, 1, BLOCK)
    tiles.store(d_blocks + 2 * N * N, d_dual_a, N, N, 1, BLOCK)
    tiles.store(d_blocks + 3 * N * N, d_dual_c, N, N, 1, BLOCK)


def _launch(kernel: Any, given: Inputs, epsilon: float, *tensors: Tensor, **options: Any) -> None:
    batch, steps, _ = given.features.shape
    n = given.blocks.shape[1]
    mapped = given.features @ given.maps.flatten(0, 1).T
    tiles.launch(
        kernel,
        (batch,),
        given.lengths,
        given.blocks,
        mapped,
        given.drives,
        *tensors,
        steps,
        EPSILON=epsilon,
        N=n,
        W=given.readout.shape[1] // n,
        BLOCK=tiles.block_for(n),
        num_warps=4,
        **options,
    )


def forward(
    inputs: list[Tensor], epsilon: float, output: Tensor, state: Tensor, history: Tensor
) -> None:
    given = Inputs(*inputs)
    check_shapes(given)
    batch, steps, _ = output.shape
    measured = output.new_zeros(batch, steps, given.readout.shape[1])
    keep = history.shape[1] > steps
    _launch(_forward, given, epsilon, given.state, measured, state, history, KEEP=keep)
    torch.matmul(measured, given.readout.T, out=output)


def backward(
    inputs: list[Tensor],
    epsilon: float,
    output: Tensor,
    history: Tensor,
    d_output: Tensor,
    d_state: Tensor,
    gradients: list[Tensor],
) -> None:
    given = Inputs(*inputs)
    d_blocks, d_features, d_drives, d_start = gradients
    batch, steps, _ = output.shape
    maps = given.maps.flatten(0, 1)
    parts = d_blocks.new_empty(batch, *d_blocks.shape)
    d_mapped = output.new_zeros(batch, steps, len(maps))
    d_measured = d_output @ given.readout
    tensors = (history, d_measured, d_state, parts, d_mapped, d_drives, d_start)
    _launch(_backward, given, epsilon, *tensors)
    torch.sum(parts, 0, out=d_blocks)
    if d_features.numel():
        torch.matmul(d_mapped, maps, out=d_features)
