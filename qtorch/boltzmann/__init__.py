"""Fully visible quantum Boltzmann machines: Gibbs states trained to match a target's moments.

Examples:
    A machine that has the strings of a Gibbs state learns `theta = -beta * weights`.

    >>> from qtorch import boltzmann
    >>> target = boltzmann.GibbsState({"ZZ": 0.5, "ZI": -1.0}, beta=0.5)
    >>> machine = boltzmann.QuantumBoltzmannMachine(["ZZ", "ZI"])
    >>> machine.fit(target).converged
    True
    >>> machine.theta.detach()
    tensor([-0.2500,  0.5000])
"""

from qtorch.boltzmann import presets
from qtorch.boltzmann.bounds import SGDBound, sgd_bound
from qtorch.boltzmann.fitting import Fit, NotConvergedWarning
from qtorch.boltzmann.machine import QuantumBoltzmannMachine
from qtorch.boltzmann.solvers.circuit import CircuitSolver
from qtorch.boltzmann.solvers.exact import ExactSolver
from qtorch.boltzmann.solvers.interface import GibbsEstimate, GibbsSolver
from qtorch.boltzmann.solvers.lanczos import LanczosSolver
from qtorch.boltzmann.targets import (
    BinaryData,
    DensityMatrix,
    GibbsState,
    Measured,
    Moments,
    Target,
)
from qtorch.boltzmann.terms import PauliTerms

__all__ = [
    "BinaryData",
    "CircuitSolver",
    "DensityMatrix",
    "ExactSolver",
    "Fit",
    "GibbsEstimate",
    "GibbsSolver",
    "GibbsState",
    "LanczosSolver",
    "Measured",
    "Moments",
    "NotConvergedWarning",
    "PauliTerms",
    "QuantumBoltzmannMachine",
    "SGDBound",
    "Target",
    "presets",
    "sgd_bound",
]
