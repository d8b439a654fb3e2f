"""Apply one block to the amplitudes in a thread's registers.

A block is w - i (x X + y Y + z Z) on registers i and i ^ PAIR. Where its sign mask is odd the two
swap roles, which negates y and z. PAIR is 0 for a diagonal block. A general block takes 8
multiply-adds per amplitude, and a diagonal one 4.
"""

import triton
import triton.language as tl

from qtorch.engine.simulators.statevector.gpu.kernels.arithmetic import is_set, parity
from qtorch.engine.simulators.statevector.gpu.kernels.torques import (
    masked_torque,
    pair_torque,
    team_torque,
)
from qtorch.engine.simulators.statevector.gpu.tables import (
    END_CONTROL,
    FIRST_CONTROL,
    IRREGULAR,
    ODD_REGISTERS,
)


@triton.jit
def _mixed(own: tl.tuple, other: tl.tuple, quaternion: tl.tuple, PAIR: tl.constexpr) -> tl.tuple:
    """The new value of the amplitude in which the block's wire is 0."""
    w, x, y, z = quaternion
    re = w * own[0] + z * own[1]
    im = w * own[1] - z * own[0]
    if PAIR:
        re = re + x * other[1] - y * other[0]
        im = im - x * other[0] - y * other[1]
    return re, im


@triton.jit
def _rotated(
    values: tl.tuple,
    quaternion: tl.tuple,
    odd: tl.tensor,
    active: tl.tensor,
    PAIR: tl.constexpr,
    KIND: tl.constexpr,
) -> tl.tuple:
    """Bit i of `odd` and of `active` belongs to register i."""
    rotated = ()
    for i in tl.static_range(len(values)):
        w, x, y, z = quaternion
        swapped = is_set(odd, i & ~PAIR if KIND & IRREGULAR or PAIR == 0 else 0)
        y = tl.where(swapped, -y, y)
        z = tl.where(swapped, -z, z)
        if KIND & IRREGULAR:
            is_active = is_set(active, i & ~PAIR)
            w = tl.where(is_active, w, 1)
            x = tl.where(is_active, x, 0)
            y = tl.where(is_active, y, 0)
            z = tl.where(is_active, z, 0)
        if i & PAIR:
            y = -y
            z = -z
        rotated += (_mixed(values[i], values[i ^ PAIR], (w, x, y, z), PAIR),)
    return rotated


@triton.jit
def apply_block(
    psi: tl.tuple,
    adjoint: tl.tuple,
    quaternion: tl.tuple,
    odd: tl.tensor,
    row: tl.tensor,
    controls: tl.tensor,
    address: tl.tensor,
    PAIR: tl.constexpr,
    KIND: tl.constexpr,
    TEAM: tl.constexpr,
    BACKWARD: tl.constexpr,
) -> tl.tuple:
    """Apply a block to psi, or backward undo it on psi and the adjoint.

    Returns both, and the result of `team_torque`.
    `row` points into the table of blocks. `address` is that of each thread's first register, and
    `odd` has all bits set where the block's sign mask is odd there.
    """
    w, x, y, z = quaternion
    active = tl.full(address.shape, -1, tl.int32)
    if KIND & IRREGULAR or PAIR == 0:
        odd ^= tl.load(row + ODD_REGISTERS).to(tl.int32)
    if KIND & IRREGULAR:
        for control in range(tl.load(row + FIRST_CONTROL), tl.load(row + END_CONTROL)):
            mask = tl.load(controls + 2 * control)
            odd_registers = tl.load(controls + 2 * control + 1).to(tl.int32)
            active &= -parity(address & mask) ^ odd_registers
    torque = (odd,)  # unused
    if BACKWARD:
        x, y, z = -x, -y, -z
        if KIND & IRREGULAR or PAIR == 0:
            shares = masked_torque(psi, adjoint, odd, active, PAIR)
        else:
            shares = pair_torque(psi, adjoint, PAIR)
            sign = tl.where(odd != 0, -1.0, 1.0)
            shares = (shares[0], sign * shares[1], sign * shares[2])
        torque = team_torque(shares, TEAM, KIND)
        adjoint = _rotated(adjoint, (w, x, y, z), odd, active, PAIR, KIND)
    return _rotated(psi, (w, x, y, z), odd, active, PAIR, KIND), adjoint, torque
