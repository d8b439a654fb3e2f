"""Bayesian networks on any directed acyclic graph, classical and basis-enhanced."""

from collections.abc import Callable, Iterable, Sequence
from graphlib import CycleError, TopologicalSorter
from math import prod
from typing import Self

import torch
from torch import Tensor, nn

from qtorch.circuits.parts import check_positive
from qtorch.engine.memory import require_bytes
from qtorch.engine.precision import full_precision
from qtorch.sequence.batches import check_range
from qtorch.sequence.distributions import draw, logits_of, near_identity, offsets_of, unit_vectors
from qtorch.sequence.elimination import Factor, log_magnitude
from qtorch.sequence.unitaries import exp_unitary


class Network(nn.Module):
    """Node i has the parents `parents[i]` and `n_values` (or `n_values[i]`) values.

    Data are integers (*batch, visible nodes), in the order of the nodes' numbers. `hidden` nodes
    are summed out. The cost is exponential in the treewidth of what has to be summed.
    """

    def __init__(
        self, parents: Sequence[Sequence[int]], n_values: int | Sequence[int], hidden: Sequence[int]
    ) -> None:
        super().__init__()
        count = len(parents)
        self.parents, self.hidden = [tuple(own) for own in parents], tuple(hidden)
        self.n_values = list(n_values) if isinstance(n_values, Sequence) else [n_values] * count
        if len(self.n_values) != count:
            raise ValueError(f"n_values has {len(self.n_values)} entries for {count} nodes")
        for size in self.n_values:
            check_positive(n_values=size)
        lists = {f"parents[{node}]": own for node, own in enumerate(self.parents)}
        for name, nodes in (lists | {"hidden": self.hidden}).items():
            if len(set(nodes)) < len(nodes) or any(node not in range(count) for node in nodes):
                raise ValueError(f"{name} must be distinct nodes below {count}, got {list(nodes)}")
        try:
            self.order = list(TopologicalSorter(dict(enumerate(self.parents))).static_order())
        except CycleError as error:
            cycle = " -> ".join(map(str, error.args[1]))
            raise ValueError(f"the graph has the cycle {cycle}; remove one of its edges") from None
        self.visible = [node for node in range(count) if node not in self.hidden]
        if not self.visible:
            raise ValueError("the network needs at least one node that is not hidden")
        self.families = [(*own, node) for node, own in enumerate(self.parents)]
        self.shapes = [[self.n_values[node] for node in family] for family in self.families]
        needed, device = 32 * sum(map(prod, self.shapes)), torch.get_default_device()
        require_bytes(needed, device, "the tables", "give nodes fewer parents")

    def forward(self, values: Tensor) -> Tensor:
        """The exact log-probability of each row."""
        if values.shape[-1:] != (len(self.visible),):
            raise ValueError(
                f"values must end in an axis of the {len(self.visible)} visible nodes, got shape "
                f"{tuple(values.shape)}"
            )
        rows = values.reshape(-1, len(self.visible))
        seen = {
            node: check_range(f"the values of node {node}", own, 0, self.n_values[node] - 1)
            for node, own in zip(self.visible, rows.unbind(1), strict=True)
        }
        with full_precision(values.device):
            return self._log_marginal(seen, rows.shape[0]).reshape(values.shape[:-1])

    def log_prob(self, values: Tensor) -> Tensor:
        """The same as calling the model."""
        return self(values)

    def _log_marginal(self, seen: dict[int, Tensor], batch: int) -> Tensor:
        raise NotImplementedError

    def extra_repr(self) -> str:
        return f"{len(self.parents)} nodes, {sum(map(len, self.parents))} edges"


class BayesNet(Network):
    """p(s) is the product of each node's table p(s_i | its parents)."""

    def __init__(
        self,
        parents: Sequence[Sequence[int]],
        n_values: int | Sequence[int] = 2,
        hidden: Sequence[int] = (),
    ) -> None:
        super().__init__(parents, n_values, hidden)
        self.logits = nn.ParameterList(torch.randn(shape) for shape in self.shapes)

    @classmethod
    def from_probabilities(
        cls, parents: Sequence[Sequence[int]], tables: Sequence[Tensor], hidden: Sequence[int] = ()
    ) -> Self:
        """A table has an axis for each parent, then one for its own node."""
        model = cls(parents, [table.shape[-1] for table in tables], hidden).to(tables[0])
        for node, (logits, table) in enumerate(zip(model.logits, tables, strict=True)):
            logits.detach().copy_(logits_of(f"tables[{node}]", table, logits.shape))
        return model

    def probabilities(self) -> list[Tensor]:
        return [logits.softmax(-1) for logits in self.logits]

    def _log_marginal(self, seen: dict[int, Tensor], batch: int) -> Tensor:
        factors: list[Factor] = []
        total = self.logits[0].new_zeros(batch)
        for family, logits in zip(self.families, self.logits, strict=True):
            known = [axis for axis, node in enumerate(family) if node in seen]
            table = logits.log_softmax(-1).movedim(known, list(range(-len(known), 0)))
            table = (
                table[..., *(seen[family[axis]] for axis in known)] if known else table[..., None]
            )
            if len(known) == len(family):
                total = total + table
            else:
                factors.append((table.exp(), tuple(node for node in family if node not in seen)))
        return total + log_magnitude(factors, batch) if factors else total

    @torch.no_grad()
    def sample(self, count: int, *, generator: torch.Generator | None = None) -> Tensor:
        """(count, visible nodes)."""
        tables, drawn = self.probabilities(), dict[int, Tensor]()
        for node in self.order:
            rows = tables[node][tuple(drawn[parent] for parent in self.parents[node])]
            drawn[node] = draw(rows.expand(count, -1), generator)
        return torch.stack([drawn[node] for node in self.visible], 1)


