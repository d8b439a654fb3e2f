"""States to learn. Training needs only their expectations of the machine's terms."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from math import isfinite
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor
from torch.utils.weak import WeakTensorKeyDictionary

from qtorch.boltzmann.solvers.choice import choose_solver
from qtorch.boltzmann.solvers.interface import GibbsSolver
from qtorch.boltzmann.terms import PauliTerms, check_wires, require_matrices
from qtorch.shadows import ClassicalShadow
from qtorch.support.checks import check_choice
from qtorch.support.constants import Constant
from qtorch.support.host import to_double
from qtorch.support.observables import is_observable
from qtorch.support.paulis import Observable, norm_bound, strings_of

ROUNDING = 1e-5  # by which a float32 state may miss its constraints


class Moments(NamedTuple):
    """A target's expectations of a machine's terms, in float64 on the CPU.

    Attributes:
        values: the expectations, `(terms,)`.
        errors: their standard errors, which are zero for an exact target.
    """

    values: Tensor
    errors: Tensor


class Target(ABC):
    """A state eta, known by its expectations."""

    n_wires: int

    @abstractmethod
    def measure(self, terms: PauliTerms) -> Moments:
        """Tr(eta H_i) for each term."""

    @property
    def entropy(self) -> float | None:
        """-Tr(eta log eta) in nats, or None if it is unknown."""
        return None

    def expectations(self, observables: Sequence[Observable]) -> Tensor:
        """The state's mean of each of the `observables`, as a float64 tensor on the CPU."""
        return self.measure(PauliTerms(observables, self.n_wires)).values

    @cached_property
    def _known(self) -> dict[str, Moments]:
        return {}


_known_of_shadows: WeakKeyDictionary[ClassicalShadow, dict[str, Moments]] = WeakKeyDictionary()
_device_copies = WeakTensorKeyDictionary()  # of the values in known `Moments`


def moments_of(target: Target | ClassicalShadow, terms: PauliTerms) -> Moments:
    """Measured once for each list of terms, since a training loop asks on every step."""
    if not isinstance(target, Target | ClassicalShadow):
        raise TypeError(
            "target must be BinaryData(bits), DensityMatrix(rho), GibbsState(hamiltonian, beta), "
            f"Measured(expectations) or a ClassicalShadow, got {type(target).__name__}"
        )
    if target.n_wires != terms.n_wires:
        raise ValueError(f"the target has {target.n_wires} wires but the model has {terms.n_wires}")
    known = (
        target._known if isinstance(target, Target) else _known_of_shadows.setdefault(target, {})
    )
    if terms.key not in known:
        with torch.inference_mode(False):
            known[terms.key] = (
                target.measure(terms) if isinstance(target, Target) else _from_shadow(target, terms)
            )
    return known[terms.key]


def moments_like(target: Target | ClassicalShadow, terms: PauliTerms, theta: Tensor) -> Tensor:
    """The target's expectations in theta's dtype, copied to its device once."""
    values = moments_of(target, terms).values
    if theta.is_cpu:
        return values.to(theta.dtype)
    if values not in _device_copies:
        _device_copies[values] = Constant(values)
    return _device_copies[values].like(theta)


def _from_shadow(shadow: ClassicalShadow, terms: PauliTerms) -> Moments:
    """A mean of m signs has a variance of at most 1 / m."""
    matches = shadow.matches(terms.strings)
    if not matches.all():
        raise ValueError(
            f"no snapshot measured {terms.strings[matches.argmin()]}; take more, or in bases from "
            "derandomised_bases(machine.terms, n_snapshots), or leave the term out"
        )
    errors = matches.double().rsqrt()
    return Moments(shadow.expectations(terms.observables), terms.gather_errors(errors))


def _exact(values: Tensor) -> Moments:
    return Moments(values.cpu(), torch.zeros_like(values, device="cpu"))


def _as_tensor(name: str, given: Any) -> Tensor:
    """Python floats stay float64."""
    if isinstance(given, Tensor):
        return given.detach()
    try:
        return torch.from_numpy(np.require(given, requirements=["C", "W"]))
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be an array of numbers with rows of one length") from error


def is_binary(bits: Tensor) -> Tensor:
    return (bits == 0) | (bits == 1)


def check_binary(bits: Tensor) -> None:
    if not (valid := is_binary(bits)).all():
        raise ValueError(
            f"bits may hold only 0 and 1, got {bits[~valid][0].item()}; threshold counts with "
            "x > 0, and map spins s to (1 - s) / 2"
        )


def pack_bits(bits: Tensor) -> Tensor:
    """(..., n) -> (...,) integers whose most significant bit is wire 0."""
    shifts = torch.arange(bits.shape[-1] - 1, -1, -1, device=bits.device)
    return ((bits == 1).long() << shifts).sum(-1)


