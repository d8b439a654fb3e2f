"""Checks and gate patterns that the circuits share."""

from typing import Any

import torch
from torch import Tensor, nn

from qtorch.engine import writes_to_graph

Device = Any  # a `tq.QuantumDevice`, or qtorch's recorder
TOPOLOGIES = ("ring", "chain", "full", "none")


def require_own_device(circuit: nn.Module, qdev: Device) -> None:
    if not hasattr(qdev, "paulirot"):
        raise TypeError(
            f"{type(circuit).__name__} cannot run on TorchQuantum's own simulator; put it in a "
            "QuantumLayer with backend='auto'"
        )


def check_axes(axes: str) -> None:
    if not axes or set(axes) - set("xyz"):
        raise ValueError(f"axes must be letters from 'xyz', such as 'yz', got {axes!r}")


def check_features(circuit: nn.Module, x: Tensor | None, n_features: int) -> Tensor:
    name = type(circuit).__name__
    if x is None:
        raise ValueError(f"{name} needs an input; pass x of shape (..., {n_features})")
    if x.size(-1) != n_features:
        raise ValueError(
            f"{name} takes {n_features} features but x has {x.size(-1)}; pass "
            f"n_features={x.size(-1)}, or put nn.Linear({x.size(-1)}, {n_features}) in front"
        )
    return x


def random_angles(*shape: int) -> nn.Parameter:
    return nn.Parameter(torch.empty(shape).uniform_(-torch.pi, torch.pi))


def rotate(qdev: Device, axes: str, angles: Tensor) -> None:
    """Rotate each wire about each axis. `angles` is ([batch,] wires, axes)."""
    if writes_to_graph(qdev):
        gates = [(f"r{axis}", wire) for wire in range(angles.shape[-2]) for axis in axes]
        qdev.rotate_all(gates, angles.flatten(-2))
        return
    for wire, row in enumerate(angles.unbind(-2)):
        for axis, angle in zip(axes, row.unbind(-1), strict=True):
            getattr(qdev, f"r{axis}")(wires=wire, params=angle)


def entangle(qdev: Device, n_wires: int, topology: str, gate: str = "cnot") -> None:
    """A ring of two wires is a single gate."""
    pairs = [[wire, wire + 1] for wire in range(n_wires - 1)]
    if topology == "ring" and n_wires > 2:
        pairs.append([n_wires - 1, 0])
    elif topology == "full":
        pairs = [[a, b] for a in range(n_wires) for b in range(a + 1, n_wires)]
    for pair in pairs if topology != "none" else []:
        getattr(qdev, gate)(wires=pair)
