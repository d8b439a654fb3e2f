"""Bayesian networks on any directed acyclic graph, classical and basis-enhanced."""

from collections.abc import Callable, Iterable, Sequence
from graphlib import CycleError, TopologicalSorter
from math import prod
from typing import Any, Self

import torch
from torch import Tensor, nn

from qtorch.sequence import elimination
from qtorch.sequence.batches import check_range
from qtorch.sequence.distributions import draw, logits_of, near_identity, offsets_of, unit_vectors
from qtorch.sequence.elimination import (
    Factor,
    factor_of,
    factor_of_logs,
    log_magnitude,
    split_powers,
)
from qtorch.sequence.unitaries import exp_unitary
from qtorch.support.arguments import SampleShape, as_shape
from qtorch.support.checks import check_positive
from qtorch.support.memory import require_bytes
from qtorch.support.precision import full_precision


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
        self.parents = [tuple(own) for own in parents]
        self.hidden = tuple(hidden)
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
        needed = 32 * sum(map(prod, self.shapes))
        require_bytes(needed, torch.get_default_device(), "the tables", "give nodes fewer parents")

    def forward(self, values: Tensor) -> Tensor:
        """The exact log-probability of each row of `values`: `(*batch, visible)` -> `(*batch,)`."""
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

    @torch.no_grad()
    def sample(
        self, sample_shape: SampleShape = (), generator: torch.Generator | None = None
    ) -> Tensor:
        """Exact draws (*sample_shape, visible nodes), at about the cost of their likelihood.

        Args:
            sample_shape: a count, or the shape of the draws.
            generator: the source of the random numbers; by default torch's.
        """
        shape = as_shape(sample_shape)
        drawn = self._draw(prod(shape), generator)
        rows = torch.stack([drawn[node] for node in self.visible], 1)
        return rows.reshape(*shape, len(self.visible))

    def _log_marginal(self, seen: dict[int, Tensor], batch: int) -> Tensor:
        raise NotImplementedError

    def _draw(self, count: int, generator: torch.Generator | None) -> dict[int, Tensor]:
        """The values (count,) of each node."""
        raise NotImplementedError

    def _draw_nodes(
        self, tables: list[Tensor], count: int, generator: torch.Generator | None
    ) -> dict[int, Tensor]:
        """Values of all nodes, parents first, from their conditional probabilities."""
        drawn: dict[int, Tensor] = {}
        for node in self.order:
            rows = tables[node][tuple(drawn[parent] for parent in self.parents[node])]
            drawn[node] = draw(rows.expand(count, -1), generator)
        return drawn

    def extra_repr(self) -> str:
        return f"{len(self.parents)} nodes, {sum(map(len, self.parents))} edges"


class BayesNet(Network):
    """A classical Bayesian network, whose p(s) is the product of the tables p(s_i | its parents).

    Calling it maps integers `(*batch, visible nodes)`, in the order of the nodes' numbers, to their
    exact log-probabilities `(*batch,)`. The cost is exponential in the treewidth of what has to be
    summed.

    Args:
        parents: for each node, the list of its parents. The graph must have no cycle.
        n_values: how many values a node has, as one number for all nodes or a list with one for
            each.
        hidden: the nodes that are summed out, and so have no column in the data.
    """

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
        """A network that starts with the given conditional probabilities.

        Args:
            parents: for each node, the list of its parents.
            tables: one for each node, with an axis for each parent and then one for the node
                itself.
            hidden: the nodes that are summed out.
        """
        model = cls(parents, [table.shape[-1] for table in tables], hidden).to(tables[0])
        for node, (logits, table) in enumerate(zip(model.logits, tables, strict=True)):
            logits.detach().copy_(logits_of(f"tables[{node}]", table, logits.shape))
        return model

    def probabilities(self) -> list[Tensor]:
        """Each node's table, with an axis for each parent and then one for the node itself."""
        return [logits.softmax(-1) for logits in self.logits]

    def _log_marginal(self, seen: dict[int, Tensor], batch: int) -> Tensor:
        factors: list[Factor] = []
        total = self.logits[0].new_zeros(batch)
        for family, logits in zip(self.families, self.logits, strict=True):
            logs, unseen = _given(logits.log_softmax(-1), family, seen)
            if unseen:
                factors.append(factor_of_logs(logs, unseen))
            else:
                total = total + logs
        return total + log_magnitude(factors, batch) if factors else total

    def _draw(self, count: int, generator: torch.Generator | None) -> dict[int, Tensor]:
        return self._draw_nodes(self.probabilities(), count, generator)


