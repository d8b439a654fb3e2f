"""Read an observable, in any form that users have it, as a sum of Pauli strings.

Qiskit and PennyLane are never imported here: whoever holds one of their objects has done so.
"""

import cmath
import functools
import operator
import re
import sys
from collections.abc import Hashable, Iterable, Iterator, Mapping
from numbers import Complex
from typing import Any, TypeAlias

import numpy as np
from torch import Tensor

from qtorch.support.constants import Constant

PauliString = tuple[tuple[int, str], ...]  # (wire, "X" | "Y" | "Z"), by wire; identities omitted
Terms = dict[PauliString, float]
Observable: TypeAlias = Any  # whatever `is_observable` accepts
WireMap = Mapping[Hashable, int]

FORMS = (
    "Pauli strings ('ZIX' or 'Z0 X2'), sums ({'Z0 Z1': 0.5, 'X2': -1.0}), Qiskit or PennyLane "
    "operators, or Hermitian(matrix, wires)"
)
MATRICES: dict[str, list[list[complex]]] = {
    "I": [[1, 0], [0, 1]],
    "X": [[0, 1], [1, 0]],
    "Y": [[0, -1j], [1j, 0]],
    "Z": [[1, 0], [0, -1]],
}
WEIGHT_ROUNDING = 1e-12  # the largest imaginary part of a weight, relative to the largest weight
MATRIX_ROUNDING = 1e-6  # likewise for M - M^dagger, where M may come from float32
MAX_STRINGS = 1 << 18  # that a matrix or projectors may expand to
_IDENTITIES = ("", "I")  # on any number of wires
_SPARSE = re.compile(r"\s*(?:[IXYZ][0-9]+\s*)+")
_FACTOR = re.compile(r"([IXYZ])([0-9]+)")
_NOT_TRAINABLE = (
    "requires a gradient, which an observable would not give it; detach it, or to train it, "
    "measure the strings (or a ReducedDensity) and weight the outputs"
)


