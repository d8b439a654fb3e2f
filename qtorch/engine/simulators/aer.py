"""Read an Aer noise model, or a back end's calibration, into the values that a `Noise` keeps."""

import functools
import json
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from qiskit.circuit import library
from qiskit.providers import BackendV2
from qiskit.quantum_info import PTM, Kraus, Operator, Pauli

from qtorch.engine.compile.channels import MEASURE, RESET
from qtorch.engine.compile.kinds import UNITARY
from qtorch.engine.simulators.calibration import ALL_WIRES, ROUNDING, UNLISTED, wires_key
from qtorch.engine.simulators.faults import DIRECTIONS
from qtorch.engine.simulators.qiskit.names import FROM_QISKIT
from qtorch.engine.simulators.rates import DEFAULT

MAX_ERROR_QUBITS = 4
PROBABILITY_TOLERANCE = 1e-6
_STANDARD = library.get_standard_gate_name_mapping()
Flips = dict[str, tuple[float, float]]  # by `wires_key`: the chances of 0 -> 1 and of 1 -> 0


class Device(NamedTuple):
    calibration: str
    readout: Any
    before_readout: Any


def read(source: Any, qubits: Sequence[int] | None, unlisted: str | None) -> Device:
    """See `Noise.from_qiskit`."""
    model, target = _model_and_target(source)
    is_device = MEASURE in model.basis_gates  # only a back end puts it there
    unlisted = unlisted or ("refuse" if is_device else "warn")
    if unlisted not in UNLISTED:
        raise ValueError(f"unlisted must be one of {', '.join(UNLISTED)}, got {unlisted!r}")
    n_qubits = None
    if is_device:
        n_qubits = target.num_qubits if target else 1 + max(model.noise_qubits, default=-1)
    layout = _Layout(qubits, n_qubits or None)
    errors = model.to_dict()["errors"]
    gates = _error_free_gates(model, target, errors, layout)
    transfers: list[np.ndarray] = []
    readout: Flips = {}
    before_readout: Flips = {}
    for error in errors:
        for key in layout.keys(error.get("gate_qubits")):
            if error["type"] == "roerror":
                readout[key] = _readout_flips(error)
                continue
            transfer = _transfer_matrix(error)
            for name in error["operations"]:
                if name == MEASURE:
                    before_readout[key] = _measurement_flips(transfer)
                if name != UNITARY or len(transfer) == 4:  # a matrix's wires have no agreed order
                    gates.setdefault(name, {})[key] = len(transfers)
            transfers.append(transfer)
    gates = {FROM_QISKIT.get(name, name): entries for name, entries in gates.items()}
    data = {"transfers": [t.tolist() for t in transfers], "gates": gates, "unlisted": unlisted}
    return Device(json.dumps(data), layout.rate(readout), layout.rate(before_readout))


def _model_and_target(source: Any) -> tuple[Any, Any]:
    try:
        from qiskit_aer.noise import NoiseModel
    except ImportError as error:
        raise ImportError("Noise.from_qiskit needs Aer: pip install qiskit-aer") from error
    if isinstance(source, NoiseModel):
        return source, None
    if not isinstance(source, BackendV2):
        raise TypeError(
            "Noise.from_qiskit takes an Aer NoiseModel or a Qiskit back end, "
            f"got {type(source).__name__}"
        )
    if (own := getattr(source.options, "noise_model", None)) is not None:  # a simulator
        return own, None
    model = NoiseModel.from_backend(source)
    if model.is_ideal():
        raise ValueError(f"the back end {source.name} has neither a calibration nor a noise model")
    return model, source.target


class _Layout:
    """Which wire each of the device's qubits is."""

    def __init__(self, qubits: Sequence[int] | None, n_qubits: int | None) -> None:
        self.n_wires = n_qubits
        self.wires = None
        if qubits is None:
            return
        chosen = [operator.index(qubit) for qubit in qubits]
        self.wires = {qubit: wire for wire, qubit in enumerate(chosen)}
        self.n_wires = len(chosen)
        is_outside = any(qubit < 0 or (n_qubits and qubit >= n_qubits) for qubit in chosen)
        if not chosen or is_outside or len(self.wires) < len(chosen):
            size = f"'s {n_qubits}" if n_qubits else "'s"
            raise ValueError(f"qubits must be different ones of the device{size}, got {chosen}")

    def keys(self, places: Any) -> list[str]:
        """For those groups of qubits that are all in use. None stands for any qubits."""
        if places is None or None in places:
            return [ALL_WIRES]
        if (wires := self.wires) is not None:
            places = [[wires[q] for q in own] for own in places if all(q in wires for q in own)]
        return [wires_key(own) for own in places]

    def rate(self, flips: Flips) -> Any:
        """In the form of `Noise.readout`."""
        if not flips:
            return 0.0
        default = flips.get(ALL_WIRES, (0.0, 0.0))
        tables: list[Any] = []
        for side in range(2):
            if self.n_wires is None:
                tables.append({key or DEFAULT: own[side] for key, own in flips.items()})
            else:
                tables.append([flips.get(str(w), default)[side] for w in range(self.n_wires)])
        return tables[0] if tables[0] == tables[1] else dict(zip(DIRECTIONS, tables, strict=True))


