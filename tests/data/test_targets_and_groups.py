import io
import json

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn import ensemble, linear_model, metrics

from qtorch.baselines import BoostedTrees, LinearModel
from qtorch.data import Table
from qtorch.data.splits import split_groups
from qtorch.tasks.class_metrics import f1_and_auroc
from tests.experiments import command, train


@pytest.fixture
def frame():
    random = np.random.default_rng(0)
    a, b = random.normal(size=(2, 240))
    patients = [f"P{k}" for k in random.integers(30, size=240)]
    return pd.DataFrame({"a": a, "b": b, "patient": patients}).assign(
        tiny=0.001 * a,
        huge=1e6 + 1000 * b,
        sign=np.where(a > 0, "up", "down"),
        third=np.digitize(b, [-0.5, 0.5]),
    )


def options(frame, folder, *columns):
    frame[["a", "b", *columns]].to_csv(folder / "table.csv", index=False)
    return "data=table", f"data.path={folder / 'table.csv'}"


def predictions(folder, capsys):
    capsys.readouterr()
    command("predict", folder / "run" / "checkpoints" / "best.ckpt", folder / "table.csv")
    return pd.read_csv(io.StringIO(capsys.readouterr().out))


def test_real_targets_keep_their_own_units(frame, tmp_path, capsys):
    given = *options(frame, tmp_path, "tiny", "huge"), "data.target=[tiny,huge]"
    found = train(tmp_path / "run", *given, "model=linear", "model.net.penalty=1e-6")
    assert found["test/tiny/rmse"] < 1e-8
    assert found["test/huge/rmse"] < 1e-2
    np.testing.assert_allclose(predictions(tmp_path, capsys), frame[["tiny", "huge"]], rtol=1e-3)


@pytest.mark.parametrize("model", ["boosting", "born_classification"])
def test_targets_with_different_classes(frame, tmp_path, capsys, model):
    given = *options(frame, tmp_path, "sign", "third"), "data.target=[sign,third]"
    short = "model.net.max_trees=30" if model == "boosting" else "model.samples=8"
    found = train(tmp_path / "run", *given, f"model={model}", short, "trainer.max_epochs=12")
    assert min(found["test/sign/acc"], found["test/third/acc"], found["test/f1"]) > 0.8
    predicted = predictions(tmp_path, capsys)
    assert (predicted["sign"] == frame["sign"]).mean() > 0.8
    np.testing.assert_allclose(predicted[["p(sign=up)", "p(sign=down)"]].sum(axis=1), 1, atol=1e-6)


def test_a_comparison_on_a_table_has_every_model(frame, tmp_path):
    given = *options(frame, tmp_path, "huge"), "data.target=huge", "trainer.fast_dev_run=true"
    train(tmp_path / "run", "-m", *given, "comparison.trials=0", "comparison.seeds=1")
    results = pd.read_csv(tmp_path / "run" / "results.csv").set_index("model")
    assert {"Born network", "projected features", "gradient boosting"} < set(results.index)
    assert results["test/rmse"].idxmin() == "linear"


def test_evaluate_gives_f1_and_auroc_as_training_did(frame, tmp_path, capsys):
    given = *options(frame, tmp_path, "third", "patient"), "data.target=third"
    found = train(tmp_path / "run", *given, "data.group=patient", "model=linear")
    capsys.readouterr()
    command("evaluate", tmp_path / "run" / "checkpoints" / "best.ckpt")
    evaluated = json.loads(capsys.readouterr().out)
    assert [evaluated[name] for name in ("test/f1", "test/auroc")] == pytest.approx(
        [found["test/f1"], found["test/auroc"]]
    )
    by_patient = np.load(tmp_path / "run" / "scores.npz")["test/acc"]
    assert len(by_patient) < 12
    assert by_patient.mean() == pytest.approx(found["test/acc"])


