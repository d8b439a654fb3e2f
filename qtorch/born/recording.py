"""A circuit as a list of gates and a vector of their angles, for shifts and for chains."""

import functools

from torch import Tensor

from qtorch.engine import (
    STATE_VECTOR,
    Gate,
    Inputs,
    MatrixProduct,
    MatrixProductState,
    Program,
    Settings,
    Tape,
    program_and_angles,
    shift_rule,
)

MAX_BOND = 64


class GateList:
    """The gates of a circuit. They take their angles from the columns of a tensor (..., p)."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self.n_wires = program.n_wires
        self.gates = tuple(step for step in program.steps if isinstance(step, Gate))

    @functools.cached_property
    def bond(self) -> int:
        """That of the circuit's exact matrix product state."""
        return MatrixProduct().plan(self._program).bond

    def matrix_product(self, angles: Tensor) -> MatrixProductState:
        """(..., p) -> one row for each member of the batch."""
        if self.bond > MAX_BOND:
            raise ValueError(
                f"the circuit is no shallow chain: its matrix product state has a bond above "
                f"{MAX_BOND}, which 6 controlled gates across one cut reach; use "
                "simulator='statevector', with blocks= if there are many wires"
            )
        rows = angles.reshape(angles.shape[:-1].numel(), angles.shape[-1])
        inputs = Inputs(rows, rows.new_empty(0), [], None)
        return MatrixProduct().state(
            self._program, inputs, Settings(rows.dtype, rows.device, False)
        )

    def probs(self, angles: Tensor) -> Tensor:
        """(..., p) -> (..., 2**n_wires), on the engine."""
        if angles.dtype.itemsize < 4:
            return self.probs(angles.float()).to(angles.dtype)
        rows = angles.flatten(0, -2)
        inputs = Inputs(rows, rows.new_empty(0), [], None)
        probs = STATE_VECTOR.run(self._program, inputs, Settings(rows.dtype, rows.device))
        return probs if angles.dim() == 2 else probs.unflatten(0, angles.shape[:-1])

    @functools.cached_property
    def shifts(self) -> list[tuple[int, float, float]]:
        """(column, shift, factor) such that ∂f/∂angle = Σ factor f(angle + shift), exactly."""
        return [
            (angle.column, *term)
            for gate in self.gates
            for index, angle in enumerate(gate.angles)
            if angle.column is not None
            for term in shift_rule(gate.name, index)
        ]


_gate_list = functools.lru_cache(maxsize=16)(GateList)


def split(tape: Tape) -> tuple[GateList, Tensor]:
    """A tape's gates, and its angles (p,)."""
    found = program_and_angles(tape)
    if found is None:
        raise ValueError(
            "shifts and matrix product states need named gates acting on |0...0>, but the circuit "
            "has a matrix, a reset or a set state; use simulator='statevector' with "
            "gradient='enumerate' or 'score'"
        )
    program, angles = found
    return _gate_list(program), angles
