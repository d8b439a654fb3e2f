"""PennyLane's operations, applied to a device.

Decompositions that read their angles would have to be redone on every call. So whatever has a
counterpart is mapped directly, and values are checked only by operations that a trace repeats.
"""

from collections.abc import Callable, Hashable, Iterable, Mapping
from itertools import combinations
from math import pi
from typing import Any, NoReturn

import numpy as np
import pennylane as qml
import torch
from torch import Tensor

from qtorch.circuits.parts import Device
from qtorch.circuits.pennylane.outcomes import Outcomes
from qtorch.engine import encode_amplitudes

MAX_MATRIX_WIRES = 12
NORM_TOLERANCE = 1e-4
_PAIRS = """PauliX:x PauliY:y PauliZ:z Hadamard:h S:s T:t SX:sx RX:rx RY:ry RZ:rz PhaseShift:p U1:p
    CNOT:cnot CY:cy CZ:cz CH:ch SWAP:swap ISWAP:iswap ECR:ecr CRX:crx CRY:cry CRZ:crz Toffoli:ccx
    ControlledPhaseShift:cp CCZ:ccz CSWAP:cswap IsingXX:rxx IsingYY:ryy IsingZZ:rzz QFT:qft
    MultiRZ:multirz SingleExcitation:singleexcitation DoubleExcitation:doubleexcitation"""
SAME_GATES = dict(pair.split(":") for pair in _PAIRS.split())
_WITH_SEVERAL_ANGLES = ("Rot", "CRot", "U2", "U3")
_WITHOUT_EFFECT = ("Identity", "Barrier", "WireCut", "Snapshot")
# Their decompositions read the matrix's values.
_BY_MATRIX = ("QubitUnitary", "DiagonalQubitUnitary", "SpecialUnitary", "BlockEncode")


def refuse(what: str, advice: str = "") -> NoReturn:
    raise ValueError(f"{what} cannot be carried over from PennyLane{advice and '; '}{advice}")


class Translator:
    """Applies the operations of one call. `places` gives the wire that each label stands for.

    A layer's noise follows each gate, so with `is_noisy` no gate is split up or left out for speed.
    """

    def __init__(self, qdev: Device, places: Mapping[Hashable, int], is_noisy: bool) -> None:
        self.is_noisy = is_noisy
        self.qdev = qdev
        self.places = places
        self.outcomes = Outcomes(qdev)
        self._touched: set[Hashable] = set()

    def run(self, operations: Iterable[Any]) -> None:
        for operation in operations:
            if isinstance(operation, qml.StatePrep) and self._touched.isdisjoint(operation.wires):
                self._prepare(operation)
            else:
                self.apply(operation)
            if _own_name(operation) not in _WITHOUT_EFFECT:
                self._touched.update(operation.wires or self.places)

    def wires(self, labels: Iterable[Hashable]) -> list[int]:
        return [self.places[label] for label in labels]

    def apply(self, op: Any) -> None:
        name = _own_name(op)
        if name in SAME_GATES:
            self.qdev.apply_gate(SAME_GATES[name], self.wires(op.wires), *op.data)
        elif name in _WITH_SEVERAL_ANGLES and self.is_noisy:
            self.qdev.apply_gate(name.lower(), self.wires(op.wires), self._stacked(op.data))
        elif name in _RULES:
            _RULES[name](self, op)
        elif isinstance(op, qml.ops.Controlled):
            with self.qdev.controlled(self.wires(op.control_wires), op.control_values):
                self.apply(op.base)
        elif isinstance(op, qml.ops.Adjoint):
            with self.qdev.inverted():
                self.apply(op.base)
        elif isinstance(op, qml.operation.Channel):
            self.qdev.kraus(self.wires(op.wires), list(op.kraus_matrices()))
        elif isinstance(op, qml.operation.CV):
            refuse(f"the continuous-variable operation {op.name}")
        elif name not in _WITHOUT_EFFECT:
            self._decompose(op)

    def _stacked(self, angles: Iterable[Any]) -> Tensor:
        dtype, device = self.qdev.tape.settings.dtype, self.qdev.device
        columns = [torch.as_tensor(angle, dtype=dtype, device=device) for angle in angles]
        return torch.stack(torch.broadcast_tensors(*columns), dim=-1)

    def _decompose(self, op: Any) -> None:
        if _own_name(op) in _BY_MATRIX or not op.has_decomposition:
            return self.by_matrix(op)
        for part in op.decomposition():
            self.apply(part)
        return None

    def by_matrix(self, op: Any) -> None:
        if not op.has_matrix:
            refuse(f"the operation {op.name}, which has neither a decomposition nor a matrix,")
        if len(op.wires) > MAX_MATRIX_WIRES:
            refuse(f"the matrix of {op.name} on more than {MAX_MATRIX_WIRES} wires")
        self.qdev.qubitunitary(self.wires(op.wires), op.matrix())

    def _prepare(self, op: Any) -> None:
        """A state on wires that are still |0>."""
        amplitudes = op.data[0].toarray() if op.is_sparse else op.data[0]
        if not isinstance(amplitudes, Tensor):
            amplitudes = torch.tensor(np.asarray(amplitudes) * 1.0, device=self.qdev.device)
        amplitudes = amplitudes.reshape(-1, amplitudes.shape[-1]) * 1.0
        options, wires = op.hyperparameters, self.wires(op.wires)
        normalises = options["normalize"] or options["pad_with"] is not None
        if not normalises and (options["validate_norm"] or self._touched):
            error = (torch.linalg.vector_norm(amplitudes, dim=-1) - 1).abs()
            _require(error <= NORM_TOLERANCE, f"{op.name} of a vector whose norm is not 1")
        if self._touched:
            return encode_amplitudes(self.qdev.on(wires), amplitudes)
        state = _on_all_wires(amplitudes, wires, self.qdev.n_wires)
        if normalises:
            return encode_amplitudes(self.qdev, state)
        return self.qdev.set_states(state)


