"""Labels that are simple in the discrete logarithm of x, and look random in x."""

from collections.abc import Sequence
from math import isqrt
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qtorch.baselines.selection import Selection, best
from qtorch.kernels.embeddings import RotationEmbedding
from qtorch.tasks.findings import Curve, Findings, Study
from qtorch.tasks.kernels import contest, references
from qtorch.tasks.kernels.judgement import judge

Integers = NDArray[np.int64]
MAX_PRIME = 1 << 24  # the table has one entry per residue
QUICK_ROWS = 40


def log_table(prime: int) -> Integers:
    """table[x] = log x for 0 < x < prime, to the base of the smallest generator."""
    if not 5 <= prime <= MAX_PRIME or _divisors(prime):
        raise ValueError(f"primes must be prime numbers from 5 to {MAX_PRIME}, got {prime}")
    orders = _divisors(prime - 1)
    base = next(a for a in range(2, prime) if all(pow(a, order, prime) != 1 for order in orders))
    powers = np.ones(1, np.int64)
    while len(powers) < prime - 1:
        powers = np.concatenate([powers, powers * pow(base, len(powers), prime) % prime])
    table = np.zeros(prime, np.int64)
    table[powers[: prime - 1]] = np.arange(prime - 1)
    return table


def _divisors(number: int) -> list[int]:
    """All but 1 and the number itself."""
    return [d for k in range(2, isqrt(number) + 1) if number % k == 0 for d in (k, number // k)]


def log_labels(logs: Integers, prime: int, secret: int) -> Integers:
    """1 for the half of the logarithms that starts at `secret`, else 0."""
    return ((logs - secret) % (prime - 1) <= (prime - 3) // 2).astype(np.int64)


class DiscreteLog(Study):
    """A projected kernel on a qubit turned by 2 pi log(x) / (p - 1), against models of x's bits.

    Args:
        reference: "trivial" scores only the constant guess, and "best" the rule behind the labels.
    """

    def __init__(
        self,
        primes: Sequence[int] = (1021, 8191, 65521, 1048573),
        n_train: int = 300,
        n_test: int = 500,
        grid: str = "default",
        seed: int = 0,
        reference: str | None = None,
    ) -> None:
        super().__init__()
        self.primes = primes
        self.n_train = n_train
        self.n_test = n_test
        self.grid = grid
        self.seed = seed
        self.reference = references.checked(reference, "trivial", "best")

    def run(self, data: Any, *, test: bool = True, quick: bool = False) -> Findings:
        primes = self.primes[:2] if quick else self.primes
        if self.reference:
            selection = self._draw(primes[-1], test, quick)[0]
            is_best = self.reference == "best"
            return references.accuracy(
                references.flawless(selection) if is_best else selection.constant()
            )
        lines: dict[str, Any] = {"projected kernel": [], "best classical model": []}
        tables = {}
        judgements = {}
        stage = "test" if test else "val"
        for prime in primes:
            selection, x, logs = self._draw(prime, test, quick)
            qubit = RotationEmbedding(1, scale=np.pi / (prime - 1))
            features = contest.projected_features(qubit, logs[:, None], self.device)
            ours = contest.tune_gaussian(selection, "projected kernel", features, 1)
            grid = "quick" if quick else self.grid
            classical = contest.classical_models(selection, _bits(x, prime), grid)
            rival = best(classical)
            for line, tuned in zip(lines.values(), (ours, rival), strict=True):
                line.append(1 - (tuned.test_error if test else tuned.validation_error))
            models = [ours, rival, selection.constant(), references.flawless(selection)]
            tables[f"p = {prime}"] = contest.score_rows(models, rival)
            if test:
                judgements[prime] = judge(selection, [ours], classical)
        findings = references.accuracy(ours)
        findings.tables = tables
        findings.metrics[f"{stage}/classical_acc"] = lines["best classical model"][-1]
        if test:
            findings.metrics |= judgements[prime].metrics()
            tables["Verdict"] = [{"p": p} | found.row() for p, found in judgements.items()]
            findings.notes.append(f"At p = {prime}: {judgements[prime]}")
        bits = [prime.bit_length() for prime in primes]
        findings.curves["Discrete logarithm"] = Curve("bits of p", f"{stage} accuracy", bits, lines)
        findings.notes += [
            "Shortcut: the logarithms come from a table, which stands in for Shor's algorithm; "
            "only the last qubit is simulated. This illustrates the separation and proves nothing, "
            "since a classical model with the same table does as well."
        ]
        return findings

    def _draw(self, prime: int, test: bool, quick: bool) -> tuple[Selection, Integers, Integers]:
        """The labels and folds for one prime, with the inputs and their logarithms."""
        n_train = QUICK_ROWS if quick else self.n_train
        n_test = QUICK_ROWS if quick else self.n_test
        table = log_table(prime)
        rng = np.random.default_rng([self.seed, prime])
        if n_train + n_test >= prime:
            raise ValueError(
                f"p = {prime} has fewer than {n_train + n_test} distinct inputs; take a larger "
                "prime, or lower model.n_train and model.n_test"
            )
        x = 1 + rng.choice(prime - 1, n_train + n_test, replace=False)
        if not test:
            x = x[:n_train]
        y = log_labels(table[x], prime, int(rng.integers(prime - 1)))
        return Selection(y, n_train, seed=self.seed), x, table[x]


def _bits(x: Integers, prime: int) -> NDArray[np.float64]:
    """What the classical models read: the bits of x and its size, between -1 and 1."""
    bits = (x[:, None] >> np.arange(prime.bit_length())) & 1
    return 2 * np.column_stack([bits, x / prime]) - 1
