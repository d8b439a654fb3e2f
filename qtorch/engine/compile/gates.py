"""The gate table: the name, width, angles and lowering of every gate.

A gate with more structure than wires and angles spells it in its name, after a colon:

    paulirot:XYZ        a rotation about this Pauli string
    permutation:2,0,1   wire k ends with what the k-th listed wire held
    clifford:+ZI,...    Qiskit's labels of the destabilisers and stabilisers
    ctrl:10:rx          any gate, after control wires that must have these values

So a name and a number of wires fix a gate's matrix, and are all that caches and files need.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from qtorch.engine.compile import lowerings as low
from qtorch.engine.compile.lowerings import Lowering, Operations
from qtorch.engine.compile.operations import Angle, Cnot, Wires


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


# Names and aliases, wires, angles, lowering.
_TABLE: list[tuple[str, int | None, int, Lowering]] = [
    ("i", 1, 0, lambda wires: []),
    ("paulix x", 1, 0, low.x),
    ("pauliy y", 1, 0, low.y),
    ("pauliz z", 1, 0, low.fixed(low.phase, 1)),
    ("hadamard h", 1, 0, low.hadamard),
    ("shadamard sh", 1, 0, low.fixed(low.ry, 0.25)),
    ("s", 1, 0, low.fixed(low.phase, 0.5)),
    ("sdg", 1, 0, low.fixed(low.phase, -0.5)),
    ("t", 1, 0, low.fixed(low.phase, 0.25)),
    ("tdg", 1, 0, low.fixed(low.phase, -0.25)),
    ("sx", 1, 0, low.sx),
    ("sxdg", 1, 0, low.pauli_power(low.rx, -0.5)),
    ("rx", 1, 1, low.rx),
    ("ry", 1, 1, low.ry),
    ("rz", 1, 1, low.rz),
    ("phaseshift p u1", 1, 1, low.phase),
    ("r", 1, 2, low.r),
    ("u2", 1, 2, low.u2),
    ("u3 u", 1, 3, low.u3),
    ("rot", 1, 3, low.rot),
    ("cnot cx", 2, 0, low.multi_x),
    ("cy", 2, 0, low.on_last_wire(low.y)),
    ("cz", 2, 0, low.fixed(low.phase, 1)),
    ("cs", 2, 0, low.fixed(low.phase, 0.5)),
    ("csdg", 2, 0, low.fixed(low.phase, -0.5)),
    ("csx", 2, 0, low.on_last_wire(low.sx)),
    ("chadamard ch", 2, 0, low.on_last_wire(low.hadamard)),
    ("swap", 2, 0, low.swap),
    ("iswap", 2, 0, low.iswap),
    ("sswap", 2, 0, low.on_01_10(low.sx)),
    ("dcx", 2, 0, lambda wires: [Cnot(*wires), Cnot(*wires[::-1])]),
    ("ecr echoedcrossresonance", 2, 0, low.ecr),
    ("crx", 2, 1, low.on_last_wire(low.rx)),
    ("cry", 2, 1, low.on_last_wire(low.ry)),
    ("crz", 2, 1, low.on_last_wire(low.rz)),
    ("cu1 cp cr cphase", 2, 1, low.phase),
    ("cu2", 2, 2, low.on_last_wire(low.u2)),
    ("cu3", 2, 3, low.on_last_wire(low.u3)),
    ("crot", 2, 3, low.on_last_wire(low.rot)),
    ("cu", 2, 4, low.on_last_wire(low.u4)),
    ("rxx xx", 2, 1, low.rxx),
    ("ryy yy", 2, 1, low.ryy),
    ("rzz zz", 2, 1, low.multi_rz),
    ("rzx zx", 2, 1, low.rzx),
    ("singleexcitation", 2, 1, low.on_01_10(low.ry)),
    ("xxplusyy", 2, 2, low.xx_plus_yy),
    ("xxminyy", 2, 2, low.xx_minus_yy),
    ("toffoli ccx ccnot", 3, 0, low.multi_x),
    ("ccz", 3, 0, low.fixed(low.phase, 1)),
    ("cswap", 3, 0, low.cswap),
    ("rccx", 3, 0, low.rccx),
    ("c3x", 4, 0, low.multi_x),
    ("c3sx", 4, 0, low.on_last_wire(low.sx)),
    ("rc3x", 4, 0, low.rc3x),
    ("doubleexcitation", 4, 1, low.double_excitation),
    ("c4x", 5, 0, low.multi_x),
    ("multicnot", None, 0, low.multi_x),
    ("multixcnot", None, 0, low.multi_x_on_zeros),
    ("multirz", None, 1, low.multi_rz),
    ("qft", None, 0, low.qft),
    ("globalphase", None, 1, lambda wires, angle: low.phase((), angle)),
]


class _Table(dict[str, Definition]):
    """It lists the plain gates, and also looks up those with a colon in their name."""

    def __missing__(self, name: str) -> Definition:
        family, _, detail = name.partition(":")
        if family == "paulirot" and detail and not detail.strip("IXYZ"):
            return Definition(len(detail), 1, partial(low.pauli_rotation, detail))
        if family == "permutation":
            pattern = [int(place) for place in detail.split(",")]
            return Definition(len(pattern), 0, partial(low.permutation, pattern))
        if family == "clifford":
            return Definition(len(detail.split(",")) // 2, 0, partial(_lower_clifford, detail))
        if family == "ctrl":
            values, base = split_controls(name)
            n_wires, n_angles, _ = self[base]
            width = None if n_wires is None else len(values) + n_wires
            return Definition(width, n_angles, partial(_lower_controlled, values, base))
        raise KeyError(f"there is no gate {name!r}")


GATES = _Table({name: Definition(*row) for names, *row in _TABLE for name in names.split()})  # type: ignore[arg-type]


def lower(gate: Gate) -> Operations:
    operations = GATES[gate.name].lower(gate.wires, *gate.angles)
    return low.inverted(operations) if gate.inverse else operations


def split_controls(name: str) -> tuple[list[int], str]:
    """The values of a gate's added controls, and its name without them."""
    if not name.startswith("ctrl:"):
        return [], name
    _, values, base = name.split(":", 2)
    return [int(value) for value in values], base


