"""Every layout of the same sequences gives the same batches, and unclear files are refused."""

import re

import numpy as np
import pandas as pd
import pytest
import torch

from qtorch.data import LabelledSequences, Table
from qtorch.data.splits import split_rows

RNG = np.random.default_rng(0)
LABELS = ["up", "down"] * 10
NUMBERS = [RNG.normal(3, 2, (4 + k % 5, 2)).round(2) for k in range(20)]
DNA = ["".join(RNG.choice(list("acgt"), 14 + k % 5)) for k in range(20)]
ROWS = split_rows(20, 0.15, 0.2, 0, torch.tensor([1, 0] * 10))


def joined(values, mark=","):
    return mark.join(map(str, values))


def lines(header, row, sequences=NUMBERS):
    rows = [row(k, own, LABELS[k]) for k, own in enumerate(sequences)]
    return "\n".join([header, *rows] if header else rows) + "\n"


def padded(values, filler):
    return joined([*values, *[filler] * (8 - len(values))])


def numbered(stem):
    return joined(f"{stem}{t}" for t in range(8))


def long_rows(k, steps, label):
    """Backwards in time."""
    return "\n".join(f"s{k},{t},{a},{b},{label}" for t, (a, b) in [*enumerate(steps)][::-1])


def loaded(tmp_path, text, name="a.csv", **options):
    (tmp_path / name).write_text(text)
    data = LabelledSequences(tmp_path / name, **({"target": "label"} | options))
    data.setup()
    return data


def sequences_of(ragged):
    return [batch[0] for batch in ragged.split(1)]


def notes(data):
    return " ".join(row["note"] for row in data.column_notes())


def assert_holds_the_numbers(data, n_channels):
    train = np.vstack([NUMBERS[k] for k in ROWS["train"]])
    for split, rows in ROWS.items():
        x, y = data.splits[split]
        assert [data.schema["classes"][k] for k in y] == [LABELS[k] for k in rows]
        for found, k in zip(sequences_of(x), rows, strict=True):
            expected = (NUMBERS[k] - train.mean(0)) / train.std(0)
            np.testing.assert_allclose(found, expected[:, :n_channels], atol=1e-6)


LONG = lines("walk,step,x,y,label", long_rows)
UCR = lines("", lambda k, s, y: f"{y},{joined(s[:, 0])}")
TS = lines(
    "# about\n@timeStamps false\n@classLabel true up down\n@data",
    lambda k, s, y: f"{joined(s[:, 0])}:{joined(s[:, 1])}:{y}",
)
NUMBER_FILES = {
    "spaces": (lines("v,label", lambda k, s, y: f"{joined(s[:, 0], ' ')},{y}"), {}, 1),
    "lists": (
        lines("id,a,b,label", lambda k, s, y: f'{k},"{s[:, 0].tolist()}","{joined(s[:, 1])}",{y}'),
        {},
        2,
    ),
    "decimal commas": (
        lines("v;label", lambda k, s, y: f"{joined(s[:, 0], ' ').replace('.', ',')};{y}"),
        {},
        1,
    ),
    "ragged": (UCR, {"target": 0}, 1),
    "ragged under a header": (f"label,{numbered('t')}\n{UCR}", {}, 1),
    "row numbers": (lines("", lambda k, s, y: f"{k},{y},{joined(s[:, 0])}"), {"target": 1}, 1),
    "names": (lines("", lambda k, s, y: f"{y},rec{k},{joined(s[:, 0])}"), {"target": 0}, 1),
    "NaN ends": (
        lines("", lambda k, s, y: f"{y},{padded(s[:, 0], 'NaN')}".replace(",", "\t")),
        {"target": 0},
        1,
    ),
    "numbered header": (
        lines(joined(range(9)), lambda k, s, y: f"{y},{padded(s[:, 0], -999)}"),
        {"target": 0, "missing": [-999]},
        1,
    ),
    "two wide channels": (
        lines(
            f",{numbered('x')},{numbered('y')},label",
            lambda k, s, y: f"{k},{padded(s[:, 0], '')},{padded(s[:, 1], '')},{y}",
        ),
        {},
        2,
    ),
    "long": (LONG, {}, 2),
    "long, decimal commas": (
        re.sub(r"(?m)^(s[0-9]+);([0-9])", r"\1;0,\2", LONG.replace(",", ";").replace(".", ",")),
        {},
        2,
    ),
    "long, time with a unit": (LONG.replace("step", "timestamp_ms"), {}, 2),
    "long, with a counter": (
        "".join(f"{row},{k / 2 or 'n'}\n" for k, row in enumerate(LONG.splitlines())),
        {},
        2,
    ),
    "clock times": (
        f"label,{joined(f'{9 + t // 4}:{t % 4 * 15:02}' for t in range(8))}\n{UCR}",
        {},
        1,
    ),
    "long, one channel": (LONG, {"sequence": "x"}, 1),
    "ts": (TS, {"name": "a.ts", "target": None}, 2),
}


