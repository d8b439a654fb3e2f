"""Train a flipped layer, then measure what deploying it from records costs."""

import warnings
from collections import defaultdict
from typing import Any

import numpy as np
import torch
from torch import Tensor

from qtorch.shadows import (
    ClassicalShadow,
    FlippedLayer,
    UncoveredPauliWarning,
    deploy,
    derandomised_bases,
)
from qtorch.tasks.findings import Curve, Findings
from qtorch.tasks.shadows.components import BY_SNAPSHOTS, ComponentTask, OnComponents
from qtorch.tasks.supervised import Batch

RECORDS_PER_ESTIMATOR = 10
Row = dict[str, float]


class FlippedTask(ComponentTask):
    """Train a flipped layer, and then measure what deploying it from shadow records costs.

    After the test, independent records of each size in `snapshots` replace the circuit.

    Args:
        net: an `OnComponents` whose `body` is a `FlippedLayer`.
        l1: the weight of the layer's mean `weight_norm` in the loss.
        n_records: the number of records of each size.
        confidence: the probability with which the error bounds are to hold.
        quick: whether to take at most two records of each size.
        **options: `snapshots`, which lists the sizes of the records, and the arguments of
            `Supervised`.
    """

    def __init__(
        self,
        net: OnComponents,
        l1: float = 0.0,
        n_records: int = 200,
        confidence: float = 0.95,
        quick: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(net, **options)
        self.l1 = l1
        self.confidence = confidence
        self.n_records = min(n_records, 2) if quick else n_records

    @property
    def layer(self) -> FlippedLayer:
        return self.net.body  # type: ignore[return-value]

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        penalty = self.layer.weight_norm(self.net.features(batch[0])).mean()
        return super().training_step(batch, batch_idx) + self.l1 * penalty

    def findings(self, data: Any) -> Findings:
        findings = super().findings(data)
        if not (self.snapshots and self.n_records):
            return findings
        x, y = self.test_tensors(data)
        features = self.net.features(x)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UncoveredPauliWarning)  # the table counts them
            rows = [self._deploy_records(size, features, y) for size in self.snapshots]
            by_estimator = self._compare_estimators(features)
        name, exact = self.headline(self.layer(features), y)

        def curve(label: str, lines: dict[str, Any], log: bool = True) -> Curve:
            return Curve("snapshots", label, self.snapshots, lines, log_x=True, log_y=log)

        shadowed = [row[name] for row in rows]
        findings.curves[BY_SNAPSHOTS] = curve(
            f"test/{name}", {"exact": [exact] * len(rows), "shadowed": shadowed}, log=False
        )
        shown = ("largest bound", "largest deviation", "rms deviation")
        findings.curves["Deviation from the exact outputs"] = curve(
            "in the units of the outputs", {key: [row[key] for row in rows] for key in shown}
        )
        findings.curves["Estimators"] = curve("rms deviation", by_estimator)
        findings.tables[f"Means over {self.n_records} independent records"] = rows
        held = min(row["bound held"] for row in rows)
        findings.metrics |= {f"test/{name}_shadowed": shadowed[-1], "test/bound_held": held}
        margin = 2 * (self.confidence * (1 - self.confidence) / self.n_records) ** 0.5
        findings.notes.append(
            f"The bound promises to hold on all inputs at once in {self.confidence:.0%} of "
            f"records. At the worst size it held on all test inputs in {held:.1%} of "
            f"{self.n_records}. The Pauli intervals behind it have almost no slack, so the share "
            f"of records in which they all hold scatters about the promise, by {margin:.1%}."
        )
        return findings

    def _deploy_records(self, size: int, features: Tensor, y: Tensor) -> Row:
        exact = self.layer(features)
        expectations = self.layer.quantum()
        columns = defaultdict(list)
        for _ in range(self.n_records):
            deployed = deploy(self.layer, size, confidence=self.confidence)
            output = deployed(features)
            bound = deployed.error_bound(features)
            deviation = (output - exact).abs()
            estimates = dict(deployed.model.named_buffers())
            misses = (estimates["expectations"] - expectations).abs() - estimates["errors"]
            name, score = self.headline(output, y)
            for key, value in {
                name: score,
                "rms deviation": deviation.square().mean().sqrt(),
                "largest deviation": deviation.max(),
                "largest bound": bound.max(),
                "bound held": (deviation <= bound).all(),
                "Pauli intervals held": (misses <= 0).all(),
                "uncovered Paulis": len(deployed.uncovered),
            }.items():
                columns[key].append(float(value))
        return {"snapshots": size} | {key: float(np.mean(v)) for key, v in columns.items()}

    def _compare_estimators(self, features: Tensor) -> dict[str, list[float]]:
        exact = self.layer(features)
        quantum = self.layer.quantum
        chosen = derandomised_bases(self.layer.observables, max(self.snapshots))
        squares = defaultdict(list)
        for _ in range(min(self.n_records, RECORDS_PER_ESTIMATOR)):
            random = self.layer.shadow(max(self.snapshots))
            designed = ClassicalShadow.collect(quantum.circuit, quantum.n_wires, chosen)
            for name, record, statistic in [
                ("matched", random, "matched"),
                ("derandomised", designed, "matched"),
                ("mean", random, "mean"),
                ("median", random, "median"),
            ]:
                outputs = [
                    deploy(self.layer, record[:size], statistic=statistic, verify=False)(features)
                    for size in self.snapshots
                ]
                squares[name].append((torch.stack(outputs) - exact).square().mean((1, 2)))
        return {name: torch.stack(s).mean(0).sqrt().tolist() for name, s in squares.items()}
