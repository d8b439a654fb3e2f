"""Run a layer over a whole data set, a few rows at a time and without gradients."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor
from tqdm.auto import tqdm

from qtorch.layer import QuantumLayer
from qtorch.support import memory

Rows = Any  # a tensor or an array of shape (rows, features), possibly memory-mapped
T = TypeVar("T")
MIN_ROWS, MAX_ROWS = 32, 4096  # per step; within one, the layer keeps to its own memory budget
WIDE_SIMULATORS = ("mps", "pauli")  # they hold no state vector
WIDE_ROWS = 256  # per step on those
PROGRESS_DELAY = 2.0  # seconds


def simulator_of(layer: QuantumLayer) -> str:
    """The simulator that the layer's options name, by itself or through its cutoff."""
    return "auto" if layer._choice is None else layer._choice.simulator


def as_one_call(layer: QuantumLayer, steps: Iterable[T]) -> Iterable[T]:
    """For a loop that calls the layer in each step: its `truncation_error` will cover them all."""
    if layer._choice is None or torch.compiler.is_compiling():
        return steps
    return layer._choice.as_one_call(steps)


def rows_per_step(layer: QuantumLayer) -> int:
    if simulator_of(layer) in WIDE_SIMULATORS:
        return WIDE_ROWS
    fitting = memory.SMALL // memory.state_bytes(layer.n_wires, torch.float32)
    return min(max(fitting, MIN_ROWS), MAX_ROWS)


def rows_for(layer: QuantumLayer, x: Rows) -> Tensor:
    """x as a tensor on the layer's device. Off the CPU, a float32 layer gets no float64."""
    rows = x if isinstance(x, Tensor) else torch.from_numpy(np.array(x))
    dtype, device = layer.placement(None)
    if device.type != "cpu" and dtype != torch.float64 and rows.dtype == torch.float64:
        rows = rows.float()
    return rows.to(device)


@torch.no_grad()
def stream(
    function: Callable[[Tensor], Tensor], layer: QuantumLayer, x: Rows, progress: bool
) -> Tensor:
    """`function(x)` on the layer's device. Only the result and one step's rows are held.

    The layer's `truncation_error` then covers all rows, for which propagation keeps their angles.
    """
    if x.ndim != 2:
        raise ValueError(f"x must have shape (rows, features), got {tuple(x.shape)}")
    step = rows_per_step(layer)

    def run(start: int) -> Tensor:
        require_finite(rows := rows_for(layer, x[start : start + step]), start)
        return function(rows)

    if len(x) <= step:
        return run(0)
    with tqdm(total=len(x), unit="row", delay=PROGRESS_DELAY, disable=not progress) as bar:
        for start in as_one_call(layer, range(0, len(x), step)):
            part = run(start)
            if not start:
                output = part.new_empty(len(x), *part.shape[1:])
            output[start : start + step] = part
            bar.update(len(part))
    return output


def require_finite(rows: Tensor, first_row: int = 0) -> None:
    if not (finite := rows.isfinite()).all():
        row, column = (~finite).nonzero()[0].tolist()
        raise ValueError(
            f"x[{first_row + row}, {column}] is NaN or infinite; fill it in or drop the row"
        )
