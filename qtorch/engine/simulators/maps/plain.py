"""A network in plain torch, as batched matrix products: on any device, with any derivative."""

import functools
from collections.abc import Callable, Sequence
from math import isqrt
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from qtorch.engine.simulators.maps.network import Network, Product
from qtorch.support import memory
from qtorch.support.precision import full_precision
from qtorch.support.torch_private import under_transform

Step = Callable[[Any], Tensor]


def run(network: Network, tables: Sequence[Tensor], initial: Tensor | None) -> Tensor:
    """As `execution.run`."""
    if "plain" not in network.plans:
        network.plans["plain"] = network.products(network.n_bits)
    if initial is None:
        initial = torch.eye(1, 1 << network.n_bits, dtype=tables[0].dtype, device=tables[0].device)
    rows = max(len(tensor) for tensor in (initial, *tables))
    matrices = [table.unbind(1) for table in tables]
    with full_precision(initial.device):
        steps = [
            functools.partial(
                multiply,
                axes=network.axes_of(product.core.wires),
                matrix=_multiplied_out(network, product, matrices),
            )
            for product in network.plans["plain"]
        ]
        n_bytes = len(steps) * rows * initial.element_size() << network.n_bits
        state = in_stretches(steps, initial.unflatten(1, network.shape), n_bytes)
    return state[(slice(None), *map(slice, network.read))].flatten(1)


def in_stretches(steps: Sequence[Step], state: Any, n_bytes: int) -> Tensor:
    """Take the steps. If autograd would keep a large `n_bytes`, keep only sqrt(steps) states."""

    def through(stretch: Sequence[Step], state: Any) -> Tensor:
        for step in stretch:
            state = step(state)
        return state

    if len(steps) == 1 or not is_worth_recomputing(n_bytes):
        return through(steps, state)
    stride = isqrt(len(steps)) + 1
    for start in range(0, len(steps), stride):
        state = checkpoint(through, steps[start : start + stride], state, use_reentrant=False)
    return state


def is_worth_recomputing(n_bytes: int) -> bool:
    return n_bytes > memory.SMALL and not under_transform()


def multiply(state: Tensor, axes: Sequence[int], matrix: Tensor) -> Tensor:
    """Apply (rows or 1, size, size) to these axes of a row, whatever strides the state has."""
    axes = [axis + 1 for axis in axes]
    # Keeping the other axes in their stored order makes the copy as regular as it can be.
    others = sorted(set(range(1, state.dim())) - set(axes), key=state.stride, reverse=True)
    order = [0, *axes, *others]
    size = matrix.shape[-1]
    moved = state.permute(order).reshape(len(state), size, state.shape[1:].numel() // size)
    rows = len(moved) if len(matrix) == 1 else len(matrix)
    result = torch.bmm(matrix.expand(rows, -1, -1), moved.expand(rows, -1, -1))
    return result.view(rows, *state.shape[1:]).movedim(list(range(state.dim())), order)


def _multiplied_out(
    network: Network, product: Product, matrices: Sequence[Sequence[Tensor]]
) -> Tensor:
    core, before, after = product
    matrix = matrices[core.table][core.number]
    if not before and not after:
        return matrix
    axes = network.axes_of(core.wires)
    size = matrix.shape[-1]
    cube = matrix.reshape(len(matrix), *[network.shape[0]] * (2 * len(axes)))
    for factor in reversed(before):
        columns = [len(axes) + axes.index(axis) for axis in network.axes_of(factor.core.wires)]
        cube = multiply(cube, columns, _multiplied_out(network, factor, matrices).mT)
    for factor in after:
        rows = [axes.index(axis) for axis in network.axes_of(factor.core.wires)]
        cube = multiply(cube, rows, _multiplied_out(network, factor, matrices))
    return cube.reshape(len(cube), size, size)
