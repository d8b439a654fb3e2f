"""One vector for each sequence, from any of the recurrent or attention models."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from qtorch.baselines.echo_state import EchoStateNetwork
from qtorch.baselines.transformers import WindowTransformer
from qtorch.sequence import ContextualRNN, QuantumRNN
from qtorch.sequence.recurrent import last_steps
from qtorch.support.checks import check_choice, check_positive
from qtorch.support.precision import full_precision


class QuantumReservoir(nn.Module):
    """A frozen random `QuantumRNN` whose ancilla is reset at each step, so that its memory fades.

    Its output is the memory's whole density matrix, scaled to be an orthogonal map of the
    expectations of all 4**n_wires Pauli strings. A step costs O(8**n_wires).

    Args:
        coupling: scales the generators of the fixed unitaries. Less of it gives a longer memory.
        input_scale: scales the map from inputs to phases.
    """

    def __init__(
        self, input_size: int, n_wires: int, coupling: float = 0.5, input_scale: float = 0.1
    ) -> None:
        super().__init__()
        self.rnn = QuantumRNN(input_size, n_wires, batch_first=True, cell="ancilla")
        self.rnn.requires_grad_(False)
        unitary = self.rnn.cells[0].unitary
        unitary.generator *= coupling
        unitary.angles.weight *= input_scale
        self.hidden_size = self.rnn.state_size

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The state after each step of x (batch, time, input_size), and after the last."""
        cell = self.rnn.cells[0]
        with full_precision(x.device):
            start = cell.initial().expand(len(x), -1)
            states = cell.densities(x.to(start.dtype), start) * cell.dim**0.5
        return states, states[None, :, -1]


class _Transformer(nn.Module):
    def __init__(self, input_size: int, width: int, max_length: int, depth: int = 2) -> None:
        super().__init__()
        self.embed = nn.Linear(input_size, width)
        self.attend = WindowTransformer(width, max_length, depth)
        self.hidden_size = width

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return self.attend(self.embed(x))


# Each is built from the number of features and a width, and gives its output at every step.
LAYERS: dict[str, Callable[..., Any]] = {
    "quantum": partial(QuantumRNN, batch_first=True),
    "contextual": partial(ContextualRNN, batch_first=True),
    "quantum_reservoir": QuantumReservoir,
    "echo_state": EchoStateNetwork,
    "lstm": partial(nn.LSTM, batch_first=True),
    "gru": partial(nn.GRU, batch_first=True),
    "transformer": _Transformer,
}


class SequenceEncoder(nn.Module):
    """Map sequences (batch, time, n_features) to vectors (batch, n_outputs).

    Every model is causal, so padding after a sequence's end changes nothing.

    Args:
        kind: "quantum" (`QuantumRNN`), "contextual" (`ContextualRNN`), "lstm", "gru",
            "transformer", or one of the frozen "quantum_reservoir" and "echo_state".
        n_features: the number of features in each step.
        width: qubits of memory, modes or hidden units. With a circuit, None takes its wires.
        max_length: how many steps the Transformer sees. The others ignore it.
        pooling: "last" takes the output of the last step, and "mean" that of all steps.
        **options: further arguments of the model, such as `cell`, `circuit` or `input_scale`.
    """

    def __init__(
        self,
        kind: str,
        n_features: int,
        width: int | None,
        max_length: int | None = None,
        pooling: str = "last",
        **options: Any,
    ) -> None:
        super().__init__()
        check_choice("kind", kind, LAYERS)
        check_choice("pooling", pooling, ("last", "mean"))
        if kind == "transformer":
            check_positive(max_length=max_length)  # type: ignore[arg-type]
            options["max_length"] = max_length
        self.layer = LAYERS[kind](n_features, width, **options)
        self.n_outputs: int = self.layer.hidden_size
        self.pooling = pooling

    def forward(self, x: Tensor, lengths: Tensor | None = None) -> Tensor:
        """`lengths` (batch,) counts each sequence's steps, of which it needs at least one."""
        if lengths is None:
            steps = self.layer(x)[0]
            return steps[:, -1] if self.pooling == "last" else steps.mean(1)
        lengths = lengths.to(x.device)
        is_padding = (torch.arange(x.shape[1], device=x.device) >= lengths[:, None])[..., None]
        steps = self.layer(x.masked_fill(is_padding, 0))[0]
        if self.pooling == "last":
            return last_steps(steps, lengths)
        return steps.masked_fill(is_padding, 0).sum(1) / lengths[:, None]