def _own_name(op: Any) -> str | None:
    """None for a user's subclass, which may act otherwise than its parent."""
    return type(op).__name__ if type(op).__module__.startswith("pennylane.") else None


def _require(holds: Tensor, what: str) -> None:
    """Unlike an `if`, an index out of bounds is repeated by a trace."""
    try:
        torch.zeros(1, device="cpu").index_select(0, holds.all().logical_not().long().cpu())
    except IndexError:
        refuse(what)


def _on_all_wires(amplitudes: Tensor, wires: list[int], n_wires: int) -> Tensor:
    """States (batch, 2**k) of these wires, with |0> on the others."""
    if wires == list(range(n_wires)):
        return amplitudes
    addresses = [0]
    for wire in reversed(wires):
        addresses += [address | 1 << n_wires - 1 - wire for address in addresses]
    places = torch.tensor(addresses, device=amplitudes.device)
    return amplitudes.new_zeros(len(amplitudes), 1 << n_wires).index_copy(1, places, amplitudes)


def _rotations(*names: str) -> Callable[[Translator, Any], None]:
    """One gate for each angle spares a trace the work of stacking them."""

    def rule(translator: Translator, op: Any) -> None:
        angles = op.data
        if names[0] == "p":  # U2 and U3 list their angles as (theta,) phi, delta
            angles = angles[-1], angles[0] if len(angles) == 3 else pi / 2, angles[-2]
        for name, angle in zip(names, angles, strict=True):
            translator.qdev.apply_gate(name, translator.wires(op.wires), angle)

    return rule


def _identity(translator: Translator, op: Any) -> None:
    for wire in translator.wires(op.wires) if translator.is_noisy else ():
        translator.qdev.i(wire)


def _basis_state(translator: Translator, op: Any) -> None:
    for wire, bit in zip(translator.wires(op.wires), op.data[0].tolist(), strict=True):
        if bit:
            translator.qdev.x(wire)


