"""Search spaces: a Latin hypercube over ranges given in YAML.

A range is `{log: [low, high]}`, `{linear: [low, high]}` or `{values: [...]}`.
Whole-number bounds give whole numbers. `limits: [least, most]` beside any of them says which values
are possible at all, and null leaves one side open.
"""

from math import inf
from typing import Any

from scipy.stats import qmc

Space = dict[str, dict[str, list[Any]]]
Point = dict[str, Any]


def space_of(comparison: dict[str, Any], name: str) -> Space:
    """A model's ranges. A reference row has only its own."""
    entry = comparison["models"].get(name) or {}
    space = ({} if entry.get("reference") else comparison["space"]) | entry.get("space", {})
    return {key: options for key, options in space.items() if options}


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
    return _rounded(value, low + high)


def _rounded(value: float, like: float) -> float:
    return round(value) if isinstance(like, int) else float(f"{value:.4g}")


def edges(best: Point, tried: list[Point], space: Space) -> dict[str, str]:
    """The settings whose best value is the "lowest" or "highest" of at least three tried.

    A value at its limit does not count, since nothing lies beyond it.
    """
    found = {}
    for key, options in space.items():
        values = _numbers_tried(key, tried)
        is_outermost = len(values) > 2 and best.get(key) in (values[0], values[-1])
        if is_outermost and best[key] not in _limits(options):
            found[key] = "lowest" if best[key] == values[0] else "highest"
    return found


def beyond(best: Point, tried: list[Point], space: Space) -> list[Point]:
    """For each setting at an edge, the best point with that setting one step further out.

    A step is a third of the range, by ratio if that is logarithmic. A list has no further step.
    """
    points = []
    for key, side in edges(best, tried, space).items():
        steps = 1 / 3 if side == "highest" else -1 / 3
        match space[key]:
            case {"log": [low, high]}:
                value = best[key] * (high / low) ** steps
            case {"linear": [low, high]}:
                value = best[key] + (high - low) * steps
            case _:
                continue
        value = _rounded(value, low + high)
        if value == best[key]:  # a whole number moves by at least one
            value += 1 if steps > 0 else -1
        least, most = _limits(space[key])
        points.append(best | {key: min(max(value, least), most)})
    return points


def _numbers_tried(key: str, tried: list[Point]) -> list[float]:
    return sorted({point[key] for point in tried if type(point.get(key)) in (int, float)})


def _limits(options: dict[str, list[Any]]) -> tuple[float, float]:
    """Unless stated, a positive whole number stays positive, and no range crosses zero."""
    given = options.get("log") or options.get("linear") or options["values"]
    numbers = [value for value in given if type(value) in (int, float)]
    least: float = 0 if min(numbers) >= 0 else -inf
    if min(numbers) >= 1 and isinstance(sum(numbers), int):
        least = 1
    low, high = options.get("limits", (None, None))
    return (least if low is None else low, inf if high is None else high)