@pytest.mark.parametrize("layout", NUMBER_FILES)
def test_layouts_of_numbers_are_scaled_by_the_training_split(tmp_path, layout):
    text, options, n_channels = NUMBER_FILES[layout]
    data = loaded(tmp_path, text, **options)
    assert_holds_the_numbers(data, n_channels)
    again = sequences_of(data.read_new_rows(data.path)[0])
    torch.testing.assert_close(
        [again[k] for k in ROWS["test"]], sequences_of(data.splits["test"][0])
    )


def test_many_channels_of_a_ts_file_keep_their_order(tmp_path):
    text = lines("@data", lambda k, s, y: ":".join([*(f"{c},{c + k}" for c in range(12)), y]))
    data = loaded(tmp_path, text, "a.ts")
    assert np.diff(data.schema["mean"]) == pytest.approx(1)
    first = sequences_of(data.read_new_rows(data.path)[0])[0]
    torch.testing.assert_close(first, first[:, :1].expand(2, 12))


def test_parquet_lists_and_arrays(tmp_path):
    frame = pd.DataFrame({"v": [own[:, 0] for own in NUMBERS], "label": LABELS})
    frame.to_parquet(tmp_path / "a.parquet")
    x = np.stack([np.pad(s[:, 0], (0, 12 - len(s)), constant_values=np.nan) for s in NUMBERS])
    np.savez(tmp_path / "a.npz", x=x, label=LABELS)
    for name in ("a.parquet", "a.npz"):
        data = LabelledSequences(tmp_path / name, "label")
        data.setup()
        assert_holds_the_numbers(data, 1)
    np.savez(tmp_path / "b.npz", x=x.reshape(20, 3, 4), label=LABELS)
    with pytest.raises(ValueError, match="either axis of 'x' could be time"):
        LabelledSequences(tmp_path / "b.npz", "label").setup()


def test_a_long_parquet_list_is_whole_here_but_keeps_its_stored_spelling_in_a_table(tmp_path):
    lists = [np.arange(1500) + k % 2 for k in range(20)]
    pd.DataFrame({"v": lists, "label": LABELS}).to_parquet(tmp_path / "a.parquet")
    assert LabelledSequences(tmp_path / "a.parquet", "label").facts()["max_length"] == 1500
    pd.DataFrame({"v": [["a", "b"], ["c"]] * 10, "y": LABELS}).to_parquet(tmp_path / "b.parquet")
    table = Table(tmp_path / "b.parquet", "y")
    table.setup()
    assert table.schema["features"] == {"v": ["['a' 'b']", "['c']"]}


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.fasta", ">one\nacgt\n", "FASTA format"),
        ("a.ARFF", "@relation r\n@data\n1,2,up\n", "ARFF format"),
        ("a.csv", f"dna,label\n{'a' * 140_000},up\n", "of 131072 characters.*Parquet"),
        ("a.csv", lines("v,label", lambda k, s, y: f"[{k} 1 ... 8 9],{y}"), "NumPy left out"),
    ],
    ids=["fasta", "arff", "long cell", "shortened array"],
)
def test_what_cannot_be_read_is_named(tmp_path, name, text, message):
    with pytest.raises(ValueError, match=message):
        loaded(tmp_path, text, name)


def test_a_text_after_a_tab_keeps_its_commas_and_may_repeat(tmp_path):
    text = lines("", lambda k, s, y: f"{y}\twell, yes, word{k % 4}")
    assert loaded(tmp_path, text, target=0).facts()["max_length"] == 3


SYMBOL_FILES = {
    "as UCI": (lines("", lambda k, s, y: f"{y},GENE{k},\t\t{s}", DNA), {"target": 0}),
    "blocks": (lines("dna,label", lambda k, s, y: f"{s[:9].upper()} {s[9:]},{y}", DNA), {}),
    "wide": (lines("", lambda k, s, y: f"{y},{joined(s)}", DNA), {"target": 0}),
    "long": (
        lines("id,base,label", lambda k, s, y: "\n".join(f"{k},{c},{y}" for c in s), DNA),
        {},
    ),
}


@pytest.mark.parametrize("layout", SYMBOL_FILES)
def test_layouts_of_symbols(tmp_path, layout):
    text, options = SYMBOL_FILES[layout]
    data = loaded(tmp_path, text, **options)
    found = ["".join("..acgt"[k] for k in own) for own in sequences_of(data.splits["test"][0])]
    assert found == [DNA[k] for k in ROWS["test"]]


