from math import log
from unittest import mock

import pytest
import torch
from torch.testing import assert_close

from qtorch import BasisEnhancedBayesNet
from qtorch.sequence import BayesNet, elimination
from qtorch.sequence.distributions import unit_vectors
from qtorch.sequence.unitaries import exp_unitary
from tests.sequence.references import all_strings, assert_drawn_from, generator_of

DIAMOND = [[3], [3], [1, 0], []]  # not in topological order
SIZES = [2, 3, 2, 2]


def test_worked_example():
    tables = [torch.tensor(t).double() for t in ([0.7, 0.3], [[0.8, 0.2], [0.1, 0.9]])]
    net, values = BayesNet.from_probabilities([[], [0]], tables), all_strings(2, 2)
    model = BasisEnhancedBayesNet.from_classical(net)
    for own in net, model:
        assert own(values).exp().tolist() == pytest.approx([0.56, 0.14, 0.03, 0.27])
    for node, expected in [
        (1, [0.63, 0.07, 0.24, 0.06]),
        (0, [0.823844, 0.000193, 0.046156, 0.129807]),
    ]:
        model.bases[node].data = generator_of(torch.tensor([[1.0, 1], [1, -1]]).double() / 2**0.5)
        assert model(values).exp().tolist() == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("hidden", [[], [3], [1, 2]])
@pytest.mark.parametrize("kind", [BayesNet, BasisEnhancedBayesNet])
def test_likelihood_and_samples_match_the_full_table(kind, hidden):
    model = kind(DIAMOND, SIZES, hidden).double()
    if kind is BayesNet:
        table = torch.einsum("da,db,bac,d->abcd", *model.probabilities())
    else:
        psi = torch.einsum("da,db,bac,d->abcd", *map(unit_vectors, model.conditionals))
        for node, basis in zip(model.visible, model.bases, strict=True):
            psi = (psi.movedim(node, -1) @ exp_unitary(basis).T).movedim(-1, node)
        table = psi.abs().square()
    table = table.sum(hidden) if hidden else table
    values = torch.ones_like(table).nonzero()
    assert_close(model(values).exp(), table.flatten())
    assert_drawn_from(model.sample(4000), values, table.flatten().log())


@pytest.mark.parametrize("parents", [[[], *([n] for n in range(199))], [[], *[[0]] * 199]])
def test_long_chains_and_wide_stars_do_not_underflow(parents):
    net, values = BayesNet(parents, 3, hidden=[0]), torch.randint(3, (2, 199))
    for logits in net.logits:
        logits.data.zero_()
    for model in net, BasisEnhancedBayesNet.from_classical(net):
        assert model(values).tolist() == pytest.approx([-199 * log(3)] * 2, 1e-5)


def test_impossible_values_have_finite_gradients():
    net = BayesNet.from_probabilities([[], [0]], [torch.tensor([1.0, 0]), torch.eye(2)])
    model = BasisEnhancedBayesNet.from_classical(net)
    log_p = model(all_strings(2, 2))
    log_p.sum().backward()
    assert (log_p[1:] < -20).all()
    assert all(weight.grad.isfinite().all() for weight in model.parameters())


def grid(width, height):
    """Each node has the ones above it and to its left as parents."""
    return [
        [node - width] * (node >= width) + [node - 1] * (node % width > 0)
        for node in range(width * height)
    ]


def test_a_wide_graph_is_refused_before_any_table_is_multiplied():
    model = BasisEnhancedBayesNet(grid(30, 30))
    with mock.patch.object(elimination, "_multiplied") as multiplied:
        for call in lambda: model(torch.zeros(4, 900, dtype=torch.int64)), lambda: model.sample(4):
            with pytest.raises(MemoryError, match="graph needs"):
                call()
    multiplied.assert_not_called()


def test_sampling_sums_over_each_node_once():
    model = BasisEnhancedBayesNet(grid(3, 20))
    with mock.patch.object(elimination, "times", wraps=elimination.times) as times:
        model.sample(2)
    assert times.call_count == 60
    assert max(call.args[0].mantissas.dim() for call in times.call_args_list) <= 6


def test_bad_input():
    for message, call in {
        "cycle 0 -> 1 -> 0": lambda: BasisEnhancedBayesNet([[1], [0]]),
        "cycle 0 -> 0": lambda: BayesNet([[0]]),
        r"parents\[1\] must be distinct nodes below 2": lambda: BayesNet([[], [2]]),
        "node 1 must lie from 0 to 1, got 2": lambda: BayesNet([[], [0]])(torch.tensor([0, 2])),
    }.items():
        with pytest.raises(ValueError, match=message):
            call()
