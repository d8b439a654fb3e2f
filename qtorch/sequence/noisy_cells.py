"""Cells of `QuantumRNN` whose circuit runs as on a device: under noise, or with shift gradients.

Neither gives amplitudes, so a step's map is found by process tomography. The circuit runs on 4**n
product states of the memory, and the Pauli strings that it reads fix its effect on any density
matrix. With exact expectations nothing is approximated.
"""

import functools
from itertools import product
from typing import Any

import torch
from torch import Tensor, nn

from qtorch.engine import Channels, Noise
from qtorch.sequence.circuit_unitary import CircuitUnitary
from qtorch.sequence.limits import require_numbers
from qtorch.sequence.qubit_cells import PAULIS, ExpectationCell, MeasuredCell, tensor_power
from qtorch.sequence.scans import chains
from qtorch.support.constants import on_device

MAX_WIRES = 6  # of memory; a step's map has 16**n entries
PROBES = ((1, 0), (0, 1), (0.5**0.5, 0.5**0.5), (0.5**0.5, 0.5**0.5 * 1j))  # |0>, |1>, |+>, |+i>
PAULIS_FROM_PROBES = ((1, 1, 0, 0), (-1, -1, 2, 0), (-1, -1, 0, 2), (1, -1, 0, 0))


class _GateNoise(Noise):
    """A view of a noise model without its readout error, as tomography is no real readout."""

    def __init__(self, whole: Noise) -> None:
        nn.Module.__init__(self)
        self.whole = whole

    def channels(self) -> Channels:
        own = self.whole.channels()
        if own.method == "trajectories":
            raise ValueError(
                "a QuantumRNN keeps its memory as a density matrix, so its noise cannot have "
                "method='trajectories'; use 'exact'"
            )
        return Channels(*own.on_gates, 0.0, "exact", own.trajectories, own.calibration)

    def extra_repr(self) -> str:
        return ""


class CircuitChannel(CircuitUnitary):
    """The circuit as a map of the memory, its last `n_memory` wires. The others start in |0>, and
    the first `n_read` of them are measured."""

    def __init__(
        self,
        input_size: int,
        n_wires: int,
        tokens: bool,
        circuit: nn.Module,
        n_features: int | None,
        options: dict[str, Any],
        n_memory: int,
        n_read: int,
    ) -> None:
        if n_memory > MAX_WIRES:
            raise ValueError(
                f"with noise or gradient='shift' a step has 16**n_wires entries, so n_wires can "
                f"be at most {MAX_WIRES}, got {n_memory}"
            )
        letters = ["IZ"] * n_read + ["I"] * (n_wires - n_read - n_memory) + ["IXYZ"] * n_memory
        strings = ["".join(string) for string in product(*letters)][1:]  # all but the identity
        options = options | {"measure": strings}
        if options.get("noise") is not None:
            options["noise"] = _GateNoise(options["noise"])
            options["noise"].channels()
        super().__init__(input_size, n_wires, tokens, circuit, n_features, options)
        self.n_memory = n_memory
        self.n_read = n_read

    def noise(self) -> Channels:
        """The user's noise, with its readout error."""
        noise = self.evolution.layer.noise
        return Channels(0.0, 0.0, 0.0, 0.0, "exact", 1) if noise is None else noise.whole.channels()

    def transfer_matrices(self, x: Tensor | None) -> Tensor:
        """R as (rows of x or tokens, 2**n_read, 4**n, 4**n). If v holds the expectations of all
        Pauli strings, v @ R[:, s] holds the new ones, each times the s-th Z string on the read
        wires."""
        angles = self.angles.weight if x is None else self.angles(x)
        size = 4**self.n_memory
        needed = angles.shape[0] * size * (8 * (size << self.n_read) + 256 * angles.shape[1])
        require_numbers(needed, angles, "the noisy maps of all steps")
        probes = on_device(PROBES, _complex_type(angles), angles.device)
        probes = nn.functional.pad(
            tensor_power(probes, self.n_memory), (0, self.dim - (1 << self.n_memory))
        )
        readings = self.run(
            probes.expand(angles.shape[0], -1, -1), angles[:, None].expand(-1, size, -1)
        )
        readings = nn.functional.pad(readings, (1, 0), value=1.0)
        halved = on_device(PAULIS_FROM_PROBES, angles.dtype, angles.device) / 2
        transfers = tensor_power(halved, self.n_memory) @ readings
        return transfers.unflatten(2, (-1, size)).transpose(1, 2)


