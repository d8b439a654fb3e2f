"""The format in which the host hands a plan to the kernels: integer tables with named columns."""

from typing import Any, NamedTuple

import triton.language as tl


class Tables(NamedTuple):
    """Tensors on the host's side, and pointers inside a kernel."""

    rounds: Any  # (rounds, ROUND_COLUMNS)
    threads: Any  # (rounds, VIEWS, threads): each thread's first amplitude, in each view
    blocks: Any  # (blocks, BLOCK_COLUMNS)
    controls: Any  # (controls, 2): a mask, and its ODD_REGISTERS
    rotations: Any  # (rotations, 2): axis, and column as in `Angle`, which is 0 for a constant
    affine: Any  # (rotations, 2), real: the angle's scale and offset
    readout: Any  # (terms, TERM_COLUMNS) for Pauli strings, or else `plan.address_table`


MAX_REGISTER_BITS = tl.constexpr(4)

# A view says where an amplitude is: at which address, and at which place in shared memory when the
# previous round, or the next one, has written it there.
ADDRESS = tl.constexpr(0)
PREVIOUS_PLACE = tl.constexpr(1)
NEXT_PLACE = tl.constexpr(2)
VIEWS = tl.constexpr(3)

# A round's blocks are consecutive: its run of phases, its single phases, then its mixers.
FIRST_OF_RUN = tl.constexpr(0)
FIRST_PHASE = tl.constexpr(1)
FIRST_MIXER = tl.constexpr(2)
END_MIXER = tl.constexpr(3)
REGISTER_STEPS = tl.constexpr(4)  # for each view and register bit, what the bit XORs into the view
ROUND_COLUMNS = tl.constexpr(16)

# The low bits of a block's kind are the axes that it turns about.
ABOUT_X = tl.constexpr(1)
ABOUT_Y = tl.constexpr(2)
ABOUT_Z = tl.constexpr(4)
GENERAL = tl.constexpr(7)
IRREGULAR = tl.constexpr(8)  # it has controls, or other register bits than its own change its sign
IN_RUN = tl.constexpr(16)  # a phase in a run

# Each sample has four coefficients for each block. They are its quaternion (w, x, y, z), except:
SHEAR_SIGN = tl.constexpr(0)  # these three for the kinds ABOUT_X and ABOUT_Y; see `kernels.turns`
SHEAR_SIN = tl.constexpr(1)
SHEAR_TAN = tl.constexpr(2)
HALF_ANGLE = tl.constexpr(1)  # for the kind IN_RUN

SIGN = tl.constexpr(0)
ODD_REGISTERS = tl.constexpr(1)  # bit i: whether going from register 0 to i changes the sign
PLACE_SIGN = tl.constexpr(2)  # the sign mask on places: thread bits, then register bits
BLOCK_KIND = tl.constexpr(3)
FIRST_CONTROL = tl.constexpr(4)
END_CONTROL = tl.constexpr(5)
FIRST_ROTATION = tl.constexpr(6)
END_ROTATION = tl.constexpr(7)
BLOCK_COLUMNS = tl.constexpr(8)
RUN_CHUNK = tl.constexpr(16)  # runs are read this many rows at a time, so as many zero rows follow

# The fields of `frame.Term`.
TERM_FLIP = tl.constexpr(0)
TERM_IMAGINARY = tl.constexpr(1)
TERM_SIGN = tl.constexpr(2)
TERM_FACTOR = tl.constexpr(3)
TERM_COLUMNS = tl.constexpr(4)

# What is read from the final state. The kinds that have terms come last.
AMPLITUDES = tl.constexpr(0)
PROBABILITIES = tl.constexpr(1)
PAULI_STRINGS = tl.constexpr(2)
Z_STRINGS = tl.constexpr(3)  # diagonal strings, all at once by a matrix product
