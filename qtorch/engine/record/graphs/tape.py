"""Record a circuit in code that Dynamo and `torch.export` can trace.

The circuit's own Python is traced like that of any module, so its angles are ordinary operations
of the graph. Its gates become the recipe of one operator.
"""

import operator
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from qtorch.engine.compile.events import MIXED_STATE
from qtorch.engine.compile.gates import GATES
from qtorch.engine.compile.measurement import MixedStateError
from qtorch.engine.compile.segment import Readout
from qtorch.engine.record.arguments import as_wires
from qtorch.engine.record.event_tape import EventTape, has_noisy_resets
from qtorch.engine.record.graphs import static
from qtorch.engine.record.graphs.recipe import ANY_BATCH, hardware_data
from qtorch.engine.record.recorder import Recorder
from qtorch.engine.simulators.hardware.simulator import Hardware
from qtorch.support import portable
from qtorch.support.precision import complex_type
from qtorch.support.while_tracing import fixed


class GraphTape(EventTape):
    """What a `Recorder` needs of a `Tape`. Gates are checked together, when they are run."""

    def restart(self, batch: int, start: Tensor | None = None, normalise: bool = False) -> None:
        super().restart(batch, start, normalise)
        self.entries: list[tuple[Any, ...]] = []  # the steps of the recipe
        self.per_sample: list[Tensor] = []
        self.shared: list[Tensor] = []
        self.late_wires: list[Tensor] = []

    def fork(self, keep_graph: bool) -> "GraphTape":
        """A tape with the same state, which goes on separately."""
        other = GraphTape(self.n_wires, self.batch, self.settings)
        with self._own_gradient_mode():
            start = None if self.start is None else self.start.clone()
            other.restart(self.batch, start, self.normalise)
        other.entries = list(self.entries)
        other.per_sample = list(self.per_sample)
        other.shared = list(self.shared)
        other.matrices = list(self.matrices)
        other.late_wires = list(self.late_wires)
        self._copy_bits_to(other)
        if not keep_graph:
            other._cut_graph()
        return other

    def add_gate(self, name: str, wires: Any, params: Any = None, inverse: bool = False) -> None:
        self._prepare_for_gate()
        angles = None
        if isinstance(params, (int, float)):
            angles = fixed(params)
        elif params is not None:
            angles = self._add_angles(name, params)
        self.entries.append(("gate", name, self._add_wires(name, wires), bool(inverse), angles))

    def _add_wires(self, name: str, wires: Any) -> tuple[int | None, ...]:
        """Dynamo sees NumPy's integers as tensors, so the operator reads those as it runs."""
        if isinstance(wires, (list, tuple, range)):
            return tuple([own for wire in wires for own in self._add_wires(name, wire)])
        if not isinstance(wires, Tensor) and (
            isinstance(wires, int) or not torch.compiler.is_dynamo_compiling()
        ):
            return as_wires(name, wires)
        if torch.compiler.is_exporting() and not isinstance(wires, Tensor):
            raise ValueError("strict export loses wires that are NumPy integers; pass strict=False")
        late = torch.as_tensor(wires, device="cpu").reshape(-1).clone()
        if late.is_floating_point():
            raise TypeError(f"{name} takes wires as an integer or a list of integers")
        self.late_wires.append(late)
        return (None,) * operator.index(late.shape[0])

    def add_rotations(self, gates: list[tuple[str, int]], angles: Tensor) -> None:
        if angles.dim() > 2 or angles.shape[-1] != len(gates):
            raise ValueError("rotations take angles of shape (gates,) or (batch, gates)")
        self._prepare_for_gate()
        per_sample = angles.dim() == 2 and angles.shape[0] != 1
        self._keep_angles("a rotation", angles, per_sample)
        shape = [ANY_BATCH] if per_sample else []
        self.entries += [("gate", name, (wire,), False, shape) for name, wire in gates]

    def _add_angles(self, name: str, params: Any) -> list[int]:
        """Keep the gate's angles, and return their shape for the recipe."""
        n_angles = GATES[name].n_angles
        angles = params if isinstance(params, Tensor) else self._as_tensor(params, n_angles)
        if angles.dim() == 0 or angles.numel() in (0, n_angles):
            self._keep_angles(name, angles, per_sample=False)
            return [operator.index(size) for size in angles.shape]
        self._keep_angles(name, angles, per_sample=True)
        return [ANY_BATCH] + [operator.index(size) for size in angles.shape[1:]]

    def _keep_angles(self, name: str, angles: Tensor, per_sample: bool) -> None:
        """As a copy, which the circuit cannot overwrite."""
        if angles.is_complex():
            raise TypeError(f"{name} takes real angles, got {angles.dtype}")
        angles = angles.to(self.settings.device, self.settings.dtype, copy=True)
        if per_sample:
            self._join_batch(name, angles.shape[0])
            self.per_sample.append(angles if angles.dim() == 2 else angles.unsqueeze(1))
        else:
            self.shared.append(angles if angles.dim() == 1 else angles.reshape(-1))

    def _prepare_for_gate(self) -> None:
        """A gate acts as if it ran at once, so under `no_grad` it cuts the state's graph."""
        if self._start_is_shared and self.start is not None:
            self.start = self.start.clone()
        self._start_is_shared = False
        if self._has_graph and not torch.is_grad_enabled():
            self._cut_graph()
        self._has_graph = torch.is_grad_enabled()

    def _own_gradient_mode(self) -> AbstractContextManager[Any]:
        """That of the last gate. Export keeps every switch of the mode, so none is made in vain."""
        if self._has_graph == torch.is_grad_enabled():
            return nullcontext()
        return torch.set_grad_enabled(self._has_graph)

    def _cut_graph(self) -> None:
        self.per_sample = [angles.detach() for angles in self.per_sample]
        self.shared = [angles.detach() for angles in self.shared]
        self.matrices = [matrix.detach() for matrix in self.matrices]
        self.start = None if self.start is None else self.start.detach()

    def _as_tensor(self, params: Any, n_angles: int) -> Tensor:
        if isinstance(params, (list, tuple)) and any(isinstance(p, Tensor) for p in params):
            return self._stack(params, n_angles)
        return torch.as_tensor(params, dtype=self.settings.dtype, device=self.settings.device)

    def add_matrix(
        self, name: str, wires: Any, matrix: Tensor, inverse: bool = False, n_controls: int = 0
    ) -> None:
        self._prepare_for_gate()
        wires = self._add_wires(name, wires)
        self._check_matrix(name, matrix, len(wires) - n_controls)
        self.matrices.append(matrix.clone())
        self.entries.append(("matrix", name, wires, bool(inverse), n_controls))

    def add_reset(self, wires: Any) -> None:
        self._prepare_for_gate()
        own = self._add_wires("reset", wires)
        if has_noisy_resets(self.settings):
            self.entries += [("event", "reset", (wire,), (), "", 0) for wire in own]
        else:
            self.entries.append(("reset", "reset", own))
        self.n_discarded += 1

    def add_event(
        self, name: str, wires: Any = (), bits: tuple[int, ...] = (), label: str = "", size: int = 0
    ) -> None:
        self._prepare_for_gate()
        self.entries.append(("event", name, self._add_wires(name, wires), bits, label, fixed(size)))

    def read(self, readout: Readout) -> Tensor:
        self._note_read()
        return self.run(readout)

    def collapse(self) -> Tensor:
        """The state (batch, 2, ..., 2), which replaces the gates. The circuit may write to it."""
        with self._own_gradient_mode():
            if self.entries or self.start is None or self.normalise:
                self.restart(self.batch, self.read("state"))
            states = self._shape_start()
        self._start_is_shared = True
        return states

    def run(self, readout: Readout) -> Tensor:
        """Add the operator to the graph, and return its output (batch, outputs)."""
        dtype, device = self.settings.dtype, self.settings.device
        start = "zero" if self.start is None else "amplitudes" if self.normalise else "state"
        model = self.settings.simulator
        assert model is None or isinstance(model, Hardware)
        options = {
            "n_wires": self.n_wires,
            "start": start,
            "late_wires": len(self.late_wires) > 0,
            "fused": self.settings.fused,
            "memory_budget": self.settings.memory_budget,
            "device": None if model is None else hardware_data(model),
        }
        if self.settings.choice is not None:
            options["choice"] = self.settings.choice.as_data()
        recipe, problem = static.circuit_recipe(self.entries, readout, fixed(options))
        if problem:
            raise (MixedStateError if problem == MIXED_STATE else ValueError)(problem)
        no_angles = torch.zeros(self.batch, 0, dtype=dtype, device=device)
        tensors = [
            torch.cat(self.per_sample, dim=1) if self.per_sample else no_angles,
            torch.cat(self.shared) if self.shared else no_angles.new_zeros(0),
            *([torch.cat(self.late_wires)] if self.late_wires else []),
            *self.matrices,
            *([] if self.start is None else [self.start]),
            *([] if model is None or model.noise is None else model.noise.tensors),
            *([] if self.returned is None else [self.returned.detach()]),
        ]
        width = 1 << self.n_wires if readout in ("probs", "state") else len(readout)
        if readout == "samples":
            width = model.shots * self.n_wires  # type: ignore[union-attr,operator]
        output_type = complex_type(dtype) if readout == "state" else dtype
        return portable.call_recipe(recipe, tensors, (self.batch, width), output_type)


