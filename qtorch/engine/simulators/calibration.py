"""A device's channel after each gate on each set of wires. It is kept as text, and so can be
pickled, compared and written into an exported graph without Qiskit."""

import functools
import json
from typing import Any

import numpy as np

from qtorch.engine.compile.channels import MEASURE
from qtorch.engine.compile.kinds import names_of
from qtorch.engine.compile.operations import Wires
from qtorch.support.constants import Constant

UNLISTED = ("refuse", "warn", "ideal")
ALL_WIRES = ""
ROUNDING = 1e-12
_NEVER_PLAYED = ("globalphase",)


class Calibration:
    """
    Args:
        transfers: the distinct channels, as matrices over Pauli strings.
        gates: for each gate's name, and under `wires_key` or `ALL_WIRES`, the place of its channel
            in `transfers`, or None if the device runs it without error.
        unlisted: what to do about any other gate.
    """

    def __init__(
        self, transfers: list[Any], gates: dict[str, dict[str, int | None]], unlisted: str
    ) -> None:
        matrices = [np.array(transfer, dtype=float) for transfer in transfers]
        self.transfers = [Constant(matrix) for matrix in matrices]
        self.is_pauli = [_vanishes(matrix - np.diag(matrix.diagonal())) for matrix in matrices]
        self.keeps_z = [_keeps_z(matrix) for matrix in matrices]
        self.gates = gates
        self.unlisted = unlisted

    def lists(self, name: str, wires: Wires) -> bool:
        entries = self._entries(name)
        is_free = name in (MEASURE, *_NEVER_PLAYED)
        return is_free or wires_key(wires) in entries or ALL_WIRES in entries

    def channel(self, name: str, wires: Wires) -> int | None:
        """The place in `transfers` of the channel that goes with an operation, if it has one."""
        entries = self._entries(name)
        place = entries.get(wires_key(wires), entries.get(ALL_WIRES))
        if place is not None and len(self.transfers[place].values) != 4 ** len(wires):
            raise ValueError(
                f"the noise model's error for {name} is on another number of qubits than the "
                f"gate on wires {list(wires)}"
            )
        return place

    def _entries(self, name: str) -> dict[str, int | None]:
        """Qiskit has two names for some gates. The one that the circuit uses goes first."""
        same = name, *names_of(name)
        return next((self.gates[other] for other in same if other in self.gates), {})

    def complaint(self, operations: list[tuple[str, Wires]]) -> str:
        """About operations that it does not list."""
        shown = ", ".join(f"{name} on {list(wires)}" for name, wires in operations[:5])
        more = f" and {len(operations) - 5} more" if operations[5:] else ""
        return (
            f"the noise model has no entry for {shown}{more}. It knows "
            f"{', '.join(sorted(self.gates))}, some only on certain wires and in one direction. "
            "Transpile the circuit for the device, or pass unlisted='ideal' to Noise.from_qiskit "
            "to run such gates without noise"
        )


def wires_key(wires: Wires) -> str:
    return ",".join(map(str, wires))


@functools.lru_cache(maxsize=8)
def read(text: str) -> Calibration:
    return Calibration(**json.loads(text))


def _vanishes(entries: np.ndarray) -> bool:
    return bool(np.abs(entries).max() < ROUNDING)


def _keeps_z(transfer: np.ndarray) -> bool:
    """Whether the new expectations of strings of I and Z depend only on those of such strings."""
    is_plain = np.array([set(np.base_repr(k, 4)) <= set("03") for k in range(len(transfer))])
    return _vanishes(transfer[is_plain][:, ~is_plain])
