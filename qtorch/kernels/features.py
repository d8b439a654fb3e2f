"""`ProjectedFeatures`: a circuit's reduced states as a feature vector."""

from collections.abc import Sequence
from functools import partial
from itertools import combinations, pairwise
from typing import Any

import torch
from torch import Tensor, nn

from qtorch.circuits import AmplitudeEncoding
from qtorch.kernels.streaming import WIDE_SIMULATORS, Rows, simulator_of, stream
from qtorch.layer import QuantumLayer
from qtorch.support import portable
from qtorch.support.arguments import wires_of
from qtorch.support.checks import check_positive
from qtorch.support.paulis import MATRICES, strings_on
from qtorch.support.torch_private import under_transform

Pairs = str | Sequence[Sequence[int]]
SNAPSHOTS_OPERATOR = "kernels.snapshots"


class ProjectedFeatures(nn.Module):
    """A module that turns an input into the reduced states of a circuit's wires, as real features.

    It maps `(..., d)` to `(..., 3 n_wires + 9 len(pairs))`. First come `<X>`, `<Y>` and `<Z>` of
    wire 0, of wire 1 and so on, which are the one-qubit reduced states. Each pair adds `<XX>`,
    `<XY>`, ..., `<ZZ>`, which complete its two-qubit state. A sample is simulated once, at the cost
    of a `QuantumLayer`.

    Args:
        circuit: a module with `forward(qdev, x)`.
        n_wires: the number of qubits; by default the circuit's attribute of that name.
        pairs: "adjacent", "all", or a list of pairs of wires.
        snapshots: estimates the features from this many random Pauli measurements for each sample,
            with all wires sampled jointly. A batch then holds its states, and gradients are the
            exact ones.
        **layer_options: those of `QuantumLayer`, such as `shots` and `memory_budget`, or for many
            wires `simulator`, `max_bond` and `max_weight`.

    Examples:
        RY(x) turns the Bloch vector to (sin x, 0, cos x).

        >>> import torch
        >>> import qtorch
        >>> features = qtorch.ProjectedFeatures(qtorch.circuits.AngleEncoding(1))
        >>> features(torch.tensor([torch.pi / 6])).abs().round(decimals=3)
        tensor([0.5000, 0.0000, 0.8660])
    """

    def __init__(
        self,
        circuit: nn.Module,
        n_wires: int | None = None,
        *,
        pairs: Pairs = (),
        snapshots: int | None = None,
        **layer_options: Any,
    ) -> None:
        super().__init__()
        n_wires = wires_of(circuit, n_wires)
        self.n_wires = n_wires
        self.pairs = _checked_pairs(pairs, n_wires)
        groups = [*combinations(range(n_wires), 1), *self.pairs]
        self.paulis = [string for wires in groups for string in strings_on(wires, n_wires)]
        self.out_features = len(self.paulis)
        measure = self.paulis if self.pairs else "bloch"
        self.snapshots = snapshots
        self.generator = layer_options.get("generator")
        if snapshots is not None:
            check_positive(snapshots=snapshots)
            if layer_options.get("shots"):
                raise ValueError("shots and snapshots are two ways to estimate; give only one")
            self.exact = _exact_reader(self.paulis)
            measure = "state"
        self.layer = QuantumLayer(circuit, n_wires, measure, **layer_options)
        if snapshots is not None and (simulator := simulator_of(self.layer)) in WIDE_SIMULATORS:
            raise ValueError(
                f"snapshots are drawn from a state vector, which {simulator=} does not hold; "
                "use shots= instead"
            )

    @property
    def truncation_error(self) -> float | None:
        """What `max_bond` or `max_weight` dropped in the last call; see `QuantumLayer`."""
        return self.layer.truncation_error

    def forward(self, x: Tensor) -> Tensor:
        return portable.whole_or_eager(self._features, x)

    def _features(self, x: Tensor) -> Tensor:
        output = self.layer(x)
        if self.snapshots is None:
            return output.flatten(x.dim() - 1)
        if not torch.compiler.is_compiling():
            return _from_snapshots(self.exact, self.snapshots, self.generator, output)
        if self.generator is not None:  # without fullgraph, the call then runs eagerly
            raise ValueError("a graph cannot hold a generator; seed snapshots by torch.manual_seed")
        data = {"snapshots": self.snapshots, "paulis": self.paulis}
        shape = (*x.shape[:-1], self.out_features)
        return portable.call(SNAPSHOTS_OPERATOR, data, [output], shape, output.real.dtype)

    def transform(self, x: Rows, progress: bool = True) -> Tensor:
        """The features of a whole data set, computed in chunks and without gradients.

        Args:
            x: the rows `(rows, d)`, as a tensor or an array, which may be memory-mapped.
            progress: whether a progress bar appears after two seconds.
        """
        return stream(self, self.layer, x, progress)

    def density_matrices(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """The states that features describe: (..., n_wires, 2, 2) and (..., len(pairs), 4, 4)."""
        paulis = features.new_tensor([*MATRICES.values()], dtype=features.dtype.to_complex())
        bloch, joint = features.to(paulis.dtype).tensor_split([3 * self.n_wires], -1)
        singles = nn.functional.pad(bloch.unflatten(-1, (self.n_wires, 3)), (1, 0), value=1)
        first, second = (singles[..., [pair[k] for pair in self.pairs], :] for k in range(2))
        lower = torch.cat([first[..., 1:, None], joint.unflatten(-1, (len(self.pairs), 3, 3))], -1)
        table = torch.cat([second.unsqueeze(-2), lower], -2)
        doubles = torch.einsum("...pq,pab,qcd->...acbd", table, paulis, paulis)
        return (
            torch.einsum("...p,pab->...ab", singles, paulis) / 2,
            doubles.reshape(*table.shape) / 4,
        )


def _exact_reader(paulis: list[str]) -> QuantumLayer:
    """A layer from states to their expectations."""
    return QuantumLayer(AmplitudeEncoding(), len(paulis[0]), paulis)


def _from_snapshots(
    exact: QuantumLayer, snapshots: int, generator: torch.Generator | None, states: Tensor
) -> Tensor:
    """Estimates of `exact(states)`, with the derivatives of the exact values."""
    from qtorch.shadows.record import estimate_states  # it loads Numba

    rows = states.detach().reshape(-1, states.shape[-1])
    estimates = estimate_states(rows, snapshots, exact.measure, generator)  # type: ignore[arg-type]
    estimates = estimates.reshape(*states.shape[:-1], *exact.output_shape)
    if not (states.requires_grad or under_transform()):
        return estimates
    values = exact(states)
    return estimates + (values - values.detach())


@portable.register(SNAPSHOTS_OPERATOR)
def _build_snapshots(data: Any) -> portable.Function:
    check_positive(snapshots=data["snapshots"])
    return partial(_from_snapshots, _exact_reader(data["paulis"]), data["snapshots"], None)


def _checked_pairs(pairs: Pairs, n_wires: int) -> list[tuple[int, ...]]:
    if pairs in ("adjacent", "all"):
        wires = range(n_wires)
        return list(pairwise(wires) if pairs == "adjacent" else combinations(wires, 2))
    for pair in pairs:
        if not isinstance(pair, Sequence) or len({*pair} & {*range(n_wires)}) != 2 or len(pair) > 2:
            raise ValueError(
                "pairs must be 'adjacent', 'all' or a list of pairs of distinct wires below "
                f"{n_wires}, got {pairs!r}"
            )
    return list(map(tuple, pairs))  # type: ignore[arg-type]