def _complex_type(like: Tensor) -> torch.dtype:
    return torch.complex128 if like.dtype == torch.float64 else torch.complex64


def _pauli_basis(n_wires: int, like: Tensor) -> Tensor:
    """An orthogonal matrix: row k is the k-th Pauli string, stored as states are, and scaled."""
    paulis = on_device(PAULIS, _complex_type(like), like.device)
    return chains.from_hermitian(tensor_power(paulis, n_wires)) / 2 ** (n_wires / 2)


class NoisyExpectationCell(ExpectationCell):
    def __init__(self, channel: CircuitChannel, n_wires: int, sampling: dict[str, Any]) -> None:
        super().__init__(channel, n_wires, False, sampling)

    def densities(self, x: Tensor, state: Tensor) -> Tensor:
        basis = _pauli_basis(self.n_wires, state)
        transfers = self.unitary.transfer_matrices(x.flatten(0, 1)).squeeze(1)
        expectations = [(state @ basis.T)[:, None]]
        for transfer in transfers.unflatten(0, x.shape[:2]).unbind(1):
            expectations.append(expectations[-1] @ transfer)
        return torch.cat(expectations[1:], 1) @ basis

    def _confusion(self, like: Tensor) -> Tensor | None:
        noise, n_all = self.unitary.noise(), self.unitary.evolution.layer.n_wires
        return noise.confusion(range(n_all - self.n_wires, n_all), like) if noise.misreads else None


class NoisyMeasuredCell(MeasuredCell):
    """A projective cell undoes U(x) by the mirror image of the noisy circuit."""

    def __init__(
        self, channel: CircuitChannel, n_wires: int, kind: str, n_tokens: int, n_outcomes: int
    ) -> None:
        super().__init__(channel, n_wires, kind, n_tokens, n_outcomes, is_pure=False)
        self._check_noise()

    def _check_noise(self) -> None:
        noise = self.unitary.noise()
        is_mirrored = noise.calibration is None and not noise.has("amplitude_damping")
        if self.kind == "projective" and not is_mirrored:
            raise ValueError(
                "a projective cell runs its circuit backward too, which noise with "
                "amplitude_damping or from Qiskit does not allow; use cell='ancilla'"
            )

    def kraus(self, tokens: Tensor | None = None) -> Tensor:
        raise ValueError(
            "a cell with noise or gradient='shift' has no Kraus operators to give; load its "
            "weights into a QuantumRNN without those options"
        )

    def _chain_for(self, wanted: Tensor | None, tokens: Tensor) -> chains.Chain:
        self._check_noise()
        n_measured = self.n_outcomes.bit_length() - 1
        basis = _pauli_basis(self.n_wires, self.start)
        maps = basis.T @ self.unitary.transfer_matrices(wanted) @ basis
        if self.kind == "projective":
            seen = torch.eye(self.n_outcomes, dtype=basis.dtype, device=basis.device)
            seen = seen.repeat_interleave(self.dim // self.n_outcomes, 1)
            kept_entries = (seen[:, :, None] * seen[:, None]).flatten(1)
            maps = maps.mT * kept_entries[:, None] @ maps
        else:  # the projector on an outcome is (I +- Z) / 2
            halves = on_device(((0.5, 0.5), (0.5, -0.5)), basis.dtype, basis.device)
            maps = tensor_power(halves, n_measured) @ maps.flatten(2)
        by_wire = self.unitary.noise().confusion(range(n_measured), basis)
        confusion = functools.reduce(torch.kron, by_wire.unbind())
        table = (confusion @ maps.flatten(2)).reshape(-1, *basis.shape)
        trace = torch.eye(self.dim, dtype=basis.dtype, device=basis.device).flatten()
        return chains.Vectors(table, trace)
