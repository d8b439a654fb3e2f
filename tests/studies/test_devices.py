"""Studies that were moved to a device, as `trainer=gpu` does, find what they find on the CPU."""

import copy
from types import SimpleNamespace

import pytest
import torch

from qtorch import born, circuits
from qtorch.studies.boltzmann.spikes import SpikeStudy
from qtorch.studies.boltzmann.xxz import XXZStudy
from qtorch.studies.born.inference import BayesianNetwork, Inference
from qtorch.studies.kernels.single_particle import SingleParticle
from qtorch.studies.shadows.least_squares import DirectFourier, RidgeStudy
from qtorch.tasks.shadows.components import OnComponents


def splits(draw):
    return SimpleNamespace(splits={stage: draw() for stage in ("train", "val", "test")})


def regression():
    x = torch.randn(20, 3)
    return x, x[:, 0].sin().double()


def inference():
    nodes = {"a": {"yes_given": [0.2]}, "b": {"parents": ["a"], "yes_given": [0.1, 0.7]}}
    machine = born.BornMachine(born.HardwareEfficientAnsatz(2), 2)
    return Inference(machine, BayesianNetwork(nodes, {}), steps=2), None


STUDIES = {
    "inference": (inference, "test/tvd"),
    "xxz": (lambda: (XXZStudy(2, pretraining="mean_field"), None), "test/start_entropy"),
    "spikes": (
        lambda: (SpikeStudy(2, likelihood_steps=1), splits(lambda: [torch.randint(2, (2, 9, 2))])),
        "test/nll",
    ),
    "single particle": (lambda: (SingleParticle(2, 1, 4), None), "test/mae"),
    "ridge": (lambda: (RidgeStudy(OnComponents([3], 2), 1, 0.1), splits(regression)), "test/rmse"),
    "fourier": (
        lambda: (
            DirectFourier(OnComponents([3], 2), 1, circuits.Reuploading(2, 1), 2, 0.1, 1.0),
            splits(regression),
        ),
        "test/rmse",
    ),
}


@pytest.mark.parametrize("name", STUDIES)
def test_study_agrees_with_the_cpu(second_device, name):
    build, metric = STUDIES[name]
    study, data = build()
    moved = copy.deepcopy(study).to(second_device)
    expected = study.run(data, quick=True).metrics[metric]
    assert moved.run(data, quick=True).metrics[metric] == pytest.approx(expected, abs=1e-4)
    assert moved.device == second_device
