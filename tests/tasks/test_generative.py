import csv
import io
import json
from math import log

import pytest
import torch
from lightning import Trainer
from torch.testing import assert_close

from qtorch.baselines.generative import (
    Autoregressive,
    ChowLiuTree,
    IndependentBits,
    RestrictedBoltzmannMachine,
)
from qtorch.data.bits.strings import BitStrings
from qtorch.tasks.generative.machines import BoltzmannModel, IQPModel
from qtorch.tasks.generative.task import Generative
from tests.experiments import command, train

ALL_BITS = (torch.arange(32)[:, None] >> torch.arange(5) & 1).float()
QUICK = "trainer.fast_dev_run=true"


def noisy_copies(count):
    """Bit 3 copies bit 0, and bit 1 copies bit 3, each with 10% flips."""
    bits = torch.rand(count, 5) < 0.5
    bits[:, 3] = bits[:, 0] ^ (torch.rand(count) < 0.1)
    bits[:, 1] = bits[:, 3] ^ (torch.rand(count) < 0.1)
    return bits.float()


def frequencies(bits):
    return (bits @ 2.0 ** torch.arange(5)).long().bincount(minlength=32) / len(bits)


@pytest.mark.parametrize(
    "kind",
    [IndependentBits, ChowLiuTree, RestrictedBoltzmannMachine, Autoregressive, IQPModel],
)
def test_models_are_normalised_and_sample_their_own_law(kind):
    net = kind(5)
    net.start(noisy_copies(50))
    for weight in net.parameters():
        weight.data += 0.2 * torch.randn_like(weight) * net.takes_steps
    table = net.log_prob(ALL_BITS).detach().exp()
    assert table.sum().item() == pytest.approx(1, abs=1e-5)
    assert_close(frequencies(net.sample(20_000)), table, atol=0.012, rtol=0)


def test_gibbs_chains_reach_the_exact_law(monkeypatch):
    exact = RestrictedBoltzmannMachine(5, 4)
    torch.nn.init.normal_(exact.weight)
    exact.start(noisy_copies(50))
    monkeypatch.setattr("qtorch.baselines.generative.rbm.MAX_ENUMERATED", 0)
    chains = RestrictedBoltzmannMachine(5, 4, sweeps=20)
    chains.load_state_dict(exact.state_dict() | {"states": chains.states})
    expected = exact.log_prob(ALL_BITS).detach().exp()
    assert_close(frequencies(chains.sample(20_000)), expected, atol=0.012, rtol=0)


def test_the_tree_and_the_iqp_machine_find_the_dependent_pairs():
    bits, tree, iqp = noisy_copies(20_000), ChowLiuTree(5), IQPModel(5, max_gates=7)
    tree.start(bits)
    iqp.start(bits)
    entropy = 3 * log(2) - 2 * (0.1 * log(0.1) + 0.9 * log(0.9))
    assert -tree.log_prob(bits).mean().item() == pytest.approx(entropy, abs=0.02)
    assert iqp.machine.circuit.gates[5:].tolist() == [[0, 3], [1, 3]]


def fit_and_test(net, **options):
    task, data = Generative(net, **options), BitStrings(name="bars_and_stripes", side=2)
    quiet = {"enable_progress_bar": False, "enable_model_summary": False}
    trainer = Trainer(max_epochs=50, logger=False, enable_checkpointing=False, **quiet)
    trainer.fit(task, data)
    return trainer.current_epoch, trainer.test(task, data, verbose=False)[0]


def test_training_stops_by_itself_at_the_entropy_of_bars_and_stripes():
    epochs, scores = fit_and_test(Autoregressive(4, 16), lr=0.1, stalls=2)
    assert 2 < epochs < 50
    assert scores["test/nll"] == pytest.approx(log(6), abs=0.02)
    assert abs(scores["test/mmd"]) < 5e-3


def test_closed_forms_take_no_steps():
    epochs, scores = fit_and_test(IndependentBits(4))
    assert epochs == 0
    assert scores["test/nll"] == pytest.approx(4 * log(2), abs=0.01)
    # Of the 16 masks, 4 pairs have the parity 1/3, 2 have -1/3, and that of all four bits is 1.
    assert scores["test/mmd"] == pytest.approx(6 * (0.4 * 0.6) ** 2 / 9 + 0.4**4, rel=0.15)
    assert fit_and_test(BoltzmannModel(4))[1]["test/nll"] < 4 * log(2) - 0.3


def sampled(capsys, *arguments):
    capsys.readouterr()
    command("sample", *arguments)
    return list(csv.DictReader(io.StringIO(capsys.readouterr().out)))


def test_a_conditional_born_machine_writes_rows_like_the_users(tmp_path, capsys):
    kinds = ["north,=cmd(),0011", "north,red,0011", "south,,1100"]
    lines = [f"{number},{kinds[number % 3]}" for number in range(150)]
    (tmp_path / "shop.csv").write_text("\n".join(["id,site,colour,code", *lines]))
    options = [f"data.path={tmp_path / 'shop.csv'}", "data.given=site", "circuit.depth=1"]
    options += ["trainer.max_epochs=2", "model.samples=500"]
    metrics = train(tmp_path / "run", "experiment=born_generative", *options)
    assert metrics["test/nll"] == pytest.approx(2 / 3 * log(2), abs=0.15)

    checkpoint = tmp_path / "run/checkpoints/best.ckpt"
    rows = sampled(capsys, checkpoint, "-n", 300, "--seed", 0)
    assert (len(rows), list(rows[0])) == (300, ["site", "colour", "code"])
    assert {row["colour"] for row in rows} == {"'=cmd()", "red", ""}
    assert sum((row["site"] == "north") == (row["code"] == "0011") for row in rows) > 285

    (given := tmp_path / "given.csv").write_text("Site\nsouth\nNORTH\n")
    rows = sampled(capsys, checkpoint, "--given", given, "-n", 2)
    assert [row["site"] for row in rows] == ["south", "south", "north", "north"]
    given.write_text("site\neast\n")
    with pytest.raises(SystemExit, match="'east' is none of the known labels"):
        command("sample", checkpoint, "--given", given)
    command("evaluate", checkpoint)
    assert json.loads(capsys.readouterr().out)["test/mmd"] == pytest.approx(metrics["test/mmd"])


def test_a_wide_comparison_scores_an_iqp_machine_that_cannot_be_sampled(tmp_path, capsys):
    options = ["comparison.only=[IQP,Chow-Liu]", "comparison.trials=0", "comparison.seeds=1"]
    train(tmp_path, "-m", "experiment=born_generative", QUICK, "model.masks=300", *options)
    iqp, tree = (
        json.loads((tmp_path / name / "seed0/metrics.json").read_text())
        for name in ("1-IQP", "2-Chow-Liu")
    )
    assert "test/nll" not in iqp
    assert 0 < iqp["test/mmd"] < 0.01
    assert tree["test/nll"] < 22  # independent bits have 25
    assert len(list(tmp_path.glob("*/seed0/plots/*.png"))) == 4
    rows = sampled(capsys, tmp_path / "2-Chow-Liu/seed0/checkpoints/best.ckpt")
    assert (len(rows), len(rows[0])) == (1000, 64)
    with pytest.raises(SystemExit, match="join 64 wires"):
        command("sample", tmp_path / "1-IQP/seed0/checkpoints/best.ckpt")
