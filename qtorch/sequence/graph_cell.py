"""A trainable quantum memory for the graph task, on which each answer acts back."""

import torch
from torch import Tensor, nn

from qtorch.sequence.batches import check_range
from qtorch.sequence.graph_measurements import GraphMeasurements, measure_in_turn
from qtorch.sequence.limits import require_numbers
from qtorch.sequence.unitaries import exp_unitary
from qtorch.support.precision import full_precision

MAX_SITES = 8


class GraphCell(nn.Module):
    """Two qubits for each site, which start in the uniform superposition.

    A weight w on the edge (j, k) applies the phase `phases[w, z_j, z_k]`. A query is measured by
    phase estimation of V(a_1, b_1) x ... x V(a_n, b_n), with 64 free one-site unitaries V. This is
    the "ancilla" cell of `QuantumRNN` with two measured ancillas, whose unitaries are built from
    shared parts, since there are too many queries to give each its own. It can represent
    the exact solution. x and answers are those of `GraphMeasurements`, and a row costs
    O(n**2 4**n).

    Args:
        n_sites: n, at most 8. The weights do not depend on it.
        spread: the standard deviation of the unitaries' generators at the start.
    """

    def __init__(self, n_sites: int, spread: float = 0.3) -> None:
        super().__init__()
        self.task = GraphMeasurements(n_sites)
        if n_sites > MAX_SITES:
            raise ValueError(
                f"a GraphCell holds 4**n_sites amplitudes, so n_sites is at most {MAX_SITES}, got "
                f"{n_sites}; the exact solution has no such limit"
            )
        self.memory = 2 * 4**n_sites - 2
        self.phases = nn.Parameter(torch.randn(4, 4, 4))
        self.generators = nn.Parameter(spread * torch.randn(64, 4, 4))

    def log_prob(self, answers: Tensor, x: Tensor) -> Tensor:
        probability = self._run(x, check_range("answers", answers, 0, 3), None)[1]
        return probability.clamp(min=torch.finfo(probability.dtype).tiny).log()

    @torch.no_grad()
    def sample(self, x: Tensor, *, generator: torch.Generator | None = None) -> Tensor:
        return self._run(x, None, generator)[0]

    def _written(self, weights: Tensor) -> Tensor:
        """The state after the graph, (batch, 4**n)."""
        n_sites = self.task.n_sites
        levels = torch.cartesian_prod(*[torch.arange(4)] * n_sites).T
        first, second = levels[self.task.edges.T].to(weights.device)
        chosen = nn.functional.one_hot(weights, 4).to(self.phases.dtype)
        angles = torch.einsum("bew,wez->bz", chosen, self.phases[:, first, second])
        return torch.complex(angles.cos(), angles.sin()) / 2**n_sites

    def _run(
        self, x: Tensor, answers: Tensor | None, generator: torch.Generator | None
    ) -> tuple[Tensor, Tensor]:
        weights, a, b = self.task.split(x)
        n_states = 32 * self.task.n_sites if torch.is_grad_enabled() else 16
        advice = "use fewer sites, or a smaller batch"
        require_numbers(n_states * len(x) * self.memory, self.phases, "the states", advice)
        with full_precision(x.device):
            unitaries = exp_unitary(self.generators)[(8 * a + b).permute(1, 2, 0)]
            factors = [query.unbind() for query in unitaries.unbind()]

            def apply(query: int, psi: Tensor) -> Tensor:
                for factor in factors[query]:  # each acts on the first site, and makes it the last
                    psi = (psi.unflatten(1, (4, -1)).mT @ factor.mT).flatten(1)
                return psi

            return measure_in_turn(self._written(weights), apply, answers, generator)
