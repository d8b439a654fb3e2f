"""Run a layer over a whole data set, a few rows at a time and without gradients."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from tqdm.auto import tqdm

from qtorch.engine import memory
from qtorch.layer import QuantumLayer

Rows = Any  # a tensor or an array of shape (rows, features), possibly memory-mapped
MIN_ROWS, MAX_ROWS = 32, 4096  # per step; within one, the layer keeps to its own memory budget
PROGRESS_DELAY = 2.0  # seconds


def rows_per_step(layer: QuantumLayer) -> int:
    fitting = memory.SMALL // memory.state_bytes(layer.n_wires, torch.float32)
    return min(max(fitting, MIN_ROWS), MAX_ROWS)


@torch.no_grad()
def stream(
    function: Callable[[Tensor], Tensor], layer: QuantumLayer, x: Rows, progress: bool
) -> Tensor:
    """`function(x)` on the layer's device. Only the result and one step's rows are held."""
    if x.ndim != 2:
        raise ValueError(f"x must have shape (rows, features), got {tuple(x.shape)}")
    device = next(iter([*layer.parameters(), *layer.buffers()])).device
    step, output = rows_per_step(layer), None
    with tqdm(total=len(x), unit="row", delay=PROGRESS_DELAY, disable=not progress) as bar:
        for start in range(0, max(len(x), 1), step):
            rows = x[start : start + step]
            rows = rows if isinstance(rows, Tensor) else torch.from_numpy(np.array(rows))
            require_finite(rows, start)
            part = function(rows.to(device))
            output = part.new_empty(len(x), *part.shape[1:]) if output is None else output
            output[start : start + step] = part
            bar.update(len(rows))
    return output  # type: ignore[return-value]


def require_finite(rows: Tensor, first_row: int = 0) -> None:
    if not (finite := rows.isfinite()).all():
        row, column = (~finite).nonzero()[0].tolist()
        raise ValueError(
            f"x[{first_row + row}, {column}] is NaN or infinite; fill it in or drop the row"
        )
