from functools import partial

from qtorch import QuantumLayer, circuits
from tests.contract.case import Case


def _build(**options):
    return QuantumLayer(circuits.Reuploading(4, 2, topology="chain"), measure="bloch", **options)


CASES = [
    Case("layer-mps-exact", partial(_build, simulator="mps"), (4,)),
    Case("layer-mps-cut", partial(_build, max_bond=2), (4,)),
]
