"""A training step of Pauli propagation at batch 64 with Z on every wire, beside monoprop.

A layer of each circuit is RX of the input and a trained RY on every wire, and then trained
rotations on all edges: ZZ on a square grid and on a honeycomb, and XX, YY and ZZ on a chain. A
trained RY on every wire ends it. Angles are normal with deviation 0.5.

qtorch gives every output, in float32. monoprop gives only their sum, in float64, one sample at a
time, from a graph that it has pared. The sums, and their gradients in inputs and weights, must
agree. With noise, depolarising and dephasing follow every gate, which monoprop does not do.
"""

import re
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from qtorch import Noise, QuantumLayer
from scripts.benchmarks.harness import OURS, Case, Step

BATCH = 64
PEER = "monoprop"


class Problem(NamedTuple):
    name: str
    rows: int
    columns: int
    depth: int
    max_weight: int
    couplings: tuple[str, ...] = ("ZZ",)
    is_honeycomb: bool = False

    @property
    def n_wires(self) -> int:
        return self.rows * self.columns

    @property
    def label(self) -> str:
        return f"{self.name}, depth {self.depth}, weight {self.max_weight}"

    def edges(self) -> list[tuple[int, int]]:
        """In four rounds, each of which shares no wire."""
        width, places = self.columns, [divmod(k, self.columns) for k in range(self.n_wires)]
        across = [(c % 2, k, k + 1) for k, (_, c) in enumerate(places) if c + 1 < width]
        down = [
            (2 + r % 2, k, k + width)
            for k, (r, c) in enumerate(places)
            if r + 1 < self.rows and not (self.is_honeycomb and (r + c) % 2)
        ]
        return [(a, b) for _, a, b in sorted(across + down)]

    def gates(self) -> list[tuple[str, tuple[int, ...]]]:
        """Each is a rotation about a Pauli word. Those about X read the input."""
        wires = range(self.n_wires)
        rotations = [(word, (wire,)) for wire in wires for word in "XY"]
        couplings = [(word, edge) for edge in self.edges() for word in self.couplings]
        return [*(rotations + couplings) * self.depth, *(("Y", (wire,)) for wire in wires)]


PROBLEMS = [
    Problem("10 x 10 grid", 10, 10, 3, 4),
    Problem("honeycomb of 128", 8, 16, 2, 5, is_honeycomb=True),
    Problem("Heisenberg chain of 200", 1, 200, 2, 4, ("XX", "YY", "ZZ")),
]
WARM_UP = Problem("chain of 3", 1, 3, 2, 2)


class Lattice(nn.Module):
    def __init__(self, problem: Problem) -> None:
        super().__init__()
        self.n_wires, self.gates = problem.n_wires, problem.gates()
        self.weight = nn.Parameter(0.5 * torch.randn(sum(word != "X" for word, _ in self.gates)))

    def forward(self, qdev: Any, x: Tensor) -> None:
        weights, columns = iter(self.weight.unbind()), x.unbind(1)
        for word, wires in self.gates:
            angle = columns[wires[0]] if word == "X" else next(weights)
            getattr(qdev, f"r{word.lower()}")(wires=list(wires), params=angle)


def _ours(problem: Problem, device: str, noise: Noise | None = None) -> Step:
    circuit = Lattice(problem).to(device)
    x = (0.5 * torch.randn(BATCH, problem.n_wires)).to(device).requires_grad_()
    layer = QuantumLayer(circuit, simulator="pauli", max_weight=problem.max_weight, noise=noise)
    with torch.no_grad():
        layer(x[:1])  # records the circuit and builds its steps

    def step() -> list[Tensor]:
        sums = layer(x).sum(1)
        return [sums.detach(), *torch.autograd.grad(sums.sum(), [x, circuit.weight])]

    return step


def _monoprop(problem: Problem) -> Step:
    import monoprop as mp

    circuit, n_wires = Lattice(problem), problem.n_wires
    x = 0.5 * torch.randn(BATCH, n_wires).double().numpy()
    reads_x = np.array([word == "X" for word, _ in circuit.gates])
    columns = np.array([wires[0] for _, wires in circuit.gates])[reads_x]

    def operator(terms: dict[Any, float]) -> Any:
        return mp.PauliOperator(terms, num_qubits=n_wires)

    total_z = operator({mp.Pauli("Z", wire): 1.0 for wire in range(n_wires)})
    propagator = mp.PauliPropagator(total_z, [], cutoff=problem.max_weight)
    gates = [mp.ExpGate(operator({mp.Pauli(*gate): -0.5})) for gate in circuit.gates]
    propagator.build_graph(mp.Circuit(gates, n_wires))
    function = propagator.expectation_value_and_gradient_functional(pare_threshold=1e-12)

    def step() -> list[np.ndarray]:
        angles = np.empty((BATCH, len(gates)))
        angles[:, reads_x], angles[:, ~reads_x] = x[:, columns], circuit.weight.detach().numpy()
        sums, gradients = map(np.array, zip(*map(function, angles), strict=True))
        of_x = gradients[:, reads_x] @ np.eye(n_wires)[columns]
        return [sums, of_x, gradients[:, ~reads_x].sum(0)]

    return step


def _builders(problem: Problem, device: str) -> dict[str, Callable[[], Step]]:
    return {OURS: partial(_ours, problem, device), PEER: partial(_monoprop, problem)}


def cases(device: str) -> list[Case]:
    noisy = partial(_ours, PROBLEMS[0], device, Noise(depolarizing=0.01, dephasing=0.005))
    return [
        *(Case(problem.label, _builders(problem, device), 1e-4) for problem in PROBLEMS),
        Case(f"{PROBLEMS[0].label}, with noise", {OURS: noisy}),
    ]


def _peak_mebibytes() -> str:
    status = Path("/proc/self/status")
    found = re.search(r"VmHWM:\s+(\d+)", status.read_text()) if status.exists() else None
    return f"{int(found[1]) >> 10:,}" if found else ""


def _build_alone(problem: Problem, name: str, device: str) -> tuple[float, str, str]:
    """Seconds to build, and the process's peak memory before that and after a step of qtorch."""
    _builders(WARM_UP, device)[name]()()
    before, start = _peak_mebibytes(), time.perf_counter()
    step = _builders(problem, device)[name]()
    seconds = time.perf_counter() - start
    if name == OURS:
        step()
    return seconds, before, _peak_mebibytes()


def extra(device: str) -> str:
    lines = [
        "Building is all that comes before the first step, in a new process whose code is loaded "
        "and compiled. qtorch's includes recording the circuit and running one sample. Peak memory "
        "is that of qtorch's whole process, after a training step and before building.\n",
        "| Case | qtorch builds, s | monoprop builds, s | Peak, MiB | Before, MiB |",
        "| --- | --: | --: | --: | --: |",
    ]
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as fresh:
        for problem in PROBLEMS:
            seconds, before, peak = fresh.submit(_build_alone, problem, OURS, device).result()
            try:
                theirs = f"{fresh.submit(_build_alone, problem, PEER, device).result()[0]:.2f}"
            except ImportError:
                theirs = "not installed"
            lines.append(f"| {problem.label} | {seconds:.2f} | {theirs} | {peak} | {before} |")
    return "\n".join(lines)
