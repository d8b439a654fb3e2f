"""Keep a plan apart from where its angles come from.

The same circuit reads other columns at batch 1, in a compiled graph or under parameter shifts. All
of those have one *pattern*, in which each angle that is not a constant is an unknown of its own.
"""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor

from qtorch.engine.compile.gates import Gate
from qtorch.engine.compile.operations import Angle
from qtorch.support.constants import Constant


def pattern_of(gates: Iterable[Gate]) -> tuple[tuple[Gate, ...], list[Angle]]:
    """The gates with column k for the k-th unknown, and the angles that those stand for."""
    given: list[Angle] = []

    def unknown(angle: Angle) -> Angle:
        if angle.column is None:
            return angle
        given.append(angle)
        return Angle(len(given) - 1, 1.0)

    return tuple(gate._replace(angles=tuple(map(unknown, gate.angles))) for gate in gates), given


def filled_in(angle: Angle, given: Sequence[Angle]) -> Angle:
    """An angle of a pattern, in terms of the circuit's own."""
    if angle.column is None:
        return angle
    own = given[angle.column] * angle.scale
    return Angle(own.column, own.scale, own.offset + angle.offset)


class AngleTable:
    """`evaluate_angles` with its indices kept, as a wide circuit has many thousands of angles."""

    def __init__(self, angles: Sequence[Angle]) -> None:
        columns = [angle.column for angle in angles if angle.column is not None]
        self.shared_width = max(0, -min(columns, default=0))
        self.reads_samples = max(columns, default=-1) >= 0
        # The values are a zero, the shared angles and the sample's own.
        self.places = Constant(
            [1 + self.shared_width + a.column if a.per_sample else -(a.column or 0) for a in angles]  # type: ignore[operator]
        )
        self.scales = Constant(np.array([angle.scale for angle in angles]))
        self.offsets = Constant(np.array([angle.offset for angle in angles]))

    def evaluate(self, per_sample: Tensor, shared: Tensor) -> Tensor:
        """(rows, columns), with one row if no angle differs between samples."""
        values = torch.cat([shared.new_zeros(1), shared[: self.shared_width]])[None]
        if self.reads_samples:
            values = torch.cat([values.expand(per_sample.shape[0], -1), per_sample], dim=1)
        chosen = values.index_select(1, self.places.on(values.device))
        return chosen * self.scales.like(values) + self.offsets.like(values)