def controlled_name(name: str, values: Sequence[int]) -> str:
    """The gate that acts where further wires, which come first, have these values."""
    earlier, base = split_controls(name)
    spelt = "".join(["1" if value else "0" for value in [*values, *earlier]])
    return f"ctrl:{spelt}:{base}" if spelt else base


def controlled(gate: Gate, wires: Sequence[int], values: Sequence[int]) -> Gate:
    return gate._replace(name=controlled_name(gate.name, values), wires=(*wires, *gate.wires))


def _lower_controlled(values: list[int], base: str, wires: Wires, *angles: Angle) -> Operations:
    controls, targets = wires[: len(values)], wires[len(values) :]
    if GATES[base] == GATES["x"] and len(controls) == 1:
        return [Cnot(*wires), *([] if values[0] else low.x(targets))]
    return low.with_controls(lower(Gate(base, targets, angles)), controls, values)


def narrowest_alike(name: str) -> tuple[str, int]:
    """A gate on few wires with the same frequencies in each angle, and its number of wires."""
    values, base = split_controls(name)
    if base.startswith("paulirot:"):
        base = "rx" if base.removeprefix("paulirot:").strip("I") else "paulirot:I"
    return controlled_name(base, values[:1]), bool(values) + (GATES[base].n_wires or 1)


def permutation_name(pattern: Sequence[int]) -> str:
    places = [int(place) for place in pattern]
    if not places or sorted(places) != list(range(len(places))):
        raise ValueError(
            f"a permutation's pattern holds each of 0 to {len(places) - 1} once, got {places}"
        )
    return "permutation:" + ",".join([str(place) for place in places])


def clifford_name(tableau: Sequence[Sequence[bool]]) -> str:
    """Each of the tableau's 2 n rows has n bits for X, n for Z, and a sign."""
    n = len(tableau) // 2
    labels = [
        "+-"[row[-1]] + "".join(["IXZY"[row[k] + 2 * row[n + k]] for k in reversed(range(n))])
        for row in tableau
    ]
    return "clifford:" + ",".join(labels)


def _lower_clifford(labels: str, wires: Wires) -> Operations:
    """A tableau has no global phase. Qiskit's circuit for it gives it that of Qiskit's matrix."""
    from qiskit.quantum_info import Clifford

    rows = labels.split(",")
    tableau = {"destabilizer": rows[: len(wires)], "stabilizer": rows[len(wires) :]}
    circuit = Clifford.from_dict(tableau).to_circuit()
    operations: Operations = []
    for item in circuit.data:
        own = tuple(wires[circuit.find_bit(qubit).index] for qubit in item.qubits)
        operations += lower(Gate(item.name, own))
    return operations
