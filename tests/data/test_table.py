import re
import shlex

import numpy as np
import pandas as pd
import pytest
import torch
from hydra.core.override_parser.overrides_parser import OverridesParser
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


def loaded(path, **options):
    table = Table(path, **{"target": "label"} | options)
    table.setup()
    return table


def splits(path, **options):
    return loaded(path, **options).splits


def notes(table):
    return {row["column"]: f"{row['used as']}: {row['note']}" for row in table.column_notes()}


def unscaled(table, rows):
    return rows.double().numpy() * table.schema["scale"] + table.schema["mean"]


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
    "padding after quotes": TEXT.replace('blue",', 'blue"  , '),
    "empty column": CLEAN.assign(remarks="").to_csv(index=False),
    "named row numbers": CLEAN.to_csv(index_label="Id"),
    "row numbers": CLEAN.to_csv(),
    "runs of spaces": CLEAN.to_csv(index=False, sep=" ").replace(" ", "   "),
    "totals": CLEAN.to_csv() + "Total,3.5,40000.5,,30\n",
    "units": TEXT.replace("label\n", "label\ncm,EUR,,\n"),
    "rows without a target": TEXT + "0.5,1200.5,red,?\n0.1,1300.5,pink,\n",
    "names and dates": CLEAN.assign(
        name=[f"Smith, {k}th" for k in range(30)], day=pd.date_range("2020-01-01", periods=30)
    ).to_csv(index=False),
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
    assert unscaled(table, rows)[0] == pytest.approx([1500, 0, 1, 0], abs=1e-3)


