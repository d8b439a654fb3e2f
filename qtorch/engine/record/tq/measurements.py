"""TorchQuantum's measurements on a recorder. None of them changes the state."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
import torchquantum as tq
from torch import Tensor

from qtorch.engine.compile.operations import Wires
from qtorch.engine.record import understood
from qtorch.engine.record.arguments import as_wires, check_wires
from qtorch.engine.record.recorder import Recorder
from qtorch.engine.record.tq import swaps
from qtorch.support.paulis import PauliString, parse_string

_SUMS: dict[str, Any] = {"Hadamard": (("X", 0.5**0.5), ("Z", 0.5**0.5))}
_SUMS |= {f"Pauli{letter}": ((letter, 1.0),) for letter in "XYZ"} | {"I": (("I", 1.0),)}


def expval(qdev: Recorder, wires: Any, observables: Any) -> Tensor:
    """One-wire expectations, (batch, wires)."""
    if not isinstance(observables, Sequence):
        wires, observables = [wires], [observables]
    measured = tuple(as_wires("expval", wire) for wire in wires)
    return _expectations(qdev, measured, tuple([_name_of(own) for own in observables]))


def _expectations(qdev: Recorder, measured: tuple[Wires, ...], names: tuple[str, ...]) -> Tensor:
    find_terms = _one_wire_terms if torch.compiler.is_compiling() else _remembered_terms
    strings, weights, columns = find_terms(measured, names, qdev.n_wires)
    values = qdev.tape.read(strings).contiguous()
    if len(strings) == len(names):
        return values
    total = values.new_zeros(len(values), len(names))
    owners = torch.tensor(columns, device=values.device)
    return total.index_add(1, owners, values * values.new_tensor(weights))


@understood.reads("observable", "name")
def _name_of(observable: Any) -> str:
    return observable.name


def _one_wire_terms(measured: tuple[Wires, ...], names: tuple[str, ...], n_wires: int) -> list[Any]:
    """Strings, their weights, and the output that each adds to."""
    terms = []
    for column, (wires, name) in enumerate(zip(measured, names, strict=True)):
        check_wires("expval", wires, 1, n_wires)
        if name not in _SUMS:
            raise ValueError(f"cannot measure {name}; use one of {', '.join(_SUMS)}")
        terms += [(_string(wires, [letter]), weight, column) for letter, weight in _SUMS[name]]
    return list(zip(*terms, strict=True))


_remembered_terms = functools.lru_cache(maxsize=256)(_one_wire_terms)  # Dynamo warns of caches
_native_measure_all = swaps.clone(tq.MeasureAll.forward)
_PAULIS = {kind: kind().name for kind in (tq.PauliX, tq.PauliY, tq.PauliZ)}


@understood.reads("module", "v_c_reg_mapping", "noise_model_tq", "obs")
def measure_all(module: Any, qdev: Recorder) -> Tensor:
    """The common case, without the operator that TorchQuantum builds on every call."""
    is_plain = module.v_c_reg_mapping is None and module.noise_model_tq is None
    if not (is_plain and module.obs in _PAULIS):
        return _native_measure_all(module, qdev)
    wires = tuple([(wire,) for wire in range(qdev.n_wires)])
    return _expectations(qdev, wires, (_PAULIS[module.obs],) * qdev.n_wires)


def expval_joint(qdev: Recorder, observable: str) -> Tensor:
    return qdev.tape.read((parse_string(observable, qdev.n_wires),))[:, 0].contiguous()


@understood.reads("module", "obs_list", "v_c_reg_mapping")
def multiple_times(module: Any, qdev: Recorder) -> Tensor:
    """(settings * batch, wires), with 1 for a wire that a setting does not measure."""
    values = _per_wire(module.obs_list, qdev).transpose(0, 1).flatten(0, 1)
    if module.v_c_reg_mapping is None:
        return values
    mapping = module.v_c_reg_mapping["c2v"]
    return values[:, [mapping[k] for k in range(qdev.n_wires) if k in mapping]]


@understood.reads("module", "obs_list")
def one_wire_sums(module: Any, qdev: Recorder) -> Tensor:
    """Each setting's weighted sum of one-wire expectations, (settings * batch,)."""
    values = _per_wire(module.obs_list, qdev)
    sums = []
    for index, setting in enumerate(module.obs_list):
        weights = _weights(setting.get("coefficient", 1.0), values)
        sums.append((values[:, index, list(setting["wires"])] * weights).sum(-1))
    return torch.cat(sums)


@understood.reads("module", "obs_list")
def string_sum(module: Any, qdev: Recorder) -> Tensor:
    """The weighted sum of the settings' Pauli strings, (batch,)."""
    header, *settings = module.obs_list
    values = qdev.tape.read(tuple(_string(*_parse(setting, qdev)) for setting in settings))
    return (values * _weights(header["coefficient"], values)).sum(-1)


def _per_wire(settings: Sequence[dict[str, Any]], qdev: Recorder) -> Tensor:
    strings = []
    for setting in settings:
        letters = dict(zip(*_parse(setting, qdev), strict=True))
        strings += [_string([wire], [letters.get(wire, "I")]) for wire in range(qdev.n_wires)]
    return qdev.tape.read(tuple(strings)).unflatten(1, (len(settings), qdev.n_wires))


def _parse(setting: dict[str, Any], qdev: Recorder) -> tuple[Sequence[int], str]:
    wires = qdev.tape.check_wires("a measurement", setting["wires"], None)
    letters = "".join(name.removeprefix("pauli") for name in setting["observables"]).upper()
    parse_string(letters, len(wires))
    return wires, letters


def _string(wires: Sequence[int], letters: Sequence[str]) -> PauliString:
    return tuple(sorted((w, p) for w, p in zip(wires, letters, strict=True) if p != "I"))


def _weights(weights: Any, like: Tensor) -> Tensor:
    return torch.as_tensor(weights, dtype=like.dtype, device=like.device)
