"""A model with a one-shot shadow and no cheap Fourier surrogate.

f(x) = prod_i cos((x_i - pi y_i) / 2)**2 is the chance of reading the hidden bits y after RY(x_i) on
every wire. On {0, pi}**n it is 1 at pi y and 0 elsewhere, so finding it by queries is a search.
"""

from collections.abc import Sequence
from itertools import product

import torch
from torch import Tensor, nn

from qtorch.circuits import AngleEncoding
from qtorch.circuits.parts import Device
from qtorch.layer import QuantumLayer
from qtorch.shadows import ClassicalShadow, FourierSurrogate

QUERY_BUDGET = 1000


class BasisState(nn.Module):
    """The circuit that prepares |bits>."""

    def __init__(self, bits: Sequence[int]) -> None:
        super().__init__()
        self.bits = tuple(bits)

    def forward(self, qdev: Device) -> None:
        for wire, bit in enumerate(self.bits):
            if bit:
                qdev.x(wires=wire)


def read_in_one_shot(bits: Sequence[int]) -> list[int]:
    """Prepare |bits> and measure every wire once in Z."""
    return ClassicalShadow.collect(BasisState(bits), len(bits), [[2] * len(bits)]).bits[0].tolist()


def explicit_model(hidden: Sequence[int]) -> QuantumLayer:
    """|y><y| is the product of (I +- Z) / 2, a sum of 2**n strings."""
    projector = {
        "".join(letters): (-1) ** sum(b for b, p in zip(hidden, letters, strict=True) if p == "Z")
        / 2 ** len(hidden)
        for letters in product("IZ", repeat=len(hidden))
    }
    return QuantumLayer(AngleEncoding(len(hidden)), len(hidden), [projector])


def shadow_model(bits: Sequence[int], x: Tensor) -> Tensor:
    return ((x - torch.pi * x.new_tensor(bits)) / 2).cos().square().prod(-1, keepdim=True)


def compare(n_wires: int, device: torch.device | str = "cpu") -> dict[str, float]:
    """Each stand-in's largest error, at the peak and at 255 points scattered around it."""
    hidden = torch.randint(2, (n_wires,)).tolist()
    layer = explicit_model(hidden).to(device)
    spread = torch.linspace(0, 2, 256)[:, None]
    x = (torch.pi * torch.tensor(hidden) + spread * torch.randn(256, n_wires)).to(device)
    exact, grid = layer(x), FourierSurrogate(layer)
    queries = 2 * torch.pi * torch.rand(QUERY_BUDGET, n_wires)
    sampled = FourierSurrogate(layer, n_frequencies=grid.n_queries, inputs=queries)
    outputs = {
        "grid": grid(x),
        f"{QUERY_BUDGET:,} queries": sampled(x),
        "one-shot shadow": shadow_model(read_in_one_shot(hidden), x),
    }
    errors = {name: float((output - exact).abs().max()) for name, output in outputs.items()}
    return {"wires": n_wires, "grid points": grid.n_queries, **errors}
