"""The measurement task: given Paulis, produce outcomes that measuring them in turn could give."""

from collections.abc import Sequence
from itertools import product
from math import log
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from qtorch.sequence.batches import Layout
from qtorch.support.checks import check_positive
from qtorch.support.paulis import parse_string

SQUARE = ("ZI", "IZ", "ZZ", "IX", "XI", "XX", "ZX", "XZ", "YY")
MAX_QUBITS = 10
CHUNK = 1 << 20  # group elements held at once


class PauliMeasurements:
    """The law of Pauli strings that are measured one after another, starting from |0...0>.

    Token x_t asks for `paulis[x_t]`, and the outcome y means the eigenvalue `(-1)**y`. A step is
    forced if the state's stabiliser group holds its Pauli, and is otherwise a fair coin. Tokens and
    outcomes have the shape `(*batch, time)`. All sequences advance together, each with its whole
    group, so a step costs `O(2**n_qubits)`.

    Args:
        paulis: the strings that can be measured, such as `["ZI", "XX"]`, on at most 10 qubits.
    """

    def __init__(self, paulis: Sequence[str]) -> None:
        if isinstance(paulis, str) or not paulis:
            raise ValueError(
                f"paulis must be a list of strings such as ['ZI', 'XX'], got {paulis!r}"
            )
        self.paulis, self.n_qubits = tuple(paulis), len(paulis[0])
        _check_qubits(self.n_qubits)
        strings = [parse_string(text, self.n_qubits) for text in paulis]
        self._x, self._z = (
            np.array([sum(1 << w for w, letter in s if letter in own) for s in strings], np.int16)
            for own in ("XY", "ZY")
        )

    @classmethod
    def square(cls) -> Self:
        """The nine observables of the Mermin-Peres square, row by row."""
        return cls(SQUARE)

    @classmethod
    def all_paulis(cls, n_qubits: int) -> Self:
        """All 4**n_qubits - 1 strings but the identity, in alphabetical order."""
        _check_qubits(n_qubits)
        return cls(["".join(letters) for letters in product("IXYZ", repeat=n_qubits)][1:])

    def sample(self, x: Tensor, *, generator: torch.Generator | None = None) -> Tensor:
        """Draw outcomes 0 and 1 by the Born rule, in the shape of x.

        Args:
            x: the tokens, `(*batch, time)`.
            generator: the source of the random numbers; by default torch's.
        """
        coins = torch.randint(2, x.shape, generator=generator, device=x.device)
        return self._follow(coins, x)[0]

    def check(self, outcomes: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        """For each step: whether the outcomes up to it are possible, and whether it was forced."""
        corrected, forced = self._follow(outcomes, x)
        return (corrected != outcomes).cumsum(-1) == 0, forced

    def log_prob(self, outcomes: Tensor, x: Tensor) -> Tensor:
        """The log-probability `(*batch,)` of the outcomes, given the tokens x.

        It is -ln 2 for each free step, or -inf if the sequence is impossible.
        """
        valid, forced = self.check(outcomes, x)
        return (-log(2) * (~forced).sum(-1)).masked_fill(~valid[..., -1], -torch.inf)

    def _follow(self, wanted: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        """The wanted outcome of free steps and the forced one of others, and which they were."""
        layout = Layout("x", x, 0, True, None)
        tensors = layout.tokens(len(self.paulis)), layout.matching_tokens("outcomes", wanted, 2)
        chunks = zip(*(t.cpu().split(CHUNK >> self.n_qubits) for t in tensors), strict=True)
        parts = [self._simulate(tokens.numpy(), coins.numpy()) for tokens, coins in chunks]
        outcomes, forced = (
            torch.from_numpy(np.concatenate(own)).reshape(x.shape).to(x.device)
            for own in zip(*parts, strict=True)
        )
        return outcomes, forced

    def _simulate(self, tokens: Any, wanted: Any) -> tuple[Any, Any]:
        """A group element is i**phase X**x Z**z, where x and z are bit masks."""
        size, rows = 1 << self.n_qubits, np.arange(len(tokens))
        z = np.tile(np.arange(size, dtype=np.int16)[:, None], len(tokens))
        x, phase = np.zeros_like(z), np.zeros(z.shape, np.uint8)
        outcomes, forced = wanted.copy(), np.empty(wanted.shape, bool)
        for step, token in enumerate(tokens.T):
            own_x, own_z = self._x[token], self._z[token]
            own_phase = np.bitwise_count(own_x & own_z)  # Y = i X Z
            clashes = np.bitwise_count((x & own_z) ^ (z & own_x)) & 1
            forced[:, step] = ~clashes.any(0)
            negative = ((x == own_x) & (z == own_z) & ((phase - own_phase) & 2 > 0)).any(0)
            outcomes[:, step] = np.where(forced[:, step], negative, wanted[:, step])
            # Multiply what anticommutes by one such element, then by the measured Pauli.
            pivot = clashes.argmax(0), rows
            signed = own_phase + 2 * outcomes[:, step].astype(np.uint8)
            for by_x, by_z, by_phase in (x[pivot], z[pivot], phase[pivot]), (own_x, own_z, signed):
                phase += clashes * (by_phase + 2 * np.bitwise_count(z & by_x))
                x ^= clashes * by_x
                z ^= clashes * by_z
        return outcomes, forced


def _check_qubits(n_qubits: int) -> None:
    check_positive(n_qubits=n_qubits)
    if n_qubits > MAX_QUBITS:
        raise ValueError(f"the task takes at most {MAX_QUBITS} qubits, got {n_qubits}")
