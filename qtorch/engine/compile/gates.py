"""The gate table: every named TorchQuantum gate as rotations and CNOTs, global phase included.

Wire 0 of a gate is the most significant bit of its matrix, and controls come first.
Operations are listed in the order in which they act.
"""

from collections.abc import Callable
from dataclasses import replace
from math import pi
from typing import NamedTuple

from qtorch.engine.compile.operations import Angle, Cnot, Operation, Rotation, Wires, X, Y, Z

Operations = list[Operation]
Lowering = Callable[..., Operations]  # (wires, *angles)


class Gate(NamedTuple):
    """One use of a named gate."""

    name: str
    wires: Wires
    angles: tuple[Angle, ...] = ()
    inverse: bool = False


class DenseGate(NamedTuple):
    """One use of a gate whose matrix is given at run time."""

    wires: Wires  # controls first
    n_controls: int = 0
    inverse: bool = False
    checked: bool = False  # whether a matrix that is not unitary is refused


class Definition(NamedTuple):
    n_wires: int | None  # None: any number
    n_angles: int
    lower: Lowering


HALF_TURN = Angle(offset=pi)


def _rotation(axis: int) -> Lowering:
    return lambda wires, angle: [Rotation(axis, wires[0], angle)]


def _fixed(lower: Lowering, half_turns: float) -> Lowering:
    return lambda wires: lower(wires, HALF_TURN * half_turns)


def _controlled(lower: Lowering) -> Lowering:
    """The one-wire gate on the last wire, controlled by all the others."""
    return lambda wires, *angles: [
        replace(rotation, controls=wires[:-1]) for rotation in lower(wires[-1:], *angles)
    ]


_rx, _ry, _rz = _rotation(X), _rotation(Y), _rotation(Z)


def _phase(wires: Wires, angle: Angle) -> Operations:
    """exp(i angle) where all the wires are 1; a global phase if there are none."""
    return [Rotation(Z, None, angle * -2.0, wires)]


def _pauli_power(rotation: Lowering, power: float) -> Lowering:
    angle = HALF_TURN * power
    return lambda wires: rotation(wires, angle) + _phase((), angle * 0.5)


_x, _y, _sx = _pauli_power(_rx, 1), _pauli_power(_ry, 1), _pauli_power(_rx, 0.5)


def _hadamard(wires: Wires) -> Operations:
    return _ry(wires, HALF_TURN * 0.5) + _x(wires)


def _rot(wires: Wires, phi: Angle, theta: Angle, omega: Angle) -> Operations:
    return _rz(wires, phi) + _ry(wires, theta) + _rz(wires, omega)


def _r(wires: Wires, theta: Angle, phi: Angle) -> Operations:
    return _rz(wires, -phi) + _rx(wires, theta) + _rz(wires, phi)


def _u3(wires: Wires, theta: Angle, phi: Angle, lam: Angle) -> Operations:
    return _rot(wires, lam, theta, phi) + _phase((), phi * 0.5) + _phase((), lam * 0.5)


def _u2(wires: Wires, phi: Angle, lam: Angle) -> Operations:
    return _u3(wires, HALF_TURN * 0.5, phi, lam)


def _u4(wires: Wires, theta: Angle, phi: Angle, lam: Angle, gamma: Angle) -> Operations:
    return _u3(wires, theta, phi, lam) + _phase((), gamma)


def _multi_x(wires: Wires) -> Operations:
    return [Cnot(*wires)] if len(wires) == 2 else _controlled(_x)(wires)


def _inside(outer: Operations, inner: Operations) -> Operations:
    """`inner` in the basis that `outer` leads to."""
    return outer + inner + inverted(outer)


def _multi_x_on_zeros(wires: Wires) -> Operations:
    return _inside([op for wire in wires[:-1] for op in _x((wire,))], _multi_x(wires))


def _swap(wires: Wires) -> Operations:
    return _inside([Cnot(*wires)], [Cnot(*wires[::-1])])


def _multi_rz(wires: Wires, angle: Angle) -> Operations:
    return _inside([Cnot(wire, wires[-1]) for wire in wires[:-1]], _rz(wires[-1:], angle))


def _rxx(wires: Wires, angle: Angle) -> Operations:
    return _inside([Cnot(*wires)], _rx(wires, angle))


def _ryy(wires: Wires, angle: Angle) -> Operations:
    """Under the CNOT, YY is -X Z. In this form it fuses with an RXX on the same wires."""
    return _inside([Cnot(*wires)], _rx(wires, -angle) + _controlled(_rx)(wires[::-1], angle * 2))


def _rzx(wires: Wires, angle: Angle) -> Operations:
    return _inside(_ry(wires[1:], HALF_TURN * -0.5), _multi_rz(wires, angle))


def _on_01_10(lower: Lowering) -> Lowering:
    """The one-wire gate on the two levels |01> and |10>."""
    return lambda wires, *angles: _inside([Cnot(*wires)], _controlled(lower)(wires[::-1], *angles))


def _xx_plus_yy(wires: Wires, theta: Angle, beta: Angle) -> Operations:
    return _on_01_10(_r)(wires, theta, -beta)


def _xx_minus_yy(wires: Wires, theta: Angle, beta: Angle) -> Operations:
    return _inside(_x(wires[1:]), _on_01_10(_r)(wires, theta, beta))


