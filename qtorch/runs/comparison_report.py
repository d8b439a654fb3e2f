"""The report of a comparison: its verdicts, results, figures and method."""

from collections import defaultdict
from pathlib import Path
from typing import Any

from qtorch.runs import curves, page, plots, run_sections, verdicts
from qtorch.runs.folders import RunFolder
from qtorch.runs.page import MAX_UNFOLDED_ROWS, Numeral, Row, Section
from qtorch.runs.spreadsheet import to_csv
from qtorch.runs.summary import Summary
from qtorch.support.files import write_atomically
from qtorch.tasks.statistics import ALPHA, direction

METHOD = (
    "Scores are means over seeds, with 95% t intervals. A difference is paired by seed; where test "
    "samples have their own scores, its interval also covers the draw of the test set. Intervals "
    "stand for one comparison each, and p-values have Holm's correction over each model's rivals."
)
TUNING = (
    "Settings are chosen on validation data alone, and every tuned model starts with the same "
    "budget of trials."
)
EXTENDING = (
    "Where the best value lies at the edge of its range, the range is extended, up to "
    "{extensions} time(s). A model that is still improving, judged by what the second half of its "
    "training gained, has its training doubled, up to {doublings} time(s), unless the command "
    "fixes its length."
)
VERDICTS = (
    f"A model is better or worse than a rival if the corrected p is below {ALPHA}. A win does not "
    "count while the rival was still improving or had a setting at the edge of its range; a loss "
    "does, with that caveat. There is no measurable difference if the whole interval is too close "
    "to zero to matter (by default within 0.01 for shares and nats, and otherwise within 2%), and "
    "neither model was held back in those ways. Every other outcome is inconclusive."
)
MEANS = "Means with 95% intervals"
_CURVES = (
    "Lines are means over seeds, with 95% bands in panels of up to four lines. A line is faded "
    "where some of its seeds had stopped."
)
_REFERENCES = {
    "trivial": "A row marked trivial shows what can be scored without learning the task.",
    "best": "A row marked best possible shows the score of the exact answer.",
}
_SMALLEST_P = 0.001


def publish(folder: Path) -> None:
    summary = Summary(folder)
    root = RunFolder(folder)
    origin = root.provenance()
    differences = summary.differences()
    write_atomically(folder / "results.csv", to_csv(summary.results_by_run()))
    if differences:
        rows = [_verdict_record(row, summary.metric) for row in differences]
        write_atomically(folder / "verdicts.csv", to_csv(rows))
    finished = {m.name: list(m.finished.values()) for m in summary.models if m.finished}
    shown = {name: _run_with_figures(runs) for name, runs in finished.items()}
    trivial = {model.name for model in summary.models if model.reference == "trivial"}
    sections = [
        _verdicts(summary, differences),
        _results(summary, folder / "results.csv"),
        _differences(summary, differences, folder / "verdicts.csv"),
        Section("Warnings", summary.warnings(), on_terminal=True),
        _figures(summary, finished),
        run_sections.setup([run for runs in finished.values() for run in runs], origin),
        run_sections.circuits(shown),
        *run_sections.details({name: run for name, run in shown.items() if name not in trivial}),
        _method(summary),
        run_sections.columns(root),
        _tuning(summary),
    ]
    title = run_sections.title([summary.config], origin)
    page.write(folder, title, summary.config["description"], sections)


def _verdict_record(row: Row, metric: str) -> Row:
    mean, margin = row["difference"] or ("", "")
    pair = {"model": row["model"], "against": row["against"], "metric": metric}
    outcome = {name: row[name] for name in ("p", "verdict", "why")}
    return pair | {"difference": mean, "margin": margin} | outcome


def _which_is_better(summary: Summary) -> str:
    return "higher" if direction(summary.metric, summary.config) == "max" else "lower"


