"""A QNode's function, device and transforms, and the operations that one call gives."""

import inspect
import re
from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from operator import eq
from typing import Any, NamedTuple

import pennylane as qml
from torch import Tensor, nn

from qtorch.circuits.parts import Device
from qtorch.circuits.pennylane.measurements import Layout, Readings, grouping
from qtorch.circuits.pennylane.operations import Translator, refuse

_IDEAL_DEVICES = """DefaultQubit DefaultMixed ReferenceQubit LightningQubit LightningGPU
    LightningKokkos""".split()
_HOOKS = "_(forward|backward)(_pre)?_hooks"
_NOISE = ("add_noise", "insert")
# These change how a circuit is run, but not what it returns.
_REWRITES = """batch_input batch_params broadcast_expand cancel_inverses combine_global_phases
    commute_controlled compile decompose defer_measurements diagonalize_measurements
    dynamic_one_shot merge_amplitude_embedding merge_rotations remove_barrier single_qubit_fusion
    split_non_commuting split_to_single_terms undo_swaps unitary_to_rot""".split()


@contextmanager
def _without_queuing() -> Iterator[None]:
    """The queue is there for its lock, since `stop_recording` acts on all threads."""
    with qml.queuing.AnnotatedQueue(), qml.QueuingManager.stop_recording():
        yield


class Script(NamedTuple):
    """The operations and measurements of one call."""

    operations: list[Any]
    places: Mapping[Hashable, int]
    readings: Readings
    layout: Layout

    def apply(self, qdev: Device, is_noisy: bool) -> None:
        translator = Translator(qdev, self.places, is_noisy)
        with _without_queuing():
            translator.run([*self.operations, *self.readings.rotations])
        for name, (value, result) in self.readings.bits.items():
            qdev.output(name, translator.outcomes.where(value, partial(eq, result)))


class Source:
    """What a QNode was when it was converted."""

    def __init__(self, qnode: Any, input_name: str) -> None:
        if not isinstance(qnode, qml.QNode):
            refuse(f"a {type(qnode).__name__} in place of a QNode")
        if qml.capture.enabled():
            refuse("program capture", "call qml.capture.disable()")
        if qnode.shots.has_partitioned_shots:
            refuse("a shot vector", "give the QNode one number of shots")
        if qnode.execute_kwargs.get("postselect_mode") == "hw-like" and qnode.shots:
            refuse("postselect_mode='hw-like'")
        _check_device(qnode.device)
        self.function = qnode.func
        self.input_name = input_name if takes(qnode.func, input_name) else None
        self.shots = qnode.shots.total_shots
        self.transforms = _needed(list(qnode.compile_pipeline))
        self.settings = [(step.args, step.kwargs) for step in self.transforms]
        self._labels = None if qnode.device.wires is None else tuple(qnode.device.wires)
        self._is_mixed = type(qnode.device).__name__ == "DefaultMixed"

    def script(self, x: Tensor | None, weights: Mapping[str, Tensor]) -> Script:
        """Run the quantum function once, on one sample or on rows (batch, d)."""
        inputs = {self.input_name: x} if self.input_name else {}
        with qml.queuing.AnnotatedQueue() as queue:
            returned = self.function(**inputs, **weights)
        tape = qml.tape.QuantumScript.from_queue(queue)
        groups = grouping(returned, tape.measurements)
        with _without_queuing():
            for transform in self.transforms:
                tape = _transformed(tape, transform)
            places = self._places(tape)
            readings = Readings(tape.measurements, places, self._is_mixed)
        broadcast = tape.batch_size
        if x is not None and x.dim() > 1:
            if broadcast not in (None, len(x)):
                raise ValueError(
                    f"the quantum function broadcasts over {broadcast} values, but the batch has "
                    f"{len(x)} samples; it is given all rows at once, so read feature k as "
                    f"{self.input_name}[..., k]"
                )
            broadcast = None
        layout = Layout(len(places), readings.measure, readings.pieces, groups, broadcast)
        return Script(tape.operations, places, readings, layout)

    def _places(self, tape: Any) -> dict[Hashable, int]:
        labels = self._labels
        if (
            labels is None
        ):  # such a device numbers the wires as they appear, unless they are 0, 1...
            used = qml.wires.Wires.all_wires([op.wires for op in tape.operations])
            is_numbered = set(tape.wires) == set(range(len(tape.wires)))
            is_numbered = is_numbered and set(used) == set(range(len(used)))
            labels = tuple(range(len(tape.wires)) if is_numbered else tape.wires) or (0,)
        places = {label: wire for wire, label in enumerate(labels)}
        if missing := [label for label in tape.wires if label not in places]:
            raise ValueError(f"the circuit uses wire {missing[0]!r}, but its device has {labels}")
        return places


