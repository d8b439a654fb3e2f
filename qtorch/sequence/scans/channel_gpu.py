"""Triton kernels for channels.py. A program takes one sequence through all of its steps."""

from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from qtorch.sequence.scans import tiles_gpu as tiles


@triton.jit
def _hermitian(stored: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    mirrored = tl.trans(stored)
    return (stored + mirrored) * 0.5, (stored - mirrored) * 0.5


@triton.jit
def _operator(
    pairs: tl.tensor, DIM: tl.constexpr, BLOCK: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    return tiles.load(pairs, DIM, 2 * DIM, 2, BLOCK), tiles.load(pairs + 1, DIM, 2 * DIM, 2, BLOCK)


@triton.jit
def _stored_product(
    left_re: tl.tensor, left_im: tl.tensor, right_re: tl.tensor, right_im: tl.tensor
) -> tl.tensor:
    """The real plus the imaginary part of a product."""
    return tiles.product(left_re + left_im, right_re) + tiles.product(left_re - left_im, right_im)


@triton.jit(do_not_specialize=["steps", "n_operators"])
def _forward(
    kraus: tl.tensor,
    start: tl.tensor,
    output: tl.tensor,
    final: tl.tensor,
    steps: tl.tensor,
    n_operators: tl.tensor,
    DIM: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64)
    state = tiles.load(start + row * DIM * DIM, DIM, DIM, 1, BLOCK)
    at = row * steps
    while at < (row + 1) * steps:
        rho_re, rho_im = _hermitian(state)
        state = tl.zeros_like(state)
        number = at * n_operators
        while number < (at + 1) * n_operators:
            k_re, k_im = _operator(kraus + number * 2 * DIM * DIM, DIM, BLOCK)
            re, im = tiles.complex_product(k_re, k_im, rho_re, rho_im)
            state += _stored_product(re, im, tl.trans(k_re), -tl.trans(k_im))
            number += 1
        tiles.store(output + at * DIM * DIM, state, DIM, DIM, 1, BLOCK)
        at += 1
    tiles.store(final + row * DIM * DIM, state, DIM, DIM, 1, BLOCK)


@triton.jit(do_not_specialize=["steps", "n_operators"])
def _backward(
    kraus: tl.tensor,
    start: tl.tensor,
    output: tl.tensor,
    d_output: tl.tensor,
    d_final: tl.tensor,
    d_kraus: tl.tensor,
    d_start: tl.tensor,
    steps: tl.tensor,
    n_operators: tl.tensor,
    DIM: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """With G the Hermitian cotangent: dK = 2 G K rho, and the old one is the sum of K^H G K."""
    row = tl.program_id(0).to(tl.int64)
    cotangent = tiles.load(d_final + row * DIM * DIM, DIM, DIM, 1, BLOCK)
    at = (row + 1) * steps
    while at > row * steps:
        at -= 1
        cotangent += tiles.load(d_output + at * DIM * DIM, DIM, DIM, 1, BLOCK)
        g_re, g_im = _hermitian(cotangent)
        if at > row * steps:
            old = tiles.load(output + (at - 1) * DIM * DIM, DIM, DIM, 1, BLOCK)
        else:
            old = tiles.load(start + row * DIM * DIM, DIM, DIM, 1, BLOCK)
        rho_re, rho_im = _hermitian(old)
        cotangent = tl.zeros_like(cotangent)
        number = at * n_operators
        while number < (at + 1) * n_operators:
            own = number * 2 * DIM * DIM
            k_re, k_im = _operator(kraus + own, DIM, BLOCK)
            re, im = tiles.complex_product(g_re, g_im, k_re, k_im)
            cotangent += _stored_product(tl.trans(k_re), -tl.trans(k_im), re, im)
            re, im = tiles.complex_product(re, im, rho_re, rho_im)
            tiles.store(d_kraus + own, 2 * re, DIM, 2 * DIM, 2, BLOCK)
            tiles.store(d_kraus + own + 1, 2 * im, DIM, 2 * DIM, 2, BLOCK)
            number += 1
    tiles.store(d_start + row * DIM * DIM, cotangent, DIM, DIM, 1, BLOCK)


def _launch(kernel: triton.JITFunction, inputs: list[Tensor], *tensors: Tensor) -> None:
    """This is also the last guard before kernels that check no bounds."""
    kraus, start = inputs
    batch, steps, n_operators, dim = kraus.shape[:4]
    if kraus.shape[4:] != (dim, 2) or start.shape != (batch, dim * dim):
        raise ValueError("the operators and the state do not match")
    arguments: tuple[Any, ...] = (*inputs, *tensors, steps, n_operators)
    tiles.launch(kernel, (batch,), *arguments, DIM=dim, BLOCK=tiles.block_for(dim), num_warps=8)


def forward(inputs: list[Tensor], _: float, output: Tensor, state: Tensor, history: Tensor) -> None:
    _launch(_forward, inputs, output, state)


def backward(
    inputs: list[Tensor],
    _: float,
    output: Tensor,
    history: Tensor,
    d_output: Tensor,
    d_state: Tensor,
    gradients: list[Tensor],
) -> None:
    _launch(_backward, inputs, output, d_output, d_state, *gradients)
