"""`BornMachine`: the measurement outcomes of a circuit as a distribution."""

from typing import Any

import torch
from torch import Tensor, nn

from qtorch.born.ansatzes import JITTER
from qtorch.born.blocks import Blocks
from qtorch.born.copies import Copies
from qtorch.born.mps import MatrixProduct
from qtorch.born.posterior import Posterior, Weights
from qtorch.born.recording import GateList
from qtorch.born.spins import Spins
from qtorch.support.arguments import wires_of
from qtorch.support.checks import check_choice

MAX_AUTO_STATE_VECTOR = 24


class BornMachine(Posterior):
    """The measurement outcomes of a circuit U, as a trainable distribution over ±1 vectors.

    The bits b become spins w = 1 - 2b, so that `E[w_j] = <Z_j>`, and

        q(w) = |<b|U|0...0>|²

    A vector has `size = blocks * n_wires` spins. `sample(shape)` gives `(*shape, size)`, and
    `log_prob` maps `(..., size)` to `(...)`. Calling the machine gives a `Spins` distribution,
    which answers several questions from one run of the circuit.

    Args:
        circuit: a module with `forward(qdev)`.
        n_wires: the width of a block; by default the circuit's own `n_wires`.
        blocks: how many independent copies of the circuit lie side by side. For more than one, the
            machine trains its own copy, whose weights have a leading axis of this length.
        simulator: "statevector" costs `O(blocks * gates * 2**n_wires)`. "mps" is an exact matrix
            product state, whose cost is linear in the wires. It takes one block, with at most 6
            controlled gates across each cut of the line. "auto" picks it above 24 wires.
        jitter: the standard deviation of the noise that sets the blocks' first weights apart.
        **layer_options: `backend` and other options of `QuantumLayer`, for the state vector.

    Examples:
        RY(π/3) gives the spin +1 with probability `cos(π/6)**2 = 3/4`.

        >>> import torch
        >>> import qtorch
        >>> circuit = qtorch.born.MeanFieldAnsatz(2)
        >>> _ = torch.nn.init.constant_(circuit.weight, torch.pi / 3)
        >>> machine = qtorch.BornMachine(circuit)
        >>> machine.log_prob(torch.tensor([[1.0, 1.0], [1.0, -1.0]])).exp().detach()
        tensor([0.5625, 0.1875])
        >>> machine.sample(10).shape
        torch.Size([10, 2])
    """

    def __init__(
        self,
        circuit: nn.Module,
        n_wires: int | None = None,
        *,
        blocks: int = 1,
        simulator: str = "auto",
        jitter: float = JITTER,
        **layer_options: Any,
    ) -> None:
        n_wires = wires_of(circuit, n_wires)
        super().__init__(n_wires, blocks)
        check_choice("simulator", simulator, ("auto", "statevector", "mps"))
        for cutoff in ("max_bond", "max_weight"):
            if layer_options.get(cutoff) is not None:
                raise ValueError(f"a BornMachine takes no {cutoff}, as its probabilities are exact")
        if simulator == "auto":
            simulator = "mps" if n_wires > MAX_AUTO_STATE_VECTOR and blocks == 1 else "statevector"
        self.simulator = simulator
        self.copies = Copies(circuit, n_wires, blocks, jitter, **layer_options)
        if simulator == "mps":
            if blocks > 1 or layer_options:
                raise ValueError(
                    "a matrix product state is one block and takes no layer options; raise "
                    "n_wires instead, or use simulator='statevector'"
                )
            with torch.no_grad():
                self()  # refuses at once what is no shallow chain

    @property
    def circuit(self) -> nn.Module:
        return self.copies.layer.circuit

    def forward(self, weights: Weights | None = None) -> Spins:
        """Run the circuit, and return the distribution of its outcomes.

        Args:
            weights: tensors that replace parameters by name. Their extra leading axes become the
                distribution's `batch_shape`.
        """
        if self.simulator == "mps":
            return self.replay(*self.record(weights))
        return Blocks(self.copies(self._within_circuit(weights)))

    def record(self, weights: Weights | None = None) -> tuple[GateList, Tensor]:
        """The circuit's gates, and their angles (..., blocks, p)."""
        if self.copies.layer.noise or self.copies.layer.shots:
            raise ValueError(
                "gradient='shift' samples the ideal circuit, so it cannot have noise= or shots=; "
                "use gradient='enumerate' or 'score'"
            )
        return self.copies.record(self._within_circuit(weights))

    def replay(self, gates: GateList, angles: Tensor) -> Spins:
        """The distribution that a recording gives at any angles."""
        if self.simulator == "mps":
            return MatrixProduct(gates.matrix_product(angles), angles.squeeze(-2))
        return Blocks(gates.probs(angles))

    def _within_circuit(self, weights: Weights | None) -> Weights:
        given = self._checked(weights).items()
        return {name.removeprefix("copies.layer.circuit."): weight for name, weight in given}

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, simulator={self.simulator!r}"