def takes(function: Any, name: str) -> bool:
    return name in inspect.signature(function).parameters


def _check_device(device: Any) -> None:
    kind = type(device)
    if kind.__name__ not in _IDEAL_DEVICES or not kind.__module__.startswith("pennylane"):
        refuse(
            f"the device {device.name} ({kind.__name__})",
            "use default.qubit, default.mixed or Lightning, and apply transforms to the QNode",
        )
    if getattr(device, "readout_err", None):
        refuse("the device's readout_prob", "leave it out, and pass noise=Noise(readout=...)")


def _needed(transforms: list[Any]) -> list[Any]:
    """Those up to the last that adds noise, which depends on the gates that it finds."""
    names = []
    for transform in transforms:
        function = transform.tape_transform
        name = getattr(function, "__name__", repr(transform))
        is_own = getattr(function, "__module__", "").startswith("pennylane.")
        if not is_own or name not in (*_NOISE, *_REWRITES):
            refuse(f"the transform {name}")
        names.append(name)
    return transforms[: max((k + 1 for k, name in enumerate(names) if name in _NOISE), default=0)]


def _transformed(tape: Any, transform: Any) -> Any:
    tapes, _ = transform.tape_transform(tape, *transform.args, **transform.kwargs)
    kept = len(tapes) == 1 and len(tapes[0].measurements) == len(tape.measurements)
    if not kept or not all(map(qml.equal, tapes[0].measurements, tape.measurements)):
        name = transform.tape_transform.__name__
        refuse(f"the transform {name}, which here splits the circuit or its measurements,")
    return tapes[0]


def source_and_weights(
    model: Any, weight_shapes: Mapping[str, Any] | None, init_method: Any
) -> tuple[Source, dict[str, nn.Parameter]]:
    """A `TorchLayer`'s own weights, or for a QNode those that a new one would have."""
    if isinstance(model, qml.qnn.TorchLayer):
        if weight_shapes is not None or init_method is not None:
            raise ValueError("a TorchLayer has its weights; drop weight_shapes and init_method")
        _check_plain(model)
        layer, qnode = model, model.qnode
    elif isinstance(model, qml.QNode):
        if weight_shapes is None:
            raise ValueError("a QNode needs weight_shapes, such as {'weights': (2, 4, 3)} or {}")
        qnode = model
        # A stand-in draws the weights, since `TorchLayer` refuses a function without an input.
        stand_in = qml.QNode(lambda inputs, **weights: None, qnode.device)
        layer = qml.qnn.TorchLayer(stand_in, weight_shapes, init_method)
        _check_arguments(qnode.func, layer.input_arg, list(weight_shapes))
    else:
        raise TypeError(f"from_pennylane takes a TorchLayer or a QNode, got {type(model).__name__}")
    return Source(qnode, layer.input_arg), dict(layer.qnode_weights)


def _check_plain(layer: Any) -> None:
    own = vars(qml.qnn.TorchLayer)
    for kind in type(layer).__mro__[: type(layer).__mro__.index(qml.qnn.TorchLayer)]:
        for name in vars(kind):
            if name == "__call__" or (name in own and callable(own[name]) and name[:2] != "__"):
                refuse(f"{kind.__name__}, which redefines TorchLayer's {name},")
    if list(map(id, layer.state_dict(keep_vars=True).values())) != list(
        map(id, layer.qnode_weights.values())
    ):
        refuse("a TorchLayer whose parameters and buffers are not just its QNode's weights")
    if any(value for name, value in vars(layer).items() if re.fullmatch(_HOOKS, name)):
        refuse("a TorchLayer's hook", "register it on the converted module")


def _check_arguments(function: Any, input_name: str, weight_names: list[str]) -> None:
    names = [input_name] * takes(function, input_name) + weight_names
    try:
        inspect.signature(function).bind(**dict.fromkeys(names))
    except TypeError as error:
        raise ValueError(
            f"the quantum function is called with {names}, but: {error}; name its input "
            f"{input_name!r}, and give a shape for each other argument"
        ) from None
