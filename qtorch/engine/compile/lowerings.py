"""Gates as rotations and CNOTs, global phase included. `gates` gives them their names.

Wire 0 of a gate is the most significant bit of its matrix, and controls come first.
Operations are listed in the order in which they act.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise
from math import pi

from qtorch.engine.compile.operations import Angle, Cnot, Operation, Rotation, Wires, X, Y, Z

Operations = list[Operation]
Lowering = Callable[..., Operations]  # (wires, *angles)

HALF_TURN = Angle(offset=pi)


def inverted(operations: Operations) -> Operations:
    return [operation.inverse() for operation in reversed(operations)]


def _rotation(axis: int) -> Lowering:
    return lambda wires, angle: [Rotation(axis, wires[0], angle)]


def fixed(lower: Lowering, half_turns: float) -> Lowering:
    return lambda wires: lower(wires, HALF_TURN * half_turns)


def on_last_wire(lower: Lowering) -> Lowering:
    """The one-wire gate on the last wire, controlled by all the others."""
    return lambda wires, *angles: [
        replace(rotation, controls=wires[:-1]) for rotation in lower(wires[-1:], *angles)
    ]


rx, ry, rz = _rotation(X), _rotation(Y), _rotation(Z)


def phase(wires: Wires, angle: Angle) -> Operations:
    """exp(i angle) where all the wires are 1; a global phase if there are none."""
    return [Rotation(Z, None, angle * -2.0, wires)]


def pauli_power(rotation: Lowering, power: float) -> Lowering:
    angle = HALF_TURN * power
    return lambda wires: rotation(wires, angle) + phase((), angle * 0.5)


x, y, sx = pauli_power(rx, 1), pauli_power(ry, 1), pauli_power(rx, 0.5)


def hadamard(wires: Wires) -> Operations:
    return ry(wires, HALF_TURN * 0.5) + x(wires)


def rot(wires: Wires, phi: Angle, theta: Angle, omega: Angle) -> Operations:
    return rz(wires, phi) + ry(wires, theta) + rz(wires, omega)


def r(wires: Wires, theta: Angle, phi: Angle) -> Operations:
    return rz(wires, -phi) + rx(wires, theta) + rz(wires, phi)


def u3(wires: Wires, theta: Angle, phi: Angle, lam: Angle) -> Operations:
    return rot(wires, lam, theta, phi) + phase((), phi * 0.5) + phase((), lam * 0.5)


def u2(wires: Wires, phi: Angle, lam: Angle) -> Operations:
    return u3(wires, HALF_TURN * 0.5, phi, lam)


def u4(wires: Wires, theta: Angle, phi: Angle, lam: Angle, gamma: Angle) -> Operations:
    return u3(wires, theta, phi, lam) + phase((), gamma)


def multi_x(wires: Wires) -> Operations:
    return [Cnot(*wires)] if len(wires) == 2 else on_last_wire(x)(wires)


def inside(outer: Operations, inner: Operations) -> Operations:
    """`inner` in the basis that `outer` leads to."""
    return outer + inner + inverted(outer)


def multi_x_on_zeros(wires: Wires) -> Operations:
    return inside([op for wire in wires[:-1] for op in x((wire,))], multi_x(wires))


def swap(wires: Wires) -> Operations:
    return inside([Cnot(*wires)], [Cnot(*wires[::-1])])


def multi_rz(wires: Wires, angle: Angle) -> Operations:
    return inside([Cnot(wire, wires[-1]) for wire in wires[:-1]], rz(wires[-1:], angle))


def rxx(wires: Wires, angle: Angle) -> Operations:
    return inside([Cnot(*wires)], rx(wires, angle))


def ryy(wires: Wires, angle: Angle) -> Operations:
    """Under the CNOT, YY is -X Z. In this form it fuses with an RXX on the same wires."""
    return inside([Cnot(*wires)], rx(wires, -angle) + on_last_wire(rx)(wires[::-1], angle * 2))


def rzx(wires: Wires, angle: Angle) -> Operations:
    return inside(ry(wires[1:], HALF_TURN * -0.5), multi_rz(wires, angle))


def ecr(wires: Wires) -> Operations:
    return rzx(wires, HALF_TURN * 0.5) + x(wires)


def on_01_10(lower: Lowering) -> Lowering:
    """The one-wire gate on the two levels |01> and |10>."""
    return lambda wires, *angles: inside([Cnot(*wires)], on_last_wire(lower)(wires[::-1], *angles))


def xx_plus_yy(wires: Wires, theta: Angle, beta: Angle) -> Operations:
    return on_01_10(r)(wires, theta, -beta)


def xx_minus_yy(wires: Wires, theta: Angle, beta: Angle) -> Operations:
    return inside(x(wires[1:]), on_01_10(r)(wires, theta, beta))


def iswap(wires: Wires) -> Operations:
    return inside([Cnot(*wires)], phase(wires[1:], HALF_TURN * 0.5)) + swap(wires)


def cswap(wires: Wires) -> Operations:
    return inside([Cnot(wires[2], wires[1])], multi_x(wires))


def rccx(wires: Wires) -> Operations:
    return phase(wires[::2], HALF_TURN) + on_last_wire(rx)(wires, -HALF_TURN)


def rc3x(wires: Wires) -> Operations:
    outer = (*wires[:2], wires[3])
    return on_last_wire(rz)(outer, -HALF_TURN) + on_last_wire(rx)(wires, -HALF_TURN)


def qft(wires: Wires) -> Operations:
    operations: Operations = []
    for place, wire in enumerate(wires):
        operations += hadamard((wire,))
        for distance, other in enumerate(wires[place + 1 :], start=1):
            operations += phase((wire, other), HALF_TURN * 0.5**distance)
    for place in range(len(wires) // 2):
        operations += swap((wires[place], wires[~place]))
    return operations


def pauli_rotation(letters: str, wires: Wires, angle: Angle) -> Operations:
    """exp(-i angle P / 2) as one rotation, however long the string P is.

    Ladders of CNOTs gather P's flips, and then its signs, on one wire. With an even number of Y
    they leave an X there, which must turn into a Y before it can take signs.
    """
    flips = [wire for wire, letter in zip(wires, letters, strict=True) if letter in "XY"]
    signs = {wire for wire, letter in zip(wires, letters, strict=True) if letter in "YZ"}
    if not flips:
        return multi_rz(tuple(sorted(signs)), angle) if signs else phase((), angle * -0.5)
    pivot = flips[-1]
    outer: Operations = []
    for wire, following in pairwise(flips):
        outer.append(Cnot(following, wire))
        signs ^= {following} if wire in signs else set()
    angle = angle * (-1.0) ** (letters.count("Y") // 2)
    if not signs:
        return inside(outer, rx((pivot,), angle))
    if pivot not in signs:
        outer += rz((pivot,), HALF_TURN * 0.5)
    outer += [Cnot(*pair) for pair in pairwise([*sorted(signs - {pivot}), pivot])]
    return inside(outer, ry((pivot,), angle))


def double_excitation(wires: Wires, angle: Angle) -> Operations:
    """An RY on the two levels |0011> and |1100>, which the CNOTs take to |0111> and |1111>."""
    first, second, third, fourth = wires
    outer: Operations = [Cnot(first, second), Cnot(first, third), Cnot(first, fourth)]
    return inside([*outer, Cnot(third, second)], [Rotation(Y, first, angle, wires[1:])])


def permutation(pattern: Sequence[int], wires: Wires) -> Operations:
    """Wire k ends with what wire `pattern[k]` held."""
    held = list(range(len(wires)))
    operations: Operations = []
    for place, wanted in enumerate(pattern):
        if (source := held.index(wanted)) != place:
            operations += swap((wires[place], wires[source]))
            held[place], held[source] = wanted, held[place]
    return operations


def with_controls(operations: Operations, controls: Wires, values: Sequence[int]) -> Operations:
    """The operations where each control has its value.

    A change of basis at both ends needs no controls, and nor do CNOTs that cancel each other.
    """
    depth = 0
    while 2 * depth + 1 < len(operations) and operations[depth] == operations[~depth].inverse():
        depth += 1
    outer, middle = operations[:depth], operations[depth : len(operations) - depth]
    cnots_are_free = _cancel([step for step in middle if isinstance(step, Cnot)])
    inner: Operations = []
    for step in middle:
        if isinstance(step, Rotation):
            inner.append(replace(step, controls=controls + step.controls))
        else:
            inner += [step] if cnots_are_free else multi_x((*controls, step.control, step.target))
    return inside(outer + _to_ones(controls, values), inner)


def _cancel(cnots: list[Cnot]) -> bool:
    parities = {wire: {wire} for cnot in cnots for wire in (cnot.control, cnot.target)}
    for cnot in cnots:
        parities[cnot.target] ^= parities[cnot.control]
    return all(parity == {wire} for wire, parity in parities.items())


def _to_ones(wires: Wires, values: Sequence[int]) -> Operations:
    """Take these values to all ones. Once one wire is 1, CNOTs flip the others for free."""
    zeros = [wire for wire, value in zip(wires, values, strict=True) if not value]
    if len(zeros) == len(wires):
        return rx(wires, HALF_TURN) + [Cnot(wires[0], wire) for wire in zeros[1:]]
    one = wires[list(values).index(1)]
    return [Cnot(one, wire) for wire in zeros]
