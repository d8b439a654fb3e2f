"""From angles to the blocks' coefficients, and from torques back to the gradients of angles.

Both stages work on a grid of `blocks` (B, 1) and `samples` (1, S), and step through the rotations
of all those blocks together.
"""

import math

import triton
import triton.language as tl

from qtorch.engine.simulators.statevector.gpu.kernels.turns import shear_coefficients
from qtorch.engine.simulators.statevector.gpu.tables import (
    ABOUT_X,
    ABOUT_Y,
    BLOCK_COLUMNS,
    BLOCK_KIND,
    END_ROTATION,
    FIRST_ROTATION,
    IN_RUN,
    Tables,
)

FULL_TURN = tl.constexpr(2 * math.pi)


@triton.jit
def _rotations_of(tables: Tables, blocks: tl.tensor, n_blocks: tl.tensor) -> tl.tuple:
    """The first rotation of each block, and their number."""
    rows = tables.blocks + BLOCK_COLUMNS * blocks
    first = tl.load(rows + FIRST_ROTATION, blocks < n_blocks, 0)
    return first, tl.load(rows + END_ROTATION, blocks < n_blocks, 0) - first


@triton.jit
def _read_rotation(
    tables: Tables, rotation: tl.tensor, exists: tl.tensor, own_angles: tl.tensor, shared: tl.tensor
) -> tl.tuple:
    """Its axis, column, scale and half angle. One that does not exist turns by 0.

    `own_angles` points to each sample's row. A constant has scale 0 and reads no tensor.
    """
    axis = tl.load(tables.rotations + 2 * rotation, exists, 0)
    column = tl.load(tables.rotations + 2 * rotation + 1, exists, 0)
    scale = tl.load(tables.affine + 2 * rotation, exists, 0.0)
    offset = tl.load(tables.affine + 2 * rotation + 1, exists, 0.0)
    value = tl.load(own_angles + column, (column >= 0) & (scale != 0), 0.0)
    value += tl.load(shared + (-1 - column), column < 0, 0.0)
    return axis, column, scale, 0.5 * (scale * value + offset)


@triton.jit
def _within_one_turn(angle: tl.tensor) -> tl.tensor:
    """The angle in [-pi, pi], reduced in float64 so that a large one loses nothing."""
    turn = tl.full((1, 1), FULL_TURN, tl.float64)
    exact = angle.to(tl.float64)
    return (exact - turn * tl.floor(exact * (1 / turn) + 0.5)).to(angle.dtype)


@triton.jit
def bind_blocks(
    per_sample: tl.tensor,
    shared: tl.tensor,
    coefficients: tl.tensor,
    tables: Tables,
    blocks: tl.tensor,
    samples: tl.tensor,
    batch: tl.tensor,
    width: tl.tensor,
    n_blocks: tl.tensor,
    HAS_RUNS: tl.constexpr,
) -> None:
    """Multiply each block's rotations, and store the coefficients (batch, blocks, 4)."""
    own_angles = per_sample + tl.minimum(samples, batch - 1) * width
    first, count = _rotations_of(tables, blocks, n_blocks)
    zero = tl.zeros([blocks.numel, samples.numel], coefficients.dtype.element_ty)
    w, x, y, z = zero + 1, zero, zero, zero
    total = zero
    for step in range(tl.max(count)):
        axis, _, _, half = _read_rotation(tables, first + step, step < count, own_angles, shared)
        cos = tl.cos(half)
        sin = tl.sin(half)
        sin_x = tl.where(axis == 0, sin, 0)
        sin_y = tl.where(axis == 1, sin, 0)
        sin_z = tl.where(axis == 2, sin, 0)
        w, x, y, z = (
            cos * w - sin_x * x - sin_y * y - sin_z * z,
            cos * x + sin_x * w + sin_y * z - sin_z * y,
            cos * y + sin_y * w + sin_z * x - sin_x * z,
            cos * z + sin_z * w + sin_x * y - sin_y * x,
        )
        if HAS_RUNS:
            total = _within_one_turn(total + _within_one_turn(half))
    kind = tl.load(tables.blocks + BLOCK_COLUMNS * blocks + BLOCK_KIND, blocks < n_blocks, 0)
    is_turn = (kind == ABOUT_X) | (kind == ABOUT_Y)
    sign, shear_sin, shear_tan = shear_coefficients(w, x + y)
    w = tl.where(is_turn, sign, w)
    x = tl.where(is_turn, shear_sin, tl.where(kind == IN_RUN, total, x))
    y = tl.where(is_turn, shear_tan, y)
    target = coefficients + (samples * n_blocks + blocks) * 4
    valid = (samples < batch) & (blocks < n_blocks)
    tl.store(target, w, valid)
    tl.store(target + 1, x, valid)
    tl.store(target + 2, y, valid)
    tl.store(target + 3, z, valid)


@triton.jit
def unbind_blocks(
    per_sample: tl.tensor,
    shared: tl.tensor,
    torques: tl.tensor,
    own_gradients: tl.tensor,
    shared_gradients: tl.tensor,
    tables: Tables,
    blocks: tl.tensor,
    samples: tl.tensor,
    batch: tl.tensor,
    width: tl.tensor,
    n_blocks: tl.tensor,
    n_rotations: tl.tensor,
    BY_ROTATION: tl.constexpr,
) -> None:
    """Turn torques (batch, blocks, 3) back through the rotations, and add up the gradients.

    A torque's component along a rotation's axis is the gradient of that half angle. With
    BY_ROTATION nothing is added: `own_gradients` is (batch, rotations).
    """
    own_angles = per_sample + tl.minimum(samples, batch - 1) * width
    first, count = _rotations_of(tables, blocks, n_blocks)
    source = torques + (samples * n_blocks + blocks) * 3
    valid = (samples < batch) & (blocks < n_blocks)
    x = tl.load(source, valid, 0.0, cache_modifier=".cg")
    y = tl.load(source + 1, valid, 0.0, cache_modifier=".cg")
    z = tl.load(source + 2, valid, 0.0, cache_modifier=".cg")
    for step in range(tl.max(count)):
        rotation = first + count - 1 - step
        exists = step < count
        axis, column, scale, half = _read_rotation(tables, rotation, exists, own_angles, shared)
        gradient = 0.5 * scale * tl.where(axis == 0, x, tl.where(axis == 1, y, z))
        if BY_ROTATION:
            tl.store(own_gradients + samples * n_rotations + rotation, gradient, valid & exists)
        else:
            is_own = valid & (column >= 0) & (scale != 0)
            tl.atomic_add(own_gradients + samples * width + column, gradient, is_own, sem="relaxed")
            total = tl.sum(tl.where(valid, gradient, 0), 1, keep_dims=True)
            tl.atomic_add(shared_gradients + (-1 - column), total, column < 0, sem="relaxed")
        cos = tl.cos(2 * half)
        sin = tl.sin(2 * half)
        x, y, z = (
            tl.where(axis == 0, x, tl.where(axis == 1, cos * x - sin * z, cos * x + sin * y)),
            tl.where(axis == 1, y, tl.where(axis == 2, cos * y - sin * x, cos * y + sin * z)),
            tl.where(axis == 2, z, tl.where(axis == 0, cos * z - sin * y, cos * z + sin * x)),
        )
