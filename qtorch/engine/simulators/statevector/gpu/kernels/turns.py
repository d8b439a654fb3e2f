"""Apply a rotation about X or Y, a turn, in 3 multiply-adds per amplitude.

Either turns two pairs of real numbers, each within its plane. A rotation by t is three shears,
    a -= tan(t / 2) b;  b += sin(t) a;  a -= tan(t / 2) b,
which work in place. So that the tangent stays within [-1, 1], a rotation with cos(t) < 0 is applied
as its negative, and the pass puts the sign right at its end.
"""

import triton
import triton.language as tl

from qtorch.engine.simulators.statevector.gpu.kernels.torques import pair_torque, team_torque
from qtorch.engine.simulators.statevector.gpu.tables import ABOUT_X, SHEAR_SIN, SHEAR_TAN


@triton.jit
def shear_coefficients(cos: tl.tensor, sin: tl.tensor) -> tl.tuple:
    """SHEAR_SIGN, SHEAR_SIN and SHEAR_TAN of the rotation with this cosine and sine."""
    sign = tl.where(cos < 0, -1.0, 1.0).to(cos.dtype)
    return sign, sign * sin, sign * sin / (1 + sign * cos)


@triton.jit
def _sheared(a: tl.tensor, b: tl.tensor, sin: tl.tensor, tan: tl.tensor) -> tl.tuple:
    a -= tan * b
    b += sin * a
    return a - tan * b, b


@triton.jit
def _turned(
    values: tl.tuple, sin: tl.tensor, tan: tl.tensor, PAIR: tl.constexpr, KIND: tl.constexpr
) -> tl.tuple:
    turned = ()
    for start in tl.static_range(0, len(values), 2 * PAIR):
        lows = ()
        highs = ()
        for i in tl.static_range(start, start + PAIR):
            low_re, low_im = values[i]
            high_re, high_im = values[i + PAIR]
            if KIND == ABOUT_X:
                high_im, low_re = _sheared(high_im, low_re, sin, tan)
                low_im, high_re = _sheared(low_im, high_re, sin, tan)
            else:
                low_re, high_re = _sheared(low_re, high_re, sin, tan)
                low_im, high_im = _sheared(low_im, high_im, sin, tan)
            lows += ((low_re, low_im),)
            highs += ((high_re, high_im),)
        turned += lows + highs
    return turned


@triton.jit
def apply_turn(
    psi: tl.tuple,
    adjoint: tl.tuple,
    coefficients: tl.tuple,
    odd: tl.tensor,
    PAIR: tl.constexpr,
    KIND: tl.constexpr,
    TEAM: tl.constexpr,
    BACKWARD: tl.constexpr,
) -> tl.tuple:
    """As `apply_block`, but for the turn's sign, which the caller has to apply."""
    sin = coefficients[SHEAR_SIN]
    tan = coefficients[SHEAR_TAN]
    if KIND != ABOUT_X:
        sin = tl.where(odd != 0, -sin, sin)
        tan = tl.where(odd != 0, -tan, tan)
    torque = (odd,)  # unused
    if BACKWARD:
        sin = -sin
        tan = -tan
        x, y, z = pair_torque(psi, adjoint, PAIR)
        torque = team_torque((x, tl.where(odd != 0, -y, y), z), TEAM, KIND)
        adjoint = _turned(adjoint, sin, tan, PAIR, KIND)
    return _turned(psi, sin, tan, PAIR, KIND), adjoint, torque
