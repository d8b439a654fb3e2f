"""One layer of `QuantumRNN`. Wires are ordered: measured ancillas, discarded ones, memory."""

import functools
from typing import Any

import torch
from torch import Tensor, nn

from qtorch.circuits.parts import Device
from qtorch.layer import QuantumLayer
from qtorch.sequence.distributions import unit_vectors
from qtorch.sequence.limits import require_numbers
from qtorch.sequence.recurrent import Cell, full_lengths, last_steps
from qtorch.sequence.scans import chains, channels, evolution, fused
from qtorch.sequence.unitaries import FreePhases
from qtorch.support.constants import on_device

MAX_STEP_MATRICES = 1 << 25  # entries of a circuit's unitaries for all steps, on a card


PAULIS = (((1, 0), (0, 1)), ((0, 1), (1, 0)), ((0, -1j), (1j, 0)), ((1, 0), (0, -1)))


def tensor_power(single: Tensor, count: int) -> Tensor:
    """The Kronecker product of `count` copies, along every axis."""
    power = single
    for _ in range(count - 1):
        power = torch.kron(power, single)
    return power


class QubitCell(Cell):
    """A state is the real and then the imaginary parts of psi, or Re(rho) + Im(rho)."""

    def __init__(self, unitary: nn.Module, n_wires: int, is_pure: bool) -> None:
        super().__init__()
        self.unitary: Any = unitary
        self.n_wires, self.dim, self.is_pure = n_wires, 1 << n_wires, is_pure
        self.start = nn.Parameter(torch.randn(self.dim, 2))
        self.state_size = 2 * self.dim if is_pure else self.dim**2
        self.memory = self.state_size - 1 - is_pure  # less the norm and the global phase

    def initial(self) -> Tensor:
        if self.is_pure:  # `unit_vectors`, in fewer operations
            real, imaginary = self.start.unbind(1)
            state = torch.cat([real + 1, imaginary])
            return state * state.dot(state).rsqrt()
        psi = unit_vectors(self.start)
        return chains.from_hermitian(psi[:, None] * psi.conj())


class MeasuredCell(QubitCell):
    """Tokens in, outcomes out."""

    def __init__(
        self,
        unitary: nn.Module,
        n_wires: int,
        kind: str,
        n_tokens: int,
        n_outcomes: int,
        is_pure: bool,
    ) -> None:
        super().__init__(unitary, n_wires, is_pure)
        self.kind = kind
        self.n_tokens = n_tokens
        self.n_outcomes = n_outcomes
        self.hidden_size = 1

    def kraus(self, tokens: Tensor | None = None) -> Tensor:
        """(tokens, outcomes, discarded outcomes, D, D), by default for all tokens."""
        count = self.n_tokens if tokens is None else tokens.shape[0]
        per_token = self.n_outcomes * self.dim**2 + self.dim * self.unitary.dim
        copies = 24
        if self.start.is_cpu and not torch.compiler.is_compiling():
            copies += 4 * torch.get_num_threads()  # each thread sums its own gradient
        require_numbers(copies * count * per_token, self.start, "the operators of the tokens")
        columns = self.unitary.columns(tokens, self.dim)
        if self.kind != "projective":
            return columns.reshape(columns.shape[0], self.n_outcomes, -1, self.dim, self.dim)
        eigenspaces = columns.unflatten(2, (self.n_outcomes, -1)).transpose(1, 2)
        return (eigenspaces @ eigenspaces.mH).unsqueeze(2)

    def chain(self, tokens: Tensor) -> tuple[chains.Chain, Tensor]:
        """The chain for tokens (batch, time), and their numbers in it.

        Fewer steps than there are tokens, as in decoding, get just their own operators.
        """
        wanted = None
        if not torch.compiler.is_exporting() and 0 < tokens.numel() < self.n_tokens:
            wanted = tokens.flatten()
            tokens = torch.arange(tokens.numel(), device=tokens.device).view(tokens.shape)
        return self._chain_for(wanted, tokens), tokens

    def _chain_for(self, wanted: Tensor | None, tokens: Tensor) -> chains.Chain:
        table = self.kraus(wanted).flatten(0, 1)
        if self.is_pure:
            return chains.amplitudes(table.squeeze(1))

        def channel(keys: Tensor, state: Tensor) -> Tensor:
            rho = chains.to_hermitian(state, self.dim)
            return chains.from_hermitian(channels.apply_kraus(table.index_select(0, keys), rho))

        n_keys, n_operators = table.shape[:2]
        chain = chains.Densities(channel, n_keys, self.dim, self.start.dtype, n_operators)
        return chain.lifted(tokens)


class _Load(nn.Module):
    """Rows hold a state's real and imaginary parts in turn."""

    def forward(self, qdev: Device, x: Tensor) -> None:
        qdev.set_states(torch.view_as_complex(x.contiguous().view(x.shape[0], -1, 2)))


