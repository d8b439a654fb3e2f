import json
from math import log

import pytest
import torch

from qtorch import born
from qtorch.data.splits import Splits
from qtorch.studies.boltzmann.spikes import SpikeStudy
from qtorch.studies.born.inference import BayesianNetwork, Inference
from qtorch.studies.sequence.density import DensityStudy, SymbolFrequencies
from tests.experiments import command, train


def holding(**tensors):
    data = Splits()
    data.splits = {name: (tensor,) for name, tensor in tensors.items()}
    return data


def test_symbol_frequencies():
    seen, new = torch.tensor([[0, 0, 1], [0, 0, 0]]), torch.tensor([[0, 1, 2]])
    metrics = SymbolFrequencies(3).run(holding(train=seen, val=new, test=new)).metrics
    assert metrics["test/nll"] == pytest.approx(log(7.5) - log(5.5 * 1.5 * 0.5) / 3)


def test_word_frequencies(tmp_path, capsys):
    lines = [f"word{chr(97 + k // 26)}{chr(97 + k % 26)}\tja ja ja" for k in range(200)]
    (tmp_path / "pairs.tsv").write_text("\n".join(lines))
    options = "experiment=contextual_translation", f"data.path={tmp_path / 'pairs.tsv'}"
    metrics = train(tmp_path / "run", *options, "model=word_frequencies")
    assert metrics["test/nll"] == pytest.approx(log(4) - 0.75 * log(3), abs=2e-3)
    capsys.readouterr()
    command("translate", tmp_path / "run/checkpoints/best.ckpt", "wordaa")
    assert set(capsys.readouterr().out.split()) == {"ja"}


def test_a_fresh_sample_has_no_discrepancy_and_stores_no_rows(tmp_path, capsys):
    task = "model._target_=qtorch.tasks.generative.fresh_sample.FreshSample"
    options = "experiment=born_generative", "data.name=bars_and_stripes", "model.masks=300"
    metrics = train(tmp_path, *options, "model=generative/fresh_sample", task)
    assert abs(metrics["test/mmd"]) < 1e-3  # uniform bits are at 0.03
    checkpoint = tmp_path / "checkpoints/best.ckpt"
    assert sum(map(torch.numel, torch.load(checkpoint)["state_dict"].values())) < 9
    capsys.readouterr()
    command("evaluate", checkpoint)
    assert json.loads(capsys.readouterr().out)["test/mmd"] == pytest.approx(metrics["test/mmd"])
    command("sample", checkpoint, "-n", 500)
    assert len(set(capsys.readouterr().out.splitlines()[1:])) == 14


def infer(**options):
    """P(rain | wet) = 0.18 / 0.26."""
    nodes = {"rain": {"yes_given": [0.2]}, "wet": {"parents": ["rain"], "yes_given": [0.1, 0.9]}}
    torch.manual_seed(0)
    study = Inference(born.Bernoullis(1), BayesianNetwork(nodes, {"wet": True}), **options)
    return study.run(None).metrics


def test_guesses_at_a_posterior():
    assert infer(guess="uniform")["test/tvd"] == pytest.approx(0.18 / 0.26 - 0.5)
    exact = infer(guess="exact")
    assert (exact["test/tvd"], exact["val/free_energy"]) == pytest.approx((0, -log(0.26)))


def test_progress_tells_a_fit_that_was_cut_short_from_a_finished_one():
    assert infer(steps=4)["progress"] > 1e-3 > infer(steps=60, lr=0.2)["progress"] >= 0

    bits = (torch.rand(4, 50, 3) < 0.1).long()
    rows = holding(train=0 * bits[0], val=0 * bits[0])
    short, long = (DensityStudy(2, 1, False, 1, n, lr, lr) for n, lr in [(3, 0.05), (60, 0.3)])
    short, long = (study.run(rows, test=False).metrics["progress"] for study in (short, long))
    assert short > 1e-2 > long >= 0

    repeats = holding(train=bits, val=bits)
    short, long = (SpikeStudy(3, classical="independent", max_steps=n) for n in (2, 100))
    short, long = (study.run(repeats, test=False).metrics["progress"] for study in (short, long))
    assert short > 1e-3
    assert long == 0
