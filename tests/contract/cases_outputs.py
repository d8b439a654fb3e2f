from functools import partial

import numpy as np

from qtorch import Hermitian, Probabilities, QuantumLayer, ReducedDensity, Variance, circuits
from qtorch.shadows import local_paulis
from tests.contract.case import Case

SUM = {string: 0.01 * k for k, string in enumerate(local_paulis(4))}
MATRIX = np.cos(np.outer(np.arange(4), np.arange(4)))
MEASURES = {
    "strings": [Variance({"X0": 1.0, "Z1": 0.5}), Probabilities([1, 0]), Hermitian(MATRIX, [2, 0])],
    "states": [Variance(SUM), Hermitian(MATRIX, [2, 0])],
    "density": ReducedDensity([1]),
}


def _build(name):
    return QuantumLayer(circuits.Reuploading(4, 1, 3), 4, MEASURES[name])


CASES = [Case(f"outputs-{name}", partial(_build, name), (3,)) for name in MEASURES]
