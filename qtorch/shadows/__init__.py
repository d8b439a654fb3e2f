"""Shadow models: train with a circuit, deploy without one."""

from qtorch.shadows.bounds import snapshots_needed
from qtorch.shadows.record import ClassicalShadow, UncoveredPauliWarning

__all__ = ["ClassicalShadow", "UncoveredPauliWarning", "snapshots_needed"]
