"""Made-up rows in the shapes in which well-known public tables are downloaded."""

import numpy as np
import pytest

from qtorch.data import Table

ROWS = 60


def gappy(k, value, gap=""):
    return gap if k % 10 == 3 else value


# Name: header, row k with the random number r, options, the features, the rows used.
TABLES = {
    "titanic": (
        "PassengerId,Survived,Pclass,Name,Sex,Age,Ticket,Fare,Cabin,Embarked",
        lambda k, r: (
            f'{k + 1},{k % 2},{k % 3 + 1},"Roe, Mr. {"J" * k}",{["male", "female"][k // 7 % 2]},'
            f"{gappy(k, 20 + k % 9)},{'' if k % 4 else 'A/5 '}{21171 + k * k},{r * 70:.4f},"
            f"{'' if k % 5 else f'C{k}'},{gappy(k, 'SCQ'[k % 3])}"
        ),
        {"target": "Survived"},
        "Pclass Sex Age Fare Embarked",
        ROWS,
    ),
    "adult": (
        "|1x3 Cross validator",
        lambda k, r: (
            f"{25 + k % 20}, {gappy(k, ['Private', 'State-gov'][k % 2], '?')}, "
            f"{['11th', 'Some-college', '7th-8th'][k % 3]}, {['<=50K.', '>50K.'][k // 30]}"
        ),
        {"target": 3, "header": False},
        "0 1 2",
        ROWS,
    ),
    "iris": (
        "",
        lambda k, r: f"{4 + r:.1f},{2 * r:.1f},Iris-{['setosa', 'virginica'][k // 30]}",
        {"target": 2, "header": False},
        "0 1",
        ROWS,
    ),
    "wine quality": (
        '"acidity";"density";"quality"',
        lambda k, r: f"{7 + k % 3};{0.99 + r / 100:.3f};{5 + k % 3}",
        {"target": "quality"},
        "acidity density",
        ROWS,
    ),
    "breast cancer": (
        '"id","diagnosis","radius_mean",',
        lambda k, r: f"{int(r * 1e8)},{'MB'[k % 2]},{10 + 9 * r:.2f}",
        {"target": "diagnosis"},
        "radius_mean",
        ROWS,
    ),
    "auto mpg": (
        "",
        lambda k, r: (
            f"{15 + 9 * r:.1f}   {4 + k % 3}   {gappy(k, f'{90 + k % 7}.00', '?')}      "
            f'{3500 + k % 11}.\t"ford model {k}, (sw)"'
        ),
        {"target": 0, "header": False},
        "1 2 3",
        ROWS,
    ),
    "penguins": (
        '"","species","bill_length_mm","sex","year"',
        lambda k, r: (
            f'"{k + 1}","{["Adelie", "Gentoo"][k // 30]}",{gappy(k, f"{39 + r:.1f}", "NA")},'
            f"{'.' if k == 8 else gappy(k, ['male', 'female'][k % 2], 'NA')},{2007 + k // 20}"
        ),
        {"target": "species"},
        "bill_length_mm sex year",
        ROWS,
    ),
    "california housing": (
        "longitude,total_bedrooms,median_house_value,ocean_proximity",
        lambda k, r: (
            f"{-122 - r:.2f},{gappy(k, f'{129 + k % 17}.0')},{int(r * 4000)}00.0,"
            f"{['NEAR BAY', '<1H OCEAN'][k % 2]}"
        ),
        {"target": "median_house_value"},
        "longitude total_bedrooms ocean_proximity",
        ROWS,
    ),
    "bank marketing": (
        '"job";"pdays";"euribor3m";"emp.var.rate";"y"',
        lambda k, r: (
            f'"{["admin.", "unknown"][k % 2]}";{gappy(k, -1, 339)};{4 + r:.3f};{r:.1f};'
            f'"{["no", "yes"][k // 30]}"'
        ),
        {"target": "y"},
        "job pdays euribor3m emp.var.rate",
        ROWS,
    ),
    "heart disease": (
        "",
        lambda k, r: f"{40 + k % 25}.0,{3 * r:.1f},{gappy(k, f'{k % 4}.0', '?')},{k // 12}",
        {"target": 3, "header": False},
        "0 1 2",
        ROWS,
    ),
    "air quality": (
        "Date;Time;CO(GT);T;;",
        lambda k, r: (
            f"{1 + k % 28:02}/{3 + k // 28:02}/2004;{k % 24:02}.00.00;"
            f"{gappy(k, f'{k % 3},{k % 7}', '-200,0')};{gappy(k + 1, f'1{k % 9},{k % 4}', -200)};;"
            + "\n;;;;;"
            * (k == ROWS - 1)
        ),
        {"target": "CO(GT)", "missing": [-200]},
        "Time T",
        ROWS - 6,
    ),
}


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("name", TABLES)
def test_table_as_downloaded(tmp_path, name):
    header, row, options, features, n_rows = TABLES[name]
    rows = map(row, range(ROWS), np.random.default_rng(0).random(ROWS))
    (tmp_path / "t.data").write_text("\n".join([header, *rows, "\n"]))
    table = Table(tmp_path / "t.data", **options)
    table.setup()
    assert list(table.schema["features"]) == features.split()
    assert sum(len(y) for _, y in table.splits.values()) == n_rows
    assert all(x.isfinite().all() for x, _ in table.splits.values())
    assert all(row["note"] for row in table.column_notes() if row["used as"] == "ignored")
