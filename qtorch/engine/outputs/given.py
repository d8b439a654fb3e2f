"""The `measure` argument as a layer keeps it: a copy that cannot change and needs no other library.

A layer works out what to read when `measure` is assigned, so it would miss an edit in place.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NoReturn, TypeAlias

from qtorch.engine.compile.events import BIT_WIRE
from qtorch.engine.outputs.kinds import OnWires, Probabilities, ReducedDensity, Samples, Variance
from qtorch.support.observables import (
    FORMS,
    Observable,
    Terms,
    as_matrix,
    as_number,
    check_within,
    is_instance,
    is_observable,
    sparse_text,
    terms_of,
    wire_of,
)

Measure: TypeAlias = Any  # one of NAMES, an observable, one of `kinds`, or a list
NAMES = ("z", "bloch", "probs", "state", "samples")
BIT = "bit:"  # followed by the name under which the circuit gives out a measured bit
_WANTED = (
    f"measure must be one of {', '.join(map(repr, NAMES))}, an output such as Variance(...), or "
    f"one or a list of {FORMS}"
)
_PENNYLANE_KINDS = {
    "ProbabilityMP": Probabilities,
    "DensityMatrixMP": ReducedDensity,
    "SampleMP": Samples,
}


def _refuse_edit(*_: Any, **__: Any) -> NoReturn:
    raise TypeError(
        "a layer's measure cannot be edited in place; assign a new one, as in "
        "layer.measure = [*layer.measure, 'Z0']"
    )


class FrozenList(list):
    append = extend = insert = pop = remove = clear = sort = reverse = _refuse_edit
    __setitem__ = __delitem__ = __imul__ = _refuse_edit

    def __iadd__(self, others: Any) -> list[Any]:  # type: ignore[misc, override]
        """`layer.measure += [...]` assigns the result."""
        return [*self, *others]

    def __reduce__(self) -> tuple[type, tuple[list[Any]]]:
        return FrozenList, (list(self),)


class FrozenSum(dict):
    update = setdefault = pop = popitem = clear = _refuse_edit
    __setitem__ = __delitem__ = __ior__ = _refuse_edit

    def __reduce__(self) -> tuple[type, tuple[dict[str, float]]]:
        return FrozenSum, (dict(self),)


def frozen(measure: Measure, n_wires: int) -> Measure:
    """Its observables are strings, sums of strings, or `Hermitian`s."""
    if isinstance(measure, str):
        if measure not in NAMES:
            try:
                terms_with_bits(measure, n_wires)
            except ValueError as error:
                raise ValueError(f"{_WANTED}; {error}") from None
        return measure
    if not isinstance(measure, Sequence):
        return _frozen_entry(measure, n_wires)
    if not measure:
        raise ValueError(f"{_WANTED}; got {measure!r}")
    entries = FrozenList(_frozen_entry(entry, n_wires) for entry in measure)
    if len(entries) == 1 and is_instance(measure[0], "pennylane.measurements", "StateMP"):
        return entries[0]
    return entries


def terms_with_bits(observable: Observable, n_wires: int) -> Terms:
    """`terms_of`, where a string may also name a bit."""
    weights = {observable: 1.0} if isinstance(observable, str) else observable
    if not isinstance(weights, Mapping) or not any(map(_is_bit, weights)):
        return terms_of(observable, n_wires)
    strings = {text: weight for text, weight in weights.items() if not _is_bit(text)}
    terms = terms_of(strings, n_wires) if strings else {}
    for text in filter(_is_bit, weights):
        if (weight := as_number(text, weights[text])).imag:
            raise ValueError(f"the weight of {text!r} must be a finite real number, got {weight}")
        terms[((BIT_WIRE, text.removeprefix(BIT)),)] = weight.real
    return terms


def _is_bit(text: object) -> bool:
    return isinstance(text, str) and text.startswith(BIT)


def _frozen_entry(entry: Any, n_wires: int) -> Any:
    if is_instance(entry, "pennylane.measurements", "MeasurementProcess"):
        return _from_pennylane(entry, n_wires)
    if isinstance(entry, OnWires):
        check_within(entry, entry.wires or (), n_wires)
        return entry
    if isinstance(entry, Variance):
        return Variance(_frozen_observable(entry.observable, n_wires))
    return _frozen_observable(entry, n_wires)


def _frozen_observable(observable: Observable, n_wires: int) -> Observable:
    if not is_observable(observable):
        raise ValueError(f"{_WANTED}; got {observable!r}")
    if isinstance(observable, str):
        return observable
    if (matrix := as_matrix(observable, n_wires)) is not None:
        return matrix
    terms = terms_with_bits(observable, n_wires)
    if isinstance(observable, Mapping) and not hasattr(observable, "pauli_rep"):
        return FrozenSum({text: complex(weight).real for text, weight in observable.items()})
    return FrozenSum({sparse_text(string): weight for string, weight in terms.items()})


def _from_pennylane(process: Any, n_wires: int) -> Any:
    kind = type(process).__name__
    if process.mv is None:
        if kind == "StateMP":
            return "state"
        if process.obs is not None and kind == "ExpectationMP":
            return _frozen_entry(process.obs, n_wires)
        if process.obs is not None and kind == "VarianceMP":
            return _frozen_entry(Variance(process.obs), n_wires)
        if process.obs is None and kind in _PENNYLANE_KINDS:
            wires = [wire_of(label, None) for label in process.wires]
            return _frozen_entry(_PENNYLANE_KINDS[kind](wires or None), n_wires)
    raise ValueError(
        f"PennyLane's measurement {process!r} has no counterpart; there are expval and var of an "
        "operator, probs, sample and density_matrix of wires, and state"
    )