class BasisEnhancedBayesNet(Network):
    """A Bayesian network run as a circuit, with a unitary V_i on each node before it is measured:

        p(z) = |sum over s of the product over i of V_i[z_i, s_i] psi_i(s_i | its parents)|**2

    where each conditional psi_i is a complex unit vector. See `Network` for the arguments.
    """

    def __init__(
        self,
        parents: Sequence[Sequence[int]],
        n_values: int | Sequence[int] = 2,
        hidden: Sequence[int] = (),
    ) -> None:
        super().__init__(parents, n_values, hidden)
        self.conditionals = nn.ParameterList(torch.randn(*shape, 2) for shape in self.shapes)
        sizes = [self.n_values[node] for node in self.visible]  # on a hidden node, V cancels
        self.bases = nn.ParameterList(torch.empty(size, size) for size in sizes)
        for basis in self.bases:
            near_identity(basis, 0.5)

    @classmethod
    def from_classical(cls, net: BayesNet, noise: float = 0.0) -> Self:
        """The same distribution. `noise` turns each V a little."""
        model = cls(net.parents, net.n_values, net.hidden).to(net.logits[0])
        for weight, table in zip(model.conditionals, net.probabilities(), strict=True):
            weight.detach().copy_(offsets_of(table.detach()))
        for basis in model.bases:
            near_identity(basis, noise)
        return model

    def _log_marginal(self, seen: dict[int, Tensor], batch: int) -> Tensor:
        return self._contract(*self._amplitudes(), seen, batch)

    def _amplitudes(self) -> tuple[list[Factor], dict[int, Tensor]]:
        """The factors psi_i, and the V_i of the visible nodes."""
        tables = [table[..., None] for table in _map_by_shape(unit_vectors, self.conditionals)]
        bases = zip(self.visible, _map_by_shape(exp_unitary, self.bases), strict=True)
        return list(zip(tables, self.families, strict=True)), dict(bases)

    def _contract(
        self, factors: list[Factor], bases: dict[int, Tensor], seen: dict[int, Tensor], batch: int
    ) -> Tensor:
        factors = factors + [(bases[node].T[:, own], (node,)) for node, own in seen.items()]
        if len(seen) == len(self.parents):
            return 2 * log_magnitude(factors, batch)
        # The amplitude times its conjugate, whose seen nodes have variables of their own.
        mirrored = [(t.conj(), tuple(~v if v in seen else v for v in own)) for t, own in factors]
        return log_magnitude(factors + mirrored, batch)

    @torch.no_grad()
    def sample(self, count: int, *, generator: torch.Generator | None = None) -> Tensor:
        """(count, visible nodes), drawn node by node from exact marginals."""
        (factors, bases), drawn = self._amplitudes(), dict[int, Tensor]()
        for node in (node for node in self.order if node in bases):
            size = self.n_values[node]
            tried = {other: own.repeat_interleave(size) for other, own in drawn.items()}
            tried[node] = torch.arange(size, device=bases[node].device).repeat(count)
            log_p = self._contract(factors, bases, tried, count * size).reshape(count, size)
            drawn[node] = draw(log_p.softmax(1), generator)
        return torch.stack([drawn[node] for node in self.visible], 1)


def _map_by_shape(function: Callable[[Tensor], Tensor], weights: Iterable[Tensor]) -> list[Tensor]:
    """Apply a function that takes leading axes, in one call for all weights of a shape."""
    groups: dict[tuple[int, ...], list[Tensor]] = {}
    for weight in weights:
        groups.setdefault(tuple(weight.shape), []).append(weight)
    results = {shape: list(function(torch.stack(own)).unbind()) for shape, own in groups.items()}
    return [results[tuple(weight.shape)].pop(0) for weight in weights]