class _GraphRecorder(Recorder):
    """A plain object, since Dynamo cannot build a `tq.QuantumDevice` without its states."""

    def to(self, *args: Any, **kwargs: Any) -> "_GraphRecorder":
        return self

    def _with_tape(self, tape: Any) -> "_GraphRecorder":
        return _GraphRecorder(tape)

    def rotate_all(self, gates: list[tuple[str, int]], angles: Tensor) -> None:
        """One gate (name, wire) for each column of `angles`, which are ([batch,] gates)."""
        self.tape.add_rotations(gates, angles)  # type: ignore[attr-defined]

    def _as_matrix(self, name: str, params: Any) -> Tensor:
        return torch.as_tensor(
            params, dtype=complex_type(self.tape.settings.dtype), device=self.device
        )

    def controlled_unitary(self, c_wires: Any, t_wires: Any, params: Any) -> None:
        name = "controlled_unitary"
        matrix = self._as_matrix(name, params)
        controls, targets = _flat(c_wires), _flat(t_wires)
        self.tape.check_wires(name, controls + targets, None)
        width = max(1, operator.index(matrix.size(-1)).bit_length() - 1)
        for start in range(0, len(targets), width):
            wires = controls + targets[start : start + width]
            self.tape.add_matrix(name, wires, matrix, n_controls=len(controls))


