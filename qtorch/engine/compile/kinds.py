"""The names under which a noise model lists gates."""

import functools

from qtorch.engine.compile.channels import RESET
from qtorch.engine.compile.gates import GATES, DenseGate, Gate

UNITARY = "unitary"  # every gate that is given as a matrix
_FAMILIES = {name: name for name in ("paulirot", "permutation", "clifford")} | {
    "ctrl": "controlled"
}
_DAGGERS = {"s": "sdg", "t": "tdg", "sx": "sxdg", "cs": "csdg"}
_DAGGERS |= {dagger: name for name, dagger in _DAGGERS.items()}
NAMES = (*GATES, *_FAMILIES.values(), UNITARY, RESET)


def kind_of(step: Gate | DenseGate) -> str:
    if isinstance(step, DenseGate):
        return UNITARY
    return _DAGGERS.get(step.name, step.name) if step.inverse else step.name


@functools.cache
def names_of(kind: str) -> tuple[str, ...]:
    """All aliases of a kind of gate. One with a colon in its name goes by its family."""
    family, colon, _ = kind.partition(":")
    if colon:
        return (_FAMILIES.get(family, family),)
    return tuple(name for name in GATES if GATES[name] == GATES.get(kind)) or (kind,)
