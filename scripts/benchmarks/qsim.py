"""The final state of one sample on 20 to 28 wires, in float32, beside Google's qsim.

The ring is `Reuploading` at depth 4. The grid has 8 rounds of a random rotation of each wire and CZ
gates between neighbours in rows of four. The brickwork has 4 rounds of general two-wire gates, each
written as nine rotations. The QFT follows a rotation of each wire and a chain of CNOTs.

qtorch skips the part of a state that is still zero, which saves much in such shallow circuits. The
deep grid, of 32 rounds, shows what remains without that.

qtorch runs each circuit through `QuantumLayer(measure="state")`. qsim gets the same threads and a
circuit that is translated beforehand, so that none of Cirq's Python is timed. It fuses gates on up
to 2, 3 or 4 wires; fusing 2, which loses to 3 from 22 wires on, is not run beyond 24. About
4,000 amplitudes from all over the two states must agree.
"""

from collections.abc import Callable
from functools import partial
from math import pi
from typing import Any

import torch
from torch import Tensor, nn

from qtorch import QuantumLayer, circuits
from qtorch.engine.compile.gates import Gate
from qtorch.engine.compile.operations import evaluate_angles
from scripts.benchmarks.harness import Case, Step

FUSIONS = {20: (2, 3, 4), 22: (2, 3, 4), 24: (2, 3, 4), 26: (3, 4), 28: (3, 4)}  # by wires
MAX_DEEP_WIRES = 24
GRID_WIDTH = 4
COMPARED_BITS = 12


class Rounds(nn.Module):
    """Rounds of a random rotation of each wire, and then `entangle(qdev, round, angles)`."""

    def __init__(self, entangle: Callable[..., None], depth: int, n_wires: int) -> None:
        super().__init__()
        self.entangle = entangle
        self.weight = nn.Parameter(2 * pi * torch.rand(depth, n_wires, 6))

    def forward(self, qdev: Any, x: Tensor) -> None:
        for number, angles in enumerate(self.weight):
            for wire in range(qdev.n_wires):
                for k, gate in enumerate((qdev.rz, qdev.ry, qdev.rz)):
                    gate(wire, angles[wire, k])
            self.entangle(qdev, number, angles[:, 3:])


def grid(qdev: Any, number: int, angles: Tensor) -> None:
    """In turn: even and odd bonds along the rows, then even and odd bonds down the columns."""
    for wire in range(qdev.n_wires):
        row, column = divmod(wire, GRID_WIDTH)
        along_row = number % 4 < 2
        neighbour = wire + (1 if along_row else GRID_WIDTH)
        exists = neighbour < qdev.n_wires and not (along_row and column == GRID_WIDTH - 1)
        if exists and (column if along_row else row) % 2 == number % 2:
            qdev.cz([wire, neighbour])


def bricks(qdev: Any, number: int, angles: Tensor) -> None:
    for wire in range(number % 2, qdev.n_wires - 1, 2):
        for axis, gate in enumerate((qdev.rxx, qdev.ryy, qdev.rzz)):
            gate([wire, wire + 1], angles[wire, axis])


def fourier(qdev: Any, number: int, angles: Tensor) -> None:
    """Without the closing swaps, which would cost qtorch nothing."""
    for wire in range(qdev.n_wires - 1):
        qdev.cnot([wire, wire + 1])
    for wire in range(qdev.n_wires):
        qdev.h(wire)
        for other in range(wire + 1, qdev.n_wires):
            qdev.cu1([other, wire], pi / 2 ** (other - wire))


CIRCUITS: dict[str, Callable[[int], nn.Module]] = {
    "ring": partial(circuits.Reuploading, depth=4),
    "grid": partial(Rounds, grid, 8),
    "brickwork": partial(Rounds, bricks, 4),
    "deep grid": partial(Rounds, grid, 32),
    "QFT": partial(Rounds, fourier, 1),
}


def _some_amplitudes(state: Any) -> list[Any]:
    """Scaled to a mean square of 1. An odd stride meets both values of every wire."""
    return [state[:: (len(state) >> COMPARED_BITS) - 1] * len(state) ** 0.5]


def _ours(layer: QuantumLayer, x: Tensor) -> Step:
    return torch.no_grad()(lambda: _some_amplitudes(layer(x)[0]))


def _qsim(layer: QuantumLayer, x: Tensor, fusion: int) -> Step:
    import cirq
    import qsimcirq

    def two_wire_rotation(power: Any) -> Callable[[float], Any]:
        return lambda angle: power(exponent=angle / pi, global_shift=-0.5)

    gates = {
        "ry": cirq.ry,
        "rz": cirq.rz,
        "h": lambda: cirq.H,
        "cz": lambda: cirq.CZ,
        "cnot": lambda: cirq.CNOT,
        "cu1": cirq.cphase,
        "rxx": two_wire_rotation(cirq.XXPowGate),
        "ryy": two_wire_rotation(cirq.YYPowGate),
        "rzz": two_wire_rotation(cirq.ZZPowGate),
    }
    with torch.no_grad():
        program, inputs = layer.resolve(x)
    qubits = cirq.LineQubit.range(program.n_wires)
    operations = []
    for gate in program.steps:
        assert isinstance(gate, Gate)
        angles = evaluate_angles(gate.angles, *inputs[:2])[0].tolist() if gate.angles else []
        operations.append(gates[gate.name](*angles).on(*(qubits[wire] for wire in gate.wires)))
    circuit = qsimcirq.QSimCircuit(cirq.Circuit(operations)).translate_cirq_to_qsim(qubits)[0]
    options = qsimcirq.QSimOptions(fusion, torch.get_num_threads()).as_dict()
    options |= {"c": circuit, "s": 0}
    simulate = qsimcirq.qsim.qsim_simulate_fullstate
    return lambda: _some_amplitudes(simulate(options, 0).view("complex64"))


def _case(name: str, n_wires: int) -> Case:
    torch.manual_seed(0)
    layer = QuantumLayer(CIRCUITS[name](n_wires), n_wires, "state")
    x = torch.rand(1, n_wires)
    peers = {f"qsim, fusing {k}": partial(_qsim, layer, x, k) for k in FUSIONS[n_wires]}
    return Case(f"{name}, {n_wires} wires", {"qtorch": partial(_ours, layer, x)} | peers)


def cases(device: str) -> list[Case]:
    """None on a card: qsim's wheels run on the CPU alone."""
    return [
        _case(name, n_wires)
        for name in CIRCUITS
        for n_wires in FUSIONS
        if device == "cpu" and (name != "deep grid" or n_wires <= MAX_DEEP_WIRES)
    ]
