"""The gradient of a truncated run for samples from which the cutoff drops nothing.

That is so at zero angles, and often at multiples of pi/2. Among the vectors of weight zero, those
that are kept are then arbitrary, and not those into which a change of the angles would move the
state. So the derivative of the run would miss part of the gradient. For such samples, it comes from
the adjoint method instead: with λ = Σ g_j P_j ψ carried back through the stages as a second matrix
product state, it is that of 2 Re <λ| stage |ψ>, summed over the stages.
"""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor

from qtorch.engine.simulators.interface import Inputs
from qtorch.engine.simulators.mps.building import Builder
from qtorch.engine.simulators.mps.compression import Cuts, Sites, applied, truncated
from qtorch.engine.simulators.mps.splitting import LETTERS, PAULIS
from qtorch.engine.simulators.mps.sweeps import closed, opened
from qtorch.support import higher_order
from qtorch.support.paulis import PauliString

NOTHING = 4096  # machine epsilons, below which a weight counts as zero
MIN_ADJOINT_BOND = 64  # λ may be this wide, or four times the cutoff


def with_gradient(
    values: Tensor,
    cuts: Cuts,
    builder: Builder,
    strings: tuple[PauliString, ...],
    inputs: Inputs,
    fused: bool,
) -> Tensor:
    """The values (rows, strings) of a truncated run, with a first derivative that is right."""
    is_whole = _is_zero(cuts.largest_dropped)
    tensors = inputs.per_sample, inputs.shared, *inputs.matrices
    return _Corrected.apply((builder, strings, fused), is_whole, values, *tensors)


def _is_zero(weights: Tensor) -> Tensor:
    return weights < NOTHING * torch.finfo(weights.dtype).eps


class _Corrected(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, job: Any, is_whole: Tensor, values: Tensor, *tensors: Tensor) -> Tensor:
        ctx.job = job
        ctx.save_for_backward(is_whole, *tensors)
        return values.clone()

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor | None, ...]:
        if higher_order.is_needed(cotangent):
            raise RuntimeError(
                "a matrix product state that max_bond cuts has first derivatives only, for one "
                "cotangent at a time; drop create_graph=True, or max_bond"
            )
        is_whole, *tensors = ctx.saved_tensors
        rows = is_whole.expand(len(cotangent)).nonzero()[:, 0]
        if not len(rows):
            return None, None, cotangent, *[None] * len(tensors)
        with torch.enable_grad():
            leaves = [tensor.detach().requires_grad_() for tensor in tensors]
            inputs = Inputs(leaves[0], leaves[1], leaves[2:], None).select(rows)
            builder, strings, fused = ctx.job
            overlaps, is_exact = _overlaps(builder, strings, fused, inputs, cotangent[rows])
            total = overlaps.where(is_exact, 0).sum()
        found = torch.autograd.grad(total, leaves, allow_unused=True)
        # Where λ is too wide as well, the run's own derivative is the best there is.
        return None, None, cotangent.index_fill(0, rows[is_exact], 0), *found


def _overlaps(
    builder: Builder, strings: tuple[PauliString, ...], fused: bool, inputs: Inputs, weights: Tensor
) -> tuple[Tensor, Tensor]:
    """For each row, Σ 2 Re <λ| stage |ψ> with constant ψ and λ, and whether λ was exact."""
    plan = builder.plan
    dtype = inputs.shared.dtype.to_complex()
    stages = [[site.to(dtype) for site in stage] for stage in builder.stages(inputs, fused)]
    after: list[Sites] = []
    state = None
    for stage in stages:
        after.append(applied(stage, state))
        state = truncated([site.detach() for site in after[-1]], plan.bond)[0]
    operators = _weighted_sum(plan.n_wires, strings, weights.to(dtype))
    overlaps = inputs.shared.new_zeros(len(weights))
    is_exact = torch.ones_like(overlaps, dtype=torch.bool)
    for stage, reached in zip(reversed(stages), reversed(after), strict=True):
        max_bond = max(MIN_ADJOINT_BOND, 4 * plan.bond)
        state, cuts = truncated(applied(operators, state), max_bond, only_signal=True)
        overlaps = overlaps + 2 * _overlap(state, reached).real
        is_exact = is_exact & _is_zero(cuts.largest_dropped)
        if not is_exact.any():
            break
        operators = [site.detach().transpose(-3, -2).conj() for site in stage]
    return overlaps + 0 * inputs.shared.sum(), is_exact  # a graph, even if no angle takes part


def _overlap(bra: Sites, ket: Sites) -> Tensor:
    environment = ket[0].new_ones(1, 1, 1)
    for bra_site, ket_site in zip(bra, ket, strict=True):
        environment = closed(opened(environment, ket_site), bra_site)
    return environment.flatten()


def _weighted_sum(n_wires: int, strings: tuple[PauliString, ...], weights: Tensor) -> Sites:
    """The operator sites of Σ_j weights[:, j] P_j.

    A bond's index is 0 before a string, 1 after it, and otherwise stands for its letters so far.
    """
    one = len(strings)  # the column of a weight of 1
    # For each wire, (left, letter, right, column of the weight).
    entries = [{(0, 0, 0, one), (1, 0, 1, one)} for _ in range(n_wires)]
    begun: dict[int, dict[tuple[int, int], int]] = defaultdict(dict)
    for column, string in enumerate(strings):
        letters = {wire: LETTERS.index(letter) for wire, letter in string} or {0: 0}
        left, last = 0, max(letters)
        for wire in range(min(letters), last):
            letter = letters.get(wire, 0)
            right = begun[wire].setdefault((left, letter), 2 + len(begun[wire]))
            entries[wire].add((left, letter, right, one))
            left = right
        entries[last].add((left, letters[last], 1, column))
    table = torch.cat([weights, torch.ones_like(weights[:, :1])], dim=1).T
    paulis = torch.from_numpy(PAULIS).to(weights)
    sites = []
    for wire, own in enumerate(entries):
        *places, columns = torch.tensor(sorted(own), device=weights.device).unbind(1)
        shape = 2 + len(begun[wire - 1]), 4, 2 + len(begun[wire]), len(weights)
        by_letter = weights.new_zeros(shape)
        by_letter.index_put_(tuple(places), table[columns], accumulate=True)
        sites.append(torch.einsum("lprb,pst->blstr", by_letter, paulis))
    sites[0] = sites[0][:, :1]
    sites[-1] = sites[-1][..., 1:]
    return sites
