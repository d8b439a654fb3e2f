"""Encodings and ansatzes, and tools to draw, check, export and import circuits.

The encodings and ansatzes use device methods only, so they also run on TorchQuantum.

Examples:
    >>> import torch
    >>> import qtorch
    >>> from qtorch import circuits
    >>> circuit = circuits.Chain(circuits.AngleEncoding(3), circuits.HardwareEfficient(3, depth=2))
    >>> qtorch.QuantumLayer(circuit)(torch.zeros(5, 3)).shape
    torch.Size([5, 3])
"""

from qtorch.circuits.ansatzes import HardwareEfficient, MeanField, StronglyEntangling
from qtorch.circuits.chain import Chain
from qtorch.circuits.cutoffs import convergence
from qtorch.circuits.encodings import AmplitudeEncoding, AngleEncoding, Reuploading
from qtorch.circuits.export import to_qasm, to_qiskit
from qtorch.circuits.imported import from_qasm, from_qiskit
from qtorch.circuits.inspection import draw, summary
from qtorch.circuits.modifiers import Controlled, Inverse, OnWires
from qtorch.circuits.pennylane.layer import PennyLaneLayer, from_pennylane
from qtorch.circuits.trainability import gradient_variance
from qtorch.circuits.trotter import Trotter

__all__ = [
    "AmplitudeEncoding",
    "AngleEncoding",
    "Chain",
    "Controlled",
    "HardwareEfficient",
    "Inverse",
    "MeanField",
    "OnWires",
    "PennyLaneLayer",
    "Reuploading",
    "StronglyEntangling",
    "Trotter",
    "convergence",
    "draw",
    "from_pennylane",
    "from_qasm",
    "from_qiskit",
    "gradient_variance",
    "summary",
    "to_qasm",
    "to_qiskit",
]
