"""Lay the Fashion-MNIST study's results out beside the published ones."""

from collections import defaultdict
from typing import Any

from matplotlib.figure import Figure

from qtorch.baselines.selection import Tuned, best
from qtorch.studies.kernels.published import PUBLISHED
from qtorch.tasks.findings import Findings
from qtorch.tasks.kernels.contest import gain
from qtorch.tasks.statistics import Estimate

Key = tuple[str, int, str]  # quantity or kind of labels, width, embedding
CONTROL = "control"  # classical random features, in place of an embedding
TOLERANCE = 0.25  # a larger relative gap to a published figure is named in the report
IMAGES = {"clothes": "dresses and shirts", "mixed": "all ten classes"}
TITLES = {
    "clothes": "Dress against shirt, error rate",
    "quantum": "Quantum labels, mean absolute error",
    "engineered": "Engineered labels, error rate",
}


class Results:
    """What the study has measured so far.

    Attributes:
        geometry: for each set of images, each kernel's effective dimension d and geometric
            difference g.
        contests: for each kind of labels, the tuned "classical", "projected" and "fidelity" models.
    """

    def __init__(self) -> None:
        self.geometry: dict[str, dict[Key, float]] = {images: {} for images in IMAGES}
        self.contests: dict[Key, dict[str, Tuned]] = {}
        self.too_large: set[int] = set()  # numbers of wires

    def findings(self) -> Findings:
        findings = Findings()
        for images in IMAGES:
            self._add_geometry(findings, images)
        clothes = [tuned for (labels, _, _), tuned in self.contests.items() if labels == "clothes"]
        winner = best(tuned[k] for tuned in clothes for k in tuned if k != "classical")
        findings.metrics["val/acc"] = 1 - winner.validation_error
        tested = len(winner.test_errors) > 0
        if tested:
            rival = best(tuned["classical"] for tuned in clothes)
            findings.metrics["test/acc"] = 1 - winner.test_error
            findings.metrics["test/classical_acc"] = 1 - rival.test_error
            findings.scores["test/acc"] = 1 - winner.test_errors
            findings.figures["Test errors at the largest width"] = self._plot()
            findings.notes += self._gain_notes(gain(winner, rival))
        for key, tuned in self.contests.items():
            self._add_contest(findings, key, tuned, tested)
        findings.notes += [
            f"The fidelity kernel on {n_wires} wires is left out: its states do not fit in memory."
            for n_wires in sorted(self.too_large)
        ]
        return findings

    def _add_contest(
        self, findings: Findings, key: Key, tuned: dict[str, Tuned], tested: bool
    ) -> None:
        labels, width, name = key
        ours = tuned["projected"]
        rival = tuned["classical"]
        row: dict[str, Any] = {"n": width, "embedding": name}
        for model, found in tuned.items():
            error = found.test_error if tested else found.validation_error
            row[model] = _beside_published(error, (f"{labels} {model}", width, name))
            findings.metrics[f"{labels}_{model}/{name}_n{width}"] = error
        metric = f"{labels}_gain_{name}_n{width}"
        row["cross-validated gain"] = rival.validation_error - ours.validation_error
        findings.metrics[f"val/{metric}"] = row["cross-validated gain"]
        if tested:
            gap = gain(ours, rival)
            row["test gain of projected"] = str(gap)
            findings.metrics[f"test/{metric}"] = gap.mean
        row["best classical"] = rival.name
        findings.tables.setdefault(f"{TITLES[labels]} (published)", []).append(row)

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
            findings.notes.append(
                f"On {IMAGES[images]}, {compared - len(misses)} of {compared} values of d and g "
                f"lie within {TOLERANCE:.0%} of the published ones. Outside: "
                f"{', '.join(misses) or 'none'}."
            )

    def _gain_notes(self, on_clothes: Estimate) -> list[str]:
        widest = max(width for _, width, _ in self.contests)
        gains = [
            f"{name} {gain(tuned['projected'], tuned['classical'])}"
            for (labels, width, name), tuned in self.contests.items()
            if (labels, width) == ("engineered", widest)
        ]
        return [
            "On dress against shirt, the accuracy of the best quantum kernel less that of the best "
            f"classical model is {on_clothes} (paired 95% interval).",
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
                name: tuned
                for (kind, width, name), tuned in self.contests.items()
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
