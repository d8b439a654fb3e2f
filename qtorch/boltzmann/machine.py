"""`QuantumBoltzmannMachine`: a Gibbs state with trainable couplings."""

import json
from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from qtorch.boltzmann import presets, pretraining, quantities
from qtorch.boltzmann.fitting import Fit, minimise
from qtorch.boltzmann.solvers import dense
from qtorch.boltzmann.solvers.choice import choose_solver
from qtorch.boltzmann.solvers.interface import GibbsEstimate, GibbsSolver
from qtorch.boltzmann.targets import Target, moments_like, moments_of
from qtorch.boltzmann.terms import PauliTerms, check_wires, is_plain, spelled_out
from qtorch.shadows import ClassicalShadow
from qtorch.support import portable
from qtorch.support.arguments import SampleShape, as_shape
from qtorch.support.checks import check_choice
from qtorch.support.drawing import OutcomeSampler
from qtorch.support.host import to_double
from qtorch.support.observables import is_observable
from qtorch.support.paulis import Observable, as_list, count_wires, strings_of
from qtorch.support.precision import full_precision
from qtorch.support.stored_structure import StoresStructure

FORMAT = 1  # of the terms in a state_dict
PRETRAININGS = ("mean_field", "fermionic", "chain", "grid")
AnyTarget = Target | ClassicalShadow