class ExpectationCell(QubitCell):
    """Real features in, the Bloch vector of each memory qubit out.

    `sampling` holds the `shots` and `generator` of the readout, if it is not exact.
    """

    def __init__(
        self, unitary: nn.Module, n_wires: int, is_pure: bool, sampling: dict[str, Any]
    ) -> None:
        super().__init__(unitary, n_wires, is_pure)
        self.hidden_size = 3 * n_wires
        self.bloch = QuantumLayer(_Load(), n_wires, "bloch" if is_pure else "z", **sampling)

    def forward(self, x: Tensor, lengths: Tensor | None, state: Tensor) -> tuple[Tensor, Tensor]:
        if self.is_pure:
            return self._pure(x, lengths, state)
        states = self.densities(x, state)
        # Rounding moves the trace a little at each step.
        states = states / states[..., :: self.dim + 1].sum(-1, keepdim=True)
        output = states @ self._paulis(states).T
        if (confusion := self._confusion(states)) is not None:
            zero, one = (confusion[:, 0] - confusion[:, 1]).repeat_interleave(3, 0).unbind(1)
            output = (output * (zero - one) + zero + one) / 2  # from each bit's mean reading
        if self.bloch.shots is not None:
            output = self._sampled(states, confusion) + (output - output.detach())
        return output, last_steps(states, lengths)

    def read(self, states: Tensor) -> Tensor:
        """The readout of pure states (..., D)."""
        return self.bloch(torch.view_as_real(states).flatten(-2))

    def densities(self, x: Tensor, state: Tensor) -> Tensor:
        """The state of a mixed memory after each step."""
        n_steps = x.shape[0] * x.shape[1]
        needed = 16 * n_steps * self.dim * self.unitary.dim + 8 * self.n_wires * self.dim**2
        require_numbers(needed, x, "the operators of all steps")
        columns = self.unitary.columns(x.flatten(0, 1), self.dim)
        return channels.run(columns.unflatten(1, (-1, self.dim)).unflatten(0, x.shape[:2]), state)

    def _confusion(self, like: Tensor) -> Tensor | None:
        """(n_wires, 2, 2): the chance of reading the row's bit for the column's, if it can err."""
        return None

    @torch.no_grad()
    def _sampled(self, states: Tensor, confusion: Tensor | None) -> Tensor:
        """Shots of all wires in X, in Y and in Z. They are drawn as shots in Z of the pure state
        that has the same probabilities."""
        require_numbers(16 * self.dim**3, states, "the projectors of the readout")
        dtype = torch.complex128 if states.dtype == torch.float64 else torch.complex64
        identity, *paulis = on_device(PAULIS, dtype, states.device).unbind()
        probabilities = []
        for pauli in paulis:
            effects = torch.stack([identity + pauli, identity - pauli]) / 2
            effects = chains.from_hermitian(tensor_power(effects, self.n_wires))
            if confusion is not None:
                effects = functools.reduce(torch.kron, confusion.unbind()) @ effects
            probabilities.append(states @ effects.T)
        amplitudes = torch.stack(probabilities, 2).clamp(min=0).sqrt().to(dtype)
        return self.read(amplitudes).mT.flatten(2)

    def _pure(self, x: Tensor, lengths: Tensor | None, state: Tensor) -> tuple[Tensor, Tensor]:
        n_steps = x.shape[0] * x.shape[1]
        is_free = isinstance(self.unitary, FreePhases)
        if (
            fused.is_fused(evolution.name_for(has_angles=is_free), state)
            and self.bloch.shots is None
            and self.dim <= evolution.LARGEST_FUSED
            and (is_free or n_steps * self.dim**2 <= MAX_STEP_MATRICES)
        ):
            matrices, angles = self.unitary.steps(x)
            pairs = torch.view_as_real(matrices)
            return evolution.run(evolution.Inputs(full_lengths(lengths, x), pairs, angles, state))
        require_numbers(24 * n_steps * self.dim, x, "the states of all steps")
        states = self.unitary.evolve(x, evolution.unit_state(state))
        bloch = self.read(states).flatten(2)
        output, final = evolution.without_drift(states, bloch, lengths)
        return output if self.bloch.shots is None else bloch, final  # shots see only ratios

    def _paulis(self, like: Tensor) -> Tensor:
        """X, Y and Z of each wire, stored as states are: Tr(rho P) is then a dot product."""
        index = torch.arange(self.dim, device=like.device)
        masks = 1 << torch.arange(self.n_wires - 1, -1, -1, device=like.device)[:, None]
        signs = 1 - 2 * (index & masks > 0).to(like.dtype)
        flips = torch.eye(self.dim, dtype=like.dtype, device=like.device)[index ^ masks]
        paulis = torch.stack([flips, -signs[..., None] * flips, signs.diag_embed()], 1)
        return paulis.reshape(3 * self.n_wires, -1)
