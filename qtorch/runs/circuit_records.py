"""Find the circuits in a trained model, count their gates, and draw them."""

import copy
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn

from qtorch import circuits
from qtorch.born import IQPBornMachine
from qtorch.born.copies import Copies
from qtorch.circuits.inspection import gates_and_depth
from qtorch.circuits.pennylane.layer import PennyLaneLayer, as_quantum_layer
from qtorch.engine import takes_input
from qtorch.layer import QuantumLayer
from qtorch.runs import errors
from qtorch.runs.building import Config
from qtorch.runs.folders import RunFolder

MAX_DRAWN_WIRES = 24
MAX_DRAWN_GATES = 300
MAX_COUNTED_GATES = 20_000  # of an IQP circuit, whose training never lists its gates one by one
MAX_DRAWINGS = 4

Layer = QuantumLayer | PennyLaneLayer


def record(task: nn.Module, data: Any, config: Config, run: RunFolder) -> list[dict[str, Any]]:
    """An entry for each distinct circuit, with its drawing's file or a note on why it has none.

    The results are complete by now, so whatever goes wrong here only becomes a note.
    """
    entries: list[dict[str, Any]] = []
    counted: list[dict[str, Any]] = []
    with torch.no_grad():
        for layer, owner in _layers(task):
            entry: dict[str, Any] = {"name": _name(layer)}
            try:
                single, x = _example(layer, owner, task, data)
                entry |= _counts(single, x)
                if entry in counted or not entry["gates"]:
                    continue
                counted.append(dict(entry))
                if reason := _why_not_drawn(entry, config, len(entries)):
                    entry["note"] = f"not drawn: {reason}"
                else:
                    entry["figure"] = _draw(single, x, run, f"circuit {len(entries) + 1}")
            except Exception as error:
                what = "drawn" if "gates" in entry else "counted"
                entry["note"] = f"not {what}: {errors.one_line(str(error))}"
            entries.append(entry)
    return entries


def _layers(module: nn.Module, owner: nn.Module | None = None) -> Iterator[tuple[Layer, Any]]:
    """Each layer with the module that holds it, but for those that only load a state."""
    if isinstance(module, IQPBornMachine):
        yield QuantumLayer(module.circuit, trace=False), module
    elif isinstance(module, PennyLaneLayer):
        yield module, owner
    elif isinstance(module, QuantumLayer):
        if not _is_plumbing(_inner(module.circuit)):
            yield module, owner
    else:
        for child in module.children():
            yield from _layers(child, module)


def _is_plumbing(circuit: nn.Module) -> bool:
    return type(circuit).__module__.startswith("qtorch.") and type(circuit).__name__[0] == "_"


def _inner(circuit: nn.Module) -> Any:
    """A recurrent cell wraps its circuit in one that loads the memory first."""
    return getattr(circuit, "inner", circuit) if _is_plumbing(circuit) else circuit


def _name(layer: Layer) -> str:
    return "QNode" if isinstance(layer, PennyLaneLayer) else type(_inner(layer.circuit)).__name__


def _example(layer: Layer, owner: Any, task: Any, data: Any) -> tuple[QuantumLayer, Tensor | None]:
    """A layer that runs the circuit once, and an input for it."""
    if isinstance(layer, PennyLaneLayer):
        x = _seen_input(layer, task, data)
        return as_quantum_layer(layer, x), x
    if isinstance(owner, IQPBornMachine) and len(owner.theta) > MAX_COUNTED_GATES:
        raise ValueError(f"it has {len(owner.theta):,} rotations on {owner.n_wires:,} wires")
    circuit = _inner(layer.circuit)
    if isinstance(owner, Copies) and owner.count > 1:
        circuit = copy.deepcopy(circuit)
        for weight in circuit.parameters():
            weight.data = weight.data[0]
    single = QuantumLayer(circuit, layer.n_wires)
    if not takes_input(circuit):
        return single, None
    is_wrapped = _is_plumbing(layer.circuit)
    width: Any = layer.circuit.n_angles if is_wrapped else getattr(circuit, "n_features", None)
    if not isinstance(width, int):
        return single, _seen_input(layer, task, data)
    dtype, device = single.placement(None)
    return single, torch.ones(1, width, dtype=dtype, device=device)


def _seen_input(layer: Layer, task: Any, data: Any) -> Tensor | None:
    """One row of what the layer gets when the model runs on a validation batch."""
    seen: list[tuple[Any, ...]] = []
    hook = layer.register_forward_pre_hook(lambda _, arguments: seen.append(arguments))
    with hook, suppress(Exception):  # not every task can be called on a batch's first part
        x = next(iter(data.val_dataloader()))[0]
        task.eval()(x.to(task.device))
    if not seen:
        raise ValueError("its input is unknown; give the circuit an attribute n_features")
    x = seen[0][0] if seen[0] else None
    return None if x is None else x.reshape(-1, x.shape[-1])[:1]


def _counts(layer: QuantumLayer, x: Tensor | None) -> dict[str, Any]:
    gates, depth = gates_and_depth(layer.resolve(x)[0])
    trained = sum(weight.numel() for weight in layer.parameters() if weight.requires_grad)
    return {"wires": layer.n_wires, "depth": depth, "gates": gates, "parameters": trained}


def _why_not_drawn(entry: dict[str, Any], config: Config, n_earlier: int) -> str:
    if config["trainer"]["fast_dev_run"]:
        return "this was a quick run"
    if entry["wires"] > MAX_DRAWN_WIRES or sum(entry["gates"].values()) > MAX_DRAWN_GATES:
        return f"it has over {MAX_DRAWN_WIRES} wires or over {MAX_DRAWN_GATES} gates"
    return f"only the first {MAX_DRAWINGS} are" if n_earlier >= MAX_DRAWINGS else ""


def _draw(layer: QuantumLayer, x: Tensor | None, run: RunFolder, title: str) -> str:
    from matplotlib import pyplot  # Qiskit registers its figure there

    try:
        figure = circuits.draw(layer, x, "figure", style="clifford", fold=30, scale=0.7)
    except ImportError as error:
        raise ImportError("that needs qtorch's [qiskit] extra") from error
    pyplot.close(figure)
    return run.save_figure(figure, title)
