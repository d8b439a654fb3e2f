"""The ideal simulator: exact outputs from state vectors, as narrow as the program allows."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from qtorch.engine.compile.gates import DenseGate
from qtorch.engine.compile.program import Program, compile_program
from qtorch.engine.compile.segment import Segment
from qtorch.engine.simulators.interface import Inputs, Settings
from qtorch.engine.simulators.maps.execution import has_kernel
from qtorch.engine.simulators.statevector import adjoint, dense, matrix_runs
from qtorch.engine.simulators.statevector import bases as many_bases
from qtorch.support import memory
from qtorch.support.constants import take_columns
from qtorch.support.paulis import PauliString


class StateVector:
    """A sample costs O(gates * 2**w) time and O(2**w) memory, with w = max(program.widths)."""

    def run(
        self, program: Program, inputs: Inputs, settings: Settings, normalise: bool = False
    ) -> Tensor:
        """With `normalise`, the initial states may be real and of any length."""
        windows = program.windows
        if windows.programs:
            outputs = [self.run(window, inputs, settings) for window in windows.programs]
            return take_columns(torch.cat(outputs, dim=1), windows.order)
        if program.factors:
            return _product_of_factors(program, inputs, settings)
        if inputs.matrices and inputs.rows and has_kernel(settings.device, settings.fused):
            chain = matrix_runs.chain_of(program, inputs)
            return run_chain(chain, program.n_wires, inputs, settings, normalise)
        return run_chain(program.chain, program.n_wires, inputs, settings, normalise)

    def probabilities(
        self, program: Program, inputs: Inputs, settings: Settings, bases: Sequence[PauliString]
    ) -> Iterator[Tensor]:
        if len(bases) > 1:  # they share the final state
            state = self.run(program.with_steps(program.steps, "state"), inputs, settings)
            if len(bases) > many_bases.FEW_BASES:
                yield from many_bases.probabilities(state, bases, settings)
                return
            program = compile_program(program.n_wires, (), "probs", False)
            inputs = inputs._replace(matrices=[], initial=state)
        for basis in bases:
            yield self.run(program.measured_in(basis), inputs, settings)

    def repeatable_job(
        self, program: Program, inputs: Inputs, settings: Settings
    ) -> adjoint.Job | None:
        """One call of the kernels that does all of `run` for any inputs like these, if one can."""
        has_defaults = settings.fused and not settings.memory_budget and settings.simulator is None
        has_only_angles = not inputs.matrices and inputs.initial is None
        if not (has_defaults and has_only_angles) or program.windows.programs:
            return None
        if len(program.factors) > 1 or any(factor.columns for factor in program.factors):
            return None
        segment = program.factors[0].segment if program.factors else program.chain[0]
        assert isinstance(segment, Segment)
        return adjoint.repeatable_job(segment, inputs.per_sample, inputs.shared)


STATE_VECTOR = StateVector()


def _product_of_factors(program: Program, inputs: Inputs, settings: Settings) -> Tensor:
    product = None
    for segment, columns in program.factors:
        factor = adjoint.run(
            segment, inputs.per_sample, inputs.shared, None, settings.fused, settings.memory_budget
        )
        if columns:
            factor = take_columns(factor, columns)
        product = factor if product is None else product * factor
    assert product is not None
    return product


def run_chain(
    chain: Sequence[Segment | DenseGate | matrix_runs.Run],
    n_wires: int,
    inputs: Inputs,
    settings: Settings,
    normalise: bool = False,
) -> Tensor:
    rows = inputs.rows
    if inputs.matrices:
        memory.require_states(4 * rows, n_wires, settings.dtype, settings.device)
    per_sample = _with_rows(inputs.per_sample, rows)
    place = 0  # of the next matrix
    options = settings.fused, settings.memory_budget, normalise
    state = None if inputs.initial is None else _with_rows(inputs.initial, rows)
    for link in chain:
        if isinstance(link, Segment):
            state = adjoint.run(link, per_sample, inputs.shared, state, *options)
        elif isinstance(link, matrix_runs.Run):
            state = _with_rows(link.apply(inputs, state), rows)
            place += link.n_matrices
        else:
            assert state is not None  # a chain from |0...0> starts with a segment or a run
            state = dense.apply(link, inputs.matrices[place], state, n_wires)
            place += 1
    assert state is not None
    return state


def _with_rows(tensor: Tensor, rows: int) -> Tensor:
    return tensor if tensor.shape[0] == rows else tensor.expand(rows, -1)
