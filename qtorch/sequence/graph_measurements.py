"""The graph task: store a weighted graph, then answer four Weyl measurements of its state.

docs/separation.md defines the task, and proves its bound on classical memory.
"""

from collections.abc import Callable
from itertools import product

import torch
from torch import Tensor, nn

from qtorch.sequence.batches import check_range
from qtorch.sequence.distributions import draw
from qtorch.support.checks import check_positive

N_QUERIES = 4
MAX_SITES = 512
CHUNK = 1 << 22  # numbers that the checker holds at once
DIGITS = torch.tensor(list(product(range(4), repeat=N_QUERIES)))  # of 0 to 255, in base 4


def answer_index(answers: Tensor) -> Tensor:
    """The column (batch, 1) of a law that belongs to answers (batch, 4)."""
    if answers.ndim != 2 or answers.shape[1] != N_QUERIES:
        raise ValueError(f"answers must have shape (batch, 4), got {tuple(answers.shape)}")
    places = 4 ** torch.arange(N_QUERIES - 1, -1, -1, device=answers.device)
    return (check_range("answers", answers, 0, 3) * places).sum(1, keepdim=True)


def dots(left: Tensor, right: Tensor) -> Tensor:
    """`left @ right.mT` for integers, on any device."""
    return (left.double() @ right.double().mT).long()


def _eighth_roots(exponents: Tensor) -> Tensor:
    roots = torch.exp(0.25j * torch.pi * torch.arange(8.0, device=exponents.device).double())
    return roots[exponents % 8]


def answer_law(a: Tensor, b: Tensor, residuals: Tensor, energy: Tensor) -> Tensor:
    """p(y) for all answers, (batch, 256): the Fourier transform of <W1^m1 W2^m2 W3^m3 W4^m4>.

    Args:
        a, b: the queries, each (batch, 4, n).
        residuals: (batch, 4, any). The mean is 0 unless m @ residuals is 0 mod 4.
        energy: (batch, 4, 4), such that m @ energy @ m is (m a) A (m a) mod 8 for those m.
    """
    powers = DIGITS.to(a.device)
    overlaps = dots(a, b)
    form = (overlaps.mT - overlaps).triu(1) + overlaps - energy
    exponents = dots(form.flatten(1), (powers[:, :, None] * powers[:, None]).flatten(1))
    stabilises = ~(dots(powers, residuals.mT) & 3).any(2)
    means = (stabilises * _eighth_roots(exponents)).unflatten(1, (4,) * N_QUERIES)
    return torch.fft.fftn(means, dim=(1, 2, 3, 4), norm="forward").real.flatten(1)


def measure_in_turn(
    psi: Tensor,
    apply: Callable[[int, Tensor], Tensor],
    answers: Tensor | None = None,
    generator: torch.Generator | None = None,
) -> tuple[Tensor, Tensor]:
    """The answers (batch, 4), drawn unless given, and their probability.

    `apply(query, psi)` is a unitary V. Answer y takes psi to sum_m i^(-my) V^m psi / 4, which is
    phase estimation with two ancillas. If V^4 = 1, that projects on the eigenvalue i^y.
    """
    rows = torch.arange(len(psi), device=psi.device)
    given = []
    for query in range(N_QUERIES):
        powers = [psi]
        for _ in range(3):
            powers.append(apply(query, powers[-1]))
        branches = torch.fft.fft(torch.stack(powers, 1), dim=1, norm="forward")
        if answers is None:
            given.append(draw(torch.view_as_real(branches).square().sum((2, 3)), generator))
        else:
            given.append(answers[:, query])
        psi = branches[rows, given[-1]]
    return torch.stack(given, 1), torch.view_as_real(psi).square().sum((1, 2))


