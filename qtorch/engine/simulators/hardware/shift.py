"""Parameter-shift gradients, with all shifts of all samples in one batch.

Every use of an angle in a gate is shifted on its own, and autograd adds up the uses. If the output
has the frequencies w, 2w, ..., Rw in an angle, its derivative is exactly

    w sum_m (-1)^m f(t + s_m / w) / (4 R sin(s_m / 2)^2),  s_m = (2m + 1) pi / 2R,  m < 2R.
"""

import functools
from collections.abc import Callable
from itertools import count
from math import gcd, pi, sin
from typing import Any

import torch
from torch import Tensor

from qtorch.engine.compile.gates import Gate, narrowest_alike
from qtorch.engine.compile.operations import Angle, evaluate_angles
from qtorch.engine.compile.program import Program
from qtorch.engine.simulators.interface import Inputs, Settings
from qtorch.engine.simulators.statevector.matrices import frequencies
from qtorch.support.constants import on_device

Evaluate = Callable[[Program, Inputs, Settings], Tensor]
CHUNK_ELEMENTS = 1 << 24


@functools.cache
def shift_rule(name: str, index: int) -> list[tuple[float, float]]:
    """(shift, weight) for an angle of a gate, from the Fourier spectrum of the gate's matrix."""
    halves = frequencies(*narrowest_alike(name), index)
    if len(halves) == 1:  # a global phase
        return []
    spacing = gcd(*(k - halves[0] for k in halves))
    degree, frequency = (max(halves) - min(halves)) // spacing, spacing / 2
    shifts = [(2 * m + 1) * pi / (2 * degree) for m in range(2 * degree)]
    return [
        (s / frequency, frequency * (-1) ** m / (4 * degree * sin(s / 2) ** 2))
        for m, s in enumerate(shifts)
    ]


def run(evaluate: Evaluate, program: Program, inputs: Inputs, settings: Settings) -> Tensor:
    if any(t is not None and t.requires_grad for t in (*inputs.matrices, inputs.initial)):
        raise ValueError(
            "gradient='shift' moves gate angles only, but a matrix or the initial state needs a "
            "gradient; detach it, or use gradient='adjoint'"
        )
    needs = inputs.per_sample.requires_grad, inputs.shared.requires_grad
    separated, angles, shifts = _separate(program, *needs)
    values = evaluate_angles(angles, inputs.per_sample.expand(inputs.rows, -1), inputs.shared)

    def function(values: Tensor, samples: Tensor) -> Tensor:
        chosen = inputs.select(samples)._replace(per_sample=values, shared=values.new_empty(0))
        return evaluate(separated, chosen, settings)

    samples = torch.arange(inputs.rows, device=values.device)
    return _Shifted.apply(values, samples, function, shifts)


@functools.lru_cache(maxsize=32)
def _separate(
    program: Program, shift_per_sample: bool, shift_shared: bool
) -> tuple[Program, list[Angle], list[tuple[int, float, float]]]:
    """A twin with one column per use of an angle, those angles, and (column, shift, weight)."""
    steps, angles, shifts, columns = [], [], [], count()
    for step in program.steps:
        if isinstance(step, Gate):
            own = list(step.angles)
            for index, angle in enumerate(step.angles):
                if angle.column is not None:
                    own[index] = Angle(column := next(columns), 1.0)
                    angles.append(angle)
                    if shift_per_sample if angle.per_sample else shift_shared:
                        shifts += [(column, *term) for term in shift_rule(step.name, index)]
            step = step._replace(angles=tuple(own))
        steps.append(step)
    return program.with_steps(tuple(steps), program.readout), angles, shifts


class _Shifted(torch.autograd.Function):
    """Its backward calls it again, so higher derivatives are by shifts too."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, samples: Tensor, function: Any, shifts: Any) -> Tensor:
        ctx.save_for_backward(values, samples)
        ctx.rest = function, shifts
        return function(values, samples).clone()

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor | None, ...]:
        (values, samples), shifts = ctx.saved_tensors, ctx.rest[1]
        rows, width = values.shape
        gradient = torch.zeros_like(values)
        size = max(1, CHUNK_ELEMENTS // (rows * (width + cotangent.shape[1])))
        for start in range(0, len(shifts), size):
            columns, moves, weights = zip(*shifts[start : start + size], strict=True)
            places = on_device(columns, torch.int64, values.device)
            chosen = (places[:, None] == torch.arange(width, device=values.device)).to(values)
            distances = on_device(moves, values.dtype, values.device)
            moved = values[:, None] + chosen * distances[:, None]
            owners = samples.repeat_interleave(len(columns))
            outputs = _Shifted.apply(moved.flatten(0, 1), owners, *ctx.rest).unflatten(
                0, (rows, -1)
            )
            slopes = (outputs * cotangent[:, None]).sum(-1)
            factors = on_device(weights, values.dtype, values.device)
            gradient = gradient + (slopes * factors) @ chosen
        return gradient, None, None, None
