"""Kernel results do not depend on the data's units, or on the device."""

import copy

import numpy as np
import pytest
import torch
from sklearn.metrics.pairwise import rbf_kernel
from torch.testing import assert_close

from qtorch import ProjectedFeatures, kernels
from qtorch.kernels.gaussian import gaussian_grams
from tests.devices import without_float64
from tests.warm_steps import traffic_of_warm_call


@pytest.mark.parametrize("scale", [1e-25, 1e-5, 1e25])
def test_alignment_is_a_cosine_at_any_scale(device, scale):
    y = torch.tensor([0.0, 1, 1, 0, 1]).to(device)
    ideal = y.outer(y)
    for k, labels in [(scale * ideal, y.long()), (ideal, scale * y)]:
        assert kernels.target_alignment(k, labels).item() == pytest.approx(1, 1e-5)


def test_alignment_of_a_constant_kernel_is_zero_and_has_a_gradient():
    k = torch.full((3, 3), 0.1, requires_grad=True)
    alignment = kernels.target_alignment(k, torch.tensor([0, 1, 1]))
    assert alignment.item() == 0
    assert torch.autograd.grad(alignment, k)[0].isfinite().all()


@pytest.mark.parametrize("unit", [1, 1e-9])
def test_bandwidth_follows_the_unit_of_the_data(unit):
    x = np.random.default_rng(0).normal(size=(6, 2))
    ((_, gram),) = gaussian_grams(unit * x, [1.0], 2)
    np.testing.assert_allclose(gram, rbf_kernel(x, gamma=1 / (2 * x.var())), atol=1e-12)


def test_snapshots_estimate_the_features_and_never_wait(second_device):
    circuit = kernels.IQPEmbedding(3, scale=1.0, trainable=True)
    x = torch.randn(4, 3)
    exact = ProjectedFeatures(copy.deepcopy(circuit), pairs="all")(x)
    layer = ProjectedFeatures(circuit, pairs="all", snapshots=20_000).to(second_device)
    x = x.to(second_device)
    assert_close(layer(x).cpu(), exact, atol=0.09, rtol=0)
    layer.snapshots = 50
    with torch.no_grad():
        assert traffic_of_warm_call(lambda: layer(x), second_device) == []


def test_snapshots_compile_as_one_graph():
    layer = ProjectedFeatures(kernels.RotationEmbedding(2), snapshots=50)
    x = torch.randn(3, 2, requires_grad=True)
    results = []
    for call in (layer, torch.compile(layer, fullgraph=True, backend="aot_eager")):
        torch.manual_seed(1)
        features = call(x)
        results.append((features, torch.autograd.grad(features.sum(), x)))
    assert_close(*results)


@pytest.mark.parametrize("kind", [kernels.ProjectedKernel, kernels.FidelityKernel])
def test_alignment_training_and_streaming(second_device, kind):
    kernel = kind(kernels.IQPEmbedding(2, trainable=True))
    x, y = torch.randn(8, 2), torch.arange(8) % 2
    moved = copy.deepcopy(kernel).to(second_device)
    x_there, y_there = x.to(second_device), y.to(second_device)

    def step():
        kernels.target_alignment(moved(x_there), y_there).backward()

    assert traffic_of_warm_call(step, second_device) == []
    with without_float64(second_device):
        history = kernels.align(moved, x_there, y_there, steps=2)
        gram = moved.gram(moved.transform(x.double().numpy()))
    assert history == pytest.approx(kernels.align(kernel, x, y, steps=2), abs=1e-4)
    assert_close(gram.cpu(), kernel(x), atol=1e-4, rtol=0)
