from functools import partial

from qtorch import Noise, QuantumLayer, circuits
from tests.contract.case import Case


def _build(**options):
    return QuantumLayer(circuits.Reuploading(3, 2, 3, topology="chain"), **options)


CASES = [Case("layer-pauli", partial(_build, max_weight=2, noise=Noise(0.1, 0.05)), (3,))]
