"""Lay the Fashion-MNIST study's results out beside the published ones."""

from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Any

from matplotlib.figure import Figure

from qtorch.baselines.selection import Selection, Tuned, best
from qtorch.kernels.labels import LEAST_ERROR
from qtorch.studies.kernels.published import PUBLISHED
from qtorch.tasks.findings import Findings
from qtorch.tasks.kernels.contest import gain
from qtorch.tasks.kernels.judgement import Judgement, judge

Key = tuple[str, int, str]  # quantity or kind of labels, width, embedding
CONTROL = "control"  # classical random features, in place of an embedding
TOLERANCE = 0.25  # a larger relative gap to a published figure is named in the report
IMAGES = {"clothes": "dresses and shirts", "mixed": "all ten classes"}
TITLES = {
    "clothes": "Dress against shirt, error rate",
    "quantum": "Quantum labels, mean absolute error",
    "engineered": "Engineered labels, error rate",
}
BEST_POSSIBLE = {"quantum": 0.0, "engineered": LEAST_ERROR}  # in expectation; unknown for clothes


@dataclass
class Contest:
    """All classical families and the "projected" and "fidelity" kernels, tuned on one labelling."""

    selection: Selection
    classical: list[Tuned]
    quantum: dict[str, Tuned]

    @property
    def tuned(self) -> dict[str, Tuned]:
        return {"classical": best(self.classical)} | self.quantum


