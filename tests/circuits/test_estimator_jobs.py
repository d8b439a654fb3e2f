"""Estimator jobs stay under the cap on executions."""

from types import SimpleNamespace

import pytest
import torch
from qiskit.primitives import StatevectorEstimator
from qiskit.primitives.containers.estimator_pub import EstimatorPub
from torch.testing import assert_close

from qtorch import QuantumLayer, circuits


class CountingEstimator:
    """It gives exact values, and notes how many sets of parameter values each job has."""

    def __init__(self, **options):
        self.options = SimpleNamespace(**options)
        self.rows = []

    def run(self, pubs, precision=None):
        self.rows.append(sum(EstimatorPub.coerce(pub).shape[0] for pub in pubs))
        return StatevectorEstimator().run(pubs)


@pytest.mark.parametrize(
    ("shots", "options"),
    [(2**20, {}), (None, {"default_shots": 2**20}), (None, {"default_precision": 2**-10})],
)
def test_jobs_are_filled_up_to_ten_million_executions(shots, options):
    """Two bases of 2**20 shots each leave room for four rows."""
    estimator, circuit = CountingEstimator(**options), circuits.Reuploading(2)
    x, results = torch.randn(5, 2), []
    for own in ({}, {"estimator": estimator, "shots": shots}):
        output = QuantumLayer(circuit, 2, ["ZI", "IZ", "XX"], **own)(x)
        results.append((output, torch.autograd.grad(output.sin().sum(), circuit.weight)))
    assert_close(*results)
    assert estimator.rows == [4, 1] + [4] * 10  # backward: 5 samples, 4 weights, 2 shifts


def test_samples_with_a_circuit_each_share_jobs():
    estimator, x = CountingEstimator(), torch.randn(5, 2)
    layer = QuantumLayer(circuits.AmplitudeEncoding(), 1, estimator=estimator, shots=2**22)
    assert_close(layer(x), QuantumLayer(layer.circuit, 1)(x))
    assert estimator.rows == [2, 2, 1]
