"""`ExactSolver`: Gibbs states to rounding error."""

from dataclasses import dataclass

import torch
from torch import Tensor

from qtorch.boltzmann.solvers import chebyshev, dense, squaring
from qtorch.boltzmann.solvers.blocks import has_kernels
from qtorch.boltzmann.solvers.interface import GibbsEstimate, GibbsSolver
from qtorch.boltzmann.solvers.strings import Accuracy, SmoothLogWeights
from qtorch.boltzmann.terms import MAX_DENSE_WIRES, PauliTerms
from qtorch.support.host import widest_dtype
from qtorch.support.torch_private import under_transform

MAX_CLASSICAL_WIRES = 24
MAX_SQUARING_WIRES = 12  # on a GPU; above, its backward pass would hold tens of gigabytes
MIN_DIAGONALISED_PROBABILITY = 1e-16  # eigenvectors are off by 1e-16, and its root is 1e-8
MIN_RECURRENCE_WIRES = 10
MAX_RECURRENCE_NORM = 100  # of the weights; a colder state takes too many steps
ROUNDING = Accuracy(residual=1e-13, gradient=1e-13, max_steps=300)


@dataclass(frozen=True)
class ExactSolver(GibbsSolver):
    """Up to 14 wires, with derivatives of every order.

    On a CPU it works in float64. There log Z, its gradient, and expectations and probabilities
    without gradients come from a Chebyshev series in O(flips * 4**n) time, and gradients of a few
    `log_prob`s from one Lanczos recurrence each. All else takes O(8**n). A model of Zs alone costs
    O(terms * 2**n) and may have 24 wires.

    On a GPU, up to 12 wires, a training step squares matrices in the machine's own precision.
    """

    def check(self, terms: PauliTerms) -> None:
        limit = MAX_CLASSICAL_WIRES if terms.is_diagonal else MAX_DENSE_WIRES
        if terms.n_wires > limit:
            raise ValueError(
                f"the exact solver takes at most {limit} wires for these terms, got "
                f"{terms.n_wires}; use solver='lanczos'"
            )

    def for_training(self, terms: PauliTerms, theta: Tensor) -> tuple[GibbsSolver, Tensor]:
        if terms.is_diagonal or _squares_on_device(terms, theta):
            return self, theta.to(widest_dtype(theta))
        return self.in_double(theta)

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
        if under_transform() or _squares_on_device(terms, theta):
            return squaring.log_partition(terms, theta)
        return super().log_partition(terms, theta)

    def expectations(self, terms: PauliTerms, theta: Tensor, observables: PauliTerms) -> Tensor:
        if terms.is_diagonal:
            return _diagonal_means(self.probabilities(terms, theta), observables)
        if _squares_on_device(terms, theta):
            return observables.read(squaring.density(terms, theta))
        if _differentiated(theta):
            return observables.read(dense.density(terms, theta))
        return self.estimate(terms, theta, observables).expectations

    def metric(self, terms: PauliTerms, theta: Tensor) -> Tensor:
        return super().metric(terms, theta) if terms.is_diagonal else dense.metric(terms, theta)

    def log_prob(self, terms: PauliTerms, theta: Tensor, states: Tensor) -> Tensor:
        if terms.is_diagonal:
            return _energies(terms, theta).log_softmax(0)[states]
        if under_transform() or _squares_on_device(terms, theta):
            return squaring.log_diagonal(terms, theta)[states]
        if _differentiated(theta):
            distinct, inverse = states.unique(return_inverse=True)
            if _recurrences_pay(terms, theta, len(distinct)):
                weights = SmoothLogWeights.apply(theta, terms, distinct, ROUNDING)
                return weights[inverse] - self.log_partition(terms, theta)
        probabilities = self.probabilities(terms, theta)[states]
        if (probabilities < MIN_DIAGONALISED_PROBABILITY).any():
            return squaring.log_diagonal(terms, theta)[states]
        return probabilities.log()

    def probabilities(self, terms: PauliTerms, theta: Tensor) -> Tensor:
        if terms.is_diagonal:
            return _energies(terms, theta).softmax(0)
        if _squares_on_device(terms, theta):
            return squaring.log_diagonal(terms, theta).exp()
        found = None if _differentiated(theta) else chebyshev.probabilities(terms, theta)
        return dense.density(terms, theta).diagonal().real if found is None else found


def _squares_on_device(terms: PauliTerms, theta: Tensor) -> bool:
    """Diagonalising would make the host wait for the device."""
    return not theta.is_cpu and terms.n_wires <= MAX_SQUARING_WIRES


def _differentiated(theta: Tensor) -> bool:
    return under_transform() or (torch.is_grad_enabled() and theta.requires_grad)


def _recurrences_pay(terms: PauliTerms, theta: Tensor, n_strings: int) -> bool:
    few = terms.n_wires >= MIN_RECURRENCE_WIRES and n_strings <= (1 << terms.n_wires) // 8
    warm = abs(terms.weights(theta)).sum() < MAX_RECURRENCE_NORM
    return few and warm and has_kernels(theta.device)


def _energies(terms: PauliTerms, theta: Tensor) -> Tensor:
    return terms.z_signs.combine(terms.spread(theta))


def _diagonal_means(probabilities: Tensor, observables: PauliTerms) -> Tensor:
    means = observables.z_signs.correlate(probabilities)
    return observables.gather(means * observables.has_only_zs.like(means))