class Results:
    """What the study has measured so far.

    Attributes:
        geometry: for each set of images, each kernel's effective dimension d and geometric
            difference g.
        contests: for each kind of labels, width and embedding.
    """

    def __init__(self) -> None:
        self.geometry: dict[str, dict[Key, float]] = {images: {} for images in IMAGES}
        self.contests: dict[Key, Contest] = {}
        self.too_large: set[int] = set()  # numbers of wires

    def findings(self) -> Findings:
        findings = Findings()
        for images in IMAGES:
            self._add_geometry(findings, images)
        clothes = {key: found for key, found in self.contests.items() if key[0] == "clothes"}
        kernels = [
            replace(tuned, name=f"{kernel} {name}, n = {width}")
            for (_, width, name), found in clothes.items()
            for kernel, tuned in found.quantum.items()
        ]
        winner = best(kernels)
        findings.metrics["val/acc"] = 1 - winner.validation_error
        tested = len(winner.test_errors) > 0
        if tested:
            selection = next(iter(clothes.values())).selection
            rivals = [found.tuned["classical"] for found in clothes.values()]
            overall = judge(selection, kernels, rivals)
            findings.metrics["test/acc"] = 1 - winner.test_error
            findings.metrics["test/classical_acc"] = 1 - overall.rival.test_error
            findings.metrics |= overall.metrics()
            findings.scores["test/acc"] = 1 - winner.test_errors
            findings.tables["Verdict on dress against shirt"] = [overall.row()]
            findings.figures["Test errors at the largest width"] = self._plot()
            findings.notes += self._gain_notes(overall)
        for key in self.contests:
            self._add_contest(findings, key, tested)
        findings.notes += [
            f"The fidelity kernel on {n_wires} wires is left out: its states do not fit in memory."
            for n_wires in sorted(self.too_large)
        ]
        return findings

    def _add_contest(self, findings: Findings, key: Key, tested: bool) -> None:
        labels, width, name = key
        contest = self.contests[key]
        ours = contest.tuned["projected"]
        rival = contest.tuned["classical"]
        row: dict[str, Any] = {"n": width, "embedding": name}
        for model, found in (contest.tuned | {"constant": contest.selection.constant()}).items():
            error = found.test_error if tested else found.validation_error
            row[model] = _beside_published(error, (f"{labels} {model}", width, name))
            findings.metrics[f"{labels}_{model}/{name}_n{width}"] = error
        if labels in BEST_POSSIBLE:
            row["best possible"] = BEST_POSSIBLE[labels]
        metric = f"{labels}_gain_{name}_n{width}"
        row["cross-validated gain"] = rival.validation_error - ours.validation_error
        findings.metrics[f"val/{metric}"] = row["cross-validated gain"]
        if tested:
            judgement = self._judge(key)
            row["test gain of projected"] = str(judgement.gap)
            row |= {"verdict": judgement.answer, "reason": judgement.reason}
            findings.metrics[f"test/{metric}"] = judgement.gap.mean
            findings.metrics[f"{labels}_margin/{name}_n{width}"] = judgement.gap.margin
        row["best classical"] = rival.name
        findings.tables.setdefault(f"{TITLES[labels]} (published)", []).append(row)

    def _judge(self, key: Key) -> Judgement:
        """The projected kernel's verdict, corrected for all kernels on this kind of labels."""
        pairs = [
            (kernel, found.tuned["classical"])
            for other, found in self.contests.items()
            if other[0] == key[0]
            for kernel in found.quantum.values()
        ]
        contest = self.contests[key]
        return judge(contest.selection, [contest.quantum["projected"]], contest.classical, pairs)

    def _add_geometry(self, findings: Findings, images: str) -> None:
        cells: dict[tuple[int, str], dict[str, str]] = defaultdict(dict)
        compared = 0
        misses = []
        for key, value in self.geometry[images].items():
            quantity, width, name = key
            findings.metrics[f"{images}_{quantity.replace(' ', '_')}/{name}_n{width}"] = value
            cells[width, name][quantity] = _beside_published(value, key)
            compared += key in PUBLISHED
            off = value / PUBLISHED.get(key, value) - 1
            if abs(off) > TOLERANCE:
                misses.append(f"{quantity} of {name} at n = {width} ({off:+.0%})")
        findings.tables[f"d and g on {IMAGES[images]} (published)"] = [
            {"n": width, "embedding": name} | row for (width, name), row in cells.items()
        ]
        if compared:
            findings.metrics[f"{images}_published/compared"] = compared
            findings.metrics[f"{images}_published/matched"] = compared - len(misses)
            findings.notes.append(
                f"On {IMAGES[images]}, {compared - len(misses)} of {compared} values of d and g "
                f"lie within {TOLERANCE:.0%} of the published ones. Outside: "
                f"{', '.join(misses) or 'none'}."
            )

    def _gain_notes(self, on_clothes: Judgement) -> list[str]:
        widest = max(width for _, width, _ in self.contests)
        gains = [
            f"{name} {gain(found.tuned['projected'], found.tuned['classical'])}"
            for (labels, width, name), found in self.contests.items()
            if (labels, width) == ("engineered", widest)
        ]
        return [
            "On dress against shirt, the best quantum kernel against the best classical model: "
            f"{on_clothes}",
            f"On engineered labels at n = {widest}, the projected kernel gains {', '.join(gains)}. "
            "The control engineers labels for classical random features in the same way, so a gain "
            "like its own owes nothing to quantum mechanics.",
            "All models are picked by cross-validation. The paper reports the best test score over "
            "each grid, which is a little lower. Quantum labels share their embedding with the "
            "quantum models, and engineered labels are built from the test inputs too.",
        ]

    def _plot(self) -> Figure:
        figure = Figure(figsize=(12, 3.2), layout="constrained")
        widest = max(width for _, width, _ in self.contests)
        for axes, (labels, title) in zip(figure.subplots(1, 3), TITLES.items(), strict=True):
            shown = {
                name: contest.tuned
                for (kind, width, name), contest in self.contests.items()
                if (kind, width) == (labels, widest)
            }
            for group, (name, tuned) in enumerate(shown.items()):
                for number, (model, found) in enumerate(tuned.items()):
                    place = group + 0.27 * (number - 1)
                    axes.bar(place, found.test_error, 0.25, color=f"C{number}", label=model)
                    if published := PUBLISHED.get((f"{labels} {model}", widest, name)):
                        axes.plot(place, published, "k_", markersize=12, label="published")
            axes.set_xticks(range(len(shown)), list(shown))
            axes.set_title(f"{title}, n = {widest}", fontsize="medium")
        handles, names = figure.axes[0].get_legend_handles_labels()
        unique = dict(zip(names, handles, strict=True))
        figure.legend(unique.values(), unique, loc="outside right upper", frameon=False)
        return figure


def _beside_published(value: float, key: Key) -> str:
    return f"{value:.3g}" + (f" ({PUBLISHED[key]:.3g})" if key in PUBLISHED else "")
