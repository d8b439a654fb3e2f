"""The few operations that every named gate is lowered to."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from qtorch.support.constants import on_device, take_columns

X, Y, Z = range(3)
Wires = tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Angle:
    """`scale * value + offset`, where the value is looked up at run time.

    A column c >= 0 is `per_sample[:, c]`, c < 0 is `shared[~c]`, and None makes a constant.
    """

    column: int | None = None
    scale: float = 0.0
    offset: float = 0.0

    @property
    def per_sample(self) -> bool:
        return self.column is not None and self.column >= 0

    def __mul__(self, factor: float) -> Angle:
        return Angle(self.column, self.scale * factor, self.offset * factor)

    def __neg__(self) -> Angle:
        return self * -1.0


def evaluate_angles(angles: Sequence[Angle], per_sample: Tensor, shared: Tensor) -> Tensor:
    """The angles' values (rows, angles), in plain torch."""
    rows, width = per_sample.shape
    common = torch.cat([shared.new_zeros(1), shared]).expand(rows, -1)
    columns = tuple(a.column if a.per_sample else width - (a.column or 0) for a in angles)
    scales = on_device(tuple(angle.scale for angle in angles), shared.dtype, shared.device)
    offsets = on_device(tuple(angle.offset for angle in angles), shared.dtype, shared.device)
    return take_columns(torch.cat([per_sample, common], dim=1), columns) * scales + offsets


@dataclass(frozen=True, slots=True)
class Rotation:
    """exp(-i angle sigma_axis / 2) on `target` where all `controls` are 1.

    With no target it is the phase exp(-i angle / 2) where all controls are 1.
    """

    axis: int
    target: int | None
    angle: Angle
    controls: Wires = ()

    def inverse(self) -> Rotation:
        return replace(self, angle=-self.angle)


@dataclass(frozen=True, slots=True)
class Cnot:
    control: int
    target: int

    def inverse(self) -> Cnot:
        return self


Operation = Rotation | Cnot
