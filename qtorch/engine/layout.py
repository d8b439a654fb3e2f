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

    def gather(self, tensors: Sequence[Tensor], settings: Settings) -> tuple[Tensor, Tensor]:
        """Per-sample angles (batch, p), with one row if p is 0, and shared angles (s,)."""
        pieces: tuple[list[Tensor], list[Tensor]] = [], []
        on_cpu = settings.device.type == "cpu"
        for (shape, per_sample), members in self._groups.items():
            group = list(map(tensors.__getitem__, members))
            if not on_cpu:  # constants made in a circuit start on the CPU
                group = [tensor.to(settings.device, settings.dtype) for tensor in group]
            piece = group[0] if len(group) == 1 else torch.stack(group, dim=int(per_sample))
            if piece.dim() != 1 + per_sample:
                piece = piece.flatten(int(per_sample)) if shape else piece.unsqueeze(-1)
            if piece.dtype != settings.dtype or piece.device != settings.device:
                piece = piece.to(settings.device, settings.dtype)
            pieces[per_sample].append(piece)
        return _join(pieces[True], (1, 0), settings), _join(pieces[False], (0,), settings)


def _join(pieces: list[Tensor], empty_shape: tuple[int, ...], settings: Settings) -> Tensor:
    if not pieces:
        return torch.empty(empty_shape, dtype=settings.dtype, device=settings.device)
    return pieces[0] if len(pieces) == 1 else torch.cat(pieces, dim=-1)
