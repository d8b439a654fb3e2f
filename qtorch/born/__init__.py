"""Born machines as distributions over ±1 vectors, and networks whose weights they draw.

Examples:
    A machine that starts at the uniform distribution has no KL divergence from the uniform prior.

    >>> from qtorch import born
    >>> machine = born.BornMachine(born.HardwareEfficientAnsatz(3, jitter=0.0))
    >>> machine.sample(5).shape
    torch.Size([5, 3])
    >>> abs(born.kl_divergence(machine).item()) < 1e-5
    True
"""

from qtorch.born.ansatzes import HardwareEfficientAnsatz, MeanFieldAnsatz
from qtorch.born.classical import Bernoullis, MarkovChains
from qtorch.born.conditional import ConditionalBornMachine
from qtorch.born.discrepancy import mmd
from qtorch.born.divergence import kl_divergence
from qtorch.born.estimators import free_energy
from qtorch.born.iqp.machine import IQPBornMachine
from qtorch.born.layers import BornConv2d, BornLinear
from qtorch.born.learners import Hypernetwork, LayeredNetwork
from qtorch.born.machine import BornMachine
from qtorch.born.meta import adapt, meta_loss
from qtorch.born.networks import Prediction, draw_network, model_kl, predict, shared_circuits
from qtorch.born.posterior import Posterior
from qtorch.born.ratio import RatioClassifier
from qtorch.born.spins import Spins
from qtorch.born.stein import squared_stein_discrepancy

__all__ = [
    "Bernoullis",
    "BornConv2d",
    "BornLinear",
    "BornMachine",
    "ConditionalBornMachine",
    "HardwareEfficientAnsatz",
    "Hypernetwork",
    "IQPBornMachine",
    "LayeredNetwork",
    "MarkovChains",
    "MeanFieldAnsatz",
    "Posterior",
    "Prediction",
    "RatioClassifier",
    "Spins",
    "adapt",
    "draw_network",
    "free_energy",
    "kl_divergence",
    "meta_loss",
    "mmd",
    "model_kl",
    "predict",
    "shared_circuits",
    "squared_stein_discrepancy",
]
