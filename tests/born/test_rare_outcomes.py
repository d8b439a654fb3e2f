"""Only a true zero meets a floor, and no result depends on the scale of the input."""

import math

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from qtorch import BornLinear, BornMachine, born
from qtorch.born.spins import safe_log


class Tilted(nn.Module):
    """Each wire reads -1 with probability sin(angle / 2)**2."""

    def __init__(self, angle):
        super().__init__()
        self.angle = nn.Parameter(torch.tensor(angle, dtype=torch.float64))

    def forward(self, qdev):
        for wire in range(qdev.n_wires):
            qdev.ry(wires=wire, params=self.angle)


def check_rarest_vector(machine, score, angle):
    value = score(-machine.circuit.angle.new_ones(machine.size))
    (slope,) = torch.autograd.grad(value, machine.circuit.angle)
    assert value.item() == pytest.approx(2 * machine.size * math.log(math.sin(angle / 2)), 1e-5)
    assert slope.sum().item() == pytest.approx(machine.size / math.tan(angle / 2), 1e-4)


@pytest.mark.parametrize("options", [{}, {"blocks": 2}, {"simulator": "mps"}], ids=str)
@pytest.mark.parametrize(("dtype", "angle"), [(torch.float32, 0.01), (torch.float64, 1e-20)])
def test_rare_vector(device, dtype, angle, options):
    machine = BornMachine(Tilted(angle), 7, jitter=0.0, **options).to(dtype).to(device)
    check_rarest_vector(machine, machine().log_prob, angle)


@pytest.mark.parametrize("n_wires", [9, 12], ids=["subnormal", "underflows"])
def test_vector_too_rare_for_float32(n_wires):
    machine = BornMachine(Tilted(0.01), n_wires).float()
    check_rarest_vector(machine, machine.log_prob, 0.01)


def test_saturated_classical_posteriors():
    bernoullis = born.Bernoullis(1)
    nn.init.constant_(bernoullis.field, 80.0)
    assert bernoullis.log_prob(-torch.ones(1)).item() == pytest.approx(-160)
    chain = born.MarkovChains(1, link="angle").double()
    nn.init.constant_(chain.weight, math.pi / 2 - 1e-9)
    rare = chain.log_prob(-torch.ones(1)).item()
    assert rare == pytest.approx(2 * math.log(0.5e-9), 1e-6)


def test_kl_to_a_prior_with_rare_vectors(device):
    uniform = born.Bernoullis(1, jitter=0.0).to(device)
    expected = -math.log(2) - math.log(1e-30) / 2
    assert born.kl_divergence(uniform, 1e-30).item() == pytest.approx(expected, 1e-6)


def test_zero_lies_below_every_probability():
    logs = safe_log(torch.tensor([0, 1.5e-45, 1e-40, 1e-30, torch.nan]))
    assert logs[:4].diff().min() > 0
    assert logs[2:4].tolist() == pytest.approx([math.log(1e-40), math.log(1e-30)])
    assert logs[4].isnan()


@pytest.mark.parametrize("few_entries", [0, 1 << 20], ids=["wire by wire", "pairwise"])
def test_impossible_vector_of_a_long_chain_scores_below_possible_ones(few_entries, monkeypatch):
    monkeypatch.setattr("qtorch.engine.simulators.mps.state.FEW_ENTRIES", few_entries)
    chain = BornMachine(born.MeanFieldAnsatz(1500, jitter=0.0), 1500)
    chain.circuit.weight.data[0, 0] = 0
    spins = torch.ones(2, 1500)
    spins[1, 0] = -1
    possible, impossible = chain.log_prob(spins).tolist()
    assert impossible < possible == pytest.approx(-1499 * math.log(2))


@pytest.mark.parametrize("scale", [0.0, 1e-25, 1e-6, 1e25])
def test_linear_layer_scales_with_each_row_of_its_input(device, scale):
    layer = BornLinear(6, 3, bias=False).to(device)
    x = torch.randn(2, 6).to(device)
    scales = torch.tensor([[1.0], [scale]]).to(device)
    torch.manual_seed(1)
    expected = layer(x) * scales
    torch.manual_seed(1)
    found = layer(x * scales)
    assert_close(found, expected, atol=0, rtol=1e-4)
    found.sum().backward()
    assert all(weight.grad.isfinite().all() for weight in layer.parameters())


def test_certain_weights_give_no_noise_in_double_precision():
    layer, x = BornLinear(4, 2, dtype=torch.float64), torch.randn(3, 4).double()
    nn.init.zeros_(layer.posterior.circuit.weight)
    assert_close(layer(x), x.sum(1, keepdim=True).expand(3, 2) * layer.scale, atol=1e-7, rtol=0)
