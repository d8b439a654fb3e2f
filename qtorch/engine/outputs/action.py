"""H psi for a sum H of Pauli strings."""

import json
from typing import Any

import torch
from torch import Tensor

from qtorch.engine.compile.segment import Segment
from qtorch.engine.simulators.statevector import adjoint, plain
from qtorch.support import higher_order, memory, portable
from qtorch.support.constants import Constant
from qtorch.support.observables import Terms, sparse_text, terms_of
from qtorch.support.torch_private import under_transform

NAME = "layer.pauli_action"


class PauliAction:
    """The kernels need nothing new for it: H psi is the gradient of <psi|H|psi> / 2."""

    def __init__(self, terms: Terms, n_wires: int) -> None:
        self._segment = Segment(n_wires, [], tuple(terms), from_zero=False)
        self._weights = Constant(torch.tensor([*terms.values()], dtype=torch.float64, device="cpu"))
        self._text = json.dumps({sparse_text(string): weight for string, weight in terms.items()})

    def apply(self, states: Tensor, fused: bool) -> Tensor:
        """(batch, 2**n) -> (batch, 2**n), differentiable to any order."""
        if torch.compiler.is_compiling():
            data = {"n_wires": self._segment.n_wires, "terms": self._text, "fused": fused}
            return portable.call(NAME, data, [states], states.shape, states.dtype)
        on_kernels = fused and len(states) and not under_transform()
        if on_kernels and adjoint.runner_for(states.device, self._segment.n_wires):
            return _OnKernels.apply(self, states)
        return self.in_torch(states)

    def on_kernels(self, states: Tensor) -> Tensor:
        batch, segment, device = len(states), self._segment, states.device
        runner = adjoint.runner_for(device, segment.n_wires)
        assert runner is not None
        weights = self._weights.on(device, states.dtype.to_real())
        size = 3 * memory.state_bytes(segment.n_wires, states.dtype)
        is_small = batch * size <= memory.SMALL
        chunk = batch if is_small else memory.chunk_size(batch, size, device, None)
        images = adjoint.Job(runner, segment, chunk, True, False).recompute_gradients(
            (weights / 2).repeat(batch, 1),
            weights.new_empty(batch, 0),
            weights.new_empty(0),
            states.resolve_conj().contiguous(),
        )[2]
        assert images is not None
        return images

    def in_torch(self, states: Tensor) -> Tensor:
        weights = self._weights.on(states.device, states.dtype.to_real())
        return plain.apply_terms(self._segment.terms, weights, states)


class _OnKernels(torch.autograd.Function):
    """H is linear and its own adjoint, so the way back applies it again and nothing is saved."""

    @staticmethod
    def forward(ctx: Any, action: PauliAction, states: Tensor) -> Tensor:
        ctx.action = action
        return action.on_kernels(states)

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[None, Tensor]:
        if higher_order.is_needed(cotangent):
            return None, ctx.action.in_torch(cotangent)
        return None, ctx.action.on_kernels(cotangent)


@portable.register(NAME)
def _build(data: Any) -> portable.Function:
    action = PauliAction(terms_of(json.loads(data["terms"]), data["n_wires"]), data["n_wires"])
    return lambda states: action.apply(states, bool(data["fused"]))
