"""Apply a run of diagonal blocks at once, on the tensor cores.

Block k turns an amplitude by -angle[k] * sign[k], and that sign is a product of the tile's, the
register's and the thread's. So the total angles, (registers, threads), are one matrix product over
k. Backward, the transposed product gives every block's torque.
"""

import triton
import triton.language as tl

from qtorch.engine.simulators.statevector.gpu.kernels.arithmetic import (
    dot_with_signs,
    fast_cos_sin,
    signs,
)
from qtorch.engine.simulators.statevector.gpu.kernels.registers import stacked, unstacked
from qtorch.engine.simulators.statevector.gpu.tables import (
    BLOCK_COLUMNS,
    HALF_ANGLE,
    PLACE_SIGN,
    RUN_CHUNK,
    SIGN,
    Tables,
)


@triton.jit
def _masks(tables: Tables, start: tl.tensor, base: tl.tensor) -> tl.tuple:
    """A chunk of blocks' sign masks on places, and their signs at the tile's first address."""
    rows = tables.blocks + BLOCK_COLUMNS * start + BLOCK_COLUMNS * tl.arange(0, RUN_CHUNK)
    return tl.load(rows + PLACE_SIGN).to(tl.int32), signs(base & tl.load(rows + SIGN))


@triton.jit
def _total_angles(
    tables: Tables,
    coefficients: tl.tensor,
    first: tl.tensor,
    end: tl.tensor,
    base: tl.tensor,
    THREADS: tl.constexpr,
    BITS: tl.constexpr,
) -> tl.tuple:
    threads = tl.arange(0, THREADS)
    registers = tl.arange(0, 1 << BITS) * THREADS
    total = tl.zeros([1 << BITS, THREADS], tl.float32)
    for start in tl.range(first, end, RUN_CHUNK, num_stages=1):
        blocks = start + tl.arange(0, RUN_CHUNK)
        masks, tile_signs = _masks(tables, start, base)
        angles = tile_signs * tl.load(coefficients + 4 * blocks + HALF_ANGLE, blocks < end, 0.0)
        by_register = signs(registers[:, None] & masks[None, :]) * angles[None, :]
        total = dot_with_signs(by_register, signs(masks[:, None] & threads[None, :]), total)
    return unstacked(total, BITS)


@triton.jit
def _add_torques(
    psi: tl.tuple,
    adjoint: tl.tuple,
    tables: Tables,
    torques: tl.tensor,
    first: tl.tensor,
    end: tl.tensor,
    base: tl.tensor,
    BITS: tl.constexpr,
) -> None:
    THREADS: tl.constexpr = psi[0][0].numel
    threads = tl.arange(0, THREADS)
    registers = tl.arange(0, 1 << BITS) * THREADS
    crosses = ()
    for i in tl.static_range(1 << BITS):
        crosses += (adjoint[i][0] * psi[i][1] - adjoint[i][1] * psi[i][0],)
    by_thread = stacked(crosses, BITS)
    for start in tl.range(first, end, RUN_CHUNK, num_stages=1):
        blocks = start + tl.arange(0, RUN_CHUNK)
        masks, tile_signs = _masks(tables, start, base)
        zero = tl.zeros([RUN_CHUNK, THREADS], tl.float32)
        sums = dot_with_signs(signs(masks[:, None] & registers[None, :]), by_thread, zero, True)
        totals = tile_signs * tl.sum(sums * signs(masks[:, None] & threads[None, :]), 1)
        tl.atomic_add(torques + 3 * blocks + 2, totals, blocks < end, sem="relaxed")


@triton.jit
def _turned(value: tl.tuple, cos: tl.tensor, sin: tl.tensor) -> tl.tuple:
    re, im = value
    return cos * re - sin * im, cos * im + sin * re


@triton.jit
def apply_phase_run(
    psi: tl.tuple,
    adjoint: tl.tuple,
    first: tl.tensor,
    end: tl.tensor,
    base: tl.tensor,
    tables: Tables,
    coefficients: tl.tensor,
    torques: tl.tensor,
    BITS: tl.constexpr,
    BACKWARD: tl.constexpr,
) -> tl.tuple:
    """As `apply_block`, for the blocks [first, end) on one sample's tile in float32."""
    if BACKWARD:
        _add_torques(psi, adjoint, tables, torques, first, end, base, BITS)
    angles = _total_angles(tables, coefficients, first, end, base, psi[0][0].numel, BITS)
    new_psi = ()
    new_adjoint = ()
    for i in tl.static_range(1 << BITS):
        cos, sin = fast_cos_sin(angles[i])
        if BACKWARD:
            new_psi += (_turned(psi[i], cos, sin),)
            new_adjoint += (_turned(adjoint[i], cos, sin),)
        else:
            new_psi += (_turned(psi[i], cos, -sin),)
    if BACKWARD:
        adjoint = new_adjoint
    return new_psi, adjoint
