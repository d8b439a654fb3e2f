"""Weights with which three kinds of model give the true law of measuring all Paulis on n qubits."""

from functools import reduce
from itertools import product
from typing import Any

import numpy as np
import torch
from scipy.linalg import schur

from qtorch.baselines.automaton import Automaton
from qtorch.sequence import QuantumRNN
from qtorch.sequence.qubit_cells import PAULIS
from qtorch.studies.sequence.outcomes import OutcomeBaseline
from qtorch.studies.sequence.stabilisers import StabiliserStates, product_signs, start_expectations

CERTAIN = 10.0  # a forced outcome gets this logit, and the other one its negative


@torch.no_grad()
def exact_cell(n_qubits: int) -> QuantumRNN:
    """n qubits. Each token's unitary turns Z on the first of them into its Pauli."""
    rnn = QuantumRNN(4**n_qubits - 1, n_qubits, mode="measure", batch_first=True)
    cell: Any = rnn.cells[0]
    strings = list(product(np.array(PAULIS), repeat=n_qubits))[1:]
    for generator, string in zip(cell.unitary.generator, strings, strict=True):
        unitary = np.linalg.eigh(-reduce(np.kron, string)).eigenvectors
        diagonal, basis = schur(unitary, "complex")
        logarithm = basis * 1j * np.angle(diagonal.diagonal()) @ basis.conj().T
        generator.copy_(torch.from_numpy(logarithm.real + logarithm.imag) / 2)
    cell.start.zero_()
    cell.start[1:, 0] = -1  # these weights are offsets from amplitudes of 1
    return rnn


@torch.no_grad()
def exact_automaton(states: StabiliserStates) -> Automaton:
    """A state for each stabiliser state."""
    n_states, n_inputs = states.expectations.shape
    automaton = Automaton(n_inputs, 2, max_states=n_states)
    logits = CERTAIN * torch.from_numpy(states.expectations).float()
    automaton.logits.copy_(torch.stack([logits, -logits], 2))
    automaton.successors.copy_(torch.from_numpy(states.successors))
    automaton.n_states.fill_(n_states)
    return automaton


@torch.no_grad()
def exact_second_order(n_qubits: int) -> OutcomeBaseline:
    """4**n - 1 real numbers, which are the expectations of all Paulis times a constant.

    A measurement is affine in them up to a factor, which the network's normalisation restores,
    since the expectations of all pure states have the same norm.
    """
    width = 4**n_qubits - 1
    model = OutcomeBaseline("second_order", width, 2, width)
    core, head = model.net.core, model.net.head
    for weight in model.parameters():
        weight.zero_()
    scale = (2**n_qubits + 1) ** 0.5
    core.bias[0] = scale * torch.from_numpy(start_expectations(n_qubits)[1:])
    signs = torch.from_numpy(product_signs(n_qubits)).float()
    numbers = torch.arange(width + 1)
    for row, (pauli, outcome) in enumerate(product(range(1, width + 1), (1, -1))):
        update = signs[pauli].abs().diag()
        update[numbers, numbers ^ pauli] = outcome * signs[pauli]
        core.weight[1 + row] = update[1:, 1:]
        core.bias[1 + row] = scale * update[1:, 0]
        head.weight[row, pauli - 1] = outcome * CERTAIN / scale
    return model
