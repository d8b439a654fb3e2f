import numpy as np
import pandas as pd
import pytest
import torch

from qtorch.data.bits.strings import BitStrings

ROWS = [(["red", "green", "blue"][k % 3], k % 2, f"{k % 7:04b}") for k in range(60)]
HEADER = "colour,flag,code"
LINES = [",".join(map(str, row)) for row in ROWS]


def load(tmp_path, lines, **options):
    path = tmp_path / "rows.csv"
    path.write_text("\n".join(lines))
    data = BitStrings(path, **options)
    data.setup()
    return data


def all_rows(data):
    bits, conditions = map(torch.cat, zip(*data.splits.values(), strict=True))
    return sorted(tuple(row.values()) for row in data.describe_rows(bits, conditions))


def notes(data):
    return {row["column"]: row["note"] for row in data.column_notes()}


@pytest.mark.parametrize(
    "lines",
    [
        [HEADER, *LINES],
        LINES,
        ["0,1,2", *LINES],
        ["My survey", "", HEADER, *LINES, ",,"],
        ["My survey,,", *LINES],
        [line.replace(",", ";") for line in [HEADER, *LINES]],
        [HEADER, *LINES[:-1], LINES[-1].upper()],
        [HEADER, LINES[0].replace(",0,", ",0.0,"), *LINES[1:]],
        [f"id,{HEADER}", *(f"{k},{line}" for k, line in enumerate(LINES))],
    ],
)
def test_rows_come_back_as_they_were(tmp_path, lines):
    data = load(tmp_path, lines)
    assert data.facts()["n_wires"] == 2 + 1 + 4
    assert all_rows(data) == sorted(ROWS)


@pytest.mark.parametrize("above", [[], ["bits"], ["0"], ["Shots of run 7", "# 2026", "bits"]])
def test_a_file_of_bit_strings(tmp_path, above):
    strings = [f"{k * 2654435761 % 2**30:030b}" for k in range(40)]
    assert all_rows(load(tmp_path, above + strings)) == [(text,) for text in sorted(strings)]


def test_stored_numbers_and_gaps(tmp_path):
    bits = np.random.default_rng(0).integers(2, size=(40, 5))
    np.savez(tmp_path / "bits.npz", x=bits)
    pd.DataFrame({"a": [1, 2, None, 2] * 10}, dtype="Int64").to_parquet(tmp_path / "a.parquet")
    for name, expected in [("bits.npz", bits.tolist()), ("a.parquet", [[1], [2], [""], [2]] * 10)]:
        data = BitStrings(tmp_path / name)
        data.setup()
        bits, conditions = map(torch.cat, zip(*data.splits.values(), strict=True))
        found = [list(row.values()) for row in data.describe_rows(bits, conditions)]
        assert sorted(found, key=str) == sorted(expected, key=str)


def test_any_bits_give_valid_labels(tmp_path):
    data = load(tmp_path, ["size", *["10", "11", "100", "XL", "S"] * 8])
    bits = (torch.arange(8)[:, None] >> torch.arange(3) & 1).to(torch.uint8)
    rows = data.describe_rows(bits, torch.zeros(8, dtype=torch.int64))
    assert {row["size"] for row in rows} == {10, 11, 100, "XL", "S"}


def test_conditions_keep_their_place_among_the_columns(tmp_path):
    data = load(tmp_path, [HEADER, *LINES], given=["flag", "colour"])
    assert (data.facts()["n_wires"], data.facts()["n_conditions"]) == (4, 6)
    assert all_rows(data) == sorted(ROWS)


def test_a_label_that_training_never_sees_is_reported_or_refused(tmp_path):
    held_out = int(np.random.default_rng(0).permutation(60)[-1])
    lines = [HEADER, *LINES[:held_out], "pink,0,0000", *LINES[held_out + 1 :]]
    assert "['pink'] only in held-out rows" in notes(load(tmp_path, lines))["colour"]
    (new := tmp_path / "new.csv").write_text("\n".join(lines))
    with pytest.raises(ValueError, match=f"row {held_out + 2}, column 'colour': 'pink' is none"):
        load(tmp_path, [HEADER, *LINES]).use_as_test(new)


def test_a_changed_file_is_refused(tmp_path):
    data = BitStrings(tmp_path / "rows.csv")
    data.load_state_dict(load(tmp_path, [HEADER, *LINES]).state_dict())
    load(tmp_path, [HEADER, *LINES[::-1]])
    with pytest.raises(ValueError, match="has changed since training"):
        data.setup()


@pytest.mark.parametrize(
    ("lines", "options", "message"),
    [
        ([HEADER, *LINES, "red,1,11"], {}, "row 62, column 'code': '11' is no string of 4 bits"),
        ([HEADER, *LINES, "red,1,01x1"], {}, "'01x1' is no string of 4 bits"),
        (["pink,1,0001", *LINES], {}, "could be a header or data"),
        ([HEADER, *LINES], {"given": "site"}, "there is no column 'site'"),
        ([HEADER, *LINES], {"given": ["colour", "code"]}, "21 combinations"),
        (["x", *(f"{k}.5" for k in range(50))], {}, "50 different values"),
        ([HEADER, *LINES[:7]], {}, "too few"),
    ],
)
def test_refusals(tmp_path, lines, options, message):
    with pytest.raises(ValueError, match=message):
        load(tmp_path, lines, **options)


def test_public_data():
    stripes, digits = BitStrings(name="bars_and_stripes", side=4), BitStrings(given="label")
    assert (stripes.facts()["width"], digits.facts()["n_conditions"]) == ("narrow", 10)
    assert len(stripes.splits["test"][0].unique(dim=0)) == 2 * 2**4 - 2
    assert [len(bits) for bits, _ in digits.train_dataloader()] == [256] * 50
