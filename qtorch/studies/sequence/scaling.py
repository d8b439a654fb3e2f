"""The memory that each family needs to match the quantum cell on all Paulis of 1 to 4 qubits."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from math import inf, isnan
from typing import Any

import torch
from torch import Tensor

from qtorch.baselines.automaton import Automaton
from qtorch.data.sequences.paulis import PauliRecords
from qtorch.sequence import QuantumRNN
from qtorch.studies.sequence.exact_models import exact_automaton, exact_cell, exact_second_order
from qtorch.studies.sequence.memory_bounds import least_states
from qtorch.studies.sequence.outcomes import OutcomeBaseline, frequencies
from qtorch.studies.sequence.scaling_points import FAMILIES, Point, draw
from qtorch.studies.sequence.stabilisers import StabiliserStates, check_qubits, count_states
from qtorch.support.checks import check_choice, check_positive
from qtorch.tasks.findings import Findings, Study

TRAINABLE = ("quantum", "automaton", "hmm", "second_order", "lstm")
CHUNK = 64  # sequences that are scored at once; the widest network holds a matrix for each step


@dataclass(frozen=True)
class Stage:
    """The training on one number of qubits, which is the same for every family.

    Attributes:
        n_qubits: from 1 to 4.
        steps: of Adam. Each has a fresh batch, and an automaton counts all those sequences.
        batch_size: sequences in a step.
        sizes: by family, the qubits, states or units to try.
        focus: the values of `PauliRecords.focus` to try at each size.
        lr_factors: the multiples of a family's learning rate to try with each focus.
    """

    n_qubits: int
    steps: int
    batch_size: int
    sizes: Mapping[str, Sequence[int]]
    focus: Sequence[float] = (0.0,)
    lr_factors: Sequence[float] = (1.0,)

    def __post_init__(self) -> None:
        check_qubits(self.n_qubits)
        check_positive(steps=self.steps, batch_size=self.batch_size)
        for family, sizes in self.sizes.items():
            check_choice("a family in sizes", family, TRAINABLE)
            for size in sizes:
                check_positive(size=size)
        if not (self.focus and self.lr_factors):
            raise ValueError("focus and lr_factors each need at least one value")

    def shortened(self) -> "Stage":
        sizes = {family: sorted(sizes)[:1] for family, sizes in self.sizes.items()}
        return replace(self, steps=2, batch_size=16, sizes=sizes, lr_factors=self.lr_factors[:1])


class PauliScaling(Study):
    """For each family, constructions, proven bounds, and the least size that training makes match.

    The quantum cell's excess NLL can be 0. A model *matches* it if its own, on validation data, is
    at most `tolerance` times that of the outcomes' frequencies, which need no memory. *Memory* is
    what a model carries from step to step, in states or real numbers. Weights do not count.

    Args:
        stages: the arguments of a `Stage` for each number of qubits.
        lr: the learning rate of each family that trains by gradients.
        tolerance: the share of the frequencies' excess that a match may keep.
        length: steps in a sequence.
        n_test: sequences in the validation split, and in the test split.
    """

    def __init__(
        self,
        stages: Sequence[Mapping[str, Any]],
        lr: Mapping[str, float],
        tolerance: float = 0.1,
        length: int = 12,
        n_test: int = 1024,
    ) -> None:
        super().__init__()
        check_positive(n_test=n_test)
        if length < 2:
            raise ValueError(f"memory matters only if length is at least 2, got {length}")
        if not 0 < tolerance < 1:
            raise ValueError(f"tolerance must lie between 0 and 1, got {tolerance}")
        self.stages = [Stage(**stage) for stage in stages]
        qubits = [stage.n_qubits for stage in self.stages]
        if not qubits or len(set(qubits)) < len(qubits):
            raise ValueError(f"stages must have different numbers of qubits, got {qubits}")
        families = {family for stage in self.stages for family in stage.sizes}
        if lacking := families - {"automaton", *lr}:
            raise ValueError(f"lr has no learning rate for {min(lacking)}")
        self.lr = lr
        self.tolerance = tolerance
        self.length = length
        self.n_test = n_test

    def run(self, data: Any, *, test: bool = True, quick: bool = False) -> Findings:
        stages = [stage.shortened() for stage in self.stages[:2]] if quick else self.stages
        splits = ("val", "test") if test else ("val",)
        points: list[Point] = []
        trials: list[dict[str, Any]] = []
        metrics: dict[str, float] = {}
        for stage in stages:
            search = _Search(self, stage, splits)
            points += search.known_points()
            points += [search.train(family) for family, sizes in stage.sizes.items() if sizes]
            trials += search.trials
            metrics[f"{stage.n_qubits} qubits/stabiliser_states"] = count_states(stage.n_qubits)
        points.sort(key=lambda point: (point.n_qubits, list(FAMILIES).index(point.family)))
        for point in points:
            metrics |= point.metrics()
        for split in splits:
            shares = [point.shares[split] for point in points if point.evidence == "construction"]
            metrics[f"{split}/construction_share"] = max(shares)
        title = "Memory that matches the quantum cell"
        tables = {title: [point.row() for point in points], "Trials": trials}
        return Findings(
            metrics,
            tables={name: rows for name, rows in tables.items() if rows},
            figures={title: draw(points)},
            notes=[
                "A share is a model's excess NLL over that of the outcomes' frequencies. A model "
                f"matches if its share on validation data is at most {self.tolerance:g}.",
                "A construction has weights that were set from the physics. A bound is proven for "
                "all weights. A failure to train, from one start for each setting and within the "
                "steps allowed, says nothing of what that size can represent.",
                "States and real numbers are different units. A second-order RNN with 4^n - 1 real "
                "numbers gives the exact law, and the cell's own simulation holds 2^(n+1) - 2.",
            ],
        )


class _Search:
    """One stage's data, and all trials on them."""

    def __init__(self, study: PauliScaling, stage: Stage, splits: Sequence[str]) -> None:
        self.study = study
        self.stage = stage
        self.splits = splits
        self.trials: list[dict[str, Any]] = []
        n_train = stage.steps * stage.batch_size
        self.records = {
            focus: PauliRecords(stage.n_qubits, study.length, n_train, study.n_test, focus)
            for focus in {0.0, *stage.focus}
        }
        for records in self.records.values():
            records.setup()
        trivial = frequencies(self.records[0.0]).to(study.device)
        self.gaps = {split: self._excess(trivial, split) for split in splits}

    def known_points(self) -> Iterator[Point]:
        """The constructions, each of them run on the data, and the bounds."""
        n = self.stage.n_qubits
        states = StabiliserStates(n)
        cell = exact_cell(n)
        shares = self._shares(cell)
        yield Point(n, "quantum", "construction", 2**n, shares)
        yield Point(n, "amplitudes", "construction", cell.memory, shares)
        network = exact_second_order(n)
        yield Point(n, "second_order", "construction", network.memory, self._shares(network))
        shares = self._shares(exact_automaton(states))
        for family, bound in least_states(states, self.study.length, self.study.tolerance).items():
            yield Point(n, family, "bound", bound)
            # The automaton is an HMM too.
            yield Point(n, family, "construction", len(states.expectations), shares)

    def train(self, family: str) -> Point:
        """The first trial that matches, as the sizes grow, or else the largest size's best."""
        stage = self.stage
        factors = [None] if family == "automaton" else stage.lr_factors
        for size in sorted(stage.sizes[family]):
            failures = []
            for focus, factor in product(stage.focus, factors):
                lr = None if factor is None else factor * self.study.lr[family]
                net, memory = self._fitted(family, size, focus, lr)
                share = self._excess(net, "val") / self.gaps["val"]
                self.trials.append(
                    {"qubits": stage.n_qubits, "family": FAMILIES[family][0], "memory": memory}
                    | {"focus": focus, "lr": lr or "", "val share": share}
                )
                if share <= self.study.tolerance:
                    return Point(stage.n_qubits, family, "trained", memory, self._shares(net))
                failures.append((inf if isnan(share) else share, net, memory))
        _, net, memory = min(failures, key=lambda failure: failure[0])
        return Point(stage.n_qubits, family, "failed", memory, self._shares(net))

    def _fitted(self, family: str, size: int, focus: float, lr: float | None) -> tuple[Any, int]:
        """A trained model and its memory. An automaton may use fewer states than it is allowed."""
        x, y, _ = (part.to(self.study.device) for part in self.records[focus].splits["train"])
        n_inputs = 4**self.stage.n_qubits - 1
        net: Any
        if family == "automaton":
            net = Automaton(n_inputs, 2, max_states=size).to(x.device)
            net.fit(y, x)
            return net, int(net.n_states)
        if family == "quantum":
            net = QuantumRNN(n_inputs, size, mode="measure", batch_first=True)
            memory = 2**size
        else:
            net = OutcomeBaseline(family, n_inputs, 2, size)
            memory = size if family == "hmm" else net.memory
        assert lr is not None
        _descend(net.to(x.device), x, y, self.stage.batch_size, lr)
        return net, memory

    def _shares(self, net: Any) -> dict[str, float]:
        net.to(self.study.device)
        return {split: self._excess(net, split) / self.gaps[split] for split in self.splits}

    @torch.no_grad()
    def _excess(self, net: Any, split: str) -> float:
        """In nats per sequence."""
        x, y, least = (part.to(self.study.device) for part in self.records[0.0].splits[split])
        log_p = torch.cat(list(map(net.log_prob, y.split(CHUNK), x.split(CHUNK))))
        return float((-log_p - least).mean())


def _descend(net: Any, x: Tensor, y: Tensor, batch_size: int, lr: float) -> None:
    """One pass over the sequences in random order, by Adam with a cosine schedule."""
    batches = torch.randperm(len(x), device=x.device).split(batch_size)
    optimizer = torch.optim.Adam(net.parameters(), lr, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, len(batches))
    for rows in batches:
        optimizer.zero_grad()
        (-net.log_prob(y[rows], x[rows]).mean() / x.shape[1]).backward()
        torch.nn.utils.clip_grad_norm_(net.parameters(), 1.0)
        optimizer.step()
        schedule.step()