class BasisEnhancedBayesNet(Network):
    """A Bayesian network run as a circuit, with a unitary V_i on each node before it is measured.

    Each conditional psi_i is a complex unit vector, and

        p(z) = |sum over s of the product over i of V_i[z_i, s_i] psi_i(s_i | its parents)|**2

    Calling it maps integers `(*batch, visible nodes)`, in the order of the nodes' numbers, to their
    exact log-probabilities `(*batch,)`. The cost is exponential in the treewidth of what has to be
    summed.

    Args:
        parents: for each node, the list of its parents. The graph must have no cycle.
        n_values: how many values a node has, as one number for all nodes or a list with one for
            each.
        hidden: the nodes that are summed out, and so have no column in the data.

    Examples:
        The probabilities of the four outcomes of two nodes add up to 1.

        >>> import torch
        >>> import qtorch
        >>> net = qtorch.BasisEnhancedBayesNet(parents=[[], [0]])
        >>> values = torch.tensor([[0, 0], [0, 1], [1, 0], [1, 1]])
        >>> round(net(values).exp().sum().item(), 4)
        1.0
        >>> net.sample(5).shape
        torch.Size([5, 2])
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
        """A model that starts with the distribution of a classical one.

        Args:
            net: the classical network.
            noise: how far each V is turned from the identity, at random.
        """
        model = cls(net.parents, net.n_values, net.hidden).to(net.logits[0])
        for weight, table in zip(model.conditionals, net.probabilities(), strict=True):
            weight.detach().copy_(offsets_of(table.detach()))
        for basis in model.bases:
            near_identity(basis, noise)
        return model

    def _log_marginal(self, seen: dict[int, Tensor], batch: int) -> Tensor:
        conditionals = _map_by_shape(_split_conditionals, self.conditionals)
        factors = [
            Factor(mantissas, exponents, family)
            for (mantissas, exponents), family in zip(conditionals, self.families, strict=True)
        ]
        bases = _map_by_shape(_split_bases, self.bases)
        for node, (mantissas, exponents) in zip(self.visible, bases, strict=True):
            values = seen[node]
            factors.append(
                Factor(
                    mantissas.index_select(1, values), exponents.index_select(1, values), (node,)
                )
            )
        if not self.hidden:
            return 2 * log_magnitude(factors, batch)
        # The amplitude times its conjugate, whose seen nodes have variables of their own.
        mirrored = [
            Factor(mantissas.conj(), exponents, tuple([~v if v in seen else v for v in variables]))
            for mantissas, exponents, variables in factors
        ]
        return log_magnitude(factors + mirrored, batch)

    def _amplitudes(self) -> tuple[list[Tensor], dict[int, Tensor]]:
        """The tables psi_i, and the V_i of the visible nodes."""
        conditionals = [unit_vectors(weight) for weight in self.conditionals]
        unitaries = _map_by_shape(lambda weights: (exp_unitary(weights),), self.bases)
        bases = {node: basis for node, (basis,) in zip(self.visible, unitaries, strict=True)}
        return conditionals, bases

    def _draw(self, count: int, generator: torch.Generator | None) -> dict[int, Tensor]:
        """Sample gate by gate (Bravyi, Gosset and Liu, arXiv:2112.08499): first the network
        without any V, and then, as each V_i is applied, node i again given all other nodes.
        """
        conditionals, bases = self._amplitudes()
        drawn = self._draw_nodes([table.abs().square() for table in conditionals], count, generator)
        hidden = {node: drawn[node] for node in self.hidden}
        factors = [
            factor_of(*_given(table, family, hidden))
            for table, family in zip(conditionals, self.families, strict=True)
        ]
        samples = torch.arange(count, device=conditionals[0].device)

        def redraw(product: Factor) -> Factor:
            """Nodes that were summed over are final, and the others have had no V yet."""
            node, *others = product.variables
            place: Any = (slice(None), *(drawn[other] for other in others), samples)
            shape = (*product.mantissas.shape[:-1], count)
            mantissas = product.mantissas.expand(shape)[place]
            exponents = product.exponents.expand(shape)[place]
            amplitudes, _ = elimination.on_one_scale(Factor(mantissas, exponents, (node,)))
            drawn[node] = draw((bases[node] @ amplitudes).abs().square().T, generator)
            return elimination.times(product, factor_of(bases[node].T[:, drawn[node]], (node,)))

        with full_precision(samples.device):
            elimination.eliminate(factors, count, redraw)
        return drawn


def _given(
    table: Tensor, family: tuple[int, ...], values: dict[int, Tensor]
) -> tuple[Tensor, tuple[int, ...]]:
    """The table at the known values, as (*sizes of the other nodes, batch or 1), and those."""
    known = [axis for axis, node in enumerate(family) if node in values]
    if not known:
        return table[..., None], family
    table = table.movedim(known, list(range(-len(known), 0)))
    place: Any = (..., *[values[family[axis]] for axis in known])
    return table[place], tuple([node for node in family if node not in values])


def _split_conditionals(weights: Tensor) -> tuple[Tensor, Tensor]:
    """Mantissas and exponents of psi, with a last axis that all samples share."""
    return split_powers(unit_vectors(weights)[..., None])


def _split_bases(weights: Tensor) -> tuple[Tensor, Tensor]:
    """Mantissas and exponents of V, with the measured value last."""
    return split_powers(exp_unitary(weights).mT)


def _map_by_shape(
    function: Callable[[Tensor], tuple[Tensor, ...]], weights: Iterable[Tensor]
) -> list[tuple[Tensor, ...]]:
    """The function's results for each weight, from one call for all weights of a shape."""
    groups: dict[tuple[int, ...], list[Tensor]] = {}
    for weight in weights:
        groups.setdefault(tuple(weight.shape), []).append(weight)
    results = {}
    for shape, group in groups.items():
        outputs = [output.unbind() for output in function(torch.stack(group))]
        results[shape] = list(zip(*outputs, strict=True))
    return [results[tuple(weight.shape)].pop(0) for weight in weights]
