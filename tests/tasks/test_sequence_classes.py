"""Classifiers of sequences, and `experiment=sequence_classes` from a file to predictions."""

import io
import json

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.feature_extraction.text import TfidfVectorizer
from torch.nn.utils.rnn import pad_sequence

from qtorch.baselines import BagOfNgrams, RandomConvolutions
from qtorch.sequence.tq_cell import TorchQuantumCell
from qtorch.tasks import SequenceClassifier, SequenceEncoder
from qtorch.tasks.sequence.encoders import LAYERS
from tests.experiments import command, train

EXPERIMENT = "experiment=sequence_classes"
ENCODERS = {kind: lambda kind=kind: SequenceEncoder(kind, 3, 2, 6, "mean") for kind in LAYERS}
ENCODERS["circuit"] = lambda: SequenceEncoder("quantum", 3, None, circuit=TorchQuantumCell(2, 1))
ENCODERS["convolutions"] = lambda: RandomConvolutions(3, 6, taps=3, n_kernels=8)


@pytest.mark.parametrize("kind", ENCODERS)
@pytest.mark.parametrize("n_symbols", [0, 4])
def test_padding_changes_no_prediction(kind, n_symbols):
    torch.manual_seed(0)
    net = SequenceClassifier(ENCODERS[kind](), 2, n_symbols, 3)
    sequences = [torch.randint(1, 6, (n,)) if n_symbols else torch.randn(n, 3) for n in (1, 4, 9)]
    together = net(pad_sequence(sequences, True, 0 if n_symbols else torch.nan))
    torch.testing.assert_close(together, torch.cat([net(own[None]) for own in sequences]))
    together.sum().backward()
    assert all(own.grad.isfinite().all() for own in net.parameters() if own.grad is not None)


def test_ngrams_are_those_of_scikit_learn():
    texts, new = ["abcab", "cc", "babba", "a"], ["abxab", "ccc", "x"]

    def batch(strings):
        return pad_sequence([torch.tensor(["_xabc".index(c) for c in s]) for s in strings], True)

    bag = BagOfNgrams(3, longest=3)
    bag.fit([batch(texts[:2]), batch(texts[2:])])
    peer = TfidfVectorizer(analyzer="char", ngram_range=(1, 3), sublinear_tf=True).fit(texts)
    ours, theirs = bag(batch(texts + new)), peer.transform(texts + new).toarray()
    np.testing.assert_allclose(ours @ ours.T, theirs @ theirs.T, atol=1e-6)


def test_random_convolutions_are_dilated_correlations():
    torch.manual_seed(0)
    features = RandomConvolutions(1, 5, taps=3, n_kernels=2)
    x = torch.randn(7)
    a, b, c = features.weight[1, 0, 0].tolist()
    response = np.correlate(x.numpy(), [a, 0, b, 0, c], "same") + float(features.bias[1, 0])
    found = features(x[None, :, None], torch.tensor([7]))[0, 2:]
    np.testing.assert_allclose(found, [response.max(), (response > 0).mean()], atol=1e-6)


def test_a_motif_is_learned_and_predict_reports_a_new_symbol(tmp_path, capsys):
    rng = np.random.default_rng(0)
    rows = ["dna,kind"]
    for k in range(60):
        before, after = ("".join(rng.choice(list("acg"), rng.integers(6, 12))) for _ in "12")
        rows.append(f"{before}{'tata' * (k % 2)}{after},{'box' if k % 2 else 'plain'}")
    (tmp_path / "a.csv").write_text("\n".join(rows))
    data = f"data.path={tmp_path / 'a.csv'}", "data.target=kind"
    assert train(tmp_path / "run", EXPERIMENT, *data, "model=classes/ngrams")["test/acc"] == 1

    (tmp_path / "new.csv").write_text("name,DNA\none,ACGTATAGNCA\ntwo,acggcagcaacg\n")
    capsys.readouterr()
    command("predict", tmp_path / "run/checkpoints/best.ckpt", tmp_path / "new.csv")
    out, err = capsys.readouterr()
    predicted = pd.read_csv(io.StringIO(out))
    assert list(predicted) == ["name", "kind", "p(box)", "p(plain)"]
    assert list(predicted["kind"]) == ["box", "plain"]
    assert "1 symbol(s) not in training, such as ['n']" in err


@pytest.mark.parametrize("model", ["quantum", "quantum_reservoir", "convolutions"])
def test_slow_and_fast_waves_are_told_apart_by_a_checkpoint(tmp_path, capsys, model):
    rng = np.random.default_rng(0)
    for name in ("a.ts", "b.ts"):
        rows = ["@data"]
        for k in range(40):
            wave = np.sin((0.4 + 2 * (k % 2)) * np.arange(rng.integers(10, 16)) + 6 * rng.random())
            rows.append(f"{','.join(map(str, wave))}:{k % 2}")
        (tmp_path / name).write_text("\n".join(rows))
    settings = [f"data.path={tmp_path / 'a.ts'}", f"model=classes/{model}"]
    settings += ["trainer.max_epochs=25", "model.lr=0.1"] if model == "quantum" else []
    train(tmp_path / "run", EXPERIMENT, *settings)
    capsys.readouterr()
    command("evaluate", tmp_path / "run/checkpoints/best.ckpt", "--table", tmp_path / "b.ts")
    assert json.loads(capsys.readouterr().out)["test/acc"] >= 0.95
