"""Gather the tensors that angles come from into the two that kernels read."""

from collections import defaultdict
from collections.abc import Sequence
from math import prod
from operator import itemgetter
from typing import NamedTuple

import torch
from torch import Tensor

from qtorch.engine.simulators.interface import Settings

_CPU = torch.device("cpu")


class Source(NamedTuple):
    """A tensor of angles. If it is per sample, `shape` leaves out the leading batch axis."""

    shape: tuple[int, ...]
    per_sample: bool


class Layout:
    """Sources of one shape are stacked in one call, so gathering does no work per source."""

    def __init__(self, sources: Sequence[Source]) -> None:
        groups: dict[Source, list[int]] = defaultdict(list)
        for index, source in enumerate(sources):
            groups[source].append(index)
        self._starts: dict[int, tuple[bool, int]] = {}
        filled = [0, 0]  # shared angles, and columns per sample
        for (shape, per_sample), members in groups.items():
            for index in members:
                self._starts[index] = per_sample, filled[per_sample]
                filled[per_sample] += prod(shape)
        # A picker gives one tensor, or a tuple of several.
        self._pickers = [(itemgetter(*members), s.per_sample) for s, members in groups.items()]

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
        dtype = settings.dtype
        device = settings.device
        pieces: tuple[list[Tensor], list[Tensor]] = [], []
        for pick, per_sample in self._pickers:
            piece = pick(tensors)
            if type(piece) is tuple:
                if device != _CPU:  # constants made in a circuit start on the CPU
                    piece = [t if t.device == device else t.to(device) for t in piece]
                piece = torch.stack(piece, int(per_sample))
            if piece.dtype != dtype or piece.device != device:
                piece = piece.to(device, dtype)
            pieces[per_sample].append(piece)
        shared, own = pieces
        if not flat and len(own) == len(shared) == 1:
            return own[0], shared[0]
        return _join(own, 1, flat, settings), _join(shared, 0, flat, settings)


def _join(pieces: list[Tensor], axis: int, flat: bool, settings: Settings) -> Tensor:
    if len(pieces) == 1 and not flat:
        return pieces[0]
    if not pieces:
        shape = (1, 0) if axis else (0,)
        return torch.empty(shape, dtype=settings.dtype, device=settings.device)
    pieces = [p.flatten(axis) if p.dim() > axis else p.unsqueeze(-1) for p in pieces]
    return pieces[0] if len(pieces) == 1 else torch.cat(pieces, dim=-1)
