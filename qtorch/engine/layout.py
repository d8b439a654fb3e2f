"""Gather the tensors that angles come from into the two that kernels read."""

from collections import defaultdict
from collections.abc import Sequence
from math import prod
from typing import NamedTuple

import torch
from torch import Tensor

from qtorch.engine.program import Settings


class Source(NamedTuple):
    """A tensor of angles. If it is per sample, `shape` leaves out the leading batch axis."""

    shape: tuple[int, ...]
    per_sample: bool


class Layout:
    """Sources of one shape are stacked in one call, so gathering does no work per source."""

    def __init__(self, sources: Sequence[Source]) -> None:
        self._groups: dict[Source, list[int]] = defaultdict(list)
        for index, source in enumerate(sources):
            self._groups[source].append(index)
        self._starts: dict[int, tuple[bool, int]] = {}
        filled = [0, 0]
        for (shape, per_sample), members in self._groups.items():
            for index in members:
                self._starts[index] = per_sample, filled[per_sample]
                filled[per_sample] += prod(shape)

    def column(self, source: int, element: int) -> int:
        """The `Angle.column` of a source's element, counted in row-major order."""
        per_sample, start = self._starts[source]
        return start + element if per_sample else ~(start + element)

    def gather(
        self, tensors: Sequence[Tensor], settings: Settings, flat: bool = True
    ) -> tuple[Tensor, Tensor]:
        """Per-sample angles (batch, p), with one row if p is 0, and shared angles (s,).

        Unless `flat`, either may keep more axes, which spares autograd a view.
        """
        dtype, device = settings[:2]
        pieces: tuple[list[Tensor], list[Tensor]] = [], []
        for (_, per_sample), members in self._groups.items():
            if len(members) == 1:
                piece = tensors[members[0]]
            else:
                group = list(map(tensors.__getitem__, members))
                if device.type != "cpu":  # constants made in a circuit start on the CPU
                    group = [tensor.to(device, dtype) for tensor in group]
                piece = torch.stack(group, dim=int(per_sample))
            if piece.dtype != dtype or piece.device != device:
                piece = piece.to(device, dtype)
            pieces[per_sample].append(piece)
        return _join(pieces[True], 1, flat, settings), _join(pieces[False], 0, flat, settings)


def _join(pieces: list[Tensor], axis: int, flat: bool, settings: Settings) -> Tensor:
    if len(pieces) == 1 and not flat:
        return pieces[0]
    if not pieces:
        return torch.empty((1, 0)[1 - axis :], dtype=settings.dtype, device=settings.device)
    pieces = [p.flatten(axis) if p.dim() > axis else p.unsqueeze(-1) for p in pieces]
    return pieces[0] if len(pieces) == 1 else torch.cat(pieces, dim=-1)
