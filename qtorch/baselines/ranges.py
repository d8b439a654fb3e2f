"""A grid search that extends a range for as long as its edge wins."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, Self

from numpy.typing import NDArray

Settings = dict[str, Any]
PLATEAU = 1e-3  # an edge wins if it lowers the error by more than this share
EXTENSIONS = 4  # at each end of a geometric range


@dataclass(frozen=True)
class Range:
    """The values of one setting, in rising or falling order. A single one is fixed.

    Attributes:
        before, after: further values beyond the first and the last, each listed outwards.
        limits: values beyond which the setting does not go, such as a depth of 1.
    """

    values: Sequence[Any]
    before: Sequence[Any] = ()
    after: Sequence[Any] = ()
    limits: Collection[Any] = ()

    @classmethod
    def geometric(cls, values: Sequence[float], factor: float = 4) -> Self:
        """Positive values, which go on by `factor` at both ends."""
        ordered = sorted(set(values))
        steps = [factor**power for power in range(1, EXTENSIONS + 1)]
        return cls(
            ordered,
            before=[float(f"{value / step:.2g}") for value in ordered[:1] for step in steps],
            after=[float(f"{value * step:.2g}") for value in ordered[-1:] for step in steps],
            limits=[0],
        )

    def extended(self, edge: Any) -> Self | None:
        """The range with the next value beyond `edge`, if there is one."""
        if edge == self.values[0] and self.before:
            return replace(self, values=[self.before[0], *self.values], before=self.before[1:])
        if edge == self.values[-1] and self.after:
            return replace(self, values=[*self.values, self.after[0]], after=self.after[1:])
        return None


@dataclass
class Trial:
    """A model at some settings. `edges` names those whose range ended while its edge still won."""

    settings: Settings
    validation_error: float
    test: Callable[[], NDArray[Any]]  # fits all training rows, and gives each test row's error
    edges: tuple[str, ...] = ()


def search(ranges: Mapping[str, Range], attempt: Callable[..., Trial]) -> Trial:
    """The best `attempt(**settings)` over the product of the ranges; the first wins a tie.

    An attempt may itself be a search. Only the best trial so far is held.
    """
    ranges = dict(ranges)
    errors: dict[tuple[Any, ...], float] = {}
    winner = None
    while True:
        for point in product(*(span.values for span in ranges.values())):
            if point not in errors:
                settings = dict(zip(ranges, point, strict=True))
                trial = attempt(**settings)
                errors[point] = trial.validation_error
                if winner is None or trial.validation_error < winner.validation_error:
                    winner = replace(trial, settings=settings | trial.settings)
        if winner is None:
            raise ValueError(f"each of {', '.join(ranges)} needs at least one value to try")
        edges = _winning_edges(ranges, errors, winner)
        wider = {key: span for key in edges if (span := ranges[key].extended(winner.settings[key]))}
        if not wider:
            return replace(winner, edges=(*edges, *winner.edges))
        ranges |= wider


def _winning_edges(
    ranges: Mapping[str, Range], errors: Mapping[tuple[Any, ...], float], winner: Trial
) -> list[str]:
    """The settings whose best value ends its range, and beats all its other values."""
    edges = []
    for place, (key, span) in enumerate(ranges.items()):
        value = winner.settings[key]
        others = [error for point, error in errors.items() if point[place] != value]
        is_edge = value in (span.values[0], span.values[-1]) and value not in span.limits
        if is_edge and others and winner.validation_error < (1 - PLATEAU) * min(others):
            edges.append(key)
    return edges
