"""Fidelities of matrix product states, which need no state vector."""

from math import isqrt

import torch
from torch import Tensor

from qtorch.engine import MatrixProduct
from qtorch.layer import QuantumLayer
from qtorch.support import memory
from qtorch.support.precision import complex_type, full_precision

ENTRIES_AT_ONCE = 1 << 20  # of the environments of all pairs


def flat_sites(layer: QuantumLayer, x: Tensor) -> Tensor:
    """(..., d) -> (..., wires * bond * 2 * bond): each point's matrix product state, of norm 1."""
    if torch.compiler.is_compiling():  # without fullgraph, the call then runs eagerly
        raise ValueError("a graph cannot hold the fidelity kernel with simulator='mps'")
    dtype, device = layer.placement(x)
    rows = x.reshape(x.shape[:-1].numel(), x.shape[-1]).to(dtype)
    simulator = MatrixProduct(layer.max_bond)
    with full_precision(device):
        call = layer.tape(rows if len(rows) else rows.new_ones(1, rows.shape[1])).prepare("state")
        if call.program.is_dynamic:
            raise ValueError(
                "after a reset, a measurement or a channel the state is mixed, so it has no "
                "fidelity kernel; use ProjectedKernel"
            )
        sites = simulator.state(call.program, call.simulator_inputs(), call.settings).sites
        if sites.requires_grad and simulator.plan(call.program).truncates:
            raise ValueError(
                f"the fidelity kernel has no gradient where max_bond={layer.max_bond} cuts the "
                "states; use transform() or torch.no_grad(), a higher max_bond, or ProjectedKernel"
            )
        sites = sites.transpose(0, 1)[: len(rows)]
        alone = sites.flatten(1).unsqueeze(-2)
        squared_norms = _contracted(alone, alone, layer.n_wires).real[..., None, None]
        sites = torch.cat([sites[:, :1] * squared_norms.rsqrt(), sites[:, 1:]], dim=1)
    return sites.flatten(1).to(complex_type(dtype)).reshape(*x.shape[:-1], alone.shape[-1])


def overlaps(a: Tensor, b: Tensor, n_wires: int) -> Tensor:
    """<b_j|a_i> as (..., m, n), for `flat_sites` a and b, at a cost of O(m n wires bond**3)."""
    per_row = b.shape[:-1].numel() * b.shape[-1] // n_wires
    if torch.is_grad_enabled() and (a.requires_grad or b.requires_grad):
        memory.require_bytes(
            2 * a.shape[-2] * per_row * n_wires * a.element_size(),
            a.device,
            f"the gradients of {a.shape[-2]} x {b.shape[-2]} fidelities",
            "use smaller batches, or transform() and gram()",
        )
    parts = a.split(max(1, ENTRIES_AT_ONCE // max(per_row, 1)), dim=-2)
    return torch.cat([_contracted(part, b, n_wires) for part in parts], dim=-2)


def _contracted(a: Tensor, b: Tensor, n_wires: int) -> Tensor:
    bond = isqrt(a.shape[-1] // (2 * n_wires))
    kets, bras = (t.unflatten(-1, (n_wires, bond, 2, bond)).unbind(-4) for t in (a, b.conj()))
    pairs = torch.einsum("...asr,...bst->...abrt", kets[0][..., 0, :, :], bras[0][..., 0, :, :])
    for ket, bra in zip(kets[1:], bras[1:], strict=True):
        opened = torch.einsum("...ablm,...alsr->...abmsr", pairs, ket)
        pairs = torch.einsum("...abmsr,...bmst->...abrt", opened, bra)
    return pairs[..., 0, 0]