class QuantumBoltzmannMachine(StoresStructure):
    """A trainable Gibbs state, rho = exp(H) / Z with `H = sum_i theta_i H_i`. Note the plus sign.

    Calling it maps bits `(..., n_wires)` to log-probabilities `(...)`. Wire 0 is the first letter
    of a Pauli string, and bit 0 has Z = +1. `theta` has the shape `(terms,)` and starts at zero,
    which is the maximally mixed state. Results have theta's dtype, whatever precision the solver
    works in.

    On n wires, the exact solver costs from `O(terms * 4**n)` to `O(8**n)`, and less for a model of
    Zs alone. The Lanczos solver costs `O(terms * 2**n)` for each of its steps and vectors.

    Args:
        terms: the H_i, as Pauli strings ("ZIX", "Z0 X2"), sums ({"ZZI": 1.0, "IZZ": 1.0}), other
            observables, and presets: "mean_field", "chain", "grid", "fully_connected", "fermionic"
            or "classical".
        n_wires: the number of qubits, which presets need. By default it is the fewest that hold the
            terms.
        solver: "exact", "lanczos", "circuit", a `GibbsSolver`, or "auto", which is exact up to 12
            wires and Lanczos above.
        real: whether to leave out the terms with an odd number of Ys, which no real target needs.

    Examples:
        With the one term Z, `<Z>` is tanh(theta). Three zeros among four bits have `<Z> = 1/2`.

        >>> import torch
        >>> import qtorch
        >>> machine = qtorch.QuantumBoltzmannMachine(["Z"])
        >>> fit = machine.fit(qtorch.boltzmann.BinaryData([[0], [0], [0], [1]]))
        >>> machine.theta.tanh().detach()
        tensor([0.5000])
        >>> machine(torch.tensor([[0], [1]])).exp().detach()
        tensor([0.7500, 0.2500])
    """

    _structure_key = "_extra_state"

    def __init__(
        self,
        terms: str | Sequence[Observable],
        n_wires: int | None = None,
        solver: str | GibbsSolver = "auto",
        *,
        real: bool = False,
    ) -> None:
        super().__init__()
        self.pauli_terms = _parse(terms, n_wires, real)
        self.n_wires = self.pauli_terms.n_wires
        self.solver = solver  # type: ignore[assignment]
        self.theta = nn.Parameter(torch.zeros(len(self.pauli_terms)))

    @property
    def terms(self) -> tuple[Observable, ...]:
        """The H_i, in the order of `theta`."""
        return self.pauli_terms.observables

    @property
    def solver(self) -> GibbsSolver:
        return self._solver

    @solver.setter
    def solver(self, solver: str | GibbsSolver) -> None:
        self._solver = choose_solver(solver, self.pauli_terms)
        self._problem = quantities.describe(self.pauli_terms, self._solver)

    def couplings(self) -> dict[str, float]:
        """H as a sum of Pauli strings."""
        weights = self.pauli_terms.weights(self.theta).tolist()
        return dict(zip(self.pauli_terms.strings, weights, strict=True))

    def log_partition(self) -> Tensor:
        """log Z. Its gradient is `expectations()` and its Hessian is `metric()`."""
        return self._compute("log_partition", ())

    def expectations(self, observables: Sequence[Observable] | None = None) -> Tensor:
        """Tr(rho O), (observables,); by default for the terms."""
        if observables is not None and not is_plain(observables):  # a graph holds them as JSON
            observables = _untraced(spelled_out)(observables, self.n_wires)
        count = self.theta.shape[0] if observables is None else len(observables)
        return self._compute("expectations", (count,), observables=observables)

    def _compute(
        self, quantity: str, shape: Sequence[int], *inputs: Tensor, **options: Any
    ) -> Tensor:
        """One of `quantities.QUANTITIES`, whose result has this shape."""
        tensors = [self.theta, *inputs]
        if self._problem is None and torch.compiler.is_exporting():
            raise ValueError("an exported file cannot hold this solver; use 'exact' or 'lanczos'")
        if torch.compiler.is_compiling() and self._problem is not None:
            return portable.whole_or_eager(self._in_graph, quantity, shape, tensors, options)
        portable.refuse_jit_trace()
        function = _untraced(quantities.QUANTITIES[quantity])
        return function(self.pauli_terms, self.solver, *tensors, **options)

    def _in_graph(
        self, quantity: str, shape: Sequence[int], tensors: list[Tensor], options: dict[str, Any]
    ) -> Tensor:
        if self._problem is None or not torch.compiler.is_compiling():  # the compiler gave up
            return self._compute(quantity, shape, *tensors[1:], **options)
        return quantities.in_graph(self._problem, quantity, tensors, shape, options)

    def estimate(self, observables: Sequence[Observable] | None = None) -> GibbsEstimate:
        """log Z and `expectations` with their standard errors, in float64 and without gradients.

        They are on the CPU, unless the machine is in float64 too.

        Args:
            observables: a list of them, in any form that a layer takes; by default the terms.
        """
        solver, theta = self.solver.in_double(self.theta.detach())
        return solver.estimate(self.pauli_terms, theta, self.pauli_terms.or_other(observables))

    def metric(self) -> Tensor:
        """The Hessian of the loss for any target (Kubo-Mori), (terms, terms); no gradients."""
        solver, theta = self.solver.in_double(self.theta.detach())
        return solver.metric(self.pauli_terms, theta).to(self.theta.dtype).to(self.theta.device)

    def density_matrix(self) -> Tensor:
        """rho, (2**n, 2**n), complex, by diagonalising H."""
        rho = dense.density(self.pauli_terms, to_double(self.theta))
        return rho.to(torch.promote_types(self.theta.dtype, torch.complex64)).to(self.theta.device)

    def cross_entropy(self, target: AnyTarget | Tensor) -> Tensor:
        """-Tr(eta log rho) = log Z - theta . mu, the loss to minimise.

        In place of a target, its expectations mu of the terms may be given, (..., terms).
        """
        moments = target if isinstance(target, Tensor) else self._moments(target)
        if moments.shape[-1:] != self.theta.shape:
            raise ValueError(
                f"expectations of the {len(self.theta)} terms must have shape "
                f"(..., {len(self.theta)}), got {tuple(moments.shape)}; for bits, pass BinaryData"
            )
        return self.log_partition() - (moments.to(self.theta) * self.theta).sum(-1)

    def _moments(self, target: AnyTarget) -> Tensor:
        return _untraced(moments_like)(target, self.pauli_terms, self.theta)

    def relative_entropy(self, target: Target) -> Tensor:
        """The relative entropy S(eta || rho) = Tr eta (log eta - log rho), in nats.

        Args:
            target: the state eta, whose own entropy must be known.
        """
        moments = self._moments(target)
        if (entropy := getattr(target, "entropy", None)) is None:
            raise ValueError(
                f"the entropy of a {type(target).__name__} is unknown; use cross_entropy, which "
                "differs from the relative entropy by that constant"
            )
        return self.cross_entropy(moments) - entropy

    @torch.no_grad()
    def moment_error(self, target: AnyTarget) -> float:
        """The largest gap `max_i |<H_i>_rho - <H_i>_eta|` to the `target` state eta."""
        moments = moments_of(target, self.pauli_terms).values
        return float((self.estimate().expectations.cpu() - moments).abs().max())

    def log_prob(self, bits: Tensor) -> Tensor:
        """The log-probability `log <s|rho|s>` of each row s of `bits`: `(..., n_wires)` -> `(...)`.

        Values other than 0 and 1 raise, or give NaN where checking would make training wait for a
        GPU.
        """
        return self(torch.as_tensor(bits, device=self.theta.device))

    def forward(self, bits: Tensor) -> Tensor:
        if bits.shape[-1:] != (self.n_wires,):
            raise ValueError(f"bits must have shape (..., {self.n_wires}), got {tuple(bits.shape)}")
        return self._compute("log_prob", bits.shape[:-1], bits.detach())

    @torch.no_grad()
    def sample(
        self, sample_shape: SampleShape = (), generator: torch.Generator | None = None
    ) -> Tensor:
        """Outcomes of measuring Z on all wires: (*sample_shape, n_wires) of 0 and 1, in int64.

        Args:
            sample_shape: a count, or the shape of the draws.
            generator: the source of the random numbers; by default torch's.
        """
        shape = as_shape(sample_shape)
        solver, theta = self.solver.pinned(generator).for_training(self.pauli_terms, self.theta)
        with full_precision(theta.device):
            probabilities = solver.probabilities(self.pauli_terms, theta)
        if probabilities.isnan().any():
            raise ValueError("theta holds NaN or infinity; restart training with smaller steps")
        device = self.theta.device
        states = OutcomeSampler(probabilities[None]).draw(prod(shape), generator).to(device)
        shifts = torch.arange(self.n_wires - 1, -1, -1, device=device)
        return (states.reshape(*shape, 1) >> shifts) & 1

    def fit(
        self,
        target: AnyTarget,
        method: str | None = None,
        *,
        tolerance: float | None = None,
        max_steps: int | None = None,
        l2: float | None = None,
        callback: Callable[[Fit], None] | None = None,
        **options: Any,
    ) -> Fit:
        """Minimise the relative entropy from the current theta, and warn if that falls short.

        An interrupt keeps the last iterate. An error leaves theta as it was.

        Args:
            target: the state to learn: a `Target`, such as `BinaryData`, or a `ClassicalShadow`.
            method: "lbfgs" (option `history`); "natural", the natural gradient (`damping`); "sgd"
                (`shots` and `target_shots` per string and step, `generator`, and `step_size`, by
                default that of `sgd_bound`); or "halving" (the first `step_size`). By default
                "lbfgs", or "halving" with the circuit solver.
            tolerance: the largest entry of the gradient at which to stop; without `l2` that is the
                largest moment error. By default 0.1 for "sgd", 0.05 for "halving", and otherwise
                1e-7 or the sampling error of a stochastic solver.
            max_steps: the most steps. By default it is 2,000 for "lbfgs", 200 for "natural",
                100,000 for "sgd" and 100 for "halving".
            l2: adds l2 |theta|**2 / 2 to the loss. By default each term's is the variance of the
                target's expectation: zero for exact targets, and a unit prior for measured ones.
            callback: a function that is given the `Fit` so far, at the start and after every step.
            **options: those of the method, which are listed with it.
        """
        start = self.theta.detach().clone()

        def keep(fit: Fit) -> None:
            self._assign(fit.theta)
            if callback is not None:
                callback(fit)

        options |= {"tolerance": tolerance, "max_steps": max_steps, "l2": l2, "callback": keep}
        try:
            return minimise(self.pauli_terms, self.solver, start, target, method, **options)
        except Exception:
            self._assign(start)
            raise

    def pretrain(
        self, target: AnyTarget, scheme: str, rows: int | None = None, **options: Any
    ) -> Fit | None:
        """Set theta to the best model of a simpler family, with the other terms at zero.

        Args:
            target: the state to learn, as for `fit`.
            scheme: "mean_field" and "fermionic" have closed forms. "chain" and "grid" fit the terms
                on single wires and on neighbours.
            rows: the number of rows of the grid. By default it is as square as the wires allow.
            **options: those of `fit`, for "chain" and "grid".

        Returns:
            The fit of those terms, or None for a closed form.
        """
        check_choice("scheme", scheme, PRETRAININGS)
        if rows is not None and scheme != "grid":
            raise ValueError(f"rows is an option of the scheme 'grid', not of {scheme!r}")
        if scheme in ("mean_field", "fermionic"):
            if options:
                raise ValueError(f"{scheme} has a closed form, so it takes no {min(options)}")
            self._assign(getattr(pretraining, scheme)(self.pauli_terms, target))
            return None
        edges = presets.grid_edges(self.n_wires, 1 if scheme == "chain" else rows)
        chosen = pretraining.local_terms(self.pauli_terms, edges)
        local = PauliTerms([self.terms[k] for k in chosen])
        theta = torch.zeros_like(self.theta)
        fit = minimise(local, self.solver, theta[chosen], target, **options)
        theta[chosen] = fit.theta.to(theta.dtype).to(theta.device)
        self._assign(theta)
        return fit

    @torch.no_grad()
    def _assign(self, theta: Tensor) -> None:
        self.theta.copy_(theta.to(self.theta.dtype))

    def extra_repr(self) -> str:
        return f"n_wires={self.n_wires}, terms={len(self.terms)}, solver={self.solver}"

    def _describe_structure(self) -> str:
        return json.dumps({"format": FORMAT, "terms": self.terms})

    def _check_structure(self, saved: str) -> None:
        stored = json.loads(saved)
        if stored["format"] > FORMAT:
            raise ValueError(f"the weights have format {stored['format']}; upgrade qtorch")
        if tuple(stored["terms"]) != self.terms:
            raise ValueError(
                f"the weights belong to other terms ({len(stored['terms'])} of them, starting "
                f"with {stored['terms'][:3]}); build the machine as it was when saved"
            )