def with_cell(row, column, value):
    frame = CLEAN.astype(object)
    frame.loc[row, column] = value
    return "Title\n" + frame.to_csv(index=False)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (with_cell(4, "width", "1.2 cm"), "row 7, column 'width': '1.2 cm' is not a number"),
        (with_cell(4, "width", "0,5"), "row 7, column 'width': '0,5' is not a number"),
        (with_cell(4, "width", "1e999"), "row 7, column 'width'.*not finite"),
        (CLEAN.assign(width=CLEAN.width.map("{} kg".format)).to_csv(), "'width'.* not a number"),
        (CLEAN.assign(width=CLEAN.price.map("({})".format)).to_csv(), "'width'.* not a number"),
        (CLEAN.assign(label=["CO", "Co", "Ni"] * 10).to_csv(), "'CO' and 'Co'.*data.keep_case"),
        (CLEAN.assign(gene=["SHH", "Shh"] * 15).to_csv(), "'SHH' and 'Shh'.*data.keep_case"),
        (CLEAN.assign(label="?").to_csv(), "no row has a value in column 'label'"),
        (TEXT.replace("red,", "", 1), "row 2: 3 cells under a header of 4"),
        (TEXT.replace("red", '"red', 1), "check its quotes"),
        (CLEAN.to_csv(index_label=False), "row 2: 5 cells under a header of 4"),
        ("a;label\n" + "1.250;x\n2.500;y\n" * 9, "row 2, column 'a'.*set data.decimal"),
        ("a,label\n" + "950,x\n2.500,y\n" * 9, "row 3, column 'a'.*set data.decimal"),
        (CLEAN.assign(gene=["AA", "Aa", "aa"] * 10).to_csv(), "'gene'.*data.keep_case"),
        (TEXT.replace('"dark, blue"', "dark, blue"), "row 4: 5 cells under a header of 4"),
        (TEXT.replace("label", "class"), r"no column 'label'; its columns are \['width'"),
        (TEXT.replace("price", "width"), "two columns named 'width'"),
        ("a;label\n" + "1,250;x\n2,500;y\n" * 9, "row 2, column 'a'.*set data.decimal"),
        (CLEAN.assign(label="yes").to_csv(), "1 class"),
        (CLEAN[["label"]].to_csv(index_label="id"), "is a feature.*'id': named like an identifier"),
        (TEXT.replace("red", "rosé").encode("cp1252"), "not utf-8-sig text.*data.encoding"),
        ("a,label\n1,0.5\n2,0.7\n", "2 rows cannot be split"),
        pytest.param("a,label\n" + "x" * 200_000, "field limit", id="endless cell"),
        ("a,label\n", "no rows"),
        ("", "is empty"),
    ],
)
def test_problem_is_named(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        splits(saved(tmp_path, text))


def test_one_refusal_lists_all_problems_and_its_override_mends_them(tmp_path):
    frame = CLEAN.assign(**{"it's, $(odd)": CLEAN.width}).astype(object)
    frame.loc[3, "price"] = "ask"
    frame.loc[9, "it's, $(odd)"] = "<0.1"
    path = saved(tmp_path, frame.to_csv(index=False))
    with pytest.raises(ValueError, match=r"(?s)row 5, column 'price'.*row 11, column") as caught:
        loaded(path)
    for option, width in {"drop": 4, "missing": 6}.items():
        typed = re.search(rf"'data.{option}=.*\]'", str(caught.value))[0]
        value = OverridesParser.create().parse_override(shlex.split(typed)[0]).value()
        assert splits(path, **{option: value})["train"][0].shape[1] == width


@pytest.mark.filterwarnings("ignore:column")
def test_gaps_are_filled_from_the_training_split_alone(tmp_path):
    frame = CLEAN.assign(width=np.arange(30) + 0.5).astype(object)
    frame.loc[::4, "width"] = ["", "?", "NA", "-200"] * 2
    frame.loc[1, "colour"] = "?"
    table = loaded(saved(tmp_path, frame.to_csv(index=False)), missing=[-200])
    widths = {name: unscaled(table, x)[:, 0] for name, (x, _) in table.splits.items()}
    mean = np.mean([value for value in widths["train"] if abs(value % 1 - 0.5) < 1e-4])
    assert np.isclose(np.concatenate(list(widths.values())), mean).sum() == 8
    assert table.schema["features"]["colour"] == ["dark, blue", "green", "red"]
    assert notes(table)["width"].count("8 gap(s) ('', '?', 'NA', '-200') filled") == 1


def test_a_column_that_training_never_sees_stays_zero(tmp_path):
    test_price = unscaled(table := loaded(saved(tmp_path, TEXT)), table.splits["test"][0])[0, 1]
    frame = CLEAN.assign(rare=np.where(abs(CLEAN.price - test_price) < 1e-3, 5e6, np.nan))
    assert not splits(saved(tmp_path, frame.to_csv()))["test"][0][:, -1].any()


def test_categorical_takes_cells_as_written(tmp_path):
    frame = CLEAN.assign(doors=["2", "4", "5more"] * 10, region=["NA", "EU"] * 15)
    table = loaded(saved(tmp_path, frame.to_csv()), categorical=["doors", "region"])
    assert table.schema["features"]["doors"] == ["2", "4", "5more"]
    assert table.schema["features"]["region"] == ["EU", "NA"]


HOLES = np.delete(np.arange(36), [2, 3, 11, 17, 25, 31])
SCATTERED = RNG.choice(10**6, 30, replace=False)
IDENTIFIERS = {
    "holes": ("obs", HOLES),
    "shuffled": ("obs", RNG.permutation(HOLES) + 1000),
    "floats": ("obs", HOLES.astype(float)),
    "one repeated": ("obs", np.sort([*HOLES[1:], 5])),
    "sparse and ordered": ("obs", np.sort(SCATTERED)),
    "sparse and named": ("Sample code number", SCATTERED),
    "repeated for each visit": ("PatientID", np.arange(30) // 3),
    "pandas index": ("", SCATTERED),
    "pandas index, saved twice": ("Unnamed: 0", SCATTERED),
    "codes": ("ticket", [f"PC {k}" if k % 4 == 0 else k for k in SCATTERED]),
}


@pytest.mark.filterwarnings("ignore:column")
@pytest.mark.parametrize("kind", IDENTIFIERS)
def test_identifier_is_ignored_unless_kept(tmp_path, kind):
    name, values = IDENTIFIERS[kind]
    path = saved(tmp_path, CLEAN.set_axis(values).to_csv(index_label=name))
    table = loaded(path)
    assert list(table.schema["features"]) == ["width", "price", "colour"]
    name = name or "Unnamed: 0"
    assert re.match("ignored: .*data.keep", notes(table)[name])
    assert name in loaded(path, keep=[name]).schema["features"]


def test_distinct_measurements_stay_and_a_guess_is_announced(tmp_path):
    frame = CLEAN.assign(Id=CLEAN.width / 7, amount_paid=SCATTERED, year=range(1990, 2020))
    with pytest.warns(UserWarning, match="identifier") as caught:
        table = loaded(saved(tmp_path, frame.to_csv(index=False)))
    assert list(table.schema["features"])[3:] == ["Id", "amount_paid"]
    assert ["data.drop" in str(warning.message) for warning in caught] == [True, False]


@pytest.mark.parametrize("target", ["label", "yes", "no", str(CLEAN.price[0])])
def test_a_data_row_is_never_the_header(tmp_path, target):
    path = saved(tmp_path, CLEAN.to_csv(index=False, header=False))
    with pytest.raises(ValueError, match=r"data\.header=false"):
        loaded(path, target=target)
    assert_close(splits(path, target=3, header=False), splits(saved(tmp_path, TEXT)))


@pytest.mark.parametrize("names", [[0, 1, 2, 3], [0, 1, 2, "yes"], ["CO", "Co", "c", "yes"]])
def test_unusual_headers(tmp_path, names):
    path = saved(tmp_path, CLEAN.set_axis(names, axis=1).to_csv())
    assert_close(splits(path, target=names[3]), splits(saved(tmp_path, TEXT)))


def test_bad_binary_files_are_named(tmp_path):
    np.savez(tmp_path / "twice.npz", x=np.eye(30)[:, :2], x1=CLEAN.width, label=np.arange(30) % 2)
    np.savez(tmp_path / "short.npz", x=np.zeros(3), label=np.zeros(4))
    np.savez(tmp_path / "pickled.npz", label=np.array([None, 1]))
    for name, message in {
        "twice.npz": "two columns named 'x1'",
        "short.npz": "one length",
        "pickled.npz": "pickled.npz cannot be read",
        saved(tmp_path, TEXT, "text.npz").name: "text.npz cannot be read",
        saved(tmp_path, TEXT, "text.parquet").name: "text.parquet cannot be read",
    }.items():
        with pytest.raises(ValueError, match=message):
            loaded(tmp_path / name)


def test_parquet_with_gaps_and_dates(tmp_path):
    frame = CLEAN.assign(day=pd.date_range("2020-01-01", periods=30), count=[1, None, 3] * 10)
    frame.loc[2, ["width", "colour"]] = None
    frame.loc[5, "label"] = None
    frame.astype({"colour": "category", "count": "Int64"}).to_parquet(tmp_path / "t.parquet")
    assert_close(splits(tmp_path / "t.parquet"), splits(saved(tmp_path, frame.to_csv())))


@pytest.mark.parametrize(
    ("text", "price"),
    [
        ("width;price;colour;remark\n1;1.250;red;3,5\n", 1.25),
        ("width;price;colour\n0,5;1,250;red\n", 1.25),
        ("width;price;colour\n1;1,250;red\n", 1250),
    ],
)
def test_only_features_can_change_the_decimal_mark_of_new_rows(tmp_path, text, price):
    table = loaded(saved(tmp_path, TEXT))
    assert unscaled(table, table.read_inputs(saved(tmp_path, text)))[0, 1] == pytest.approx(
        price, abs=1e-3
    )


def test_new_rows_that_mix_decimal_marks_are_refused(tmp_path):
    table = loaded(saved(tmp_path, TEXT))
    with pytest.raises(ValueError, match="'0,5' is not a number"):
        table.read_inputs(saved(tmp_path, "width;price;colour\n0,5;1.250;red\n"))


def test_new_rows_without_a_header_may_lack_the_target(tmp_path):
    frame = CLEAN[["label", "width", "price"]].assign(name=[f"n{k}" for k in range(30)])
    table = loaded(saved(tmp_path, frame.to_csv(index=False, header=False)), target=0, header=False)
    for text in ("yes,0.5,1200,Ann\n", "0.5,1200,Ann\n"):
        rows = table.read_inputs(saved(tmp_path, text))
        assert unscaled(table, rows)[0] == pytest.approx([0.5, 1200], abs=1e-3)
    with pytest.raises(ValueError, match="has 2 columns, but the training file had 4"):
        table.read_inputs(saved(tmp_path, "0.5,1200\n"))


@pytest.mark.parametrize("set_up_first", [False, True])
def test_a_stored_schema_outlives_the_rules_that_chose_it(tmp_path, set_up_first):
    """The first release took a row number with holes for a feature, and stored only these keys."""
    path = saved(tmp_path, CLEAN.set_axis(HOLES).to_csv(index_label="id"))
    old = loaded(path, keep=["id"])
    keys = ("features", "classes", "mean", "scale", "digest", "decimal")
    table = loaded(path) if set_up_first else Table(path, "label")
    table.load_state_dict({key: old.schema[key] for key in keys})
    table.setup()
    assert_close(table.splits, old.splits)
    saved(tmp_path, CLEAN.set_axis(HOLES + 1).to_csv(index_label="id"))
    with pytest.raises(ValueError, match="has changed since training"):
        loaded(path).load_state_dict(old.state_dict())


@pytest.mark.parametrize(("mark", "cell"), [(-99.9, "-99,90"), (-200.0, "-200"), (999, "9,99E2")])
def test_a_gap_code_matches_however_it_is_written(tmp_path, mark, cell):
    text = CLEAN.to_csv(index=False, sep=";", decimal=",") + f"{cell};1200;red;yes\n"
    assert "1 gap(s)" in notes(loaded(saved(tmp_path, text), missing=[mark]))["width"]


def test_numbers_among_many_dashes_do_not_become_labels(tmp_path):
    frame = CLEAN.assign(dose=["-"] * 20 + [0.5, 1.5, 2, 4, 8] * 2)
    with pytest.raises(ValueError, match="'-' is not a number"):
        loaded(saved(tmp_path, frame.to_csv()))


def test_spaces_in_a_header_cannot_shift_the_columns(tmp_path):
    rows = CLEAN[["width", "price"]].to_csv(index=False, header=False, sep=" ")
    with pytest.raises(ValueError, match="2 cells under a header of 3"):
        loaded(saved(tmp_path, "# width price\n" + rows), target="width")


def test_new_rows_without_a_header_keep_the_separator(tmp_path):
    text = CLEAN[["width", "label"]].to_csv(index=False, header=False, sep=";", decimal=",")
    table = loaded(saved(tmp_path, text), target=1, header=False)
    rows = table.read_inputs(saved(tmp_path, "0,5\n1,25\n"))
    assert unscaled(table, rows)[:, 0] == pytest.approx([0.5, 1.25], abs=1e-3)


def test_a_first_row_with_gaps_is_no_title(tmp_path):
    table = loaded(saved(tmp_path, CLEAN.to_csv(index=False, header=False)), target=3, header=False)
    assert len(table.read_inputs(saved(tmp_path, "0.5,,\n0.1,1200,red\n"))) == 2


def test_a_respelled_label_of_a_new_row_is_noted(tmp_path):
    table = loaded(saved(tmp_path, CLEAN.assign(gas=["CO", "NO"] * 15).to_csv()))
    table.read_inputs(saved(tmp_path, "gas,colour,price,width\nCo,red,1200,1\n"))
    assert "'Co' read as 'CO'" in notes(table)["gas"]


@pytest.mark.parametrize(
    ("line", "first_cell"),
    [
        ("1 to 5,0 to 3,", "1 to 5"),
        ("1 to 5\t0 to 3\t", "1 to 5"),
        ("5 kg, 3 kg, ", "5 kg"),
        ("a;b,c,", "a;b"),
        ("a, b\tc\t", "a, b"),
        ("1 234,5;1.234,5;", "1 234,5"),
        ("1,5 2,5 ", "1,5"),
        ("1.5   2\t", "1.5"),
    ],
)
def test_separator_is_found_without_a_header(tmp_path, line, first_cell):
    path = saved(tmp_path, f"{line}yes\n{line}no\n" * 9)
    with pytest.raises(ValueError, match=r"data\.header=false data\.target=2"):
        loaded(path)
    table = loaded(path, header=False, target=2, categorical=[0])
    assert table.schema["features"]["0"] == [first_cell]
    assert table.schema["classes"] == ["no", "yes"]


def test_a_single_new_row_is_no_total(tmp_path):
    table = loaded(saved(tmp_path, TEXT))
    assert len(table.read_inputs(saved(tmp_path, "firm,width,price,colour\nTotal,1,9,red\n"))) == 1


def test_a_schema_of_the_first_release_keeps_a_last_row_named_total(tmp_path):
    table = loaded(saved(tmp_path, TEXT))
    del table.schema["width"], table.schema["separator"]
    text = "firm,width,price,colour\nA,1,9,red\nB,1,9,red\nTotal,1,9,red\n"
    assert len(table.read_inputs(saved(tmp_path, text))) == 3


def test_a_label_of_a_single_row_is_pointed_out(tmp_path):
    table = loaded(saved(tmp_path, TEXT.replace("yes", "**yes**", 1)))
    assert "in one row only, such as ['**yes**']" in notes(table)["label"]
