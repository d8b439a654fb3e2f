"""Quantum memory helps with the worst-case error, and not with the average one."""

from collections import defaultdict
from functools import reduce
from typing import Any

import numpy as np

from qtorch.studies.kernels.copies import Array, from_single_copies, from_two_copies
from qtorch.support.checks import check_positive
from qtorch.tasks.findings import Curve, Findings, Study
from qtorch.tasks.kernels import references

LEARNERS = {"single copies": from_single_copies, "two copies": from_two_copies}
TARGETS = {"worst-case": 0.3, "average": 0.05}  # the error to reach, by its measure
MEAN_WEIGHT = 2  # of the random strings behind the average
MAX_QUBITS = 10  # the single-copy histogram has 6**n bins
QUICK_QUBITS = 6


def hidden_pauli_state(n_qubits: int, rng: np.random.Generator) -> Array:
    """The expectations of an even mixture of a random product state and (I ± P) / 2**n.

    P acts on every qubit, so that random single-copy bases match it once in 3**n.
    """
    bloch = rng.normal(size=(n_qubits, 3))
    bloch /= np.linalg.norm(bloch, axis=1, keepdims=True)
    state = reduce(np.multiply.outer, np.column_stack([np.ones(n_qubits), bloch])) / 2
    state.flat[0] = 1
    state[tuple(rng.integers(1, 4, n_qubits))] += rng.choice([-0.5, 0.5])
    return state


def _copy_counts(n_qubits: int) -> list[int]:
    """Powers of two from 128, until random bases match a string on all qubits hundreds of times."""
    end = max(20, (1000 * 3**n_qubits).bit_length())
    return [2**power for power in range(7, end)]


class PauliLearning(Study):
    """Errors over all Pauli strings as the copies double, for 2 to `max_qubits` qubits.

    Args:
        reference: "trivial" scores only the guess that every expectation is 0. It has errors, and
            no number of copies, since it uses none.
    """

    def __init__(
        self, max_qubits: int = 8, repeats: int = 3, seed: int = 0, reference: str | None = None
    ) -> None:
        super().__init__()
        check_positive(repeats=repeats)
        if not 2 <= max_qubits <= MAX_QUBITS:
            raise ValueError(f"max_qubits must be from 2 to {MAX_QUBITS}, got {max_qubits}")
        self.max_qubits = max_qubits
        self.repeats = repeats
        self.seed = seed
        self.reference = references.checked(reference, "trivial")

    def run(self, data: Any, *, test: bool = True, quick: bool = False) -> Findings:
        widest = min(self.max_qubits, QUICK_QUBITS) if quick else self.max_qubits
        states, _ = self._states(widest)
        guess = np.zeros_like(states[0])
        guess.flat[0] = 1  # the identity's expectation is known
        trivial = _errors_of([guess] * len(states), states)
        if self.reference:
            return Findings({f"test/{measure}_error": error for measure, error in trivial.items()})
        widths = list(range(2, widest + 1))
        needed: dict[str, Any] = defaultdict(list)  # the copies that reach a target, by width
        for n_qubits in widths:
            copies = _copy_counts(n_qubits)
            errors = self._errors(n_qubits, copies)
            for (learner, measure), line in errors.items():
                points = zip(copies, line, strict=True)
                enough = (count for count, error in points if error <= TARGETS[measure])
                needed[f"{learner}, {measure}"].append(next(enough, np.nan))
        last = {name: line[-1] for name, line in needed.items()}
        lines: dict[str, Any] = {", ".join(key): line for key, line in errors.items()}
        final = {name: {m: errors[name, m][-1] for m in TARGETS} for name in LEARNERS}
        metrics = {f"test/{k.replace(', ', '_').replace(' ', '_')}": n for k, n in last.items()}
        metrics |= {f"test/{m}_error": min(found[m] for found in final.values()) for m in TARGETS}
        final |= {"guessing 0": trivial, "best possible": dict.fromkeys(TARGETS, 0.0)}
        return Findings(
            metrics,
            tables={
                "Copies to reach the target": [
                    {"qubits": n} | {name: line[k] for name, line in needed.items()}
                    for k, n in enumerate(widths)
                ],
                "Errors with the most copies": [
                    {"learner": name, "qubits": widest, "copies": copies[-1] * (name in LEARNERS)}
                    | found
                    for name, found in final.items()
                ],
            },
            curves={
                f"Error at {widest} qubits": Curve(
                    "copies", "error", copies, lines, log_x=True, log_y=True
                ),
                "Copies to reach the target": Curve(
                    "qubits", "copies", widths, dict(needed), log_y=True
                ),
            },
            notes=[
                *(
                    f"At {widest} qubits, the {measure} error falls to {target} with "
                    f"{last[f'single copies, {measure}']:,} copies measured singly, and with "
                    f"{last[f'two copies, {measure}']:,} measured in pairs."
                    for measure, target in TARGETS.items()
                ),
                "The average is the root mean square over random strings that act on two qubits in "
                "the mean. Over uniformly drawn strings, guessing 0 errs by under 2^(-n/2).",
                "Shortcuts: outcomes are drawn from their exact distributions, not from circuits, "
                "and the coherent majority vote for each sign is a binomial draw.",
            ],
        )

    def _states(self, n_qubits: int) -> tuple[list[Array], np.random.Generator]:
        """A state for each repeat, and the generator that goes on to measure them."""
        rng = np.random.default_rng([self.seed, n_qubits])
        return [hidden_pauli_state(n_qubits, rng) for _ in range(self.repeats)], rng

    def _errors(self, n_qubits: int, copies: list[int]) -> dict[tuple[str, str], list[float]]:
        states, rng = self._states(n_qubits)
        errors: dict[tuple[str, str], list[float]] = {}
        for name, learner in LEARNERS.items():
            for count in copies:
                estimates = [learner(state, count, rng) for state in states]
                for measure, error in _errors_of(estimates, states).items():
                    errors.setdefault((name, measure), []).append(error)
        return errors


def _errors_of(estimates: list[Array], states: list[Array]) -> dict[str, float]:
    """The worst-case and the average error, as medians over the states."""
    n_qubits = states[0].ndim
    acts = MEAN_WEIGHT / n_qubits  # the chance that a random string acts on a given qubit
    chances = reduce(np.kron, [np.array([1 - acts, acts / 3, acts / 3, acts / 3])] * n_qubits)
    gaps = np.abs(np.subtract(estimates, states)).reshape(len(states), -1)
    found = {"worst-case": gaps.max(1), "average": np.sqrt(gaps**2 @ chances)}
    return {measure: float(np.median(values)) for measure, values in found.items()}
