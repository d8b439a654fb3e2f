"""`QuantumLayer`: a circuit as an ordinary module."""

import operator
from collections.abc import Mapping
from functools import partial
from math import prod
from typing import Any

import torch
from torch import Tensor

from qtorch.engine import (
    Choice,
    Hardware,
    Inputs,
    Measure,
    Noise,
    Outputs,
    Program,
    Readout,
    Recording,
    Resources,
    Settings,
    Tape,
    TraceCache,
    check_operators,
    describe_operators,
    record_on_torchquantum,
    record_or_reuse,
    record_tape,
    resolve,
)
from qtorch.functions import Circuit, as_circuit
from qtorch.support import memory, portable
from qtorch.support.arguments import wires_of
from qtorch.support.modules import child, first_weight
from qtorch.support.precision import complex_type, full_precision
from qtorch.support.stored_structure import StoresStructure
from qtorch.support.torch_private import under_make_fx

BACKENDS = ("auto", "torch", "torchquantum")
GRADIENTS = ("adjoint", "backprop", "shift")
_RESOURCES = ("generator", "estimator", "pass_manager")
_CHOICE = ("simulator", "max_bond", "max_weight")


class QuantumLayer(StoresStructure):
    """A module that runs a circuit on |0...0> and measures the result.

    It maps inputs `(..., d)` to outputs `(..., *output_shape)`, for any leading batch shape. Its
    dtype and device follow the circuit's weights. Wire 0 is the most significant bit of an outcome,
    and the first letter of a Pauli string.

    A sample costs `O(gates * 2**w)` time and `O(2**w)` memory, where w is the largest number of
    wires that interact (all of them for "probs" and "state"). Shallow circuits on many wires run on
    other simulators, whose costs are in docs/wide.md.

    Args:
        circuit: a module with `forward(qdev, x)`, where x is `(batch, d)`, or with `forward(qdev)`
            if it takes no input. A plain function with those arguments will do too.
        n_wires: the width of the device that the circuit is given; by default the circuit's own
            `n_wires`.
        measure: what comes out for each sample. The names are "z" `(n_wires,)`, "bloch"
            `(n_wires, 3)`, "probs" or "state" `(2**n_wires,)`, and "samples" `(shots, n_wires)`.
            One observable, or a list of them, gives one output each. An observable is a Pauli
            string ("ZIX" or "Z0 X2"), a sum such as `{"Z0 Z1": 0.5}`, an operator of Qiskit or
            PennyLane, or a `Hermitian`. See also `Variance`, `Probabilities`, `ReducedDensity` and
            `Samples`.
        backend: the code that does the arithmetic. "auto" takes the fused kernels on a CPU or a
            CUDA card, and plain torch elsewhere. "torch" always takes plain torch, and
            "torchquantum" takes TorchQuantum's own simulator, which always works in complex64.
        simulator: "statevector", "mps" (a matrix product state) or "pauli" (Pauli propagation).
            "auto" takes the cheapest of them that is exact, unless a cutoff names one.
        max_bond: cuts a matrix product state to this bond dimension. `truncation_error` then tells
            how much was lost.
        max_weight: makes Pauli propagation drop the strings that act on more wires than this.
        shots: estimates the outputs from this many measurements for each group of Pauli strings
            that commute on every wire. Gradients are those of the mean, unless they are taken by
            shifts. By default the outputs are exact.
        noise: a `Noise`, or a dict of its arguments.
        gradient: "adjoint" unwinds the state, so that memory does not grow with depth. "backprop"
            runs in plain torch, and "shift" runs shifted circuits, as a device would.
        generator: the source of shots and trajectories; by default torch's.
        estimator: a Qiskit V2 estimator to run the circuit on. Gradients are then taken by shifts.
        pass_manager: a Qiskit pass manager that prepares circuits for the estimator's device.
        memory_budget: the bytes of working memory above which a batch runs in chunks. By default it
            is half the free memory, and at most 2 GiB on a CPU.
        trace: whether the record of one call may serve later calls, where that is known to give the
            same result. With False, the circuit's Python code runs on every call.

    Examples:
        RY(x) gives `<Z> = cos x`, and the CNOT copies that to wire 1.

        >>> import torch
        >>> import qtorch
        >>> def circuit(qdev, x):
        ...     qdev.ry(0, x[:, 0])
        ...     qdev.cnot([0, 1])
        >>> layer = qtorch.QuantumLayer(circuit, n_wires=2)
        >>> layer(torch.tensor([[0.0], [torch.pi / 3]]))
        tensor([[1.0000, 1.0000],
                [0.5000, 0.5000]])
    """

    _structure_key = "circuit_structure"
    _anchor: Tensor
    _resources: Resources
    generator: torch.Generator | None = None
    estimator: Any = None
    pass_manager: Any = None
    simulator: str = "auto"
    max_bond: int | None = None
    max_weight: int | None = None
    _choice: Choice | None = None

    def __init__(
        self,
        circuit: Circuit,
        n_wires: int | None = None,
        measure: Measure = "z",
        backend: str = "auto",
        *,
        simulator: str = "auto",
        max_bond: int | None = None,
        max_weight: int | None = None,
        shots: int | None = None,
        noise: Noise | Mapping[str, Any] | None = None,
        gradient: str = "adjoint",
        generator: torch.Generator | None = None,
        estimator: Any = None,
        pass_manager: Any = None,
        memory_budget: int | None = None,
        trace: bool = True,
    ) -> None:
        super().__init__()
        circuit = as_circuit(circuit)
        if memory_budget is not None and memory_budget < 1:
            raise ValueError(f"memory_budget must be a positive size in bytes, got {memory_budget}")
        self.circuit = circuit
        self.n_wires = wires_of(circuit, n_wires)
        self.backend = backend
        self.simulator = simulator
        self.max_bond = max_bond
        self.max_weight = max_weight
        self.gradient = gradient
        self.memory_budget = memory_budget and int(memory_budget)
        self.measure = measure
        self.shots = shots
        self.noise = Noise(**noise) if isinstance(noise, Mapping) else noise
        self.generator = generator
        self.estimator = estimator
        self.pass_manager = pass_manager
        self.trace = trace
        self._models_a_device()
        self.register_buffer("_anchor", torch.empty(0), persistent=False)  # follows `.to()`
        self._traces = TraceCache()

    @property
    def measure(self) -> Measure:
        """A copy of what was given. Assign a new one, since it cannot be edited in place."""
        return self._outputs.measure

    @measure.setter
    def measure(self, measure: Measure) -> None:
        self._outputs = Outputs(measure, self.n_wires)

    @property
    def output_shape(self) -> tuple[int, ...]:
        """The shape of one sample's output."""
        return self._outputs.shape(self.shots)

    @property
    def measures_expectations(self) -> bool:
        """Whether each output is the mean of an observable: not a variance, sample or amplitude."""
        return self._outputs.is_expectation

    @property
    def untraced_because(self) -> str | None:
        """Why the circuit's Python code has to run on every call, which is slower, or None."""
        return self._traces.reason if self.trace else "the layer has trace=False"

    @property
    def truncation_error(self) -> float | None:
        """The share of the squared norm that the cutoff dropped in the last call's worst sample.

        It is 0 without a cutoff, and None before the first call and after one under `torch.func`.
        """
        return 0.0 if self._choice is None else self._choice.truncation_error

    def forward(self, x: Tensor | None = None) -> Tensor:
        """Run the circuit and measure: `(..., d)` -> `(..., *output_shape)`.

        Args:
            x: the input, if the circuit takes one. Without it the output has no batch axis, unless
                the circuit's weights have one.
        """
        return portable.whole_or_eager(self._forward, x)

    def _forward(self, x: Tensor | None) -> Tensor:
        dtype, device = self._check_input(x)
        rows = None if x is None else _as_rows(x, dtype)
        settings = self._settings(dtype, device, self._hardware())
        with full_precision(device):
            output = self._outputs.read(partial(self._record_or_reuse, rows), settings)
        return self._shaped_like(x, output, dtype)

    def _check_input(self, x: Tensor | None) -> tuple[torch.dtype, torch.device]:
        if x is not None and (not isinstance(x, Tensor) or x.dim() == 0):
            got = "a scalar" if isinstance(x, Tensor) else type(x).__name__
            raise TypeError(f"x must be a tensor of shape (..., features), got {got}")
        return self.placement(x)

    def _record_or_reuse(
        self, rows: Tensor | None, readout: Readout, settings: Settings
    ) -> Recording:
        circuit, is_eager = child(self, "circuit"), not torch.compiler.is_compiling()
        if self.backend == "torchquantum" and is_eager:
            return record_on_torchquantum(circuit, rows, self.n_wires, settings)
        traces = self._traces if self.trace and is_eager else None
        return record_or_reuse(circuit, rows, self.n_wires, readout, settings, traces)

    def _shaped_like(self, x: Tensor | None, output: Tensor, dtype: torch.dtype) -> Tensor:
        """Rows of outputs with the leading shape of x, in the layer's dtype."""
        if output.dtype != dtype and not output.is_complex():
            output = output.to(dtype)
        if x is None:
            return output.squeeze(0)
        if x.dim() == 2 and output.shape[0] == x.shape[0]:
            return output.contiguous()
        n_rows = prod(x.shape[:-1])
        if output.shape[0] != n_rows and (n_rows or output.shape[0] != 1):
            raise ValueError(
                f"the circuit ran {output.shape[0]} samples but x has shape {tuple(x.shape)}; "
                "give batched weights one row per sample"
            )
        return output[:n_rows].reshape(*x.shape[:-1], *self.output_shape).contiguous()

    def unitary(self, x: Tensor | None = None) -> Tensor:
        """The circuit's matrix, (..., 2**n, 2**n) for x of shape (..., d). Differentiable."""
        return portable.whole_or_eager(self._unitary, x)

    def _unitary(self, x: Tensor | None) -> Tensor:
        settings = self._settings(*self.placement(x))
        size = 1 << self.n_wires
        rows = None if x is None else _as_rows(x, settings.dtype)
        count = 1 if rows is None else rows.shape[0]
        if not torch.compiler.is_compiling():
            memory.require_states(3 * count * size, self.n_wires, settings.dtype, settings.device)
        basis = torch.eye(size, dtype=settings.dtype, device=settings.device).repeat(count, 1)
        repeated = None if rows is None else rows.repeat_interleave(size, 0)
        with full_precision(settings.device):
            tape = record_tape(self.circuit, repeated, self.n_wires, settings, start=basis)
            if tape.start is not basis:
                raise ValueError("the circuit sets or reads the state, so it has no unitary")
            columns = tape.run("state")
        leading = () if x is None else x.shape[:-1]
        return columns[: prod(leading) * size].reshape(*leading, size, size).mT

    def combine(self, readings: Tensor) -> Tensor:
        """Map the engine's readings (batch, distinct strings) to outputs (batch, *output_shape)."""
        return self._outputs.finish(readings)

    def resolve(self, x: Tensor | None = None) -> tuple[Program, Inputs]:
        """The gates and tensors that a call would run, without running them."""
        dtype, device = self.placement(x)
        rows = None if x is None else _as_rows(x, dtype)
        settings = self._settings(dtype, device)
        with torch.no_grad(), full_precision(device):
            return resolve(self.circuit, rows, self.n_wires, self._outputs.readout, settings)

    def pure_state_job(self, x: Tensor | None, purpose: str) -> tuple[Program, Inputs, Settings]:
        # What the state vector needs to give this layer's state, with the graph to its weights.
        dtype, device = self._check_input(x)
        settings = self._settings(dtype, device)
        with full_precision(device):
            rows = None if x is None else _as_rows(x, dtype)
            call = self._record_or_reuse(rows, "probs", settings).prepare("probs")
            inputs = call.simulator_inputs()
        if self.noise is not None or call.program.is_dynamic:
            cause = "noise" if self.noise is not None else "a reset, a measurement or a channel"
            raise ValueError(f"{purpose} needs a pure state, and this layer has {cause}")
        return call.program, inputs, settings

    def tape(self, x: Tensor | None = None) -> Tape:
        # The engine's record of the gates for rows x (batch, d), for the method packages.
        return record_tape(self.circuit, x, self.n_wires, self._settings(*self.placement(x)))

    def _hardware(self) -> Hardware | None:
        """What runs the circuit in place of the ideal simulator, if anything."""
        if not self._models_a_device():
            return None
        shots = None if self.shots is None else operator.index(self.shots)
        channels = None if self.noise is None else self.noise.channels()
        shifts = self.gradient == "shift" or self.estimator is not None
        return Hardware(shots, channels, shifts, self._resources)

    def _models_a_device(self) -> bool:
        """Whether there are shots, noise or shifts. It checks the options, which may change."""
        shots, noise, estimator = self.shots, self.noise, self.estimator
        if self.backend not in BACKENDS or self.gradient not in GRADIENTS:
            name, choices = (
                ("gradient", GRADIENTS) if self.backend in BACKENDS else ("backend", BACKENDS)
            )
            raise ValueError(
                f"{name} must be one of {', '.join(choices)}, got {getattr(self, name)!r}"
            )
        if self._choice is not None:
            self._check_choice(self._choice)
        shifts = self.gradient == "shift" or estimator is not None
        if shots is None and noise is None and not shifts:
            return False
        if shots is not None and (not hasattr(shots, "__index__") or not 1 <= shots <= 2**53):
            raise ValueError(
                f"shots must be a positive integer, or None for exact values; got {shots!r}"
            )
        if not isinstance(noise, Noise | None):
            raise TypeError(f"noise must be a qtorch.Noise or None, got {type(noise).__name__}")
        options = {"shots": shots, "noise": noise, "an estimator": estimator}
        asked = next(
            (name for name, value in options.items() if value is not None), "gradient='shift'"
        )
        if self.measure == "state":
            raise ValueError(
                f"measure='state' cannot be used with {asked}; measure 'probs' or Paulis"
            )
        if self.backend == "torchquantum":
            raise ValueError(f"backend='torchquantum' cannot be used with {asked}; use 'auto'")
        if estimator is not None:
            if noise is not None:
                raise ValueError("an estimator measures Paulis under its own noise; drop noise=")
            self._outputs.check_estimator()
        return True

    def _check_choice(self, choice: Choice) -> None:
        simulator = choice.checked().simulator
        if self.estimator is not None:
            raise ValueError(f"an estimator runs the circuit itself; drop simulator={simulator!r}")
        if self.backend == "torchquantum" and simulator != "statevector":
            raise ValueError(
                f"backend='torchquantum' cannot be used with simulator={simulator!r}; use 'auto'"
            )

    def placement(self, x: Tensor | None) -> tuple[torch.dtype, torch.device]:
        """The weights' dtype and device. A circuit without weights also follows its input."""
        if (weight := first_weight(child(self, "circuit"))) is not None:
            device = weight.device
            if x is not None and x.device != device:
                raise ValueError(f"x is on {x.device} but the layer is on {device}; use .to()")
            return weight.dtype, device
        if x is None:
            return self._anchor.dtype, self._anchor.device
        is_double = x.dtype in (torch.float64, torch.complex128)
        return torch.float64 if is_double else self._anchor.dtype, x.device

    def _settings(
        self, dtype: torch.dtype, device: torch.device, hardware: Hardware | None = None
    ) -> Settings:
        portable.refuse_jit_trace()
        working = torch.float64 if dtype == torch.float64 else torch.float32
        fused = self.backend == "auto" and self.gradient != "backprop" and not under_make_fx()
        return Settings(working, device, fused, self.memory_budget, hardware, self._choice)

    def extra_repr(self) -> str:
        return f"n_wires={self.n_wires}, measure={self.measure!r}, backend={self.backend!r}"

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_measure" in state:  # as release 0.1.0 pickled it
            self.measure = state["_measure"]
            del self._measure, self._measurement
        self._lend_resources()

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "n_wires" and "_traces" in vars(self):  # both were made for the old width
            self._outputs = Outputs(self.measure, value)
            self._traces = TraceCache()
        super().__setattr__(name, value)
        if name in _RESOURCES:
            self._lend_resources()
        if name in _CHOICE:
            self._choice = Choice.of(self.simulator, self.max_bond, self.max_weight)

    def _lend_resources(self) -> None:
        self._resources = Resources(self.generator, self.estimator, self.pass_manager)

    def _describe_structure(self) -> str | None:
        return describe_operators(self.circuit)

    def _check_structure(self, saved: str) -> None:
        check_operators(self.circuit, saved)


def _as_rows(x: Tensor, dtype: torch.dtype) -> Tensor:
    """(batch, d) in the layer's precision. An empty batch gets one row, to be dropped later."""
    if x.dtype != dtype and (x.is_floating_point() or x.is_complex()):
        x = x.to(complex_type(dtype) if x.is_complex() else dtype)
    if x.dim() != 2:
        x = x.reshape(prod(x.shape[:-1]), x.shape[-1])
    return x if x.shape[0] else torch.cat([x, x.new_ones(1, x.shape[1])])
