"""Hidden Markov models, classical and basis-enhanced, with or without an input sequence."""

from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor, nn

from qtorch.sequence.batches import Layout, Lengths, Sequences
from qtorch.sequence.distributions import logits_of, near_identity, offsets_of, unit_vectors
from qtorch.sequence.scans import chains
from qtorch.sequence.unitaries import exp_unitary
from qtorch.support.arguments import SampleShape, as_shape
from qtorch.support.checks import check_positive
from qtorch.support.memory import require_bytes
from qtorch.support.precision import full_precision


class MarkovModel(nn.Module):
    """Outcomes y and inputs x are integers of shape (*batch, time), or packed sequences."""

    start: nn.Parameter

    def __init__(self, n_outcomes: int, n_states: int, n_inputs: int | None) -> None:
        super().__init__()
        self.n_tables = 1 if n_inputs is None else n_inputs
        check_positive(n_outcomes=n_outcomes, n_states=n_states, n_inputs=self.n_tables)
        self.n_outcomes = n_outcomes
        self.n_states = n_states
        self.n_inputs = n_inputs

    def forward(
        self, outcomes: Sequences, x: Sequences | None = None, *, lengths: Lengths = None
    ) -> Tensor:
        """The exact log p(outcomes | x) of each sequence, in the shape `(*batch,)`.

        Args:
            outcomes: integers `(*batch, time)`, or a `PackedSequence` of them.
            x: the input symbols, laid out like the outcomes, for a model that has `n_inputs`.
            lengths: the number of steps of each padded sequence, in the shape of the batch. By
                default none is padded.
        """
        self._check_conditioning(x is not None)
        layout = Layout("outcomes", outcomes, 0, True, lengths)
        keys = layout.tokens(self.n_outcomes)
        if x is not None:
            keys = keys + self.n_outcomes * layout.matching_tokens("x", x, self.n_tables)
        with full_precision(keys.device):
            chain, firsts = self._dynamics(keys)
            state = firsts.index_select(0, keys[:, 0])
            floor = chains.floor_of(state.dtype)
            weight = chain.weight(state).clamp(min=floor)
            log_p = weight.log()
            state = chain.rescale(state, weight)
            if layout.steps > 1:
                log_weights, state = chain.scan(layout.blank(keys, -1)[:, 1:], state)
                log_p = log_p + log_weights.sum(1)
            # Rounding can leave a sum that should cancel a little below zero.
            log_p = log_p + state.sum(1).abs().clamp(min=floor).log()
        return log_p.reshape(layout.batch_shape)

    def log_prob(
        self, outcomes: Sequences, x: Sequences | None = None, *, lengths: Lengths = None
    ) -> Tensor:
        """The same as calling the model."""
        return self(outcomes, x, lengths=lengths)

    @torch.no_grad()
    def sample(
        self,
        x: Sequences | SampleShape,
        *,
        lengths: Lengths = None,
        generator: torch.Generator | None = None,
    ) -> Any:
        """Draw sequences of outcomes.

        Args:
            x: the input symbols `(*batch, time)`. For a model without inputs, it is the shape
                `(*batch, time)` itself, so a count gives one sequence of that many steps.
            lengths: the number of steps of each padded sequence, in the shape of the batch. By
                default none is padded.
            generator: the source of the random numbers; by default torch's.
        """
        given = isinstance(x, Sequences)
        self._check_conditioning(given)
        inputs: Any = x
        if not given:
            inputs = self.start.new_zeros(as_shape(inputs), dtype=torch.int64)
        layout = Layout("x", inputs, 0, True, lengths)
        tokens = layout.tokens(self.n_tables)
        following = nn.functional.pad(layout.blank(tokens, -1)[:, 1:], (0, 1), value=-1)
        outcomes = []
        with full_precision(tokens.device):
            chain, firsts = self._dynamics(tokens)
            branch = chain.branching(self.n_outcomes)
            endings = self._endings()
            branches = firsts.unflatten(0, (-1, self.n_outcomes))[tokens[:, 0]]
            for upcoming in following.unbind(1):
                chances = (branches * endings[upcoming, None]).sum(2)
                drawn, state = chain.choose(branches, chances, generator)
                branches = branch(upcoming.clamp(min=0), state)
                outcomes.append(drawn)
        return layout.restore(torch.stack(outcomes, 1))

    def _dynamics(self, keys: Tensor) -> tuple[chains.Chain, Tensor]:
        """A chain that suits the shape of `keys`, and the state after each first key."""
        raise NotImplementedError

    def _endings(self) -> Tensor:
        """A state times row x is the probability of the outcomes so far if x is the next input.
        The last row is for the end of a sequence."""
        return self.start.new_ones(self.n_tables + 1, 1)

    def _check_conditioning(self, given: bool) -> None:
        if given and self.n_inputs is None:
            raise ValueError("this model takes no inputs x; build it with n_inputs= to give some")
        if not given and self.n_inputs is not None:
            raise ValueError(f"this model has n_inputs={self.n_inputs}, so it needs the inputs x")

    def extra_repr(self) -> str:
        return f"n_outcomes={self.n_outcomes}, n_states={self.n_states}, n_inputs={self.n_inputs}"


