"""`CircuitSolver`: prepare the Gibbs state as a device could, by minimising its free energy."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from qtorch.boltzmann.solvers.interface import GibbsEstimate, GibbsSolver
from qtorch.boltzmann.solvers.mixtures import BasisStates, Brickwork, FromBits
from qtorch.boltzmann.terms import PauliTerms
from qtorch.engine import takes_input
from qtorch.layer import QuantumLayer
from qtorch.support.checks import check_positive
from qtorch.support.drawing import draw_seed
from qtorch.support.precision import full_precision

AMPLITUDES_AT_ONCE = 1 << 22


class CircuitSolver(GibbsSolver):
    """Stand in for exp(H) / Z with the mixture of U|s> over bit strings s drawn from p.

    For every circuit U and distribution p, mean(<s|U^H H U|s> - log p(s)) is at most log Z, and
    equals it only in the Gibbs state. Each estimate raises that mean with Adam, from the same
    start, and then measures the result. Its standard errors are those of that measurement. They
    leave out the bias of a mixture that falls short, which docs/results/boltzmann.md measures.

    An estimate runs `steps * batch_size + n_samples` circuits, and differentiates the first lot.

    Args:
        circuit: a trainable module with `forward(qdev)`, of which each estimate trains a copy. By
            default, layers of rotations on single wires and neighbours, near the identity.
        depth: the number of layers of the default circuit; by default two for each wire.
        shots: the measurements for each bit string and group of Pauli strings, or None for exact
            expectations.
        steps: the number of Adam's steps in each estimate.
        lr: Adam's first learning rate, which falls to zero along a cosine.
        batch_size: the bit strings of one step.
        n_samples: the bit strings of the final measurement.
        seed: fixes all random numbers. By default each call seeds them from torch's generator.
        **options: those of `QuantumLayer`, such as `noise`, `gradient="shift"` or `estimator`.
    """

    is_smooth = False  # nearby couplings can lead the training to different local optima

    def __init__(
        self,
        circuit: nn.Module | None = None,
        *,
        depth: int | None = None,
        shots: int | None = 100,
        steps: int = 500,
        lr: float = 0.05,
        batch_size: int = 64,
        n_samples: int = 10_000,
        seed: int | None = None,
        **options: Any,
    ) -> None:
        check_positive(steps=steps, batch_size=batch_size, n_samples=n_samples)
        if min(batch_size, n_samples) < 2 or not 0 < lr < torch.inf:
            raise ValueError(
                "batch_size and n_samples must be at least 2, and lr positive; "
                f"got {batch_size}, {n_samples} and {lr}"
            )
        if depth is not None:
            check_positive(depth=depth)
        if circuit is not None:
            _check_circuit(circuit, depth)
        if fixed := {"generator", "measure", "n_wires"} & set(options):
            raise ValueError(f"the solver sets {min(fixed)}= itself; seed= fixes its randomness")
        self.circuit = circuit
        self.depth = depth
        self.shots = shots
        self.steps = steps
        self.lr = lr
        self.batch_size = batch_size
        self.n_samples = n_samples
        self.seed = seed
        self.options = options

    def __repr__(self) -> str:
        return f"CircuitSolver(shots={self.shots}, steps={self.steps})"

    def check(self, terms: PauliTerms) -> None:
        n_wires = terms.n_wires
        if (width := getattr(self.circuit, "n_wires", None) or n_wires) != n_wires:
            raise ValueError(f"the circuit has {width} wires but the machine has {n_wires}")
        start = self._start(n_wires, torch.Generator())
        self._layer(start, list(terms.strings), None)  # it checks the options
        if self.circuit is not None:
            _check_unitary(start)

    def pinned(self, generator: torch.Generator | None = None) -> "CircuitSolver":
        pinned = copy.copy(self)
        pinned.seed = draw_seed(generator) if self.seed is None else self.seed
        return pinned

    def estimate(self, terms: PauliTerms, theta: Tensor, observables: PauliTerms) -> GibbsEstimate:
        strings = list(dict.fromkeys(terms.strings + observables.strings))
        columns = [strings.index(string) for string in observables.strings]
        bounds, values = [], []
        for log_probs, means in self._measure(terms, theta, strings):
            energies = terms.gather(means[:, : len(terms.strings)]) @ theta.detach()
            bounds.append(energies - log_probs)
            values.append(observables.gather(means[:, columns]))
        bound, value, root = torch.cat(bounds), torch.cat(values), self.n_samples**0.5
        return GibbsEstimate(bound.mean(), value.mean(0), bound.std() / root, value.std(0) / root)

    def probabilities(self, terms: PauliTerms, theta: Tensor) -> Tensor:
        totals = theta.new_zeros(1 << terms.n_wires)
        for _, frequencies in self._measure(terms, theta, "probs"):
            totals += frequencies.sum(0)
        return totals / self.n_samples

    def _measure(
        self, terms: PauliTerms, theta: Tensor, measure: Any
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """Train the mixture. Then, in chunks of fresh bit strings, log p and the layer's output."""
        generator = torch.Generator(theta.device).manual_seed(self.pinned().seed or 0)
        with _training(theta.device):
            circuit = self._start(terms.n_wires, generator).to(theta.device)
            states = BasisStates(terms.n_wires).to(theta.device)
            layer = self._layer(circuit, list(terms.strings), generator)
            self._train(layer, states, torch.tensor(terms.weights(theta)), generator)
        layer.measure = measure
        size = max(self.batch_size, AMPLITUDES_AT_ONCE >> terms.n_wires)
        for start in range(0, self.n_samples, size):
            with torch.no_grad(), full_precision(theta.device):
                bits = states.sample(min(size, self.n_samples - start), generator)
                chunk = states.log_prob(bits).double(), layer(bits).double()
            yield chunk

    def _start(self, n_wires: int, generator: torch.Generator) -> FromBits:
        if self.circuit is None:
            return FromBits(Brickwork(n_wires, self.depth or 2 * n_wires, generator), n_wires)
        return FromBits(copy.deepcopy(self.circuit), n_wires)

    def _layer(
        self, circuit: FromBits, strings: list[str], generator: torch.Generator | None
    ) -> QuantumLayer:
        return QuantumLayer(
            circuit, measure=strings, shots=self.shots, generator=generator, **self.options
        )

    def _train(
        self, layer: QuantumLayer, states: BasisStates, weights: Tensor, generator: torch.Generator
    ) -> None:
        trained = [
            p for p in (*layer.circuit.parameters(), *states.parameters()) if p.requires_grad
        ]
        optimiser = torch.optim.Adam(trained, self.lr, betas=(0.9, 0.99), maximize=True)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, self.steps)
        for _ in range(self.steps):
            bits = states.sample(self.batch_size, generator)
            means, log_probs = layer(bits), states.log_prob(bits)
            energies = means @ weights.to(means)
            bounds = (energies - log_probs).detach()
            # The second term is the score-function estimate of the gradient for p.
            objective = energies + (bounds - bounds.mean()) * log_probs
            optimiser.zero_grad()
            objective.mean().backward(inputs=trained)
            optimiser.step()
            schedule.step()


@contextmanager
def _training(device: torch.device) -> Iterator[None]:
    """Callers of a solver have often turned gradients off."""
    with torch.inference_mode(False), torch.enable_grad(), full_precision(device):
        yield


def _check_circuit(circuit: nn.Module, depth: int | None) -> None:
    if depth is not None:
        raise ValueError("depth is that of the default circuit; give circuit or depth, not both")
    if not isinstance(circuit, nn.Module) or not any(p.requires_grad for p in circuit.parameters()):
        raise ValueError("circuit must be an nn.Module with trainable weights of its own")
    if takes_input(circuit):
        raise ValueError("the circuit must take no input; the solver prepares the bits before it")


def _check_unitary(start: FromBits) -> None:
    """Only a unitary circuit keeps the entropy of the bits, on which the free energy counts."""
    start.cpu()
    alone = QuantumLayer(start.circuit, start.n_wires)
    after_bits = QuantumLayer(start).tape(torch.zeros(1, start.n_wires))
    if len(after_bits.entries) <= len(alone.tape().entries):
        raise ValueError(
            "the circuit sets or reads the state, as reset_states does, and so loses the drawn "
            "bits; let it apply gates only"
        )
    alone.pure_state_job(None, "the circuit solver")
