import pytest
import torch
from hmmlearn.hmm import CategoricalHMM
from torch.nn.utils.rnn import pack_padded_sequence
from torch.testing import assert_close

from qtorch import BasisEnhancedHMM
from qtorch.sequence import HMM
from qtorch.sequence.distributions import unit_vectors
from qtorch.sequence.scans import chains
from qtorch.sequence.unitaries import exp_unitary
from tests.sequence.references import (
    EMISSION,
    START,
    TRANSITION,
    all_strings,
    assert_drawn_from,
    generator_of,
)

MODELS = [HMM, BasisEnhancedHMM]


def test_worked_example():
    y, hmm = torch.tensor([0, 1, 0]), HMM.from_probabilities(START, TRANSITION, EMISSION)
    enhanced = BasisEnhancedHMM.from_classical(hmm)
    assert [hmm(y).exp().item(), enhanced(y).exp().item()] == pytest.approx([0.10893] * 2, 1e-12)
    basis = torch.tensor([[1, 0, 0, 1], [0, 1, 1, 0], [1, 0, 0, -1], [0, 1, -1, 0]]).double()
    enhanced.basis.data[0] = generator_of(basis / 2**0.5)
    assert enhanced(y).exp().item() == pytest.approx(0.00823237976, abs=1e-11)


def test_classical_likelihood_matches_hmmlearn():
    hmm, peer, y = HMM(5, 11).double(), CategoricalHMM(11), torch.randint(5, (3, 400))
    peer.startprob_, peer.transmat_, peer.emissionprob_ = (
        table[0].detach().numpy() for table in hmm.probabilities()
    )
    assert hmm(y).tolist() == pytest.approx([peer.score(row[:, None].numpy()) for row in y], 1e-10)


@pytest.mark.parametrize("n_inputs", [None, 3])
@pytest.mark.parametrize("max_lifted", [0, 16], ids=["channels", "superoperators"])
def test_enhanced_likelihood_matches_the_state_vector(n_inputs, max_lifted, monkeypatch):
    monkeypatch.setattr(chains, "MAX_LIFTED", max_lifted)
    model, x = BasisEnhancedHMM(2, 2, n_inputs).double(), [2, 0, 1] if n_inputs else [0, 0, 0]
    t, v = unit_vectors(model.transition)[x], exp_unitary(model.basis)[x]
    psi = torch.einsum("a,ab,bc,ia,jb,kc->ijk", unit_vectors(model.start)[x[0]], *t[1:], *v)
    expected = psi.abs().square().view([2] * 6).sum((1, 3, 5)).flatten()
    y = all_strings(2, 3)
    assert_close(model(y, torch.tensor(x).expand_as(y) if n_inputs else None).exp(), expected)
    assert expected.sum().item() == pytest.approx(1)


@pytest.mark.parametrize(("kind", "max_lifted"), [(HMM, 0), (MODELS[1], 0), (MODELS[1], 16)])
@pytest.mark.parametrize("n_inputs", [None, 3])
def test_samples_follow_the_likelihood(kind, max_lifted, n_inputs, monkeypatch):
    monkeypatch.setattr(chains, "MAX_LIFTED", max_lifted)
    model, y, x = kind(3, 2, n_inputs), all_strings(3, 3), torch.tensor([2, 0, 1, 1])
    samples = model.sample(x.expand(9000, 4) if n_inputs else (9000, 4), lengths=[3] * 9000)
    assert_drawn_from(samples[:, :3], y, model(y, x[:3].expand_as(y) if n_inputs else None))


def test_conditional_warm_start():
    hmm, y, x = HMM(3, 2, 4).double(), torch.randint(3, (5, 9)), torch.randint(4, (5, 9))
    assert_close(BasisEnhancedHMM.from_classical(hmm)(y, x), hmm(y, x))


@pytest.mark.parametrize("kind", MODELS)
def test_padding_and_long_sequences(kind):
    model, y, lengths = kind(2, 2), torch.randint(2, (3, 10_000)), [1, 10_000, 7]
    y[0, 1:] = -100
    log_p = model(y, lengths=lengths)
    assert_close(model(pack_padded_sequence(y, lengths, True, False)), log_p)
    gradients = torch.autograd.grad(log_p.sum(), list(model.parameters()))
    assert all(gradient.isfinite().all() for gradient in gradients)
    alone = [model.double()(row[:length]) for row, length in zip(y, lengths, strict=True)]
    assert_close(log_p, torch.stack(alone).float(), atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize("enhanced", [False, True])
def test_impossible_outcomes_have_finite_gradients(enhanced):
    model = HMM.from_probabilities(torch.tensor([1.0, 0]), torch.eye(2), torch.eye(2))
    model = BasisEnhancedHMM.from_classical(model) if enhanced else model
    log_p = model(torch.tensor([[0] * 300, [1] * 300, [0, 1] * 150]))
    log_p.sum().backward()
    assert log_p[0].item() == pytest.approx(0, abs=1e-3)
    assert (log_p[1:] < -10).all()
    assert all(weight.grad.isfinite().all() for weight in model.parameters())


def test_bad_input():
    y = torch.tensor([[0, 1]])
    for message, call in {
        "outcomes must lie from 0 to 1, got 2": lambda: HMM(2, 2)(y + 1),
        "empty sequence": lambda: HMM(2, 2)(y[:, :0]),
        "needs the inputs": lambda: HMM(2, 2, 3)(y),
        "takes no inputs": lambda: HMM(2, 2).sample(y),
        "transition must hold": lambda: HMM.from_probabilities(START, TRANSITION.T, EMISSION),
    }.items():
        with pytest.raises(ValueError, match=message):
            call()
