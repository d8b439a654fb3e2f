"""The command `predict`, on a small classical model."""

import contextlib
import io

import numpy as np
import pandas as pd
import pytest

from tests.experiments import command, train


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    size, noise = np.random.default_rng(0).normal(size=(2, 200))
    frame = pd.DataFrame({"size": size, "noise": noise, "kind": np.where(size > 0, "big", "small")})
    frame.to_csv(folder / "t.csv", index_label="id")
    options = [f"data.path={folder / 't.csv'}", "data.target=kind", "trainer.max_epochs=10"]
    train(folder / "run", "data=table", "model=perceptron", *options)
    return folder / "run" / "checkpoints" / "best.ckpt"


def predict(checkpoint, folder, text, *options, encoding="utf-8"):
    (folder / "new.csv").write_text(text, encoding)
    with contextlib.redirect_stdout(io.StringIO()) as output:
        command("predict", checkpoint, folder / "new.csv", *options)
    return pd.read_csv(io.StringIO(output.getvalue()), dtype=str)


def test_identifiers_are_kept_as_written_and_gaps_are_reported(checkpoint, tmp_path, capsys):
    text = "id,name,size,noise,kind\n007,=1+1,2.0,?,small\n-3,Ann,-2.0,0.1,\n"
    found = predict(checkpoint, tmp_path, text)
    assert list(found) == ["id", "name", "kind", "p(big)", "p(small)"]
    assert found.iloc[:, :3].to_numpy().tolist() == [
        ["007", "'=1+1", "big"],
        ["-3", "Ann", "small"],
    ]
    assert "noise, number: 1 gap(s) ('?') filled" in capsys.readouterr().err


def test_a_target_in_another_letter_case_is_not_echoed(checkpoint, tmp_path):
    found = predict(checkpoint, tmp_path, "size,noise,Kind\n2.0,0,small\n")
    assert list(found) == ["kind", "p(big)", "p(small)"]


def test_decimal_mark_can_be_named(checkpoint, tmp_path):
    named = predict(checkpoint, tmp_path, "size;noise\n1,250;0\n", "--decimal", ",")
    assert named.equals(predict(checkpoint, tmp_path, "size,noise\n1.25,0\n"))


@pytest.mark.parametrize(("size", "message"), [("1e300", "NaN or infinity"), ("inf", "'inf'")])
def test_nan_never_becomes_a_class(checkpoint, tmp_path, size, message):
    with pytest.raises(SystemExit, match=message):
        predict(checkpoint, tmp_path, f"size,noise\n1,0\n{size},{size}\n")


def test_output_is_never_written_into_the_input(checkpoint, tmp_path):
    (path := tmp_path / "new.csv").write_text("size,noise\n1,0\n")
    refusal = pytest.raises(SystemExit, match="redirected to the input")
    with path.open("a") as file, contextlib.redirect_stdout(file), refusal:
        command("predict", checkpoint, path)
    assert path.read_text() == "size,noise\n1,0\n"


def test_the_flags_that_a_refusal_names_mend_it(checkpoint, tmp_path):
    text = "noise,size\n-tbd,2\n"
    with pytest.raises(SystemExit, match="add --missing=-tbd"):
        predict(checkpoint, tmp_path, text)
    assert predict(checkpoint, tmp_path, text, "--missing=-tbd").kind.tolist() == ["big"]
    text = "name,size,noise\nRené,2,0\n"
    with pytest.raises(SystemExit, match="--encoding=cp1252"):
        predict(checkpoint, tmp_path, text, encoding="cp1252")
    found = predict(checkpoint, tmp_path, text, "--encoding=cp1252", encoding="cp1252")
    assert found.name.tolist() == ["René"]
