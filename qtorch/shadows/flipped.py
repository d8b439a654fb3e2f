"""`FlippedLayer`: the weights prepare the state and the data choose the observable."""

from collections.abc import Sequence
from itertools import islice
from typing import Any

import torch
from torch import Tensor, nn

from qtorch.layer import QuantumLayer
from qtorch.shadows import bounds
from qtorch.shadows.bases import derandomised_bases, local_paulis, strings_by_weight
from qtorch.shadows.record import ClassicalShadow
from qtorch.shadows.weighting import Weighting
from qtorch.support.arguments import wires_of
from qtorch.support.checks import check_positive
from qtorch.support.constants import Constant
from qtorch.support.paulis import Observable, PauliSums, as_list, norm_bound, spell


class FlippedLayer(nn.Module):
    """A layer whose weights prepare a state rho, and whose input chooses the observable.

    It maps `(..., in_features)` to `(..., out_features)` by

        f(x) = Tr[rho O(x)] + bias,    O(x) = sum_j w_j(x) P_j

    The circuit takes no input, so a batch of any size costs one run of it, and a record of rho can
    stand in for it later: see `qtorch.shadows.deploy`.

    Without `weights` the features themselves are the weights, as in an `nn.Linear` whose matrix is
    made of expectations:

        f_c(x) = scale_c * sum_i x_i <P_(c * in_features + i)> + bias_c

    Args:
        circuit: a module with `forward(qdev)`.
        n_wires: the number of qubits; by default the circuit's own `n_wires`.
        in_features: the width of x, which is required.
        out_features: the number of outputs.
        observables: the M observables P_j, in any form that `measure` takes. By default they are
            the `in_features * out_features` lightest strings or, with `weights`, all strings of
            weight 1 and 2, which are `local_paulis(n_wires)`.
        weights: a module, fixed or trainable, from x to w(x) of shape `(..., out_features, M)` or
            `(..., out_features * M)`.
        bias: whether to add a trainable bias.
        **layer_options: passed to the `QuantumLayer` that measures the observables, such as
            `simulator`, `max_bond` and `max_weight` for many wires.

    Examples:
        The state |1> has `<Z> = -1` and `<X> = 0`, so the output is minus the first weight.

        >>> import torch
        >>> import qtorch
        >>> def flip(qdev):
        ...     qdev.x(0)
        >>> options = {"observables": ["Z", "X"], "weights": torch.nn.Identity(), "bias": False}
        >>> layer = qtorch.FlippedLayer(flip, n_wires=1, in_features=2, **options)
        >>> layer(torch.tensor([[0.5, 2.0]]))
        tensor([[-0.5000]])
    """

    def __init__(
        self,
        circuit: nn.Module,
        n_wires: int | None = None,
        in_features: int | None = None,
        out_features: int = 1,
        *,
        observables: Observable | Sequence[Observable] | None = None,
        weights: nn.Module | None = None,
        bias: bool = True,
        **layer_options: Any,
    ) -> None:
        super().__init__()
        if in_features is None:
            raise TypeError("give the width of x, as in FlippedLayer(circuit, in_features=4)")
        n_wires = wires_of(circuit, n_wires)
        check_positive(in_features=in_features, out_features=out_features)
        if not (weights is None or isinstance(weights, nn.Module)):
            raise TypeError(f"weights must be an nn.Module, got {type(weights).__name__}")
        n_entries = in_features * out_features
        if observables is None:
            lightest = islice(strings_by_weight(n_wires, n_wires), n_entries)
            observables = list(lightest) if weights is None else local_paulis(n_wires)
        observables = as_list(observables)
        sums = PauliSums(observables, n_wires)
        if weights is None and len(observables) != n_entries:
            raise ValueError(
                f"{in_features} features and {out_features} output(s) take {n_entries} "
                f"observables, got {len(observables)} on {n_wires} wires; give that many (n wires "
                "have 4**n - 1 Pauli strings), or a module as weights="
            )
        self.quantum = QuantumLayer(circuit, n_wires, observables, **layer_options)
        self.weighting = Weighting(in_features, out_features, len(observables), weights, bias)
        self.strings = [spell(dict(string), n_wires) for string in sums.strings]  # all distinct
        self._sizes = Constant(torch.tensor([*map(norm_bound, observables)], dtype=torch.float64))

    @property
    def observables(self) -> Sequence[Observable]:
        return self.quantum.measure

    @property
    def truncation_error(self) -> float | None:
        """What `max_bond` or `max_weight` dropped in the last call; see `QuantumLayer`."""
        return self.quantum.truncation_error

    def forward(self, x: Tensor) -> Tensor:
        expectations = self.quantum()
        if expectations.dim() != 1:
            raise ValueError(
                f"the circuit prepares a batch of {len(expectations)} states, but a flipped layer "
                "has one; use torch.vmap for batched weights"
            )
        return self.weighting(x, expectations)

    def weight_norm(self, x: Tensor) -> Tensor:
        """|w(x)|_1, shape (..., out). It multiplies a record's error: penalise it in training."""
        dtype, device = self.quantum.placement(None)
        return self.weighting.norm(x, self._sizes.on(device, dtype))

    def snapshots_needed(
        self,
        x: Tensor,
        error: float,
        confidence: float = bounds.CONFIDENCE,
        statistic: str = "matched",
    ) -> int:
        """How many snapshots in random bases keep the outputs within `error`.

        Args:
            x: typical inputs, `(..., in_features)`. The bound holds wherever `weight_norm` is at
                most its largest value on them.
            error: the largest absolute error of an output.
            confidence: the probability that all outputs are that close at once.
            statistic: "matched", "mean" or "median", which `ClassicalShadow` describes.
        """
        bounds.check_error(error)
        norm = float(self.weight_norm(x).detach().max())
        if not norm:
            return 1
        return bounds.snapshots_needed(self.strings, error / norm, confidence, statistic)

    def shadow(
        self,
        n_snapshots: int,
        *,
        derandomise: bool = False,
        generator: torch.Generator | None = None,
    ) -> ClassicalShadow:
        """Simulate a record of the present state, without noise.

        Args:
            n_snapshots: the number of snapshots.
            derandomise: whether to choose the bases for the layer's observables. By default they
                are random.
            generator: the source of the random numbers; by default torch's.
        """
        if self.quantum.noise is not None or self.quantum.estimator is not None:
            raise ValueError(
                "snapshots are simulated without noise, but this layer has noise or an estimator; "
                "measure its state elsewhere and pass ClassicalShadow(bases, bits)"
            )
        check_positive(n_snapshots=n_snapshots)
        snapshots = derandomised_bases(self.strings, n_snapshots) if derandomise else n_snapshots
        return ClassicalShadow.collect(
            self.quantum.circuit, self.quantum.n_wires, snapshots, generator=generator
        )
