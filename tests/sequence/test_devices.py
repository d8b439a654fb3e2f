"""Sequence models off the CPU: the same numbers, and a host that never waits."""

import copy

import pytest
import torch
from torch.testing import assert_close

from qtorch import BasisEnhancedBayesNet, BasisEnhancedHMM, ContextualRNN, QuantumRNN, circuits
from qtorch.sequence import HMM, BayesNet
from tests import devices
from tests.sequence.references import all_strings, assert_drawn_from

PARENTS = [[], [0], [0], [1, 2]]


def measured(**options):
    return QuantumRNN(2, 2, mode="measure", batch_first=True, **options)


TOKEN_MODELS = {
    "projective": measured,
    "mixed": lambda: measured(cell="mixed"),
    "circuit": lambda: measured(cell="ancilla", circuit=circuits.Reuploading(3)),
    "hmm": lambda: HMM(2, 3, n_inputs=2),
    "enhanced-hmm": lambda: BasisEnhancedHMM(2, 2, n_inputs=2),
}
NETWORKS = {
    "net": lambda: BayesNet([*PARENTS, [3]], hidden=[1]),
    "enhanced-net": lambda: BasisEnhancedBayesNet([*PARENTS, [3]], hidden=[1]),
}
REAL_MODELS = {
    "real": lambda: QuantumRNN(2, 2, num_layers=2, batch_first=True),
    "real-ancilla": lambda: QuantumRNN(2, 1, cell="ancilla", batch_first=True),
    "real-circuit": lambda: QuantumRNN(2, 2, circuit=circuits.Reuploading(2), batch_first=True),
    "contextual": lambda: ContextualRNN(2, 3, batch_first=True),
}
MODELS = TOKEN_MODELS | NETWORKS | REAL_MODELS


def training_step(name, model, x, bits, lengths):
    if name in REAL_MODELS:
        output = model(x, lengths=lengths)[0]
    elif name in NETWORKS:
        output = model(bits[0])
    else:
        output = model.log_prob(*bits, lengths=lengths)
    return output, torch.autograd.grad(output.sin().sum(), list(model.parameters()))


@pytest.mark.parametrize("name", MODELS)
def test_a_warm_step_matches_the_cpu_without_host_traffic_or_float64(second_device, name):
    model = MODELS[name]()
    data = torch.randn(3, 4, 2), torch.randint(2, (2, 3, 4)), torch.tensor([4, 1, 3])
    expected = training_step(name, model, *data)
    with devices.without_float64(second_device):
        moved = [own.to(second_device) for own in (copy.deepcopy(model), *data)]
        training_step(name, *moved)
        training_step(name, *moved)
    with devices.host_traffic(second_device) as traffic:
        found = training_step(name, *moved)
    assert_close(found, expected, atol=1e-4, rtol=1e-3, check_device=False)
    transfers = traffic.reads + traffic.uploads
    assert transfers == []


@pytest.mark.parametrize("name", TOKEN_MODELS | NETWORKS)
def test_samples_follow_the_likelihood(second_device, name):
    model, strings = MODELS[name]().to(second_device), all_strings(2, 4)
    generator = torch.Generator(second_device).manual_seed(0)
    x = torch.tensor([1, 0, 0, 1]).to(second_device)
    with devices.without_float64(second_device):
        samples = model.sample(2000 if name in NETWORKS else x.expand(2000, 4), generator=generator)
        given = [] if name in NETWORKS else [x.expand(16, 4)]
        log_p = model.log_prob(strings.to(second_device), *given)
    assert_drawn_from(samples.cpu(), strings, log_p.cpu())


@pytest.mark.skipif(devices.SECOND == "cuda", reason="a failed assertion ends the use of a card")
@pytest.mark.parametrize("bad", [-1, 2])
def test_a_bad_token_fails_on_the_device(second_device, bad):
    tokens = torch.tensor([[0, bad]]).to(second_device)
    with pytest.raises(RuntimeError, match="x must lie from 0 to 1"):
        measured().to(second_device).log_prob(0 * tokens, tokens)


def test_lengths_from_the_host_are_checked_there(second_device):
    rnn = ContextualRNN(2, 2).to(second_device)
    with pytest.raises(ValueError, match="lengths must lie from 1 to 3, got 4"):
        rnn(torch.zeros(3, 1, 2, device=second_device), lengths=[4])
