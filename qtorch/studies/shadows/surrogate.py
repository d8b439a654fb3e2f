"""Train an explicit circuit model, then replace its circuit by Fourier surrogates."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from qtorch.layer import QuantumLayer
from qtorch.shadows import FourierSurrogate
from qtorch.studies.shadows import grover
from qtorch.tasks.findings import Curve, Findings
from qtorch.tasks.shadows.components import ComponentTask, OnComponents


class CircuitWithHead(nn.Module):
    """The features are the circuit's angles; a linear head reads every wire's Bloch vector."""

    def __init__(self, circuit: nn.Module, n_wires: int, n_outputs: int) -> None:
        super().__init__()
        self.quantum = QuantumLayer(circuit, n_wires, "bloch")
        self.head = nn.Sequential(nn.Flatten(), nn.Linear(3 * n_wires, n_outputs))

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.quantum(x))


class SurrogateTask(ComponentTask):
    """`net.body` is a `CircuitWithHead`. Its surrogates are judged on test inputs, off the grid.

    Args:
        sampled: numbers of frequencies, for fits that query only the training inputs.
        grid: whether to fit the whole grid too.
        grover_wires: sizes at which to run the Grover-type model.
    """

    def __init__(
        self,
        net: OnComponents,
        sampled: Sequence[int] = (),
        grid: bool = True,
        grover_wires: Sequence[int] = (),
        quick: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(net, **options)
        self.sampled = sampled[:2] if quick else sampled
        self.grid = grid
        self.grover_wires = grover_wires[:2] if quick else grover_wires

    def findings(self, data: Any) -> Findings:
        findings = super().findings(data)
        x, y = self.test_tensors(data)
        body: Any = self.net.body
        angles = self.net.features(x)
        exact = body.quantum(angles)
        name, _ = self.headline(body.head(exact), y)

        def judge(kind: str, **options: Any) -> dict[str, Any]:
            surrogate = FourierSurrogate(body.quantum, angles.shape[1], **options)
            output = surrogate(angles)
            _, score = self.headline(body.head(output), y)
            return {
                "fit": kind,
                "frequencies": len(surrogate.frequencies),
                "queries": surrogate.n_queries,
                "rms deviation": float((output - exact).square().mean().sqrt()),
                "largest deviation": float((output - exact).abs().max()),
                name: score,
            }

        seen = self.net.features(data.splits["train"][0][:4096].to(self.device))
        rows = [judge("sampled", n_frequencies=n, inputs=seen, ridge=1e-6) for n in self.sampled]
        if self.grid:
            rows.append(judge("grid"))
            findings.metrics[f"test/{name}_surrogate"] = rows[-1][name]
            findings.metrics["test/surrogate_deviation"] = rows[-1]["largest deviation"]
        if rows:
            findings.tables["Surrogates against the circuit's expectations, on test inputs"] = rows
        if self.grover_wires:
            table = [grover.compare(n_wires, self.device) for n_wires in self.grover_wires]
            imitations = [key for key in table[0] if key not in ("wires", "grid points")]
            lines: Any = {key: [row[key] for row in table] for key in imitations}
            findings.tables["Grover-type model: largest error of each stand-in"] = table
            findings.curves["Grover-type model"] = Curve(
                "wires", "largest error", self.grover_wires, lines
            )
        return findings
