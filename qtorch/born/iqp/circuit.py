"""The gates of an IQP Born machine, as an ordinary circuit."""

import operator
from collections.abc import Iterable, Sequence
from itertools import combinations
from math import comb

import torch
from torch import Tensor, nn

from qtorch.circuits.parts import Device
from qtorch.support.checks import check_positive

Gates = int | Iterable[str | Sequence[int]]
MAX_LISTED_GATES = 10_000_000


class IQPCircuit(nn.Module):
    """Π_j exp(i θ_j X^(g_j)). The buffer `gates` (gates, k) has each one's wires, padded with n.

    The `state_dict` holds the gates, so loading weights also restores where they act.
    """

    gates: Tensor

    def __init__(self, n_wires: int, gates: Gates, jitter: float) -> None:
        super().__init__()
        check_positive(n_wires=n_wires)
        self.n_wires = operator.index(n_wires)
        listed = _listed(gates, self.n_wires)
        width = max(map(len, listed))
        padded = [wires + (self.n_wires,) * (width - len(wires)) for wires in listed]
        self.register_buffer("gates", torch.tensor(padded))
        self.theta = nn.Parameter(jitter * torch.randn(len(listed)))

    def forward(self, qdev: Device) -> None:
        for padded, angle in zip(self.gates.tolist(), (-2 * self.theta).unbind(-1), strict=True):
            first, *others = [wire for wire in padded if wire < self.n_wires]
            if len(others) == 1:
                qdev.rxx(wires=[first, *others], params=angle)
                continue
            for wire in others:
                qdev.cnot(wires=[first, wire])
            qdev.rx(wires=first, params=angle)
            for wire in others:
                qdev.cnot(wires=[first, wire])

    def extra_repr(self) -> str:
        return f"{self.n_wires}, gates={len(self.gates)}"


def count_gates(n_wires: int, order: int) -> int:
    """How many sets of 1 to `order` wires there are."""
    return sum(comb(n_wires, size) for size in range(1, min(order, n_wires) + 1))


def _listed(gates: Gates, n_wires: int) -> list[tuple[int, ...]]:
    if isinstance(gates, Iterable):
        given = gates.tolist() if hasattr(gates, "tolist") else gates
        if not (listed := [_wires_of(gate, n_wires) for gate in given]):
            raise ValueError("gates is empty; give at least one, or a largest number of wires")
        return listed
    check_positive(gates=gates)
    if (count := count_gates(n_wires, gates)) > MAX_LISTED_GATES:
        raise ValueError(
            f"gates={gates} on {n_wires} wires makes {count:,} gates, and the limit is "
            f"{MAX_LISTED_GATES:,}; lower it, or list the gates' wires"
        )
    sizes = range(1, min(gates, n_wires) + 1)
    return [wires for size in sizes for wires in combinations(range(n_wires), size)]


def _wires_of(gate: str | Sequence[int], n_wires: int) -> tuple[int, ...]:
    wires: tuple[int, ...] = ()
    if isinstance(gate, str):
        if len(gate) == n_wires and not gate.strip("01"):
            wires = tuple(wire for wire, bit in enumerate(gate) if bit == "1")
    elif isinstance(gate, Iterable) and all(hasattr(wire, "__index__") for wire in gate):
        wires = tuple(map(operator.index, gate))
    if not wires or len(set(wires)) < len(wires) or not 0 <= min(wires) <= max(wires) < n_wires:
        raise ValueError(
            f"a gate must list distinct wires from 0 to {n_wires - 1}, such as (0, 1), or be a "
            f"string of {n_wires} bits with at least one 1; got {gate!r:.80}"
        )
    return wires
