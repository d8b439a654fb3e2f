"""Keep the tables in docs/results/ equal to the stored results of comparisons.

`python -m scripts.results NAME FOLDER` stores a finished comparison in docs/results/data/NAME/.
With or without those arguments, it then rewrites every table. A page asks for one like this:

    <!-- scores: {of: hybrid_digits, columns: {test/acc: Accuracy}} -->
    <!-- end -->

`scores` gives means over seeds from results.csv, `verdicts` the paired differences, and `table`
one of a run's own tables or curves by its `title`. `where` keeps the rows in which each named
column matches a regular expression, and several names in `of` join their rows.
"""

import argparse
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import yaml

from qtorch.runs.spreadsheet import to_csv
from qtorch.runs.summary import REFERENCE_MARKS, Model, Row, Summary
from qtorch.tasks.statistics import Estimate, estimate

PAGES = Path(__file__).parents[1] / "docs" / "results"
DATA = PAGES / "data"
_BLOCK = re.compile(
    r"^(<!-- (scores|verdicts|table): (\{.*?\}) -->)\n.*?^<!-- end -->", re.S | re.M
)


def store(name: str, folder: Path) -> None:
    """Times are left out, as they depend on the machine and on what else it was doing."""
    summary = Summary(folder)
    runs = summary.results_by_run()
    if unfinished := [row for row in runs if row["status"] != "finished"]:
        raise ValueError(f"{folder} has unfinished runs, such as one of {unfinished[0]['model']}")
    files = {
        "results": [{k: v for k, v in row.items() if "seconds" not in k} for row in runs],
        "verdicts": list(map(_with_margin, summary.differences())),
    }
    asked = {options["title"] for options in _requests("table") if name in options["of"].split()}
    for title in asked:
        files[_slug(title)] = [row for model in summary.models for row in _own_rows(model, title)]
    (DATA / name).mkdir(exist_ok=True)
    for stem, rows in files.items():
        if rows:
            (DATA / name / f"{stem}.csv").write_text(to_csv(rows), encoding="utf-8")


def _with_margin(row: Row) -> Row:
    mean, margin = row["difference"] or ("", "")
    return row | {"difference": mean, "margin": margin}


def _own_rows(model: Model, title: str) -> list[Row]:
    """The table of the model's first seed, or the mean of its curves over seeds."""
    findings = [run.findings() for run in model.finished.values()]
    if title in findings[0]["tables"]:
        return [{"run": model.name} | row for row in findings[0]["tables"][title]]
    curves = [found["curves"][title] for found in findings if title in found["curves"]]
    if not curves:
        return []
    means = {
        name or curves[0]["y_label"]: np.mean([curve["lines"][name] for curve in curves], axis=0)
        for name in curves[0]["lines"]
    }
    return [
        {"run": model.name, curves[0]["x_label"]: x} | {n: float(y[k]) for n, y in means.items()}
        for k, x in enumerate(curves[0]["x"])
    ]


def _requests(kind: str) -> Iterator[dict[str, Any]]:
    for page in sorted(PAGES.glob("*.md")):
        for _, found, options in _BLOCK.findall(page.read_text("utf-8")):
            if found == kind:
                yield yaml.safe_load(options)


def render(page: str) -> str:
    """The page with each of its tables made anew."""
    builders: dict[str, Callable[..., list[Row]]]
    builders = {"scores": _scores, "verdicts": _verdicts, "table": _table}

    def block(match: re.Match[str]) -> str:
        rows = builders[match[2]](**yaml.safe_load(match[3]))
        return f"{match[1]}\n\n{_markdown(rows)}\n<!-- end -->"

    return _BLOCK.sub(block, page)


def _scores(of: str, columns: dict[str, str], where: dict[str, str] | None = None) -> list[Row]:
    rows = []
    for model, runs in _read(of, "results", where).groupby("model", sort=False):
        values = {title: runs[name].dropna() for name, title in columns.items()}
        rows.append(
            {"Model": f"{model}{REFERENCE_MARKS.get(runs['reference'].iloc[0], '')}"}
            | {title: estimate(own) if len(own) else "" for title, own in values.items()}
        )
    return rows


def _verdicts(of: str, where: dict[str, str] | None = None) -> list[Row]:
    return [
        {
            "Model": row["model"],
            "Against": row["against"],
            "Difference": Estimate(row["difference"], row["margin"]),
            "Verdict": row["verdict"] + _reason(row["verdict"], row["why"]),
        }
        for row in _read(of, "verdicts", where).to_dict("records")
    ]


def _reason(verdict: str, why: str | float) -> str:
    if pd.isna(why):
        return ""
    return f", although {why}" if verdict == "worse" else f": {why}"


def _table(
    of: str,
    title: str,
    columns: list[str] | dict[str, str] | None = None,
    where: dict[str, str] | None = None,
    across: bool = False,
) -> list[Row]:
    """With `across`, a curve gets a row for each model and a column for each x."""
    frame = _read(of, _slug(title), where)
    if across:
        run, x, y = frame.columns
        frame = frame.pivot(index=run, columns=x, values=y).rename(columns=_cell)
        frame = frame.rename_axis(index=x).reset_index()
    else:
        frame = frame[list(columns)] if columns else frame.drop(columns="run")
        frame = frame.rename(columns=columns if isinstance(columns, dict) else {})
    return list(frame.astype(object).where(frame.notna(), "").to_dict("records"))


def _read(names: str, stem: str, where: dict[str, str] | None) -> pd.DataFrame:
    files = [DATA / name / f"{stem}.csv" for name in names.split()]
    frame = pd.concat(pd.read_csv(file, keep_default_na=False, na_values=[""]) for file in files)
    for column, pattern in (where or {}).items():
        frame = frame[frame[column].astype(str).str.contains(pattern)]
    return frame


def _markdown(rows: list[Row]) -> str:
    are_numbers = [any(not isinstance(row[name], str) for row in rows) for name in rows[0]]
    lines = [
        [
            name[:1].upper() + name[1:] if len(name.split()[0].strip(",")) > 1 else name
            for name in rows[0]
        ],
        ["--:" if is_number else "---" for is_number in are_numbers],
        *([_cell(value) for value in row.values()] for row in rows),
    ]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def _cell(value: Any) -> str:
    """Text that was stored with an apostrophe, to keep it from a spreadsheet, loses it again."""
    if isinstance(value, str):
        return value.removeprefix("'").replace("|", r"\|")
    return str(value if isinstance(value, Estimate) else Estimate(value, 0.0))


def _slug(title: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", title.lower()).strip("-")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m scripts.results", description=__doc__)
    parser.add_argument("stored", nargs="*", metavar="NAME FOLDER")
    stored = parser.parse_args().stored
    for name, folder in zip(stored[::2], stored[1::2], strict=True):
        store(name, Path(folder))
    for path in PAGES.glob("*.md"):
        path.write_text(render(path.read_text("utf-8")), encoding="utf-8")
