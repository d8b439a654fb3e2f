"""Which gates and wires a Pauli measurement depends on."""

import functools
import heapq
from collections.abc import Iterator, Sequence
from itertools import count
from math import inf
from typing import NamedTuple

from qtorch.engine.compile.channels import Fault
from qtorch.engine.compile.frame import Frame, parity, to_blocks
from qtorch.engine.compile.gates import GATES, Gate, lower
from qtorch.engine.compile.operations import Angle
from qtorch.support.paulis import PauliString

PACKED_WIRES = 6  # independent groups are simulated together up to this width, to save calls
WINDOW_WIRES = 8  # overlapping cones likewise
MIN_GAIN = 3  # by which windows must shrink the state to pay for their calls
WIDEST_WINDOW = 40  # no machine holds a wider one


class Window(NamedTuple):
    n_wires: int
    gates: list[Gate]
    strings: list[PauliString]
    places: list[int]  # of its strings among all


def windows(gates: list[Gate], strings: Sequence[PauliString]) -> list[Window]:
    """Narrow circuits that each give some of the expectations, or none if they would not pay.

    In a shallow circuit a string depends only on nearby wires, although all are entangled.
    """
    whole = sum(
        2 ** len(group) for group in independent_groups(light_cone(gates, strings), strings)
    )
    limit, cones = min(WIDEST_WINDOW, (whole // MIN_GAIN).bit_length() - 1), []
    if limit < WINDOW_WIRES:
        return []
    linked = _LinkedGates(gates)
    for string in strings:
        cones.append(_cone(linked, [string], limit)[1])
        if len(cones[-1]) > limit:
            return []
    width = max(WINDOW_WIRES, max(map(len, cones)) + 1)
    groups: list[tuple[set[int], list[int]]] = []
    for place in sorted(range(len(strings)), key=lambda k: sorted(cones[k])):
        if not groups or len(groups[-1][0] | cones[place]) > width:
            groups.append((set(), []))
        groups[-1][0].update(cones[place])
        groups[-1][1].append(place)
    found = []
    for _, places in groups:
        own = [strings[k] for k in places]
        kept, wires = _cone(linked, own)
        found.append(Window(*_renumbered(sorted(wires) or [0], kept, own), places))
    return found if MIN_GAIN * sum(2**w.n_wires for w in found) < whole else []


class _LinkedGates:
    """Each gate knows those before it on its wires, so a cone costs only its own size."""

    def __init__(self, gates: list[Gate]) -> None:
        self._gates = gates
        self._last: dict[int, int] = {}
        self._before = []
        for place, gate in enumerate(gates):
            self._before.append([self._last.get(wire) for wire in gate.wires])
            self._last.update(dict.fromkeys(gate.wires, place))

    def backwards(self, live: set[int]) -> Iterator[Gate]:
        """The gates on these wires, last first. The caller may add the wires of the latest gate."""
        waiting = sorted({-self._last[wire] for wire in live if wire in self._last})
        while waiting:
            place = -heapq.heappop(waiting)
            yield self._gates[place]
            for wire, before in zip(self._gates[place].wires, self._before[place], strict=True):
                if wire in live and before is not None and -before not in waiting:
                    heapq.heappush(waiting, -before)


def _cone(
    gates: _LinkedGates, strings: Sequence[PauliString], limit: float = inf
) -> tuple[list[Gate], set[int]]:
    """The gates that do not commute with the strings as these evolve backwards, and their wires.

    A wire is `plain` while they hold only I and Z on it. The search ends beyond `limit` wires.
    """
    live = {wire for string in strings for wire, _ in string}
    plain = live - {wire for string in strings for wire, letter in string if letter != "Z"}
    kept = []
    for gate in gates.backwards(live):
        if len(live) > limit:
            break
        if isinstance(gate, Fault):
            own = set(gate.wires)
            plain = plain | (own - live) if gate.keeps_z else plain - own
            live.update(own)
            kept.append(gate)
            continue
        diagonal = {gate.wires[k] for k in _keeps_z(gate.name, len(gate.wires))}
        if not live.intersection(gate.wires) <= plain & diagonal:
            plain = (plain - set(gate.wires)) | {w for w in diagonal if w in plain or w not in live}
            live.update(gate.wires)
            kept.append(gate)
    return kept[::-1], live


@functools.cache
def _keeps_z(name: str, n_wires: int) -> list[int]:
    """The gate's wires on which it commutes with Z, whatever its angles."""
    angles = tuple(Angle(k, 1.0) for k in range(GATES[name].n_angles))
    before, after = Frame(n_wires), Frame(n_wires)
    blocks = to_blocks(lower(Gate(name, tuple(range(n_wires)), angles)), after, keep_phase=False)
    return [
        wire
        for wire, sign in enumerate(before.sign)
        if after.sign[wire] == sign and not any(parity(block.pair & sign) for block in blocks)
    ]


def _renumbered(
    wires: list[int], gates: list[Gate], strings: Sequence[PauliString]
) -> tuple[int, list[Gate], list[PauliString]]:
    """The number of these wires, the gates on them, and their part of every string."""
    place = dict(zip(wires, count()))
    own_gates = [
        gate._replace(wires=tuple(place[wire] for wire in gate.wires))
        for gate in gates
        if gate.wires[0] in place
    ]
    parts = [tuple((place[w], p) for w, p in string if w in place) for string in strings]
    return len(wires), own_gates, parts


def light_cone(gates: list[Gate], strings: Sequence[PauliString]) -> list[Gate]:
    """The gates that can influence a measured wire, even if each is followed by noise."""
    live = {wire for string in strings for wire, _ in string}
    kept = []
    for gate in reversed(gates):
        if not live.isdisjoint(gate.wires):
            live.update(gate.wires)
            kept.append(gate)
    return kept[::-1]


def separate(
    gates: list[Gate], strings: Sequence[PauliString], packed: int, whole_strings: bool = False
) -> Iterator[tuple[int, list[Gate], list[PauliString]]]:
    """For each group of wires that interact: its width, its gates and its part of every string."""
    gates = light_cone(gates, strings)
    for group in independent_groups(gates, strings, packed, whole_strings):
        yield _renumbered(group, gates, strings)


def independent_groups(
    gates: Sequence[Gate],
    strings: Sequence[PauliString],
    packed: int = PACKED_WIRES,
    whole_strings: bool = False,
) -> list[list[int]]:
    """Wires joined by gates, and with `whole_strings` by strings; small groups are packed."""
    measured = [tuple(wire for wire, _ in string) for string in strings]
    component_of = {wire: frozenset([wire]) for wires in measured for wire in wires}
    for wires in {gate.wires for gate in gates}.union(measured if whole_strings else ()):
        merged = frozenset(wires).union(*(component_of.get(wire, ()) for wire in wires))
        component_of.update(dict.fromkeys(merged, merged))
    groups: list[list[int]] = [[]]
    for component in sorted(map(sorted, set(component_of.values())), key=lambda c: (len(c), c)):
        if groups[-1] and len(groups[-1]) + len(component) > packed:
            groups.append([])
        groups[-1] += component
    return [sorted(group) or [0] for group in groups]
