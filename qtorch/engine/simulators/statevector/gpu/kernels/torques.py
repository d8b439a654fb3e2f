"""A block's torque, Im <adjoint| sigma |psi> for sigma = X, Y and Z, from which gradients follow.

Each thread computes its share, and a team of threads, those that have a warp and a sample in
common, adds its total to memory. The compiler drops the components that a block does not need.
"""

import triton
import triton.language as tl

from qtorch.engine.simulators.statevector.gpu.kernels.arithmetic import is_set


@triton.jit
def _plus_cross(total: tl.tensor, left: tl.tuple, right: tl.tuple) -> tl.tensor:
    """total + Im(conj(left) right)."""
    return total + left[0] * right[1] - left[1] * right[0]


@triton.jit
def _plus_torque(
    torque: tl.tuple, psi: tl.tuple, adjoint: tl.tuple, LOW: tl.constexpr, HIGH: tl.constexpr
) -> tl.tuple:
    """Add Im <adjoint| sigma |psi> of two registers, for sigma = X, Y and Z."""
    x, y, z = torque
    z = _plus_cross(z, adjoint[LOW], psi[LOW])
    if LOW != HIGH:
        x = _plus_cross(_plus_cross(x, adjoint[LOW], psi[HIGH]), adjoint[HIGH], psi[LOW])
        y = y + adjoint[HIGH][0] * psi[LOW][0] + adjoint[HIGH][1] * psi[LOW][1]
        y = y - adjoint[LOW][0] * psi[HIGH][0] - adjoint[LOW][1] * psi[HIGH][1]
        z = _plus_cross(z, psi[HIGH], adjoint[HIGH])
    return x, y, z


@triton.jit
def pair_torque(psi: tl.tuple, adjoint: tl.tuple, PAIR: tl.constexpr) -> tl.tuple:
    """A thread's share, where the block's wire is 0 in the registers without the bit PAIR."""
    zero = tl.zeros_like(psi[0][0])
    torque = (zero, zero, zero)
    for i in tl.static_range(len(psi)):
        if not i & PAIR:
            torque = _plus_torque(torque, psi, adjoint, i, i | PAIR)
    return torque


@triton.jit
def masked_torque(
    psi: tl.tuple, adjoint: tl.tuple, odd: tl.tensor, active: tl.tensor, PAIR: tl.constexpr
) -> tl.tuple:
    """A thread's share, where bit i of `odd` and of `active` belongs to register i."""
    zero = tl.zeros_like(psi[0][0])
    x, y, z = zero, zero, zero
    for i in tl.static_range(len(psi)):
        if not i & PAIR:
            own = _plus_torque((zero, zero, zero), psi, adjoint, i, i | PAIR)
            sign = tl.where(is_set(active, i), tl.where(is_set(odd, i), -1.0, 1.0), 0.0)
            x += tl.abs(sign) * own[0]
            y += sign * own[1]
            z += sign * own[2]
    return x, y, z


@triton.jit
def _team_sum(values: tl.tensor, TEAM: tl.constexpr) -> tl.tensor:
    """Give each thread the sum over its team, by shuffles."""
    teams = values.reshape(values.numel // TEAM, TEAM)
    return tl.sum(teams, 1, keep_dims=True).broadcast_to(teams.shape).reshape(values.numel)


@triton.jit
def team_torque(shares: tl.tuple, TEAM: tl.constexpr, KIND: tl.constexpr) -> tl.tuple:
    """Sum the threads' shares, and deal x, y and z out to a team's members.

    That makes one vector, unless a team has fewer than three threads.
    """
    member = tl.arange(0, shares[0].numel) % TEAM
    dealt = ()
    for first_axis in tl.static_range(0, 3, TEAM):
        total = tl.zeros_like(shares[0])
        for axis in tl.static_range(first_axis, min(first_axis + TEAM, 3)):
            if KIND >> axis & 1:
                total = tl.where(member == axis % TEAM, _team_sum(shares[axis], TEAM), total)
        dealt += (total,)
    return dealt


@triton.jit
def add_torque(target: tl.tensor, dealt: tl.tuple, valid: tl.tensor, TEAM: tl.constexpr) -> None:
    """Add the result of `team_torque` to memory. `target` is advanced by each member's number."""
    member = tl.arange(0, valid.numel) % TEAM
    for i in tl.static_range(len(dealt)):
        tl.atomic_add(target + i * TEAM, dealt[i], valid & (member + i * TEAM < 3), sem="relaxed")
