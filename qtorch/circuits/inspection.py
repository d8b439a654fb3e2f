"""Look at a layer's circuit: a drawing, and its size and cost."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from qtorch.circuits.export import circuit_of
from qtorch.circuits.pennylane.layer import PennyLaneLayer, as_quantum_layer
from qtorch.engine import Choice, Event, Outputs, Program, Settings, cost_of, preview
from qtorch.layer import QuantumLayer
from qtorch.support.memory import in_words, state_bytes


def draw(
    layer: QuantumLayer | PennyLaneLayer,
    x: Tensor | None = None,
    output: str = "text",
    **style: Any,
) -> Any:
    """Draw a layer's circuit, by means of Qiskit.

    Args:
        layer: a `QuantumLayer`, or a layer from `from_pennylane`.
        x: an input `(..., d)`, if the circuit takes one.
        output: "text" for a string, or "figure" for a matplotlib figure.
        **style: options of Qiskit's `QuantumCircuit.draw`.
    """
    if output not in ("text", "figure"):
        raise ValueError(f"output must be 'text' or 'figure', got {output!r}")
    layer = as_quantum_layer(layer, x)
    circuit = circuit_of(layer, None if x is None else x.reshape(-1, x.shape[-1])[:1])[1]
    circuit.global_phase = 0
    return str(circuit.draw("text", **style)) if output == "text" else circuit.draw("mpl", **style)


@dataclass(frozen=True)
class Summary:
    n_wires: int
    gates: dict[str, int]
    depth: int
    parameters: int
    simulated_wires: list[int]  # the widths of the parts that run apart
    bytes_per_sample: int  # the states of a noiseless training step
    simulator: str  # "statevector", "mps", "pauli", or "branches" for a dynamic circuit
    size: str  # what its cost grows with, such as "bond 8"
    seconds_per_sample: float  # a rough estimate, for that step on one core

    def __str__(self) -> str:
        counts = ", ".join(f"{count} {name}" for name, count in self.gates.items())
        n_bytes = self.bytes_per_sample
        memory = f"{n_bytes:,} bytes" if n_bytes < 1 << 70 else in_words(n_bytes)
        return (
            f"wires       {self.n_wires} (widest simulated part: {max(self.simulated_wires)})\n"
            f"gates       {sum(self.gates.values())} ({counts})\n"
            f"depth       {self.depth}\n"
            f"parameters  {self.parameters}\n"
            f"simulator   {self.simulator} ({self.size})\n"
            f"time        about {self.seconds_per_sample:.1g} s per sample and training step\n"
            f"memory      {memory} per sample"
        )


def summary(layer: QuantumLayer | PennyLaneLayer, x: Tensor | None = None) -> Summary:
    """Count a layer's gates, depth and weights, and estimate the cost of a training step.

    Nothing is simulated, so this also serves circuits that are too wide to run. The simulator and
    its cost are those of a call without shots and noise.

    Args:
        layer: a `QuantumLayer`, or a layer from `from_pennylane`.
        x: an input `(..., d)`, if the circuit takes one.

    Returns:
        A record that prints as a table. It has `n_wires`, `gates`, `depth`, `parameters`,
        `simulated_wires`, `simulator`, `size`, `bytes_per_sample` and `seconds_per_sample`.
    """
    layer = as_quantum_layer(layer, x)
    program, inputs = layer.resolve(x)
    gates, depth = gates_and_depth(program)
    choice = Choice.of(layer.simulator, layer.max_bond, layer.max_weight)
    settings = Settings(inputs.shared.dtype, inputs.shared.device, True, layer.memory_budget)
    settings = settings._replace(choice=choice and choice.checked())
    if not program.is_dynamic:
        readout = Outputs(layer.measure, layer.n_wires).readout_of_a_call(settings)
        if readout != program.readout:
            program = program.with_steps(program.steps, readout)
    cost = preview(program, inputs, settings)
    if isinstance(cost, Program):  # it runs as an ordinary program, which has yet to be priced
        program, cost = cost, cost_of(cost, settings)
    widths, n_bytes = [program.n_wires], cost.n_bytes
    if cost.simulator == "statevector":
        widths = program.widths
        sizes = [state_bytes(width, settings.dtype) for width in widths]
        n_bytes = sum(sizes) + max(sizes)
    return Summary(
        layer.n_wires,
        gates,
        depth,
        sum(weight.numel() for weight in layer.circuit.parameters() if weight.requires_grad),
        widths,
        n_bytes,
        cost.simulator,
        cost.size,
        cost.seconds,
    )


def gates_and_depth(program: Program) -> tuple[dict[str, int], int]:
    """How often each gate occurs, the most common first, and the longest chain of gates."""
    depths = [0] * program.n_wires
    steps = [step for step in program.steps if step.wires or not isinstance(step, Event)]
    for step in steps:
        depth = 1 + max((depths[wire] for wire in step.wires), default=0)
        for wire in step.wires:
            depths[wire] = depth
    names = Counter(getattr(step, "name", "matrix") for step in steps)
    return dict(names.most_common()), max(depths)
