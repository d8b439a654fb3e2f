"""Every probability that the dtype can hold is scored as it is, with its gradient."""

from math import log, sin, tan

import pytest
import torch
from torch import nn

from qtorch import BasisEnhancedBayesNet, BasisEnhancedHMM, QuantumRNN
from qtorch.sequence import HMM, BayesNet

RARE = [(5e-7, torch.float32), (1e-30, torch.float32), (1e-250, torch.float64)]


@pytest.mark.parametrize(("p", "dtype"), RARE)
@pytest.mark.parametrize("where", ["start", "transition"])
def test_markov_models(device, p, dtype, where):
    start = [1 - p, p] if where == "start" else [1, 0]
    tables = start, [[1 - p, p], [0, 1]], [[1, 0], [0, 1]]
    hmm = HMM.from_probabilities(*(torch.tensor(table, dtype=dtype) for table in tables))
    y = torch.tensor([where == "start", 1, 1, 1]).to(device)
    for model in BasisEnhancedHMM.from_classical(hmm), hmm:
        assert model.to(device)(y).item() == pytest.approx(log(p), rel=1e-5)
    (gradient,) = torch.autograd.grad(hmm(y), hmm.get_parameter(where))
    assert gradient.flatten()[:2].tolist() == pytest.approx([-1, 1], rel=1e-4)


class Tilt(nn.Module):
    def forward(self, qdev, x):
        qdev.ry(wires=0, params=x[:, 0])


@pytest.mark.parametrize(("p", "dtype"), RARE)
@pytest.mark.parametrize("cell", ["projective", "ancilla", "mixed"])
def test_measured_cells(device, p, dtype, cell):
    rnn = QuantumRNN(1, 1, mode="measure", cell=cell, circuit=Tilt(), n_features=1).to(dtype)
    angle = 2 * p**0.5
    own = rnn.cells[0]
    nn.init.constant_(own.unitary.angles.weight, angle)
    own.start.data = torch.tensor([[0, 0], [-1, 0]], dtype=dtype)  # |0>
    x = torch.zeros(1, dtype=torch.int64, device=device)
    log_p = rnn.to(device).log_prob(x + 1, x)
    assert log_p.item() == pytest.approx(2 * log(sin(angle / 2)), rel=1e-5)
    (gradient,) = torch.autograd.grad(log_p, own.unitary.angles.weight)
    assert gradient.item() == pytest.approx(1 / tan(angle / 2), rel=1e-4)


@pytest.mark.parametrize("n_wires", [1, 2, 5])
def test_two_answers_to_one_question_are_impossible_whatever_the_weights(device, n_wires):
    """The second answer adds no gradient, although rounding leaves it a little weight."""
    rnn = QuantumRNN(30, n_wires, mode="measure").to(device)
    tokens = torch.arange(30, device=device)
    x = torch.stack([tokens, tokens, tokens.flip(0)])
    y = torch.tensor([0, 1, 1]).to(device)[:, None].expand(3, 30)
    log_p = rnn(x, outcomes=y)[0]
    assert (log_p[1] < -20).all()
    totals = log_p.sum(), rnn.log_prob(y[::2], x[::2]).sum()
    gradients = [torch.autograd.grad(total, list(rnn.parameters())) for total in totals]
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize(("p", "dtype"), RARE)
@pytest.mark.parametrize("hidden", [[], [0]])
def test_networks(device, p, dtype, hidden):
    """Three rare values in a row, whose joint probability only its logarithm can hold."""
    rare = torch.tensor([1 - p, p], dtype=dtype)
    tables = [rare, torch.stack([torch.tensor([1, 0]), rare]), rare.expand(2, 2)]
    net = BayesNet.from_probabilities([[], [0], [0]], tables, hidden)
    ones = torch.ones(3 - len(hidden), dtype=torch.int64, device=device)
    for model in BasisEnhancedBayesNet.from_classical(net), net:
        assert model.to(device)(ones).item() == pytest.approx(3 * log(p), rel=1e-5)


def test_a_hidden_value_that_early_children_rule_out_and_later_ones_restore():
    tables = [torch.tensor([0.5, 0.5]), *[torch.tensor([[0.9, 0.1], [0.1, 0.9]])] * 300]
    net = BayesNet.from_probabilities([[], *[[0]] * 300], tables, hidden=[0])
    values = torch.tensor([0] * 100 + [1] * 200)
    expected = log(0.5) + 100 * log(0.1) + 200 * log(0.9)
    for model in net, BasisEnhancedBayesNet.from_classical(net):
        assert model(values).item() == pytest.approx(expected, rel=1e-5)
