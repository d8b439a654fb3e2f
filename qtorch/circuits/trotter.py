"""Evolution under a sum of Pauli strings, by product formulas."""

from itertools import groupby
from math import isfinite
from operator import itemgetter
from typing import Any

import torch
from torch import Tensor, nn

from qtorch.circuits import parts
from qtorch.circuits.parts import Device
from qtorch.support.checks import check_positive
from qtorch.support.observables import (
    Observable,
    PauliString,
    is_observable,
    sparse_text,
    terms_of,
    width_of,
)

MAX_ROTATIONS = 1_000_000
Schedule = list[tuple[int, float]]  # a term, and the share of one step for which it acts


class Trotter(nn.Module):
    """exp(-i time H) for H = sum_k c_k P_k, as `steps` repeats of a product formula.

    Order 1 applies exp(-i c_k P_k time / steps) for each k in turn. Order 2 goes forth and back
    with half the angles, and each higher order is Suzuki's product of five of the one before. The
    error falls as steps**-order. A step of T terms has T rotations at order 1, and otherwise about
    2 T 5**(order / 2 - 1). Each costs about one single-wire gate, however long its string is.

    Inside another circuit, `trotter(qdev, time=t, coefficients=c)` replaces either for one call, by
    tensors of shape ([batch]) and ([batch,] T).

    Args:
        hamiltonian: in any form that a layer's `measure` takes. `strings` lists its distinct Pauli
            strings in the order in which they act, and `coefficients` their weights.
        time: for how long it acts.
        steps: the number of repeats.
        order: 1 or an even number.
        n_wires: by default those of the Hamiltonian.
        train_time: make `time` a parameter of shape ().
        train_coefficients: make `coefficients` a parameter of shape (T,).
    """

    def __init__(
        self,
        hamiltonian: Observable,
        time: float = 1.0,
        *,
        steps: int = 1,
        order: int = 2,
        n_wires: int | None = None,
        train_time: bool = False,
        train_coefficients: bool = False,
    ) -> None:
        super().__init__()
        check_positive(steps=steps, order=order)
        if order > 1 and order % 2:
            raise ValueError(f"order must be 1 or an even number, got {order}")
        if isinstance(time, Tensor) or not isfinite(time):
            raise ValueError(
                f"time must be a finite number, got {time!r}; train it with train_time=True, or "
                "pass a tensor to the call, as in trotter(qdev, time=t)"
            )
        self.n_wires = _width(hamiltonian) if n_wires is None else n_wires
        terms = terms_of(hamiltonian, self.n_wires)
        sweeps = 1 if order == 1 else 2 * 5 ** min(order // 2 - 1, 20)
        if steps * sweeps * len(terms) > MAX_ROTATIONS:
            raise ValueError(
                f"{steps} steps of order {order} over {len(terms)} terms take more than "
                f"{MAX_ROTATIONS:,} rotations; lower the steps or the order"
            )
        self._strings, self._steps, self._order = tuple(terms), steps, order
        self._rotations = tuple(
            (term, *_wires_and_letters(self._strings[term]), 2 * share / steps)
            for term, share in _merged(_one_step(len(terms), order) * steps)
        )
        weights = tuple(terms.values())
        self.time: Any = nn.Parameter(torch.tensor(float(time))) if train_time else float(time)
        self.coefficients: Any = (
            nn.Parameter(torch.tensor(weights)) if train_coefficients else weights
        )

    @property
    def strings(self) -> list[str]:
        """Such as "X0 Z5", one for each coefficient."""
        return [sparse_text(string) for string in self._strings]

    def forward(
        self, qdev: Device, *, time: Tensor | float | None = None, coefficients: Any = None
    ) -> None:
        parts.require_own_device(self, qdev)
        time = self.time if time is None else time
        coefficients = self.coefficients if coefficients is None else coefficients
        if isinstance(coefficients, Tensor):
            coefficients = coefficients.unbind(-1)
        if len(coefficients) != len(self._strings):
            raise ValueError(
                f"the Hamiltonian has {len(self._strings)} terms, got {len(coefficients)} "
                "coefficients"
            )
        angles = [time * coefficient for coefficient in coefficients]
        for term, wires, letters, factor in self._rotations:
            qdev.paulirot(wires, angles[term] * factor, letters)

    def extra_repr(self) -> str:
        return f"terms={len(self._strings)}, steps={self._steps}, order={self._order}"


def _width(hamiltonian: Observable) -> int:
    """`terms_of` names what is no observable."""
    return max(1, width_of(hamiltonian)) if is_observable(hamiltonian) else 1


def _wires_and_letters(string: PauliString) -> tuple[tuple[int, ...], str]:
    wires, letters = zip(*(string or [(0, "I")]), strict=True)
    return wires, "".join(letters)


def _one_step(n_terms: int, order: int) -> Schedule:
    if order == 1:
        return [(term, 1.0) for term in range(n_terms)]
    if order == 2:
        return [(term, 0.5) for term in [*range(n_terms), *reversed(range(n_terms))]]
    outer = 1 / (4 - 4 ** (1 / (order - 1)))
    lower = _one_step(n_terms, order - 2)
    factors = outer, outer, 1 - 4 * outer, outer, outer
    return [(term, factor * share) for factor in factors for term, share in lower]


def _merged(schedule: Schedule) -> Schedule:
    """A term that acts twice in a row needs one rotation."""
    runs = groupby(schedule, itemgetter(0))
    return [(term, sum(share for _, share in run)) for term, run in runs]
