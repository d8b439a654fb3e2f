"""A Triton kernel for exponential.py, whose symbols it uses. A program takes one matrix.

The gradient for A is the derivative of exp at A^H = -A in the direction of the cotangent. So going
backward runs the same recurrences on -A, and carries the derivative of E along.
"""

import triton
import triton.language as tl
from torch import Tensor

from qtorch.sequence.scans import tiles_gpu as tiles
from qtorch.sequence.scans.exponential import MAX_SQUARINGS, N_SLOTS, taylor_degree

CHUNK = tl.constexpr(tiles.SMALLEST_PRODUCT)  # terms of a product that are summed at once


@triton.jit
def _read(slot: tl.tensor, BLOCK: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """A slot holds a tile of real parts, then one of imaginary parts."""
    real = tiles.load(slot, BLOCK, BLOCK, 1, BLOCK)
    return real, tiles.load(slot + BLOCK * BLOCK, BLOCK, BLOCK, 1, BLOCK)


@triton.jit
def _write(slot: tl.tensor, real: tl.tensor, imaginary: tl.tensor, BLOCK: tl.constexpr) -> None:
    tiles.store(slot, real, BLOCK, BLOCK, 1, BLOCK)
    tiles.store(slot + BLOCK * BLOCK, imaginary, BLOCK, BLOCK, 1, BLOCK)


@triton.jit
def _add_product(
    real: tl.tensor, imaginary: tl.tensor, left: tl.tensor, right: tl.tensor, BLOCK: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """Add the product of two slots. Reading them in strips keeps few registers busy."""
    index = tl.arange(0, BLOCK)
    first = 0
    while first < BLOCK:
        inner = first + tl.arange(0, CHUNK)
        tall = left + index[:, None] * BLOCK + inner[None, :]
        wide = right + inner[:, None] * BLOCK + index[None, :]
        more_re, more_im = tiles.complex_product(
            tl.load(tall),
            tl.load(tall + BLOCK * BLOCK),
            tl.load(wide),
            tl.load(wide + BLOCK * BLOCK),
        )
        real += more_re
        imaginary += more_im
        first += CHUNK
    return real, imaginary


@triton.jit
def _advance(
    left: tl.tensor,
    old: tl.tensor,
    new: tl.tensor,
    weight: tl.tensor,
    divisor: tl.tensor,
    BACKWARD: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """new = (weight left + left old) / divisor. The slot after each holds its derivative."""
    tl.debug_barrier()
    real, imaginary = _read(left, BLOCK)
    real, imaginary = _add_product(weight * real, weight * imaginary, left, old, BLOCK)
    _write(new, real / divisor, imaginary / divisor, BLOCK)
    if BACKWARD:
        slot = 2 * BLOCK * BLOCK
        real, imaginary = _read(left + slot, BLOCK)
        real, imaginary = _add_product(weight * real, weight * imaginary, left + slot, old, BLOCK)
        real, imaginary = _add_product(real, imaginary, left, old + slot, BLOCK)
        _write(new + slot, real / divisor, imaginary / divisor, BLOCK)


@triton.jit
def _exponential(
    generators: tl.tensor,
    reals: tl.tensor,  # going backward, these two are the cotangents
    imaginaries: tl.tensor,
    d_generators: tl.tensor,
    scratch: tl.tensor,
    SIZE: tl.constexpr,
    IMAGINARY_WEIGHT: tl.constexpr,
    DEGREE: tl.constexpr,
    MAX_SQUARINGS: tl.constexpr,
    N_SLOTS: tl.constexpr,
    BACKWARD: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    number = tl.program_id(0).to(tl.int64)
    own = number * SIZE * SIZE
    slot = 2 * BLOCK * BLOCK
    exponent = scratch + number * N_SLOTS * slot
    old = exponent + 2 * slot
    new = exponent + 4 * slot

    weights = tiles.load(generators + own, SIZE, SIZE, 1, BLOCK)
    mirrored = tiles.load(generators + own, SIZE, 1, SIZE, BLOCK)
    real = weights - mirrored
    imaginary = (weights + mirrored) * IMAGINARY_WEIGHT
    norm = tl.max(tl.sum(tl.sqrt(real * real + imaginary * imaginary), 0))
    scale = tl.full([], 1.0, weights.dtype)
    squarings = 0
    while (norm * scale > 0.5) & (squarings < MAX_SQUARINGS):
        scale *= 0.5
        squarings += 1
    scale = tl.where(norm * scale > 0.5, float("nan"), scale)
    if BACKWARD:
        d_real = tiles.load(reals + own, SIZE, SIZE, 1, BLOCK) * scale
        d_imaginary = tiles.load(imaginaries + own, SIZE, SIZE, 1, BLOCK) * scale
        _write(exponent + slot, d_real, d_imaginary, BLOCK)
        _write(old + slot, d_real / DEGREE, d_imaginary / DEGREE, BLOCK)
        scale = -scale
    _write(exponent, real * scale, imaginary * scale, BLOCK)
    _write(old, real * scale / DEGREE, imaginary * scale / DEGREE, BLOCK)

    order = tl.full([], DEGREE - 1, tl.int32)  # the rounds at 0 and below are the squarings
    while order > -squarings:
        left = exponent + tl.where(order > 0, 0, 2 + (DEGREE - 1 - order) % 2 * 2) * slot
        _advance(left, old, new, tl.where(order > 0, 1, 2), tl.maximum(order, 1), BACKWARD, BLOCK)
        old, new = new, old
        order -= 1

    tl.debug_barrier()
    if BACKWARD:
        real, imaginary = _read(old + slot, BLOCK)
        imaginary *= IMAGINARY_WEIGHT
        gradient = real + imaginary + tl.trans(imaginary - real)
        tiles.store(d_generators + own, gradient, SIZE, SIZE, 1, BLOCK)
    else:
        real, imaginary = _read(old, BLOCK)
        index = tl.arange(0, BLOCK)
        real = tl.where(index[:, None] == index[None, :], real + 1, real)
        tiles.store(reals + own, real, SIZE, SIZE, 1, BLOCK)
        tiles.store(imaginaries + own, imaginary, SIZE, SIZE, 1, BLOCK)


def _launch(
    generators: Tensor, weight: float, real: Tensor, imaginary: Tensor, gradient: Tensor | None
) -> None:
    count, size, _ = generators.shape
    if generators.shape[2] != size:
        raise ValueError(f"generators must be square, got shape {tuple(generators.shape)}")
    block = tiles.block_for(size)
    tiles.launch(
        _exponential,
        (count,),
        generators,
        real,
        imaginary,
        generators if gradient is None else gradient,
        generators.new_empty(count, N_SLOTS, 2, block, block),
        SIZE=size,
        IMAGINARY_WEIGHT=weight,
        DEGREE=taylor_degree(generators.dtype),
        MAX_SQUARINGS=MAX_SQUARINGS,
        N_SLOTS=N_SLOTS,
        BACKWARD=gradient is not None,
        BLOCK=block,
        num_warps=4 if block == tiles.SMALLEST_PRODUCT else 8,
    )


def forward(
    inputs: list[Tensor], weight: float, real: Tensor, imaginary: Tensor, history: Tensor
) -> None:
    _launch(inputs[0], weight, real, imaginary, None)


def backward(
    inputs: list[Tensor],
    weight: float,
    real: Tensor,
    history: Tensor,
    d_real: Tensor,
    d_imaginary: Tensor,
    gradients: list[Tensor],
) -> None:
    _launch(inputs[0], weight, d_real, d_imaginary, gradients[0])
