"""Adapters turn one real tensor into whatever a sequence model takes."""

from functools import partial

import torch
from torch import nn

from qtorch import BasisEnhancedBayesNet, BasisEnhancedHMM, ContextualRNN, QuantumRNN, circuits
from qtorch.sequence import FermionCell
from qtorch.sequence.tq_cell import TorchQuantumCell
from tests.contract.case import Case


class Features(nn.Module):
    """Both the output and the final state."""

    def __init__(self, rnn):
        super().__init__()
        self.rnn = rnn

    def forward(self, x):
        output, state = self.rnn(x)
        return torch.cat([output.flatten(-2), state[-1]], -1)


class Tokens(nn.Module):
    """Fixed tokens, scored from a state that x turns."""

    def __init__(self, rnn):
        super().__init__()
        self.rnn = rnn

    def forward(self, x):
        tokens = (torch.arange(3, device=x.device) % 2).expand(*x.shape[:-1], 3)
        # Shrunk, so that no x gives a probability above 1, where scores are capped.
        state = 0.9 * self.rnn.cells[0].initial()[: x.shape[-1]] + 0.02 * x.tanh()
        log_p, state = self.rnn(tokens, state[None], outcomes=0 * tokens)
        return torch.cat([log_p, state[0]], -1)


class Signs(nn.Module):
    """The likelihood of x's signs, which has no gradient in x, times a function that has one."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, x):
        bits = (x > 0.25).long()
        given = [bits.flip(-1)] if getattr(self.model, "n_inputs", None) else []
        return self.model.log_prob(bits, *given)[..., None] * (x + 1).cos()


def _features(**options):
    circuit = options.pop("circuit", lambda: None)()
    return Features(QuantumRNN(2, 1, batch_first=True, circuit=circuit, **options))


def _tokens(cell, circuit=lambda: None):
    options = {"batch_first": True, "mode": "measure", "cell": cell, "circuit": circuit()}
    return Tokens(QuantumRNN(2, 1, **options))


CASES = [
    Case("sequence-expectation-free", _features, (2, 2)),
    Case(
        "sequence-expectation-circuit",
        partial(_features, cell="ancilla", circuit=partial(circuits.HardwareEfficient, 2)),
        (2, 2),
    ),
    Case(
        "sequence-measure-tq", partial(_tokens, "projective", partial(TorchQuantumCell, 1, 1)), (4,)
    ),
    Case("sequence-measure-mixed", partial(_tokens, "mixed"), (4,)),
    Case("sequence-contextual", lambda: Features(ContextualRNN(2, 2, batch_first=True)), (2, 2)),
    Case("sequence-enhanced-hmm", lambda: Signs(BasisEnhancedHMM(2, 2, n_inputs=2)), (4,)),
    Case("sequence-fermions", lambda: Signs(FermionCell(2, 2)), (3,)),
    Case(
        "sequence-enhanced-net", lambda: Signs(BasisEnhancedBayesNet([[], [0], [0]], 2, [0])), (2,)
    ),
]
