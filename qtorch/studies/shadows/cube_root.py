"""The discrete cube root task: a shadow model whose training needs the factors of the modulus."""

from math import isqrt
from typing import Any

import numpy as np
import torch
from sklearn.ensemble import HistGradientBoostingClassifier
from torch import Tensor

from qtorch.data.cube_roots import from_bits, in_half, power, to_bits
from qtorch.studies.shadows.grover import read_in_one_shot
from qtorch.tasks.findings import Curve, Findings, Study

STAND_IN = (
    "Trial division stands in for Shor's algorithm, so this learner is classical from end to end. "
    "At this size anyone can factor the modulus: the other learners' failure shows what the task "
    "looks like without the factors, and is no evidence of a quantum advantage."
)


def inverse_exponent(modulus: int) -> int:
    """The e with (x**3)**e = x. Trial division stands in for Shor's algorithm."""
    p = next(k for k in range(2, isqrt(modulus) + 1) if modulus % k == 0)
    return pow(3, -1, (p - 1) * (modulus // p - 1))


def fit_start(roots: Tensor, labels: Tensor, modulus: int) -> int:
    """The start of the half circle with the fewest training errors, in O(samples log samples).

    The error changes only where a root enters or leaves, so the middle of the best gap is taken.
    """
    places = roots.numpy()
    signs = 2 * labels.numpy() - 1
    # As the start moves up, a root enters at root - (N - 1) / 2 and leaves at root + 1.
    events = np.concatenate([places - (modulus - 1) // 2, places + 1]) % modulus
    starts, which = np.unique(events, return_inverse=True)
    changes_in_hits = np.bincount(which, np.concatenate([signs, -signs]))
    best = changes_in_hits.cumsum().argmax()
    gap = (starts[(best + 1) % len(starts)] - starts[best]) % modulus
    return int(starts[best] + gap // 2) % modulus


def _score(predict: Any, data: Any, test: bool) -> Findings:
    """The accuracy of `predict` on the validation split, and with `test` on the test split."""
    findings = Findings()
    for stage in ["val", "test"] if test else ["val"]:
        x, y = data.splits[stage]
        hits = (torch.as_tensor(predict(x)) == y).double()
        findings.metrics[f"{stage}/acc"] = float(hits.mean())
    if test:
        findings.scores["test/acc"] = hits.numpy()
    return findings


class CubeRootShadow(Study):
    """The label of x says whether its cube root lies in the half circle that starts at a secret s.

    Training finds s and the exponent e that takes cube roots, and prepares the state |e, s>. One
    shot reads that state into `record`, after which a prediction is one modular power.
    """

    record: Tensor

    def __init__(self, modulus: int) -> None:
        super().__init__()
        self.modulus = modulus
        self.register_buffer("record", torch.zeros(2, modulus.bit_length()))

    def fit(self, x: Tensor, y: Tensor) -> None:
        exponent = inverse_exponent(self.modulus)
        start = fit_start(power(from_bits(x), exponent, self.modulus), y, self.modulus)
        state = to_bits(torch.tensor([exponent, start]), self.record.shape[1])
        bits = read_in_one_shot((state > 0).flatten().tolist())
        self.record.copy_(torch.tensor(bits).view(2, -1))

    def forward(self, x: Tensor) -> Tensor:
        """Labels (...,) for numbers given as bits (..., n_bits)."""
        exponent, start = from_bits(self.record).tolist()
        return in_half(power(from_bits(x), exponent, self.modulus), start, self.modulus)

    def run(self, data: Any, *, test: bool = True, quick: bool = False) -> Findings:
        x, y = data.splits["train"]
        sizes = [*(4**k for k in range(1, 16) if 4**k < len(x)), len(x)]
        errors = []
        for size in sizes:
            self.fit(x[:size], y[:size])
            findings = _score(self, data, test)
            errors.append(1 - findings.metrics["val/acc"])
        findings.curves["Learning curve of the shadow model"] = Curve(
            "training samples", "validation error", sizes, {"": errors}, log_x=True
        )
        findings.metrics["parameters"] = 2
        findings.notes.append(STAND_IN)
        return findings


class BoostedTrees(Study):
    """scikit-learn's gradient boosting on the same bits. It leaves no checkpoint.

    The metric `progress` is the validation accuracy that the second half of the trees adds.
    """

    def __init__(self, learning_rate: float = 0.1, max_leaf_nodes: int = 31, seed: int = 0) -> None:
        super().__init__()
        self.trees = HistGradientBoostingClassifier(
            learning_rate=learning_rate, max_leaf_nodes=max_leaf_nodes, random_state=seed
        )

    def run(self, data: Any, *, test: bool = True, quick: bool = False) -> Findings:
        self.trees.set_params(max_iter=3 if quick else 100).fit(*data.splits["train"])
        findings = _score(self.trees.predict, data, test)
        findings.metrics["parameters"] = self.trees.n_iter_ * self.trees.max_leaf_nodes  # at most
        x, y = data.splits["val"]
        scores = [float((guess == y.numpy()).mean()) for guess in self.trees.staged_predict(x)]
        findings.metrics["progress"] = max(0.0, scores[-1] - max(scores[: (len(scores) + 1) // 2]))
        return findings
