"""The strongest classical models of Pauli measurements, and what is claimed against them."""

import itertools
import shutil

import pandas as pd
import pytest
import torch
import yaml

from qtorch import ContextualRNN
from qtorch.baselines.automaton import Automaton
from qtorch.data.sequences.paulis import PauliRecords
from qtorch.runs import load
from qtorch.studies.sequence.outcomes import OutcomeBaseline
from tests.experiments import train

PAULIS = "experiment=contextual_pauli"


def parities(count, length, flip=0.1):
    """Each outcome is the parity of the inputs before it, flipped now and then."""
    generator = torch.Generator().manual_seed(0)
    x = torch.randint(2, (count, length), generator=generator)
    return (x.cumsum(1) - x + (torch.rand(x.shape, generator=generator) < flip)) % 2, x


def fitted(**options):
    automaton = Automaton(2, 2, **options)
    automaton.fit(*parities(4000, 6))
    return automaton


def test_the_automaton_recovers_a_noisy_parity_and_keeps_it_on_long_sequences():
    automaton = fitted()
    assert automaton.n_states == 2
    clean, x = parities(50, 200, flip=0.0)
    per_step = (automaton.log_prob(clean, x) / 200).exp()
    torch.testing.assert_close(per_step, torch.full([50], 0.9), atol=0.01, rtol=0)
    assert fitted(max_states=1).n_states == 1


@pytest.mark.parametrize("build", [fitted, lambda: OutcomeBaseline("second_order", 2, 2, 3)])
def test_samples_follow_the_likelihood(build):
    torch.manual_seed(0)
    model, x = build(), torch.tensor([[1, 0, 1]])
    every = torch.tensor(list(itertools.product([0, 1], repeat=3)))
    law = model.log_prob(every, x.expand(8, -1)).exp().detach()
    assert law.sum() == pytest.approx(1, abs=1e-5)
    drawn = model.sample(x.expand(20_000, -1)) @ torch.tensor([4, 2, 1])
    torch.testing.assert_close(drawn.bincount(minlength=8) / 20_000, law, atol=0.015, rtol=0)


def test_the_automaton_refuses_bad_input():
    y, x = parities(4, 3)
    with pytest.raises(ValueError, match="x must hold integers from 0 to 1"):
        Automaton(2, 2).fit(y, x - 1)
    with pytest.raises(ValueError, match=r"both be \(batch, time\)"):
        Automaton(2, 2).log_prob(y[:, :2], x)
    with pytest.raises(ValueError, match="significance"):
        Automaton(2, 2, significance=1)


@pytest.mark.parametrize("name", ["best", "last"])
def test_the_automaton_finds_the_24_states_of_the_square_and_stores_them(tmp_path, name):
    metrics = train(tmp_path, PAULIS, "model=sequence/automaton", "data.n_test=256")
    assert metrics["states"] == 24  # 6 rows and columns, with 4 joint eigenstates each
    assert abs(metrics["long/excess"]) < 1e-3
    assert metrics["long/valid"] > 0.99
    task, _ = load(tmp_path / "checkpoints" / f"{name}.ckpt")
    data = PauliRecords()
    x, y = data.draw(64, 50, stream=3)
    torch.testing.assert_close(task.net.log_prob(y, x), data.task.log_prob(y, x), atol=0.2, rtol=0)


def test_the_second_order_rnn_learns_the_square(tmp_path):
    net = "model=sequence/outcome_baseline", "model.net.kind=second_order", "model.net.width=16"
    metrics = train(tmp_path, PAULIS, *net, "trainer.max_epochs=1", "data.n_test=256")
    assert 0 < metrics["test/excess"] < 0.05  # guessing has 0.23


def test_a_comparison_from_before_these_rivals_resumes(tmp_path):
    command = "-m", PAULIS, "comparison.only=[quantum]", "comparison.trials=0", "data.n_train=128"
    command += "comparison.seeds=1", "data.n_test=8", "trainer.max_epochs=1"
    train(tmp_path, *command)
    shutil.rmtree(tmp_path / "1-quantum")
    (tmp_path / "inputs.json").unlink()
    config = yaml.safe_load((tmp_path / "config.yaml").read_text())
    comparison = config["comparison"]
    new = [name for name in comparison["models"] if name.startswith(("automaton", "second-order"))]
    comparison["models"] = {k: v for k, v in comparison["models"].items() if k not in new}
    comparison["pairs"] = [pair for pair in comparison["pairs"] if pair[1] not in new]
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(config))
    train(tmp_path, *command)
    assert pd.read_csv(tmp_path / "results.csv")["status"].tolist() == ["finished"]


def test_the_lattice_never_acts_back_and_enters_the_output_linearly():
    torch.manual_seed(0)
    n = 3
    rnn, x = ContextualRNN(2, n, batch_first=True).double(), torch.randn(1, 4, 2).double()
    state = rnn(x)[1]
    change = torch.zeros_like(state)
    change[..., n * n :].unflatten(-1, (n, n + 1))[..., :n].normal_()
    outputs, states = zip(*(rnn(x, state + k * change) for k in range(3)), strict=True)
    torch.testing.assert_close(rnn.unpack(states[0])[:2], rnn.unpack(states[2])[:2])
    assert not outputs[0].allclose(outputs[1])
    torch.testing.assert_close(outputs[2] - outputs[1], outputs[1] - outputs[0])
