"""How a layer's outputs settle as its cutoff grows."""

import copy
import time
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor

from qtorch.layer import QuantumLayer


@dataclass(frozen=True)
class Convergence:
    """One entry for each cutoff, in ascending order. It prints as a table."""

    option: str  # "max_bond" or "max_weight"
    cutoffs: list[int]
    outputs: Tensor  # (cutoffs, ..., outputs)
    differences: list[float]  # the largest distance of an output from that at the last cutoff
    truncation_errors: list[float]
    seconds: list[float]

    def __str__(self) -> str:
        lines = [f"{self.option:>10}  difference  truncation error  seconds"]
        columns = self.cutoffs, self.differences, self.truncation_errors, self.seconds
        for cutoff, difference, error, seconds in zip(*columns, strict=True):
            lines.append(f"{cutoff:>10}  {difference:>10.1e}  {error:>16.1e}  {seconds:>7.2f}")
        return "\n".join(lines)


def convergence(
    layer: QuantumLayer, x: Tensor | None = None, cutoffs: Sequence[int] | None = None
) -> Convergence:
    """Run the layer at several cutoffs, without shots or gradients. The layer does not change.

    Training can exploit a cutoff, so check the trained layer too.

    Args:
        layer: one that has `max_bond` or `max_weight`, or names their simulator.
        x: its input (..., d).
        cutoffs: ascending values for that option. By default the layer's own and two larger ones:
            twice and four times the bond, or one and two more wires.
    """
    option = _option_of(layer)
    if cutoffs is None:
        if (own := getattr(layer, option)) is None:
            raise ValueError(f"the layer has no {option}, so give cutoffs, such as [2, 3, 4]")
        cutoffs = [own, 2 * own, 4 * own] if option == "max_bond" else [own, own + 1, own + 2]
    if len(cutoffs) < 2 or any(first >= second for first, second in pairwise(cutoffs)):
        raise ValueError(f"cutoffs must be two or more ascending integers, got {cutoffs!r}")
    twin = copy.copy(layer)  # it shares the circuit
    twin.shots = None
    outputs, errors, seconds = [], [], []
    for cutoff in cutoffs:
        setattr(twin, option, cutoff)
        start = time.perf_counter()
        with torch.no_grad():
            outputs.append(twin(x).cpu())
        seconds.append(time.perf_counter() - start)
        errors.append(twin.truncation_error or 0.0)
    differences = [(output - outputs[-1]).abs().max().item() for output in outputs]
    return Convergence(option, list(cutoffs), torch.stack(outputs), differences, errors, seconds)


def _option_of(layer: QuantumLayer) -> str:
    if layer.max_bond is not None or layer.simulator == "mps":
        return "max_bond"
    if layer.max_weight is not None or layer.simulator == "pauli":
        return "max_weight"
    raise ValueError(
        f"the layer has simulator={layer.simulator!r} and no cutoff, so it is exact; give it "
        "max_bond or max_weight"
    )
