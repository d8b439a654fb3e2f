"""The recurrence of `ContextualRNN`: a graph A, phases alpha and a lattice J on n modes.

The state holds P = A J in place of J, which makes its update linear like A's. With the blocks
a, b of W and a', c' of W^-T, and X = [A^-1 P | alpha + A^-1 f], a step is

    output = readout @ vec(c' X)
    B = r r^T + epsilon I
    A <- a A a^T + b B b^T,    P <- a P + b B K,    alpha <- a' X[:, -1] + push

where r and K are linear in the step's features. The Gaussian cell has no P, K or J.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from qtorch.sequence.recurrent import last_steps
from qtorch.sequence.scans import fused

LARGEST_FUSED = 32  # modes, on a card


class Inputs(NamedTuple):
    lengths: Tensor  # (batch,)
    maps: Tensor  # (2, n * n, d) to r and K; the Gaussian cell has only the first
    readout: Tensor  # (outputs, n * w), where w = n + 1, or 1 in the Gaussian cell
    blocks: Tensor  # (4, n, n): a, b, a', c'
    features: Tensor  # (batch, time, d)
    drives: Tensor  # (batch, time, 2 * n): f and push
    state: Tensor  # (batch, n * n + n * w): a symmetric A, then [P | alpha]


def run(inputs: Inputs, epsilon: float) -> tuple[Tensor, Tensor]:
    """Outputs past a sequence's length are arbitrary."""
    return fused.run("lattice", list(inputs), epsilon)


def _plain(inputs: list[Tensor], epsilon: float) -> tuple[Tensor, Tensor]:
    """Only the linear updates loop over time; everything else takes all steps at once."""
    lengths, maps, readout, (a, b, dual_a, dual_c), features, drives, state = inputs
    n = a.shape[0]
    kicks, pushes = drives.chunk(2, -1)
    root, *ancilla = (features @ maps.flatten(0, 1).T).unflatten(-1, (-1, n, n)).unbind(2)
    coupled = b @ root @ root.mT + epsilon * b
    fresh = torch.cat([coupled @ matrix for matrix in (b.T, *ancilla)], -1)
    rest = state[:, n * n :].unflatten(1, (n, readout.shape[1] // n))
    pairs = [torch.cat([state[:, : n * n].unflatten(1, (n, n)), rest[..., :-1]], -1)]  # [A | P]
    for added in fresh.unbind(1):
        moved = a @ pairs[-1]
        pairs.append(torch.cat([moved[..., :n] @ a.T, moved[..., n:]], -1) + added)
    stacked = torch.stack(pairs, 1)
    graphs, products = stacked[:, :-1, :, :n], stacked[:, :-1, :, n:]
    solved = torch.linalg.inv_ex(graphs)[0] @ torch.cat([products, kicks[..., None]], -1)
    phases = [rest[..., -1]]
    for added in (solved[..., -1] @ dual_a.T + pushes).unbind(1):
        phases.append(torch.addmm(added, phases[-1], dual_a.T))
    alpha = torch.stack(phases, 1)[..., None]
    columns = torch.cat([solved[..., :-1], solved[..., -1:] + alpha[:, :-1]], -1)
    final = torch.cat([last_steps(stacked, lengths + 1), last_steps(alpha, lengths + 1)], -1)
    state = torch.cat([final[..., :n].flatten(1), final[..., n:].flatten(1)], 1)
    return (dual_c @ columns).flatten(2) @ readout.T, state


def _shapes(inputs: list[Tensor], keep: bool) -> tuple[Any, Any]:
    """The history holds the states before each step."""
    given = Inputs(*inputs)
    batch, steps, _ = given.features.shape
    history = (batch, steps + 1 if keep else 1, given.state.shape[1])
    return (batch, steps, given.readout.shape[0]), history


def check_shapes(given: Inputs) -> None:
    """The last guard before kernels that check no bounds."""
    batch, steps, d = given.features.shape
    n = given.blocks.shape[1]
    w = {1: 1, 2: n + 1}[len(given.maps)]
    expected = [
        (batch,),
        (len(given.maps), n * n, d),
        (len(given.readout), n * w),
        (4, n, n),
        (batch, steps, d),
        (batch, steps, 2 * n),
        (batch, n * n + n * w),
    ]
    if [tensor.shape for tensor in given] != expected:
        raise ValueError("the weights, the input and the state do not match")


fused.SCANS["lattice"] = fused.Scan(
    _plain,
    _shapes,
    n_constants=3,
    kernels={"cpu": "lattice_cpu", "cuda": "lattice_gpu"},
    fits_card=lambda inputs: Inputs(*inputs).blocks.shape[1] <= LARGEST_FUSED,
    optional=(Inputs._fields.index("features"),),
)