class HMM(MarkovModel):
    """A classical hidden Markov model, trained by gradients.

    Calling it maps integer outcomes `(*batch, time)` to their exact log-probabilities `(*batch,)`.
    A step costs `O(n_states**2)`.

    Args:
        n_outcomes: the number of symbols that a step can emit.
        n_states: the number of hidden states.
        n_inputs: the number of input symbols, if each step reads one. It picks the tables that lead
            to the step's state and outcome.
    """

    def __init__(self, n_outcomes: int, n_states: int, n_inputs: int | None = None) -> None:
        super().__init__(n_outcomes, n_states, n_inputs)
        self.start = nn.Parameter(torch.empty(self.n_tables, n_states))
        self.transition = nn.Parameter(torch.empty(self.n_tables, n_states, n_states))
        self.emission = nn.Parameter(torch.empty(self.n_tables, n_states, n_outcomes))
        self.memory = n_states - 1
        self.reset_parameters()

    def reset_parameters(self) -> None:
        for logits in self.parameters():
            nn.init.normal_(logits)

    @classmethod
    def from_probabilities(cls, start: Tensor, transition: Tensor, emission: Tensor) -> Self:
        """A model that starts with the given tables, for k states.

        For a model with inputs, give each table a leading axis for them.

        Args:
            start: the probabilities of the first state, `(k,)`.
            transition: those of the next state, `(k, k)`, with a row for each present state.
            emission: those of the outcomes, `(k, outcomes)`.
        """
        n_inputs = len(emission) if emission.dim() == 3 else None
        model = cls(emission.shape[-1], emission.shape[-2], n_inputs).to(emission)
        for name, table in {"start": start, "transition": transition, "emission": emission}.items():
            logits = model.get_parameter(name).detach()
            logits.copy_(logits_of(name, table, logits.shape[n_inputs is None :]))
        return model

    def probabilities(self) -> tuple[Tensor, Tensor, Tensor]:
        """Start, transition [from, to] and emission tables, with a leading axis for the inputs."""
        return self.start.softmax(-1), self.transition.softmax(-1), self.emission.softmax(-1)

    def _dynamics(self, keys: Tensor) -> tuple[chains.Chain, Tensor]:
        start, transition, emission = self.probabilities()
        table = (transition[:, None] * emission.mT[:, :, None]).flatten(0, 1)
        firsts = (start[:, None] * emission.mT).flatten(0, 1)
        return chains.Vectors(table, table.new_ones(self.n_states)), firsts


