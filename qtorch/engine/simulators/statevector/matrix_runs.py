"""Runs of gates that are given as matrices, each as one network of the kernel in `maps`.

The named gates before each matrix join its run, unless they are cheaper in a segment of their own.
"""

import functools
from typing import NamedTuple

import torch
from torch import Tensor

from qtorch.engine.compile.gates import DenseGate, Gate
from qtorch.engine.compile.program import Program
from qtorch.engine.compile.segment import Segment
from qtorch.engine.simulators.interface import Inputs
from qtorch.engine.simulators.maps import execution
from qtorch.engine.simulators.maps.network import Network
from qtorch.engine.simulators.maps.tables import Catalogue

MAX_MATRIX_WIRES = 4  # controls included; a wider gate is faster as one product in torch
MAX_NAMED_WIRES = 2
# Leaving a run and entering the next costs as much as these, for each wire:
TWO_WIRE_GATES = 1
ONE_WIRE_GATES = 12


class Run(NamedTuple):
    network: Network
    catalogue: Catalogue
    n_matrices: int

    def apply(self, inputs: Inputs, state: Tensor | None) -> Tensor:
        """From and to states (rows or 1, 2**n). A run from |0...0> is given none."""
        kinds = self.catalogue.kinds
        tables = [kind.table(list(members), inputs) for kind, members in kinds.items()]
        floats = None if state is None else torch.view_as_real(state.resolve_conj()).flatten(1)
        floats = execution.run(self.network, tables, floats, fused=True)
        return torch.view_as_complex(floats.unflatten(1, (-1, 2)))


def chain_of(program: Program, inputs: Inputs) -> list[Segment | DenseGate | Run]:
    """As `program.chain`, with runs in place of the narrow matrices."""
    return _chain(program, tuple([len(matrix) != 1 for matrix in inputs.matrices]))


@functools.lru_cache(maxsize=128)
def _chain(program: Program, per_sample: tuple[bool, ...]) -> list[Segment | DenseGate | Run]:
    n_wires = program.n_wires
    chain: list[Segment | DenseGate | Run] = []
    catalogue = Catalogue(_as_real)
    gates: list[Gate] = []
    first = place = 0  # the numbers of the run's first matrix, and of the next

    def close_run() -> None:
        nonlocal catalogue, first
        if catalogue.maps:
            network = Network(n_wires, catalogue.maps, True, program.from_zero and not chain)
            chain.append(Run(network, catalogue, place - first))
        catalogue, first = Catalogue(_as_real), place

    for step in program.steps:
        if isinstance(step, Gate):
            gates.append(step)
            continue
        if not isinstance(step, DenseGate):
            raise ValueError(f"a state vector cannot run the step {step}")
        is_narrow = 0 < len(step.wires) <= MAX_MATRIX_WIRES
        if not (is_narrow and _may_join(gates, n_wires)):
            close_run()
            from_zero = program.from_zero and not chain
            if gates or from_zero:
                chain.append(Segment(n_wires, gates, "state", from_zero))
            gates = []
        for gate in gates:
            catalogue.add_named(gate)
        if is_narrow:
            catalogue.add_dense(step, place, per_sample[place])
        else:
            chain.append(step)
            first += 1
        gates, place = [], place + 1
    close_run()
    return [*chain, Segment(n_wires, gates, program.readout, False)]


def _may_join(gates: list[Gate], n_wires: int) -> bool:
    widths = [len(gate.wires) for gate in gates]
    if not all(0 < width <= MAX_NAMED_WIRES for width in widths):
        return False
    return (
        widths.count(1) <= ONE_WIRE_GATES * n_wires and widths.count(2) <= TWO_WIRE_GATES * n_wires
    )


def _as_real(matrices: Tensor) -> Tensor:
    """Each entry a + ib becomes [[a, -b], [b, a]]."""
    conjugates = matrices.conj_physical()
    rows = torch.view_as_real(torch.stack([conjugates, 1j * conjugates], dim=2))
    return rows.flatten(3).flatten(1, 2)
