import copy
import pickle

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from qtorch import BornConv2d, BornLinear, born
from qtorch.born.tq_ansatz import TorchQuantumAnsatz
from tests.born.machines import scrambled


def every_weight(layer):
    """All weight tensors of a small layer, idle wires included, and their probabilities."""
    q = layer.posterior()
    spins = q.enumerate_support().unflatten(1, (len(layer.scale), -1))[..., : layer.fan_in]
    return spins.reshape(-1, *layer.weight_shape), q.table()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"block_size": 1},
        {"block_size": 3, "circuit": TorchQuantumAnsatz(3)},
        {"block_size": 2, "posterior": lambda k, blocks: born.MarkovChains(k, blocks=blocks)},
    ],
    ids=["default", "mean field", "torchquantum", "markov"],
)
def test_linear_moments_are_exact(options):
    layer, x = scrambled(BornLinear(5, 2, **options)), torch.randn(3, 5).double()
    weights, probs = every_weight(layer)
    outputs = (x @ weights.mT * layer.scale + layer.bias).movedim(0, -1)
    mean = outputs @ probs
    variance = (outputs - mean[..., None]).square() @ probs
    assert_close(layer.moments(x), (mean, variance))
    drawn = (layer(x.expand(20_000, -1, -1)) - mean) / variance.sqrt()
    assert drawn.mean(0).abs().max() < 0.04
    assert (drawn.std(0) - 1).abs().max() < 0.03


@pytest.mark.parametrize("training", [True, False])
def test_convolution_keeps_the_correlations_between_positions(training):
    layer, x = scrambled(BornConv2d(1, 1, (2, 3))).train(training), torch.randn(1, 3, 4).double()
    layer.log_scale.data.zero_()
    weights, probs = every_weight(layer)
    outputs = nn.functional.conv2d(x, weights[:, 0]).flatten(1) + layer.bias
    with torch.no_grad(), born.shared_circuits():
        drawn = torch.stack([layer(x).flatten() for _ in range(3000)])
    covariance = outputs.T.cov(aweights=probs.detach(), correction=0)
    assert_close(drawn.mean(0), probs @ outputs, atol=0.15, rtol=0)
    assert_close(drawn.T.cov(), covariance, atol=0.1 * covariance.max().item(), rtol=0)


@pytest.mark.parametrize(
    "options",
    [
        {"stride": 2, "padding": 1},
        {"padding": "same", "dilation": 2, "padding_mode": "reflect"},
        {"groups": 2, "bias": False},
    ],
)
def test_convolution_is_a_drop_in(options):
    layer, twin = BornConv2d(4, 6, 3, **options).eval(), nn.Conv2d(4, 6, 3, **options)
    torch.manual_seed(1)
    twin.weight.data, twin.bias = layer.sample_weight() * layer.scale.view(-1, 1, 1, 1), layer.bias
    x = torch.randn(2, 4, 7, 7)
    torch.manual_seed(1)
    assert_close(layer(x), twin(x))
    assert layer.extra_repr() == twin.extra_repr()


@pytest.mark.parametrize("fan_in", [2, 4, 5])
def test_kl_counts_only_real_weights(fan_in):
    old = scrambled(BornLinear(fan_in, 1))
    layer = scrambled(BornLinear(fan_in, 1, prior=old, dtype=torch.float64))
    p, q = (m.posterior().table().view(1 << fan_in, -1).sum(1) for m in (old, layer))
    assert_close(layer.kl(), q @ (q / p).log())
    assert_close(born.model_kl(nn.Sequential(layer, old)), layer.kl() + p @ (p * len(p)).log())


def test_prior_is_a_frozen_copy_that_is_saved():
    layer = scrambled(BornLinear(8, 2))
    layer.set_prior(layer.posterior)
    assert layer.kl().item() == pytest.approx(0)
    scrambled(layer)
    fresh = BornLinear(8, 2).double()
    fresh.load_state_dict(layer.state_dict())
    assert layer.kl() > 1
    assert_close(fresh.kl(), layer.kl())


def small_model():
    return nn.Sequential(BornConv2d(1, 3, 3), nn.ReLU(), nn.Flatten(), BornLinear(12, 4))


def test_drawn_network_is_binary_and_free_of_qtorch():
    model, x = scrambled(small_model()).float(), torch.randn(5, 1, 4, 4)
    torch.manual_seed(1)
    stored = pickle.dumps(born.draw_network(model))
    assert b"qtorch" not in stored
    drawn = pickle.loads(stored)
    assert all((drawn[k].binary.weight.abs() == 1).all() for k in (0, 3))
    torch.manual_seed(1)
    assert_close(drawn(x), model.eval()(x))
    assert born.draw_network(model[3]).binary.weight.shape == (4, 12)


def test_predict_averages_real_networks():
    model, x = scrambled(small_model()), torch.randn(5, 1, 4, 4).double()
    torch.manual_seed(1)
    outputs = torch.stack([copy.deepcopy(model).eval()(x) for _ in range(6)])
    torch.manual_seed(1)
    assert_close(born.predict(model, x, 6)[:2], (outputs.mean(0), outputs.std(0, correction=0)))
    torch.manual_seed(1)
    found = born.predict(model, x, 6, logits=True)
    entropy = torch.distributions.Categorical(outputs.softmax(-1).mean(0)).entropy()
    own = torch.distributions.Categorical(logits=outputs).entropy().mean(0)
    assert_close((found.entropy, found.mutual_information), (entropy, entropy - own))
    assert model[0].training


def test_shared_circuits_change_no_gradient():
    model, x = small_model(), torch.randn(5, 1, 4, 4)

    def gradients():
        torch.manual_seed(1)
        born.predict(model, x, 1)
        return torch.autograd.grad(model(x).sum() + born.model_kl(model), [*model.parameters()])

    with born.shared_circuits():
        shared = gradients()
    assert_close(shared, gradients())


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_keeps_the_kl(dtype):
    model = small_model()
    expected = born.model_kl(model)
    assert_close(born.model_kl(model.to(dtype)), expected, atol=0, rtol=0.02)
    assert model(torch.randn(2, 1, 4, 4)).dtype == dtype


def test_own_generator_leaves_the_global_one_alone():
    layer, x = BornLinear(4, 2, generator=torch.Generator()), torch.randn(3, 4)
    before = torch.get_rng_state()
    assert not torch.equal(layer(x), layer(x))
    layer.eval()(x)
    assert torch.equal(torch.get_rng_state(), before)


def test_learns_a_binary_teacher():
    teacher, layer = torch.randn(2, 64).sign(), BornLinear(64, 2, bias=False)
    optimizer = torch.optim.Adam(layer.posterior.parameters(), 0.1)
    for x in torch.randn(80, 64, 64):
        optimizer.zero_grad()
        ((layer(x) - x @ teacher.T / 8).square().mean() + 1e-4 * layer.kl()).backward()
        optimizer.step()
    assert (layer.sample_weight() == teacher).float().mean() > 0.95


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: BornLinear(8, 2, prior=BornLinear(4, 4)), "prior=None"),
        (lambda: BornLinear(8, 2, prior=born.Bernoullis(16)), r"BornMachine\(circuit, 4, blocks=4"),
        (lambda: BornLinear(8, 2, block_size=30), "mps"),
        (lambda: born.model_kl(nn.Linear(2, 2)), "no BornLinear"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()