def test_a_patient_stays_in_one_split_however_it_is_spelled(frame, tmp_path):
    frame["a"] = frame["patient"].str[1:].astype(float) + 0.5
    frame.loc[::3, "patient"] = frame["patient"].str.lower() + " "
    options(frame, tmp_path, "sign", "patient")
    table = Table(tmp_path / "table.csv", "sign", group="patient", keep="a")
    table.setup()
    assert list(table.schema["features"]) == ["a", "b"]
    seen = [set(x[:, 0].tolist()) for x, _ in table.splits.values()]
    assert sum(map(len, seen)) == len(set.union(*seen)) == 30
    assert [len(y) for _, y in table.splits.values()] == pytest.approx([156, 36, 48], abs=8)


def test_each_split_gets_a_group_whatever_their_sizes():
    groups = torch.tensor([0] * 100 + [1, 2])
    for seed in range(6):
        assert sorted(map(len, split_groups(groups, 0.15, 0.2, seed).values())) == [1, 1, 100]


def test_refusals(frame, tmp_path):
    frame["site"] = ["north", "south"] * 120
    frame.loc[5, "patient"] = None
    options(frame, tmp_path, "sign", "huge", "site", "patient")
    for arguments, message in [
        ({"target": ["sign", "huge"]}, "'huge' is a measurement and 'sign' holds labels"),
        ({"target": ["sign", "absent"]}, "no column 'absent'"),
        ({"target": "sign", "group": "site"}, "2 group"),
        ({"target": "sign", "group": "patient"}, "'patient' has 1 gap"),
        ({"target": "sign", "group": "sign"}, "different columns"),
    ]:
        with pytest.raises(ValueError, match=message):
            Table(tmp_path / "table.csv", drop=["patient"], **arguments).setup()


@pytest.mark.parametrize("n_classes", [2, 4])
def test_f1_and_auroc_are_scikit_learns(n_classes):
    y = torch.randint(n_classes, (200,))
    logits = (torch.randn(200, n_classes) + torch.eye(n_classes)[y]).double()
    chances = logits.softmax(1)[:, 1] if n_classes == 2 else logits.softmax(1)
    expected = {
        "f1": metrics.f1_score(y, logits.argmax(1), average="macro"),
        "auroc": metrics.roc_auc_score(y, chances, multi_class="ovr"),
    }
    assert f1_and_auroc(logits[..., None], y[:, None]) == pytest.approx(expected)
    assert "auroc" not in f1_and_auroc(logits[..., None], torch.zeros_like(y)[:, None])


@pytest.mark.parametrize("classes", [None, [0, 1], [0, 1, 3], [1, 3]])
def test_fitted_modules_predict_as_scikit_learn_does(classes, monkeypatch):
    x = torch.randn(150, 3)
    signal = x[:, 0] + x[:, 1].abs()
    y = signal if classes is None else torch.tensor(classes)[(2 * signal).long() % len(classes)]
    fitted = []
    for kind in (
        "Ridge",
        "LogisticRegression",
        "GradientBoostingRegressor",
        "GradientBoostingClassifier",
    ):
        module = linear_model if hasattr(linear_model, kind) else ensemble
        original = getattr(module, kind)

        def remembered(*args, build=original, **kwargs):
            fitted.append(build(*args, **kwargs))
            return fitted[-1]

        monkeypatch.setattr(module, kind, remembered)
    n_outputs = 1 if classes is None else 4
    for make in (
        lambda: LinearModel([3], n_outputs),
        lambda: BoostedTrees(n_outputs, max_trees=20),
    ):
        net, reloaded = make(), make()
        net.fit((x, y[:, None]), (x, y[:, None]))
        reloaded.load_state_dict(net.state_dict())
        output = reloaded(x).detach()
        found = output[:, 0] if classes is None else output.softmax(1)[:, classes]
        predict = fitted[-1].predict if classes is None else fitted[-1].predict_proba
        np.testing.assert_allclose(found, predict(x.numpy()), atol=1e-5)
