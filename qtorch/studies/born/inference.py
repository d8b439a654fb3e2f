"""Variational inference in a Bayesian network of yes-or-no variables."""

from collections.abc import Mapping
from typing import Any

import torch
from matplotlib.figure import Figure
from torch import Tensor, nn

from qtorch import born
from qtorch.born.spins import safe_log, to_spins
from qtorch.support.checks import check_choice, check_positive
from qtorch.tasks.findings import Curve, Findings, Study

LOSSES = ("kl", "samples_only", "stein")
GUESSES = ("uniform", "exact")
CLASSIFIER_STEPS = 3  # for each step of the posterior, with loss=samples_only
CLASSIFIER_LR = 0.01
MAX_BARS = 12  # explanations in the plot


class BayesianNetwork(nn.Module):
    """log p(latent, evidence) for spins (..., latent variables), where -1 (bit 1) means yes.

    `nodes` maps each name to {parents, yes_given}, parents first. `yes_given` lists P(yes) for
    the parents' values in binary order: no-no, no-yes, yes-no, yes-yes.
    """

    def __init__(self, nodes: Mapping[str, Any], evidence: Mapping[str, bool | None]) -> None:
        super().__init__()
        self.evidence = {name: value for name, value in evidence.items() if value is not None}
        if unknown := set(self.evidence) - set(nodes):
            raise ValueError(f"evidence names {min(unknown)!r}; the nodes are {', '.join(nodes)}")
        if any(value not in (True, False) for value in self.evidence.values()):
            raise ValueError(f"evidence must be true or false, got {self.evidence}")
        self.latent = [name for name in nodes if name not in self.evidence]
        self.tables: dict[str, tuple[list[str], list[float]]] = {}
        for name, node in nodes.items():
            parents = list(node.get("parents", []))
            yes = list(node["yes_given"])
            if not set(parents) <= set(self.tables):
                raise ValueError(
                    f"the parents of {name}, {parents}, must be nodes listed before it"
                )
            if len(yes) != 1 << len(parents) or not all(0 <= p <= 1 for p in yes):
                raise ValueError(f"{name} needs {1 << len(parents)} probabilities, got {yes}")
            self.tables[name] = parents, yes

    def forward(self, spins: Tensor) -> Tensor:
        bits: dict[str, Any] = dict(zip(self.latent, (spins < 0).long().unbind(-1), strict=True))
        bits |= {name: int(value) for name, value in self.evidence.items()}
        total = spins.new_zeros(spins.shape[:-1])
        for name, (parents, yes) in self.tables.items():
            row = sum(bits[parent] << place for place, parent in enumerate(reversed(parents)))
            total = total + safe_log(spins.new_tensor([[1 - p, p] for p in yes]))[row, bits[name]]
        return total


