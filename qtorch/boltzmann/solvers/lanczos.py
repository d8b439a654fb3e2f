"""`LanczosSolver`: Gibbs states from random vectors, without any matrix."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import wraps
from math import log
from typing import Any

import torch
from torch import Tensor

from qtorch.boltzmann.solvers.blocks import LANES, WIDTH, BlockOperator
from qtorch.boltzmann.solvers.interface import GibbsEstimate, GibbsSolver
from qtorch.boltzmann.solvers.krylov import Krylov, require_blocks
from qtorch.boltzmann.solvers.strings import Accuracy, LogWeights
from qtorch.boltzmann.terms import PauliTerms
from qtorch.support.checks import check_positive
from qtorch.support.drawing import draw_seed
from qtorch.support.host import to_double
from qtorch.support.precision import full_precision

MAX_WIRES = 26
SKETCH_TOLERANCE = 1e-2  # any orthonormal sketch leaves the estimate unbiased
BASIS_STATE_TOLERANCE = 1e-10  # a rare string has little overlap with the dominant eigenvectors


def _in_full_precision(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def without_autocast(
        self: Any, terms: PauliTerms, theta: Tensor, *rest: Any, **named: Any
    ) -> Any:
        with full_precision(self.device or theta.device):
            return method(self, terms, theta, *rest, **named)

    return without_autocast


@dataclass(frozen=True)
class LanczosSolver(GibbsSolver):
    """Stochastic traces with standard errors, in O(steps * n_vectors * flips * 2**n) time.

    With A = exp(H / 2), Tr(O exp(H)) is the mean of <A r|O|A r> over vectors r of random signs. The
    trace over a sketch of A's 32 dominant directions is taken exactly and the r sample only the
    rest, so errors stay small as rho becomes pure. They fall as 1 / sqrt(n_vectors).

    Args:
        n_vectors: random vectors, rounded up to a multiple of 32.
        tolerance: the relative residual at which the recurrence for A r stops.
        max_steps: of that recurrence; needing more is an error.
        dtype: of the vectors. Sums over them are always float64.
        seed: fixes the vectors. By default each call seeds them from torch's generator.
        device: of the vectors, if not theta's. A machine sets it to its own.
    """

    n_vectors: int = 64
    tolerance: float = 1e-4
    max_steps: int = 300
    dtype: torch.dtype = torch.float32
    seed: int | None = None
    device: torch.device | None = field(default=None, repr=False)

    difference_step = 2e-2

    def __post_init__(self) -> None:
        check_positive(n_vectors=self.n_vectors, max_steps=self.max_steps)
        if not 0 < self.tolerance < 1:
            raise ValueError(f"tolerance must lie between 0 and 1, got {self.tolerance}")
        if self.dtype not in (torch.float32, torch.float64):
            raise ValueError(f"dtype must be torch.float32 or torch.float64, got {self.dtype}")

    def check(self, terms: PauliTerms) -> None:
        if terms.n_wires > MAX_WIRES:
            raise ValueError(
                f"the Lanczos solver takes at most {MAX_WIRES} wires, got {terms.n_wires}; "
                "for more, plug in a GibbsSolver of your own"
            )

    def pinned(self, generator: torch.Generator | None = None) -> "LanczosSolver":
        return self if self.seed is not None else replace(self, seed=draw_seed(generator))

    def in_double(self, theta: Tensor) -> tuple["LanczosSolver", Tensor]:
        """Vectors of float32 stay on the machine's device, even if theta leaves it."""
        working = to_double(theta)
        is_split = working.device != theta.device and self.dtype == torch.float32
        return replace(self, device=theta.device if is_split else None), working

    @property
    def _n_blocks(self) -> int:
        return -(-self.n_vectors // WIDTH)

    @torch.no_grad()
    @_in_full_precision
    def estimate(self, terms: PauliTerms, theta: Tensor, observables: PauliTerms) -> GibbsEstimate:
        hamiltonian = BlockOperator.hamiltonian(terms, theta)
        readout = BlockOperator.readout(observables, hamiltonian.lifted)
        sums, scales = [], []
        for block, scale in self._thermal_blocks(hamiltonian, theta.device):
            sums.append(readout.read(block, block).to(theta.device))
            scales.append(scale)
        shift = max(scales)
        exact, *sampled = (s * (scale - shift).exp() for s, scale in zip(sums, scales, strict=True))
        # Each column is an independent estimate of the traces, from WIDTH / LANES vectors.
        traces = exact.sum(1, keepdim=True) + torch.cat(sampled, 1) * (LANES / WIDTH)
        traces, total = traces / traces[0].mean(), traces[0].mean()
        norms, values = traces[0], observables.gather(traces[1:].T)
        means, root = values.mean(0), len(norms) ** 0.5
        rounding = torch.finfo(self.dtype).eps * abs(terms.weights(theta)).sum()
        floor = means.new_tensor(self.tolerance + rounding)  # what no number of vectors removes
        return GibbsEstimate(
            shift + total.log() - hamiltonian.lifted * log(2),
            means,
            (norms.std() / root).hypot(floor),
            ((values - means * norms[:, None]).std(0) / root).hypot(floor),
        )

    @torch.no_grad()
    @_in_full_precision
    def probabilities(self, terms: PauliTerms, theta: Tensor) -> Tensor:
        hamiltonian = BlockOperator.hamiltonian(terms, theta)
        logs = theta.new_tensor(-torch.inf)
        for index, (block, scale) in enumerate(self._thermal_blocks(hamiltonian, theta.device)):
            squares = block.square().reshape(1 << terms.n_wires, -1).sum(1)
            squares = squares.to(theta.device).double()
            logs = logs.logaddexp(squares.log() + scale - (index > 0) * log(self._n_blocks * WIDTH))
        return logs.softmax(0)

    def log_prob(self, terms: PauliTerms, theta: Tensor, states: Tensor) -> Tensor:
        """One recurrence per distinct string, in float64. Only log Z is stochastic."""
        distinct, inverse = states.unique(return_inverse=True)
        accuracy = Accuracy(BASIS_STATE_TOLERANCE, BASIS_STATE_TOLERANCE**0.5, self.max_steps)
        weights = LogWeights.apply(theta, terms, distinct, accuracy)
        return weights[inverse] - self.log_partition(terms, theta)

    def _thermal_blocks(
        self, hamiltonian: BlockOperator, theta_device: torch.device
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """A applied to the sketch, then to each random block, as (block, log of squared scale)."""
        device = self.device or theta_device
        require_blocks(hamiltonian, self.dtype, device)
        generator = torch.Generator(device).manual_seed(self.pinned().seed or 0)
        size = 1 << hamiltonian.n_bits

        def random_signs() -> Tensor:
            block = torch.empty(size, WIDTH, dtype=self.dtype, device=device)
            return block.random_(2, generator=generator).mul_(2).sub_(1)

        def evolve(block: Tensor, tolerance: float = self.tolerance) -> tuple[Tensor, Tensor]:
            krylov = Krylov(hamiltonian, block, tolerance, self.max_steps)
            scale = krylov.log_norms.max().clamp_min(-1e300)
            lengths = (krylov.log_norms - scale).exp().to(self.dtype).to(device)
            return krylov.unit_vectors().mul_(lengths), 2 * scale.to(theta_device)

        if size <= WIDTH:
            sketch = torch.eye(size, WIDTH, dtype=self.dtype, device=device)
        else:
            sketch = torch.linalg.qr(evolve(random_signs(), SKETCH_TOLERANCE)[0]).Q.contiguous()
        yield evolve(sketch)
        for _ in range(self._n_blocks):
            block = random_signs()
            yield evolve(block.addmm_(sketch, sketch.T @ block, alpha=-1))