def _error_free_gates(
    model: Any, target: Any, errors: list[Any], layout: _Layout
) -> dict[str, dict[str, int | None]]:
    """Where the device is known to run each gate. Errors are entered afterwards."""
    if target is not None:
        return {name: dict.fromkeys(layout.keys(list(target[name]))) for name in target}
    noisy = {name for error in errors for name in error["operations"]}
    names = [name for name in model.basis_gates if name not in noisy]
    return {name: {ALL_WIRES: None} for name in (*names, RESET)}


def _readout_flips(error: dict[str, Any]) -> tuple[float, float]:
    chances = np.asarray(error["probabilities"], dtype=float)  # the true bit picks the row
    if chances.shape != (2, 2):
        raise ValueError(
            "the noise model has a readout error that is correlated over several qubits; give "
            "each qubit one of its own"
        )
    return float(chances[0, 1]), float(chances[1, 0])


def _measurement_flips(transfer: np.ndarray) -> tuple[float, float]:
    """Aer applies an error on "measure" just before it, so <Z> becomes z <Z> + shift."""
    if len(transfer) != 4 or np.abs(transfer[3, 1:3]).max() > ROUNDING:
        raise ValueError(
            "the noise model has an error on 'measure' that turns the axis of measurement or is "
            "on several qubits; put it on a gate before the measurement"
        )
    shift, z = transfer[3, 0], transfer[3, 3]
    up, down = np.clip([(1 - z - shift) / 2, (1 - z + shift) / 2], 0, 1).tolist()
    return up, down


def _transfer_matrix(error: dict[str, Any]) -> np.ndarray:
    """Over Pauli strings, with the gate's first qubit as the most significant digit."""
    name = error["operations"][0]
    circuits = error["instructions"]
    width = 1 + max((q for steps in circuits for step in steps for q in step["qubits"]), default=0)
    width = max(width, _STANDARD[name].num_qubits if name in _STANDARD else 0)
    if width > MAX_ERROR_QUBITS:
        raise ValueError(
            f"the noise model's error for {name} is on {width} qubits, and the limit is "
            f"{MAX_ERROR_QUBITS}"
        )
    identity = np.eye(4**width)
    branches = [functools.reduce(_followed_by, steps, identity) for steps in circuits]
    if error["type"] == "plerror":  # independent errors, each with the chance (1 - exp(-2 r)) / 2
        total = identity
        for rate, branch in zip(error["rates"], branches, strict=True):
            total = total - np.expm1(-2 * rate) / 2 * (branch - identity) @ total
    else:
        total = np.tensordot(error["probabilities"], branches, 1)
    if not np.abs(total[0] - identity[0]).max() <= PROBABILITY_TOLERANCE:
        raise ValueError(f"the noise model's error for {name} loses or gains probability")
    return total


def _followed_by(transfer: np.ndarray, step: dict[str, Any]) -> np.ndarray:
    qubits = step["qubits"][::-1]  # Qiskit's first qubit is the least significant
    if step["name"] == "id":
        return transfer
    cube = transfer.reshape(*[4] * (len(transfer).bit_length() // 2), -1)
    moved = np.moveaxis(cube, qubits, range(len(qubits)))
    changed = _of_step(step) @ moved.reshape(4 ** len(qubits), -1)
    back = np.moveaxis(changed.reshape(moved.shape), range(len(qubits)), qubits)
    return back.reshape(transfer.shape)


def _of_step(step: dict[str, Any]) -> np.ndarray:
    name, params = step["name"], step.get("params", [])
    if name == "kraus":
        return PTM(Kraus(list(params))).data.real
    if name == UNITARY:
        return PTM(Operator(params[0])).data.real
    return _of_named_step(name, tuple(params))


@functools.lru_cache(maxsize=256)
def _of_named_step(name: str, params: tuple[Any, ...]) -> np.ndarray:
    if name == "pauli":
        return PTM(Operator(Pauli(params[0]))).data.real
    if name == RESET:
        return np.outer([1, 0, 0, 1], [1, 0, 0, 0])
    if not hasattr(_STANDARD.get(name), "to_matrix"):
        raise ValueError(f"the noise model has an error that is made of {name}, which is no gate")
    return PTM(Operator(_STANDARD[name].base_class(*params))).data.real
