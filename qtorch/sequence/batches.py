"""Bring padded, packed, time-first and unbatched sequences to one layout, and back."""

from collections.abc import Sequence
from math import prod

import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence, pad_packed_sequence

from qtorch.support.torch_private import assert_on_device

Sequences = Tensor | PackedSequence
Lengths = Tensor | Sequence[int] | None
HOST_CHECKED = ("cpu", "mps")  # devices that share the host's memory


def check_range(name: str, values: Tensor, low: int, high: int, advice: str = "") -> Tensor:
    """`values` as int64, if they all lie from low to high.

    On a card, and in compiled code, the host does not wait for the answer. A value out of range
    then fails an assertion on the device, as it does in `nn.Embedding`. Until that is noticed,
    later work gets the value clamped.
    """
    if values.is_floating_point() or values.is_complex():
        raise TypeError(f"{name} must be integers, got {values.dtype}; use .long()")
    values = values.long()
    rule = f"{name} must lie from {low} to {high}"
    if torch.compiler.is_compiling() or values.device.type not in HOST_CHECKED:
        clamped = values.clamp(low, high)
        is_valid = clamped == values
        if not torch.compiler.is_compiling():
            is_valid = torch.func.debug_unwrap(is_valid)  # `vmap` cannot map the assertion
        assert_on_device(is_valid.all(), rule)
        return clamped
    if values.numel():
        for extreme in map(int, torch.func.debug_unwrap(values).aminmax()):
            if not low <= extreme <= high:
                raise ValueError(f"{rule}, got {extreme}{advice}")
    return values


class Layout:
    """How a caller laid out sequences whose steps have `step_dims` dimensions.

    `rows` gives (batch, time, ...) with zeros for padding. `lengths` is None if there is none.
    """

    def __init__(
        self, name: str, x: Sequences, step_dims: int, batch_first: bool, lengths: Lengths
    ) -> None:
        self.packed = x if isinstance(x, PackedSequence) else None
        if isinstance(x, PackedSequence):
            if lengths is not None:
                raise ValueError("a PackedSequence knows its lengths; leave lengths out")
            x, lengths = pad_packed_sequence(x, batch_first=True)
            batch_first = True
        if not isinstance(x, Tensor) or x.dim() <= step_dims:
            got = f"shape {tuple(x.shape)}" if isinstance(x, Tensor) else type(x).__name__
            raise ValueError(f"{name} must be a tensor with a time axis, got {got}")
        self.name, self.shape = name, x.shape[: x.dim() - step_dims]
        self.time_axis = len(self.shape) - 1 if batch_first else 0
        self.batch_shape = self.shape[:-1] if batch_first else self.shape[1:]
        self.batch, self.steps = prod(self.batch_shape), self.shape[self.time_axis]
        if self.steps == 0:
            raise ValueError(f"{name} is an empty sequence; give at least one step")
        self.lengths = self.padding = None
        if lengths is not None:
            lengths = torch.as_tensor(lengths)
            if lengths.shape != self.batch_shape:
                raise ValueError(
                    f"lengths must have the batch's shape {tuple(self.batch_shape)}, got "
                    f"{tuple(lengths.shape)}; batch_first is {batch_first}"
                )
            advice = "; a sequence can be neither empty nor longer than the tensor"
            lengths = check_range("lengths", lengths.reshape(-1), 1, self.steps, advice)
            self.lengths = lengths.to(x.device)
            self.padding = torch.arange(self.steps, device=x.device) >= self.lengths[:, None]
        self.rows = self._flatten(x)

    def _flatten(self, x: Tensor) -> Tensor:
        step_shape = x.shape[len(self.shape) :]
        x = x.movedim(self.time_axis, len(self.batch_shape))
        return self.blank(x.reshape(self.batch, self.steps, *step_shape))

    def blank(self, rows: Tensor, value: int = 0) -> Tensor:
        """Overwrite the padding."""
        if self.padding is None:
            return rows
        return rows.masked_fill(self.padding[(..., *[None] * (rows.dim() - 2))], value)

    def tokens(self, count: int) -> Tensor:
        return check_range(self.name, self.rows, 0, count - 1, "; mark padding with lengths=")

    def matching_tokens(self, name: str, x: Sequences, count: int) -> Tensor:
        """The rows of other tokens, which must be laid out alike."""
        if isinstance(x, PackedSequence):
            x, lengths = pad_packed_sequence(x, batch_first=True)
            if self.packed is None or not lengths.equal(self.lengths.cpu()):  # type: ignore[union-attr]
                raise ValueError(f"{name} and {self.name} must be packed with the same lengths")
        if x.shape != self.shape:
            raise ValueError(
                f"{name} must have the shape of {self.name}, {tuple(self.shape)}, "
                f"got {tuple(x.shape)}"
            )
        return check_range(name, self._flatten(x), 0, count - 1, "; mark padding with lengths=")

    def restore(self, rows: Tensor) -> Sequences:
        """Lay (batch, time, ...) out as the input was."""
        if self.packed is not None and self.lengths is not None:
            order = self.packed.sorted_indices
            order = torch.arange(self.batch, device=rows.device) if order is None else order
            packed = pack_padded_sequence(rows[order], self.lengths[order].cpu(), batch_first=True)
            return PackedSequence(packed.data, *self.packed[1:])
        rows = self.blank(rows).reshape(*self.batch_shape, *rows.shape[1:])
        return rows.movedim(len(self.batch_shape), self.time_axis).contiguous()
