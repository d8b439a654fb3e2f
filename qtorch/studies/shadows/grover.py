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

QUERY_BUDGET = 1000  # circuit runs for the sampled surrogate
Z_BASIS = 2  # as a shadow record numbers X, Y and Z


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
    record = ClassicalShadow.collect(BasisState(bits), len(bits), [[Z_BASIS] * len(bits)])
    return record.bits[0].tolist()


def explicit_model(hidden: Sequence[int]) -> QuantumLayer:
    """f as a circuit. It measures |y><y|, the product of (I +- Z) / 2: a sum of 2**n strings."""
    projector = {}
    for letters in product("IZ", repeat=len(hidden)):
        ones_under_z = sum(b for b, letter in zip(hidden, letters, strict=True) if letter == "Z")
        projector["".join(letters)] = (-1) ** ones_under_z / 2 ** len(hidden)
    return QuantumLayer(AngleEncoding(len(hidden)), len(hidden), [projector])


def shadow_model(bits: Sequence[int], x: Tensor) -> Tensor:
    """f(x) in closed form, (..., 1), once the hidden bits have been read."""
    return ((x - torch.pi * x.new_tensor(bits)) / 2).cos().square().prod(-1, keepdim=True)


def compare(n_wires: int, device: torch.device | str = "cpu") -> dict[str, float]:
    """The largest error of two surrogates and of the shadow model, at and around f's peak."""
    hidden = torch.randint(2, (n_wires,)).tolist()
    layer = explicit_model(hidden).to(device)
    spread = torch.linspace(0, 2, 256)[:, None]
    x = (torch.pi * torch.tensor(hidden) + spread * torch.randn(256, n_wires)).to(device)
    exact = layer(x)
    grid = FourierSurrogate(layer)
    queries = 2 * torch.pi * torch.rand(QUERY_BUDGET, n_wires)
    sampled = FourierSurrogate(layer, n_frequencies=grid.n_queries, inputs=queries)
    outputs = {
        "grid": grid(x),
        f"{QUERY_BUDGET:,} queries": sampled(x),
        "one-shot shadow": shadow_model(read_in_one_shot(hidden), x),
    }
    errors = {name: float((output - exact).abs().max()) for name, output in outputs.items()}
    return {"wires": n_wires, "grid points": grid.n_queries, **errors}
