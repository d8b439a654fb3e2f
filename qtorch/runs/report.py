"""Build the terminal table, `results.csv` and a self-contained `report.html` from a folder."""

from base64 import b64encode
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from qtorch.runs import plots
from qtorch.runs.folders import INDEX, RunFolder
from qtorch.runs.spreadsheet import to_csv
from qtorch.runs.summary import Row, Summary
from qtorch.support.files import write_atomically
from qtorch.tasks.statistics import Estimate

METHOD = (
    "Means over seeds with 95% t intervals. A difference is paired by seed; where test samples "
    "have their own scores, its interval also covers the draw of the test set. Intervals are "
    "not corrected for the number of comparisons."
)


@dataclass
class Section:
    title: str
    text: list[str] = field(default_factory=list)
    tables: dict[str, list[Row]] = field(default_factory=dict)
    images: dict[str, bytes] = field(default_factory=dict)
    on_terminal: bool = False


def publish(folder: Path) -> None:
    run = RunFolder(folder)
    sections = _sections(folder)
    if notes := run.column_notes():
        after_results = sum(section.on_terminal for section in sections)
        sections.insert(after_results, Section("Columns", tables={"": notes}))
    config = run.config()
    write_page(folder / "report.html", config["name"], config["description"], sections)


def announce_columns(run: RunFolder, data: Any) -> None:
    """Print what was done with each column of a table, and keep it for the report."""
    if hasattr(data, "column_notes") and (notes := data.column_notes()):
        run.save_column_notes(notes)
        _print([Section("Columns", tables={"Columns": notes})])


def _sections(folder: Path) -> list[Section]:
    run = RunFolder(folder)
    if (folder / INDEX).exists():
        summary = Summary(folder)
        write_atomically(folder / "results.csv", to_csv(summary.results_by_run()))
        return _comparison_sections(summary)
    if not run.finished:
        raise ValueError(f"{folder} holds no finished run and no comparison")
    metrics = [{"metric": name, "value": value} for name, value in run.metrics().items()]
    notes = run.findings()["notes"]
    return [
        Section("Findings", notes, on_terminal=True),
        Section("Results", tables={"": metrics}, on_terminal=True),
        Section("Curves", images=draw_curves({"": [run]})),
        _details("Details", run),
    ]


def write_page(path: Path, title: str, description: str, sections: list[Section]) -> None:
    """Also prints the sections that are meant for the terminal, and the page's path."""
    environment = Environment(loader=PackageLoader("qtorch.runs", "."), autoescape=True)
    environment.filters |= {
        "cell": _cell,
        "base64": lambda png: b64encode(png).decode(),
        "header": _header,
    }
    shown = [s for s in sections if s.text or s.tables or s.images]
    page = environment.get_template("report.html.jinja")
    write_atomically(path, page.render(title=title, description=description, sections=shown))
    _print([section for section in sections if section.on_terminal])
    print(f"Report: {path}")


def _comparison_sections(summary: Summary) -> list[Section]:
    finished = {m.name: list(m.finished.values()) for m in summary.models if m.finished}
    trends = {
        f"{plot['y']} against {plot['x']}": plots.to_png(plots.draw_trend(families, plot))
        for plot in summary.config["comparison"]["plots"]
        if (families := summary.trend(plot["x"], plot["y"]))
    }
    tuning = (
        f"Each model had the same budget of trials, judged on {summary.config['objective']} "
        "without touching the test data."
    )
    tables = {
        "": summary.results(),
        f"Paired differences in {summary.metric}": summary.differences(),
    }
    details = []
    for name, runs in finished.items():
        details.append(_details(f"{name}, first seed", runs[0]))
        details[-1].text = runs[0].findings()["notes"]
    return [
        Section("Verdict", summary.verdicts(), on_terminal=True),
        Section("Results", [], {t: rows for t, rows in tables.items() if rows}, on_terminal=True),
        Section("Warnings", summary.warnings(), on_terminal=True),
        Section("Curves", images=trends | draw_curves(finished)),
        *details,
        Section("Method", [METHOD, "Seconds are training time."]),
        *([Section("Tuning", [tuning], {"": trials})] if (trials := summary.trials()) else []),
    ]


def draw_curves(runs: dict[str, list[RunFolder]]) -> dict[str, bytes]:
    """One picture for each title among the curves of the models' runs."""
    by_title: dict[str, dict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))
    for model, seeds in runs.items():
        for run in seeds:
            for title, curve in run.findings()["curves"].items():
                by_title[title][model].append(curve)
    return {title: plots.to_png(plots.draw_curves(curves)) for title, curves in by_title.items()}


def _details(title: str, run: RunFolder) -> Section:
    findings = run.findings()
    files = {
        name: run.path / "plots" / Path(file).name for name, file in findings["figures"].items()
    }
    return Section(
        title, [], findings["tables"], {name: f.read_bytes() for name, f in files.items()}
    )


def _header(rows: list[Row]) -> list[str]:
    return list(dict.fromkeys(name for row in rows for name in row))


def _cell(value: Any) -> str:
    return str(Estimate(value, 0.0) if isinstance(value, float) else value)


def _print(sections: list[Section]) -> None:
    console = Console()
    console.width = console.width if console.is_terminal else 160
    for section in sections:
        for title, rows in section.tables.items():
            table = Table(
                *(Column(Text(name), overflow="fold") for name in _header(rows)), title=Text(title)
            )
            for row in rows:
                table.add_row(*(Text(_cell(row.get(name, ""))) for name in _header(rows)))
            console.print(table)
        for line in section.text:
            console.print(Text(line))
