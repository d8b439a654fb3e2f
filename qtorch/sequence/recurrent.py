"""The calling convention of `nn.GRU`, for any stack of cells."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from qtorch.sequence.batches import Layout, Lengths, Sequences
from qtorch.support.checks import check_positive
from qtorch.support.precision import full_precision


class Cell(nn.Module):
    """`forward(x, lengths, state)` maps (batch, time, features) and (batch, state_size) to the
    output of every step and each sequence's state after its last one."""

    hidden_size: int  # output features
    state_size: int  # numbers that store the state
    memory: int  # those among them that are independent

    def initial(self) -> Tensor:
        raise NotImplementedError


class Recurrent(nn.Module):
    """Inputs are (time, *batch, features), (*batch, time, features) with `batch_first`, or packed.

    States are (num_layers, *batch, state_size). None, or a row of zeros, starts a new sequence.
    """

    def __init__(
        self,
        make_cell: Callable[[int], Cell],
        input_size: int,
        num_layers: int,
        batch_first: bool,
        dropout: float,
    ) -> None:
        super().__init__()
        check_positive(input_size=input_size, num_layers=num_layers)
        first = make_cell(input_size)
        later = [make_cell(first.hidden_size) for _ in range(num_layers - 1)]
        self.cells: Any = nn.ModuleList([first, *later])
        self.drop = nn.Dropout(dropout)
        self.input_size, self.num_layers, self.batch_first = input_size, num_layers, batch_first
        self.hidden_size, self.state_size = first.hidden_size, first.state_size
        self.memory = num_layers * first.memory

    def forward(
        self, x: Sequences, state: Tensor | None = None, *, lengths: Lengths = None
    ) -> tuple[Any, Tensor]:
        """Run the layers over whole sequences.

        Args:
            x: the inputs `(time, *batch, input_size)`, or `(*batch, time, input_size)` with
                `batch_first`, or a `PackedSequence`.
            state: the state `(num_layers, *batch, state_size)` that an earlier call returned. None,
                or a row of zeros, starts a new sequence.
            lengths: the number of steps of each padded sequence, in the shape of the batch. By
                default none is padded.

        Returns:
            The last layer's output at every step, laid out like x and zero past `lengths`, and the
            final state.
        """
        layout = Layout("x", x, 1, self.batch_first, lengths)
        rows = layout.rows
        finals: list[Tensor] = []
        if rows.shape[-1] != self.input_size or not rows.is_floating_point():
            raise ValueError(
                f"x must have {self.input_size} real features per step, got {rows.shape[-1]} of "
                f"{rows.dtype}; embed tokens first"
            )
        with full_precision(rows.device):
            for cell, start in zip(self.cells, self._starts(state, layout), strict=True):
                rows = self.drop(layout.blank(rows)) if finals else rows.to(start.dtype)
                rows, final = cell(rows, layout.lengths, start)
                finals.append(final)
        return layout.restore(rows), self._stack(finals, layout)

    def step(self, x: Tensor, state: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Run one step, as in decoding, and return its output and the new state.

        Args:
            x: the input `(*batch, input_size)`, which has no time axis.
            state: what the last call returned, or None to start a sequence.
        """
        axis = -2 if self.batch_first else 0
        output, state = self(x.unsqueeze(axis), state)
        return output.squeeze(axis), state

    def _starts(self, state: Tensor | None, layout: Layout) -> Tensor:
        initial = _stacked([cell.initial() for cell in self.cells])[:, None]
        if layout.rows.device != initial.device:
            raise ValueError(
                f"the input is on {layout.rows.device} but the layer is on {initial.device}; "
                "use .to()"
            )
        if state is None:
            return initial.expand(-1, layout.batch, -1)
        shape = (self.num_layers, *layout.batch_shape, self.state_size)
        if not isinstance(state, Tensor) or state.shape != shape:
            got = tuple(state.shape) if isinstance(state, Tensor) else type(state).__name__
            raise ValueError(
                f"state must have shape {shape}, got {got}; pass None, or the state that an "
                "earlier call returned"
            )
        state = state.reshape(self.num_layers, layout.batch, self.state_size).to(initial.dtype)
        return torch.where((state == 0).all(-1, keepdim=True), initial, state)

    def _stack(self, finals: list[Tensor], layout: Layout) -> Tensor:
        return _stacked(finals).reshape(self.num_layers, *layout.batch_shape, self.state_size)

    def extra_repr(self) -> str:
        return f"{self.input_size}, {self.hidden_size}, batch_first={self.batch_first}"


def _stacked(tensors: list[Tensor]) -> Tensor:
    """`torch.stack`, which for a single layer needs no copy."""
    return tensors[0][None].contiguous() if len(tensors) == 1 else torch.stack(tensors)


def full_lengths(lengths: Tensor | None, x: Tensor) -> Tensor:
    """The lengths of sequences x (batch, time, ...), also if none is padded."""
    return torch.full(x.shape[:1], x.shape[1], device=x.device) if lengths is None else lengths


def last_steps(states: Tensor, lengths: Tensor | None) -> Tensor:
    """Each sequence's last entry of (batch, time, ...)."""
    if lengths is None:
        return states[:, -1]
    return states[torch.arange(states.shape[0], device=states.device), lengths - 1]
