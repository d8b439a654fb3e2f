"""With data, a classical model predicts a circuit that it never simulates."""

from math import ceil
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from qtorch.circuits import Chain, StronglyEntangling, parts
from qtorch.layer import QuantumLayer
from qtorch.support import memory
from qtorch.support.checks import check_positive
from qtorch.support.paulis import spell
from qtorch.tasks.findings import Curve, Findings, Study
from qtorch.tasks.kernels import references

MAX_POINTS_PER_CURVE = 100


class OneParticle(nn.Module):
    """Prepare sum_k x_k |only wire k is 1> from x (batch, n_wires) of unit length."""

    def forward(self, qdev: parts.Device, x: Tensor) -> None:
        n_wires = qdev.n_wires
        memory.require_states(len(x), n_wires, x.dtype, x.device)
        states = x.new_zeros(len(x), 1 << n_wires)
        states[:, [1 << (n_wires - 1 - wire) for wire in range(n_wires)]] = x
        qdev.set_states(states)


def predict_quadratic(x: Tensor, y: Tensor, new: Tensor) -> Tensor:
    """Least squares on the products conj(x_k) x_l, which is regression with |x^H x'|**2."""
    products = [(rows.conj()[:, :, None] * rows[:, None, :]).flatten(1) for rows in (x, new)]
    known, asked = (p.real + p.imag for p in products)  # n**2 real numbers fix a Hermitian matrix
    return asked @ torch.linalg.lstsq(known, y[:, None], rcond=1e-12, driver="gelsd").solution[:, 0]


class SingleParticle(Study):
    """Learn <Z> on the first wire after a deep random circuit, from the particle's amplitudes x.

    It equals x^H A x for an n x n Hermitian matrix A, so n**2 samples fix it, or n (n + 1) / 2 if
    the amplitudes are real.

    Args:
        reference: "trivial" scores only the labels' median, and "best" the circuit itself.
    """

    def __init__(
        self,
        n_sites: int = 8,
        depth: int = 20,
        n_test: int = 200,
        seed: int = 0,
        reference: str | None = None,
    ) -> None:
        super().__init__()
        check_positive(n_sites=n_sites, n_test=n_test)
        circuit = Chain(OneParticle(), StronglyEntangling(n_sites, depth))
        self.layer = QuantumLayer(circuit, n_sites, [spell({0: "Z"}, n_sites)]).double()
        self.layer.requires_grad_(False)
        self.n_sites = n_sites
        self.n_test = n_test
        self.seed = seed
        self.reference = references.checked(reference, "trivial", "best")

    def run(self, data: Any, *, test: bool = True, quick: bool = False) -> Findings:
        n = self.n_sites
        stage = "test" if test else "val"
        needed = {"complex": n * n, "real": n * (n + 1) // 2}
        most = n * n + n
        spread = range(1, most + 1, ceil(most / MAX_POINTS_PER_CURVE))
        sizes = sorted({*spread, *needed.values(), *(max(k - 1, 1) for k in needed.values())})
        findings = Findings()
        lines = {}
        for kind, count in needed.items():
            x = self._draw(most + 2 * self.n_test, kind)
            val_x, test_x = x[most:].chunk(2)
            held_out = test_x if test else val_x
            y = self._labels(x[:most])
            truth = self._labels(held_out)
            metric = f"{stage}/mae_real" if kind == "real" else f"{stage}/mae"
            known = {"trivial": float((truth - y[:count].median()).abs().mean()), "best": 0.0}
            if self.reference:
                findings.metrics[metric] = known[self.reference]
                continue
            errors = {
                size: float((predict_quadratic(x[:size], y[:size], held_out) - truth).abs().mean())
                for size in sizes
            }
            lines[f"{kind} amplitudes"] = list(errors.values())
            findings.metrics[metric] = errors[count]
            findings.tables.setdefault("Mean absolute errors", []).append(
                {
                    "amplitudes": kind,
                    "samples": count,
                    "regression": errors[count],
                    "with one sample fewer": errors[max(count - 1, 1)],
                    "constant guess": known["trivial"],
                    "best possible": known["best"],
                }
            )
            findings.notes.append(
                f"With {kind} amplitudes on {n} sites, {count} samples predict to "
                f"{errors[count]:.1e}, and one fewer to {errors[max(count - 1, 1)]:.1e}."
            )
        if self.reference:
            return findings
        findings.curves["Learning one particle"] = Curve(
            "training samples", "mean absolute error", sizes, {**lines}, log_y=True
        )
        findings.notes.append(
            f"Shortcut: the labels are exact expectations from all {1 << n} amplitudes, without "
            "the shot noise that an experiment would add. The learner sees only x and the labels."
        )
        return findings

    def _labels(self, x: Tensor) -> Tensor:
        return self.layer(x.to(self.device))[:, 0].cpu()

    def _draw(self, count: int, kind: str) -> Tensor:
        """Random unit vectors with "real" or "complex" amplitudes, (count, n_sites)."""
        real, imaginary = np.random.default_rng(self.seed).normal(size=(2, count, self.n_sites))
        x = torch.from_numpy(real + 1j * imaginary * (kind == "complex"))
        return x / x.norm(dim=1, keepdim=True)
