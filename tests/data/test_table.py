import numpy as np
import pandas as pd
import pytest
import torch
from torch.testing import assert_close

from qtorch.data import Table

RNG = np.random.default_rng(0)
CLEAN = pd.DataFrame(
    {
        "width": RNG.normal(size=30).round(2),
        "price": (1000 + 900 * RNG.random(30)).round(2),
        "colour": ["red", "green", "dark, blue"] * 10,
        "label": ["yes", "no"] * 15,
    }
)
TEXT = CLEAN.to_csv(index=False)


def splits(path, **options):
    table = Table(path, **{"target": "label"} | options)
    table.setup()
    return table.splits


def saved(folder, text, name="t.csv"):
    (folder / name).write_bytes(text.encode() if isinstance(text, str) else text)
    return folder / name


VARIANTS = {
    "tabs": CLEAN.to_csv(index=False, sep="\t"),
    "semicolons and decimal commas": CLEAN.to_csv(index=False, sep=";", decimal=","),
    "quoted decimal commas": CLEAN.to_csv(index=False, decimal=","),
    "thousands": CLEAN.to_csv(index=False, float_format="{:,.2f}".format),
    "byte order mark and CRLF": "\ufeff" + TEXT.replace("\n", "\r\n"),
    "empty rows": TEXT.replace("no\n", "no\n\n,,,\n"),
    "title": "Survey, spring; final\nlabel\n\n" + TEXT,
    "letter case and spaces": TEXT.replace("label", " LABEL ").replace("yes", "Yes ", 3),
    "trailing separators": TEXT.replace("\n", ",,\n"),
    "full-width letters and a full stop": TEXT.replace("yes", "\uff59es.", 1),
    "empty column": CLEAN.assign(remarks="").to_csv(index=False),
    "named row numbers": CLEAN.to_csv(index_label="Id"),
    "row numbers": CLEAN.to_csv(),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_variant_gives_the_clean_files_result(tmp_path, name):
    assert_close(splits(saved(tmp_path, VARIANTS[name], "v.CSV")), splits(saved(tmp_path, TEXT)))


def test_parquet_and_npz(tmp_path):
    CLEAN.to_parquet(tmp_path / "t.parquet")
    texts = {name: CLEAN[name].to_numpy(str) for name in ("colour", "label")}
    np.savez(tmp_path / "t.npz", x=CLEAN[["width", "price"]].to_numpy(), **texts)
    for name in ("t.parquet", "t.npz"):
        assert_close(splits(tmp_path / name), splits(saved(tmp_path, TEXT)))


def test_scaler_sees_only_the_training_split(tmp_path):
    found = splits(saved(tmp_path, TEXT))
    deviation, mean = torch.std_mean(found["train"][0], dim=0, correction=0)
    assert_close((mean, deviation), (torch.zeros(5), torch.ones(5)))
    everything = torch.cat([x for x, _ in found.values()])
    assert len(everything.unique(dim=0)) == 30
    assert everything.mean(0).abs().max() > 1e-3
    assert found["test"][1].tolist().count(1) == 3


def test_new_rows_are_read_like_the_training_file(tmp_path):
    frame = CLEAN[["price", "label"]].assign(gene=["AA", "Aa", "aa"] * 10)
    path = saved(tmp_path, frame.to_csv(index=False, sep=";", decimal=","))
    table = Table(path, "label", keep_case=True)
    table.setup()
    rows = table.read_inputs(saved(tmp_path, "price;gene\n1.500;Aa\n", "new.csv"))
    unscaled = rows.double() * torch.tensor(table.schema["scale"]) + torch.tensor(
        table.schema["mean"]
    )
    assert_close(unscaled.float(), torch.tensor([[1500.0, 0, 1, 0]]), atol=1e-3, rtol=0)


def with_cell(row, column, value):
    frame = CLEAN.astype(object)
    frame.loc[row, column] = value
    return "Title\n" + frame.to_csv(index=False)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (with_cell(4, "width", ""), "row 7, column 'width': '' is missing"),
        (with_cell(4, "width", "1.2 cm"), "row 7, column 'width': '1.2 cm' is not a number"),
        (with_cell(4, "width", "0,5"), "row 7, column 'width': '0,5' is not a number"),
        (with_cell(4, "width", "1e999"), "row 7, column 'width'.*not finite"),
        (with_cell(0, "label", "N/A"), "row 3, column 'label'.*is missing"),
        (with_cell(0, "label", "NA"), "row 3, column 'label'.*is missing"),
        (CLEAN.assign(gene=["AA", "Aa", "aa"] * 10).to_csv(), "'gene'.*data.keep_case"),
        (TEXT.replace('"dark, blue"', "dark, blue"), "row 4: 5 cells under a header of 4"),
        (TEXT.replace("label", "class"), r"no column 'label'; its columns are \['width'"),
        (TEXT.replace("price", "Width"), "two columns named 'width'"),
        ("a;label\n" + "1,250;x\n2,500;y\n" * 9, "row 2, column 'a'.*set data.decimal"),
        (CLEAN.assign(label="yes").to_csv(), "1 class"),
        (CLEAN.assign(name=[f"n{k}" for k in range(30)]).to_csv(), "'name'.*data.drop"),
        (TEXT.replace("red", "rosé").encode("cp1252"), "not utf-8-sig text.*data.encoding"),
        ("a,label\n1,0.5\n2,0.7\n", "2 rows cannot be split"),
        ("a,label\n", "no rows"),
        ("", "is empty"),
    ],
)
def test_problem_is_named(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        splits(saved(tmp_path, text))