class Inference(Study):
    """Fit `posterior` to the network's, and score the total variation distance to the exact one.

    `loss` is "kl" (the free energy, by `gradient`), "stein", or "samples_only": parameter shifts
    with a classifier for the entropy, which asks nothing of the circuit but samples. Tuning reads
    `val/free_energy`, which needs no exact posterior. The metric `progress` is its fall over the
    second half of the steps. A `guess`, "uniform" or "exact", is scored in place of a fit.
    """

    def __init__(
        self,
        posterior: born.Posterior,
        network: BayesianNetwork,
        loss: str = "kl",
        gradient: str = "auto",
        steps: int = 300,
        lr: float = 0.05,
        samples: int = 256,
        guess: str | None = None,
    ) -> None:
        super().__init__()
        check_choice("loss", loss, LOSSES)
        if guess is not None:
            check_choice("guess", guess, GUESSES)
        check_positive(steps=steps)
        if posterior.size != len(network.latent):
            raise ValueError(
                f"the network has {len(network.latent)} variables without evidence but the "
                f"posterior {posterior.size}; set circuit.n_wires={len(network.latent)}"
            )
        if loss == "stein" and any({0, 1} & set(yes) for _, yes in network.tables.values()):
            raise ValueError("loss=stein needs probabilities strictly between 0 and 1; use loss=kl")
        self.posterior = posterior
        self.network = network
        self.loss = loss
        self.gradient = gradient
        self.steps = steps
        self.lr = lr
        self.samples = samples
        self.guess = guess

    def run(self, data: Any, *, test: bool = True, quick: bool = False) -> Findings:
        with torch.no_grad():
            log_joint = self.network(self.posterior().enumerate_support())
        exact = log_joint.softmax(0)
        if self.guess is None:
            tables = self._fit(min(self.steps, 5) if quick else self.steps)
        else:
            tables = (exact if self.guess == "exact" else torch.ones_like(exact) / len(exact))[None]
        fitted = tables[-1]
        energies = (tables * (safe_log(tables) - log_joint)).sum(1).tolist()
        energy = energies[-1]
        findings = Findings({"val/free_energy": energy})
        if self.guess is None:
            findings.metrics["progress"] = max(
                0.0, min(energies[: (len(tables) + 1) // 2]) - energy
            )
        else:
            findings.metrics["parameters"] = 0
        if test:
            distances = ((tables - exact).abs().sum(1) / 2).tolist()
            kl = energy + float(log_joint.logsumexp(0))
            findings.metrics |= {"test/tvd": distances[-1], "test/kl": kl}
            if self.guess is None:
                findings.curves["Distance to the exact posterior"] = Curve(
                    "step", "total variation", [*range(len(tables))], {"": distances}, log_y=True
                )
            findings.figures["Likeliest explanations"] = self._plot(exact, fitted)
        return findings

    def _fit(self, steps: int) -> Tensor:
        """The distribution before the first step and after each, (steps + 1, 2**n)."""
        optimizer = torch.optim.Adam(self.posterior.parameters(), self.lr)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
        classifier = born.RatioClassifier(self.posterior.size).to(self.device)
        critic = torch.optim.Adam(classifier.parameters(), CLASSIFIER_LR)
        options: dict[str, Any] = {"gradient": self.gradient, "samples": self.samples}
        if self.loss == "samples_only":
            options |= {"gradient": "shift", "log_ratio": classifier}
        tables = [self.posterior().table().detach()]
        for _ in range(steps):
            if self.loss == "samples_only":
                for drawn in self.posterior.sample((CLASSIFIER_STEPS, self.samples)):
                    critic.zero_grad()
                    classifier.loss(drawn, 1 - 2 * torch.randint_like(drawn, 2)).backward()
                    critic.step()
            optimizer.zero_grad()
            if self.loss == "stein":
                square = born.squared_stein_discrepancy(self.posterior, self.network)
                (0.5 * safe_log(square.relu())).exp().backward()
            else:
                born.free_energy(self.posterior, lambda w: -self.network(w), **options).backward()
            optimizer.step()
            schedule.step()
            tables.append(self.posterior().table().detach())
        return torch.stack(tables)

    def _plot(self, exact: Tensor, fitted: Tensor) -> Figure:
        order = torch.maximum(exact, fitted).argsort(descending=True)[:MAX_BARS]
        labels = [
            ", ".join(name for name, w in zip(self.network.latent, row, strict=True) if w < 0)
            for row in to_spins(order, self.posterior.size, exact.dtype).tolist()
        ]
        figure = Figure(figsize=(5.5, 3.8), layout="constrained")
        axes = figure.subplots()
        places = torch.arange(len(order)).numpy()
        axes.barh(places - 0.2, exact[order].tolist(), 0.4, label="exact")
        axes.barh(places + 0.2, fitted[order].tolist(), 0.4, label="fitted")
        axes.set_yticks(places, [label or "none" for label in labels], parse_math=False)
        axes.set(xlabel="posterior probability", ylim=(len(order) - 0.5, -0.5))
        axes.legend(frameon=False)
        return figure
