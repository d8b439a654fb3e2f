"""The reference: run a circuit once for each history of outcomes, on Qiskit's density matrices."""

import random
from contextlib import contextmanager
from itertools import product

import numpy as np
import torch
from qiskit.quantum_info import DensityMatrix, Kraus, Operator, SparsePauliOp

from tests import oracle

PROJECTORS = np.diag([1.0, 0]), np.diag([0, 1.0])
RESET = [PROJECTORS[0], np.array([[0, 1.0], [0, 0]])]
GATES = ("h", "x", "s", "rx", "ry", "rz", "u3", "cnot", "cz", "crx", "rzz", "swap")


class History:
    """A device whose measurements have given outcomes. Its bits are NumPy's booleans."""

    def __init__(self, n_wires, outcomes, noise=None, misreading=0.0):
        self.n_wires = n_wires
        self.state = DensityMatrix.from_label("0" * n_wires)
        self.outcomes = iter(outcomes)
        self.noise = noise  # Kraus operators that follow each gate on each wire
        self.misreading = misreading
        self.acts = True
        self.outputs = {}

    def kraus(self, wires, operators):
        if self.acts:
            qubits = [self.n_wires - 1 - wire for wire in np.atleast_1d(wires)[::-1]]
            channel = Kraus([np.asarray(operator, complex) for operator in operators])
            self.state = self.state.evolve(channel, qubits)

    def _noisy(self, wires, operators):
        self.kraus(wires, operators)
        for wire in np.atleast_1d(wires) if self.noise else ():
            self.kraus(wire, self.noise)

    def __getattr__(self, name):
        def gate(wires, params=()):
            angles = [float(angle) for angle in np.ravel(params if params is not None else ())]
            self._noisy(wires, [oracle.gate_matrix(name, np.size(wires), angles)])

        return gate

    def qubitunitary(self, wires, params):
        self._noisy(wires, [params])

    def reset(self, wire):
        self._noisy(wire, RESET)

    def measure(self, wire, reset=False):
        seen = next(self.outcomes)
        if not self.acts:
            self.state = self.state * (not seen)
        chances = 1 - self.misreading, self.misreading
        self.kraus(wire, [chances[k != seen] ** 0.5 * PROJECTORS[k] for k in (0, 1)])
        if reset:
            self.reset(wire)
        return np.bool_(seen)

    @contextmanager
    def when(self, bit):
        before = self.acts
        self.acts = before and bit
        yield
        self.acts = before

    def postselect(self, bit):
        self.state = self.state * bool(bit or not self.acts)

    def output(self, name, bit):
        self.outputs[name] = bool(bit and self.acts)


def average(function, n_wires, n_measurements, measure, **options):
    """The outputs of `function(device)`, or None if no run is kept."""
    sums, total = 0, 0
    for outcomes in product((0, 1), repeat=n_measurements):
        device = History(n_wires, outcomes, **options)
        function(device)
        weight = device.state.trace().real
        total += weight
        sums = sums + _read(device, measure, weight)
    return torch.tensor(sums / total) if total > 1e-9 else None


def _read(device, measure, weight):
    state, flip = device.state, device.misreading
    if measure == "probs":
        for wire in range(device.n_wires):
            operators = [(1 - flip) ** 0.5 * np.eye(2), flip**0.5 * np.eye(2)[::-1]]
            state = state.evolve(Kraus(operators), [wire])
        return state.data.diagonal().real
    return np.array(
        [
            weight * device.outputs[text[4:]]
            if text.startswith("bit:")
            else state.expectation_value(Operator(SparsePauliOp(text))).real
            * (1 - 2 * flip) ** (len(text) - text.count("I"))
            for text in measure
        ]
    )


def random_channel(rng, n_wires, count):
    size = 1 << n_wires
    shape = count * size, size
    isometry = np.linalg.qr(rng.normal(size=shape) + 1j * rng.normal(size=shape))[0]
    return isometry.reshape(count, size, size)


def random_circuit(seed, n_wires, n_measurements, extras=()):
    """A function of a device and 4 angles, with the outputs "a" and "b".

    `extras` may hold "kraus", "postselect" and "qubitunitary".
    """

    def circuit(qdev, angles):
        rng, numbers = random.Random(seed), np.random.default_rng(seed)
        bits = []

        def formula(depth=2):
            kind = rng.choice("b~&|^=" if depth else "b")
            if kind in "b~":
                return rng.choice(bits) if kind == "b" else ~formula(depth - 1)
            a, b = formula(depth - 1), formula(depth - 1)
            return (
                a & b if kind == "&" else a | b if kind == "|" else a ^ b if kind == "^" else a == b
            )

        def block(depth):
            for name, wires, indices, _ in oracle.random_gates(rng, n_wires, 2, 4, GATES):
                getattr(qdev, name)(wires, [angles[k] for k in indices] or None)
            wire = rng.randrange(n_wires)
            kind = rng.choice(["when", "when", "measure", "measure", "reset", *extras])
            if kind == "measure" and len(bits) < n_measurements:
                bits.append(qdev.measure(wire, reset=rng.random() < 0.4))
            elif kind == "when" and depth:
                with qdev.when(formula()):
                    block(depth - 1)
                    block(depth - 1)
            elif kind == "reset":
                qdev.reset(wire)
            elif kind == "postselect":
                qdev.postselect(formula(1) | formula(1))
            elif kind in ("kraus", "qubitunitary"):
                wires = rng.sample(range(n_wires), rng.randint(1, 2))
                operators = random_channel(numbers, len(wires), 3 if kind == "kraus" else 1)
                getattr(qdev, kind)(wires, operators if kind == "kraus" else operators[0])

        for wire in range(n_wires):
            qdev.ry(wire, angles[wire % 4])
        bits.append(qdev.measure(0))
        for _ in range(5):
            block(2)
        while len(bits) < n_measurements:
            bits.append(qdev.measure(rng.randrange(n_wires)))
        qdev.output("a", formula())
        qdev.output("b", bits[0])

    return circuit