def _pauli_rotation(translator: Translator, op: Any) -> None:
    word = op.hyperparameters["pauli_word"]
    translator.qdev.paulirot(translator.wires(op.wires), op.data[0], word)


def _exponential(translator: Translator, op: Any) -> None:
    """exp(coeff H) is a product of Pauli rotations if all strings of H commute."""
    terms = op.base.pauli_rep
    if terms is None or not all(a.commutes_with(b) for a, b in combinations(terms, 2)):
        return translator.by_matrix(op)
    time = op.data[0] if isinstance(op, qml.ops.Evolution) else 1j * op.coeff
    for word, weight in terms.items():
        if not isinstance(weight, Tensor) and not np.ndim(weight):  # a trace folds in floats
            weight = complex(weight) if np.imag(weight) else float(np.real(weight))
        angle = _real(2 * weight * time, f"{op.name} with an exponent that is not imaginary")
        if word:
            translator.qdev.paulirot(translator.wires(word), angle, "".join(word.values()))
        else:
            translator.qdev.globalphase([], -0.5 * angle)
    return None


def _real(value: Any, what: str) -> Any:
    if not isinstance(value, Tensor):
        return refuse(what) if np.any(abs(np.imag(value)) > 1e-12) else np.real(value)
    if value.is_complex():
        _require(value.imag.abs() <= 1e-6, what)
    return value.real if value.is_complex() else value


def _fermionic_single(translator: Translator, op: Any) -> None:
    first, *between, last = translator.wires(op.wires)
    _excite(translator.qdev, -op.data[0], first, {last: 1}, between)


def _fermionic_double(translator: Translator, op: Any) -> None:
    first, *between, second = translator.wires(op.hyperparameters["wires1"])
    third, *others, fourth = translator.wires(op.hyperparameters["wires2"])
    _excite(translator.qdev, op.data[0], first, {second: 0, third: 1, fourth: 1}, between + others)


def _excite(
    qdev: Device, angle: Any, pivot: int, differs: dict[int, int], signs: list[int]
) -> None:
    """Rotate between the two patterns in which these wires differ from the pivot, or do not.

    The parity of the wires `signs` reverses the rotation. It is one block, where PennyLane's
    decomposition has up to eight Pauli rotations.
    """
    for wire in differs:
        qdev.cnot([pivot, wire])
    with qdev.controlled(list(differs), list(differs.values())):
        qdev.paulirot([pivot, *signs], angle, "Y" + "Z" * len(signs))
    for wire in differs:
        qdev.cnot([pivot, wire])


def _conditional(translator: Translator, op: Any) -> None:
    with translator.qdev.when(translator.outcomes.where(op.meas_val, bool)):
        translator.apply(op.base)


def _permute(translator: Translator, op: Any) -> None:
    pattern = [op.wires.index(label) for label in op.hyperparameters["permutation"]]
    translator.qdev.permutation(translator.wires(op.wires), pattern)


def _product(translator: Translator, op: Any) -> None:
    for factor in reversed(op.operands):
        translator.apply(factor)


_RULES: dict[str, Callable[[Translator, Any], None]] = {
    "Rot": _rotations("rz", "ry", "rz"),
    "U2": _rotations("p", "ry", "p"),
    "U3": _rotations("p", "ry", "p"),
    "GlobalPhase": lambda translator, op: translator.qdev.globalphase([], -op.data[0]),
    "Identity": _identity,
    "BasisState": _basis_state,
    "BasisEmbedding": _basis_state,
    "PauliRot": _pauli_rotation,
    "Exp": _exponential,
    "Evolution": _exponential,
    "FermionicSingleExcitation": _fermionic_single,
    "FermionicDoubleExcitation": _fermionic_double,
    "Permute": _permute,
    "Prod": _product,
    "MidMeasure": lambda translator, op: translator.outcomes.measure(
        op, *translator.wires(op.wires)
    ),
    "Conditional": _conditional,
    "Projector": lambda *_: refuse("Projector as an operation", "use qml.measure(postselect=)"),
}