class Hermitian:
    """An observable that is given by its matrix, on some of the wires.

    In the `measure` of a `QuantumLayer` it gives one expectation for each sample. A matrix on k
    wires takes `4**k` numbers. Where it has to be read as Pauli strings, as with shots, finding
    them costs `O(k 4**k)`, and there are up to `4**k` of them.

    Args:
        matrix: the Hermitian matrix `(2**k, 2**k)`, as a tensor, an array or nested lists. It is
            copied, and must not require a gradient.
        wires: k different wires, of which the first is the most significant bit of the matrix's
            index. By default they are 0 to k - 1.

    Examples:
        The projector on |1> of wire 1 has the mean `sin(x / 2)**2` after RY(x).

        >>> import torch
        >>> import qtorch
        >>> def circuit(qdev, x):
        ...     qdev.ry(1, x[:, 0])
        >>> projector = qtorch.Hermitian([[0, 0], [0, 1]], wires=[1])
        >>> qtorch.QuantumLayer(circuit, 2, measure=[projector])(torch.tensor([torch.pi / 3]))
        tensor([0.2500])
    """

    def __init__(self, matrix: Any, wires: int | Iterable[int] | None = None) -> None:
        if isinstance(matrix, Tensor) and matrix.requires_grad:
            raise ValueError(f"the observable's matrix {_NOT_TRAINABLE}")
        matrix = matrix.numpy(force=True) if isinstance(matrix, Tensor) else matrix
        values = np.array(matrix, dtype=complex)
        if wires is None:
            wires = range(max(1, (values.size.bit_length() - 1) // 2))
        self._wires = distinct_wires(wires)
        size = 1 << len(self._wires)
        if values.shape != (size, size):
            raise ValueError(
                f"an observable on {len(self._wires)} wires has shape ({size}, {size}), "
                f"got {values.shape}; Hermitian(matrix, wires) puts a matrix on just some wires"
            )
        if not abs(values - values.conj().T).max() <= MATRIX_ROUNDING * abs(values).max() < np.inf:
            raise ValueError("the observable must be finite and Hermitian; pass (O + O.mH) / 2")
        self._values = (values + values.conj().T) / 2
        self.constant = Constant(self._values)

    @property
    def wires(self) -> tuple[int, ...]:
        return self._wires

    @property
    def matrix(self) -> Tensor:
        """A copy, in complex128."""
        return self.constant.values.clone()

    def terms(self) -> Terms:
        """The weight Tr(P M) / 2**k of each Pauli string P that has one; O(k 4**k)."""
        k = len(self.wires)
        traces = np.array(list(MATRICES.values())).conj().reshape(4, 4) / 2
        row_beside_column = np.arange(2 * k).reshape(2, k).T.ravel()
        weights = self._values.reshape((2,) * 2 * k).transpose(row_beside_column)
        for _ in range(k):
            weights = (traces @ weights.reshape(4, -1)).T
        weights = weights.real.reshape((4,) * k)
        present = abs(weights) > 1e-15 * abs(weights).max()
        check_expansion(self, int(present.sum()))
        return {
            as_string(zip(self.wires, ("IXYZ"[code] for code in codes), strict=True)): weight
            for codes, weight in zip(
                np.argwhere(present).tolist(), weights[present].tolist(), strict=True
            )
        } or {(): 0.0}

    def __repr__(self) -> str:
        return f"Hermitian(wires={list(self.wires)})"


def distinct_wires(wires: int | Iterable[int]) -> tuple[int, ...]:
    listed = list(wires) if np.iterable(wires) else [wires]
    if listed and all(hasattr(wire, "__index__") for wire in listed):
        numbers = tuple(map(operator.index, listed))  # type: ignore[arg-type]
        if min(numbers) >= 0 and len(set(numbers)) == len(numbers):
            return numbers
    raise ValueError(f"wires must be one or more different integers from 0, got {wires!r}")


def check_within(what: object, wires: Iterable[int], n_wires: int) -> None:
    if (last := max(wires, default=0)) >= n_wires:
        raise ValueError(f"{_brief(what)} acts on wire {last}, but there are {n_wires} wires")


def as_string(letters: Iterable[tuple[int, str]]) -> PauliString:
    return tuple(sorted((wire, letter) for wire, letter in letters if letter != "I"))


def sparse_text(string: PauliString) -> str:
    """Such as "X0 Z5"."""
    return " ".join(f"{letter}{wire}" for wire, letter in string) or "I"


def parse_string(text: str, n_wires: int) -> PauliString:
    """Read "ZIX", whose first letter acts on wire 0, or "Z0 X2"."""
    string, width = _read_text(text)
    if width not in (None, n_wires):
        raise ValueError(
            f"Pauli string {text!r} has {width} letters but there are {n_wires} wires; give one "
            "letter per wire, with I where nothing is measured, or name the wires, as in 'X0 Z5'"
        )
    check_within(text, (wire for wire, _ in string[-1:]), n_wires)
    return string


def is_observable(value: object) -> bool:
    """Whether this is one observable, as opposed to a list of them or to something else."""
    if isinstance(value, Tensor | np.ndarray):
        return value.ndim == 2
    return (
        isinstance(value, str | Mapping | Hermitian)
        or _is_qiskit(value, "Pauli", "SparsePauliOp", "SparseObservable", "Operator")
        or is_instance(value, "pennylane.operation", "Operator")
    )


def is_instance(value: object, module: str, *classes: str) -> bool:
    """`isinstance` for classes of a module that may never have been imported."""
    loaded = sys.modules.get(module)
    return any(isinstance(value, getattr(loaded, name, ())) for name in classes)


def terms_of(observable: Observable, n_wires: int, wire_map: WireMap | None = None) -> Terms:
    """The distinct strings, in the order given, and their real weights.

    `wire_map` gives the wires that PennyLane's labels stand for; by default they are their own.
    """
    if not is_observable(observable):
        raise ValueError(f"an observable is one of {FORMS}; got {_brief(observable)}")
    sums: dict[PauliString, complex] = {}
    for string, weight in _summands(observable, n_wires, wire_map):
        sums[string] = sums.get(string, 0) + as_number(string, weight)
    if not sums:
        raise ValueError("an observable is an empty sum; it must hold a Pauli string")
    check_within(observable, (string[-1][0] for string in sums if string), n_wires)
    rounding = WEIGHT_ROUNDING * max(1.0, *map(abs, sums.values()))
    for string, weight in sums.items():
        if abs(weight.imag) > rounding:
            raise ValueError(
                f"{_brief(observable)} is not Hermitian: the weight of {sparse_text(string)!r} "
                f"must be a finite real number, got {weight}"
            )
    return {string: weight.real for string, weight in sums.items()}


def as_matrix(
    observable: Observable, n_wires: int, wire_map: WireMap | None = None
) -> Hermitian | None:
    """The observable as a `Hermitian`, if it was given by a matrix."""
    if isinstance(observable, Tensor | np.ndarray):
        observable = Hermitian(observable, range(n_wires))
    elif _is_qiskit(observable, "Operator"):
        observable = Hermitian(observable.data, reversed(range(observable.num_qubits)))
    elif is_instance(observable, "pennylane.operation", "Operator"):
        if observable.pauli_rep is not None or _is_pennylane_sum(observable):
            return None
        pennylane, labels = sys.modules["pennylane"], observable.wires
        check_expansion(observable, 1 << len(labels), limit=1 << 12)
        matrix = pennylane.matrix(observable, wire_order=labels)
        observable = Hermitian(matrix, [wire_of(label, wire_map) for label in labels])
    if not isinstance(observable, Hermitian):
        return None
    check_within(observable, observable.wires, n_wires)
    return observable


def width_of(observable: Observable) -> int:
    """The wires that the observable is written for, or else the fewest that hold it."""
    if isinstance(observable, Tensor | np.ndarray):
        return len(observable).bit_length() - 1
    if isinstance(observable, Hermitian):
        return max(observable.wires) + 1
    if is_instance(observable, "pennylane.operation", "Operator") or _is_pennylane_pauli(
        observable
    ):
        return max((wire_of(label, None) for label in observable.wires), default=0) + 1
    if not isinstance(observable, str | Mapping):
        return observable.num_qubits
    read = list(map(_read_text, [observable] if isinstance(observable, str) else observable))
    spelled = next((width for _, width in read if width), None)
    return spelled or max((string[-1][0] for string, _ in read if string), default=0) + 1


def wire_of(label: Hashable, wire_map: WireMap | None) -> int:
    """The wire that a label of PennyLane's stands for."""
    wire = label if wire_map is None else wire_map.get(label)
    if not isinstance(wire, int | np.integer) or wire < 0:
        raise ValueError(
            f"the wire {label!r} is not one of the circuit's; number the wires from 0, as with "
            "qml.map_wires"
        )
    return int(wire)


def _summands(
    observable: Observable, n_wires: int, wire_map: WireMap | None
) -> Iterator[tuple[PauliString, Any]]:
    if isinstance(observable, str):
        yield parse_string(observable, n_wires), 1.0
    elif _is_pennylane_pauli(observable):
        yield from _from_pennylane(observable, n_wires, wire_map)
    elif isinstance(observable, Mapping):
        yield from ((parse_string(text, n_wires), weight) for text, weight in observable.items())
    elif (matrix := as_matrix(observable, n_wires, wire_map)) is not None:
        yield from matrix.terms().items()
    elif is_instance(observable, "pennylane.operation", "Operator"):
        if any(isinstance(number, Tensor) and number.requires_grad for number in observable.data):
            raise ValueError(f"a weight of {_brief(observable)} {_NOT_TRAINABLE}")
        yield from _from_pennylane(observable, n_wires, wire_map)
    else:
        yield from _from_qiskit(observable, n_wires)


def _from_pennylane(
    observable: Any, n_wires: int, wire_map: WireMap | None
) -> Iterator[tuple[PauliString, Any]]:
    if observable.pauli_rep is None:  # a sum that holds matrices, each on wires of its own
        if hasattr(observable, "scalar"):
            parts = [(observable.scalar, observable.base)]
        else:
            parts = [(1.0, operand) for operand in observable.operands]
        for factor, part in parts:
            for string, weight in _summands(part, n_wires, wire_map):
                yield string, as_number(string, factor) * as_number(string, weight)
        return
    for word, weight in observable.pauli_rep.items() or [({}, 0.0)]:
        yield as_string((wire_of(label, wire_map), word[label]) for label in word), weight


def _from_qiskit(observable: Any, n_wires: int) -> Iterator[tuple[PauliString, Any]]:
    if observable.num_qubits > n_wires:
        raise ValueError(
            f"the {type(observable).__name__} has {observable.num_qubits} qubits but there are "
            f"{n_wires} wires"
        )
    if _is_qiskit(observable, "Pauli"):
        observable = sys.modules["qiskit.quantum_info"].SparsePauliOp(observable)
    elif _is_qiskit(observable, "SparseObservable"):  # each projector is a sum of two strings
        words = (letters for letters, _, _ in observable.to_sparse_list())
        check_expansion(observable, sum(1 << len(re.sub("[XYZ]", "", word)) for word in words))
        observable = observable.as_paulis()
    for letters, qubits, weight in observable.to_sparse_list() or [("", [], 0.0)]:
        yield as_string(zip(map(int, qubits), letters, strict=True)), weight


def as_number(string: PauliString | str, weight: Any) -> complex:
    is_trained = isinstance(weight, Tensor) and weight.requires_grad
    if isinstance(weight, Tensor | np.ndarray) and weight.ndim == 0 and not is_trained:
        weight = weight.item()
    if isinstance(weight, float | Complex) and cmath.isfinite(weight):
        return complex(weight)
    text = string if isinstance(string, str) else sparse_text(string)
    problem = _NOT_TRAINABLE if is_trained else f"must be a finite real number, got {weight!r}"
    raise ValueError(f"the weight of {text!r} {problem}")


def _read_text(text: object) -> tuple[PauliString, int | None]:
    """The string, and its number of letters if it has one for every wire."""
    if not isinstance(text, str):
        raise ValueError(f"a Pauli string is text such as 'ZIX' or 'Z0 X2', got {text!r}")
    return _read_once(text)


@functools.lru_cache(maxsize=1 << 14)
def _read_once(text: str) -> tuple[PauliString, int | None]:
    upper = text.upper()
    if upper in _IDENTITIES:
        return (), None
    if set(upper) <= set("IXYZ"):
        return as_string(enumerate(upper)), len(upper)
    if not _SPARSE.fullmatch(upper):
        raise ValueError(
            f"Pauli string {text!r} may hold only the letters I, X, Y and Z, either one for each "
            "wire ('ZIX') or each followed by its wire ('Z0 X2')"
        )
    letters = [(int(wire), letter) for letter, wire in _FACTOR.findall(upper)]
    if len(dict(letters)) < len(letters):
        raise ValueError(f"Pauli string {text!r} names a wire twice")
    return as_string(letters), None


def check_expansion(observable: object, count: int, limit: int = MAX_STRINGS) -> None:
    if count > limit:
        raise ValueError(
            f"{_brief(observable)} expands to {count:,} terms, past the limit of {limit:,}; "
            "use fewer wires at a time"
        )


def _is_qiskit(value: object, *classes: str) -> bool:
    return is_instance(value, "qiskit.quantum_info", *classes)


def _is_pennylane_pauli(value: object) -> bool:
    """These two are dicts, but their keys are not text."""
    return is_instance(value, "pennylane.pauli", "PauliWord", "PauliSentence")


def _is_pennylane_sum(value: object) -> bool:
    return is_instance(value, "pennylane.ops", "Sum", "SProd")


def _brief(value: object) -> str:
    text = " ".join(repr(value).split())
    return text if len(text) <= 60 else f"{text[:57]}..."