def _verdicts(summary: Summary, differences: list[Row]) -> Section:
    """A model's rivals share a sentence if they have the same verdict for the same reason."""
    rivals = defaultdict(list)
    for row in differences:
        rivals[row["model"], row["verdict"], row["why"]].append(row["against"])
    sentences = []
    for (model, verdict, why), names in rivals.items():
        row = {"model": model, "against": _listed(names), "verdict": verdict, "why": why}
        sentences.append((verdict, f"{verdicts.sentence(row)}."))
    basis = f"Judged on {summary.metric}, where {_which_is_better(summary)} is better:"
    return Section("Verdict", [basis] if sentences else [], sentences, on_terminal=True)


def _listed(names: list[str]) -> str:
    if len(names) == 1:
        return names[0]
    *others, last = (f"“{name}”" for name in names) if "," in "".join(names) else names
    return f"each of {', '.join(others)} and {last}"


def _results(summary: Summary, file: Path) -> Section:
    kinds = {model.reference for model in summary.models}
    remarks = ["Means over seeds, ± a 95% interval. Seconds are training time."]
    remarks += [text for kind, text in _REFERENCES.items() if kind in kinds]
    return Section(
        "Results",
        tables={"": summary.results()},
        remarks=[" ".join(remarks)],
        links={"Every run as CSV": file},
        on_terminal=True,
    )


def _differences(summary: Summary, differences: list[Row], file: Path) -> Section:
    """The reasons for a verdict are left to its sentence."""
    rows = [
        {name: row[name] for name in ("model", "against", "difference")}
        | {"p (Holm)": _p_value(row["p"]), "verdict": row["verdict"]}
        for row in differences
    ]
    return Section(
        "Paired differences",
        tables={f"Model minus rival in {summary.metric}": rows},
        links={"The verdicts and their reasons as CSV": file},
        on_terminal=True,
        is_folded=len(rows) > MAX_UNFOLDED_ROWS,
    )


def _p_value(p: Any) -> Any:
    if p == "":
        return p
    return Numeral(f"< {_SMALLEST_P}" if p < _SMALLEST_P else f"{p:#.2g}")


def _figures(summary: Summary, finished: dict[str, list[RunFolder]]) -> Section:
    looks = {m.name: plots.Look(k, m.reference) for k, m in enumerate(summary.models)}
    figures: dict[str, Any] = {}
    marked = {row["model"]: m for row, m in zip(summary.results(), summary.models, strict=True)}
    if means := {name: e for name, m in marked.items() if (e := m.estimate(summary.metric))}:
        label = f"{summary.metric} ({_which_is_better(summary)} is better)"
        own_looks = {name: looks[model.name] for name, model in marked.items()}
        figures[MEANS] = plots.draw_estimates(means, own_looks, label)
    for plot in summary.config["comparison"]["plots"]:
        if families := summary.trend(plot["x"], plot["y"]):
            figures[f"{plot['y']} against {plot['x']}"] = plots.draw_trend(families, plot)
    drawn = curves.draw_all(finished, looks)
    return Section("Figures", figures=figures | drawn, remarks=[_CURVES] if drawn else [])


def _run_with_figures(runs: list[RunFolder]) -> RunFolder:
    """Of a model's seeds, only the first to finish keeps its figures and circuits."""
    return next((r for r in runs if r.figures() or r.provenance().get("circuits")), runs[0])


def _method(summary: Summary) -> Section:
    """It claims no tuning where there was none, and no extension of an earlier release's."""
    comparison = summary.config["comparison"]
    tuning = []
    if any(model.trials for model in summary.models):
        tuning = [TUNING]
        if "doublings" in comparison and not summary.config["trainer"]["fast_dev_run"]:
            tuning = [f"{TUNING} {EXTENDING.format_map(comparison)}"]
    return Section("Method", [METHOD, *tuning, VERDICTS])


def _tuning(summary: Summary) -> Section:
    text = f"Trials are judged on {summary.config['objective']}, and never touch the test data."
    chosen = [
        {"model": model.name, "settings": ", ".join(f"{k}={v}" for k, v in model.chosen.items())}
        for model in summary.models
        if model.chosen
    ]
    trials = summary.trials()
    tables = {"Chosen settings": chosen, "Trials": trials}
    return Section("Tuning", [text] if trials else [], tables=tables, is_folded=True)
