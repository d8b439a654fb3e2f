"""`QuantumRNN`: a recurrent layer whose memory is a few qubits."""

import copy
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from qtorch.engine import Noise
from qtorch.functions import Circuit, as_circuit
from qtorch.sequence.batches import Layout, Lengths, Sequences
from qtorch.sequence.circuit_unitary import CircuitUnitary
from qtorch.sequence.noisy_cells import CircuitChannel, NoisyExpectationCell, NoisyMeasuredCell
from qtorch.sequence.qubit_cells import ExpectationCell, MeasuredCell, QubitCell
from qtorch.sequence.recurrent import Recurrent
from qtorch.sequence.unitaries import FreePhases, FreeTable
from qtorch.support.arguments import wires_of
from qtorch.support.checks import check_choice, check_positive
from qtorch.support.precision import full_precision

REFUSED_OPTIONS = {
    "measure": "mode and cell say what is measured",
    "estimator": "an estimator cannot carry the memory from one step to the next",
    "pass_manager": "it takes no estimator",
}


class QuantumRNN(Recurrent):
    """A recurrent layer whose memory is a few qubits, on which each input x selects a unitary U(x).

    In mode "expectation" it is called like `nn.GRU`. It maps `(time, *batch, input_size)` to X, Y
    and Z of each memory qubit, `(time, *batch, 3 * n_wires)`, and also returns the state
    `(num_layers, *batch, state_size)`. Ancillas are reset unseen, which lets the memory fade. The
    projective cell only applies U(x), since an unseen measurement would just erase the memory.

    In mode "measure", x holds integer tokens `(time, *batch)`. Each step yields an outcome y, with
    probability `|K(x, y) psi|^2`, that collapses the memory. `log_prob` scores outcomes, and
    `sample` draws them. The cells are these:

    - "projective" undoes U(x), measures the first `n_measured` wires, and redoes U(x).
    - "ancilla" lets U(x) also act on `n_measured` fresh wires in front, which are measured and
      reset.
    - "mixed" does likewise, with `n_discarded` more wires after those, whose outcomes stay unseen.

    Once U(x) is known, a step costs `O(4**n_wires)`, or `O(8**n_wires)` where outcomes stay unseen
    and so leave the memory mixed.

    Args:
        input_size: the number of real features in each step or, in mode "measure", of tokens.
        n_wires: the qubits of memory. With a circuit, it is by default the circuit's own `n_wires`
            less the ancillas.
        num_layers: the number of stacked layers. Mode "measure" has only one.
        batch_first: whether the time axis follows the batch axes. By default it comes first.
        dropout: the probability of dropping an output of each layer but the last, in training.
        mode: "expectation" or "measure".
        cell: "projective", "ancilla" or "mixed".
        n_measured: the wires that a step measures, which give `2**n_measured` outcomes.
        n_discarded: the further ancillas of the mixed cell. The other cells ignore it.
        circuit: gives U(x) on all wires, ancillas included; by default U is unconstrained. The
            `n_features` inputs of a `forward(qdev, x)` circuit, or offsets to the weights of a
            `forward(qdev)` one, are learned for each token or as an affine map of x. Layers after
            the first get copies. One that is random, or that resets wires, is refused.
        n_features: the width of the circuit's input; by default the circuit's attribute of that
            name, or else its number of wires.
        **layer_options: those of the circuit's `QuantumLayer`. With `shots`, each step's X, Y and Z
            are estimated from that many runs each. With `noise` or `gradient="shift"`, the memory
            is a density matrix and a step costs `O(16**n_wires)`. There is no `estimator`.

    Examples:
        A projective measurement that is repeated gives the same outcome again.

        >>> import torch
        >>> import qtorch
        >>> rnn = qtorch.QuantumRNN(input_size=3, n_wires=2, batch_first=True)
        >>> output, state = rnn(torch.zeros(4, 7, 3))
        >>> output.shape
        torch.Size([4, 7, 6])
        >>> rnn = qtorch.QuantumRNN(input_size=3, n_wires=2, mode="measure")
        >>> outcomes = rnn.sample(torch.tensor([2, 2, 2]))
        >>> len(outcomes.unique())
        1
    """

    def __init__(
        self,
        input_size: int,
        n_wires: int | None = None,
        num_layers: int = 1,
        *,
        batch_first: bool = False,
        dropout: float = 0.0,
        mode: str = "expectation",
        cell: str = "projective",
        n_measured: int = 1,
        n_discarded: int = 1,
        circuit: Circuit | None = None,
        n_features: int | None = None,
        **layer_options: Any,
    ) -> None:
        check_positive(n_measured=n_measured, n_discarded=n_discarded)
        check_choice("mode", mode, ("expectation", "measure"))
        check_choice("cell", cell, ("projective", "ancilla", "mixed"))
        n_read = 0 if cell == "projective" else n_measured
        n_ancillas = n_read + (n_discarded if cell == "mixed" else 0)
        circuit = None if circuit is None else as_circuit(circuit)
        if n_wires is None:
            n_wires = _memory_wires(circuit, n_ancillas)
        check_positive(n_wires=n_wires)
        tokens = mode == "measure"
        if tokens and num_layers != 1:
            raise ValueError(
                f"outcomes come from one cell, so mode='measure' needs num_layers=1, got "
                f"{num_layers}; stack layers in mode='expectation'"
            )
        if cell == "projective" and n_measured > n_wires:
            raise ValueError(f"n_measured={n_measured} exceeds n_wires={n_wires}; use ancillas")
        if circuit is None and layer_options:
            raise TypeError(f"{min(layer_options)} is not an argument of a cell without a circuit")
        circuit_options, sampling = _split_options(layer_options, tokens)
        as_on_device = "noise" in circuit_options or circuit_options.get("gradient") == "shift"
        width = n_wires + n_ancillas
        n_outcomes = 1 << n_measured
        circuits: list[nn.Module] = []

        def make_cell(size: int) -> QubitCell:
            unitary: nn.Module
            if circuit is None:
                unitary = (FreeTable if tokens else FreePhases)(size, width)
            else:
                circuits.append(copy.deepcopy(circuit) if circuits else circuit)
                arguments = (size, width, tokens, circuits[-1], n_features, circuit_options)
                if as_on_device and tokens:
                    channel = CircuitChannel(*arguments, n_wires, n_read)
                    return NoisyMeasuredCell(channel, n_wires, cell, size, n_outcomes)
                if as_on_device:
                    channel = CircuitChannel(*arguments, n_wires, n_read=0)
                    return NoisyExpectationCell(channel, n_wires, sampling)
                unitary = CircuitUnitary(*arguments)
            if tokens:
                return MeasuredCell(unitary, n_wires, cell, size, n_outcomes, cell != "mixed")
            return ExpectationCell(unitary, n_wires, cell == "projective", sampling)

        super().__init__(make_cell, input_size, num_layers, batch_first, dropout)
        self.n_wires = n_wires
        self.mode = mode
        self.cell = cell
        self.n_outcomes = n_outcomes

    def forward(
        self,
        x: Sequences,
        state: Tensor | None = None,
        *,
        lengths: Lengths = None,
        outcomes: Sequences | None = None,
    ) -> tuple[Any, Tensor]:
        """Run the layer over whole sequences.

        Args:
            x: real features or, in mode "measure", tokens. It may be a `PackedSequence`.
            state: the state `(num_layers, *batch, state_size)` that an earlier call returned. None,
                or a row of zeros, starts a new sequence.
            lengths: the number of steps of each padded sequence, in the shape of the batch. By
                default none is padded.
            outcomes: in mode "measure", the outcomes to score, laid out like x.

        Returns:
            The output at every step, and the final state. In mode "measure", the output is log
            p(y_t | x and earlier y) for the given outcomes.
        """
        if outcomes is None and self.mode == "expectation":
            return super().forward(x, state, lengths=lengths)
        layout, log_p, state = self._score(outcomes, x, state, lengths)
        return layout.restore(log_p), state

    def step(
        self, x: Tensor, state: Tensor | None = None, *, outcomes: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Run one step, and return its output and the new state. It is `forward` without time.

        Args:
            x: features `(*batch, input_size)` or, in mode "measure", tokens `(*batch,)`.
            state: what the last call returned, or None to start a sequence.
            outcomes: in mode "measure", the outcomes `(*batch,)` to score.
        """
        if outcomes is None:
            return super().step(x, state)
        axis = -1 if self.batch_first else 0
        log_p, state = self(x.unsqueeze(axis), state, outcomes=outcomes.unsqueeze(axis))
        return log_p.squeeze(axis), state

    def log_prob(self, outcomes: Sequences, x: Sequences, *, lengths: Lengths = None) -> Tensor:
        """The exact log p(outcomes | x) of each sequence, in the shape `(*batch,)`.

        Args:
            outcomes: integers below `2**n_measured`, laid out like x.
            x: the tokens.
            lengths: the number of steps of each padded sequence, in the shape of the batch. By
                default none is padded.
        """
        layout, log_p, _ = self._score(outcomes, x, None, lengths)
        return log_p.sum(1).reshape(layout.batch_shape)

    @torch.no_grad()
    def generate(
        self,
        x: Sequences,
        state: Tensor | None = None,
        *,
        lengths: Lengths = None,
        generator: torch.Generator | None = None,
    ) -> tuple[Any, Tensor]:
        """Draw outcomes for the tokens, and return them with the state that they leave.

        Args:
            x: the tokens. The outcomes are laid out like them.
            state: the state `(num_layers, *batch, state_size)` that an earlier call returned. None,
                or a row of zeros, starts a new sequence.
            lengths: the number of steps of each padded sequence, in the shape of the batch. By
                default none is padded.
            generator: the source of the random numbers; by default torch's.
        """
        cell, layout = self._measured(), Layout("x", x, 0, self.batch_first, lengths)
        with full_precision(layout.rows.device):
            start = self._starts(state, layout)[0]
            chain, tokens = cell.chain(layout.tokens(self.input_size))
            outcomes, final = chain.sample(
                layout.blank(tokens, -1), self.n_outcomes, start, generator
            )
        return layout.restore(outcomes), self._stack([final], layout)

    def sample(
        self, x: Sequences, *, lengths: Lengths = None, generator: torch.Generator | None = None
    ) -> Any:
        """Draw outcomes from p(. | x).

        Args:
            x: the tokens. The outcomes are laid out like them.
            lengths: the number of steps of each padded sequence, in the shape of the batch. By
                default none is padded.
            generator: the source of the random numbers; by default torch's.
        """
        return self.generate(x, lengths=lengths, generator=generator)[0]

    def kraus_operators(self) -> Tensor:
        """K as (tokens, outcomes, discarded outcomes, 2**n_wires, 2**n_wires)."""
        return self._measured().kraus()

    def _measured(self) -> MeasuredCell:
        if self.mode != "measure":
            raise ValueError("only a QuantumRNN built with mode='measure' has outcomes")
        return self.cells[0]

    def _score(
        self, outcomes: Sequences | None, x: Sequences, state: Tensor | None, lengths: Lengths
    ) -> tuple[Layout, Tensor, Tensor]:
        if outcomes is None:
            raise ValueError("mode='measure' needs outcomes= to score; generate() draws them")
        cell, layout = self._measured(), Layout("x", x, 0, self.batch_first, lengths)
        given = layout.matching_tokens("outcomes", outcomes, self.n_outcomes)
        with full_precision(given.device):
            start = self._starts(state, layout).squeeze(0)
            chain, tokens = cell.chain(layout.tokens(self.input_size))
            keys = given.add(tokens, alpha=self.n_outcomes)
            log_p, final = chain.scan(layout.blank(keys, -1), start)
        # What rounding left of an impossible outcome need not be a density matrix, and can weigh
        # the next outcomes below 0 and above 1. The scan bounds the first, and this the second.
        log_p = log_p - log_p.detach().clamp(min=0)
        return layout, log_p, self._stack([final], layout)

    def extra_repr(self) -> str:
        return (
            f"{self.input_size}, n_wires={self.n_wires}, mode={self.mode!r}, cell={self.cell!r}, "
            f"batch_first={self.batch_first}"
        )


def _memory_wires(circuit: nn.Module | None, n_ancillas: int) -> int:
    """The wires of the circuit that the ancillas leave over."""
    if circuit is None:
        raise TypeError("a QuantumRNN without a circuit needs n_wires, its qubits of memory")
    width = wires_of(circuit, None)
    if width <= n_ancillas:
        raise ValueError(
            f"the cell's {n_ancillas} ancilla(s) leave no memory among the circuit's {width} "
            "wire(s); use a wider circuit"
        )
    return width - n_ancillas


def _split_options(given: dict[str, Any], tokens: bool) -> tuple[dict[str, Any], dict[str, Any]]:
    """The options of the circuit's layer, and those that sample the output."""
    options = {name: value for name, value in given.items() if value is not None}
    for name, reason in REFUSED_OPTIONS.items():
        if name in options:
            raise ValueError(f"a QuantumRNN takes no {name}, since {reason}")
    if "shots" in options and tokens:
        raise ValueError(
            "mode='measure' takes no shots: log_prob is exact, and each sample() is one shot"
        )
    if "shots" in options and options.get("gradient") == "shift":
        raise ValueError(
            "a QuantumRNN cannot take shots together with gradient='shift'; drop one of them"
        )
    if "generator" in options and tokens:
        raise ValueError("in mode='measure', pass the generator to sample() or generate()")
    if isinstance(options.get("noise"), Mapping):
        options["noise"] = Noise(**options["noise"])
    if "noise" in options and not isinstance(options["noise"], Noise):
        raise TypeError(
            f"noise must be a qtorch.Noise or None, got {type(options['noise']).__name__}"
        )
    sampling = {name: options.pop(name) for name in list(options) if name in ("shots", "generator")}
    return options, sampling
