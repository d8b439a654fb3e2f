"""Rows to read a score against: the trivial predictor, and the best possible one."""

import numpy as np

from qtorch.baselines.selection import Selection, Tuned
from qtorch.support.checks import check_choice
from qtorch.tasks.findings import Findings


def checked(reference: str | None, *known: str) -> str | None:
    """A study's `reference`, which makes it score that predictor in place of its models."""
    if reference is not None:
        check_choice("reference", reference, known)
    return reference


def flawless(selection: Selection) -> Tuned:
    """The rule that made the labels, where they are free of noise."""
    return Tuned("best possible", {}, 0.0, np.zeros(len(selection.test)))


def accuracy(tuned: Tuned) -> Findings:
    """A classifier's accuracy in cross-validation, and on the test rows if there are any."""
    findings = Findings({"val/acc": 1 - tuned.validation_error})
    if len(tuned.test_errors):
        findings.metrics["test/acc"] = 1 - tuned.test_error
        findings.scores["test/acc"] = 1 - tuned.test_errors
    return findings
