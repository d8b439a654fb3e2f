"""Triton kernels for evolution.py. A program takes one sequence through all of its steps.

With phases, both matrices and their gradients stay in registers. The second is held transposed, so
that the two products of a step sum along different axes and no vector has to change its layout.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from qtorch.sequence.scans import tiles_gpu as tiles
from qtorch.sequence.scans.evolution import Inputs, check_shapes


@triton.jit
def _times(
    a_re: tl.tensor, a_im: tl.tensor, b_re: tl.tensor, b_im: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    return a_re * b_re - a_im * b_im, a_re * b_im + a_im * b_re


@triton.jit
def _row_times(
    re: tl.tensor, im: tl.tensor, tile_re: tl.tensor, tile_im: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    terms_re, terms_im = _times(re[:, None], im[:, None], tile_re, tile_im)
    return tl.sum(terms_re, 0), tl.sum(terms_im, 0)


@triton.jit
def _times_column(
    tile_re: tl.tensor, tile_im: tl.tensor, re: tl.tensor, im: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    terms_re, terms_im = _times(tile_re, tile_im, re[None, :], im[None, :])
    return tl.sum(terms_re, 1), tl.sum(terms_im, 1)


@triton.jit
def _pairs(matrix: tl.tensor, TRANSPOSED: tl.constexpr, DIM: tl.constexpr) -> tl.tensor:
    """Pointers to the real parts of a matrix. Each imaginary part follows its real one."""
    rows = tl.arange(0, DIM)[:, None]
    columns = tl.arange(0, DIM)[None, :]
    return matrix + 2 * (columns * DIM + rows if TRANSPOSED else rows * DIM + columns)


@triton.jit
def _load_matrix(
    matrix: tl.tensor, TRANSPOSED: tl.constexpr, DIM: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    pointers = _pairs(matrix, TRANSPOSED, DIM)
    return tl.load(pointers), tl.load(pointers + 1)


@triton.jit
def _store_matrix(
    matrix: tl.tensor, re: tl.tensor, im: tl.tensor, TRANSPOSED: tl.constexpr, DIM: tl.constexpr
) -> None:
    pointers = _pairs(matrix, TRANSPOSED, DIM)
    tl.store(pointers, re)
    tl.store(pointers + 1, im)


@triton.jit
def _load_state(state: tl.tensor, DIM: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    index = tl.arange(0, DIM)
    return tl.load(state + index), tl.load(state + DIM + index)


@triton.jit
def _store_state(state: tl.tensor, re: tl.tensor, im: tl.tensor, DIM: tl.constexpr) -> None:
    index = tl.arange(0, DIM)
    tl.store(state + index, re)
    tl.store(state + DIM + index, im)


@triton.jit
def _normalised(re: tl.tensor, im: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    norm = tl.sqrt(tl.sum(re * re + im * im))
    return re / norm, im / norm


@triton.jit
def _by_wire(state: tl.tensor, DIM: tl.constexpr, WIRES: tl.constexpr) -> tuple[tl.tensor, ...]:
    """For each wire and amplitude: the amplitude with that wire flipped, and the sign of Z."""
    index = tl.arange(0, DIM)[None, :]
    masks = (DIM // 2 >> tl.arange(0, WIRES))[:, None]  # 0 past the last wire
    flipped = state + (index ^ masks)
    return tl.load(flipped), tl.load(flipped + DIM), tl.where((index & masks) == 0, 1, -1)


@triton.jit(do_not_specialize=["steps", "slots"])
def _forward(
    lengths: tl.tensor,
    matrices: tl.tensor,
    angles: tl.tensor,
    start: tl.tensor,
    output: tl.tensor,
    final: tl.tensor,
    history: tl.tensor,
    steps: tl.tensor,
    slots: tl.tensor,
    PHASES: tl.constexpr,
    DIM: tl.constexpr,
    N_WIRES: tl.constexpr,
    WIRES: tl.constexpr,  # N_WIRES, rounded up to a power of two
) -> None:
    row = tl.program_id(0).to(tl.int64)
    wires = tl.arange(0, WIRES)
    length = tl.minimum(tl.load(lengths + row), steps)
    history += row * slots * 2 * DIM
    re, im = _load_state(start + row * 2 * DIM, DIM)
    re, im = _normalised(re, im)
    _store_state(history, re, im, DIM)
    if PHASES:
        first_re, first_im = _load_matrix(matrices, False, DIM)
        second_re, second_im = _load_matrix(matrices + 2 * DIM * DIM, True, DIM)
    step = 0
    while step < length:
        at = row * steps + step
        if PHASES:
            angle = tl.load(angles + at * DIM + tl.arange(0, DIM))
            re, im = _row_times(re, im, first_re, first_im)
            re, im = _times(re, im, tl.cos(angle), tl.sin(angle))
            re, im = _times_column(second_re, second_im, re, im)
        else:
            own_re, own_im = _load_matrix(matrices + at * 2 * DIM * DIM, False, DIM)
            re, im = _row_times(re, im, own_re, own_im)
        re, im = _normalised(re, im)
        step += 1
        state = history + step % slots * 2 * DIM
        _store_state(state, re, im, DIM)
        tl.debug_barrier()
        flip_re, flip_im, signs = _by_wire(state, DIM, WIRES)
        x_terms, y_terms = _times(re[None, :], -im[None, :], flip_re, flip_im)
        bloch = output + (at * N_WIRES + wires) * 3
        tl.store(bloch, tl.sum(x_terms, 1), wires < N_WIRES)
        tl.store(bloch + 1, tl.sum(signs * y_terms, 1), wires < N_WIRES)
        tl.store(bloch + 2, tl.sum(signs * (re * re + im * im)[None, :], 1), wires < N_WIRES)
    _store_state(final + row * 2 * DIM, re, im, DIM)


@triton.jit
def _from_bloch(
    state: tl.tensor,
    d_bloch: tl.tensor,
    DIM: tl.constexpr,
    N_WIRES: tl.constexpr,
    WIRES: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """The gradient of <psi|P|psi> is 2 P psi."""
    wires = tl.arange(0, WIRES)[:, None]
    d_x = tl.load(d_bloch + 3 * wires, wires < N_WIRES, 0.0)
    d_y = tl.load(d_bloch + 3 * wires + 1, wires < N_WIRES, 0.0)
    d_z = tl.load(d_bloch + 3 * wires + 2, wires < N_WIRES, 0.0)
    re, im = _load_state(state, DIM)
    flip_re, flip_im, signs = _by_wire(state, DIM, WIRES)
    terms_re, terms_im = _times(d_x, -signs * d_y, flip_re, flip_im)
    terms_re += signs * d_z * re[None, :]
    terms_im += signs * d_z * im[None, :]
    return 2 * tl.sum(terms_re, 0), 2 * tl.sum(terms_im, 0)


@triton.jit(do_not_specialize=["steps"])
def _backward(
    lengths: tl.tensor,
    matrices: tl.tensor,
    angles: tl.tensor,
    start: tl.tensor,
    history: tl.tensor,
    d_output: tl.tensor,
    d_final: tl.tensor,
    d_matrices: tl.tensor,  # with phases, two for each sequence
    d_angles: tl.tensor,
    d_start: tl.tensor,
    steps: tl.tensor,
    PHASES: tl.constexpr,
    DIM: tl.constexpr,
    N_WIRES: tl.constexpr,
    WIRES: tl.constexpr,
) -> None:
    """For new = old @ M with cotangent g: dM = old^H g, and the old cotangent is g @ M^H."""
    row = tl.program_id(0).to(tl.int64)
    index = tl.arange(0, DIM)
    history += row * (steps + 1) * 2 * DIM
    d_re, d_im = _load_state(d_final + row * 2 * DIM, DIM)
    if PHASES:
        first_re, first_im = _load_matrix(matrices, False, DIM)
        second_re, second_im = _load_matrix(matrices + 2 * DIM * DIM, True, DIM)
        d_first_re = tl.zeros_like(first_re)
        d_first_im = tl.zeros_like(first_re)
        d_second_re = tl.zeros_like(first_re)
        d_second_im = tl.zeros_like(first_re)
    step = tl.minimum(tl.load(lengths + row), steps)
    while step > 0:
        step -= 1
        at = row * steps + step
        old = history + step * 2 * DIM
        old_re, old_im = _load_state(old, DIM)
        re, im = _from_bloch(old + 2 * DIM, d_output + at * 3 * N_WIRES, DIM, N_WIRES, WIRES)
        d_re += re
        d_im += im
        if PHASES:
            angle = tl.load(angles + at * DIM + index)
            cos = tl.cos(angle)
            sin = tl.sin(angle)
            re, im = _row_times(old_re, old_im, first_re, first_im)
            re, im = _times(re, im, cos, sin)
            outer_re, outer_im = _times(d_re[:, None], d_im[:, None], re[None, :], -im[None, :])
            d_second_re += outer_re
            d_second_im += outer_im
            d_re, d_im = _row_times(d_re, d_im, second_re, -second_im)
            tl.store(d_angles + at * DIM + index, re * d_im - im * d_re)
            d_re, d_im = _times(d_re, d_im, cos, -sin)
        outer_re, outer_im = _times(old_re[:, None], -old_im[:, None], d_re[None, :], d_im[None, :])
        if PHASES:
            d_first_re += outer_re
            d_first_im += outer_im
            d_re, d_im = _times_column(first_re, -first_im, d_re, d_im)
        else:
            _store_matrix(d_matrices + at * 2 * DIM * DIM, outer_re, outer_im, False, DIM)
            own_re, own_im = _load_matrix(matrices + at * 2 * DIM * DIM, False, DIM)
            d_re, d_im = _times_column(own_re, -own_im, d_re, d_im)
    if PHASES:
        d_matrices += row * 4 * DIM * DIM
        _store_matrix(d_matrices, d_first_re, d_first_im, False, DIM)
        _store_matrix(d_matrices + 2 * DIM * DIM, d_second_re, d_second_im, True, DIM)

    # The start was normalised, which removes the part of the cotangent that points along it.
    start_re, start_im = _load_state(start + row * 2 * DIM, DIM)
    squared = tl.sum(start_re * start_re + start_im * start_im)
    along = tl.sum(start_re * d_re + start_im * d_im) / squared
    d_re = (d_re - along * start_re) / tl.sqrt(squared)
    d_im = (d_im - along * start_im) / tl.sqrt(squared)
    _store_state(d_start + row * 2 * DIM, d_re, d_im, DIM)


def _options(given: Inputs) -> dict[str, Any]:
    check_shapes(given)
    dim = given.matrices.shape[1]
    n_wires = dim.bit_length() - 1
    return {
        "PHASES": given.angles.shape[2] > 0,
        "DIM": dim,
        "N_WIRES": n_wires,
        "WIRES": triton.next_power_of_2(n_wires),
        "num_warps": max(1, min(8, dim * dim // 256)),
    }


def forward(inputs: list[Tensor], _: float, output: Tensor, state: Tensor, history: Tensor) -> None:
    batch, steps = output.shape[:2]
    arguments: tuple[Any, ...] = (*inputs, output, state, history, steps, history.shape[1])
    tiles.launch(_forward, (batch,), *arguments, **_options(Inputs(*inputs)))


def backward(
    inputs: list[Tensor],
    _: float,
    output: Tensor,
    history: Tensor,
    d_output: Tensor,
    d_state: Tensor,
    gradients: list[Tensor],
) -> None:
    d_matrices, d_angles, d_start = gradients
    batch, steps = output.shape[:2]
    options = _options(Inputs(*inputs))
    parts = d_matrices.new_empty(batch, *d_matrices.shape) if options["PHASES"] else d_matrices
    arguments: tuple[Any, ...] = (
        *inputs,
        history,
        d_output,
        d_state,
        parts,
        d_angles,
        d_start,
        steps,
    )
    tiles.launch(_backward, (batch,), *arguments, **options)
    if options["PHASES"]:
        torch.sum(parts, 0, out=d_matrices)