class BinaryData(Target):
    """A target that is made of bit strings, which occur with the frequencies q.

    A term costs O(d log d) for d distinct strings.

    Args:
        bits: 0 and 1 in the shape `(samples, n_wires)`. Bit 0 has Z = +1.
        weights: one for each sample, such as its count or probability; by default all are equal.
        embedding: "pure" is the state `sum_s sqrt(q(s)) |s>`. "diagonal" is diag(q), which has
            nothing for X and Y terms to learn.
    """

    def __init__(self, bits: Any, weights: Any = None, embedding: str = "pure") -> None:
        check_choice("embedding", embedding, ("pure", "diagonal"))
        bits = _as_tensor("bits", bits)
        if bits.dim() != 2 or not bits.numel():
            raise ValueError(f"bits must have shape (samples, wires), got {tuple(bits.shape)}")
        self.n_wires, self.embedding = bits.shape[1], embedding
        check_wires(self.n_wires)
        check_binary(bits)
        weights = torch.ones(len(bits)) if weights is None else _as_tensor("weights", weights)
        weights = weights.cpu().double()
        if weights.shape != bits.shape[:1] or weights.min() < 0 or not 0 < weights.sum() < np.inf:
            raise ValueError(f"weights must be {len(bits)} finite numbers >= 0, not all zero")
        self._states, inverse = np.unique(pack_bits(bits).cpu().numpy(), return_inverse=True)
        self._frequencies = np.bincount(inverse, (weights / weights.sum()).numpy())

    @property
    def entropy(self) -> float:
        diagonal = float(torch.special.entr(torch.from_numpy(self._frequencies)).sum())
        return 0.0 if self.embedding == "pure" else diagonal

    def measure(self, terms: PauliTerms) -> Moments:
        states, frequencies = self._states, self._frequencies
        values = np.zeros(len(terms.strings))
        for flip in np.unique(terms.flips) if self.embedding == "pure" else [0]:
            partners = np.searchsorted(states, states ^ flip) % len(states)
            seen = states[partners] == states ^ flip
            products = np.sqrt(frequencies[seen] * frequencies[partners[seen]])
            for k in np.flatnonzero((terms.flips == flip) & (terms.imaginary == 0)):
                signs = 1.0 - 2.0 * (np.bitwise_count(states[seen] & terms.signs[k]) & 1)
                values[k] = terms.factors[k] * (signs @ products)
        return _exact(terms.gather(torch.from_numpy(values)))


class DensityMatrix(Target):
    """A target that is given by its density matrix, on at most 14 wires.

    Args:
        matrix: `(2**n, 2**n)`. It must be Hermitian, of trace 1 and without negative eigenvalues.
    """

    def __init__(self, matrix: Any) -> None:
        matrix = _as_tensor("matrix", matrix)
        if matrix.dim() != 2 or len(matrix) != matrix.shape[1]:
            raise ValueError(
                f"a density matrix must be square, got shape {tuple(matrix.shape)}; for a state "
                "vector use DensityMatrix.of_state"
            )
        self.n_wires = _wires_of(len(matrix))
        require_matrices(4, self.n_wires, not matrix.is_complex(), to_double(matrix[:0]))
        matrix = to_double(matrix)
        if not (matrix - matrix.mH).abs().max() <= ROUNDING:
            raise ValueError("a density matrix must be finite and Hermitian, and this one is not")
        if abs((trace := float(matrix.trace().real)) - 1) > ROUNDING:
            raise ValueError(f"a density matrix has trace 1, got {trace:.6g}; divide by the trace")
        self.matrix = (matrix + matrix.mH) / (2 * trace)
        eigenvalues = torch.linalg.eigvalsh(self.matrix)
        if eigenvalues[0] < -ROUNDING:
            raise ValueError(
                f"a density matrix has no negative eigenvalue, got {eigenvalues[0]:.3g}; for noisy "
                "tomography pass the expectations and their errors to Measured"
            )
        self._entropy = float(torch.special.entr(eigenvalues.clamp_min(0)).sum())

    @classmethod
    def of_state(cls, state: Any, wires: Sequence[int] | None = None) -> "DensityMatrix":
        """A state vector (2**n,) reduced to `wires`, in their order; by default all of them."""
        state = _as_tensor("state", state)
        if state.dim() != 1:
            raise ValueError(f"state must have shape (2**n,), got {tuple(state.shape)}")
        n_wires = _wires_of(len(state))
        wires = list(range(n_wires) if wires is None else wires)
        if not wires or len(set(wires) & set(range(n_wires))) != len(wires):
            raise ValueError(f"wires must be distinct and from 0 to {n_wires - 1}, got {wires}")
        require_matrices(5, len(wires), not state.is_complex(), to_double(state[:0]))
        state = to_double(state)
        rest = [wire for wire in range(n_wires) if wire not in wires]
        amplitudes = state.reshape([2] * n_wires).permute(wires + rest).reshape(1 << len(wires), -1)
        return cls(amplitudes @ amplitudes.mH)

    @property
    def entropy(self) -> float:
        return self._entropy

    def measure(self, terms: PauliTerms) -> Moments:
        return _exact(terms.read(self.matrix))


