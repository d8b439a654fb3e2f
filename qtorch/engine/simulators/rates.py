"""Probabilities that may differ by gate and by wire, as the plain values of one call."""

from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple

from torch import Tensor

DEFAULT = "default"
TRAINED = "trained"
Probability = float | Tensor  # a tensor is trained, and is a scalar
PerWire = Probability | tuple[float, ...]  # here a tensor may also hold one for each wire


class Named(NamedTuple):
    """Rates by name, or by wire number in digits. Those left out are as `DEFAULT`, or else 0."""

    names: tuple[str, ...]
    rates: tuple[Any, ...]


Rate = PerWire | Named


def pick(rate: Any, names: Collection[str], wire: int, argument: str) -> Probability:
    """A `Rate`'s probability on one wire, for an operation that goes by any of `names`."""
    while isinstance(rate, Named):
        own = [k for k, name in enumerate(rate.names) if name in names or name == str(wire)]
        own += [k for k, name in enumerate(rate.names) if name == DEFAULT]
        rate = rate.rates[own[0]] if own else 0.0
    if not isinstance(rate, tuple | Tensor) or (isinstance(rate, Tensor) and not rate.dim()):
        return rate
    if wire >= len(rate):
        raise ValueError(
            f"{argument} lists one probability for each of {len(rate)} wires, but the circuit "
            f"uses wire {wire}; give one for every wire"
        )
    return rate[wire]


def is_zero(probability: Probability) -> bool:
    """A trained probability may leave zero, and is not read, since that would make a GPU wait."""
    return not isinstance(probability, Tensor) and not probability


def leaves(rate: Rate) -> list[Probability]:
    """All numbers and tensors in it."""
    if isinstance(rate, Named):
        return [leaf for own in rate.rates for leaf in leaves(own)]
    return list(rate) if isinstance(rate, tuple) else [rate]  # type: ignore[arg-type]


def with_tensors_replaced(rate: Rate, replace: Callable[[Tensor], Rate]) -> Rate:
    if isinstance(rate, Named):
        return Named(rate.names, tuple(with_tensors_replaced(own, replace) for own in rate.rates))
    return replace(rate) if isinstance(rate, Tensor) else rate


def to_data(rate: Rate) -> Any:
    """As JSON can hold it, with TRAINED for each tensor."""
    if isinstance(rate, Named):
        return {"names": rate.names, "rates": [to_data(own) for own in rate.rates]}
    return TRAINED if isinstance(rate, Tensor) else rate


def from_data(data: Any, tensors: Iterator[Tensor]) -> Rate:
    if isinstance(data, dict):
        return Named(tuple(data["names"]), tuple(from_data(own, tensors) for own in data["rates"]))
    if isinstance(data, list | tuple):
        return tuple(data)
    return next(tensors) if data == TRAINED else data


def check_probability(argument: str, value: float) -> None:
    if not 0 <= value <= 1:
        raise ValueError(f"{argument} is a probability and must lie in [0, 1], got {value}")
