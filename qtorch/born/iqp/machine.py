"""`IQPBornMachine`: a Born machine whose expectations are cheap at any width."""

from math import prod
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from qtorch.born.iqp import exact
from qtorch.born.iqp.circuit import Gates, IQPCircuit
from qtorch.born.iqp.phases import phases
from qtorch.born.parities import check_spins
from qtorch.born.spins import all_spins
from qtorch.circuits.export import to_qiskit
from qtorch.layer import QuantumLayer
from qtorch.support import portable
from qtorch.support.arguments import SampleShape, as_shape
from qtorch.support.drawing import uniform
from qtorch.support.host import may_inspect
from qtorch.support.precision import full_precision

DRAWS = 1024
BITS_PER_NUMBER = 16  # taken from each random float32
MASKS_AT_ONCE = 4096
START_NOISE = 0.02  # beside correlations, which lie between -1 and 1


class Expectations(NamedTuple):
    """Estimates and their standard errors, which are zero if the values are exact."""

    values: Tensor
    errors: Tensor


class IQPBornMachine(nn.Module):
    """A Born machine of commuting gates, whose expectations are cheap at any number of wires.

    For sets of wires g_j, it is the distribution of the spins w = 1 - 2b, where b is the outcome of
    measuring the state

        Π_j exp(i θ_j X^(g_j)) |0...0>

    Calling it maps masks a `(..., n_wires)` to the expectations `<Z^a>`, of shape `(...)`. Each is
    the mean over uniform bits z of `cos(2 Σ θ_j (-1)^(g_j·z))`, where the sum is over the gates
    that meet a on an odd number of wires (Recio-Armengol, Ahmed and Bowles, arXiv:2503.02934).

    No state vector is built. On a CPU a call costs O(draws (gates + masks)) for masks of a few
    wires, and elsewhere O(draws gates masks). Train it with `born.mmd`.

    Args:
        n_wires: the number of qubits.
        gates: a list of each gate's wires, written as (0, 2) or "101"; or a number k, for all sets
            of up to k wires.
        jitter: the standard deviation of the first angles around 0, in radians.
        **layer_options: none are accepted. For noise or shots, give `machine.circuit` to a
            `BornMachine`.

    Examples:
        One gate on both wires gives `<Z0> = cos 2θ`, and keeps the two spins equal.

        >>> import torch
        >>> import qtorch
        >>> machine = qtorch.IQPBornMachine(2, gates=[(0, 1)])
        >>> _ = torch.nn.init.constant_(machine.theta, torch.pi / 6)
        >>> machine(torch.tensor([[1, 0], [1, 1]])).detach()
        tensor([0.5000, 1.0000])
    """

    def __init__(
        self, n_wires: int, gates: Gates = 2, *, jitter: float = 0.01, **layer_options: Any
    ) -> None:
        super().__init__()
        if layer_options:
            raise ValueError(
                f"IQPBornMachine computes the ideal circuit in closed form, so it takes no "
                f"{min(layer_options)}=; give machine.circuit to a BornMachine or a QuantumLayer"
            )
        self.circuit = IQPCircuit(n_wires, gates, jitter)
        self.n_wires = self.circuit.n_wires

    @property
    def theta(self) -> Tensor:
        """The angles, (gates,)."""
        return self.circuit.theta

    def _angles(self) -> Tensor:
        return self.theta.to(torch.promote_types(self.theta.dtype, torch.float32))

    def forward(
        self, masks: Tensor, draws: int = DRAWS, generator: torch.Generator | None = None
    ) -> Tensor:
        """The expectation `<Z^a>` for each mask a: `(..., n_wires)` -> `(...)`.

        Args:
            masks: 0 and 1 in the shape `(..., n_wires)`, with a 1 on each wire that has a Z.
            draws: the number of bit strings z. If it is at least `2**n_wires`, all of them are used
                once and the values are exact. Otherwise the values are unbiased estimates.
            generator: the source of z; by default torch's.
        """
        return self.cosines(masks, draws, generator).mean(-1).to(self.theta.dtype)

    def estimate(
        self, masks: Tensor, draws: int = DRAWS, generator: torch.Generator | None = None
    ) -> Expectations:
        """The values of a call, with their standard errors, which are at most 1 / sqrt(draws).

        Args:
            masks: 0 and 1 in the shape `(..., n_wires)`, with a 1 on each wire that has a Z.
            draws: the number of bit strings z. If it is at least `2**n_wires`, all of them are used
                once and the values are exact. Otherwise the values are unbiased estimates.
            generator: the source of z; by default torch's.
        """
        cosines = self.cosines(masks, draws, generator)
        errors = cosines.detach().std(-1) * (0.0 if self.enumerates(draws) else draws**-0.5)
        return Expectations(cosines.mean(-1).to(self.theta.dtype), errors.to(self.theta.dtype))

    def enumerates(self, draws: int) -> bool:
        """Whether so many draws cover every z, which makes expectations exact."""
        return 1 << self.n_wires <= draws

    def cosines(self, masks: Tensor, draws: int, generator: torch.Generator | None) -> Tensor:
        """The terms whose mean is <Z^a>: (..., n_wires) -> (..., min(draws, 2**n_wires))."""
        return portable.whole_or_eager(self._cosines, masks, draws, generator)

    def _cosines(self, masks: Tensor, draws: int, generator: torch.Generator | None) -> Tensor:
        if masks.shape[-1:] != (self.n_wires,):
            raise ValueError(
                f"masks must have shape (..., {self.n_wires}), got {tuple(masks.shape)}"
            )
        if not hasattr(draws, "__index__") or draws < 2:
            raise ValueError(f"draws must be an integer from 2, got {draws!r}")
        rows = masks.reshape(-1, self.n_wires)
        is_invalid = None if rows.dtype == torch.bool else ((rows != 0) & (rows != 1)).any(1)
        if is_invalid is not None and may_inspect(rows) and is_invalid.any():
            raise ValueError("masks must hold only 0 and 1, with a 1 on each wire that has a Z")
        signs = self.draw_signs(draws, generator)
        with full_precision(self.theta.device):
            cosines = phases(self._angles(), self.circuit.gates, rows.bool(), signs).cos()
        if is_invalid is not None:
            cosines = cosines.masked_fill(is_invalid[:, None], torch.nan)
        return cosines.view(*masks.shape[:-1], signs.shape[1])

    def draw_signs(self, draws: int, generator: torch.Generator | None) -> Tensor:
        """(-1)^z for the z of one call, (n_wires, draws) in int8."""
        device = self.theta.device
        if self.enumerates(draws):
            return all_spins(self.n_wires, self.circuit.gates).T.to(torch.int8)
        shape = (self.n_wires, 1, -(-draws // BITS_PER_NUMBER))
        numbers = (uniform(shape, torch.float32, device, generator) * 2**BITS_PER_NUMBER).int()
        shifts = torch.arange(BITS_PER_NUMBER, dtype=torch.int32, device=device)[:, None]
        return 1 - 2 * (numbers >> shifts & 1).to(torch.int8).flatten(1)[:, :draws]

    @torch.no_grad()
    def moments(
        self,
        wires: Any = None,
        draws: int = DRAWS,
        generator: torch.Generator | None = None,
    ) -> tuple[Tensor, Tensor]:
        """The means `E[w_i]` `(k,)` and pair moments `E[w_i w_j]` `(k, k)` of k wires.

        They have no gradients. If no gate has more than two wires they are exact, and cost
        O(k² n_wires). Otherwise they are the values of calls.

        Args:
            wires: k distinct wires; by default all.
            draws: the number of bit strings z in those calls.
            generator: the source of z; by default torch's.
        """
        gates = self.circuit.gates
        wires = torch.as_tensor(range(self.n_wires) if wires is None else wires).to(gates.device)
        if wires.dim() != 1 or len(set(wires.tolist()) & set(range(self.n_wires))) < len(wires):
            raise ValueError(f"wires must be distinct numbers from 0 to {self.n_wires - 1}")
        if gates.shape[1] <= 2:
            table = exact.pair_gate_moments(self._angles(), gates, self.n_wires, wires)
        else:
            singles = nn.functional.one_hot(wires, self.n_wires).bool()
            pairs = torch.triu_indices(len(wires), len(wires), device=wires.device)
            parts = [
                self(singles[first] | singles[second], draws, generator)
                for first, second in pairs.split(MASKS_AT_ONCE, 1)
            ]
            table = self.theta.new_empty(len(wires), len(wires))
            table[pairs[0], pairs[1]] = table[pairs[1], pairs[0]] = torch.cat(parts)
        table = table.to(self.theta.dtype)
        return table.diagonal().clone(), table.fill_diagonal_(1)

    @property
    def can_sample(self) -> bool:
        """Whether no chain of gates joins more than 24 wires, as `sample` and `log_prob` need."""
        sizes = np.bincount(exact.groups(self.circuit.gates, self.n_wires))
        return bool(sizes.max() <= exact.MAX_GROUP)

    @torch.no_grad()
    def sample(
        self, sample_shape: SampleShape = (), generator: torch.Generator | None = None
    ) -> Tensor:
        """Exact draws of ±1, `(*sample_shape, n_wires)`. Each k joined wires cost `O(k 2**k)`.

        Args:
            sample_shape: a count, or the shape of the draws.
            generator: the source of the random numbers; by default torch's.
        """
        shape = as_shape(sample_shape)
        spins = self.theta.new_empty(prod(shape), self.n_wires)
        with full_precision(self.theta.device):
            for wires, group in exact.factors(self._angles(), self.circuit.gates, self.n_wires):
                spins[:, wires] = group.sample(len(spins), generator).to(spins.dtype)
        return spins.view(*shape, self.n_wires)

    def log_prob(self, value: Tensor) -> Tensor:
        """Spins (..., n_wires) -> (...). It is exact and differentiable wherever `sample` works."""
        if value.shape[-1:] != (self.n_wires,):
            raise ValueError(
                f"value must have shape (..., {self.n_wires}), got {tuple(value.shape)}"
            )
        with full_precision(self.theta.device):
            groups = exact.factors(self._angles(), self.circuit.gates, self.n_wires)
            logs = [group.log_prob(value.index_select(-1, wires)) for wires, group in groups]
        return torch.stack(logs).sum(0).to(self.theta.dtype)

    @torch.no_grad()
    def start_from(self, data: Tensor, spread: float = 0.3) -> None:
        """Set the angles from the spins `data` (rows, n_wires), in O(rows n_wires²).

        One-wire gates get the data's means. Zero is a saddle point for all others, so pair gates
        follow the data's correlations, and all get some noise. Their squares add up to at most
        `spread`² times each wire's variance.
        """
        check_spins("data", data, self.n_wires)
        gates, spins = self.circuit.gates, data.to(self._angles())
        mean = spins.sum(0) / (len(spins) + 1)
        variance = 1 - mean.square()
        sizes = (gates < self.n_wires).sum(1)
        shape = START_NOISE * torch.randn_like(self._angles()) * (sizes > 1)
        if len(pairs := gates[sizes == 2, :2]):
            covariance = spins.T.cov(correction=0)[pairs[:, 0], pairs[:, 1]]
            shape[sizes == 2] += covariance / variance[pairs].prod(1).sqrt()
        squares = shape.square().repeat_interleave(gates.shape[1])
        totals = shape.new_zeros(self.n_wires + 1).index_add(0, gates.flatten(), squares)
        room = nn.functional.pad((variance / totals[:-1]).sqrt(), (0, 1), value=torch.inf)
        repeats = gates[sizes == 1, 0].bincount(minlength=self.n_wires)
        single = (mean.acos() / (2 * repeats))[gates[:, 0]]
        self.theta.copy_(single.where(sizes == 1, spread * shape * room[gates].amin(1)))

    def to_qiskit(self) -> Any:
        """A Qiskit circuit that measures wire w into bit w, for a sampler or `qiskit.qasm3`."""
        circuit = to_qiskit(QuantumLayer(self.circuit, measure="probs", trace=False)).circuit
        circuit.measure_all()
        return circuit
