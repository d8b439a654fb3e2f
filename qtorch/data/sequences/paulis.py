"""Simulated records of Pauli measurements."""

from typing import Any

import torch

from qtorch.data.splits import Splits, Tensors
from qtorch.sequence import PauliMeasurements


class PauliRecords(Splits):
    """Simulated records of Pauli measurements, as `sequence.PauliMeasurements` gives them.

    A batch holds uniformly drawn Paulis x and their outcomes y, each `(batch, length)`, and each
    sequence's true negative log-likelihood.

    Args:
        paulis: "square" for the Mermin-Peres square, or a number of qubits for all their Paulis.
        length: the number of steps in a sequence.
        n_train: the number of training sequences.
        n_test: the number of validation sequences, and also of test sequences.
        focus: the share of the training sequences that each draw only from the products of three
            random Paulis. It helps since, among many Paulis, the triples that constrain each other
            are rare. Validation and test sequences do not depend on it, and it must be 0 for the
            square.
        split_seed: picks the records, which do not depend on `seed`.
        batch_size: the samples of a training batch, counted over all processes.
        seed: sets the order of the samples in each epoch.
    """

    def __init__(
        self,
        paulis: str | int = "square",
        length: int = 12,
        n_train: int = 32768,
        n_test: int = 2048,
        focus: float = 0.0,
        split_seed: int = 0,
        batch_size: int = 128,
        seed: int = 0,
    ) -> None:
        super().__init__(batch_size, seed)
        if isinstance(paulis, str) and paulis != "square":
            raise ValueError(f"paulis must be 'square' or a number of qubits, got {paulis!r}")
        if not 0 <= focus <= (paulis != "square"):
            raise ValueError(f"focus must lie from 0 to 1, and be 0 for the square, got {focus}")
        self.focus = focus
        self.task = (
            PauliMeasurements.square()
            if isinstance(paulis, str)
            else PauliMeasurements.all_paulis(paulis)
        )
        self.title = "square" if paulis == "square" else f"{paulis} qubits"
        self.length, self.split_seed = length, split_seed
        self.n_train, self.n_test = n_train, n_test

    @property
    def n_focused(self) -> int:
        """The focused training sequences, which come first."""
        return round(self.focus * self.n_train)

    def draw(self, count: int, length: int, stream: int) -> Tensors:
        """Streams 0 to 2 are the splits."""
        generator = torch.Generator().manual_seed(4 * self.split_seed + stream)
        x = torch.randint(len(self.task.paulis), (count, length), generator=generator)
        if focused := round(self.focus * count) if stream == 0 else 0:
            # Token + 1 spells a Pauli in base 4, and XOR multiplies such numbers up to a phase.
            factors = 1 + torch.randint(len(self.task.paulis), (3, focused, 1), generator=generator)
            used = torch.randint(1, 8, (focused, length), generator=generator)
            a, b, c = (factor * (used >> bit & 1) for bit, factor in enumerate(factors))
            x[:focused] = torch.where(a ^ b == c, factors[0], a ^ b ^ c) - 1
        return x, self.task.sample(x, generator=generator)

    def load(self) -> dict[str, Tensors]:
        counts = {"train": self.n_train, "val": self.n_test, "test": self.n_test}
        return {
            name: (x, y, -self.task.log_prob(y, x))
            for stream, (name, count) in enumerate(counts.items())
            for x, y in [self.draw(count, self.length, stream)]
        }

    def facts(self) -> dict[str, Any]:
        return {"n_inputs": len(self.task.paulis), "n_qubits": self.task.n_qubits}
