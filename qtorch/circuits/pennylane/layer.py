"""`from_pennylane`, and the module that it returns."""

import inspect
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from qtorch.circuits.parts import Device
from qtorch.engine import PennyLaneTape
from qtorch.layer import QuantumLayer
from qtorch.support.modules import child
from qtorch.support.saved_tensors import without_hooks
from qtorch.support.torch_private import saved_tensor_hooks

if TYPE_CHECKING:
    from qtorch.circuits.pennylane.measurements import Layout
    from qtorch.circuits.pennylane.qnodes import Script, Source

OPTIONS = {
    name: parameter.default
    for name, parameter in inspect.signature(QuantumLayer).parameters.items()
    if name not in ("circuit", "n_wires", "measure")
}
Shape = tuple[int, ...] | None  # of one sample, or (-1, d) for rows; None without an input


def from_pennylane(
    model: Any,
    weight_shapes: Mapping[str, Any] | None = None,
    *,
    init_method: Any = None,
    **options: Any,
) -> "PennyLaneLayer":
    """A module that returns what a `TorchLayer` does, from the same weights, on qtorch's kernels.

    The quantum function runs in the first two calls with each shape of input. After that it runs
    only if something that it reads has changed, or if it looks at the values of tensors. What
    cannot be carried over is refused by name: a device or transform here, and an operation at the
    first call.

    Args:
        model: a `qml.qnn.TorchLayer`, whose parameters are then shared, or a QNode.
        weight_shapes: for a QNode, as `TorchLayer` takes them. Its function may have no `inputs`.
        init_method: for a QNode, as `TorchLayer` takes it.
        **options: those of `QuantumLayer`, such as `noise`. By default `shots` are the QNode's.
    """
    from qtorch.circuits.pennylane.qnodes import source_and_weights

    return PennyLaneLayer(*source_and_weights(model, weight_shapes, init_method), **options)


class PennyLaneLayer(nn.Module):
    """The module that `from_pennylane` returns. Its `state_dict` is that of the `TorchLayer`.

    Make one with `from_pennylane`, which supplies the first two arguments.

    Args:
        source: the QNode's quantum function and settings.
        weights: the trainable arguments of that function, by name.
        **options: those of `QuantumLayer`. They become attributes of this layer, and can be
            changed.
    """

    def __init__(self, source: "Source", weights: Mapping[str, nn.Parameter], **options: Any):
        super().__init__()
        if unknown := [name for name in options if name not in OPTIONS]:
            raise TypeError(f"there is no option {unknown[0]!r}; there are {', '.join(OPTIONS)}")
        self._source = source
        self._weight_names = tuple(weights)
        self._layers: dict[Shape, _InputsPrecision] = {}
        self._last: list[QuantumLayer] = []  # in a list, or it would be a submodule
        self.register_buffer("_anchor", torch.empty(0), persistent=False)  # for the layers inside
        # A layer around no gates checks the options, and turns a dict into a `Noise`.
        checked = QuantumLayer(nn.Module(), 1, **({"shots": source.shots} | options))
        for name in OPTIONS:
            setattr(self, name, getattr(checked, name))
        for name, weight in weights.items():
            if hasattr(self, name):
                raise ValueError(
                    f"a weight named {name!r} cannot be carried over from PennyLane, as the layer "
                    "has an attribute of that name; rename it"
                )
            self.register_parameter(name, weight)

    @property
    def qnode_weights(self) -> dict[str, Tensor]:
        return {name: getattr(self, name) for name in self._weight_names}

    @property
    def untraced_because(self) -> str | None:
        """Why the quantum function has to run on every call, which is much slower, or None."""
        return self._last[0].untraced_because if self._last else None

    def forward(self, inputs: Tensor | None = None) -> Tensor:
        """Inputs (..., d) give the shapes that `TorchLayer` gives, in the inputs' dtype."""
        if not torch.compiler.is_compiling():
            return self._eagerly(inputs)
        if torch.compiler.is_exporting():
            raise RuntimeError(
                "a layer from PennyLane cannot be exported; write its circuit for a QuantumLayer"
            )
        return torch.compiler.disable(self._eagerly)(inputs)

    def _eagerly(self, inputs: Tensor | None) -> Tensor:
        if saved_tensor_hooks() is None:
            return self._forward(inputs)
        # A checkpoint needs two runs to save the same tensors, and a trace saves other ones.
        with without_hooks():
            return self._forward(inputs)

    def _forward(self, inputs: Tensor | None) -> Tensor:
        x, shape = self._given(inputs)
        layer = self._layers.get(shape)
        script = None
        circuit: Any = None if layer is None else child(layer, "circuit")
        if layer is None or circuit._parameters is not self._parameters:  # as in a replica
            script = self._source.script(x, _weights_for(self, x))
        else:
            try:
                output = layer(_rows(x, circuit.layout))
            except _OtherLayout as changed:
                script = changed.script
        if script is not None:  # the function has run, and must not run twice
            layer = self._layers[shape] = self._layer(shape, script.layout)
            circuit = layer.circuit
            once = self._layer(shape, script.layout, script)
            output = once(_rows(x, script.layout))
        assert layer is not None
        self._last[:] = [layer]
        layout = circuit.layout
        batch_shape = torch.Size() if inputs is None else inputs.shape[:-1]
        output = output[None] if x is None and layout.broadcast is None else output
        output = layout.arrange(output, batch_shape)
        if x is None or output.dtype == x.dtype or not x.is_floating_point():
            return output
        return output.to(x.dtype)

    def quantum_layer(self, inputs: Tensor | None = None) -> QuantumLayer:
        """A `QuantumLayer` with the same weights, for inputs shaped like these.

        Its outputs lie side by side.
        """
        x, shape = self._given(inputs)
        return self._layer(shape, self._source.script(x, _weights_for(self, x)).layout)

    def _given(self, inputs: Tensor | None) -> tuple[Tensor | None, Shape]:
        """What the quantum function gets: one sample, or rows (batch, d)."""
        if self._source.input_name is None:
            if inputs is not None:
                raise TypeError("the quantum function has no `inputs`; call the layer without")
            return None, None
        if not isinstance(inputs, Tensor):
            raise TypeError(f"inputs must be a tensor (..., features), got {type(inputs).__name__}")
        if inputs.dim() < 2:
            return inputs, tuple(inputs.shape)
        return inputs if inputs.dim() == 2 else inputs.flatten(0, -2), (-1, inputs.shape[-1])

    def _layer(
        self, shape: Shape, layout: "Layout", script: "Script | None" = None
    ) -> "_InputsPrecision":
        options = {name: getattr(self, name) for name in OPTIONS}
        options["trace"] = options["trace"] and script is None
        circuit = QNodeCircuit(self._source, self._weight_names, shape, layout, script)
        circuit.is_noisy = options["noise"] is not None
        circuit._parameters = self._parameters  # so it follows whatever replaces a weight
        layer = _InputsPrecision(circuit, layout.n_wires, layout.measure, **options)
        layer._buffers = self._buffers
        return layer

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name in OPTIONS:
            self._layers = {}

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_layers": {}, "_last": []}

    def extra_repr(self) -> str:
        return getattr(self._source.function, "__name__", "")