def _flat(wires: Any) -> list[int]:
    if isinstance(wires, int):
        return [wires]
    return [wire for part in wires for wire in _flat(part)]


def record(circuit: nn.Module, x: Tensor | None, tape: GraphTape) -> None:
    """Call the circuit, and leave it as it was found."""
    if not static.uses_torchquantum():
        return _call(circuit, x, tape)
    if torch.compiler.is_dynamo_compiling():
        static.install_stand_ins()
        return _call_with_torchquantum(circuit, x, tape)
    from qtorch.engine.record.tq import hooks

    with hooks.rerouted():
        return _call_with_torchquantum(circuit, x, tape)


def _call_with_torchquantum(circuit: nn.Module, x: Tensor | None, tape: GraphTape) -> None:
    modules: list[Any] = list(circuit.modules())
    without_device = [module for module in modules if getattr(module, "q_device", 0) is None]
    own_devices = [module for module in modules if type(module).__name__ == "QuantumDevice"]
    own_states = [device.states for device in own_devices]
    try:
        _call(circuit, x, tape)
    finally:
        for module in without_device:  # TorchQuantum's layers keep the device that they are given
            if module.q_device is not None:
                module.q_device = None
    for device, states in zip(own_devices, own_states, strict=True):
        if device.states is not states:
            raise ValueError("the circuit applied gates to a device that it holds")


def _call(circuit: nn.Module, x: Tensor | None, tape: GraphTape) -> None:
    recorder = _GraphRecorder(tape)  # type: ignore[arg-type]
    result = circuit(recorder) if x is None else circuit(recorder, x)
    if isinstance(result, Tensor):
        if not tape.entries and tape.start is None:
            raise ValueError("the circuit returned a tensor but applied no gate to its device")
        if tape.was_read:
            tape.returned = result
