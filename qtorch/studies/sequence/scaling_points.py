"""What is known of the memory that a family needs, as a table's row and as a point in a plot."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import log2
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from qtorch.studies.sequence.stabilisers import count_states

STATES, NUMBERS = "states", "real numbers"
# Each family's name in a report, and the unit of its memory. Qubits count their basis states.
FAMILIES = {
    "quantum": ("quantum cell", STATES),
    "automaton": ("automaton", STATES),
    "hmm": ("HMM", STATES),
    "amplitudes": ("quantum cell's amplitudes", NUMBERS),
    "second_order": ("second-order RNN", NUMBERS),
    "lstm": ("LSTM", NUMBERS),
}
# Each kind of evidence, with its legend and its marker.
EVIDENCE: dict[str, tuple[str, dict[str, Any]]] = {
    "construction": ("construction: enough", {"marker": "s", "fillstyle": "none", "ms": 9}),
    "bound": ("proven bound: less is not enough", {"marker": "^", "fillstyle": "none", "ms": 9}),
    "trained": ("trained, and matched", {"marker": "o", "ms": 4}),
    "failed": ("failed to train, up to this size", {"marker": "x", "ms": 8, "mew": 2}),
}


@dataclass
class Point:
    """`shares` holds, by split, the model's excess NLL over that of the model without memory."""

    n_qubits: int
    family: str
    evidence: str
    memory: int
    shares: dict[str, float] = field(default_factory=dict)

    def row(self) -> dict[str, Any]:
        name, unit = FAMILIES[self.family]
        return {
            "qubits": self.n_qubits,
            "family": name,
            "evidence": self.evidence,
            "memory": self.memory,
            "unit": unit,
            "bits or qubits": log2(self.memory) if unit == STATES else "",
        } | {f"{split} share": share for split, share in self.shares.items()}

    def metrics(self) -> dict[str, float]:
        prefix = f"{self.n_qubits} qubits/{self.family}/{self.evidence}"
        shares = {f"{prefix}/{split}_share": share for split, share in self.shares.items()}
        return {f"{prefix}/memory": self.memory} | shares


def draw(points: Sequence[Point]) -> Figure:
    """A panel for each unit, a colour for each family, and a marker for each kind of evidence."""
    figure = Figure(figsize=(9.5, 5), layout="constrained")
    left, right = figure.subplots(1, 2)
    qubits = sorted({point.n_qubits for point in points})
    counts = list(map(count_states, qubits))
    left.plot(qubits, counts, color="0.6", linestyle=":", label="stabiliser states")
    for n_qubits, count in zip(qubits, counts, strict=True):
        left.text(n_qubits - 0.08, 1.2 * count, f"{count:,}", color="0.4", ha="right")
    for axes, unit in (left, STATES), (right, NUMBERS):
        _draw_families(axes, points, unit)
        axes.set(xlabel="qubits measured", ylabel=f"memory in {unit}", yscale="log", xticks=qubits)
        axes.margins(0.12)
        axes.set_ylim(top=2 * axes.get_ylim()[1])  # room for the legend
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
        axes.legend(frameon=False, fontsize="small", loc="upper left")
    keys = [
        Line2D([], [], color="black", linestyle="", label=label, **marker)
        for label, marker in EVIDENCE.values()
    ]
    figure.legend(handles=keys, loc="outside lower center", ncols=4, frameon=False)
    return figure


def _draw_families(axes: Axes, points: Sequence[Point], unit: str) -> None:
    families = [family for family, (_, own) in FAMILIES.items() if own == unit]
    for index, family in enumerate(families):
        colour = f"C{0 if index == 0 else list(FAMILIES).index(family)}"  # the cell comes first
        shift = 0.09 * (index - 1)  # so that equal points do not hide each other
        axes.plot([], [], color=colour, linewidth=4, label=FAMILIES[family][0])
        for evidence, (_, marker) in EVIDENCE.items():
            own = [p for p in points if (p.family, p.evidence) == (family, evidence)]
            x = [point.n_qubits + shift for point in own]
            axes.plot(x, [point.memory for point in own], color=colour, linestyle="", **marker)
