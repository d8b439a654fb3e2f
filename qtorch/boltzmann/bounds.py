"""What the convergence theorem for stochastic gradient descent promises.

The theorem is from L. Coopmans and M. Benedetti, arXiv:2306.14969.
"""

from math import ceil, expm1, inf, log
from typing import NamedTuple

from qtorch.support.checks import check_positive


class SGDBound(NamedTuple):
    """What `sgd_bound` returns.

    Attributes:
        iterations: T, the number of steps.
        step_size: the size of each step, for the bound without `convexity`.
        states_per_step: the Gibbs states that a step measures, or None if the model's expectations
            are exact (kappa = 0).
        state_preparations: the Gibbs states of all steps together, or None likewise.
    """

    iterations: int
    step_size: float
    states_per_step: int | None  # None if the model's expectations are exact (kappa = 0)
    state_preparations: int | None


def sgd_bound(
    n_terms: int,
    epsilon: float,
    kappa: float,
    xi: float = 0.0,
    *,
    gap: float,
    success: float = 0.99,
    locality: int | None = None,
    convexity: float | None = None,
) -> SGDBound:
    """The work after which some iterate has an expected moment error of at most `epsilon`.

    With m terms and v = kappa**2 + xi**2, it is T = 48 gap m**2 v / epsilon**4 steps of size
    epsilon**2 / (4 m**2 v). A v below epsilon**2 / (2 m) counts as that, which caps the step at
    1 / (2 m). A step takes kappa**-4 log(m / (1 - success**(1 / T))) Gibbs states, up to a constant
    that the theorem leaves open and that is 1 here.

    Args:
        n_terms: m, the number of the machine's terms.
        epsilon: the largest moment error that is accepted.
        kappa: the standard deviation of each of the model's expectations.
        xi: the same for the target's.
        gap: the relative entropy at the start minus that at the optimum; from theta = 0 it is at
            most n log 2.
        success: the probability that all estimates of all steps are as precise as assumed.
        locality: if no term acts on more wires, classical shadows replace kappa**-4 by 3**locality
            / kappa**2.
        convexity: a lower bound alpha on the metric's eigenvalues. T is then 18 m**2 v / (alpha
            epsilon)**2, for a step size that decays and is not given here.
    """
    check_positive(n_terms=n_terms, locality=1 if locality is None else locality)
    for name, value, valid, wanted in [
        ("epsilon", epsilon, 0 < epsilon < inf, "positive"),
        ("kappa", kappa, 0 <= kappa < inf, "at least 0"),
        ("xi", xi, 0 <= xi < inf, "at least 0"),
        ("gap", gap, 0 <= gap < inf, "at least 0"),
        ("success", success, 0 < success < 1, "between 0 and 1"),
        ("convexity", convexity, convexity is None or 0 < convexity < inf, "positive"),
    ]:
        if not valid:
            raise ValueError(f"{name} must be {wanted}, got {value}")
    noise = n_terms**2 * max(kappa**2 + xi**2, epsilon**2 / (2 * n_terms))
    steps = 18 * noise / (convexity * epsilon) ** 2 if convexity else 48 * gap * noise / epsilon**4
    iterations, step_size = ceil(steps * (1 - 1e-14)), epsilon**2 / (4 * noise)
    if not kappa:
        return SGDBound(iterations, step_size, None, None)
    failure = -expm1(log(success) / max(iterations, 1))
    cost = kappa**-4 if locality is None else 3**locality / kappa**2
    states = ceil(cost * log(n_terms / failure))
    return SGDBound(iterations, step_size, states, states * iterations)
