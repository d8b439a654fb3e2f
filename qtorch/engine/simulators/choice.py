"""A layer's `simulator`, `max_bond` and `max_weight`, and the report of what a cutoff dropped."""

from __future__ import annotations

import operator
import uuid
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import torch
from torch import Tensor

from qtorch.support.checks import check_choice
from qtorch.support.torch_private import in_backward_pass, under_transform

SIMULATORS = ("auto", "statevector", "mps", "pauli")
CUTOFFS = {"max_bond": "mps", "max_weight": "pauli"}  # and the simulator that each belongs to

Dropped = Tensor | Callable[[], Tensor]
T = TypeVar("T")


class Choice:
    """The simulator that a user has named, by itself or through its cutoff.

    The options may be set one after another, so they are checked only by `checked`.
    """

    def __init__(self, simulator: str, max_bond: int | None, max_weight: int | None) -> None:
        self.simulator = simulator
        self.max_bond = max_bond
        self.max_weight = max_weight
        if simulator == "auto":
            self.simulator = "pauli" if max_bond is None else "mps"
        self.has_cutoff = max_bond is not None or max_weight is not None
        self._dropped: Dropped | None = None
        self.key = None  # by which a compiled graph finds this object, to report to it
        if self.has_cutoff:
            self.key = uuid.uuid4().hex
            _choices[self.key] = self

    @staticmethod
    def of(simulator: str, max_bond: int | None, max_weight: int | None) -> Choice | None:
        """None for the defaults, which leave the choice to the engine."""
        if simulator == "auto" and max_bond is None and max_weight is None:
            return None
        return Choice(simulator, max_bond, max_weight)

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return Choice, (self.simulator, self.max_bond, self.max_weight)

    def checked(self) -> Choice:
        check_choice("simulator", self.simulator, SIMULATORS)
        if self.max_bond is not None and self.max_weight is not None:
            raise ValueError(
                "max_bond cuts a matrix product state and max_weight cuts Pauli propagation; "
                "give one of them"
            )
        for name, cutoff in (("max_bond", self.max_bond), ("max_weight", self.max_weight)):
            if cutoff is None:
                continue
            if isinstance(cutoff, bool) or not hasattr(cutoff, "__index__") or cutoff < 1:
                raise ValueError(
                    f"{name} must be a positive integer, or None for exact values; got {cutoff!r}"
                )
            if self.simulator != CUTOFFS[name]:
                raise ValueError(
                    f"{name} is a cutoff of simulator={CUTOFFS[name]!r}, but the layer has "
                    f"simulator={self.simulator!r}; drop one of the two"
                )
        return self

    def report(self, dropped: Dropped) -> None:
        """Note each sample's error, or a function that finds it if someone asks.

        Shifted runs of a backward pass are not the user's call, and a transform's tensors must not
        outlive it.
        """
        if not in_backward_pass():
            self._dropped = None if under_transform() else dropped

    def as_one_call(self, steps: Iterable[T]) -> Iterator[T]:
        """Yield the steps of a loop that calls the layer in each, and then report all its calls."""
        reports = []
        for step in steps:
            yield step
            if self._dropped is not None:
                reports.append(self._dropped)
        if reports:
            self._dropped = lambda: torch.cat([_errors(dropped) for dropped in reports])

    @property
    def truncation_error(self) -> float | None:
        """That of the worst sample of the last call, or None if no call has reported one."""
        if not self.has_cutoff:
            return 0.0
        dropped = self._dropped
        if dropped is None:
            return None
        with torch.no_grad():
            errors = _errors(dropped)
        if self._dropped is dropped:  # and no other thread has called the layer meanwhile
            self._dropped = errors
        return errors.max().item() if errors.numel() else 0.0

    def as_data(self) -> dict[str, Any]:
        """For a recipe. An exported file has no layer to report to."""
        return {
            "simulator": self.simulator,
            "max_bond": None if self.max_bond is None else operator.index(self.max_bond),
            "max_weight": None if self.max_weight is None else operator.index(self.max_weight),
            "key": None if torch.compiler.is_exporting() else self.key,
        }

    @staticmethod
    def from_data(data: Any) -> Choice | None:
        if data is None:
            return None
        live = _choices.get(data["key"] or "")
        return live or Choice(data["simulator"], data["max_bond"], data["max_weight"]).checked()


def _errors(dropped: Dropped) -> Tensor:
    return dropped if isinstance(dropped, Tensor) else dropped()


_choices: weakref.WeakValueDictionary[str, Choice] = weakref.WeakValueDictionary()