def _untraced(function: Callable[..., Any]) -> Callable[..., Any]:
    """As a decorator, `disable` would load the compiler on import."""
    return torch.compiler.disable(function) if torch.compiler.is_compiling() else function


def _parse(terms: str | Sequence[Observable], n_wires: int | None, real: bool) -> PauliTerms:
    if isinstance(terms, str):
        check_choice("terms that are not a list", terms, presets.PRESETS)
    elif is_observable(terms):
        raise ValueError(
            "give the terms as a list of Pauli strings or other observables, each of which gets "
            "one coupling: [H] has a single coupling, and list(H) one for each string of H"
        )
    terms = as_list(terms)
    if n_wires is None and any(isinstance(term, str) and term in presets.PRESETS for term in terms):
        raise ValueError("a preset needs n_wires, as in QuantumBoltzmannMachine('chain', 8)")
    n_wires = count_wires(terms) if n_wires is None else n_wires
    check_wires(n_wires)
    parsed = PauliTerms(presets.expand(terms, n_wires), n_wires)
    _check_independent(parsed)
    if real and parsed.imaginary.any():
        kept = [t for t in parsed.observables if not any(s.count("Y") % 2 for s in strings_of(t))]
        if not kept:
            raise ValueError("real=True leaves no term, since all have an odd number of Ys")
        parsed = PauliTerms(kept)
    return parsed


def _check_independent(terms: PauliTerms) -> None:
    """Otherwise different couplings give the same state, and the optimum is not unique."""
    varying = (terms.flips | terms.signs) > 0
    if terms.mixing is None:
        dependent = np.flatnonzero(~varying)
    else:
        mixing = terms.mixing[varying]
        pivots = np.zeros(len(terms))
        pivots[: min(mixing.shape)] = np.abs(np.diagonal(np.linalg.qr(mixing, mode="r")))
        dependent = np.flatnonzero(pivots <= 1e-10 * np.linalg.norm(mixing, axis=0))
    if len(dependent):
        raise ValueError(
            f"term {dependent[0]}, {terms.observables[dependent[0]]!r}, is constant, repeated or a "
            "combination of earlier terms; leave it out"
        )
