"""The few operations that every named gate is lowered to."""

from __future__ import annotations

from dataclasses import dataclass, replace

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