def test_a_word_outside_the_training_split_is_unknown_and_reported(tmp_path):
    data = loaded(tmp_path, lines("text,label", lambda k, s, y: f'"Well, it\'s word{k}!",{y}'))
    words = sorted(f"word{k}" for k in ROWS["train"])
    assert data.schema["symbols"] == ["!", "it's", "well", *words]
    assert sequences_of(data.splits["test"][0])[0].tolist() == [4, 3, 1, 2]
    assert "7 symbol(s) not in training" in notes(data)


def test_gaps_are_interpolated_and_sequences_without_steps_or_label_left_out(tmp_path):
    data = loaded(tmp_path, UCR + "other,,,\n,1,2,3\n", target=0)
    assert_holds_the_numbers(data, 1)
    assert "without steps, as in row 21" in notes(data)
    assert "without a label, as in row 22" in notes(data)
    (tmp_path / "new.csv").write_text(",NaN,1,?,,4,NaN\n")
    (x,) = sequences_of(data.read_new_rows(tmp_path / "new.csv")[0])
    expected = (np.arange(1, 5) - data.schema["mean"]) / data.schema["scale"]
    np.testing.assert_allclose(x[:, 0], expected, atol=1e-6)
    assert "2 gap(s)" in notes(data)


def test_a_new_file_without_a_header_may_lack_the_labels(tmp_path):
    data = loaded(tmp_path, UCR.replace("up", "1").replace("down", "2"), target=0)
    new = tmp_path / "new.csv"
    new.write_text("0.5,1,2\n1,2\n")
    assert data.read_new_rows(new)[0].lengths.tolist() == [3, 2]
    new.write_text("7,1,2\n1,2\n")
    with pytest.raises(ValueError, match="keep column 0 for the label"):
        data.read_new_rows(new)


def test_groups_stay_together_and_long_sequences_are_cut(tmp_path):
    text = lines("who,v,label", lambda k, s, y: f"p{k // 4},{k // 4} 1 2 3,{y}")
    data = loaded(tmp_path, text, group="who", max_length=2)
    firsts = [{float(own[0]) for own in sequences_of(x)} for x, _ in data.splits.values()]
    assert sum(map(len, firsts)) == len(set.union(*firsts)) == 5
    assert data.facts()["max_length"] == 2


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (lines("a,b,label", lambda k, s, y: f"{s},{s[::-1]},{y}", DNA), {}, "data.sequence=a or"),
        (
            lines("id,x1,x2,x3,label", lambda k, s, y: f"{k},1,2,3,{y}\n{k},2,3,4,{y}"),
            {},
            "unclear.*data.id=id.*data.layout=wide",
        ),
        (lines(f"{numbered('t')},label", lambda k, s, y: f"{joined(s[:, 0])},{y}"), {}, "uneven"),
        (
            lines(
                f"label,{joined(f'2024-0{m}-1{d}' for m in (1, 2) for d in range(4))}",
                lambda k, s, y: f"{y},{padded(s[:, 0], '')}",
            ),
            {},
            "unclear.*data.layout=wide",
        ),
        (UCR, {}, "no column 'label'(.|\n)*data.target=0"),
        (f"label,{numbered('t')}\n{UCR}", {"target": 0}, "only the first row has the label"),
        (UCR + "up,1,oops,3\n", {"target": 0}, "row 21.*'oops' is not a number"),
        (LONG + "s0,0,1,1,up\n", {}, "row 122.*repeated within its sequence"),
        (LONG + "s0,,1,1,up\n", {}, "row 122.*is no time"),
        (LONG + "s0,9,1,1,down\n", {}, "row 122: the label differs"),
        (LONG + ",9,1,1,down\n", {}, "row 122.*names no sequence"),
        (TS + "1,2:up\n", {"name": "a.ts"}, "row 25: 2 part"),
        (TS.replace("Stamps false", "Stamps true"), {"name": "a.ts"}, "time stamps"),
        (UCR.replace("down", "up"), {"target": 0}, "1 class"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_refusals_name_the_cause(tmp_path, text, options, message):
    with pytest.raises(ValueError, match=message):
        loaded(tmp_path, text, **options)


def test_a_changed_training_file_is_refused(tmp_path):
    data = loaded(tmp_path, UCR, target=0)
    later = LabelledSequences(data.path, 0)
    later.load_state_dict(data.state_dict())
    data.path.write_text(UCR + "up,1,2\n")
    with pytest.raises(ValueError, match="has changed since training"):
        later.setup()
