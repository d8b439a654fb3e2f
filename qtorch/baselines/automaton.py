"""A finite automaton with random outcomes, learned by merging states."""

from collections import defaultdict

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import chdtrc, xlogy
from torch import Tensor, nn

from qtorch.support.checks import check_positive

Counts = NDArray[np.int64]  # (..., inputs, outcomes)


class Automaton(nn.Module):
    """p(outcomes | inputs) of a machine whose state, input and outcome decide its next state.

    `fit` merges states as ALERGIA does (Carrasco and Oncina, 1994), the busiest transition first.
    A transition leads to the state whose outcomes are most like those that follow it, or to a new
    state if a G-test tells them from all. The test looks one step ahead, so states that differ
    only later are merged. States that agree on one input then share their counts for it.

    Inputs and outcomes are (batch, time) tokens. Fitting costs O(tokens + (states · inputs ·
    outcomes)²), and a step O(outcomes).

    Args:
        n_inputs: the number of input tokens.
        n_outcomes: the number of outcomes.
        significance: the level of the test. A higher one makes more states.
        pseudocount: added to each count, so that no outcome is impossible.
        max_states: once there are this many, every transition leads to the closest of them.
    """

    memory = 1  # the state's number
    n_states: Tensor
    successors: Tensor  # a transition that was never seen leads to the start, which is state 0

    def __init__(
        self,
        n_inputs: int,
        n_outcomes: int,
        significance: float = 1e-5,
        pseudocount: float = 0.01,
        max_states: int = 2048,
    ) -> None:
        super().__init__()
        check_positive(n_inputs=n_inputs, n_outcomes=n_outcomes, max_states=max_states)
        if not 0 < significance < 1:
            raise ValueError(f"significance must lie between 0 and 1, got {significance!r}")
        if not 0 < pseudocount < np.inf:
            raise ValueError(f"pseudocount must be positive, got {pseudocount!r}")
        self.n_inputs, self.n_outcomes = n_inputs, n_outcomes
        self.significance, self.pseudocount = significance, pseudocount
        self.logits = nn.Parameter(torch.zeros(max_states, n_inputs, n_outcomes))
        self.register_buffer("successors", torch.zeros_like(self.logits, dtype=torch.int64))
        self.register_buffer("n_states", torch.tensor(1))

    @property
    def n_entries(self) -> int:
        """The logits and successors of the states in use."""
        return 2 * int(self.n_states) * self.n_inputs * self.n_outcomes

    @torch.no_grad()
    def fit(self, outcomes: Tensor, x: Tensor) -> None:
        """Replace the states by those of these sequences."""
        self._check(outcomes, x)
        symbols = (x.long() * self.n_outcomes + outcomes).numpy(force=True)
        merger = _Merger(symbols, self.logits.shape, self.significance)
        merger.run()
        counts = merger.counts
        for token in range(self.n_inputs):
            _pool(counts[: merger.n_states, token : token + 1], self.significance)
        self.logits.copy_(torch.from_numpy(np.log(counts + self.pseudocount)))
        self.successors.copy_(torch.from_numpy(merger.successors.clip(0).reshape(counts.shape)))
        self.n_states.fill_(merger.n_states)

    def log_prob(self, outcomes: Tensor, x: Tensor) -> Tensor:
        """(batch,)"""
        self._check(outcomes, x)
        states = torch.zeros_like(x)
        for t in range(x.shape[1] - 1):
            states[:, t + 1] = self.successors[states[:, t], x[:, t], outcomes[:, t]]
        return self.logits[states, x].log_softmax(2).gather(2, outcomes[..., None]).sum((1, 2))

    @torch.no_grad()
    def sample(self, x: Tensor, *, generator: torch.Generator | None = None) -> Tensor:
        """(batch, time)"""
        outcomes = torch.zeros_like(x)
        self._check(outcomes, x)
        state = x.new_zeros(len(x))
        for t, token in enumerate(x.T):
            law = self.logits[state, token].softmax(1)
            outcomes[:, t] = law.multinomial(1, generator=generator)[:, 0]
            state = self.successors[state, token, outcomes[:, t]]
        return outcomes

    def _check(self, outcomes: Tensor, x: Tensor) -> None:
        if x.dim() != 2 or outcomes.shape != x.shape:
            raise ValueError(
                "x and outcomes must both be (batch, time), got "
                f"{tuple(x.shape)} and {tuple(outcomes.shape)}"
            )
        for name, tokens, size in ("x", x, self.n_inputs), ("outcomes", outcomes, self.n_outcomes):
            if tokens.is_floating_point() or ((tokens < 0) | (tokens >= size)).any():
                raise ValueError(f"{name} must hold integers from 0 to {size - 1}")