class BasisEnhancedHMM(MarkovModel):
    """An HMM run as a circuit, with a unitary V on each step's node just before it is measured.

    Calling it maps integer outcomes `(*batch, time)` to their exact log-probabilities `(*batch,)`.
    The model of a sequence is not the marginal of a longer one's, as later nodes disturb the last.

    A node holds an outcome and a hidden state, so it has `D = n_outcomes * n_states` values, and a
    step costs `O(D**3)`. With first amplitudes a, amplitudes `T[next, previous]` between nodes, and
    `G_y = V_y^T conj(V_y)` for V's rows of outcome y,

        R_1 = (a a^H) * G_y1,    R_t = (T R_t-1 T^H) * G_yt,    p(y) = the sum of R_last's entries.

    Args:
        n_outcomes: the number of symbols that a step can emit.
        n_states: the number of hidden states.
        n_inputs: the number of input symbols, if each step reads one. It picks the step's a, T and
            V.

    Examples:
        The probabilities of the four sequences of two bits add up to 1.

        >>> import torch
        >>> import qtorch
        >>> model = qtorch.BasisEnhancedHMM(n_outcomes=2, n_states=2)
        >>> outcomes = torch.tensor([[0, 0], [0, 1], [1, 0], [1, 1]])
        >>> round(model(outcomes).exp().sum().item(), 4)
        1.0
    """

    def __init__(self, n_outcomes: int, n_states: int, n_inputs: int | None = None) -> None:
        super().__init__(n_outcomes, n_states, n_inputs)
        self.dim = dim = n_outcomes * n_states
        needed, device = 16 * self.n_tables * (n_outcomes + 16) * dim**2, torch.get_default_device()
        require_bytes(needed, device, f"nodes of {dim} values", "use fewer states or outcomes")
        self.start = nn.Parameter(torch.empty(self.n_tables, dim, 2))
        self.transition = nn.Parameter(torch.empty(self.n_tables, dim, dim, 2))  # [previous, next]
        self.basis = nn.Parameter(torch.empty(self.n_tables, dim, dim))
        self.memory = dim**2 - 1
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.normal_(self.start)
        nn.init.normal_(self.transition)
        near_identity(self.basis, 0.5)

    @classmethod
    def from_classical(cls, hmm: HMM, noise: float = 0.0) -> Self:
        """A model that starts with the distribution of a classical one.

        Args:
            hmm: the classical model.
            noise: how far V is turned at random, off the saddle on which V = I lies.
        """
        model = cls(hmm.n_outcomes, hmm.n_states, hmm.n_inputs).to(hmm.start)
        with torch.no_grad():
            start, transition, emission = hmm.probabilities()
            model.start.copy_(offsets_of((start[:, None] * emission.mT).flatten(1)))
            joint = (transition[:, :, None] * emission.mT[:, None]).flatten(2)
            model.transition.copy_(offsets_of(joint.repeat(1, hmm.n_outcomes, 1)))
        near_identity(model.basis, noise)
        return model

    def _dynamics(self, keys: Tensor) -> tuple[chains.Chain, Tensor]:
        start, transition = unit_vectors(self.start), unit_vectors(self.transition).mT
        rows = exp_unitary(self.basis).unflatten(1, (self.n_outcomes, self.n_states))
        masks = rows.mT @ rows.conj()
        firsts = (start[:, :, None] * start.conj()[:, None])[:, None] * masks
        channel = _channel_in_reals(transition, masks)
        n_keys = self.n_tables * self.n_outcomes
        chain = chains.Densities(channel, n_keys, self.dim, self.start.dtype)
        return chain.lifted(keys), chains.from_hermitian(firsts.flatten(0, 1))

    def _endings(self) -> Tensor:
        transition = unit_vectors(self.transition)
        overlaps = chains.from_hermitian(transition.conj() @ transition.mT)  # T^H T
        return nn.functional.pad(overlaps, (0, 0, 0, 1), value=1.0)


def _channel_in_reals(transition: Tensor, masks: Tensor) -> Callable[[Tensor, Tensor], Tensor]:
    """R <- (T R T^H) * G for T (inputs, D, D) and G (inputs, outcomes, D, D), on S = Re R + Im R.

    As (1 - i) R = S - i S^T, with T = P + i Q the new S is M * Re G + M^T * Im G, where

        M = P (S P^T - S^T Q^T) + Q (S Q^T + S^T P^T).
    """
    n_inputs, n_outcomes, dim, _ = masks.shape
    p, q = transition.real.mT, transition.imag.mT
    right = torch.cat([torch.cat([p, q], 2), torch.cat([-q, p], 2)], 1)
    left = torch.stack([p, q], 2).flatten(1, 2)
    real, imaginary = (own.flatten(0, 1).contiguous() for own in (masks.real, masks.imag))

    def times(rows: Tensor, matrices: Tensor, keys: Tensor) -> Tensor:
        if n_inputs == 1:  # one large product is much faster than many small ones
            return rows.contiguous() @ matrices[0]
        return rows @ matrices.index_select(0, keys // n_outcomes)

    def channel(keys: Tensor, state: Tensor) -> Tensor:
        s = state.unflatten(1, (dim, dim))
        brackets = times(torch.cat([s, s.mT], 2), right, keys).unflatten(2, (2, dim)).flatten(1, 2)
        transposed = times(brackets.mT, left, keys)
        own = real.index_select(0, keys) * transposed.mT
        return own.addcmul(imaginary.index_select(0, keys), transposed).flatten(1)

    return channel