def _iswap(wires: Wires) -> Operations:
    return _inside([Cnot(*wires)], _phase(wires[1:], HALF_TURN * 0.5)) + _swap(wires)


def _cswap(wires: Wires) -> Operations:
    return _inside([Cnot(wires[2], wires[1])], _multi_x(wires))


def _rccx(wires: Wires) -> Operations:
    return _phase(wires[::2], HALF_TURN) + _controlled(_rx)(wires, -HALF_TURN)


def _rc3x(wires: Wires) -> Operations:
    outer = (*wires[:2], wires[3])
    return _controlled(_rz)(outer, -HALF_TURN) + _controlled(_rx)(wires, -HALF_TURN)


def _qft(wires: Wires) -> Operations:
    operations: Operations = []
    for place, wire in enumerate(wires):
        operations += _hadamard((wire,))
        for distance, other in enumerate(wires[place + 1 :], start=1):
            operations += _phase((wire, other), HALF_TURN * 0.5**distance)
    for place in range(len(wires) // 2):
        operations += _swap((wires[place], wires[~place]))
    return operations


# Names and aliases, wires, angles, lowering.
_TABLE: list[tuple[str, int | None, int, Lowering]] = [
    ("i", 1, 0, lambda wires: []),
    ("paulix x", 1, 0, _x),
    ("pauliy y", 1, 0, _y),
    ("pauliz z", 1, 0, _fixed(_phase, 1)),
    ("hadamard h", 1, 0, _hadamard),
    ("shadamard sh", 1, 0, _fixed(_ry, 0.25)),
    ("s", 1, 0, _fixed(_phase, 0.5)),
    ("sdg", 1, 0, _fixed(_phase, -0.5)),
    ("t", 1, 0, _fixed(_phase, 0.25)),
    ("tdg", 1, 0, _fixed(_phase, -0.25)),
    ("sx", 1, 0, _sx),
    ("sxdg", 1, 0, _pauli_power(_rx, -0.5)),
    ("rx", 1, 1, _rx),
    ("ry", 1, 1, _ry),
    ("rz", 1, 1, _rz),
    ("phaseshift p u1", 1, 1, _phase),
    ("r", 1, 2, _r),
    ("u2", 1, 2, _u2),
    ("u3 u", 1, 3, _u3),
    ("rot", 1, 3, _rot),
    ("cnot cx", 2, 0, _multi_x),
    ("cy", 2, 0, _controlled(_y)),
    ("cz", 2, 0, _fixed(_phase, 1)),
    ("cs", 2, 0, _fixed(_phase, 0.5)),
    ("csdg", 2, 0, _fixed(_phase, -0.5)),
    ("csx", 2, 0, _controlled(_sx)),
    ("chadamard ch", 2, 0, _controlled(_hadamard)),
    ("swap", 2, 0, _swap),
    ("iswap", 2, 0, _iswap),
    ("sswap", 2, 0, _on_01_10(_sx)),
    ("dcx", 2, 0, lambda wires: [Cnot(*wires), Cnot(*wires[::-1])]),
    ("ecr echoedcrossresonance", 2, 0, lambda wires: _rzx(wires, HALF_TURN * 0.5) + _x(wires)),
    ("crx", 2, 1, _controlled(_rx)),
    ("cry", 2, 1, _controlled(_ry)),
    ("crz", 2, 1, _controlled(_rz)),
    ("cu1 cp cr cphase", 2, 1, _phase),
    ("cu2", 2, 2, _controlled(_u2)),
    ("cu3", 2, 3, _controlled(_u3)),
    ("crot", 2, 3, _controlled(_rot)),
    ("cu", 2, 4, _controlled(_u4)),
    ("rxx xx", 2, 1, _rxx),
    ("ryy yy", 2, 1, _ryy),
    ("rzz zz", 2, 1, _multi_rz),
    ("rzx zx", 2, 1, _rzx),
    ("singleexcitation", 2, 1, _on_01_10(_ry)),
    ("xxplusyy", 2, 2, _xx_plus_yy),
    ("xxminyy", 2, 2, _xx_minus_yy),
    ("toffoli ccx ccnot", 3, 0, _multi_x),
    ("ccz", 3, 0, _fixed(_phase, 1)),
    ("cswap", 3, 0, _cswap),
    ("rccx", 3, 0, _rccx),
    ("c3x", 4, 0, _multi_x),
    ("c3sx", 4, 0, _controlled(_sx)),
    ("rc3x", 4, 0, _rc3x),
    ("c4x", 5, 0, _multi_x),
    ("multicnot", None, 0, _multi_x),
    ("multixcnot", None, 0, _multi_x_on_zeros),
    ("multirz", None, 1, _multi_rz),
    ("qft", None, 0, _qft),
    ("globalphase", None, 1, lambda wires, angle: _phase((), angle)),
]
GATES = {name: Definition(*row) for names, *row in _TABLE for name in names.split()}  # type: ignore[arg-type]


def inverted(operations: Operations) -> Operations:
    return [operation.inverse() for operation in reversed(operations)]


def lower(gate: Gate) -> Operations:
    operations = GATES[gate.name].lower(gate.wires, *gate.angles)
    return inverted(operations) if gate.inverse else operations
