"""Starting points: the best model within a simpler family, with all other terms at zero."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from qtorch.boltzmann import presets
from qtorch.boltzmann.targets import moments_of
from qtorch.boltzmann.terms import PauliTerms
from qtorch.support.paulis import strings_of

ROUNDING = 1e-13  # within this of 1, an expectation is taken for that of a pure state
PURE_COUPLING = 7.25  # stands for infinity; its tanh is 1 - 1e-6


def mean_field(terms: PauliTerms, target: Any) -> Tensor:
    """theta = atanh(|b|) b / |b| for each wire's Bloch vector b, along the axes that are terms."""
    places = _places(terms, presets.mean_field(terms.n_wires)).reshape(-1, 3)
    present = places >= 0
    if not present.any():
        raise ValueError("mean-field pre-training needs terms that are X, Y or Z on a single wire")
    bloch = moments_of(target, terms).values[places] * present
    length = bloch.norm(dim=1, keepdim=True).clamp_min(1e-100)
    return _scatter(terms, places, bloch / length * _coupling(length))


def fermionic(terms: PauliTerms, target: Any) -> Tensor:
    """Theta = -i atanh(i M) for the covariance M_ab = <i w_a w_b> of the Majoranas; O(n**3).

    A real machine lacks the imaginary pairs, and gets the fit to the real part of the target.
    """
    pairs = presets.majorana_pairs(terms.n_wires)
    strings = [string for _, string in pairs.values()]
    places, real = _places(terms, strings), not terms.imaginary.any()
    for string, place in zip(strings, places, strict=True):
        if place < 0 and not (real and string.count("Y") % 2):
            raise ValueError(
                f"fermionic pre-training needs all Majorana pairs, but {string} is no term; add "
                "them, as in terms=['fully_connected', 'fermionic']"
            )
    signs = places.new_tensor([sign for sign, _ in pairs.values()]) * (places >= 0)
    rows, columns = places.new_tensor(list(pairs)).T
    entries = signs * moments_of(target, terms).values[places]
    upper = entries.new_zeros(2 * terms.n_wires, 2 * terms.n_wires)
    upper[rows, columns] = entries
    values, vectors = torch.linalg.eigh(1j * (upper - upper.T))
    couplings = (vectors * _coupling(values) @ vectors.mH).imag
    # Rounding must not make the Hamiltonian of a real target complex.
    odd = places.new_tensor([string.count("Y") % 2 for string in strings]).bool()
    kept = ~odd | entries[odd].any()
    return _scatter(terms, places, signs * couplings[rows, columns] * kept)


def local_terms(terms: PauliTerms, edges: Iterable[presets.Edge]) -> list[int]:
    """The terms whose strings all act on one wire or on the two ends of one edge."""
    allowed = set(map(frozenset, edges))

    def is_local(string: str) -> bool:
        wires = frozenset(wire for wire, letter in enumerate(string) if letter != "I")
        return len(wires) < 2 or wires in allowed

    chosen = [k for k, term in enumerate(terms.observables) if all(map(is_local, strings_of(term)))]
    if not chosen:
        raise ValueError("local pre-training needs terms on single wires or on neighbours")
    return chosen


def _coupling(expectation: Tensor) -> Tensor:
    is_mixed = expectation.abs() < 1 - ROUNDING
    return expectation.atanh().where(is_mixed, PURE_COUPLING * expectation.sign())


def _places(terms: PauliTerms, strings: list[str]) -> Tensor:
    """Each string's index among the terms, or -1."""
    known = {term: k for k, term in enumerate(terms.observables) if isinstance(term, str)}
    return torch.tensor([known.get(string, -1) for string in strings], device="cpu")


def _scatter(terms: PauliTerms, places: Tensor, values: Tensor) -> Tensor:
    theta = values.new_zeros(len(terms))
    theta[places[places >= 0]] = values[places >= 0]
    return theta