def _wires_of(size: int) -> int:
    if size < 2 or size & size - 1:
        raise ValueError(f"a state of n wires has 2**n rows, got {size}")
    return size.bit_length() - 1


class GibbsState(Target):
    """A target that is the thermal state exp(-beta H) / Z. Note the minus sign.

    A machine that has H's strings learns `theta = -beta * weights`.

    Args:
        hamiltonian: H, as any observable, such as the sum `{"ZZI": 0.5, "IXX": -1.0}`.
        beta: the inverse temperature.
        solver: what computes the expectations, as for `QuantumBoltzmannMachine`.
        device: where the solver works.
        n_wires: the number of qubits; by default the fewest that hold H.
    """

    def __init__(
        self,
        hamiltonian: Observable,
        beta: float,
        solver: str | GibbsSolver = "auto",
        device: torch.device | str = "cpu",
        *,
        n_wires: int | None = None,
    ) -> None:
        if not is_observable(hamiltonian):
            raise TypeError(
                "hamiltonian must map Pauli strings to weights, or be another observable, got "
                f"{hamiltonian!r}"
            )
        if not isfinite(beta):
            raise ValueError(f"beta must be finite, got {beta}; for a ground state use a large one")
        self._terms = PauliTerms([hamiltonian], n_wires)
        self._theta = torch.tensor([-beta], dtype=torch.float64, device=device)
        self.n_wires, self.solver = self._terms.n_wires, choose_solver(solver, self._terms)

    @cached_property
    def entropy(self) -> float:
        found = self.solver.estimate(self._terms, self._theta, self._terms)
        return float(found.log_partition - self._theta @ found.expectations)

    def measure(self, terms: PauliTerms) -> Moments:
        found = self.solver.estimate(self._terms, self._theta, terms)
        return Moments(found.expectations.cpu(), found.errors.cpu())


class Measured(Target):
    """A target that is known by the expectations from an experiment.

    An example is `Measured({"ZZ": 0.4, "XI": 0.9}, errors=0.01)`. Each term of the machine, or each
    of its strings, must be here.

    Args:
        observables: a dict from Pauli strings to their values. To give the values of sums, pass a
            list of observables.
        values: for a list, the value of each observable.
        errors: the standard errors, as one number for all or one for each.
        n_wires: the number of qubits; by default the fewest that hold the observables.
    """

    def __init__(
        self,
        observables: Mapping[str, float] | Sequence[Observable],
        values: Any = None,
        errors: Any = 0.0,
        *,
        n_wires: int | None = None,
    ) -> None:
        if isinstance(observables, Mapping):
            if values is not None:
                raise ValueError("a mapping already holds the values; name the errors as errors=")
            values, observables = [float(v) for v in observables.values()], list(observables)
        terms = PauliTerms(observables, n_wires)
        values, errors = _as_tensor("values", values), _as_tensor("errors", errors)
        count, self.n_wires = len(terms), terms.n_wires
        if values.shape != (count,) or values.is_complex() or errors.shape not in ((), (count,)):
            raise ValueError(
                f"{count} observables need as many real values, and one error for all or for each; "
                f"got shapes {tuple(values.shape)} and {tuple(errors.shape)}"
            )
        self._given: dict[frozenset[tuple[str, float]], tuple[float, float]] = {}
        rows = zip(terms.observables, values.tolist(), errors.expand(count).tolist(), strict=True)
        for observable, value, error in rows:
            bound = norm_bound(observable)
            if not 0 <= error < np.inf:
                raise ValueError(f"the error of {observable} must be finite and >= 0, got {error}")
            if not abs(value) <= bound * (1 + ROUNDING) + 5 * error:
                raise ValueError(f"<{observable}> must lie within +-{bound:g}, got {value}")
            if _key(observable) in self._given:
                raise ValueError(f"{observable} is given twice; average its values")
            self._given[_key(observable)] = value, error

    def measure(self, terms: PauliTerms) -> Moments:
        found = [self._look_up(observable) for observable in terms.observables]
        return Moments(*torch.tensor(found, dtype=torch.float64, device="cpu").T.contiguous())

    def _look_up(self, observable: Observable) -> tuple[float, float]:
        if _key(observable) in self._given:
            return self._given[_key(observable)]
        if isinstance(observable, str):
            raise ValueError(f"<{observable}> was not measured; add it, or leave the term out")
        parts = np.array([np.multiply(w, self._look_up(text)) for text, w in observable.items()])
        return parts[:, 0].sum(), float(np.linalg.norm(parts[:, 1]))


def _key(observable: Observable) -> frozenset[tuple[str, float]]:
    return frozenset(strings_of(observable).items())
