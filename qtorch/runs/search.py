"""Search spaces: a Latin hypercube over ranges given in YAML.

A range is `{log: [low, high]}`, `{linear: [low, high]}` or `{values: [...]}`.
Whole-number bounds give whole numbers.
"""

from typing import Any

from scipy.stats import qmc

Space = dict[str, dict[str, list[Any]]]
Point = dict[str, Any]


def sample(space: Space, n_trials: int) -> list[Point]:
    """Each range is covered evenly, ends included. Equal spaces get equal points."""
    if not space or n_trials < 1:
        return []
    cells = qmc.LatinHypercube(len(space), scramble=False, seed=0).random(n_trials)
    shares = (cells * n_trials - 0.5) / (n_trials - 1) if n_trials > 1 else cells
    points = [
        {key: _value(key, space[key], float(share)) for key, share in zip(space, row, strict=True)}
        for row in shares
    ]
    return [point for index, point in enumerate(points) if point not in points[:index]]


def _value(key: str, options: dict[str, list[Any]], share: float) -> Any:
    match options:
        case {"linear": [int(low), int(high)]} if high == low + 1:
            raise ValueError(
                f"the range of {key} holds two whole numbers; write [{low}.0, {high}.0]"
            )
        case {"values": [_, *_] as values}:
            return values[round(share * (len(values) - 1))]
        case {"log": [low, high]} if 0 < low < high:
            value = low * (high / low) ** share
        case {"linear": [low, high]} if low < high:
            value = low + (high - low) * share
        case _:
            raise ValueError(
                f"the range of {key} must be {{log: [low, high]}} with 0 < low < high, "
                f"{{linear: [low, high]}} or {{values: [...]}}, got {options}"
            )
    return round(value) if isinstance(low + high, int) else float(f"{value:.4g}")


def edges(best: Point, tried: list[Point]) -> dict[str, str]:
    """The settings whose best value is the "lowest" or "highest" of at least three tried."""
    found = {}
    for key, value in best.items():
        if isinstance(value, int | float) and not isinstance(value, bool):
            values = {point[key] for point in tried if isinstance(point[key], int | float)}
            if len(values) > 2 and value in (min(values), max(values)):
                found[key] = "lowest" if value == min(values) else "highest"
    return found
