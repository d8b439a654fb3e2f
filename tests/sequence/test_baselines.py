import pytest
import torch
from torch.testing import assert_close

from qtorch import QuantumRNN
from qtorch.baselines.feedforward import count_parameters
from qtorch.data.sequences.pairs import END, PAD
from qtorch.studies.sequence.outcomes import OutcomeBaseline
from qtorch.tasks.sequence.translator import Translator
from tests.sequence.references import all_strings, assert_drawn_from

NETWORKS = ["lstm", "gru", "orthogonal", "transformer"]


@pytest.mark.parametrize("kind", [*NETWORKS, "hmm"])
def test_samples_follow_a_normalised_likelihood(kind):
    """A model that could see the outcome it predicts would fail both."""
    model = OutcomeBaseline(kind, 3, 2, 4, window=2)
    y, x = all_strings(2, 4), torch.tensor([2, 0, 1, 1])
    log_p = model.log_prob(y, x.expand_as(y))
    assert log_p.exp().sum().item() == pytest.approx(1, abs=1e-5)
    assert_drawn_from(model.sample(x.expand(4000, 4)), y, log_p)


@pytest.mark.parametrize(
    ("kind", "width"), [("lstm", 3), ("gru", 6), ("orthogonal", 6), ("hmm", 7)]
)
def test_sizes_match(kind, width):
    quantum = QuantumRNN(9, 2, mode="measure")

    def size(width):
        return count_parameters(OutcomeBaseline(kind, 9, 2, width, quantum))

    assert quantum.memory == OutcomeBaseline(kind, 9, 2, "memory", quantum).memory == 6
    assert size("memory") == size(width)
    assert size("parameters") == min(n for n in map(size, range(1, 8)) if n >= 9 * 16 + 8)


@pytest.mark.parametrize("kind", ["contextual", "gaussian", *NETWORKS])
def test_translators_ignore_padding_and_decode_as_they_score(kind):
    model = Translator(kind, 9, 5, max_length=5, width=6)
    source = torch.tensor([[3, END, PAD, PAD], [4, 5, 6, END]])
    target = torch.tensor([[3, 4, END], [4, END, PAD]])
    nll = model(source, target)
    assert_close(model(source[:1, :2], target[:1]), nll[:1])
    assert_close(model(source[1:], target[1:, :2]), nll[1:, :2])
    assert not torch.allclose(model(source.flip(0), target), nll)
    model.net.head[1].bias.data[END] = -20
    row = model.greedy(source)[0]
    rival = torch.cat([row[:-1], 7 - row[-1:]])  # the other of the two words
    best, other = model(source[:1].expand(2, -1), torch.stack([row, rival]))[:, -1]
    assert best < other
