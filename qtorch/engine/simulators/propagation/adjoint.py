"""Autograd for the kernels. Backward repeats the forward sweep, so only the angles are kept."""

from typing import Any, Protocol

import torch
from torch import Tensor

from qtorch.engine.simulators.propagation import cpu, plain
from qtorch.engine.simulators.propagation.plan import Plan
from qtorch.support import higher_order
from qtorch.support.torch_private import under_transform


class Kernels(Protocol):
    """A module of kernels. They take angles (rows, columns), and work within `budget` bytes."""

    def forward(self, plan: Plan, angles: Tensor, budget: int) -> Tensor: ...
    def backward(self, plan: Plan, angles: Tensor, cotangent: Tensor, budget: int) -> Tensor: ...


def kernels_for(device: torch.device) -> Kernels | None:
    if device.type == "cpu":
        return cpu
    if device.type != "cuda":
        return None
    from qtorch.engine.simulators.propagation.trial import working_gpu_kernels

    return working_gpu_kernels(device)


def run(plan: Plan, angles: Tensor, fused: bool, budget: int) -> Tensor:
    """(rows, columns) -> (rows, outputs)."""
    kernels = kernels_for(angles.device) if fused and not under_transform() else None
    if kernels is None:
        return plain.run(plan, angles, budget)
    return _Adjoint.apply(kernels, plan, budget, angles)


class _Adjoint(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, kernels: Kernels, plan: Plan, budget: int, angles: Tensor) -> Tensor:
        ctx.job = kernels, plan, budget
        ctx.save_for_backward(angles)
        return kernels.forward(plan, angles, budget)

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor | None, ...]:
        (kernels, plan, budget), (angles,) = ctx.job, ctx.saved_tensors
        if not higher_order.is_needed(cotangent):
            return None, None, None, kernels.backward(plan, angles, cotangent, budget)
        found = higher_order.gradients(
            lambda inputs: [plain.run(plan, inputs[0], budget)], [angles], [cotangent]
        )
        return None, None, None, *found
