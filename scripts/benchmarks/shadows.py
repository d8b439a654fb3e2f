"""Classical shadows of an entangled state (four layers of RY, RZ and a ring of CNOTs), and the
models deployed from them. Cases are wires x snapshots.

"collect" runs the circuit and draws the snapshots. "estimate" starts from arrays of bases and bits
and gives the mean of every Pauli string of weight 1 and 2; both libraries must agree. PennyLane
uses `default.qubit`, as `lightning.qubit` takes no shadows, and `qml.ClassicalShadow`. It is called
on slices of the shots and of the strings, because one call would take several GiB and be slower.
"""

import subprocess
import sys
import time
from functools import partial
from importlib.metadata import version
from typing import Any

import numpy as np
import torch

from qtorch import ClassicalShadow, FlippedLayer, FourierSurrogate, QuantumLayer, circuits
from qtorch.shadows import deploy, local_paulis
from scripts.benchmarks.harness import Case, Step, median_seconds

SIZES = [(4, 1000), (10, 100_000), (14, 2000)]
AMPLITUDES_PER_CALL = 1 << 20
LETTERS_PER_CALL = 1 << 20
MILLION = """
import sys, time
from qtorch import ClassicalShadow, circuits
circuit = circuits.HardwareEfficient(20, 6).to(sys.argv[1])
start = time.perf_counter()
ClassicalShadow.collect(circuit, 20, 1_000_000)
print(time.perf_counter() - start, open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


def collect(n_wires: int, n_snapshots: int, device: str) -> Step:
    circuit = circuits.HardwareEfficient(n_wires, 4).to(device)
    return lambda: [ClassicalShadow.collect(circuit, n_wires, n_snapshots).bits]


def pennylane_collect(n_wires: int, n_snapshots: int) -> Step:
    import pennylane as qml

    weight = circuits.HardwareEfficient(n_wires, 4).weight.numpy(force=True)
    state = qml.QNode(partial(_gates, qml, weight), qml.device("default.qubit"))

    @qml.qnode(qml.device("default.qubit"))
    def measure(amplitudes: Any) -> Any:
        qml.StatePrep(amplitudes, range(n_wires))
        return qml.classical_shadow(range(n_wires))

    shots = min(n_snapshots, AMPLITUDES_PER_CALL >> n_wires)
    slices = [min(shots, n_snapshots - start) for start in range(0, n_snapshots, shots)]

    def step() -> list[Any]:
        amplitudes = state()
        return [np.concatenate([qml.set_shots(measure, n)(amplitudes)[0] for n in slices])]

    return step


def _gates(qml: Any, weight: Any) -> Any:
    for layer in weight:
        for wire, (y, z) in enumerate(layer.tolist()):
            qml.RY(y, wire)
            qml.RZ(z, wire)
        for wire in range(len(layer)):
            qml.CNOT([wire, (wire + 1) % len(layer)])
    return qml.state()


def _record(n_wires: int, n_snapshots: int) -> ClassicalShadow:
    return ClassicalShadow.collect(circuits.HardwareEfficient(n_wires, 4), n_wires, n_snapshots)


def estimate(n_wires: int, n_snapshots: int) -> Step:
    record, strings = _record(n_wires, n_snapshots), local_paulis(n_wires)
    return lambda: [ClassicalShadow(record.bases, record.bits).expectations(strings, "mean")]


def pennylane_estimate(n_wires: int, n_snapshots: int) -> Step:
    import pennylane as qml

    record = _record(n_wires, n_snapshots)
    words = [qml.pauli.string_to_pauli_word(string) for string in local_paulis(n_wires)]
    size = max(1, LETTERS_PER_CALL // record.bits.size)

    def step() -> list[Any]:
        shadow = qml.ClassicalShadow(record.bits, record.bases)
        return [np.hstack([shadow.expval(words[k : k + size]) for k in range(0, len(words), size)])]

    return step


def cases(device: str) -> list[Case]:
    return [
        Case(
            f"collect {n} x {t:,}",
            {
                "qtorch": partial(collect, n, t, device),
                "PennyLane": partial(pennylane_collect, n, t),
            },
            tolerance=None,
        )
        for n, t in SIZES
    ] + [
        Case(
            f"estimate {n} x {t:,}",
            {"qtorch": partial(estimate, n, t), "PennyLane": partial(pennylane_estimate, n, t)},
            tolerance=1e-9,
        )
        for n, t in SIZES
    ]


@torch.no_grad()
def _milliseconds(model: torch.nn.Module, x: torch.Tensor) -> str:
    return f"{1e3 * median_seconds(lambda: [model(x)], x.device.type)[0]:.3g} ms"


def extra(device: str) -> str:
    command = [sys.executable, "-c", MILLION, device]
    seconds, kibibytes = map(float, subprocess.check_output(command, text=True).split())
    layer = FlippedLayer(circuits.HardwareEfficient(10, 4), 10, 43, 10).to(device)
    x = torch.randn(256, 43, device=device)
    calls = [f"{_milliseconds(deploy(layer, n), x)} from {n:,}" for n in (1000, 1_000_000)]
    lines = [
        f"A million snapshots of 20 entangled wires take {seconds:.1f} s in a new process, whose "
        f"memory peaks at {kibibytes / 2**20:.2f} GiB, torch included.",
        f"A deployed layer (43 -> 10, batch 256) takes {' and '.join(calls)} snapshots. With its "
        f"circuit of 10 wires it takes {_milliseconds(layer, x)}.",
    ]
    for n_wires, depth, n_features in [(4, 2, 4), (6, 2, 6), (8, 2, 8), (12, 3, 4)]:
        circuit = circuits.Chain(
            *(
                part
                for _ in range(depth)
                for part in (
                    circuits.AngleEncoding(n_wires, n_features),
                    circuits.HardwareEfficient(n_wires),
                )
            )
        )
        quantum = QuantumLayer(circuit, n_wires).to(device)
        start = time.perf_counter()
        surrogate = FourierSurrogate(quantum)
        fitting, x = time.perf_counter() - start, torch.randn(256, n_features, device=device)
        lines.append(
            f"The surrogate of {n_wires} wires and {surrogate.n_queries:,} grid points is fitted "
            f"in {fitting:.2g} s. A batch of 256 takes it {_milliseconds(surrogate, x)}, and the "
            f"circuit {_milliseconds(quantum, x)}."
        )
    return "\n".join(f"- {line}" for line in [*lines, f"Peer: pennylane {version('pennylane')}."])
