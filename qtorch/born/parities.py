"""Products of the spins that a mask selects, and maps that act on each wire of a table."""

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from qtorch.support.host import may_inspect
from qtorch.support.torch_private import under_make_fx, under_transform

WIRES_AT_ONCE = 5


def may_leave_torch(tensor: Tensor) -> bool:
    """Whether NumPy may do the work: on a CPU, while no transform or tracer looks on."""
    is_watched = torch.compiler.is_compiling() or under_transform() or under_make_fx()
    return tensor.is_cpu and not is_watched


def check_spins(name: str, spins: Tensor, n_wires: int) -> Tensor:
    """Returns 0, or NaN for values other than ±1 where raising would wait for a GPU."""
    if spins.dim() < 2 or spins.shape[-1] != n_wires or not len(spins):
        raise ValueError(f"{name} must have shape (rows, {n_wires}), got {tuple(spins.shape)}")
    is_valid = (spins.abs() == 1).all()
    if may_inspect(spins) and not is_valid:
        raise ValueError(f"{name} must hold only +1 and -1; turn bits b into 1.0 - 2.0 * b")
    return torch.where(is_valid, 0.0, torch.nan)


def _sparse_rows(masks: Tensor) -> sparse.csr_array:
    """Boolean masks (count, n) as a sparse matrix of ones."""
    count, width = masks.shape
    places = np.flatnonzero(masks.numpy())
    starts = np.searchsorted(places, width * np.arange(count + 1))
    columns = (places % width).astype(np.int32)
    return sparse.csr_array(
        (np.ones(len(places), np.uint8), columns, starts.astype(np.int32)), (count, width)
    )


def count_odd(masks: Tensor, spins: Tensor) -> Tensor:
    """For each of `masks` (count, n), in how many of `spins` (rows, n) its product is -1."""
    if not may_leave_torch(spins):
        return (masks.float() @ (spins < 0).float().T % 2).sum(1)
    bits = np.ascontiguousarray((spins.detach() < 0).numpy().T).view(np.uint8)
    is_odd = _sparse_rows(masks) @ bits & 1  # an overflow keeps the parity
    return torch.from_numpy(is_odd.sum(1, dtype=np.int32))


def on_every_wire(table: Tensor, matrix: Tensor) -> Tensor:
    """Apply a symmetric 2 x 2 matrix to each of the n wires of `table` (..., 2**n): O(n 2**n)."""
    wires_left = (table.shape[-1] - 1).bit_length()
    while wires_left:
        wires = min(wires_left, WIRES_AT_ONCE)
        power = matrix
        for _ in range(wires - 1):
            power = torch.kron(power, matrix)
        # The leading wires are transformed and move to the end, so all return to their places.
        table = (table.unflatten(-1, (1 << wires, -1)).mT @ power).flatten(-2)
        wires_left -= wires
    return table