class _Merger:
    """Each sequence runs along the known transitions, and waits at the first unknown one.

    A symbol numbers an input with its outcome. A sequence's place is the index of its next symbol
    among those of all sequences.
    """

    def __init__(self, symbols: NDArray[np.int64], shape: torch.Size, significance: float) -> None:
        self.symbols, self.length = symbols.ravel(), symbols.shape[1]
        self.significance = significance
        self.n_states = 1
        self.counts = np.zeros(shape, np.int64)
        self.successors = np.full((shape[0], shape[1] * shape[2]), -1)
        self.n_waiting = np.zeros_like(self.successors)
        self.waiting: dict[int, list[NDArray[np.int64]]] = defaultdict(list)  # places by transition

    def run(self) -> None:
        self._advance(np.arange(0, len(self.symbols), self.length), 0)
        while self.waiting:
            busiest = int(self.n_waiting[: self.n_states].argmax())
            places = np.concatenate(self.waiting.pop(busiest))
            self.n_waiting.flat[busiest] = 0
            self.successors.flat[busiest] = state = self._state_for(places)
            self._advance(places, state)

    def _state_for(self, places: NDArray[np.int64]) -> int:
        following = np.bincount(self.symbols[places], minlength=self.successors.shape[1])
        known = self.counts[: self.n_states]
        is_full = self.n_states == len(self.counts)
        level = 0.0 if is_full else self.significance
        state = _closest(known, following.reshape(known.shape[1:]), level)
        if state is None:
            state = self.n_states
            self.n_states += 1
        return state

    def _advance(self, places: NDArray[np.int64], start: int) -> None:
        """Count the symbols from these places on, until each sequence ends or must wait."""
        states = np.full_like(places, start)
        while len(places):
            transitions = states * self.successors.shape[1] + self.symbols[places]
            np.add.at(self.counts.ravel(), transitions, 1)
            goes_on = (places + 1) % self.length > 0
            places, transitions = places[goes_on] + 1, transitions[goes_on]
            states = self.successors.ravel()[transitions]
            is_known = states >= 0
            self._wait(places[~is_known], transitions[~is_known])
            places, states = places[is_known], states[is_known]

    def _wait(self, places: NDArray[np.int64], transitions: NDArray[np.int64]) -> None:
        order = transitions.argsort(kind="stable")
        distinct, starts = np.unique(transitions[order], return_index=True)
        groups = np.split(places[order], starts)[1:]
        for transition, group in zip(distinct.tolist(), groups, strict=True):
            self.waiting[transition].append(group)
            self.n_waiting.flat[transition] += len(group)


def _log_likelihood(counts: Counts) -> NDArray[np.float64]:
    """Under the counts' own frequencies, summed over inputs and outcomes."""
    return xlogy(counts, counts / counts.sum(-1, keepdims=True).clip(1)).sum((-2, -1))


def _closest(known: Counts, new: Counts, significance: float) -> int | None:
    """The table that loses the least likelihood by joining `new`, of those that pass the G-test."""
    joined = known + new
    g = 2 * (_log_likelihood(known) + _log_likelihood(new) - _log_likelihood(joined))
    both_saw = known.any(-1) & new.any(-1)
    freedom = (both_saw * (np.count_nonzero(joined, axis=-1) - 1)).sum(-1)
    passes = chdtrc(freedom.clip(1), g.clip(0)) >= significance
    return int(np.where(passes, g, np.inf).argmin()) if passes.any() else None


def _pool(tables: Counts, significance: float) -> None:
    """Replace each table by the sum of a group that the test cannot tell apart, largest first."""
    sums = np.zeros_like(tables)
    groups = np.zeros(len(tables), np.int64)
    n_groups = 0
    for row in np.argsort(-tables.sum((1, 2)), kind="stable"):
        group = _closest(sums[:n_groups], tables[row], significance)
        if group is None:
            group = n_groups
            n_groups += 1
        groups[row] = group
        sums[group] += tables[row]
    tables[:] = sums[groups]
