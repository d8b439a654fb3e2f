"""Run a network on the back end that suits its tensors."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from qtorch.engine.simulators.interface import needs_gradient
from qtorch.engine.simulators.maps import plain
from qtorch.engine.simulators.maps.network import Network
from qtorch.support import higher_order
from qtorch.support.torch_private import under_transform

MAX_KERNEL_BITS = 6  # a larger matrix would not stay in the cache, with a copy for each lane


def has_kernel(device: torch.device, fused: bool) -> bool:
    """Whether networks now run on a kernel, and not in plain torch."""
    return fused and device.type == "cpu" and not under_transform()


def run(network: Network, tables: Sequence[Tensor], initial: Tensor | None, fused: bool) -> Tensor:
    """From states (rows or 1, 2**n_bits), or None if it starts from zero, to (rows, outputs).

    A map on k bits costs a sample 2**(n_bits + k) multiply-adds, and three times more backward.
    """
    sizes = {len(own) for own in (*tables, initial) if own is not None} - {1}
    (batch,) = sizes or {1}
    if not (batch and has_kernel(tables[0].device, fused)) or network.widest > MAX_KERNEL_BITS:
        return plain.run(network, tables, initial)
    from qtorch.engine.simulators.maps.runner import runner_for  # loads Numba

    if not network.from_zero:
        assert initial is not None
        initial = initial.expand(batch, 1 << network.n_bits)
    runner = runner_for(network, tables, initial, batch)
    if needs_gradient(initial, *tables):
        return _Kernel.apply(runner, initial, *tables)
    return runner.forward(initial, tables)[0]


class _Kernel(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, runner: Any, initial: Tensor | None, *tables: Tensor) -> Tensor:
        output, kept = runner.forward(initial, tables)
        ctx.runner = runner
        ctx.save_for_backward(kept, initial, *tables)
        return output

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor | None, ...]:
        kept, initial, *tables = ctx.saved_tensors
        if not higher_order.is_needed(cotangent):
            return None, *ctx.runner.backward(kept, tables, cotangent)

        def in_torch(inputs: list[Any]) -> list[Tensor]:
            return [plain.run(ctx.runner.network, inputs[1:], inputs[0])]

        return None, *higher_order.gradients(in_torch, [initial, *tables], [cotangent])
