from itertools import product

import pytest

from tests.experiments import command, train


def test_quantum_cell_learns_the_square(tmp_path):
    metrics = train(tmp_path, "experiment=contextual_pauli", "trainer.max_epochs=1")
    assert metrics["test/nll"] < 0.470
    assert 0 < metrics["test/excess"] < 0.005
    assert metrics["long/valid"] > 0.9


def test_translates_a_users_pairs(tmp_path, capsys):
    words = {"uno": "one", "dos": "two", "tres": "three", "cuatro": "four", "cinco": "five"}
    pairs = [f"{a} {b} {c}\t{words[a]} {words[b]}" for a, b, c in product(words, repeat=3)]
    (tmp_path / "pairs.tsv").write_text("\n".join(pairs))
    sizes = "model.net.width=10", "data.batch_size=16", "trainer.max_epochs=20", "model.lr=0.05"
    source = f"data.path='{tmp_path / 'pairs.tsv'}'"
    metrics = train(tmp_path / "run", "experiment=contextual_translation", source, *sizes)
    assert metrics["test/chrf"] > 80
    (tmp_path / "pairs.tsv").unlink()
    checkpoint = tmp_path / "run" / "checkpoints" / "last.ckpt"
    capsys.readouterr()
    command("translate", checkpoint, "Dos cinco uno", "tres uno nueve")
    assert capsys.readouterr().out.splitlines()[0] == "two five"
    with pytest.raises(SystemExit, match="trained on 1 to 3"):
        command("translate", checkpoint, " ")
