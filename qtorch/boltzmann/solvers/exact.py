"""`ExactSolver`: Gibbs states to rounding error."""

from dataclasses import dataclass

import torch
from torch import Tensor

from qtorch.boltzmann.solvers import chebyshev, dense
from qtorch.boltzmann.solvers.blocks import has_kernels
from qtorch.boltzmann.solvers.interface import GibbsEstimate, GibbsSolver
from qtorch.boltzmann.solvers.strings import Accuracy, SmoothLogWeights
from qtorch.boltzmann.terms import PauliTerms, Signs
from qtorch.engine.transforms import under_transform

MAX_CLASSICAL_WIRES = 24
MIN_RECURRENCE_WIRES = 10
MAX_RECURRENCE_NORM = 100  # of the weights; a colder state takes too many steps
ROUNDING = Accuracy(residual=1e-13, gradient=1e-13, max_steps=300)


@dataclass(frozen=True)
class ExactSolver(GibbsSolver):
    """Up to 14 wires in float64, with derivatives of every order.

    On a CPU, log Z, its gradient, and expectations and probabilities without gradients come from a
    Chebyshev series in O(flips * 4**n) time, and gradients of a few `log_prob`s from one Lanczos
    recurrence each. All else diagonalises H in O(8**n). A model of Zs alone
    costs O(terms * 2**n) and may have 24 wires.
    """

    def check(self, terms: PauliTerms) -> None:
        limit = MAX_CLASSICAL_WIRES if terms.is_diagonal else dense.MAX_WIRES
        if terms.n_wires > limit:
            raise ValueError(
                f"the exact solver takes at most {limit} wires for these terms, got "
                f"{terms.n_wires}; use solver='lanczos'"
            )

    @torch.no_grad()
    def estimate(self, terms: PauliTerms, theta: Tensor, observables: PauliTerms) -> GibbsEstimate:
        if terms.is_diagonal:
            terms.weights(theta)  # refuses NaN
            energies = _energies(terms, theta)
            means = _diagonal_means(energies.softmax(0), observables)
            return GibbsEstimate.exact(energies.logsumexp(0), means)
        if (found := chebyshev.estimate(terms, theta, observables)) is not None:
            return found
        spectrum = dense.Spectrum.of(terms, theta)
        return GibbsEstimate.exact(spectrum.log_partition, observables.read(spectrum.density()))

    def log_partition(self, terms: PauliTerms, theta: Tensor) -> Tensor:
        if terms.is_diagonal:
            return _energies(terms, theta).logsumexp(0)
        if under_transform():
            return dense.by_matrix_exponential(terms, theta)[0]
        return super().log_partition(terms, theta)

    def expectations(self, terms: PauliTerms, theta: Tensor, observables: PauliTerms) -> Tensor:
        if terms.is_diagonal:
            return _diagonal_means(self.probabilities(terms, theta), observables)
        if _differentiated(theta):
            return observables.read(dense.density(terms, theta))
        return self.estimate(terms, theta, observables).expectations

    def metric(self, terms: PauliTerms, theta: Tensor) -> Tensor:
        return super().metric(terms, theta) if terms.is_diagonal else dense.metric(terms, theta)

    def log_prob(self, terms: PauliTerms, theta: Tensor, states: Tensor) -> Tensor:
        if terms.is_diagonal:
            return _energies(terms, theta).log_softmax(0)[states]
        if _differentiated(theta) and not under_transform():
            distinct, inverse = states.unique(return_inverse=True)
            if _recurrences_pay(terms, theta, len(distinct)):
                weights = SmoothLogWeights.apply(theta, terms, distinct, ROUNDING)
                return weights[inverse] - self.log_partition(terms, theta)
        return self.probabilities(terms, theta)[states].clamp_min(1e-300).log()

    def probabilities(self, terms: PauliTerms, theta: Tensor) -> Tensor:
        if terms.is_diagonal:
            return _energies(terms, theta).softmax(0)
        found = None if _differentiated(theta) else chebyshev.probabilities(terms, theta)
        return dense.density(terms, theta).diagonal().real if found is None else found


def _differentiated(theta: Tensor) -> bool:
    return under_transform() or (torch.is_grad_enabled() and theta.requires_grad)


def _recurrences_pay(terms: PauliTerms, theta: Tensor, n_strings: int) -> bool:
    few = terms.n_wires >= MIN_RECURRENCE_WIRES and n_strings <= (1 << terms.n_wires) // 8
    warm = abs(terms.weights(theta)).sum() < MAX_RECURRENCE_NORM
    return few and warm and has_kernels(theta.device)


def _energies(terms: PauliTerms, theta: Tensor) -> Tensor:
    return Signs(terms.signs, terms.n_wires, theta).combine(terms.spread(theta))


def _diagonal_means(probabilities: Tensor, observables: PauliTerms) -> Tensor:
    means = Signs(observables.signs, observables.n_wires, probabilities).correlate(probabilities)
    return observables.gather(means * means.new_tensor(observables.flips == 0))
