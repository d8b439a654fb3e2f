"""Turn gates between neighbouring wires into the sites of a matrix product state, exactly.

A controlled gate is Σ_a |a><a| ⊗ U^a, so it doubles the bond that it crosses. Nothing is truncated.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from qtorch.engine import Angle, Cnot, Gate, X, Y, Z, lower
from qtorch.support import memory
from qtorch.support.constants import Constant
from qtorch.support.host import widest_dtype

MAX_CROSSINGS = 6
CONTROL, NOT, PHASE = range(3, 6)  # after the axes X, Y and Z
LEFT, RIGHT = -1, 1
ALTERNATIVE = "use simulator='statevector', with blocks= if there are many wires"


class Action(NamedTuple):
    """What one operation does on one wire, and on which side it opens a bond (0: none)."""

    kind: int
    side: int


class Chain:
    """Wires that undergo the same actions are built together, so the work is vectorised."""

    def __init__(self, n_wires: int, gates: Iterable[Gate]) -> None:
        history: list[list[tuple[Action, Angle]]] = [[] for _ in range(n_wires)]
        for gate in gates:
            for wire, action, angle in _actions(gate):
                history[wire].append((action, angle))
        self._groups: dict[tuple[Action, ...], list[int]] = defaultdict(list)
        for wire, steps in enumerate(history):
            self._groups[tuple(action for action, _ in steps)].append(wire)
        crossings = max(sum(a.side == RIGHT for a in actions) for actions in self._groups)
        if crossings > MAX_CROSSINGS:
            raise ValueError(
                f"the circuit is no shallow chain: {crossings} controlled gates join one pair of "
                f"wires, and a matrix product state takes {MAX_CROSSINGS}; {ALTERNATIVE}"
            )
        self.bond = 1 << crossings
        kinds = {action.kind for actions in self._groups for action in actions}
        self._is_real = kinds <= {Y, CONTROL, NOT}
        order = [wire for wires in self._groups.values() for wire in wires]
        angles = [angle for wire in order for _, angle in history[wire]]
        self._places = Constant(np.argsort(order))
        # An angle without a column reads the zero that `sites` appends.
        self._columns = Constant([-1 if a.column is None else a.column for a in angles])
        self._scales = Constant(np.array([a.scale for a in angles], float))
        self._offsets = Constant(np.array([a.offset for a in angles], float))

    def sites(self, angles: Tensor) -> Tensor:
        """Gate angles (..., p) -> (..., n_wires, 2, bond, bond)."""
        batch = angles.shape[:-1]
        device = angles.device
        padded = nn.functional.pad(angles.to(widest_dtype(angles)), (0, 1))
        count = 8 * batch.numel() * len(self._places.values)
        memory.require_states(count, 2 * (self.bond - 1).bit_length(), padded.dtype, device)
        chosen = padded[..., self._columns.on(device, torch.int64)]
        half = (chosen * self._scales.like(padded) + self._offsets.like(padded)) / 2
        sizes = [len(actions) * len(wires) for actions, wires in self._groups.items()]
        built = [
            self._build(actions, part.reshape(*batch, len(wires), len(actions)))
            for (actions, wires), part in zip(
                self._groups.items(), half.split(sizes, -1), strict=True
            )
        ]
        return torch.cat(built, -4).index_select(-4, self._places.on(device))

    def _build(self, actions: tuple[Action, ...], half: Tensor) -> Tensor:
        dtype = half.dtype if self._is_real else half.dtype.to_complex()
        site = torch.eye(2, 1, dtype=dtype, device=half.device).view(2, 1, 1)  # |0>
        site = site.expand(*half.shape[:-1], -1, -1, -1)
        for action, angle in zip(actions, half[..., None, None, :].unbind(-1), strict=True):
            zero, one = site.unbind(-3)
            changed = torch.stack(_act(action.kind, angle, zero, one), -3)
            if not action.side:
                site = changed
                continue
            idle = site - changed if action.kind == CONTROL else site
            axis = -2 if action.side == LEFT else -1
            site = torch.stack([idle, changed], axis).flatten(axis - 1, axis)
        return nn.functional.pad(
            site, (0, self.bond - site.shape[-1], 0, self.bond - site.shape[-2])
        )


def _act(kind: int, half: Tensor, zero: Tensor, one: Tensor) -> tuple[Tensor, Tensor]:
    if kind == CONTROL:
        return torch.zeros_like(zero), one
    if kind == NOT:
        return one, zero
    cos, sin = half.cos(), half.sin()
    if kind == Y:
        return cos * zero - sin * one, cos * one + sin * zero
    if kind == X:
        return cos * zero - 1j * sin * one, cos * one - 1j * sin * zero
    if kind == Z:
        return (cos - 1j * sin) * zero, (cos + 1j * sin) * one
    return zero, (cos - 1j * sin) * one


def _actions(gate: Gate) -> Iterator[tuple[int, Action, Angle]]:
    if gate.wires and max(gate.wires) - min(gate.wires) > 1 and gate.name != "globalphase":
        raise ValueError(
            f"the circuit is no shallow chain: {gate.name} joins wires {list(gate.wires)}, but a "
            f"matrix product state takes gates on one wire or two neighbours; {ALTERNATIVE}"
        )
    for operation in lower(gate):
        if isinstance(operation, Cnot):
            kind, angle, wires = NOT, Angle(), [operation.control, operation.target]
        elif operation.target is None:
            kind, angle, wires = PHASE, operation.angle, list(operation.controls)
        else:
            kind, angle = operation.axis, operation.angle
            wires = [*operation.controls, operation.target]
        if len(wires) == 1:
            yield wires[0], Action(kind, 0), angle
        elif wires:
            control, target = wires
            yield control, Action(CONTROL, target - control), Angle()
            yield target, Action(kind, control - target), angle
