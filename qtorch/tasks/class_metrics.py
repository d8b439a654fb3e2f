"""Scores of a classifier that are no mean over samples."""

import numpy as np
from scipy.stats import rankdata
from torch import Tensor


def f1_and_auroc(logits: Tensor, y: Tensor) -> dict[str, float]:
    """Means over the classes, each against the rest, and then over the targets.

    `logits` is (rows, classes, targets) and y (rows, targets). F1 counts the classes that occur or
    are predicted. AUROC counts those that occur, and is left out if every row has the same class.
    """
    scores = logits.double().log_softmax(1).numpy()
    classes = np.arange(scores.shape[1])[:, None]
    actual = y.numpy()[:, None] == classes
    predicted = scores.argmax(1)[:, None] == classes
    n_actual = actual.sum(0)
    f1 = np.ma.divide(2 * (actual & predicted).sum(0), n_actual + predicted.sum(0))
    # Mann-Whitney: how many pairs of a member and another row the scores put in the right order.
    ordered = (rankdata(scores, axis=0) * actual).sum(0) - n_actual * (n_actual + 1) / 2
    auroc = np.ma.divide(ordered, n_actual * (len(y) - n_actual))
    found = {"f1": f1, "auroc": auroc}
    return {name: float(each.mean(0).mean()) for name, each in found.items() if each.count()}
