"""Shadow models: train with a circuit, deploy without one.

Examples:
    The state |1> gives -1 in every snapshot that measures Z.

    >>> from qtorch import shadows
    >>> bases = shadows.derandomised_bases(["Z"], n_snapshots=10)
    >>> shadows.ClassicalShadow.from_state([0.0, 1.0], bases).expectations(["Z"])
    tensor([-1.], dtype=torch.float64)
"""

from qtorch.shadows.bases import derandomised_bases, local_paulis
from qtorch.shadows.bounds import snapshots_needed
from qtorch.shadows.deployment import ShadowModel, deploy, export
from qtorch.shadows.explicit import ExactFlip
from qtorch.shadows.flipped import FlippedLayer
from qtorch.shadows.record import ClassicalShadow, UncoveredPauliWarning
from qtorch.shadows.series import FourierSeries
from qtorch.shadows.similarity import shadow_kernel, shadow_overlaps
from qtorch.shadows.surrogate import FourierSurrogate

__all__ = [
    "ClassicalShadow",
    "ExactFlip",
    "FlippedLayer",
    "FourierSeries",
    "FourierSurrogate",
    "ShadowModel",
    "UncoveredPauliWarning",
    "deploy",
    "derandomised_bases",
    "export",
    "local_paulis",
    "shadow_kernel",
    "shadow_overlaps",
    "snapshots_needed",
]
