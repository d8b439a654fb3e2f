"""Quantum and contextual models of sequences, and the classical models that they extend.

Examples:
    A Pauli that is measured twice gives the same outcome twice, so only the first is a fair coin.

    >>> import torch
    >>> from qtorch import sequence
    >>> task = sequence.PauliMeasurements(["X", "Z"])
    >>> outcomes = torch.tensor([[1, 1], [1, 0]])
    >>> task.log_prob(outcomes, x=torch.tensor([[0, 0], [0, 0]])).exp()
    tensor([0.5000, 0.0000])
"""

from qtorch.sequence.bayes_net import BasisEnhancedBayesNet, BayesNet
from qtorch.sequence.contextual_rnn import ContextualRNN
from qtorch.sequence.fermion_cell import FermionCell
from qtorch.sequence.hmm import HMM, BasisEnhancedHMM
from qtorch.sequence.measurements import PauliMeasurements
from qtorch.sequence.quantum_rnn import QuantumRNN

__all__ = [
    "HMM",
    "BasisEnhancedBayesNet",
    "BasisEnhancedHMM",
    "BayesNet",
    "ContextualRNN",
    "FermionCell",
    "PauliMeasurements",
    "QuantumRNN",
]