class GraphMeasurements:
    """The generator, the checker and the exact quantum solution, on `n_sites` four-level sites.

    A row of x holds the n(n-1)/2 edge weights from 0 to 3, in the order 01, 02, ..., 12, ..., and
    then a and b of each of four queries, from 0 to 7. Answers are (batch, 4), from 0 to 3. Every
    method costs O(n**2) for each row.
    """

    def __init__(self, n_sites: int) -> None:
        check_positive(n_sites=n_sites)
        if not 2 <= n_sites <= MAX_SITES:
            raise ValueError(f"n_sites must lie from 2 to {MAX_SITES}, got {n_sites}")
        self.n_sites = n_sites
        self.edges = torch.triu_indices(n_sites, n_sites, 1).T
        self.n_edges = len(self.edges)
        self._edge_at = torch.full((n_sites, n_sites), self.n_edges)  # past the end, if none
        first, second = self.edges.T
        self._edge_at[first, second] = self._edge_at[second, first] = torch.arange(self.n_edges)

    def draw(self, count: int, *, generator: torch.Generator | None = None) -> Tensor:
        """Inputs x, as bytes."""
        examples = torch.arange(count)
        edge = torch.randint(self.n_edges, (count,), generator=generator)
        graphs = torch.randint(4, (3, count, self.n_edges), generator=generator, dtype=torch.uint8)
        distinct = torch.rand(4, count, generator=generator).argsort(0)[:3]
        graphs[:, examples, edge] = distinct.byte()
        c = (distinct.roll(-1, 0) - distinct.roll(-2, 0))[..., None, None]
        ends = self.edges[edge]
        rows = torch.stack([self.rows(weights, ends) for weights in graphs])
        branch = torch.randint(1, 4, (count, 1, 1), generator=generator)
        u = torch.cat([branch & 1, branch >> 1], 1)
        units = nn.functional.one_hot(ends, self.n_sites)
        a = torch.cat([0 * units, (c[:2] * u * units).sum(2).transpose(0, 1)], 1)
        b = torch.cat([(c * rows).sum(0), (c * u * rows)[:2].sum(2).transpose(0, 1)], 1)
        true = graphs[torch.randint(3, (count,), generator=generator), examples]
        return torch.cat([true, (torch.stack([a, b], 2) % 8).flatten(1).byte()], 1)

    def split(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The weights (batch, edges), and a and b, each (batch, 4, n_sites)."""
        width = self.n_edges + 2 * N_QUERIES * self.n_sites
        if x.ndim != 2 or x.shape[1] != width:
            raise ValueError(
                f"x must have shape (batch, {width}) for {self.n_sites} sites, got {tuple(x.shape)}"
            )
        weights = check_range("weights", x[:, : self.n_edges], 0, 3)
        queries = check_range("queries", x[:, self.n_edges :], 0, 7)
        a, b = queries.unflatten(1, (N_QUERIES, 2, self.n_sites)).unbind(2)
        return weights, a, b

    def rows(self, weights: Tensor, sites: Tensor) -> Tensor:
        """The rows (batch, k, n_sites) of each graph's matrix A at its `sites` (batch, k)."""
        edges = self._edge_at.to(weights.device)[sites]
        return nn.functional.pad(weights, (0, 1)).gather(1, edges.flatten(1)).view_as(edges).long()

    def law(self, x: Tensor) -> Tensor:
        """p(y) in closed form, (batch, 256), with y read as a number in base 4."""
        return torch.cat([self._law(part) for part in self.chunks(x)])

    def log_prob(self, answers: Tensor, x: Tensor) -> Tensor:
        """The exact log p(answers | x), which is -inf if they are impossible."""
        return self.law(x).gather(1, answer_index(answers))[:, 0].log()

    def check(self, answers: Tensor, x: Tensor) -> Tensor:
        """Whether quantum mechanics allows each row's answers."""
        return self.log_prob(answers, x).isfinite()

    def sample(self, x: Tensor, *, generator: torch.Generator | None = None) -> Tensor:
        """The answers of the quantum solution, simulated with collapse and without `law`.

        The queries shift just two sites. Measuring Z on all others commutes with them, so it may
        be done first, which leaves 16 amplitudes at any size.
        """
        return torch.cat([self._sample(part, generator) for part in self.chunks(x)])

    def chunks(self, x: Tensor) -> tuple[Tensor, ...]:
        """Slices of x, each small enough to work on at once."""
        return x.split(CHUNK // (self.n_sites * max(256, self.n_sites)))

    def _shifted_sites(self, a: Tensor, b: Tensor) -> Tensor:
        """Two sites (batch, 2), outside which a is zero."""
        is_shifted = (a != 0).any(1)
        overlaps = dots(a, b)
        if (is_shifted.sum(1) > 2).any() or ((overlaps - overlaps.mT) % 4).any():
            raise ValueError("a row's queries must commute, and shift at most two sites in all")
        return is_shifted.long().topk(2).indices

    def _law(self, x: Tensor) -> Tensor:
        weights, a, b = self.split(x)
        sites = self._shifted_sites(a, b)
        images = dots(a.take_along_dim(sites[:, None], 2), self.rows(weights, sites).mT)
        law = answer_law(a, b, b - images, dots(a, images))
        return (256 * law).round() / 256  # it is uniform on a power of two of the answers

    def _sample(self, x: Tensor, generator: torch.Generator | None) -> Tensor:
        weights, a, b = self.split(x)
        sites = self._shifted_sites(a, b)
        others = torch.randint(4, a[:, 0].shape, generator=generator, device=x.device)
        others = others.scatter(1, sites, 0)[:, None]
        levels = DIGITS[:16, 2:].to(x.device)  # of the two sites, in each basis state
        rows = self.rows(weights, sites)
        joining = rows[:, 0].gather(1, sites[:, 1:])
        quarters = dots(dots(others, rows)[:, 0], levels) + joining * levels.prod(1)

        own_a, own_b = (part.take_along_dim(sites[:, None], 2)[:, :, None] for part in (a, b))
        before = (levels - own_a) % 4
        sources = 4 * before[..., 0] + before[..., 1]
        eighths = (a * b).sum(2, keepdim=True) + 2 * (dots(b, others) + (own_b * before).sum(3))
        phases = _eighth_roots(eighths)

        def weyl(query: int, psi: Tensor) -> Tensor:
            return phases[:, query] * psi.gather(1, sources[:, query])

        return measure_in_turn(_eighth_roots(2 * quarters) / 4, weyl, generator=generator)[0]