def as_quantum_layer(layer: QuantumLayer | PennyLaneLayer, x: Tensor | None) -> QuantumLayer:
    return layer.quantum_layer(x) if isinstance(layer, PennyLaneLayer) else layer


class _InputsPrecision(QuantumLayer):
    """As in PennyLane, inputs in float64 make the circuit run in it."""

    circuit: "QNodeCircuit"

    def placement(self, x: Tensor | None) -> tuple[torch.dtype, torch.device]:
        dtype, device = super().placement(x)
        is_double = x is not None and x.dtype in (torch.float64, torch.complex128)
        return torch.float64 if is_double else dtype, device


class _OtherLayout(Exception):
    """The function now uses other wires or measurements than its layer was made for."""

    def __init__(self, script: "Script") -> None:
        super().__init__("the quantum function has changed its wires or measurements")
        self.script = script


class QNodeCircuit(nn.Module):
    """A quantum function as a circuit. With `script`, it applies that and runs no function."""

    watched_tape = PennyLaneTape
    is_noisy = False

    def __init__(
        self,
        source: "Source",
        weight_names: tuple[str, ...],
        shape: Shape,
        layout: "Layout",
        script: "Script | None",
    ) -> None:
        super().__init__()
        self._source = source
        self._weight_names = weight_names
        self._shape = shape
        self.layout = layout
        self._script = script
        self.takes_input = shape is not None

    def what_it_reads(self) -> tuple[tuple[str, ...], list[Any]]:
        """For a trace: its own attributes, and the user's objects that it hands to PennyLane."""
        return self._weight_names, [self._source.function, *self._source.settings]

    def forward(self, qdev: Device, x: Tensor | None = None) -> None:
        script = self._script
        if script is None:
            if x is not None and self._shape is not None and -1 not in self._shape:
                x = self._only_sample(x).reshape(self._shape)
            script = self._source.script(x, _weights_for(self, x))
            if script.layout != self.layout:
                raise _OtherLayout(script)
        script.apply(qdev, self.is_noisy)

    def _only_sample(self, rows: Tensor) -> Tensor:
        """An export repeats the sample, to tell inputs from weights."""
        is_one = len(rows) == (self.layout.broadcast or 1)
        if not is_one and (torch.is_grad_enabled() or not (rows == rows[0]).all()):
            raise ValueError("this layer was made for one sample; make one with a batch as inputs")
        return rows[0]


def _weights_for(module: PennyLaneLayer | QNodeCircuit, x: Tensor | None) -> dict[str, Tensor]:
    weights = {name: getattr(module, name) for name in module._weight_names}
    if x is None or not x.is_floating_point():
        return weights
    return {name: w if w.dtype == x.dtype else w.to(x.dtype) for name, w in weights.items()}


def _rows(x: Tensor | None, layout: "Layout") -> Tensor | None:
    """One sample becomes a row, which repeats if the function broadcasts."""
    if x is None or x.dim() == 2:
        return x
    return x.reshape(1, -1).expand(layout.broadcast or 1, -1)
