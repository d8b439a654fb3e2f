"""Snapshots are drawn, and models deployed, on the device that holds the state."""

import numpy as np
import pytest
import torch
from scipy.stats import chisquare
from torch.testing import assert_close

from qtorch import ClassicalShadow, FlippedLayer, FourierSurrogate, QuantumLayer, circuits
from qtorch.shadows import ExactFlip, deploy, device_sampling, sampling
from tests.devices import without_float64
from tests.shadows.helpers import BELL, outcomes, random_state


@pytest.fixture(autouse=True)
def _float32_on_the_device(second_device, monkeypatch):
    monkeypatch.setattr(sampling, "_walk", None)  # the CPU's sampler
    with without_float64(second_device):
        yield


def check_distribution(state, bases, bits):
    cells = np.ravel_multi_index((*bases.T, *bits.T), (3, 3, 3, 2, 2, 2))
    expected = [len(cells) * chance for *_, chance in outcomes(state)]
    assert chisquare(np.bincount(cells, minlength=6**3), expected).pvalue > 1e-3


@pytest.mark.parametrize("limit", [1 << 25, 8], ids=["whole levels", "branch by branch"])
def test_joint_distribution(second_device, limit, monkeypatch):
    monkeypatch.setattr(device_sampling, "MAX_AMPLITUDES", limit)
    state = random_state(3)
    moved = torch.tensor(1e-25 * state, dtype=torch.complex64).to(second_device)
    record = ClassicalShadow.from_state(moved, 50_000, generator=torch.Generator().manual_seed(0))
    check_distribution(state, record.bases, record.bits)


def test_few_snapshots_of_many_states(second_device, monkeypatch):
    """Each snapshot then holds a state of its own, and the rows run in chunks."""
    monkeypatch.setattr(device_sampling, "MAX_AMPLITUDES", 1 << 16)
    pair = [random_state(3, seed) for seed in (1, 2)]
    states = torch.tensor(np.array(pair), dtype=torch.complex64).repeat(5000, 1)
    bases = torch.randint(3, (len(states), 7, 3))
    bits = device_sampling.sample(states.to(second_device), bases.to(second_device), None).cpu()
    for row, state in enumerate(pair):
        check_distribution(state, *(part[row::2].flatten(0, 1).numpy() for part in (bases, bits)))


def test_eigenstates_and_broken_states(second_device):
    bell = torch.tensor(BELL, dtype=torch.float32).to(second_device)
    found = ClassicalShadow.from_state(bell, 300).expectations(["XX", "YY", "ZZ"])
    assert found.tolist() == [1, -1, 1]
    with pytest.raises(ValueError, match="zero or holds NaN"):
        ClassicalShadow.from_state(0 * bell, 10)


def test_deployment(second_device):
    layer = FlippedLayer(circuits.HardwareEfficient(2, 2), 2, 3, 2).to(second_device)
    x = torch.randn(5, 3).to(second_device)
    record = layer.shadow(20_000)
    deployed = deploy(layer, record)
    assert ((deployed(x) - layer(x)).abs() <= deployed.error_bound(x)).all()
    assert_close(deploy(layer.cpu(), record)(x.cpu()), deployed(x).cpu())


@pytest.mark.parametrize("options", [{}, {"n_frequencies": 9}], ids=["grid", "least squares"])
def test_surrogate(second_device, options):
    layer = QuantumLayer(circuits.Reuploading(2, 1), 2).to(second_device)
    x = torch.randn(5, 2).to(second_device)
    assert_close(FourierSurrogate(layer, **options)(x), layer(x), atol=1e-4, rtol=0)


def test_exact_flip_from_shots(second_device):
    flip = ExactFlip(circuits.AngleEncoding(2), circuits.HardwareEfficient(2), 2, "ZI")
    x = torch.randn(5, 2).to(second_device)
    flip.to(second_device)
    assert_close(flip.estimate(x, flip.shots_needed(0.02)), flip(x), atol=0.02, rtol=0)
