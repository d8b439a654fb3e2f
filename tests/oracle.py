"""Qiskit as the independent reference for gates and circuits."""

import numpy as np
import torch
from qiskit import QuantumCircuit
from qiskit.circuit import library as qk
from qiskit.quantum_info import Operator, SparsePauliOp, Statevector
from scipy.linalg import expm
from torch import nn

from qtorch.engine.compile.gates import GATES


def _rot(phi, theta, omega):
    return qk.UGate(theta, omega, phi).to_matrix() * np.exp(-0.5j * (phi + omega))


def _controlled(matrix):
    return np.block([[np.eye(2), np.zeros((2, 2))], [np.zeros((2, 2)), matrix]])


def _givens(theta):
    x, y = qk.XGate().to_matrix(), qk.YGate().to_matrix()
    return expm(-0.25j * theta * (np.kron(y, x) - np.kron(x, y)))


def _double_excitation(theta):
    matrix, cos, sin = np.eye(16), np.cos(theta / 2), np.sin(theta / 2)
    matrix[np.ix_([0b0011, 0b1100], [0b0011, 0b1100])] = [[cos, -sin], [sin, cos]]
    return matrix


_QISKIT = {
    "i": qk.IGate, "paulix x": qk.XGate, "pauliy y": qk.YGate, "pauliz z": qk.ZGate,
    "hadamard h": qk.HGate, "shadamard sh": lambda: qk.RYGate(np.pi / 4), "s": qk.SGate,
    "sdg": qk.SdgGate, "t": qk.TGate, "tdg": qk.TdgGate, "sx": qk.SXGate, "sxdg": qk.SXdgGate,
    "rx": qk.RXGate, "ry": qk.RYGate, "rz": qk.RZGate, "phaseshift p u1": qk.PhaseGate,
    "r": qk.RGate, "u2": qk.U2Gate, "u3 u": qk.UGate, "rot": _rot, "cnot cx": qk.CXGate,
    "cy": qk.CYGate, "cz": qk.CZGate, "cs": qk.CSGate, "csdg": qk.CSdgGate, "csx": qk.CSXGate,
    "chadamard ch": qk.CHGate, "swap": qk.SwapGate, "iswap": qk.iSwapGate,
    "sswap": lambda: qk.SwapGate().power(0.5), "dcx": qk.DCXGate,
    "ecr echoedcrossresonance": qk.ECRGate, "crx": qk.CRXGate, "cry": qk.CRYGate,
    "crz": qk.CRZGate, "cu1 cp cr cphase": qk.CPhaseGate,
    "cu2": lambda *a: _controlled(qk.U2Gate(*a).to_matrix()), "cu3": qk.CU3Gate,
    "crot": lambda *a: _controlled(_rot(*a)), "cu": qk.CUGate, "rxx xx": qk.RXXGate,
    "ryy yy": qk.RYYGate, "rzz zz": qk.RZZGate, "rzx zx": qk.RZXGate, "singleexcitation": _givens,
    "xxplusyy": qk.XXPlusYYGate, "xxminyy": qk.XXMinusYYGate, "toffoli ccx ccnot": qk.CCXGate,
    "ccz": qk.CCZGate, "cswap": qk.CSwapGate, "rccx": qk.RCCXGate, "c3x": qk.C3XGate,
    "c3sx": qk.C3SXGate, "rc3x": qk.RC3XGate, "c4x": qk.C4XGate,
    "doubleexcitation": _double_excitation,
}  # fmt: skip
_FIXED_WIDTH = {name: make for names, make in _QISKIT.items() for name in names.split()}
_ANY_WIDTH = {
    "multicnot": lambda n: qk.MCXGate(n - 1) if n > 1 else qk.XGate(),
    "multixcnot": lambda n: qk.MCXGate(n - 1, ctrl_state=0) if n > 1 else qk.XGate(),
    "multirz": lambda n, t: expm(-0.5j * t * SparsePauliOp("Z" * n).to_matrix()),
    "qft": lambda n: qk.QFTGate(n).to_matrix(),
    "globalphase": lambda n, t: np.exp(1j * t) * np.eye(2**n),
}


def gate_matrix(name, n_wires, angles):
    """The matrix with the gate's first wire as the most significant bit."""
    made = _ANY_WIDTH[name](n_wires, *angles) if name in _ANY_WIDTH else _FIXED_WIDTH[name](*angles)
    return made if isinstance(made, np.ndarray) else Operator(made).reverse_qargs().data


def final_state(n_wires, gates, angles):
    """`gates` holds (name, wires, indices into angles, inverse)."""
    circuit = QuantumCircuit(n_wires)
    for name, wires, indices, inverse in gates:
        matrix = gate_matrix(name, len(wires), [float(angles[k]) for k in indices])
        qubits = [n_wires - 1 - wire for wire in reversed(wires)]
        circuit.unitary(matrix.conj().T if inverse else matrix, qubits)
    return Statevector(circuit)


def read(state, measure):
    if measure == "state":
        return state.data
    if measure == "probs":
        return state.probabilities()
    n = state.num_qubits
    if measure in ("z", "bloch"):
        letters = "Z" if measure == "z" else "XYZ"
        strings = ["I" * wire + p + "I" * (n - 1 - wire) for wire in range(n) for p in letters]
        values = read(state, strings)
        return values if measure == "z" else values.reshape(n, 3)
    sums = [m if isinstance(m, dict) else {m: 1.0} for m in measure]
    return np.array(
        [state.expectation_value(SparsePauliOp.from_list(s.items())).real for s in sums]
    )


TORCHQUANTUM_GATES = tuple(name for name in GATES if name != "doubleexcitation")


def random_gates(rng, n_wires, n_gates, n_angles, names=TORCHQUANTUM_GATES):
    gates = []
    while len(gates) < n_gates:
        name = rng.choice(names)
        width = GATES[name].n_wires or rng.randint(1, min(n_wires, 4))
        if width <= n_wires:
            indices = [rng.randrange(n_angles) for _ in range(GATES[name].n_angles)]
            gates.append((name, rng.sample(range(n_wires), width), indices, rng.random() < 0.3))
    return gates


class GateList(nn.Module):
    """The gates of `final_state`, with x's columns followed by the weights as its angles."""

    def __init__(self, gates, n_weights):
        super().__init__()
        self.gates = gates
        self.weight = nn.Parameter(torch.randn(n_weights))

    def forward(self, qdev, x):
        width = x.size(1)
        for name, wires, indices, inverse in self.gates:
            params = [x[:, k] if k < width else self.weight[k - width] for k in indices]
            params = params[0] if len(params) == 1 else params or None
            getattr(qdev, name)(wires=wires, params=params, inverse=inverse)


class Script(nn.Module):
    """A circuit from a function `(qdev, x, weight)`."""

    def __init__(self, function, *weight_shape):
        super().__init__()
        self.function = function
        self.weight = nn.Parameter(torch.randn(weight_shape or (1,)))

    def forward(self, qdev, x=None):
        self.function(qdev, x, self.weight)
