"""Classical distributions over bit strings, as rivals of the Born machines."""

from qtorch.baselines.generative.autoregressive import Autoregressive
from qtorch.baselines.generative.counting import ChowLiuTree, IndependentBits
from qtorch.baselines.generative.interface import BitModel
from qtorch.baselines.generative.rbm import RestrictedBoltzmannMachine

__all__ = [
    "Autoregressive",
    "BitModel",
    "ChowLiuTree",
    "IndependentBits",
    "RestrictedBoltzmannMachine",
]
