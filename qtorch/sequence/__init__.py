"""Quantum and contextual models of sequences, and the classical models that they extend."""

from qtorch.sequence.bayes_net import BasisEnhancedBayesNet, BayesNet
from qtorch.sequence.contextual_rnn import ContextualRNN
from qtorch.sequence.hmm import HMM, BasisEnhancedHMM
from qtorch.sequence.measurements import PauliMeasurements
from qtorch.sequence.quantum_rnn import QuantumRNN

__all__ = [
    "HMM",
    "BasisEnhancedBayesNet",
    "BasisEnhancedHMM",
    "BayesNet",
    "ContextualRNN",
    "PauliMeasurements",
    "QuantumRNN",
]
