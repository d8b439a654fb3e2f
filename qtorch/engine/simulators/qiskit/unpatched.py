"""Importing TorchQuantum replaces `QuantumCircuit.unitary` by a version that Qiskit cannot use."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from qiskit import QuantumCircuit
from qiskit.circuit.library import UnitaryGate

_lock = threading.RLock()


def _unitary(circuit: QuantumCircuit, matrix: Any, qubits: Any, label: str | None = None) -> Any:
    gate = UnitaryGate(matrix, label=label)
    if gate.num_qubits == 1:  # one gate on each of the qubits
        qubits = [qubits]
    return circuit.append(gate, qubits)


@contextmanager
def qiskits_own_unitary() -> Iterator[None]:
    """For code in which Qiskit expands gates such as `initialize`, which call that method."""
    with _lock:
        found = QuantumCircuit.unitary
        if found.__module__.startswith("torchquantum"):
            QuantumCircuit.unitary = _unitary
        try:
            yield
        finally:
            QuantumCircuit.unitary = found
