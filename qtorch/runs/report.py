"""Build the report of a run, a comparison or a grid from its folder."""

from pathlib import Path
from typing import Any

from qtorch.runs import comparison_report, curves, grid_report, page, run_sections
from qtorch.runs.folders import INDEX, RunFolder
from qtorch.runs.grid_summary import is_grid
from qtorch.runs.page import Row, Section


def publish(folder: Path) -> None:
    """Write `report.html` and the files that it links to, and print the results."""
    if (folder / INDEX).exists():
        comparison_report.publish(folder)
    elif RunFolder(folder).finished:
        _publish_run(RunFolder(folder))
    elif is_grid(folder):
        grid_report.publish(folder)
    else:
        raise ValueError(f"{folder} holds no finished run and no comparison or grid")


def announce_columns(run: RunFolder, data: Any) -> None:
    """Print what was done with each column of a table, and keep it for the report."""
    if hasattr(data, "column_notes") and (notes := data.column_notes()):
        run.save_column_notes(notes)
        page.show([Section("Columns", tables={"Columns": notes})])


def _publish_run(run: RunFolder) -> None:
    config = run.config()
    origin = run.provenance()
    findings = run.findings()
    experiment = ". ".join(filter(None, [str(config["name"]), config["description"]]))
    names = {"Model": _model_name(config), "From the experiment": experiment}
    sections = [
        Section("Findings", findings["notes"], on_terminal=True),
        Section("Results", tables=_metric_tables(run.metrics()), on_terminal=True),
        Section("Figures", figures={**curves.draw_all({"": [run]}), **run.figures()}),
        Section("Details", tables=findings["tables"]),
        run_sections.setup([run], origin, names),
        run_sections.circuits({"": run}),
        run_sections.columns(run),
    ]
    description = f"One run of one model, with seed {config['seed']}."
    page.write(run.path, run_sections.title([config], origin), description, sections)


def _metric_tables(metrics: dict[str, float]) -> dict[str, list[Row]]:
    """Each metric's validation and test value side by side, and then all other numbers."""
    by_split: dict[str, Row] = {}
    others = []
    for key, value in metrics.items():
        split, _, name = key.partition("/")
        if name and (column := {"val": "validation", "test": "test"}.get(split)):
            by_split.setdefault(name, {"metric": name})[column] = value
        else:
            others.append({"name": key, "value": value})
    return {"": list(by_split.values()), "Other numbers": others}


def _model_name(config: dict[str, Any]) -> str:
    model = config["model"]
    parts = [model, *(part for part in model.values() if isinstance(part, dict))]
    task, *nets = (part["_target_"].rpartition(".")[2] for part in parts if "_target_" in part)
    return f"{task}, with {', '.join(nets)}" if nets else str(task)
