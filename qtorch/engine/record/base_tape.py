"""What the eager tape and the compiler's tape share: the batch, the start state and the checks."""

from collections.abc import Sequence
from math import prod
from typing import Any

import torch
from torch import Tensor

from qtorch.engine.compile.operations import Wires
from qtorch.engine.record.arguments import as_wires, check_wires
from qtorch.engine.simulators import initial
from qtorch.engine.simulators.interface import Settings
from qtorch.support.precision import complex_type


class BaseTape:
    """All of this is code that Dynamo can trace. Subclasses keep the gates, and run them."""

    broadcasts = True  # whether a single state becomes a batch when a gate has angles per sample

    def __init__(self, n_wires: int, batch: int, settings: Settings) -> None:
        self.n_wires = n_wires
        self.settings = settings
        self.returned: Tensor | None = None  # what the circuit gave back after reading the state
        self.was_read = False
        self.restart(batch)

    def restart(self, batch: int, start: Tensor | None = None, normalise: bool = False) -> None:
        """Forget all gates. With `normalise`, `start` is amplitudes of any length."""
        self.batch = batch
        self.start = start
        self.normalise = normalise
        self.matrices: list[Tensor] = []
        self._has_graph = torch.is_grad_enabled()  # the gradient mode of the state's last change
        self._start_is_shared = False  # whether the circuit holds `start` and can write to it

    def size(self) -> int:
        """The batch size, as asked for by the circuit."""
        return self.batch

    def set_state(self, state: Tensor) -> None:
        if prod(state.shape[1:]) != 1 << self.n_wires:
            raise ValueError(
                f"states of {self.n_wires} wires have shape (batch, {1 << self.n_wires}) or "
                f"(batch, 2, ..., 2), got {tuple(state.shape)}"
            )
        self.restart(state.shape[0], state)
        self._has_graph = self._has_graph or state.requires_grad
        self._start_is_shared = True

    def encode(self, x: Tensor) -> None:
        """Start from the rows (batch, d), padded with zeros and scaled to unit length."""
        if x.dim() != 2:
            raise ValueError(f"amplitudes must have shape (batch, features), got {tuple(x.shape)}")
        initial.check_width(x.shape[1], self.n_wires)
        self.restart(x.shape[0], x.clone(), normalise=True)

    def check_wires(self, name: str, wires: Any, expected: int | None) -> Wires:
        return check_wires(name, as_wires(name, wires), expected, self.n_wires)

    def _stack(self, params: Sequence[Any], n_angles: int) -> Tensor:
        """Lists of tensors keep their gradients."""
        dtype, device = self.settings.dtype, self.settings.device
        columns = [torch.as_tensor(p, dtype=dtype, device=device).reshape(-1) for p in params]
        return (
            torch.stack(torch.broadcast_tensors(*columns), -1)
            if n_angles > 1
            else torch.cat(columns)
        )

    def _join_batch(self, name: str, rows: int) -> None:
        if rows != self.batch and rows != 1:
            if not self.broadcasts:
                raise ValueError(
                    f"{name} got params for {rows} samples, but the device holds {self.batch}; "
                    f"call its reset_states({rows}) first, or make it with bsz={rows}"
                )
            if self.batch != 1:
                raise ValueError(
                    f"{name} got params for {rows} samples, but the batch has {self.batch}; "
                    "give one row per sample, or one for all"
                )
            self.batch = rows

    def _check_matrix(self, name: str, matrix: Tensor, n_targets: int) -> None:
        size = 1 << n_targets
        if matrix.dim() not in (2, 3) or matrix.shape[-2:] != (size, size):
            raise ValueError(
                f"{name} on {n_targets} wire(s) takes a matrix of shape ({size}, {size}) or "
                f"(batch, {size}, {size}), got {tuple(matrix.shape)}"
            )
        self._join_batch(name, matrix.shape[0] if matrix.dim() == 3 else 1)

    def _shape_start(self) -> Tensor:
        """Make `start` complex and (batch, 2, ..., 2), without a new tensor if it already is.

        The circuit is handed this very tensor, so its hooks and edits reach the gates that follow.
        """
        assert self.start is not None
        axes = (2,) * self.n_wires
        if tuple(self.start.shape[1:]) != axes:
            self.start = self.start.reshape(self.start.shape[0], *axes)
        self.start = self.start.to(complex_type(self.settings.dtype))
        return self.start

    def _note_read(self) -> None:
        if self.settings.simulator is not None:
            raise ValueError(
                "the circuit reads the state or measures as it runs, which cannot be combined with "
                "shots, noise, gradient='shift' or an estimator; leave that to the layer"
            )
        self.was_read = True
